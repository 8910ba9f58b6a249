"""Estimation and correction of stage drift, as integer translations against a reference frame.

The translation is the peak of a cross-correlation of thumbnails. A moving object also produces a peak, so a translation
is accepted only if it reduces the residual in tiles all over the image.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy import fft

from dropscope.core.types import FloatArray, PixelArray
from dropscope.imaging.background import downsample_image, subtract_background

THUMBNAIL_SIDE_PX = 512
MIN_SIDE_PX = 64
MAX_ASPECT_RATIO = 16
MAX_DRIFT_FRACTION = 0.15
"""Largest accepted translation, as a fraction of the image's width or height."""
TILES_PER_SIDE = 8
RESIDUAL_RATIO = 0.5
"""A tile counts as improved or worsened if its residual changes by at least this ratio."""


class DriftEstimator:
    """Integer translations of frames against a reference frame.

    Parameters
    ----------
    reference
        Shape (height, width).
    """

    def __init__(self, reference: PixelArray) -> None:
        self._reference = reference
        self._binning = 2 ** max(0, int(np.ceil(np.log2(max(reference.shape) / THUMBNAIL_SIDE_PX))))
        self._thumbnail = downsample_image(reference, self._binning)
        self._window = cv2.createHanningWindow(self._thumbnail.shape[::-1], cv2.CV_32F)

    @classmethod
    def from_frames(cls, frames: Sequence[PixelArray]) -> DriftEstimator | None:
        """Create an estimator whose reference is the middle frame, if the field drifts.

        Parameters
        ----------
        frames
            Images that are spread over a movie, each of shape (height, width).

        Returns
        -------
        DriftEstimator or None
            None if no sampled frame is shifted by more than 1 px, or if the frames are too small to register.
        """
        shape = frames[0].shape
        if min(shape) < MIN_SIDE_PX or max(shape) > MAX_ASPECT_RATIO * min(shape):
            return None
        estimator = cls(frames[len(frames) // 2])
        shifts = np.abs([estimator.estimate_shift(frame) for frame in (frames[0], *frames[3::7], frames[-1])])
        return estimator if shifts.max() > 1 else None

    def estimate_shift(self, frame: PixelArray) -> tuple[int, int]:
        """Estimate the translation (x, y) of the field in pixels, or (0, 0) if none is supported.

        Parameters
        ----------
        frame
            Image with the reference's shape.
        """
        thumbnail = downsample_image(frame, self._binning)
        x, y = _locate_correlation_peak(self._apply_window(self._thumbnail), self._apply_window(thumbnail))
        magnitude = np.abs([x, y])
        is_negligible = magnitude.max() * self._binning < 0.5
        is_too_large = (magnitude > MAX_DRIFT_FRACTION * np.array(thumbnail.shape[::-1])).any()
        if is_negligible or is_too_large or not self._is_global_shift(thumbnail, x, y):
            return 0, 0
        return round(x * self._binning), round(y * self._binning)

    def correct_shift(self, frame: PixelArray, shift: tuple[int, int]) -> PixelArray:
        """Translate a frame back. The strip that has left the field of view is filled from the reference.

        Parameters
        ----------
        frame
            Image with the reference's shape.
        shift
            The frame's translation (x, y) in pixels.
        """
        x, y = shift
        height, width = frame.shape
        registered = self._reference.copy()
        source = _get_overlap(y, height), _get_overlap(x, width)
        target = _get_overlap(-y, height), _get_overlap(-x, width)
        registered[target] = frame[source]
        return registered

    def _apply_window(self, thumbnail: FloatArray) -> PixelArray:
        return cv2.GaussianBlur(thumbnail - thumbnail.mean(), (0, 0), 1) * self._window

    def _is_global_shift(self, thumbnail: FloatArray, x: float, y: float) -> bool:
        """Test whether undoing the translation improves tiles in every quadrant and across most of the image."""
        registered = cv2.warpAffine(thumbnail, np.array([[1, 0, -x], [0, 1, -y]]), thumbnail.shape[::-1])
        margin_x = int(abs(x)) + 2
        margin_y = int(abs(y)) + 2
        interior = np.s_[margin_y:-margin_y, margin_x:-margin_x]
        residual_before = _compute_tile_residuals(thumbnail[interior], self._thumbnail[interior])
        residual_after = _compute_tile_residuals(registered[interior], self._thumbnail[interior])
        is_improved = residual_after < RESIDUAL_RATIO * residual_before
        is_worsened = residual_before < RESIDUAL_RATIO * residual_after
        half = TILES_PER_SIDE // 2
        return bool(
            is_improved.reshape(2, half, 2, half).any(axis=(1, 3)).all()
            and is_improved.sum() > TILES_PER_SIDE + 3 * is_worsened.sum()
            and np.ptp(np.nonzero(is_improved), axis=1).min() > half
        )


def _get_overlap(shift: int, length: int) -> slice:
    return slice(max(shift, 0), length + min(shift, 0))


def _compute_tile_residuals(image: PixelArray, reference: PixelArray) -> PixelArray:
    """Compute the mean squared difference in each tile."""
    squared_difference = subtract_background(image, reference) ** 2
    return cv2.resize(squared_difference, (TILES_PER_SIDE, TILES_PER_SIDE), interpolation=cv2.INTER_AREA)


def _locate_correlation_peak(reference: FloatArray, image: FloatArray) -> tuple[float, float]:
    """Locate the sub-pixel peak (x, y) of a cross-correlation whose spectrum is divided by the root of its magnitude.

    This partial whitening is sharper than plain cross-correlation, and less noisy than phase correlation.
    """
    cross_spectrum = fft.rfft2(image) * fft.rfft2(reference).conj()
    correlation = fft.fftshift(fft.irfft2(cross_spectrum / np.sqrt(np.abs(cross_spectrum) + 1e-20), image.shape))
    interior = correlation[1:-1, 1:-1]
    row, column = np.add(np.unravel_index(np.argmax(interior), interior.shape), 1)
    x = column + _interpolate_peak(*correlation[row, column - 1 : column + 2])
    y = row + _interpolate_peak(*correlation[row - 1 : row + 2, column])
    return float(x - image.shape[1] // 2), float(y - image.shape[0] // 2)


def _interpolate_peak(before: float, peak: float, after: float) -> float:
    """Compute the offset of the vertex of the parabola through three samples."""
    return np.clip((before - after) / (2 * (before + after - 2 * peak) - 1e-20), -1, 1)
