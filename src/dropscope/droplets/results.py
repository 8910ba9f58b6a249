"""From measured droplets to a run's tables. Of the corrections, only a newly added droplet needs the movie."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pandas as pd

from dropscope.core.checksums import compute_file_digest
from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.core.parallel import map_in_threads
from dropscope.core.warnings import QualityWarning
from dropscope.counting.pooling import pool_counts
from dropscope.detect.droplets.quality_control import check_detections
from dropscope.detect.droplets.tables import add_diameters
from dropscope.droplets.assays.analysis import analyse_assays
from dropscope.droplets.assays.occupancy import mask_dark_stain_frames
from dropscope.droplets.detection_edits import edit_detections, read_detected
from dropscope.droplets.exclusion import find_excluded
from dropscope.droplets.linking import link_droplets
from dropscope.droplets.presence import remove_refuted_links
from dropscope.droplets.quality_control import check_run
from dropscope.droplets.report.status import mark_report_outdated
from dropscope.droplets.stain_roles import check_unused_channels
from dropscope.droplets.store import corrections
from dropscope.droplets.store.cache import StageCache
from dropscope.droplets.store.results_writer import write_results
from dropscope.droplets.store.run_directory import (
    Run,
    RunManifest,
    lock_run_directory,
    read_run,
)
from dropscope.droplets.summary import summarise_positions
from dropscope.droplets.track_numbers import ANCHOR_TABLE_NAME, restore_track_numbers
from dropscope.droplets.workers import Mapper
from dropscope.io.movie.movie import Movie
from dropscope.io.movie.stills import insert_position_names
from dropscope.tracks.movement import compute_movement
from dropscope.tracks.rows import get_feature_columns

LOCK_TIMEOUT_S = 120

logger = logging.getLogger(__name__)


def apply_corrections(directory: PathLike, movie: Movie | None = None) -> Run:
    """Link again under the run's corrections, and rewrite its tables. The report is only marked as out of date.

    Parameters
    ----------
    directory
        The directory of a finished run.
    movie
        The run's open movie. By default, it is opened if a droplet has to be measured.
    """
    with lock_run_directory(read_run(directory).directory, LOCK_TIMEOUT_S):
        run = read_run(directory)
        cache = StageCache(run.directory)
        manifest, tables = link_and_analyse(
            run.directory, run.manifest, read_detected(run), run.table("frames"), cache, map_in_threads, movie
        )
        cache.delete_unused()
        mark_report_outdated(run.directory)
        return write_results(run.directory, manifest, tables)


def link_and_analyse(
    directory: Path,
    manifest: RunManifest,
    measured: pd.DataFrame,
    frames: pd.DataFrame,
    cache: StageCache,
    mapper: Mapper,
    movie: Movie | None = None,
) -> tuple[RunManifest, dict[str, pd.DataFrame]]:
    """Link the droplets, apply the corrections, run the assays and check the quality.

    Parameters
    ----------
    directory
        The directory that holds the corrections, if there are any.
    manifest
        The movie's description and the settings.
    measured, frames
        The tables of `measure_movie`.
    cache
        Holds the links of positions that have not changed.
    mapper
        Runs the linking of each position.
    movie
        The open movie, for measuring the droplets that the user added and for checking links that jump.

    Returns
    -------
    manifest : RunManifest
        With the warnings and the digest of the corrections.
    tables : dict
        The results by name.
    """
    corrections_digest = compute_file_digest(directory / corrections.FILE_NAME)
    history = corrections.read_corrections(directory)
    edited_tables = edit_detections(directory, manifest, measured, frames, movie)
    measured = edited_tables.get("measured", measured)
    frames = edited_tables.get("frames", frames)
    resolved = corrections.resolve_corrections(directory, measured)
    detected = edited_tables.get("detected")
    if manifest.roles.stain is not None:
        measured = mask_dark_stain_frames(measured)
        detected = None if detected is None else mask_dark_stain_frames(detected)
    links = link_droplets(measured, manifest, resolved, cache, mapper, detected)
    previous = Run(directory, manifest)
    links, refuted_tables = remove_refuted_links(measured, links, resolved.pinned, previous, movie, cache)
    edited_tables |= refuted_tables
    table = measured.drop(columns=get_feature_columns(measured)).join(links.columns)
    if history:
        with suppress(DropscopeError):  # Without readable previous tables, the linker's numbers stand.
            table["track"], edited_tables[ANCHOR_TABLE_NAME] = restore_track_numbers(table, previous)
    table["excluded"] = find_excluded(table, [*manifest.settings.exclude, *corrections.collect_regions(history)])
    table = add_diameters(table, manifest.pixel_size_um)
    if manifest.roles.stain is None:
        table = pool_counts(table, manifest.settings.assay.sure_link)
    table = _add_correction_columns(table, resolved)

    logger.info("Analysing %d droplets", len(table))
    settings = manifest.settings
    channels = manifest.movie.info["channels"]
    analysis = analyse_assays(
        table,
        channels,
        settings.readout,
        settings.assay,
        manifest.pixel_size_um,
        manifest.roles.brightfield,
        manifest.stains,
    )
    tables = analysis.tables | {
        "droplets": analysis.droplets,
        "tracks": analysis.tracks,
        "candidates": links.candidates,
        "movement": compute_movement(table, manifest.pixel_size_um),
        "summary": summarise_positions(analysis, frames, manifest),
    }
    for name in ("tracks", "summary"):
        tables[name] = insert_position_names(tables[name], manifest.movie.info.get("position_names", []))
    readout = settings.readout
    needs_counts = bool(readout.beadline) or not (readout.growth or readout.digital)
    warnings = [
        *_check_live(manifest),
        *(QualityWarning(code="movie", message=note) for note in manifest.movie.info["notes"]),
        *check_detections(measured, frames),
        *check_unused_channels(manifest.unused_cell_channels),
        *analysis.warnings,
        *check_run(tables | {"frames": frames}, channels, manifest.roles, needs_counts),
        *_check_corrections(resolved, history),
    ]
    notes = [warning.text for warning in warnings]
    update = {"warnings": warnings, "notes": notes, "corrections_digest": corrections_digest}
    return manifest.model_copy(update=update), edited_tables | tables


def _check_live(manifest: RunManifest) -> Iterator[QualityWarning]:
    if manifest.is_live:
        frame_count = manifest.movie.info["frames"]
        message = f"The acquisition was still running. These results end with frame {frame_count - 1}."
        yield QualityWarning(code="live", message=message, severity="note", values={"frame_count": frame_count})


def _add_correction_columns(table: pd.DataFrame, resolved: corrections.ResolvedCorrections) -> pd.DataFrame:
    table["cells_corrected"] = table.index.isin(resolved.cells)
    table.loc[list(resolved.cells), "cells"] = list(resolved.cells.values())
    track = table.track.to_numpy()
    verdicts = {
        later: verdict
        for (earlier, later), verdict in resolved.verdicts.items()
        if earlier != corrections.ANY_ROW and track[earlier] == track[later]
    }
    table["review"] = pd.Series(verdicts, dtype="str").reindex(table.index)
    return table


def _check_corrections(
    resolved: corrections.ResolvedCorrections, history: list[corrections.Correction]
) -> Iterator[QualityWarning]:
    if resolved.unmatched:
        yield QualityWarning(
            code="unmatched_corrections",
            message=f"{resolved.unmatched} corrections name droplets that this run did not find, and were not used.",
            values={"correction_count": resolved.unmatched},
        )
    added, removed = corrections.collect_detection_edits(history)
    counts = [
        ("link_count", "Links reviewed", len(resolved.verdicts)),
        ("droplet_count", "Cell counts set", len(resolved.cells)),
        ("added_count", "Droplets added", len(added)),
        ("removed_count", "Droplets removed", len(removed)),
        ("region_count", "Regions excluded", len(corrections.collect_regions(history))),
    ]
    if sentences := [f"{label}: {count:,}." for _, label, count in counts if count]:
        yield QualityWarning(
            code="reviewed",
            message=f"These results include a review. {' '.join(sentences)}",
            severity="note",
            values={name: count for name, _, count in counts},
        )
