"""A second renderer of swimming cells, to test depth models on optics that the bundled network was not trained on.

The simulator's cells are thick ellipsoids with granules, and its partial coherence is a blur. Here a cell is a thin,
bent screen with a random texture and a vacuole. Its image is Abbe's sum over seven points of the condenser, of three
wavelengths, through an objective with spherical aberration.
"""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from scipy import fft

APERTURE = 0.12
SOURCE_SINES = 0.016 * np.array([0, *np.exp(1j * np.pi / 3 * np.arange(1, 7))])
WAVELENGTHS_UM = np.resize([0.55, 0.49, 0.61], len(SOURCE_SINES))
SPHERICAL_ABERRATION_RAD = 2.5
PATCH_UM = 200
TAPER_PX = 6
TEXTURE_SIZE = 128
TEXTURE_PIXEL_UM = 1.5


def render_thin_cell(
    cell: Any, pixel_size_um: float, aperture: float, medium_index: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Render a cell, as `render_cell` does. `aperture` and `medium_index` are ignored."""
    size = fft.next_fast_len(round(PATCH_UM / pixel_size_um))
    corner = np.round([cell.x, cell.y]).astype(int) - size // 2
    x, y = ((np.arange(size) + (corner - [cell.x, cell.y])[:, None]) * pixel_size_um).astype(np.float32)
    phase_per_um, pupils = compute_pupils(size, pixel_size_um)
    phase = phase_per_um * np.float32(cell.defocus_um)
    transfer = pupils * (np.cos(phase) + 1j * np.sin(phase))
    fields = fft.ifft2(fft.fft2(compute_transmission(cell, x, y[:, None], seed)) * transfer)
    blur_px = 0.45 + 0.007 * abs(cell.defocus_um) / pixel_size_um  # the extent of each point of the condenser
    intensity = cv2.GaussianBlur((fields.real**2 + fields.imag**2).mean(axis=0), (0, 0), blur_px)
    taper = np.interp(np.arange(size), [0, TAPER_PX, size - 1 - TAPER_PX, size - 1], [0, 1, 1, 0])
    return 1 + (intensity - 1) * taper * taper[:, None], corner


def compute_transmission(cell: Any, x: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """Compute the complex transmission on a grid of micrometres from the cell's centre."""
    texture, (absorption, refraction, granularity), (vacuole_along, vacuole_across) = sample_body(seed, cell.truth)
    angles = np.radians([cell.heading_deg, cell.pitch_deg, cell.roll_deg])
    cos_heading, cos_pitch, cos_roll = np.cos(angles).tolist()
    sin_heading, _, sin_roll = np.sin(angles).tolist()
    along_um = x * cos_heading + y * sin_heading
    across_um = y * cos_heading - x * sin_heading
    along = along_um / (cell.length_um / 2 * max(cos_pitch, 0.5))
    across = across_um / (cell.width_um / 2) + 0.25 * sin_roll * along**2
    thickness = np.clip(1 - np.abs(along) ** 2.5 - across**2, 0, 1) ** 0.6 * cell.width_um / 45
    columns, rows = (axis / TEXTURE_PIXEL_UM + TEXTURE_SIZE / 2 for axis in (along_um, across_um))
    grain = cv2.remap(texture, columns, rows + 12 * sin_roll, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    vacuole_distance = ((along - vacuole_along) / 0.15) ** 2 + ((across - vacuole_across * cos_roll) / 0.35) ** 2
    density = thickness * (1 + 0.2 * granularity * grain - 0.6 * np.exp(-np.minimum(vacuole_distance, 30)))
    return np.exp(density * np.complex64(-0.3 * absorption + 1.6j * refraction))


@lru_cache(maxsize=200)
def sample_body(seed: int, identity: int) -> tuple[np.ndarray, list[float], list[float]]:
    """Sample a cell's texture, its factors on absorption, refraction and granularity, and its vacuole's position."""
    rng = np.random.default_rng([seed, identity, 9])
    noise = rng.standard_normal((TEXTURE_SIZE, TEXTURE_SIZE), np.float32)
    texture = cv2.GaussianBlur(noise, (0, 0), rng.uniform(1.2, 2.2))
    return texture / texture.std(), rng.uniform(0.75, 1.3, 3).tolist(), rng.uniform(-0.6, 0.6, 2).tolist()


@lru_cache(maxsize=4)
def compute_pupils(size: int, pixel_size_um: float) -> tuple[np.ndarray, np.ndarray]:
    """Compute each source point's phase per micrometre of defocus, and its pupil, shape (points, size, size)."""
    frequencies = fft.fftfreq(size, pixel_size_um)
    wavelengths = WAVELENGTHS_UM[:, None, None]
    sine = np.abs(wavelengths * (frequencies + 1j * frequencies[:, None]) + SOURCE_SINES[:, None, None])
    pupils = np.clip(0.5 + (APERTURE - sine) / 0.01, 0, 1)
    aberration = np.exp(1j * SPHERICAL_ABERRATION_RAD * (sine / APERTURE) ** 4)
    return (np.pi / wavelengths * sine**2).astype(np.float32), (pupils * aberration).astype(np.complex64)
