"""`swim`, with all of its output files."""

from pathlib import Path

from dropscope.api.exports import SUFFIXES, export
from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike, check_output_available
from dropscope.io.movie.movie import Movie
from dropscope.io.tables.files import TABLE_SUFFIXES, TableSource, write_table
from dropscope.swimmers.imported_tracks import is_table
from dropscope.swimmers.metrics import read_true_depths
from dropscope.swimmers.pipeline import SwimResult, swim
from dropscope.swimmers.settings import SwimSettings


def swim_to_files(
    source: PathLike | Movie,
    output: PathLike,
    settings: SwimSettings | None = None,
    *,
    model: PathLike | None = None,
    tracks: TableSource | None = None,
    truth: TableSource | None = None,
    summary: PathLike | None = None,
    report: PathLike | None = None,
    video: PathLike | None = None,
    overwrite: bool = False,
) -> SwimResult:
    """Run `swim` and write its results. All output paths are checked before any work is done.

    Parameters
    ----------
    source
        A movie, or a table of tracks or of unlinked points.
    output
        The table of tracks, in the format that its suffix implies.
    settings, model, tracks
        As for `swim`.
    truth
        Known depths to score against: frame and z_um, and optionally x and y.
    summary, report, video
        Optional outputs: a table with one row for each track, an HTML report and an annotated MP4.
    overwrite
        Whether to replace existing files.
    """
    outputs = [(output, SUFFIXES), (summary, TABLE_SUFFIXES), (report, (".html",)), (video, (".mp4",))]
    _check_outputs([(Path(path), suffixes) for path, suffixes in outputs if path], [source, tracks, truth], overwrite)
    if video and is_table(source):
        raise DropscopeError(f"A video needs the movie. Give it first, and {source} with `tracks`.")
    if truth is not None:
        if not model and not is_table(source):
            raise DropscopeError("`truth` scores depths, which need a `model`.")
        truth = read_true_depths(truth)
    result = swim(source, settings, model=model, tracks=tracks)
    if Path(output).name.lower().endswith(TABLE_SUFFIXES):
        write_table(result.table, output, overwrite)
    else:
        export(result.table, output, overwrite=overwrite)
    if summary:
        write_table(result.tracks, summary, overwrite)
    if truth is not None:
        result.compare(truth)
    if report:
        from dropscope.swimmers.report import write_report

        write_report(result, report, source, overwrite)
    if video:
        from dropscope.swimmers.video import write_video

        write_video(result, source, video, overwrite)
    return result


def _check_outputs(
    outputs: list[tuple[Path, tuple[str, ...]]], inputs: list[TableSource | Movie | None], overwrite: bool
) -> None:
    used_paths = {Path(path).resolve() for path in inputs if isinstance(path, str | Path)}
    for path, suffixes in outputs:
        if not path.name.lower().endswith(suffixes):
            raise DropscopeError(f"Cannot write {path}: its name must end in {', '.join(suffixes)}.")
        if path.resolve() in used_paths:
            raise DropscopeError(f"{path} is already an input or another output. Choose another name.")
        used_paths.add(check_output_available(path, overwrite).resolve())
