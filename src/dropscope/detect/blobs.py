"""Blob detection in a background-subtracted image: connected components, measured by their image moments."""

from typing import NamedTuple

import cv2
import numpy as np

from dropscope.core.types import BoolArray, FloatArray, IntArray, RecordArray
from dropscope.imaging.background import estimate_noise_sd

BLOB_DTYPE = np.dtype(
    [
        ("x", np.float64),
        ("y", np.float64),
        ("area", np.float64),
        ("length", np.float64),  # Major axis of the ellipse with the same second moments, in pixels.
        ("width", np.float64),  # Its minor axis.
        ("heading_deg", np.float64),  # Direction of the major axis, from +x towards +y, between -90 and 90.
        ("contrast", np.float64),  # Maximum of the signal.
        ("mass", np.float64),  # Sum of the signal.
        ("at_border", np.bool_),
    ]
)

THRESHOLD_NOISE_SDS = 5
THRESHOLD_PEAK_FRACTION = 0.1
OUTLINE_RAMP_START = 0.25
OUTLINE_RAMP_WIDTH = 0.3
"""A pixel's weight rises from 0 to 1 over this ramp, in fractions of its blob's peak, which gives sub-pixel sizes."""
PIXEL_VARIANCE = 1 / 12
"""Variance of a uniform distribution over one pixel."""


class BlobPixels(NamedTuple):
    """The pixels of an image's blobs. Each array has shape (pixels,)."""

    blob: IntArray
    """Index of the pixel's blob, from 0."""
    x: IntArray
    y: IntArray
    value: FloatArray

    def select_blobs(self, mask: BoolArray) -> BlobPixels:
        """Select some of the blobs, and renumber them from 0.

        Parameters
        ----------
        mask
            Which blobs to keep, shape (blobs,).
        """
        is_kept = mask[self.blob]
        new_indices = np.cumsum(mask) - 1
        return BlobPixels(new_indices[self.blob[is_kept]], self.x[is_kept], self.y[is_kept], self.value[is_kept])


def find_blobs(signal: FloatArray, threshold: float | None = None, min_area: float = 4) -> RecordArray:
    """Find and measure the connected components above a threshold.

    Parameters
    ----------
    signal
        Zero on the background and positive on objects, shape (height, width).
    threshold
        By default five standard deviations of the noise, and at least a tenth of the maximum.
    min_area
        Smaller blobs are dropped, in square pixels.

    Returns
    -------
    RecordArray
        One `BLOB_DTYPE` record per blob. Sizes refer to each blob's own peak, so they hardly depend on `threshold`.
    """
    if threshold is None:
        threshold = max(THRESHOLD_NOISE_SDS * estimate_noise_sd(signal), THRESHOLD_PEAK_FRACTION * float(signal.max()))
    blobs = measure_blobs(label_blob_pixels(signal, signal > threshold), signal.shape)
    return blobs[blobs["area"] >= min_area]


def label_blob_pixels(signal: FloatArray, mask: BoolArray) -> BlobPixels:
    """Group the pixels of a mask into 8-connected components.

    Parameters
    ----------
    signal
        Source of the pixels' values, shape (height, width).
    mask
        Foreground pixels, shape (height, width).
    """
    indices = np.flatnonzero(mask)
    _, labels = cv2.connectedComponents(mask.view(np.uint8))
    y, x = np.divmod(indices, signal.shape[1])
    return BlobPixels(labels.ravel()[indices].astype(np.intp) - 1, x, y, signal.ravel()[indices].astype(np.float64))


def measure_blobs(pixels: BlobPixels, shape: tuple[int, ...]) -> RecordArray:
    """Measure each blob as a `BLOB_DTYPE` record.

    Parameters
    ----------
    pixels
        The blobs' pixels.
    shape
        (height, width) of the image, for `at_border`.
    """
    blob, x, y, value = pixels
    blobs = np.zeros(blob.max(initial=-1) + 1, BLOB_DTYPE)
    peak = np.zeros(len(blobs))
    np.maximum.at(peak, blob, value)
    weight = np.clip((value / peak[blob] - OUTLINE_RAMP_START) / OUTLINE_RAMP_WIDTH, 0, 1)
    area = np.bincount(blob, weight)

    def compute_mean(values: FloatArray | IntArray) -> FloatArray:
        return np.bincount(blob, weight * values) / area

    centroid_x = compute_mean(x)
    centroid_y = compute_mean(y)
    dx = x - centroid_x[blob]
    dy = y - centroid_y[blob]
    variance_x = compute_mean(dx * dx) + PIXEL_VARIANCE
    variance_y = compute_mean(dy * dy) + PIXEL_VARIANCE
    covariance = compute_mean(dx * dy)
    # The covariance matrix has the eigenvalues `mean_variance ± anisotropy`.
    mean_variance = (variance_x + variance_y) / 2
    anisotropy = np.hypot((variance_x - variance_y) / 2, covariance)

    blobs["x"] = centroid_x
    blobs["y"] = centroid_y
    blobs["area"] = area
    blobs["length"] = 4 * np.sqrt(mean_variance + anisotropy)
    blobs["width"] = 4 * np.sqrt(mean_variance - anisotropy)
    blobs["heading_deg"] = np.degrees(np.arctan2(2 * covariance, variance_x - variance_y) / 2)
    blobs["contrast"] = peak
    blobs["mass"] = np.bincount(blob, value)
    is_border_pixel = (x == 0) | (y == 0) | (x == shape[1] - 1) | (y == shape[0] - 1)
    blobs["at_border"][blob[is_border_pixel]] = True
    return blobs
