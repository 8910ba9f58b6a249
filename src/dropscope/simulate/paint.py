"""The drawing primitive: ellipses with a radial profile, rasterised by scanline through a lookup table."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dropscope.core.parallel import compile_kernel
from dropscope.core.types import FloatArray

SAMPLES_PER_RADIUS = 256
EDGE_DISTANCE = np.arange(-SAMPLES_PER_RADIUS, SAMPLES_PER_RADIUS + 1) / SAMPLES_PER_RADIUS
"""The signed distances, in radii, at which profiles are sampled: -1 is an object's centre and 0 its edge."""
PROFILE_CUTOFF = 2e-3  # A profile is truncated where it falls below this fraction of its peak.


def make_ring_profile(centre: float, width: float) -> FloatArray:
    """Make the radial profile of a Gaussian ring, sampled at `EDGE_DISTANCE`.

    Parameters
    ----------
    centre
        Signed distance of the peak from the edge, in radii.
    width
        Standard deviation, in radii.
    """
    return np.exp(-0.5 * ((EDGE_DISTANCE - centre) / width) ** 2)


def make_disc_profile(softness: float) -> FloatArray:
    """Make the radial profile of a filled disc, sampled at `EDGE_DISTANCE`.

    Parameters
    ----------
    softness
        Width of the sigmoid edge, in radii.
    """
    return 0.5 - 0.5 * np.tanh(EDGE_DISTANCE / softness)


@dataclass
class Layer:
    """Ellipses that share a radial profile. The per-ellipse attributes broadcast to shape (n,)."""

    profile: FloatArray
    """Values at `EDGE_DISTANCE`."""
    weight: ArrayLike
    """Factor on the profile."""
    x: ArrayLike
    y: ArrayLike
    length: ArrayLike
    """Semi-axis along `angle`, in pixels."""
    width: ArrayLike | None = None
    """The other semi-axis, in pixels. None makes circles."""
    angle: ArrayLike = 0.0
    """Radians from the x axis towards the y axis."""
    unit_px: float = 0.0
    """Pixels per unit of `EDGE_DISTANCE`, which gives all sizes the same edge. 0 uses each ellipse's own radius."""
    opaque: bool = False
    """Whether overlaps take the maximum instead of the sum."""

    def __post_init__(self) -> None:
        width = self.length if self.width is None else self.width
        columns = self.x, self.y, self.length, width, np.cos(self.angle), np.sin(self.angle), self.weight
        self._ellipses = np.column_stack(np.broadcast_arrays(*columns)).astype(np.float32, order="C")
        is_visible = abs(self.profile) > PROFILE_CUTOFF * abs(self.profile).max()
        last_index = np.flatnonzero(is_visible).max(initial=SAMPLES_PER_RADIUS)
        self._lookup = np.append(self.profile[: last_index + 1], 0).astype(np.float32)

    def paint(self, canvas: FloatArray, top: int) -> None:
        """Add the ellipses to a horizontal strip of an image, in place.

        Parameters
        ----------
        canvas
            The strip, float32 of shape (rows, width).
        top
            Image row of the strip's first row.
        """
        _rasterise_ellipses(canvas, top, self._ellipses, self._lookup, float(self.unit_px), self.opaque)


@compile_kernel
def _rasterise_ellipses(
    canvas: FloatArray, top: int, ellipses: FloatArray, lookup: FloatArray, unit_px: float, opaque: bool
) -> None:
    row_count, column_count = canvas.shape
    last_index = np.float32(len(lookup) - 1)
    lookup_indices = np.empty(column_count, np.uint32)
    for index in range(len(ellipses)):
        x = ellipses[index, 0]
        y = ellipses[index, 1] - top
        length, width = ellipses[index, 2], ellipses[index, 3]
        cos, sin = ellipses[index, 4], ellipses[index, 5]
        weight = ellipses[index, 6]
        samples_per_radius = np.float32(SAMPLES_PER_RADIUS * (width / unit_px if unit_px else 1.0))
        max_radius = 1 + (last_index - SAMPLES_PER_RADIUS) / samples_per_radius
        extent = max_radius * max(length, width)
        if y + extent < 0 or y - extent > row_count or weight == 0:
            continue
        # The squared normalised radius, 1 on the edge, is x_factor * (dx - shear * dy)^2 + y_factor * dy^2.
        x_factor = (cos / length) ** 2 + (sin / width) ** 2
        shear = cos * sin * (1 / width**2 - 1 / length**2) / x_factor
        y_factor = 1 / (x_factor * (length * width) ** 2)
        extent = max_radius / np.sqrt(y_factor)
        centre_index = np.float32(SAMPLES_PER_RADIUS + 0.5 - samples_per_radius)
        for row in range(max(0, int(np.ceil(y - extent))), min(row_count, int(y + extent) + 1)):
            chord_centre = x + shear * (row - y)
            y_term = np.float32(y_factor * (row - y) ** 2)
            half_chord = np.sqrt(max(max_radius**2 - y_term, 0) / x_factor)
            left = max(0, int(np.ceil(chord_centre - half_chord)))
            scanline = canvas[row, left : max(left, int(chord_centre + half_chord) + 1)]
            first_dx = np.float32(left - chord_centre)
            # The arithmetic and the table lookup are separate loops, so that the first one vectorises.
            for i in range(len(scanline)):
                radius = np.sqrt(x_factor * (first_dx + np.float32(i)) ** 2 + y_term)
                lookup_indices[i] = min(max(centre_index + samples_per_radius * radius, np.float32(0)), last_index)
            for i in range(len(scanline)):
                value = weight * lookup[lookup_indices[i]]
                scanline[i] = max(scanline[i], value) if opaque else scanline[i] + value
