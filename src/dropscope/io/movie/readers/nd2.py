"""Reader of Nikon ND2.

The nd2 library parses the metadata. Pixels are read directly from the image chunks, because the library memory-maps the
whole file, which stays resident, and returns zeros for frames that were never acquired.
"""

import math
import zlib
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import nd2
import numpy as np

from dropscope.core.types import PixelArray
from dropscope.io.movie.axes import get_flat_index, get_source_sizes
from dropscope.io.movie.readers.nd2_recovery import (
    CHUNK_HEADER,
    IMAGE_CHUNK_PREFIX,
    TIMESTAMP,
    has_index,
    rebuild_index,
)
from dropscope.io.movie.readers.raw import read_raw
from dropscope.io.movie.source import Index, Region, Source
from dropscope.io.units import MILLISECONDS_PER_SECOND

_UNIX_EPOCH_JULIAN_DAY = 2_440_587.5
_MAX_DAYS = 100_000
_TRANSMITTED_MODALITIES = {"brightfield", "phaseContrast", "diContrast", "transmitDetector"}


class _ImageChunk(NamedTuple):
    """Location and timestamp of the pixels of one image, whose channels are interleaved."""

    offset: int
    length: int
    time_s: float


def open_nd2(path: Path) -> Source:
    """Open an ND2 file, rebuilding its chunk map if it is truncated.

    Parameters
    ----------
    path
        Path of the file.
    """
    with nd2.ND2File(path) as file:
        notes = [] if file.is_legacy or has_index(path) else [rebuild_index(file, path)]
        attributes = file.attributes
        channels = file.metadata.channels or []
        size_x, size_y, size_z = file.voxel_size()
        pixels = _LegacyPixelReader(path, file) if file.is_legacy else _PixelReader(path, file)
        axes, shape = _get_loop_axes(file, max(pixels.frames, default=0) + 1)
        is_x_calibrated, _, is_z_calibrated = channels[0].volume.axesCalibrated if channels else (False,) * 3
        channel_count = (attributes.channelCount or 1) if file.is_rgb else attributes.componentCount
        sample_count = attributes.componentCount // channel_count
        start_time = None if file.is_legacy else _read_start_time(file)
        points = [point for loop in file.experiment if loop.type == "XYPosLoop" for point in loop.parameters.points]

    def read(index: Index, region: Region) -> PixelArray:
        samples = slice(index.channel * sample_count, (index.channel + 1) * sample_count)
        # Colour is stored blue first.
        return pixels.read(get_flat_index(axes, shape, index), region, samples)[..., 2::-1]

    def get_times_s(position: int) -> list[float]:
        return [
            pixels.get_time_s(get_flat_index(axes, shape, Index(position, frame)))
            for frame in range(min(source.frames, len(pixels.frames)))
        ]

    source = Source(
        format="ND2",
        **get_source_sizes(axes + "CYX", [*shape, channel_count, attributes.heightPx, attributes.widthPx or 0]),
        dtype=pixels.dtype,
        read=read,
        has_image=lambda index: get_flat_index(axes, shape, index) in pixels.frames,
        times_s=get_times_s,
        start_time=start_time,
        written_frames=max(pixels.frames, default=0) + 1,
        position_names=[point.name or "" for point in points],
        channel_names=[channel.channel.name for channel in channels],
        transmitted=[
            index
            for index, channel in enumerate(channels[:channel_count])
            if _TRANSMITTED_MODALITIES & set(channel.microscope.modalityFlags)
        ],
        bits=attributes.bitsPerComponentSignificant,
        pixel_size_um=size_x if is_x_calibrated else None,
        pixel_height_um=size_y if is_x_calibrated else None,
        plane_spacing_um=size_z if is_z_calibrated else None,
        notes=notes,
    )
    return source


def _read_start_time(file: nd2.ND2File) -> datetime | None:
    """Read the start of the acquisition, which is stored as a Julian day in UTC, or as less than 1 if unknown."""
    reader: Any = file._rdr
    days = reader._cached_raw_metadata().get("dTimeAbsolute", 0) - _UNIX_EPOCH_JULIAN_DAY
    return datetime.fromtimestamp(0, UTC) + timedelta(days) if 0 < days < _MAX_DAYS else None


def _get_loop_axes(file: nd2.ND2File, written_count: int) -> tuple[str, list[int]]:
    """Get the letters and sizes of the acquisition loops, outermost first."""
    loops = {axis: size for axis, size in file.sizes.items() if axis not in "CYXS"}
    if "U" in loops and (unused_axis := next((axis for axis in "TPZ" if axis not in loops), None)):
        loops = {axis.replace("U", unused_axis): size for axis, size in loops.items()}
    # A time loop with no planned end has no stored length after a crash.
    planned_count = math.prod(loops.values())
    is_time_outermost = "T" not in loops or next(iter(loops)) == "T"
    if written_count > planned_count and is_time_outermost:
        frames = math.ceil(written_count * loops.pop("T", 1) / planned_count)
        loops = {"T": frames, **loops}
    return "".join(loops), list(loops.values())


class _PixelReader:
    def __init__(self, path: Path, file: nd2.ND2File) -> None:
        attributes = file.attributes
        if attributes.compressionType == "lossy":
            raise ValueError("it was saved with lossy compression. Save it again without compression, or as OME-TIFF")
        self.path = path
        self.dtype = file.dtype
        self.compressed = attributes.compressionType == "lossless"
        self.shape = (attributes.heightPx, attributes.widthPx or 0, attributes.componentCount)
        self.row_bytes = max(attributes.widthBytes or 0, self.shape[1] * self.shape[2] * self.dtype.itemsize)
        self.frames: dict[int, _ImageChunk] = {}
        self._decompress_cached = lru_cache(1)(self._decompress)
        min_pixel_bytes = 1 if self.compressed else self.row_bytes * attributes.heightPx
        file_size = path.stat().st_size
        reader: Any = file._rdr
        with path.open("rb", buffering=0) as stream:
            for name, (start, _) in reader.chunkmap.items():
                if name.startswith(IMAGE_CHUNK_PREFIX) and start + CHUNK_HEADER.size <= file_size:
                    stream.seek(start)
                    _, name_length, length = CHUNK_HEADER.unpack(stream.read(CHUNK_HEADER.size))
                    data_offset = stream.seek(name_length, 1)
                    if min_pixel_bytes + TIMESTAMP.size <= length <= file_size - data_offset:
                        (time_ms,) = TIMESTAMP.unpack(stream.read(TIMESTAMP.size))
                        sequence_index = int(name.removeprefix(IMAGE_CHUNK_PREFIX).removesuffix(b"!"))
                        self.frames[sequence_index] = _ImageChunk(
                            data_offset + TIMESTAMP.size, length - TIMESTAMP.size, time_ms / MILLISECONDS_PER_SECOND
                        )

    def get_time_s(self, sequence_index: int) -> float:
        return self.frames[sequence_index].time_s if sequence_index in self.frames else np.nan

    def read(self, sequence_index: int, region: Region, samples: slice) -> PixelArray:
        if self.compressed:
            return self._decompress_cached(sequence_index)[*region, samples].copy()
        return read_raw(
            self.path, self.frames[sequence_index].offset, self.shape, self.dtype, region, samples, self.row_bytes
        )

    def _decompress(self, sequence_index: int) -> PixelArray:
        frame = self.frames[sequence_index]
        item_size = self.dtype.itemsize
        compressed = np.memmap(self.path, np.uint8, "r", frame.offset, frame.length)
        data = zlib.decompressobj().decompress(compressed.data, self.row_bytes * self.shape[0])
        return np.ndarray(self.shape, self.dtype, data, strides=(self.row_bytes, self.shape[2] * item_size, item_size))


class _LegacyPixelReader:
    """Reader of the JPEG 2000 files from before 2012, which the library decodes."""

    def __init__(self, path: Path, file: nd2.ND2File) -> None:
        self.path = path
        self.dtype = file.dtype
        self.frames = range(file.attributes.sequenceCount)

    def get_time_s(self, sequence_index: int) -> float:
        return np.nan

    def read(self, sequence_index: int, region: Region, samples: slice) -> PixelArray:
        with nd2.ND2File(self.path) as file:
            image = file._rdr.read_frame(sequence_index)
        return image.reshape(*image.shape[:2], -1)[*region, samples].copy()
