"""Gaussian random fields, initial disc packings and trajectory recording, in a periodic box."""

from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import ndimage

from dropscope.core.parallel import compile_kernel
from dropscope.core.types import FloatArray
from dropscope.simulate.droplets.collisions import interpolate_flow, separate_discs

NO_OBSTACLES = np.zeros((0, 2)), np.zeros(0)
WARMUP_FRAMES = 0.6  # Simulated before the first recorded frame.
GRID_SIZE = 64
WINDING_RADIX = 999  # Combines the two winding numbers into one integer.


class Packing(NamedTuple):
    """Discs in a periodic square."""

    xy: FloatArray
    radius: FloatArray
    box: FloatArray


class DiscSystem(Protocol):
    """Discs that evolve in time."""

    xy: FloatArray
    radius: FloatArray
    box: FloatArray

    def advance(self, start: float, end: float) -> None:
        """Integrate from time `start` to time `end`."""


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Sample a number between `low` and `high` whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_field(rng: np.random.Generator, box: FloatArray, correlation_length: float) -> FloatArray:
    """Sample a periodic Gaussian random field with unit variance and two components, shape (x, y, 2)."""
    sigma = min(GRID_SIZE // 4, GRID_SIZE * correlation_length / box[0])
    grid = ndimage.gaussian_filter(rng.standard_normal((GRID_SIZE, GRID_SIZE, 2)), sigma, mode="wrap", axes=(0, 1))
    return grid / np.sqrt((grid**2).mean())


@compile_kernel
def interpolate_field(grid: FloatArray, xy: FloatArray, box: FloatArray) -> FloatArray:
    """Interpolate a periodic grid of shape (x, y, 2) at points of shape (n, 2)."""
    values = np.empty(xy.shape)
    for row in range(len(xy)):
        values[row, 0], values[row, 1] = interpolate_flow(grid, box, xy[row, 0], xy[row, 1])
    return values


def sample_field_at(rng: np.random.Generator, xy: FloatArray, box: FloatArray, correlation_length: float) -> FloatArray:
    """Sample a new Gaussian random field at the points `xy`, shape (n, 2)."""
    return interpolate_field(sample_field(rng, box, correlation_length), xy, box)


def sample_spatial_bias(rng: np.random.Generator, table: pd.DataFrame) -> FloatArray:
    """Sample the bias that uneven focus and illumination add to two measurements, shape (rows, 2)."""
    xy = table[["x", "y"]].to_numpy()
    return sample_field_at(rng, xy, np.ptp(xy, axis=0) + 1, sample_log_uniform(rng, 3, 10))


def sample_packing(rng: np.random.Generator, count: int, area_fraction: float) -> Packing:
    """Sample about `count` discs of diameter 1: clustered or, at a high `area_fraction`, sometimes hexagonal."""
    box = np.full(2, max(3.0, np.sqrt(count * np.pi / 4 / area_fraction)))
    xy = rng.random((count, 2)) * box
    if area_fraction > 0.76 and count > 30 and rng.random() < 0.45:
        lattice_constant = 1.02
        column_count = int(box[0] / lattice_constant)
        row_count = 2 * int(box[1] / lattice_constant / np.sqrt(3))
        row, column = np.divmod(rng.permutation(row_count * column_count)[:count], column_count)
        xy = np.column_stack([(column + row % 2 / 2) / column_count, row / row_count]) * box
    else:
        cluster_size = sample_log_uniform(rng, 1, 6) * box[0] / np.sqrt(count)
        xy += sample_field_at(rng, xy, box, cluster_size) * sample_log_uniform(rng, 0.1, 3)
    radius = 0.5 * np.exp(sample_log_uniform(rng, 0.001, 0.06) * rng.standard_normal(len(xy)))
    for _ in range(4):
        xy += rng.normal(0, 0.05, xy.shape)
        separate_discs(xy, radius, *NO_OBSTACLES, box, max_sweeps=40)
    separate_discs(xy, radius, *NO_OBSTACLES, box, max_sweeps=200)
    return Packing(xy % box, radius, box)


def record_trajectories(system: DiscSystem, frame_count: int) -> pd.DataFrame:
    """Advance `system` and tabulate each frame. A disc that crosses the periodic boundary gets a new identity."""
    tables = []
    for frame in range(frame_count):
        system.advance(frame - 1 if frame else -WARMUP_FRAMES, frame)
        winding, xy = np.divmod(system.xy, system.box)
        truth = np.arange(len(xy)) + len(xy) * (winding[:, 0] + WINDING_RADIX * winding[:, 1]).astype(int)
        columns = {"frame": frame, "truth": truth, "x": xy[:, 0], "y": xy[:, 1], "radius": system.radius}
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def crop_border(table: pd.DataFrame, box: FloatArray, margin: float) -> pd.DataFrame:
    """Drop the rows within `margin` of the edge of `box`."""
    max_x, max_y = box - margin
    return table[table.x.between(margin, max_x) & table.y.between(margin, max_y)].copy()
