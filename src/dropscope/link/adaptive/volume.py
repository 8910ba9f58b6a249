"""Proposals and a motion model for objects that fill a volume, where the networks' planar flows do not apply."""

import numpy as np
from scipy.spatial import KDTree

from dropscope.core.types import FloatArray, IntArray

_PROPOSAL_COUNT = 8
_DENSITY_NEIGHBOUR_RANK = 6
_MIN_DEPTH = 0.5  # Spacings, between the 5th and 95th percentiles of z. A thinner sample is a layer.
_MEAN_SHIFT_ITERATIONS = 3
_MIN_VARIANCE = 1e-5  # Square spacings.
_MEDIAN_SQUARE_PER_VARIANCE = 0.455  # Of a normal distribution.
_OUTLIER_FRACTION = 0.002
_DEGREES_OF_FREEDOM = 6
_STUDENT_T_PEAK = 0.0711  # The density at 0, in three dimensions and at unit scale.


def fills_volume(z: FloatArray) -> bool:
    """Test whether objects have depths, which extend beyond a single layer.

    Parameters
    ----------
    z
        In spacings, shape (object_count,).
    """
    return bool(np.isfinite(z).all() and np.ptp(np.quantile(z, [0.05, 0.95])) > _MIN_DEPTH)


class VolumeMotion:
    """Steps between two frames as a common shift plus Student-t noise, fitted to the nearest neighbours.

    Parameters
    ----------
    before, after
        Coordinates in spacings, shapes (source_count, 3) and (target_count, 3).
    planar_shift
        The bulk shift in x and y, shape (2,).
    """

    def __init__(self, before: FloatArray, after: FloatArray, planar_shift: FloatArray) -> None:
        self._after = after
        self._tree = KDTree(after)
        # The difference of the medians finds a jump of the focus, but is noisy, so it competes with no shift.
        starts = [np.append(planar_shift, z) for z in (0, np.median(after[:, 2]) - np.median(before[:, 2]))]
        shift = min(starts, key=lambda shift: np.median(self._tree.query(before + shift)[0]))
        for _ in range(_MEAN_SHIFT_ITERATIONS):
            steps = after[self._tree.query(before + shift)[1]] - before
            shift = np.median(steps, axis=0)
        self._predicted = before + shift
        # Each axis has its own variance, since a microscope resolves z less well than x and y.
        variance = np.median((steps - shift) ** 2, axis=0) / _MEDIAN_SQUARE_PER_VARIANCE
        self._variance = np.maximum(variance, variance.mean() / 10) + _MIN_VARIANCE
        rank = min(_DENSITY_NEIGHBOUR_RANK, len(after))
        (radius,) = self._tree.query(self._predicted, [rank])[0].T
        self._volume_per_target = 4 / 3 * np.pi * np.median(radius) ** 3 / rank + _MIN_VARIANCE

    def propose_targets(self, sources: IntArray) -> IntArray:
        """List the targets nearest to each source's predicted position, nearest first, one row per source.

        Parameters
        ----------
        sources
            Object indices, shape (n,).
        """
        ranks = range(1, min(_PROPOSAL_COUNT, len(self._after)) + 1)
        return np.asarray(self._tree.query(self._predicted[sources], ranks)[1])

    def compute_density(self, source: IntArray, target: IntArray) -> FloatArray:
        """Compute the probability density of steps, in units of the targets' number density.

        Parameters
        ----------
        source, target
            Object indices, shape (pair_count,).
        """
        squared_distance = ((self._after[target] - self._predicted[source]) ** 2 / self._variance).sum(axis=1)
        density = _STUDENT_T_PEAK * (1 + squared_distance / _DEGREES_OF_FREEDOM) ** (-(_DEGREES_OF_FREEDOM + 3) / 2)
        return density * self._volume_per_target / np.sqrt(self._variance.prod()) + _OUTLIER_FRACTION / len(self._after)
