"""The observation model: detection errors, measured attributes, and perturbations that make position uninformative."""

import numpy as np
import pandas as pd

from recipes.linker.scenes.appearance import sample_features
from recipes.linker.scenes.fields import sample_log_uniform, sample_spatial_bias

MAX_STAGE_FRAMES = 9
DIAMETER_PX = 40  # For radii that are rounded to whole pixels.


def permute_positions(rng: np.random.Generator, table: pd.DataFrame) -> pd.DataFrame:
    """Permute the positions of all objects, or of a few, in each frame."""
    if rng.random() < 0.45:
        fraction = 1.0
        jitter_sd = sample_log_uniform(rng, 0.005, 0.4)
    else:
        fraction = sample_log_uniform(rng, 0.002, 0.1)
        jitter_sd = 0.4
    xy = table[["x", "y"]].to_numpy(copy=True)
    for frame_rows in table.groupby("frame").indices.values():
        rows = frame_rows[rng.random(len(frame_rows)) < fraction]
        xy[rows] = xy[rng.permutation(rows)] + rng.normal(0, jitter_sd, (len(rows), 2))
    return table.assign(x=xy[:, 0], y=xy[:, 1])


def decorrelate_frames(rng: np.random.Generator, table: pd.DataFrame) -> pd.DataFrame:
    """Make a movie without true links: rotate each frame differently, crop it, and give every row its own identity."""
    positions = table.x + 1j * table.y
    positions = (positions - positions.mean()) * np.exp(1j * table.frame * rng.uniform(1, 2))
    x = positions.to_numpy().real
    y = positions.to_numpy().imag
    in_crop = np.maximum(np.abs(x), np.abs(y)) <= 0.55 * np.abs(positions).max()
    table = table.assign(x=x - x[in_crop].min(initial=0), y=y - y[in_crop].min(initial=0), truth=np.arange(len(x)))
    return table[in_crop]


def add_detection_errors(rng: np.random.Generator, table: pd.DataFrame, error_scale: float) -> pd.DataFrame:
    """Add stage jitter, localisation noise, and false negatives and positives in proportion to `error_scale`²."""
    extent = table[["x", "y"]].max().to_numpy()
    stage_sds = [0, sample_log_uniform(rng, 0.01, 0.3), sample_log_uniform(rng, 0.3, 6)]
    stage_offset = rng.normal(0, rng.choice(stage_sds, p=[0.42, 0.43, 0.15]), (MAX_STAGE_FRAMES, 2))
    localisation_error = rng.normal(0, sample_log_uniform(rng, 0.001, 0.03), (len(table), 2))
    xy = table[["x", "y"]].to_numpy() + stage_offset[table.frame] + localisation_error
    table = table.assign(x=xy[:, 0], y=xy[:, 1])
    if rng.random() < 0.6 and len(table) > 100:  # A fixed field of view.
        table = table[((xy > 0.03 * extent) & (xy < 0.97 * extent)).all(axis=1)]
    table = table[rng.random(len(table)) > error_scale**2 * sample_log_uniform(rng, 0.001, 0.07)]
    spurious = table.sample(frac=error_scale**2 * sample_log_uniform(rng, 0.0002, 0.02), random_state=rng)
    spurious = spurious.assign(
        x=spurious.x + rng.normal(0, 2, len(spurious)), truth=table.truth.max() + 1 + np.arange(len(spurious))
    )
    return pd.concat([table, spurious], ignore_index=True)


def add_measurements(rng: np.random.Generator, table: pd.DataFrame, feature_noise: float) -> pd.DataFrame:
    """Add a noisy radius and cell count at random, and appearance features unless `feature_noise` is 0."""
    truth = table.truth.to_numpy()
    row_count = len(table)
    radius = table.pop("radius") + rng.normal(0, sample_log_uniform(rng, 0.001, 0.03), row_count)
    if rng.random() < 0.4 and row_count:  # A bias that depends on position and carries no identity.
        radius += sample_log_uniform(rng, 0.002, 0.015) * sample_spatial_bias(rng, table)[:, 0]
    if rng.random() < 0.55:
        table["radius"] = radius if rng.random() < 0.6 else (radius * DIAMETER_PX).round() / DIAMETER_PX
    cell_counts = rng.poisson(sample_log_uniform(rng, 0.1, 1), truth.max(initial=0) + 1)[truth]
    if rng.random() < 0.25:
        is_miscounted = rng.random(row_count) < sample_log_uniform(rng, 0.01, 0.2)
        table["cells"] = np.where(is_miscounted, rng.permutation(cell_counts), cell_counts)
    if feature_noise and row_count:
        return table.join(sample_features(rng, table, cell_counts, feature_noise))
    return table
