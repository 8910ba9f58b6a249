"""Sub-pixel circle centres from radial symmetry.

If a circle is concentric with its droplet, every ray across the rim (see `rays`) has the same intensity profile. If
its centre is off by (dx, dy), the profile of the ray at angle a is shifted by `dx cos(a) + dy sin(a)`. For each circle:

1. Differentiate each ray's samples, which removes the local brightness.
2. Average the normalised gradients of all rays into a template. Each droplet is thus its own template, and the fit
   holds for any kind of rim and any focus.
3. Find each ray's shift against the template, as the interpolated peak of their normalised cross-correlation.
4. Fit `shift = dr + dx cos(a) + dy sin(a)` by iteratively reweighted least squares with Tukey's biweight, which rejects
   the rays that cross a beadline, a cell or a neighbour.

Symmetry does not determine the radius. `profiles` derives it from the weighted mean profile that this fit returns.
"""

from typing import NamedTuple

import numpy as np

from dropscope.core.parallel import compile_kernel, compile_subroutine, map_in_threads
from dropscope.core.types import FloatArray, RecordArray
from dropscope.detect.droplets.rays import SAMPLES_PER_RAY, compute_ray_directions, sample_rays
from dropscope.imaging.pyramid import Pyramid

MAX_SHIFT = 3
"""Largest shift of a ray against the template, in steps. It bounds the error that one fit can correct."""
SHIFT_COUNT = 2 * MAX_SHIFT + 1
GRADIENT_COUNT = SAMPLES_PER_RAY - 2
"""Gradient i is the central difference at sample i + 1."""
TEMPLATE_START = 2
TEMPLATE_STOP = 9
"""The template spans the gradients from 5 steps inside the rim to 1 step outside."""
TOLERANCE_SCHEDULE = (3.0, 1.7, 1.0, 1.0)
"""Multiplier of the biweight's cut-off in each iteration. It starts wide, since the initial centre is inaccurate."""
RIDGE_PENALTY = 0.05
"""Keeps the normal equations solvable when only a short arc has weight."""
BATCH_SIZE = 512


class RimFit(NamedTuple):
    """The result of `fit_rims` for n circles."""

    centres: FloatArray
    """Corrected (x, y) in pixels, shape (n, 2)."""
    agreement: FloatArray
    """Fraction of the rays' weight that matches the template and lies on the fitted circle, shape (n,)."""
    mean_ray_weight: FloatArray
    """Mean of the given ray weights, where a ray that leaves the image has weight 0. Shape (n,)."""
    profiles: FloatArray
    """Mean intensity of the inlier rays from inside the rim to outside, shape (n, SAMPLES_PER_RAY)."""


def fit_rims(
    pyramid: Pyramid, circles: RecordArray, step_px: FloatArray, ray_weights: FloatArray, tolerance_steps: float
) -> RimFit:
    """Fit each circle's centre to the rim near it. The rays are sampled once, so call it again to converge further.

    Parameters
    ----------
    pyramid
        The image.
    circles
        Initial estimates with `x`, `y` and `radius` in pixels, shape (n,). They are not modified.
    step_px
        Each circle's sample spacing in pixels, shape (n,).
    ray_weights
        Float32 prior weights from 0 to 1, shape (n, rays). Its shape sets the number of rays.
    tolerance_steps
        Cut-off of the biweight: a ray with this residual or more has no weight.
    """
    ray_count = ray_weights.shape[1]
    cos, sin = compute_ray_directions(ray_count)
    offsets = np.empty((len(circles), 2))
    agreement = np.empty(len(circles))
    mean_ray_weight = np.empty(len(circles))
    profiles = np.empty((len(circles), SAMPLES_PER_RAY))

    def fit_batch(start: int) -> None:
        batch = slice(start, start + BATCH_SIZE)
        samples, visibility = sample_rays(pyramid, circles[batch], step_px[batch], ray_count)
        outputs = offsets[batch], agreement[batch], mean_ray_weight[batch], profiles[batch]
        _fit_sampled_rims(samples, visibility * ray_weights[batch], cos, sin, tolerance_steps, *outputs)

    list(map_in_threads(fit_batch, range(0, len(circles), BATCH_SIZE)))
    centres = np.column_stack([circles["x"], circles["y"]]) + offsets * step_px[:, None]
    # In column-major order, reductions over each profile's few samples vectorise across the circles.
    return RimFit(centres, agreement, mean_ray_weight, np.asfortranarray(profiles))


@compile_kernel
def _fit_sampled_rims(
    samples: FloatArray,
    ray_weights: FloatArray,
    cos: FloatArray,
    sin: FloatArray,
    tolerance: float,
    offsets: FloatArray,
    agreement: FloatArray,
    mean_ray_weight: FloatArray,
    profiles: FloatArray,
) -> None:
    """Fill the last four arrays for each circle of `samples`. `offsets` is the centre's correction in steps."""
    ray_count = len(cos)
    gradients = np.empty((GRADIENT_COUNT, ray_count), np.float32)
    inverse_norms = np.empty((SHIFT_COUNT, ray_count), np.float32)
    correlation = np.empty((SHIFT_COUNT, ray_count), np.float32)
    shifts = np.empty(ray_count, np.float32)
    match_weights = np.empty(ray_count, np.float32)
    inlier_weights = np.empty(ray_count, np.float32)
    for circle in range(len(samples)):
        for i in range(GRADIENT_COUNT):
            for ray in range(ray_count):
                gradients[i, ray] = samples[circle, i + 2, ray] - samples[circle, i, ray]
        _correlate_with_mean(gradients, ray_weights[circle], inverse_norms, correlation)
        _locate_correlation_peaks(correlation, ray_weights[circle], shifts, match_weights)
        offsets[circle, 0], offsets[circle, 1] = _fit_centre(shifts, match_weights, cos, sin, tolerance, inlier_weights)

        total_weight = np.float32(1e-6)
        total_inlier_weight = np.float32(1e-6)
        for ray in range(ray_count):
            total_weight += ray_weights[circle, ray]
            total_inlier_weight += inlier_weights[ray]
        agreement[circle] = total_inlier_weight / total_weight
        mean_ray_weight[circle] = total_weight / ray_count
        for i in range(SAMPLES_PER_RAY):
            weighted_sum = np.float32(0)
            for ray in range(ray_count):
                weighted_sum += inlier_weights[ray] * samples[circle, i, ray]
            profiles[circle, i] = weighted_sum / total_inlier_weight


@compile_subroutine
def _correlate_with_mean(
    gradients: FloatArray, ray_weights: FloatArray, inverse_norms: FloatArray, correlation: FloatArray
) -> None:
    """Fill `correlation[lag, ray]`: the cosine similarity to the template at a shift of `lag - MAX_SHIFT` steps.

    `inverse_norms` is scratch space of the same shape.
    """
    ray_count = len(ray_weights)
    for lag in range(SHIFT_COUNT):
        for ray in range(ray_count):
            energy = np.float32(1e-30)
            for i in range(TEMPLATE_START, TEMPLATE_STOP):
                energy += gradients[max(i + lag - MAX_SHIFT, 0), ray] ** 2
            inverse_norms[lag, ray] = np.float32(1) / np.sqrt(energy)
            correlation[lag, ray] = 0
    template_energy = np.float32(1e-30)
    for i in range(TEMPLATE_START, TEMPLATE_STOP):
        template = np.float32(0)
        for ray in range(ray_count):
            template += gradients[i, ray] * inverse_norms[MAX_SHIFT, ray] * ray_weights[ray]
        template_energy += template * template
        for lag in range(SHIFT_COUNT):
            for ray in range(ray_count):
                correlation[lag, ray] += template * gradients[max(i + lag - MAX_SHIFT, 0), ray]
    for lag in range(SHIFT_COUNT):
        for ray in range(ray_count):
            correlation[lag, ray] *= inverse_norms[lag, ray] / np.sqrt(template_energy)


@compile_subroutine
def _locate_correlation_peaks(
    correlation: FloatArray, ray_weights: FloatArray, shifts: FloatArray, match_weights: FloatArray
) -> None:
    """Fill in each ray's shift, by parabolic interpolation, and its prior weight times its peak correlation."""
    for ray in range(len(shifts)):
        best_lag = np.float32(1)
        before = correlation[0, ray]
        peak = correlation[1, ray]
        after = correlation[2, ray]
        for lag in range(2, SHIFT_COUNT - 1):
            if correlation[lag, ray] > peak:
                best_lag = np.float32(lag)
                before = correlation[lag - 1, ray]
                peak = correlation[lag, ray]
                after = correlation[lag + 1, ray]
        vertex = (after - before) / max(np.float32(4) * peak - np.float32(2) * (before + after), np.float32(1e-6))
        shifts[ray] = best_lag - np.float32(MAX_SHIFT) + min(max(vertex, np.float32(-1)), np.float32(1))
        match_weights[ray] = max(peak, np.float32(0)) * ray_weights[ray]


@compile_subroutine
def _fit_centre(
    shifts: FloatArray,
    match_weights: FloatArray,
    cos: FloatArray,
    sin: FloatArray,
    tolerance: float,
    inlier_weights: FloatArray,
) -> tuple[np.float32, np.float32]:
    """Fit `shift = dr + dx cos + dy sin` robustly. Return (dx, dy) in steps, and fill in the final `inlier_weights`."""
    dx = dy = dr = np.float32(0)
    for multiplier in TOLERANCE_SCHEDULE:
        inverse_cutoff_squared = np.float32(1 / (multiplier * tolerance) ** 2)
        total = sum_cos = sum_sin = sum_shift = np.float32(0)
        sum_cos_cos = sum_cos_sin = sum_shift_cos = sum_shift_sin = np.float32(0)
        for ray in range(len(shifts)):
            residual = shifts[ray] - dr - dx * cos[ray] - dy * sin[ray]
            root_biweight = max(np.float32(1) - residual * residual * inverse_cutoff_squared, np.float32(0))
            weight = match_weights[ray] * root_biweight * root_biweight
            inlier_weights[ray] = weight
            total += weight
            sum_cos += weight * cos[ray]
            sum_sin += weight * sin[ray]
            sum_shift += weight * shifts[ray]
            sum_cos_cos += weight * cos[ray] * cos[ray]
            sum_cos_sin += weight * cos[ray] * sin[ray]
            sum_shift_cos += weight * shifts[ray] * cos[ray]
            sum_shift_sin += weight * shifts[ray] * sin[ray]
        if total < 1:
            break
        # Centring the sums eliminates dr. Cramer's rule solves the remaining 2 x 2 normal equations.
        cos_cos = sum_cos_cos - sum_cos * sum_cos / total + np.float32(RIDGE_PENALTY)
        cos_sin = sum_cos_sin - sum_cos * sum_sin / total
        sin_sin = total - sum_cos_cos - sum_sin * sum_sin / total + np.float32(RIDGE_PENALTY)
        shift_cos = sum_shift_cos - sum_shift * sum_cos / total
        shift_sin = sum_shift_sin - sum_shift * sum_sin / total
        determinant = cos_cos * sin_sin - cos_sin * cos_sin
        dx = (shift_cos * sin_sin - shift_sin * cos_sin) / determinant
        dy = (shift_sin * cos_cos - shift_cos * cos_sin) / determinant
        dr = (sum_shift - dx * sum_cos - dy * sum_sin) / total
    return dx, dy
