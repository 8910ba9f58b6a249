"""The crops from which depth is estimated."""

import numpy as np

from dropscope.core.types import FloatArray, PixelArray, RecordArray
from dropscope.imaging.background import compute_illumination_ratio
from dropscope.imaging.crops import crop


def extract_depth_crops(image: PixelArray, background: FloatArray, blobs: RecordArray, size: int) -> FloatArray:
    """Crop each blob from the background-subtracted image, with its neighbours masked out.

    Parameters
    ----------
    image, background
        Shape (height, width).
    blobs
        `BLOB_DTYPE` records, shape (n,).
    size
        The side of a crop, in pixels.

    Returns
    -------
    FloatArray
        Shape (n, size, size), and zero outside the image.
    """
    # Crops are aligned to whole pixels, since interpolation would add to the blur that is being measured.
    x = np.round(blobs["x"]) + 0.5
    y = np.round(blobs["y"]) + 0.5
    background_crops = compute_illumination_ratio(image, background) * crop(background, x, y, size / 2, size)
    crops = crop(image, x, y, size / 2, size) - background_crops
    offsets = np.arange(size, dtype=np.float32) - (size - 1) / 2
    columns = x.astype(np.float32)[:, None, None] + offsets
    rows = y.astype(np.float32)[:, None, None] + offsets[:, None]
    crops *= (columns >= 0) & (columns < image.shape[1])
    crops *= (rows >= 0) & (rows < image.shape[0])
    is_neighbour = np.hypot(x - x[:, None], y - y[:, None]) < 0.5 * size + 0.7 * blobs["length"]
    np.fill_diagonal(is_neighbour, False)
    for index in np.flatnonzero(is_neighbour.any(axis=1)):
        grid = columns[index], rows[index]
        own_distance = _compute_axis_distance(blobs[index], *grid)
        other_distance = np.min([_compute_axis_distance(blob, *grid) for blob in blobs[is_neighbour[index]]], axis=0)
        crops[index] *= np.clip(0.5 + other_distance - np.fmin(own_distance, 2), 0, 1)
    return crops


def _compute_axis_distance(blob: np.void, x: FloatArray, y: FloatArray) -> FloatArray:
    """Compute the distance from the segment along a blob's major axis, in half widths."""
    cos = float(np.cos(np.radians(blob["heading_deg"])))
    sin = float(np.sin(np.radians(blob["heading_deg"])))
    dx = x - float(blob["x"])
    dy = y - float(blob["y"])
    axial_distance = np.maximum(np.abs(dx * cos + dy * sin) - float(blob["length"] - blob["width"]) / 2, 0)
    return np.sqrt(axial_distance**2 + (dy * cos - dx * sin) ** 2) / float(blob["width"] / 2)
