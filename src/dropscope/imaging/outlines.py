"""Droplet outlines as star-convex polygons: their geometry, their stored form, and conversion to and from masks.

An outline is its centroid and `RAY_COUNT` rays: the distances from the centroid to the boundary, at equal angles that
start along +x and turn towards +y. A table stores it in the column `outline`, relative to `radius`. That column is
empty for a circle, and a table without the column has only circles.
"""

import base64

import cv2
import numpy as np
import pandas as pd

from dropscope.core.parallel import compile_kernel, compile_subroutine
from dropscope.core.types import BoolArray, FloatArray, IntArray, RecordArray

RAY_COUNT = 32
CODE_OFFSET = 128
CODES_PER_LOG_UNIT = 64
MAX_CODE = 247
"""A higher first byte would start the base64 text with "+" or "/", which a spreadsheet evaluates."""
SUBPIXEL_BITS = 4


def compute_directions(ray_count: int = RAY_COUNT) -> FloatArray:
    """Compute the unit vector (x, y) of each ray, shape (ray_count, 2).

    Parameters
    ----------
    ray_count
        Number of rays.
    """
    angles = 2 * np.pi * np.arange(ray_count) / ray_count
    return np.column_stack([np.cos(angles), np.sin(angles)])


def compute_equal_area_radius(rays: FloatArray) -> FloatArray:
    """Compute the radius of the circle that has each outline's area.

    Parameters
    ----------
    rays
        Shape (n, rays), in pixels.
    """
    return np.sqrt((rays**2).mean(axis=1))


def compute_aspect_ratio(rays: FloatArray) -> FloatArray:
    """Compute the ratio of the major to the minor axis of the ellipse that has each outline's second moments.

    Parameters
    ----------
    rays
        Shape (n, rays), in pixels.
    """
    x, y = compute_directions(rays.shape[1]).T
    weights = np.square(rays**2)
    anisotropy = np.hypot(weights @ (x * x - y * y), weights @ (2 * x * y)) / weights.sum(axis=1)
    return np.sqrt((1 + anisotropy) / np.maximum(1 - anisotropy, 1e-6))


def encode_outlines(rays: FloatArray) -> list[str]:
    """Encode outlines for the column `outline`: base64 of one byte per ray, the logarithm of its relative length.

    Parameters
    ----------
    rays
        Shape (n, RAY_COUNT), in pixels.
    """
    relative = np.maximum(rays / compute_equal_area_radius(rays)[:, None], 1e-3)
    codes = np.rint(CODE_OFFSET + CODES_PER_LOG_UNIT * np.log(relative)).clip(0, MAX_CODE).astype(np.uint8)
    return [base64.b64encode(row.tobytes()).decode() for row in codes]


def get_discs(droplets: pd.DataFrame | RecordArray) -> FloatArray:
    """Get each droplet's x, y and radius, shape (n, 3), without the fixed cost of selecting a list of columns.

    Parameters
    ----------
    droplets
        A table or records with `x`, `y` and `radius`.
    """
    return np.column_stack([np.asarray(droplets[name], float) for name in ("x", "y", "radius")])


def has_outline(droplets: pd.DataFrame) -> BoolArray:
    """Test whether each droplet has an outline other than its circle.

    Parameters
    ----------
    droplets
        A table, with or without the column `outline`.
    """
    if "outline" not in droplets:
        return np.zeros(len(droplets), bool)
    return droplets["outline"].to_numpy(object, na_value="") != ""


def decode_relative_rays(droplets: pd.DataFrame) -> FloatArray:
    """Compute each droplet's rays in units of its radius, shape (n, RAY_COUNT), or (n, 1) if all are circles.

    Parameters
    ----------
    droplets
        A table, with or without the column `outline`.
    """
    if not (is_outlined := has_outline(droplets)).any():
        return np.ones((len(droplets), 1))
    relative_rays = np.ones((len(droplets), RAY_COUNT))
    codes = np.frombuffer(b"".join(map(base64.b64decode, droplets.outline[is_outlined])), np.uint8)
    relative_rays[is_outlined] = np.exp((codes.reshape(-1, RAY_COUNT) - float(CODE_OFFSET)) / CODES_PER_LOG_UNIT)
    return relative_rays


def decode_outlines(droplets: pd.DataFrame) -> FloatArray:
    """Compute each droplet's rays in pixels, shape (n, RAY_COUNT).

    Parameters
    ----------
    droplets
        A table with `radius`, and optionally `outline`.
    """
    return decode_relative_rays(droplets) * np.outer(droplets.radius.to_numpy(float), np.ones(RAY_COUNT))


def compute_max_radius(droplets: pd.DataFrame) -> FloatArray:
    """Compute the distance from each droplet's centroid to the farthest point of its outline, in pixels.

    Parameters
    ----------
    droplets
        A table with `radius`, and optionally `outline`.
    """
    return droplets.radius.to_numpy(float) * decode_relative_rays(droplets).max(axis=1)


def compute_polygons(droplets: pd.DataFrame) -> FloatArray:
    """Compute each droplet's outline as vertices (x, y) in pixels, shape (n, 32, 2).

    Parameters
    ----------
    droplets
        A table with `x`, `y`, `radius`, and optionally `outline`.
    """
    return convert_rays_to_polygons(droplets[["x", "y"]].to_numpy(float), decode_outlines(droplets))


def convert_rays_to_polygons(centres: FloatArray, rays: FloatArray) -> FloatArray:
    """Compute the rays' end points (x, y), shape (n, rays, 2).

    Parameters
    ----------
    centres
        Shape (n, 2), in pixels.
    rays
        Shape (n, rays), in pixels.
    """
    return centres[:, None] + rays[..., None] * compute_directions(rays.shape[1])


def convert_polygons_to_rays(polygons: FloatArray, ray_count: int = RAY_COUNT) -> tuple[FloatArray, FloatArray]:
    """Compute the polygons' centroids, shape (n, 2), and their rays to the outermost crossing, shape (n, ray_count).

    Parameters
    ----------
    polygons
        Vertices (x, y) in pixels, shape (n, vertices, 2). Each polygon has a positive area.
    ray_count
        Number of rays.
    """
    following = np.roll(polygons, -1, axis=1)
    cross = polygons[..., 0] * following[..., 1] - polygons[..., 1] * following[..., 0]
    centres = np.einsum("nv,nvc->nc", cross, polygons + following) / (3 * cross.sum(axis=1, keepdims=True))
    rays = np.zeros((len(polygons), ray_count))
    vertices = polygons - centres[:, None]
    _cast_rays(vertices, np.arctan2(vertices[..., 1], vertices[..., 0]), compute_directions(ray_count), rays)
    return centres, rays


def draw_labels(droplets: pd.DataFrame, shape: tuple[int, ...], labels: IntArray | None = None) -> IntArray:
    """Draw a label image: 0 outside the droplets. Where two overlap, the later row is on top.

    Parameters
    ----------
    droplets
        A table with `x`, `y`, `radius`, and optionally `outline`.
    shape
        (height, width) of the image.
    labels
        Each row's value, shape (n,). By default the rows are numbered from 1.
    """
    image = np.zeros(shape, np.int32)
    values = np.arange(1, len(droplets) + 1) if labels is None else labels
    fill_outlines(image, get_discs(droplets)[:, :2], decode_outlines(droplets), values.astype(np.int32))
    return image


def draw_outlines(image: IntArray, droplets: pd.DataFrame, colour: tuple[int, ...], thickness_px: int = 1) -> None:
    """Draw anti-aliased outlines into an image.

    Parameters
    ----------
    image
        8-bit, shape (height, width, 3).
    droplets
        A table with `x`, `y`, `radius`, and optionally `outline`, in this image's pixels.
    colour
        One value per channel.
    thickness_px
        Line width.
    """
    vertices = np.rint(compute_polygons(droplets) * 2**SUBPIXEL_BITS).astype(np.int32)
    cv2.polylines(image, list(vertices), True, colour, thickness_px, cv2.LINE_AA, SUBPIXEL_BITS)


@compile_subroutine
def interpolate_rays(rays: FloatArray, dx: float, dy: float) -> float:
    """Interpolate one outline's distance from its centroid, in any direction.

    Parameters
    ----------
    rays
        Shape (rays,), in pixels.
    dx, dy
        The direction, of any length.
    """
    position = (np.arctan2(dy, dx) / (2 * np.pi) + 1) * len(rays)
    index = int(position)
    before = rays[index % len(rays)]
    return before + (position - index) * (rays[(index + 1) % len(rays)] - before)


@compile_subroutine
def is_circle(rays: FloatArray) -> bool:
    """Test whether all rays of one outline are equal.

    Parameters
    ----------
    rays
        Shape (rays,).
    """
    first = rays[0]
    difference_count = 0
    for ray in rays:
        difference_count += ray != first
    return difference_count == 0


@compile_subroutine
def find_ray_range(rays: FloatArray) -> tuple[float, float]:
    """Find the shortest and the longest ray of one outline.

    Parameters
    ----------
    rays
        Shape (ray_count,).
    """
    shortest = longest = rays[0]
    for ray in rays:
        shortest, longest = min(shortest, ray), max(longest, ray)
    return shortest, longest


@compile_kernel
def sample_outlines(rays: FloatArray, indices: IntArray, dx: FloatArray, dy: FloatArray) -> FloatArray:
    """Apply `interpolate_rays` to m pairs of an outline and a direction.

    Parameters
    ----------
    rays
        Shape (n, rays).
    indices
        The row of `rays` for each pair, shape (m,).
    dx, dy
        The directions, each of shape (m,).
    """
    distances = np.empty(len(indices))
    for i in range(len(indices)):
        distances[i] = interpolate_rays(rays[indices[i]], dx[i], dy[i])
    return distances


@compile_kernel
def _cast_rays(polygons: FloatArray, angles: FloatArray, directions: FloatArray, rays: FloatArray) -> None:
    """Raise each ray to its crossing with every edge of its polygon, whose centroid is the origin."""
    ray_count = rays.shape[1]
    step = 2 * np.pi / ray_count
    for index in range(len(polygons)):
        x0, y0 = polygons[index, -1, 0], polygons[index, -1, 1]
        start = angles[index, -1]
        for vertex in range(polygons.shape[1]):
            x1, y1 = polygons[index, vertex, 0], polygons[index, vertex, 1]
            stop = angles[index, vertex]
            sweep = (stop - start + np.pi) % (2 * np.pi) - np.pi
            first = int(np.ceil((start + min(sweep, 0)) / step - 1e-9))
            last = int(np.floor((start + max(sweep, 0)) / step + 1e-9))
            for turn in range(first, last + 1):
                ray = turn % ray_count
                denominator = directions[ray, 0] * (y1 - y0) - directions[ray, 1] * (x1 - x0)
                if abs(denominator) > 1e-9:
                    rays[index, ray] = max(rays[index, ray], (x0 * y1 - y0 * x1) / denominator)
            x0, y0, start = x1, y1, stop


@compile_kernel
def fill_outlines(image: IntArray, centres: FloatArray, rays: FloatArray, labels: IntArray) -> None:
    """Set the pixels whose centres lie inside each outline to its label.

    Parameters
    ----------
    image
        Shape (height, width), modified in place.
    centres
        (x, y) in pixels, shape (n, 2).
    rays
        In pixels, shape (n, rays).
    labels
        Shape (n,).
    """
    for index in range(len(centres)):
        x, y = centres[index, 0], centres[index, 1]
        inner, outer = find_ray_range(rays[index])
        for row in range(max(int(y - outer), 0), min(int(y + outer) + 1, image.shape[0])):
            for column in range(max(int(x - outer), 0), min(int(x + outer) + 1, image.shape[1])):
                dx, dy = column - x, row - y
                distance = np.sqrt(dx * dx + dy * dy)
                if distance <= inner or (distance <= outer and distance <= interpolate_rays(rays[index], dx, dy)):
                    image[row, column] = labels[index]
