"""The review app's HTTP server."""

import socket
import threading
from contextlib import ExitStack, closing
from typing import Self, override

from werkzeug.serving import WSGIRequestHandler, make_server

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.droplets.store.run_directory import Run, read_run
from dropscope.report.display import select_default_position
from dropscope.review.access_control import LOOPBACK_ADDRESS, TokenMiddleware
from dropscope.review.routes import create_app
from dropscope.review.session import Session
from dropscope.review.tiles import TileRenderer

SHUTDOWN_POLL_INTERVAL_S = 0.05


class Viewer:
    """A running review app, as `view` returns it. It is also a context manager that calls `close`.

    Parameters
    ----------
    run
        A finished run.
    movie_path
        Current path of the movie, or None for the recorded path.
    port
        TCP port, or 0 for any free port.

    Attributes
    ----------
    url : str
        The address to open in a browser, including the access token.
    """

    def __init__(self, run: Run, movie_path: PathLike | None, port: int) -> None:
        with ExitStack() as resources, _bind_socket(port) as listener:
            movie = resources.enter_context(run.open_movie(movie_path))
            # The initial image is read while the tables load.
            renderer = TileRenderer(movie)
            frames = run.table("frames")
            position = select_default_position(frames)
            channels = [movie.channels.index(name) for name in run.manifest.roles if name]
            renderer.prefetch_planes(position, int(frames.frame[frames.position == position].max()), channels)

            session = resources.enter_context(closing(Session(run, renderer)))
            app = TokenMiddleware(create_app(session))
            server = make_server(
                LOOPBACK_ADDRESS, port, app, threaded=True, request_handler=_SilentRequestHandler, fd=listener.fileno()
            )
            thread = threading.Thread(target=server.serve_forever, args=[SHUTDOWN_POLL_INTERVAL_S], daemon=True)
            thread.start()
            resources.callback(thread.join)  # The thread releases the port after `shutdown` has returned.
            resources.callback(server.shutdown)
            self._resources = resources.pop_all()
        self.url = f"http://{LOOPBACK_ADDRESS}:{server.port}/{app.token}/"

    def close(self) -> None:
        """Stop the server, and apply pending corrections to the run's tables."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def view(run: PathLike, movie: PathLike | None = None, *, port: int = 0) -> Viewer:
    """Start the review app for a run, on the loopback interface.

    Parameters
    ----------
    run
        The run directory.
    movie
        Current path of the movie, if it has moved.
    port
        TCP port, or 0 for any free port.

    Returns
    -------
    Viewer
        The running app. Open its `url` in a browser, and call `close` when done.
    """
    return Viewer(read_run(run), movie, port)


def _bind_socket(port: int) -> socket.socket:
    """Bind the listening socket here, because Werkzeug exits the process if the port is in use."""
    try:
        return socket.create_server((LOOPBACK_ADDRESS, port))
    except OSError as error:
        raise DropscopeError(f"Cannot use port {port}: {error.strerror}. Choose another `port`.") from None


class _SilentRequestHandler(WSGIRequestHandler):
    @override
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Disable the access log, since every URL contains the token."""
