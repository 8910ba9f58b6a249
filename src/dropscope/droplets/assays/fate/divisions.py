"""Divisions: lasting increases of a stain's count.

Two overlapping cells that drift apart look the same. Such cells come together as often as they part, so the same search
on the time-reversed counts estimates the number of false divisions. The evidence that a division needs is raised until
that estimate is small.
"""

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, FloatArray
from dropscope.tracks.segments import Segments

MIN_EVIDENCE_FRAMES = 2
"""Frames both before and after a division."""
MIN_LASTING_FRACTION = 0.75
"""Of the frames after a division, those in which the cells must be resolved."""
MAX_FALSE_DISCOVERY_RATE = 0.2
PSEUDOCOUNT = 0.5


def find_divisions(segments: Segments, counts: FloatArray) -> BoolArray:
    """Select, in each segment, the first row after its first division.

    Parameters
    ----------
    segments
        The track segments.
    counts
        Cells in each row, shape (n,). NaN where the count is unreliable.
    """
    previous = segments.get_previous(counts)
    counts = np.where(previous == segments.get_next(counts), previous, counts)  # Drops one-frame outliers.
    evidence = _score_increases(segments, counts)
    reversed_evidence = _score_increases(Segments(segments.is_last[::-1]), counts[::-1])
    for min_evidence in np.unique(evidence[evidence >= MIN_EVIDENCE_FRAMES]):
        is_division = evidence >= min_evidence
        if np.sum(reversed_evidence >= min_evidence) + PSEUDOCOUNT <= MAX_FALSE_DISCOVERY_RATE * is_division.sum():
            return is_division
    return np.zeros(len(counts), bool)


def _score_increases(segments: Segments, counts: FloatArray) -> FloatArray:
    """Score each segment's first increase by the lesser number of frames before and after it. Other rows have 0."""
    is_counted = ~np.isnan(counts)
    initial = segments.get_first(counts, is_counted)[segments.ids]
    is_higher = (counts > initial) & (initial > 0)
    higher_so_far = pd.Series(is_higher).groupby(segments.ids).cumsum().to_numpy()
    before_count = segments.sum((counts == initial) & (higher_so_far == 0))
    higher_count = segments.sum(is_higher)
    is_lasting = higher_count >= MIN_LASTING_FRACTION * segments.sum(is_counted & (higher_so_far > 0))
    score = np.minimum(before_count, higher_count) * is_lasting
    return np.where(is_higher & (higher_so_far == 1), score[segments.ids], 0)
