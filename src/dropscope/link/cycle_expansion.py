"""Marginals of a nearly certain matching, from the alternating paths and cycles around the best one.

Belief propagation counts the evidence around a cycle again in every sweep, so it is certain even of two objects that
are about as likely to have swapped. This expansion is exact for such a pair, and holds while conflicts are sparse.
"""

import numpy as np
from scipy.sparse import csr_array

from dropscope.core.types import FloatArray, IntArray
from dropscope.link.assignment import compute_marginals, normalise_marginals
from dropscope.tracks.matching import match_greedily

_SWEEPS = 12
_MIN_MATCHED_PROBABILITY = 0.2
_PATH_LENGTH = 3


def compute_cycle_marginals(source: IntArray, target: IntArray, log_odds: FloatArray) -> FloatArray:
    """Compute each edge's marginal probability in a partial one-to-one matching.

    Parameters
    ----------
    source, target
        The nodes of each edge. No edge may occur twice.
    log_odds
        Of each edge, against both of its nodes being unmatched.
    """
    if not len(source):
        return np.zeros(0)
    beliefs = compute_marginals(source, target, log_odds, _SWEEPS)
    is_matched = beliefs > _MIN_MATCHED_PROBABILITY
    is_matched[is_matched] = match_greedily(source[is_matched], target[is_matched], beliefs[is_matched])

    # Contract each matched edge to one vertex. Any other edge is then an arc, along which a source takes a target.
    target_vertex = source.max() + 1 + np.arange(target.max() + 1)
    vertex_count = target_vertex[-1] + 1
    target_vertex[target[is_matched]] = source[is_matched]
    matched_odds = np.ones(vertex_count)
    matched_odds[source[is_matched]] = np.exp(log_odds[is_matched])
    tail, head = source[~is_matched], target_vertex[target[~is_matched]]
    ratio = np.exp(log_odds[~is_matched]) / matched_odds[tail]
    arcs = csr_array((ratio, (tail, head)), shape=(vertex_count, vertex_count))

    # The weights, relative to the best matching, of the paths that end and that start at each vertex.
    incoming, outgoing = np.ones(vertex_count), 1 / matched_odds
    for _ in range(_PATH_LENGTH):
        incoming, outgoing = 1 + arcs.T @ incoming, 1 / matched_odds + arcs @ outgoing
    cycle_weight = ratio * (arcs[head, tail] + (arcs @ arcs)[head, tail]) if len(ratio) else ratio
    partition = incoming * outgoing + np.bincount(tail, cycle_weight, vertex_count)
    partition[source[is_matched]] += 1

    probability = 1 / partition[source]
    arc_weight = incoming[tail] * ratio * outgoing[head] + cycle_weight
    probability[~is_matched] = arc_weight / np.maximum(partition[tail], partition[head])
    return normalise_marginals(source, target, probability)
