"""Warnings of the images in which detection gave nothing, or probably missed droplets."""

import cv2
import numpy as np
import pandas as pd

from dropscope.core.text import format_percent
from dropscope.core.types import PixelArray
from dropscope.core.warnings import QualityWarning
from dropscope.detect.droplets.estimation import MIN_RADIUS_PX
from dropscope.imaging.crops import to_kernel_array
from dropscope.imaging.outlines import decode_relative_rays, fill_outlines, get_discs

MIN_MEDIAN_SCORE = 0.58
MAX_MISSED_FRACTION = 0.08
MIN_PACKING_COUNT = 20
MIN_PACKING_COVERAGE = 0.3
MIN_RELATIVE_EDGE = 0.3
"""Of the upper quartile of the gradient in the detected droplets."""
MIN_EDGE_FRACTION = 0.4
RASTER_RADIUS_PX = 5
"""The median radius in the raster from which gaps are measured."""
SUPPORTED_SIZES = (
    f"Droplets need a radius of {MIN_RADIUS_PX + 1:.0f} px or more, and must fit into the image. Granular objects of "
    "uneven size and shape are taken for cells."
)


def check_detections(table: pd.DataFrame, images: pd.DataFrame) -> list[QualityWarning]:
    """Warn of the frames or stills with low scores, and of those in which part of the packing was missed.

    Parameters
    ----------
    table
        Detections with `score`, and either `image` or `position` and `frame`.
    images
        One row for each image, with the same key columns, and its `missed_fraction` if that is known.
    """
    warnings = []
    scores = table.groupby(_get_key_columns(table), as_index=False).score.median()
    if unclear_count := int((scores.score < MIN_MEDIAN_SCORE).sum()):
        worst = scores.nsmallest(1, "score")
        message = (
            f"The rims are unclear in {unclear_count} of {len(scores)} images, so droplets may be missing or false. "
            f"The worst is {_name_images(worst)[0]}."
        )
        values = {
            "unclear_image_count": unclear_count,
            "image_count": len(scores),
            "min_median_score": worst.score.item(),
        }
        warnings.append(QualityWarning(code="unclear_rims", message=message, values=values))
    if "missed_fraction" in images and (affected_count := int((images.missed_fraction > MAX_MISSED_FRACTION).sum())):
        worst = images.nlargest(1, "missed_fraction")
        message = (
            f"In {affected_count} of {len(images)} images, part of the packing has edges but no detected droplets: "
            f"{format_percent(worst.missed_fraction.item())} in {_name_images(worst)[0]}."
        )
        values = {"affected_image_count": affected_count, "missed_fraction": worst.missed_fraction.item()}
        warnings.append(QualityWarning(code="missed_droplets", message=message, values=values))
    return warnings


def check_empty_images(table: pd.DataFrame, images: pd.DataFrame) -> list[QualityWarning]:
    """Name every image in which no droplet was found.

    Parameters
    ----------
    table
        Detections, with either `image` or `position` and `frame`.
    images
        One row for each image that was searched, with the same key columns.
    """
    keys = _get_key_columns(images)
    is_empty = ~pd.MultiIndex.from_frame(images[keys]).isin(pd.MultiIndex.from_frame(table[keys]))
    if not is_empty.any():
        return []
    names = _name_images(images[is_empty])
    message = f"No droplets were found in {len(names)} of {len(images)} images: {'; '.join(names)}. {SUPPORTED_SIZES}"
    return [QualityWarning(code="empty_images", message=message, values={"empty_image_count": len(names)})]


def estimate_missed_fraction(image: PixelArray, droplets: pd.DataFrame) -> float:
    """Estimate the fraction of a packing that has no detection: its droplet-sized gaps that have edges, unlike oil.

    The packing is the convex hull of the centres. The result is NaN if the droplets are too few or too sparse.

    Parameters
    ----------
    image
        The channel in which they were detected, shape (height, width).
    droplets
        Its detections, with `x`, `y`, `radius` and optionally `outline`.
    """
    if len(droplets) < MIN_PACKING_COUNT:
        return np.nan
    discs = get_discs(droplets)
    zoom = min(RASTER_RADIUS_PX / float(np.median(discs[:, 2])), 1)
    size = np.ceil(np.array(image.shape[::-1]) * zoom).astype(int)
    centres = (discs[:, :2] + 0.5) * zoom - 0.5
    hull = np.zeros(size[::-1], np.uint8)
    cv2.fillConvexPoly(hull, cv2.convexHull(np.rint(centres).astype(np.int32, order="C")), (1,))
    labels = np.zeros(hull.shape, np.int32)
    fill_outlines(labels, centres, decode_relative_rays(droplets) * discs[:, 2:] * zoom, np.ones(len(discs), np.int32))
    is_covered = labels > 0
    if np.count_nonzero(hull & is_covered) < MIN_PACKING_COVERAGE * np.count_nonzero(hull):
        return np.nan
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * RASTER_RADIUS_PX - 1,) * 2)
    is_gap = cv2.morphologyEx((hull & ~is_covered).astype(np.uint8), cv2.MORPH_OPEN, disc) > 0
    if not is_gap.any():
        return 0.0
    pixels = cv2.resize(to_kernel_array(image), size.tolist(), interpolation=cv2.INTER_AREA).astype(np.float32)
    edges = cv2.morphologyEx(np.nan_to_num(pixels), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    # The rims of the detected droplets spread into the gaps, so only the gaps' interiors are measured.
    is_interior = cv2.erode(is_gap.view(np.uint8), np.ones((5, 5), np.uint8)) > 0
    is_edge = edges > MIN_RELATIVE_EDGE * np.quantile(edges[is_covered][::7], 0.75)
    window = (2 * RASTER_RADIUS_PX + 1,) * 2
    edge_density, interior_density = (
        cv2.blur(mask.astype(np.float32), window) for mask in (is_edge & is_interior, is_interior)
    )
    return np.count_nonzero(is_gap & (edge_density > MIN_EDGE_FRACTION * interior_density + 1e-3)) / np.count_nonzero(
        hull
    )


def _get_key_columns(table: pd.DataFrame) -> list[str]:
    return ["image"] if "image" in table else ["position", "frame"]


def _name_images(rows: pd.DataFrame) -> list[str]:
    if "image" in rows:
        return rows.image.tolist()
    return [f"position {row.position}, frame {row.frame}" for row in rows.itertuples()]
