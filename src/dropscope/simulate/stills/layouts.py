"""Arrangements of droplets: emulsions and foams, arrays of wells, and trains of droplets and plugs in channels.

A layout fills a disc around the origin, so that it can be rotated.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from dropscope.core.parallel import compile_kernel
from dropscope.core.types import FloatArray, IntArray
from dropscope.imaging.outlines import compute_directions, convert_rays_to_polygons
from dropscope.simulate.stills.sampling import sample_blobs, sample_log_uniform, sample_optional

VERTEX_COUNT = 64
PLUG_VERTEX_COUNT = 128
WALL_VERTEX_COUNT = 48
HEXAGONAL_ROW_SPACING = np.sqrt(3) / 2
SERPENTINE_PROBABILITY = 0.35


class Layout(NamedTuple):
    """Droplets and walls, in pixels."""

    polygons: FloatArray
    """The droplets' vertices (x, y), shape (n, vertices, 2)."""
    walls: list[FloatArray]
    """Polylines, each of shape (vertices, 2)."""


def sample_emulsion(rng: np.random.Generator, radius: float, extent: float) -> Layout:
    """Draw an emulsion: from a few free droplets, through rafts and a jammed packing, to a dry foam.

    Parameters
    ----------
    rng
        Random generator.
    radius
        Typical radius in pixels.
    extent
        Radius of the filled disc in pixels.
    """
    is_foam = rng.random() < 0.2
    is_dense = is_foam or rng.random() < 0.7
    area_fraction = rng.uniform(0.75, 1.05) if is_dense else sample_log_uniform(rng, 0.015, 0.7)
    spread = sample_log_uniform(rng, 0.01, 0.12) if rng.random() < 0.7 else rng.uniform(0.12, 0.45)
    if is_dense and spread < 0.12 and rng.random() < 0.5:
        centres = _build_lattice(radius * np.sqrt(np.pi / HEXAGONAL_ROW_SPACING / area_fraction), extent, True)
        centres += rng.normal(0, 0.2 * radius, centres.shape)
    else:
        count = int(area_fraction * (extent / radius) ** 2 / np.exp(2 * spread**2)) + 1
        centres = _sample_disc(rng, count, extent)
    radii = radius * np.exp(spread * rng.standard_normal(len(centres)))
    is_satellite = rng.random(len(radii)) < sample_optional(rng, 0.35, 0, 0.25)
    radii[is_satellite] *= rng.uniform(0.25, 0.7, is_satellite.sum())
    if rng.random() < 0.25:
        giants = rng.integers(len(radii), size=rng.integers(1, 4))
        radii[giants] = radius * rng.uniform(1.4, 4.5, len(giants))
        is_clear = (np.linalg.norm(centres[:, None] - centres[giants], axis=2) > 0.9 * radii[giants]).all(axis=1)
        is_clear[giants] = True
        centres, radii = centres[is_clear], radii[is_clear]
    # In a chamber that is deeper than a diameter, neighbours overlap in the image.
    contact_radii = radii * (1 - sample_optional(rng, 0 if is_foam else 0.12, 0, 0.45))
    for _ in range(4):
        _push_apart(centres, contact_radii, _find_pairs(centres, radii, 1.4), extent)
    is_overlapping = bool((contact_radii < radii).any())

    is_kept = rng.random(len(radii)) > sample_optional(rng, 0.05 if is_foam else 0.4, 0, 0.3)
    if rng.random() < 0.3:  # Rafts, with free oil between them.
        waves = np.cos(centres @ rng.normal(0, 0.3 / radius, (2, 5)) + rng.uniform(0, 2 * np.pi, 5))
        is_kept &= waves.sum(axis=1) > rng.uniform(-1.5, 1)
    wall_y = rng.uniform(0, 0.6 * extent) if rng.random() < 0.2 else np.inf
    is_kept &= centres[:, 1] + 0.6 * radii < wall_y
    centres, radii = centres[is_kept], radii[is_kept]

    inflation = rng.uniform(1.1, 1.5) if is_foam else 1 + sample_optional(rng, 0.3, 0, 0.12)
    rays = sample_blobs(rng, inflation * radii, sample_optional(rng, 0.25, 0, 0.04), VERTEX_COUNT)
    if not is_overlapping:
        rays = _flatten_contacts(rng, centres, radii, rays, -np.inf, wall_y)
    rays *= 1 - sample_optional(rng, 0.4, 0, 0.15 if is_dense else 0.05)
    stretch = 1 + sample_optional(rng, 0.6 if is_foam else 0.1, 0, 0.45)
    walls = [_build_wall(wall_y, extent)] if np.isfinite(wall_y) else []
    return Layout(convert_rays_to_polygons(centres, rays) * [stretch, 1], walls)


def sample_wells(rng: np.random.Generator, radius: float, extent: float) -> Layout:
    """Draw a hexagonal or square array of round, hexagonal or square wells or traps.

    Parameters
    ----------
    rng
        Random generator.
    radius
        Radius of a well in pixels.
    extent
        Radius of the filled disc in pixels.
    """
    is_hexagonal = rng.random() < 0.7
    pitch = radius * (2 + sample_log_uniform(rng, 0.1, 1.2 if rng.random() < 0.8 else 5))
    centres = _build_lattice(pitch, extent, is_hexagonal) + rng.uniform(0, pitch, 2)
    centres = centres[rng.random(len(centres)) > sample_optional(rng, 0.3, 0, 0.3)]
    rays = np.ones(VERTEX_COUNT)
    if rng.random() < 0.5:
        normals = compute_directions(6 if is_hexagonal else 4)
        exponent = sample_log_uniform(rng, 4, 40)
        rays = ((compute_directions(VERTEX_COUNT) @ normals.T).clip(0) ** exponent).sum(axis=1) ** (-1 / exponent)
    radii = radius * rng.normal(1, rng.uniform(0, 0.03), (len(centres), 1))
    return Layout(convert_rays_to_polygons(centres, radii * rays / np.sqrt((rays**2).mean())), [])


def sample_channels(rng: np.random.Generator, radius: float, extent: float) -> Layout:
    """Draw parallel channels that are empty, or hold droplets in one or two rows, and plugs.

    Parameters
    ----------
    rng
        Random generator.
    radius
        Typical radius of a droplet in pixels.
    extent
        Radius of the filled disc in pixels.
    """
    half_width = radius * (rng.uniform(0.75, 1.2) if rng.random() < 0.4 else rng.uniform(1.2, 2.3))
    pitch = 2 * half_width * sample_log_uniform(rng, 1.25, 4)
    if rng.random() < SERPENTINE_PROBABILITY:
        return _sample_serpentine(rng, radius, half_width, max(pitch, 2.7 * half_width), extent)
    polygons = [np.empty((0, PLUG_VERTEX_COUNT, 2))]
    walls = []
    for y in np.arange(-extent + rng.uniform(0, pitch), extent, pitch):
        walls += [_build_wall(y - half_width, extent), _build_wall(y + half_width, extent)]
        if rng.random() < 0.85:
            polygons.append(_sample_train(rng, radius, half_width, extent) + np.array([0, y]))
    return Layout(np.concatenate(polygons), walls)


def _sample_serpentine(
    rng: np.random.Generator, radius: float, half_width: float, pitch: float, extent: float
) -> Layout:
    """Draw channels that turn by 180 degrees. Plugs follow the bend, and round droplets keep their shape."""
    bend_radius = pitch / 2
    turn_x = rng.uniform(-0.1, 0.5) * extent

    def bend(points: FloatArray) -> FloatArray:
        along, across = points[..., 0], points[..., 1]
        angle = (along / bend_radius).clip(-np.pi / 2, np.pi / 2)
        straight = np.abs(along - angle * bend_radius)
        distance = bend_radius + across
        return np.stack([turn_x + distance * np.cos(angle) - straight, distance * np.sin(angle)], axis=-1)

    length = 1.5 * extent + pitch
    along = np.sort(np.outer([length, np.pi / 2 * bend_radius], np.linspace(-1, 1, 2 * WALL_VERTEX_COUNT)), axis=None)
    polygons, walls = [], []
    for y in np.arange(-extent + rng.uniform(0, 2 * pitch), extent + pitch, 2 * pitch):
        walls += [
            bend(np.column_stack([along, 0 * along + side])) + np.array([0, y]) for side in (-half_width, half_width)
        ]
        train = _sample_train(rng, radius, half_width, length)
        centres = train.mean(axis=1, keepdims=True)
        is_plug = np.ptp(train[..., 0], axis=1) > 1.3 * np.ptp(train[..., 1], axis=1)
        bent = np.where(is_plug[:, None, None], bend(train), bend(centres) + train - centres)
        # Droplets on the inside of the bend come closer than their outlines allow.
        sizes = np.ptp(train[..., 1], axis=1) / 2
        distances = np.linalg.norm(bent.mean(axis=1)[:, None] - bent.mean(axis=1), axis=2)
        is_crowded = np.tril(distances < 0.8 * (sizes[:, None] + sizes), -1).any(axis=1)
        polygons.append(bent[~is_crowded] + np.array([0, y]))
    return Layout(np.concatenate([np.empty((0, PLUG_VERTEX_COUNT, 2)), *polygons]), walls)


def _sample_train(rng: np.random.Generator, radius: float, half_width: float, extent: float) -> FloatArray:
    """Draw the polygons of one channel along the x axis."""
    plug_fraction = sample_optional(rng, 0.6, 0.05, 0.8)
    mean_gap = radius * sample_optional(rng, 0.7, 0, 4)
    contact_fraction = rng.random()
    compression = rng.uniform(0.8, 1.02)
    spread = rng.uniform(0, 0.2)
    lumen = half_width * rng.uniform(0.85, 1)
    rows = [(-extent - 4 * half_width, 0.0, radius, 0.0)]  # x, y, radius, and half the length of the straight part.
    while rows[-1][0] < extent:
        if rng.random() < plug_fraction:
            size = lumen * rng.uniform(0.85, 1)
            y, straight = 0.0, size * sample_log_uniform(rng, 0.15, 3.5)
        else:
            size = min(radius * np.exp(spread * rng.standard_normal()), 1.35 * lumen)
            y, straight = max(lumen - size, 0) * min(rng.uniform(0, 3), 1) * (-1 if rows[-1][1] > 0 else 1), 0.0
        x = rows[-1][0]
        for other_x, other_y, other_size, other_straight in rows[-3:]:
            contact = (size + other_size) * (1 if straight or other_straight else compression)
            x = max(x, other_x + other_straight + straight + np.sqrt(max(contact**2 - (y - other_y) ** 2, 0)))
        rows.append((x + rng.exponential(mean_gap) * (rng.random() > contact_fraction), y, size, straight))
    x, y, radii, straights = np.array(rows).T[..., None]
    cos, sin = np.abs(compute_directions(PLUG_VERTEX_COUNT).T)
    to_cap = straights * cos + np.sqrt((radii**2 - (straights * sin) ** 2).clip(0))
    rays = np.where(radii * cos > straights * sin, to_cap, radii / np.maximum(sin, 1e-9))
    centres = np.hstack([x, y])
    is_round = straights[:, 0] == 0
    rays[is_round] = _flatten_contacts(rng, centres[is_round], radii[is_round, 0], rays[is_round], -lumen, lumen)
    return convert_rays_to_polygons(centres, rays)


def _flatten_contacts(
    rng: np.random.Generator, centres: FloatArray, radii: FloatArray, rays: FloatArray, min_y: float, max_y: float
) -> FloatArray:
    """Clip the rays at the walls and at the radical axes with the neighbours, and round the corners."""
    if not len(centres):
        return rays
    directions = compute_directions(rays.shape[1])
    inverse_limits = np.maximum(
        directions[:, 1] / (max_y - centres[:, 1:]), directions[:, 1] / (min_y - centres[:, 1:])
    )
    _raise_inverse_limits(centres, radii, _find_pairs(centres, radii, 1.5), directions, inverse_limits)
    inverse = np.maximum(1 / rays, inverse_limits)
    # The inverse ray is the support function of the dual shape, so averaging it over angles keeps the shape convex.
    width = rng.uniform(0.04, 0.25)
    kernel = np.exp((directions @ directions.T - 1) / width**2)
    return 1 / (inverse @ (kernel / kernel.sum(axis=0)))


def _find_pairs(centres: FloatArray, radii: FloatArray, max_relative_distance: float) -> IntArray:
    """Find each pair that is closer than a multiple of its summed radii, shape (pairs, 2)."""
    tree = KDTree(centres)
    common_radius = 1.3 * np.median(radii)
    pairs = tree.query_pairs(2 * max_relative_distance * common_radius, output_type="ndarray")
    large = np.flatnonzero(radii > common_radius)
    distances = np.linalg.norm(centres[large, None] - centres, axis=2)
    rows, others = np.nonzero(distances < max_relative_distance * (radii[large, None] + radii))
    is_new = (distances[rows, others] > 2 * max_relative_distance * common_radius) & (
        radii[others] < radii[large[rows]]
    )
    return np.vstack([pairs, np.column_stack([large[rows], others])[is_new]])


def _build_lattice(pitch: float, extent: float, is_hexagonal: bool) -> FloatArray:
    count = int(1.6 * extent / pitch) + 2
    rows, columns = np.mgrid[-count : count + 1, -count : count + 1].reshape(2, -1)
    points = pitch * np.column_stack(
        [columns + rows / 2, rows * HEXAGONAL_ROW_SPACING] if is_hexagonal else [columns, rows]
    )
    return points[np.hypot(*points.T) < extent]


def _build_wall(y: float, extent: float) -> FloatArray:
    return np.column_stack([np.linspace(-extent, extent, WALL_VERTEX_COUNT), np.full(WALL_VERTEX_COUNT, y)])


def _sample_disc(rng: np.random.Generator, count: int, radius: float) -> FloatArray:
    angles = rng.uniform(0, 2 * np.pi, count)
    return radius * np.sqrt(rng.random((count, 1))) * np.column_stack([np.cos(angles), np.sin(angles)])


@compile_kernel
def _push_apart(centres: FloatArray, radii: FloatArray, pairs: IntArray, extent: float) -> None:
    """Relax overlaps in place. The lighter droplet of a pair moves further, and none leaves the disc."""
    for _ in range(12):
        for pair in range(len(pairs)):
            i, j = pairs[pair, 0], pairs[pair, 1]
            dx, dy = centres[j, 0] - centres[i, 0], centres[j, 1] - centres[i, 1]
            distance = np.sqrt(dx * dx + dy * dy) + 1e-6
            if distance < radii[i] + radii[j]:
                push = 0.7 * (radii[i] + radii[j] - distance) / distance / (radii[i] + radii[j])
                centres[i, 0] -= push * radii[j] * dx
                centres[i, 1] -= push * radii[j] * dy
                centres[j, 0] += push * radii[i] * dx
                centres[j, 1] += push * radii[i] * dy
        for i in range(len(centres)):
            shrinkage = min(1, extent / np.sqrt(centres[i, 0] ** 2 + centres[i, 1] ** 2 + 1e-6))
            centres[i, 0] *= shrinkage
            centres[i, 1] *= shrinkage


@compile_kernel
def _raise_inverse_limits(
    centres: FloatArray, radii: FloatArray, pairs: IntArray, directions: FloatArray, inverse_limits: FloatArray
) -> None:
    """Raise `inverse_limits[droplet, ray]` to the inverse distance to each neighbour's radical axis."""
    for pair in range(len(pairs)):
        for side in range(2):
            i, j = pairs[pair, side], pairs[pair, 1 - side]
            dx, dy = centres[j, 0] - centres[i, 0], centres[j, 1] - centres[i, 1]
            distance = np.sqrt(dx * dx + dy * dy) + 1e-6
            to_axis = max((distance**2 + radii[i] ** 2 - radii[j] ** 2) / (2 * distance), 0.5 * radii[i])
            for ray in range(len(directions)):
                cosine = (directions[ray, 0] * dx + directions[ray, 1] * dy) / distance
                inverse_limits[i, ray] = max(inverse_limits[i, ray], cosine / to_axis)
