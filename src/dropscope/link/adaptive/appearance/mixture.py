"""Expectation-maximisation for the weights of a mixture with fixed components."""

import numpy as np

from dropscope.core.types import FloatArray, IntArray

_ITERATION_COUNT = 30


def fit_mixture_weights(components: FloatArray, counts: FloatArray | IntArray, pseudocounts: FloatArray) -> FloatArray:
    """Fit mixture weights to each of several histograms.

    Parameters
    ----------
    components
        Each component's likelihood ratio in each bin, shape (component_count, bin_count).
    counts
        The histograms, shape (histogram_count, bin_count).
    pseudocounts
        Dirichlet prior, broadcastable to the result.

    Returns
    -------
    FloatArray
        Rows that sum to 1, shape (histogram_count, component_count).
    """
    is_occupied = counts.any(axis=0)
    components = components[:, is_occupied]
    counts = counts[:, is_occupied]
    weights = np.ones((len(counts), len(components)))
    for _ in range(_ITERATION_COUNT):
        weights = weights * (counts / (weights @ components) @ components.T) + pseudocounts
    return weights / weights.sum(axis=1, keepdims=True)
