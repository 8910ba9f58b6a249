"""Sorting of a recorded movie, or of the images that an instrument writes to a directory, with a log."""

import csv
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import pandas as pd
import tifffile

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike, atomic_output
from dropscope.core.progress import track_progress
from dropscope.core.types import FloatArray, PixelArray
from dropscope.io.movie.directory import filter_image_files
from dropscope.io.movie.movie import MovieSource, open_movie, read_image
from dropscope.io.movie.stills import get_background_path
from dropscope.io.tables.files import check_table_output, write_table
from dropscope.models.model import ModelSource
from dropscope.sorting.sorter import Decision, Sorter, SortSettings

logger = logging.getLogger(__name__)

type LogRow = dict[str, object]

MEASUREMENT_COLUMNS = ("probability", "x", "y", "diameter", "roundness")
DECISION_COLUMNS = ("dispense", "plate", "well", "reason", *MEASUREMENT_COLUMNS)
LOG_COLUMNS = ("frame", *DECISION_COLUMNS)
POLL_INTERVAL_S = 0.002
READ_TIMEOUT_S = 0.5


def sort(
    movie: MovieSource,
    output: PathLike | None = None,
    model: ModelSource = None,
    settings: SortSettings | None = None,
    *,
    background: PathLike | None = None,
    crops: PathLike | None = None,
    channel: str | int = 0,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Decide on each frame of a recording, and return the log, with one row per frame.

    Parameters
    ----------
    movie
        A movie of the nozzle, with one frame per droplet.
    output
        Table to write the log to.
    model, settings
        As in `Sorter`.
    background
        Image file of the empty nozzle. By default it is estimated from the first frames.
    crops
        Directory in which to save each dispensed cell, by plate and well.
    channel
        Name or index of the movie's channel.
    overwrite
        Whether to replace an existing `output`.
    """
    _check_outputs(output, crops, overwrite)
    sorter = Sorter(model, settings, None if background is None else read_image(background))
    with open_movie(movie) as opened:
        if opened.positions > 1:
            raise DropscopeError(f"{opened} has {opened.positions} positions, but a movie of a nozzle must have one.")
        sorter.check_shape((opened.height, opened.width))
        channel_index = opened.channel_index(channel)
        logger.info("Sorting %d frames", opened.frames)
        frames = track_progress(range(opened.frames), "Sorting")
        rows = [_process_frame(sorter, frame, partial(opened.read, frame, channel_index), crops) for frame in frames]
    log = _build_log(rows)
    if output is not None:
        write_table(log, output, overwrite)
    return log


def sort_live(
    folder: PathLike,
    output: PathLike,
    model: ModelSource = None,
    settings: SortSettings | None = None,
    *,
    background: PathLike | None = None,
    crops: PathLike | None = None,
    idle_s: float = float("inf"),
    on_decision: Callable[[Path, LogRow], None] | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Decide on each new image in a directory until Ctrl-C, full plates or a timeout, and return the log.

    Parameters
    ----------
    folder
        Directory to watch. Images that it already holds are ignored.
    output
        CSV file. Each row is written as it is decided, so a crash loses no record of the wells' contents.
    model, settings, background, crops, overwrite
        As in `sort`.
    idle_s
        Stop after this long without a new image.
    on_decision
        Called with each image's path and its row of the log.
    """
    directory = Path(folder)
    log_path = Path(output)
    if log_path.suffix.lower() != ".csv":
        raise DropscopeError(f"{output}: a live log is written row by row, so it must be a .csv file.")
    if not directory.is_dir():
        raise DropscopeError(f"{directory} is not a directory, so it cannot be watched.")
    files = _watch_directory(directory, _list_names(directory), idle_s)
    _check_outputs(output, crops, overwrite)
    sorter = Sorter(model, settings, None if background is None else read_image(background))
    rows = []
    log_path.parent.mkdir(parents=True, exist_ok=True)
    with log_path.open("w", buffering=1, encoding="utf-8", newline="") as stream, suppress(KeyboardInterrupt):
        writer = csv.DictWriter(stream, LOG_COLUMNS)
        writer.writeheader()
        for frame, file in enumerate(files):
            row = _process_frame(sorter, frame, partial(_read_with_retry, file), crops)
            rows.append(row)
            writer.writerow(row)
            if on_decision is not None:
                on_decision(file, row)
            if sorter.full:
                break
    return _build_log(rows)


def save_crops(crops: FloatArray, file: Path) -> None:
    """Save a cell's crop, and the empty nozzle's beside it.

    Parameters
    ----------
    crops
        The cell and the empty nozzle, shape (2, size, size).
    file
        TIFF file for the cell.
    """
    for image, path in zip(crops, (file, get_background_path(file)), strict=True):
        with atomic_output(path) as temporary:
            tifffile.imwrite(temporary, image)


def _check_outputs(output: PathLike | None, crops: PathLike | None, overwrite: bool) -> None:
    if output is not None:
        check_table_output(output, overwrite)
    if crops is not None and any(Path(crops).glob("plate_*")):
        raise DropscopeError(f"{crops} holds the cells of other plates. Choose a new directory for `crops`.")


def _process_frame(
    sorter: Sorter, frame: int, read_frame: Callable[[], PixelArray], crop_directory: PathLike | None
) -> LogRow:
    try:
        decision = sorter.decide(read_frame())
    except DropscopeError as error:
        decision = Decision(f"error: {error}")
    if crop_directory is not None and decision.dispense and decision.crops is not None:
        save_crops(decision.crops, Path(crop_directory, f"plate_{decision.plate}", f"{decision.well}.tif"))
    return {"frame": frame} | {column: getattr(decision, column) for column in DECISION_COLUMNS}


def _build_log(rows: list[LogRow]) -> pd.DataFrame:
    dtypes = {"frame": int, "dispense": bool, "plate": "Int64"} | dict.fromkeys(MEASUREMENT_COLUMNS, float)
    return pd.DataFrame(rows, columns=LOG_COLUMNS).astype(dtypes)


def _watch_directory(directory: Path, known_names: set[str], timeout_s: float) -> Iterator[Path]:
    last_arrival = time.monotonic()
    while time.monotonic() - last_arrival < timeout_s:
        names = _list_names(directory)
        for file in filter_image_files(directory / name for name in names - known_names):
            yield file
            last_arrival = time.monotonic()
        known_names = names
        time.sleep(POLL_INTERVAL_S)


def _list_names(directory: Path) -> set[str]:
    return set(os.listdir(directory))  # noqa: PTH208  (Creating a Path for each of thousands of files is too slow.)


def _read_with_retry(file: Path) -> PixelArray:
    """Retry until `READ_TIMEOUT_S`, since a file appears before the camera has finished writing it."""
    deadline = time.monotonic() + READ_TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(DropscopeError):
            return read_image(file)
        time.sleep(POLL_INTERVAL_S)
    return read_image(file)
