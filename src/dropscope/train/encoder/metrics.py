"""Retrieval scores of droplet embeddings, and their leakage of location."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from dropscope.core.types import FloatArray, IntArray
from dropscope.models.card import RetrievalScores
from dropscope.train.classification.metrics import compute_auc

CANDIDATE_COUNT = 128  # as in the tracking paper
NEGATIVES_PER_PAIR = 3


class _Comparisons(NamedTuple):
    """Embedding distances from each earlier crop to later crops, and the rank of its partner."""

    partner_rank: IntArray
    positive: FloatArray
    random_negative: FloatArray
    nearby_negative: FloatArray
    competitor_count: IntArray


def score_features(features: FloatArray, pairs: pd.DataFrame) -> RetrievalScores:
    """Score how well embeddings identify each droplet in the next frame.

    Top-1 and top-5 rank the partner among the droplets of its group that are nearest to the earlier location. AUROC
    separates positive pairs from random negative pairs. Leakage is the AUROC of the spatially nearest negative pairs
    against random ones, so 0.5 means none.

    Parameters
    ----------
    features
        Shape (pairs, 2 frames, dimensions).
    pairs
        Columns `group`, `x`, `y`, `later_x` and `later_y`.
    """
    rng = np.random.default_rng(0)
    groups = [
        _compare_within_group(features[rows], pairs.iloc[rows], rng)
        for rows in pairs.groupby("group").indices.values()
        if len(rows) >= 2
    ]
    pooled = _Comparisons._make(np.concatenate(field, axis=None) for field in zip(*groups, strict=True))
    return {
        "top_1": float(np.mean(pooled.partner_rank < 1)),
        "top_5": float(np.mean(pooled.partner_rank < 5)),
        "auroc": compute_auc(-pooled.positive, -pooled.random_negative),
        "leakage": compute_auc(-pooled.nearby_negative, -pooled.random_negative),
        "rivals": float(pooled.competitor_count.mean()),
    }


def _compare_within_group(features: FloatArray, pairs: pd.DataFrame, rng: np.random.Generator) -> _Comparisons:
    def compute_distances(later_indices: IntArray) -> FloatArray:
        return np.linalg.norm(features[:, 0, None] - features[later_indices, 1], axis=2)

    count = len(pairs)
    partners = np.arange(count)[:, None]
    _, nearest = KDTree(pairs[["later_x", "later_y"]]).query(pairs[["x", "y"]], min(CANDIDATE_COUNT, count))
    # Sort the partner last and drop the last candidate, which is the furthest if the partner is not among them.
    competitors = np.take_along_axis(nearest, np.argsort(nearest == partners, axis=1, kind="stable")[:, :-1], axis=1)
    random_negatives = (partners + rng.integers(1, count, (count, NEGATIVES_PER_PAIR))) % count
    positive = compute_distances(partners)
    competing = compute_distances(competitors)
    return _Comparisons(
        partner_rank=(competing <= positive).sum(axis=1),
        positive=positive,
        random_negative=compute_distances(random_negatives),
        nearby_negative=competing[:, :NEGATIVES_PER_PAIR],
        competitor_count=np.full(count, competitors.shape[1]),
    )
