"""Compiled kernels of `Beadlines`, on square windows that are flattened to one dimension.

Each sample of a window has an integer weight: positive on the line, `BACKGROUND` in the rest of the droplet, and 0
where it is excluded (a cell, the rim, the line's blurred fringe). Lengths are in samples of the window.
"""

import numpy as np

from dropscope.core.parallel import compile_kernel, compile_subroutine
from dropscope.core.types import FloatArray, IntArray
from dropscope.imaging.outlines import interpolate_rays, is_circle
from dropscope.imaging.windows import compute_maximum, compute_quantile

BACKGROUND = -1
INNER_RADIUS_FRACTION = 0.8
"""Only this central part of a droplet is used, which excludes the rim."""

MIN_LINE_LENGTH_RADII = 0.4
"""A dark object that is shorter along the line's direction is a cell or debris."""
MIN_LINE_SNR = 4
MIN_LINE_CONTRAST = 0.08
CORE_FRACTION = 0.5
"""Samples above this fraction of the peak darkness belong to the line."""
FRINGE_FRACTION = 0.1
"""Samples above this fraction of the peak darkness, and their neighbours, are not background."""
WEIGHT_SCALE = 200
"""Weight per unit of relative darkness. The darkest sample gets 100, which fits in int8."""
SCHARR_RATIO = 10 / 3
"""Centre over corner coefficient of the Scharr gradient, which is nearly isotropic."""

MEAN_DOME_HEIGHT = 0.8
"""Approximate mean thickness of a unit sphere over the inner disc. Subtracting it centres the regressor."""
MIN_REFIT_SIGNAL_SD = 0.3
CLIP_SD = 2.8
CLIP_ITERATIONS = 5
MIN_LINE_SAMPLES = 4
MIN_BACKGROUND_SAMPLES = 12
MAX_RELOCATION_ERROR = 0.25


@compile_kernel
def mask_cells(weights: IntArray, discs: FloatArray, cell_ranges: IntArray, cells: FloatArray) -> IntArray:
    """Copy the weights, with 0 inside each cell's mask.

    Parameters
    ----------
    weights
        Shape (n, size * size).
    discs
        x, y and radius of each droplet in its window, shape (n, 3).
    cell_ranges
        Start and stop of each droplet's rows in `cells`, shape (n, 2).
    cells
        x and y from the droplet's centre, and mask radius, shape (m, 3).
    """
    masked = weights.copy()
    size = round(np.sqrt(weights.shape[1]))
    for index in range(len(masked)):
        for cell in range(cell_ranges[index, 0], cell_ranges[index, 1]):
            x = discs[index, 0] + cells[cell, 0]
            y = discs[index, 1] + cells[cell, 1]
            radius = cells[cell, 2]
            for row in range(max(int(y - radius), 0), min(int(y + radius) + 1, size)):
                for column in range(max(int(x - radius), 0), min(int(x + radius) + 1, size)):
                    if (column - x) ** 2 + (row - y) ** 2 < radius**2:
                        masked[index, row * size + column] = 0
    return masked


@compile_kernel
def segment_lines(
    windows: FloatArray,
    grid: FloatArray,
    discs: FloatArray,
    relative_rays: FloatArray,
    probe_points: FloatArray,
    weights: IntArray,
) -> FloatArray:
    """Segment the dark, elongated structure in each bright-field window.

    Parameters
    ----------
    windows
        Shape (n, size * size).
    grid
        x and y of each sample, shape (2, size * size).
    discs
        x, y and radius of each droplet in its window, shape (n, 3).
    relative_rays
        From `decode_relative_rays`, shape (n, rays).
    probe_points
        Where the droplet's brightness and noise are sampled, in radii from its centre, shape (k, 2).
    weights
        Shape (n, size * size). On entry 1, or 0 where masked. Overwritten with the segmentation if a line is found.

    Returns
    -------
    FloatArray
        Each line's angle in degrees (NaN without a line) and the fraction of the inner disc that it covers, (n, 2).
    """
    results = np.empty((len(windows), 2), np.float32)
    length = windows.shape[1]
    size = int(grid[0, -1]) + 1
    probe_values = np.empty(len(probe_points), np.float32)
    squared_distance = np.empty(length, np.float32)
    line_darkness = np.empty(length, np.float32)
    # Zero padding on both sides makes a shifted window a plain slice.
    padded_darkness = np.zeros(3 * length, np.float32)
    darkness = padded_darkness[length : 2 * length]
    for index in range(len(windows)):
        window = windows[index]
        weight = weights[index]
        x = discs[index, 0]
        y = discs[index, 1]
        radius = discs[index, 2]
        rays = relative_rays[index]
        is_round = is_circle(rays)
        for probe in range(len(probe_points)):
            dx, dy = probe_points[probe, 0], probe_points[probe, 1]
            scale = radius if is_round else radius * interpolate_rays(rays, dx, dy)
            probe_values[probe] = window[int(y + scale * dy + 0.5) * size + int(x + scale * dx + 0.5)]
        # Upper quantiles, since the line fills the lower ones.
        level = np.float32(compute_quantile(probe_values, 0.65))
        noise = compute_quantile(probe_values, 0.85) - level
        _compute_squared_distances(grid, x, y, radius, rays, squared_distance)
        for i in range(length):
            is_inside = squared_distance[i] < np.float32(INNER_RADIUS_FRACTION**2)
            sample_darkness = level - window[i] if is_inside else np.float32(0)
            sample_weight = weight[i] if is_inside else 0
            darkness[i] = sample_darkness
            weight[i] = sample_weight

        # Morphological opening by a pair of points along the line, which removes short objects.
        angle = _estimate_orientation(window, size, squared_distance)
        min_length = MIN_LINE_LENGTH_RADII * radius * min(interpolate_rays(rays, np.cos(angle), np.sin(angle)), 1.0)
        stride = round(min_length * np.sin(angle)) * size + round(min_length * np.cos(angle))
        ahead = padded_darkness[length + stride :]
        behind = padded_darkness[length - stride :]
        for i in range(length):
            line_darkness[i] = min(darkness[i], max(ahead[i], behind[i])) * np.float32(weight[i])

        peak = compute_maximum(line_darkness)
        if peak > max(MIN_LINE_SNR * noise, MIN_LINE_CONTRAST * abs(level)):
            fringe = max(FRINGE_FRACTION * peak, 2 * noise)
            upper_left = padded_darkness[length - size - 1 :]
            results[index, 0] = np.degrees(angle) % 180
            results[index, 1] = _assign_weights(line_darkness, upper_left, size, peak, fringe, weight)
        else:
            results[index, 0] = np.nan
            results[index, 1] = 0
    return results


@compile_subroutine
def _compute_squared_distances(
    grid: FloatArray, x: float, y: float, radius: float, relative_rays: FloatArray, out: FloatArray
) -> None:
    """Write each sample's squared distance from (x, y) to `out`, relative to the outline's in the same direction."""
    centre_x = np.float32(x)
    centre_y = np.float32(y)
    scale = np.float32(radius**-2)
    for i in range(len(out)):
        out[i] = ((grid[0, i] - centre_x) ** 2 + (grid[1, i] - centre_y) ** 2) * scale
    if not is_circle(relative_rays):
        for i in range(len(out)):
            out[i] /= interpolate_rays(relative_rays, grid[0, i] - x, grid[1, i] - y) ** 2


@compile_subroutine
def _estimate_orientation(window: FloatArray, size: int, squared_distance: FloatArray) -> float:
    """Estimate the direction of least change from the structure tensor, in radians from the x towards the y axis."""
    above = window
    middle = window[size:]
    below = window[2 * size :]
    centre_distance = squared_distance[size + 1 :]
    xx_minus_yy = np.float32(0)
    xy = np.float32(0)
    for i in range(len(below) - 2):
        diagonal = below[i + 2] - above[i]
        antidiagonal = above[i + 2] - below[i]
        dx = np.float32(SCHARR_RATIO) * (middle[i + 2] - middle[i]) + diagonal + antidiagonal
        dy = np.float32(SCHARR_RATIO) * (below[i + 1] - above[i + 1]) + diagonal - antidiagonal
        is_central = np.float32(centre_distance[i] < np.float32(0.5))
        xx_minus_yy = xx_minus_yy + is_central * (dx * dx - dy * dy)
        xy = xy + is_central * dx * dy
    is_number = xx_minus_yy == xx_minus_yy  # False if the window contains NaN.
    return 0.5 * np.arctan2(2 * xy, xx_minus_yy) + np.pi / 2 if is_number else 0.0


@compile_subroutine
def _assign_weights(
    line_darkness: FloatArray, above: FloatArray, size: int, peak: np.float32, fringe: np.float32, weights: IntArray
) -> float:
    """Label each sample as line, background or excluded, and return the line's fraction of the unmasked samples.

    `above` is the darkness, shifted so that index i holds the upper left neighbour of sample i.
    """
    middle = above[size:]
    below = above[2 * size :]
    scale = np.float32(WEIGHT_SCALE / peak)
    threshold = np.float32(fringe)
    line_count = np.int32(0)
    unmasked_count = np.int32(0)
    for i in range(len(line_darkness)):
        is_fringe = False
        for k in range(3):
            is_fringe |= (above[i + k] > threshold) | (middle[i + k] > threshold) | (below[i + k] > threshold)
        weight = np.int32(line_darkness[i] * scale - np.float32(WEIGHT_SCALE * CORE_FRACTION))
        line_count = np.int32(line_count + (weight > 0))
        unmasked_count = np.int32(unmasked_count + weights[i])
        weights[i] = weight if weight > 0 else 0 if is_fringe else BACKGROUND * weights[i]
    return line_count / unmasked_count


@compile_kernel
def compute_relocations(
    windows: FloatArray,
    grid: FloatArray,
    discs: FloatArray,
    relative_rays: FloatArray,
    offsets: FloatArray,
    weights: IntArray,
) -> FloatArray:
    """Divide each line's weighted mean by the background under it, which is modelled as a constant plus a dome.

    Parameters
    ----------
    windows
        Fluorescence, shape (n, size * size).
    grid
        x and y of each sample, shape (2, size * size).
    discs
        x, y and radius of each droplet in its window, shape (n, 3).
    relative_rays
        From `decode_relative_rays`, shape (n, rays).
    offsets
        Subtracted from both line and background, in camera counts, shape (n,).
    weights
        From `segment_lines`, shape (n, size * size).

    Returns
    -------
    FloatArray
        The ratio, its standard error, the background and the line's excess over it, shape (n, 4). All are NaN where
        the samples are too few, and the first two also where they are too noisy.
    """
    dome = np.empty(windows.shape[1], np.float32)
    results = np.full((len(windows), 4), np.nan, np.float32)
    for index in range(len(windows)):
        window = windows[index]
        weight = weights[index]
        _compute_squared_distances(grid, discs[index, 0], discs[index, 1], discs[index, 2], relative_rays[index], dome)
        weight_sum = squared_weight_sum = line_sum = dome_sum = np.float32(0)
        for i in range(len(dome)):
            dome[i] = np.sqrt(abs(np.float32(1) - dome[i])) - np.float32(MEAN_DOME_HEIGHT)
            line_weight = np.float32(max(weight[i], np.int8(0)))
            weight_sum += line_weight
            squared_weight_sum += line_weight * line_weight
            line_sum += line_weight * window[i]
            dome_sum += line_weight * dome[i]
        line_mean = line_sum / weight_sum
        dome_mean = dome_sum / weight_sum

        level, slope, sd, count = _fit_background(window, dome, weight, np.float64(line_mean), 0.0, -np.inf, np.inf)
        if abs(line_mean - level - slope * dome_mean) > MIN_REFIT_SIGNAL_SD * sd:
            # Beads too faint for bright-field fluoresce too and bias the fit. Refit to the darker samples, then
            # apply sigma clipping.
            level, slope, sd, count = _fit_background(window, dome, weight, level, 0.0, -np.inf, 0.0)
            level, slope, sd, count = _fit_background(window, dome, weight, level, slope, -np.inf, 0.0)
            for _ in range(CLIP_ITERATIONS):
                limit = CLIP_SD * sd
                level, slope, sd, count = _fit_background(window, dome, weight, level, slope, -limit, limit)
        background = level + slope * dome_mean - offsets[index]
        error = sd * np.sqrt(squared_weight_sum / weight_sum**2 + 1 / count) / background
        has_samples = weight_sum**2 > MIN_LINE_SAMPLES * squared_weight_sum and count >= MIN_BACKGROUND_SAMPLES
        if has_samples:
            results[index, 2] = background
            results[index, 3] = line_mean - offsets[index] - background
        if has_samples and background > 0 and error < MAX_RELOCATION_ERROR:
            results[index, 0] = (line_mean - offsets[index]) / background
            results[index, 1] = error
    return results


@compile_subroutine
def _fit_background(
    window: FloatArray,
    dome: FloatArray,
    weights: IntArray,
    level: float,
    slope: float,
    min_residual: float,
    max_residual: float,
) -> tuple[float, float, float, float]:
    """Refit `level + slope * dome` by least squares to the background samples whose residuals are within the limits.

    Returns the new level and slope, the residual SD and the number of samples used.
    """
    tolerance = 1e-5 * abs(level)  # Keeps the samples of a noise-free image within the limits.
    old_level = np.float32(level)
    old_slope = np.float32(slope)
    lower = np.float32(min_residual - tolerance)
    upper = np.float32(max_residual + tolerance)
    # Sums of the normal equations, with x the dome and y the residual.
    count = sum_x = sum_xx = sum_y = sum_xy = sum_yy = np.float32(0)
    for i in range(len(dome)):
        residual = window[i] - old_level - old_slope * dome[i]
        is_inlier = np.float32((weights[i] == BACKGROUND) & (lower <= residual) & (residual <= upper))
        count += is_inlier
        sum_x += is_inlier * dome[i]
        sum_xx += is_inlier * dome[i] * dome[i]
        sum_y += is_inlier * residual
        sum_xy += is_inlier * residual * dome[i]
        sum_yy += is_inlier * residual * residual
    covariance = np.float64(count) * sum_xy - np.float64(sum_x) * sum_y
    variance = np.float64(count) * sum_xx - np.float64(sum_x) * sum_x
    slope_update = covariance / variance
    level_update = (sum_y - slope_update * sum_x) / count
    sd = np.sqrt(max(sum_yy - level_update * sum_y - slope_update * sum_xy, 0.0) / count)
    return level + level_update, slope + slope_update, sd, np.float64(count)
