"""Statistics that several packages share."""

import numpy as np
from numpy.typing import ArrayLike

from dropscope.core.types import FloatArray

MAD_TO_SD = 1.4826
"""Standard deviation of a normal distribution whose median absolute deviation is 1."""

CALIBRATION_BIN_COUNT = 10

Z_95 = 1.959964
"""Half-width of a two-sided 95% interval, in standard deviations of a normal distribution."""


def compute_robust_sd(values: ArrayLike) -> float:
    """Estimate the standard deviation from the median absolute deviation.

    Parameters
    ----------
    values
        Sample of any shape, without NaN.
    """
    sample = np.asarray(values)
    return MAD_TO_SD * float(np.median(np.abs(sample - np.median(sample))))


def compute_wilson_interval(count: ArrayLike, total: ArrayLike) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Compute binomial proportions and their 95% Wilson score intervals.

    Parameters
    ----------
    count, total
        Numbers of successes and of trials, of one shape.

    Returns
    -------
    proportion, low, high : FloatArray
        NaN where `total` is 0.
    """
    total = np.where(np.asarray(total) > 0, total, np.nan)
    proportion = np.asarray(count) / total
    shrinkage = Z_95**2 / total
    centre = (proportion + shrinkage / 2) / (1 + shrinkage)
    half_width = np.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4) / (1 + shrinkage)
    return proportion, np.clip(centre - half_width, 0, proportion), np.clip(centre + half_width, proportion, 1)


def compute_median_interval(values: FloatArray) -> tuple[float, float, float]:
    """Compute a median and its distribution-free 95% confidence interval, from order statistics.

    Parameters
    ----------
    values
        Shape (n,), without NaN.

    Returns
    -------
    median, low, high : float
        The limits are NaN for fewer than 6 values.
    """
    from scipy.special import bdtr  # Not needed at start-up.

    ordered = np.sort(values)
    median = float(np.median(ordered)) if len(ordered) else np.nan
    rank = int(np.sum(bdtr(np.arange(len(ordered)), len(ordered), 0.5) <= 0.025))
    return (median, float(ordered[rank - 1]), float(ordered[-rank])) if rank else (median, np.nan, np.nan)


def assign_calibration_bins(probability: FloatArray) -> FloatArray:
    """Assign each probability to one of `CALIBRATION_BIN_COUNT` bins of equal width.

    Parameters
    ----------
    probability
        Stated probabilities, shape (n,).

    Returns
    -------
    FloatArray
        The lower edge of each probability's bin, shape (n,).
    """
    index = np.minimum(np.floor(probability * CALIBRATION_BIN_COUNT), CALIBRATION_BIN_COUNT - 1)
    return index / CALIBRATION_BIN_COUNT


def compute_calibration_error(probability: ArrayLike, is_correct: ArrayLike) -> float:
    """Compute the expected calibration error: the mean gap between stated probability and accuracy over the bins.

    Parameters
    ----------
    probability
        Stated probabilities, shape (n,).
    is_correct
        Whether each prediction was correct, shape (n,).

    Returns
    -------
    float
        From 0 to 1, or NaN if there are no predictions.
    """
    stated = np.asarray(probability, float)
    if stated.size == 0:
        return np.nan
    _, bin_index = np.unique(assign_calibration_bins(stated), return_inverse=True)
    gaps = np.bincount(bin_index, stated - np.asarray(is_correct, float))
    return float(np.abs(gaps).sum() / stated.size)
