"""The concentration of a target from the positive fraction of droplets of unequal volumes.

A droplet of volume v is negative with probability exp(-c v). The estimate is the c at which the mean of these
probabilities equals the observed negative fraction, and its interval is that of the fraction, by Clopper and Pearson.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # It loads `scipy.optimize`, which most runs do not need, on first use.
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from dropscope.core.errors import DropscopeError
from dropscope.core.types import BoolArray, FloatArray
from dropscope.droplets.assays.digital.populations import Populations, fit_populations

PL_PER_UL = 1e6
TAIL_PROBABILITY = 0.025


class Concentration(NamedTuple):
    """Copies per unit of volume, with a 95% interval. Without a negative droplet only `low` is a number."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class DigitalResult:
    """The calls of n droplets, and their concentration."""

    is_positive: BoolArray
    """Shape (n,)."""
    is_intermediate: BoolArray
    """The positives that are dimmer than the positive population, shape (n,)."""
    populations: Populations
    copies_per_ul: Concentration


def quantify_digital(intensity: ArrayLike, volume_pl: ArrayLike) -> DigitalResult:
    """Call the positive droplets of one sample, and estimate its concentration.

    Parameters
    ----------
    intensity
        Each droplet's fluorescence above the background, shape (n,). A single population is taken to be negative.
    volume_pl
        Each droplet's volume, shape (n,), or one volume for all.
    """
    values = np.asarray(intensity, float)
    volumes = np.asarray(volume_pl, float)
    if values.ndim != 1 or not values.size or not np.isfinite(values).all():
        raise DropscopeError("The intensities must be a list of one finite number or more.")
    if volumes.shape not in ((), values.shape) or not (np.isfinite(volumes) & (volumes > 0)).all():
        raise DropscopeError(f"Give one positive volume, or one for each of the {len(values)} droplets.")
    populations = fit_populations(values)
    is_positive = values > populations.threshold
    concentration = estimate_concentration(int(is_positive.sum()), np.broadcast_to(volumes, values.shape) / PL_PER_UL)
    return DigitalResult(is_positive, populations.find_intermediates(values), populations, concentration)


def estimate_concentration(positive_count: int, volumes: FloatArray) -> Concentration:
    """Estimate the copies per unit of volume.

    Parameters
    ----------
    positive_count
        The number of positive droplets.
    volumes
        The volumes of all droplets, positive or not, shape (n,).
    """
    negative_count = len(volumes) - positive_count
    low = betaincinv(positive_count, negative_count + 1, TAIL_PROBABILITY) if positive_count else 0
    high = betaincinv(positive_count + 1, negative_count, 1 - TAIL_PROBABILITY) if negative_count else 1
    fractions = (positive_count / len(volumes), low, high)
    return Concentration(*(_invert_positive_fraction(fraction, volumes) for fraction in fractions))


def compute_relative_volumes(volume_pl: FloatArray, radius: FloatArray) -> FloatArray:
    """Scale the volumes to a mean of 1, so that a concentration is in copies per droplet.

    Parameters
    ----------
    volume_pl, radius
        Shape (n,). Where the volumes are unknown, the droplets are taken to be spheres.
    """
    volumes = volume_pl if np.isfinite(volume_pl).all() else radius**3
    return volumes / volumes.mean()


def _invert_positive_fraction(fraction: float, volumes: FloatArray) -> float:
    if fraction in (0, 1):
        return 0.0 if fraction == 0 else np.nan
    upper_bracket = -2 * np.log1p(-fraction) / volumes.min()
    return float(scipy.optimize.brentq(lambda copies: fraction + np.expm1(-copies * volumes).mean(), 0, upper_bracket))
