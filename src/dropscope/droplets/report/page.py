"""Assembly of a run's report.html from its sections."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.core.messages import format_with_options
from dropscope.core.priority import yield_to_urgent_work
from dropscope.core.text import format_list
from dropscope.droplets.assays.protocol import AssayInputs
from dropscope.droplets.assays.registry import select_assays
from dropscope.droplets.report import tracking
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.gallery import Gallery
from dropscope.droplets.report.methods import build_methods_blocks
from dropscope.droplets.report.status import REPORT_FILE_NAME, has_report_images
from dropscope.droplets.report.summary import build_reliability_blocks, build_result_blocks
from dropscope.droplets.results import apply_corrections
from dropscope.droplets.store.corrections import has_pending_corrections
from dropscope.droplets.store.run_directory import Run, read_run
from dropscope.io.movie.movie import Movie
from dropscope.report.page import Block, Notice, Section, format_headers, write_page

logger = logging.getLogger(__name__)

CLOSING_TITLES = ["Droplets", "Tracking", "Filmstrips", "Barcodes", "Artefacts", "Positions", "Methods"]
TRACKING_COLUMNS = ["frames", "tracks", "followed_throughout", "links", "expected_wrong_links"]


def report_run(run: PathLike, movie: PathLike | None = None, *, overwrite: bool = False) -> Path:
    """Apply a run's pending corrections and rewrite its report.

    Parameters
    ----------
    run
        The run directory.
    movie
        Current path of the movie, if it has moved.
    overwrite
        Whether to replace a report that has images if the movie cannot be opened.

    Returns
    -------
    Path
        The report's path.
    """
    stored_run = read_run(run)
    with nullcontext() if movie is None else stored_run.open_movie(movie) as moved_movie:
        if has_pending_corrections(stored_run):
            stored_run = apply_corrections(run, moved_movie)
        return write_report(stored_run, moved_movie, overwrite=overwrite)


def write_report(run: Run, movie: Movie | None = None, *, overwrite: bool = False) -> Path:
    """Write report.html into the run directory.

    Parameters
    ----------
    run
        A finished run.
    movie
        The run's open movie. By default it is opened from its recorded path; if that fails, the report has no images.
    overwrite
        Whether a report without images may replace one that has them.

    Returns
    -------
    Path
        The report's path.
    """
    path = run.directory / REPORT_FILE_NAME
    logger.info("Writing %s", path)
    context = ReportContext(run)
    with ExitStack() as resources:
        try:
            sections = build_sections(context, Gallery(context, movie or resources.enter_context(run.open_movie())))
        except DropscopeError as error:
            if has_report_images(run.directory) and not overwrite:
                raise DropscopeError(
                    f"{error} {path} was kept, since it has images. To replace it without them, pass `overwrite=True`."
                ) from error
            sections = build_sections(
                context, None, [Notice(format_with_options(f"This report has no images. {error}"), "note")]
            )
    movie_path = run.manifest.movie.path
    title = Path(movie_path).name if movie_path else run.directory.resolve().name
    write_page(path, title, sections, overwrite=True, subtitle=_format_subtitle(context))
    return path


def build_sections(context: ReportContext, gallery: Gallery | None, notices: Sequence[Notice] = ()) -> list[Section]:
    """Build the report: results, reliability, the assays' own sections, and then the evidence that they rest on.

    Parameters
    ----------
    context
        The run to report.
    gallery
        The source of images, or None without the movie.
    notices
        To follow the run's warnings.
    """
    blocks_by_title: dict[str, list[Block]] = {
        "Results": list(build_result_blocks(context)),
        "How far to trust them": [*build_reliability_blocks(context), *notices],
        "Droplets": [gallery.plot_detections()] if gallery else [],
    }
    if not context.droplets.empty:
        blocks_by_title["Droplets"] += tracking.plot_diameters(context)
        if context.has_multiple_frames:
            blocks_by_title["Tracking"] = list(tracking.build_tracking_blocks(context))
            blocks_by_title["Filmstrips"] = list(gallery.plot_track_filmstrips()) if gallery else []
        for assay in select_assays(AssayInputs.from_manifest(context.manifest)):
            yield_to_urgent_work()
            for section in assay.build_report_sections(context, gallery):
                blocks_by_title.setdefault(section.title, []).extend(section.blocks)
        if context.has_multiple_positions:
            blocks_by_title["Positions"] = list(_build_position_blocks(context))
    blocks_by_title["Methods"] = list(build_methods_blocks(context))
    titles = [title for title in blocks_by_title if title not in CLOSING_TITLES] + CLOSING_TITLES
    return [Section(title, blocks_by_title[title]) for title in titles if blocks_by_title.get(title)]


def _build_position_blocks(context: ReportContext) -> Iterator[Block]:
    summary = context.run.table("summary")
    if context.manifest.settings.readout.beadline:
        yield (
            "This is summary.csv. Its secretors are the positive droplets, with any number of cells, in the frame that "
            "has most. The results above count single cells over the whole movie."
        )
    yield format_headers(summary if context.has_multiple_frames else summary.drop(columns=TRACKING_COLUMNS))


def _format_subtitle(context: ReportContext) -> str:
    info = context.manifest.movie.info
    parts = []
    if context.has_multiple_positions:
        parts.append(f"{info['positions']} positions")
    parts.append(f"{info['frames']} frames" if info["frames"] > 1 else "1 frame")
    parts.append(f"{info['width']:,} \N{MULTIPLICATION SIGN} {info['height']:,} px")
    if pixel_size_um := context.manifest.pixel_size_um:
        parts.append(f"{pixel_size_um:.3g} µm per pixel")
    parts.append(format_list(info["channels"]))
    return " · ".join(parts)
