"""The beadline: its segmentation in bright-field, and its relocation (line over droplet intensity) in fluorescence.

Any dark, elongated structure counts as line, so it may have any angle, offset and number of strands.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, FloatArray, IntArray, PixelArray
from dropscope.droplets.readout.beadline_kernels import (
    INNER_RADIUS_FRACTION,
    compute_relocations,
    mask_cells,
    segment_lines,
)
from dropscope.droplets.readout.missing_pixels import compute_covered_fraction
from dropscope.droplets.readout.registration import sample_shifted_windows
from dropscope.imaging.crops import crop, to_kernel_array
from dropscope.imaging.outlines import compute_directions
from dropscope.imaging.windows import extract_windows, sample_unit_disc

CELL_MASK_RADII = 2.0
MAX_FULL_RESOLUTION_RADIUS_PX = 40
DOWNSAMPLED_RADIUS = 24
"""Radius in samples to which larger droplets are reduced."""
PROBE_RADIUS_FRACTION = 0.75
PROBE_POINTS = PROBE_RADIUS_FRACTION * sample_unit_disc(128)


class LineMeasurements(NamedTuple):
    """The beadlines of n droplets in one channel, each of shape (n,). NaN where a line cannot be measured."""

    relocation: FloatArray
    standard_error: FloatArray
    background: FloatArray
    """The solution under the line, less the offset, in camera counts."""
    excess: FloatArray
    """The line less its background, in camera counts."""


class _WindowBatch(NamedTuple):
    """Bright-field windows of one size. `rows` indexes the frame's droplets, and `discs` is relative to `corners`."""

    rows: IntArray
    corners: FloatArray
    size: int
    discs: FloatArray
    weights: IntArray


class Beadlines:
    """The segmented beadlines of one frame.

    Parameters
    ----------
    brightfield
        Shape (height, width).
    discs
        x, y and radius of each droplet in pixels, shape (n, 3).
    relative_rays
        From `decode_relative_rays`, shape (n, rays).
    cells
        From `find_cells`, in bright-field coordinates. They are excluded from both line and background.
    margin
        From `find_margin`.

    Attributes
    ----------
    angle_deg
        Each line's angle from the x towards the y axis, shape (n,). NaN if there is no line.
    area_fraction
        The fraction of the inner disc that the line's core covers, shape (n,).
    """

    def __init__(
        self,
        brightfield: PixelArray,
        discs: FloatArray,
        relative_rays: FloatArray,
        cells: pd.DataFrame | None,
        margin: BoolArray | None,
    ) -> None:
        self._discs = discs
        self._relative_rays = relative_rays
        centres, radii = discs[:, :2], discs[:, 2]
        median_radius = float(np.median(radii)) if len(discs) else 0
        self._step_px = 1.0 if median_radius <= MAX_FULL_RESOLUTION_RADIUS_PX else median_radius / DOWNSAMPLED_RADIUS
        self._batches: list[_WindowBatch] = []
        results = np.empty((len(discs), 2), np.float32)
        cell_ranges, cell_masks = self._build_cell_masks(cells, np.zeros((len(discs), 2)))
        max_radii = radii * relative_rays.max(axis=1)
        half_widths = np.maximum(INNER_RADIUS_FRACTION * max_radii, PROBE_RADIUS_FRACTION * max_radii + self._step_px)
        for rows, windows, corners in extract_windows(brightfield, centres, half_widths, self._step_px):
            size = windows.shape[1]
            local_discs = np.column_stack([centres[rows] - corners, radii[rows]]) / self._step_px
            samples = windows.reshape(len(rows), -1)
            weights = mask_cells(np.ones(samples.shape, np.int8), local_discs, cell_ranges[rows], cell_masks)
            results[rows] = segment_lines(
                samples, _build_grid(size), local_discs, relative_rays[rows], PROBE_POINTS, weights
            )
            self._batches.append(_WindowBatch(rows, corners, size, local_discs, weights))
        self.angle_deg, self.area_fraction = results.T

        # Windows replicate the image's edge, so an inner disc that crosses it cannot be measured.
        inner_radii = INNER_RADIUS_FRACTION * discs[:, 2:]
        low, high = (inner_radii * extent for extent in _compute_extents(relative_rays))
        is_truncated = ((centres < low - 1) | (centres + high > brightfield.shape[::-1])).any(axis=1)
        if margin is not None:
            is_truncated |= (
                compute_covered_fraction(margin, np.column_stack([centres, inner_radii + 1]), relative_rays) > 0
            )
        self._is_unmeasurable = is_truncated | np.isnan(self.angle_deg)

    def measure_relocation(
        self,
        image: PixelArray,
        offset: FloatArray,
        shifts: FloatArray,
        spots: pd.DataFrame | None = None,
        is_selected: BoolArray | None = None,
    ) -> LineMeasurements:
        """Measure each line's intensity over its droplet's background.

        Parameters
        ----------
        image
            A fluorescence channel, shape (height, width).
        offset
            The channel's offset at each droplet in camera counts, shape (n,).
        shifts
            Each droplet's shift in the channel, in pixels, shape (n, 2).
        spots
            From `find_cells` on `image`. Masked in addition to the cells.
        is_selected
            The droplets to measure, shape (n,). By default all. The others are NaN.
        """
        image = to_kernel_array(image)
        results = np.full((len(self._discs), len(LineMeasurements._fields)), np.nan, np.float32)
        is_measured = ~self._is_unmeasurable if is_selected is None else is_selected & ~self._is_unmeasurable
        spot_ranges, spot_masks = self._build_cell_masks(spots, shifts)
        for batch in self._batches:
            selection = is_measured[batch.rows]
            rows, discs = batch.rows[selection], batch.discs[selection]
            if len(rows):
                windows = self._sample_windows(image, batch.corners[selection] + shifts[rows], batch.size)
                weights = mask_cells(batch.weights[selection], discs, spot_ranges[rows], spot_masks)
                results[rows] = compute_relocations(
                    windows, _build_grid(batch.size), discs, self._relative_rays[rows], offset[rows], weights
                )
        return LineMeasurements(*results.T)

    def _sample_windows(self, image: PixelArray, corners: FloatArray, size: int) -> FloatArray:
        if self._step_px == 1:
            windows = sample_shifted_windows(image, corners, size)
        else:
            x, y = (corners + self._step_px * (size - 1) / 2).T
            windows = crop(image, x, y, self._step_px * size / 2, size)
        return windows.reshape(len(corners), -1)

    def _build_cell_masks(self, cells: pd.DataFrame | None, shifts: FloatArray) -> tuple[IntArray, FloatArray]:
        """Build the arguments `cell_ranges` and `cells` of `mask_cells`."""
        if cells is None or cells.empty:
            return np.zeros((len(self._discs), 2), np.intp), np.empty((0, 3))
        droplet = cells.droplet.to_numpy()
        radius = cells.radius.to_numpy()
        relative_centres = np.column_stack([cells.x, cells.y]) - self._discs[droplet, :2] - shifts[droplet]
        mask_radii = CELL_MASK_RADII * np.maximum(radius, np.median(radius))
        masks = np.column_stack([relative_centres, mask_radii]) / self._step_px
        boundaries = np.searchsorted(droplet, np.arange(len(self._discs) + 1))
        return np.column_stack([boundaries[:-1], boundaries[1:]]), masks


def _compute_extents(relative_rays: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Compute how far each outline extends from its centroid along (-x, -y) and along (x, y), in radii."""
    if relative_rays.shape[1] == 1:
        return relative_rays, relative_rays
    vertices = relative_rays[:, None] * compute_directions().T
    return -vertices.min(axis=2), vertices.max(axis=2)


@lru_cache(8)
def _build_grid(size: int) -> FloatArray:
    """Build the x and y coordinates of a flattened window, shape (2, size * size)."""
    return np.indices((size, size), np.float32)[::-1].reshape(2, -1).copy()
