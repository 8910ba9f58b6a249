"""Several movies with the same settings."""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.core.progress import track_progress
from dropscope.droplets.experiment.record import read_record, update_record
from dropscope.droplets.pipeline import run
from dropscope.droplets.settings import RunSettings
from dropscope.droplets.store.run_directory import MANIFEST_NAME, Run, lock_run_directory
from dropscope.io.movie.channels import find_channels
from dropscope.io.movie.directory import filter_image_files
from dropscope.io.movie.movie import open_movie
from dropscope.io.tables.files import write_table

SUMMARY_NAME = "all movies.csv"


def run_many(
    movies: Sequence[PathLike],
    output: PathLike,
    settings: RunSettings | None = None,
    *,
    scheduler: str | None = None,
    overwrite: bool = False,
    on_run: Callable[[Run], None] | None = None,
) -> pd.DataFrame:
    """Run several movies with the same settings. A movie that fails does not stop the others.

    Parameters
    ----------
    movies
        The paths of the movies.
    output
        The directory that gets a run directory for each movie, and the combined summary.
    settings, scheduler, overwrite
        As for `run`. Without `settings`, a repeated batch keeps those that it had.
    on_run
        Called with each run as it finishes.

    Returns
    -------
    pandas.DataFrame
        One row per movie and position. `notes` has the text of the run's warnings, `warning_codes` their codes, and
        `error` the cause of a failure.
    """
    output = Path(output)
    paths = list(dict.fromkeys(Path(movie).absolute() for movie in movies))
    if not paths:
        raise DropscopeError("No movie was given.")
    if (output / MANIFEST_NAME).exists():
        raise DropscopeError(f"{output} holds the run of one movie. Choose another directory for several.")
    rows = []
    with lock_run_directory(output):
        settings = settings or (None if overwrite else read_record(output).settings)
        update_record(output, settings=settings)
        for path, name in track_progress(zip(paths, _make_run_names(paths), strict=True), "Movies", len(paths)):
            try:
                finished = run(path, output / name, settings, scheduler=scheduler, overwrite=overwrite)
                summary = finished.table("summary").assign(
                    warning_codes=" ".join(warning.code for warning in finished.warnings) or None,
                    notes=" ".join(warning.text for warning in finished.warnings) or None,
                )
                if on_run is not None:
                    on_run(finished)
            except (DropscopeError, OSError, MemoryError) as error:
                summary = pd.DataFrame({"error": [str(error) or f"{path} needs more memory than there is."]})
            rows.append(pd.DataFrame({"movie": str(path), "run": name}, summary.index).join(summary))
        combined = pd.concat(rows, ignore_index=True)
        last_columns = ["warning_codes", "notes", "error"]
        combined = combined.reindex(columns=[*combined.columns.drop(last_columns, errors="ignore"), *last_columns])
        combined = combined.convert_dtypes()
        write_table(combined, output / SUMMARY_NAME, overwrite=True)
    return combined


def recover_movie_glob(paths: Sequence[Path], settings: RunSettings) -> Path | None:
    """Recover the glob that a shell expanded, or return None unless the paths are numbered images of one movie.

    Parameters
    ----------
    paths
        The command's arguments.
    settings
        The run's settings, which say how the images are read.
    """
    names = [path.name for path in paths]
    directory = paths[0].parent
    is_numbered = 2 * len({re.sub(r"\d+", "", name) for name in names}) <= len(set(names))
    is_sequence = is_numbered or settings.stills or settings.pattern
    if not is_sequence or len(filter_image_files(path for path in paths if path.parent == directory)) < len(paths):
        return None
    prefix = os.path.commonprefix(names)  # noqa: RUF071
    suffix = os.path.commonprefix([name.removeprefix(prefix)[::-1] for name in names])[::-1]  # noqa: RUF071
    pattern = f"{glob.escape(prefix)}*{glob.escape(suffix)}"
    try:
        with open_movie(directory / pattern, pattern=settings.pattern, stills=settings.stills) as movie:
            # Short movies with unlabelled pages pass for channels, but then none of these stands out.
            find_channels(movie, settings.brightfield, stain="none")
    except DropscopeError:
        return None
    if {file.name for file in movie.files} != set(names):
        raise DropscopeError(
            f"These {len(names)} files are some of the images of the movie {directory / pattern}. Put the glob that "
            "picks them in quotes, or put them in a directory of their own."
        )
    return directory / pattern


def _make_run_names(paths: list[Path]) -> list[str]:
    """Name each run by its movie's stem, with as many parent directories as make the names unique."""

    def format_name(path: Path, depth: int) -> str:
        parts = [path.stem.removesuffix(".ome")] if depth == 0 else path.parts[1:][-depth:]
        return "".join(letter if letter.isalnum() or letter in " -+" else "_" for letter in "-".join(parts))

    depths = dict.fromkeys(paths, 0)
    for _ in range(max(len(path.parts) for path in paths)):
        name_counts = Counter(format_name(path, depth).casefold() for path, depth in depths.items())
        depths = {
            path: depth + (name_counts[format_name(path, depth).casefold()] > 1) for path, depth in depths.items()
        }
    return [format_name(path, depth) for path, depth in depths.items()]
