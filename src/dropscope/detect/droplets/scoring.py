"""Refinement and scoring of candidate circles.

Scores range up to 1. Noise and the gaps between droplets reach about 0.45, and a distinct droplet 0.8.
"""

import numpy as np

from dropscope.core.types import FloatArray, RecordArray
from dropscope.detect.droplets.neighbours import compute_ray_clearance
from dropscope.detect.droplets.parameters import RimParameters
from dropscope.detect.droplets.profiles import Template, compute_rim_contrast, compute_rim_sharpness, match_template
from dropscope.detect.droplets.rims import RimFit, fit_rims
from dropscope.imaging.pyramid import Pyramid

COARSE_STEP = 1 / 14
"""Sample spacing of the search, in radii."""
COARSE_RAY_COUNT = 32
FINE_RAY_COUNT = 64
COARSE_TOLERANCE_STEPS = 1.4
FINE_TOLERANCE_RADII = 0.05
MIN_RIM_SHARPNESS = 1.8
"""A softer profile is penalised as a blob."""
OCCLUDED_RAY_AGREEMENT = 0.5
"""A ray that is occluded or leaves the image is no evidence for or against a rim."""
MAX_RADIUS_CHANGE_STEPS = 2
"""After a larger correction, the scored samples were not centred on the rim."""
GIANT_SCALE_RATIO = 1.5
"""Beyond this multiple of the typical radius, a droplet's rim is treated at the droplet's own scale."""


def refine_circles(
    pyramid: Pyramid,
    circles: RecordArray,
    step_px: FloatArray,
    template: Template,
    ray_weights: FloatArray,
    tolerance_steps: float,
) -> RimFit:
    """Move circles onto their rims in place: the centres by radial symmetry, and the radii by template matching.

    Parameters
    ----------
    pyramid
        The image.
    circles
        `CIRCLE_DTYPE` records, shape (n,). `x`, `y`, `radius` and `template_similarity` are updated.
    step_px, ray_weights, tolerance_steps
        As in `rims.fit_rims`.
    template
        The typical profile at this sample spacing.
    """
    fit = fit_rims(pyramid, circles, step_px, ray_weights, tolerance_steps)
    match = match_template(fit.profiles, template)
    circles["x"], circles["y"] = fit.centres.T
    circles["radius"] += match.shift * step_px
    circles["template_similarity"] = match.similarity
    return fit


def score_circles(
    pyramid: Pyramid,
    candidates: RecordArray,
    template: Template,
    step: float = COARSE_STEP,
    ray_weights: FloatArray | None = None,
) -> RecordArray:
    """Refine a copy of the candidates once, and score it.

    Soft rims get many votes and thin rims a high agreement, so the score is the mean of the two, minus penalties.

    Parameters
    ----------
    pyramid
        The image.
    candidates
        `CIRCLE_DTYPE` records, shape (n,).
    template
        The typical profile.
    step
        Sample spacing, in radii of each candidate.
    ray_weights
        Float32, shape (n, rays). By default all rays have weight 1.
    """
    circles = candidates.copy()
    if not len(circles):
        return circles
    if ray_weights is None:
        ray_weights = np.ones((len(candidates), COARSE_RAY_COUNT), np.float32)
    fit = refine_circles(pyramid, circles, step * candidates["radius"], template, ray_weights, COARSE_TOLERANCE_STEPS)
    circles["agreement"] = fit.mean_ray_weight * fit.agreement + (1 - fit.mean_ray_weight) * OCCLUDED_RAY_AGREEMENT
    circles["contrast"] = compute_rim_contrast(fit.profiles)
    radius_change_steps = np.abs(circles["radius"] / candidates["radius"] - 1) / step
    radius_penalty = 0.15 * (radius_change_steps - MAX_RADIUS_CHANGE_STEPS).clip(0)
    blob_penalty = (MIN_RIM_SHARPNESS - compute_rim_sharpness(fit.profiles)).clip(0, 0.6)
    circles["score"] = (circles["vote_fraction"] + circles["agreement"]) / 2 - blob_penalty - radius_penalty
    return circles


def filter_atypical_circles(circles: RecordArray, parameters: RimParameters, min_score: float) -> RecordArray:
    """Penalise an atypical radius, contrast or profile, and return the circles that still reach a score.

    Parameters
    ----------
    circles
        Scored `CIRCLE_DTYPE` records, shape (n,). They are not modified.
    parameters
        The typical droplet.
    min_score
        Minimum score after the penalties.
    """
    relative_radius = circles["radius"] / parameters.radius
    # A giant's rim is no wider than a droplet's, so its coarser samples measure less contrast.
    contrast = circles["contrast"] * np.maximum(relative_radius / GIANT_SCALE_RATIO, 1)
    log_contrast_deficit = np.log((parameters.contrast + 1e-30) / (contrast + 1e-30))
    size_penalty = 0.2 * np.abs(np.log(relative_radius)).clip(0, 0.5)
    contrast_penalty = 0.15 * (log_contrast_deficit - 1.2).clip(0, 2.5)
    profile_penalty = 0.3 * (0.6 - circles["template_similarity"]).clip(0, 0.6)
    circles = circles.copy()
    circles["score"] -= size_penalty + contrast_penalty + profile_penalty
    min_relative_radius = min(parameters.min_radius / parameters.radius, 0.5)
    return circles[(circles["score"] >= min_score) & (relative_radius >= min_relative_radius)]


def apply_fine_fit(pyramid: Pyramid, circles: RecordArray, parameters: RimParameters) -> None:
    """Refine circles in place at the finest sample spacing. This fit's agreement makes a third of the final score.

    Parameters
    ----------
    pyramid
        The image.
    circles
        Scored `CIRCLE_DTYPE` records without overlaps, shape (n,).
    parameters
        Source of the fine step and template.
    """
    # Blur does not depend on the radius, so the step is constant, except for giants, which deviate more from a circle.
    step_px = parameters.fine_step * np.maximum(parameters.radius, circles["radius"] / GIANT_SCALE_RATIO)
    ray_weights = compute_fine_ray_weights(circles, parameters.radius)
    tolerance_steps = FINE_TOLERANCE_RADII / parameters.fine_step
    fit = refine_circles(pyramid, circles, step_px, parameters.fine_template, ray_weights, tolerance_steps)
    circles["score"] = (2 * circles["score"] + fit.agreement) / 3


def compute_fine_ray_weights(circles: RecordArray, typical_radius: float) -> FloatArray:
    """Down-weight the rays where two droplets touch, since their blended rims would bias each centre by 0.1 px.

    Parameters
    ----------
    circles
        `CIRCLE_DTYPE` records, shape (n,).
    typical_radius
        In pixels.

    Returns
    -------
    FloatArray
        Weights from 0.05 to 1, shape (n, FINE_RAY_COUNT).
    """
    max_gap_px = max(3.0, 0.15 * typical_radius)
    return 0.05 + 0.95 * compute_ray_clearance(circles, FINE_RAY_COUNT, max_gap_px) ** 2
