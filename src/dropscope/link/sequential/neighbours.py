"""Nearest-neighbour search among points that are stored as complex numbers."""

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from dropscope.core.types import ComplexArray, FloatArray, IntArray

FRAME_OFFSET = 1e7
"""Added to x for each frame. It exceeds the width of any image, in pixels."""


def find_nearest_neighbours(queries: ComplexArray, points: ComplexArray, count: int) -> tuple[FloatArray, IntArray]:
    """Find the nearest points to each query.

    Parameters
    ----------
    queries, points
        Shapes (n,) and (m,).
    count
        The number of neighbours.

    Returns
    -------
    distances : FloatArray
        Shape (n, min(count, m)), ascending in each row.
    indices : IntArray
        Into `points`, of the same shape.
    """
    tree = KDTree(np.column_stack([points.real, points.imag]), balanced_tree=False)
    ranks = list(range(1, min(count, len(points)) + 1))
    return tree.query(np.column_stack([queries.real, queries.imag]), ranks)


def find_nearest_neighbour(queries: ComplexArray, points: ComplexArray) -> tuple[FloatArray, IntArray]:
    """Find the distance to, and the index of, the nearest point to each query.

    Parameters
    ----------
    queries, points
        Shapes (n,) and (m,), with m > 0.
    """
    distances, indices = find_nearest_neighbours(queries, points, 1)
    return distances[:, 0], indices[:, 0]


def offset_points_by_frame(table: pd.DataFrame) -> ComplexArray:
    """Offset each frame's points by `FRAME_OFFSET`, so that a single search finds neighbours within every frame.

    Parameters
    ----------
    table
        Columns frame, x and y.
    """
    return (table.x + FRAME_OFFSET * table.frame + 1j * table.y).to_numpy()
