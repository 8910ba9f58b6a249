"""Random numbers, fields and shapes that all stages of a still share."""

import cv2
import numpy as np

from dropscope.core.types import FloatArray


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a number whose logarithm is uniform.

    Parameters
    ----------
    rng
        Random generator.
    low, high
        Positive bounds.
    """
    return float(low * (high / low) ** rng.random())


def sample_optional(rng: np.random.Generator, probability: float, low: float, high: float) -> float:
    """Draw the strength of an effect that is often absent: uniform with some probability, and otherwise 0.

    Parameters
    ----------
    rng
        Random generator.
    probability
        Probability of a uniform draw.
    low, high
        Its bounds.
    """
    return float(rng.uniform(low, high) * (rng.random() < probability))


def sample_field(rng: np.random.Generator, side: int, correlation_px: float) -> FloatArray:
    """Draw a smooth random field with a mean of 0 and a standard deviation near 1, shape (side, side).

    Parameters
    ----------
    rng
        Random generator.
    side
        Side in pixels.
    correlation_px
        Distance between independent values.
    """
    knot_count = int(side / correlation_px) + 2
    knots = rng.standard_normal((knot_count, knot_count), np.float32)
    return np.asarray(cv2.resize(knots, (side, side), interpolation=cv2.INTER_CUBIC), np.float32)


def sample_blobs(rng: np.random.Generator, radii: FloatArray, roughness: float, ray_count: int = 32) -> FloatArray:
    """Draw the rays of circles that are perturbed by the harmonics 2 to 7, shape (n, ray_count).

    Parameters
    ----------
    rng
        Random generator.
    radii
        Shape (n,), in pixels.
    roughness
        Relative amplitude of the second harmonic. Higher harmonics are weaker.
    ray_count
        Number of rays.
    """
    orders = np.arange(2, 8)[:, None]
    phases = 2 * np.pi * orders * np.arange(ray_count) / ray_count
    basis = np.vstack([np.cos(phases), np.sin(phases)]) * np.tile(2 / orders, (2, 1)) ** 1.5
    return radii[:, None] * np.exp(roughness * rng.standard_normal((len(radii), len(basis))) @ basis)
