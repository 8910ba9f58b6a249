"""Appearance in the closed-form model: one likelihood ratio for the whole movie, and the pairs that it confirms."""

from itertools import pairwise

import numpy as np

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.link.adaptive.appearance.likelihood_ratio import AppearanceLikelihoodRatio
from dropscope.link.adaptive.appearance.model import fit_embeddings, select_training_links
from dropscope.link.objects import CERTAIN_PROBABILITY, LinkConstraints, Links, Objects

_MIN_EXPECTED_EVIDENCE_NATS = 3
_MAX_UNCONFIRMED_FRACTION = 0.15
_MAX_ALTERNATIVE_EVIDENCE_NATS = 2


def fit_appearance_ratio(objects: Objects, features: FloatArray, links: Links) -> AppearanceLikelihoodRatio | None:
    """Fit the likelihood ratio of any two rows, or return None if appearance identifies too few objects.

    Parameters
    ----------
    objects, features
        The position's objects, and their normalised features.
    links
        The candidates that position alone gives.
    """
    # Averages along these tracks would confirm a swap that the next frame pair reverses.
    embeddings = fit_embeddings(features, select_training_links(links, features, objects.at_border))
    ratio = AppearanceLikelihoodRatio(embeddings, embeddings, objects.at_border, objects.at_border, links)
    return ratio if ratio.expected_evidence > _MIN_EXPECTED_EVIDENCE_NATS else None


def find_swapped_pairs(objects: Objects, links: Links, ratio: AppearanceLikelihoodRatio) -> BoolArray:
    """Mask the frame pairs in which appearance contradicts two links, and matches the source of one to the other's end.

    Parameters
    ----------
    objects, ratio
        As in `find_confirmed_pairs`.
    links
        The probable links between consecutive frames.
    """
    contradicted = links[ratio(links.source, links.target) < 0]
    contradicted = contradicted[np.argsort(contradicted.source)]
    bounds = np.searchsorted(contradicted.source, objects.starts[:-1])
    is_swapped = np.zeros(len(bounds) - 1, bool)
    for pair in np.flatnonzero(np.diff(bounds) > 1):
        group = contradicted[np.arange(*bounds[pair : pair + 2])]
        is_swapped[pair] = bool(_find_similar_rows(ratio, group.source, group.target))
    return is_swapped


def find_confirmed_pairs(
    objects: Objects, constraints: LinkConstraints, links: Links, ratio: AppearanceLikelihoodRatio
) -> BoolArray:
    """Mask the frame pairs in which appearance confirms most links, and suggests no other among the remaining objects.

    The model has no long steps, so it would miss a jump, and would link the wrong objects after a swap or a slip.

    Parameters
    ----------
    objects, constraints
        The position's objects, and which links may be made.
    links
        The model's candidates.
    ratio
        From `fit_appearance_ratio`.
    """
    certain = links[links.probability > CERTAIN_PROBABILITY]
    confirmed = certain[ratio(certain.source, certain.target) > 0]
    is_open_source = constraints.source_allowed & ~objects.at_border
    is_open_source[confirmed.source] = False
    is_open_target = constraints.target_allowed & ~objects.at_border
    is_open_target[confirmed.target] = False
    rows = np.arange(len(objects.xy))
    open_links = links[is_open_source[links.source]]
    candidate_keys = set(zip(open_links.source.tolist(), open_links.target.tolist(), strict=True))

    def is_confirmed(before: slice, after: slice) -> bool:
        sources, targets = rows[before][is_open_source[before]], rows[after][is_open_target[after]]
        max_count = _MAX_UNCONFIRMED_FRACTION * min(len(rows[before]), len(rows[after]))
        return (
            min(len(sources), len(targets)) <= max_count
            and _find_similar_rows(ratio, sources, targets) <= candidate_keys
        )

    return np.array([is_confirmed(*pair) for pair in pairwise(objects.frames)])


def _find_similar_rows(ratio: AppearanceLikelihoodRatio, sources: IntArray, targets: IntArray) -> set[tuple[int, int]]:
    """Find every (source, target) whose evidence exceeds `_MAX_ALTERNATIVE_EVIDENCE_NATS`."""
    source, target = np.repeat(sources, len(targets)), np.tile(targets, len(sources))
    is_similar = ratio(source, target) > _MAX_ALTERNATIVE_EVIDENCE_NATS
    return set(zip(source[is_similar].tolist(), target[is_similar].tolist(), strict=True))
