"""Synthetic appearance embeddings, from perfect to uninformative, with the artefacts of real encoders."""

import numpy as np
import pandas as pd

from dropscope.core.types import IntArray
from recipes.linker.scenes.fields import sample_log_uniform, sample_spatial_bias

MAX_FRAMES = 5
CLUSTER_COUNT = 8
UNINFORMATIVE_NOISE = 30


def sample_feature_noise(rng: np.random.Generator) -> float:
    """Sample the noise of the embeddings, relative to the differences between objects."""
    return sample_log_uniform(rng, 0.2, 1.8) if rng.random() < 0.92 else UNINFORMATIVE_NOISE


def sample_features(rng: np.random.Generator, table: pd.DataFrame, cell_counts: IntArray, noise: float) -> pd.DataFrame:
    """Sample `feature_<index>` columns for the rows of `table`, given their `cell_counts` and the relative `noise`."""
    truth = table.truth.to_numpy()
    frame = table.frame.to_numpy()
    scales = rng.uniform(0.8, 1) ** np.arange(rng.choice([3, 8, 16, 24, 32]))
    dimension = len(scales)
    shape = truth.max() + 1, dimension
    identities = rng.standard_normal(shape)
    if rng.random() < 0.3:  # Objects form clusters, some of them rare.
        centres = rng.normal(0, rng.uniform(0.3, 1.2), (CLUSTER_COUNT, dimension))
        cluster_weights = rng.dirichlet(np.full(CLUSTER_COUNT, 0.4))
        identities = (identities + rng.choice(centres, len(identities), p=cluster_weights)) * 0.7
    drift = rng.choice([0, 0.1, 0.3]) * rng.standard_normal((MAX_FRAMES, *shape)).cumsum(axis=0)[frame, truth]
    signal = identities[truth] + drift
    if rng.random() < 0.35:  # Empty droplets are nearly identical.
        is_empty = cell_counts == 0
        signal[is_empty] = signal[is_empty] * rng.uniform(0, 0.3) + rng.standard_normal(dimension)
    if rng.random() < 0.3:
        signal += sample_spatial_bias(rng, table) @ rng.normal(0, sample_log_uniform(rng, 0.05, 0.5), (2, dimension))

    # The noise varies by frame (a few are out of focus), by detection and by dimension.
    frame_factor = np.where(rng.random(MAX_FRAMES) < 0.04, sample_log_uniform(rng, 2, 8), 1)[frame, None]
    row_factor = np.exp(rng.uniform(0, 0.5) * rng.standard_normal((len(table), 1)))
    dimension_factor = np.exp(rng.normal(0, rng.uniform(0, 0.4), dimension))
    noise_sd = noise * (scales.mean() * frame_factor * row_factor) * dimension_factor
    features = signal * scales + noise_sd * rng.standard_normal(signal.shape)
    if rng.random() < 0.4:
        features /= np.linalg.norm(features, axis=1, keepdims=True)
    return pd.DataFrame(features).add_prefix("feature_")
