"""Reading of uncompressed pixels at a known file offset."""

from pathlib import Path
from typing import Any

import numpy as np

from dropscope.core.types import PixelArray
from dropscope.io.movie.source import Region

BAND_BYTES = 1 << 24


def read_raw(
    path: Path,
    offset: int,
    shape: tuple[int, int, int],
    dtype: np.dtype[Any],
    region: Region,
    samples: slice = slice(None),
    row_bytes: int | None = None,
) -> PixelArray:
    """Copy a region of an uncompressed image from a file.

    Mapped pages count towards resident memory, so the file is mapped one band of rows at a time.

    Parameters
    ----------
    path
        Path of the file.
    offset
        Byte offset of the first pixel.
    shape
        Height, width and samples per pixel of the stored image.
    dtype
        Stored pixel type, including its byte order.
    region
        Row and column slices, in pixels.
    samples
        Samples to copy from each pixel.
    row_bytes
        Row stride in bytes. None means that rows have no padding.

    Returns
    -------
    PixelArray
        Shape (rows, columns, samples), in native byte order.
    """
    height, width, sample_count = shape
    pixel_stride = sample_count * dtype.itemsize
    row_stride = row_bytes or width * pixel_stride
    strides = (row_stride, pixel_stride, dtype.itemsize)
    rows = range(height)[region[0]]
    image = np.empty(
        (len(rows), len(range(width)[region[1]]), len(range(sample_count)[samples])), dtype.newbyteorder("=")
    )
    band_height = max(1, BAND_BYTES // row_stride)
    with path.open("rb") as file:
        if image.nbytes == len(rows) * row_stride and dtype.isnative:
            file.seek(offset + rows.start * row_stride)
            if file.readinto(image.data) < image.nbytes:
                raise ValueError("it was truncated after it was opened")
            return image
        for start in range(0, len(rows), band_height):
            band = image[start : start + band_height]
            byte_count = (len(band) - 1) * row_stride + width * pixel_stride
            mapped = np.memmap(file, np.uint8, "r", offset + rows[start] * row_stride, byte_count)
            band[:] = np.ndarray((len(band), width, sample_count), dtype, mapped, strides=strides)[
                :, region[1], samples
            ]
    return image
