"""The tracking paper's detector, as a baseline: local rank equalisation, a blur, Hough circles and a RANSAC fit."""

import cv2
import numpy as np

from dropscope.core.types import FloatArray, PixelArray, RecordArray
from dropscope.detect.droplets.parameters import DetectionParameters
from dropscope.detect.droplets.rays import CIRCLE_DTYPE, RIM_INDEX, compute_ray_directions, sample_rays
from dropscope.imaging.pyramid import Pyramid

RAY_COUNT = 64
STEP = 1 / 24
"""Sample spacing along a ray, in radii."""
RANSAC_TRIAL_COUNT = 100
RANSAC_TOLERANCE_STEPS = 1.5
MIN_INLIER_FRACTION = 0.45


def find_droplets_by_hough(pyramid: Pyramid, parameters: DetectionParameters) -> RecordArray:
    """Find dark-rimmed droplets, as `CIRCLE_DTYPE` records whose score is the fraction of RANSAC inliers.

    Parameters
    ----------
    pyramid
        The image.
    parameters
        Source of the typical radius. Radii within 25% of it are searched.
    """
    typical_radius = parameters.radius
    equalised = _equalise_local_rank(pyramid.levels[0], round(typical_radius / 2))
    detections = cv2.HoughCircles(
        cv2.GaussianBlur(equalised, (0, 0), typical_radius / 16),
        cv2.HOUGH_GRADIENT,
        dp=1,
        minDist=1.5 * typical_radius,
        param1=100,
        param2=0.6 * typical_radius + 6,
        minRadius=int(0.75 * typical_radius),
        maxRadius=int(1.25 * typical_radius) + 1,
    )
    discs = np.empty((0, 3)) if detections is None else detections.reshape(-1, 3)
    circles = np.zeros(len(discs), CIRCLE_DTYPE)
    circles["x"], circles["y"], circles["radius"] = discs.T
    samples = sample_rays(pyramid, circles, STEP * circles["radius"], RAY_COUNT).values
    directions = np.array(compute_ray_directions(RAY_COUNT))
    rng = np.random.default_rng(0)
    for circle, darkest_indices in zip(circles, samples.argmin(axis=1), strict=True):
        points = np.transpose(directions * circle["radius"] * (1 + (darkest_indices - RIM_INDEX) * STEP))
        tolerance_px = RANSAC_TOLERANCE_STEPS * STEP * circle["radius"]
        dx, dy, circle["radius"], circle["score"] = _fit_circle_by_ransac(points, tolerance_px, rng)
        circle["x"] += dx
        circle["y"] += dy
    return circles[circles["score"] >= MIN_INLIER_FRACTION]


def _equalise_local_rank(image: PixelArray, radius: int) -> PixelArray:
    """Replace each pixel by its rank, from 0 to 255, within the disc of `radius` pixels around it."""
    height, width = image.shape
    padded = np.pad(image, radius, mode="reflect")
    offsets = np.argwhere(np.hypot(*np.mgrid[-radius : radius + 1, -radius : radius + 1]) <= radius)
    rank = np.zeros(image.shape, np.uint16)
    for top, left in offsets:
        rank += padded[top : top + height, left : left + width] <= image
    return cv2.convertScaleAbs(rank, alpha=255 / len(offsets))


def _fit_circle_by_ransac(
    points: FloatArray, tolerance_px: float, rng: np.random.Generator
) -> tuple[float, float, float, float]:
    """Fit a circle to one point (x, y) per ray. Return its x, y and radius, and the fraction of inliers."""
    # The circle with centre (a, b) is linear in a, b and c: x² + y² = 2ax + 2by + c, where c = radius² - a² - b².
    design = np.column_stack([2 * points, np.ones(len(points))])
    squared_norms = (points**2).sum(axis=1)
    # Each trial draws one point from each third of the circle.
    triples = rng.integers(RAY_COUNT // 3, size=(RANSAC_TRIAL_COUNT, 3)) + np.arange(3) * (RAY_COUNT // 3)
    a, b, c = (np.linalg.pinv(design[triples]) @ squared_norms[triples, None]).transpose(1, 0, 2)
    residuals = np.abs(np.hypot(points[:, 0] - a, points[:, 1] - b) - np.sqrt(c + a**2 + b**2))
    inliers_by_trial = residuals < tolerance_px
    is_inlier = inliers_by_trial[inliers_by_trial.sum(axis=1).argmax()]
    a, b, c = np.linalg.lstsq(design[is_inlier], squared_norms[is_inlier])[0]
    return a, b, np.sqrt(c + a**2 + b**2), is_inlier.mean()
