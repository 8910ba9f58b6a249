"""Active contours for elongated outlines, which the network predicts too round.

Each ray is moved to an edge by dynamic programming over all rays, so that the outline stays smooth.
"""

import numpy as np
from scipy import ndimage

from dropscope.core.types import BoolArray, FloatArray, IntArray, RecordArray
from dropscope.detect.droplets.edges import sample_edges
from dropscope.imaging.outlines import (
    RAY_COUNT,
    compute_equal_area_radius,
    convert_polygons_to_rays,
    convert_rays_to_polygons,
    get_discs,
)
from dropscope.imaging.pyramid import Pyramid

MIN_DEVIATION = 0.04
"""Standard deviation of an outline's rays, in radii."""
MIN_CONTRAST_GAIN = 1.3
ON_OUTLINE_POSITIONS = np.linspace(0.9, 1.1, 5)
RAY_FACTORS = np.geomspace(0.5, 1.9, 40)
"""The lengths that a ray may take, relative to its present one."""
ITERATION_COUNT = 2
CROSSING_COST = 0.3
"""Of each edge sample inside the outline, so that it stops at the droplet's rim and not at a wall behind it."""
BENDING_COST = 2.5
"""Per unit change of a ray's logarithmic factor from the previous ray's. A full edge gains 1."""
SHIFT_COST = 0.3
"""Per unit logarithmic factor."""
WRAP_RAY_COUNT = 8
"""The path is continued by this many rays at both ends, which closes it."""


def refine_elongated(pyramid: Pyramid, outlines: RecordArray, is_eligible: BoolArray) -> RecordArray:
    """Return a copy in which each outline that is not round is replaced by its active contour, if that fits better.

    Parameters
    ----------
    pyramid
        The image.
    outlines
        `CIRCLE_DTYPE` records, shape (n,).
    is_eligible
        Shape (n,). A contour finds edges around any point, so doubtful outlines should be left out.
    """
    indices = np.flatnonzero(is_eligible & (outlines["deviation"].std(axis=1) > MIN_DEVIATION))
    if not len(indices):
        return outlines.copy()
    contours = _fit_contours(pyramid, outlines[indices])
    before, after = (
        np.nan_to_num(np.ptp(sample_edges(pyramid, shapes, ON_OUTLINE_POSITIONS), axis=2)).mean(axis=1)
        for shapes in (outlines[indices], contours)
    )
    is_better = after > MIN_CONTRAST_GAIN * before
    outlines = outlines.copy()
    outlines[indices[is_better]] = contours[is_better]
    return outlines


def _fit_contours(pyramid: Pyramid, outlines: RecordArray) -> RecordArray:
    """Return a copy of outlines that follows the image's edges."""
    outlines = outlines.copy()
    for _ in range(ITERATION_COUNT):
        samples = sample_edges(pyramid, outlines, RAY_FACTORS, ray_stride=1)
        ranges = np.nan_to_num(ndimage.maximum_filter1d(samples, 3) - ndimage.minimum_filter1d(samples, 3))
        strength = np.minimum(ranges / (np.quantile(ranges.max(axis=2), 0.25, axis=1)[:, None, None] + 1e-30), 1)
        crossed = np.cumsum((2 * strength - 1).clip(0), axis=2)
        costs = CROSSING_COST * crossed - strength + SHIFT_COST * np.abs(np.log(RAY_FACTORS))
        rays = outlines["radius"][:, None] * (1 + outlines["deviation"]) * RAY_FACTORS[_find_closed_paths(costs)]
        centres, rays = convert_polygons_to_rays(convert_rays_to_polygons(get_discs(outlines)[:, :2], rays))
        outlines["x"], outlines["y"] = centres.T
        outlines["radius"] = compute_equal_area_radius(rays)
        outlines["deviation"] = rays / outlines["radius"][:, None] - 1
    return outlines


def _find_closed_paths(costs: FloatArray) -> IntArray:
    """Find the sample of each ray on the cheapest path, by the Viterbi algorithm. `costs` is (n, rays, samples)."""
    transition_costs = BENDING_COST * np.abs(np.log(RAY_FACTORS[:, None] / RAY_FACTORS))
    totals = np.zeros_like(costs[:, 0])
    predecessors = []
    for ray in range(-WRAP_RAY_COUNT, RAY_COUNT + WRAP_RAY_COUNT):
        options = totals[:, None] + transition_costs
        predecessors.append(options.argmin(axis=2))
        totals = options.min(axis=2) + costs[:, ray % RAY_COUNT]
    path = [totals.argmin(axis=1)]
    for choices in predecessors[:0:-1]:
        path.append(choices[np.arange(len(costs)), path[-1]])
    return np.column_stack(path[::-1][WRAP_RAY_COUNT:-WRAP_RAY_COUNT])
