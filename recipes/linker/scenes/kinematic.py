"""Motion models with prescribed displacements: advection, Brownian motion and random rearrangement."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from dropscope.core.types import FloatArray
from dropscope.simulate.droplets.collisions import separate_discs
from dropscope.simulate.droplets.motion import Chamber, simulate_motion
from recipes.linker.scenes.fields import (
    NO_OBSTACLES,
    interpolate_field,
    record_trajectories,
    sample_field,
    sample_field_at,
    sample_log_uniform,
    sample_packing,
)

DIAMETER_PX = 10


def simulate_advection(rng: np.random.Generator, count: int, frame_count: int, **overrides: float) -> pd.DataFrame:
    """Simulate the droplet simulator's own flow, with random `Chamber` settings except for `overrides`."""
    side_px = int(DIAMETER_PX * np.sqrt(count))
    chamber = Chamber(
        width=side_px,
        height=side_px,
        frames=frame_count,
        radius=DIAMETER_PX / 2,
        size_spread=sample_log_uniform(rng, 0.005, 0.12),
        packing=rng.choice([rng.uniform(0.3, 0.75), rng.uniform(0.7, 0.88)], p=[0.25, 0.75]),
        motion=sample_log_uniform(rng, 0.35, 10),
        mixing=sample_log_uniform(rng, 0.04, 1.5),
        still_share=rng.choice([0, rng.uniform(0, 0.7)], p=[0.3, 0.7]),
        giants=rng.choice([0, 0, 0, 1]),
        stage_jumps=rng.choice([0, sample_log_uniform(rng, 0.5, 8)], p=[0.9, 0.1]),
        fusion=0.0005,
        seed=rng.integers(2**31),
    )
    table = simulate_motion(chamber.model_copy(update=overrides))
    return table[["frame", "truth"]].join(table[["x", "y", "radius"]] / DIAMETER_PX)


def simulate_chaotic_mixing(rng: np.random.Generator, count: int, frame_count: int) -> pd.DataFrame:
    """Simulate a fast flow with strong eddies, after one discarded frame in which it compacts the droplets."""
    motion = sample_log_uniform(rng, 3, 10)
    mixing = sample_log_uniform(rng, 0.5, 1.5)
    table = simulate_advection(rng, count, frame_count + 1, motion=motion, mixing=mixing, still_share=0)
    return table.assign(frame=table.frame - 1).query("frame >= 0")


def simulate_brownian_motion(rng: np.random.Generator, count: int, frame_count: int) -> pd.DataFrame:
    """Simulate non-interacting points, uniform or clustered, in an optional flow that some ignore or oppose."""
    box = np.full(2, np.sqrt(count))
    xy = rng.random((20 * count, 2)) * box
    clustering = rng.choice([0, rng.uniform(0, 2)])
    density = np.exp(clustering * sample_field_at(rng, xy, box, sample_log_uniform(rng, 1.5, 8))[:, 0].clip(-1, 1))
    xy = rng.choice(xy, count, replace=False, p=density / density.sum())
    median_step = sample_log_uniform(rng, 0.02, 1.1)
    step_sd = median_step * np.exp(rng.choice([0, rng.uniform(0, 0.7)]) * rng.standard_normal((count, 1)))
    is_outlier = rng.random((count, 1)) < rng.choice([0, 0, rng.uniform(0, 0.5)])
    flow_coupling = np.where(is_outlier, rng.choice([0, -1]), 1)
    flow_speed = rng.choice([0, sample_log_uniform(rng, 0.05, 1.5)]) * flow_coupling
    tables = []
    for frame in range(frame_count):
        tables.append(pd.DataFrame({"frame": frame, "truth": range(count), "x": xy[:, 0], "y": xy[:, 1]}))
        diffusion = step_sd * rng.standard_normal(xy.shape)
        xy = xy + diffusion + flow_speed * sample_field_at(rng, xy, box, sample_log_uniform(rng, 3, 15))
    radius = rng.normal(0.5, sample_log_uniform(rng, 0.001, 0.05), count)
    return pd.concat(tables, ignore_index=True).assign(radius=np.tile(radius, frame_count))


class _RearrangingSystem:
    """Hard discs displaced once per frame by a random blend of modes, with a heterogeneous mobility."""

    def __init__(self, rng: np.random.Generator, count: int, speed_range: tuple[float, float]) -> None:
        self.rng = rng
        area_fractions = [sample_log_uniform(rng, 0.03, 0.4), rng.uniform(0.4, 0.64), rng.uniform(0.64, 0.86)]
        self.xy, self.radius, self.box = sample_packing(rng, count, rng.choice(area_fractions, p=[0.12, 0.23, 0.65]))
        self.spacing = self.box[0] / np.sqrt(len(self.xy))
        self.speed = sample_log_uniform(rng, *speed_range) * self.spacing
        self.mode_weights = rng.dirichlet([0.5, 0.3, 0.7, 0.8]) ** 0.8
        self.activity_field = sample_field(rng, self.box, sample_log_uniform(rng, 3, 15) * self.spacing)
        self.contrast = rng.choice([0, 0.7, 1.5, 2.5])
        self.activity_threshold = rng.uniform(-1.5, 0.5) if rng.random() < 0.7 else -np.inf
        # Some discs stay pinned while their neighbours move.
        self.disc_activity = rng.standard_normal(len(self.xy)) * rng.choice([0, 0.2, 0.6])
        self.has_walls = rng.random() < 0.7

    def advance(self, start: float, end: float) -> None:
        if start < 0:  # This model needs no warm-up.
            return
        xy, box = self.xy, self.box
        activity = interpolate_field(self.activity_field, xy, box)[:, 0] + self.disc_activity + self.rng.normal(0, 0.2)
        onset = ((activity - self.activity_threshold) * 1.5).clip(0, 1) ** 2
        mobility = np.exp(self.contrast * activity.clip(max=1) / 2) * onset
        modes = _sample_displacement_modes(self.rng, xy, box, self.spacing)
        displacement = self.speed * mobility[:, None] * np.tensordot(self.mode_weights, modes, 1)
        if self.has_walls:  # Reflecting boundaries.
            displacement = np.abs((xy % box + displacement + box) % (2 * box) - box) - xy % box
        step_count = int(np.clip(np.quantile(np.abs(displacement), 0.8) / 0.3, 1, 10))
        for _ in range(step_count):
            xy += displacement / step_count
            separate_discs(xy, self.radius, *NO_OBSTACLES, box, max_sweeps=4)
        separate_discs(xy, self.radius, *NO_OBSTACLES, box, max_sweeps=60)


def simulate_rearrangement(
    rng: np.random.Generator, count: int, frame_count: int, speed_range: tuple[float, float]
) -> pd.DataFrame:
    """Simulate discs of any density, at a speed in `speed_range` (mean disc spacings per frame)."""
    return record_trajectories(_RearrangingSystem(rng, count, speed_range), frame_count)


def _sample_displacement_modes(rng: np.random.Generator, xy: FloatArray, box: FloatArray, spacing: float) -> FloatArray:
    """Sample a large-scale flow, rigid cluster motion, eddies and independent steps, shape (4, n, 2)."""
    centres = rng.random((1 + int(len(xy) / sample_log_uniform(rng, 5, 200)), 2)) * box
    _, cluster = KDTree(centres).query(xy % box)
    angular_velocity = rng.normal(0, 0.07 / spacing, (len(centres), 1))
    rotation = (xy % box - centres[cluster])[:, ::-1] * [1, -1] * angular_velocity[cluster]
    rigid_motion = rng.standard_normal(centres.shape)[cluster] + rotation
    flow = sample_field_at(rng, xy, box, sample_log_uniform(rng, 3, 15) * spacing)
    eddies = sample_field_at(rng, xy, box, sample_log_uniform(rng, 0.7, 3) * spacing)
    return np.array([flow, rigid_motion, eddies, rng.standard_t(6, xy.shape) * 0.7])
