"""The report's section on affinity."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dropscope.droplets.assays.affinity.curve import AffinityCurve
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.time_series import pivot_time_series, sample_tracks
from dropscope.report.chart import Chart, PlotlySpec, build_layout
from dropscope.report.page import Block, format_headers
from dropscope.report.style import BLUE, GREY, INK, ORANGE, VERMILION

MAX_TRAJECTORIES = 80
MAX_RANKED_SECRETORS = 300
AXIS_MARGIN_RATIO = 2.2
KD_TITLE = "<i>K</i><sub>d</sub> (nM)"


def build_affinity_blocks(context: ReportContext) -> Iterator[Block]:
    """Build the plot of antigen against antibody, and the distribution and intervals of Kd.

    Parameters
    ----------
    context
        The finished run.
    """
    settings = context.manifest.settings
    curve = settings.assay.affinity_curve
    secretors = context.run.tracks.dropna(subset="antigen_slope")
    if secretors.empty:
        return
    antibody_channel = curve.antibody_channel if curve else settings.readout.beadline[0]
    yield _plot_trajectories(context, secretors, antibody_channel, settings.readout.antigen[0], curve)
    if curve:
        yield _plot_distribution(secretors, curve)
        yield _plot_intervals(secretors, curve)
        yield format_headers(context.run.table("affinity"))


def _plot_trajectories(
    context: ReportContext, secretors: pd.DataFrame, antibody: str, antigen: str, curve: AffinityCurve | None
) -> Chart:
    track_ids = sample_tracks(secretors.track, MAX_TRAJECTORIES)
    x, y = (
        np.ravel(pivot_time_series(context, column, track_ids, True).assign(separator=np.nan))
        for column in (f"{antibody}_relocation_raw", f"{antigen}_relocation_raw")
    )
    style = {"line": {"color": BLUE, "width": 0.8}, "marker": {"size": 3}, "opacity": 0.45, "showlegend": False}
    traces: list[PlotlySpec] = [{"x": x, "y": y, "mode": "lines+markers", **style}]
    caption = f"Each line follows one of {len(track_ids)} secretors over time. A steeper line is a higher affinity."
    if curve:
        end = 1.03 * np.nanmax(x)
        middle_nm = float(f"{np.sqrt(curve.lowest_kd_nm * curve.highest_kd_nm):.1g}")
        for kd_nm in (curve.lowest_kd_nm, middle_nm, curve.highest_kd_nm):
            label = {"text": ["", f" {kd_nm:g} nM"], "textposition": "middle right", "cliponaxis": False}
            line = {"line": {"color": INK, "width": 1, "dash": "dash"}, "mode": "lines+text", "showlegend": False}
            traces.append({"x": [1, end], "y": [1, 1 + (end - 1) * float(curve.compute_slope(kd_nm))], **label, **line})
        caption += " Dashed lines are the calibration."
    layout = build_layout(f"Antibody relocation ({antibody})", f"Antigen relocation ({antigen})", margin={"r": 60})
    return Chart("Antigen against antibody", caption, traces, layout)


def _build_kd_axis(curve: AffinityCurve) -> PlotlySpec:
    limits = np.log10([curve.lowest_kd_nm / AXIS_MARGIN_RATIO, curve.highest_kd_nm * AXIS_MARGIN_RATIO])
    return {"type": "log", "range": limits, "dtick": 1, "title": {"text": KD_TITLE}}


def _plot_distribution(secretors: pd.DataFrame, curve: AffinityCurve) -> Chart:
    constants = secretors.kd_nm.dropna()
    low, high = np.log10([curve.lowest_kd_nm, curve.highest_kd_nm])
    counts, edges = np.histogram(np.log10(constants), int(np.clip(np.sqrt(len(constants)), 5, 30)), (low, high))
    bins = [("within the range", BLUE, edges, counts)]
    for bound, colour, span in [
        ("below", VERMILION, [low - 0.25, low - 0.1]),
        ("above", GREY, [high + 0.1, high + 0.25]),
    ]:
        bins.append((bound, colour, np.array(span), np.array([(secretors.kd_bound == bound).sum()])))
    traces = [
        {
            "x": np.repeat(10**bin_edges, 2),
            "y": [0, *np.repeat(bin_counts, 2), 0],
            "name": f"{name} ({bin_counts.sum():,})",
            "fill": "tozeroy",
            "mode": "lines",
            "line": {"color": colour, "width": 1.5},
        }
        for name, colour, bin_edges, bin_counts in bins
    ]
    caption = f"The reference antibodies span {curve.lowest_kd_nm:g} to {curve.highest_kd_nm:g} nM."
    return Chart("Dissociation constants", caption, traces, build_layout("", "Secretors", xaxis=_build_kd_axis(curve)))


def _plot_intervals(secretors: pd.DataFrame, curve: AffinityCurve) -> Chart:
    quantified = secretors.dropna(subset="kd_nm")
    ranked = quantified[quantified.track.isin(sample_tracks(quantified.track, MAX_RANKED_SECRETORS))].sort_values(
        "kd_nm"
    )
    errors = {
        "array": ranked.kd_nm_high.fillna(10 * curve.highest_kd_nm) - ranked.kd_nm,
        "arrayminus": ranked.kd_nm - ranked.kd_nm_low.fillna(curve.lowest_kd_nm / 10),
    }
    trace = {
        "x": np.arange(1, len(ranked) + 1),
        "y": ranked.kd_nm,
        "text": [f"track {track}" for track in ranked.track],
        "mode": "markers",
        "marker": {"color": BLUE, "size": 4},
        "error_y": errors | {"color": ORANGE, "thickness": 1, "width": 0},
    }
    caption = f"{len(ranked)} secretors with their 95% intervals. A bar that leaves the plot is unbounded on that side."
    return Chart("Secretors by affinity", caption, [trace], build_layout("Rank", "", yaxis=_build_kd_axis(curve)), True)
