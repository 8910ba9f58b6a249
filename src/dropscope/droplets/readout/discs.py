"""Statistics of the raw pixels inside discs and outlines."""

from typing import NamedTuple

import numpy as np

from dropscope.core.parallel import compile_kernel, compile_subroutine
from dropscope.core.types import FloatArray, IntArray, PixelArray
from dropscope.imaging.crops import to_kernel_array
from dropscope.imaging.outlines import find_ray_range, interpolate_rays, is_circle
from dropscope.imaging.windows import bisect_quantile, compute_maximum, compute_mean_and_sd, prefetch_window

VECTOR_PADDING = np.uint64(15)
"""Rows are copied in multiples of 16 samples, so a copy overruns by at most this many."""


class DiscStatistics(NamedTuple):
    """Statistics of n discs in camera counts, each of shape (n,). NaN for a disc that contains no pixel centre."""

    mean: FloatArray
    median: FloatArray
    max: FloatArray
    sd: FloatArray
    max_column_mean: FloatArray
    """The highest mean of one pixel column of the disc. NaN unless requested."""


def compute_disc_statistics(
    image: PixelArray, discs: FloatArray, relative_rays: FloatArray | None = None, with_columns: bool = False
) -> DiscStatistics:
    """Compute statistics of the pixels whose centres lie inside each disc, or each outline.

    Parameters
    ----------
    image
        One channel, shape (height, width).
    discs
        x, y and radius in pixels, shape (n, 3).
    relative_rays
        From `decode_relative_rays`, shape (n, rays). By default all are circles.
    with_columns
        Whether to compute `max_column_mean`.
    """
    image = to_kernel_array(image)
    if relative_rays is None:
        relative_rays = np.ones((len(discs), 1))
    radii = discs[:, 2] * relative_rays.max(axis=1)
    results = np.full((len(DiscStatistics._fields), len(discs)), np.nan, np.float32)
    max_pixel_count = min(int(2 * radii.max(initial=0) + 2) ** 2, image.size)
    buffer = np.empty(max_pixel_count + int(VECTOR_PADDING), np.float32)
    prefetch = bool(50 * np.sum(radii**2) > image.size)  # The discs cover more than about 6% of the image.
    order = np.argsort(discs[:, 1])
    is_integer = image.dtype.kind == "u"
    discs = np.ascontiguousarray(discs)
    _measure_discs(image, discs, relative_rays, order, buffer, is_integer, with_columns, prefetch, results)
    return DiscStatistics(*results)


@compile_subroutine
def _find_pixel_range(centre: float, squared_half_width: float, length: int) -> tuple[np.uint64, np.uint64]:
    """Find the start and stop of the pixels around `centre`. Unsigned indices let loops over them be vectorised."""
    half_width = np.sqrt(max(squared_half_width, 0.0))
    start = min(max(np.floor(centre - half_width) + 1, 0.0), length)
    stop = min(max(np.ceil(centre + half_width), start), length)
    return np.uint64(start), np.uint64(stop)


@compile_kernel
def _measure_discs(
    image: PixelArray,
    discs: FloatArray,
    relative_rays: FloatArray,
    order: IntArray,
    buffer: FloatArray,
    is_integer: bool,
    with_columns: bool,
    prefetch: bool,
    results: FloatArray,
) -> float:
    """Fill the rows of `results` in the order of `DiscStatistics`.

    The return value only keeps the compiler from eliminating the prefetch.
    """
    height, width = image.shape
    column_sums = np.empty(width, np.float32)
    prefetched_rows = np.int64(0)
    prefetch_sum = 0.0
    for index in order:
        x = discs[index, 0]
        y = discs[index, 1]
        squared_radius = discs[index, 2] ** 2
        top, bottom = _find_pixel_range(y, squared_radius, height)
        first_column, stop_column = _find_pixel_range(x, squared_radius, width)
        if prefetch and np.int64(bottom) > prefetched_rows:
            prefetch_sum += prefetch_window(image, int(max(prefetched_rows, np.int64(top))), int(np.int64(bottom)))
            prefetched_rows = np.int64(bottom)
        for column in range(first_column, stop_column):
            column_sums[column] = 0

        pixel_count = np.uint64(0)
        max_column_mean = -np.inf
        is_round = is_circle(relative_rays[index])
        if is_round:
            for row in range(top, bottom):
                left, right = _find_pixel_range(x, squared_radius - (row - y) ** 2, width)
                # Copying whole vectors is faster than stopping at the rim, and the next row overwrites the excess.
                padded_length = (right - left + VECTOR_PADDING) & ~VECTOR_PADDING
                for step in range(min(padded_length, np.uint64(width) - left)):
                    buffer[pixel_count + step] = image[row, left + step]
                if with_columns:
                    for column in range(left, right):
                        column_sums[column] += np.float32(image[row, column])
                pixel_count += right - left
        else:
            pixel_count, max_column_mean = _gather_outline(image, x, y, discs[index, 2], relative_rays[index], buffer)
        if pixel_count == 0:
            continue

        pixels = buffer[:pixel_count]
        mean, sd = compute_mean_and_sd(pixels)
        # The median lies within one SD of the mean, which brackets the bisection.
        margin = 1 if is_integer else 0
        tolerance = 1.0 if is_integer else sd / 2000
        median = bisect_quantile(pixels, 0.5, mean - sd - margin, mean + sd + margin, tolerance)
        results[0, index] = mean
        results[1, index] = np.floor(median) if is_integer else median
        results[2, index] = compute_maximum(pixels)
        results[3, index] = sd
        if with_columns and is_round:
            for column in range(first_column, stop_column):
                top, bottom = _find_pixel_range(y, squared_radius - (column - x) ** 2, height)
                if bottom > top:
                    max_column_mean = max(max_column_mean, column_sums[column] / (bottom - top))
        if with_columns:
            results[4, index] = max_column_mean
    return prefetch_sum


@compile_subroutine
def _gather_outline(
    image: PixelArray, x: float, y: float, radius: float, relative_rays: FloatArray, buffer: FloatArray
) -> tuple[np.uint64, float]:
    """Copy the pixels inside an outline to `buffer`, and return their number and the highest mean of a column."""
    shortest_ray, longest_ray = find_ray_range(relative_rays)
    min_radius, max_radius = radius * shortest_ray, radius * longest_ray
    pixel_count = 0
    max_column_mean = -np.inf
    left, right = _find_pixel_range(x, max_radius**2, image.shape[1])
    for column in range(left, right):
        dx = column - x
        top, bottom = _find_pixel_range(y, max_radius**2 - dx**2, image.shape[0])
        first_index = pixel_count
        column_sum = 0.0
        for row in range(top, bottom):
            distance = np.sqrt(dx**2 + (row - y) ** 2)
            if distance < min_radius or distance < radius * interpolate_rays(relative_rays, dx, row - y):
                buffer[pixel_count] = image[row, column]
                column_sum += image[row, column]
                pixel_count += 1
        if pixel_count > first_index:
            max_column_mean = max(max_column_mean, column_sum / (pixel_count - first_index))
    return np.uint64(pixel_count), max_column_mean
