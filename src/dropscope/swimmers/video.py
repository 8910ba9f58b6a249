"""The movie with its tracks overlaid, for visual inspection."""

from collections import deque
from collections.abc import Iterator
from fractions import Fraction

import av
import cv2
import numpy as np
import pandas as pd

from dropscope.core.files import PathLike, atomic_output
from dropscope.core.types import PixelArray
from dropscope.io.movie.movie import MovieSource, open_movie
from dropscope.report.style import COLOURS
from dropscope.swimmers.imported_tracks import split_by_position
from dropscope.swimmers.pipeline import SwimResult
from dropscope.swimmers.recording import Recording

MIN_LONGER_SIDE_PX = 960  # Smaller frames are enlarged, so that labels are legible.
MAX_LONGER_SIDE_PX = 1920
TRAIL_LENGTH = 20
TRACK_COLOURS = [tuple(bytes.fromhex(colour[1:])) for colour in COLOURS[:6]]


def write_video(result: SwimResult, source: MovieSource, path: PathLike, overwrite: bool = False) -> None:
    """Write an MP4 that shows each swimmer's outline, trail, and depth or track number. Positions play in turn.

    Parameters
    ----------
    result
        The result of `swim`.
    source
        The movie that it analysed.
    path
        The output file.
    overwrite
        Whether to replace an existing file.
    """
    with open_movie(source) as movie, atomic_output(path, overwrite) as temporary_path:
        longer_side = max(movie.width, movie.height)
        scale = float(np.clip(longer_side, MIN_LONGER_SIDE_PX, MAX_LONGER_SIDE_PX)) / longer_side
        size = (max(2, round(movie.width * scale / 2) * 2), max(2, round(movie.height * scale / 2) * 2))
        times = Recording(movie, result.settings).times_s
        frame_rate = 20 if times is None or len(times) < 2 else np.clip(1 / np.median(np.diff(times)), 5, 60)
        with av.open(temporary_path, "w") as container:
            stream = container.add_stream("libx264", Fraction(round(frame_rate)), {"preset": "veryfast"})
            stream.cctx.width, stream.cctx.height = size
            stream.cctx.pix_fmt = "yuv420p"
            for position, table in split_by_position(result.table).items():
                for canvas in _render_frames(Recording(movie, result.settings, position), table, size):
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(canvas, format="rgb24")))
            container.mux(stream.encode())


def _render_frames(recording: Recording, table: pd.DataFrame, size: tuple[int, int]) -> Iterator[PixelArray]:
    scale = np.array(size) / (recording.movie.width, recording.movie.height)
    table = table.reindex(columns=["frame", "track", "x", "y", "length", "width", "heading_deg", "z_um"])
    table[["x", "y"]] = (table[["x", "y"]] + 0.5) * scale - 0.5
    table[["length", "width"]] = table[["length", "width"]].fillna(10) * scale[0] + 6
    first = recording.read_frame(0)
    low, high = (0.0, 255.0) if first.dtype == np.uint8 else (float(first.min()), float(first.max()))
    rows = table.groupby("frame").indices
    trails: dict[int, deque[tuple[float, float]]] = {}
    for frame, image in enumerate(recording.iterate_frames("Drawing")):
        image = cv2.resize(
            image.astype(np.float32), size, interpolation=cv2.INTER_AREA if scale[0] < 1 else cv2.INTER_LINEAR
        )
        grey = np.clip((image - low) * (255 / (high - low or 1)), 0, 255).astype(np.uint8)
        canvas = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
        for cell in table.iloc[rows.get(frame, [])].itertuples():
            colour = TRACK_COLOURS[cell.track % len(TRACK_COLOURS)]
            trail = trails.setdefault(cell.track, deque(maxlen=TRAIL_LENGTH))
            trail.append((cell.x, cell.y))
            cv2.polylines(canvas, [np.rint(trail).astype(np.int32)], False, colour, 2, cv2.LINE_AA)
            outline = (cell.x, cell.y), (cell.length, cell.width), float(np.nan_to_num(cell.heading_deg))
            cv2.ellipse(canvas, outline, colour, 1, cv2.LINE_AA)
            label = f"#{cell.track}" if np.isnan(cell.z_um) else f"{cell.z_um:.0f} um"
            corner = round(cell.x + cell.length / 3), round(cell.y - cell.length / 3)
            for offset, text_colour in ((1, (0, 0, 0)), (0, (255, 255, 255))):  # A drop shadow, for legibility.
                origin = corner[0] + offset, corner[1] + offset
                cv2.putText(canvas, label, origin, cv2.FONT_HERSHEY_SIMPLEX, 0.55, text_colour, 1, cv2.LINE_AA)
        yield canvas
