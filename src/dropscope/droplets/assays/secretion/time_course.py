"""Whether each segment's signal rises. A line that is bright but constant holds an aggregate, and no secreted protein.

The margin is the DropMap protocol's, 1.645 x 2 blank SDs, widened by the frame-to-frame variation of a bright line.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dropscope.core.statistics import compute_robust_sd
from dropscope.core.types import BoolArray, FloatArray
from dropscope.droplets.assays.secretion.curve import DETECTION_LIMIT_SD, StandardCurve
from dropscope.droplets.assays.table import AssayTable
from dropscope.tracks.segments import Segments

PROTOCOL_MARGIN_SD = 1.645 * 2
RELATIVE_NOISE_RANGE = (0.03, 0.1)
MIN_NOISE_SAMPLE_COUNT = 20
MIN_NOISE_SAMPLE_Z_SCORE = 20
SATURATED_FRACTION = 0.95
"""Of the curve's highest quantifiable signal."""
NEARLY_SATURATED_FRACTION = 0.8
"""Of that signal or, without a curve, of the brightest rising lines. Such a line has little room to rise."""
BRIGHTEST_QUANTILE = 0.98
HOOK_DROP_FRACTION = 0.25
"""A signal that falls by this fraction may show the hook effect."""
MIN_CONSTANT_FRAME_COUNT = 3


@dataclass(frozen=True)
class TimeCourses:
    """The time course of each of s segments, each of shape (s,). At most one of the four is true."""

    is_rising: BoolArray
    is_saturated: BoolArray
    """From its first frame, so that it cannot rise."""
    is_single_frame: BoolArray
    """Its position has only one measured frame."""
    is_constant: BoolArray
    """Above the blank from the movie's start, with room and time to rise, and without rising."""

    @property
    def may_secrete(self) -> BoolArray:
        """Whether a significant signal makes the segment a secretor."""
        return self.is_rising | self.is_saturated | self.is_single_frame


def classify_time_courses(
    table: AssayTable, channel: str, blank: FloatArray, blank_sd: FloatArray, curve: StandardCurve | None
) -> TimeCourses:
    """Classify each segment by the change of its relocation above the blank.

    Parameters
    ----------
    table
        The shared table.
    channel
        A beadline channel.
    blank, blank_sd
        The null distribution of each row's relocation, shape (n,).
    curve
        The channel's standard curve, if any.
    """
    segments = table.segments
    relocation = table.get_values(f"{channel}_relocation")
    signal = relocation - blank
    is_measured = ~np.isnan(signal)
    first = segments.get_first(signal, is_measured)
    last = segments.get_last(signal, is_measured)
    is_rising = _find_rises(table, signal, blank_sd)

    measured_frames = pd.Series(table.frame).where(is_measured).groupby(table.position)
    start_frame, end_frame = (measured_frames.transform(name).to_numpy() for name in ("min", "max"))
    is_single_frame = segments.any(start_frame == end_frame)
    is_long = (segments.sum(is_measured) >= MIN_CONSTANT_FRAME_COUNT) | segments.any(table.frame == end_frame)
    is_observed = segments.any(table.frame == start_frame) & is_long & (segments.sum(is_measured) > 1)

    has_dropped = last < (1 - HOOK_DROP_FRACTION) * first
    if curve is None:
        peaks = segments.max(signal)[is_rising]
        is_saturated = np.zeros_like(is_rising)
        top = np.quantile(peaks, BRIGHTEST_QUANTILE) if len(peaks) else np.inf
        is_near_top = first > NEARLY_SATURATED_FRACTION * top
    else:
        first_response = segments.get_first(relocation, is_measured) - curve.blank
        top = float(curve.relocation(curve.limit_nm)) - curve.blank
        is_near_top = first_response > NEARLY_SATURATED_FRACTION * top
        is_past_peak = has_dropped & (curve.hook_nm is not None) & (first_response > top / 2)
        is_saturated = (first_response > SATURATED_FRACTION * top) | is_past_peak
    is_clipped = segments.get_first(table.get_flag(f"{channel}_saturated"), is_measured) > 0
    starts_bright = segments.get_first(signal / blank_sd, is_measured) > DETECTION_LIMIT_SD
    may_have_cell = segments.any(table.get_values("cells_consensus") != 0) | (not table.has_stain)
    is_saturated &= may_have_cell & ~is_rising & ~is_single_frame
    is_ambiguous = may_have_cell & (is_near_top | is_clipped | has_dropped)
    is_constant = starts_bright & is_observed & ~(is_rising | is_saturated | is_ambiguous)
    return TimeCourses(is_rising, is_saturated, is_single_frame, is_constant)


def fit_slopes(segments: Segments, time: FloatArray, values: FloatArray, weights: FloatArray) -> FloatArray:
    """Fit each segment's weighted least-squares slope.

    Parameters
    ----------
    segments
        The partition of n rows into s segments.
    time, values, weights
        Each of shape (n,). A row with a NaN value or weight is ignored.

    Returns
    -------
    FloatArray
        Shape (s,). NaN with fewer than two rows.
    """
    weights = np.where(np.isnan(values), np.nan, weights)
    centred_time = time - (segments.sum(weights * time) / segments.sum(weights))[segments.ids]
    precision = np.where(segments.sum(~np.isnan(weights)) > 1, segments.sum(weights * centred_time**2), np.nan)
    return segments.sum(weights * centred_time * values) / precision


def _find_rises(table: AssayTable, signal: FloatArray, blank_sd: FloatArray) -> BoolArray:
    segments = table.segments
    is_measured = ~np.isnan(signal)
    # Evaporation concentrates what a droplet already holds, which is no secretion.
    volume = table.get_values("radius") ** 3
    relative_volume = np.fmin(volume / volume[segments.first_rows][segments.ids], 1)
    amount = signal * relative_volume
    relative_sd = _estimate_relative_noise(
        segments, np.where(signal > MIN_NOISE_SAMPLE_Z_SCORE * blank_sd, amount, np.nan)
    )

    def exceeds_margin(values: FloatArray, baseline: FloatArray) -> BoolArray:
        sd = np.hypot(blank_sd * relative_volume, np.sqrt(2) * relative_sd * baseline)
        return values - baseline > PROTOCOL_MARGIN_SD * sd

    # A dip or a peak of a single frame is ignored, except at the segment's ends.
    baseline = pd.Series(np.fmax(amount, segments.get_previous(amount))).groupby(segments.ids).cummin().to_numpy()
    sustained = np.where(is_measured, np.fmin(amount, segments.get_next(amount)), np.nan)
    has_increase = segments.any(exceeds_margin(sustained, baseline))
    ends_higher = segments.get_last(
        exceeds_margin(amount, segments.get_first(amount, is_measured)[segments.ids]), is_measured
    )
    slope = fit_slopes(segments, table.frame.astype(float), signal, np.ones(len(signal)))
    return has_increase & ((slope > 0) | (ends_higher > 0))


def _estimate_relative_noise(segments: Segments, bright_amount: FloatArray) -> float:
    """Estimate a line's variation between frames from its second differences, which a steady rise hardly affects."""
    midpoint = (segments.get_previous(bright_amount) + segments.get_next(bright_amount)) / 2
    residuals = (bright_amount / midpoint - 1) / np.sqrt(1.5)
    residuals = residuals[np.isfinite(residuals)]
    low, high = RELATIVE_NOISE_RANGE
    return min(max(compute_robust_sd(residuals), low), high) if len(residuals) >= MIN_NOISE_SAMPLE_COUNT else 2 * low
