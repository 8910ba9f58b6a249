"""Link probabilities from a model of independent steps, fitted to the movie by expectation-maximisation.

A link that spans some number of frames has the odds::

    fraction of links with that span * step density * likelihood ratio / (death probability * birth density)

The step density is a scale mixture of Gaussians, with weights for each span. Links of all spans compete at once, so a
missed detection is not mistaken for a long step.
"""

import numpy as np

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.link.adaptive.appearance.attributes import fit_attribute_models
from dropscope.link.adaptive.appearance.likelihood_ratio import AppearanceLikelihoodRatio
from dropscope.link.adaptive.small_steps.motion import RegisteredMovie
from dropscope.link.assignment import MAX_LOG_ODDS
from dropscope.link.cycle_expansion import compute_cycle_marginals
from dropscope.link.objects import MIN_FIT_PROBABILITY, LinkConstraints, Links, Objects

_CANDIDATE_COUNT = 4  # For each source and later frame.
_MAX_SHORT_STEP = 5  # Step scales.
_SIGMAS = np.geomspace(0.3, 77, 17)  # Of the mixture's components, in step scales.
_INITIAL_WEIGHTS = np.minimum(_SIGMAS, _SIGMAS**-3) / np.minimum(_SIGMAS, _SIGMAS**-3).sum()
_PRIOR_LINK_COUNT = 5  # The weight of the prior on each span's mixture.
_BIN_EDGES = np.geomspace(0.05, 500, 400)  # Step lengths in step scales, for which the density is tabulated.
_INITIAL_EVENT_PROBABILITY = 0.02  # Of a birth, a death or a missed detection.
_MIN_EVENT_PROBABILITY = 1e-3
_FIT_ITERATIONS = 3
_MIXTURE_ITERATIONS = 30
_MIN_RELATIVE_LOG_ODDS = -18  # Against the source's best candidate.
_MIN_PROBABILITY = 1e-3


def compute_links(
    objects: Objects,
    movie: RegisteredMovie,
    constraints: LinkConstraints,
    times: FloatArray,
    max_span: int,
    appearance_ratio: AppearanceLikelihoodRatio | None = None,
    flow: FloatArray | None = None,
) -> Links:
    """Compute the plausible links within each series of frame pairs that have small steps.

    Parameters
    ----------
    objects, movie
        The position's objects, and their registered coordinates.
    constraints
        Which links may be made.
    times
        The time of each row, in frame steps.
    max_span
        The maximum duration of a link, in frame steps.
    appearance_ratio
        The evidence of appearance for any two rows.
    flow
        From `RegisteredMovie.estimate_flow`. It is subtracted from the steps to the next frame.
    """
    source, target, span = _propose_links(movie, constraints, times, max_span)
    variance = np.append(0, np.cumsum(movie.step_scale**2))
    source_frame, target_frame = movie.frame_index[source], movie.frame_index[target]
    scale = np.sqrt(variance[target_frame] - variance[source_frame])
    steps = movie.points[target] - movie.points[source]
    if flow is not None:
        steps -= flow[source] * (span == 1)[:, None]
    length = np.linalg.norm(steps / movie.axis_scale, axis=1) / scale
    bins = np.searchsorted(_BIN_EDGES[1:-1], length)
    dimension_count = movie.points.shape[1]
    squared_lengths = _BIN_EDGES[:-1, None] * _BIN_EDGES[1:, None]
    components = np.exp(-squared_lengths / (2 * _SIGMAS**2)) / (2 * np.pi * _SIGMAS**2) ** (dimension_count / 2)

    is_source = constraints.source_allowed & np.append(movie.has_small_steps, False)[movie.frame_index]
    is_target = constraints.target_allowed & np.append(False, movie.has_small_steps)[movie.frame_index]
    weights = np.tile(_INITIAL_WEIGHTS, (max_span, 1)) * _INITIAL_EVENT_PROBABILITY ** np.arange(max_span)[:, None]
    turnover = np.full(len(source), _INITIAL_EVENT_PROBABILITY**2)
    log_offset = -dimension_count * np.log(scale)
    if appearance_ratio is not None:
        log_offset += appearance_ratio(source, target)
    for iteration in range(_FIT_ITERATIONS):
        log_odds = np.log(weights @ components.T + 1e-300)[span - 1, bins] - np.log(turnover) + log_offset
        probability = _compute_probabilities(source, target, log_odds)
        links = Links(source, target, probability)
        histogram = np.bincount((span - 1) * len(components) + bins, probability, max_span * len(components))
        weights = _fit_mixtures(histogram.reshape(max_span, -1), components) / max(is_source.sum(), 1)
        turnover = _estimate_unlinked_fraction(source, probability, is_source, objects.at_border)
        turnover *= _estimate_unlinked_fraction(target, probability, is_target, objects.at_border)
        if not iteration:
            for model in fit_attribute_models(objects, links[probability > MIN_FIT_PROBABILITY]):
                log_offset += model(source, target)
    return links[probability > _MIN_PROBABILITY]


def _propose_links(
    movie: RegisteredMovie, constraints: LinkConstraints, times: FloatArray, max_span: int
) -> tuple[IntArray, IntArray, IntArray]:
    """List the source, target and span of the links to the nearest objects in each later frame.

    A link that skips frames needs an open end, since it would otherwise break two clear links.
    """
    series = np.append(0, np.cumsum(~movie.has_small_steps))[movie.frame_index]

    def find_candidates(rows: IntArray, offset: int) -> tuple[IntArray, IntArray]:
        nearest = movie.find_nearest(rows, offset, _CANDIDATE_COUNT)
        source, target = rows[np.nonzero(nearest >= 0)[0]], nearest[nearest >= 0]
        is_kept = (series[source] == series[target]) & constraints.get_allowed_mask(source, target)
        return source[is_kept], target[is_kept]

    source, target = find_candidates(np.arange(len(times)), 1)
    is_open_source, is_open_target = _find_open_rows(movie, source, target)
    parts = []
    for offset in range(1, max_span + 1):
        if offset > 1:
            earlier = movie.find_nearest(np.flatnonzero(is_open_target), -offset, _CANDIDATE_COUNT)
            is_searched = is_open_source.copy()
            is_searched[earlier[earlier >= 0]] = True
            source, target = find_candidates(np.flatnonzero(is_searched), offset)
            has_open_end = is_open_source[source] | is_open_target[target]
            source, target = source[has_open_end], target[has_open_end]
        span = np.maximum(np.rint(times[target] - times[source]).astype(int), offset)
        parts.append(np.stack([source, target, span])[:, span <= max_span])
    source, target, span = np.ascontiguousarray(np.hstack(parts))
    return source, target, span


def _find_open_rows(movie: RegisteredMovie, source: IntArray, target: IntArray) -> tuple[BoolArray, BoolArray]:
    """Mask the sources and the targets that have no short, uncontested link to the adjacent frame."""
    length = np.linalg.norm(movie.points[target] - movie.points[source], axis=1)
    is_short = length < _MAX_SHORT_STEP * movie.step_scale[movie.frame_index[source]]
    source, target = source[is_short], target[is_short]
    is_uncontested = (np.bincount(source)[source] == 1) & (np.bincount(target)[target] == 1)
    is_open_source, is_open_target = np.ones((2, len(movie.points)), bool)
    is_open_source[source[is_uncontested]] = False
    is_open_target[target[is_uncontested]] = False
    return is_open_source, is_open_target


def _compute_probabilities(source: IntArray, target: IntArray, log_odds: FloatArray) -> FloatArray:
    best = np.zeros(source.max(initial=0) + 1)
    np.maximum.at(best, source, log_odds)
    is_plausible = log_odds > np.maximum(best[source] + _MIN_RELATIVE_LOG_ODDS, np.log(_MIN_PROBABILITY))
    log_odds = log_odds - (best - MAX_LOG_ODDS).clip(0)[source]
    probability = np.zeros(len(source))
    probability[is_plausible] = compute_cycle_marginals(
        source[is_plausible], target[is_plausible], log_odds[is_plausible]
    )
    return probability


def _fit_mixtures(histograms: FloatArray, components: FloatArray) -> FloatArray:
    """Fit the expected number of links in each component, for each span. The first span is the others' prior."""
    counts = np.zeros((len(histograms), len(_SIGMAS)))
    prior = _INITIAL_WEIGHTS
    for index, histogram in enumerate(histograms):
        weights = prior
        for _ in range(_MIXTURE_ITERATIONS):
            weights = weights * (histogram / (components @ weights + 1e-300) @ components) + _PRIOR_LINK_COUNT * prior
            weights /= weights.sum()
        counts[index] = weights * (histogram.sum() + 1)
        if not index:
            prior = (weights + _INITIAL_WEIGHTS) / 2
    return counts


def _estimate_unlinked_fraction(
    rows: IntArray, probability: FloatArray, is_counted: BoolArray, at_border: BoolArray
) -> FloatArray:
    """Estimate the probability that each of `rows` has no link. It is higher at the border, which objects cross."""
    linked_count = np.bincount(at_border[rows], probability * is_counted[rows], 2)
    fraction = 1 - linked_count / (np.bincount(at_border, is_counted, 2) + 1)
    return fraction.clip(min=_MIN_EVENT_PROBABILITY)[at_border[rows].astype(int)]
