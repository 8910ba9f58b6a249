"""Accuracy and calibration of tracks against ground-truth identities."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dropscope.core.statistics import assign_calibration_bins, compute_calibration_error
from dropscope.core.types import IntArray
from dropscope.tracks.rows import find_previous_rows

DEFAULT_K = 10_000
YIELD_PRECISION = 0.99


@dataclass(frozen=True)
class Scores:
    """The accuracy of a set of tracks."""

    figures: dict[str, float]
    """Metrics by name, as `dropscope evaluate` prints them."""
    reliability: pd.DataFrame
    """For each calibration bin: the mean `stated` probability, the fraction that is `right`, and the `links`."""


def attach_truth(tracks: pd.DataFrame, truth: pd.DataFrame) -> pd.Series:
    """Match rows one-to-one to true objects within half the median nearest-neighbour distance.

    Parameters
    ----------
    tracks
        Columns frame, x and y, and optionally position.
    truth
        The same columns, and the identity in `truth`.

    Returns
    -------
    pd.Series
        The identity for each row of `tracks`, or NaN where none matches.
    """
    from scipy.spatial import KDTree  # Both are slow to import, and scoring alone needs neither.

    from dropscope.tracks.matching import match_greedily

    keys = [name for name in ("position", "frame") if name in tracks and name in truth]
    detected_xy = tracks[["x", "y"]].to_numpy(float)
    true_xy = truth[["x", "y"]].to_numpy(float)
    rows_by_frame = tracks.groupby(keys).indices
    matched_row = np.full(len(tracks), -1)
    for frame, true_rows in truth.groupby(keys).indices.items():
        if (rows := rows_by_frame.get(frame)) is not None:
            tree = KDTree(true_xy[true_rows])
            distance, nearest = tree.query(detected_xy[rows])
            is_matched = distance <= np.median(tree.query(tree.data, [2])[0]) / 2
            is_matched &= match_greedily(np.arange(len(rows)), nearest, -distance)
            matched_row[rows[is_matched]] = true_rows[nearest[is_matched]]
    return truth.truth.reset_index(drop=True).reindex(matched_row).set_axis(tracks.index)


def score_tracks(
    tracks: pd.DataFrame, true_links: int | None = None, k: int = DEFAULT_K, partial: bool = False
) -> Scores:
    """Score the links of a table against its `truth` column.

    Parameters
    ----------
    tracks
        Columns frame, track and truth, and optionally position and link_probability.
        An empty truth marks a false positive.
    true_links
        The number of links among all true objects, detected or not. By default, among those of the table.
    k
        The number of most probable links for `precision_at_k`.
    partial
        Whether the true tracks may be fragmented. A link is then scored only if the true track at one end extends to
        the frame of the other.
    """
    previous_row = find_previous_rows(tracks)
    true_previous_row = find_previous_rows(tracks, "truth")
    target = np.flatnonzero(previous_row >= 0)
    truth = _encode_identities(tracks, "truth")
    if partial:
        first_frame, last_frame = tracks.frame.groupby(truth).agg(["min", "max"]).loc[truth].to_numpy().T
        frame = tracks.frame.to_numpy()
        source = previous_row[target]
        target = target[(last_frame[source] >= frame[target]) | (first_frame[target] <= frame[source])]
    source = previous_row[target]
    # A link that skips a detection of its object is correct, but does not recover a true link.
    is_correct = (truth[target] == truth[source]) & (truth[target] >= 0)
    is_recovered = source == true_previous_row[target]
    if true_links is None:
        true_links = int((true_previous_row >= 0).sum())
    probability = tracks.reindex(columns=["link_probability"]).fillna(1).to_numpy(float)[target, 0]

    # Links of equal probability form one point of the precision-recall curve.
    counts = pd.DataFrame({"links": 1, "correct": is_correct, "recovered": is_recovered}).groupby(-probability).sum()
    cumulative = counts.cumsum()
    precision = cumulative.correct / cumulative.links
    bins = pd.DataFrame({"stated": probability, "right": is_correct}).groupby(assign_calibration_bins(probability))
    k = min(k, len(target))
    figures = {
        "links": len(target),
        "true_links": true_links,
        "precision": _divide(is_correct.sum(), len(target)),
        "recall": _divide(is_recovered.sum(), true_links),
        "k": k,
        "precision_at_k": _divide(np.interp(k, [0, *cumulative.links], [0, *cumulative.correct]), k),
        "auprc": _divide((precision * counts.recovered).sum(), true_links),
        "yield_at_99": _divide(
            cumulative.recovered[precision >= YIELD_PRECISION].to_numpy().max(initial=0), true_links
        ),
        "brier": _divide(((probability - is_correct) ** 2).sum(), len(target)),
        "calibration_error": compute_calibration_error(probability, is_correct),
        "whole_tracks": _compute_complete_fraction(_encode_identities(tracks, "track"), truth),
    }
    return Scores(figures, bins.mean().assign(links=bins.size()).reset_index(drop=True))


def _encode_identities(table: pd.DataFrame, column: str) -> IntArray:
    """Encode a column as integers that are unique across positions, with -1 for an empty value."""
    groups = table.groupby([key for key in ("position", column) if key in table], dropna=False).ngroup()
    return groups.where(table[column].notna(), -1).to_numpy()


def _compute_complete_fraction(track: IntArray, truth: IntArray) -> float:
    """Compute the fraction of objects with two or more rows whose rows make up exactly one track."""
    rows = pd.DataFrame({"track": track, "truth": truth})
    common_length = rows.groupby(["track", "truth"]).transform("size")
    track_length = rows.groupby("track").transform("size")
    true_length = rows.groupby("truth").transform("size")
    is_complete = (common_length == track_length) & (common_length == true_length) & (track >= 0)
    return float(is_complete[(truth >= 0) & (true_length > 1)].groupby(rows.truth).all().mean())


def _divide(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else np.nan
