"""The HTTP endpoints of the review app. None accepts a path into the run directory or to the movie."""

import io
import tempfile
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from flask import Blueprint, Flask, Response, request, send_file, send_from_directory
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from dropscope.core.errors import DropscopeError
from dropscope.core.messages import format_with_options
from dropscope.core.types import PixelArray
from dropscope.droplets.exclusion import format_regions
from dropscope.droplets.gates.evaluation import RowKind
from dropscope.droplets.gates.rules import read_gates
from dropscope.io.tables.files import write_table
from dropscope.report.chart import encode_json, find_package_directory, find_plotly_script
from dropscope.report.display import estimate_layer, select_default_position
from dropscope.report.images import Layer, encode_jpeg, render_thumbnails
from dropscope.review.edits import EDIT_ADAPTER, find_corrected_droplet
from dropscope.review.exports import training_labels
from dropscope.review.gating import GateChange, PlotRequest, build_plot_points, describe_gates
from dropscope.review.inspection import compute_time_series, describe_droplet
from dropscope.review.queues import QueueKind, build_queue
from dropscope.review.session import Session
from dropscope.review.tiles import TILE_SIZE_PX
from dropscope.review.track_list import TrackListRequest, find_track, list_tracks
from dropscope.tracks.graph import NO_ROW

THUMBNAIL_SIZE_PX = 128
MAX_TRAIL_LENGTH = 16
# On Windows, mimetypes reads these from the registry, where they are often wrong.
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
LAYERS_ADAPTER: TypeAdapter[list[Layer]] = TypeAdapter(Annotated[list[Layer], Field(min_length=1)])


class QueueRequest(BaseModel):
    """A request for the next item of a review queue."""

    kind: QueueKind
    visited_ids: list[int] = []
    gate: str | None = None
    """Restricts the queue to the tracks of this gate."""


class ExportRequest(BaseModel):
    """A request for the tracks of a gate, or for all tracks, as a file."""

    gate: str | None = None
    kind: RowKind
    format: Literal["csv", "xlsx"]


def create_app(session: Session) -> Flask:
    """Create the Flask application. It has no access control of its own.

    Parameters
    ----------
    session
        The run under review.
    """
    app = Flask(__name__, static_folder=None)
    app.register_blueprint(_create_file_routes(session))
    app.register_blueprint(_create_movie_routes(session))
    app.register_blueprint(_create_table_routes(session))
    app.register_blueprint(_create_gate_routes(session))
    app.register_blueprint(_create_correction_routes(session))
    for error_type in (DropscopeError, ValidationError, OSError):
        app.register_error_handler(error_type, _handle_bad_request)
    return app


def _create_file_routes(session: Session) -> Blueprint:
    routes = Blueprint("files", __name__)
    directories = {
        "app": Path(__file__).parent / "static",
        "shared": find_package_directory("dropscope.report") / "static",
        "leaflet": find_package_directory("xstatic.pkg.leaflet") / "data",
        "plotly": find_plotly_script().parent,
    }

    @routes.get("/", defaults={"prefix": "app", "name": "index.html"})
    @routes.get(f"/<any({', '.join(directories)}):prefix>/<name>")
    def get_static_file(prefix: str, name: str) -> Response:
        return send_from_directory(directories[prefix], name, mimetype=MEDIA_TYPES.get(Path(name).suffix))

    @routes.get("/report")
    def get_report() -> Response:
        response = Response(session.regenerate_report().read_bytes())
        # The page has its own policy in a meta element, where frame-ancestors is not allowed.
        response.headers["Content-Security-Policy"] = "frame-ancestors 'none'"
        return response

    return routes


def _create_movie_routes(session: Session) -> Blueprint:
    routes = Blueprint("movie", __name__)
    renderer = session.renderer

    @routes.get("/run")
    def get_run_info() -> Response:
        status = session.poll_status()
        movie = session.movie
        snapshot = session.snapshot
        manifest = snapshot.run.manifest
        frames = snapshot.run.table("frames")
        position = select_default_position(frames)
        layers = [estimate_layer(movie, name, manifest.roles, snapshot.droplets, position) for name in movie.channels]
        run_info = {
            "name": session.directory.resolve().name,
            "barcodes": manifest.settings.readout.barcode,
            "roles": manifest.roles._asdict(),
            "movie": {
                "fingerprint": manifest.movie.fingerprint,
                "width": movie.width,
                "height": movie.height,
                "channels": movie.channels,
                "pixel_size_um": manifest.pixel_size_um,
            },
            "positions": {
                index: {"frames": rows.frame, "times_s": rows.time_s} for index, rows in frames.groupby("position")
            },
            "default_position": position,
            "status": status,
            "layers": [layer._asdict() for layer in layers],
            "columns": snapshot.tables.columns,
            "typical_radius": snapshot.droplets.radius.median(),
            "tiles": {"size": TILE_SIZE_PX, "max_level": renderer.max_level},
        }
        return _send_json(run_info)

    @routes.get("/tile/<int:position>/<int:frame>/<int:level>/<int:x>/<int:y>")
    def get_tile(position: int, frame: int, level: int, x: int, y: int) -> Response:
        layers = LAYERS_ADAPTER.validate_json(request.args["layers"])
        return _send_image(renderer.render_tile(position, frame, level, x, y, layers))

    @routes.get("/thumbnail/<int:droplet_id>")
    def get_thumbnail(droplet_id: int) -> Response:
        snapshot = session.snapshot
        droplet = snapshot.droplets.iloc[[snapshot.get_row(droplet_id)]]
        layers = LAYERS_ADAPTER.validate_json(request.args["layers"])
        (thumbnail,) = render_thumbnails(session.movie, droplet, layers, THUMBNAIL_SIZE_PX)
        return _send_image(thumbnail)

    return routes


def _create_table_routes(session: Session) -> Blueprint:
    routes = Blueprint("tables", __name__)

    @routes.get("/frame/<int:position>/<int:frame>")
    def get_frame_matrix(position: int, frame: int) -> Response:
        trail_length = min(request.args.get("trail_length", 0, int), MAX_TRAIL_LENGTH)
        matrix = session.snapshot.build_frame_matrix(frame, position, request.args.getlist("column"), trail_length)
        return Response(matrix.tobytes(), mimetype="application/octet-stream")

    @routes.get("/outlines/<int:position>/<int:frame>")
    def get_outline_matrix(position: int, frame: int) -> Response:
        matrix = session.snapshot.build_outline_matrix(frame, position)
        return Response(matrix.tobytes(), mimetype="application/octet-stream")

    @routes.get("/colour-domain")
    def get_colour_domain() -> Response:
        return _send_json(session.snapshot.compute_colour_domain(request.args["column"]))

    @routes.get("/droplet/<int:droplet_id>")
    def get_droplet(droplet_id: int) -> Response:
        snapshot = session.snapshot
        row = snapshot.tables.find_row(droplet_id)
        if row == NO_ROW or snapshot.is_removed[row]:
            return _send_json(None)
        proposed_row = snapshot.tables.find_row(request.args.get("proposed_id", NO_ROW, int))
        return _send_json(describe_droplet(snapshot, row, proposed_row))

    @routes.get("/time-series/<int:droplet_id>")
    def get_time_series(droplet_id: int) -> Response:
        snapshot = session.snapshot
        row = snapshot.tables.find_row(droplet_id)
        return _send_json(None if row == NO_ROW else compute_time_series(snapshot, row, request.args["column"]))

    @routes.get("/track/<int:track>")
    def get_track_droplet_id(track: int) -> Response:
        return _send_json(find_track(session.snapshot, track, request.args.get("frame", 0, int)))

    @routes.post("/track-list")
    def get_track_list() -> Response:
        body = TrackListRequest.model_validate_json(request.data)
        snapshot = session.snapshot
        return _send_json(list_tracks(snapshot, session.create_gate_evaluator(snapshot).get_members(body.gate), body))

    @routes.post("/export")
    def export_tracks() -> Response:
        body = ExportRequest.model_validate_json(request.data)
        snapshot = session.update_tables()
        if body.gate is None:
            table = getattr(snapshot.tables, body.kind)
        else:
            table = session.create_gate_evaluator(snapshot).select_rows(body.gate, body.kind)
        return _send_table(table, f"{body.kind}.{body.format}")

    @routes.get("/regions")
    def export_regions() -> Response:
        return Response(format_regions(session.snapshot.regions), mimetype="application/geo+json")

    @routes.get("/labels")
    def export_labels() -> Response:
        session.update_tables()
        return _send_table(training_labels(session.directory), "labels.csv")

    return routes


def _create_gate_routes(session: Session) -> Blueprint:
    routes = Blueprint("gates", __name__)

    @routes.get("/gates")
    def get_gates() -> Response:
        return _send_json(describe_gates(session.snapshot.run, read_gates(session.directory)))

    @routes.post("/gates")
    def change_gate() -> Response:
        session.change_gate(GateChange.model_validate_json(request.data))
        return get_gates()

    @routes.get("/gate-members")
    def get_gate_members() -> Response:
        return _send_json(session.create_gate_evaluator(session.snapshot).get_members(request.args["gate"]))

    @routes.post("/gate-plot")
    def get_plot_points() -> Response:
        body = PlotRequest.model_validate_json(request.data)
        return _send_json(build_plot_points(session.create_gate_evaluator(session.snapshot), body))

    return routes


def _create_correction_routes(session: Session) -> Blueprint:
    routes = Blueprint("corrections", __name__)

    @routes.get("/status")
    def get_status() -> Response:
        return _send_json(session.poll_status())

    @routes.post("/queue")
    def get_next_queue_item() -> Response:
        body = QueueRequest.model_validate_json(request.data)
        snapshot = session.snapshot
        rows = build_queue(snapshot, body.kind)
        if body.gate is not None:
            members = session.create_gate_evaluator(snapshot).get_members(body.gate)
            rows = rows[np.isin(snapshot.droplets.track.to_numpy()[rows], members)]
        ids = snapshot.tables.ids[rows]
        ids = ids[~np.isin(ids, body.visited_ids)]
        return _send_json({"id": ids[0] if len(ids) else None, "remaining_count": len(ids)})

    @routes.post("/correct")
    def apply_edit() -> Response:
        session.apply_edit(EDIT_ADAPTER.validate_json(request.data))
        return _send_json(session.poll_status())

    @routes.post("/undo")
    def undo_correction() -> Response:
        correction = session.undo_correction()
        droplet_id = find_corrected_droplet(session.snapshot, correction)
        return _send_json({"description": correction.description, "id": droplet_id, "status": session.poll_status()})

    return routes


def _handle_bad_request(error: Exception) -> Response:
    message = str(error)
    if isinstance(error, ValidationError):
        detail = error.errors()[0]
        message = f"Invalid {detail['loc'][-1] if detail['loc'] else 'request'}: {detail['msg']}."
    return Response(format_with_options(message), HTTPStatus.BAD_REQUEST, mimetype="text/plain")


def _send_json(value: object) -> Response:
    return Response(encode_json(value), mimetype="application/json")


def _send_image(image: PixelArray) -> Response:
    return Response(encode_jpeg(image), mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=86400"})


def _send_table(table: pd.DataFrame, file_name: str) -> Response:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / file_name
        write_table(table, path)
        return send_file(io.BytesIO(path.read_bytes()), as_attachment=True, download_name=file_name)
