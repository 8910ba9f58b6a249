"""The bright-field image of one cell, by scalar wave optics.

The cell is a granular ellipsoid that retards and absorbs light. A plane wave crosses it by the multislice method and
propagates to the focal plane by the angular spectrum method, within the objective's aperture. Each point of the
condenser shifts the pattern in proportion to the defocus, so partial coherence is a blur that grows with defocus.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy import fft

from dropscope.core.types import ComplexArray, FloatArray, IntArray

WAVELENGTH_UM = 0.55
SLICE_COUNT = 3
GRANULE_COUNT = 80
TAPER_PX = 6
MAX_EXPONENT = 30  # Avoids subnormal numbers, which are slow.


class Imaging(NamedTuple):
    """The illumination, the objective's aberration, and factors on the optical properties of a kind of cell."""

    coherence_factor: float = 0.15
    """Angular spread of the illumination, as a fraction of the numerical aperture."""
    spherical_aberration_rad: float = 0.0
    """Phase error at the edge of the pupil."""
    refraction: float = 1.0
    absorption: float = 1.0
    granule_size: float = 1.0
    granule_contrast: float = 1.0


DEFAULT_IMAGING = Imaging()


def render_cell(
    cell: Any,
    pixel_size_um: float,
    aperture: float,
    medium_index: float,
    seed: int,
    imaging: Imaging = DEFAULT_IMAGING,
) -> tuple[FloatArray, IntArray]:
    """Render the transmittance around one cell.

    Parameters
    ----------
    cell
        A row of the ground-truth table, as a named tuple.
    pixel_size_um
        Pixel size in the sample.
    aperture
        Numerical aperture of the objective.
    medium_index
        Refractive index of the medium.
    seed
        With the cell's identity, determines its internal structure.
    imaging
        The illumination and the kind of cell.

    Returns
    -------
    patch
        Relative intensity, shape (size, size).
    corner
        Image x and y of the patch's first pixel, shape (2,).
    """
    defocus_radius_px = aperture * abs(cell.defocus_um) / pixel_size_um
    margin_px = max(0.9, 4 * imaging.coherence_factor) * defocus_radius_px
    size = fft.next_fast_len(int(cell.length_um / pixel_size_um + margin_px + 24), real=True)
    corner = np.round([cell.x, cell.y]).astype(int) - size // 2
    x = ((np.arange(size) + corner[0] - cell.x) * pixel_size_um).astype(np.float32)
    y = ((np.arange(size) + corner[1] - cell.y) * pixel_size_um).astype(np.float32)[:, None]
    transmissions, slice_thickness_um = _compute_transmission_functions(cell, x, y, seed, imaging)
    phase_per_um, pupil = _compute_pupil(
        size, pixel_size_um, aperture, imaging.coherence_factor, imaging.spherical_aberration_rad
    )

    slice_propagator = _compute_phasor(phase_per_um * np.float32(slice_thickness_um / medium_index))
    field = transmissions[0]
    for transmission in transmissions[1:]:
        field = fft.ifft2(fft.fft2(field) * slice_propagator) * transmission
    distance_to_focus_um = -cell.defocus_um - slice_thickness_um / medium_index * (SLICE_COUNT - 1) / 2
    field = fft.ifft2(fft.fft2(field) * pupil * _compute_phasor(phase_per_um * np.float32(distance_to_focus_um)))

    blur_px = np.hypot(0.4, imaging.coherence_factor * defocus_radius_px)
    contrast = cv2.GaussianBlur(field.real**2 + field.imag**2 - 1, (0, 0), blur_px)
    border_distance = np.minimum(np.arange(size), np.arange(size)[::-1])
    taper = np.minimum(border_distance / TAPER_PX, 1).astype(np.float32)
    return 1 + contrast * taper * taper[:, None], corner


def _compute_transmission_functions(
    cell: Any, x: FloatArray, y: FloatArray, seed: int, imaging: Imaging
) -> tuple[ComplexArray, float]:
    """Compute each slice's complex transmission, lowest first, and the slice thickness in micrometres."""
    rng = np.random.default_rng([seed, cell.truth])
    material = rng.uniform([0.005, 0.006], [0.012, 0.016]) * [imaging.refraction, imaging.absorption]
    index_contrast, absorption_per_um = material.astype(np.float32)
    major = cell.length_um / 2
    minor = cell.width_um / 2
    angles = np.radians([cell.heading_deg, cell.pitch_deg, cell.roll_deg])
    cos_heading, cos_pitch, cos_roll = np.cos(angles).tolist()
    sin_heading, sin_pitch, sin_roll = np.sin(angles).tolist()

    # Intersect each pixel's vertical ray with the pitched ellipsoid, whose posterior end is wider.
    along = x * cos_heading + y * sin_heading
    across = y * cos_heading - x * sin_heading
    half_length = float(np.hypot(major * cos_pitch, minor * sin_pitch))
    half_height = float(np.hypot(major * sin_pitch, minor * cos_pitch))
    half_width = minor * np.clip(1 - 0.2 * along / half_length, 0.5, 1.5)
    squared_depth = np.maximum(1 - (along / half_length) ** 2 - (across / half_width) ** 2, 0)
    half_chord = major * minor / half_length * np.sqrt(squared_depth)
    chord_centre = along * ((major * major - minor * minor) * sin_pitch * cos_pitch / half_length**2)
    boundaries = np.linspace(-half_height, half_height, SLICE_COUNT + 1, dtype=np.float32)[:, None, None]
    thickness = np.diff(np.clip(boundaries, chord_centre - half_chord, chord_centre + half_chord), axis=0)

    # Granules are fixed in the body frame, and are projected as separable Gaussians.
    body_x, body_y, body_z = rng.uniform(-0.8, 0.8, (3, GRANULE_COUNT)) * [[major], [minor], [minor]]
    lateral = body_y * cos_roll - body_z * sin_roll
    vertical = body_y * sin_roll + body_z * cos_roll
    forward = body_x * cos_pitch - vertical * sin_pitch
    granule_x = (forward * cos_heading - lateral * sin_heading).astype(np.float32)
    granule_y = (forward * sin_heading + lateral * cos_heading).astype(np.float32)
    granules = rng.uniform([[0.07 * minor], [-0.5]], [[0.2 * minor], [0.8]], (2, GRANULE_COUNT))
    radius, amplitude = (granules * [[imaging.granule_size], [imaging.granule_contrast]]).astype(np.float32)
    row_weights = np.exp(-np.minimum(((y - granule_y) / radius) ** 2, MAX_EXPONENT))
    column_weights = np.exp(-np.minimum(((x[:, None] - granule_x) / radius) ** 2, MAX_EXPONENT))

    path_length = thickness * np.maximum(1 + (row_weights * amplitude) @ column_weights.T, 0)
    phase = 2 * np.pi / WAVELENGTH_UM * index_contrast * path_length
    return np.exp(-absorption_per_um * path_length) * _compute_phasor(phase), 2 * half_height / SLICE_COUNT


@lru_cache(maxsize=64)
def _compute_pupil(
    size: int, pixel_size_um: float, aperture: float, coherence_factor: float, spherical_aberration_rad: float
) -> tuple[FloatArray, ComplexArray]:
    """Compute each spatial frequency's phase per micrometre of air, and the apodised pupil function."""
    axis_sines = WAVELENGTH_UM * fft.fftfreq(size, pixel_size_um)
    sine = np.hypot(axis_sines, axis_sines[:, None])
    phase_per_um = 2 * np.pi / WAVELENGTH_UM * (np.sqrt(np.maximum(1 - sine**2, 0)) - 1)
    pupil = np.clip(0.5 + (1 - sine / aperture) / (3 * coherence_factor), 0, 1)
    aberration = _compute_phasor(spherical_aberration_rad * (sine / aperture) ** 4)
    return phase_per_um.astype(np.float32), pupil.astype(np.float32) * aberration


def _compute_phasor(phase: FloatArray) -> ComplexArray:
    """Compute exp(1j * phase), many times faster than NumPy's complex exponential."""
    phasor = np.empty(phase.shape, np.complex64)
    phasor.real = np.cos(phase)
    phasor.imag = np.sin(phase)
    return phasor
