"""The report's charts of barcodes."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dropscope.core.statistics import compute_wilson_interval
from dropscope.core.text import format_percent
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.time_series import pivot_time_series, sample_tracks
from dropscope.report.chart import Chart, build_colour_bar, build_layout, build_line_trace
from dropscope.report.intervals import build_error_bars
from dropscope.report.page import Block, format_headers
from dropscope.report.style import BLUE, GREY, INK, VERMILION

SECRETION_COLUMN_SUFFIXES = ("positive_share", "secretors", "rate_per_s")
MAX_HEAT_MAP_TRACKS = 300
MIN_HEAT_MAP_LENGTH_FRACTION = 0.8
"""Of the longest track's length."""
ERROR_RATE_AXIS = {"autorangeoptions": {"include": [0, 1.05]}}
"""Always includes 0 to 1%, so that autoscaling does not magnify a negligible error rate."""


def build_barcode_blocks(context: ReportContext) -> Iterator[Block]:
    """Build the barcode section: intensities along tracks, link error rates and populations.

    Parameters
    ----------
    context
        The run to report.
    """
    for channel in context.manifest.settings.readout.barcode:
        yield from _plot_barcode_heat_map(context, channel)
    if (errors := context.read_table("barcode_errors")) is not None:
        yield from _plot_error_rates(context, errors)
    if (calibration := context.read_table("barcode_calibration")) is not None:
        yield _plot_calibration(context, calibration)
    if (populations := context.read_table("populations")) is not None:
        yield from _build_population_blocks(context, populations)


def _build_population_blocks(context: ReportContext, populations: pd.DataFrame) -> Iterator[Block]:
    """Tabulate the populations. Their secretors are those of the report's result, and not every positive track."""
    channels = context.manifest.settings.readout.beadline
    all_track_columns = [f"{channel}_{name}" for channel in channels for name in SECRETION_COLUMN_SUFFIXES]
    table = format_headers(populations.drop(columns=all_track_columns, errors="ignore"))
    caption = "The populations. A share is of all detections, without giant, excluded and border droplets."
    if channels and "in_denominator" in (tracks := context.run.tracks):
        cells = tracks[tracks.in_denominator]
        caption += " Secretors are counted among the single cells of the result above."
        for channel in channels:
            calls = [cells[f"{channel}_secretor"][cells.population == name].dropna() for name in populations.population]
            table[f"{channel} secretors (95% CI)"] = [_format_secretors(int(call.sum()), len(call)) for call in calls]
            if (rates := cells.get(f"{channel}_rate_per_s")) is not None:
                medians = [rates[cells.population == name].dropna().median() for name in populations.population]
                table[f"{channel} median rate (molecules/s)"] = medians
    yield caption
    yield table


def _format_secretors(count: int, total: int) -> str | None:
    if total == 0:
        return None
    fraction, low, high = (format_percent(float(value)) for value in compute_wilson_interval(count, total))
    return f"{count:,} of {total:,}: {fraction} ({low} to {high})"


def _plot_barcode_heat_map(context: ReportContext, channel: str) -> Iterator[Chart]:
    tracks = context.run.tracks
    is_long = tracks.frames >= MIN_HEAT_MAP_LENGTH_FRACTION * tracks.frames.max()
    track_ids = sample_tracks(tracks.track[is_long & ~tracks.giant], MAX_HEAT_MAP_TRACKS)
    intensity = pivot_time_series(context, f"{channel}_median", track_ids)
    if intensity.empty:
        return
    first_intensity = intensity.bfill(axis=1).iloc[:, 0].to_numpy()
    intensity = intensity.iloc[np.argsort(-first_intensity)]
    heat_map = {
        "type": "heatmap",
        "x": context.get_times(intensity.columns),
        "z": intensity,
        "colorscale": "Viridis",
        "hoverinfo": "z",
        "colorbar": build_colour_bar("Intensity (counts)"),
    }
    caption = (
        f"Each row is one of {len(intensity)} long tracks, sorted by its first intensity. A droplet's dye is constant, "
        "so an abrupt change of colour is a wrong link."
    )
    layout = build_layout(context.time_axis_title, "Track", yaxis={"autorange": "reversed", "showgrid": False})
    yield Chart(f"{channel} along tracks", caption, [heat_map], layout)


def _plot_error_rates(context: ReportContext, errors: pd.DataFrame) -> Iterator[Chart]:
    percentages = 100 * errors.groupby("frame")[["error", "stated_error", "correct_tracks", "intact_tracks"]].mean()
    times = context.get_times(percentages.index)
    traces = [
        build_line_trace(times, percentages.error, "from barcodes", VERMILION),
        build_line_trace(times, percentages.stated_error, "from probabilities", BLUE),
    ]
    channels = context.manifest.settings.readout.barcode
    caption = (
        f"A jump in a dye reveals a wrong link, among the {errors.links.sum():,} links whose dye is measured at both "
        "ends. The count is corrected for undetectable swaps within one barcode."
    )
    layout = build_layout(context.time_axis_title, "Wrong links (%)", yaxis=ERROR_RATE_AXIS)
    yield Chart("Error in each interval", caption, traces, layout, channels=channels)

    traces = [
        build_line_trace(times, percentages.correct_tracks, "correct so far", BLUE),
        build_line_trace(times, percentages.intact_tracks, "unbroken and with no jump", GREY),
    ]
    caption = "Cumulative errors. The grey curve also counts tracks that ended, relative to the first frame's tracks."
    layout = build_layout(context.time_axis_title, "Tracks (%)", yaxis={"range": [0, 105]})
    yield Chart("Correct tracks", caption, traces, layout, channels=channels)


def _plot_calibration(context: ReportContext, table: pd.DataFrame) -> Chart:
    probability = context.droplets.link_probability
    bin_labels = []
    for row in table.itertuples():
        in_bin = probability.between(
            row.probability_from, row.probability_to, "both" if row.probability_to == 1 else "left"
        )
        bin_labels.append(
            f"{100 * row.probability_from:g}\N{EN DASH}{100 * row.probability_to:g}"
            f"<br>{row.links:,} of {in_bin.sum():,} links"
        )
    series = [("error", "from barcodes", VERMILION), ("stated_error", "from probabilities", BLUE)]
    traces = [
        {"type": "bar", "x": bin_labels, "y": 100 * table[column], "name": name, "marker": {"color": colour}}
        for column, name, colour in series
    ]
    _, low, high = (
        100 * (bound / table.visible_share).clip(upper=1) for bound in compute_wilson_interval(table.jumps, table.links)
    )
    traces[0]["error_y"] = build_error_bars(100 * table.error, low, high, INK)
    caption = (
        "Only accepted links whose dye is measured at both ends can be verified, which leaves out droplets at the "
        "border. The probabilities are calibrated where the blue bar lies within the other's 95% interval."
    )
    layout = build_layout(
        "Stated probability (%)", "Wrong links (%)", xaxis={"type": "category"}, yaxis=ERROR_RATE_AXIS, bargap=0.4
    )
    return Chart(
        "Error against probability", caption, traces, layout, channels=context.manifest.settings.readout.barcode
    )
