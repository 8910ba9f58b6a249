"""Geometry between circles: non-maximum suppression, overlap measures, and the occlusion of rays by neighbours."""

from typing import NamedTuple

import numpy as np

from dropscope.core.parallel import compile_kernel
from dropscope.core.types import BoolArray, FloatArray, IntArray, RecordArray
from dropscope.detect.droplets.rays import compute_ray_directions
from dropscope.imaging.outlines import get_discs

MAX_OVERLAP = 0.45
"""Largest overlap of two droplets, as a fraction of the smaller radius. Compressed droplets overlap by less."""
MIN_ENCLOSED_DROPLET_SCORE = 0.7
MIN_CONTAINER_SCORE = 0.6
MAX_CORE_RADIUS_RATIO = 0.72
MIN_SHELL_CONTRAST = 0.35
"""Relative to the core's."""


class CirclePairs(NamedTuple):
    """Indices of pairs of circles, each of shape (pairs,)."""

    larger: IntArray
    smaller: IntArray
    distance: FloatArray
    """Between the centres, in pixels."""


def suppress_non_maxima(circles: RecordArray, typical_radius: float = np.inf) -> RecordArray:
    """Keep the better of every two circles that overlap by more than `MAX_OVERLAP`.

    Nested circles are resolved first. A circle that encloses a distinct droplet is a well or the field stop, and is
    removed. Otherwise a small circle inside a well-scoring one is its content, and is removed.

    Parameters
    ----------
    circles
        Scored `CIRCLE_DTYPE` records, shape (n,).
    typical_radius
        In pixels. By default no enclosed circle counts as a droplet.
    """
    larger, smaller, distance = find_close_pairs(get_discs(circles), min_overlap=MAX_OVERLAP)
    radius = circles["radius"]
    score = circles["score"]
    contrast = circles["contrast"]
    is_droplet = (radius > 0.75 * typical_radius) & (score > MIN_ENCLOSED_DROPLET_SCORE)
    is_nested = (distance + 0.7 * radius[smaller] < radius[larger]) & (radius[smaller] < 0.55 * radius[larger])
    # Of two concentric circles either may be the rim, so the ranking decides.
    is_concentric = (distance < 0.1 * radius[larger]) & (radius[smaller] > 0.3 * radius[larger])
    is_nested &= ~is_concentric
    # Unless the outer one is a distinct rim of its own, and no halo: the inner one is then a core or a bead.
    is_core = is_concentric & ~is_droplet[smaller] & (radius[smaller] < MAX_CORE_RADIUS_RATIO * radius[larger])
    is_core &= (score[larger] > MIN_CONTAINER_SCORE) & (contrast[larger] > MIN_SHELL_CONTRAST * contrast[smaller])
    is_eligible = np.bincount(larger[is_nested & is_droplet[smaller]], minlength=len(circles)) == 0
    is_content = (is_nested | is_core) & is_eligible[larger] & (score[larger] > MIN_CONTAINER_SCORE)
    is_eligible[smaller[is_content]] = False

    # A rim has more contrast than its halo, or than the shading inside it.
    priority = score + 0.1 * np.log(contrast + 1e-30)
    rank = np.argsort(np.argsort(priority))
    preferred, suppressed = np.where(rank[larger] > rank[smaller], [larger, smaller], [smaller, larger])
    # Iterate to a fixed point, since a circle that is suppressed cannot suppress another.
    is_kept = is_eligible
    while True:
        updated = is_eligible & (np.bincount(suppressed[is_kept[preferred]], minlength=len(circles)) == 0)
        if np.array_equal(updated, is_kept):
            return circles[is_kept]
        is_kept = updated


def compute_excess_overlap(circles: RecordArray) -> FloatArray:
    """Compute each circle's summed overlap with its neighbours in its own radii, minus twice the median of that sum.

    Parameters
    ----------
    circles
        `CIRCLE_DTYPE` records, shape (n,).
    """
    larger, smaller, distance = find_close_pairs(get_discs(circles))
    depth = circles["radius"][larger] + circles["radius"][smaller] - distance
    total = np.bincount(np.concatenate([larger, smaller]), np.tile(depth, 2), len(circles)) / circles["radius"]
    return total - 2 * np.median(total) if len(total) else total


def compute_relative_spacing(circles: RecordArray) -> float:
    """Compute the median distance to the nearest neighbour, divided by the sum of both radii and capped at 1.

    Parameters
    ----------
    circles
        `CIRCLE_DTYPE` records, shape (n,).
    """
    larger, smaller, distance = find_close_pairs(get_discs(circles))
    spacing = distance / (circles["radius"][larger] + circles["radius"][smaller])
    min_spacing = np.ones(len(circles))
    np.minimum.at(min_spacing, larger, spacing)
    np.minimum.at(min_spacing, smaller, spacing)
    return float(np.median(min_spacing))


def is_covered(candidates: RecordArray, circles: RecordArray, margin_px: float) -> BoolArray:
    """Test whether each candidate's centre lies inside any of the circles.

    Parameters
    ----------
    candidates, circles
        `CIRCLE_DTYPE` records.
    margin_px
        Added to each circle's radius.
    """
    dilated = np.column_stack([circles["x"], circles["y"], circles["radius"] + margin_px])
    points = np.column_stack([candidates["x"], candidates["y"], np.zeros(len(candidates))])
    pairs = find_close_pairs(np.concatenate([dilated, points]))
    return np.bincount(pairs.smaller, minlength=len(circles) + len(candidates))[len(circles) :] > 0


def compute_ray_clearance(
    circles: RecordArray, ray_count: int, max_gap_px: float, neighbours: RecordArray | None = None
) -> FloatArray:
    """Compute the gap between each ray's point on its rim and the nearest neighbour.

    Parameters
    ----------
    circles
        `CIRCLE_DTYPE` records, shape (n,).
    ray_count
        Number of rays per circle.
    max_gap_px
        Unit and upper bound of the result.
    neighbours
        The circles that can occlude. By default, the other `circles`.

    Returns
    -------
    FloatArray
        Float32, shape (n, ray_count): 0 where a neighbour touches, and 1 where none is within `max_gap_px`.
    """
    discs = get_discs(circles if neighbours is None else np.concatenate([circles, neighbours]))
    larger, smaller, _ = find_close_pairs(discs, max_gap=max_gap_px)
    occluded = np.concatenate([larger, smaller])
    occluding = np.concatenate([smaller, larger])
    is_relevant = occluded < len(circles)
    if neighbours is not None:
        is_relevant &= occluding >= len(circles)
    gaps = np.full((len(circles), ray_count), max_gap_px, np.float32)
    _update_ray_gaps(discs, occluded[is_relevant], occluding[is_relevant], *compute_ray_directions(ray_count), gaps)
    return gaps / np.float32(max_gap_px)


def find_close_pairs(discs: FloatArray, max_gap: float = 0.0, min_overlap: float = 0.0) -> CirclePairs:
    """Find the discs (x, y, radius) whose rims are closer than `max_gap - min_overlap * smaller radius`.

    The discs are sorted into a uniform grid, in which the neighbours of each are one contiguous range per grid row.

    Parameters
    ----------
    discs
        Shape (n, 3), in pixels.
    max_gap
        In pixels.
    min_overlap
        In radii.
    """
    if not len(discs):
        return CirclePairs(np.empty(0, int), np.empty(0, int), np.empty(0))
    origin = discs[:, :2].min(axis=0)
    extent = discs[:, :2].max(axis=0) - origin + 1
    cell_size = float(max(2 * discs[:, 2].mean(), np.sqrt(extent.prod() / len(discs))))
    column_count, row_count = (extent // cell_size).astype(int) + 1
    scaled = (discs - [*origin, 0]) / cell_size
    cells = scaled[:, 1].astype(int) * column_count + scaled[:, 0].astype(int)
    order = np.argsort(cells, kind="stable")
    cell_starts = np.bincount(cells + 1, minlength=row_count * column_count + 1).cumsum()
    pairs = np.empty((4 * len(discs), 2), int)
    while True:
        pair_count = _scan_grid(scaled[order], cell_starts, column_count, max_gap / cell_size, min_overlap, pairs)
        if pair_count <= len(pairs):
            break
        pairs = np.empty((pair_count, 2), int)
    larger, smaller = order[pairs[:pair_count].T]
    return CirclePairs(larger, smaller, np.hypot(*(discs[larger, :2] - discs[smaller, :2]).T))


@compile_kernel
def _scan_grid(
    discs: FloatArray, cell_starts: IntArray, column_count: int, max_gap: float, min_overlap: float, pairs: IntArray
) -> int:
    """Count the close pairs, and write as many (larger, smaller) as fit into `pairs`. Lengths are in grid cells."""
    pair_count = 0
    row_count = (len(cell_starts) - 1) // column_count
    for i in range(len(discs)):
        x = discs[i, 0]
        y = discs[i, 1]
        radius = discs[i, 2]
        search_radius = (2 - min_overlap) * radius + max_gap
        if search_radius == 0:
            continue
        left = max(int(x - search_radius), 0)
        right = min(int(x + search_radius) + 1, column_count)
        for row in range(max(int(y - search_radius), 0), min(int(y + search_radius) + 1, row_count)):
            for j in range(cell_starts[row * column_count + left], cell_starts[row * column_count + right]):
                other_radius = discs[j, 2]
                max_distance = radius + (1 - min_overlap) * other_radius + max_gap
                is_close = (discs[j, 0] - x) ** 2 + (discs[j, 1] - y) ** 2 < max_distance**2
                if is_close and (other_radius < radius or (other_radius == radius and j > i)):
                    if pair_count < len(pairs):
                        pairs[pair_count, 0] = i
                        pairs[pair_count, 1] = j
                    pair_count += 1
    return pair_count


@compile_kernel
def _update_ray_gaps(
    discs: FloatArray, occluded: IntArray, occluding: IntArray, cos: FloatArray, sin: FloatArray, gaps: FloatArray
) -> None:
    """Lower `gaps[disc, ray]` of each occluded disc to the distance from its rim to the occluding disc."""
    for pair in range(len(occluded)):
        i = occluded[pair]
        j = occluding[pair]
        dx = np.float32(discs[i, 0] - discs[j, 0])
        dy = np.float32(discs[i, 1] - discs[j, 1])
        radius = np.float32(discs[i, 2])
        other_radius = np.float32(discs[j, 2])
        for ray in range(len(cos)):
            gap = np.sqrt((dx + radius * cos[ray]) ** 2 + (dy + radius * sin[ray]) ** 2) - other_radius
            gaps[i, ray] = min(gaps[i, ray], max(gap, np.float32(0)))
