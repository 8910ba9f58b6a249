"""Candidate generation: targets near the position that the flow predicts, and targets of similar appearance."""

from typing import NamedTuple

import numpy as np

from dropscope.core.types import FloatArray, IntArray
from dropscope.link.adaptive.appearance.likelihood_ratio import AppearanceLikelihoodRatio
from dropscope.link.adaptive.motion.state import MotionState
from dropscope.link.search import WINDOW, find_best_partners

PRIMARY_PROPOSAL_COUNT = 2
"""The leading columns of `propose_by_motion`'s targets, which are never pruned."""

_SURROUNDING_PROPOSAL_COUNT = 8
_SETTLED_CONFIDENCE = 0.97
_APPEARANCE_PROPOSAL_COUNT = 10
_APPEARANCE_WEIGHT = 0.25  # Of the approximate appearance score, against the log squared distance.
_MAX_SHUFFLED_PAIR_COUNT = 100_000_000  # Up to this many pairs, the search of a shuffled frame is exhaustive.
_MIN_MEAN_CONFIDENCE = 0.6  # Below this the flow is too uncertain to limit the search.


class Proposals(NamedTuple):
    """Indices of sources and targets, in arrays that broadcast against each other."""

    source: IntArray
    target: IntArray


NO_PROPOSALS = Proposals(np.zeros(0, int), np.zeros(0, int))


def propose_by_motion(forward: MotionState, sources: IntArray) -> Proposals:
    """Propose the targets around each source's predicted position.

    Parameters
    ----------
    forward
        The sources' motion state, with the flow fitted at `sources`.
    sources
        Object indices, shape (n,).

    Returns
    -------
    Proposals
        Sources of shape (n, 1) and targets of shape (n, 10): the nearest under the local flow, the nearest under the
        bulk shift alone, and eight neighbours of the first. Targets may repeat.
    """
    _, predicted = forward.other.tree.query(forward.frame.xy[sources] + forward.local_flow[sources])
    surrounding = forward.other.neighbours[predicted, :_SURROUNDING_PROPOSAL_COUNT]
    is_settled = ~forward.find_uncertain(_SETTLED_CONFIDENCE)[sources]
    surrounding[is_settled] = predicted[is_settled, None]  # These have already beaten the competing candidates.
    return Proposals(sources[:, None], np.column_stack([predicted, forward.nearest[sources], surrounding]))


def propose_by_appearance(
    forward: MotionState,
    backward: MotionState,
    sources: IntArray,
    targets: IntArray,
    appearance: AppearanceLikelihoodRatio,
    ignore_position: bool,
) -> Proposals:
    """Propose for each source the targets of most similar appearance, preferring near and unmatched ones.

    Parameters
    ----------
    forward, backward
        The motion states of the sources and of the targets.
    sources, targets
        Indices of the objects to search for and among.
    appearance
        The frame pair's appearance model.
    ignore_position
        Whether distance from the predicted position has no penalty.
    """
    source_factors = appearance.source_factors[sources] * _APPEARANCE_WEIGHT
    target_factors = appearance.target_factors[targets]
    # The last target factor is a bias. Lower it where the target has a link that the evidence does not contradict.
    matched_probability = (backward.confidence * ~backward.find_contradicted())[targets]
    target_factors[:, -1] += np.log(1.1 - matched_probability)
    embeddings = appearance.before.values[sources], appearance.after.values[targets]

    def compute_similarity(rows: IntArray, columns: IntArray) -> FloatArray:
        return source_factors[rows] @ target_factors.take(columns, axis=0).T

    if ignore_position:
        window = max(WINDOW, _MAX_SHUFFLED_PAIR_COUNT // len(sources))
        rows, columns = find_best_partners(*embeddings, compute_similarity, _APPEARANCE_PROPOSAL_COUNT, window)
        return Proposals(sources[rows], targets[columns])

    predicted_xy = (forward.frame.xy + forward.local_flow)[sources]
    target_xy = backward.frame.xy[targets]
    squared_radius = 4 * forward.residual_scale[sources, None] ** 2

    def score_block(rows: IntArray, columns: IntArray) -> FloatArray:
        """Compute similarity - log(distance^2 + radius^2), each term as one matrix product."""
        origin = predicted_xy[rows[0]]  # A nearby origin preserves float32 precision.
        row_xy = predicted_xy[rows] - origin
        column_xy = target_xy.take(columns, axis=0) - origin
        row_norm = (row_xy**2).sum(axis=1, keepdims=True) + squared_radius[rows]
        column_norm = column_xy[:, 0] ** 2 + column_xy[:, 1] ** 2
        row_terms = np.column_stack([-2 * row_xy, row_norm, np.ones_like(row_norm)])
        column_terms = np.column_stack([column_xy, np.ones_like(column_norm), column_norm])
        penalty = row_terms @ column_terms.T
        np.log(np.abs(penalty, out=penalty), out=penalty)
        return np.subtract(compute_similarity(rows, columns), penalty, out=penalty)

    # Each search covers a window of the nearest targets, in position or in appearance.
    search_spaces: list[tuple[FloatArray, FloatArray]] = [(predicted_xy, target_xy)]
    if len(targets) > 1.5 * WINDOW and forward.confidence.mean() < _MIN_MEAN_CONFIDENCE:
        search_spaces.append(embeddings)
    matches = [find_best_partners(*space, score_block, _APPEARANCE_PROPOSAL_COUNT) for space in search_spaces]
    return Proposals(*np.hstack([(sources[rows], targets[columns]) for rows, columns in matches]))
