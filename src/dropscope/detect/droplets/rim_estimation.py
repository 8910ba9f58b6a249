"""Estimation of the rim search's parameters from the image itself.

Circles of any radius are searched without a template. Those near the dominant radius are aligned on the same feature of
their rims, and their median profile becomes the template. Tests of their sharpness, size and packing then reject the
round structures that occur in images without droplets.
"""

import logging
from collections.abc import Callable
from itertools import product

import numpy as np

from dropscope.core.types import FloatArray, PixelArray, RecordArray
from dropscope.detect.droplets.neighbours import compute_ray_clearance, compute_relative_spacing, suppress_non_maxima
from dropscope.detect.droplets.parameters import RimParameters
from dropscope.detect.droplets.profiles import (
    Template,
    compute_rim_contrast,
    compute_rim_gradients,
    compute_rim_sharpness,
    locate_falling_edge,
    locate_rim,
)
from dropscope.detect.droplets.rays import compute_border_distance
from dropscope.detect.droplets.rim_search import INNER_EDGE_RELATIVE_RADIUS, fit_candidates
from dropscope.detect.droplets.rims import RimFit, fit_rims
from dropscope.detect.droplets.scoring import (
    COARSE_STEP,
    FINE_RAY_COUNT,
    FINE_TOLERANCE_RADII,
    compute_fine_ray_weights,
    refine_circles,
)
from dropscope.detect.droplets.suppression import FIELD_STOP_DIAMETER
from dropscope.detect.droplets.votes import STRONG_VOTE_FRACTION, find_candidates
from dropscope.imaging.pyramid import Pyramid, compress_dynamic_range

logger = logging.getLogger(__name__)

MIN_RADIUS_PX = 5.0
MAX_RADIUS_PX = 320.0
MIN_FIELD_STOP_RADIUS_PX = 150.0
MIN_ISOLATED_RADIUS_PX = 6.5
"""Outside a packed emulsion, smaller circles are taken for debris."""
MIN_SCORE = 0.56
"""Minimum score of a circle while no template is known."""
DISTINCT_SCORE = 0.65
"""Below this median score the rims are indistinct, and droplets are missed."""
WINDOW_SIDE_PX = 1400
SUFFICIENT_RADIUS_SUM_PX = 2000
MIN_LOG_TRANSFORM_GAIN = 1.4
"""The image's logarithm is used if it raises the sum of the radii by this ratio."""
MAX_LOG_RADIUS_DEVIATION = 0.35
GIANT_RADIUS_RATIO = 1.8
TOLERANCE_RADII = 0.1
FINE_STEPS = (1 / 9, 1 / 14, 1 / 22, 1 / 34, 1 / 52)
"""Choices of the final fit's sample spacing, in radii."""
MIN_STEP_PX = 0.6
MAX_MODE_PROFILES = 300
MIN_SHARPNESS = 2
MIN_DARK_SHARPNESS = 2.8
"""Isolated dark circles must be sharper, since defocused dust is dark."""
BLURRED_SHARPNESS = 4
MAX_BANDING_CONTRAST = 1.1
"""In grey levels. The quantisation of a smooth gradient forms rings with a contrast of 1."""
MIN_RELATIVE_SPACING = 0.96


def estimate_rim_parameters(image: PixelArray) -> RimParameters | None:
    """Estimate the radius and the rim profile of an image's droplets.

    Parameters
    ----------
    image
        Shape (height, width).

    Returns
    -------
    RimParameters or None
        None if the image has no droplets.
    """
    window, circles = _select_window(image)
    if not len(circles):
        return None
    if np.median(circles["score"]) < DISTINCT_SCORE:
        log_window = compress_dynamic_range(window)
        log_circles = _find_circles_without_template(log_window)
        is_better = _sum_radii(log_circles) > MIN_LOG_TRANSFORM_GAIN * _sum_radii(circles)
        if is_better and (parameters := _ParameterEstimator(log_window, log_circles).estimate(log_transform=True)):
            return parameters
    # A few droplets can be outnumbered by debris, which is smaller.
    larger_circles = circles[circles["radius"] > 1.5 * _compute_radius_quantile(circles, 0.5)]
    parameters = _ParameterEstimator(window, circles).estimate(log_transform=False)
    if parameters is None and len(larger_circles):
        return _ParameterEstimator(window, larger_circles).estimate(log_transform=False)
    return parameters


def estimate_rim_parameters_from_outlines(
    pyramid: Pyramid, outlines: RecordArray, is_fluorescent: bool
) -> RimParameters | None:
    """Estimate the rim profile from the network's outlines, or return None if circles do not fit them.

    Parameters
    ----------
    pyramid
        The image.
    outlines
        `CIRCLE_DTYPE` records of similar radii, shape (n,).
    is_fluorescent
        Whether the boundary is a falling edge. The dark line between bright wells is then no rim.
    """
    circles = outlines.copy()
    circles["vote_fraction"] = DISTINCT_SCORE
    circles = fit_candidates(pyramid, circles, template=())
    circles = suppress_non_maxima(circles[circles["score"] >= MIN_SCORE])
    if 2 * len(circles) < len(outlines):
        return None
    return _ParameterEstimator(
        pyramid.levels[0], circles, locate_falling_edge if is_fluorescent else locate_rim
    ).estimate(log_transform=False)


def _select_window(image: PixelArray) -> tuple[PixelArray, RecordArray]:
    """Search windows in random order until there are enough circles. Return the best window and its circles."""
    if image.size > WINDOW_SIDE_PX**2:
        # In a full chamber, a quarter of a window's area suffices.
        half_side = WINDOW_SIDE_PX // 4
        centre = image[tuple(slice(max(side // 2 - half_side, 0), side // 2 + half_side) for side in image.shape)]
        circles = _find_circles_without_template(centre)
        if _sum_radii(circles) >= 1.5 * SUFFICIENT_RADIUS_SUM_PX:
            return centre, circles
    tops, lefts = (
        np.linspace(0, max(side - WINDOW_SIDE_PX, 0), int(np.ceil(side / WINDOW_SIDE_PX))).astype(int)
        for side in image.shape
    )
    windows = [image[top : top + WINDOW_SIDE_PX, left : left + WINDOW_SIDE_PX] for top, left in product(tops, lefts)]
    searched = []
    radius_sums = []
    for index in np.random.default_rng(0).permutation(len(windows)):
        circles = _find_circles_without_template(windows[index])
        searched.append((windows[index], circles))
        radius_sums.append(_sum_radii(circles))
        if sum(radius_sums) >= SUFFICIENT_RADIUS_SUM_PX:
            break
    return searched[np.argmax(radius_sums)]


def _find_circles_without_template(image: PixelArray) -> RecordArray:
    pyramid = Pyramid(image)
    candidates = find_candidates(pyramid, MIN_RADIUS_PX, MAX_RADIUS_PX)
    circles = fit_candidates(pyramid, candidates[candidates["vote_fraction"] >= STRONG_VOTE_FRACTION], template=())
    max_radius = np.clip(FIELD_STOP_DIAMETER * min(image.shape) / 2, MIN_FIELD_STOP_RADIUS_PX, MAX_RADIUS_PX)
    is_in_range = (circles["radius"] >= MIN_RADIUS_PX) & (circles["radius"] <= max_radius)
    return suppress_non_maxima(circles[is_in_range & (circles["score"] >= MIN_SCORE)])


def _sum_radii(circles: RecordArray) -> float:
    """Sum the radii, which is proportional to the total length of rim."""
    return circles["radius"].sum()


def _compute_radius_quantile(circles: RecordArray, fraction: float) -> float:
    """Compute a quantile weighted by rim length and score, which neither debris nor one giant dominates."""
    weights = circles["radius"] * (circles["score"] - 0.5)
    return float(np.quantile(circles["radius"], fraction, weights=weights, method="inverted_cdf"))


class _ParameterEstimator:
    """A sample of circles, which are refined in place as their rim profile is estimated."""

    def __init__(
        self, image: PixelArray, circles: RecordArray, locate_boundary: Callable[[FloatArray], float] = locate_rim
    ) -> None:
        self.locate_boundary = locate_boundary
        self.pyramid = Pyramid(image)
        self.circles = circles
        log_deviation = np.abs(np.log(circles["radius"] / _compute_radius_quantile(circles, 0.5)))
        self.is_typical = log_deviation < MAX_LOG_RADIUS_DEVIATION

    @property
    def radius(self) -> float:
        return float(np.median(self.circles["radius"][self.is_typical]))

    @property
    def median_score(self) -> float:
        return float(np.median(self.circles["score"][self.is_typical]))

    def estimate(self, log_transform: bool) -> RimParameters | None:
        coarse_profiles = self._align_on_rim(COARSE_STEP)
        if not self._are_droplets(coarse_profiles, log_transform):
            logger.debug("Rejected %d circles of radius %.1f px as not droplets", len(self.circles), self.radius)
            return None
        fine_step = self._select_fine_step()
        fine_profiles = self._align_on_rim(fine_step)
        logger.debug("Estimated a radius of %.1f px from %d circles", self.radius, len(fine_profiles))
        return RimParameters(
            radius=self.radius,
            min_radius=self._estimate_min_radius(),
            giant_radius=GIANT_RADIUS_RATIO * self.radius,
            median_score=self.median_score,
            coverage=np.pi * (self.circles["radius"][self.is_typical] ** 2).sum() / self.pyramid.levels[0].size,
            log_transform=log_transform,
            contrast=np.median(compute_rim_contrast(coarse_profiles)),
            coarse_template=_compute_template(coarse_profiles),
            fine_template=_compute_template(fine_profiles),
            fine_step=fine_step,
        )

    def _are_droplets(self, profiles: FloatArray, log_transform: bool) -> bool:
        """Reject debris, background texture and quantisation bands. A packed emulsion passes weaker tests."""
        sharpness = np.median(compute_rim_sharpness(profiles))
        if self._is_packed_emulsion():
            return bool(self.radius >= MIN_RADIUS_PX and sharpness >= MIN_SHARPNESS)
        is_dark_inside = np.median(profiles[:, 0] - profiles[:, -1]) < 0
        is_sharp = sharpness >= (MIN_DARK_SHARPNESS if is_dark_inside else MIN_SHARPNESS)
        is_integer = self.pyramid.levels[0].dtype.kind == "u"
        is_banding = is_integer and compute_rim_contrast(profiles).max() < MAX_BANDING_CONTRAST
        is_distinct = self.median_score >= DISTINCT_SCORE and not log_transform
        return bool(self.radius >= MIN_ISOLATED_RADIUS_PX and is_sharp and is_distinct and not is_banding)

    def _is_packed_emulsion(self) -> bool:
        """Test whether at least five circles of one radius make up half of all rim length and 4% of the image."""
        radii = self.circles["radius"]
        similar = radii[np.abs(radii / self.radius - 1) < 0.1]
        covered_area = np.pi * (similar**2).sum()
        return (
            len(similar) >= 5 and similar.sum() > radii.sum() / 2 and covered_area > 0.04 * self.pyramid.levels[0].size
        )

    def _estimate_min_radius(self) -> float:
        """Exclude the satellites of a monodisperse emulsion, and include all distinct circles of a polydisperse one."""
        # Near the border, a small circle may be a cell in a droplet that is mostly outside the image.
        is_interior = compute_border_distance(self.circles, self.pyramid.levels[0].shape) > self.radius
        is_distinct = self.circles["score"] >= DISTINCT_SCORE + 0.1
        droplets = self.circles[(is_distinct & is_interior) | self.is_typical]
        is_monodisperse = _compute_radius_quantile(droplets, 0.9) < 1.2 * _compute_radius_quantile(droplets, 0.1)
        if is_monodisperse:
            return 2 / 3 * self.radius
        smallest_radius = max(_compute_radius_quantile(droplets, 0.005), MIN_RADIUS_PX)
        return min(0.8 * smallest_radius, INNER_EDGE_RELATIVE_RADIUS * self.radius)

    def _align_on_rim(self, step: float) -> FloatArray:
        """Move all circles onto the droplets' boundary, and return the typical circles' profiles at `step` radii."""
        ray_weights = compute_fine_ray_weights(self.circles, self.radius)
        # Some circles start on a rim's inner edge and some on its outer edge. The mean profile would match neither, so
        # all are first aligned with the modal profile: the one with the highest summed similarity to the others.
        profiles = self._fit_typical(step, ray_weights).profiles[:MAX_MODE_PROFILES]
        gradients = compute_rim_gradients(profiles)
        modal_profile = tuple(profiles[((gradients @ gradients.T).clip(0) ** 4).sum(axis=1).argmax()])
        for _ in range(2):
            step_px = step * self.circles["radius"]
            refine_circles(self.pyramid, self.circles, step_px, modal_profile, ray_weights, TOLERANCE_RADII / step)
        if step == COARSE_STEP and np.median(compute_rim_sharpness(profiles)) < BLURRED_SHARPNESS:
            # This may be the inner flank of a blurred line, whose outer flank only a longer ray reaches.
            self.circles["radius"] *= 1 + 2 * step * max(
                self.locate_boundary(self._compute_unoccluded_profile(2 * step)), 0
            )
        for _ in range(2):
            self.circles["radius"] *= 1 + step * self.locate_boundary(self._compute_unoccluded_profile(step))
        # A soft edge can appear to lie beyond the point where packed droplets touch.
        self.circles["radius"] *= min(compute_relative_spacing(self.circles) / MIN_RELATIVE_SPACING, 1)
        return self._fit_typical(step, compute_fine_ray_weights(self.circles, self.radius)).profiles

    def _compute_unoccluded_profile(self, step: float) -> FloatArray:
        """Compute the mean profile, weighted towards the rays that are furthest from any neighbour."""
        weights = compute_ray_clearance(self.circles, FINE_RAY_COUNT, 0.4 * self.radius) ** 4 + np.float32(1e-6)
        profiles = self._fit_typical(step, weights / weights.max(axis=1, keepdims=True)).profiles
        return weights[self.is_typical].mean(axis=1) @ _normalise_profiles(profiles)

    def _select_fine_step(self) -> float:
        """Select the finest step at which noise, blur and deformation leave 90% of the best agreement."""
        ray_weights = compute_fine_ray_weights(self.circles, self.radius)
        steps = np.unique(np.maximum(FINE_STEPS, MIN_STEP_PX / self.radius))
        fits = [self._fit_typical(step, ray_weights, FINE_TOLERANCE_RADII) for step in steps]
        agreement = np.array([np.median(fit.agreement) for fit in fits])
        return steps[np.argmax(agreement >= 0.9 * agreement.max())]

    def _fit_typical(self, step: float, ray_weights: FloatArray, tolerance_radii: float = TOLERANCE_RADII) -> RimFit:
        circles = self.circles[self.is_typical]
        step_px = step * circles["radius"]
        return fit_rims(self.pyramid, circles, step_px, ray_weights[self.is_typical], tolerance_radii / step)


def _normalise_profiles(profiles: FloatArray) -> FloatArray:
    """Remove each profile's offset and scale."""
    return (profiles - profiles[:, :1]) / (np.ptp(profiles, axis=1, keepdims=True) + 1e-30)


def _compute_template(profiles: FloatArray) -> Template:
    """Integrate the median gradient of the normalised profiles."""
    return (0.0, *np.median(np.diff(_normalise_profiles(profiles)), axis=0).cumsum())
