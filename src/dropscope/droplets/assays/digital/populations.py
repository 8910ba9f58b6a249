"""The negative and the positive population of one image, and the threshold between them."""

from dataclasses import dataclass, replace

import numpy as np

from dropscope.core.statistics import compute_robust_sd
from dropscope.core.types import BoolArray, FloatArray
from dropscope.droplets.assays.levels import find_level_boundaries

THRESHOLD_SD = 5
MIN_POSITIVE_RATIO = 1.5
"""A positive is at least this many times as bright as the negatives, unless the populations are closer together."""
MIN_THRESHOLD_GAP_FRACTION = 0.1
"""Light from bright neighbours raises a negative by less than this fraction of the gap between the populations."""
MIN_POPULATION_RATIO = 1.3
"""Intensity levels closer than this ratio are one population."""
NOISE_FLOOR_SD = 1.5
"""The least level for that ratio, so that rounding and noise near zero do not form populations."""
MIN_DENSITY_SAMPLE_SIZE = 40
"""A smaller sample has no significant density peaks, and is split at its largest gap."""
DARK_FRACTION = 0.05
MAX_DARK_ARTEFACT_FRACTION = 0.02
"""Dark objects that are rarer than this are bubbles or unfilled wells, and are not the negative population."""
INTERMEDIATE_SD = 3
MIN_INTERMEDIATE_GAP_FRACTION = 0.25
MIN_RESOLUTION = 2
"""The distance between resolved populations, over the sum of their standard deviations."""
MAX_SINGLE_POPULATION_CV = 0.25


@dataclass(frozen=True)
class Populations:
    """The medians and robust standard deviations of an image's populations, in counts above the oil."""

    negative: float
    negative_sd: float
    noise: float
    """The standard deviation of the pixels within a dim droplet."""
    positive: float = np.nan
    """NaN if the positives are too few to form a population."""
    positive_sd: float = np.nan

    @property
    def is_bimodal(self) -> bool:
        """Whether there is a positive population."""
        return not np.isnan(self.positive)

    @property
    def is_resolved(self) -> bool:
        """Whether a threshold can separate the droplets: there are two distinct populations, or one narrow one."""
        if self.is_bimodal:
            return self.positive - self.negative >= MIN_RESOLUTION * (self.negative_sd + self.positive_sd)
        return self.negative_sd <= max(MAX_SINGLE_POPULATION_CV * self.negative, self.noise)

    @property
    def threshold(self) -> float:
        """The lowest intensity of a positive. It stays near the negatives, since a weak reaction also had a target."""
        gap = self.positive - self.negative
        margins = [THRESHOLD_SD * self.negative_sd, (MIN_POSITIVE_RATIO - 1) * self.negative, self.noise]
        return self.negative + float(np.fmin(np.nanmax([*margins, MIN_THRESHOLD_GAP_FRACTION * gap]), gap / 2))

    def find_intermediates(self, intensity: FloatArray) -> BoolArray:
        """Select the positives that are dimmer than the positive population, which are known as rain.

        Parameters
        ----------
        intensity
            Counts above the oil, shape (n,).
        """
        gap = self.positive - self.negative
        limit = self.positive - np.clip(
            INTERMEDIATE_SD * self.positive_sd, MIN_INTERMEDIATE_GAP_FRACTION * gap, gap / 2
        )
        return (intensity > self.threshold) & (intensity < limit)


def fit_populations(intensity: FloatArray, noise: float = 0) -> Populations:
    """Find the populations. A single population is taken to be negative.

    Parameters
    ----------
    intensity
        Finite counts above the oil, shape (n,) with n > 0.
    noise
        The standard deviation of the pixels within a dim droplet.
    """
    levels = _split_levels(intensity, noise)
    if len(levels) > 1:
        # Otsu's split separates the populations. Below it, levels other than the largest are artefacts or rain.
        split = max(range(1, len(levels)), key=lambda index: _compute_between_class_variance(levels, index))
        lower = max(levels[:split], key=len)
        upper = np.concatenate(levels[split:])
        negative = float(np.median(lower))
        positive = float(np.median(upper))
        is_artefact = negative < DARK_FRACTION * positive and len(lower) < MAX_DARK_ARTEFACT_FRACTION * len(intensity)
        noise_floor = NOISE_FLOOR_SD * max(noise, compute_robust_sd(lower))
        if positive >= MIN_POPULATION_RATIO * max(negative, noise_floor) and not is_artefact:
            return Populations(negative, compute_robust_sd(lower), noise, positive, compute_robust_sd(upper))
    return Populations(float(np.median(intensity)), compute_robust_sd(intensity), noise)


def apply_reference(populations: Populations, intensity: FloatArray, reference: Populations) -> Populations:
    """Reinterpret a single population as positive if it is as bright as the positives of other images.

    Parameters
    ----------
    populations
        The result of `fit_populations`.
    intensity
        The sample that it was fitted to, shape (n,).
    reference
        Typical populations of the images that have two.
    """
    is_bright = populations.negative > (reference.negative + reference.positive) / 2
    is_uniform = populations.is_resolved and not populations.is_bimodal and np.all(intensity <= populations.threshold)
    if not (is_bright and is_uniform):
        return populations
    return replace(reference, positive=populations.negative, positive_sd=populations.negative_sd)


def _split_levels(intensity: FloatArray, noise: float) -> list[FloatArray]:
    """Group the intensities into levels, from the dimmest. The floor keeps noise around zero from forming levels."""
    ordered = np.sort(intensity)
    floor = max(DARK_FRACTION * float(np.quantile(ordered, 0.995)), noise, -2 * ordered[0], 1e-9)
    log_intensity = np.log(ordered + floor)
    if len(ordered) >= MIN_DENSITY_SAMPLE_SIZE:
        starts = np.searchsorted(log_intensity, find_level_boundaries(log_intensity))
        return [level for level in np.split(ordered, starts) if len(level)]
    gaps = np.diff(log_intensity, prepend=log_intensity[0])
    return np.split(ordered, [gaps.argmax()]) if gaps.max() > np.log(MIN_POPULATION_RATIO) else [ordered]


def _compute_between_class_variance(levels: list[FloatArray], split: int) -> float:
    lower = np.concatenate(levels[:split])
    upper = np.concatenate(levels[split:])
    return float(len(lower) * len(upper) * (upper.mean() - lower.mean()) ** 2)
