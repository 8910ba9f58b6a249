"""Estimation of the detection parameters from the image itself.

The rim search and the network each estimate the droplets' radius. The network samples the image from coarse to fine
scales, in the windows with the most texture. It overrules the rim search where that found nothing, or only what lies
inside or between larger droplets.
"""

import logging

import cv2
import numpy as np
from scipy.spatial import KDTree

from dropscope.core.errors import DropscopeError
from dropscope.core.types import PixelArray, RecordArray
from dropscope.detect.droplets.cell_rejection import are_cells
from dropscope.detect.droplets.contrast import MIN_RELATIVE_CONTRAST
from dropscope.detect.droplets.edges import is_fluorescent, measure_edge_contrast, sample_edges
from dropscope.detect.droplets.fusion import MIN_ATYPICAL_SCORE
from dropscope.detect.droplets.inference import Window, list_scales, predict_window, split_into_windows
from dropscope.detect.droplets.parameters import DetectionParameters, RimParameters
from dropscope.detect.droplets.rays import CIRCLE_DTYPE, compute_border_distance
from dropscope.detect.droplets.rim_estimation import (
    MAX_LOG_RADIUS_DEVIATION,
    estimate_rim_parameters,
    estimate_rim_parameters_from_outlines,
)
from dropscope.detect.droplets.rim_search import find_round_droplets
from dropscope.detect.droplets.suppression import MIN_CLUSTER_COUNT, MIN_CLUSTER_COVERAGE, suppress_outlines
from dropscope.imaging.outlines import get_discs
from dropscope.imaging.pyramid import Pyramid
from dropscope.models.model import Model, ModelSource, load_model

logger = logging.getLogger(__name__)

MIN_RADIUS_PX = 3.0
"""The smallest typical radius."""
WINDOW_SIDE_PX = 256
SEARCH_RADIUS_PX = 7.5
"""A window's side, and the typical radius in the search, in pixels of the network's input."""
MAX_WINDOW_COUNT = 3
SUFFICIENT_COUNT = 30
FULL_SAMPLE_COUNT = 150
"""No further window of a scale is searched once the sample has this many outlines."""
MAX_CONTENT_COVERAGE = 0.55
"""Circles that cover more of an image are not the contents of larger droplets."""
MAX_DISH_COVERAGE = 0.45
CERTAIN_SAMPLE_SCORE = 0.9
OVERRULING_RADIUS_RATIO = 1.45
WELL_GAP_RATIOS = (1.06, 1.7)
"""Circles that are this much larger than fluorescent outlines lie on the dark gaps between them."""
MIN_PACKED_COUNT = 4
MIN_PACKED_SCORE = 0.85
MIN_PACKED_SPACING = 2.7
"""Without a fitted rim, outlines are droplets only if they are packed: their neighbours are within this many radii."""


def estimate_detection_parameters(image: PixelArray, detector: ModelSource = None) -> DetectionParameters | None:
    """Estimate the radius and the rim profile of an image's droplets.

    Parameters
    ----------
    image
        Shape (height, width).
    detector
        A model from `train_detector`, which then searches whole images. By default, the bundled one.

    Returns
    -------
    DetectionParameters or None
        None if the image has no droplets.
    """
    if image.ndim != 2 or not image.size:
        raise DropscopeError(f"Droplet detection needs one grey image, not an array of shape {image.shape}.")
    model = load_model(detector, "detector")
    pyramid = Pyramid(image)
    rim = estimate_rim_parameters(image)
    outlines = _sample_outlines(pyramid, model, rim)
    sample = _select_typical(pyramid, outlines)
    is_too_dense = rim is not None and rim.coverage > MAX_DISH_COVERAGE
    if detector is None and not is_too_dense and are_cells(pyramid, sample):
        logger.info("The %d round objects that were sampled are cells, not droplets", len(sample))
        return None
    radius, rim = _reconcile_estimates(pyramid, rim, outlines, sample)
    if radius < MIN_RADIUS_PX:
        return None
    logger.debug("Estimated a radius of %.1f px", radius)
    scale = max(radius / SEARCH_RADIUS_PX, 1)
    return DetectionParameters(radius=radius, rim=rim, scale=scale, is_exhaustive=detector is not None)


def _reconcile_estimates(
    pyramid: Pyramid, rim: RimParameters | None, outlines: RecordArray, sample: RecordArray
) -> tuple[float, RimParameters | None]:
    """Choose between the rim search's estimate and the network's sample. The radius is 0 if neither has droplets."""
    radius = rim.radius if rim else 0
    if not len(sample):
        return radius, rim
    sample_radius = float(np.median(sample["radius"]))
    has_falling_edges = is_fluorescent(sample_edges(pyramid, sample))
    is_between_wells = has_falling_edges and WELL_GAP_RATIOS[0] < radius / sample_radius < WELL_GAP_RATIOS[1]
    is_larger = sample_radius > OVERRULING_RADIUS_RATIO * radius
    if is_larger and rim:
        is_larger = not (_confirms_radius(pyramid, outlines, sample, radius) or _is_cluster(pyramid, sample[0], rim))
    if not is_between_wells and not is_larger:
        return radius, rim
    if sample_rim := estimate_rim_parameters_from_outlines(pyramid, sample, has_falling_edges):
        return sample_rim.radius, sample_rim
    # Uneven illumination can resemble large, soft droplets, so only a certain sample overrules fitted rims.
    is_certain = len(sample) >= MIN_PACKED_COUNT and np.median(sample["score"]) > CERTAIN_SAMPLE_SCORE
    if is_certain or ((rim is None or is_between_wells) and _is_packed(sample)):
        return sample_radius, None
    return radius, rim


def _confirms_radius(pyramid: Pyramid, outlines: RecordArray, sample: RecordArray, radius: float) -> bool:
    """Test whether free outlines of a radius are as many as the sample's larger ones, and about as distinct."""
    similar = outlines[np.abs(np.log(outlines["radius"] / radius)) < MAX_LOG_RADIUS_DEVIATION]
    min_contrast = MIN_RELATIVE_CONTRAST * np.median(measure_edge_contrast(sample_edges(pyramid, sample)))
    return bool((measure_edge_contrast(sample_edges(pyramid, similar)) > min_contrast).sum() >= len(sample))


def _is_cluster(pyramid: Pyramid, outline: np.void, rim: RimParameters) -> bool:
    """Test whether an outline is filled with round droplets, as a well or a tile of a stitched image is."""
    x, y, radius = outline["x"], outline["y"], outline["radius"]
    window = pyramid.levels[0][max(int(y - radius), 0) : int(y + radius), max(int(x - radius), 0) : int(x + radius)]
    radii = find_round_droplets(Pyramid(window), rim)["radius"]
    radii = radii[(radii >= rim.min_radius) & (radii < rim.giant_radius)]
    return bool(len(radii) >= MIN_CLUSTER_COUNT and np.pi * (radii**2).sum() > MIN_CLUSTER_COVERAGE * window.size)


def _sample_outlines(pyramid: Pyramid, model: Model, rim: RimParameters | None) -> RecordArray:
    """Collect confident outlines from coarse to fine scales, down to the rim's radius or until there are enough."""
    shape = pyramid.levels[0].shape
    outlines = sample = np.empty(0, CIRCLE_DTYPE)
    finest_scale, *coarser_scales = list_scales(max(rim.radius / SEARCH_RADIUS_PX, 1) if rim else 1, shape)
    if rim and rim.coverage > MAX_CONTENT_COVERAGE:
        coarser_scales = []
    for scale in [*coarser_scales[::-1], finest_scale]:
        for window in _rank_windows(pyramid, scale)[:MAX_WINDOW_COUNT]:
            predicted = predict_window(pyramid, window, scale, model, is_finest=scale == finest_scale)
            outlines = np.concatenate([outlines, predicted[predicted["score"] > MIN_ATYPICAL_SCORE]])
            sample = suppress_outlines(outlines, shape)
            if len(sample) >= FULL_SAMPLE_COUNT:
                break
        # A coarse scale sees only the largest droplets of a polydisperse emulsion, so a known radius is reached.
        if len(sample) >= SUFFICIENT_COUNT and rim is None:
            break
    return sample


def _select_typical(pyramid: Pyramid, outlines: RecordArray) -> RecordArray:
    """Select the outlines near the median radius, which is weighted so that neither specks nor one giant dominate."""
    outlines = outlines[compute_border_distance(outlines, pyramid.levels[0].shape) > 0.5 * outlines["radius"]]
    radii = outlines["radius"]
    weights = radii**1.5 * (outlines["score"] - 0.6) * np.sqrt(measure_edge_contrast(sample_edges(pyramid, outlines)))
    if not weights.any():
        return outlines[:0]
    radius = np.quantile(radii, 0.5, weights=weights, method="inverted_cdf")
    return outlines[np.abs(np.log(radii / radius)) < MAX_LOG_RADIUS_DEVIATION]


def _is_packed(sample: RecordArray) -> bool:
    if len(sample) < MIN_PACKED_COUNT or np.median(sample["score"]) < MIN_PACKED_SCORE:
        return False
    centres = get_discs(sample)[:, :2]
    distances, _ = KDTree(centres).query(centres, [2])
    return bool(np.median(distances) < MIN_PACKED_SPACING * np.median(sample["radius"]))


def _rank_windows(pyramid: Pyramid, scale: float) -> list[Window]:
    """Split the image into windows, ordered by decreasing texture at a scale."""
    level = int(pyramid.select_level(2 * scale))

    def measure_texture(window: Window) -> float:
        top, bottom, left, right = (bound // 2**level for bound in window)
        rows = pyramid.levels[level][top : bottom + 1 : 4, left : right + 2].astype(np.float32)
        return float(np.sqrt(np.abs(cv2.Sobel(rows, -1, 2, 0, ksize=1))).mean())

    windows = split_into_windows(pyramid.levels[0].shape, WINDOW_SIDE_PX * scale)
    return sorted(windows, key=measure_texture, reverse=True)
