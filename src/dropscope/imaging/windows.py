"""Square windows around many objects, and fast statistics for the kernels that measure them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dropscope.core.parallel import compile_kernel, compile_subroutine
from dropscope.core.types import FloatArray, IntArray, PixelArray
from dropscope.imaging.crops import crop, to_kernel_array

BATCH_SAMPLE_COUNT = 200_000
"""About as many samples as fit the processor's cache."""
CACHE_LINE_BYTES = 64
MAX_BISECTIONS = 24


class WindowBatch(NamedTuple):
    """Windows of one size."""

    indices: IntArray
    """Index of each window's object, shape (n,)."""
    windows: FloatArray
    """Float32 samples, shape (n, size, size)."""
    corners: FloatArray
    """Coordinates (x, y) of each window's first sample in pixels, shape (n, 2)."""


def extract_windows(
    image: PixelArray, centres: FloatArray, half_widths: FloatArray, step: float, shift: FloatArray | float = 0.0
) -> Iterator[WindowBatch]:
    """Extract a window around each object, in batches that fit the processor's cache.

    Parameters
    ----------
    image
        Shape (height, width). Beyond its border the nearest pixel is repeated.
    centres
        Coordinates (x, y) in pixels, shape (n, 2).
    half_widths
        Minimum distance from each centre to its window's sides in pixels, shape (n,).
    step
        Sample spacing in pixels. A step of 1 copies pixels, which is sharper and several times faster than resampling.
    shift
        Translation (x, y), in pixels, of `image` against the image that `centres` and the corners refer to.
    """
    if not (np.isfinite(centres).all() and np.isfinite(half_widths).all()):
        raise ValueError("Windows need finite centres and half widths.")
    image = to_kernel_array(image)
    sizes = 4 * np.ceil(half_widths / step / 2).astype(int).clip(3)
    if len(sizes):
        # Sizes just below the common one are rounded up to it, so that most windows take one pass over the image.
        common_size = int(np.quantile(sizes, 0.9, method="higher"))
        sizes[(sizes < common_size) & (sizes > 0.75 * common_size)] = common_size
    for size in np.unique(sizes).tolist():
        indices = np.flatnonzero(sizes == size)
        indices = indices[np.argsort(centres[indices, 1])]
        corners = np.rint(centres[indices] - step * (size - 1) / 2)
        batch_size = max(BATCH_SAMPLE_COUNT // size**2, 1)
        for start in range(0, len(indices), batch_size):
            batch = slice(start, start + batch_size)
            windows = _sample_windows(image, corners[batch] + shift, size, step)
            yield WindowBatch(indices[batch], windows, corners[batch])


def _sample_windows(image: PixelArray, corners: FloatArray, size: int, step: float) -> FloatArray:
    if step != 1:
        x, y = (corners + step * (size - 1) / 2).T
        return crop(image, x, y, step * size / 2, size)
    windows = np.empty((len(corners), size, size), np.float32)
    _copy_windows(image, corners.astype(np.int64), windows)
    return windows


@compile_kernel
def _copy_windows(image: PixelArray, corners: IntArray, windows: FloatArray) -> float:
    """Fill `windows` from `corners`, which are sorted by y. The result only keeps the prefetch from being removed."""
    height, width = image.shape
    size = windows.shape[1]
    top = max(corners[0, 1], 0)
    bottom = min(corners[-1, 1] + size, height)
    is_dense = (bottom - top) * width < 4 * windows.size
    prefetch_sum = prefetch_window(image, top, bottom) if is_dense else 0.0
    for window in range(len(corners)):
        left = corners[window, 0]
        for i in range(size):
            row = min(max(corners[window, 1] + i, 0), height - 1)
            if 0 <= left <= width - size:
                for j in range(size):
                    windows[window, i, j] = image[row, np.uint64(left + j)]
            else:
                for j in range(size):
                    windows[window, i, j] = image[row, min(max(left + j, 0), width - 1)]
    return prefetch_sum


@compile_subroutine
def prefetch_window(image: PixelArray, top: int, bottom: int) -> float:
    """Load rows into the cache sequentially. Scattered reads from main memory would take twice as long as the work.

    Parameters
    ----------
    image
        Shape (height, width).
    top, bottom
        The rows `top:bottom` are loaded.

    Returns
    -------
    float
        A meaningless sum. The calling kernel must return it, or the compiler removes the reads.
    """
    total = 0.0
    for row in range(top, bottom):
        for column in range(0, image.shape[1], CACHE_LINE_BYTES // image.itemsize):
            total += image[row, column]
    return total


@compile_subroutine
def bisect_quantile(values: FloatArray, fraction: float, low: float, high: float, tolerance: float) -> float:
    """Find a quantile by bisection, which is far faster than sorting.

    Parameters
    ----------
    values
        Float32, shape (n,).
    fraction
        Fraction of the values that lie at or below the quantile.
    low, high
        Bounds of the quantile.
    tolerance
        The result exceeds the quantile by at most this.
    """
    for _ in range(MAX_BISECTIONS):
        if not high - low > tolerance:
            break
        middle = np.float32((low + high) / 2)
        count_below = np.int32(0)
        for i in range(len(values)):
            count_below = np.int32(count_below + (values[i] <= middle))
        if count_below >= fraction * len(values):
            high = np.float64(middle)
        else:
            low = np.float64(middle)
    return high


@compile_subroutine
def compute_mean_and_sd(values: FloatArray) -> tuple[float, float]:
    """Compute the mean and the standard deviation in one pass, relative to the first value to limit cancellation.

    Parameters
    ----------
    values
        Float32, shape (n,), not empty.
    """
    origin = values[0]
    total = np.float32(0)
    sum_of_squares = np.float32(0)
    for i in range(len(values)):
        total += values[i] - origin
        sum_of_squares += (values[i] - origin) ** 2
    mean = np.float64(total) / len(values)
    return mean + origin, np.sqrt(max(sum_of_squares / len(values) - mean**2, 0.0))


@compile_subroutine
def compute_quantile(values: FloatArray, fraction: float) -> float:
    """Compute a quantile to within a thousandth of the standard deviation.

    Parameters
    ----------
    values
        Float32, shape (n,), not empty.
    fraction
        From 0.1 to 0.9. By Cantelli's inequality, such quantiles lie within three standard deviations of the mean.
    """
    mean, sd = compute_mean_and_sd(values)
    return bisect_quantile(values, fraction, mean - 3 * sd, mean + 3 * sd, sd / 1000)


@compile_subroutine
def compute_maximum(values: FloatArray) -> np.float32:
    """Compute the maximum. Positive floats are compared as integers, since only that reduction is vectorised.

    Parameters
    ----------
    values
        Float32, shape (n,), not empty.
    """
    bits = values.view(np.int32)
    max_bits = np.int32(0)
    for i in range(len(bits)):
        max_bits = max(max_bits, bits[i])
    if max_bits > 0:
        return np.int32(max_bits).view(np.float32)
    maximum = values[0]
    for value in values:
        maximum = max(maximum, value)
    return maximum


def sample_unit_disc(count: int) -> FloatArray:
    """Sample the unit disc evenly on a golden-angle spiral. Unlike a grid, it has no rows that a beadline could miss.

    Parameters
    ----------
    count
        Number of points.

    Returns
    -------
    FloatArray
        Coordinates (x, y), shape (count, 2).
    """
    index = np.arange(count) + 0.5
    angle = index * np.pi * (3 - np.sqrt(5))
    return np.sqrt(index / count)[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
