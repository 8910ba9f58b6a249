"""Concentrations and secretion rates from a standard curve. Outside the curve's range they are given as bounds.

The curve is inverted first, and the concentration in the frame's empty droplets is subtracted afterwards: the curve is
not linear, so analyte carried over in the medium cannot be subtracted as relocation.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.droplets.assays.artefacts import record_artefact
from dropscope.droplets.assays.secretion.curve import DETECTION_LIMIT_SD, StandardCurve
from dropscope.droplets.assays.secretion.significance import MIN_BLANK_SD, Blank
from dropscope.droplets.assays.secretion.time_course import HOOK_DROP_FRACTION, fit_slopes
from dropscope.droplets.assays.table import AssayTable, to_categorical
from dropscope.tracks.segments import Segments

MOLECULES_PER_NM_PL = 602.214076
RELATIVE_SIGNAL_SD = 0.05
"""Frame-to-frame variation of the signal, as the beads rearrange."""
RELATIVE_CORRECTION_SD = 0.35
"""Of the correction for defocus and spillover, which assumes a line of typical width."""
HOOK_DROP_SD = 5
"""A signal that falls from its peak by `HOOK_DROP_FRACTION` plus this many blank SDs shows the hook effect."""
RATE_BOUND_SD = 2
RADIUS_SD_PX = 0.25
"""Systematic error of a detected radius, which depends on how the rim is imaged."""
ACTIVE_RANGE = (0.1, 0.9)
"""A cell counts as secreting between these fractions of its total increase."""

NO_BOUND = -1


class Bound(IntEnum):
    """Why a concentration is only a bound, in order of precedence. All but `BELOW` give a lower bound."""

    HOOK = 0
    """At or after a peak from which the signal falls, as free protein competes for the probe."""
    SATURATED = 1
    """The camera is saturated."""
    ABOVE = 2
    """Beyond the curve's quantifiable range, now or earlier in the segment."""
    AMBIGUOUS = 3
    """The curve has this signal on both sides of its peak, and the segment is not seen to rise."""
    BELOW = 4
    """Below the detection limit."""


class _Amounts(NamedTuple):
    """The secreted molecules in each row's droplet, each of shape (n,)."""

    estimate: FloatArray
    """Also below the detection limit, where it may be negative. NaN where only a lower bound is known."""
    sd: FloatArray
    """The error that differs between frames."""
    lower: FloatArray
    upper: FloatArray


def quantify_secretion(table: AssayTable, curve: StandardCurve, blank: Blank, is_secretor: BoolArray) -> None:
    """Store the concentrations, rates and bounds of the curve's channel.

    Parameters
    ----------
    table
        The shared table.
    curve
        The channel's standard curve.
    blank
        The channel's blank. The curve's own is used in frames without one.
    is_secretor
        The call of each track, shape (m,).
    """
    channel = curve.channel
    segments = table.segments
    noise = np.fmax(blank.sd, curve.blank_sd)
    # A blank that hardly exceeds the standards', or lies below it, differs by its optics and holds no analyte.
    blank_signal = np.nan_to_num(blank.median - curve.blank)
    has_carry_over = blank_signal > DETECTION_LIMIT_SD * max(curve.blank_sd, MIN_BLANK_SD)
    background_signal = np.where(has_carry_over, blank_signal, 0)
    secreted_signal = table.get_values(f"{channel}_relocation") - curve.blank - blank_signal
    secreted_signal[table.get_flag("giant")] = np.nan
    signal = secreted_signal + background_signal

    def to_concentration(values: FloatArray) -> FloatArray:
        """Invert the curve, extended to negative values so that noise about zero has no bias."""
        return np.sign(values) * curve.concentration_nm(curve.blank + np.abs(values))

    running_max = pd.Series(signal).groupby(segments.ids).cummax().to_numpy()
    bound = _classify_bounds(segments, curve, signal, running_max, noise, table.get_flag(f"{channel}_saturated"))
    bound[(bound == Bound.AMBIGUOUS) & (secreted_signal < DETECTION_LIMIT_SD * noise)] = NO_BOUND
    is_quantified = ~np.isnan(signal) & (bound == NO_BOUND)
    is_below = bound == Bound.BELOW
    is_estimated = is_quantified | is_below
    background_nm = to_concentration(background_signal)
    secreted_nm = np.where(is_estimated, to_concentration(signal) - background_nm, np.nan)
    columns = {
        "concentration_nm": np.where(is_quantified, to_concentration(signal), np.nan),
        "background_nm": np.where(np.isnan(blank.median), np.nan, background_nm),
        "secreted_nm": secreted_nm,
        "at_least_nm": np.where((bound != NO_BOUND) & ~is_below, to_concentration(running_max), np.nan),
        "at_most_nm": np.where(is_below, to_concentration(DETECTION_LIMIT_SD * noise), np.nan),
    }
    record_artefact(table, "carry-over", channel, pd.Series(columns["background_nm"]).median())

    # The error is propagated downwards only, since the inverse curve is clipped at its top.
    correction = table.get_values(f"{channel}_relocation") - table.get_values(f"{channel}_relocation_raw")
    signal_sd = np.sqrt(noise**2 + (RELATIVE_SIGNAL_SD * signal) ** 2 + (RELATIVE_CORRECTION_SD * correction) ** 2)
    margin = RATE_BOUND_SD * signal_sd
    lower_nm = (to_concentration(np.where(is_estimated, signal, running_max) - margin) - background_nm).clip(0)
    upper_nm = np.where(is_quantified, to_concentration(signal + margin), columns["at_most_nm"]) - background_nm
    sd_nm = to_concentration(signal) - to_concentration(signal - signal_sd)
    molecules_per_nm = MOLECULES_PER_NM_PL * table.get_values("volume_pl")
    amounts = _Amounts(*(values * molecules_per_nm for values in (secreted_nm, sd_nm, lower_nm, upper_nm)))

    time_s = table.get_values("time_s")
    rate = (amounts.estimate - segments.get_previous(amounts.estimate)) / (time_s - segments.get_previous(time_s))
    columns["rate_per_s"] = np.where(np.isfinite(rate) & is_quantified, rate, np.nan)
    for name, values in columns.items():
        table.set_column(f"{channel}_{name}", values.astype(np.float32))
    table.set_column(f"{channel}_bound", to_categorical(bound, [member.name.lower() for member in Bound]))
    _store_track_rates(table, curve, amounts, is_secretor)


def _store_track_rates(table: AssayTable, curve: StandardCurve, amounts: _Amounts, is_secretor: BoolArray) -> None:
    """Give a secretor its rates or else a lower bound, and any other track an upper bound."""
    segments = table.segments
    time_s = table.get_values("time_s")
    is_known = ~np.isnan(amounts.estimate)

    def get_change(values: FloatArray) -> FloatArray:
        return segments.get_last(values, is_known) - segments.get_first(values, is_known)

    duration_s = get_change(time_s)
    mean_rate = get_change(amounts.estimate) / duration_s
    noise = np.hypot(segments.get_first(amounts.sd, is_known), segments.get_last(amounts.sd, is_known)) / duration_s
    volume_error = 3 * RADIUS_SD_PX / segments.mean(table.get_values("radius"))
    error = np.hypot(noise, mean_rate * np.hypot(curve.relative_error, volume_error))
    lower_rate, upper_rate = _bound_rates(segments, time_s, amounts.lower, amounts.upper)
    active_rate = _fit_active_rates(segments, time_s, amounts)

    first_segments = table.first_segments
    # Frames beyond the curve's range may show that the rate of the frames before them is too low.
    has_rate = is_secretor & ((mean_rate > 0) & ~(lower_rate > mean_rate + RATE_BOUND_SD * error))[first_segments]
    columns = {
        "rate_per_s": (mean_rate, has_rate),
        "rate_error_per_s": (error, has_rate),
        "rate_active_per_s": (active_rate, has_rate),
        "rate_lower_per_s": (lower_rate, is_secretor & ~has_rate),
        "rate_upper_per_s": (upper_rate, ~is_secretor),
    }
    for name, (values, mask) in columns.items():
        table.set_track_column(f"{curve.channel}_{name}", _keep_informative(values[first_segments], mask))


def _classify_bounds(
    segments: Segments,
    curve: StandardCurve,
    signal: FloatArray,
    running_max: FloatArray,
    noise: FloatArray,
    is_saturated: BoolArray,
) -> IntArray:
    """Give each row a `Bound`, or `NO_BOUND`. Protein never leaves a droplet, so a falling signal is past the peak."""
    peak = segments.max(signal)[segments.ids]
    is_from_peak = running_max == peak
    has_dropped = is_from_peak & (signal < (1 - HOOK_DROP_FRACTION) * peak - HOOK_DROP_SD * noise)
    is_below = signal < DETECTION_LIMIT_SD * noise
    has_two_solutions = curve.hook_nm is not None and signal >= curve.relocation(curve.highest_nm) - curve.blank
    first_detected = segments.get_first(signal, signal >= DETECTION_LIMIT_SD * noise)[segments.ids]
    is_rising = peak > (1 + 2 * RELATIVE_SIGNAL_SD) * first_detected
    conditions = {
        NO_BOUND: np.isnan(signal),
        Bound.HOOK: segments.any(has_dropped)[segments.ids] & is_from_peak,
        Bound.SATURATED: is_saturated,
        Bound.ABOVE: running_max > curve.relocation(curve.limit_nm) - curve.blank,
        Bound.AMBIGUOUS: has_two_solutions & ~is_below & ~is_rising,
        Bound.BELOW: is_below,
    }
    return np.select(list(conditions.values()), list(conditions), NO_BOUND)


def _fit_active_rates(segments: Segments, time_s: FloatArray, amounts: _Amounts) -> FloatArray:
    """Fit the slope over the frames in which each segment's amount increases."""
    is_known = ~np.isnan(amounts.estimate)
    increase = amounts.estimate - segments.get_first(amounts.estimate, is_known)[segments.ids]
    progress = increase / segments.get_last(increase, is_known)[segments.ids]
    stop_s = segments.get_first(time_s, progress >= ACTIVE_RANGE[1])[segments.ids]
    start_s = segments.get_last(time_s, (progress <= ACTIVE_RANGE[0]) & (time_s < stop_s))[segments.ids]
    # Secretion may start and stop within the outer intervals, so they count only if there is no other.
    inner_weights = np.where((time_s > start_s) & (time_s < stop_s), amounts.sd**-2.0, np.nan)
    inner_slope = fit_slopes(segments, time_s, amounts.estimate, inner_weights)
    outer_weights = np.where((time_s == start_s) | (time_s == stop_s), 1.0, np.nan)
    return np.where(inner_slope > 0, inner_slope, fit_slopes(segments, time_s, amounts.estimate, outer_weights))


def _bound_rates(
    segments: Segments, time_s: FloatArray, min_molecules: FloatArray, max_molecules: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Bound each segment's mean rate from below and from above."""
    is_known = ~np.isnan(min_molecules)
    start_s = segments.get_first(time_s, is_known)
    end_s = segments.get_last(time_s, is_known)
    min_increase = segments.max(min_molecules) - segments.get_first(max_molecules, is_known)
    max_increase = segments.get_last(max_molecules, is_known) - segments.get_first(min_molecules, is_known)
    return min_increase / (end_s - start_s), max_increase / (end_s - start_s)


def _keep_informative(rate: FloatArray, mask: BoolArray) -> FloatArray:
    return np.where(mask & np.isfinite(rate) & (rate > 0), rate, np.nan)
