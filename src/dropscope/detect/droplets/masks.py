"""Droplets from label images, such as those of Cellpose, StarDist or ilastik."""

import cv2
import numpy as np
import pandas as pd
from scipy import ndimage

from dropscope.core.errors import DropscopeError
from dropscope.core.types import IntArray, PixelArray, RecordArray
from dropscope.detect.droplets.rays import CIRCLE_DTYPE
from dropscope.detect.droplets.tables import build_table
from dropscope.imaging.outlines import compute_equal_area_radius, convert_polygons_to_rays
from dropscope.io.movie.movie import Movie, MovieSource
from dropscope.io.movie.stills import open_images

MIN_AREA_PX = 9
"""A smaller region is a stray fragment."""


def read_masks(masks: MovieSource, movie: Movie, position: int, frame: int) -> PixelArray:
    """Read the label image that belongs to one image of a movie. They are paired in order.

    Parameters
    ----------
    masks
        Label images: a stack, or a directory or glob with one file for each image of the movie.
    movie
        The open movie.
    position, frame
        The movie's image.
    """
    with open_images(masks) as labels:
        label_keys, movie_keys = labels.list_images(), movie.list_images()
        if len(label_keys) != len(movie_keys) or len(labels.channels) > 1:
            raise DropscopeError(
                f"`masks` must have one label image for each of the {len(movie_keys)} images of {movie}, but {labels} "
                f"has {len(label_keys)} images of {len(labels.channels)} channels."
            )
        label_position, label_frame = label_keys[movie_keys.index((position, frame))]
        return labels.read(label_frame, position=label_position)


def tabulate_masks(labels: PixelArray, shape: tuple[int, ...]) -> pd.DataFrame:
    """Tabulate the regions of a label image, with the columns of `find_circles` and a score of 1.

    Parameters
    ----------
    labels
        As in `measure_masks`.
    shape
        (height, width) of the image that was segmented.
    """
    outlines = measure_masks(labels, shape)
    radii = outlines["radius"]
    typical_radius = np.quantile(radii, 0.5, weights=radii, method="inverted_cdf") if len(radii) else np.inf
    table = build_table(outlines, shape, float(typical_radius), np.zeros(len(outlines), bool), border_margin_px=1)
    return table.assign(satellite=table.satellite & ~table.at_border)  # A cut region is smaller than its droplet.


def measure_masks(labels: PixelArray, shape: tuple[int, ...]) -> RecordArray:
    """Measure each connected region of one value, as `CIRCLE_DTYPE` records.

    Parameters
    ----------
    labels
        Whole numbers, shape (height, width). The background is 0. In an image without zeros, as ilastik writes, it is
        the value with the largest region.
    shape
        (height, width) of the image that was segmented.
    """
    if labels.shape != shape:
        raise DropscopeError(f"A label image of `masks` has the shape {labels.shape}, but its image has {shape}.")
    if labels.dtype.kind == "f" and not (labels == np.rint(labels)).all():
        raise DropscopeError("`masks` must be label images of whole numbers, not probabilities.")
    values, indices = np.unique(labels, return_inverse=True)
    background = np.flatnonzero(values == 0)[0] if 0 in values else _find_background(indices)
    records = []
    for index, box in enumerate(ndimage.find_objects(indices + 1)):
        if index != background:
            records += _measure_regions((indices[box] == index).astype(np.uint8), box[1].start, box[0].start)
    outlines = np.zeros(len(records), CIRCLE_DTYPE)
    outlines[["x", "y", "radius", "score", "deviation"]] = records
    return outlines


def _find_background(indices: IntArray) -> int:
    """Find the class with the largest connected region."""
    largest_areas = [
        cv2.connectedComponentsWithStats((indices[box] == index).astype(np.uint8))[2][1:, cv2.CC_STAT_AREA].max()
        for index, box in enumerate(ndimage.find_objects(indices + 1))
    ]
    return int(np.argmax(largest_areas))


def _measure_regions(mask: IntArray, left: int, top: int) -> list[tuple[object, ...]]:
    """Measure the connected regions of a mask, with their holes filled."""
    records: list[tuple[object, ...]] = []
    for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
        # By Pick's theorem, this is the number of pixels on and inside the contour.
        area = cv2.contourArea(contour) + len(contour) / 2 + 1
        if area >= MIN_AREA_PX and cv2.contourArea(contour) > 0:
            centres, rays = convert_polygons_to_rays(np.ascontiguousarray(contour.swapaxes(0, 1), float))
            rays += 0.5  # The contour joins the centres of the outermost pixels.
            x, y = centres[0] + [left, top]
            records.append((x, y, np.sqrt(area / np.pi), 1, rays[0] / compute_equal_area_radius(rays) - 1))
    return records
