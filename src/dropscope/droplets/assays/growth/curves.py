"""Growth calls, fitted kinetics and their summary, for one channel."""

import numpy as np
import pandas as pd

from dropscope.core.text import format_percent
from dropscope.core.types import BoolArray, FloatArray
from dropscope.droplets.assays.growth.fitting import MIN_FIT_FRAMES, fit_growth_curves
from dropscope.droplets.assays.growth.signal import GrowthSignal, compute_growth_signal
from dropscope.droplets.assays.table import AssayTable

MIN_COMPLETE_FRACTION = 0.5
MIN_FITTED_FRACTION = 0.5
MEDIAN_COLUMNS = ("growth_rate_per_h", "lag_s", "plateau")


def quantify_growth(table: AssayTable, channel: str) -> None:
    """Store the results of one channel, its rows of the `growth` summary table, and its warnings.

    Parameters
    ----------
    table
        The shared table.
    channel
        A growth channel.
    """
    segments = table.segments
    first_segments = table.first_segments
    signal = compute_growth_signal(table, channel)
    is_measured = np.isfinite(signal.values)
    first_frame = pd.Series(table.frame).where(is_measured).groupby(table.position).transform("min").to_numpy()
    is_initial = is_measured & (table.frame == first_frame)
    is_seen_at_start = segments.any(is_initial)[first_segments]
    is_complete = is_seen_at_start & segments.any(table.select_last_frame(is_measured) & ~is_initial)[first_segments]
    is_growing = signal.is_growing[first_segments]

    fits = _fit_tracks(table, channel, signal, is_growing)
    fits.loc[~is_seen_at_start, ["lag_s", "lag_error_s"]] = np.nan
    table.set_column(f"{channel}_biomass", signal.values.astype(np.float32))
    table.set_track_column(f"{channel}_grows", pd.arrays.BooleanArray(is_growing, ~(is_growing | is_complete)))
    for name in fits:
        table.set_track_column(f"{channel}_{name}", fits[name].to_numpy())

    # A short track can show growth but not its absence, so only complete tracks give an unbiased fraction.
    tracks = fits.assign(position=table.position[table.tracks.first_rows], growing=is_growing)
    complete = tracks[is_complete]
    summary = complete.groupby("position").growing.agg(tracks="size", growing="sum", growing_fraction="mean")
    summary = summary.join(tracks.groupby("position")[list(MEDIAN_COLUMNS)].median().add_prefix("median_"))
    summary = summary.reset_index().assign(signal=signal.quantity, bleaching_per_frame=signal.bleaching_per_frame)
    summary.insert(0, "channel", channel)
    table.add_summary("growth", summary)
    _check_growth(table, channel, signal, complete, int(is_initial.sum()))


def _fit_tracks(table: AssayTable, channel: str, signal: GrowthSignal, is_growing: BoolArray) -> pd.DataFrame:
    """Fit the first segment of each growing track, without its saturated frames. The other tracks' rows are NaN."""
    segments = table.segments
    selected = table.first_segments[is_growing]
    first_rows = segments.first_rows[selected, None]
    last_rows = segments.last_rows[selected, None]
    rows = first_rows + np.arange((last_rows - first_rows).max(initial=0) + 1)

    def arrange_by_track(values: FloatArray) -> FloatArray:
        return np.where(rows <= last_rows, values[np.minimum(rows, last_rows)], np.nan)

    is_saturated = table.get_flag(f"{channel}_saturated") & (signal.quantity == "intensity")
    values = arrange_by_track(np.where(is_saturated, np.nan, signal.values))
    fits = fit_growth_curves(arrange_by_track(table.get_values("time_s")), values, signal.noise)
    return fits.set_axis(np.flatnonzero(is_growing)).reindex(range(len(is_growing)))


def _check_growth(
    table: AssayTable, channel: str, signal: GrowthSignal, complete: pd.DataFrame, initial_count: int
) -> None:
    if len(complete) < MIN_COMPLETE_FRACTION * initial_count:
        table.add_warning(
            "growth_few_complete_tracks",
            f"{channel}: only {format_percent(len(complete) / initial_count)} of the droplets were followed with "
            "confidence from the first frame to the last, and the growing fraction describes only those.",
            channel=channel,
            complete_fraction=len(complete) / initial_count,
        )
    growing_count = int(complete.growing.sum())
    fitted_count = int(complete.growth_rate_per_h.count())
    if fitted_count < MIN_FITTED_FRACTION * growing_count:
        table.add_warning(
            "growth_without_rates",
            f"{channel}: only {fitted_count:,} of {growing_count:,} growing droplets have a rate. A fit needs "
            f"{MIN_FIT_FRAMES} unsaturated frames or more, several of them during growth.",
            channel=channel,
            fitted_count=fitted_count,
            growing_count=growing_count,
        )
    if fitted_count and np.isnan(signal.bleaching_per_frame):
        table.add_warning(
            "growth_bleaching_unknown",
            f"{channel}: bleaching was not corrected, since neither fluorescent droplets without growth nor a plateau "
            "show it. If the reporter bleaches, the growth rates are too low.",
            channel=channel,
        )
