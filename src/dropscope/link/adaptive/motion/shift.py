"""The bulk shift between two frames, from drift or a jump of the stage.

Phase correlation of the two point patterns proposes shifts. Mean shift refines each, and a likelihood ratio test
against unrelated patterns selects one, or none.
"""

import numpy as np
from scipy import fft

from dropscope.core.types import FloatArray
from dropscope.link.adaptive.frame import Frame

_SAMPLE_SIZE = 300
_STATIONARY_NATS_PER_OBJECT = 3  # With this much evidence for a shift near zero, no other is tried.
_SEARCH_PENALTY_NATS = 5
_MIN_EVIDENCE_NATS = 3

_CELL_SIZE = 0.25  # Spacings.
_MAX_GRID_SIZE = 384
_GRID_MARGIN = 16  # Cells.
_LOW_PASS_STRENGTH = 8
_PEAK_COUNT = 3
_PEAK_RADIUS = 2  # Cells.
_MAX_SHIFT_FRACTION = 0.8  # Of the frame's extent.

_MEAN_SHIFT_BANDWIDTHS = (0.25, 0.15, 0.1, 0.05, 0.05)  # Spacings, one for each iteration.
_INLIER_SIGMAS = np.array([0.01, 0.025, 0.06, 0.15, 0.3])[:, None]  # Spacings.
_INLIER_FRACTIONS = (0.05, 0.3, 0.9)


def estimate_bulk_shift(before: Frame, after: Frame) -> FloatArray:
    """Estimate the translation that best superimposes two frames.

    Parameters
    ----------
    before, after
        The two frames.

    Returns
    -------
    FloatArray
        The shift in spacings, shape (2,). It is zero unless some shift is significantly better than chance.
    """
    sample = before.xy[:: 1 + len(before) // _SAMPLE_SIZE]
    best_shift, best_evidence = _refine_shift(np.zeros(2), sample, after)
    if best_evidence > _STATIONARY_NATS_PER_OBJECT * len(sample):
        return best_shift
    # A Bonferroni correction: a distant shift is one of as many hypotheses as there are pairs of objects.
    penalty = np.log(len(before) * len(after)) + _SEARCH_PENALTY_NATS
    for initial_shift in _find_correlation_peaks(before.xy, after.xy):
        shift, evidence = _refine_shift(initial_shift, sample, after)
        if evidence - penalty > max(best_evidence, 0):
            best_shift = shift
            best_evidence = evidence - penalty
    return best_shift if best_evidence > _MIN_EVIDENCE_NATS else np.zeros(2, np.float32)


def _find_correlation_peaks(before_xy: FloatArray, after_xy: FloatArray) -> list[FloatArray]:
    """Find the shifts at the highest peaks of the cross-correlation, on a periodic grid."""
    extent = np.ptp(np.concatenate([before_xy, after_xy]), axis=0).max()
    size = min(_MAX_GRID_SIZE, fft.next_fast_len(int(2 * extent / _CELL_SIZE) + _GRID_MARGIN, real=True))
    before_spectrum = fft.rfft2(_count_on_periodic_grid(before_xy, size))
    after_spectrum = fft.rfft2(_count_on_periodic_grid(after_xy, size))
    cross_spectrum = after_spectrum * before_spectrum.conj()
    # Whitening suppresses the lattice, which would otherwise give a peak at every lattice vector.
    cross_spectrum /= np.abs(cross_spectrum) + np.abs(cross_spectrum).mean()
    x_low_pass = np.exp(-_LOW_PASS_STRENGTH * fft.fftfreq(size) ** 2)
    y_low_pass = np.exp(-_LOW_PASS_STRENGTH * fft.rfftfreq(size) ** 2)
    cross_spectrum *= x_low_pass[:, None] * y_low_pass
    correlation = fft.irfft2(cross_spectrum, (size, size))

    shifts = []
    for _ in range(_PEAK_COUNT):
        peak = np.array(np.unravel_index(correlation.argmax(), correlation.shape))
        peak_window = (peak[:, None] + np.arange(-_PEAK_RADIUS, _PEAK_RADIUS + 1)) % size
        correlation[np.ix_(*peak_window)] = -np.inf
        shifts.append(((peak + size // 2) % size - size // 2) * _CELL_SIZE)
    if extent > size * _CELL_SIZE / 2:  # Large frames wrap around the grid, so the highest peak has aliases.
        periods = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y]) * size * _CELL_SIZE
        shifts += [alias for alias in shifts[0] + periods if np.abs(alias).max() < _MAX_SHIFT_FRACTION * extent]
    return shifts


def _count_on_periodic_grid(xy: FloatArray, size: int) -> FloatArray:
    column, row = (np.floor(xy / _CELL_SIZE).astype(int) % size).T
    counts = np.bincount(column * size + row, minlength=size * size)
    return counts.reshape(size, size).astype(np.float32)


def _refine_shift(shift: FloatArray, sample: FloatArray, after: Frame) -> tuple[FloatArray, float]:
    """Return the nearest mode of the nearest-neighbour displacements, and its log likelihood ratio against chance."""
    _, nearest = after.tree.query(sample + shift)
    displacements = after.xy[nearest] - sample
    for bandwidth in _MEAN_SHIFT_BANDWIDTHS:
        weights = 1 / (1 + ((displacements - shift) ** 2).sum(axis=1) / bandwidth**2) ** 3
        shift = weights @ displacements / (weights.sum() + 1e-30)
    # The best of several mixtures of Gaussian inliers and a background of one object per square spacing.
    squared_residual = ((displacements - shift) ** 2).sum(axis=1)
    density = np.exp(-squared_residual / (2 * _INLIER_SIGMAS**2)) / (2 * np.pi * _INLIER_SIGMAS**2)
    evidence = max(np.log1p(fraction * (density - 1)).sum(axis=1).max() for fraction in _INLIER_FRACTIONS)
    return shift.astype(np.float32), float(evidence)
