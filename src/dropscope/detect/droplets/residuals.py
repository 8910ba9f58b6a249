"""The edges that no circle explains. Only their surroundings need the network, so a round emulsion costs little."""

import cv2
import numpy as np

from dropscope.core.parallel import compile_kernel
from dropscope.core.types import FloatArray, RecordArray
from dropscope.imaging.outlines import get_discs
from dropscope.imaging.pyramid import Pyramid

MIN_RASTER_RADIUS_PX = 4
"""Edges are measured in the coarsest pyramid level in which the typical radius is at least this."""
RIM_MARGIN_RADII = 0.12
HALO_MARGIN_RADII = 0.55
"""A circle explains all edges up to the first distance from its rim, and weak ones up to the second."""
STRONG_EDGE_FRACTION = 0.35
"""Of the circles' median edge."""
WEAK_EDGE_NOISE_RATIO = 3.0
NOISE_QUANTILE = 0.15
MIN_EDGE_PIXEL_COUNT = 5
"""Among 3 x 3 pixels. Fewer are noise."""
EDGE_SPREAD_PX = 1.5
"""The gradient widens an edge by this much, in pixels of the level."""


def find_unexplained_edges(pyramid: Pyramid, circles: RecordArray, typical_radius: float) -> FloatArray:
    """Find the points (x, y) of edges outside the circles, shape (n, 2).

    Edges near the image's border are left out, since they belong to droplets whose centres lie beyond it.

    Parameters
    ----------
    pyramid
        The image.
    circles
        At least one droplet that needs no further search.
    typical_radius
        In pixels.
    """
    level = int(pyramid.select_level(typical_radius / MIN_RASTER_RADIUS_PX))
    radius = typical_radius / 2**level
    edges = cv2.morphologyEx(pyramid.levels[level], cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    discs = (get_discs(circles) + np.array([0.5, 0.5, 0])) / 2**level - [0.5, 0.5, 0]
    distances = np.full(edges.shape, np.inf, np.float32)
    _lower_rim_distances(discs, HALO_MARGIN_RADII * radius + EDGE_SPREAD_PX, distances)
    distances -= EDGE_SPREAD_PX

    rim_rows = np.rint(discs[:, 1]).astype(int).clip(0, edges.shape[0] - 1)
    rim_columns = np.rint(discs[:, 0] + discs[:, 2]).astype(int).clip(0, edges.shape[1] - 1)
    strong_edge = STRONG_EDGE_FRACTION * np.median(edges[rim_rows, rim_columns])
    weak_edge = WEAK_EDGE_NOISE_RATIO * np.quantile(edges[::7, ::7], NOISE_QUANTILE)
    is_edge = (edges > strong_edge) & (distances > RIM_MARGIN_RADII * radius)
    is_edge |= (edges > weak_edge) & (distances > HALO_MARGIN_RADII * radius)
    edge_counts = cv2.boxFilter(is_edge.view(np.uint8), -1, (3, 3), normalize=False)
    margin = round(radius)
    rows, columns = np.nonzero(edge_counts[margin:-margin, margin:-margin] >= MIN_EDGE_PIXEL_COUNT)
    return (np.column_stack([columns, rows]) + margin + 0.5) * 2**level - 0.5


@compile_kernel
def _lower_rim_distances(discs: FloatArray, max_distance: float, distances: FloatArray) -> None:
    """Lower each pixel within `max_distance` of a disc (x, y, radius) to its signed distance from that disc's rim."""
    for index in range(len(discs)):
        x, y, radius = discs[index, 0], discs[index, 1], discs[index, 2]
        outer_radius = radius + max_distance
        for row in range(max(int(y - outer_radius), 0), min(int(y + outer_radius) + 1, distances.shape[0])):
            for column in range(max(int(x - outer_radius), 0), min(int(x + outer_radius) + 1, distances.shape[1])):
                distance = np.sqrt((column - x) ** 2 + (row - y) ** 2) - radius
                distances[row, column] = min(distances[row, column], distance)
