"""Recovery of a truncated ND2 file, which lacks the chunk map and the image attributes that are written last."""

import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import nd2
import numpy as np

from dropscope.core.types import PixelArray

CHUNK_HEADER = struct.Struct("<IIQ")
"""Magic number, name length and data length."""
TIMESTAMP = struct.Struct("<d")
"""Milliseconds; precedes the pixels of an image chunk."""
IMAGE_CHUNK_PREFIX = b"ImageDataSeq|"

_CHUNK_MAGIC = 0x0ABECEDA
_INDEX_SIGNATURE = b"ND2 CHUNK MAP SIGNATURE 0000001!"
_PAGE_BYTES = 4096
_TRAILER_BYTES = 40
_MAX_SKIPPED_PAGES = 256
_MAX_NAME_BYTES = 256
_PIXEL_DTYPE = np.dtype("<u2")
_MAX_ASPECT_RATIO = 12
_SAMPLE_HALF_LENGTH_PX = 250_000
_LAG_OFFSET_PX = 3
_MAX_DIFFERENCE_RATIO = 0.95
_UNKNOWN_SIZE_MESSAGE = "it is truncated, and its image size cannot be estimated from the remaining data"


class _Chunk(NamedTuple):
    offset: int
    data_offset: int
    length: int


def has_index(path: Path) -> bool:
    """Test whether a file ends with the signature of its chunk map.

    Parameters
    ----------
    path
        Path of the file.
    """
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - _TRAILER_BYTES))
        return stream.read().startswith(_INDEX_SIGNATURE)


def rebuild_index(file: nd2.ND2File, path: Path) -> str:
    """Give the library a rebuilt chunk map and, if they are missing, estimated image attributes.

    Parameters
    ----------
    file
        Open file, whose reader is modified in place.
    path
        Path of the file.

    Returns
    -------
    str
        Note that tells the user what was recovered.
    """
    chunks = dict(_scan_chunks(path))
    frames = [chunk for name, chunk in chunks.items() if name.startswith(IMAGE_CHUNK_PREFIX)]
    if not frames:
        raise ValueError("it is truncated before its first complete frame")
    reader: Any = file._rdr
    reader._chunkmap = {name: (chunk.offset, chunk.length) for name, chunk in chunks.items()}
    if b"ImageAttributesLV!" in chunks:
        return "The file is truncated, and its index was rebuilt."
    planes = reader._cached_raw_metadata()["sPicturePlanes"]
    sample_count = planes["uiCompCount"]
    chunk = frames[len(frames) // 2]
    pixel_count, remainder = divmod(chunk.length - TIMESTAMP.size, _PIXEL_DTYPE.itemsize * sample_count)
    if remainder:
        raise ValueError(_UNKNOWN_SIZE_MESSAGE)
    pixels = np.memmap(path, _PIXEL_DTYPE, "r", chunk.data_offset + TIMESTAMP.size, (pixel_count, sample_count))
    width = _estimate_width(pixels)
    reader._attributes = nd2.structures.Attributes(
        bitsPerComponentInMemory=16,
        bitsPerComponentSignificant=16,
        componentCount=sample_count,
        channelCount=planes["uiCount"],
        heightPx=len(pixels) // width,
        widthPx=width,
        pixelDataType="unsigned",
        sequenceCount=len(frames),
    )
    return (
        f"The file is truncated and its image size is missing. {width} x {len(pixels) // width} px at 16 bits was "
        "estimated from the pixels: check the images."
    )


def _scan_chunks(path: Path) -> Iterator[tuple[bytes, _Chunk]]:
    """Yield each complete chunk with its name. A chunk starts after the previous one or at a later page boundary."""
    file_size = path.stat().st_size
    offset = 0
    skipped_pages = 0
    with path.open("rb") as stream:
        while offset + CHUNK_HEADER.size <= file_size and skipped_pages < _MAX_SKIPPED_PAGES:
            stream.seek(offset)
            magic, name_length, length = CHUNK_HEADER.unpack(stream.read(CHUNK_HEADER.size))
            data_offset = offset + CHUNK_HEADER.size + name_length
            if magic != _CHUNK_MAGIC or data_offset + length > file_size:
                offset = (offset // _PAGE_BYTES + 1) * _PAGE_BYTES
                skipped_pages = skipped_pages + 1
                continue
            yield (
                stream.read(min(name_length, _MAX_NAME_BYTES)).partition(b"\0")[0],
                _Chunk(offset, data_offset, length),
            )
            offset = data_offset + length
            skipped_pages = 0


def _estimate_width(pixels: PixelArray) -> int:
    """Estimate the width of a flattened image as the lag with the smallest mean absolute difference."""
    pixel_count = len(pixels)
    square_side = math.sqrt(pixel_count)
    max_scale = math.sqrt(_MAX_ASPECT_RATIO)
    widths = [
        width
        for width in range(int(square_side / max_scale) + 2, int(square_side * max_scale))
        if pixel_count % width == 0
    ]
    sample = pixels[
        max(0, pixel_count // 2 - _SAMPLE_HALF_LENGTH_PX) : pixel_count // 2 + _SAMPLE_HALF_LENGTH_PX
    ].astype(np.float32)
    # In 16-bit pixels the low byte changes much faster than the high one.
    high_byte_change, low_byte_change = (np.abs(np.diff(byte, axis=0)).mean() for byte in divmod(sample, 256))
    if not widths or not 2 * high_byte_change < low_byte_change:
        raise ValueError(_UNKNOWN_SIZE_MESSAGE)

    def compute_mean_difference(lag: int) -> float:
        return float(np.abs(sample[lag:] - sample[:-lag]).mean())

    best_width = min(widths, key=compute_mean_difference)
    # The true width is a clear minimum, both among nearby lags and among the other candidate widths.
    competing_lags = [
        best_width - _LAG_OFFSET_PX,
        best_width + _LAG_OFFSET_PX,
        *(width for width in widths if width != best_width),
    ]
    if compute_mean_difference(best_width) > _MAX_DIFFERENCE_RATIO * min(map(compute_mean_difference, competing_lags)):
        raise ValueError(_UNKNOWN_SIZE_MESSAGE)
    return best_width
