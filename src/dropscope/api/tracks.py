"""Linking, filtering and evaluation of tables, in files or in memory, and of run directories.

Each function imports its own algorithm, since the linker and numba would double the start-up of the others.
"""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike, atomic_output
from dropscope.core.statistics import CALIBRATION_BIN_COUNT, assign_calibration_bins
from dropscope.io.tables.files import TableSource, describe_table, read_table
from dropscope.link.settings import LinkSettings
from dropscope.tracks.filters import TrackFilter, select_passing_rows
from dropscope.tracks.metrics import DEFAULT_K, Scores, attach_truth, score_tracks
from dropscope.tracks.rows import find_previous_rows, get_feature_columns

REQUIRED_COLUMNS = ("frame", "x", "y")
NUMERIC_COLUMNS = ("radius", "cells", "at_border", "link_probability")


def link_table(
    table: TableSource,
    settings: LinkSettings | None = None,
    pinned: Iterable[tuple[int, int]] = (),
    forbidden: Iterable[tuple[int, int]] = (),
) -> pd.DataFrame:
    """Link detections into tracks, adding the columns `track`, `link_probability` and `fused`.

    Input columns with those names are kept as `old_track`, and so on.

    Parameters
    ----------
    table
        A table, its path or a run directory, with frame, x and y.
    settings
        The method and its parameters.
    pinned, forbidden
        Confirmed and excluded links, as (earlier, later) row numbers from 0. `(-1, row)` forbids all links into a row.
    """
    from dropscope.link.table import link_rows

    objects = _read_source(table)
    columns = link_rows(objects, settings or LinkSettings(), pinned, forbidden).columns
    for name in columns.columns.intersection(objects.columns):
        new_name = name
        while new_name in objects:
            new_name = f"old_{new_name}"
        objects = objects.rename(columns={name: new_name})
    return objects.join(columns)


def filter_tracks(tracks: TableSource, conditions: TrackFilter) -> pd.DataFrame:
    """Select the rows of the tracks that meet all the conditions.

    Parameters
    ----------
    tracks
        A table of tracks, its path or a run directory.
    conditions
        What a whole track must meet.
    """
    table = _read_source(tracks, conditions.columns)
    return table[select_passing_rows(table, conditions)]


def measure_movement(table: TableSource, pixel_size_um: float | None = None) -> pd.DataFrame:
    """Measure the earth mover's distance and the tracked steps, in one row per position and interval.

    Parameters
    ----------
    table
        A table, its path or a run directory, with frame, x and y, and optionally track.
    pixel_size_um
        Micrometres per unit of x and y.
    """
    from dropscope.tracks.movement import compute_movement

    return compute_movement(_read_source(table, optional=["track"]), pixel_size_um)


def evaluate(
    tracks: TableSource, truth: TableSource | None = None, every: int | None = None, k: int = DEFAULT_K
) -> Scores:
    """Score tracks against a table of true objects, or against their own `truth` column.

    Parameters
    ----------
    tracks
        A table of tracks, its path or a run directory.
    truth
        The true objects: frame, x, y, and an identity in truth or track.
    every
        In place of a truth, relink every n-th frame and score that against the tracks through all frames.
    k
        The number of most probable links for `precision_at_k`.
    """
    if truth is not None and every is not None:
        raise DropscopeError("Give either `truth` or `every`, not both.")
    table = _read_source(tracks, (*REQUIRED_COLUMNS, "track"), ["truth"])
    _validate_identities(table, "track", tracks)
    if every is not None:
        return score_tracks(_relink_subsampled_frames(table, every, tracks), k=k, partial=True)
    if truth is None:
        if "truth" not in table:
            raise DropscopeError(f"{describe_table(tracks)} has no 'truth' column. Give `truth` or `every`.")
        return score_tracks(table, k=k)
    truth_table = _read_source(truth, optional=["truth", "track"])
    if "track" in truth_table and "truth" not in truth_table:
        truth_table = truth_table.assign(truth=truth_table.track)
    else:
        truth_table = _read_source(truth, (*REQUIRED_COLUMNS, "truth"))
    _validate_identities(truth_table, "truth", truth)
    table["truth"] = attach_truth(table, truth_table)
    if len(table) and table.truth.isna().all():
        raise DropscopeError(
            f"{describe_table(truth)} has no object where the tracks have one. Do frames and units agree?"
        )
    return score_tracks(table, int((find_previous_rows(truth_table, "truth") >= 0).sum()), k)


def plot_reliability(scores: Scores, path: PathLike, overwrite: bool = False) -> None:
    """Draw the reliability diagram: the fraction of correct links against their stated probability.

    Parameters
    ----------
    scores
        The result of `evaluate`.
    path
        The output file: .png, .svg or .pdf.
    overwrite
        Whether to replace an existing file.
    """
    from dropscope.report.style import create_figure

    figure, (curve_axes, count_axes) = create_figure(1, 2, (4, 3.6))
    bins = scores.reliability
    curve_axes.plot([0, 1], [0, 1], ":", color="grey")
    standard_error = (bins.right * (1 - bins.right) / bins.links) ** 0.5
    curve_axes.errorbar(bins.stated, bins.right, standard_error, marker="o")
    title = f"Calibration error {scores.figures['calibration_error']:.3f}"
    curve_axes.set(xlabel="Stated probability", ylabel="Fraction of correct links", title=title)
    count_axes.bar(
        assign_calibration_bins(bins.stated), bins.links, 0.95 / CALIBRATION_BIN_COUNT, align="edge", log=len(bins) > 0
    )
    count_axes.set(xlabel="Stated probability", ylabel="Links", xlim=(0, 1))
    if Path(path).suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise DropscopeError(f"Cannot draw a plot as {path}: end its name in .png, .svg or .pdf.")
    with atomic_output(path, overwrite) as temporary_path:
        figure.savefig(temporary_path, dpi=150)


def _read_source(
    source: TableSource, required: Iterable[str] = REQUIRED_COLUMNS, optional: Iterable[str] = ()
) -> pd.DataFrame:
    if not isinstance(source, pd.DataFrame) and Path(source).is_dir():
        from dropscope.droplets.opening import open_run

        run = open_run(source)
        measured = run.table("measured")
        source = run.droplets.join(measured[get_feature_columns(measured)])
    return read_table(source, required, NUMERIC_COLUMNS, optional=optional, any_unit=True)


def _validate_identities(table: pd.DataFrame, name: str, source: TableSource) -> None:
    known = table.dropna(subset=name)
    duplicates = known[known.duplicated([key for key in ("position", "frame", name) if key in table])]
    if len(duplicates):
        identity = duplicates[name].iloc[0]
        frame = duplicates.frame.iloc[0]
        raise DropscopeError(f"{describe_table(source)}: {name} {identity} appears twice in frame {frame}.")


def _relink_subsampled_frames(table: pd.DataFrame, every: int, source: TableSource) -> pd.DataFrame:
    from dropscope.link.table import link_rows

    frames = sorted(table.frame.unique())
    if not 2 <= every < len(frames):
        raise DropscopeError(
            f"`every` must be at least 2, and less than the {len(frames)} frames of {describe_table(source)}."
        )
    subsampled = table[table.frame.isin(frames[::every])].assign(truth=table.track)
    return subsampled.assign(**link_rows(subsampled, LinkSettings(min_probability=0)).columns)
