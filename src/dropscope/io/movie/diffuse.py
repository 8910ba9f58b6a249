"""Recognition of a fluorescence channel that fills a few droplets, such as a reporter of growth.

A few bright droplets look like sparse round spots, as stained cells do. They differ in that they are wide, end in a
sharp edge, and are bounded by a rim in bright-field.
"""

import cv2
import numpy as np

from dropscope.core.types import FloatArray, PixelArray
from dropscope.io.movie.texture import smooth_image

MAX_TESTED_SPOTS = 9
MIN_RADIUS_PX = 5
# Fractions of a spot's peak above the background.
EDGE_LEVEL = 0.3
CORE_LEVEL = 0.6
MIN_CORE_RADIUS_FRACTION = 0.78
"""Of the radius at `EDGE_LEVEL`. It is 0.65 for a Gaussian spot, and 0.84 for a projected sphere."""
RIM_PERCENTILE = 99
MIN_RIM_GRADIENT_FRACTION = 0.5
RIM_RADII = (0.85, 1.0, 1.15)


def fills_droplets(image: PixelArray, brightfield: PixelArray) -> bool:
    """Test whether most of the brightest spots of an image are whole droplets.

    Parameters
    ----------
    image, brightfield
        Two channels of one field, each of shape (height, width).
    """
    signal = smooth_image(image)
    signal -= np.median(signal)
    smoothed = smooth_image(brightfield)
    magnitude = np.hypot(cv2.Sobel(smoothed, -1, 1, 0), cv2.Sobel(smoothed, -1, 0, 1))
    gradient = np.asarray(cv2.dilate(magnitude, np.ones((3, 3))), np.float32)
    gradient /= np.percentile(gradient, RIM_PERCENTILE) or 1
    _, labels, statistics, _ = cv2.connectedComponentsWithStats((signal > signal.max() / 2).astype(np.uint8))
    largest = 1 + np.argsort(-statistics[1:, cv2.CC_STAT_AREA])[:MAX_TESTED_SPOTS]
    droplet_count = sum(_is_droplet(signal, labels == label, gradient) for label in largest)
    return bool(2 * droplet_count > len(largest))


def _is_droplet(signal: FloatArray, spot: PixelArray, gradient: FloatArray) -> bool:
    peak = signal[spot].max()
    core_distance, edge_distance = (
        cv2.distanceTransform((signal > level * peak).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
        for level in (CORE_LEVEL, EDGE_LEVEL)
    )
    row, column = np.unravel_index(np.argmax(core_distance * spot), signal.shape)
    radius = edge_distance[row, column]
    if radius < MIN_RADIUS_PX or core_distance[row, column] < MIN_CORE_RADIUS_FRACTION * radius:
        return False
    points = column + 1j * row + radius * np.outer(RIM_RADII, np.exp(1j * np.linspace(0, 2 * np.pi, 32)))
    rim = cv2.remap(gradient, points.real.astype(np.float32), points.imag.astype(np.float32), cv2.INTER_LINEAR)
    return bool(np.median(rim.max(axis=0)) > MIN_RIM_GRADIENT_FRACTION)
