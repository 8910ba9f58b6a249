"""Registration of each droplet in a fluorescence channel to bright-field.

Filter cubes shift a whole channel, and droplets move between exposures. A dye or probe fills its droplet, so the
droplet's centre in that channel is the centre of its circle or outline, fitted to the half-maximum contour. The
beadline is not used, since aligning on it would raise the relocation of a blank.
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.special import ndtri

from dropscope.core.parallel import compile_kernel, compile_subroutine
from dropscope.core.types import FloatArray, PixelArray
from dropscope.imaging.crops import to_kernel_array
from dropscope.imaging.outlines import interpolate_rays, is_circle
from dropscope.imaging.windows import compute_quantile, sample_unit_disc

SNR_DROPLET_COUNT = 100
MIN_SNR = 2
"""A channel whose droplets exceed the oil by fewer pixel SDs is not registered."""
MIN_UNSMOOTHED_SNR = 5
SMOOTHING_RADII = 0.07
MIN_FITTED_FRACTION = 0.1
NEIGHBOUR_COUNT = 7

LEVEL_POINTS = 0.6 * sample_unit_disc(32)
LEVEL_QUANTILE = 0.35
"""Below the median, since the beadline and cells are brighter than the solution."""
RAY_COUNT = 24
RAY_DIRECTIONS = np.array([[np.cos(angle), np.sin(angle)] for angle in np.linspace(0, 2 * np.pi, RAY_COUNT, False)])
RAY_STEP_RADII = 0.05
RAY_RANGES_RADII = ((0.7, 1.2), (0.4, 1.5), (0.7, 1.2))
"""The distances searched in each pass: two around the bright-field centre, and one around the second's estimate."""
MAX_SINGLE_PASS_SHIFT_RADII = 0.1
"""A precise fit with a smaller shift in the first pass needs no other."""
NORMAL_STEP_RAD = 0.1
MIN_RAY_FRACTION = 0.4
REWEIGHTING_ITERATIONS = 4
MAX_SHIFT_RADII = 0.6
MAX_SHIFT_ERROR_RADII = 0.02


class Registration(NamedTuple):
    """The registration of n droplets in one channel. All values are NaN if no dye fills the droplets."""

    shifts: FloatArray
    """x and y of each droplet's centre in the channel, less those in bright-field, in pixels, shape (n, 2)."""
    edge_blur_px: FloatArray
    """The SD of the Gaussian blur that would give each droplet's edge, shape (n,)."""


def register_droplets(
    image: PixelArray, discs: FloatArray, relative_rays: FloatArray, offset: FloatArray
) -> Registration:
    """Locate each droplet in a fluorescence channel. One without a clear edge takes its neighbours' median shift.

    Parameters
    ----------
    image
        The fluorescence channel, shape (height, width).
    discs
        x, y and radius of the droplets in bright-field, in pixels, shape (n, 3) with n > 0.
    relative_rays
        From `decode_relative_rays`, shape (n, rays).
    offset
        The intensity of the oil at each droplet in camera counts, shape (n,).
    """
    results = np.full((len(discs), 3), np.nan)
    sample = slice(None, None, len(discs) // SNR_DROPLET_COUNT + 1)
    inscribed_discs = np.column_stack([discs[sample, :2], discs[sample, 2] * relative_rays[sample].min(axis=1)])
    snr = _estimate_snr(image, inscribed_discs, offset[sample])
    smoothing_px = SMOOTHING_RADII * float(np.median(discs[:, 2])) if snr < MIN_UNSMOOTHED_SNR else 0.0
    if snr >= MIN_SNR:
        if smoothing_px:
            image = cv2.GaussianBlur(np.asarray(image, np.float32), (0, 0), smoothing_px)
        _fit_edges(to_kernel_array(image), np.ascontiguousarray(discs), relative_rays, offset.astype(float), results)

    shifts, edge_contrast = results[:, :2], results[:, 2]
    is_fitted = ~np.isnan(shifts[:, 0])
    if is_fitted.mean() < MIN_FITTED_FRACTION:
        return Registration(np.full_like(shifts, np.nan), np.full(len(discs), np.nan))
    ranks = np.arange(min(NEIGHBOUR_COUNT, is_fitted.sum())) + 1
    _, neighbours = KDTree(discs[is_fitted, :2], balanced_tree=False).query(discs[~is_fitted, :2], ranks)
    shifts[~is_fitted] = np.median(shifts[is_fitted][neighbours], axis=1)
    step_px = np.maximum(RAY_STEP_RADII * discs[:, 2], 1)
    total_blur_px = step_px / ndtri((1 + edge_contrast.clip(0.05, 0.98)) / 2)
    return Registration(shifts, np.sqrt((total_blur_px**2 - smoothing_px**2).clip(0)))


def _estimate_snr(image: PixelArray, discs: FloatArray, offset: FloatArray) -> float:
    """Divide the brighter droplets' level by the noise, from differences of adjacent pixels."""
    points = np.rint(discs[:, None, :2] + discs[:, None, 2:] * LEVEL_POINTS).astype(int)
    columns = points[..., 0].clip(1, image.shape[1] - 1)
    rows = points[..., 1].clip(0, image.shape[0] - 1)
    values = image[rows, columns].astype(float)
    noise = np.median(np.nan_to_num(np.abs(values - image[rows, columns - 1])), axis=1)  # 0.95 SD of white noise.
    level = np.nan_to_num(np.median(values, axis=1) - offset)
    return float(np.quantile(level / noise.clip(1e-30), 1 - 2 * MIN_FITTED_FRACTION))


@compile_subroutine
def _sample_bilinear(image: PixelArray, x: float, y: float) -> float:
    """Interpolate the image at a point, or return NaN outside it."""
    if not (0 <= x < image.shape[1] - 1 and 0 <= y < image.shape[0] - 1):
        return np.nan
    # Unsigned indices spare the test for negative ones, and signed conversions from and to floats are the faster.
    one = np.uint64(1)
    column = np.uint64(int(x))
    row = np.uint64(int(y))
    right = x - int(x)
    upper = (1 - right) * image[row, column] + right * image[row, column + one]
    lower = (1 - right) * image[row + one, column] + right * image[row + one, column + one]
    return float(upper + (y - int(y)) * (lower - upper))


@compile_kernel
def _fit_edges(
    image: PixelArray, discs: FloatArray, relative_rays: FloatArray, offsets: FloatArray, results: FloatArray
) -> None:
    """Write the shift in x and y, and the fractional decrease across the edge, of each droplet that can be fitted."""
    levels = np.empty(len(LEVEL_POINTS), np.float32)
    points = np.empty((RAY_COUNT, 3))
    origins = np.empty((RAY_COUNT, 2))
    rays = np.empty((RAY_COUNT, 3))
    weights = np.empty(RAY_COUNT)
    for index in range(len(discs)):
        x, y, radius = discs[index, 0], discs[index, 1], discs[index, 2]
        inradius = radius * _describe_rays(relative_rays[index], rays)
        for i in range(len(levels)):
            levels[i] = _sample_bilinear(image, x + inradius * LEVEL_POINTS[i, 0], y + inradius * LEVEL_POINTS[i, 1])
        height = compute_quantile(levels, LEVEL_QUANTILE) - offsets[index]
        if not np.isfinite(height):
            continue
        threshold = offsets[index] + height / 2
        step = max(RAY_STEP_RADII * radius, 1.0)
        max_error = MAX_SHIFT_ERROR_RADII * radius
        for pass_index, (start, stop) in enumerate(RAY_RANGES_RADII):
            count = _find_crossings(image, x, y, radius, rays, start, stop, step, threshold, points, origins)
            dx, dy, edge_radius, error = _fit_circle(points[:count], weights[:count])
            if pass_index == 0 and not (error < max_error and np.hypot(dx, dy) < MAX_SINGLE_PASS_SHIFT_RADII * radius):
                continue
            x += dx
            y += dy
            if pass_index == 0 or error == np.inf:
                break
        shift_x = x - discs[index, 0]
        shift_y = y - discs[index, 1]
        if error < max_error and np.hypot(shift_x, shift_y) < MAX_SHIFT_RADII * radius:
            decrease = weight_sum = 0.0
            for i in range(count):
                weight_sum += weights[i]
                for sign in (-1, 1):
                    distance = edge_radius + sign * step
                    cos, sin = points[i, 0], points[i, 1]
                    value = _sample_bilinear(
                        image, x + origins[i, 0] + distance * cos, y + origins[i, 1] + distance * sin
                    )
                    decrease -= sign * weights[i] * value
            results[index, 0] = shift_x
            results[index, 1] = shift_y
            results[index, 2] = decrease / weight_sum / height


@compile_subroutine
def _describe_rays(relative_rays: FloatArray, rays: FloatArray) -> float:
    """Write an outline's unit normal (x, y) and its relative distance at each of `RAY_DIRECTIONS`.

    Returns the least of the distances.
    """
    is_round = is_circle(relative_rays)
    min_length = np.inf
    for ray in range(RAY_COUNT):
        cos, sin = RAY_DIRECTIONS[ray, 0], RAY_DIRECTIONS[ray, 1]
        rays[ray, 0], rays[ray, 1], rays[ray, 2] = cos, sin, relative_rays[0]
        if not is_round:
            length = interpolate_rays(relative_rays, cos, sin)
            after = interpolate_rays(relative_rays, cos - NORMAL_STEP_RAD * sin, sin + NORMAL_STEP_RAD * cos)
            before = interpolate_rays(relative_rays, cos + NORMAL_STEP_RAD * sin, sin - NORMAL_STEP_RAD * cos)
            slope = (after - before) / (2 * NORMAL_STEP_RAD * length)
            norm = np.sqrt(1 + slope**2)
            rays[ray, 0], rays[ray, 1], rays[ray, 2] = (cos + slope * sin) / norm, (sin - slope * cos) / norm, length
        min_length = min(min_length, rays[ray, 2])
    return min_length


@compile_subroutine
def _find_crossings(
    image: PixelArray,
    x: float,
    y: float,
    radius: float,
    rays: FloatArray,
    start: float,
    stop: float,
    step: float,
    threshold: float,
    points: FloatArray,
    origins: FloatArray,
) -> int:
    """Find where each ray from (x, y) falls below `threshold`, from `start` to `stop` of its length, and count those.

    A row of `points` is the outline's normal, and the crossing's distance along it from that row of `origins`: the
    point, relative to (x, y), that lies `radius` inside the outline. For a circle it is the centre.
    """
    count = 0
    for ray in range(RAY_COUNT):
        cos, sin = RAY_DIRECTIONS[ray, 0], RAY_DIRECTIONS[ray, 1]
        length = radius * rays[ray, 2]
        distance = start * length
        previous = _sample_bilinear(image, x + distance * cos, y + distance * sin)
        while previous > threshold and distance < stop * length:
            distance += step
            value = _sample_bilinear(image, x + distance * cos, y + distance * sin)
            if value <= threshold:
                normal_x, normal_y = rays[ray, 0], rays[ray, 1]
                crossing = distance - step * (threshold - value) / (previous - value)
                points[count, 0] = normal_x
                points[count, 1] = normal_y
                points[count, 2] = radius + (crossing - length) * (normal_x * cos + normal_y * sin)
                origins[count, 0] = length * cos - radius * normal_x
                origins[count, 1] = length * sin - radius * normal_y
                count += 1
            previous = value
    return count


@compile_subroutine
def _fit_circle(points: FloatArray, weights: FloatArray) -> tuple[float, float, float, float]:
    """Fit `distance = radius + dx cos + dy sin` by reweighted least squares, which discounts neighbours and cells.

    Returns dx, dy, the radius and the standard error of the centre, which is infinite with too few points. `weights` is
    overwritten.
    """
    if len(points) < MIN_RAY_FRACTION * RAY_COUNT:
        return 0.0, 0.0, 0.0, np.inf
    weights[:] = 1
    dx = dy = radius = error = 0.0
    for _ in range(REWEIGHTING_ITERATIONS):
        total = cos = sin = distance = xx = xy = yy = xd = yd = 0.0
        for i in range(len(points)):
            total += weights[i]
            cos += weights[i] * points[i, 0]
            sin += weights[i] * points[i, 1]
            distance += weights[i] * points[i, 2]
        for i in range(len(points)):
            u = points[i, 0] - cos / total
            v = points[i, 1] - sin / total
            xx += weights[i] * u * u
            xy += weights[i] * u * v
            yy += weights[i] * v * v
            xd += weights[i] * u * points[i, 2]
            yd += weights[i] * v * points[i, 2]
        determinant = xx * yy - xy * xy
        dx = (xd * yy - yd * xy) / determinant
        dy = (yd * xx - xd * xy) / determinant
        radius = (distance - dx * cos - dy * sin) / total
        scale = 1e-3
        for i in range(len(points)):
            residual = abs(points[i, 2] - radius - dx * points[i, 0] - dy * points[i, 1])
            scale += weights[i] * residual / total
            weights[i] = residual
        for i in range(len(points)):
            weights[i] = 1 / (1 + (weights[i] / (4 * scale)) ** 2) ** 2  # Geman-McClure.
        error = scale * np.sqrt((xx + yy) / determinant)
    return dx, dy, radius, error


@compile_kernel
def sample_shifted_windows(image: PixelArray, corners: FloatArray, size: int) -> FloatArray:
    """Sample windows at fractional coordinates. Cubic interpolation is used, since a linear one would blur the line.

    Parameters
    ----------
    image
        From `to_kernel_array`, shape (height, width). Beyond its border the nearest pixel is repeated.
    corners
        x and y of each window's first sample in pixels, shape (n, 2).
    size
        The side of a window in pixels.

    Returns
    -------
    FloatArray
        Float32, shape (n, size, size).
    """
    height, width = image.shape
    windows = np.empty((len(corners), size, size), np.float32)
    line = np.empty(size + 3, np.float32)
    filtered = np.empty((size + 3, size), np.float32)
    for index in range(len(corners)):
        left = int(np.floor(corners[index, 0])) - 1
        top = int(np.floor(corners[index, 1])) - 1
        a, b, c, d = _compute_cubic_taps(corners[index, 0] - left - 1)
        for i in range(size + 3):
            row = image[min(max(top + i, 0), height - 1)]
            if 0 <= left <= width - size - 3:
                for j in range(size + 3):
                    line[j] = row[np.uint64(left + j)]
            else:
                for j in range(size + 3):
                    line[j] = row[min(max(left + j, 0), width - 1)]
            for j in range(size):
                filtered[i, j] = a * line[j] + b * line[j + 1] + c * line[j + 2] + d * line[j + 3]
        a, b, c, d = _compute_cubic_taps(corners[index, 1] - top - 1)
        for i in range(size):
            for j in range(size):
                upper = a * filtered[i, j] + b * filtered[i + 1, j]
                windows[index, i, j] = upper + c * filtered[i + 2, j] + d * filtered[i + 3, j]
    return windows


@compile_subroutine
def _compute_cubic_taps(t: float) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Compute the Catmull-Rom weights of four samples, at the fraction `t` from the second to the third."""
    return (
        np.float32(-0.5 * t * (1 - t) ** 2),
        np.float32(1 - 2.5 * t**2 + 1.5 * t**3),
        np.float32(0.5 * t + 2 * t**2 - 1.5 * t**3),
        np.float32(-0.5 * t**2 * (1 - t)),
    )
