"""The input and the output of the detection network, which training and inference share.

The network sees a grey image at some scale. For each cell of `STRIDE_PX` x `STRIDE_PX` pixels it predicts whether a
droplet's centroid is near, the offset to that centroid, and the droplet's rays (see `imaging.outlines`).
"""

import cv2
import numpy as np

from dropscope.core.types import FloatArray, PixelArray

INPUT_NAMES = ("fine_contrast", "coarse_contrast")
STRIDE_PX = 2
SIDE_MULTIPLE_PX = 16
LOGIT_CHANNEL = 0
OFFSET_CHANNELS = slice(1, 3)
"""(x, y) from the cell's centre to the centroid, in pixels."""
RAY_CHANNELS = slice(3, None)
"""Logarithms of the rays over `REFERENCE_RADIUS_PX`."""
REFERENCE_RADIUS_PX = 7.0
MIN_RADIUS_PX = 2.0
MAX_RADIUS_PX = 17.0
"""The range of equal-area radii that the network is trained to find, in pixels of its input."""

FINE_WINDOW = (7, 7)
COARSE_WINDOW = (31, 31)
FINE_FLOOR = 0.1
COARSE_FLOOR = 0.02
"""Each divisor includes this fraction of the next wider standard deviation, which bounds the gain in flat regions."""


def normalise_contrast(image: PixelArray) -> FloatArray:
    """Compute the network's input: the image's z-scores in a small and in a large window, so that dim equals bright.

    Parameters
    ----------
    image
        Shape (height, width).

    Returns
    -------
    FloatArray
        Shape (2, height, width), padded with zeros to multiples of `SIDE_MULTIPLE_PX`.
    """
    values = image.astype(np.float32)
    values -= values.flat[0]
    values /= np.abs(values).max() or 1
    fine = values - cv2.blur(values, FINE_WINDOW)
    coarse = values - cv2.blur(values, COARSE_WINDOW)
    fine_sd = np.sqrt(np.abs(cv2.blur(fine * fine, FINE_WINDOW)))
    coarse_sd = np.sqrt(np.abs(cv2.blur(coarse * coarse, COARSE_WINDOW)))
    coarse_sd += COARSE_FLOOR * coarse_sd.mean() + 1e-4
    height, width = image.shape
    inputs = np.zeros((2, height + -height % SIDE_MULTIPLE_PX, width + -width % SIDE_MULTIPLE_PX), np.float32)
    inputs[0, :height, :width] = fine / (fine_sd + FINE_FLOOR * coarse_sd)
    inputs[1, :height, :width] = coarse / coarse_sd
    return inputs
