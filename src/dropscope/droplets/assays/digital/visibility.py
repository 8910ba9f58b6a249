"""Whether the negatives were all detected, where droplets are found by the assay's own fluorescence.

A missed negative raises the concentration. None can be missing if the negatives are bright, or if the detected
droplets leave no room for others.
"""

import numpy as np
from scipy.spatial import Delaunay, KDTree

from dropscope.core.types import FloatArray
from dropscope.droplets.assays.digital.populations import Populations

MIN_CONTRAST_TO_NOISE = 3
MIN_CONTRAST_TO_OIL = 2
MIN_PACKING_COUNT = 10
VACANCY_EDGE_RATIO = 1.6
"""A longer edge of a Delaunay triangle, over the spacing, spans a vacancy. A square lattice has diagonals of 1.41."""
MAX_VACANT_AREA_FRACTION = 0.25


def are_negatives_visible(populations: Populations, centres: FloatArray, offset: float) -> bool:
    """Test whether an image's negatives were detected.

    Parameters
    ----------
    populations
        The image's populations.
    centres
        The x and y of every detected droplet, shape (n, 2), in pixels.
    offset
        The intensity of the oil, in counts.
    """
    is_bright = populations.negative >= max(MIN_CONTRAST_TO_OIL * offset, MIN_CONTRAST_TO_NOISE * populations.noise)
    if populations.is_bimodal and is_bright:
        return True
    return len(centres) >= MIN_PACKING_COUNT and _compute_vacant_fraction(centres) <= MAX_VACANT_AREA_FRACTION


def _compute_vacant_fraction(centres: FloatArray) -> float:
    """Compute the fraction of the droplets' convex hull that lies in gaps large enough for another droplet."""
    spacing = np.median(KDTree(centres).query(centres, 2)[0][:, 1])
    corners = centres[Delaunay(centres, qhull_options="QJ").simplices]  # QJ accepts collinear points.
    edges = corners - np.roll(corners, 1, axis=1)
    areas = np.abs(np.linalg.det(edges[:, :2]))
    is_vacant = np.linalg.norm(edges, axis=2).max(axis=1) > VACANCY_EDGE_RATIO * spacing
    return float(areas[is_vacant].sum() / areas.sum())
