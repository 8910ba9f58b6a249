"""Trajectories of colliding droplets: hard discs advected by a random flow.

The domain is periodic and somewhat larger than the image, so droplets enter and leave the view at a steady density.
Internal lengths are in droplet diameters.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.spatial import KDTree

from dropscope.core.settings import Settings
from dropscope.core.types import FloatArray, IntArray
from dropscope.simulate.droplets.collisions import advect_points, separate_discs
from dropscope.simulate.droplets.flows import RandomFlow

MAX_STEP_DIAMETERS = 0.25
PHASES_PER_FRAME = 4  # Eddies are resampled in each phase, which causes chaotic mixing.
FUSED_RADIUS_RATIO = 2 ** (1 / 3)  # Fusion conserves volume.
MAX_FUSING_RADIUS_DIAMETERS = 0.6
FUSION_DISTANCE_RATIO = 1.05  # Relative to the contact distance.
BUBBLE_GROWTH = 0.3  # Relative growth of the radius over the movie.
HEXAGONAL_PACKING = np.pi / np.sqrt(12)


class Chamber(Settings):
    """The size of the movie, the objects in the chamber and their motion."""

    width: int = Field(1200, ge=16, le=50_000)
    """Image width, in pixels."""
    height: int = Field(900, ge=16, le=50_000)
    """Image height, in pixels."""
    frames: int = Field(8, ge=1, le=10_000)
    """Number of frames."""
    radius: float = Field(20, ge=3)
    """Median droplet radius, in pixels."""
    size_spread: float = Field(0.025, ge=0, le=0.5)
    """Standard deviation of the log radius."""
    packing: float = Field(0.76, gt=0, le=0.88)
    """Area fraction of the droplets."""
    motion: float = Field(1.0, ge=0, le=50)
    """Mean flow speed outside stagnant regions, in diameters per frame."""
    mixing: float = Field(0.15, ge=0, le=3)
    """Speed of small eddies relative to the flow. At 1, a fast flow preserves no neighbourhood."""
    still_share: float = Field(0.2, ge=0, lt=1)
    """Fraction of the chamber that is stagnant."""
    drift: float = Field(0.05, ge=0)
    """Constant stage drift, in diameters per frame."""
    stage_jumps: float = Field(0, ge=0, le=100)
    """Maximum stage positioning error in x and in y, in diameters."""
    giants: int = Field(0, ge=0, le=100)
    """Number of large, fast drops that displace the droplets."""
    bubbles: int = Field(0, ge=0, le=100)
    """Number of stationary, growing air bubbles."""
    fusion: float = Field(0.0002, ge=0, le=0.2)
    """Probability per frame that a droplet fuses with a neighbour in contact."""
    seed: int = Field(0, ge=0)
    """Seed of the whole simulation."""


@dataclass
class _Discs:
    xy: FloatArray
    """Unwrapped positions, shape (n, 2)."""
    radius: FloatArray
    identity: IntArray


class _Fusion(NamedTuple):
    child: int
    first_frame: int


def simulate_motion(chamber: Chamber) -> pd.DataFrame:
    """Simulate the trajectories of all objects in a chamber.

    Parameters
    ----------
    chamber
        Settings of the chamber.

    Returns
    -------
    pandas.DataFrame
        One row per frame for each object that intersects the image: `frame`, the identity `truth`, `x`, `y` and
        `radius` in pixels, and `kind` (droplet, giant or bubble). In the last rows of two droplets that fuse,
        `fused_into` is the new droplet's identity, if it is ever in view.
    """
    rng = np.random.default_rng(chamber.seed)
    diameter_px = 2 * chamber.radius
    view_size = np.array([chamber.width, chamber.height]) / diameter_px
    margin = 3 + min(chamber.motion, 8) + (3 if chamber.giants or chamber.bubbles else 0)
    box = view_size + 2 * margin
    flow = RandomFlow(box, chamber.motion, chamber.mixing, chamber.still_share, rng)
    obstacles, obstacle_velocity = _sample_obstacles(chamber, view_size, margin, rng)
    _separate_obstacles(obstacles, box)
    droplets = _pack_droplets(chamber, box, obstacles, rng)
    drift_angle = rng.uniform(0, 2 * np.pi)
    drift = chamber.drift * np.array([np.cos(drift_angle), np.sin(drift_angle)])

    tables = []
    fusions: dict[int, _Fusion] = {}
    for frame in range(chamber.frames):
        if frame:
            fusions |= _fuse_droplets(droplets, chamber.fusion, box, frame, rng)
            _advance_frame(droplets, obstacles, obstacle_velocity, flow, box)
            obstacles.radius[chamber.giants :] *= 1 + BUBBLE_GROWTH / chamber.frames
        stage_offset = drift * frame + rng.uniform(-1, 1, 2) * chamber.stage_jumps
        for discs in (droplets, obstacles):
            tables.append(_tabulate_visible_discs(discs, stage_offset, box, margin, view_size).assign(frame=frame))
    table = pd.concat(tables, ignore_index=True)
    table[["x", "y", "radius"]] *= diameter_px
    table["kind"] = np.select([table.disc >= 0, table.disc >= -chamber.giants], ["droplet", "giant"], "bubble")
    return _assign_identities(table, fusions)[["frame", "truth", "x", "y", "radius", "kind", "fused_into"]]


def _sample_obstacles(
    chamber: Chamber, view_size: FloatArray, margin: float, rng: np.random.Generator
) -> tuple[_Discs, FloatArray]:
    """Sample the giant drops, then the bubbles, with negative identities, and their velocities."""
    count = chamber.giants + chamber.bubbles
    obstacles = _Discs(
        xy=margin + rng.random((count, 2)) * view_size,
        radius=rng.uniform(1.1, 2.6, count),
        identity=-1 - np.arange(count),
    )
    heading = rng.uniform(0, 2 * np.pi, count)
    is_giant = np.arange(count) < chamber.giants
    speed = chamber.motion * rng.uniform(1.5, 3, count) * is_giant
    return obstacles, speed[:, None] * np.column_stack([np.cos(heading), np.sin(heading)])


def _pack_droplets(chamber: Chamber, box: FloatArray, obstacles: _Discs, rng: np.random.Generator) -> _Discs:
    """Make a hexagonal lattice with vacancies and voids, and stir it until it has grains and defects."""
    spacing = np.exp(chamber.size_spread**2) * (1 + min(chamber.size_spread, 0.03))
    column_count = int(box[0] / spacing)
    row_count = 2 * int(box[1] / spacing / np.sqrt(3))
    row, column = np.divmod(np.arange(row_count * column_count), column_count)
    xy = np.column_stack([(column + row % 2 / 2) / column_count, row / row_count]) * box
    radius = 0.5 * np.exp(chamber.size_spread * rng.standard_normal(len(xy)).clip(-2.5, 2.5))

    stirring = RandomFlow(box, speed=1.5, mixing=0.3, stagnant_fraction=0.3, rng=rng)
    vacancy_score = stirring.sample_correlated_noise(xy) + rng.standard_normal(len(xy))
    occupancy = min(1, chamber.packing * box.prod() / (np.pi * radius**2).sum())
    is_occupied = vacancy_score <= np.quantile(vacancy_score, occupancy)
    for centre, obstacle_radius in zip(obstacles.xy, obstacles.radius, strict=True):
        is_occupied &= np.linalg.norm((xy - centre + box / 2) % box - box / 2, axis=1) > 1.2 * obstacle_radius
    count = is_occupied.sum()
    jitter_sd = max(0.02, 1 - 1.3 * chamber.packing / HEXAGONAL_PACKING)
    droplets = _Discs(xy[is_occupied] + rng.normal(0, jitter_sd, (count, 2)), radius[is_occupied], np.arange(count))
    _advance_frame(droplets, obstacles, np.zeros_like(obstacles.xy), stirring, box)
    separate_discs(droplets.xy, droplets.radius, obstacles.xy, obstacles.radius, box, max_sweeps=300)
    return droplets


def _advance_frame(
    droplets: _Discs, obstacles: _Discs, obstacle_velocity: FloatArray, flow: RandomFlow, box: FloatArray
) -> None:
    for velocity in flow.generate_velocity_fields(PHASES_PER_FRAME):
        flow_speed = np.quantile(np.linalg.norm(velocity, axis=-1), 0.9)
        max_speed = max(flow_speed, np.abs(obstacle_velocity).max(initial=0) / 2)
        step_count = int(np.ceil(max_speed / PHASES_PER_FRAME / MAX_STEP_DIAMETERS))
        for _ in range(step_count):
            advect_points(droplets.xy, velocity, box, 1 / PHASES_PER_FRAME / step_count)
            obstacles.xy += obstacle_velocity / PHASES_PER_FRAME / step_count
            _separate_obstacles(obstacles, box)
            separate_discs(droplets.xy, droplets.radius, obstacles.xy, obstacles.radius, box, max_sweeps=4)
    separate_discs(droplets.xy, droplets.radius, obstacles.xy, obstacles.radius, box, max_sweeps=100)


def _separate_obstacles(obstacles: _Discs, box: FloatArray) -> None:
    separate_discs(obstacles.xy, obstacles.radius, np.empty((0, 2)), np.empty(0), box, max_sweeps=20)


def _fuse_droplets(
    droplets: _Discs, probability: float, box: FloatArray, frame: int, rng: np.random.Generator
) -> dict[int, _Fusion]:
    """Merge random pairs in contact, in place, and return the fusion of each parent identity."""
    candidates = np.flatnonzero(rng.random(len(droplets.xy)) < probability)
    if not len(candidates) or len(droplets.xy) < 2:
        return {}
    wrapped = droplets.xy % box % box  # One modulo can round a tiny negative coordinate up to the box size.
    distances, neighbours = KDTree(wrapped, boxsize=box).query(wrapped[candidates], k=[2])
    fusions: dict[int, _Fusion] = {}
    fused_rows: set[int] = set()
    absorbed_rows = []
    for row, neighbour, distance in zip(candidates.tolist(), neighbours[:, 0].tolist(), distances[:, 0], strict=True):
        pair = [row, neighbour]
        radii = droplets.radius[pair]
        in_contact = distance <= FUSION_DISTANCE_RATIO * radii.sum()
        if not in_contact or fused_rows.intersection(pair) or radii.max() > MAX_FUSING_RADIUS_DIAMETERS:
            continue
        child = int(droplets.identity.max()) + 1
        fusions |= {int(parent): _Fusion(child, frame) for parent in droplets.identity[pair]}
        droplets.xy[row] += ((wrapped[neighbour] - wrapped[row] + box / 2) % box - box / 2) / 2
        droplets.radius[row] = radii.mean() * FUSED_RADIUS_RATIO
        droplets.identity[row] = child
        fused_rows.update(pair)
        absorbed_rows.append(neighbour)
    droplets.xy = np.delete(droplets.xy, absorbed_rows, axis=0)
    droplets.radius = np.delete(droplets.radius, absorbed_rows)
    droplets.identity = np.delete(droplets.identity, absorbed_rows)
    return fusions


def _tabulate_visible_discs(
    discs: _Discs, stage_offset: FloatArray, box: FloatArray, margin: float, view_size: FloatArray
) -> pd.DataFrame:
    winding, xy = np.divmod(discs.xy - stage_offset, box)
    xy -= margin
    radius = discs.radius[:, None]
    is_visible = ((xy > -radius) & (xy < view_size + radius)).all(axis=1)
    table = pd.DataFrame({"disc": discs.identity, "x": xy[:, 0], "y": xy[:, 1], "radius": discs.radius})
    return table.assign(winding_x=winding[:, 0], winding_y=winding[:, 1])[is_visible]


def _assign_identities(table: pd.DataFrame, fusions: dict[int, _Fusion]) -> pd.DataFrame:
    """Add `truth` and `fused_into`. A disc that crosses the periodic boundary gets a new identity."""
    table["truth"] = table.groupby(["disc", "winding_x", "winding_y"], sort=False).ngroup()
    table["fused_into"] = pd.Series(pd.NA, table.index, "Int64")
    first_truth = table.groupby("disc").truth.first()
    for row in table[table.disc.isin(fusions)].itertuples():
        fusion = fusions[row.disc]
        if row.frame == fusion.first_frame - 1 and fusion.child in first_truth.index:
            table.loc[row.Index, "fused_into"] = first_truth[fusion.child]
    return table
