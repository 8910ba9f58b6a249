"""Image pyramids, with which a circle of any radius is sampled at the same cost, and range compression."""

import cv2
import numpy as np

from dropscope.core.types import FloatArray, IntArray, PixelArray
from dropscope.imaging.crops import to_kernel_array

MIN_SIDE_PX = 8
LOG_OFFSET_DIVISOR = 6
"""The offset that is added before the logarithm is the range from the black level to the median, divided by this."""


class Pyramid:
    """An image and its successive 2 x 2 averages, in its own pixel type. They add a third to its memory.

    Parameters
    ----------
    image
        Shape (height, width). Pixels that are not finite are replaced by the mean of the others.

    Attributes
    ----------
    levels
        Level k has pixels 2**k times as wide as those of level 0, the image.
    """

    def __init__(self, image: PixelArray) -> None:
        image = to_kernel_array(image)
        if image.dtype.kind == "f" and not np.isfinite(image.sum()):
            is_finite = np.isfinite(image)
            image = to_kernel_array(np.where(is_finite, image, image[is_finite].mean() if is_finite.any() else 0))
        self.levels = [image]
        while min(image.shape) >= 2 * MIN_SIDE_PX:
            even_sized = image[: image.shape[0] // 2 * 2, : image.shape[1] // 2 * 2]
            image = to_kernel_array(cv2.resize(even_sized, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
            self.levels.append(image)

    def select_level(self, spacing_px: FloatArray | float) -> IntArray:
        """Select the coarsest level whose pixels are no wider than a sample spacing.

        Parameters
        ----------
        spacing_px
            Spacing in pixels of level 0: one number, or an array of any shape.
        """
        return np.clip(np.floor(np.log2(spacing_px)), 0, len(self.levels) - 1).astype(int)

    def downsample(self, scale: float) -> PixelArray:
        """Resample the image at any scale, from the nearest finer level.

        Parameters
        ----------
        scale
            Width of an output pixel, in pixels of level 0.
        """
        level = int(self.select_level(scale))
        return cv2.resize(self.levels[level], None, fx=2**level / scale, fy=2**level / scale)


def compress_dynamic_range(image: PixelArray) -> FloatArray:
    """Take the logarithm of the intensity above the black level, so that bright spots do not mask dim edges.

    Parameters
    ----------
    image
        Shape (height, width). Its first percentile is taken as the black level.
    """
    black_level, median = np.nanpercentile(to_kernel_array(image[::4, ::4]), [1, 50]).astype(np.float32)
    flat_image_offset = np.float32(1 if median == black_level else 0)
    intensity = np.maximum(image, black_level, dtype=np.float32)
    intensity += (median - black_level) / LOG_OFFSET_DIVISOR - black_level + flat_image_offset
    return np.log(intensity, out=intensity)
