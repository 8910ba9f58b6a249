"""Detection of stained cells inside droplets.

A cell is an isotropic peak of the Laplacian-of-Gaussian response (see `peaks`) that is significant against its
droplet's noise and is separated by a valley from every stronger peak nearby. The thresholds derive from the noise, so a
stain without cells gives no detections. The filter's scale is adapted to the median radius of the cells that it finds.
"""

import numpy as np
import pandas as pd

from dropscope.core.statistics import MAD_TO_SD
from dropscope.core.types import FloatArray, IntArray, PixelArray, RecordArray
from dropscope.detect.peaks import PEAK_COLUMNS, WINDOW_MARGIN, find_peaks
from dropscope.imaging.crops import to_kernel_array
from dropscope.imaging.outlines import decode_relative_rays, get_discs
from dropscope.imaging.windows import extract_windows

INITIAL_RADIUS_RATIO = 0.14
"""Initial estimate of a cell's radius, as a fraction of its droplet's shortest ray."""
MIN_RADIUS_PX = 1.2
MAX_FULL_RESOLUTION_RADIUS_PX = 4.0
DOWNSAMPLED_RADIUS = 2.5
"""Larger cells are downsampled to this radius, in samples."""
SIGMA_PER_RADIUS = 0.43
MIN_SIGMA = 0.65
MAX_SCALE_ITERATIONS = 3
OVERSIZE_RATIO = 1.4
"""A peak whose radius exceeds the search radius by this ratio may lie on the plateau of a larger cell."""
NOISE_DROPLET_COUNT = 30
MIN_CURVATURE_FRACTION = 0.3
"""A peak is elongated if its minor curvature is below this fraction of the response. A round cell has nearly 0.5."""
SIGNIFICANCE_SDS = 5.2
MIN_CURVATURE_SDS = 1.5
QUANTISATION_NOISE = 0.12
"""Lower bound of the response's noise for integer pixels, at a sigma of 1."""
MIN_INTEGER_BRIGHTNESS = 1.5
DOUBTFUL_SIGNIFICANCE = 1.3
"""A peak that exceeds its threshold by less than this ratio is doubtful."""
DOUBTFUL_BRIGHTNESS = 0.15
"""A cell below this fraction of the median brightness is doubtful."""

COLUMNS = ("droplet", "x", "y", "radius", "brightness", "doubtful")
_CELL_DTYPE = np.dtype(
    [
        ("droplet", int),
        ("x", float),
        ("y", float),
        ("radius", float),
        ("brightness", float),
        ("doubtful", bool),
        ("elongated", bool),
    ]
)


def find_cells(stain: PixelArray, circles: pd.DataFrame, adapt: bool = True) -> pd.DataFrame:
    """Find the stained cells in each droplet.

    Parameters
    ----------
    stain
        The stain's channel, shape (height, width).
    circles
        Droplets, with `x`, `y` and `radius` in pixels, and optionally `outline`.
    adapt
        Whether to measure the cells' size. If False, their radius is fixed at 0.14 droplet radii, for a channel in
        which other structures fluoresce too.

    Returns
    -------
    pandas.DataFrame
        One row per cell, the brightest of each droplet first: `droplet` (a row index of `circles`, from 0), `x`, `y`,
        `radius` (at half maximum), `brightness` (above the droplet's median) and `doubtful`.
    """
    stain = to_kernel_array(stain)
    discs = get_discs(circles)
    relative_rays = decode_relative_rays(circles)
    inradii = discs[:, 2] * relative_rays.min(axis=1)
    radius = max(INITIAL_RADIUS_RATIO * np.median(inradii), MIN_RADIUS_PX) if len(discs) else MIN_RADIUS_PX
    all_indices = np.arange(len(discs))
    cells = _detect_at_scale(stain, discs, relative_rays, all_indices, radius)
    if adapt:
        for _ in range(MAX_SCALE_ITERATIONS):
            measured_radius = max(np.median(cells["radius"]), MIN_RADIUS_PX) if len(cells) else radius
            if 0.7 < measured_radius / radius < 1.3:
                break
            radius = measured_radius
            cells = _detect_at_scale(stain, discs, relative_rays, all_indices, radius)
        cells = _merge_plateau_peaks(stain, discs, relative_rays, cells, radius)
    else:
        cells["radius"] = radius
    cells = cells[np.lexsort((-cells["brightness"], cells["droplet"]))]
    if len(cells):
        is_only_cell = np.bincount(cells["droplet"])[cells["droplet"]] == 1
        cells["doubtful"] |= is_only_cell & cells["elongated"]  # It may be two unresolved cells.
        cells["doubtful"] |= cells["brightness"] < DOUBTFUL_BRIGHTNESS * np.median(cells["brightness"])
    return pd.DataFrame({name: cells[name] for name in COLUMNS})


def _merge_plateau_peaks(
    stain: PixelArray, discs: FloatArray, relative_rays: FloatArray, cells: RecordArray, radius: float
) -> RecordArray:
    """Search at coarser scales the droplets where a large or saturated cell has a ring of peaks around its plateau."""
    while True:
        droplet = cells["droplet"]
        peak_count = np.bincount(droplet)[droplet]
        # A clump of three or more cells is wide too, but its peaks are isotropic.
        is_oversized = cells["radius"] > OVERSIZE_RATIO * radius
        on_plateau = is_oversized & ((peak_count == 2) | ((peak_count > 2) & cells["elongated"]))
        if not on_plateau.any():
            return cells
        radius = 1.2 * cells["radius"][on_plateau].min()
        noise_references = np.arange(0, len(discs), len(discs) // NOISE_DROPLET_COUNT + 1)
        coarse_cells = _detect_at_scale(
            stain, discs, relative_rays, np.union1d(droplet[on_plateau], noise_references), radius
        )
        coarse_cells = coarse_cells[np.isin(coarse_cells["droplet"], droplet[on_plateau])]
        cells = np.concatenate([cells[~np.isin(droplet, coarse_cells["droplet"])], coarse_cells])


def _detect_at_scale(
    stain: PixelArray, discs: FloatArray, relative_rays: FloatArray, indices: IntArray, cell_radius: float
) -> RecordArray:
    """Detect the cells of about `cell_radius` pixels in the droplets `discs[indices]`."""
    if not len(indices):
        return np.empty(0, _CELL_DTYPE)
    step = 1.0 if cell_radius <= MAX_FULL_RESOLUTION_RADIUS_PX else cell_radius / DOWNSAMPLED_RADIUS
    sigma = max(SIGMA_PER_RADIUS * cell_radius / step, MIN_SIGMA)
    peaks, noise_estimates = _collect_peaks(stain, discs[indices], relative_rays[indices], step, sigma)
    droplet = peaks["window"].astype(int)

    # Integer pixels can be flatter than their quantisation error, so their thresholds have lower bounds.
    is_integer = stain.dtype.kind == "u"
    min_noise_sd = QUANTISATION_NOISE / sigma**3 if is_integer else 1e-30
    min_brightness = MIN_INTEGER_BRIGHTNESS if is_integer else 0.0
    noise_sd = np.maximum(_estimate_response_noise(*noise_estimates.T), min_noise_sd)[droplet]
    threshold = SIGNIFICANCE_SDS * noise_sd
    significance = np.minimum(
        peaks["response"] / threshold, peaks["brightness"] / np.maximum(threshold, min_brightness)
    )
    is_significant = significance > 1
    is_cell = is_significant & (peaks["minor_curvature"] > MIN_CURVATURE_SDS * noise_sd)
    is_cell &= peaks["prominence"] > noise_sd
    is_narrowly_rejected = ~is_cell & is_significant & (peaks["prominence"] > 0)
    height, width = stain.shape
    is_in_image = (peaks["x"] > -1) & (peaks["x"] < width) & (peaks["y"] > -1) & (peaks["y"] < height)

    cells = np.empty(len(droplet), _CELL_DTYPE)
    cells["droplet"] = indices[droplet]
    cells["x"] = peaks["x"]
    cells["y"] = peaks["y"]
    cells["radius"] = step * peaks["radius"]
    cells["brightness"] = peaks["brightness"]
    cells["doubtful"] = (significance < DOUBTFUL_SIGNIFICANCE) | np.isin(droplet, droplet[is_narrowly_rejected])
    cells["elongated"] = peaks["minor_curvature"] < MIN_CURVATURE_FRACTION * peaks["response"]
    return cells[is_cell & is_in_image]


def _collect_peaks(
    stain: PixelArray, discs: FloatArray, relative_rays: FloatArray, step: float, sigma: float
) -> tuple[dict[str, FloatArray], FloatArray]:
    """Run `find_peaks` on all `discs`. In the columns, `window` indexes `discs`, and `x` and `y` are image pixels."""
    centres = discs[:, :2]
    radii = discs[:, 2]
    tables = []
    noise_estimates = np.empty((len(discs), 2))
    half_widths = radii * relative_rays.max(axis=1) + WINDOW_MARGIN * step + 0.5
    for indices, windows, corners in extract_windows(stain, centres, half_widths, step):
        local_discs = np.column_stack([centres[indices] - corners, radii[indices]]) / step
        finite_windows = windows if stain.dtype.kind == "u" else np.nan_to_num(windows, posinf=0, neginf=0)
        peaks, noise_estimates[indices] = find_peaks(finite_windows, local_discs, relative_rays[indices], sigma)
        window = peaks[:, 0].astype(int)
        tables.append(np.column_stack([indices[window], corners[window] + step * peaks[:, 1:3], peaks[:, 3:]]))
    return dict(zip(PEAK_COLUMNS, np.concatenate(tables).T, strict=True)), noise_estimates


def _estimate_response_noise(response_mad: FloatArray, white_noise_mad: FloatArray) -> FloatArray:
    """Estimate the SD of the response's noise in each droplet, since a fluorescent droplet is noisier than a dark one.

    Large cells inflate `response_mad` but hardly `white_noise_mad`, which therefore caps it.
    """
    white_noise_mad = np.maximum(white_noise_mad, np.median(white_noise_mad)) + 1e-7 * response_mad.max() + 1e-30
    capped_mad = np.minimum(response_mad, white_noise_mad * _estimate_empty_level(response_mad / white_noise_mad))
    return MAD_TO_SD * np.maximum(capped_mad, _estimate_empty_level(capped_mad))


def _estimate_empty_level(values: FloatArray) -> float:
    """Estimate the typical value of empty droplets from low quantiles, which holds even if most droplets have cells."""
    low, typical = np.quantile(values, [0.1, 0.4])
    return min(typical, 1.2 * low)
