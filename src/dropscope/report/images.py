"""Compositing of a movie's channels into 8-bit BGR images for display."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd

from dropscope.core.types import FloatArray, PixelArray
from dropscope.imaging.crops import crop
from dropscope.imaging.outlines import compute_max_radius, decode_outlines, fill_outlines
from dropscope.io.movie.movie import Movie

WHITE = "ffffff"
"""The tint of the greyscale base layer."""
THUMBNAIL_HALF_WIDTH_RADII = 1.25
"""Includes the droplet's rim and the edge of its neighbours."""
MIN_DIMMED_RAY_RATIO = 1.5
"""Around an outline whose longest ray exceeds its shortest by this ratio, the neighbours are dimmed."""
DIMMED_BRIGHTNESS = 0.45
MAX_READ_AREA_PX = 10e6
"""Thumbnails share one read up to this bounding area, because some formats decode a whole plane for any region."""
JPEG_QUALITY = 88


class Layer(NamedTuple):
    """Display settings of one channel: a linear ramp from black at intensity `low` to `tint` at intensity `high`."""

    channel: int
    low: float
    high: float
    tint: str
    """Hexadecimal RGB, without "#"."""


def composite_layers(planes: Sequence[PixelArray], layers: Sequence[Layer]) -> PixelArray:
    """Composite channels into one image.

    Tinted layers are added. Their maximum level is the opacity with which they cover the white layer, so that
    fluorescence stays visible over bright-field.

    Parameters
    ----------
    planes
        One image per layer, each of shape (height, width).
    layers
        Display settings of each plane.

    Returns
    -------
    PixelArray
        8-bit BGR, shape (height, width, 3).
    """
    shape = planes[0].shape
    base: PixelArray = np.zeros(shape, np.uint8)
    opacity: PixelArray = np.zeros(shape, np.uint8)
    tinted: PixelArray = np.zeros((*shape, 3), np.uint8)
    for plane, layer in zip(planes, layers, strict=True):
        gain = 255 / ((layer.high - layer.low) or 1)
        level = cv2.convertScaleAbs(np.fmax(plane.astype(np.float32) - layer.low, 0), alpha=gain)
        if layer.tint == WHITE:
            base = level
        else:
            lookup_table = np.linspace((0, 0, 0), parse_bgr(layer.tint), 256).round().astype(np.uint8)
            tinted = cv2.add(tinted, cv2.applyColorMap(level, lookup_table[:, None]))
            opacity = np.maximum(opacity, level)
    visible_base = cv2.multiply(base, 255 - opacity, scale=1 / 255)
    return cv2.add(tinted, cv2.cvtColor(visible_base, cv2.COLOR_GRAY2BGR))


def render_thumbnails(
    movie: Movie, droplets: pd.DataFrame, layers: Sequence[Layer], size_px: int, radius_px: float | None = None
) -> PixelArray:
    """Render a square image around each droplet.

    Parameters
    ----------
    movie
        Source of the pixels.
    droplets
        n rows of one position and frame, with the columns position, frame, x, y and radius, and optionally outline.
    layers
        Channels to composite.
    size_px
        Side of a thumbnail.
    radius_px
        The radius that every thumbnail frames. By default, each droplet's longest ray.

    Returns
    -------
    PixelArray
        8-bit BGR, shape (n, size_px, size_px, 3).
    """
    x = droplets.x.to_numpy()
    y = droplets.y.to_numpy()
    if np.ptp(x) * np.ptp(y) > MAX_READ_AREA_PX:
        single_rows = (droplets.iloc[[index]] for index in range(len(droplets)))
        return np.concatenate([render_thumbnails(movie, row, layers, size_px, radius_px) for row in single_rows])

    half_width = THUMBNAIL_HALF_WIDTH_RADII * np.broadcast_to(radius_px or compute_max_radius(droplets), len(x))
    # The bounding box includes the neighbouring pixels that interpolation needs.
    top = max(0, int((y - half_width).min()) - 1)
    left = max(0, int((x - half_width).min()) - 1)
    bottom = int((y + half_width).max()) + 3
    right = int((x + half_width).max()) + 3
    region = (slice(top, bottom), slice(left, right))
    planes = []
    for layer in layers:
        pixels = movie.read_or_blank(
            droplets.frame.iat[0], layer.channel, position=droplets.position.iat[0], region=region
        )
        # Crops replicate the edge pixel, which could resemble a cell, so the edge is padded with black.
        crops = crop(np.pad(pixels, 1), x - left + 1, y - top + 1, half_width, size_px)
        planes.append(crops.reshape(-1, size_px))
    thumbnails = composite_layers(planes, layers).reshape(-1, size_px, size_px, 3)
    for thumbnail, rays in zip(
        thumbnails, decode_outlines(droplets) * size_px / (2 * half_width[:, None]), strict=True
    ):
        if rays.max() > MIN_DIMMED_RAY_RATIO * rays.min():
            _dim_surroundings(thumbnail, rays + (THUMBNAIL_HALF_WIDTH_RADII - 1) * rays.min())
    return thumbnails


def _dim_surroundings(thumbnail: PixelArray, rays: FloatArray) -> None:
    """Darken a thumbnail in place outside an outline around its centre, whose `rays` are in its pixels."""
    mask = np.zeros(thumbnail.shape[:2], np.int32)
    fill_outlines(mask, np.full((1, 2), (len(mask) - 1) / 2), rays[None], np.ones(1, np.int32))
    thumbnail[mask == 0] = DIMMED_BRIGHTNESS * thumbnail[mask == 0]


def parse_bgr(colour: str) -> tuple[int, ...]:
    """Convert a colour to OpenCV's (blue, green, red) order.

    Parameters
    ----------
    colour
        Hexadecimal RGB, with or without "#".
    """
    return tuple(bytes.fromhex(colour.removeprefix("#"))[::-1])


def encode_jpeg(image: PixelArray) -> bytes:
    """Encode an image as JPEG, without the chroma subsampling that would blur outlines and cells.

    Parameters
    ----------
    image
        8-bit BGR, shape (height, width, 3).
    """
    quality = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
    sampling = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    _, buffer = cv2.imencode(".jpg", image, quality + sampling)
    return buffer.tobytes()
