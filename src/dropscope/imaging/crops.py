"""Square crops around objects, at any sub-pixel centre and scale, by a separable box filter."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dropscope.core.parallel import compile_kernel
from dropscope.core.types import FloatArray, IntArray, PixelArray
from dropscope.imaging.outlines import decode_relative_rays, get_discs, interpolate_rays

KERNEL_TYPES = (np.uint8, np.uint16, np.float32)
"""Pixel types that kernels are compiled for. Each costs a compilation, so other types are converted to float32."""


def crop(image: PixelArray, x: ArrayLike, y: ArrayLike, half_width: ArrayLike, size: int) -> FloatArray:
    """Resample the squares that span `x ± half_width` and `y ± half_width`.

    Downsampling averages over each output pixel's area, and upsampling is bilinear. Beyond the image's border the
    nearest pixel is repeated.

    Parameters
    ----------
    image
        Shape (height, width).
    x, y
        Column and row of each centre in pixels, shape (n,).
    half_width
        In pixels: one number, or shape (n,).
    size
        Side of each crop in output pixels.

    Returns
    -------
    FloatArray
        Float32, shape (n, size, size).
    """
    boxes = np.column_stack(np.broadcast_arrays(*np.atleast_1d(x, y, half_width))).astype(np.float64)
    if image.ndim != 2 or not image.size:
        raise ValueError(f"The image to crop must be 2D and not empty, but has shape {image.shape}.")
    if not np.isfinite(boxes).all() or (boxes[:, 2] <= 0).any():
        raise ValueError("Crops need finite centres and positive half widths.")
    crops = np.empty((len(boxes), size, size), np.float32)
    _resample_boxes(to_kernel_array(image), np.ascontiguousarray(boxes), crops)
    return crops


def crop_outlines(image: PixelArray, droplets: pd.DataFrame, half_width_radii: float, size: int) -> FloatArray:
    """Crop droplets so that each outline maps to the same circle, as a model of round droplets expects.

    An outline is rescaled along each of its rays. Thus the crop of a plug has both of its ends, and no more of its
    neighbours than the crop of a round droplet.

    Parameters
    ----------
    image
        Shape (height, width).
    droplets
        n rows with `x`, `y` and `radius` in pixels, and optionally `outline`.
    half_width_radii
        Half the side of a crop, in radii of that circle.
    size
        Side of each crop in output pixels.

    Returns
    -------
    FloatArray
        Float32, shape (n, size, size).
    """
    return crop_rays(image, get_discs(droplets), decode_relative_rays(droplets), half_width_radii, size)


def crop_rays(
    image: PixelArray, discs: FloatArray, relative_rays: FloatArray, half_width_radii: float, size: int
) -> FloatArray:
    """Crop as `crop_outlines` does, from decoded outlines. It suits many small batches, for which a table is slow.

    Parameters
    ----------
    image, half_width_radii, size
        As for `crop_outlines`.
    discs, relative_rays
        The results of `outlines.get_discs` and `outlines.decode_relative_rays`.
    """
    x, y, radius = discs.T
    crops = crop(image, x, y, half_width_radii * radius, size)
    if len(indices := np.flatnonzero((relative_rays != 1).any(axis=1))):
        rays = half_width_radii * (relative_rays[indices] * radius[indices, None])
        _resample_outlines(to_kernel_array(image), x[indices], y[indices], rays, indices, crops)
    return crops


def to_kernel_array(image: PixelArray) -> PixelArray:
    """Convert an image to a read-only, contiguous array of one of `KERNEL_TYPES`, copying only if necessary.

    Parameters
    ----------
    image
        Array of any shape and real type.
    """
    pixels = np.ascontiguousarray(image, image.dtype if image.dtype in KERNEL_TYPES else np.float32).view()
    pixels.flags.writeable = False  # numba would compile read-only and writeable arrays separately.
    return pixels


@compile_kernel
def _compute_filter_taps(centre: float, half_width: float, length: int, size: int) -> tuple[IntArray, FloatArray]:
    """Compute, along one axis, the input pixels that each output pixel covers and their weights: (taps, size) each."""
    step = 2 * half_width / size
    span = min(max(step, 1.0), length)
    tap_count = int(np.ceil(span)) + 1
    pixels = np.empty((tap_count, size), np.uint32)
    weights = np.empty((tap_count, size), np.float32)
    for i in range(size):
        start = centre - half_width + (i + 0.5) * step - span / 2 + 0.5
        first_pixel = np.floor(start)
        for tap in range(tap_count):
            pixel = first_pixel + tap
            pixels[tap, i] = min(max(pixel, 0.0), length - 1.0)
            weights[tap, i] = max(min(pixel + 1, start + span) - max(pixel, start), 0.0) / span
    return pixels, weights


@compile_kernel
def _resample_boxes(image: PixelArray, boxes: FloatArray, crops: FloatArray) -> None:
    """Fill `crops` from `boxes` (x, y, half width), filtering each output row vertically and then horizontally."""
    size = crops.shape[1]
    line = np.empty(image.shape[1], np.float32)
    for box in range(len(boxes)):
        columns, column_weights = _compute_filter_taps(boxes[box, 0], boxes[box, 2], image.shape[1], size)
        rows, row_weights = _compute_filter_taps(boxes[box, 1], boxes[box, 2], image.shape[0], size)
        left = np.uint64(columns[0, 0])
        right = np.uint64(columns[-1, -1] + 1)
        for i in range(size):
            for column in range(left, right):
                line[column] = 0
            for tap in range(len(rows)):
                row = rows[tap, i]
                weight = row_weights[tap, i]
                for column in range(left, right):
                    line[column] += weight * np.float32(image[row, column])
            for j in range(size):
                crops[box, i, j] = 0
            for tap in range(len(columns)):
                for j in range(size):
                    crops[box, i, j] += column_weights[tap, j] * line[columns[tap, j]]


@compile_kernel
def _resample_outlines(
    image: PixelArray, x: FloatArray, y: FloatArray, rays: FloatArray, indices: IntArray, crops: FloatArray
) -> None:
    """Fill `crops[indices]` with the box filter of `crop`, mapping each outline to the crop's inscribed circle."""
    size = crops.shape[1]
    height, width = image.shape
    for droplet in range(len(indices)):
        for i in range(size):
            for j in range(size):
                u, v = j - (size - 1) / 2, i - (size - 1) / 2
                step = 2 * interpolate_rays(rays[droplet], u, v) / size
                span = max(step, 1.0)
                left = x[droplet] + u * step - span / 2 + 0.5
                top = y[droplet] + v * step - span / 2 + 0.5
                total = 0.0
                for row in range(int(np.floor(top)), int(np.ceil(top + span))):
                    row_weight = min(row + 1, top + span) - max(row, top)
                    for column in range(int(np.floor(left)), int(np.ceil(left + span))):
                        weight = row_weight * (min(column + 1, left + span) - max(column, left))
                        total += weight * image[min(max(row, 0), height - 1), min(max(column, 0), width - 1)]
                crops[indices[droplet], i, j] = total / span**2
