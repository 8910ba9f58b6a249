"""Hard discs in a periodic box: advection, neighbour lists and overlap removal. Lengths are in diameters."""

import numpy as np

from dropscope.core.parallel import compile_kernel, compile_subroutine
from dropscope.core.types import FloatArray, IntArray

OVERLAP_TOLERANCE = 0.002  # Smaller overlaps are ignored, so that a relaxed region is exactly stationary.
VERLET_SKIN = 0.3  # The neighbour list holds the pairs whose gap is smaller.
SWEEPS_PER_NEIGHBOUR_LIST = 20
MAX_PAIRS_PER_DISC = 12
RELAXATION = 0.75  # Fraction of an overlap by which each disc moves. Over-relaxation (above 0.5) converges faster.


@compile_kernel
def advect_points(xy: FloatArray, flow: FloatArray, box: FloatArray, duration: float) -> None:
    """Move points along a flow, in place, by one step of the midpoint rule.

    Parameters
    ----------
    xy
        Positions, shape (n, 2).
    flow
        Periodic velocity grid, shape (x, y, 2).
    box
        Size of the domain, shape (2,).
    duration
        Time step, in frames.
    """
    for point in xy:
        vx, vy = interpolate_flow(flow, box, point[0], point[1])
        vx, vy = interpolate_flow(flow, box, point[0] + vx * duration / 2, point[1] + vy * duration / 2)
        point[0] += vx * duration
        point[1] += vy * duration


@compile_subroutine
def interpolate_flow(flow: FloatArray, box: FloatArray, x: float, y: float) -> tuple[float, float]:
    """Interpolate a periodic vector field bilinearly at one point.

    Parameters
    ----------
    flow
        Grid of shape (x, y, 2).
    box
        Size of the domain, shape (2,).
    x, y
        The point.
    """
    column_count, row_count = flow.shape[:2]
    grid_x = x / box[0] * column_count
    grid_y = y / box[1] * row_count
    left = int(np.floor(grid_x))
    top = int(np.floor(grid_y))
    vx = vy = 0.0
    for column in (left, left + 1):
        for row in (top, top + 1):
            weight = (1 - abs(grid_x - column)) * (1 - abs(grid_y - row))
            vx += weight * flow[column % column_count, row % row_count, 0]
            vy += weight * flow[column % column_count, row % row_count, 1]
    return vx, vy


def separate_discs(
    xy: FloatArray,
    radius: FloatArray,
    obstacle_xy: FloatArray,
    obstacle_radius: FloatArray,
    box: FloatArray,
    max_sweeps: int,
) -> None:
    """Remove overlaps, in place, by Gauss-Seidel projection of the contact constraints.

    Parameters
    ----------
    xy, radius
        The movable discs, shapes (n, 2) and (n,).
    obstacle_xy, obstacle_radius
        The fixed discs, shapes (m, 2) and (m,).
    box
        Size of the periodic domain, shape (2,).
    max_sweeps
        Maximum number of sweeps over all contacts.
    """
    if not len(xy):
        return
    for completed in range(0, max_sweeps, SWEEPS_PER_NEIGHBOUR_LIST):
        pairs = find_near_pairs(xy, radius, box)
        sweep_count = min(SWEEPS_PER_NEIGHBOUR_LIST, max_sweeps - completed)
        if _project_contacts(xy, radius, pairs, obstacle_xy, obstacle_radius, box, sweep_count) == 0:
            return


@compile_subroutine
def _apply_minimum_image(offset: float, period: float) -> float:
    return offset - period * np.rint(offset / period)


@compile_kernel
def find_near_pairs(xy: FloatArray, radius: FloatArray, box: FloatArray) -> IntArray:
    """Build a Verlet neighbour list, of shape (pairs, 2), by the linked-cell method.

    Parameters
    ----------
    xy, radius
        The discs, shapes (n, 2) and (n,).
    box
        Size of the periodic domain, shape (2,).
    """
    cell_size = 2 * radius.max() + VERLET_SKIN
    column_count = max(3, int(box[0] / cell_size))
    row_count = max(3, int(box[1] / cell_size))
    cell_head = np.full((column_count, row_count), -1)
    next_in_cell = np.empty(len(xy), np.int64)
    pairs = np.empty((MAX_PAIRS_PER_DISC * len(xy), 2), np.int64)
    pair_count = 0
    for i in range(len(xy)):
        column = int(np.floor(xy[i, 0] / box[0] * column_count))
        row = int(np.floor(xy[i, 1] / box[1] * row_count))
        for near_column in range(column - 1, column + 2):
            for near_row in range(row - 1, row + 2):
                j = cell_head[near_column % column_count, near_row % row_count]
                while j >= 0:
                    dx = _apply_minimum_image(xy[i, 0] - xy[j, 0], box[0])
                    dy = _apply_minimum_image(xy[i, 1] - xy[j, 1], box[1])
                    if dx * dx + dy * dy < (radius[i] + radius[j] + VERLET_SKIN) ** 2 and pair_count < len(pairs):
                        pairs[pair_count, 0] = i
                        pairs[pair_count, 1] = j
                        pair_count += 1
                    j = next_in_cell[j]
        next_in_cell[i] = cell_head[column % column_count, row % row_count]
        cell_head[column % column_count, row % row_count] = i
    return pairs[:pair_count]


@compile_kernel
def _project_contacts(
    xy: FloatArray,
    radius: FloatArray,
    pairs: IntArray,
    obstacle_xy: FloatArray,
    obstacle_radius: FloatArray,
    box: FloatArray,
    max_sweeps: int,
) -> int:
    """Sweep over the contacts until convergence, and return the number of sweeps that found an overlap."""
    for sweep in range(max_sweeps):
        max_overlap = 0.0
        for pair in range(len(pairs)):
            i, j = pairs[pair, 0], pairs[pair, 1]
            dx, dy, overlap = _compute_separation(
                xy[i, 0] - xy[j, 0], xy[i, 1] - xy[j, 1], radius[i] + radius[j], box[0], box[1]
            )
            xy[i, 0] += RELAXATION * dx
            xy[i, 1] += RELAXATION * dy
            xy[j, 0] -= RELAXATION * dx
            xy[j, 1] -= RELAXATION * dy
            max_overlap = max(max_overlap, overlap)
        for k in range(len(obstacle_xy)):
            for i in range(len(xy)):
                contact_distance = radius[i] + obstacle_radius[k]
                dx, dy, overlap = _compute_separation(
                    xy[i, 0] - obstacle_xy[k, 0], xy[i, 1] - obstacle_xy[k, 1], contact_distance, box[0], box[1]
                )
                xy[i, 0] += dx
                xy[i, 1] += dy
                max_overlap = max(max_overlap, overlap)
        if max_overlap < 2 * OVERLAP_TOLERANCE:
            return sweep
    return max_sweeps


@compile_subroutine
def _compute_separation(
    dx: float, dy: float, contact_distance: float, width: float, height: float
) -> tuple[float, float, float]:
    """Compute the x, y and length of the minimum translation that removes an overlap."""
    dx = _apply_minimum_image(dx, width)
    dy = _apply_minimum_image(dy, height)
    if dx * dx + dy * dy > (contact_distance - OVERLAP_TOLERANCE) ** 2:
        return 0.0, 0.0, 0.0
    distance = np.sqrt(dx * dx + dy * dy) + 1e-12
    overlap = contact_distance - distance
    return dx * overlap / distance, dy * overlap / distance, overlap
