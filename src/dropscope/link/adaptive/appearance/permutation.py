"""Tests on appearance alone, which need no links.

Both use Lowe's ratio test on nearest neighbours in embedding space. Matches within one frame, which are all false,
provide the null distribution.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from dropscope.core.types import FloatArray, IntArray

_SMALL_SAMPLE_SIZE = 64
_SAMPLE_SIZE = 200
_LARGE_FRAME_SIZE = 15_000  # From this size on, the small sample is used.
_MIN_OBJECTS_FOR_FRACTION = 8
_MAX_DISTANCE_RATIO = 0.7  # Of squared distances.

_MIN_OBJECTS_FOR_SHUFFLE_TEST = 20
_FALSE_MATCH_RATE = 0.05
_MIN_EXCESS_MATCHES = 8  # Beyond twice the expected number of false matches.
# How much the displacements of neighbours must differ, as a fraction of the median distance between objects.
_MIN_SHUFFLED_QUARTILE = 0.3
_MIN_SHUFFLED_MEDIAN = 0.7


class _Matches(NamedTuple):
    source: IntArray
    target: IntArray
    distance_ratio: FloatArray  # Against the geometric mean of the second-best matches of source and target.


def estimate_identifiable_fraction(before: FloatArray, after: FloatArray) -> float:
    """Estimate the fraction of objects with an unambiguous match in the next frame, corrected for chance.

    Parameters
    ----------
    before, after
        Embeddings of the two frames, shape (object_count, axis_count).
    """
    if min(len(before), len(after)) < _MIN_OBJECTS_FOR_FRACTION:
        return 0.0
    sample = before[:: 1 + len(before) // _SMALL_SAMPLE_SIZE]

    def find_three_nearest(others: FloatArray) -> FloatArray:
        return np.sort(np.partition(_compute_squared_distances(sample, others), 2)[:, :3]).T

    nearest, second_nearest, _ = find_three_nearest(after)
    observed_fraction = np.mean(nearest < _MAX_DISTANCE_RATIO * second_nearest)
    _, nearest, second_nearest = find_three_nearest(before)  # The first is the object itself.
    chance_fraction = np.mean(nearest < _MAX_DISTANCE_RATIO * second_nearest)
    return max(observed_fraction - chance_fraction, 0) / (1.001 - chance_fraction)


def is_shuffled(before: FloatArray, after: FloatArray, before_xy: FloatArray, after_xy: FloatArray) -> bool:
    """Test whether the objects that appearance identifies moved to random positions.

    Parameters
    ----------
    before, after
        Embeddings of the two frames, shape (object_count, axis_count).
    before_xy, after_xy
        Coordinates in the two frames, shape (object_count, 2).
    """
    if min(len(before), len(after)) < _MIN_OBJECTS_FOR_SHUFFLE_TEST:
        return False
    matches = _match_nearest(before, after)
    # The halves are random. Alternate objects of a regular array can differ systematically, as in sub-pixel phase.
    rng = np.random.default_rng(0)
    null_ratios = [
        _match_nearest(frame[parity::2], frame[1 - parity :: 2]).distance_ratio
        for frame in (rng.permutation(before), rng.permutation(after))
        for parity in (0, 1)
    ]
    is_significant = matches.distance_ratio < np.quantile(np.concatenate(null_ratios), _FALSE_MATCH_RATE) - 1e-3
    if is_significant.sum() < _MIN_EXCESS_MATCHES + 2 * _FALSE_MATCH_RATE * len(is_significant):
        return False

    source_xy = before_xy[matches.source[is_significant]]
    target_xy = after_xy[matches.target[is_significant]]
    _, neighbour = KDTree(source_xy).query(source_xy, [2])
    displacement = target_xy - source_xy
    disagreement = np.linalg.norm(displacement - displacement[neighbour[:, 0]], axis=1)
    random_distance = np.median(np.linalg.norm(target_xy[:, None] - target_xy, axis=2))
    # Some matches are false, so a coherent flow may show only in the lowest quartile.
    quartile, median = np.quantile(disagreement, [0.25, 0.5])
    return bool(quartile > _MIN_SHUFFLED_QUARTILE * random_distance and median > _MIN_SHUFFLED_MEDIAN * random_distance)


def _match_nearest(before: FloatArray, after: FloatArray) -> _Matches:
    """Match a sample of `before` to the nearest embeddings in `after`."""
    sample_size = _SAMPLE_SIZE if len(before) < _LARGE_FRAME_SIZE else _SMALL_SAMPLE_SIZE
    source = np.arange(len(before))[:: 1 + len(before) // sample_size]
    forward_distances = _compute_squared_distances(before[source], after)
    target = forward_distances.argmin(axis=1)
    nearest, second_target = np.partition(forward_distances, 1)[:, :2].clip(1e-3).T
    backward_distances = _compute_squared_distances(after[target], before)
    backward_distances[np.arange(len(source)), source] = np.inf
    second_source = backward_distances.min(axis=1).clip(1e-3)
    return _Matches(source, target, nearest / np.sqrt(second_target * second_source))


def _compute_squared_distances(rows: FloatArray, columns: FloatArray) -> FloatArray:
    """Compute all squared distances by a float32 matrix product."""
    return (rows**2).sum(axis=1)[:, None] - 2 * rows @ columns.T + (columns**2).sum(axis=1)
