"""Reader of NDTiff, the format of Pycro-Manager and Micro-Magellan, through its index file."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tifffile import read_ndtiff_index

from dropscope.core.types import PixelArray
from dropscope.io.movie.availability import map_planes
from dropscope.io.movie.axes import get_source_sizes
from dropscope.io.movie.readers.raw import read_raw
from dropscope.io.movie.source import Index, Region, Source
from dropscope.io.units import MILLISECONDS_PER_SECOND

INDEX_NAME = "NDTiff.index"

_BITS_BY_PIXEL_TYPE = {0: 8, 1: 16, 2: 8, 3: 10, 4: 12, 5: 14, 6: 11}
_RGB_PIXEL_TYPE = 2
_AXIS_NAMES = ("time", "z", "channel")


class _Entry(NamedTuple):
    """One image of the index."""

    axes: dict[str, Any]
    filename: str
    offset: int
    width: int
    height: int
    pixel_type: int
    compression: int
    metadata_offset: int
    metadata_length: int
    metadata_compression: int


def open_ndtiff(directory: Path) -> Source:
    """Open a data set. Every axis other than time, z and channel is a position.

    Parameters
    ----------
    directory
        Directory of the index and the TIFF files.
    """
    entries = [_Entry(*row) for row in read_ndtiff_index(directory / INDEX_NAME)]
    paths = {name: directory / Path(name).name for name in dict.fromkeys(entry.filename for entry in entries)}
    file_sizes = {name: path.stat().st_size for name, path in paths.items() if path.is_file()}
    if not entries or any(entry.compression or entry.pixel_type not in _BITS_BY_PIXEL_TYPE for entry in entries):
        raise ValueError(f"its {INDEX_NAME} lists no image, or pixels of an unknown type")
    position_axes = sorted({axis for entry in entries for axis in entry.axes} - set(_AXIS_NAMES))
    labels = [
        (tuple(entry.axes.get(axis) for axis in position_axes), *(entry.axes.get(axis, 0) for axis in _AXIS_NAMES))
        for entry in entries
    ]
    positions, times, planes, channels = (list(dict.fromkeys(axis)) for axis in zip(*labels, strict=True))
    levels = [positions, sorted(times), sorted(planes), channels]
    ranks = [{level: rank for rank, level in enumerate(axis)} for axis in levels]
    images = {
        Index(*(rank[level] for rank, level in zip(ranks, label, strict=True))): entry
        for label, entry in zip(labels, entries, strict=True)
        if entry.metadata_offset + entry.metadata_length <= file_sizes.get(entry.filename, 0)
    }
    stored_planes = map_planes(images, len(planes))
    first_entries = {index[:2]: entry for index, entry in reversed(images.items())}
    bits = _BITS_BY_PIXEL_TYPE[entries[0].pixel_type]
    dtype = np.dtype("<u2" if bits > 8 else "u1")

    def get_entry(index: Index) -> _Entry | None:
        return images.get(index._replace(plane=stored_planes.get((index.channel, index.plane), index.plane)))

    def read(index: Index, region: Region) -> PixelArray:
        entry = get_entry(index)
        assert entry is not None, "Movie reads only images for which has_image is true"
        shape = (entry.height, entry.width, 3 if entry.pixel_type == _RGB_PIXEL_TYPE else 1)
        return read_raw(paths[entry.filename], entry.offset, shape, dtype, region)

    def read_time_s(entry: _Entry | None) -> float:
        if entry is None:
            return np.nan
        with paths[entry.filename].open("rb") as file:
            file.seek(entry.metadata_offset)
            metadata = json.loads(file.read(entry.metadata_length).rstrip(b"\0").decode(errors="replace"))
        return float(metadata.get("ElapsedTime-ms", "nan")) / MILLISECONDS_PER_SECOND

    return Source(
        format="NDTiff",
        **get_source_sizes("PTZCYX", [*map(len, levels), entries[0].height, entries[0].width]),
        dtype=dtype,
        read=read,
        has_image=lambda index: get_entry(index) is not None,
        times_s=lambda position: [read_time_s(first_entries.get((position, frame))) for frame in range(len(times))],
        channel_names=[channel if isinstance(channel, str) else None for channel in channels],
        position_names=[" ".join(value for value in position if isinstance(value, str)) for position in positions],
        bits=bits,
        files=[paths[name] for name in file_sizes],
    )
