"""Each droplet's appearance, as a short embedding that the linker compares between frames."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from dropscope.core.parallel import map_in_threads
from dropscope.core.types import FloatArray, IntArray, PixelArray
from dropscope.droplets.overlaps import remove_foreign_rims
from dropscope.imaging.crops import crop_rays, to_kernel_array
from dropscope.imaging.outlines import decode_relative_rays, get_discs
from dropscope.models.model import ModelSource, load_model

BATCH_SIZE = 128
"""The crops of this many droplets fit in the processor's cache."""
MIN_CELL_SIGNAL_TO_NOISE = 8
STAIN_CROP_RADII = 0.7
STAIN_CROP_SIZE = 10
NOISE_QUANTILE = 0.1
EMPTY_STAIN_THRESHOLDS = 4
"""The assumed peak of a cell, in detection thresholds, if a frame shows none."""


def embed(
    brightfield: PixelArray, stain: PixelArray | None, circles: pd.DataFrame, model: ModelSource = None
) -> FloatArray:
    """Compute the appearance embedding of each droplet of one frame.

    Parameters
    ----------
    brightfield
        The bright-field plane, shape (height, width).
    stain
        The cell-stain plane of the same shape, or None.
    circles
        One row per droplet, with x, y and radius in pixels, and optionally outline.
    model
        An encoder. By default, the bundled one.

    Returns
    -------
    FloatArray
        Unit vectors, shape (droplets, features). Similar droplets have nearby vectors.
    """
    encoder = load_model(model, "encoder")
    geometry = encoder.card.input
    crop_rows = make_crop_function(brightfield, stain, circles, geometry["size"], geometry["radii"])
    batches = (slice(start, start + BATCH_SIZE) for start in range(0, max(len(circles), 1), BATCH_SIZE))
    return np.concatenate(list(map_in_threads(lambda rows: encoder(crop_rows(rows)), batches)))


def make_crop_function(
    brightfield: PixelArray, stain: PixelArray | None, circles: pd.DataFrame, size: int, radii: float
) -> Callable[[slice | IntArray], FloatArray]:
    """Make the function from row numbers of `circles` to the encoder's input, shape (rows, 2, size, size).

    The stain is in units of the frame's typical cell, which removes gain and bleaching. Without a stain it is zero.

    Parameters
    ----------
    brightfield, stain, circles
        As for `embed`.
    size
        The crop's side in pixels.
    radii
        The crop's half-width in droplet radii.
    """
    discs = get_discs(circles)
    relative_rays = decode_relative_rays(circles)

    def crop_plane(plane: PixelArray, rows: slice | IntArray) -> FloatArray:
        return _fill_missing_pixels(crop_rays(plane, discs[rows], relative_rays[rows], radii, size))

    crop_brightfield = remove_foreign_rims(partial(crop_plane, to_kernel_array(brightfield)), discs, radii)
    if stain is not None:
        stain = to_kernel_array(stain)
        stain_crops = crop_rays(stain, discs, relative_rays, STAIN_CROP_RADII, STAIN_CROP_SIZE)
        stain_gain = 1 / _estimate_cell_intensity(_fill_missing_pixels(stain_crops))

    def crop_rows(rows: slice | IntArray) -> FloatArray:
        crops = np.zeros((len(discs[rows]), 2, size, size), np.float32)
        crops[:, 0] = crop_brightfield(rows)
        if stain is not None:
            np.multiply(crop_plane(stain, rows), stain_gain, out=crops[:, 1])
        return crops

    return crop_rows


def _estimate_cell_intensity(crops: FloatArray) -> float:
    """Estimate a cell's peak as the geometric mean of the droplets' peaks that exceed the noise."""
    if not len(crops):
        return 1.0
    peaks = crops.max(axis=(1, 2)) - crops.mean(axis=(1, 2))
    noise = np.quantile(abs(np.diff(crops)).mean(axis=(1, 2)), NOISE_QUANTILE)
    threshold = MIN_CELL_SIGNAL_TO_NOISE * noise
    cell_peaks = peaks[peaks > max(threshold, peaks.mean() / 2)]  # An 8-bit image may have no measurable noise.
    if not len(cell_peaks):
        return float(EMPTY_STAIN_THRESHOLDS * threshold or 1)
    return float(np.exp(np.log(cell_peaks).mean()))


def _fill_missing_pixels(crops: FloatArray) -> FloatArray:
    """Replace non-finite pixels by their crop's mean."""
    is_finite = np.isfinite(crops)
    if is_finite.all():
        return crops
    mean = crops.sum(axis=(1, 2), where=is_finite) / np.maximum(is_finite.sum(axis=(1, 2)), 1)
    return np.where(is_finite, crops, mean[:, None, None])
