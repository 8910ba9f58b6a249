"""Covariance estimates on a bounded sample of rows, which keeps the cost of fitting independent of the movie's size."""

import numpy as np
from numpy.typing import NDArray

from dropscope.core.types import FloatArray

SAMPLE_SIZE = 6000


def subsample_rows[Scalar: np.generic](values: NDArray[Scalar]) -> NDArray[Scalar]:
    """Take at most `SAMPLE_SIZE` evenly spaced rows.

    Parameters
    ----------
    values
        Shape (row_count, ...).
    """
    return values[:: 1 + len(values) // SAMPLE_SIZE]


def compute_covariance(centred: FloatArray) -> FloatArray:
    """Compute a positive definite covariance matrix in float64.

    Parameters
    ----------
    centred
        Observations with zero mean, shape (row_count, column_count).
    """
    centred = centred.astype(float)
    return centred.T @ centred / len(centred) + 1e-9 * np.eye(centred.shape[1])
