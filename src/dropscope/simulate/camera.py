"""Image formation: Gaussian blur, uneven illumination, stitching seams, shot and read noise, and quantisation.

A plane is rendered in overlapping horizontal strips, in parallel, which bounds the floating-point memory.
"""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from dropscope.core.parallel import compile_kernel, map_in_threads
from dropscope.core.types import FloatArray, IntArray, PixelArray
from dropscope.simulate.droplets.settings import Optics
from dropscope.simulate.paint import Layer

STRIP_ROWS = 256
NOISE_TABLE_SIZE = 1 << 18
OIL_FLUORESCENCE = 0.02  # Relative to a droplet's probe.
# Below 16 bits, the fractions of full scale at which the oil and a fluorescence of 1 are recorded.
BRIGHTFIELD_LEVEL = 0.6
FLUORESCENCE_LEVEL = 0.15
FULL_SCALE_12_BIT = 4095


class Camera:
    """A microscope and its camera, with a fixed random illumination field.

    Parameters
    ----------
    height, width
        Image size, in pixels.
    optics
        Settings of the microscope and the camera.
    rng
        Source of the illumination field and the noise.
    """

    def __init__(self, height: int, width: int, optics: Optics, rng: np.random.Generator) -> None:
        self.shape = (height, width)
        self.optics = optics
        self.rng = rng
        self.dtype = np.dtype(np.uint8 if optics.bits == 8 else np.uint16)
        self._row_factors = _sample_illumination_factors(height, optics, rng)
        self._column_factors = _sample_illumination_factors(width, optics, rng).T

    def render_plane(self, layers: Sequence[Layer], exposure: float, defocus: float, brightfield: bool) -> PixelArray:
        """Render one plane, of shape (height, width).

        Parameters
        ----------
        layers
            Optical densities in bright-field, and intensities in fluorescence.
        exposure
            Factor on the illumination.
        defocus
            Signed distance from focus. At 1 the blur is about doubled.
        brightfield
            Whether the plane is a transmitted-light image.
        """
        optics = self.optics
        height, width = self.shape
        blur_px = float(np.hypot(optics.blur_px, 1.5 * defocus * max(optics.blur_px, 0.5)))
        photons = optics.photons if brightfield else optics.fluorescence_photons
        full_scale = 2**optics.bits - 1
        level = BRIGHTFIELD_LEVEL if brightfield else FLUORESCENCE_LEVEL
        gain = photons if optics.bits == 16 else full_scale * level
        offset = optics.offset * min(1, full_scale / FULL_SCALE_12_BIT)
        overlap_rows = int(4 * (3 * blur_px + 1 + optics.softness_px)) + 3
        noise_table = _make_noise_table(NOISE_TABLE_SIZE + width)
        noise_offsets = self.rng.integers(NOISE_TABLE_SIZE, size=height)
        plane = np.empty(self.shape, self.dtype)

        def render_strip(first_row: int) -> None:
            top = max(first_row - overlap_rows, 0)
            bottom = min(first_row + STRIP_ROWS + overlap_rows, height)
            strip: FloatArray = np.zeros((bottom - top, width), np.float32)
            for layer in layers:
                layer.paint(strip, top)
            if brightfield:
                strip = _compute_transmittance(strip, blur_px, optics.ringing)
            else:
                strip = _blur_image(strip, blur_px) + OIL_FLUORESCENCE
            strip *= exposure * self._row_factors[top:bottom] @ self._column_factors
            _add_noise(strip, noise_table, noise_offsets[top:bottom], photons, optics.read_noise)
            strip = _blur_image(strip, optics.softness_px)[first_row - top :][:STRIP_ROWS]
            if brightfield and optics.gamma != 1:
                strip = np.maximum(strip, 0) ** optics.gamma
            strip *= gain
            strip += offset + 0.5  # The cast to integers truncates.
            plane[first_row : first_row + STRIP_ROWS] = strip.clip(0, full_scale, out=strip)

        list(map_in_threads(render_strip, range(0, height, STRIP_ROWS)))
        return plane


def _sample_illumination_factors(length: int, optics: Optics, rng: np.random.Generator) -> FloatArray:
    """Sample one axis's factor, of shape (length, 2), of a rank-2 illumination field."""
    pixel = np.arange(length)
    tile_index, tile_fraction = np.divmod(pixel / optics.tile_px + rng.random(), 1)
    tile_gain = rng.uniform(-0.5, 0.5, int(tile_index[-1]) + 1)[tile_index.astype(int)]
    seams = 1 + optics.seams * (tile_gain - (2 * tile_fraction - 1) ** 2 / 2)
    vignetting = np.exp(-optics.uneven_light * 2 * (pixel / length - rng.uniform(0.25, 0.75)) ** 2)
    ripple = np.sqrt(optics.uneven_light / 4) * np.sin(rng.uniform(3, 8) * pixel / length + rng.uniform(0, 7))
    return (seams * vignetting * [np.ones(length), ripple]).T.astype(np.float32)


def _compute_transmittance(density: FloatArray, blur_px: float, ringing: float) -> PixelArray:
    """Apply the Beer-Lambert law and the blur. An unsharp mask imitates diffraction fringes."""
    image = _blur_image(np.exp(-density), blur_px)
    if not ringing:
        return image
    return cv2.addWeighted(image, 1 + ringing, _blur_image(image, 2 * blur_px + 1), -ringing, 0)


def _blur_image(image: FloatArray, sigma: float) -> PixelArray:
    return cv2.GaussianBlur(image, (0, 0), sigma) if sigma else image


@cache
def _make_noise_table(size: int) -> FloatArray:
    """Make standard normal values. Reading each row from a random offset is many times faster than drawing it."""
    return np.random.default_rng(0).standard_normal(size, np.float32)


@compile_kernel
def _add_noise(
    strip: FloatArray, noise_table: FloatArray, offsets: IntArray, photons: float, read_noise: float
) -> None:
    """Add shot and read noise, in the Gaussian approximation, in place."""
    shot_variance = np.float32(1 / photons)
    read_variance = np.float32((read_noise / photons) ** 2)
    for row in range(len(strip)):
        scanline = strip[row]
        noise = noise_table[offsets[row] :]
        for i in range(len(scanline)):
            scanline[i] += noise[i] * np.sqrt(shot_variance * abs(scanline[i]) + read_variance)
