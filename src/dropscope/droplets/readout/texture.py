"""The texture inside droplets, which measures biomass in transmitted light.

Small cells are phase objects: they add contrast but hardly change a droplet's mean intensity. The variance they add
is proportional to their number until they overlap.
"""

import cv2
import numpy as np
import pandas as pd

from dropscope.core.types import PixelArray
from dropscope.droplets.readout.discs import compute_disc_statistics
from dropscope.imaging.outlines import decode_relative_rays

SMOOTHING_SIGMA_PX = 1.2
INNER_RADIUS_FRACTION = 0.7
"""Excludes the rim and its shading."""
STRIP_ROWS = 1024
STRIP_MARGIN_PX = 8
TEXTURE_SCALE = 1e6


def measure_texture(plane: PixelArray, circles: pd.DataFrame) -> pd.DataFrame:
    """Measure the squared Laplacian of Gaussian, relative to the intensity, so that illumination cancels.

    Parameters
    ----------
    plane
        A transmitted-light image, shape (y, x). It is filtered in strips, which bounds the memory.
    circles
        The `x`, `y` and `radius` of n droplets, in pixels, and optionally their `outline`.

    Returns
    -------
    DataFrame
        Its mean (`texture`) and median (`texture_p50`) times `TEXTURE_SCALE`, with the index of `circles`.
    """
    discs = circles[["x", "y", "radius"]].to_numpy(float) * [1, 1, INNER_RADIUS_FRACTION]
    relative_rays = decode_relative_rays(circles)
    texture = np.full((len(discs), 2), np.nan, np.float32)
    strip_index = discs[:, 1].clip(0, len(plane) - 1) // STRIP_ROWS
    for index in np.unique(strip_index):
        is_in_strip = strip_index == index
        margin = (discs[is_in_strip, 2:] * relative_rays[is_in_strip]).max() + STRIP_MARGIN_PX
        top = int(max(index * STRIP_ROWS - margin, 0))
        strip = plane[top : int((index + 1) * STRIP_ROWS + margin)].astype(np.float32)
        smoothed = cv2.GaussianBlur(strip, (0, 0), SMOOTHING_SIGMA_PX)
        contrast = np.divide(cv2.Laplacian(smoothed, -1), smoothed, out=np.zeros_like(strip), where=smoothed > 0)
        statistics = compute_disc_statistics(
            TEXTURE_SCALE * contrast**2, discs[is_in_strip] - [0, top, 0], relative_rays[is_in_strip]
        )
        texture[is_in_strip] = np.column_stack([statistics.mean, statistics.median])
    return pd.DataFrame(texture, circles.index, ["texture", "texture_p50"])
