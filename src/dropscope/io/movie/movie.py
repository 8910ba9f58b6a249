"""A lazy, format-independent movie."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from dropscope.core.checksums import compute_fingerprint
from dropscope.core.errors import DropscopeError, describe_error
from dropscope.core.files import PathLike
from dropscope.core.types import FloatArray, PixelArray
from dropscope.io.movie.availability import describe_missing_images, find_images
from dropscope.io.movie.color import convert_to_grayscale
from dropscope.io.movie.directory import filter_image_files, open_path
from dropscope.io.movie.info import MovieInfo
from dropscope.io.movie.positions import find_wells, split_stills
from dropscope.io.movie.readers.array import open_array
from dropscope.io.movie.source import FULL_REGION, Index, Region, Source, is_same_length
from dropscope.io.tables.columns import deduplicate_names

logger = logging.getLogger(__name__)

_CENTER_HALF_SIZE_PX = 512
_MAX_BIT_DEPTH = 64
_SYSTEM_FILE_PATTERN = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.directory", re.IGNORECASE)
"""What file managers leave in the directories of a Zarr store."""


class Movie:
    """A thread-safe, lazily read set of 2D images, indexed by position, frame, z plane and channel.

    Create one with `open_movie` or `Movie.from_array`. It is pickled as its path or array.

    Attributes
    ----------
    path
        Absolute path, or None for an array.
    pattern, stills
        The arguments of `open_movie`.
    positions, frames, planes
        Axis sizes. `frames` is the largest number of frames at any position.
    position_names, wells
        Name and well of each position, or empty if the movie has none.
    height, width
        Size of the first image in pixels.
    channels
        Unique channel names.
    transmitted
        Names of the channels that the metadata marks as transmitted light.
    dtype
        Pixel type.
    saturation
        Largest value that the bit depth allows, or None for floating-point pixels.
    pixel_size_um, plane_spacing_um
        Calibration in micrometres, or None if unknown. Pixels that are not square have no size.
    files
        Files that contain the movie.
    image_names
        File name of each image of `list_images`, if each is a file and there is only one position or one frame.
    notes
        Descriptions of missing, skipped or recovered data.
    """

    def __init__(
        self, path: Path | None, opener: Callable[[], Source], pattern: str | None = None, stills: bool = False
    ) -> None:
        self.path = path
        self.pattern = pattern
        self.stills = stills
        self._opener = opener
        with self._translate_errors():
            source = opener()
            self._close = source.close
            self._present = [find_images(source, position) for position in range(source.positions)]
            if not any(map(len, self._present)):
                self.close()
                raise ValueError("it is truncated, or the acquisition was stopped, before its first complete frame")
            while not len(self._present[-1]):
                self._present.pop()
            self.channels = _build_channel_names(source.channel_names, source.channels)
            notes = [*describe_missing_images(source, self._present, self.channels), *source.notes]
            if stills:
                images = [
                    (position, frame) for position, frame in self.list_images() if self._present[position][frame].any()
                ]
                source = split_stills(source, images)
                self._present = [self._present[position][frame : frame + 1] for position, frame in images]
        self._source = source
        self.positions = len(self._present)
        self.frames = max(map(len, self._present))
        has_names = len(source.position_names) == source.positions and all(source.position_names)
        self.wells = find_wells(source.position_names[: self.positions]) if has_names else ()
        is_named = has_names and (source.positions > 1 or self.wells)
        self.position_names = tuple(source.position_names[: self.positions]) if is_named else ()
        self.planes = source.planes
        self.height = source.height
        self.width = source.width
        self.transmitted = tuple(self.channels[channel] for channel in source.transmitted)
        self.dtype = convert_to_grayscale(np.zeros((1, 1), source.dtype)).dtype
        self.saturation = _compute_saturation(self.dtype, source.bits)
        self.pixel_size_um = width_um = source.pixel_size_um
        if width_um and (height_um := source.pixel_height_um) and not is_same_length(width_um, height_um):
            self.pixel_size_um = None
            notes.append(
                f"The pixels are not square: {width_um:.4g} um wide and {height_um:.4g} um high. Their size is treated "
                "as unknown. Resample the images to square pixels to get results in micrometres."
            )
        self.plane_spacing_um = source.plane_spacing_um
        self.files = tuple(file for file in source.files if not _SYSTEM_FILE_PATTERN.fullmatch(file.name))
        get_name = source.get_image_name if 1 in (self.positions, self.frames) else None
        self.image_names = tuple(get_name(*image) for image in self.list_images()) if get_name else ()
        self.notes = tuple(notes)
        self._focus_planes: dict[tuple[int, int, int], int | None] = {}
        logger.debug("Opened %r as %s", self, source.format)

    @classmethod
    def from_array(
        cls,
        array: PixelArray,
        axes: str | None = None,
        *,
        channels: Sequence[str] = (),
        pixel_size_um: float | None = None,
        times_s: Sequence[float] | FloatArray = (),
    ) -> Self:
        """Wrap an array without copying it.

        Parameters
        ----------
        array
            Pixels, with two to seven axes.
        axes
            One letter of PTZCYXS for each axis, where S is colour. The default is YX, TYX, TCYX or TZCYX.
        channels
            Channel names.
        pixel_size_um
            Pixel size in micrometres, or None if unknown.
        times_s
            Time of each frame in seconds, shape (frames,).
        """
        return cls(None, partial(open_array, array, axes, channels, pixel_size_um, times_s))

    @property
    def center_region(self) -> Region:
        """Central region of at most 1024 x 1024 px, on which texture and focus are measured."""
        return _get_center_slice(self.height), _get_center_slice(self.width)

    def frames_at(self, position: int = 0) -> int:
        """Count the frames of a position, which can differ between positions after an abort.

        Parameters
        ----------
        position
            Index of the stage position.
        """
        self._check_index("position", position, self.positions)
        return len(self._present[position])

    def limit_frames(self, frame_counts: Sequence[int]) -> None:
        """Hide the frames that an acquisition may still be writing, and the notes on what is missing so far.

        Parameters
        ----------
        frame_counts
            The number of frames to keep at each position.
        """
        self._present = [present[:count] for present, count in zip(self._present, frame_counts, strict=True)]
        self.frames = max(map(len, self._present))
        self.notes = ()
        if self.image_names and (get_name := self._source.get_image_name):
            self.image_names = tuple(get_name(*image) for image in self.list_images())

    def list_images(self) -> list[tuple[int, int]]:
        """List the position and frame of every image, by position and then by frame."""
        return [(position, frame) for position, frames in enumerate(self._present) for frame in range(len(frames))]

    def list_frames(self, channel: str | int = 0, position: int = 0) -> list[int]:
        """List the frames in which a channel was taken.

        Parameters
        ----------
        channel
            Name or index of the channel.
        position
            Index of the stage position.
        """
        self._check_index("position", position, self.positions)
        return np.flatnonzero(self._present[position][:, self.channel_index(channel)]).tolist()

    def has_every_frame(self, channel: str | int = 0, position: int = 0) -> bool:
        """Test whether a channel was taken in every frame.

        Parameters
        ----------
        channel
            Name or index of the channel.
        position
            Index of the stage position.
        """
        return len(self.list_frames(channel, position)) == self.frames_at(position)

    def has_image(self, frame: int = 0, channel: str | int = 0, *, position: int = 0) -> bool:
        """Test whether a channel was taken in a frame. If it was not, `read` raises DropscopeError.

        Parameters
        ----------
        frame
            Index of the frame.
        channel
            Name or index of the channel.
        position
            Index of the stage position.
        """
        self._check_index("frame", frame, self.frames_at(position))
        return bool(self._present[position][int(frame), self.channel_index(channel)])

    def times_s(self, position: int = 0) -> FloatArray | None:
        """Get the time of each frame of a position.

        Parameters
        ----------
        position
            Index of the stage position.

        Returns
        -------
        FloatArray | None
            Seconds since the movie's first image, shape (frames,), or None if times are missing or not increasing.
            An array keeps the times that it was given.
        """
        frames = self.frames_at(position)
        with self._translate_errors():
            times = np.asarray(self._source.times_s(position), float)[:frames]
            start = np.asarray(self._source.times_s(0), float)[:1]
        if len(times) < frames or not np.isfinite(times).all() or (np.diff(times) <= 0).any():
            return None
        if self.path is None:
            return times.copy()
        return times - np.fmin.reduce([*start, *times[:1]], initial=np.inf)

    def channel_index(self, channel: str | int) -> int:
        """Get the index of a channel.

        Parameters
        ----------
        channel
            Case-insensitive name, or index from 0.
        """
        indices = {str(index): index for index in range(len(self.channels))}
        if isinstance(channel, str):
            # An exact name takes precedence over a case-insensitive name, and that over an index.
            indices |= {name.casefold(): index for index, name in reversed(list(enumerate(self.channels)))}
            if channel in self.channels:
                return self.channels.index(channel)
        if (key := str(channel).strip().casefold()) in indices:
            return indices[key]
        raise DropscopeError(f"{self} has no channel {channel!r}. Its channels are {self.channel_list()}.")

    def channel_name(self, channel: str | int) -> str:
        """Get the exact name of a channel.

        Parameters
        ----------
        channel
            Case-insensitive name, or index from 0.
        """
        return self.channels[self.channel_index(channel)]

    def channel_list(self) -> str:
        """Format the channels' indices and names for a message."""
        return ", ".join(f"{index} '{name}'" for index, name in enumerate(self.channels))

    def read(
        self,
        frame: int = 0,
        channel: str | int = 0,
        *,
        position: int = 0,
        plane: int | None = None,
        region: Region | None = None,
    ) -> PixelArray:
        """Read one image, or a region of it.

        Parameters
        ----------
        frame
            Index of the frame.
        channel
            Name or index of the channel.
        position
            Index of the stage position.
        plane
            Index of the z plane. None selects the sharpest plane or, if that shows sparse bright spots such as cells,
            the maximum-intensity projection.
        region
            Row and column slices, which are clipped to the image. None selects the full image.

        Returns
        -------
        PixelArray
            New grayscale array, shape (height, width).
        """
        if not self.has_image(frame, channel, position=position):
            name = self.channel_name(channel)
            raise DropscopeError(f"{self} has no image of '{name}' in frame {frame} of position {position}.")
        self._check_index("z plane", plane or 0, self.planes)
        index = Index(int(position), int(frame), int(plane or 0), self.channel_index(channel))
        rows, columns = region or FULL_REGION
        if min(rows.step or 1, columns.step or 1) < 1:
            raise DropscopeError("A region's slices must have positive steps.")
        clipped_region = (_clip_slice(rows), _clip_slice(columns))
        with self._translate_errors(f"frame {frame} of "):
            image = (
                self._project_stack(index, clipped_region)
                if plane is None and self.planes > 1
                else self._read_plane(index, clipped_region)
            )
        return np.ascontiguousarray(image[:: rows.step, :: columns.step])

    def read_or_blank(
        self, frame: int, channel: str | int, *, position: int, region: Region | None = None
    ) -> PixelArray:
        """Read an image for display. One that was not taken is black.

        Parameters
        ----------
        frame, channel, position, region
            As for `read`.
        """
        if self.has_image(frame, channel, position=position):
            return self.read(frame, channel, position=position, region=region)
        rows, columns = map(_clip_slice, region or FULL_REGION)
        return np.zeros((len(range(self.height)[rows]), len(range(self.width)[columns])), self.dtype)

    def read_first_image(self) -> PixelArray:
        """Read the first image that was taken, of any channel."""
        position = next(position for position, present in enumerate(self._present) if present.any())
        frame, channel = np.argwhere(self._present[position])[0].tolist()
        return self.read(frame, channel, position=position)

    def info(self) -> MovieInfo:
        """Get the metadata as a JSON-serializable dictionary."""
        times = self.times_s()
        info = MovieInfo(
            path=None if self.path is None else str(self.path),
            format=self._source.format,
            positions=self.positions,
            frames=self.frames,
            planes=self.planes,
            height=self.height,
            width=self.width,
            channels=list(self.channels),
            dtype=self.dtype.name,
            saturation=self.saturation,
            pixel_size_um=self.pixel_size_um,
            plane_spacing_um=self.plane_spacing_um,
            times_s=None if times is None else times.tolist(),
            notes=list(self.notes),
        )
        if self.position_names:
            info["position_names"] = list(self.position_names)
        return info

    def has_fingerprint(self, fingerprint: str) -> bool:
        """Test whether the files have a stored fingerprint, which may include the files that a file manager left.

        Parameters
        ----------
        fingerprint
            A result of `compute_fingerprint`.
        """
        return any(
            compute_fingerprint(files) == fingerprint for files in {self.files, tuple(self._source.files)} if files
        )

    def close(self) -> None:
        """Release the open file."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Movie, (self.path, self._opener, self.pattern, self.stills)

    def __str__(self) -> str:
        return str(self.path or "the array")

    def __repr__(self) -> str:
        return f"<Movie {self}: {self.frames} frames of {self.width} x {self.height} px, {self.channel_list()}>"

    def _read_plane(self, index: Index, region: Region) -> PixelArray:
        return convert_to_grayscale(self._source.read(index, region))

    def _project_stack(self, index: Index, region: Region) -> PixelArray:
        """Read the sharpest plane, or the maximum-intensity projection (cached as a focus plane of None)."""
        from dropscope.io.movie.texture import compute_texture_features

        stack = [index._replace(plane=plane) for plane in range(self.planes)]
        key = (index.position, index.frame, index.channel)
        if key not in self._focus_planes:
            textures = [compute_texture_features(self._read_plane(plane, self.center_region)) for plane in stack]
            sharpest_plane = int(np.argmax([features.sharpness for features in textures]))
            self._focus_planes[key] = None if textures[sharpest_plane].has_sparse_spots else sharpest_plane
        if (sharpest := self._focus_planes[key]) is not None:
            return self._read_plane(stack[sharpest], region)
        image = self._read_plane(stack[0], region)
        for plane in stack[1:]:
            np.maximum(image, self._read_plane(plane, region), out=image)
        return image

    def _check_index(self, name: str, index: int, count: int) -> None:
        if not 0 <= index < count:
            raise DropscopeError(f"{self} has no {name} {index}: it has {count}, counted from 0.")

    @contextmanager
    def _translate_errors(self, prefix: str = "") -> Iterator[None]:
        """Convert the arbitrary exceptions that format libraries raise on corrupt files to DropscopeError."""
        try:
            yield
        except DropscopeError:
            raise
        except Exception as error:
            raise DropscopeError(f"Cannot read {prefix}{self}: {describe_error(error)}.") from error


type MovieSource = PathLike | PixelArray | Movie


def open_movie(source: MovieSource, *, pattern: str | None = None, stills: bool = False) -> Movie:
    """Open a microscope file, a video, an image, a directory or glob of images, or an array.

    Parameters
    ----------
    source
        Path, glob pattern or array. A `Movie` gives a second handle, whose `close` leaves the first open.
    pattern
        The roles of the parts of the file names, such as "{well}_{channel}_t{frame}.tif". None infers them.
    stills
        Make each image a position of its own, named in `Movie.image_names`. The images may differ in size.
    """
    if isinstance(source, Movie) and ((pattern or source.pattern) != source.pattern or stills > source.stills):
        if source.path is None:
            return Movie(None, source._opener, stills=stills)
        return open_movie(source.path, pattern=pattern or source.pattern, stills=stills or source.stills)
    if isinstance(source, Movie):
        handle = object.__new__(Movie)
        handle.__dict__.update(source.__dict__, _close=lambda: None)
        return handle
    if not isinstance(source, str | os.PathLike):
        return Movie(None, partial(open_array, np.asarray(source)), stills=stills)
    path = Path(source).expanduser().absolute()
    return Movie(path, partial(open_path, path, pattern, stills), pattern, stills)


def read_image(path: PathLike) -> PixelArray:
    """Read the first image of a file as a grayscale array of shape (height, width).

    Parameters
    ----------
    path
        Path of the file.
    """
    with open_movie(path) as movie:
        return movie.read()


def list_image_files(directory: PathLike) -> list[Path]:
    """List the images of a directory in natural order: 2.png before 10.png.

    Parameters
    ----------
    directory
        Path of the directory.
    """
    if not Path(directory).is_dir():
        raise DropscopeError(f"{directory} is not a directory.")
    return filter_image_files(Path(directory).iterdir())


def _build_channel_names(stored_names: Sequence[str | None], count: int) -> tuple[str, ...]:
    names = []
    for index in range(count):
        stored_name = stored_names[index] if index < len(stored_names) else None
        names.append(str(stored_name or "").strip() or f"channel_{index}")
    return tuple(deduplicate_names(names, separator="_", start=2))


def _compute_saturation(dtype: np.dtype[Any], bits: int | None) -> int | None:
    if dtype.kind == "f":
        return None
    return min(int(np.iinfo(dtype).max), 2 ** min(bits or _MAX_BIT_DEPTH, _MAX_BIT_DEPTH) - 1)


def _get_center_slice(size: int) -> slice:
    return slice(max(0, size // 2 - _CENTER_HALF_SIZE_PX), size // 2 + _CENTER_HALF_SIZE_PX)


def _clip_slice(span: slice) -> slice:
    """Clip negative bounds to 0, so that they do not count from the end."""
    return slice(max(0, int(span.start or 0)), None if span.stop is None else max(0, int(span.stop)))
