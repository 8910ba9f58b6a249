"""A counter's input: crops of droplets from whole images, or from files of one droplet each."""

from pathlib import Path

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.parallel import map_in_threads
from dropscope.core.progress import track_progress
from dropscope.core.types import FloatArray, PixelArray
from dropscope.detect.droplets.circles import find_circles
from dropscope.imaging.crops import crop, crop_outlines
from dropscope.io.movie.movie import read_image
from dropscope.io.tables.files import TableSource, describe_table, read_table

CIRCLE_COLUMNS = ["x", "y", "radius"]
MEAN_IMAGE_FILE_COUNT = 100
MEAN_IMAGE_SIDE_PX = 96
MEAN_IMAGE_EXTENT = 1.5
"""The mean image extends beyond the files' borders, so that a rim at the border can be detected."""
MAX_CENTRE_OFFSET_PX = 6
RELATIVE_RADIUS_RANGE = (0.4, 1.1)
"""Plausible droplet radii, as a fraction of half a file's shorter side."""


def read_circles(source: TableSource) -> pd.DataFrame:
    """Read and validate a table of droplets.

    Parameters
    ----------
    source
        Table with `x`, `y` and `radius` in pixels, and optionally `image` or `frame`.
    """
    table = read_table(source, required=CIRCLE_COLUMNS, optional=("image", "frame"))
    if (is_invalid := table.radius <= 0).any():
        row_number = is_invalid.argmax() + 1
        raise DropscopeError(f"{describe_table(source)}: the radius in data row {row_number} is not positive.")
    return table


def crop_droplets(image: PixelArray, circles: pd.DataFrame, size: int, half_width_radii: float) -> FloatArray:
    """Crop droplets from an image, to shape (droplets, 1, size, size).

    Parameters
    ----------
    image
        Shape (height, width).
    circles
        `x`, `y` and `radius` in pixels, and optionally `outline`, which is mapped to the circle.
    size
        Side of a crop in output pixels.
    half_width_radii
        Half the side of a crop, in radii of its droplet.
    """
    x, y, radius = circles[CIRCLE_COLUMNS].to_numpy(float).T
    height, width = image.shape
    is_outside = (x + radius < -0.5) | (y + radius < -0.5) | (x - radius > width) | (y - radius > height)
    if is_outside.any():
        raise DropscopeError(
            f"The circle at x {x[is_outside][0]:g}, y {y[is_outside][0]:g} lies outside its image of "
            f"{width} x {height} px. x is the column and y the row, both in pixels."
        )
    return crop_outlines(image, circles, half_width_radii, size)[:, None]


def read_droplet_crops(files: list[Path], size: int, half_width_radii: float) -> FloatArray:
    """Read files of one centred droplet each, to shape (files, 1, size, size).

    The droplets' radius is detected in the mean of the images. If it is not found, the images are used whole.

    Parameters
    ----------
    files
        Images in which the droplets have the same size relative to the image.
    size, half_width_radii
        As in `crop_droplets`.
    """
    relative_radius = _estimate_relative_radius(files)
    extent = 1.0 if relative_radius is None else half_width_radii * relative_radius
    crops = map_in_threads(lambda file: _crop_centre(read_image(file), extent, size), files)
    return np.stack(list(track_progress(crops, "Reading", len(files))))


def _estimate_relative_radius(files: list[Path]) -> float | None:
    """Estimate the droplets' radius as a fraction of half a file's shorter side."""
    sampled_files = files[:: max(len(files) // MEAN_IMAGE_FILE_COUNT, 1)]
    crops = [_crop_centre(read_image(file), MEAN_IMAGE_EXTENT, MEAN_IMAGE_SIDE_PX)[0] for file in sampled_files]
    circles = find_circles(np.mean(crops, axis=0))
    centre = (MEAN_IMAGE_SIDE_PX - 1) / 2
    is_centred = np.hypot(circles.x - centre, circles.y - centre) < MAX_CENTRE_OFFSET_PX
    radii = circles.radius[is_centred] / (MEAN_IMAGE_SIDE_PX / 2 / MEAN_IMAGE_EXTENT)
    return radii.max() if radii.between(*RELATIVE_RADIUS_RANGE).any() else None


def _crop_centre(image: PixelArray, extent: float, size: int) -> FloatArray:
    """Resample the central square whose side is `extent` times the image's shorter side, to shape (1, size, size)."""
    height, width = image.shape
    return crop(image, (width - 1) / 2, (height - 1) / 2, extent * min(height, width) / 2, size)
