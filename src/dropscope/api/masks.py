"""Export of a run's droplets as label images and as contours."""

from pathlib import Path

import numpy as np
import pandas as pd
import tifffile

from dropscope.core.errors import DropscopeError
from dropscope.core.types import FloatArray
from dropscope.imaging.outlines import compute_polygons, draw_labels, has_outline
from dropscope.io.movie.info import MovieInfo


def list_contours(droplets: pd.DataFrame) -> dict[int, FloatArray]:
    """List by row index the vertices (x, y) of each outline that is not a circle, in pixels from its centroid.

    Parameters
    ----------
    droplets
        A track table, with or without the column `outline`.
    """
    rows = np.flatnonzero(has_outline(droplets))
    if not len(rows):
        return {}
    return dict(zip(rows.tolist(), compute_polygons(droplets.iloc[rows].assign(x=0, y=0)), strict=True))


def write_masks(droplets: pd.DataFrame, path: Path, info: MovieInfo | None) -> None:
    """Write a TIFF stack with one label image per frame. A droplet's label is its track plus 1.

    Parameters
    ----------
    droplets
        The rows of one position, with `frame`, `track`, `x`, `y`, `radius` and optionally `outline`.
    path
        The file to write.
    info
        The run's movie, which gives the stack's shape.
    """
    if info is None:
        raise DropscopeError("Masks can be exported only from a run directory, which records the images' size.")
    shape = (info["height"], info["width"])
    frames = (droplets[droplets.frame == frame] for frame in range(info["frames"]))
    images = (draw_labels(rows, shape, rows.track.to_numpy() + 1) for rows in frames)
    tifffile.imwrite(
        path,
        images,
        shape=(info["frames"], *shape),
        dtype=np.int32,
        photometric="minisblack",
        compression="zlib",
        compressionargs={"level": 1},
        metadata={"axes": "TYX"},
    )
