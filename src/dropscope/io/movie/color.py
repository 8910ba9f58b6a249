"""Grayscale conversion."""

import numpy as np

from dropscope.core.types import PixelArray

_RGB_SAMPLE_COUNT = 3


def convert_to_grayscale(image: PixelArray) -> PixelArray:
    """Convert colour to luminance, and a Boolean mask to 0 and 255.

    Parameters
    ----------
    image
        Shape (height, width) or (height, width, samples). Samples are gray or RGB, optionally followed by alpha.

    Returns
    -------
    PixelArray
        Shape (height, width), in native byte order.
    """
    if image.dtype == bool:
        image = image * np.uint8(255)
    if image.ndim == 2 or image.shape[2] < _RGB_SAMPLE_COUNT:
        return np.ascontiguousarray(np.atleast_3d(image)[..., 0], image.dtype.newbyteorder("="))
    if not image.size:
        return image[..., 0]
    import cv2

    is_opencv_dtype = image.dtype in (np.uint8, np.uint16, np.float32)
    grayscale = cv2.cvtColor(image if is_opencv_dtype else image.astype(np.float32), cv2.COLOR_RGB2GRAY)
    return grayscale.astype(image.dtype.newbyteorder("="), copy=False)
