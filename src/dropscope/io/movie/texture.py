"""Texture features that distinguish transmitted light, cell stains and other fluorescence, and measure focus.

The features compare two difference-of-Gaussians bands: a fine one, which responds to droplet rims, and a coarse one,
which responds to uniformly fluorescent discs.
"""

from typing import NamedTuple

import cv2
import numpy as np

from dropscope.core.statistics import MAD_TO_SD
from dropscope.core.types import FloatArray, PixelArray

_FINE_SIGMA_PX = 1
_MEDIUM_SIGMA_PX = 2
_COARSE_SIGMA_PX = 5
_BACKGROUND_WINDOW_PX = (81, 81)
_NOISE_KERNEL = np.outer([1, -2, 1], [1, -2, 1]) / 6
"""Immerkaer's noise estimation kernel, scaled to unit gain for white noise."""
_FINE_BAND_NOISE_GAIN = 0.19
"""Standard deviation of unit white noise in the fine band."""
_MIN_SPOT_TAIL_ASYMMETRY = 2

# The intensity levels are fractions of the range from the background to the peak.
_SPOT_EDGE_LEVEL = 0.3
_SPOT_CORE_LEVEL = 0.6
_MAX_CORE_TO_SPOT_AREA_RATIO = 0.6
_MAX_CORE_IMAGE_FRACTION = 0.03
_MAX_CELL_ASPECT_RATIO = 2.2
_MIN_ROUND_SPOT_FRACTION = 0.6


class TextureFeatures(NamedTuple):
    """Texture features of one image."""

    sharpness: float
    """Standard deviation of the fine band, corrected for noise."""
    band_ratio: float
    """Sharpness divided by the standard deviation of the coarse band: high for thin rims, low for uniform discs."""
    tail_asymmetry: float
    """Base-2 logarithm of the ratio of the bright tail to the dark tail, after background subtraction."""
    is_blank: bool
    """Whether neither band exceeds the noise."""

    @property
    def has_sparse_spots(self) -> bool:
        """Whether the image shows a few bright objects on a dark background."""
        return self.tail_asymmetry > _MIN_SPOT_TAIL_ASYMMETRY

    @property
    def rim_score(self) -> float:
        """Score that is highest, among the channels of one scene, for transmitted light."""
        return self.band_ratio * 2 ** (-self.tail_asymmetry / 2)


def compute_texture_features(image: PixelArray) -> TextureFeatures:
    """Compute the texture features of an image.

    Parameters
    ----------
    image
        Grayscale image, shape (height, width).
    """
    image = _convert_to_finite_float(image)
    epsilon = 1e-6 * float(np.abs(image).max()) + 1e-18
    residual = cv2.filter2D(image, -1, _NOISE_KERNEL)
    noise_sd = _FINE_BAND_NOISE_GAIN * MAD_TO_SD * float(np.median(np.abs(residual[::2, ::2])))

    fine = cv2.GaussianBlur(image, (0, 0), _FINE_SIGMA_PX)
    medium = cv2.GaussianBlur(image, (0, 0), _MEDIUM_SIGMA_PX)
    coarse = cv2.GaussianBlur(image, (0, 0), _COARSE_SIGMA_PX)
    background = cv2.blur(coarse, _BACKGROUND_WINDOW_PX)
    sharpness = max(float((fine - medium).var()) - noise_sd**2, 0) ** 0.5
    coarse_sd = float((coarse - background).std())
    low, median, high = np.percentile((fine - background)[::2, ::2], [0.1, 50, 99.95])
    return TextureFeatures(
        sharpness=sharpness,
        band_ratio=sharpness / (coarse_sd + epsilon),
        tail_asymmetry=float(np.log2((high - median + epsilon) / (median - low + epsilon))),
        is_blank=max(sharpness, coarse_sd) <= noise_sd + epsilon,
    )


def has_round_spots(image: PixelArray) -> bool:
    """Test whether the brightest spots are round, unlike beadlines, and small and peaked, unlike droplets.

    Parameters
    ----------
    image
        Grayscale image, shape (height, width).
    """
    smoothed = smooth_image(image)
    background, peak = np.percentile(smoothed, [50, 99.98])
    spot_fraction = np.mean(smoothed > background + _SPOT_EDGE_LEVEL * (peak - background))
    core_fraction = np.mean(smoothed > background + _SPOT_CORE_LEVEL * (peak - background))
    if core_fraction > min(_MAX_CORE_TO_SPOT_AREA_RATIO * spot_fraction, _MAX_CORE_IMAGE_FRACTION):
        return False

    mask = (smoothed > (background + peak) / 2).astype(np.uint8)
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return False
    rectangle_sizes = [sorted(size) for _, size, _ in map(cv2.minAreaRect, contours)]
    # Contours run through pixel centres, so each side is one pixel short.
    widths, lengths = np.array(rectangle_sizes).T + 1
    return bool(np.mean(lengths < _MAX_CELL_ASPECT_RATIO * widths) > _MIN_ROUND_SPOT_FRACTION)


def smooth_image(image: PixelArray) -> FloatArray:
    """Suppress pixel noise, and replace non-finite values by 0.

    Parameters
    ----------
    image
        Grayscale image, shape (height, width).
    """
    return np.asarray(cv2.GaussianBlur(_convert_to_finite_float(image), (0, 0), _FINE_SIGMA_PX), np.float32)


def _convert_to_finite_float(image: PixelArray) -> FloatArray:
    return np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
