"""Re-identification of swimmers across crossings, by their size and contrast before and after.

The links inside a crossing are uncertain one by one. What matters is whether a track leaves it on the same swimmer, and
the unobstructed detections on both sides are evidence of that. A tracklet is a run of confident links with enough
unobstructed detections to measure its appearance, and a crossing is the part of a track between two tracklets.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dropscope.core.types import FloatArray, IntArray
from dropscope.link.sequential.neighbours import find_nearest_neighbours, offset_points_by_frame

APPEARANCE_COLUMNS = ["mass", "contrast", "length", "width"]
CONFIDENT_PROBABILITY = 0.9
WINDOW_ROWS = 16
"""Appearance is the median over at most this many unobstructed detections."""
MIN_WINDOW_ROWS = 6
MIN_CHANGE_SAMPLES = 10
MIN_CHANGE_SD = 0.01
"""Of each logarithmic feature."""
DEGREES_OF_FREEDOM = 4
NEIGHBOUR_COUNT = 3
MAX_NEIGHBOUR_DISTANCE_LENGTHS = 1.5
UNKNOWN_IDENTITY_WEIGHT = 0.2
"""Weight of the alternative that a track continues on an unknown swimmer, against 1 for each possible exchange."""
BORDER_ODDS_FACTOR = 0.2
"""On the prior odds of a crossing at the border, where one swimmer may leave and another enter."""
EVIDENCE_EXPONENT = 0.7
"""Tempers the likelihood ratio, since swimmers that meet are at similar depths and more alike than a random pair."""
MAX_FRAGMENT_ROWS = 2


class _AppearanceModel(NamedTuple):
    """Student-t distributions of one swimmer's change in appearance, and of the difference between two swimmers."""

    change_covariance: FloatArray
    difference_covariance: FloatArray

    def compute_likelihood_ratio(self, difference: FloatArray) -> FloatArray:
        """Compute the likelihood ratio for one swimmer against two, from differences of shape (n, features)."""
        same, different = (_compute_density(difference, covariance) for covariance in self)
        return (same / different) ** EVIDENCE_EXPONENT


def resolve_crossings(table: pd.DataFrame) -> pd.DataFrame:
    """Exchange the tracks that swapped swimmers in a crossing, and rate its uncertain links by the crossing as a whole.

    Parameters
    ----------
    table
        `SWIMMER_DTYPE` columns, with calibrated probabilities.
    """
    ordered = table.sort_values(["track", "frame"])
    probability = ordered.link_probability.to_numpy()
    segment = np.cumsum(~(probability >= CONFIDENT_PROBABILITY))
    is_unobstructed = (~ordered.overlapping & ~ordered.at_border).to_numpy()
    is_tracklet = np.bincount(segment, is_unobstructed) >= MIN_WINDOW_ROWS
    features = np.log(ordered[APPEARANCE_COLUMNS]).set_axis(segment)[is_unobstructed & is_tracklet[segment]]

    # Crossing i holds the links after the end of tracklet i, up to the first row of tracklet i + 1.
    crossing = (np.cumsum(is_tracklet) - is_tracklet)[segment] - 1
    tracklet_track = ordered.track.to_numpy()[np.searchsorted(segment, np.flatnonzero(is_tracklet))]
    is_enclosed = np.append(np.diff(tracklet_track) == 0, False)
    weak_rows = np.flatnonzero((probability < CONFIDENT_PROBABILITY) & is_enclosed[crossing])
    if not len(weak_rows) or (model := _fit_appearance_model(features)) is None:
        return table
    weak = ordered.iloc[weak_rows].assign(row=weak_rows, crossing=crossing[weak_rows])
    weak["at_border"] |= ordered.at_border.to_numpy()[weak_rows - 1]
    meetings = _find_meetings(weak)
    identity_posterior, exchange_posterior = _compute_posteriors(model, features, weak, meetings)

    resolved = probability.copy()
    resolved[weak_rows] = np.maximum(weak.link_probability, identity_posterior[weak.crossing])
    weakest = weak.sort_values("link_probability").drop_duplicates("crossing")
    resolved[weakest.row] = identity_posterior[weakest.crossing]  # Only this link is ever rated lower than before.
    exchanges = meetings.assign(posterior=exchange_posterior)[exchange_posterior > 0.5]
    exchange_probability = weak.crossing.map(exchanges.set_index("crossing").posterior)
    resolved[weak_rows] = exchange_probability.fillna(pd.Series(resolved[weak_rows], weak.index))
    predecessor = np.arange(len(ordered)) - ~np.isnan(probability)
    predecessor[exchanges.row] = predecessor[exchanges.other_row]
    while (predecessor != (ancestor := predecessor[predecessor])).any():  # Pointer jumping, to each track's first row.
        predecessor = ancestor
    track = ordered.track.to_numpy()[predecessor]
    return table.assign(**ordered.assign(track=track, link_probability=resolved)[["track", "link_probability"]])


def drop_crossing_fragments(table: pd.DataFrame) -> pd.DataFrame:
    """Remove the tracks of one or two rows that never show a whole swimmer, and number the others from 0.

    Parameters
    ----------
    table
        Columns track, overlapping and at_border, after the tracks were split at their weak links.
    """
    is_obstructed = (table.overlapping | table.at_border).groupby(table.track)
    kept = table[(is_obstructed.transform("size") > MAX_FRAGMENT_ROWS) | ~is_obstructed.transform("all")]
    return kept.assign(track=np.unique(kept.track, return_inverse=True)[1])


def _compute_posteriors(
    model: _AppearanceModel, features: pd.DataFrame, weak: pd.DataFrame, meetings: pd.DataFrame
) -> tuple[FloatArray, FloatArray]:
    """Compute the probability that each crossing keeps its swimmer, and that each meeting is an exchange."""
    by_tracklet = features.groupby(level=0)
    before = by_tracklet.tail(WINDOW_ROWS).groupby(level=0).median().to_numpy()[:-1]
    after = by_tracklet.head(WINDOW_ROWS).groupby(level=0).median().to_numpy()[1:]
    own, other = meetings.crossing.to_numpy(), meetings.other_crossing.to_numpy()
    partner_count = np.bincount(own, minlength=len(before))
    prior = _compute_identity_prior(weak.link_probability.to_numpy(), weak.crossing.to_numpy(), partner_count)
    alternative_prior = (1 - prior) / (partner_count + UNKNOWN_IDENTITY_WEIGHT)
    identity_weight = prior * model.compute_likelihood_ratio(after - before)
    is_at_border = np.bincount(weak.crossing, weak.at_border, len(before)) > 0
    unknown_weight = UNKNOWN_IDENTITY_WEIGHT * alternative_prior / np.where(is_at_border, BORDER_ODDS_FACTOR, 1)
    # An exchange replaces the partner's own hypotheses, whose mean likelihood ratio therefore divides it.
    partner_ratio = ((identity_weight + unknown_weight) / (prior + unknown_weight))[other]
    exchange_weight = (
        alternative_prior[own]
        * model.compute_likelihood_ratio(after[other] - before[own])
        * model.compute_likelihood_ratio(after[own] - before[other])
        / partner_ratio
    )
    total = identity_weight + unknown_weight + np.bincount(own, exchange_weight, len(before))
    exchange_posterior = exchange_weight / total[own]
    reverse = np.lexsort((own, other))
    return identity_weight / total, np.minimum(exchange_posterior, exchange_posterior[reverse])


def _fit_appearance_model(features: pd.DataFrame) -> _AppearanceModel | None:
    """Fit the model to consecutive windows of each tracklet. `features` is indexed by tracklet."""
    window = features.groupby(level=0).cumcount().to_numpy() // WINDOW_ROWS
    medians = features.groupby([features.index, window]).median()
    changes = medians.groupby(level=0).diff().dropna().to_numpy()
    if len(changes) < MIN_CHANGE_SAMPLES:
        return None
    floor = MIN_CHANGE_SD**2 * np.eye(len(APPEARANCE_COLUMNS))
    covariance = floor + changes.T @ changes / len(changes)
    for _ in range(5):  # Expectation-maximisation for the Student-t scale matrix.
        weight = (DEGREES_OF_FREEDOM + len(floor)) / (DEGREES_OF_FREEDOM + _compute_mahalanobis(changes, covariance))
        covariance = floor + (weight * changes.T) @ changes / len(changes)
    return _AppearanceModel(covariance, covariance + np.cov(medians.to_numpy().T))


def _find_meetings(weak: pd.DataFrame) -> pd.DataFrame:
    """List the pairs of crossings with weak links close together in one frame, in both orders and sorted.

    `row` and `other_row` end the two links that are least probable together, where an exchange would be made.
    """
    points = offset_points_by_frame(weak)
    distance, neighbour = find_nearest_neighbours(points, points, NEIGHBOUR_COUNT + 1)
    is_near = distance < MAX_NEIGHBOUR_DISTANCE_LENGTHS * weak.length.median()
    first, second = np.nonzero(is_near)[0], neighbour[is_near]
    own, other = (weak.iloc[np.concatenate(rows)].reset_index(drop=True) for rows in ([first, second], [second, first]))
    pairs = own[["crossing", "row", "frame"]].assign(
        other_crossing=other.crossing, other_row=other.row, probability=own.link_probability * other.link_probability
    )
    key = ["crossing", "other_crossing"]
    return (
        pairs[pairs.crossing != pairs.other_crossing].sort_values([*key, "probability", "frame"]).drop_duplicates(key)
    )


def _compute_identity_prior(probability: FloatArray, crossing: IntArray, partner_count: IntArray) -> FloatArray:
    """Compute from motion alone the probability that each crossing ends on the swimmer that it started on.

    Identity is a symmetric Markov chain over the swimmers that meet, so a second exchange can undo the first.
    """
    uniform = np.where(partner_count > 0, 1 / (partner_count + 1), 0)
    eigenvalue = np.maximum((probability - uniform[crossing]) / (1 - uniform[crossing]), 1e-6)
    return uniform + (1 - uniform) * np.exp(np.bincount(crossing, np.log(eigenvalue), len(partner_count)))


def _compute_mahalanobis(offsets: FloatArray, covariance: FloatArray) -> FloatArray:
    """Compute squared Mahalanobis distances."""
    return np.sum(offsets @ np.linalg.inv(covariance) * offsets, axis=1)


def _compute_density(offsets: FloatArray, covariance: FloatArray) -> FloatArray:
    """Evaluate the multivariate Student-t density, up to a constant factor."""
    exponent = -(DEGREES_OF_FREEDOM + len(covariance)) / 2
    kernel = (1 + _compute_mahalanobis(offsets, covariance) / DEGREES_OF_FREEDOM) ** exponent
    return kernel / np.sqrt(np.linalg.det(covariance))
