"""Non-maximum suppression of outlines, which also decides between an outline and those inside it."""

import numpy as np

from dropscope.core.types import BoolArray, FloatArray, IntArray, RecordArray
from dropscope.detect.droplets.neighbours import find_close_pairs
from dropscope.imaging.outlines import RAY_COUNT, get_discs

MAX_NESTED_RADIUS_RATIO = 0.8
MIN_DISTINCT_DISTANCE = 0.7
"""Centroids of two droplets, even in two layers, are this far apart, relative to the larger one's ray."""
CONFIDENT_SCORE = 0.6
MAX_SCORE_DEFICIT = 0.35
"""An outline loses against its content if its score is lower by this much."""
MIN_PLUG_DEVIATION = 0.2
"""One typical circle inside an outline that is this elongated is a fit to a plug's end."""
MIN_CLUSTER_COUNT = 3
MIN_CLUSTER_COVERAGE = 0.4
FIELD_STOP_DIAMETER = 0.9
"""Relative to the image's shorter side."""


def suppress_outlines(
    outlines: RecordArray, shape: tuple[int, ...], typical_radius: float = np.inf, preferred_count: int = 0
) -> RecordArray:
    """Keep one outline for each droplet.

    Of two similar outlines, the higher score wins. Of two nested ones the outer wins, since the inner is a bead, a cell
    or a core. The exceptions are outlines around droplets: a cluster, a well or the field stop.

    Parameters
    ----------
    outlines
        `CIRCLE_DTYPE` records, shape (n,).
    shape
        (height, width) of the image.
    typical_radius
        In pixels, if it is known.
    preferred_count
        This many outlines at the start win against similar ones, whatever their scores.
    """
    larger, smaller, distance = find_close_pairs(get_discs(outlines), min_overlap=0.3)
    x, y, radius, score = (outlines[name] for name in ("x", "y", "radius", "score"))
    angle = np.arctan2(y[smaller] - y[larger], x[smaller] - x[larger])
    ray = radius[larger] * (1 + outlines["deviation"][larger, np.rint(angle * RAY_COUNT / (2 * np.pi)).astype(int)])
    is_smaller = radius[smaller] < MAX_NESTED_RADIUS_RATIO * radius[larger]
    is_duplicate = ~is_smaller & (distance < MIN_DISTINCT_DISTANCE * ray)
    is_kept = _resolve_duplicates(
        score + (np.arange(len(score)) < preferred_count), larger[is_duplicate], smaller[is_duplicate]
    )

    is_nested = is_smaller & (distance + 0.3 * radius[smaller] < ray) & is_kept[larger] & is_kept[smaller]
    outer, inner = larger[is_nested], smaller[is_nested]

    def sum_over_content(values: BoolArray | FloatArray) -> FloatArray:
        return np.bincount(outer, values, len(outlines))

    is_confident = score[inner] > CONFIDENT_SCORE
    confident_count = sum_over_content(is_confident)
    coverage = sum_over_content(is_confident * (radius[inner] / radius[outer]) ** 2)
    is_typical = is_confident & (radius[inner] > 0.75 * typical_radius)
    is_typical &= (radius[outer] > 2 * typical_radius) | (score[inner] > score[outer])
    is_kept &= sum_over_content(is_typical) <= (outlines["deviation"].max(axis=1, initial=0) > MIN_PLUG_DEVIATION)
    is_kept &= sum_over_content(score[inner] > score[outer] + MAX_SCORE_DEFICIT) == 0
    is_kept &= (confident_count < MIN_CLUSTER_COUNT) | (coverage < MIN_CLUSTER_COVERAGE)
    is_kept &= (confident_count == 0) | (2 * radius < FIELD_STOP_DIAMETER * min(shape))
    is_kept[inner[is_kept[outer]]] = False
    return outlines[is_kept]


def _resolve_duplicates(score: FloatArray, first: IntArray, second: IntArray) -> BoolArray:
    """Iterate to a fixed point, since an outline that is suppressed cannot suppress another."""
    rank = np.argsort(np.argsort(score, kind="stable"))
    preferred, suppressed = np.where(rank[first] > rank[second], [first, second], [second, first])
    is_kept = np.ones(len(score), bool)
    while True:
        updated = np.bincount(suppressed[is_kept[preferred]], minlength=len(score)) == 0
        if np.array_equal(updated, is_kept):
            return is_kept
        is_kept = updated
