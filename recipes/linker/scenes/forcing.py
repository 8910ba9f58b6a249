"""Sources of flow in a Hele-Shaw cell: moving bubbles and leaks. Positions and velocities are complex numbers."""

from dataclasses import dataclass

import numpy as np

from dropscope.core.types import ComplexArray
from recipes.linker.scenes.fields import WARMUP_FRAMES, sample_log_uniform

MAX_LEAKS = 8


@dataclass(frozen=True)
class Bubble:
    """A disc that moves at constant velocity."""

    origin: complex
    """Centre at time 0."""
    velocity: complex
    radius: float
    drag: float
    """Strength with which the displaced oil entrains droplets."""

    def compute_centre(self, time: float) -> complex:
        """Compute the centre at `time`."""
        return self.origin + self.velocity * time

    def compute_radius(self, time: float) -> float:
        """Compute the radius at `time`. It grows from 0 during the warm-up."""
        return self.radius * min(1, max(0, 1 + time / WARMUP_FRAMES))

    def compute_flow(self, positions: ComplexArray, time: float) -> ComplexArray:
        """Compute the oil velocity at `positions`: a regularised potential dipole."""
        offset = positions - self.compute_centre(time)
        dipole = (self.compute_radius(time) * offset / (np.abs(offset) ** 2 + 1)) ** 2
        return self.drag * np.conj(self.velocity) * dipole


@dataclass(frozen=True)
class Leak:
    """A transient source of oil or, with a negative speed, a sink."""

    centre: complex
    radius: float
    speed: float
    start: float
    end: float

    def is_active(self, time: float) -> bool:
        """Test whether oil flows at `time`."""
        return self.start < time < self.end

    def compute_flow(self, positions: ComplexArray, time: float) -> ComplexArray | float:
        """Compute the radial oil velocity at `positions`."""
        if not self.is_active(time):
            return 0.0
        offset = positions - self.centre
        distance = np.abs(offset)
        return self.speed * offset / (distance + 0.5) / (1 + (distance / self.radius) ** 4)


def sample_large_bubble(rng: np.random.Generator, side: float, frame_count: int) -> Bubble:
    """Sample a bubble whose radius is proportional to the box's `side`."""
    velocity = _sample_velocity(rng, 8, 1.4 * side, frame_count)
    waypoint = complex(*rng.uniform(0.2, 0.8, 2) * side)
    drag = rng.choice([0, sample_log_uniform(rng, 0.3, 3)], p=[0.3, 0.7])
    origin = _sample_origin(rng, waypoint, velocity, frame_count)
    return Bubble(origin, velocity, sample_log_uniform(rng, side / 20, side / 5.5), drag)


def sample_small_bubble(rng: np.random.Generator, side: float, frame_count: int, drag_scale: float) -> Bubble:
    """Sample a fast bubble that is a few droplets wide."""
    velocity = _sample_velocity(rng, 12, 1.2 * side + 12, frame_count)
    waypoint = complex(*rng.uniform(0.3, 0.7, 2) * side)
    origin = _sample_origin(rng, waypoint, velocity, frame_count)
    radius = sample_log_uniform(rng, 1.8, 2 + side / 10)
    return Bubble(origin, velocity, radius, drag_scale * sample_log_uniform(rng, 0.3 * drag_scale, 2))


def _sample_velocity(rng: np.random.Generator, min_speed: float, max_speed: float, frame_count: int) -> complex:
    speed = sample_log_uniform(rng, min_speed, max_speed) / (frame_count - 1) ** 0.5
    return speed * np.exp(2j * np.pi * rng.random())


def _sample_origin(rng: np.random.Generator, waypoint: complex, velocity: complex, frame_count: int) -> complex:
    """Sample a start from which the bubble passes `waypoint` near the middle of the movie."""
    return waypoint - velocity * (frame_count - 1) * rng.uniform(0.4, 0.8)


def sample_leaks(rng: np.random.Generator, side: float, frame_count: int) -> list[Leak]:
    """Sample one or more sources and sinks of similar size and speed."""
    typical_radius = sample_log_uniform(rng, 3, 11)
    typical_speed = sample_log_uniform(rng, 1.5, 14)
    leaks = []
    for _ in range(min(MAX_LEAKS, 1 + rng.poisson(0.05 * (side / typical_radius) ** 2))):
        start = rng.uniform(-1.5, frame_count - 1.3)
        speed = typical_speed * sample_log_uniform(rng, 0.5, 1.5) * rng.choice([-1, 1])
        centre = complex(*rng.random(2) * side)
        radius = typical_radius * sample_log_uniform(rng, 0.7, 1.4)
        leaks.append(Leak(centre, radius, speed, start, start + rng.uniform(1, 4)))
    return leaks


def sample_magnetic_coupling(rng: np.random.Generator, low: float, high: float, probability: float) -> complex:
    """Sample a direction and a strength from `low` to `high`, for a magnet that is present with `probability`."""
    direction = np.exp(2j * np.pi * rng.random())
    strength = sample_log_uniform(rng, low, high)
    return direction * strength * (rng.random() < probability)
