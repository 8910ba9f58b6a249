"""A movie whose images are stored in many files."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from dropscope.core.checksums import compute_modification_stamp
from dropscope.core.errors import describe_error
from dropscope.core.types import FloatArray, PixelArray
from dropscope.io.movie.availability import map_planes
from dropscope.io.movie.clocks import FileClock, align_file_clocks, get_file_clock
from dropscope.io.movie.filenames.grid import FileGrid, arrange_files
from dropscope.io.movie.filenames.parts import Role, extract_parts
from dropscope.io.movie.filenames.patterns import remove_extension
from dropscope.io.movie.readers.registry import open_file
from dropscope.io.movie.source import Index, Region, Source, is_same_length, match_channels

MAX_UNNAMED_CHANNELS = 8
MAX_COMPARED_FILES = 200
"""Number of files, evenly spaced, whose pixel sizes are compared on opening."""

_CACHED_IMAGE_COUNT = 2
_CACHED_MOVIE_COUNT = 16
_CACHED_CLOCK_COUNT = 100_000


def open_sequence(
    files: list[Path], root: Path, pattern: re.Pattern[str] | None, stills: bool, has_user_pattern: bool
) -> Source:
    """Open a set of files as one movie.

    Parameters
    ----------
    files
        Paths in natural order.
    root
        Directory to which the names are relative.
    pattern
        Matches every name, if given.
    stills
        Whether the images are unrelated, so that their names need not form a grid.
    has_user_pattern
        Whether the user gave the pattern, which allows each position to be a movie of its own.
    """
    first = open_member(files[0])
    if set(files) <= set(first.files):
        return first
    first.close()
    names = [file.relative_to(root).as_posix() for file in files]
    inner_sizes: dict[Role, int] = {"plane": first.planes, "channel": first.channels}
    inner_roles = [role for role, size in inner_sizes.items() if size > 1]
    parts = extract_parts(list(map(remove_extension, names)), pattern, inner_roles)
    roles = {part.role for part in parts}
    page_axis = _infer_page_axis(first, roles)
    is_movie = first.frames > 1 and page_axis == "frame"
    if not is_movie or has_user_pattern or "channel" in roles:
        grid = arrange_files(parts, len(files), stills)
        if not is_movie or not any(index.frame for index in grid.indices):
            return _ImageSequence(files, names, grid, page_axis).build_source()
    raise ValueError(f"it holds {len(files)} files, and {files[0].name} is a movie by itself. Name one file")


def open_member(path: Path, page_axis: str = "frame") -> Source:
    """Open one file of a sequence, and name it in any error.

    Parameters
    ----------
    path
        Path of the file.
    page_axis
        The axis of unlabelled pages: "frame", "plane" or "channel".
    """
    try:
        source = open_file(path)
    except Exception as error:
        raise ValueError(f"{path.name}: {describe_error(error)}") from error
    if page_axis == "frame" or not source.time_axis_inferred or (page_axis == "channel" and source.channels > 1):
        return source

    def locate_page(index: Index) -> Index:
        return index._replace(frame=getattr(index, page_axis), **{page_axis: 0})

    return replace(
        source,
        frames=1,
        planes=source.frames if page_axis == "plane" else 1,
        channels=source.frames if page_axis == "channel" else source.channels,
        read=lambda index, region: source.read(locate_page(index), region),
        has_image=lambda index: source.has_image(locate_page(index)),
    )


@lru_cache(_CACHED_CLOCK_COUNT)
def _read_clock(path: Path, position: int, _modification_stamp: str) -> FileClock | None:
    """Read a file's time once, since an acquisition is opened again after each frame."""
    source = open_member(path)
    try:
        return get_file_clock(source, position)
    finally:
        source.close()


def _infer_page_axis(first: Source, roles: set[Role]) -> str:
    """Choose an axis for unlabelled pages that the file names do not have."""
    if not first.time_axis_inferred:
        return "frame"
    if "channel" in roles or first.channels > 1:
        return "plane" if "frame" in roles else "frame"
    return "channel" if first.frames <= MAX_UNNAMED_CHANNELS else "frame"


class _ImageSequence:
    """A grid of files. Each axis runs across the files, within each file, or both."""

    def __init__(self, files: list[Path], names: list[str], grid: FileGrid, page_axis: str) -> None:
        self.files = files
        self.names = names
        self.grid = grid
        self.first = first = open_member(files[0], page_axis)
        first.close()
        self.file_shape = Index(first.positions, first.frames, first.planes, first.channels)
        self.grid_shape = Index(*(max(axis) + 1 for axis in zip(*grid.indices, strict=True)))
        self.file_indices = {index: file_index for file_index, index in enumerate(grid.indices)}
        self.stored_planes = map_planes(grid.indices, self.grid_shape.plane)
        cache_size = _CACHED_MOVIE_COUNT if first.frames > 1 else _CACHED_IMAGE_COUNT
        self.open_member = lru_cache(cache_size)(partial(open_member, page_axis=page_axis))
        self.get_times_s = lru_cache(None)(self._read_times_s)

    def build_source(self) -> Source:
        first = self.first
        positions, frames, planes, channels = map(math.prod, zip(self.grid_shape, self.file_shape, strict=True))
        source = replace(
            first,
            format=f"{len(self.files):,} {first.format} files",
            positions=positions,
            frames=frames,
            planes=planes,
            channels=channels,
            written_frames=None,
            read=self.read,
            has_image=self.has_image,
            times_s=self.get_times_s,
            close=self.open_member.cache_clear,
            files=self.files,
            position_names=self._name_positions(),
            get_image_name=self.get_image_name if first.frames == 1 else None,
            notes=[*first.notes, *self.grid.notes],
        )
        if self.grid_shape.channel > 1:
            self._name_channels(source)
        if first.pixel_size_um and (name := self._find_other_pixel_size()):
            source.pixel_size_um = source.pixel_height_um = None
            source.notes.append(f"{self.names[0]} and {name} differ in pixel size, so it is treated as unknown.")
        return source

    def read(self, index: Index, region: Region) -> PixelArray:
        file_index, local_index = self._split_index(index)
        assert file_index is not None, "Movie reads only images for which has_image is true"
        member = self.open_member(self.files[file_index])
        try:
            channels = match_channels(self.first, member)
            is_same_layout = member.planes == self.first.planes and (member.frames > 1) == (self.first.frames > 1)
            if channels is None or not is_same_layout:
                raise ValueError(f"it differs in its pages or channels from {self.names[0]}")
            local_index = local_index._replace(channel=channels[local_index.channel])
            if not member.has_image(local_index):
                raise ValueError("it is truncated")
            return member.read(local_index, region)
        except Exception as error:
            raise ValueError(f"{self.names[file_index]}: {describe_error(error)}") from error

    def has_image(self, index: Index) -> bool:
        """Test whether an image exists. Of single images only the last is read: an abort can truncate no other."""
        file_index, local_index = self._split_index(index)
        if file_index is None:
            return False
        if self.first.frames > 1:
            member = self.open_member(self.files[file_index])
            return local_index.frame < member.frames and member.has_image(local_index)
        if 0 < index.frame == self.grid_shape.frame - 1:
            try:
                self.read(index, (slice(1), slice(1)))
            except ValueError:
                return False
        return True

    def get_image_name(self, position: int, frame: int) -> str:
        file_index = self._find_file(position, frame)
        return "" if file_index is None else self.names[file_index]

    def _read_times_s(self, position: int) -> Sequence[float] | FloatArray:
        """Get the times from the files' metadata or, failing that, from their names."""
        local_position = position % self.file_shape.position
        file_indices = [self._find_file(position, frame) for frame in range(self.grid_shape.frame)]
        if self.first.frames > 1:
            return (
                () if file_indices[0] is None else self.open_member(self.files[file_indices[0]]).times_s(local_position)
            )
        frames = [frame for frame, file_index in enumerate(file_indices) if file_index is not None]
        stored_indices = [file_index for file_index in file_indices if file_index is not None]
        clocks = []
        if get_file_clock(self.first, 0):
            # A truncated last file has no time, and is not a frame of the movie.
            with suppress(ValueError):
                for file_index in stored_indices:
                    file = self.files[file_index]
                    clocks.append(_read_clock(file, local_position, compute_modification_stamp([file])))
        known_times = align_file_clocks(clocks)
        if known_times is None:
            known_times = np.array([self.grid.times_s[file_index] for file_index in stored_indices], float)
        frames = frames[: len(known_times)]
        return np.interp(range(frames[-1] + 1), frames, known_times, left=np.nan) if frames else ()

    def _name_positions(self) -> list[str]:
        inner_count = self.file_shape.position
        if inner_count == 1 or not self.grid.position_names:
            return self.grid.position_names or list(self.first.position_names)
        return [f"{name} {index}" for name in self.grid.position_names for index in range(inner_count)]

    def _name_channels(self, source: Source) -> None:
        """Name each channel by its first file's metadata or, if that does not tell them apart, by its name."""
        files = {index.channel: file for index, file in zip(self.grid.indices[::-1], self.files[::-1], strict=True)}
        members = [self.open_member(files[channel]) for channel in sorted(files)]
        stored_names = [next(iter(member.channel_names), None) for member in members]
        source.channel_names = [
            stored if stored and stored_names.count(stored) == 1 else name
            for stored, name in zip(stored_names, self.grid.channel_names, strict=True)
        ]
        source.transmitted = [channel for channel, member in enumerate(members) if member.transmitted]

    def _find_other_pixel_size(self) -> str | None:
        for file_index in range(0, len(self.files), math.ceil(len(self.files) / MAX_COMPARED_FILES)):
            with suppress(ValueError):
                if not is_same_length(self.open_member(self.files[file_index]).pixel_size_um, self.first.pixel_size_um):
                    return self.names[file_index]
        return None

    def _find_file(self, position: int, frame: int) -> int | None:
        """Find the first file of a time point."""
        images = np.ndindex(self.grid_shape.plane, self.grid_shape.channel)
        indices = (Index(position // self.file_shape.position, frame, *image) for image in images)
        return next((self.file_indices[index] for index in indices if index in self.file_indices), None)

    def _split_index(self, index: Index) -> tuple[int | None, Index]:
        """Split an index into that of its file, if there is one, and that of the image within the file."""
        outer, inner = zip(*map(divmod, index, self.file_shape, strict=True), strict=True)
        position, frame, plane, channel = outer
        grid_index = Index(position, frame, self.stored_planes.get((channel, plane), plane), channel)
        return self.file_indices.get(grid_index), Index(*inner)
