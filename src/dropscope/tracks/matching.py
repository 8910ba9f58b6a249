"""One-to-one matching on a sparse bipartite graph."""

import numpy as np

from dropscope.core.parallel import compile_kernel
from dropscope.core.types import BoolArray, FloatArray, IntArray


def match_greedily(source: IntArray, target: IntArray, score: FloatArray) -> BoolArray:
    """Select edges in order of descending score, skipping those with an end that is already matched.

    Parameters
    ----------
    source, target, score
        Each edge's ends and its score, shape (k,).

    Returns
    -------
    BoolArray
        Whether each edge is selected, shape (k,).
    """
    if not len(source):
        return np.zeros(0, bool)
    is_selected = np.zeros(len(source), bool)
    source_matched, target_matched = np.zeros((2, max(source.max(), target.max()) + 1), bool)
    order = np.argsort(-score, kind="stable")
    _select_edges(order, source.astype(np.int64), target.astype(np.int64), source_matched, target_matched, is_selected)
    return is_selected


@compile_kernel
def _select_edges(
    order: IntArray,
    source: IntArray,
    target: IntArray,
    source_matched: BoolArray,
    target_matched: BoolArray,
    is_selected: BoolArray,
) -> None:
    for edge in order:
        if not (source_matched[source[edge]] or target_matched[target[edge]]):
            is_selected[edge] = True
            source_matched[source[edge]] = True
            target_matched[target[edge]] = True
