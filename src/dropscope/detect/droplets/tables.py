"""The table of one image's droplets: their geometry and their flags."""

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, RecordArray
from dropscope.detect.droplets.rays import compute_border_distance
from dropscope.detect.droplets.rim_estimation import GIANT_RADIUS_RATIO
from dropscope.imaging.outlines import compute_aspect_ratio, convert_rays_to_polygons, encode_outlines

SATELLITE_RADIUS_RATIO = 2 / 3
MAX_MONODISPERSE_RATIO = 1.25
"""Of the upper to the lower quartile of the radii. A wider distribution has small droplets, but no satellites."""


def build_table(
    circles: RecordArray,
    shape: tuple[int, ...],
    typical_radius: float,
    is_bubble: BoolArray,
    border_margin_px: float = 0,
) -> pd.DataFrame:
    """Tabulate the droplets whose centroids lie inside the image, from top to bottom.

    Parameters
    ----------
    circles
        `CIRCLE_DTYPE` records, shape (n,).
    shape
        (height, width) of the image.
    typical_radius
        In pixels.
    is_bubble
        Shape (n,).
    border_margin_px
        An outline that is this close to the border counts as cut, as a mask's is.
    """
    order = np.lexsort([circles["x"], circles["y"]])
    order = order[compute_border_distance(circles, shape)[order] >= 0]
    circles = circles[order]
    radii = circles["radius"]
    is_outlined = circles["deviation"].any(axis=1)
    outlined = circles[is_outlined]
    rays = (1 + outlined["deviation"].astype(float)) * outlined["radius"][:, None]
    polygons = convert_rays_to_polygons(np.column_stack([outlined["x"], outlined["y"]]), rays)

    at_border = compute_border_distance(circles, shape) < radii
    vertex_distances = np.minimum(polygons + 0.5, np.array(shape[::-1]) - 0.5 - polygons)
    at_border[is_outlined] = (vertex_distances < border_margin_px).any(axis=(1, 2))
    aspect_ratios = np.ones(len(circles))
    aspect_ratios[is_outlined] = compute_aspect_ratio(rays)
    codes = np.full(len(circles), None, object)
    codes[is_outlined] = encode_outlines(rays)
    return pd.DataFrame(
        {name: circles[name] for name in ("x", "y", "radius", "score")}
        | {
            "at_border": at_border,
            "giant": radii > GIANT_RADIUS_RATIO * typical_radius,
            "satellite": (radii < SATELLITE_RADIUS_RATIO * typical_radius) & _is_monodisperse(circles),
            "bubble": is_bubble[order],
            "area": np.pi * radii**2,
            "aspect_ratio": aspect_ratios,
            "outline": pd.array(codes, dtype="str"),
        }
    )


def add_diameters(droplets: pd.DataFrame, pixel_size_um: float | None) -> pd.DataFrame:
    """Return a table with `diameter_um`, which is empty if the pixel size is unknown.

    Parameters
    ----------
    droplets
        A table with `radius` in pixels.
    pixel_size_um
        Width of a pixel.
    """
    return droplets.assign(diameter_um=2 * droplets.radius * (pixel_size_um or np.nan))


def _is_monodisperse(circles: RecordArray) -> bool:
    """Compare quartiles that are weighted by area, so that many satellites do not widen them."""
    if not len(circles):
        return False
    radii = circles["radius"]
    weights = np.minimum(radii, np.quantile(radii, 0.9)) ** 2
    lower, upper = np.quantile(radii, [0.25, 0.75], weights=weights, method="inverted_cdf")
    return bool(upper < MAX_MONODISPERSE_RATIO * lower)
