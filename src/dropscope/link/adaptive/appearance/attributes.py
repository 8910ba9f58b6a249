"""The likelihood ratio of a scalar attribute, such as radius or cell count.

The attribute is quantised. The ratio between true links and random pairs, for each pair of levels, is modelled as a
mixture of Gaussian kernels of several widths. A rare value that recurs thus gives more evidence than a common one, and
an attribute that does not persist gives none.
"""

from dataclasses import dataclass

import numpy as np

from dropscope.core.types import FloatArray, IntArray
from dropscope.link.adaptive.appearance.mixture import fit_mixture_weights
from dropscope.link.objects import Links, Objects

_MAX_LEVEL_COUNT = 96
_KERNEL_WIDTHS = np.array([np.inf, *np.geomspace(8, 0.03, 9)])  # In mean absolute deviations. The first is flat.
_KERNEL_PSEUDOCOUNTS = np.where(np.isinf(_KERNEL_WIDTHS), 3, 0.3)
_MAX_EXPONENT = 60
_MAX_CELL_COUNT = 5  # Higher counts are treated alike.
_MIN_LINKS_FOR_FRAME_BIAS = 10


@dataclass(frozen=True)
class AttributeLikelihoodRatio:
    """A lookup table of log likelihood ratios for one attribute."""

    level: IntArray
    """The quantised attribute of each row of the position. The last level means unknown."""
    log_ratio: FloatArray
    """For each pair of levels; 0 where either is unknown."""

    @staticmethod
    def fit(values: FloatArray, links: Links) -> AttributeLikelihoodRatio:
        """Fit the table to confident links.

        Parameters
        ----------
        values
            The attribute of each row of the position, NaN where unknown.
        links
            Links that are taken as true.
        """
        is_known = np.isfinite(values)
        deviation = values[is_known] - np.median(values[is_known])
        scale = np.abs(deviation).mean() + 1e-12
        warped = np.arcsinh(deviation / scale)
        bins = np.rint((warped - warped.min()) / (np.ptp(warped) + 1e-12) * (_MAX_LEVEL_COUNT - 1)).astype(int)
        _, known_level, level_counts = np.unique(bins, return_inverse=True, return_counts=True)
        level = np.full(len(values), len(level_counts))
        level[is_known] = known_level

        level_means = np.bincount(known_level, deviation) / level_counts
        differences = (level_means[:, None] - level_means) / scale
        kernels = np.exp(-np.minimum((differences / _KERNEL_WIDTHS[:, None, None]) ** 2, _MAX_EXPONENT))
        # Two Sinkhorn sweeps make each kernel average 1 over random sources and over random targets.
        frequency = level_counts / level_counts.sum()
        for axis in 1, 2, 1, 2:
            kernels /= np.expand_dims(np.tensordot(kernels, frequency, (axis, 0)), axis)

        size = len(level_counts) + 1
        transitions = np.bincount(level[links.source] * size + level[links.target], minlength=size**2)
        known_transitions = transitions.reshape(size, size)[:-1, :-1].reshape(1, -1)
        (weights,) = fit_mixture_weights(kernels.reshape(len(kernels), -1), known_transitions, _KERNEL_PSEUDOCOUNTS)
        log_ratio = np.log(np.tensordot(weights, kernels, 1))
        return AttributeLikelihoodRatio(level, np.pad(log_ratio, (0, 1)).astype(np.float32))

    def __call__(self, source: IntArray, target: IntArray) -> FloatArray:
        """Look up the log likelihood ratios of links from the rows `source` to the rows `target`."""
        return self.log_ratio[self.level[source], self.level[target]]


def fit_attribute_models(objects: Objects, links: Links) -> list[AttributeLikelihoodRatio]:
    """Fit the likelihood ratios of radius and of cell count, where those are known.

    Parameters
    ----------
    objects
        The position's objects.
    links
        Confident links.
    """
    log_radius = np.log(np.where(objects.at_border, np.nan, objects.radius))
    if np.isfinite(log_radius).any():
        log_radius = _remove_frame_bias(log_radius, links, objects.starts)
    cell_count = np.where(objects.at_border, np.nan, objects.cells.clip(0, _MAX_CELL_COUNT))
    attributes = (log_radius, cell_count)
    return [AttributeLikelihoodRatio.fit(values, links) for values in attributes if np.isfinite(values).any()]


def _remove_frame_bias(values: FloatArray, links: Links, frame_starts: IntArray) -> FloatArray:
    """Subtract the cumulative median change along `links`, such as the change of all radii when the focus drifts."""
    links = links[np.isfinite(values[links.source] + values[links.target])]
    links = links[np.argsort(links.target)]
    changes = values[links.target] - values[links.source]
    changes_by_frame = np.split(changes, np.searchsorted(links.target, frame_starts[1:-1]))
    medians = [np.median(change) if len(change) >= _MIN_LINKS_FOR_FRAME_BIAS else 0 for change in changes_by_frame]
    return values - np.repeat(np.cumsum(medians), np.diff(frame_starts))
