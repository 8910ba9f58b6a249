"""The tests that decide which frame pairs the closed-form model solves. All others are left to the networks."""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.link.adaptive.appearance.normalisation import normalise_features
from dropscope.link.adaptive.appearance.spatial_bias import remove_spatial_bias
from dropscope.link.adaptive.frame import Frame
from dropscope.link.adaptive.small_steps.appearance import (
    find_confirmed_pairs,
    find_swapped_pairs,
    fit_appearance_ratio,
)
from dropscope.link.adaptive.small_steps.model import compute_links
from dropscope.link.adaptive.small_steps.motion import RegisteredMovie
from dropscope.link.objects import CERTAIN_PROBABILITY, LINKED_PROBABILITY, LinkConstraints, Links, Objects

logger = logging.getLogger(__name__)

_MIN_PAIR_COUNT = 10  # With small steps. Fewer do not determine the model's tails and rates.
_MAX_FRAME_SIZE = 500  # Of the median frame. Larger pairs seldom pass the tests, and cost the networks less per object.
_MIN_MODELLED_SPAN = 3  # Missed detections are modelled even if `max_gap` forbids links across them.
_MAX_STEP = 0.35  # Spacings. A longer step does not count as explained.
_MIN_EXPLAINED_FRACTION = 0.7
_TOLERATED_COUNT = 2  # Of unexplained objects in a pair, plus the next fraction of its size.
_TOLERATED_FRACTION = 0.005
_MAX_STEP_CORRELATION = 0.2  # Between neighbours. With more, there is a local flow.
_SUFFICIENT_SOLVED_FRACTION = 0.95  # Of the pairs. The networks solve the rest sooner than appearance is fitted.
_APPEARANCE_SAMPLE_SIZE = 100
_MAX_Z_SCORE = 2.5
_MAX_MEDIAN_Z_SCORE = 0.8  # Over the pairs. Weak features reveal a shuffle only if it recurs.


class SolvedPairs(NamedTuple):
    """The frame pairs that need no network."""

    mask: BoolArray
    """For each frame but the last, whether its pair with the next one is solved."""
    links: Links
    """The candidate links that span only solved pairs."""

    def contains(self, objects: Objects, links: Links) -> BoolArray:
        """Test which links span only solved pairs.

        Parameters
        ----------
        objects, links
            The position's objects, and links between them.
        """
        series = np.append(0, np.cumsum(~self.mask)).repeat(np.diff(objects.starts))
        return np.asarray(series[links.source] == series[links.target])

    def drop_unsolved_links(self, objects: Objects) -> SolvedPairs:
        """Copy without the links that span an unsolved pair.

        Parameters
        ----------
        objects
            The position's objects.
        """
        return SolvedPairs(self.mask, self.links[self.contains(objects, self.links)])


def link_small_steps(objects: Objects, constraints: LinkConstraints, max_gap: int, frame_step: int) -> SolvedPairs:
    """Link the frame pairs in which small steps explain nearly every object, or appearance confirms them.

    Parameters
    ----------
    objects, constraints
        The position's objects, and which links may be made.
    max_gap, frame_step
        As in `AdaptiveLinker.link`.
    """
    unsolved = SolvedPairs(np.zeros(len(objects.starts) - 2, bool), Links.join([]))
    if len(unsolved.mask) < _MIN_PAIR_COUNT or np.median(np.diff(objects.starts)) > _MAX_FRAME_SIZE:
        return unsolved
    features = normalise_features(objects)
    times = objects.frame_numbers / frame_step
    compute = partial(
        compute_links, objects, constraints=constraints, times=times, max_span=max(max_gap + 1, _MIN_MODELLED_SPAN)
    )
    mask, links = _solve_by_position(objects, features, constraints, compute) or unsolved
    if features.size and mask.mean() < _SUFFICIENT_SOLVED_FRACTION:
        confirmed = _solve_with_appearance(objects, features, constraints, compute) or unsolved
        if confirmed.mask.sum() > mask.sum():
            mask, links = confirmed
    logger.debug("Small steps explain %d of %d frame pairs", mask.sum(), len(mask))
    frame_index = np.repeat(np.arange(len(mask) + 1), np.diff(objects.starts))
    span = np.maximum(
        np.rint(times[links.target] - times[links.source]), frame_index[links.target] - frame_index[links.source]
    )
    return SolvedPairs(mask, links[span <= max_gap + 1]).drop_unsolved_links(objects)


def _solve_by_position(
    objects: Objects, features: FloatArray, constraints: LinkConstraints, compute: Callable[..., Links]
) -> SolvedPairs | None:
    movie = RegisteredMovie(objects)
    if movie.has_small_steps.sum() < _MIN_PAIR_COUNT:
        return None
    links = compute(movie)
    linked = links[links.probability > LINKED_PROBABILITY]
    adjacent = linked[movie.frame_index[linked.target] == movie.frame_index[linked.source] + 1]
    # Appearance or a local flow can decide what position leaves in doubt.
    has_other_evidence = bool(features.size or np.isfinite(objects.cell_features).any())
    has_other_evidence = has_other_evidence or _compute_step_correlation(movie, adjacent) > _MAX_STEP_CORRELATION
    mask = movie.has_small_steps & _find_explained_pairs(movie, constraints, links, has_other_evidence)
    if features.size and mask.any():
        z_scores = _compute_mismatch_z_scores(objects, features, adjacent, np.flatnonzero(mask))
        mask[mask] = (z_scores < _MAX_Z_SCORE) & (np.median(z_scores) < _MAX_MEDIAN_Z_SCORE)
        if mask.any() and (ratio := fit_appearance_ratio(objects, features, links)) is not None:
            mask &= ~find_swapped_pairs(objects, adjacent, ratio)
    return SolvedPairs(mask, links)


def _solve_with_appearance(
    objects: Objects, features: FloatArray, constraints: LinkConstraints, compute: Callable[..., Links]
) -> SolvedPairs | None:
    movie = RegisteredMovie(objects, is_confirmable=True)
    if movie.has_small_steps.sum() < _MIN_PAIR_COUNT:
        return None
    features = remove_spatial_bias(features, [Frame(rows, movie.points[rows, :2]) for rows in objects.frames])
    if not features.size:
        return None
    links = compute(movie)
    if (ratio := fit_appearance_ratio(objects, features, links)) is None:
        return None
    links = compute(movie, appearance_ratio=ratio, flow=movie.estimate_flow(links))
    return SolvedPairs(movie.has_small_steps & find_confirmed_pairs(objects, constraints, links, ratio), links)


def _find_explained_pairs(
    movie: RegisteredMovie, constraints: LinkConstraints, links: Links, is_strict: bool
) -> BoolArray:
    """Mask the pairs that do not have both sources and targets left over, which a longer step might join."""

    def count_by_frame(is_counted: BoolArray) -> FloatArray:
        return np.bincount(movie.frame_index, is_counted)

    def count_unexplained(rows: IntArray, is_allowed: BoolArray) -> FloatArray:
        return count_by_frame(is_allowed & (np.bincount(rows, short.probability, len(is_allowed)) < min_probability))

    span = movie.frame_index[links.target] - movie.frame_index[links.source]
    length = np.linalg.norm(movie.points[links.target] - movie.points[links.source], axis=1)
    is_short = length < _MAX_STEP * np.sqrt(span)
    min_probability = CERTAIN_PROBABILITY if is_strict else LINKED_PROBABILITY
    short = links[is_short & (links.probability > CERTAIN_PROBABILITY)] if is_strict else links[is_short]
    end_count = count_unexplained(short.source, constraints.source_allowed)[:-1]
    start_count = count_unexplained(short.target, constraints.target_allowed)[1:]
    size = np.maximum(movie.sizes[:-1], movie.sizes[1:])
    tolerated_count = 0 if is_strict else _TOLERATED_COUNT + _TOLERATED_FRACTION * size
    leftover_count = np.minimum(end_count, start_count)
    is_explained = leftover_count <= np.minimum(tolerated_count, (1 - _MIN_EXPLAINED_FRACTION) * size)
    if is_strict:  # Two sources that compete for one target leave no target over.
        is_doubtful = (links.probability > 1 - CERTAIN_PROBABILITY) & (links.probability < CERTAIN_PROBABILITY)
        is_explained[movie.frame_index[links.source[is_doubtful]]] = False
    return np.asarray(is_explained)


def _compute_step_correlation(movie: RegisteredMovie, links: Links) -> float:
    """Compute the mean cosine between the steps of nearest neighbours."""
    steps = movie.compute_steps(links)
    directions = steps / (np.linalg.norm(steps, axis=1, keepdims=True) + 1e-12)
    rows = links.source[movie.neighbour[links.source] >= 0]
    return float((directions[rows] * directions[movie.neighbour[rows]]).sum() / max(len(rows), 1))


def _compute_mismatch_z_scores(objects: Objects, features: FloatArray, links: Links, pairs: IntArray) -> FloatArray:
    """Test each pair for objects that changed places, as in a shuffle or a slip by one lattice vector.

    If a link is correct, the most similar other object is as likely to be in the source's frame as in the target's.
    If it is wrong, the true partner is among the others in the target's frame. This is a sign test of that difference.
    """
    links = links[np.argsort(links.source)]
    bounds = np.searchsorted(links.source, objects.starts)
    frames = objects.frames

    def find_nearest_distance(sources: IntArray, frame: slice, excluded: IntArray) -> FloatArray:
        distances = cdist(features[sources], features[frame], "sqeuclidean")
        distances[np.arange(len(sources)), excluded - frame.start] = np.inf
        return np.asarray(distances.min(axis=1))

    z_scores = np.zeros(len(pairs))
    for index, pair in enumerate(pairs):
        start, stop = bounds[pair : pair + 2]
        sample = links[np.arange(start, stop, 1 + (stop - start) // _APPEARANCE_SAMPLE_SIZE)]
        own = find_nearest_distance(sample.source, frames[pair], sample.source)
        other = find_nearest_distance(sample.source, frames[pair + 1], sample.target)
        z_scores[index] = ((other < own).sum() - (other > own).sum()) / np.sqrt(max(len(sample), 1))
    return z_scores
