"""Pooling of label-free counts along tracks.

A track is divided into runs of constant count, by the Viterbi algorithm with a penalty on each change. The frames of a
run show the same cells behind the same beads, so their errors are correlated. Their log probabilities are therefore
averaged and not summed.
"""

import numpy as np
import pandas as pd
from scipy.special import softmax

from dropscope.core.types import FloatArray, IntArray
from dropscope.counting.counts import MAX_CELL_COUNT, get_count_classes
from dropscope.models.classification import choose_classes
from dropscope.tracks.segments import label_segments
from dropscope.tracks.validity import get_flag

MIN_PROBABILITY = 1e-6
BORDER_WEIGHT = 0.01
"""Relative weight of a frame in which the image's border cuts the droplet, and may hide a cell."""
MAX_FRAME_EVIDENCE_NATS = 4.5
DIVISION_PENALTY_NATS = 4.0
"""For an increase in an occupied droplet. One confident frame at the end of a track suffices."""
CHANGE_PENALTY_NATS = 7.0
"""For any other change, which is more often a hidden cell. It takes two confident frames."""


def pool_counts(table: pd.DataFrame, min_link_probability: float, min_confidence: float = 0.75) -> pd.DataFrame:
    """Replace `cells` and `confidence` by one value per run of constant count.

    A frame on which the model abstained gets no count. The `p_` columns keep each frame's own values.

    Parameters
    ----------
    table
        Linked droplets with the columns of `count_label_free`. A table without `cells` is returned unchanged.
    min_link_probability
        Counts are not pooled across a less probable link.
    min_confidence
        Below this pooled probability `cells` is empty.
    """
    if "cells" not in table:
        return table
    known_classes = {*get_count_classes(MAX_CELL_COUNT), *get_count_classes(1)}
    class_count = sum(f"p_{name}" in table for name in known_classes)
    columns = [f"p_{name}" for name in get_count_classes(class_count - 1)]
    log_probabilities = np.log(table[columns].astype(float).clip(lower=MIN_PROBABILITY))

    is_counted = log_probabilities.p_empty.notna().to_numpy()
    segments = np.asarray(label_segments(table, min_link_probability))
    rows = np.lexsort((table.frame, segments))
    rows = rows[is_counted[rows]]
    weights = np.where(get_flag(table, "at_border"), BORDER_WEIGHT, 1)[rows, None]
    values = log_probabilities.to_numpy()[rows]
    evidence = np.maximum(values - values.max(axis=1, keepdims=True), -MAX_FRAME_EVIDENCE_NATS)
    states = _decode_counts(segments[rows], weights * evidence)
    is_run_start = (np.diff(segments[rows], prepend=-1) != 0) | (np.diff(states, prepend=-1) != 0)
    starts = np.flatnonzero(is_run_start)
    means = np.add.reduceat(weights * values, starts) / np.add.reduceat(weights, starts)
    pooled = np.full((len(table), class_count), np.nan)
    pooled[rows] = softmax(means, axis=1)[np.cumsum(is_run_start) - 1]
    class_indices, confidence = choose_classes(pooled, [1.0] * class_count)
    cells = pd.Series(class_indices, table.index, "Int64").where(confidence >= min_confidence)
    return table.assign(cells=cells, confidence=confidence)


def _decode_counts(segments: IntArray, evidence: FloatArray) -> IntArray:
    """Find each segment's most probable sequence of counts. Rows are sorted by segment and then by frame."""
    before, after = np.indices((evidence.shape[1],) * 2)
    penalty = np.where((after > before) & (before > 0), DIVISION_PENALTY_NATS, CHANGE_PENALTY_NATS * (before != after))
    rank = np.arange(len(segments)) - np.searchsorted(segments, segments)
    rows_by_rank = np.split(np.argsort(rank, kind="stable"), np.cumsum(np.bincount(rank))[:-1])
    scores = evidence.copy()
    for rows in rows_by_rank[1:]:
        scores[rows] += (scores[rows - 1, :, None] - penalty).max(axis=1)
    states = scores.argmax(axis=1)
    for rows in reversed(rows_by_rank[1:]):
        states[rows - 1] = (scores[rows - 1] - penalty.T[states[rows]]).argmax(axis=1)
    return states
