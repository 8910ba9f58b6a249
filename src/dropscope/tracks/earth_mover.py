"""The exact earth mover's distance between two histograms of positions, by the network simplex method.

The nodes are the source bins followed by the target bins. A basic solution is a spanning tree, stored as each node's
`parent` and the `flow` on the edge to it. The root is its own parent.
"""

import numpy as np

from dropscope.core.parallel import compile_kernel, compile_subroutine
from dropscope.core.types import FloatArray, IntArray

BINS = 30
MASS_SCALE = 2**60
"""Masses are integers that total about this much, so that they add up exactly."""
MIN_PRICED_ROWS = 4
"""Partial pricing scans at least this many rows of the cost matrix for each pivot."""


def earth_movers_distance(before: FloatArray, after: FloatArray, field: FloatArray) -> float:
    """Compute the distance between the `BINS` x `BINS` histograms of two point sets, in the unit of the points.

    Parameters
    ----------
    before, after
        Shapes (n, 2) and (m, 2).
    field
        The histograms' range, as ((min x, max x), (min y, max y)).
    """
    first = np.histogramdd(before, BINS, field.tolist())[0].astype(np.int64)
    second = np.histogramdd(after, BINS, field.tolist())[0].astype(np.int64)
    total = first.sum() * second.sum()
    # Mass that stays in its bin costs nothing.
    surplus = (first * second.sum() - second * first.sum()) * (MASS_SCALE // total)
    if not surplus.any():
        return 0.0
    source = np.argwhere(surplus > 0) * np.ptp(field, axis=1) / BINS
    target = np.argwhere(surplus < 0) * np.ptp(field, axis=1) / BINS
    cost = np.sqrt((source[:, None, 0] - target[:, 0]) ** 2 + (source[:, None, 1] - target[:, 1]) ** 2)
    # Perturbing each supply by one unit rules out degenerate pivots, on which the simplex could cycle.
    mass = np.concatenate([surplus[surplus > 0] + 1, -surplus[surplus < 0]])
    mass[-1] += len(source)
    order = np.argsort(cost.astype(np.float32), axis=None)
    return _minimise_cost(mass, cost, order, 1e-9 * cost.max()) / float(MASS_SCALE // total * total)


@compile_kernel
def _minimise_cost(mass: IntArray, cost: FloatArray, order: IntArray, tolerance: float) -> float:
    source_count = len(cost)
    node_count = len(mass)
    parent, flow = _build_least_cost_tree(mass, source_count, order)
    potential = np.zeros(node_count)
    target_potential = potential[source_count:]
    depth = np.zeros(node_count, np.int64)
    stack = np.zeros(node_count, np.int64)
    row = source = target = 0
    while True:
        _update_potentials(parent, cost, potential, depth, stack)
        max_gain = tolerance
        for scanned_count in range(1, source_count + 1):
            row = (row + 1) % source_count
            row_cost = cost[row]
            threshold = max_gain - potential[row]
            for column in range(len(row_cost)):
                if target_potential[column] - row_cost[column] > threshold:
                    threshold = target_potential[column] - row_cost[column]
                    max_gain = threshold + potential[row]
                    source = row
                    target = source_count + column
            if max_gain > tolerance and scanned_count >= MIN_PRICED_ROWS:
                break
        if max_gain <= tolerance:
            break
        _pivot(source, target, source_count, parent, depth, flow)
    total_cost = 0.0
    for node in range(node_count):
        total_cost += flow[node] * (potential[node] + potential[parent[node]])
    return total_cost


@compile_kernel
def _build_least_cost_tree(mass: IntArray, source_count: int, order: IntArray) -> tuple[IntArray, IntArray]:
    """Build the parents and flows of an initial solution, by filling the edges in `order`. This consumes `mass`."""
    parent = np.arange(len(mass))
    flow = np.zeros(len(mass), np.int64)
    target_count = len(mass) - source_count
    for edge in order:
        source = edge // target_count
        target = source_count + edge - source * target_count
        if mass[source] and mass[target]:
            exhausted, other = (source, target) if mass[source] < mass[target] else (target, source)
            parent[exhausted] = other
            flow[exhausted] = mass[exhausted]
            mass[other] -= mass[exhausted]
            mass[exhausted] = 0
    return parent, flow


@compile_subroutine
def _update_potentials(
    parent: IntArray, cost: FloatArray, potential: FloatArray, depth: IntArray, stack: IntArray
) -> None:
    """Set dual potentials that sum to the cost of each tree edge, and the nodes' depths. `stack` is scratch space."""
    depth[:] = 0
    for node in range(len(parent)):
        stack_size = 0
        while parent[node] != node and not depth[node]:
            stack[stack_size] = node
            stack_size += 1
            node = parent[node]
        for index in range(stack_size - 1, -1, -1):
            node = stack[index]
            ancestor = parent[node]
            potential[node] = cost[min(node, ancestor), max(node, ancestor) - len(cost)] - potential[ancestor]
            depth[node] = depth[ancestor] + 1


@compile_subroutine
def _pivot(source: int, target: int, source_count: int, parent: IntArray, depth: IntArray, flow: IntArray) -> None:
    """Add the edge from `source` to `target`, push flow around the cycle, and remove the edge that falls to zero."""
    delta = 2**62
    leaving_node = subtree_root = 0
    # The first pass finds the bottleneck of the cycle, and the second updates its flows.
    for is_update_pass in (False, True):
        node, other_node = source, target
        origin, other_origin = source, target
        while node != other_node:
            if depth[node] < depth[other_node]:
                node, other_node = other_node, node
                origin, other_origin = other_origin, origin
            is_backward_edge = (node < source_count) == (origin == source)
            if is_update_pass:
                flow[node] += -delta if is_backward_edge else delta
            elif is_backward_edge and flow[node] < delta:
                delta = flow[node]
                leaving_node = node
                subtree_root = origin
            node = parent[node]
    # Reverse the path from the entering edge to the leaving one.
    node = subtree_root
    new_parent = target if subtree_root == source else source
    while new_parent != leaving_node:
        old_parent = parent[node]
        delta, flow[node] = flow[node], delta
        parent[node] = new_parent
        new_parent = node
        node = old_parent
