"""Everything in a still that is not a droplet's boundary: contents, walls, specks, annotations and cells on a dish."""

import cv2
import numpy as np

from dropscope.core.types import FloatArray
from dropscope.imaging.outlines import compute_directions
from dropscope.simulate.stills.canvas import (
    OVERSAMPLING,
    Objects,
    Profile,
    blur_canvas,
    paint_lines,
    paint_objects,
)
from dropscope.simulate.stills.profiles import FILLED, sample_particle_profile, sample_transmitted_profile
from dropscope.simulate.stills.sampling import sample_blobs, sample_field, sample_log_uniform, sample_optional

MAX_PARTICLE_COUNT = 1500


def paint_contents(rng: np.random.Generator, canvas: FloatArray, droplets: Objects, rim: Profile) -> None:
    """Add beads, cells, cores, beadlines and cultures inside droplets, relative to a rim of depth 1.

    Parameters
    ----------
    rng
        Random generator.
    canvas
        Log transmittance, shape (height, width).
    droplets
        The containers.
    rim
        The droplets' profile, which the core of a double emulsion may share.
    """
    inradii = droplets.rays.min(axis=1)
    if not len(inradii):
        return
    if rng.random() < 0.55:  # Beads or cells.
        relative_size = sample_log_uniform(rng, 0.05, 0.35)
        counts = rng.poisson(sample_log_uniform(rng, 0.1, min(0.3 / relative_size**2, 30)), len(inradii))
        owners = rng.permutation(np.repeat(np.arange(len(inradii)), counts))[:MAX_PARTICLE_COUNT]
        radii = relative_size * np.minimum(inradii[owners], np.median(inradii)) * rng.uniform(0.8, 1.2, len(owners))
        centres = droplets.centres[owners] + _sample_offsets(rng, inradii[owners] - radii)
        particles = Objects(centres, sample_blobs(rng, radii, rng.uniform(0, 0.1)))
        amplitudes = sample_log_uniform(rng, 0.3, 3) * rng.uniform(0.6, 1.2, len(owners))
        paint_objects(canvas, particles, sample_particle_profile(rng), amplitudes)
    if rng.random() < 0.17:  # One core or hydrogel bead.
        has_core = rng.random(len(inradii)) < rng.uniform(0.1, 1.4)
        radii = inradii[has_core] * rng.uniform(0.3, 0.75) * rng.uniform(0.93, 1.07, has_core.sum())
        offsets = _sample_offsets(rng, (inradii[has_core] - radii) * sample_optional(rng, 0.5, 0, 1))
        cores = Objects(droplets.centres[has_core] + offsets, sample_blobs(rng, radii, 0.005))
        profile = rim if rng.random() < 0.6 else sample_transmitted_profile(rng, float(np.median(inradii)))
        paint_objects(canvas, cores, profile, np.full(len(radii), sample_log_uniform(rng, 0.4, 2)))
    if rng.random() < 0.22:
        _paint_beadlines(rng, canvas, droplets.centres, inradii)
    if rng.random() < 0.2:  # A culture or a precipitate.
        mask = np.zeros_like(canvas)
        amplitudes = rng.random(len(inradii)) * (rng.random(len(inradii)) < rng.uniform(0.1, 1.3))
        paint_objects(mask, Objects(droplets.centres, droplets.rays * rng.uniform(0.3, 0.95)), FILLED, amplitudes)
        texture = sample_field(rng, len(canvas), rng.uniform(1.2, 4)) - sample_optional(rng, 0.5, 0, 2)
        canvas += sample_log_uniform(rng, 0.1, 0.7) * mask * texture


def paint_walls(rng: np.random.Generator, canvas: FloatArray, walls: list[FloatArray]) -> None:
    """Add the walls of channels, and stray edges and bends of the chip, relative to a rim of depth 1.

    Parameters
    ----------
    rng
        Random generator.
    canvas
        Log transmittance, shape (height, width).
    walls
        Polylines in pixels, each of shape (vertices, 2).
    """
    side = len(canvas) / OVERSAMPLING
    stray = [line for _ in range(rng.integers(1, 4) * (rng.random() < 0.25)) for line in _sample_bend(rng, side)]
    for lines, max_amplitude in (walls, 2.0), (stray, 1.3):
        if lines:
            layer = np.zeros_like(canvas)
            width = sample_log_uniform(rng, 0.4, 1.2 if rng.random() < 0.75 else 3)
            paint_lines(layer, lines, width, -sample_log_uniform(rng, 0.15, max_amplitude))
            canvas += layer - sample_optional(rng, 0.5, 0, 1.2) * blur_canvas(layer, 1.5 * width)


def paint_specks(rng: np.random.Generator, canvas: FloatArray) -> None:
    """Add specks, irregular debris and defocused dust anywhere, relative to a rim of depth 1.

    Parameters
    ----------
    rng
        Random generator.
    canvas
        Log transmittance, shape (height, width).
    """
    kinds = (  # Probability, largest count, range of radii in pixels, roughness, blur in pixels, largest amplitude.
        (0.6, 60, (0.3, 1.4), 0.1, 0.2, 2.0),
        (0.3, 8, (1.5, 6), 0.25, 0.3, 2.0),
        (0.3, 12, (1.5, 7), 0.04, 1.6, 0.5),
    )
    for probability, max_count, radius_range, roughness, blur_px, max_amplitude in kinds:
        if rng.random() < probability:
            count = int(sample_log_uniform(rng, 1, max_count))
            rays = sample_blobs(
                rng, np.exp(rng.uniform(np.log(radius_range[0]), np.log(radius_range[1]), count)), roughness
            )
            specks = Objects(rng.uniform(0, len(canvas) / OVERSAMPLING, (count, 2)), rays)
            layer = np.zeros_like(canvas)
            paint_objects(layer, specks, sample_particle_profile(rng), max_amplitude * rng.uniform(0.2, 1, count) ** 2)
            if roughness > 0.2:
                layer *= 1 + 0.6 * sample_field(rng, len(canvas), 3)
            canvas += blur_canvas(layer, blur_px)


def paint_dish(rng: np.random.Generator, canvas: FloatArray, centres: FloatArray, radius: float) -> None:
    """Add rounded or spread cells, which have an uneven outline, granular cytoplasm and a nucleus.

    Parameters
    ----------
    rng
        Random generator.
    canvas
        Log transmittance, shape (height, width).
    centres
        (x, y) of the cells in pixels, shape (n, 2).
    radius
        Typical radius of a cell in pixels.
    """
    count = len(centres)
    radii = radius * np.exp(rng.normal(0, rng.uniform(0.08, 0.2), count))
    cells = Objects(centres, sample_blobs(rng, radii, sample_log_uniform(rng, 0.015, 0.15)))
    membranes, cytoplasm = np.zeros_like(canvas), np.zeros_like(canvas)
    paint_objects(membranes, cells, sample_transmitted_profile(rng, radius), rng.uniform(0.5, 1.2, count))
    paint_objects(cytoplasm, cells, FILLED, rng.uniform(0.7, 1.2, count))
    grain_px = max(OVERSAMPLING * radius * rng.uniform(0.15, 0.35), 2)
    canvas += membranes * (1 + 0.35 * sample_field(rng, len(canvas), 2 * grain_px))
    canvas += sample_log_uniform(rng, 0.1, 0.6) * cytoplasm * sample_field(rng, len(canvas), grain_px)
    nuclei = Objects(centres + _sample_offsets(rng, 0.3 * radii), sample_blobs(rng, 0.5 * radii, 0.1))
    paint_objects(canvas, nuclei, sample_particle_profile(rng), rng.uniform(0, 0.5, count))


def paint_annotations(rng: np.random.Generator, image: FloatArray) -> None:
    """Draw a time stamp and a scale bar over a finished image.

    Parameters
    ----------
    rng
        Random generator.
    image
        Grey levels from 0 to 255, shape (side, side). It is modified in place.
    """
    colour = float(rng.choice([0, 255]))
    x, y = rng.integers(0, len(image), 2).tolist()
    text = "".join(rng.choice(list("0000688932:.- omsOD"), 14))
    layer = np.zeros(image.shape, np.uint8)
    font_scale = sample_log_uniform(rng, 0.25, 1.2)
    cv2.putText(layer, text, (x - 30, y), cv2.FONT_HERSHEY_SIMPLEX, font_scale, (255,), 1, cv2.LINE_AA)
    cv2.line(layer, (x, y + 8), (x + int(rng.integers(60)), y + 8), (255,), int(rng.integers(1, 4)))
    image += layer / np.float32(255) * (colour - image)


def _paint_beadlines(rng: np.random.Generator, canvas: FloatArray, centres: FloatArray, inradii: FloatArray) -> None:
    """Add chains of magnetic beads, all parallel to the field."""
    angle = rng.uniform(0, np.pi)
    along, across = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    spread = rng.uniform(0.05, 0.7)
    amplitude = sample_log_uniform(rng, 0.3, 2)
    for _ in range(rng.integers(1, 5)):
        offsets = rng.uniform(-spread, spread, (len(centres), 1))
        middles = centres + offsets * inradii[:, None] * across
        half_lengths = inradii[:, None] * np.sqrt(1 - offsets**2) * rng.uniform(0.55, 0.97, offsets.shape)
        lines = np.stack([middles - half_lengths * along, middles + half_lengths * along], axis=1)
        width = float(np.median(inradii)) * sample_log_uniform(rng, 0.04, 0.25)
        paint_lines(canvas, list(lines), width, -amplitude * rng.uniform(0.4, 1))


def _sample_bend(rng: np.random.Generator, side: float) -> list[FloatArray]:
    """Draw one or both walls of a channel that turns by up to 180 degrees."""
    arc = compute_directions(48)[: rng.choice([2, 13, 25])]
    entry, departure = np.array([[0, -1], [-arc[-1, 1], arc[-1, 0]]])
    angle = rng.uniform(0, 2 * np.pi)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    centre = rng.uniform(0, side, 2)
    radius = sample_log_uniform(rng, 2, 30)
    lines = []
    for scale in radius * np.array([1, rng.uniform(1.3, 4)])[: rng.integers(1, 3)]:
        start = scale * arc[0] + 2 * side * entry
        stop = scale * arc[-1] + 2 * side * departure
        lines.append(np.vstack([start, scale * arc, stop]) @ rotation + centre)
    return lines


def _sample_offsets(rng: np.random.Generator, max_distances: FloatArray) -> FloatArray:
    """Draw one point in each of several discs around the origin."""
    angles = rng.uniform(0, 2 * np.pi, len(max_distances))
    distances = max_distances * np.sqrt(rng.random(len(max_distances)))
    return distances[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
