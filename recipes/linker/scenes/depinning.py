"""Hard discs that are pinned to the plates until the oil or a neighbour exceeds a threshold force.

Bubbles, leaks and large-scale flows drive the discs. Unlike a prescribed displacement, they leave wakes, voids and jams
from which a linker can infer the motion. Positions and velocities are complex numbers.
"""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from dropscope.core.types import BoolArray, ComplexArray, FloatArray
from dropscope.simulate.droplets.collisions import separate_discs
from recipes.linker.scenes.fields import (
    crop_border,
    interpolate_field,
    record_trajectories,
    sample_field,
    sample_field_at,
    sample_log_uniform,
    sample_packing,
)
from recipes.linker.scenes.forcing import sample_large_bubble, sample_leaks, sample_magnetic_coupling

SLOW_UPDATE_INTERVAL_STEPS = 5
MAX_STEP_DIAMETERS = 0.25
PINNED_FRICTION = 9  # Diameters per step, which no collision reaches.
WALL_PADDING_DIAMETERS = 30  # Enlarges the periodic box so that opposite walls do not interact.
AREA_FRACTION_RANGES = [(0.3, 0.55), (0.55, 0.78), (0.78, 0.9)]


class DepinningSystem:
    """A random system of about `count` discs with a depinning threshold."""

    area_fraction_weights = (0.14, 0.64, 0.22)
    """Probabilities of `AREA_FRACTION_RANGES`."""

    def __init__(self, rng: np.random.Generator, count: int, frame_count: int) -> None:
        self.rng = rng
        area_fraction = rng.uniform(*rng.choice(AREA_FRACTION_RANGES, p=self.area_fraction_weights))
        self.xy, self.radius, self.box = sample_packing(rng, count, area_fraction)
        self.positions = self.xy.view(complex)[:, 0]  # Shares memory with `xy`.
        side = self.box[0]

        has_bubble, has_leaks, has_flow = _sample_forcing_types(rng)
        self.bubbles = [sample_large_bubble(rng, side, frame_count)] if has_bubble else []
        self.leaks = sample_leaks(rng, side, frame_count) if has_leaks else []
        self.flow_speed = sample_log_uniform(rng, 1.5, 32) * has_flow
        self.flow = _sample_flow(rng, self.box)
        self.flow_mask = _sample_flow_mask(rng, self.box)
        speeds = [abs(bubble.velocity) for bubble in self.bubbles] + [abs(leak.speed) for leak in self.leaks]
        max_speed = max([self.flow_speed, *speeds])

        self.has_walls = rng.random() < 0.75
        self.is_soft = rng.random() < (0.45 if area_fraction < 0.8 else 0.15)
        self.steps_per_frame = int(np.clip(max_speed / MAX_STEP_DIAMETERS, 60 if self.is_soft else 30, 160))
        self.sweeps = rng.choice([1, 1, 2, 2, 3]) if self.is_soft else rng.integers(3, 12)

        # Compressed discs slip at random. In a soft system, jammed discs also undergo stick-slip jumps.
        self.slip_gain = sample_log_uniform(rng, 0.05, 3 if self.is_soft else 1.2)
        self.max_slip = sample_log_uniform(rng, 0.08, 0.3)
        has_jumps = self.is_soft and rng.random() < 0.8
        self.jump_rate = sample_log_uniform(rng, 2.5, 25) / self.steps_per_frame if has_jumps else 0
        self.stress_range = sample_log_uniform(rng, 1.3, 4.5)
        self.jump_length = sample_log_uniform(rng, 0.12, 0.4)

        log_pinning = sample_log_uniform(rng, 0.05, 0.9) * rng.standard_normal(len(self.xy))
        log_pinning += rng.uniform(0, 0.6) * sample_field_at(rng, self.xy, self.box, 5)[:, 0]
        self.threshold = np.exp(log_pinning) * max_speed * sample_log_uniform(rng, 0.008, 0.3)
        self.mobility = np.exp(-rng.uniform(0, 0.6) * log_pinning.clip(-1)) / self.steps_per_frame

        # A few oversized discs are permanently pinned, and shield those downstream.
        is_pinned = rng.random(len(self.xy)) < rng.choice([0, sample_log_uniform(rng, 0.001, 0.02)], p=[0.6, 0.4])
        self.radius[is_pinned] *= rng.uniform(1, 1.4, is_pinned.sum())
        friction_scale = rng.choice([0, sample_log_uniform(rng, 0.003, 0.04)])
        self.friction = friction_scale * np.exp(log_pinning.clip(max=1)) + PINNED_FRICTION * is_pinned
        self.threshold[is_pinned] = np.inf

        # The magnet that forms beadlines also aligns moving droplets in chains.
        self.magnetic_coupling = sample_magnetic_coupling(rng, 0.02, 0.1, probability=0.3)

    def advance(self, start: float, end: float) -> None:
        """Integrate from time `start` to time `end`."""
        rng = self.rng
        flow = self._update_flow() * self.flow_speed * sample_log_uniform(rng, 0.4, 1.5)
        for step, time in enumerate(np.arange(start, end, 1 / self.steps_per_frame)):
            if step % SLOW_UPDATE_INTERVAL_STEPS == 0:
                background = interpolate_field(flow, self.xy, self.box).view(complex)[:, 0]
                slip_sd, jumps = self._sample_rearrangements(time, np.abs(background))
                dipole_force = self._compute_dipole_force()
                background += sum(leak.compute_flow(self.positions, time) for leak in self.leaks)
            oil_velocity = background + sum(bubble.compute_flow(self.positions, time) for bubble in self.bubbles)
            displacement = (1 - self.threshold / (np.abs(oil_velocity) + 1e-9)).clip(0) * oil_velocity * self.mobility
            activity = (np.abs(displacement) * self.steps_per_frame / 2).clip(max=1)
            self.positions += displacement + jumps + dipole_force * activity
            self.xy += slip_sd[:, None] * rng.standard_normal(self.xy.shape)
            self._resolve_collisions(time)
        for _ in range(rng.integers(1, 7) if self.is_soft else 15):
            self._resolve_collisions(end)

    def _update_flow(self) -> FloatArray:
        self.flow += self.rng.uniform(0, 1) * (_sample_flow(self.rng, self.box) - self.flow)
        return self.flow * self.flow_mask

    def _sample_rearrangements(self, time: float, flow_speed: FloatArray) -> tuple[FloatArray, ComplexArray]:
        """Return each disc's standard deviation of slip, and its stick-slip jump per step."""
        distances, neighbours = KDTree(self.xy, balanced_tree=False).query(self.xy, [2, 6], distance_upper_bound=1.6)
        nearest_distance, fifth_distance = distances.T
        overlap = (self.radius + self.radius.take(neighbours[:, 0], mode="clip") - nearest_distance - 0.003).clip(0)
        sources = [(bubble.compute_centre(time), bubble.radius) for bubble in self.bubbles]
        sources += [(leak.centre, leak.radius / 2) for leak in self.leaks if leak.is_active(time)]
        stress = flow_speed / 6
        for centre, radius in sources:
            stress += np.exp(-((np.abs(self.positions - centre) / radius / self.stress_range / 1.5) ** 2))
        jamming = (3.2 - 2 * fifth_distance).clip(0, 1)
        is_mobile = self.friction < PINNED_FRICTION
        jump_probability = SLOW_UPDATE_INTERVAL_STEPS * self.jump_rate * stress * jamming * is_mobile
        direction = np.exp(2j * np.pi * self.rng.random(len(self.xy)))
        jumps = self.jump_length * direction * (self.rng.random(len(self.xy)) < jump_probability)
        return (self.slip_gain * overlap).clip(max=self.max_slip), jumps

    def _compute_dipole_force(self) -> ComplexArray | float:
        """Compute the force between parallel magnetic dipoles, from each disc's seven nearest neighbours."""
        if not self.magnetic_coupling:
            return 0.0
        _, neighbours = KDTree(self.xy).query(self.xy, range(2, 9))
        offset = self.positions[:, None] - self.positions[neighbours]
        direction = np.exp(1j * (np.angle(offset) - np.angle(self.magnetic_coupling)))
        pair_force = ((1 - 5 * direction.real**2) * direction + 2 * direction.real) / np.abs(offset).clip(1) ** 4
        return self.magnetic_coupling * pair_force.sum(axis=1) / 2

    def _resolve_collisions(self, time: float) -> None:
        side = self.box[0]
        bubbles = [bubble for bubble in self.bubbles if _is_near_box(bubble.compute_centre(time), side, bubble.radius)]
        centres = np.array([bubble.compute_centre(time) for bubble in bubbles], complex).view(float).reshape(-1, 2)
        radii = np.array([bubble.compute_radius(time) for bubble in bubbles], float)
        previous_positions = self.positions.copy()
        box = self.box + WALL_PADDING_DIAMETERS if self.has_walls else self.box
        separate_discs(self.xy, self.radius, centres, radii, box, self.sweeps)
        correction = self.positions - previous_positions
        self.positions -= correction * (self.friction / (np.abs(correction) + 1e-9)).clip(max=1)
        if self.has_walls:
            self.xy.clip(0, side - 1e-6, out=self.xy)


class ChannelFlow(DepinningSystem):
    """A fast, steady flow past pinned discs. The pattern around them persists while its members are replaced."""

    area_fraction_weights = (0.05, 0.62, 0.33)

    def __init__(self, rng: np.random.Generator, count: int, frame_count: int) -> None:
        super().__init__(rng, count, frame_count)
        self.bubbles = []
        self.leaks = []
        self.has_walls = False
        self.is_soft = False
        self.jump_rate = 0
        self.sweeps = 4
        self.flow_speed = sample_log_uniform(rng, 5, 30)
        self.slip_gain = sample_log_uniform(rng, 0.05, 0.8)
        self.steps_per_frame = int(np.clip(self.flow_speed / MAX_STEP_DIAMETERS, 40, 130))
        # Clipping the stream function makes stagnant regions, bounded by sharp shear layers.
        stream_function = sample_field(rng, self.box, sample_log_uniform(rng, 4, 12))[..., 0]
        self.flow = _compute_curl(stream_function.clip(-rng.uniform(0.3, 2.5), rng.uniform(0, 1.5)))
        is_stagnant = np.linalg.norm(interpolate_field(self.flow, self.xy, self.box), axis=1) < 0.2
        is_pinned = rng.random(len(self.xy)) < sample_log_uniform(rng, 0.003, 0.03) * np.where(is_stagnant, 4, 1)
        self.radius[is_pinned] = rng.uniform(0.5, 0.62, is_pinned.sum())
        self.threshold = np.where(is_pinned, np.inf, self.flow_speed * rng.uniform(0, 0.15))
        self.mobility = 1 / self.steps_per_frame
        self.friction = np.where(is_pinned, PINNED_FRICTION, is_stagnant * sample_log_uniform(rng, 0.02, 0.4))
        self.magnetic_coupling = sample_magnetic_coupling(rng, 0.02, 0.12, probability=0.55)

    def _update_flow(self) -> FloatArray:
        return self.flow


def simulate_depinning(
    rng: np.random.Generator, count: int, frame_count: int, system_type: type[DepinningSystem] = DepinningSystem
) -> pd.DataFrame:
    """Simulate the trajectories of about `count` discs with a depinning threshold."""
    system = system_type(rng, count, frame_count)
    return crop_border(record_trajectories(system, frame_count), system.box, margin=0.6)


def _sample_forcing_types(rng: np.random.Generator) -> BoolArray:
    """Sample whether there are a bubble, leaks and a large-scale flow. At least one is present."""
    while True:
        is_present = rng.random(3) < [0.6, 0.4, 0.4]
        if is_present.any():
            return is_present


def _is_near_box(position: complex, side: float, margin: float) -> bool:
    return max(abs(position.real - side / 2), abs(position.imag - side / 2)) < side / 2 + margin


def _sample_flow(rng: np.random.Generator, box: FloatArray) -> FloatArray:
    """Sample vortices plus a uniform drift, which compacts the discs against a wall."""
    vortices = _compute_curl(sample_field(rng, box, sample_log_uniform(rng, 3, 14))[..., 0])
    return vortices * rng.uniform(0.2, 1) + rng.normal(0, rng.uniform(0, 0.7), 2)


def _compute_curl(stream_function: FloatArray) -> FloatArray:
    """Compute the divergence-free flow of a stream function, with unit RMS components."""
    differences = [np.roll(stream_function, -1, axis) - np.roll(stream_function, 1, axis) for axis in (1, 0)]
    gradient = np.stack(differences, -1)
    return gradient * [1, -1] / np.sqrt((gradient**2).mean() + 1e-12)


def _sample_flow_mask(rng: np.random.Generator, box: FloatArray) -> FloatArray:
    field = sample_field(rng, box, sample_log_uniform(rng, 4, 14))[..., :1]
    return ((field + rng.uniform(0, 2)) * sample_log_uniform(rng, 0.5, 4)).clip(0, 1) ** 2
