"""Swimmer detection by background subtraction. A sample of frames gives the size, polarity and thresholds."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import cv2
import numpy as np

from dropscope.core.types import FloatArray, PixelArray, RecordArray
from dropscope.detect.blobs import BlobPixels, find_blobs, label_blob_pixels, measure_blobs
from dropscope.imaging.background import (
    BLUR_SIGMA,
    MIN_ILLUMINATION,
    compute_illumination_ratio,
    compute_pixel_median,
    downsample_image,
    estimate_change_threshold,
    estimate_noise_sd,
    estimate_static_background,
    subtract_background,
    upsample_image,
)

MIN_BINNED_WIDTH_PX = 4.0  # Frames are binned by powers of two while a swimmer stays this wide.
COARSE_SIZING_PIXELS = 400_000  # The frame size at which large swimmers are measured.
FINE_SIZING_PIXELS = 2_000_000
DEFAULT_LENGTH_PX = 12.0
MIN_CONTRAST_RATIO = 2.5  # Of a swimmer's contrast to the threshold, for a reliable size.
THRESHOLD_NOISE_SDS = 4.2
MIN_CONTRAST_FRACTION = 0.15  # Of the typical swimmer's contrast.
MIN_MASS_FRACTION = 0.12  # Of the typical swimmer's mass. Smaller blobs are debris.
MIN_PEAK_FRACTION = 0.27  # Of the local maximum, so that the blurred edges of two swimmers do not join them.


class TypicalBlob(NamedTuple):
    """The size and intensity of a typical swimmer, in a binned frame."""

    length: float
    width: float
    contrast: float
    mass: float


class BlobDetector:
    """Segments the moving objects of one movie, on frames that are downsampled by `binning`.

    Parameters
    ----------
    samples
        Drift-corrected frames from throughout the movie, each of shape (height, width).
    length_px
        The length of the swimmers to detect. By default, that of the most conspicuous moving objects.
    """

    def __init__(self, samples: Sequence[PixelArray], length_px: float | None = None) -> None:
        length, width, min_blur_sigma = (length_px, length_px / 3, 0) if length_px else _estimate_swimmer_size(samples)
        self.binning = 2 ** int(np.log2(np.clip(width / MIN_BINNED_WIDTH_PX, 1, max(min(samples[0].shape) / 16, 1))))
        self._blur_sigma = max(0.5, max(width / 8, min_blur_sigma) / self.binning)
        self._peak_kernel = np.ones((2 * round(0.75 * width / self.binning) + 1,) * 2, np.uint8)
        self._stride = max(4, round(length / self.binning))
        binned = [downsample_image(sample, self.binning) for sample in samples]
        self.background, self.is_background = estimate_static_background(binned)
        self._gain = np.ones_like(self.background)
        differences = [self._subtract_background(frame) for frame in binned[:: len(binned) // 8 or 1]]
        # The sign of the third moment tells dark swimmers from bright ones.
        self.is_dark = sum(float(np.vdot(difference * difference, difference)) for difference in differences) < 0
        if self.is_dark:
            self._gain = -_compute_flat_field_gain(self.background)
        self._calibrate([difference * self._gain for difference in differences], length_px)

    def segment_frame(self, frame: PixelArray) -> BlobPixels:
        """Find the pixels of each swimmer, in the coordinates of the binned frame. An unlit frame has none.

        Parameters
        ----------
        frame
            Shape (height, width).
        """
        binned = downsample_image(frame, self.binning)
        is_lit = compute_illumination_ratio(binned, self.background) > MIN_ILLUMINATION
        return self._segment_signal(
            self._compute_signal(self._subtract_background(binned)),
            MIN_MASS_FRACTION * self.typical_blob.mass if is_lit else np.inf,
        )

    def rescale_blobs(self, blobs: RecordArray) -> RecordArray:
        """Convert measurements from the binned frame to full resolution, in place, and return them.

        Parameters
        ----------
        blobs
            `BLOB_DTYPE` records, shape (n,).
        """
        for name in ("x", "y"):
            blobs[name] = (blobs[name] + 0.5) * self.binning - 0.5
        for name in ("length", "width"):  # Subtract the variance that smoothing added.
            blobs[name] = self.binning * np.sqrt(
                np.maximum(blobs[name] ** 2 - 7 * (BLUR_SIGMA**2 + self._blur_sigma**2), 1)
            )
        blobs["area"] *= self.binning**2
        return blobs

    def _subtract_background(self, frame: FloatArray) -> FloatArray:
        """Subtract the static background, and illumination changes that are much wider than a swimmer."""
        difference = subtract_background(frame, self.background)
        coarse = np.ascontiguousarray(difference[:: self._stride, :: self._stride])
        difference -= upsample_image(cv2.medianBlur(cv2.medianBlur(coarse, 5), 5), difference.shape)
        difference *= self._gain
        return difference

    def _compute_signal(self, difference: FloatArray) -> FloatArray:
        """Rectify and smooth. A clear cell has a bright core in a dark rim, so the opposite polarity counts half."""
        opposite = cv2.addWeighted(difference, -0.5, self._noise_sd, -1.5, 0)
        return cast(FloatArray, cv2.GaussianBlur(cv2.max(difference, opposite), (0, 0), self._blur_sigma))

    def _segment_signal(self, signal: FloatArray, min_mass: float) -> BlobPixels:
        threshold = cv2.max(self._threshold, MIN_PEAK_FRACTION * cv2.dilate(signal, self._peak_kernel))
        pixels = label_blob_pixels(signal, signal > threshold)
        has_peak = np.bincount(pixels.blob, pixels.value > 1.5 * self._threshold[pixels.y, pixels.x]) > 0
        return pixels.select_blobs(has_peak & (np.bincount(pixels.blob, pixels.value) >= min_mass))

    def _calibrate(self, differences: list[FloatArray], length_px: float | None) -> None:
        """Estimate the noise map and the typical swimmer, and from them the threshold map."""
        noise_floor = float(np.median([estimate_noise_sd(difference) for difference in differences]))
        temporal_sd = 1.48 * cv2.blur(compute_pixel_median([np.abs(difference) for difference in differences]), (9, 9))
        initial_threshold = estimate_change_threshold(differences)
        self._noise_sd = np.clip(temporal_sd, noise_floor, max(noise_floor, initial_threshold / 2))
        noise_attenuation = BLUR_SIGMA / np.hypot(BLUR_SIGMA, self._blur_sigma)  # By the second smoothing.
        noise_threshold = np.float32(THRESHOLD_NOISE_SDS * noise_attenuation) * self._noise_sd
        self.noise_threshold = float(np.median(noise_threshold[::5, ::5]))
        self._threshold = np.maximum(noise_threshold, np.float32(noise_attenuation * initial_threshold))
        shape = self.background.shape
        blobs = np.concatenate(
            [
                measure_blobs(self._segment_signal(self._compute_signal(difference), 0), shape)
                for difference in differences
            ]
        )
        typical = _measure_typical_blob(blobs[blobs["length"] < 1.5 * (length_px or np.inf) / self.binning + 3])
        self.typical_blob = typical
        is_large = blobs["mass"] > MIN_MASS_FRACTION * typical.mass
        is_visible = blobs["contrast"] > MIN_CONTRAST_FRACTION / 2 * typical.contrast
        self.swimmers_per_frame = int(is_large.sum()) / len(differences)
        self.debris_per_frame = int((is_visible & ~is_large).sum()) / len(differences)
        # Slight camera shake leaves residuals along the background's edges, so the threshold is higher there.
        edges = cv2.morphologyEx(
            cv2.GaussianBlur(self.background, (5, 5), BLUR_SIGMA), cv2.MORPH_GRADIENT, np.ones((3, 3))
        )
        contrast_threshold = np.maximum(MIN_CONTRAST_FRACTION * typical.contrast, 0.25 * edges * np.abs(self._gain))
        self._threshold = np.maximum(noise_threshold, contrast_threshold)


def _estimate_swimmer_size(samples: Sequence[PixelArray]) -> tuple[float, float, float]:
    """Estimate the typical length and width, and the smoothing that detection needs, all in pixels."""
    samples = samples[:: len(samples) // 5 or 1]
    coarse_binning = _choose_binning(samples[0].size, COARSE_SIZING_PIXELS)
    fine_binning = _choose_binning(samples[0].size, FINE_SIZING_PIXELS)
    if coarse_binning > fine_binning:
        contrast_ratio, length, width = _measure_size(samples, coarse_binning)
        if contrast_ratio >= MIN_CONTRAST_RATIO and width >= 6 * coarse_binning:
            return length, width, 0.0
    best_ratio = 1.2  # A lower ratio is indistinguishable from noise.
    size = DEFAULT_LENGTH_PX, MIN_BINNED_WIDTH_PX, 0.0
    binning = fine_binning
    while best_ratio < MIN_CONTRAST_RATIO and min(samples[0].shape) >= 8 * binning:
        contrast_ratio, length, width = _measure_size(samples, binning)
        if contrast_ratio > best_ratio:
            best_ratio = contrast_ratio
            size = length, width, 0.8 * binning if binning > fine_binning else 0.0
        binning *= 2
    return size


def _choose_binning(pixel_count: int, max_pixel_count: int) -> int:
    return 2 ** max(0, int(np.ceil(np.log2(pixel_count / max_pixel_count) / 2)))


def _measure_size(samples: Sequence[PixelArray], binning: int) -> tuple[float, float, float]:
    """Measure the typical blob's ratio of contrast to threshold, its length and its width, at one binning."""
    frames = [downsample_image(sample, binning) for sample in samples]
    background = compute_pixel_median(frames)
    differences = [subtract_background(frame, background) for frame in frames]
    threshold = 1.2 * estimate_change_threshold(differences) + 1e-20
    signals = [cast(FloatArray, cv2.GaussianBlur(np.abs(difference), (0, 0), 1)) for difference in differences]
    typical = _measure_typical_blob(np.concatenate([find_blobs(signal, threshold, min_area=0) for signal in signals]))
    return typical.contrast / threshold, binning * typical.length, binning * typical.width


def _measure_typical_blob(blobs: RecordArray) -> TypicalBlob:
    """Take mass-weighted quantiles, so that a few swimmers outweigh many small particles."""
    if not len(blobs):
        return TypicalBlob(0.0, 0.0, 0.0, 0.0)
    quantiles = (
        np.quantile(blobs[name], 0.4, weights=blobs["mass"], method="inverted_cdf") for name in TypicalBlob._fields
    )
    return TypicalBlob(*map(float, quantiles))


def _compute_flat_field_gain(background: FloatArray) -> FloatArray:
    """Compute the gain that equalises contrast: a dark object absorbs a fixed fraction of the local illumination."""
    typical_intensity = float(np.quantile(background[::5, ::5], 0.75))
    if background.min() < 0 or typical_intensity <= 0:
        return np.ones_like(background)
    return typical_intensity / np.maximum(background, typical_intensity / 2.5)
