"""Laplacian-of-Gaussian peaks in windows of a stain: the kernels of `cells.find_cells`.

The response is the negative Laplacian of the smoothed window. It separates touching cells long before their intensity
shows a dip. Windows are flattened, so `index ± 1` are a sample's horizontal neighbours and `index ± size` its vertical
ones. All lengths are in samples.
"""

import numpy as np

from dropscope.core.parallel import compile_kernel, compile_subroutine
from dropscope.core.types import FloatArray
from dropscope.imaging.outlines import find_ray_range, interpolate_rays, is_circle
from dropscope.imaging.windows import compute_maximum, compute_quantile, sample_unit_disc

PEAK_COLUMNS = ("window", "x", "y", "radius", "brightness", "response", "minor_curvature", "prominence")
_WINDOW, _X, _Y, _RADIUS, _BRIGHTNESS, _RESPONSE, _MINOR_CURVATURE, _PROMINENCE = range(len(PEAK_COLUMNS))

TAP_COUNT = 9
WINDOW_MARGIN = 2
"""Samples that a window needs around its droplet, for a cell at the rim."""
WHITE_NOISE_GAIN = 0.163
"""For white noise and a sigma of 1, the ratio of the response to the raw samples' second difference."""
CANDIDATE_MADS = 7
MIN_CURVATURE_RATIO = 0.12
"""Minimum ratio of a peak's principal curvatures. It rejects beadlines and the edges of fluorescent droplets."""
MIN_VALLEY_DEPTH = 0.08
"""Minimum drop of the response towards a stronger peak, as a fraction of the weaker peak's response."""
HALO_RESPONSE_RATIO = 0.06
"""A peak below this fraction of a nearby peak's response belongs to that peak's halo."""
MIN_SEPARATION_RADII = 1.35
"""Closer peaks lie on the plateau of one cell."""
NEIGHBOURHOOD_SIGMAS = 8
RIDGE_HEIGHT_RATIO = 0.7
RADIUS_PER_WIDTH = 0.53
"""Slightly over a half, since it applies to the narrowest width and cells are seldom exactly round."""
_RIDGE_DIRECTIONS = np.exp(2j * np.pi * np.arange(32) / 32)
_NOISE_PROBES = 0.8 * sample_unit_disc(128)


def find_peaks(
    windows: FloatArray, discs: FloatArray, relative_rays: FloatArray, sigma: float
) -> tuple[FloatArray, FloatArray]:
    """Find the candidate cells inside one droplet per window.

    Parameters
    ----------
    windows
        Float32, shape (n, size, size).
    discs
        The droplet (x, y, radius) in each window, in samples, shape (n, 3).
    relative_rays
        From `decode_relative_rays`, shape (n, rays).
    sigma
        Standard deviation of the Gaussian, in samples.

    Returns
    -------
    peaks : FloatArray
        One row of `PEAK_COLUMNS` per candidate.
    noise_estimates : FloatArray
        Shape (n, 2): the median absolute response in each droplet, and its expected value if the differences between
        adjacent samples were all white noise.
    """
    taps = np.exp(-0.5 * ((np.arange(TAP_COUNT) - TAP_COUNT // 2) / sigma) ** 2, dtype=np.float32)
    peaks = np.empty((windows.size // 4, len(PEAK_COLUMNS)), np.float32)
    noise_estimates = np.empty((len(windows), 2), np.float32)
    flat_windows = windows.reshape(len(windows), -1)
    peak_count = _scan_windows(
        flat_windows,
        windows.shape[1],
        discs,
        relative_rays,
        taps / taps.sum(),
        sigma,
        _NOISE_PROBES,
        peaks,
        noise_estimates,
    )
    return peaks[:peak_count].copy(), noise_estimates


@compile_kernel
def _scan_windows(
    windows: FloatArray,
    size: int,
    discs: FloatArray,
    relative_rays: FloatArray,
    taps: FloatArray,
    sigma: float,
    probes: FloatArray,
    peaks: FloatArray,
    noise_estimates: FloatArray,
) -> int:
    """Fill `peaks` and `noise_estimates`, and return the number of peaks."""
    padding = TAP_COUNT // 2 * size
    padded = np.empty(size * size + 2 * padding, np.float32)
    smoothed = np.empty(size * size, np.float32)
    response = np.zeros(size * size, np.float32)
    probe_responses = np.empty(len(probes), np.float32)
    probe_differences = np.empty(len(probes), np.float32)
    probe_values = np.empty(len(probes), np.float32)
    peak_count = 0
    for window in range(len(windows)):
        raw = windows[window]
        x = discs[window, 0]
        y = discs[window, 1]
        radius = discs[window, 2]
        _compute_response(raw, size, taps, padded, smoothed, response)
        rays = relative_rays[window]
        is_round = is_circle(rays)
        for probe in range(len(probes)):
            scale = radius if is_round else radius * interpolate_rays(rays, probes[probe, 0], probes[probe, 1])
            index = int(y + scale * probes[probe, 1] + 0.5) * size + int(x + scale * probes[probe, 0] + 0.5)
            probe_responses[probe] = abs(response[index])
            probe_differences[probe] = abs(2 * raw[index] - raw[index - 1] - raw[index + 1])
            probe_values[probe] = raw[index]
        response_mad = compute_quantile(probe_responses, 0.5)
        white_noise_mad = compute_quantile(probe_differences, 0.5) * WHITE_NOISE_GAIN / sigma**3
        noise_estimates[window, 0] = response_mad
        noise_estimates[window, 1] = white_noise_mad
        rounding_error = 1e-6 * abs(probe_values[0])
        threshold = max(CANDIDATE_MADS * min(response_mad, 2 * white_noise_mad), rounding_error)
        if not compute_maximum(response) > threshold:
            continue
        baseline = compute_quantile(probe_values, 0.5)
        first_peak = peak_count
        max_radius = radius * find_ray_range(rays)[1]
        for row in range(max(int(y - max_radius), 1), min(int(y + max_radius) + 2, size - 1)):
            half_chord = np.sqrt(max(max_radius**2 - (row - y) ** 2, 0.0))
            for index in range(row * size + int(x - half_chord) + 1, row * size + int(x + half_chord) + 1):
                if response[index] > threshold and _is_extended_maximum(raw, response, index, size, baseline):
                    dx, dy = index - row * size - x, row - y
                    if is_round or np.sqrt(dx**2 + dy**2) < radius * interpolate_rays(rays, dx, dy):
                        peak_count += _measure_peak(smoothed, response, index, size, baseline, sigma, peaks[peak_count])
        _compute_prominences(response, size, peaks[first_peak:peak_count], NEIGHBOURHOOD_SIGMAS * sigma)
        for peak in range(first_peak, peak_count):
            peaks[peak, _WINDOW] = window
    return peak_count


@compile_subroutine
def _compute_response(
    raw: FloatArray, size: int, taps: FloatArray, padded: FloatArray, smoothed: FloatArray, response: FloatArray
) -> None:
    """Fill `smoothed` and `response`; `padded` is scratch space. Rows wrap into each other only outside the droplet."""
    half = TAP_COUNT // 2
    stride = np.uint64(size)
    row_filtered = padded[half * size + half :]
    for i in range(len(raw) - 2 * half):
        total = np.float32(0)
        for tap in range(TAP_COUNT):
            total += taps[tap] * raw[i + tap]
        row_filtered[i] = total
    for i in range(half * size + half):
        padded[i] = row_filtered[size // 2]
        padded[len(padded) - 1 - i] = row_filtered[len(raw) - size // 2 - half]
    for i in range(len(raw)):
        total = np.float32(0)
        for tap in range(TAP_COUNT):
            total += taps[tap] * padded[np.uint64(i) + np.uint64(tap) * stride]
        smoothed[i] = total
    # Offset views keep every index non-negative, which lets the loop vectorise.
    middle = smoothed[size - 1 :]
    below = smoothed[2 * size :]
    output = response[size:]
    for i in range(len(below)):
        output[i] = np.float32(4) * middle[i + 1] - middle[i] - middle[i + 2] - smoothed[i] - below[i]


@compile_subroutine
def _is_extended_maximum(raw: FloatArray, response: FloatArray, index: int, size: int, baseline: float) -> bool:
    """Test for a maximum of the response over 3 x 3 samples, of which more than two are bright, unlike hot pixels."""
    max_value = raw[index]
    for row_centre in range(index - size, index + size + 1, size):
        for neighbour in range(row_centre - 1, row_centre + 2):
            is_earlier_tie = response[neighbour] == response[index] and neighbour < index
            if not response[neighbour] <= response[index] or is_earlier_tie:
                return False
            max_value = max(max_value, raw[neighbour])
    bright_count = 0
    for row_centre in range(index - size, index + size + 1, size):
        for neighbour in range(row_centre - 1, row_centre + 2):
            bright_count += raw[neighbour] - baseline > 0.2 * (max_value - baseline)
    return bright_count > 2


@compile_subroutine
def _measure_peak(
    smoothed: FloatArray, response: FloatArray, index: int, size: int, baseline: float, sigma: float, peak: FloatArray
) -> bool:
    """Fill the row `peak`, or return False if the maximum lies on a ridge or an edge."""
    curvature_x = 2 * smoothed[index] - smoothed[index - 1] - smoothed[index + 1]
    curvature_y = 2 * smoothed[index] - smoothed[index - size] - smoothed[index + size]
    below = index + size
    above = index - size
    curvature_xy = (smoothed[below + 1] + smoothed[above - 1] - smoothed[below - 1] - smoothed[above + 1]) / 4
    # The principal curvatures are `mean_curvature ± anisotropy`.
    mean_curvature = (curvature_x + curvature_y) / 2
    anisotropy = np.sqrt(((curvature_x - curvature_y) / 2) ** 2 + curvature_xy**2)
    minor_curvature = mean_curvature - anisotropy
    if not (minor_curvature > MIN_CURVATURE_RATIO * (mean_curvature + anisotropy) and smoothed[index] > baseline):
        return False
    if _is_ridge_end(smoothed, index, size, baseline, sigma):
        return False
    for column, coordinate, stride in ((_X, index % size, 1), (_Y, index // size, size)):
        before = response[index - stride]
        after = response[index + stride]
        peak[column] = coordinate + (after - before) / (2 * (2 * response[index] - before - after))
    # The narrowest full width at half maximum is the cell's own, even in a clump.
    half_maximum = (smoothed[index] + baseline) / 2
    width = np.inf
    for stride, stride_length in ((1, 1.0), (size, 1.0), (size + 1, 1.414), (size - 1, 1.414)):
        forward = _find_level_crossing(smoothed, index, stride, half_maximum, size)
        backward = _find_level_crossing(smoothed, index, -stride, half_maximum, size)
        width = min(width, stride_length * (forward + backward))
    peak[_RADIUS] = RADIUS_PER_WIDTH * width
    peak[_BRIGHTNESS] = smoothed[index] - baseline
    peak[_RESPONSE] = response[index]
    peak[_MINOR_CURVATURE] = minor_curvature
    return True


@compile_subroutine
def _is_ridge_end(smoothed: FloatArray, index: int, size: int, baseline: float, sigma: float) -> bool:
    """Test whether the height stays constant in some direction, as at the tip of a fluorescent beadline."""
    for direction in _RIDGE_DIRECTIONS:
        min_height = max_height = smoothed[index] - baseline
        for sigmas in range(4, 16, 2):
            sample = index + round(sigmas * sigma * direction.imag) * size + round(sigmas * sigma * direction.real)
            height = smoothed[sample] - baseline if 0 <= sample < len(smoothed) else 0.0
            min_height = min(min_height, height)
            max_height = max(max_height, height)
            if min_height < RIDGE_HEIGHT_RATIO * max_height:
                break
        else:
            return True
    return False


@compile_subroutine
def _find_level_crossing(smoothed: FloatArray, index: int, stride: int, level: float, size: int) -> float:
    """Find the interpolated number of strides from `index` at which the intensity falls below `level`."""
    for stride_count in range(size // 2):
        if not 0 <= index + stride < len(smoothed):
            break
        if smoothed[index + stride] < level:
            return stride_count + (smoothed[index] - level) / (smoothed[index] - smoothed[index + stride])
        index += stride
    return size / 2


@compile_subroutine
def _compute_prominences(response: FloatArray, size: int, peaks: FloatArray, max_distance: float) -> None:
    """Fill in each peak's prominence: the shallowest valley towards a stronger peak, beyond `MIN_VALLEY_DEPTH`."""
    for peak in range(len(peaks)):
        x = peaks[peak, _X]
        y = peaks[peak, _Y]
        own_response = peaks[peak, _RESPONSE]
        prominence = np.inf
        for other in range(len(peaks)):
            dx = peaks[other, _X] - x
            dy = peaks[other, _Y] - y
            other_response = peaks[other, _RESPONSE]
            distance = np.sqrt(dx**2 + dy**2)
            is_weaker = other_response < own_response or (other_response == own_response and other >= peak)
            if distance > max_distance or is_weaker:
                continue
            valley = own_response
            for step in range(1, 6):
                valley = min(valley, response[int(y + dy * step / 6 + 0.5) * size + int(x + dx * step / 6 + 0.5)])
            is_separate = (
                own_response > HALO_RESPONSE_RATIO * other_response
                and distance > MIN_SEPARATION_RADII * peaks[other, _RADIUS]
            )
            prominence = min(prominence, (1 - MIN_VALLEY_DEPTH) * own_response - valley if is_separate else 0.0)
        peaks[peak, _PROMINENCE] = prominence
