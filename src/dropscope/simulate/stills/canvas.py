"""Painting of star-convex objects and of lines, at twice the resolution of the finished image."""

from typing import NamedTuple

import cv2
import numpy as np

from dropscope.core.parallel import compile_kernel, compile_subroutine
from dropscope.core.types import FloatArray

OVERSAMPLING = 2
SUBPIXEL_BITS = 4
EDGE_DISTANCES = np.linspace(-4, 4, 129)
"""Signed distances from the boundary at which an edge profile is sampled, in pixels and positive outwards."""
BODY_POSITIONS = np.linspace(0, 1.5, 129)
"""Positions at which a body profile is sampled: 0 at the centre and 1 on the boundary."""


class Objects(NamedTuple):
    """Star-convex shapes, in pixels of the finished image."""

    centres: FloatArray
    """(x, y), shape (n, 2)."""
    rays: FloatArray
    """Distances from the centre to the boundary at equal angles, shape (n, rays)."""


class Profile(NamedTuple):
    """The appearance of an object, as the sum of two radial profiles."""

    edge: FloatArray
    """Values at `EDGE_DISTANCES`. This part has the same width in all objects, as diffraction has."""
    body: FloatArray
    """Values at `BODY_POSITIONS`. This part scales with the object, as refraction does."""
    relief: tuple[float, float] = (0.0, 0.0)
    """(x, y) modulation of the edge around the object, from oblique illumination."""


def create_canvas(side: int) -> FloatArray:
    """Create a canvas of zeros.

    Parameters
    ----------
    side
        Side of the finished image in pixels.
    """
    return np.zeros((OVERSAMPLING * side, OVERSAMPLING * side), np.float32)


def blur_canvas(canvas: FloatArray, sigma_px: float) -> FloatArray:
    """Return a canvas after a Gaussian blur.

    Parameters
    ----------
    canvas
        Shape (height, width).
    sigma_px
        Positive standard deviation, in pixels of the finished image.
    """
    return np.asarray(cv2.GaussianBlur(canvas, (0, 0), OVERSAMPLING * sigma_px), canvas.dtype)


def paint_objects(canvas: FloatArray, objects: Objects, profile: Profile, amplitudes: FloatArray) -> None:
    """Add objects to a canvas.

    Parameters
    ----------
    canvas
        Shape (height, width).
    objects
        The shapes.
    profile
        Their common appearance.
    amplitudes
        Factor on each object's profile, shape (n,).
    """
    rays = np.maximum(objects.rays, 0.1)
    slopes = (np.roll(rays, -1, axis=1) - np.roll(rays, 1, axis=1)) * rays.shape[1] / (4 * np.pi * rays)
    edge_reach = EDGE_DISTANCES[np.abs(profile.edge) > 2e-3 * np.abs(profile.edge).max()].max(initial=0)
    body_reach = BODY_POSITIONS[np.abs(profile.body) > 2e-3 * np.abs(profile.body).max()].max(initial=1) - 1
    reaches = rays.max(axis=1) + np.maximum(edge_reach, body_reach * rays.min(axis=1)) + 0.5
    centres = np.ascontiguousarray(objects.centres, float)
    _paint(canvas, centres, rays, 1 / np.hypot(1, slopes), reaches, amplitudes.astype(float), *profile)


def paint_lines(canvas: FloatArray, lines: list[FloatArray], width_px: float, amplitude: float) -> None:
    """Add polylines to a canvas.

    Parameters
    ----------
    canvas
        Shape (height, width).
    lines
        Vertices (x, y) in pixels of the finished image, each of shape (vertices, 2).
    width_px
        Line width.
    amplitude
        Value on the lines.
    """
    layer = np.zeros(canvas.shape, np.uint8)
    vertices = [np.rint(((line + 0.5) * OVERSAMPLING - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32) for line in lines]
    cv2.polylines(layer, vertices, False, 255, max(round(OVERSAMPLING * width_px), 1), cv2.LINE_AA, SUBPIXEL_BITS)
    canvas += np.float32(amplitude / 255) * layer


@compile_kernel
def _paint(
    canvas: FloatArray,
    centres: FloatArray,
    rays: FloatArray,
    cosines: FloatArray,
    reaches: FloatArray,
    amplitudes: FloatArray,
    edge: FloatArray,
    body: FloatArray,
    relief: tuple[float, float],
) -> None:
    """`cosines` is the cosine between each ray and the boundary's normal, which converts radial to normal distance."""
    ray_count = rays.shape[1]
    edge_scale = 1 / (EDGE_DISTANCES[1] - EDGE_DISTANCES[0])
    for index in range(len(centres)):
        x, y, reach = centres[index, 0], centres[index, 1], reaches[index]
        inradius = rays[index].min()
        for row in range(
            max(int((y - reach) * OVERSAMPLING), 0), min(int((y + reach + 1) * OVERSAMPLING), len(canvas))
        ):
            dy = (row + 0.5) / OVERSAMPLING - 0.5 - y
            stop = min(int((x + reach + 1) * OVERSAMPLING), canvas.shape[1])
            for column in range(max(int((x - reach) * OVERSAMPLING), 0), stop):
                dx = (column + 0.5) / OVERSAMPLING - 0.5 - x
                distance = np.sqrt(dx * dx + dy * dy) + 1e-6
                if distance > reach:
                    continue
                position = (np.arctan2(dy, dx) / (2 * np.pi) + 1) * ray_count
                before, after, fraction = int(position) % ray_count, (int(position) + 1) % ray_count, position % 1
                boundary = rays[index, before] + fraction * (rays[index, after] - rays[index, before])
                cosine = cosines[index, before] + fraction * (cosines[index, after] - cosines[index, before])
                outside = (distance - boundary) * cosine
                modulation = 1 + (relief[0] * dx + relief[1] * dy) / distance
                value = modulation * _interpolate_table(edge, (outside - EDGE_DISTANCES[0]) * edge_scale)
                value += _interpolate_table(body, (1 + outside / inradius) / BODY_POSITIONS[1])
                canvas[row, column] += amplitudes[index] * value


@compile_subroutine
def _interpolate_table(table: FloatArray, position: float) -> float:
    position = min(max(position, 0.0), len(table) - 1.001)
    index = int(position)
    return table[index] + (position - index) * (table[index + 1] - table[index])
