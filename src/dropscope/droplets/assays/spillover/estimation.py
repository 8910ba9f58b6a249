"""Estimation of spillover from beadlines, whose excess over the solution is proportional between channels."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dropscope.core.types import FloatArray

MAX_RELATIVE_SPILLOVER = 0.4
"""A line that gains more relocation in the target than this fraction of its gain in the source binds both probes."""
SIGNIFICANCE_SD = 3
MIN_FRACTION = 0.001
MIN_SOURCE_SNR = 15
RATIO_RELATIVE_SD = 0.1
"""Variation of the ratio between droplets, from focus and registration."""
INLIER_SD = 2.5
MIN_INLIER_COUNT = 6
MIN_INLIER_FRACTION = 0.15
MAX_LOWER_OUTLIER_RATIO = 0.08
CANDIDATE_COUNT = 400
REFINEMENT_ITERATIONS = 5


class SpilloverEstimate(NamedTuple):
    """A fraction and its standard error."""

    fraction: float
    error: float


def estimate_from_standards(source: pd.Series, target: pd.Series) -> float | None:
    """Regress one channel's line excess on that of the standards' own channel.

    Parameters
    ----------
    source, target
        Each standard's median line excess in counts, in the standards' channel and in another.

    Returns
    -------
    float or None
        The fraction, 0 if it is not significant, or None if it is unknown.
    """
    is_measured = source.notna() & target.notna()
    if is_measured.sum() <= 3:
        return None
    (slope, _), covariance = np.polyfit(source[is_measured], target[is_measured], 1, cov=True)
    return float(slope) if slope > max(SIGNIFICANCE_SD * np.sqrt(covariance[0, 0]), MIN_FRACTION) else 0.0


def estimate_from_droplets(ratio: FloatArray, ratio_sd: FloatArray, max_fraction: float) -> SpilloverEstimate | None:
    """Find the lowest cluster of target-to-source ratios. Secretion of the target's analyte can only raise a ratio.

    Parameters
    ----------
    ratio
        The line excess in the target over that in the source, of each droplet with a bright source, shape (k,).
    ratio_sd
        Their measurement errors, shape (k,).
    max_fraction
        The highest plausible result.

    Returns
    -------
    SpilloverEstimate or None
        None if too few droplets secrete the source's analyte alone.
    """
    min_count = max(MIN_INLIER_COUNT, MIN_INLIER_FRACTION * len(ratio))

    def compute_scores(fraction: float) -> tuple[FloatArray, FloatArray]:
        sd = np.hypot(ratio_sd, RATIO_RELATIVE_SD * fraction)
        return (ratio - fraction) / sd, sd

    candidates = max_fraction * np.linspace(0, 1, CANDIDATE_COUNT) ** 2
    fraction = next((value for value in candidates if np.sum(np.abs(compute_scores(value)[0]) < 1) >= min_count), None)
    if fraction is None:
        return None
    for _ in range(REFINEMENT_ITERATIONS):
        scores, sd = compute_scores(fraction)
        is_inlier = np.abs(scores) < INLIER_SD
        weights = is_inlier / sd**2
        fraction = float(np.sum(weights * ratio) / weights.sum())
    # Co-secretion in varying proportion has a lower tail, and spillover has none.
    if np.sum(scores <= -INLIER_SD) > 1 + MAX_LOWER_OUTLIER_RATIO * is_inlier.sum() or not fraction <= max_fraction:
        return None
    error = float(weights.sum() ** -0.5)
    return SpilloverEstimate(fraction if fraction > max(SIGNIFICANCE_SD * error, MIN_FRACTION) else 0.0, error)
