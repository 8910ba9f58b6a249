"""Retrospective flat-field estimation from the droplets themselves.

Droplets of one population contain the same dye, so their log intensity varies smoothly across the field with the
illumination, or with a gradient (see `illumination`). That variation is estimated on a grid by robust normalised
convolution, from coarse to fine.
"""

import cv2
import numpy as np

from dropscope.core.types import FloatArray, IntArray
from dropscope.droplets.assays.levels import find_level_boundaries

MIN_DROPLET_COUNT = 20
"""The number of droplets required in a frame, and under the finest kernel."""
MAX_GRID_SIZE = 1000
SCALE_COUNT = 6
OUTLIER_SCALE_MADS = 4
MAX_QUADRATIC_RESIDUAL_RATIO = 0.8


def fit_log_flat_field(
    log_intensity: FloatArray, points: FloatArray, query_points: FloatArray, frame_count: int
) -> FloatArray:
    """Fit a smooth field to each droplet's deviation from its population.

    Parameters
    ----------
    log_intensity
        Natural logarithms, corrected for bleaching, shape (n,).
    points
        x and y of those droplets in pixels, shape (n, 2).
    query_points
        Where to evaluate the field, shape (k, 2). Their bounding box contains `points`.
    frame_count
        The number of frames that the n droplets come from.

    Returns
    -------
    FloatArray
        Logarithm of the flat-field factor, shape (k,). Its mean over `points` is 0.
    """
    origin = query_points.min(axis=0)
    extent = np.ptp(query_points, axis=0) + 1
    droplet_spacing = np.sqrt(extent.prod() * frame_count / len(log_intensity))
    spacing = max(droplet_spacing, extent.max() / MAX_GRID_SIZE)
    width, height = (extent / spacing).astype(int) + 1
    shape = (height, width)

    def find_bins(coordinates: FloatArray) -> IntArray:
        columns, rows = ((coordinates - origin) / spacing).astype(int).T
        return rows * width + columns

    bins = find_bins(points)

    def smooth_on_grid(values: FloatArray, sigma: float) -> FloatArray:
        grid = np.bincount(bins, values, height * width).reshape(shape).astype(np.float32)
        return cv2.GaussianBlur(grid, (0, 0), sigma, borderType=cv2.BORDER_CONSTANT).ravel().astype(np.float32)

    field = _fit_quadratic(log_intensity, bins, shape)
    min_sigma = np.sqrt(MIN_DROPLET_COUNT / (4 * np.pi))
    max_sigma = max(max(shape) / 6, min_sigma)
    for sigma in [*np.geomspace(max_sigma, min_sigma, SCALE_COUNT), min_sigma]:
        residuals = compute_level_residuals(log_intensity - field[bins])
        outlier_scale = OUTLIER_SCALE_MADS * np.median(np.abs(residuals)) + 1e-6
        weights = 1 / (1 + (residuals / outlier_scale) ** 2) ** 2  # Geman-McClure.
        support = smooth_on_grid(weights, sigma)
        update = smooth_on_grid(weights * residuals, sigma) / (support + 1e-3 * support.mean())
        # Wiener shrinkage removes what sampling noise explains. Repeated frames of a droplet are not independent.
        noise_variance = np.mean(weights * residuals**2 * frame_count / support[bins]) / (4 * np.pi * sigma**2)
        field += update * max(1 - noise_variance / (np.mean(update[bins] ** 2) + 1e-12), 0)
    return field[find_bins(query_points)] - field[bins].mean()


def _fit_quadratic(log_intensity: FloatArray, bins: IntArray, shape: tuple[int, int]) -> FloatArray:
    """Fit an initial field that ignores populations, which vignetting can merge. Zero unless it reduces residuals."""
    y, x = np.indices(shape).reshape(2, -1) / max(shape)
    design = np.column_stack([np.ones_like(x), x, y, x * x, x * y, y * y])
    field = design @ np.linalg.lstsq(design[bins], log_intensity)[0]
    residual_before = np.median(np.abs(compute_level_residuals(log_intensity)))
    residual_after = np.median(np.abs(compute_level_residuals(log_intensity - field[bins])))
    return field if residual_after < MAX_QUADRATIC_RESIDUAL_RATIO * residual_before else np.zeros_like(field)


def compute_level_residuals(log_intensity: FloatArray) -> FloatArray:
    """Subtract from each droplet the median of its intensity level.

    Parameters
    ----------
    log_intensity
        Natural logarithms, shape (n,).
    """
    levels = np.searchsorted(find_level_boundaries(log_intensity), log_intensity)
    medians = np.array([np.median(log_intensity[levels == level]) for level in range(levels.max() + 1)])
    return log_intensity - medians[levels]
