"""The part of a channel's spatial variation that the optics explain, so that a biological gradient is kept.

The optics are recognised by their form: the pattern of another channel that should be uniform, a parabolic fall-off in
each stitched tile, or one around the centre of the image. A linear trend is fitted beside them and is not removed.
"""

import numpy as np

from dropscope.core.types import FloatArray, IntArray

MIN_T_STATISTIC = 4
MIN_TILE_T_STATISTIC = 6
"""Higher, since the best of many periods and phases is tested."""
MIN_TILE_COUNT = 1.6
MIN_DROPLETS_ACROSS_TILE = 4
TILE_COUNT_STEP = 0.1
PHASE_COUNT = 16
PROFILE_BIN_COUNT = 400
PROFILE_TREND_DEGREE = 3
"""A polynomial of this degree along an axis is no evidence of tiles."""


def fit_optical_field(
    log_intensity: FloatArray,
    points: FloatArray,
    rows: IntArray,
    frame_count: int,
    brightfield: FloatArray | None,
    has_reference: bool,
) -> FloatArray:
    """Fit the optics' share of the variation of one channel in one position.

    Parameters
    ----------
    log_intensity
        Natural logarithms, each less that of its population and of any reference channel, shape (k,).
    points
        x and y of all the position's droplets in pixels, shape (n, 2).
    rows
        The indices in `points` of the k droplets.
    frame_count
        The number of frames that they come from. Repeated frames of a droplet are not independent.
    brightfield
        The logarithm of the bright-field channel's flat field, shape (n,), if known.
    has_reference
        Whether a fluorescence channel's flat field has been subtracted, which leaves only tiles to be fitted.

    Returns
    -------
    FloatArray
        Logarithm of the flat-field factor, shape (n,). Its mean over `rows` is 0.
    """
    unit_points = (points - points.min(axis=0)) / (np.ptp(points, axis=0) + 1)
    extent = np.ptp(points, axis=0) + 1
    droplets_across = extent / np.sqrt(extent.prod() * frame_count / len(rows))
    terms = []
    for coordinate, count in zip(unit_points.T, droplets_across, strict=True):
        tiles = _find_tile_pattern(log_intensity, coordinate, rows, count / MIN_DROPLETS_ACROSS_TILE, frame_count)
        if tiles is not None:
            terms.append(tiles)
    if not has_reference:
        falloff = -np.sum(((unit_points - 0.5) * extent / extent.max()) ** 2, axis=1)
        terms += ([] if terms else [falloff]) + ([] if brightfield is None else [brightfield])

    trend = np.column_stack([np.ones(len(rows)), unit_points[rows]])
    while terms:
        coefficients, t_statistics = _regress(log_intensity, np.column_stack(terms)[rows], trend, frame_count)
        if t_statistics.min() >= MIN_T_STATISTIC:
            field = np.column_stack(terms) @ coefficients
            return field - field[rows].mean()
        del terms[t_statistics.argmin()]
    return np.zeros(len(points))


def _regress(
    values: FloatArray, terms: FloatArray, trend: FloatArray, frame_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return the coefficients and t-statistics of the columns of `terms`, fitted together with those of `trend`."""
    design = np.column_stack([terms, trend])
    inverse = np.linalg.inv(design.T @ design + 1e-9 * np.eye(design.shape[1]))
    coefficients = inverse @ (design.T @ values)
    variance = max(float(np.mean((values - design @ coefficients) ** 2)), 1e-8) * frame_count
    t_statistics = coefficients / np.sqrt(variance * np.diag(inverse))
    return coefficients[: terms.shape[1]], t_statistics[: terms.shape[1]]


def _compute_tile_profile(coordinate: FloatArray, tile_count: float, phase: FloatArray | float) -> FloatArray:
    position = coordinate * tile_count + phase
    return -((position - np.floor(position) - 0.5) ** 2)


def _find_tile_pattern(
    values: FloatArray, coordinate: FloatArray, rows: IntArray, max_tile_count: float, frame_count: int
) -> FloatArray | None:
    """Search the period and phase of the tiles along one axis, and return their profile at each `coordinate`."""
    if max_tile_count <= MIN_TILE_COUNT:
        return None
    bins = (coordinate[rows] * PROFILE_BIN_COUNT).astype(int)
    counts = np.bincount(bins)
    is_filled = counts > 0
    weights = np.sqrt(counts[is_filled])
    centres = np.bincount(bins, coordinate[rows])[is_filled] / counts[is_filled]
    trend, _ = np.linalg.qr(weights[:, None] * np.vander(centres, PROFILE_TREND_DEGREE + 1))
    profile = np.bincount(bins, values)[is_filled] / weights
    profile -= trend @ (trend.T @ profile)

    def search(tile_counts: FloatArray, phases: FloatArray) -> tuple[float, float]:
        scores = np.empty((len(tile_counts), len(phases)))
        for index, tile_count in enumerate(tile_counts):
            candidates = weights * _compute_tile_profile(centres - 0.5, tile_count, phases[:, None])
            variance = np.sum(candidates**2, axis=1) - np.sum((candidates @ trend) ** 2, axis=1)
            scores[index] = candidates @ profile / np.sqrt(variance.clip(1e-12))
        count_index, phase_index = np.unravel_index(scores.argmax(), scores.shape)
        return float(tile_counts[count_index]), float(phases[phase_index])

    steps = np.linspace(-1, 1, 9)
    tile_counts = np.arange(MIN_TILE_COUNT, max_tile_count, TILE_COUNT_STEP)
    tile_count, phase = search(tile_counts, np.arange(PHASE_COUNT) / PHASE_COUNT)
    tile_count, phase = search(tile_count + TILE_COUNT_STEP * steps, phase + steps / PHASE_COUNT)
    pattern = _compute_tile_profile(coordinate - 0.5, tile_count, phase)
    polynomial = np.vander(coordinate[rows], PROFILE_TREND_DEGREE + 1)
    _, t_statistic = _regress(values, pattern[rows, None], polynomial, frame_count)
    return pattern if t_statistic[0] >= MIN_TILE_T_STATISTIC else None
