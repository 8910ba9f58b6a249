"""Training examples of the detector: a crop in the network's format, and the droplet that each output cell predicts."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from dropscope.core.types import FloatArray, IntArray, PixelArray
from dropscope.detect.droplets.network_format import (
    INPUT_NAMES,
    MAX_RADIUS_PX,
    MIN_RADIUS_PX,
    REFERENCE_RADIUS_PX,
    STRIDE_PX,
    normalise_contrast,
)
from dropscope.imaging.outlines import RAY_COUNT, compute_equal_area_radius
from dropscope.simulate.stills.scene import render_still

CROP_SIDE_PX = 128
CELL_COUNT = CROP_SIDE_PX // STRIDE_PX
IGNORED_RADIUS_RATIO = 1.35
"""A droplet within this factor of the trained range of radii is neither a positive nor a negative."""
IGNORED_BORDER_RADII = 0.15
"""Nor is one whose centroid is this close to the border, or outside."""
SMALL_IMAGE_PROBABILITY = 0.12


class Example(NamedTuple):
    """One crop with its targets."""

    inputs: FloatArray
    """Float16, shape (2, CROP_SIDE_PX, CROP_SIDE_PX)."""
    owners: IntArray
    """Each cell's nearest droplet as a row of `droplets`, shape (CELL_COUNT, CELL_COUNT)."""
    droplets: FloatArray
    """Rows of x, y, radius, whether it is a positive, and the target rays. Shape (n, 4 + RAY_COUNT)."""


def build_example(image: PixelArray, centres: FloatArray, rays: FloatArray) -> Example:
    """Convert a crop and its outlines to an example.

    Parameters
    ----------
    image
        Shape (height, width), each at most `CROP_SIDE_PX`.
    centres
        Centroids (x, y) in pixels, shape (n, 2). They may lie outside the crop.
    rays
        Outlines in pixels, shape (n, RAY_COUNT).
    """
    normalised = normalise_contrast(image)
    inputs = np.zeros((len(INPUT_NAMES), CROP_SIDE_PX, CROP_SIDE_PX), np.float16)
    inputs[:, : normalised.shape[1], : normalised.shape[2]] = normalised

    # A distant droplet owns the cells of a crop that has none.
    centres = np.vstack([centres, [-1e3, -1e3]])
    rays = np.vstack([rays, np.full(RAY_COUNT, REFERENCE_RADIUS_PX)])
    radii = compute_equal_area_radius(rays)
    border_distances = np.minimum(centres + 0.5, np.array(image.shape[::-1]) - 0.5 - centres).min(axis=1)
    is_positive = (radii > MIN_RADIUS_PX) & (radii < MAX_RADIUS_PX) & (border_distances > IGNORED_BORDER_RADII * radii)
    is_listed = (radii > MIN_RADIUS_PX / IGNORED_RADIUS_RATIO) & (radii < MAX_RADIUS_PX * IGNORED_RADIUS_RATIO)
    log_rays = np.log(np.maximum(rays, 0.1) / REFERENCE_RADIUS_PX)
    droplets = np.column_stack([centres, radii, is_positive, log_rays])[is_listed].astype(np.float32)

    cells = np.indices((CELL_COUNT, CELL_COUNT))[::-1].transpose(1, 2, 0) * STRIDE_PX + (STRIDE_PX - 1) / 2
    _, owners = KDTree(droplets[:, :2]).query(cells)
    return Example(inputs, np.asarray(owners, np.int16), droplets)


def simulate_example(seed: int, radius: float | None = None, kind: str | None = None) -> Example:
    """Simulate an example. Some are cropped, since the coarse scales of an image have few pixels.

    Parameters
    ----------
    seed, radius, kind
        As in `render_still`.
    """
    still = render_still(seed, CROP_SIDE_PX, radius, kind)
    rng = np.random.default_rng([seed, 1])
    min_side = 16 if rng.random() < SMALL_IMAGE_PROBABILITY else CROP_SIDE_PX - 8
    height, width = rng.integers(min_side, CROP_SIDE_PX + 8, 2)
    return build_example(still.image[:height, :width], still.centres, still.rays)
