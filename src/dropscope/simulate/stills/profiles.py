"""Random radial profiles of a droplet or a particle, in transmitted light and in fluorescence."""

import numpy as np
from scipy.special import expit

from dropscope.core.types import FloatArray
from dropscope.simulate.stills.canvas import BODY_POSITIONS, EDGE_DISTANCES, Profile
from dropscope.simulate.stills.sampling import sample_log_uniform, sample_optional

INTERIOR = expit((1 - BODY_POSITIONS) / 0.012)
FILLED = Profile(np.zeros_like(EDGE_DISTANCES), INTERIOR)


def sample_transmitted_profile(rng: np.random.Generator, radius: float) -> Profile:
    """Draw a profile of log transmittance, whose rim has a depth near 1.

    The rim is a thin diffraction line on the boundary, or a band inside it where refraction sends the light past the
    objective's aperture. Defocus adds Becke lines, and phase contrast a halo and a shade-off.

    Parameters
    ----------
    rng
        Random generator.
    radius
        Typical radius in pixels.
    """
    width = float(np.clip(radius * sample_log_uniform(rng, 0.02, 0.11), 0.25, 1.0))
    has_band = rng.random() < 0.4
    edge = -_compute_line(0, width) * (sample_optional(rng, 0.4, 0, 0.7) if has_band else 1)
    edge += sample_optional(rng, 0.4, 0, 0.7) * _compute_line(-min(2.2 * width, 2), width)
    edge += sample_optional(rng, 0.4, 0, 0.7) * _compute_line(min(2.2 * width, 2), width)
    body = np.zeros_like(BODY_POSITIONS)
    if has_band:
        thickness = rng.uniform(0.08, 0.45)
        softness = thickness * sample_log_uniform(rng, 0.06, 0.5)
        body -= INTERIOR * expit((BODY_POSITIONS - 1 + thickness) / softness)
        body += sample_optional(rng, 0.3, 0, 0.5) * np.exp(-(((BODY_POSITIONS - 0.9 + thickness) / 0.1) ** 2))
    strength = 1 if has_band else min(3 * width / radius + 0.1, 0.6)
    body += strength * sample_optional(rng, 0.6, -0.7, 0.7) * INTERIOR
    body += strength * sample_optional(rng, 0.5, -0.8, 0.8) * INTERIOR * (1 - BODY_POSITIONS**2)
    halo = (1 - INTERIOR) * np.exp(-(((BODY_POSITIONS - 1.05) / rng.uniform(0.05, 0.2)) ** 2))
    body += strength * sample_optional(rng, 0.3, -0.15, 0.6) * halo
    relief = rng.normal(0, sample_optional(rng, 0.3, 0, 0.4) + sample_optional(rng, 0.05, 1, 3), 2)
    return Profile(edge, body, (relief[0], relief[1]))


def sample_fluorescent_profile(rng: np.random.Generator) -> Profile:
    """Draw a profile of intensity: between a flat disc and a sphere's projection, with dye at the interface at times.

    Parameters
    ----------
    rng
        Random generator.
    """
    exponent = sample_optional(rng, 0.7, 0, 0.6)
    body = INTERIOR * (1 - 0.97 * BODY_POSITIONS.clip(0, 1) ** 2) ** exponent
    return Profile(sample_optional(rng, 0.12, 0, 2) * _compute_line(-0.2, rng.uniform(0.25, 0.7)), body)


def sample_particle_profile(rng: np.random.Generator) -> Profile:
    """Draw the log transmittance of a bead, a cell or a speck: a dark rim around a dark or bright centre.

    Parameters
    ----------
    rng
        Random generator.
    """
    edge = -rng.uniform(0, 1) * _compute_line(0, 0.3) + sample_optional(rng, 0.4, 0, 0.4) * _compute_line(0.8, 0.4)
    body = -rng.uniform(0, 1) * INTERIOR + sample_optional(rng, 0.6, 0, 1.5) * np.exp(-((BODY_POSITIONS / 0.5) ** 2))
    return Profile(edge, body)


def _compute_line(position: float, width: float) -> FloatArray:
    line = np.exp(-0.5 * ((EDGE_DISTANCES - position) / width) ** 2)
    return (line - max(line[0], line[-1])).clip(0)
