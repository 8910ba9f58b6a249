"""The metadata of a movie."""

from typing import NotRequired, TypedDict


class MovieInfo(TypedDict):
    """Result of `Movie.info`. It is stored in run.json, so its keys are part of the file format."""

    path: str | None
    """Absolute path, or None for an array."""
    format: str
    """Name of the file format, for display."""
    positions: int
    """Number of stage positions."""
    position_names: NotRequired[list[str]]
    """Name of each position, if the movie has such names."""
    frames: int
    """Largest number of frames at any position."""
    planes: int
    """Number of z planes."""
    height: int
    """Image height in pixels."""
    width: int
    """Image width in pixels."""
    channels: list[str]
    """Unique channel names."""
    dtype: str
    """NumPy name of the pixel type."""
    saturation: int | None
    """Largest value that the bit depth allows, or None for floating-point pixels."""
    pixel_size_um: float | None
    """Pixel size in micrometres, if known."""
    plane_spacing_um: float | None
    """Distance between z planes in micrometres, if known."""
    times_s: list[float] | None
    """Time of each frame of the first position in seconds, if known."""
    notes: list[str]
    """Descriptions of missing, skipped or recovered data."""
