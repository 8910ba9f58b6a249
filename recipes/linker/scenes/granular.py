"""A frictional granular bed, driven by oil that seeps through it.

A discrete element model is coupled to Darcy flow. Droplets yield only above a friction threshold, so a bed erodes in
channels, compacts into crystals, and creeps or slides in blocks. A force is expressed as the speed that it causes.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.spatial import KDTree

from dropscope.core.parallel import compile_kernel
from dropscope.core.types import FloatArray, IntArray
from dropscope.simulate.droplets.collisions import find_near_pairs, separate_discs
from recipes.linker.scenes.contacts import MOMENTUM, STEPS_PER_BLOCK, ContactModel, Intruder, integrate_block
from recipes.linker.scenes.fields import (
    NO_OBSTACLES,
    WARMUP_FRAMES,
    Packing,
    crop_border,
    interpolate_field,
    record_trajectories,
    sample_field,
    sample_field_at,
    sample_log_uniform,
    sample_packing,
)
from recipes.linker.scenes.forcing import sample_leaks, sample_magnetic_coupling, sample_small_bubble

PRESSURE_CELL_DIAMETERS = 1.6
PRESSURE_SWEEPS = 6
OVER_RELAXATION = 1.7
CONTROLLER_GAIN = 0.02


class BedRegime(NamedTuple):
    """The distribution from which a bed is sampled."""

    crystal_probability: float = 0.55
    """Probability that the bed starts with crystal grains."""
    bubble_probability: float = 0.55
    """Probability that a bubble crosses a bed without crystals."""
    drag_scale: float = 1
    """Scales the flow around a bubble, and the friction that resists it."""
    disorder: float = 1
    """Scales the lattice defects, the polydispersity and the local variation of friction."""
    min_friction_contrast: float = 0.15
    """Minimum amplitude of the large-scale variation of log friction."""
    shear_probability: float = 0.3
    """Probability that friction is nearly independent of crystallinity, which shears the crystal."""
    fluctuation: float = 0
    """Amplitude of the drag fluctuations caused by pores that open and close between moving droplets."""


MIXED_BED = BedRegime()
BUBBLE_WAKE = BedRegime(crystal_probability=0, bubble_probability=1, drag_scale=2)
FLUIDISED_BED = BedRegime(crystal_probability=0.1, bubble_probability=0.75, drag_scale=1.7, fluctuation=1.3)
CRYSTAL_CREEP = BedRegime(crystal_probability=1, disorder=0.3, min_friction_contrast=0.7, shear_probability=0.65)


class GranularBed:
    """A random bed of about `count` droplets, already warmed up."""

    def __init__(self, rng: np.random.Generator, count: int, frame_count: int, regime: BedRegime) -> None:
        self.rng = rng
        has_crystals = rng.random() < regime.crystal_probability
        if has_crystals:
            packing, crystallinity = _sample_polycrystal(rng, count, regime.disorder)
        else:
            packing = sample_packing(rng, count, rng.triangular(0.35, 0.7, 0.8))
            crystallinity = sample_field(rng, packing.box, sample_log_uniform(rng, 4, 14))
        self.xy, self.radius, self.box = packing
        self.velocity = np.zeros(len(self.xy), complex)
        self._sample_forcing(frame_count, regime, has_crystals)
        self._sample_friction(regime, crystallinity)
        self.clogging = rng.uniform(0.5, 4)
        self.channelling = rng.random()
        force_scale = regime.disorder * (1 - MOMENTUM) * self.friction / self.blocks_per_frame / STEPS_PER_BLOCK
        self.contact_model = _sample_contact_model(rng, force_scale)
        self.fluctuation = regime.fluctuation * sample_log_uniform(rng, 0.4, 1.5) if regime.fluctuation else 0
        self.drag_noise = np.zeros(len(self.xy), complex)
        separate_discs(self.xy, self.radius, *NO_OBSTACLES, self.box, max_sweeps=40)
        self._integrate(-1, -WARMUP_FRAMES, self.mean_speed / 2 + sample_log_uniform(rng, 0.3, 3))

    def advance(self, start: float, end: float) -> None:
        """Integrate from time `start` to time `end`, at a random mean speed."""
        self._integrate(start, end, self.mean_speed * sample_log_uniform(self.rng, 0.2, 1.5))

    def _sample_forcing(self, frame_count: int, regime: BedRegime, has_crystals: bool) -> None:
        """Sample the bubbles, the leaks, the mean flow and the mean friction, and choose the time step."""
        rng = self.rng
        side = self.box[0]
        has_bubble = rng.random() < (0.06 if has_crystals else regime.bubble_probability)
        self.bubbles = [sample_small_bubble(rng, side, frame_count, regime.drag_scale)] if has_bubble else []
        self.leaks = sample_leaks(rng, side, frame_count) if rng.random() < 0.12 else []
        if has_bubble:
            self.mean_speed = sample_log_uniform(rng, 0.03, 1)
        elif has_crystals:
            self.mean_speed = sample_log_uniform(rng, 0.5, 20)
        else:
            self.mean_speed = sample_log_uniform(rng, 0.2, 12)
        self.flow_angle = rng.uniform(0, 2 * np.pi)
        self.flow_angle_sd = sample_log_uniform(rng, 0.05, 1)
        base_friction = sample_log_uniform(rng, 2.5 * regime.drag_scale**2, 22 * regime.drag_scale)
        self.friction = base_friction + self.mean_speed * sample_log_uniform(rng, 0.5, 3)
        self.driving_force = 0.6 * self.friction
        grid_size = int(side / PRESSURE_CELL_DIAMETERS)
        self.pressure = np.zeros((grid_size, grid_size))
        bubble_speeds = [abs(bubble.velocity) / 1.5 for bubble in self.bubbles]
        max_speed = max([self.friction / 2, 2 * self.mean_speed, *bubble_speeds])
        self.blocks_per_frame = int(np.clip(5 * max_speed, 35, 120))

    def _sample_friction(self, regime: BedRegime, crystallinity: FloatArray) -> None:
        """Sample the quenched disorder: a field of (log friction, flow deflection), and each droplet's log friction.

        The gap between the plates varies, and friction with it. Droplets accumulate where friction is low.
        """
        rng = self.rng
        count = len(self.xy)
        correlations = [rng.uniform(0.5, 1), rng.uniform(-0.5, 0.5)]
        correlation = rng.choice(correlations, p=[1 - regime.shear_probability, regime.shear_probability])
        mixture = crystallinity[..., :1] * -correlation + crystallinity[..., 1:] * (1 - correlation**2) ** 0.5
        coarse = np.tanh(sample_log_uniform(rng, 0.5, 3) * mixture)
        fine = sample_field(rng, self.box, sample_log_uniform(rng, 0.5, 2.5)) * regime.disorder
        self.disorder_field = coarse * sample_log_uniform(rng, regime.min_friction_contrast, 1.4) * [1, 0]
        self.disorder_field += fine * [sample_log_uniform(rng, 0.03, 0.3), sample_log_uniform(rng, 0.03, 0.3)]
        # Oversized droplets are pinned between the plates.
        pinning_draw = rng.random(count)
        pinned_fraction = rng.choice([0, sample_log_uniform(rng, 0.0005, 0.01 * regime.disorder)], p=[0.35, 0.65])
        is_pinned = pinning_draw < pinned_fraction
        self.radius[is_pinned] *= rng.uniform(1.1, 1.6, is_pinned.sum())
        self.droplet_log_friction = sample_log_uniform(rng, 0.03, 0.5 * regime.disorder) * rng.standard_normal(count)
        self.droplet_log_friction += is_pinned * rng.uniform(1.5, 5)

    def _integrate(self, start: float, end: float, target_speed: float) -> None:
        """Integrate while a controller adjusts the driving force to hold the mean speed near `target_speed`."""
        self.flow_angle += self.rng.normal(0, self.flow_angle_sd)
        time_step = 1 / self.blocks_per_frame / STEPS_PER_BLOCK
        for time in np.arange(start, end, 1 / self.blocks_per_frame):
            speed = np.abs(self.velocity).mean() / time_step
            self.driving_force *= np.exp(np.clip(np.log(target_speed / (speed + 1e-9)), -2, 2) * CONTROLLER_GAIN)
            friction_factor, exp_deflection = np.exp(interpolate_field(self.disorder_field, self.xy, self.box)).T
            rotation = exp_deflection**1j  # exp(1j * deflection)
            force = self._compute_seepage_drag().view(complex)[:, 0] * self.driving_force * rotation
            positions = (self.xy % self.box).view(complex)[:, 0]
            force += sum(source.compute_flow(positions, time) for source in (*self.bubbles, *self.leaks))
            pairs = find_near_pairs(self.xy, self.radius, self.box)
            if self.fluctuation:
                force += self._update_drag_noise(np.abs(self.velocity) / time_step, pairs)
            intruder = Intruder()
            if self.bubbles:
                (bubble,) = self.bubbles
                intruder = Intruder(
                    bubble.compute_centre(time), bubble.velocity * time_step, bubble.compute_radius(time)
                )
            friction = self.friction * friction_factor * np.exp(self.droplet_log_friction) * time_step
            discs = positions, self.velocity, self.radius, pairs, self.box[0]
            displacement = integrate_block(*discs, force * time_step, friction, intruder, self.contact_model)
            self.xy += displacement.view(float).reshape(-1, 2)

    def _update_drag_noise(self, speed: FloatArray, pairs: IntArray) -> FloatArray:
        """Step an Ornstein-Uhlenbeck force that grows with local speed and decorrelates over about a diameter."""
        local_speed = (speed + np.bincount(pairs.ravel(), speed[pairs[:, ::-1].ravel()], len(speed))) / 5
        correlation = np.exp(-local_speed / self.blocks_per_frame)
        self.drag_noise *= correlation
        self.drag_noise += np.sqrt(1 - correlation**2) * self.rng.standard_normal(self.xy.shape).view(complex)[:, 0]
        return self.fluctuation * self.drag_noise * self.friction * np.tanh(2 * local_speed / self.friction)

    def _compute_seepage_drag(self) -> FloatArray:
        """Compute the oil's drag on each droplet by Darcy's law, with a permeability that falls with density."""
        shape = self.pressure.shape
        cells = np.ravel_multi_index(np.rint(self.xy / self.box * shape).astype(int).T, shape, mode="wrap")
        density = np.bincount(cells, minlength=self.pressure.size).reshape(shape) / len(cells) * self.pressure.size
        permeability = np.exp(self.clogging * 0.7 * (1 - ndimage.gaussian_filter(density, 1, mode="wrap")))
        pressure_drop = _relax_pressure(self.pressure, permeability, np.cos(self.flow_angle), np.sin(self.flow_angle))
        return interpolate_field(pressure_drop * permeability[..., None] ** self.channelling, self.xy, self.box)


@compile_kernel
def _relax_pressure(pressure: FloatArray, permeability: FloatArray, drop_x: float, drop_y: float) -> FloatArray:
    """Update the periodic part of the pressure by successive over-relaxation, in place.

    The mean pressure drop per cell is (`drop_x`, `drop_y`). Returns the total negative gradient, shape (x, y, 2).
    """
    size = len(pressure)
    pressure_drop = np.empty((size, size, 2))
    for _ in range(PRESSURE_SWEEPS):
        for i in range(size):
            for j in range(size):
                next_i = i + 1 - size  # Negative indices wrap around.
                next_j = j + 1 - size
                total_weight = weighted_sum = 0.0
                for k, m, drop in (i - 1, j, -drop_x), (next_i, j, drop_x), (i, j - 1, -drop_y), (i, next_j, drop_y):
                    weight = permeability[i, j] + permeability[k, m]
                    total_weight += weight
                    weighted_sum += weight * (pressure[k, m] - drop)
                pressure[i, j] += OVER_RELAXATION * (weighted_sum / total_weight - pressure[i, j])
                pressure_drop[i, j, 0] = drop_x + (pressure[i - 1, j] - pressure[next_i, j]) / 2
                pressure_drop[i, j, 1] = drop_y + (pressure[i, j - 1] - pressure[i, next_j]) / 2
    return pressure_drop


def simulate_bed(rng: np.random.Generator, count: int, frame_count: int, regime: BedRegime = MIXED_BED) -> pd.DataFrame:
    """Simulate the trajectories of a granular bed of about 1.5 x `count` droplets."""
    bed = GranularBed(rng, count * 3 // 2, frame_count, regime)
    return crop_border(record_trajectories(bed, frame_count), bed.box, margin=1)


def _sample_contact_model(rng: np.random.Generator, force_scale: float) -> ContactModel:
    return ContactModel(
        stiffness=sample_log_uniform(rng, 0.15, 0.35),
        stiction=rng.choice([0, sample_log_uniform(rng, 0.05, 0.5)]),
        film_repulsion=rng.choice([-0.6, 0, 1], p=[0.25, 0.35, 0.4]) * sample_log_uniform(rng, 0.1, 1.5) * force_scale,
        film_viscosity=rng.choice([0, sample_log_uniform(rng, 0.005, 0.05)], p=[0.3, 0.7]),
        magnetic_coupling=sample_magnetic_coupling(rng, 0.15, 1.5, probability=0.3) * force_scale,
    )


def _sample_polycrystal(rng: np.random.Generator, count: int, disorder: float) -> tuple[Packing, FloatArray]:
    """Sample Voronoi grains of hexagonal lattice beside loose regions, and a field that is high in the crystal."""
    box = np.full(2, np.sqrt(count) + 4)
    grain_count = 1 + int(disorder * box.prod() / sample_log_uniform(rng, 120, 3000))
    centres = rng.random((grain_count, 2)) * box
    extent = 2 * int(box[0])
    row, column = np.mgrid[-extent:extent, -extent:extent].reshape(2, -1)
    spacing = 1 + sample_log_uniform(rng, 0.003, 0.05 * disorder)
    sites = []
    for grain, (x, y) in enumerate(centres):
        lattice = (column + row / 2 + 0.75**0.5 * 1j * row) * spacing * np.exp(2j * rng.random()) + x + 1j * y
        xy = lattice.view(float).reshape(-1, 2)
        xy = xy[((xy > 0.4) & (xy < box - 0.4)).all(axis=1)]
        _, nearest_grain = KDTree(centres).query(xy)
        sites.append(xy[nearest_grain == grain])
    xy = np.concatenate(sites)
    xy = np.delete(xy, KDTree(xy).query_pairs(0.75, output_type="ndarray")[:, 0], axis=0)  # Overlaps at boundaries.

    crystallinity = sample_field(rng, box, sample_log_uniform(rng, 5, 14))
    crystallinity[..., 0] -= rng.uniform(-1.8, 0.4)
    looseness = (-interpolate_field(crystallinity, xy, box)[:, 0] * sample_log_uniform(rng, 1.5, 8)).clip(0, 1)
    occupancy_draw = rng.random(len(xy))
    vacancy_probability = looseness * rng.uniform(0.2, 0.65) + sample_log_uniform(rng, 0.0005, 0.02 * disorder)
    is_occupied = occupancy_draw > vacancy_probability
    xy += looseness[:, None] * (rng.normal(0, 0.4, xy.shape) + sample_field_at(rng, xy, box, 2) * rng.random())
    radius = 0.5 * np.exp(sample_log_uniform(rng, 0.002, 0.02 * disorder) * rng.standard_normal(is_occupied.sum()))
    return Packing(xy[is_occupied], radius, box), crystallinity
