"""Reader of PNG, JPEG, BMP and other single-image formats."""

from functools import cache
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image

from dropscope.core.types import PixelArray
from dropscope.io.movie.color import convert_to_grayscale
from dropscope.io.movie.source import MAX_PIXELS, Source

# Pillow's own limit is below the size of a stitched chamber.
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, MAX_PIXELS)

_HIGH_DEPTH_DTYPES = {"I;16": "u2", "I;16B": "u2", "I;16L": "u2", "I": "i4", "F": "f4"}
_MAX_PNG_PIXELS_PER_BYTE = 8 * 1032
"""Eight 1-bit pixels per byte, at the maximum compression ratio of Deflate."""


def open_image(path: Path) -> Source:
    """Open an image file. Its pixels are decoded on the first read.

    Parameters
    ----------
    path
        Path of the file.
    """
    with Image.open(path) as image:
        format_name = str(image.format)
        (width, height) = image.size
        mode = image.mode
        # Pillow would keep only the top 8 bits of these.
        is_16_bit_color = format_name == "PNG" and mode not in _HIGH_DEPTH_DTYPES and ";16" in str(image.tile[0].args)
    if format_name == "PNG" and height * width > _MAX_PNG_PIXELS_PER_BYTE * path.stat().st_size:
        raise ValueError(f"it claims {width:,} x {height:,} px, far more than a file of its size can hold")

    @cache
    def decode_pixels() -> PixelArray:
        if is_16_bit_color:
            return convert_to_grayscale(imagecodecs.png_decode(path.read_bytes()))
        with Image.open(path) as image:
            return convert_to_grayscale(np.asarray(image if mode in _HIGH_DEPTH_DTYPES else image.convert("L")))

    return Source(
        format=format_name,
        height=height,
        width=width,
        dtype=np.dtype("u2" if is_16_bit_color else _HIGH_DEPTH_DTYPES.get(mode, "u1")),
        read=lambda index, region: decode_pixels()[region].copy(),
        get_image_name=lambda position, frame: path.name,
    )
