"""Circle records, and polar sampling of an image across each circle's rim.

A ray is a radial line of `SAMPLES_PER_RAY` equally spaced samples. Its spacing is called a step. Sample `RIM_INDEX`
lies on the circle, so sample i lies at `radius + (i - RIM_INDEX) * step` from the centre::

    centre  ...  0 1 2 3 4 5 6 7 [8] 9 10 11 12 13
                 inside          rim outside

Most samples lie inside the circle, where no neighbouring droplet can be. Arrays have the rays on their last axis, over
which the kernels vectorise.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from dropscope.core.parallel import compile_kernel, compile_subroutine
from dropscope.core.types import FloatArray, IntArray, PixelArray, RecordArray
from dropscope.imaging.outlines import RAY_COUNT
from dropscope.imaging.pyramid import Pyramid

CIRCLE_DTYPE = np.dtype(
    [
        ("x", float),
        ("y", float),
        ("radius", float),
        ("vote_fraction", float),  # Fraction of the directions in which the gradient is radial.
        ("edge_strength", float),  # Gradient magnitude around the circle.
        ("agreement", float),  # How well the rays agree on one circular rim, from 0 to 1.
        ("template_similarity", float),  # Cosine similarity of the rim's profile to the template.
        ("contrast", float),
        ("score", float),
        ("deviation", np.float16, RAY_COUNT),  # Each ray of the outline over `radius`, less 1. All are 0 in a circle.
    ]
)

SAMPLES_PER_RAY = 14
RIM_INDEX = 8
MAX_PIXEL_WIDTH_STEPS = 1.5
"""Rays are sampled from the coarsest pyramid level whose pixels are at most this wide, which limits aliasing."""
PREFETCH_STRIDE_PX = 24
"""At most one cache line of 16-bit pixels."""


class RaySamples(NamedTuple):
    """The image along the rays of several circles."""

    values: FloatArray
    """Float32 intensities, shape (circles, SAMPLES_PER_RAY, rays)."""
    visibility: FloatArray
    """1 where a ray crosses the rim inside the image and 0 elsewhere, shape (circles, rays)."""


def compute_border_distance(circles: RecordArray, shape: tuple[int, ...]) -> FloatArray:
    """Compute the distance in pixels from each centre to the image's border, which is negative outside the image.

    Parameters
    ----------
    circles
        Records with `x` and `y`, shape (n,).
    shape
        (height, width) of the image.
    """
    x = circles["x"]
    y = circles["y"]
    return np.minimum.reduce([x, y, shape[1] - 1 - x, shape[0] - 1 - y]) + 0.5


@cache
def compute_ray_directions(ray_count: int) -> tuple[FloatArray, FloatArray]:
    """Compute the cosines and sines, each of shape (ray_count,), of equally spaced angles.

    Parameters
    ----------
    ray_count
        Number of rays around the circle.
    """
    angles = (np.arange(ray_count, dtype=np.float32) + 0.5) * 2 * np.pi / ray_count
    return np.cos(angles), np.sin(angles)


def sample_rays(pyramid: Pyramid, circles: RecordArray, step_px: FloatArray, ray_count: int) -> RaySamples:
    """Sample the image along rays that cross each circle's rim, with bilinear interpolation.

    Parameters
    ----------
    pyramid
        The image. Beyond its border the nearest pixel is repeated.
    circles
        Records with `x`, `y` and `radius` in pixels, shape (n,).
    step_px
        Each circle's sample spacing in pixels, shape (n,).
    ray_count
        Number of rays per circle.
    """
    levels = pyramid.select_level(MAX_PIXEL_WIDTH_STEPS * step_px)
    # Coordinates scale about the image's corner, which lies half a pixel before the first pixel's centre.
    geometry = np.column_stack([circles["x"] + 0.5, circles["y"] + 0.5, circles["radius"], step_px])
    geometry = (geometry / 2.0 ** levels[:, None] - [0.5, 0.5, 0, 0]).astype(np.float32)

    sample_count = SAMPLES_PER_RAY * ray_count
    steps_from_rim = np.arange(sample_count) // ray_count - RIM_INDEX
    grid = np.vstack([np.tile(compute_ray_directions(ray_count), SAMPLES_PER_RAY), steps_from_rim], dtype=np.float32)
    values = np.empty((len(circles), sample_count), np.float32)
    visibility = np.empty((len(circles), ray_count), np.float32)
    for level in np.unique(levels):
        _sample_level(pyramid.levels[level], geometry, np.flatnonzero(levels == level), grid, values, visibility)
    return RaySamples(values.reshape(-1, SAMPLES_PER_RAY, ray_count), visibility)


@compile_kernel
def _sample_level(
    image: PixelArray,
    geometry: FloatArray,
    circle_indices: IntArray,
    grid: FloatArray,
    values: FloatArray,
    visibility: FloatArray,
) -> None:
    """Fill the rows `circle_indices` of `values` and `visibility` from one pyramid level.

    `geometry` has a row (x, y, radius, step) per circle, in pixels of this level. `grid` has a column (cosine, sine,
    steps from the rim) per sample. Addressing, gathering and interpolating are separate loops, so that only the gather
    is not vectorised.
    """
    sample_count = values.shape[1]
    pixels = image.ravel()
    width = np.uint64(image.shape[1])
    max_x = np.float32(image.shape[1] - 1.01)
    max_y = np.float32(image.shape[0] - 1.01)
    cos = grid[0]
    sin = grid[1]
    steps_from_rim = grid[2]
    fraction_x = np.empty(sample_count, np.float32)
    fraction_y = np.empty(sample_count, np.float32)
    top_left_indices = np.empty(sample_count, np.uint64)
    corners = np.empty((4, sample_count), image.dtype)  # Top left, top right, bottom left, bottom right.
    zero = np.float32(0)
    one = np.uint64(1)
    for circle in circle_indices:
        centre_x = geometry[circle, 0]
        centre_y = geometry[circle, 1]
        radius = geometry[circle, 2]
        step = geometry[circle, 3]
        # The result is overwritten below. Storing it keeps the compiler from removing the reads.
        values[circle, 0] = _prefetch_square(image, centre_x, centre_y, radius + (SAMPLES_PER_RAY - RIM_INDEX) * step)
        for ray in range(visibility.shape[1]):
            x = centre_x + (radius + step) * cos[ray]
            y = centre_y + (radius + step) * sin[ray]
            visibility[circle, ray] = (x >= 0) & (x <= max_x) & (y >= 0) & (y <= max_y)
        for i in range(sample_count):
            distance = radius + step * steps_from_rim[i]
            x = min(max(centre_x + distance * cos[i], zero), max_x)
            y = min(max(centre_y + distance * sin[i], zero), max_y)
            fraction_x[i] = x - np.floor(x)
            fraction_y[i] = y - np.floor(y)
            top_left_indices[i] = np.uint64(np.int32(y)) * width + np.uint64(np.int32(x))
        for i in range(sample_count):
            index = top_left_indices[i]
            corners[0, i] = pixels[index]
            corners[1, i] = pixels[index + one]
            corners[2, i] = pixels[index + width]
            corners[3, i] = pixels[index + width + one]
        for i in range(sample_count):
            upper = np.float32(corners[0, i])
            lower = np.float32(corners[2, i])
            upper += fraction_x[i] * (np.float32(corners[1, i]) - upper)
            lower += fraction_x[i] * (np.float32(corners[3, i]) - lower)
            values[circle, i] = upper + fraction_y[i] * (lower - upper)


@compile_subroutine
def _prefetch_square(image: PixelArray, x: float, y: float, half_width: float) -> float:
    """Load a square into the cache row by row, which is faster than the cache misses of sampling ray by ray."""
    total = 0.0
    for row in range(int(max(y - half_width, 0)), int(min(y + half_width, image.shape[0]))):
        for column in range(int(max(x - half_width, 0)), int(min(x + half_width, image.shape[1])), PREFETCH_STRIDE_PX):
            total += image[np.uint64(row), np.uint64(column)]
    return total
