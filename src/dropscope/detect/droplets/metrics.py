"""Agreement of detections with labels."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from dropscope.core.types import BoolArray, FloatArray

MAX_DISTANCE_RADII = 0.5
MAX_RADIUS_RATIO = 1.6


class MatchCounts(NamedTuple):
    """Counts of the droplets that lie wholly inside the image."""

    recalled: int
    """Labels that have a detection."""
    labelled: int
    correct: int
    """Detections that have a label."""
    found: int


def count_matches(labels: FloatArray, detections: FloatArray, shape: tuple[int, ...]) -> MatchCounts:
    """Match each label with its nearest detection, if within half a radius and a factor of 1.6 in size.

    Parameters
    ----------
    labels, detections
        Rows of (x, y, radius) in pixels, shapes (n, 3) and (m, 3).
    shape
        (height, width) of the image.
    """
    is_recalled, is_correct = np.zeros(len(labels), bool), np.zeros(len(detections), bool)
    if len(labels) and len(detections):
        distances, nearest = KDTree(detections[:, :2]).query(labels[:, :2])
        is_similar = np.abs(np.log(detections[nearest, 2] / labels[:, 2])) < np.log(MAX_RADIUS_RATIO)
        candidates = np.flatnonzero((distances < MAX_DISTANCE_RADII * labels[:, 2]) & is_similar)
        matched, first_indices = np.unique(np.take(nearest, candidates), return_index=True)
        is_recalled[candidates[first_indices]] = is_correct[matched] = True
    is_recalled, is_correct = is_recalled[_is_inside(labels, shape)], is_correct[_is_inside(detections, shape)]
    return MatchCounts(int(is_recalled.sum()), len(is_recalled), int(is_correct.sum()), len(is_correct))


def _is_inside(discs: FloatArray, shape: tuple[int, ...]) -> BoolArray:
    return (np.minimum(discs[:, :2], np.array(shape[::-1]) - 1 - discs[:, :2]) > discs[:, 2:] + 1).all(axis=1)
