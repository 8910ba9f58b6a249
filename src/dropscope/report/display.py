"""The default view of a movie: which position and region to show, and each channel's contrast and tint."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dropscope.core.types import PixelArray
from dropscope.io.movie.channels import ChannelRoles
from dropscope.io.movie.movie import Movie
from dropscope.report.images import WHITE, Layer

STAIN_TINT = "22c3ff"
ASSAY_TINTS = ("ffc933", "ff5fd2", "4dffa6", "ff8040", "b69cff")
DEFAULT_RADIUS_PX = 20
"""Sets the size of a region where no droplet was detected."""
CONTRAST_REGION_RADII = (48, 48)
MAX_CONTRAST_SAMPLE_SIDE_PX = 320
MIN_STAIN_RANGE_SD = 20
"""A stain's display range spans at least this many noise SDs, so that a channel without cells stays dark."""


class Region(NamedTuple):
    """A rectangle of an image, in pixels."""

    rows: slice
    columns: slice


def select_default_position(frames: pd.DataFrame) -> int:
    """Select the position with the most detections.

    Parameters
    ----------
    frames
        One row per position and frame, with the columns position and droplets (a count).
    """
    return int(frames.groupby("position").droplets.sum().idxmax())


def select_central_region(
    movie: Movie, droplets: pd.DataFrame, position: int, shape_radii: tuple[float, float]
) -> Region:
    """Select a region around the droplet that is nearest to the median of all centres.

    Parameters
    ----------
    movie
        The region is clipped to its images.
    droplets
        Detections, with the columns position, x, y and radius.
    position
        Index of the position.
    shape_radii
        Height and width of the region, in median droplet radii.
    """
    circles = droplets.loc[droplets.position == position, ["y", "x", "radius"]]
    image_shape = np.array([movie.height, movie.width])
    if circles.empty:
        centre = image_shape / 2
        radius = DEFAULT_RADIUS_PX
    else:
        centres = circles[["y", "x"]].to_numpy()
        centre = centres[np.abs(centres - np.median(centres, axis=0)).sum(axis=1).argmin()]
        radius = np.median(circles.radius)
    region_shape = np.minimum(image_shape, np.multiply(shape_radii, radius)).astype(int)
    top, left = np.clip(centre - region_shape / 2, 0, image_shape - region_shape).astype(int).tolist()
    height, width = region_shape.tolist()
    return Region(slice(top, top + height), slice(left, left + width))


def read_padded_region(movie: Movie, position: int, frame: int, channel: int, region: Region) -> PixelArray:
    """Read a region, zero-padded to its full size, since an image in a directory may be smaller than the first.

    Parameters
    ----------
    movie
        Source of the pixels.
    position, frame, channel
        Indices of the plane.
    region
        Rectangle to read.
    """
    image = movie.read_or_blank(frame, channel, position=position, region=region)
    padding = [(0, span.stop - span.start - size) for span, size in zip(region, image.shape, strict=True)]
    return np.pad(image, padding)


def estimate_layer(
    movie: Movie, channel_name: str, roles: ChannelRoles, droplets: pd.DataFrame, position: int
) -> Layer:
    """Estimate a channel's display settings from intensity percentiles in the first and last frames.

    One contrast serves all frames, so that changes over time are visible.

    Parameters
    ----------
    movie
        Source of the pixels.
    channel_name
        One of the movie's channels.
    roles
        The bright-field and stain channels, which have their own tints and percentiles.
    droplets
        Detections, with the columns position, x, y and radius. Pixels are sampled around them.
    position
        Index of the position to sample.
    """
    channel = movie.channels.index(channel_name)
    region = select_central_region(movie, droplets, position, CONTRAST_REGION_RADII)
    frames = movie.list_frames(channel, position) or [0]
    end_frames = {frames[0], frames[-1]}
    images = [read_padded_region(movie, position, frame, channel, region) for frame in end_frames]
    stride = 1 + max(images[0].shape) // MAX_CONTRAST_SAMPLE_SIDE_PX
    sample = np.nan_to_num([image[::stride, ::stride] for image in images])
    low, median, median_plus_sd, high, peak = np.percentile(sample, [0.1, 50, 84, 99.9, 99.99]).tolist()
    if channel_name == roles.brightfield:
        return Layer(channel, low, high, WHITE)
    if channel_name == roles.stain:
        noise_sd = median_plus_sd - median
        return Layer(channel, median_plus_sd, max(peak, median + MIN_STAIN_RANGE_SD * noise_sd), STAIN_TINT)
    assay_channels = [name for name in movie.channels if name not in roles]
    return Layer(channel, low, peak, ASSAY_TINTS[assay_channels.index(channel_name) % len(ASSAY_TINTS)])
