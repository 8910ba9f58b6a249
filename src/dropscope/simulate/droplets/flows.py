"""Random oil flows on a periodic grid. Lengths are in droplet diameters, and times in frames.

The flow is the sum of a large-scale divergence-free field, whose stream function is an AR(1) Gaussian random field; a
potential flow with a few sources and sinks; and small eddies. A smooth mask makes part of the chamber stagnant.
"""

from collections.abc import Iterator

import numpy as np
from scipy import fft

from dropscope.core.types import FloatArray

FRAME_CORRELATION = 0.6  # Of the large-scale stream function.
SOURCE_SIZE_DIAMETERS = 5.0
EDDY_SIZE_DIAMETERS = 1.2
MAX_SOURCE_SPEED = 1.5  # Diameters per frame. Packed droplets are nearly incompressible.


class RandomFlow:
    """A velocity field that evolves from frame to frame.

    Parameters
    ----------
    box
        Size of the periodic domain, shape (2,).
    speed
        Mean speed outside the stagnant regions.
    mixing
        Speed of the eddies, relative to `speed`.
    stagnant_fraction
        Fraction of the area without flow.
    rng
        Random generator.
    """

    def __init__(
        self, box: FloatArray, speed: float, mixing: float, stagnant_fraction: float, rng: np.random.Generator
    ) -> None:
        self._box = box
        self._speed = speed
        self._mixing = mixing
        self._rng = rng
        self._shape = tuple(fft.next_fast_len(int(length), real=True) for length in box)
        self._correlation_length = min(8 + 1.5 * speed, float(box.max()) / 5)
        self._stream_function = self._sample_gaussian_field(self._correlation_length)
        mask_field = self._sample_gaussian_field(self._correlation_length)
        if stagnant_fraction:
            excess = mask_field - np.quantile(mask_field, stagnant_fraction)
        else:
            excess = np.full(self._shape, np.inf)
        self._mobility = np.sin(np.pi / 2 * excess.clip(0, 1)) ** 2

    def generate_velocity_fields(self, phase_count: int) -> Iterator[FloatArray]:
        """Advance by one frame interval, and yield a velocity grid of shape (x, y, 2) for each phase of it.

        Parameters
        ----------
        phase_count
            Number of phases, each with independent eddies.
        """
        innovation = np.sqrt(1 - FRAME_CORRELATION**2) * self._sample_gaussian_field(self._correlation_length)
        self._stream_function = FRAME_CORRELATION * self._stream_function + innovation
        potential = self._sample_gaussian_field(SOURCE_SIZE_DIAMETERS) ** 3  # Cubing leaves a few strong extrema.
        source_flow = self._normalise_speed(self._compute_gradient(potential) * self._mobility[..., None])
        source_flow /= 3 + np.linalg.norm(source_flow, axis=-1, keepdims=True)
        source_speed = min(self._speed, MAX_SOURCE_SPEED)
        steady_flow = self._speed * self._compute_curl(self._stream_function) + source_speed * source_flow
        for _ in range(phase_count):
            eddies = self._compute_curl(self._sample_gaussian_field(EDDY_SIZE_DIAMETERS))
            yield steady_flow + self._speed * self._mixing * eddies

    def sample_correlated_noise(self, xy: FloatArray) -> FloatArray:
        """Sample a unit-variance Gaussian field that is correlated over a few droplets.

        Parameters
        ----------
        xy
            Points in the box, shape (n, 2).
        """
        x, y = (xy / self._box * self._shape).astype(int).T
        return self._sample_gaussian_field(EDDY_SIZE_DIAMETERS)[x, y]

    def _sample_gaussian_field(self, correlation_length: float) -> FloatArray:
        spacing = self._box / self._shape
        x_frequency = fft.fftfreq(self._shape[0], spacing[0])[:, None]
        y_frequency = fft.rfftfreq(self._shape[1], spacing[1])
        low_pass = np.exp(-2 * (np.pi * correlation_length) ** 2 * (x_frequency**2 + y_frequency**2))
        spectrum = fft.rfft2(self._rng.standard_normal(self._shape)) * low_pass
        spectrum[0, 0] = 0
        field = fft.irfft2(spectrum, self._shape)
        return field / field.std()

    def _compute_gradient(self, field: FloatArray) -> FloatArray:
        spacing = self._box / self._shape
        return np.stack([(np.roll(field, -1, axis) - np.roll(field, 1, axis)) / spacing[axis] for axis in (0, 1)], -1)

    def _compute_curl(self, stream_function: FloatArray) -> FloatArray:
        """Compute the divergence-free flow of a masked stream function, at unit mean speed."""
        return self._normalise_speed(self._compute_gradient(stream_function * self._mobility)[..., ::-1] * [1, -1])

    def _normalise_speed(self, flow: FloatArray) -> FloatArray:
        return flow / np.linalg.norm(flow, axis=-1)[self._mobility > 0].mean()
