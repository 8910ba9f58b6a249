"""Access control: only same-origin requests with a loopback host name and the server's token are served."""

import secrets
from collections.abc import Iterable
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.wrappers import Request, Response

LOOPBACK_ADDRESS = "127.0.0.1"
TOKEN_SIZE_BYTES = 24
FORBIDDEN_MESSAGE = (
    "This address is not valid, so nothing was changed. It expires when dropscope restarts: "
    "open the address that 'dropscope view' printed last."
)
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class TokenMiddleware:
    """WSGI middleware that mounts an application under a random path prefix, /TOKEN/.

    The token is not a cookie, because browsers send cookies to every port of a host.

    Parameters
    ----------
    app
        The application to protect.
    """

    def __init__(self, app: WSGIApplication) -> None:
        self._app = app
        self.token = secrets.token_urlsafe(TOKEN_SIZE_BYTES)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Forward an authorized request without its token prefix, and answer any other with 403."""
        token, _, path = environ["PATH_INFO"].removeprefix("/").partition("/")
        if not _is_same_origin(Request(environ)) or not secrets.compare_digest(token.encode(), self.token.encode()):
            return Response(FORBIDDEN_MESSAGE, HTTPStatus.FORBIDDEN, mimetype="text/plain")(environ, start_response)
        if environ["PATH_INFO"] == f"/{token}":  # The page's relative URLs need the trailing slash.
            redirect = Response(status=HTTPStatus.PERMANENT_REDIRECT, headers={"Location": f"/{token}/"})
            return redirect(environ, start_response)
        response = Response.from_app(self._app, environ | {"SCRIPT_NAME": f"/{token}", "PATH_INFO": f"/{path}"})
        for name, value in SECURITY_HEADERS.items():
            response.headers.setdefault(name, value)
        return response(environ, start_response)


def _is_same_origin(request: Request) -> bool:
    """Test the Host header against DNS rebinding, and Origin and Sec-Fetch-Site against cross-site requests."""
    return (
        request.headers.get("Host", "").partition(":")[0] in (LOOPBACK_ADDRESS, "localhost")
        and request.origin in (None, f"http://{request.headers['Host']}")
        and request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")
    )
