"""Pixels without data: isolated NaN values, and the black or NaN margin of a stitched image."""

import cv2
import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, FloatArray, PixelArray
from dropscope.droplets.readout.discs import DiscStatistics, compute_disc_statistics
from dropscope.imaging.outlines import decode_relative_rays, get_discs, sample_outlines

MIN_MARGIN_WIDTH_PX = 3
MIN_MARGIN_LENGTH_RADII = 3
MIN_MISSING_TILE_FILL = 0.95
"""A black region away from the image's border is a missing tile if it fills this fraction of its bounding box."""
MAX_CUT_FRACTION = 0.6
"""If black regions cut more of the droplets, they are the oil of a dark image."""
_KERNEL = np.ones((MIN_MARGIN_WIDTH_PX, MIN_MARGIN_WIDTH_PX), np.uint8)


def find_margin(image: PixelArray, discs: FloatArray) -> BoolArray | None:
    """Find the black or NaN regions that stitching leaves at the border and in place of missing tiles.

    Parameters
    ----------
    image
        The channel in which droplets are detected, shape (height, width).
    discs
        x, y and radius of each droplet in pixels, shape (n, 3).

    Returns
    -------
    BoolArray or None
        Shape (height, width), or None without a margin.
    """
    if not len(discs):
        return None
    min_length_px = MIN_MARGIN_LENGTH_RADII * np.median(discs[:, 2])
    # Most images have no margin, which a sparse sample shows at a ninth of the cost.
    sample = _find_blank_pixels(image[::MIN_MARGIN_WIDTH_PX, ::MIN_MARGIN_WIDTH_PX])
    contours, _ = cv2.findContours(sample, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if all(MIN_MARGIN_WIDTH_PX * (max(cv2.boundingRect(contour)[2:]) + 1) < min_length_px for contour in contours):
        return None
    opened = cv2.morphologyEx(_find_blank_pixels(image), cv2.MORPH_OPEN, _KERNEL)
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(opened)
    left, top, width, height, area = statistics.T
    touches_border = (left == 0) | (top == 0) | (left + width == image.shape[1]) | (top + height == image.shape[0])
    is_rectangle = area >= MIN_MISSING_TILE_FILL * width * height
    is_margin = (touches_border | is_rectangle) & (np.maximum(width, height) > min_length_px)
    is_margin[0] = False
    margin: BoolArray = is_margin[labels]
    outer_discs = discs * [1, 1, 1.2]
    return margin if 0 < np.mean(compute_covered_fraction(margin, outer_discs) > 0) <= MAX_CUT_FRACTION else None


def _find_blank_pixels(image: PixelArray) -> PixelArray:
    return ((image == 0) | ~np.isfinite(image)).view(np.uint8)


def flag_margin_droplets(circles: pd.DataFrame, image: PixelArray) -> pd.DataFrame:
    """Set `at_border` for the droplets that a stitching margin cuts.

    Parameters
    ----------
    circles
        `x`, `y`, `radius` and `at_border` of each droplet, and optionally `outline`. It is not modified.
    image
        The channel in which they were detected, shape (height, width).
    """
    discs = get_discs(circles)
    margin = find_margin(image, discs)
    if margin is None:
        return circles
    is_cut = compute_covered_fraction(margin, discs, decode_relative_rays(circles)) > 0
    return circles.assign(at_border=circles.at_border | is_cut)


def compute_covered_fraction(mask: BoolArray, discs: FloatArray, relative_rays: FloatArray | None = None) -> FloatArray:
    """Compute the fraction of each disc's pixels that a mask selects.

    Parameters
    ----------
    mask
        Shape (height, width).
    discs
        x, y and radius in pixels, shape (n, 3).
    relative_rays
        From `decode_relative_rays`, shape (n, rays). By default all are circles.
    """
    return np.nan_to_num(compute_disc_statistics(mask.view(np.uint8), discs, relative_rays).mean)


def interpolate_missing_pixels(image: PixelArray) -> tuple[PixelArray, BoolArray | None]:
    """Replace each NaN or infinite pixel by the mean of its finite neighbours, or by NaN if it has none.

    Parameters
    ----------
    image
        One channel, shape (height, width). It is not modified.

    Returns
    -------
    image : PixelArray
        The input itself if no pixel is missing.
    is_missing : BoolArray or None
        The input's missing pixels, or None if it has none.
    """
    if image.dtype.kind != "f" or not (is_missing := ~np.isfinite(image)).any():
        return image, None
    repaired = np.where(is_missing, 0, image).astype(np.float32)
    totals = cv2.blur(repaired, (3, 3))[is_missing]
    coverage = cv2.blur((~is_missing).astype(np.float32), (3, 3))[is_missing]
    repaired[is_missing] = np.divide(totals, coverage, out=np.full_like(totals, np.nan), where=coverage > 0.05)
    return repaired, is_missing


def exclude_pixels(
    statistics: DiscStatistics, image: PixelArray, discs: FloatArray, relative_rays: FloatArray, is_excluded: BoolArray
) -> None:
    """Compute the statistics of the discs that contain excluded pixels again, without those pixels.

    Parameters
    ----------
    statistics
        From `compute_disc_statistics`. It is modified.
    image, is_excluded
        One channel and its excluded pixels, each of shape (height, width).
    discs
        x, y and radius in pixels, shape (n, 3).
    relative_rays
        From `decode_relative_rays`, shape (n, rays).
    """
    for index in np.flatnonzero(compute_covered_fraction(is_excluded, discs, relative_rays)):
        x, y, radius = discs[index]
        max_radius = radius * relative_rays[index].max()
        rows, columns = np.mgrid[
            max(int(y - max_radius), 0) : min(int(y + max_radius) + 1, image.shape[0]),
            max(int(x - max_radius), 0) : min(int(x + max_radius) + 1, image.shape[1]),
        ].reshape(2, -1)
        limits = radius * sample_outlines(relative_rays, np.full(len(rows), index), columns - x, rows - y)
        pixels = image[rows, columns][(np.hypot(columns - x, rows - y) < limits) & ~is_excluded[rows, columns]]
        values = (pixels.mean(), np.median(pixels), pixels.max(), pixels.std()) if len(pixels) else (np.nan,) * 4
        for statistic, value in zip(statistics, (*values, np.nan), strict=True):
            statistic[index] = value
