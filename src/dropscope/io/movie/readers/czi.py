"""Reader of Zeiss CZI. Scenes are positions, and the tiles of a scene are stitched by their coordinates."""

import logging
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from threading import Lock
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from czifile import CziDirectoryEntryDV, CziFile, CziSubBlockSegmentData

from dropscope.core.types import FloatArray, PixelArray
from dropscope.io.movie.availability import map_planes
from dropscope.io.movie.axes import get_source_sizes
from dropscope.io.movie.clocks import parse_date
from dropscope.io.movie.readers.raw import read_raw
from dropscope.io.movie.source import Index, Region, Source, check_size
from dropscope.io.units import convert_to_micrometres

type Tile = CziDirectoryEntryDV

_IMAGE = "Metadata/Information/Image"
_MOVIE_AXES = "TZCYXS"
_READ_ERRORS = (ValueError, OSError, struct.error, ParseError)
"""What the library raises for a segment that truncation has removed."""

# czifile logs each missing segment. Here the movie's notes say what is lost.
logging.getLogger("czifile").addHandler(logging.NullHandler())


def open_czi(path: Path) -> Source:
    """Open a CZI file.

    Parameters
    ----------
    path
        Path of the file.
    """
    file = CziFile(path)
    try:
        return _build_source(_TileReader(file, path), _read_metadata(file), _read_timestamps(file))
    except Exception:
        file.close()
        raise


class _TileReader:
    """The full-resolution tiles of a file, by position, frame, plane and channel."""

    def __init__(self, file: CziFile, path: Path) -> None:
        self.file = file
        self.path = path
        self.lock = Lock()
        all_tiles = list(file.filtered_subblock_directory)
        if not all_tiles:
            raise ValueError("it holds no image")
        if any(tile.is_pyramid for tile in all_tiles):
            raise ValueError("its images are stored at another size than they state. Export it as OME-TIFF")
        first_view = min(map(_get_other_coordinates, all_tiles))
        tiles = [tile for tile in all_tiles if _get_other_coordinates(tile) == first_view]
        self.has_other_axes = len(tiles) < len(all_tiles)
        self.dtype = tiles[0].dtype
        self.scenes = sorted({tile.scene_index for tile in tiles})
        self.origin = {axis: min(_get_span(tile, axis).start for tile in tiles) for axis in "TZ"}
        self.channels = sorted({channel for tile in tiles for channel in _get_span(tile, "C")})
        frames, planes = (max(_get_span(tile, axis).stop for tile in tiles) - self.origin[axis] for axis in "TZ")
        self.shape = Index(len(self.scenes), frames, planes, len(self.channels))
        check_size(1, 1, *self.shape)

        self.tiles: dict[Index, list[Tile]] = defaultdict(list)
        tiles_by_position = defaultdict(list)
        positions = {scene: position for position, scene in enumerate(self.scenes)}
        end = self._find_data_end(tiles)
        for tile in tiles:
            tiles_by_position[positions[tile.scene_index]].append(tile)
            if tile.file_position < end:
                for index in self._list_indices(tile, positions[tile.scene_index]):
                    self.tiles[index].append(tile)
        self.bounds = {position: _get_bounds(scene_tiles) for position, scene_tiles in tiles_by_position.items()}
        self.stored_planes = map_planes(self.tiles, self.shape.plane)
        self.tile_counts = [1] * len(self.scenes)
        for index, image_tiles in self.tiles.items():
            self.tile_counts[index.position] = max(self.tile_counts[index.position], len(image_tiles))

    def has_image(self, index: Index) -> bool:
        """Test whether an image has as many tiles as any other of its scene."""
        return len(self.tiles.get(self._get_stored_index(index), ())) >= self.tile_counts[index.position]

    def read(self, index: Index, region: Region) -> PixelArray:
        index = self._get_stored_index(index)
        rows, columns = (span[part] for span, part in zip(self.bounds[index.position], region, strict=True))
        tiles = self.tiles[index]
        image = np.zeros((len(rows), len(columns), tiles[0].shape[-1]), tiles[0].dtype)
        for tile in tiles:
            tile_rows, target_rows = _get_overlap(_get_span(tile, "Y"), rows)
            tile_columns, target_columns = _get_overlap(_get_span(tile, "X"), columns)
            if (target := image[target_rows, target_columns]).size:
                target[:] = self._read_tile(tile, index, (tile_rows, tile_columns))
        return image

    def _read_tile(self, tile: Tile, index: Index, region: Region) -> PixelArray:
        shape = (len(_get_span(tile, "Y")), len(_get_span(tile, "X")), tile.shape[-1])
        with self.lock:
            segment = tile.read_segment_data(self.file)
            if not isinstance(segment, CziSubBlockSegmentData):
                raise ValueError("one of its tiles has been deleted")
            if tile.compression or tile.shape[-3:] != shape or tile.stored_size != np.prod(shape):
                coordinates = {"T": index.frame + self.origin["T"], "Z": index.plane + self.origin["Z"]}
                coordinates["C"] = self.channels[index.channel]
                key: dict[str, int | slice] = dict(zip("YXS", [*region, slice(None)], strict=True))
                key |= {axis: value - _get_span(tile, axis).start for axis, value in coordinates.items()}
                return segment.data()[tuple(key.get(axis, 0) for axis in tile.dims)]
        # The library returns RGB, but colour is stored blue first.
        pixels = read_raw(self.path, segment.data_offset, shape, tile.dtype, region)
        return pixels[..., [2, 1, 0, 3][: shape[2]]] if shape[2] > 1 else pixels

    def _get_stored_index(self, index: Index) -> Index:
        return index._replace(plane=self.stored_planes.get((index.channel, index.plane), index.plane))

    def _list_indices(self, tile: Tile, position: int) -> Iterator[Index]:
        for time, z, channel in product(*(_get_span(tile, axis) for axis in "TZC")):
            yield Index(position, time - self.origin["T"], z - self.origin["Z"], self.channels.index(channel))

    def _find_data_end(self, tiles: Sequence[Tile]) -> int:
        """Find the offset before which every tile is complete. Truncation can cut only the last tile in the file."""
        size = self.path.stat().st_size
        if not (started := [tile for tile in tiles if tile.file_position < size]):
            return 0
        last = max(started, key=lambda tile: tile.file_position)
        with suppress(*_READ_ERRORS):
            segment = last.read_segment_data(self.file)
            if isinstance(segment, CziSubBlockSegmentData) and segment.data_offset + segment.data_size <= size:
                return size
        return last.file_position


def _build_source(reader: _TileReader, root: Element | None, timestamps: FloatArray) -> Source:
    notes = ["Only the first step of its phase, illumination or view axis is read."] if reader.has_other_axes else []
    if root is None:
        root = Element("lost")
        notes.append("The file is truncated, and has lost its channel names and pixel size.")
    channels = root.findall(f"{_IMAGE}/Dimensions/Channels/Channel")
    if len(channels) > reader.channels[-1]:
        channels = [channels[channel] for channel in reader.channels]
    del channels[len(reader.channels) :]
    scenes = {int(scene.get("Index", -1)): scene for scene in root.iterfind(f"{_IMAGE}/Dimensions/S/Scenes/Scene")}
    frame_count = reader.shape.frame
    declared_frame_count = int(root.findtext(f"{_IMAGE}/SizeT") or 1) - reader.origin["T"]
    if len(timestamps) < frame_count:
        interval_s = float(root.findtext(f"{_IMAGE}/Dimensions/T/Positions/Interval/Increment") or 0)
        timestamps = np.arange(frame_count) * interval_s

    def get_spacing_um(axis: str) -> float | None:
        return convert_to_micrometres(root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value"), "m")

    shape = reader.shape._replace(frame=max(frame_count, declared_frame_count))
    return Source(
        format="CZI",
        **get_source_sizes("PTZCYX", [*shape, *map(len, reader.bounds[0])]),
        written_frames=frame_count,
        dtype=reader.dtype,
        read=reader.read,
        has_image=reader.has_image,
        times_s=lambda position: timestamps - timestamps[0],
        start_time=parse_date(root.findtext(f"{_IMAGE}/AcquisitionDateAndTime")),
        close=reader.file.close,
        channel_names=[channel.get("Name") for channel in channels],
        transmitted=[
            index for index, channel in enumerate(channels) if channel.findtext("IlluminationType") == "Transmitted"
        ],
        position_names=[_get_scene_name(scenes[scene]) for scene in reader.scenes if scene in scenes],
        bits=int(root.findtext(f"{_IMAGE}/ComponentBitCount") or 0),
        pixel_size_um=get_spacing_um("X"),
        pixel_height_um=get_spacing_um("Y"),
        plane_spacing_um=get_spacing_um("Z"),
        notes=notes,
    )


def _read_metadata(file: CziFile) -> Element | None:
    with suppress(*_READ_ERRORS):
        return file.xml_element
    return None


def _read_timestamps(file: CziFile) -> FloatArray:
    """Read the time of each frame in seconds; return an empty array if the file has no timestamps."""
    with suppress(*_READ_ERRORS):
        if (timestamps := file.timestamps) is not None:
            return timestamps
    return np.empty(0)


def _get_scene_name(scene: Element) -> str:
    """Join the well, which is the name of the scene's shape, and the scene's own name."""
    names = [element.get("Name", "") for element in (*scene.iterfind("Shape"), scene)]
    return " ".join(dict.fromkeys(filter(None, names)))


def _get_span(tile: Tile, axis: str) -> range:
    if axis not in tile.dims:
        return range(1)
    index = tile.dims.index(axis)
    return range(tile.start[index], tile.stop[index])


def _get_other_coordinates(tile: Tile) -> list[int]:
    return [start for axis, start in sorted(zip(tile.dims, tile.start, strict=True)) if axis not in _MOVIE_AXES]


def _get_bounds(tiles: Sequence[Tile]) -> tuple[range, range]:
    """Get the rows and the columns that a scene's tiles cover."""
    rows, columns = (
        range(min(_get_span(tile, axis).start for tile in tiles), max(_get_span(tile, axis).stop for tile in tiles))
        for axis in "YX"
    )
    check_size(len(rows), len(columns))
    return rows, columns


def _get_overlap(first: range, second: range) -> tuple[slice, slice]:
    """Intersect two ranges; return the slice of each."""
    low = max(first.start, second.start)
    high = max(min(first.stop, second.stop), low)
    return slice(low - first.start, high - first.start), slice(low - second.start, high - second.start)
