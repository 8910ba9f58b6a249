"""A closed-form model of missed detections, fitted to the movie, that bounds the networks' probabilities.

The networks expect nearly every object to have a recognisable partner. Where many have none, they pair the unmatched
objects over long distances, and distrust a clear link that spans a gap. This model gives a link the odds::

    residual density * likelihood ratio * survival odds / birth density

The residual is the target's distance from the position that the source's neighbours predict. Its distribution, the
survival odds and the birth density are all measured on the movie. The model is used in two ways:

- As an upper bound on links that rest on appearance. Unmatched objects are not a random sample, so for this bound every
  target counts as a possible birth. It applies to outliers of the flow, and to all links if there are more outliers
  than chance allows.
- As a lower bound on links that follow a precise flow.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import expit

from dropscope.core.types import BoolArray, FloatArray
from dropscope.link.adaptive.frame_pair import BELIEF_PROPAGATION_SWEEPS, FramePairSolver
from dropscope.link.adaptive.motion.state import MIN_RESIDUAL_SCALE, compute_log_length
from dropscope.link.assignment import compute_marginals, normalise_marginals
from dropscope.link.objects import CONFIDENT_PROBABILITY, Links

# A link's *deviation* is the log of its residual over the typical residual of its neighbourhood.
_DEVIATION_RANGE = (-6, 9)
_BIN_WIDTH = 0.25
_KERNEL_SIGMA = 1.2  # Bins.
_PSEUDOCOUNT = 0.01
_FIT_ITERATIONS = 3
_OUTLIER_DEVIATIONS = (1, 2)  # The upper bound takes effect gradually over this range.
_EVIDENCE_CAP_SLOPE = 6  # Nats per unit of deviation, by which the cap on evidence rises below that range's end.
_MAX_EVIDENCE_DISCOUNT = 4  # Nats, like the next.
_MIN_EVIDENCE = -1.5

_REFERENCE_QUANTILE = 0.75  # Of the evidence. Links above it are taken as correct wherever they lead.
_MIN_REFERENCE_COUNT = 50
_TAIL_FRACTION = 0.01
_EXCESS_Z_SCORES = (0.5, 3)  # The upper bound extends to all links gradually over this range.

_MAX_CLEAR_SCALE = 0.15  # Spacings.
_MAX_CLEAR_DEVIATION = 1.5
_MIN_CLEAR_RELIABILITY = 0.93
_MAX_CLEAR_COMPETITION = 0.5  # The summed probability of an object's other candidates.


class _LinkTerms(NamedTuple):
    """The model's inputs, with one value per candidate."""

    probability: FloatArray
    evidence: FloatArray
    log_residual: FloatArray
    deviation: FloatArray
    log_target_count: FloatArray
    log_survival_odds: FloatArray
    log_birth_density: FloatArray
    is_free: BoolArray
    rests_on_appearance: BoolArray
    is_clear: BoolArray


def bound_probabilities(solvers: Sequence[FramePairSolver]) -> Links:
    """Collect the links of frame pairs, with their probabilities bounded by the model.

    Parameters
    ----------
    solvers
        Converged frame pairs that skip equally many frames. They share one distribution of residuals.
    """
    unchanged = [solver.links for solver in solvers if solver.uses_fallback_model]
    solvers = [solver for solver in solvers if not solver.uses_fallback_model and len(solver.candidates)]
    if not solvers:
        return Links.join(unchanged)
    terms = _LinkTerms(*map(np.concatenate, zip(*map(_compute_link_terms, solvers), strict=True)))
    # Evidence beyond the log of the target count is extrapolated, so an outlier's is discounted.
    evidence_cap = terms.log_target_count + _EVIDENCE_CAP_SLOPE * (_OUTLIER_DEVIATIONS[1] - terms.deviation).clip(0)
    evidence = terms.evidence - (terms.evidence - evidence_cap).clip(0, _MAX_EVIDENCE_DISCOUNT)
    # A poor outline spoils radius and appearance together, so their evidence against a link is not independent.
    log_odds_offset = evidence.clip(min=_MIN_EVIDENCE) + terms.log_survival_odds
    bound_weight = np.maximum(
        np.interp(terms.deviation, _OUTLIER_DEVIATIONS, (0, 1)),
        np.interp(_compute_outlier_excess(terms), _EXCESS_Z_SCORES, (0, 1)),
    )
    bound_weight *= terms.rests_on_appearance & terms.is_free

    probability = terms.probability
    for _ in range(_FIT_ITERATIONS):
        log_odds = _estimate_log_density(terms, probability) + log_odds_offset
        probability = terms.probability - bound_weight * (terms.probability - expit(log_odds)).clip(0)

    links = Links.join([solver.links for solver in solvers])
    log_odds = (log_odds - terms.log_birth_density)[terms.is_free]
    lower_bound = compute_marginals(links.source, links.target, log_odds, BELIEF_PROPAGATION_SWEEPS)
    probability = probability[terms.is_free]
    is_clear = terms.is_clear[terms.is_free]
    for nodes in links.source, links.target:
        is_clear &= np.bincount(nodes, probability)[nodes] - probability < _MAX_CLEAR_COMPETITION
    probability = np.maximum(probability, lower_bound * is_clear)
    probability = normalise_marginals(links.source, links.target, probability)
    return Links.join([*unchanged, Links(links.source, links.target, probability)])


def _compute_link_terms(solver: FramePairSolver) -> _LinkTerms:
    before, after, forward, candidates = solver.before, solver.after, solver.forward, solver.candidates
    source, probability, is_free = candidates.source, candidates.probability.astype(float), solver.free_mask
    forward.fit_flow(np.arange(len(before)))
    log_residual = compute_log_length(after.xy[candidates.target] - (before.xy + forward.local_flow)[source])
    scale = (forward.residual_scale - MIN_RESIDUAL_SCALE)[source]
    deviation = log_residual - np.log(scale)

    link_count = probability[is_free].sum()
    death_count = max(len(before) - probability.sum(), 0) + 1
    birth_count = max(len(after) - probability.sum(), 0) + 1

    # A region's reliability is the probability of its links, each weighted by that probability.
    moments = np.column_stack([np.bincount(source, probability**power, len(before)) for power in (1, 2)])
    first_moment, second_moment = before.average_over_neighbourhood(moments)[source].T
    is_clear = (scale < _MAX_CLEAR_SCALE) & (deviation < _MAX_CLEAR_DEVIATION)
    is_clear &= second_moment > _MIN_CLEAR_RELIABILITY * first_moment
    return _LinkTerms(
        probability=probability,
        evidence=candidates.evidence,
        log_residual=log_residual,
        deviation=deviation,
        log_target_count=np.full(len(source), np.log(len(after))),
        log_survival_odds=np.full(len(source), np.log((link_count + 1) / death_count)),
        log_birth_density=np.full(len(source), np.log(birth_count / len(after))),
        is_free=is_free,
        rests_on_appearance=np.full(len(source), solver.has_informative_appearance),
        is_clear=is_clear & (solver.has_informative_appearance or solver.spans_gap),
    )


def _estimate_log_density(terms: _LinkTerms, probability: FloatArray) -> FloatArray:
    """Estimate the log density of correct links at each candidate's residual, per square spacing, leaving it out."""
    bins = np.rint((terms.deviation.clip(*_DEVIATION_RANGE) - _DEVIATION_RANGE[0]) / _BIN_WIDTH).astype(int)
    histogram = np.bincount(bins, probability, round(np.ptp(_DEVIATION_RANGE) / _BIN_WIDTH) + 1)
    counts = ndimage.gaussian_filter1d(histogram, _KERNEL_SIGMA, mode="constant")[bins]
    counts -= probability / (np.sqrt(2 * np.pi) * _KERNEL_SIGMA)
    frequency = (counts.clip(0) + _PSEUDOCOUNT) / (probability.sum() + 1)
    return np.log(frequency / (2 * np.pi * _BIN_WIDTH)) - 2 * terms.log_residual  # A bin is a ring.


def _compute_outlier_excess(terms: _LinkTerms) -> float:
    """Test whether confident links deviate from the flow more often than those with the most evidence, as a z-score.

    The evidence of a correct link is independent of its residual, so an excess consists of chance matches.
    """
    is_confident = terms.rests_on_appearance & terms.is_free & (terms.probability > CONFIDENT_PROBABILITY)
    evidence, deviation = terms.evidence[is_confident], terms.deviation[is_confident]
    if len(evidence) * (1 - _REFERENCE_QUANTILE) < _MIN_REFERENCE_COUNT:
        return 0.0
    is_reference = evidence >= np.quantile(evidence, _REFERENCE_QUANTILE)
    is_outlier = deviation > np.quantile(deviation, 1 - _TAIL_FRACTION)
    stated_errors = (1 - terms.probability[is_confident][is_outlier]).sum()
    fraction = is_reference.mean()
    expected = fraction * (is_outlier.sum() - stated_errors)
    return float((expected - (is_outlier & is_reference).sum()) / np.sqrt(expected * (1 - fraction) + 1))
