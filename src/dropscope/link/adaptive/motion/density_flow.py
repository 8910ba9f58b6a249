"""The flow that the change in object density implies, before any link is known.

The continuity equation gives the divergence of the flux. Its curl-free solution is optimal transport for small
displacements, and is found by solving a screened Poisson equation with cosine transforms. It shows where objects were
pushed apart or together, and cannot show vortices.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from dropscope.core.types import FloatArray, IntArray

DENSITY_FEATURE_NAMES = (
    "fine_density",
    "coarse_density",
    "fine_density_change",
    "coarse_density_change",
    "absolute_density_change",
)

_MAX_GRID_SIZE = 1024
_MIN_CELL_SIZE = 0.5  # Spacings, like the next three.
_FINE_SIGMA = 1
_COARSE_SIGMA = 2.5
_SCREENING_LENGTH = 15.0  # Over longer distances, objects that left or were missed would be mistaken for a flow.
_MIN_DENSITY = 0.4  # Objects per square spacing. Bounds the flow in voids.


class DensityFlow(NamedTuple):
    """The estimate at the objects of one frame."""

    flow: FloatArray
    """Displacement towards the other frame, in spacings, shape (object_count, 2)."""
    features: FloatArray
    """Shape (object_count, len(DENSITY_FEATURE_NAMES))."""


class _Density(NamedTuple):
    """One frame's density on the grid."""

    coordinates: FloatArray  # Of the objects, in cells, shape (2, object_count).
    spectrum: FloatArray
    fine: FloatArray
    coarse: FloatArray


def estimate_flow_from_density(before_xy: FloatArray, after_xy: FloatArray) -> tuple[DensityFlow, DensityFlow]:
    """Estimate the smallest flow that turns one frame's density into the other's.

    Parameters
    ----------
    before_xy, after_xy
        Coordinates in spacings, without any bulk shift between them, shape (object_count, 2).

    Returns
    -------
    forward, backward : DensityFlow
        The estimates at the objects of the earlier and of the later frame.
    """
    lower_corner = np.maximum(before_xy.min(axis=0), after_xy.min(axis=0))
    upper_corner = np.minimum(before_xy.max(axis=0), after_xy.max(axis=0))
    shape = np.ceil(upper_corner - lower_corner).clip(2, _MAX_GRID_SIZE).astype(int)
    cell_size = ((upper_corner - lower_corner) / shape).clip(_MIN_CELL_SIZE)
    x_wavenumber, y_wavenumber = (
        np.pi * np.arange(count) / count / size for count, size in zip(shape, cell_size, strict=True)
    )
    squared_wavenumber = np.add.outer(x_wavenumber**2, y_wavenumber**2)

    def smooth_spectrum(spectrum: FloatArray, sigma: float) -> FloatArray:
        return fft.idctn(spectrum * np.exp(-squared_wavenumber * sigma**2 / 2), norm="ortho")

    def compute_density(xy: FloatArray) -> _Density:
        coordinates = ((xy - lower_corner) / cell_size - 0.5).T
        spectrum = fft.dctn(_deposit_on_grid(coordinates, shape) / cell_size.prod(), norm="ortho")
        fine = smooth_spectrum(spectrum, _FINE_SIGMA)
        return _Density(coordinates, spectrum, fine, smooth_spectrum(spectrum, _COARSE_SIGMA))

    before = compute_density(before_xy)
    after = compute_density(after_xy)
    potential_spectrum = (before.spectrum - after.spectrum) / (squared_wavenumber + _SCREENING_LENGTH**-2)
    flux = -np.array(np.gradient(smooth_spectrum(potential_spectrum, _FINE_SIGMA), *cell_size))
    flow = flux / ((before.fine + after.fine) / 2).clip(_MIN_DENSITY)
    return _sample_at_objects(flow, before, after), _sample_at_objects(-flow, after, before)


def _sample_at_objects(flow: FloatArray, own: _Density, other: _Density) -> DensityFlow:
    def interpolate_grids(*grids: FloatArray) -> FloatArray:
        return np.column_stack(
            [ndimage.map_coordinates(grid, own.coordinates, np.float32, order=1, mode="nearest") for grid in grids]
        )

    fine_change = 4 * (other.fine - own.fine)
    coarse_change = 4 * (other.coarse - own.coarse)
    features = interpolate_grids(2 * own.fine - 2, 2 * own.coarse - 2, fine_change, coarse_change, np.abs(fine_change))
    return DensityFlow(interpolate_grids(*flow), np.arcsinh(features))


def _deposit_on_grid(coordinates: FloatArray, shape: IntArray) -> FloatArray:
    """Count points with bilinear (cloud-in-cell) weights, so that displacements below one cell change the counts."""
    is_inside = ((coordinates > -0.501) & (coordinates < shape[:, None] - 0.499)).all(axis=0)
    x, y = coordinates[:, is_inside]
    counts = np.zeros(shape.prod())
    for column in np.floor(x), np.floor(x) + 1:
        for row in np.floor(y), np.floor(y) + 1:
            cells = np.ravel_multi_index((column.astype(int), row.astype(int)), shape, mode="clip")
            counts += np.bincount(cells, (1 - np.abs(x - column)) * (1 - np.abs(y - row)), len(counts))
    return counts.reshape(shape)
