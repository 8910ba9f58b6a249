"""Soft assignment on a sparse bipartite graph: Sinkhorn's algorithm and belief propagation.

Edge k joins node `source[k]` of the first set to node `target[k]` of the second. Each set is indexed from 0.
"""

import numpy as np

from dropscope.core.parallel import compile_kernel, compile_subroutine
from dropscope.core.types import FloatArray, IntArray

MAX_LOG_ODDS = 28.0
"""Cap on log odds, in nats. Messages are differences of sums, which lose their float64 precision beyond it."""

_LOG_SUM_CUTOFF_NATS = 25  # A log-sum-exp skips terms this far below its largest.


def solve_sinkhorn(
    source: IntArray,
    target: IntArray,
    cost: FloatArray,
    source_mass: FloatArray,
    target_mass: FloatArray,
    epsilon: float,
    rho: float,
    sweeps: int = 2000,
    tolerance: float = 1e-4,
) -> FloatArray:
    """Solve unbalanced entropic optimal transport in the log domain.

    The plan T minimises <T, cost> + epsilon KL(T | a b') + rho KL(T 1 | a) + rho KL(T' 1 | b) for masses a and b.

    Parameters
    ----------
    source, target
        Node indices of each edge, shape (edge_count,).
    cost
        Cost per unit of mass, shape (edge_count,).
    source_mass, target_mass
        Positive mass of each node: a and b.
    epsilon
        Entropic regularisation.
    rho
        Weight of the marginal constraints.
    sweeps
        Maximum number of iterations.
    tolerance
        Iteration stops when no dual potential changes by this much.

    Returns
    -------
    FloatArray
        The mass transported along each edge, shape (edge_count,).
    """
    log_source_mass = np.log(source_mass)
    log_target_mass = np.log(target_mass)
    log_plan = log_source_mass[source] + log_target_mass[target] - cost / epsilon
    source_potential = np.zeros(len(source_mass))
    target_potential = np.zeros(len(target_mass))
    balance = rho / (rho + epsilon)
    for _ in range(sweeps):
        source_change = _update_potential(source, log_plan, log_source_mass, source_potential, balance)
        target_change = _update_potential(target, log_plan, log_target_mass, target_potential, balance)
        if max(source_change, target_change) < tolerance:
            break
    return np.exp(log_plan)


@compile_kernel
def _update_potential(
    nodes: IntArray, log_plan: FloatArray, log_mass: FloatArray, potential: FloatArray, balance: float
) -> float:
    """Run half a Sinkhorn sweep on `potential` and `log_plan` in place, and return the largest update."""
    peak = np.full(len(potential), -np.inf)
    for edge, node in enumerate(nodes):
        peak[node] = max(peak[node], log_plan[edge])
    update = np.zeros(len(potential))  # First holds each node's sum of exponentials.
    for edge, node in enumerate(nodes):
        if log_plan[edge] > peak[node] - _LOG_SUM_CUTOFF_NATS:
            update[node] += np.exp(log_plan[edge] - peak[node])
    max_update = 0.0
    for node in range(len(update)):
        if update[node] > 0:
            update[node] = balance * (log_mass[node] - peak[node] - np.log(update[node]) + potential[node])
            update[node] -= potential[node]
            potential[node] += update[node]
            max_update = max(max_update, abs(update[node]))
    for edge, node in enumerate(nodes):
        log_plan[edge] += update[node]
    return max_update


def compute_marginals(source: IntArray, target: IntArray, log_odds: FloatArray, sweeps: int = 100) -> FloatArray:
    """Compute each edge's marginal probability in a partial one-to-one matching, by loopy belief propagation.

    Parameters
    ----------
    source, target
        Node indices of each edge, shape (edge_count,).
    log_odds
        Log odds of each edge against leaving both of its nodes unmatched, shape (edge_count,).
    sweeps
        Number of iterations.

    Returns
    -------
    FloatArray
        Probabilities that sum to at most 1 at every node, shape (edge_count,).
    """
    if not len(source):
        return np.zeros(0)
    source = np.asarray(source, np.int64)
    target = np.asarray(target, np.int64)
    log_odds = np.asarray(log_odds, float)
    # All edges of a source are capped by the same amount, which preserves their ratios.
    excess = np.zeros(source.max() + 1)
    np.maximum.at(excess, source, log_odds - MAX_LOG_ODDS)
    odds = np.exp(log_odds - excess[source])
    return _propagate_beliefs(source, target, odds, len(excess), int(target.max()) + 1, sweeps)


def normalise_marginals(source: IntArray, target: IntArray, probability: FloatArray) -> FloatArray:
    """Scale probabilities down where they sum to more than 1 at a node.

    Parameters
    ----------
    source, target, probability
        Each edge's nodes and its probability, shape (edge_count,).
    """
    for nodes in source, target:
        probability = probability / np.bincount(nodes, probability)[nodes].clip(min=1)
    return probability


@compile_kernel
def _propagate_beliefs(
    source: IntArray, target: IntArray, odds: FloatArray, source_count: int, target_count: int, sweeps: int
) -> FloatArray:
    """Run sum-product message passing. A message is an edge's odds against its sender's other options."""
    to_source = np.zeros(len(odds))
    to_target = np.zeros(len(odds))
    source_sum = np.zeros(source_count)
    target_sum = np.zeros(target_count)
    for _ in range(sweeps):
        _send_messages(source, target, odds, to_target, target_sum, to_source, source_sum)
        _send_messages(target, source, odds, to_source, source_sum, to_target, target_sum)
    # The two nodes of an edge agree only at convergence. The smaller belief keeps both sums at or below 1.
    marginals = np.empty(len(odds))
    for edge in range(len(odds)):
        source_belief = to_source[edge] / (1 + source_sum[source[edge]])
        target_belief = to_target[edge] / (1 + target_sum[target[edge]])
        marginals[edge] = min(source_belief, target_belief)
    return marginals


@compile_subroutine
def _send_messages(
    receiver: IntArray,
    sender: IntArray,
    odds: FloatArray,
    incoming: FloatArray,
    incoming_sum: FloatArray,
    outgoing: FloatArray,
    outgoing_sum: FloatArray,
) -> None:
    """Overwrite `outgoing` (per edge) and `outgoing_sum` (per receiver), given the messages into the senders."""
    for node in range(len(outgoing_sum)):
        outgoing_sum[node] = 0
    for edge in range(len(odds)):
        outgoing[edge] = odds[edge] / (1 + max(incoming_sum[sender[edge]] - incoming[edge], 0.0))
        outgoing_sum[receiver[edge]] += outgoing[edge]
