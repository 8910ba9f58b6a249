"""Removal of the rims that overlapping droplets, as in a second layer, draw across each other's crops.

A foreign rim changes an embedding more than the droplet's own content does. Its radial profile is fitted to the frame
by least squares, and then its amplitude to each overlap. So nothing is removed where circles overlap but droplets do
not, as in a squeezed emulsion or beside a false detection. If overlaps are common, matching pursuit with the same
profile also finds the rims of droplets that were not detected.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from dropscope.core.types import FloatArray, IntArray

MAX_CENTRE_DISTANCE = 0.95
"""Droplets overlap if their centres are closer than this fraction of their summed radii."""
NEIGHBOUR_COUNT = 6
MIN_FIT_COUNT = 10
MAX_FIT_COUNT = 300
FIT_RADIUS = 0.8
"""Rims are fitted within this fraction of a droplet's radius, clear of its own rim."""
PROFILE_KNOTS = np.linspace(0.6, 1.3, 21)
"""Distances from the overlapping droplet's centre, in its radii. The profile is constant within and zero beyond."""
RIDGE_PIXEL_COUNT = 30
MIN_EXPLAINED_FRACTION = 0.25
"""Of the variance in the overlapped crops. The flat walls of a foam fit a circular rim worse than this."""
AMPLITUDE_PRIOR_PIXEL_COUNT = 2
AMPLITUDE_RANGE = (0, 2)
CONTRAST_RANGE = (0.3, 3)

# The search for undetected rims. Lengths are in radii.
MIN_CROSSED_FRACTION = 0.02
TEMPLATE_OFFSETS = np.linspace(-1.8, 1.8, 53)
MIN_TEMPLATE_DISTANCE = 0.3
MIN_TEMPLATE_AMPLITUDE = 0.7
MIN_TEMPLATE_CORRELATION = 0.5
MAX_UNDETECTED_COUNT = 3
WEIGHT_FLOOR = 0.05
"""Added to a pixel's typical deviation, as a fraction of the typical crop's range."""

type CropFunction = Callable[[slice | IntArray], FloatArray]


def remove_foreign_rims(crop_rows: CropFunction, geometry: FloatArray, radii: float) -> CropFunction:
    """Wrap a crop function, so that its crops lack the rims of the droplets that overlap them.

    Parameters
    ----------
    crop_rows
        From row numbers of `geometry` to bright-field crops, shape (rows, size, size).
    geometry
        The x, y and radius of every droplet of the frame, shape (n, 3).
    radii
        Half the width of a crop, in droplet radii.
    """
    if len(geometry) < MIN_FIT_COUNT:
        return crop_rows
    xy, radius = geometry[:, :2], geometry[:, 2]
    distance, neighbours = KDTree(xy).query(xy, range(2, NEIGHBOUR_COUNT + 2))
    overlaps = distance < MAX_CENTRE_DISTANCE * (radius[:, None] + radius[neighbours])
    is_crossed = (overlaps & (distance < FIT_RADIUS * radius[:, None] + radius[neighbours])).any(axis=1)
    if is_crossed.sum() < MIN_FIT_COUNT:
        return crop_rows
    model = _CropModel(crop_rows(slice(None, None, 1 + len(geometry) // MAX_FIT_COUNT)), radii)
    if not model.intensity_range:
        return crop_rows

    def compute_rim_distances(rows: IntArray) -> tuple[IntArray, FloatArray]:
        """For each overlap of `rows`, give the index into `rows`, and each pixel's distance in the other's radii."""
        index, rank = np.nonzero(overlaps[rows])
        own, other = rows[index], neighbours[rows[index], rank]
        offset = ((xy[other] - xy[own]) @ [1, 1j] / radius[own]).astype(np.complex64)
        return index, np.abs(model.pixels - offset[:, None, None]) * (radius[own] / radius[other])[:, None, None]

    sample = np.flatnonzero(is_crossed)[:: 1 + is_crossed.sum() // MAX_FIT_COUNT]
    crops = crop_rows(sample)
    index, rim_distances = compute_rim_distances(sample)
    residuals = model.compute_residuals(crops, model.compute_contrast(crops))
    profile, explained_fraction = _fit_profile(residuals, index, rim_distances[:, model.is_interior])
    depth = np.abs(profile).max()
    if explained_fraction < MIN_EXPLAINED_FRACTION:
        return crop_rows
    pursuit = _RimPursuit(model, profile) if is_crossed.mean() > MIN_CROSSED_FRACTION else None

    def crop_without_rims(rows: slice | IntArray) -> FloatArray:
        crops = crop_rows(rows)
        contrast = model.compute_contrast(crops)
        index, rim_distances = compute_rim_distances(np.arange(len(geometry))[rows])
        rims = np.interp(rim_distances, PROFILE_KNOTS, profile)
        basis = _subtract_row_means(rims[:, model.is_interior])
        prior = AMPLITUDE_PRIOR_PIXEL_COUNT * depth**2
        projections = (basis * model.compute_residuals(crops, contrast)[index]).sum(axis=1)
        amplitudes = ((projections + prior) / ((basis**2).sum(axis=1) + prior)).clip(*AMPLITUDE_RANGE)
        for crop_index, rim, amplitude in zip(index, rims, amplitudes, strict=True):
            crops[crop_index] -= amplitude * contrast[crop_index] * rim
        if pursuit is not None:
            pursuit.subtract_rims(crops, contrast)
        return crops

    return crop_without_rims


class _CropModel:
    """The median of some `crops`, which spans `radii`. A crop is this times its contrast, plus a residual."""

    def __init__(self, crops: FloatArray, radii: float) -> None:
        self._median = np.median(crops, axis=0)
        steps = ((np.arange(len(self._median)) + 0.5) / len(self._median) * 2 - 1) * radii
        self.pixels = (steps + 1j * steps[:, None]).astype(np.complex64)
        self.is_interior = np.abs(self.pixels) < FIT_RADIUS
        in_disc = np.abs(self.pixels) < 1
        self.intensity_range = np.ptp(self._median[in_disc])
        self._pattern = (self._median - self._median[in_disc].mean()) * in_disc
        self.sample = crops

    def compute_contrast(self, crops: FloatArray) -> FloatArray:
        """Regress crops on the median, which gives their local illumination, shape (crop_count, 1, 1)."""
        return np.tensordot(crops, self._pattern / (self._pattern**2).sum()).clip(*CONTRAST_RANGE)[:, None, None]

    def compute_residuals(self, crops: FloatArray, contrast: FloatArray) -> FloatArray:
        """Compute the interior pixels' deviations from the median, with a mean of 0, one row per crop."""
        return _subtract_row_means((crops / contrast - self._median)[:, self.is_interior])


class _RimPursuit:
    """Matching pursuit over the rims of equally large droplets at all offsets."""

    def __init__(self, model: _CropModel, profile: FloatArray) -> None:
        self._model = model
        offsets = (TEMPLATE_OFFSETS + 1j * TEMPLATE_OFFSETS[:, None]).ravel()
        offsets = offsets[(np.abs(offsets) > MIN_TEMPLATE_DISTANCE) & (np.abs(offsets) < 0.95 + FIT_RADIUS)]
        distances = np.abs(model.pixels - offsets[:, None, None])
        self._templates = np.interp(distances, PROFILE_KNOTS, profile).astype(np.float32)
        # Pixels that vary between droplets count less, so that a beadline is not taken for a rim.
        residuals = model.compute_residuals(model.sample, model.compute_contrast(model.sample))
        deviation = np.quantile(np.abs(residuals - np.median(residuals, axis=1, keepdims=True)), 0.75, axis=0)
        self._weights = (1 / (deviation + WEIGHT_FLOOR * model.intensity_range)).astype(np.float32)
        basis = self._whiten(self._templates[:, model.is_interior])
        self._norms = np.linalg.norm(basis, axis=1)
        self._basis = basis / self._norms[:, None]

    def _whiten(self, values: FloatArray) -> FloatArray:
        mean = np.average(values, axis=1, weights=self._weights**2, keepdims=True)
        return ((values - mean) * self._weights).astype(np.float32)

    def subtract_rims(self, crops: FloatArray, contrast: FloatArray) -> None:
        """Subtract the best matching rim from each crop, in place, for as long as one matches well."""
        active = np.arange(len(crops))
        for _ in range(MAX_UNDETECTED_COUNT):
            residuals = self._whiten(self._model.compute_residuals(crops[active], contrast[active]))
            projections = residuals @ self._basis.T
            projections *= projections > MIN_TEMPLATE_AMPLITUDE * self._norms
            best, projection = projections.argmax(axis=1), projections.max(axis=1)
            is_rim = projection > MIN_TEMPLATE_CORRELATION * np.linalg.norm(residuals, axis=1)
            active, best = active[is_rim], best[is_rim]
            amplitudes = (projection[is_rim] / self._norms[best]).clip(*AMPLITUDE_RANGE)
            crops[active] -= amplitudes[:, None, None] * contrast[active] * self._templates[best]


def _subtract_row_means(values: FloatArray) -> FloatArray:
    return values - values.mean(axis=1, keepdims=True)


def _fit_profile(residuals: FloatArray, index: IntArray, rim_distances: FloatArray) -> tuple[FloatArray, float]:
    """Fit the values at `PROFILE_KNOTS` by ridge regression, and return them with the explained fraction of variance.

    Parameters
    ----------
    residuals
        Shape (crop_count, pixel_count), with a mean of 0 in each crop.
    index, rim_distances
        For each overlap, its crop and the distances of that crop's pixels, shape (overlap_count, pixel_count).
    """
    knot_count = len(PROFILE_KNOTS)
    lower_knot, fraction = np.divmod(np.interp(rim_distances, PROFILE_KNOTS, np.arange(knot_count)), 1)
    cells = (index[:, None] * residuals.shape[1] + np.arange(residuals.shape[1])) * (knot_count + 1) + lower_knot
    cells = cells.astype(int).ravel()
    size = residuals.size * (knot_count + 1)
    weights = np.bincount(cells, 1 - fraction.ravel(), size) + np.bincount(cells + 1, fraction.ravel(), size)
    basis = weights.reshape(*residuals.shape, -1)[:, :, : knot_count - 1]
    basis = (basis - basis.mean(axis=1, keepdims=True)).reshape(residuals.size, -1)
    normal_matrix = basis.T @ basis + RIDGE_PIXEL_COUNT * np.eye(knot_count - 1)
    projections = basis.T @ residuals.ravel()
    values = np.linalg.solve(normal_matrix, projections)
    return np.append(values, 0), float(values @ projections / ((residuals**2).sum() or 1))
