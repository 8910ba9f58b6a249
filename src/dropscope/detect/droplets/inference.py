"""The detection network, applied to an image at one scale."""

from itertools import pairwise, product

import cv2
import numpy as np

from dropscope.core.parallel import map_in_threads
from dropscope.core.types import FloatArray, RecordArray
from dropscope.detect.droplets.network_format import (
    LOGIT_CHANNEL,
    MAX_RADIUS_PX,
    MIN_RADIUS_PX,
    OFFSET_CHANNELS,
    RAY_CHANNELS,
    REFERENCE_RADIUS_PX,
    STRIDE_PX,
    normalise_contrast,
)
from dropscope.detect.droplets.rays import CIRCLE_DTYPE
from dropscope.imaging.outlines import compute_equal_area_radius
from dropscope.imaging.pyramid import Pyramid
from dropscope.models.model import Model

type Window = tuple[int, int, int, int]
"""Top, bottom, left and right, in pixels of the image."""

MIN_SCORE = 0.25
SCALE_RATIO = 2.5
"""Between consecutive passes of the network. Each pass covers a wider range of radii than this."""
MIN_COARSE_RADIUS_PX = 4.6
"""A pass leaves smaller droplets to the next finer one, which measures them better."""
MIN_SIDE_PX = 12
TILE_SIDE_PX = 640
TILE_MARGIN_PX = 24
POINT_CELL_SIDE_PX = 12
"""Centroids are searched at least this far from a point of their outline."""
MIN_POINT_COUNT = 4
"""Near a centroid, in the finest pass. The larger outlines of the coarser passes have more."""
SEAM_TOLERANCE_PX = 1.5
"""Both tiles report a centroid this close to their seam, since they may disagree on its side."""
RELIABLE_RADII_PX = (3.0, 14.0)
"""Beyond these radii the score is discounted, so that a better suited scale takes precedence. All sizes here
are in pixels of the network's input."""
MIN_DISCOUNT = 0.8


def split_into_windows(shape: tuple[int, ...], max_side_px: float) -> list[Window]:
    """Split an image into equal windows.

    Parameters
    ----------
    shape
        (height, width) of the image.
    max_side_px
        Largest side of a window.
    """
    rows, columns = (np.linspace(0, side, int(np.ceil(side / max_side_px)) + 1).astype(int).tolist() for side in shape)
    return [(*vertical, *horizontal) for vertical, horizontal in product(pairwise(rows), pairwise(columns))]


def list_scales(finest_scale: float, shape: tuple[int, ...]) -> list[float]:
    """List the scales of the network's passes, from the finest until the image is too small.

    Parameters
    ----------
    finest_scale
        Width of the network's input pixels in the first pass, in pixels of the image.
    shape
        (height, width) of the image.
    """
    scales = [finest_scale]
    while min(shape) >= MIN_SIDE_PX * SCALE_RATIO * scales[-1]:
        scales.append(SCALE_RATIO * scales[-1])
    return scales


def predict_outlines(
    pyramid: Pyramid, finest_scale: float, model: Model, points: FloatArray | None = None
) -> RecordArray:
    """Predict the outlines at all scales, as `CIRCLE_DTYPE` records. Some are duplicates.

    Parameters
    ----------
    pyramid
        The image.
    finest_scale
        Width of the network's input pixels in the first pass, in pixels of the image.
    model
        A detector.
    points
        Only the outlines that may pass through these points (x, y) are needed, shape (n, 2). By default, all are.
    """
    shape = pyramid.levels[0].shape
    tiles = [
        (window, scale)
        for scale in list_scales(finest_scale, shape)
        for tile in split_into_windows(shape, TILE_SIDE_PX * scale)
        for window in ([tile] if points is None else _enclose_points(points, tile, scale, scale / finest_scale))
    ]
    parts = map_in_threads(lambda tile: predict_window(pyramid, *tile, model, is_finest=tile[1] == finest_scale), tiles)
    return np.concatenate([np.empty(0, CIRCLE_DTYPE), *parts])


def predict_window(pyramid: Pyramid, window: Window, scale: float, model: Model, is_finest: bool = True) -> RecordArray:
    """Predict the outlines whose centroids lie in a window, as `CIRCLE_DTYPE` records.

    Parameters
    ----------
    pyramid
        The image.
    window
        The window. The network also sees a margin around it.
    scale
        Width of the network's input pixels, in pixels of the image.
    model
        A detector.
    is_finest
        False leaves out the small outlines, which a finer pass measures.
    """
    level = int(pyramid.select_level(scale))
    bounds = np.array(window)
    top, bottom, left, right = (
        (bounds + TILE_MARGIN_PX * scale * np.array([-1, 1, -1, 1])).clip(0) // 2**level
    ).astype(int)
    pixels = pyramid.levels[level][top:bottom, left:right]
    extent = np.array(pixels.shape[::-1]) * 2**level
    size = np.rint(extent / scale).astype(int)
    if size.min() < MIN_SIDE_PX:
        return np.empty(0, CIRCLE_DTYPE)
    # Without its offset, a blank window stays exactly flat. Otherwise its rounding errors would be normalised.
    resized = cv2.resize(pixels - np.float32(pixels.flat[0]), size.tolist(), interpolation=cv2.INTER_AREA)
    outlines = _decode_maps(model(normalise_contrast(resized)[None])[0])
    outlines = outlines[is_finest | (outlines["radius"] > MIN_COARSE_RADIUS_PX)]

    # Coordinates scale about the image's corner, which lies half a pixel before the first pixel's centre.
    x = outlines["x"] = (outlines["x"] + 0.5) * extent[0] / size[0] + left * 2**level - 0.5
    y = outlines["y"] = (outlines["y"] + 0.5) * extent[1] / size[1] + top * 2**level - 0.5
    outlines["radius"] *= np.sqrt((extent / size).prod())
    min_y, max_y, min_x, max_x = bounds + SEAM_TOLERANCE_PX * scale * np.array([-1, 1, -1, 1])
    return outlines[(x > min_x) & (x < max_x) & (y > min_y) & (y < max_y)]


def _enclose_points(points: FloatArray, tile: Window, scale: float, relative_scale: float) -> list[Window]:
    """Cover the part of a tile that is near enough points with windows, or return the tile if that costs less."""
    top, bottom, left, right = tile
    cell_px = POINT_CELL_SIDE_PX * scale
    grid_size = np.ceil(np.array([right - left, bottom - top]) / cell_px).astype(int)
    cells = np.floor((points - [left, top]) / cell_px).astype(int) + 1
    counts = np.zeros(grid_size[::-1] + 2, np.float32)
    np.add.at(counts, tuple(cells[((cells >= 0) & (cells < grid_size + 2)).all(axis=1)].T[::-1]), 1)
    nearby_counts = cv2.boxFilter(counts, -1, (3, 3), normalize=False)[1:-1, 1:-1]
    is_near = (nearby_counts >= MIN_POINT_COUNT * relative_scale**1.5).view(np.uint8)
    boxes = np.asarray(cv2.connectedComponentsWithStats(is_near)[2])[1:, :4]
    margin_cells = 2 * TILE_MARGIN_PX / POINT_CELL_SIDE_PX
    if (boxes[:, 2:] + margin_cells).prod(axis=1).sum() > (grid_size + margin_cells).prod():
        return [tile]
    return [
        (top + y, min(top + y + height, bottom), left + x, min(left + x + width, right))
        for x, y, width, height in np.rint(boxes * cell_px).astype(int).tolist()
    ]


def _decode_maps(maps: FloatArray) -> RecordArray:
    """Read an outline at each local maximum of the centroids' heatmap."""
    logits = maps[LOGIT_CHANNEL]
    is_maximum = logits == cv2.dilate(logits, np.ones((3, 3), np.uint8))
    rows, columns = np.nonzero(is_maximum & (logits > np.log(MIN_SCORE / (1 - MIN_SCORE))))
    values = maps[:, rows, columns].T
    rays = REFERENCE_RADIUS_PX * np.exp(values[:, RAY_CHANNELS])
    radii = compute_equal_area_radius(rays)
    outlines = np.zeros(len(values), CIRCLE_DTYPE)
    centres = np.column_stack([columns, rows]) * STRIDE_PX + (STRIDE_PX - 1) / 2 + values[:, OFFSET_CHANNELS]
    outlines["x"], outlines["y"] = centres.T
    outlines["radius"] = radii
    outlines["deviation"] = rays / radii[:, None] - 1
    discount = np.interp(radii, (MIN_RADIUS_PX, *RELIABLE_RADII_PX, MAX_RADIUS_PX), (MIN_DISCOUNT, 1, 1, MIN_DISCOUNT))
    outlines["score"] = discount / (1 + np.exp(-values[:, LOGIT_CHANNEL]))
    return outlines
