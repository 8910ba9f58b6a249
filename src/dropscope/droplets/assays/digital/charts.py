"""The report's section on a digital assay."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dropscope.droplets.assays.digital.end_points import format_concentration, get_concentration_unit, read_end_points
from dropscope.droplets.report.context import ReportContext
from dropscope.report.chart import Chart, PlotlySpec, build_image_axes, build_layout, escape_label
from dropscope.report.page import Block
from dropscope.report.style import BLUE, GREY, INK, ORANGE, PURPLE

MAX_POINTS_PER_CLASS = 6000
MAX_AMPLITUDE_POSITIONS = 24
CLASS_COLOURS = {"negative": GREY, "intermediate": ORANGE, "positive": BLUE, "not called": PURPLE}
MAP_MARGIN_RATIO = 1.03
LANE_HALF_WIDTH = 0.38


def build_digital_blocks(context: ReportContext) -> Iterator[Block]:
    """Build each channel's amplitude plot, its map or its concentrations, and its table.

    Parameters
    ----------
    context
        The finished run.
    """
    channels = dict(read_end_points(context.run))
    for channel, end_points in channels.items():
        droplets = context.droplets[context.is_valid].merge(end_points[["position", "frame"]])
        yield _plot_amplitudes(channel, droplets, end_points.head(MAX_AMPLITUDE_POSITIONS))
        yield _plot_map(context, channel, droplets[droplets.position == context.position])
        if len(end_points) > 1 and end_points.copies_per_droplet.notna().any():
            yield _plot_concentrations(channel, end_points)
        columns = {"position": end_points.label} | dict(end_points[["droplets", "positive", "intermediate"]])
        yield pd.DataFrame(columns | {channel: end_points.apply(format_concentration, axis=1)})
    for first, second in combinations(channels, 2):
        yield _plot_channel_pair(context, first, second, channels[first])


def _classify_droplets(droplets: pd.DataFrame, channel: str) -> pd.Series:
    calls = droplets[f"{channel}_positive"].astype(float) + droplets[f"{channel}_intermediate"].astype(float)
    return calls.map({0: "negative", 1: "positive", 2: "intermediate"}).fillna("not called")


def _build_class_traces(x: ArrayLike, y: ArrayLike, classes: pd.Series, colours: dict[str, str]) -> list[PlotlySpec]:
    """Build one scatter trace per class. Each is sampled separately, so that rare droplets are all shown."""
    points = pd.DataFrame({"x": np.asarray(x), "y": np.asarray(y)}).astype(float).round(3)
    size = float(np.clip(150 / np.sqrt(len(points) + 1), 2.5, 7))
    traces = []
    for name, colour in colours.items():
        members = points[classes.to_numpy() == name]
        if len(members):
            sample = members.sample(min(len(members), MAX_POINTS_PER_CLASS), random_state=0)
            label = escape_label(name)
            marker = {"color": colour, "size": size}
            traces.append({"x": sample.x, "y": sample.y, "mode": "markers", "name": label, "marker": marker})
    return traces


def _build_position_axis(end_points: pd.DataFrame) -> PlotlySpec:
    ticks = {"tickvals": np.arange(len(end_points)), "ticktext": list(map(escape_label, end_points.label))}
    return ticks | {"range": [-0.6, len(end_points) - 0.4]}


def _plot_amplitudes(channel: str, droplets: pd.DataFrame, end_points: pd.DataFrame) -> Chart:
    droplets = droplets[droplets.position.isin(end_points.position)]
    has_lanes = len(end_points) > 1
    if has_lanes:
        jitter = np.random.default_rng(0).uniform(-LANE_HALF_WIDTH, LANE_HALF_WIDTH, len(droplets))
        x = pd.Index(end_points.position).get_indexer(droplets.position) + jitter
        spans = np.arange(len(end_points))[:, None] + [-LANE_HALF_WIDTH, LANE_HALF_WIDTH, np.nan]
    else:
        x = np.arange(len(droplets), dtype=float)
        spans = np.array([0, len(droplets), np.nan])
    traces = _build_class_traces(x, droplets[f"{channel}_median"], _classify_droplets(droplets, channel), CLASS_COLOURS)
    threshold = np.repeat(end_points.threshold.where(end_points.positive.notna()).to_numpy(), 3)
    line = {"color": INK, "width": 1.2}
    traces.append({"x": spans.ravel(), "y": threshold, "mode": "lines", "showlegend": False, "line": line})
    layout = build_layout(
        "" if has_lanes else "Droplet",
        f"{channel} intensity (counts)",
        xaxis=_build_position_axis(end_points) if has_lanes else {},
        yaxis={"rangemode": "tozero", "showgrid": False},
        legend={"itemsizing": "constant"},
        height=340,
    )
    caption = (
        "Each point is a droplet's median intensity above the oil, corrected for uneven illumination. The line is the "
        "threshold, and intermediate droplets count as positive."
    )
    return Chart(f"{channel} amplitudes", caption, traces, layout, wide=has_lanes)


def _plot_map(context: ReportContext, channel: str, droplets: pd.DataFrame) -> Chart:
    x, y = context.length_per_pixel * droplets[["x", "y"]].to_numpy().T
    axes = build_image_axes(*([0, MAP_MARGIN_RATIO * values.max(initial=1)] for values in (x, y)))
    layout = build_layout(f"x ({context.length_unit})", f"y ({context.length_unit})", **axes, height=340)
    traces = _build_class_traces(x, y, _classify_droplets(droplets, channel), CLASS_COLOURS)
    caption = (
        "Positives should be scattered at random. A cluster suggests contamination, debris or uneven heating."
        f"{context.position_caption}"
    )
    return Chart(f"{channel} across the image", caption, traces, layout | {"legend": {"itemsizing": "constant"}})


def _plot_concentrations(channel: str, end_points: pd.DataFrame) -> Chart:
    name, unit = get_concentration_unit(bool(end_points.mean_volume_pl.notna().all()))
    estimate = end_points[name]
    errors = {"array": end_points[f"{name}_high"] - estimate, "arrayminus": estimate - end_points[f"{name}_low"]}
    trace = {"x": np.arange(len(estimate)), "y": estimate, "mode": "markers", "marker": {"size": 7}}
    trace["error_y"] = errors | {"thickness": 1.2, "width": 3}
    layout = build_layout(
        "", f"{channel} ({unit})", xaxis=_build_position_axis(end_points), yaxis={"rangemode": "tozero"}
    )
    caption = "Bars are 95% intervals from the number of droplets. They exclude the error of the droplets' volume."
    return Chart(f"{channel} concentration", caption, [trace], layout | {"height": 340})


def _plot_channel_pair(context: ReportContext, first: str, second: str, end_points: pd.DataFrame) -> Chart:
    droplets = context.droplets[context.is_valid].merge(end_points[["position", "frame"]])
    colours = {"neither": GREY, f"{first} only": BLUE, f"{second} only": ORANGE, "both": PURPLE}
    codes = droplets[f"{first}_positive"].astype(float) + 2 * droplets[f"{second}_positive"].astype(float)
    classes = codes.map(dict(enumerate(colours)))
    traces = _build_class_traces(droplets[f"{first}_median"], droplets[f"{second}_median"], classes, colours)
    layout = build_layout(f"{first} intensity (counts)", f"{second} intensity (counts)", height=340)
    counts = ", ".join(f"{name}: {(classes == name).sum():,}" for name in colours)
    return Chart(f"{first} and {second}", f"Each channel is called separately. Droplets in {counts}.", traces, layout)
