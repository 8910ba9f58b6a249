"""Detection of droplet fusion: two touching parents disappear, and a child of their joint size appears there."""

from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.link.objects import Links, Objects

MIN_RADIUS_RATIO = 1.15
"""Of a child to its larger parent. Two equal spheres give 1.26, and two equal discs 1.41."""
NEIGHBOUR_COUNT = 10
MIN_TRACKED_FRACTION = 0.6
"""Of a child's neighbours. Where fewer are tracked, an unlinked droplet is no evidence of fusion."""
MAX_PARENT_DISTANCE = 1.4
"""In units of the sum of the parents' radii."""
MAX_MIDPOINT_OFFSET = 3
"""From the parents' midpoint to the child's origin, in child radii."""
SAME_RADIUS_TOLERANCE = 0.08


def find_fusions(objects: Objects, confident_links: Links) -> tuple[IntArray, IntArray]:
    """Find the fusions between consecutive frames.

    Parameters
    ----------
    objects
        The detections of one position.
    confident_links
        One-to-one links. Those that end at a child are wrong, and do not prevent its detection.

    Returns
    -------
    parents : IntArray
        Rows of the two parents, shape (n, 2).
    children : IntArray
        Row of the child, shape (n,).
    """
    predecessor = np.full(len(objects.xy), -1)
    successor = np.full(len(objects.xy), -1)
    predecessor[confident_links.target] = confident_links.source
    successor[confident_links.source] = confident_links.target
    radius = np.where(objects.at_border, np.nan, objects.radius)
    fusions = [np.zeros((0, 3), int)]
    for before, after in pairwise(objects.frames if np.isfinite(radius).any() else ()):
        rows = np.arange(after.start, after.stop)
        previous_radius = np.where(predecessor[rows] < 0, np.fmin.reduce(radius[before]), radius[predecessor[rows]])
        children = rows[radius[rows] > MIN_RADIUS_RATIO * previous_radius]
        if len(children) and before.stop - before.start > 1:
            children, origins = _estimate_origins(objects.xy, children, rows, predecessor)
            nearby = before.start + _find_neighbours(objects.xy[before], origins)
            is_free = (successor[nearby] < 0) | (successor[nearby] == children[:, None])
            fusions.append(_select_parents(objects.xy, radius, children, origins, nearby, is_free))
    triples = np.concatenate(fusions)
    return triples[:, :2], triples[:, 2]


def _find_neighbours(points: FloatArray, queries: FloatArray) -> IntArray:
    ranks = range(1, min(NEIGHBOUR_COUNT, len(points)) + 1)
    return KDTree(points, balanced_tree=False).query(queries, ranks)[1]


def _estimate_origins(
    xy: FloatArray, children: IntArray, rows: IntArray, predecessor: IntArray
) -> tuple[IntArray, FloatArray]:
    """Select the children whose neighbours are mostly tracked, and move them back by those neighbours' mean step."""
    neighbours = rows[_find_neighbours(xy[rows], xy[children])][:, 1:]
    is_tracked = predecessor[neighbours] >= 0
    step_sum = ((xy[neighbours] - xy[predecessor[neighbours]]) * is_tracked[..., None]).sum(axis=1)
    origins = xy[children] - step_sum / is_tracked.sum(axis=1, keepdims=True).clip(min=1)
    has_origin = is_tracked.sum(axis=1) >= MIN_TRACKED_FRACTION * neighbours.shape[1]
    return children[has_origin], origins[has_origin]


def _select_parents(
    xy: FloatArray, radius: FloatArray, children: IntArray, origins: FloatArray, nearby: IntArray, is_free: BoolArray
) -> IntArray:
    """List (parent, parent, child) for each child with a plausible pair among its `nearby` rows; the closest wins."""
    first_index, second_index = np.triu_indices(nearby.shape[1], 1)
    first, second = nearby[:, first_index], nearby[:, second_index]
    child_radius = radius[children, None]
    # A free droplet conserves volume and a flattened one conserves area. Both bounds have a margin of 6%.
    min_radius = 0.94 * np.cbrt(radius[first] ** 3 + radius[second] ** 3)
    max_radius = 1.06 * np.hypot(radius[first], radius[second])
    parent_distance = np.linalg.norm(xy[first] - xy[second], axis=2)
    midpoint_offset = np.linalg.norm((xy[first] + xy[second]) / 2 - origins[:, None], axis=2)
    has_same_radius = np.abs(radius[nearby] / child_radius - 1) < SAME_RADIUS_TOLERANCE

    is_plausible = is_free[:, first_index] & is_free[:, second_index]
    is_plausible &= (child_radius > min_radius) & (child_radius < max_radius)
    is_plausible &= child_radius > MIN_RADIUS_RATIO * np.maximum(radius[first], radius[second])
    is_plausible &= parent_distance < MAX_PARENT_DISTANCE * (radius[first] + radius[second])
    is_plausible &= midpoint_offset < MAX_MIDPOINT_OFFSET * child_radius
    # An unlinked droplet that already had the child's radius is the likelier predecessor.
    is_plausible &= ~(is_free & has_same_radius).any(axis=1, keepdims=True)
    best = np.arange(len(children)), np.where(is_plausible, midpoint_offset, np.inf).argmin(axis=1)
    return np.column_stack([first[best], second[best], children])[is_plausible[best]]
