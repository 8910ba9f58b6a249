"""Weighted smoothing splines along tracks, with the stiffness chosen by block cross-validation."""

import numpy as np
from scipy.linalg import solveh_banded

from dropscope.core.types import BoolArray, FloatArray, IntArray

STIFFNESS_CANDIDATES = (0.1, 1, 10, 100, 1000)
TENSION_RATIO = 0.05  # Of the slope penalty to the curvature penalty, so that a track's ends level off.
MIN_JUMP_RATIO = 5  # Of a discontinuity to the median change between frames.


def smooth_tracks(track: IntArray, frame: IntArray, value: FloatArray, weight: FloatArray) -> FloatArray:
    """Smooth a value along every track at once, and return it for each row.

    Parameters
    ----------
    track, frame, value
        Sorted by track and frame, shape (n,).
    weight
        The inverse variance of each value, or 0 for a row to interpolate. Shape (n,).
    """
    if len(track) < 3 or not weight.any():
        return value
    is_joined = (np.diff(track) == 0) & ~_detect_jumps(track, value, weight)
    bands = _build_penalty_bands(is_joined / np.maximum(np.diff(frame), 1))
    weight = weight / weight[weight > 0].mean()

    def solve(stiffness: float, weight: FloatArray) -> FloatArray:
        system = stiffness * bands
        system[0] += weight + 1e-6
        return solveh_banded(system, (weight + 1e-6) * value, lower=True)

    # Errors are autocorrelated, so each block of 16 rows holds out 5 and is validated on the middle one.
    phase = np.arange(len(track)) % 16
    training_weight = weight * ((phase < 4) | (phase > 8))
    validation_weight = weight * (phase == 6)
    errors = [
        np.abs(solve(stiffness, training_weight) - value) @ validation_weight for stiffness in STIFFNESS_CANDIDATES
    ]
    return solve(STIFFNESS_CANDIDATES[int(np.argmin(errors))], weight)


def _detect_jumps(track: IntArray, value: FloatArray, weight: FloatArray) -> BoolArray:
    """Flag the steps that are too large to be noise, as when the stage moves. Smoothing does not cross them."""
    observed = np.flatnonzero(weight)
    before, after = observed[:-1], observed[1:]
    score = np.abs(value[after] - value[before]) / np.sqrt(1 / weight[before] + 1 / weight[after])
    is_consecutive = (track[before] == track[after]) & (after - before == 1)
    is_jump = np.zeros(len(track) - 1, bool)
    if is_consecutive.any():
        is_jump[before] = (
            (score > MIN_JUMP_RATIO * np.median(score[is_consecutive]))
            & (score > 1.5)
            & (track[before] == track[after])
        )
    return is_jump


def _build_penalty_bands(inverse_step: FloatArray) -> FloatArray:
    """Build the lower bands of the penalty on curvature and slope. `inverse_step` is 0 between tracks."""
    bands = np.zeros((3, len(inverse_step) + 1))
    is_interior = (inverse_step[:-1] > 0) & (inverse_step[1:] > 0)
    curvature = (
        inverse_step[:-1] * is_interior,
        -(inverse_step[:-1] + inverse_step[1:]) * is_interior,
        inverse_step[1:] * is_interior,
    )
    tension = np.sqrt(TENSION_RATIO * inverse_step)
    for stencil in (curvature, (-tension, tension)):
        for row, left in enumerate(stencil):
            for column, right in enumerate(stencil[: row + 1]):
                bands[row - column, column : column + len(left)] += left * right
    return bands
