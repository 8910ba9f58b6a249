"""Applies the user's additions and removals of droplets to the measured table.

An edited run keeps the detector's own result as the table "detected", so that every edit can be undone.
"""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd

from dropscope.droplets.frames import FrameJob, get_stage_keys, process_frame
from dropscope.droplets.store.corrections import (
    DUPLICATE_OFFSET_RADII,
    NO_MATCH,
    collect_detection_edits,
    match_centres,
    read_corrections,
    tabulate_keys,
)
from dropscope.droplets.store.run_directory import Run, RunManifest
from dropscope.io.movie.movie import Movie

IMAGE_KEYS = ["position", "frame"]


def read_detected(run: Run) -> pd.DataFrame:
    """Read a run's measured table as it was before any edit.

    Parameters
    ----------
    run
        A finished run.
    """
    return run.table("detected" if "detected" in run.table_names else "measured")


def edit_detections(
    directory: Path, manifest: RunManifest, detected: pd.DataFrame, frames: pd.DataFrame, movie: Movie | None
) -> dict[str, pd.DataFrame]:
    """Remove droplets, and measure the added ones.

    Parameters
    ----------
    directory
        The run directory, which holds the corrections and the previous tables.
    manifest
        The settings with which `detected` was measured.
    detected, frames
        The tables of `measure_movie`.
    movie
        The open movie. If None, it is opened only if an added droplet has not been measured yet.

    Returns
    -------
    dict
        The tables "detected", "measured" and "frames". Empty if the run has never been edited.
    """
    previous = Run(directory, manifest)
    edits = collect_detection_edits(read_corrections(directory))
    if not (edits.added or edits.removed or "detected" in previous.table_names):
        return {}
    removed_rows = match_centres(tabulate_keys(edits.removed), detected)
    measured = detected.drop(index=removed_rows[removed_rows != NO_MATCH]).assign(added=False)
    circles = tabulate_keys(edits.added).merge(frames[frames.columns.intersection(detected.columns)], on=IMAGE_KEYS)
    circles = circles[match_centres(circles, measured, DUPLICATE_OFFSET_RADII) == NO_MATCH]
    if len(circles):
        additions = _find_or_measure(circles, measured, previous, movie)
        measured = pd.concat([measured, *additions], ignore_index=True)
    measured = measured.sort_values(IMAGE_KEYS, kind="stable", ignore_index=True)
    counts = measured.groupby(IMAGE_KEYS).size().reindex(pd.MultiIndex.from_frame(frames[IMAGE_KEYS]), fill_value=0)
    if not measured.added.any():
        measured = measured.drop(columns="added")
    return {"detected": detected, "measured": measured, "frames": frames.assign(droplets=counts.to_numpy())}


def _find_or_measure(
    circles: pd.DataFrame, measured: pd.DataFrame, previous: Run, movie: Movie | None
) -> list[pd.DataFrame]:
    """Get the rows of the added droplets. A finished run's stored rows are reused; a repeated run measures again."""
    parts = []
    if previous.manifest.finished and "added" in (stored := previous.table("measured")):
        stored = stored[stored.added]
        rows = match_centres(circles, stored, max_offset_radii=0)
        parts.append(stored.iloc[rows[rows != NO_MATCH]])
        circles = circles[rows == NO_MATCH]
    if len(circles):
        with nullcontext(movie) if movie else previous.open_movie() as source:
            groups = circles.groupby(IMAGE_KEYS)
            parts += [_measure_circles(group, measured, previous.manifest, source) for _, group in groups]
    return parts


def _measure_circles(
    circles: pd.DataFrame, measured: pd.DataFrame, manifest: RunManifest, movie: Movie
) -> pd.DataFrame:
    """Measure circles of one image among its detected droplets, on which offsets and cell thresholds depend."""
    position, frame = circles[IMAGE_KEYS].iloc[0].tolist()
    border_distance = np.min([circles.x, circles.y, movie.width - 1 - circles.x, movie.height - 1 - circles.y], axis=0)
    flags = dict.fromkeys(measured.select_dtypes(bool), False)
    circles = circles.assign(**flags | {"at_border": border_distance < circles.radius, "added": True})
    circles = circles.assign(area=np.pi * circles.radius**2, aspect_ratio=1.0)
    neighbours = measured[(measured.position == position) & (measured.frame == frame)]
    table = pd.concat([neighbours, circles], ignore_index=True)
    # Only the stages' names are needed, and runs of release 0.1.0 record no detector.
    stages = get_stage_keys(manifest.roles, manifest.settings, {"detector": ""} | manifest.models)
    job = FrameJob(
        movie=movie,
        roles=manifest.roles,
        settings=manifest.settings,
        position=position,
        frame=frame,
        stages=[stage for stage in stages if stage not in ("circles", "image")],
        detection_parameters=None,
        circles=table,
    )
    results = pd.concat(process_frame(job).values(), axis=1)
    table = pd.concat([table.drop(columns=results.columns, errors="ignore"), results], axis=1)
    return table.iloc[len(neighbours) :][measured.columns]
