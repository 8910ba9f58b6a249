"""The interface between the format readers and `Movie`, and the size limits of a movie."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dropscope.core.types import FloatArray, PixelArray

Region = tuple[slice, slice]

FULL_REGION: Region = (slice(None), slice(None))
MAX_PIXELS = 1_000_000_000
MAX_IMAGES = 10_000_000
MAX_CHANNELS = 1_000
MAX_POSITIONS = 100_000

_CALIBRATION_TOLERANCE = 0.01


class Index(NamedTuple):
    """Index of one 2D image in a movie."""

    position: int = 0
    frame: int = 0
    plane: int = 0
    channel: int = 0


@dataclass(kw_only=True)
class Source:
    """An open file: its declared sizes, its metadata, and callbacks that read it."""

    format: str
    positions: int = 1
    frames: int = 1
    planes: int = 1
    channels: int = 1
    height: int
    width: int
    dtype: np.dtype[Any]
    read: Callable[[Index, Region], PixelArray]
    """Return a new array, grayscale or with a last axis of RGB(A). Must be thread-safe."""
    has_image: Callable[[Index], bool] = lambda index: True
    """Return whether the image was written completely."""
    times_s: Callable[[int], Sequence[float] | FloatArray] = lambda position: ()
    """Return the timestamps of a position's frames, in seconds from any origin."""
    start_time: datetime | None = None
    """The origin of `times_s`, if the file states it."""
    acquisition_frame: int = 0
    """Index of the file's time point in its acquisition, if the file holds only one."""
    written_frames: int | None = None
    """Upper bound on the number of frames with an image, if the file declares many more."""
    close: Callable[[], None] = lambda: None
    time_axis_inferred: bool = False
    """Whether the file's pages are unlabelled and were assumed to be time points."""
    channel_names: Sequence[str | None] = ()
    transmitted: Sequence[int] = ()
    """Indices of the channels that the metadata marks as transmitted light."""
    bits: int | None = None
    """Significant bits per pixel."""
    pixel_size_um: float | None = None
    """Width of a pixel."""
    pixel_height_um: float | None = None
    plane_spacing_um: float | None = None
    files: Sequence[Path] = ()
    position_names: Sequence[str] = ()
    get_image_name: Callable[[int, int], str] | None = None
    """Return the file name of a position and frame, if each has a file of its own."""
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_size(self.height, self.width, self.positions, self.frames, self.planes, self.channels)
        for name, limit in (("channels", MAX_CHANNELS), ("positions", MAX_POSITIONS)):
            if getattr(self, name) > limit:
                raise ValueError(f"it claims {getattr(self, name):,} {name}, and the limit is {limit:,}")
        if self.dtype.kind not in "buif":
            raise ValueError(f"its pixels are of type {self.dtype}, not real numbers")


def check_size(height: int, width: int, *counts: int) -> None:
    """Raise ValueError if a header declares an empty or oversized movie, before memory is allocated.

    Parameters
    ----------
    height, width
        Image size in pixels.
    *counts
        Sizes of the other axes.
    """
    if min(height, width, *counts) < 1:
        raise ValueError("it holds no image")
    if height * width > MAX_PIXELS:
        raise ValueError(f"it claims images of {width:,} x {height:,} px, and the limit is {MAX_PIXELS:,} px")
    if math.prod(counts) > MAX_IMAGES:
        raise ValueError(f"it claims {math.prod(counts):,} images, and the limit is {MAX_IMAGES:,}")


def is_same_length(first: float | None, second: float | None) -> bool:
    """Test whether two calibrations agree within their rounding, or are both unknown.

    Parameters
    ----------
    first, second
        Lengths in one unit, or None if unknown.
    """
    return math.isclose(first or 0, second or 0, rel_tol=_CALIBRATION_TOLERANCE)


def match_channels(reference: Source, other: Source) -> Sequence[int] | None:
    """Find the index in `other` of each channel of `reference`, or return None if they have different channels.

    Parameters
    ----------
    reference, other
        Open images. A single channel matches whatever its name, and so do the channels of an image with no names.
    """
    if other.channels != reference.channels:
        return None
    names = list(reference.channel_names)
    other_names = list(other.channel_names)
    if reference.channels == 1 or names == other_names or not any(other_names) or not any(names):
        return range(reference.channels)
    is_permutation = len(set(names)) == reference.channels and set(names) == set(other_names)
    return [other_names.index(name) for name in names] if is_permutation else None
