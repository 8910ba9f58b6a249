"""The report's charts of secretion."""

from collections.abc import Iterator

import numpy as np

from dropscope.core.statistics import compute_wilson_interval
from dropscope.droplets.assays.single_cells import select_counted_tracks, select_rates
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.gallery import Gallery
from dropscope.droplets.report.time_series import pivot_time_series, sample_tracks
from dropscope.report.chart import Chart, PlotlySpec, build_layout, build_line_trace
from dropscope.report.intervals import build_band_trace
from dropscope.report.page import Block
from dropscope.report.style import INK, VERMILION
from dropscope.tracks.validity import get_flag

MAX_KINETIC_CURVES = 40
MIN_KINETIC_LENGTH_FRACTION = 0.7
"""Of the longest first segment among the secretors."""


def build_secretion_blocks(context: ReportContext, gallery: Gallery | None) -> Iterator[Block]:
    """Build the secretion section: each channel's charts.

    Parameters
    ----------
    context
        The run to report.
    gallery
        The source of filmstrips, or None without the movie.
    """
    for channel in context.manifest.settings.readout.beadline:
        yield from plot_kinetics(context, channel)
        if gallery:
            yield from gallery.plot_secretor_filmstrips(channel)
        yield from plot_positive_fraction(context, channel)
        yield from plot_secretion_rates(context, channel)


def plot_kinetics(context: ReportContext, channel: str) -> Iterator[Chart]:
    """Plot relocation over time for secretors and for empty droplets.

    Parameters
    ----------
    context
        The run to report.
    channel
        Name of a beadline channel.
    """
    droplets = context.droplets
    tracks = select_counted_tracks(context.run)
    column = f"{channel}_relocation"
    if not context.has_multiple_frames or droplets[column].isna().all():
        return
    secretor_ids = tracks.track[get_flag(tracks, f"{channel}_secretor")]
    segment_length = (tracks.sure_until_frame - tracks.first_frame)[secretor_ids.index]
    long_ids = secretor_ids[segment_length >= MIN_KINETIC_LENGTH_FRACTION * segment_length.max()]
    curves = pivot_time_series(context, column, sample_tracks(long_ids, MAX_KINETIC_CURVES), first_segment_only=True)
    # One trace contains all individual curves, separated by NaN.
    traces: list[PlotlySpec] = [
        {
            "x": np.tile([*context.get_times(curves.columns), np.nan], len(curves)),
            "y": np.ravel(curves.assign(separator=np.nan)),
            "mode": "lines",
            "line": {"color": VERMILION, "width": 1},
            "opacity": 0.3,
            "showlegend": False,
        }
    ]
    is_secretor = droplets.track.isin(secretor_ids)
    is_empty = droplets.cells_consensus.to_numpy(float, na_value=np.nan) == 0
    for name, mask, colour in [("secretors", is_secretor, VERMILION), ("empty", is_empty, INK)]:
        median = droplets[column][mask].groupby(droplets.frame).median()
        traces.append(build_line_trace(context.get_times(median.index), median, name, colour))
    caption = (
        "Relocation is the beadline's intensity divided by the droplet's background, so a blank reads 1. Thick curves "
        f"are the medians of the {len(secretor_ids):,} secretors and of the empty droplets; thin ones are "
        f"{len(curves)} of those secretors."
    )
    layout = build_layout(context.time_axis_title, f"{channel} relocation (ratio)")
    yield Chart(f"{channel} secretion", caption, traces, layout)


def plot_positive_fraction(context: ReportContext, channel: str) -> Iterator[Chart]:
    """Plot the fraction of tested droplets that are positive in each frame.

    Parameters
    ----------
    context
        The run to report.
    channel
        Name of a beadline channel.
    """
    table = context.read_table("secretion")
    if table is None or not context.has_multiple_frames:
        return
    counts = table[table.channel == channel].groupby("frame")[["positive", "tested"]].sum()
    times = context.get_times(counts.index)
    fraction, low, high = compute_wilson_interval(counts.positive, counts.tested)
    band = build_band_trace(times, 100 * low, 100 * high, VERMILION)
    trace = build_line_trace(times, 100 * fraction, "positive", VERMILION)
    caption = (
        f"Unlike the result above, this tests each frame alone, on all its droplets with any number of cells (n = "
        f"{counts.tested.min():,} to {counts.tested.max():,}), at "
        f"{context.manifest.settings.assay.describe_secretion_criterion(channel)}. The band is the 95% interval."
    )
    layout = build_layout(
        context.time_axis_title, "Positive droplets (%)", yaxis={"rangemode": "tozero"}, showlegend=False
    )
    yield Chart(f"{channel} positives", caption, [band, trace], layout)


def plot_secretion_rates(context: ReportContext, channel: str) -> Iterator[Chart]:
    """Plot a histogram of the positive secretion rates on a logarithmic axis.

    Parameters
    ----------
    context
        The run to report.
    channel
        Name of a beadline channel.
    """
    rates = select_rates(context.run, channel)
    rates = rates[rates > 0]
    if rates.empty:
        return
    counts, log_edges = np.histogram(np.log10(rates), "sturges")
    outline = {"x": np.repeat(10**log_edges, 2), "y": [0, *np.repeat(counts, 2), 0], "fill": "tozeroy", "mode": "lines"}
    caption = f"The {len(rates):,} secretors with a positive rate. Rates known only as bounds are excluded."
    layout = build_layout("Rate (molecules per second)", "Secretors", xaxis={"type": "log", "dtick": "D2"})
    yield Chart(f"{channel} secretion rates", caption, [outline], layout)
