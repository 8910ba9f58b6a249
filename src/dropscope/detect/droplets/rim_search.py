"""Two-pass droplet search with known detection parameters.

The first pass accepts the confident droplets. They cover most of the weak candidates, which then need no fit, and they
show which rays of the remaining candidates are occluded. The second pass fits those remaining candidates.
"""

import numpy as np

from dropscope.core.parallel import map_in_threads
from dropscope.core.types import FloatArray, RecordArray
from dropscope.detect.droplets.neighbours import (
    compute_excess_overlap,
    compute_ray_clearance,
    is_covered,
    suppress_non_maxima,
)
from dropscope.detect.droplets.parameters import RimParameters
from dropscope.detect.droplets.profiles import Template
from dropscope.detect.droplets.scoring import (
    COARSE_RAY_COUNT,
    COARSE_STEP,
    MAX_RADIUS_CHANGE_STEPS,
    apply_fine_fit,
    filter_atypical_circles,
    score_circles,
)
from dropscope.detect.droplets.votes import STRONG_VOTE_FRACTION, find_candidates
from dropscope.imaging.pyramid import Pyramid

CANDIDATE_SCORE = 0.38
DROPLET_SCORE = 0.48
CONFIDENT_SCORE = 0.62
MAX_RELATIVE_RADIUS = 20
INNER_EDGE_RELATIVE_RADIUS = 0.55
"""The search extends down to this fraction of the typical radius, since a thick rim's inner edge votes too."""
MIN_REFERENCE_COUNT = 10
"""With this many confident droplets, a frame sets its own typical contrast."""
MIN_RELATIVE_EDGE_STRENGTH = 0.1
"""Weaker candidates are noise in droplet-free oil, and are not fitted."""
CONVERGED_QUALITY = 0.7
RETRY_QUALITY = 0.6
RETRY_RADIUS_RATIO = 1.4
OCCLUDED_STEPS = (1 / 9, COARSE_STEP, COARSE_STEP)
GIANT_STEPS = (1 / 20, 1 / 20, 1 / 36, 1 / 36)
GIANT_RADIUS_RATIOS = (0.8, 0.9, 1.0, 1.1)
BATCH_SIZE = 1024
"""This many adjacent candidates keep their pixels in the processor's cache between fits."""


def find_round_droplets(pyramid: Pyramid, parameters: RimParameters) -> RecordArray:
    """Find the droplets in an image, as `CIRCLE_DTYPE` records.

    Parameters
    ----------
    pyramid
        The image, log-transformed if `parameters` says so.
    parameters
        The typical droplet.
    """
    min_radius = min(parameters.min_radius, INNER_EDGE_RELATIVE_RADIUS * parameters.radius)
    candidates = find_candidates(pyramid, min_radius, MAX_RELATIVE_RADIUS * parameters.radius)
    strong_candidates = candidates[candidates["vote_fraction"] >= STRONG_VOTE_FRACTION]
    confident = fit_candidates(pyramid, strong_candidates, parameters.coarse_template)
    confident = confident[confident["score"] >= CONFIDENT_SCORE]
    if len(confident) >= MIN_REFERENCE_COUNT:
        # The contrast changes between frames, as lamps drift and dyes bleach.
        parameters = parameters.model_copy(update={"contrast": np.median(confident["contrast"])})
        min_edge_strength = MIN_RELATIVE_EDGE_STRENGTH * np.median(confident["edge_strength"])
        candidates = candidates[candidates["edge_strength"] > min_edge_strength]
    confident = suppress_non_maxima(filter_atypical_circles(confident, parameters, CONFIDENT_SCORE), parameters.radius)

    candidates = candidates[~is_covered(candidates, confident, 0.75 * min_radius)]
    uncertain = np.concatenate(
        [
            fit_candidates(pyramid, candidates, parameters.coarse_template),
            _fit_occluded_candidates(pyramid, candidates, confident, parameters),
            _fit_giant_candidates(pyramid, candidates, parameters),
        ]
    )
    uncertain = filter_atypical_circles(uncertain, parameters, CANDIDATE_SCORE)
    circles = suppress_non_maxima(np.concatenate([confident, uncertain]), parameters.radius)
    apply_fine_fit(pyramid, circles, parameters)
    thresholds = _compute_score_thresholds(circles, parameters)
    return circles[(circles["score"] >= thresholds) & (circles["radius"] >= 0.75 * min_radius)]


def fit_candidates(pyramid: Pyramid, candidates: RecordArray, template: Template) -> RecordArray:
    """Fit and score candidates, iterating once more on those that have not converged.

    Parameters
    ----------
    pyramid
        The image.
    candidates
        `CIRCLE_DTYPE` records from `votes.find_candidates`.
    template
        The typical profile at `COARSE_STEP`.

    Returns
    -------
    RecordArray
        Up to two circles per candidate. They may overlap.
    """

    def fit_batch(batch: RecordArray) -> RecordArray:
        circles = score_circles(pyramid, batch, template)
        quality = circles["agreement"] * circles["template_similarity"]
        radius_change = np.abs(circles["radius"] / batch["radius"] - 1)
        has_converged = (quality > CONVERGED_QUALITY) & (radius_change < MAX_RADIUS_CHANGE_STEPS * COARSE_STEP)
        # The votes of a shaded droplet locate its centre, but may underestimate its radius.
        poor_fits = batch[quality < RETRY_QUALITY]
        enlarged = score_circles(pyramid, _with_radius(poor_fits, RETRY_RADIUS_RATIO * poor_fits["radius"]), template)
        pending = np.concatenate([circles[~has_converged], enlarged])
        pending = pending[pending["score"] >= 0.9 * CANDIDATE_SCORE]
        return np.concatenate([circles[has_converged], score_circles(pyramid, pending, template)])

    batches = np.array_split(candidates, len(candidates) // BATCH_SIZE + 1)
    return np.concatenate(list(map_in_threads(fit_batch, batches)))


def _fit_occluded_candidates(
    pyramid: Pyramid, candidates: RecordArray, confident: RecordArray, parameters: RimParameters
) -> RecordArray:
    """Fit candidates as droplets of the typical radius, whose rims may vanish where they touch `confident` droplets."""
    has_typical_size = np.abs(candidates["radius"] / parameters.radius - 0.95) < 0.45
    circles = _with_radius(candidates[has_typical_size], parameters.radius)
    neighbours = confident[is_covered(confident, circles, 1.8 * parameters.radius)]
    for step in OCCLUDED_STEPS:
        clearance = compute_ray_clearance(circles, COARSE_RAY_COUNT, 0.15 * parameters.radius, neighbours)
        circles = score_circles(pyramid, circles, parameters.coarse_template, step, 0.1 + 0.9 * clearance**2)
        circles = circles[circles["score"] >= 0.7 * CANDIDATE_SCORE]
    return circles


def _fit_giant_candidates(pyramid: Pyramid, candidates: RecordArray, parameters: RimParameters) -> RecordArray:
    """Fit giants from several radii with finer steps, since the coarse step does not resolve their thin rims."""
    giants = candidates[candidates["radius"] > parameters.giant_radius]
    circles = np.concatenate([_with_radius(giants, ratio * giants["radius"]) for ratio in GIANT_RADIUS_RATIOS])
    for step in GIANT_STEPS:
        circles = score_circles(pyramid, circles, parameters.coarse_template, step)
        circles = circles[circles["score"] >= 0.9 * CANDIDATE_SCORE]
    circles["score"] = np.maximum(circles["score"], circles["agreement"])
    return circles


def _compute_score_thresholds(circles: RecordArray, parameters: RimParameters) -> FloatArray:
    # Where the droplets score low, so do the gaps between them.
    low_score_allowance = np.clip(0.7 - parameters.median_score, 0, 0.08)
    # A circle that overlaps several neighbours is likely to lie in a second layer.
    overlap_penalty = 0.4 * (compute_excess_overlap(circles) - 0.15).clip(0, 0.4)
    return DROPLET_SCORE - low_score_allowance + overlap_penalty


def _with_radius(circles: RecordArray, radius: FloatArray | float) -> RecordArray:
    circles = circles.copy()
    circles["radius"] = radius
    return circles
