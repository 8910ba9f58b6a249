"""The search of one image: circles from the rim search, completed and corrected by the network's outlines."""

from collections.abc import Iterable

import numpy as np
from scipy.spatial import KDTree

from dropscope.core.types import BoolArray, FloatArray, IntArray, PixelArray, RecordArray
from dropscope.detect.droplets.contours import refine_elongated
from dropscope.detect.droplets.contrast import SMALL_RELATIVE_RADIUS, ContrastTest, is_certain_outline
from dropscope.detect.droplets.inference import predict_outlines
from dropscope.detect.droplets.neighbours import is_covered
from dropscope.detect.droplets.parameters import DetectionParameters, RimParameters
from dropscope.detect.droplets.rays import CIRCLE_DTYPE, compute_border_distance
from dropscope.detect.droplets.residuals import find_unexplained_edges
from dropscope.detect.droplets.rim_search import CONFIDENT_SCORE, find_round_droplets
from dropscope.detect.droplets.scoring import apply_fine_fit, score_circles
from dropscope.detect.droplets.suppression import suppress_outlines
from dropscope.detect.droplets.temporal import confirm_outlines
from dropscope.imaging.outlines import convert_rays_to_polygons, get_discs
from dropscope.imaging.pyramid import Pyramid, compress_dynamic_range
from dropscope.models.model import Model

MIN_TYPICAL_SCORE = 0.45
MIN_ATYPICAL_SCORE = 0.7
MIN_UNFITTED_SCORE = 0.8
"""Of an outline among round droplets that no circle fits."""
TYPICAL_LOG_DEVIATIONS = (0.25, 0.6)
"""Over this range of a radius's distance from the typical one, the minimum score rises between the two above."""
MIN_RELATIVE_RADIUS = 0.3
MAX_MATCH_DISTANCE_RADII = 0.5
"""Between the (x, y, radius) of an outline and of a circle that describe one droplet."""
MIN_ELONGATED_DEVIATION = 0.07
"""Standard deviation of an outline's rays in radii, above which it replaces its circle."""
MIN_CIRCLE_AGREEMENT = 0.65
MIN_ROUND_AGREEMENT = 0.52
"""A circle needs the higher agreement of its rays against an elongated outline, or to confirm an outline."""
MIN_TEMPLATE_SIMILARITY = 0.7
START_RADIUS_RATIOS = (0.62, 0.79, 1.0, 1.27)
MAX_CORRECTION_RADII = 0.25
"""A fit that moves (x, y, radius) further has found another edge."""
DOUBTFUL_POINT_COUNT = 16
MIN_ROUND_FRACTION = 0.9
"""If circles explain this fraction of the confident outlines, a rim fit must confirm any other round outline."""


def find_droplets(
    pyramid: Pyramid, parameters: DetectionParameters, model: Model, neighbours: Iterable[PixelArray] = ()
) -> RecordArray:
    """Find the droplets in an image, as `CIRCLE_DTYPE` records.

    Parameters
    ----------
    pyramid
        The image.
    parameters
        The droplets' radius and rim.
    model
        A detector.
    neighbours
        Neighbouring frames, if any.
    """
    rim = parameters.rim
    rim_pyramid = prepare_rim_pyramid(pyramid, rim)
    circles = find_round_droplets(rim_pyramid, rim) if rim else np.empty(0, CIRCLE_DTYPE)
    shape = pyramid.levels[0].shape
    outlines = predict_outlines(
        pyramid, parameters.scale, model, _list_doubtful_points(rim_pyramid, circles, parameters)
    )
    outlines = outlines[outlines["radius"] > MIN_RELATIVE_RADIUS * parameters.radius]
    # The network normalises contrast, so it gives weak responses even to noise.
    if not len(circles) and not is_certain_outline(outlines, parameters.radius).any():
        return circles
    log_deviation = np.abs(np.log(outlines["radius"] / parameters.radius))
    min_scores = np.interp(log_deviation, TYPICAL_LOG_DEVIATIONS, (MIN_TYPICAL_SCORE, MIN_ATYPICAL_SCORE))
    doubtful = outlines[log_deviation < TYPICAL_LOG_DEVIATIONS[0]]
    outlines = outlines[outlines["score"] >= min_scores]
    outlines = refine_elongated(pyramid, outlines, outlines["score"] >= MIN_ATYPICAL_SCORE)

    contrast_test = ContrastTest(
        pyramid, circles[_is_certain(circles, rim)] if rim else circles, outlines, parameters.radius
    )
    droplets = outlines = suppress_outlines(contrast_test.filter_outlines(outlines), shape, parameters.radius)
    if rim:
        is_speck = (circles["radius"] < SMALL_RELATIVE_RADIUS * parameters.radius) & ~_match(circles, outlines)[0]
        is_speck[is_speck] = ~contrast_test.has_contrast(circles[is_speck])
        droplets = _merge(rim_pyramid, circles[~is_speck], outlines, rim, parameters.radius)

    if not len(doubtful):
        return droplets
    doubtful = suppress_outlines(doubtful[~is_covered(doubtful, droplets, 0)], shape, parameters.radius)
    return np.concatenate([droplets, confirm_outlines(doubtful, droplets, neighbours, parameters.scale, model)])


def prepare_rim_pyramid(pyramid: Pyramid, rim: RimParameters | None) -> Pyramid:
    """Return the image in which rims are fitted: the image itself, or its logarithm.

    Parameters
    ----------
    pyramid
        The image.
    rim
        The typical rim, if any.
    """
    return Pyramid(compress_dynamic_range(pyramid.levels[0])) if rim and rim.log_transform else pyramid


def _is_certain(circles: RecordArray, rim: RimParameters) -> BoolArray:
    """Test whether each circle is accepted without the network's confirmation."""
    is_distinct = (circles["score"] > CONFIDENT_SCORE) & (circles["agreement"] > MIN_CIRCLE_AGREEMENT)
    return is_distinct & (circles["radius"] >= rim.min_radius)


def _list_doubtful_points(pyramid: Pyramid, circles: RecordArray, parameters: DetectionParameters) -> FloatArray | None:
    """List the points (x, y) around which the network is needed, or return None if it is needed everywhere."""
    if parameters.rim is None or parameters.is_exhaustive:
        return None
    is_certain = _is_certain(circles, parameters.rim)
    if not is_certain.any():
        return None
    is_interior = compute_border_distance(circles, pyramid.levels[0].shape) > circles["radius"]
    doubtful = get_discs(circles[~is_certain & is_interior])
    rims = convert_rays_to_polygons(doubtful[:, :2], doubtful[:, 2:].repeat(DOUBTFUL_POINT_COUNT, axis=1))
    return np.vstack([*rims, find_unexplained_edges(pyramid, circles, parameters.radius)])


def _merge(
    pyramid: Pyramid, circles: RecordArray, outlines: RecordArray, rim: RimParameters, typical_radius: float
) -> RecordArray:
    """Prefer each droplet's circle, and add the outlines that have none."""
    shape = pyramid.levels[0].shape
    is_matched, matches = _match(outlines, circles)
    if is_matched.any():  # Both kinds of radius then refer to the same part of the rim.
        outlines["radius"] *= np.median(circles["radius"][matches[is_matched]] / outlines["radius"][is_matched])
    certain_count = _is_certain(circles, rim).sum()
    is_interior = compute_border_distance(outlines, shape) > typical_radius
    missed_count = (~is_matched & is_interior & (outlines["score"] > MIN_ATYPICAL_SCORE)).sum()
    is_round_emulsion = certain_count > MIN_ROUND_FRACTION * (certain_count + missed_count)

    is_elongated = outlines["deviation"].std(axis=1) > MIN_ELONGATED_DEVIATION
    is_replacement = is_matched & (is_elongated | (not is_round_emulsion))
    min_agreement = np.where(is_elongated[is_replacement], MIN_CIRCLE_AGREEMENT, MIN_ROUND_AGREEMENT)
    is_replacement[is_replacement] = circles["agreement"][matches[is_replacement]] < min_agreement

    added = outlines[~is_matched]
    is_fitted = _fit_circles(pyramid, added, rim)
    added = added[is_fitted | (not is_round_emulsion) | (added["score"] > MIN_UNFITTED_SCORE)]

    # A weak or small circle that the network does not see is debris, or a gap between deformed droplets.
    needs_no_outline = (is_round_emulsion | (circles["score"] > CONFIDENT_SCORE)) & (
        circles["radius"] >= rim.min_radius
    )
    is_kept = _match(circles, outlines)[0] | needs_no_outline
    is_kept[matches[is_replacement]] = False
    preferred = np.concatenate([circles[is_kept], outlines[is_replacement]])
    return suppress_outlines(np.concatenate([preferred, added]), shape, typical_radius, len(preferred))


def _match(queries: RecordArray, references: RecordArray) -> tuple[BoolArray, IntArray]:
    """Find whether each query has a similar reference, and the index of the nearest."""
    distances, indices = KDTree(get_discs(references)).query(get_discs(queries))
    smaller_radii = np.minimum(queries["radius"], np.append(references["radius"], 0)[indices])
    return np.asarray(distances < MAX_MATCH_DISTANCE_RADII * smaller_radii), np.asarray(indices)


def _fit_circles(pyramid: Pyramid, outlines: RecordArray, rim: RimParameters) -> BoolArray:
    """Replace each outline that a circle fits by that circle, in place. Return which were replaced."""
    if not len(outlines):
        return np.zeros(0, bool)
    starts = np.tile(outlines, len(START_RADIUS_RATIOS))
    starts["radius"] *= np.repeat(START_RADIUS_RATIOS, len(outlines))
    fits = score_circles(pyramid, score_circles(pyramid, starts, rim.coarse_template), rim.coarse_template)
    correction = np.linalg.norm(get_discs(fits) - get_discs(starts), axis=1) / starts["radius"]
    is_valid = (fits["agreement"] > MIN_CIRCLE_AGREEMENT) & (correction < MAX_CORRECTION_RADII)
    is_valid &= fits["template_similarity"] > MIN_TEMPLATE_SIMILARITY
    quality = is_valid * fits["agreement"] * fits["template_similarity"] * np.sqrt(fits["contrast"])
    # Of two distinct rims, the outer is the boundary.
    best_starts = (quality * fits["radius"]).reshape(len(START_RADIUS_RATIOS), -1).argmax(axis=0)
    best = best_starts * len(outlines) + np.arange(len(outlines))
    circles = fits[best]
    apply_fine_fit(pyramid, circles, rim)
    is_fitted = is_valid[best] & (outlines["deviation"].std(axis=1) < 2 * MIN_ELONGATED_DEVIATION)
    circles["deviation"] = 0
    circles["score"] = outlines["score"]
    outlines[is_fitted] = circles[is_fitted]
    return is_fitted
