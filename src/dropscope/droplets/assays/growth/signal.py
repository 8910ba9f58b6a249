"""The growth signal of each droplet: whether it rises, and its value less the blank and corrected for bleaching.

The droplets that do not grow are the blank. They also give the noise and, if they fluoresce, the rate of bleaching.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dropscope.core.statistics import MAD_TO_SD, compute_robust_sd
from dropscope.core.types import BoolArray, FloatArray
from dropscope.droplets.assays.growth.fitting import DEFAULT_CV, NoiseModel
from dropscope.droplets.assays.table import AssayTable
from dropscope.tracks.segments import Segments

MIN_RISE_SD = 8
MIN_RELATIVE_RISE = {"intensity": 0.5, "texture": 1.0}
"""Of a droplet's initial signal, which varies with illumination and focus as the droplet moves."""
MIN_MEDIAN_TEXTURE_RATIO = 3
"""It is reached when cells cover about a third of the inner disc."""
CROSSTALK_FRACTION = 0.02
"""A smaller rise than this fraction of the largest may be light from a neighbour."""
NOISE_CV = {"intensity": DEFAULT_CV, "texture": 0.2}
"""Texture varies more, since the cells rearrange between frames."""
MIN_BRIGHTENING_RATIO = 1.3
"""The detection channel is fluorescence or dark-field if its droplets brighten by this ratio."""
MIN_BLANK_COUNT = 8
MIN_BLEACHING_REFERENCE_SD = 10
MIN_PLATEAU_FRAMES = 6
MIN_PLATEAU_COUNT = 5


@dataclass(frozen=True)
class GrowthSignal:
    """One channel's signal, for n rows and s segments."""

    quantity: str
    """Either "intensity" or "texture"."""
    values: FloatArray
    """Less the blank and corrected for bleaching, shape (n,)."""
    is_growing: BoolArray
    """Shape (s,)."""
    noise: NoiseModel
    bleaching_per_frame: float
    """The decay constant that was corrected. NaN if nothing shows it, and 0 for texture."""


def compute_growth_signal(table: AssayTable, channel: str) -> GrowthSignal:
    """Call growth in each segment, and correct the signal.

    Parameters
    ----------
    table
        The shared table.
    channel
        A growth channel.
    """
    segments = table.segments
    quantity, raw = _select_quantity(table, channel)
    initial, peak = _compute_initial_and_peak(segments, raw)
    rise = peak - initial
    sd = _estimate_noise(segments, raw, rise)
    largest_rise = np.nan_to_num(pd.Series(rise).quantile(0.99))
    min_rise = np.fmax(max(MIN_RISE_SD * sd, CROSSTALK_FRACTION * largest_rise), MIN_RELATIVE_RISE[quantity] * initial)
    is_growing = rise > min_rise
    if quantity == "texture":  # A culture spreads through its droplet, unlike dust that the droplet passes.
        initial_median, peak_median = _compute_initial_and_peak(segments, table.get_values(f"{channel}_texture_p50"))
        is_growing &= peak_median > MIN_MEDIAN_TEXTURE_RATIO * initial_median

    is_blank = (rise <= min_rise)[segments.ids] & np.isfinite(raw)
    blank = _estimate_blank(table, raw, is_blank)
    values = raw - np.nan_to_num(blank)
    has_blank = np.isfinite(blank).all() and is_blank.any()
    baseline_sd = compute_robust_sd(values[is_blank]) if has_blank else np.inf
    bleaching = 0.0
    if quantity == "intensity":
        bleaching = _estimate_blank_decay(table, blank, sd)
        if np.isnan(bleaching):
            bleaching = _estimate_plateau_decay(table, values, is_growing)
    values *= np.exp(np.nan_to_num(bleaching) * table.frame)
    return GrowthSignal(quantity, values, is_growing, NoiseModel(sd, NOISE_CV[quantity], baseline_sd), bleaching)


def _select_quantity(table: AssayTable, channel: str) -> tuple[str, FloatArray]:
    """Use the texture where it was measured, unless the droplets brighten. Invalid droplets have no signal."""
    intensity = np.where(table.is_valid, table.get_values(f"{channel}_mean"), np.nan)
    if not table.has_column(f"{channel}_texture"):
        return "intensity", intensity
    initial, peak = _compute_initial_and_peak(table.segments, intensity)
    if pd.Series(peak / initial).quantile(0.99) > MIN_BRIGHTENING_RATIO:
        return "intensity", intensity
    return "texture", np.where(table.is_valid, table.get_values(f"{channel}_texture"), np.nan)


def _compute_initial_and_peak(segments: Segments, values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Find each segment's first and highest value, after a median filter that removes single-frame outliers."""
    filtered = np.median([_shift_measured(segments, values, 1), values, _shift_measured(segments, values, -1)], axis=0)
    is_short = (segments.sum(np.isfinite(filtered)) < 3)[segments.ids]
    filtered = np.where(is_short, values, filtered)
    is_measured = np.isfinite(filtered)
    peak = np.where(segments.sum(is_measured) > 1, segments.max(filtered), np.nan)
    return segments.get_first(filtered, is_measured), peak


def _shift_measured(segments: Segments, values: FloatArray, periods: int) -> FloatArray:
    """Shift the values within each segment, skipping the frames in which the channel was not acquired."""
    measured = pd.Series(values).dropna()
    return measured.groupby(segments.ids[measured.index]).shift(periods).reindex(range(len(values))).to_numpy()


def _estimate_noise(segments: Segments, values: FloatArray, rise: FloatArray) -> float:
    """Estimate the additive noise from the changes between frames, in the rows that have risen least."""
    steps = pd.Series(values - _shift_measured(segments, values, 1))
    is_flat = (rise <= pd.Series(rise).quantile(0.5))[segments.ids]
    is_low = values <= pd.Series(values[is_flat]).quantile(0.5)
    steps = steps[is_flat & is_low]
    return float(np.nan_to_num(MAD_TO_SD * (steps - steps.median()).abs().median() / np.sqrt(2)))


def _estimate_blank(table: AssayTable, values: FloatArray, is_blank: BoolArray) -> FloatArray:
    """Give each row its image's median blank, or that of its position's nearest frame with enough blank droplets."""
    by_field = pd.Series(np.where(is_blank, values, np.nan)).groupby(table.field_index)
    medians = by_field.median().where(by_field.count() >= MIN_BLANK_COUNT)
    position = table.fields.position
    return medians.groupby(position).ffill().groupby(position).bfill().to_numpy()[table.field_index]


def _estimate_blank_decay(table: AssayTable, blank: FloatArray, sd: float) -> float:
    """Fit an exponential decay to the blank, if it is well above the noise. NaN otherwise."""
    by_frame = pd.Series(blank).groupby(table.frame).median().dropna()
    if len(by_frame) < 2 or by_frame.iloc[0] <= MIN_BLEACHING_REFERENCE_SD * sd or by_frame.min() <= 0:
        return np.nan
    return max(-float(np.polyfit(by_frame.index, np.log(by_frame), 1)[0]), 0.0)


def _estimate_plateau_decay(table: AssayTable, values: FloatArray, is_growing: BoolArray) -> float:
    """Find the median decay over the second half of the frames after each culture's peak. NaN if few have a plateau."""
    segments = table.segments
    is_measured = values > 0
    peak_frame = segments.get_first(table.frame, values == segments.max(values)[segments.ids])
    last_frame = segments.get_last(table.frame, is_measured)
    is_late = is_measured & (table.frame >= ((peak_frame + last_frame) / 2)[segments.ids])
    log_ratio = np.log(segments.get_first(values, is_late) / segments.get_last(values, is_late))
    decay = log_ratio / (last_frame - segments.get_first(table.frame, is_late))
    decay = decay[is_growing & (last_frame - peak_frame >= MIN_PLATEAU_FRAMES) & np.isfinite(decay)]
    return max(float(np.median(decay)), 0.0) if len(decay) >= MIN_PLATEAU_COUNT else np.nan
