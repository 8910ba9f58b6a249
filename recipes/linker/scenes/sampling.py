"""Sampling of a training scene: a motion model from a mixture, followed by the observation model."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from recipes.linker.scenes.appearance import sample_feature_noise
from recipes.linker.scenes.depinning import ChannelFlow, simulate_depinning
from recipes.linker.scenes.fields import sample_log_uniform
from recipes.linker.scenes.granular import BUBBLE_WAKE, CRYSTAL_CREEP, FLUIDISED_BED, MIXED_BED, simulate_bed
from recipes.linker.scenes.kinematic import (
    simulate_advection,
    simulate_brownian_motion,
    simulate_chaotic_mixing,
    simulate_rearrangement,
)
from recipes.linker.scenes.observation import (
    add_detection_errors,
    add_measurements,
    decorrelate_frames,
    permute_positions,
)


class SceneMixture(NamedTuple):
    """The probability of each of `MOTION_MODELS`, and of heavy detection dropout."""

    depinning: float = 0
    advection: float = 0
    slow_rearrangement: float = 0
    fast_rearrangement: float = 0
    granular_bed: float = 0
    channel_flow: float = 0
    bubble_wake: float = 0
    crystal_creep: float = 0
    fluidised_bed: float = 0
    chaotic_mixing: float = 0
    brownian: float = 0
    dropout_probability: float = 0
    """Probability that 7% to 45% of a movie's detections are missing, independent of its motion model."""


class MovieDistribution(NamedTuple):
    """A distribution of movies."""

    mixture: SceneMixture = SceneMixture()
    """Of the movies without appearance features."""
    appearance_probability: float = 0


BED_MODELS = {
    "granular_bed": partial(simulate_bed, regime=MIXED_BED),
    "bubble_wake": partial(simulate_bed, regime=BUBBLE_WAKE),
    "crystal_creep": partial(simulate_bed, regime=CRYSTAL_CREEP),
    "fluidised_bed": partial(simulate_bed, regime=FLUIDISED_BED),
}
MOTION_MODELS = {
    "depinning": simulate_depinning,
    "advection": simulate_advection,
    "slow_rearrangement": partial(simulate_rearrangement, speed_range=(0.6, 3.5)),
    "fast_rearrangement": partial(simulate_rearrangement, speed_range=(2.5, 14)),
    "channel_flow": partial(simulate_depinning, system_type=ChannelFlow),
    "chaotic_mixing": simulate_chaotic_mixing,
    "brownian": simulate_brownian_motion,
    **BED_MODELS,
}
# With appearance features only fast motion is difficult, so it has more weight.
APPEARANCE_MIXTURE = SceneMixture(
    depinning=0.17,
    advection=0.15,
    slow_rearrangement=0.06,
    fast_rearrangement=0.27,
    granular_bed=0.06,
    channel_flow=0.03,
    crystal_creep=0.08,
    fluidised_bed=0.09,
    chaotic_mixing=0.09,
    dropout_probability=0.2,
)
MAX_SMALL_SCENE_COUNT = 100  # Up to this many objects, only the Brownian and rearrangement models are used.
MIN_PERTURBED_COUNT = 31


def sample_detections(seed: int, distribution: MovieDistribution) -> pd.DataFrame:
    """Sample the detection table of one training movie.

    Parameters
    ----------
    seed
        Seed of the movie.
    distribution
        What it is drawn from.

    Returns
    -------
    pandas.DataFrame
        `frame`, `truth`, `x` and `y` in diameters, and at random `radius`, `cells` and `feature_<index>` columns.
    """
    rng = np.random.default_rng([7, seed])
    count = int(sample_log_uniform(rng, 2, 200) if rng.random() < 0.2 else sample_log_uniform(rng, 350, 1800))
    has_appearance = rng.random() < distribution.appearance_probability
    feature_noise = sample_feature_noise(rng) if has_appearance else 0
    frame_count = int(rng.integers(2, 5) if has_appearance or count < 200 else rng.choice([2, 3], p=[0.9, 0.1]))

    mixture = APPEARANCE_MIXTURE if has_appearance else distribution.mixture
    weights = mixture._asdict()
    del weights["dropout_probability"]
    simulate = MOTION_MODELS[rng.choice(list(weights), p=list(weights.values()))]
    if count <= MAX_SMALL_SCENE_COUNT:
        is_brownian = mixture.brownian and rng.random() < 0.5
        simulate = simulate_brownian_motion if is_brownian else partial(simulate_rearrangement, speed_range=(0.02, 6))
    table = simulate(rng, count, frame_count)

    if 0 < feature_noise < 0.8 and rng.random() < 0.25:
        table = permute_positions(rng, table)
    elif rng.random() < (0.09 if has_appearance else 0.03) and count >= MIN_PERTURBED_COUNT:
        table = decorrelate_frames(rng, table)
    table = table.assign(truth=pd.factorize(table.truth)[0])
    if rng.random() < mixture.dropout_probability and count >= MIN_PERTURBED_COUNT:
        table = table[rng.random(len(table)) > sample_log_uniform(rng, 0.07, 0.45)]
    error_scale = rng.choice([0.3, 1]) if simulate in BED_MODELS.values() else 1
    return add_measurements(rng, add_detection_errors(rng, table, error_scale), feature_noise)
