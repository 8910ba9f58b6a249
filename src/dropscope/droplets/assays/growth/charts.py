"""The report's section on growth."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dropscope.droplets.assays.growth.fitting import SECONDS_PER_HOUR
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.time_series import pivot_time_series, sample_tracks
from dropscope.report.chart import Chart, PlotlySpec, build_layout
from dropscope.report.page import Block, format_headers
from dropscope.report.style import BLUE, GREY, INK

MAX_PLOTTED_CURVES = 60
LOG_AXIS_DECADES = 3
UNITS = {"intensity": "counts", "texture": "a.u."}


def build_growth_blocks(context: ReportContext) -> Iterator[Block]:
    """Build each channel's growth curves and distributions of rate and lag, and the summary table.

    Parameters
    ----------
    context
        The finished run.
    """
    summary = context.read_table("growth")
    if summary is None:
        return
    tracks = context.run.tracks
    for channel, quantity in summary.groupby("channel", sort=False).signal.first().items():
        yield from _plot_curves(context, str(channel), f"{channel} {quantity} ({UNITS[quantity]})")
        rates = tracks[f"{channel}_growth_rate_per_h"].dropna()
        if len(rates):
            caption = f"Logistic fits of {len(rates):,} droplets. The median (line) is {rates.median():.3g} per hour."
            yield _plot_distribution(f"{channel} growth rates", caption, rates, "Specific growth rate (h⁻¹)")
        lags_h = tracks[f"{channel}_lag_s"].dropna() / SECONDS_PER_HOUR
        if len(lags_h):
            error_h = tracks[f"{channel}_lag_error_s"].median() / SECONDS_PER_HOUR
            caption = f"The median is {lags_h.median():.2g} h. One droplet's standard error is about {error_h:.1g} h."
            yield _plot_distribution(f"{channel} lags", caption, lags_h, "Lag (h)")
    yield format_headers(summary)


def _plot_curves(context: ReportContext, channel: str, y_title: str) -> Iterator[Chart]:
    """Plot the curves on a linear axis and, if any grows, on a logarithmic one."""
    tracks = context.run.tracks
    droplets = context.droplets
    hours = context.frames.groupby("frame").time_s.median() / SECONDS_PER_HOUR
    column = f"{channel}_biomass"
    traces: dict[str, PlotlySpec] = {}
    for name, call, colour in [("no growth", False, GREY), ("growth", True, BLUE)]:
        track_ids = tracks.track[tracks[f"{channel}_grows"].eq(call).fillna(False)]
        if len(track_ids):
            curves = pivot_time_series(context, column, sample_tracks(track_ids, MAX_PLOTTED_CURVES), True)
            traces[name] = {
                "x": np.tile([*hours.reindex(curves.columns).round(3), np.nan], len(curves)),
                "y": np.ravel(curves.assign(separator=np.nan)),
                "mode": "lines",
                "name": name,
                "line": {"color": colour, "width": 1},
                "opacity": 0.4,
            }
    if "growth" in traces:
        median = droplets[column][droplets.track.isin(track_ids)].groupby(droplets.frame).median()
        line = {"color": INK, "width": 2.5}
        traces["median"] = {"x": hours.reindex(median.index), "y": median, "name": "median", "mode": "lines"}
        traces["median"]["line"] = line
    caption = f"Up to {MAX_PLOTTED_CURVES} droplets of each kind, less the blank, and the median of all that grow."
    layout = build_layout("Time (h)", y_title, legend={"itemsizing": "constant"})
    yield Chart(f"{channel} growth curves", caption, list(traces.values()), layout)
    if "growth" in traces:
        top = float(np.log10(np.nanmax(traces["growth"]["y"], initial=1))) + 0.1
        axis = {"type": "log", "range": [top - LOG_AXIS_DECADES, top], "dtick": 1}
        layout = build_layout("Time (h)", y_title, yaxis=axis, legend={"itemsizing": "constant"})
        caption = "The same curves on a logarithmic axis, where the slope is the growth rate."
        yield Chart(f"{channel} exponential phase", caption, [traces["growth"], traces["median"]], layout)


def _plot_distribution(title: str, caption: str, values: pd.Series, x_title: str) -> Chart:
    limit = max(1.25 * values.quantile(0.98), 1e-6)
    counts, edges = np.histogram(values.clip(upper=limit), int(np.clip(2 * np.sqrt(len(values)), 10, 50)), (0, limit))
    bars = {"type": "bar", "x": (edges[:-1] + edges[1:]) / 2, "y": counts}
    median = float(values.median())
    line = {"type": "line", "x0": median, "x1": median, "yref": "paper", "y0": 0, "y1": 1, "line": {"width": 1.5}}
    return Chart(title, caption, [bars], build_layout(x_title, "Droplets", shapes=[line]))
