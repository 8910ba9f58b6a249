"""Tests for whether an image's droplets hold bacteria, or other cells that are too small for the bundled counter."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import gaussian_filter

from dropscope.core.statistics import compute_robust_sd
from dropscope.core.types import FloatArray, IntArray

# Particles that the bundled detector finds. They may be the cells if this many droplets hold only particles: in number,
# as a fraction of the image's droplets, and as a multiple of those with cells.
MIN_PARTICLE_DROPLET_COUNT = 3
MIN_PARTICLE_FRACTION = 0.05  # A little dust gives up to this.
MIN_PARTICLE_TO_CELL_RATIO = 3.0
MIN_PARTICLE_PROBABILITY = 0.75

# Fainter spots, which a matched filter finds. Debris gives those too, but it has all sizes, and so also reads as cells.
MIN_SPOT_TO_CELL_RATIO = 20.0
MAX_MEDIAN_PARTICLE_PROBABILITY = 0.35  # A beadline, which is full of spots, raises it in every droplet.
SPOT_TESTS = ((3.7, 2.0), (4.5, 1.5))
"""Minimum z-scores of a spot and of the excess of dark spots. Noise alone rarely reaches the second test's."""
MIN_FILTERED_DROPLET_COUNT = 16
MAX_FILTERED_DROPLET_COUNT = 300

# The matched filter. Lengths are in pixels of the counter's 40 px crops, in which a droplet's radius is 18 px.
INTERIOR_RADIUS_PX = 15
CENTRAL_RADIUS_PX = 4
SPOT_SD_PX = 1.0
BACKGROUND_SD_PX = 4.0
MAX_RIM_COMPONENT_COUNT = 8
DROPLETS_PER_RIM_COMPONENT = 8
CLIPPING_SDS = 3


def may_hold_small_cells(particle_probability: FloatArray, read_crops: Callable[[IntArray], FloatArray]) -> bool:
    """Test whether the particles in an image's droplets may be its cells.

    Parameters
    ----------
    particle_probability
        The bundled detector's output for each droplet, or NaN for one with a cell. Shape (droplets,).
    read_crops
        Maps indices of droplets to the bundled counter's crops.
    """
    droplet_count = len(particle_probability)
    empty = np.flatnonzero(~np.isnan(particle_probability))
    cell_count = droplet_count - len(empty)
    if (particle_probability > MIN_PARTICLE_PROBABILITY).sum() >= max(
        MIN_PARTICLE_DROPLET_COUNT, MIN_PARTICLE_FRACTION * droplet_count, MIN_PARTICLE_TO_CELL_RATIO * cell_count
    ):
        return True
    if len(empty) < max(MIN_FILTERED_DROPLET_COUNT, MIN_SPOT_TO_CELL_RATIO * cell_count):
        return False
    if np.nanmedian(particle_probability) >= MAX_MEDIAN_PARTICLE_PROBABILITY:
        return False
    sample = np.random.default_rng(0).permutation(empty)[:MAX_FILTERED_DROPLET_COUNT]
    min_fraction = max(MIN_PARTICLE_FRACTION, MIN_SPOT_TO_CELL_RATIO * cell_count / droplet_count)
    return _estimate_spot_fraction(_compute_spot_scores(read_crops(sample)[:, 0])) >= min_fraction


def _estimate_spot_fraction(scores: FloatArray) -> float:
    """Estimate the fraction of droplets with a dark spot, or return 0 unless it is significant.

    Noise makes as many bright spots as dark ones, so only the difference counts. That detects bacteria that are too
    faint to be significant in any one droplet.
    """
    max_excess = 0
    for min_score, min_significance in SPOT_TESTS:
        dark_count, bright_count = (int((polarity * scores > min_score).any(axis=1).sum()) for polarity in (-1, 1))
        excess = dark_count - bright_count
        if excess >= max(MIN_PARTICLE_DROPLET_COUNT, min_significance * np.sqrt(dark_count + bright_count)):
            max_excess = max(max_excess, excess)
    return max_excess / len(scores)


def _compute_spot_scores(crops: FloatArray) -> FloatArray:
    """Compute the matched filter's robust z-score at each interior pixel, shape (droplets, pixels)."""
    radius = np.hypot(*(np.indices(crops.shape[1:]) - (crops.shape[1] - 1) / 2))
    is_interior = radius < INTERIOR_RADIUS_PX

    def blur(values: FloatArray, sd: float) -> FloatArray:
        images = np.zeros((len(values), *radius.shape), np.float32)
        images[:, is_interior] = values
        return gaussian_filter(images, (0, sd, sd))[:, is_interior]

    residuals = crops[:, is_interior] - np.median(crops[:, is_interior], axis=0)
    residuals -= blur(residuals, BACKGROUND_SD_PX) / blur(np.ones_like(residuals[:1]), BACKGROUND_SD_PX)
    # The first principal components are the rim's variation. Clipping keeps the spots out of them.
    limit = CLIPPING_SDS * compute_robust_sd(residuals.ravel())
    component_count = min(MAX_RIM_COMPONENT_COUNT, len(crops) // DROPLETS_PER_RIM_COMPONENT)
    components = np.linalg.svd(residuals.clip(-limit, limit), full_matrices=False).Vh[:component_count]
    scores = blur(residuals - residuals @ components.T @ components, SPOT_SD_PX)

    # The noise depends on the distance from the rim, and is larger in a droplet that is unlike the others.
    ring = np.maximum(radius[is_interior].astype(int), CENTRAL_RADIUS_PX)
    for index in np.unique(ring):
        scores[:, ring == index] /= compute_robust_sd(scores[:, ring == index].ravel()) or np.inf
    return scores / np.maximum([compute_robust_sd(row) for row in scores], 1)[:, None]
