"""Clustering of intensities into discrete levels, such as the dilutions of a barcode dye."""

from itertools import pairwise

import cv2
import numpy as np

from dropscope.core.types import FloatArray

LOG_BIN_WIDTH = 0.01
BANDWIDTHS_BINS = (8, 4, 2)
"""The bandwidth that resolves the most levels is used, and the widest in a tie."""
MIN_PEAK_FRACTION = 0.002
MAX_VALLEY_RATIO = 0.6


def find_level_boundaries(log_intensity: FloatArray) -> FloatArray:
    """Find the significant valleys of a kernel density estimate.

    Parameters
    ----------
    log_intensity
        Natural logarithms, shape (n,) with n > 0.

    Returns
    -------
    FloatArray
        Ascending log intensities, one fewer than there are levels.
    """
    minimum = log_intensity.min()
    bins = ((log_intensity - minimum) / LOG_BIN_WIDTH).astype(int)
    histogram = np.pad(np.bincount(bins), 1).astype(float)
    valleys = max((_find_valleys(histogram, bandwidth) for bandwidth in BANDWIDTHS_BINS), key=len)
    return minimum + (np.array(valleys) - 0.5) * LOG_BIN_WIDTH


def _find_valleys(histogram: FloatArray, bandwidth: int) -> list[float]:
    smoothed = cv2.GaussianBlur(histogram[None], (6 * bandwidth + 1, 1), bandwidth, borderType=cv2.BORDER_CONSTANT)[0]
    density = smoothed * bandwidth * np.sqrt(2 * np.pi)  # In droplets under the kernel, so that its noise is Poisson.
    is_maximum = (density >= np.roll(density, 1)) & (density > np.roll(density, -1))
    candidates = np.flatnonzero(is_maximum & (density > MIN_PEAK_FRACTION * histogram.sum()))
    peaks: list[int] = []
    for candidate in sorted(candidates, key=lambda index: -density[index]):
        height = density[candidate]
        saddle = max((density[min(candidate, peak) : max(candidate, peak)].min() for peak in peaks), default=0)
        is_significant = height - saddle > 2 * np.sqrt(height + 4 * saddle)
        if saddle < MAX_VALLEY_RATIO * height and is_significant:
            peaks.append(int(candidate))

    valleys: list[float] = []
    for left, right in pairwise(sorted(peaks)):
        between = density[left:right]
        valleys.append(left + np.flatnonzero(between == between.min()).mean())
    return valleys
