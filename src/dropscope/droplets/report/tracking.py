"""Charts of droplet size, motion and tracking quality."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd

from dropscope.core.text import format_percent
from dropscope.core.types import ComplexArray
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.sizes import SizeDistribution
from dropscope.report.chart import (
    Chart,
    PlotlySpec,
    build_colour_bar,
    build_image_axes,
    build_layout,
    build_line_trace,
)
from dropscope.report.style import BLUE, GREEN, GREY, ORANGE, SKY_BLUE, VERMILION
from dropscope.tracks.graph import NO_ROW

DIAMETER_BIN_COUNT = 60
PERCENT_AXIS = {"range": [0, 105]}
PROBABILITY_BIN_EDGES = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999, 1)

MAX_FLOW_BINS_PER_AXIS = 22
MIN_DROPLETS_PER_FLOW_BIN = 6
LINKED_COLOUR_SCALE = [[0, VERMILION], [0.6, "#f6cf9a"], [1, "#eef4f9"]]
ARROW_LENGTH_BINS = 0.9
"""Drawn length of the arrow at the 95th percentile of displacement."""
ARROW_HEAD_LENGTH_FRACTION = 0.35
ARROW_HEAD_ANGLE_RAD = 0.45


def plot_diameters(context: ReportContext) -> Iterator[Chart]:
    """Plot a histogram of the diameters of the valid droplets and the satellites.

    Parameters
    ----------
    context
        The run to report.
    """
    sizes = SizeDistribution(context.run)
    diameters = sizes.diameters
    if diameters.empty:
        return
    low, median, high = diameters.quantile([0.001, 0.5, 0.999])
    # The range spans at least 15% on each side of the median, so that a monodisperse sample appears narrow.
    histogram_range = (min(low, 0.85 * median), max(high, 1.15 * median))
    counts, edges = np.histogram(diameters, DIAMETER_BIN_COUNT, histogram_range)
    bars = {"type": "bar", "x": (edges[1:] + edges[:-1]) / 2, "y": 100 * counts / len(diameters), "hoverinfo": "x+y"}
    caption = (
        f"The median is {sizes.format_median()}, and the coefficient of variation {sizes.format_cv()}. "
        f"These are {len(diameters):,} detections from all frames, with satellites, and without air bubbles and "
        "giant, excluded and border droplets."
    )
    yield Chart("Droplet size", caption, [bars], build_layout(f"Diameter ({context.length_unit})", "Droplets (%)"))


def build_tracking_blocks(context: ReportContext) -> Iterator[Chart]:
    """Build the tracking section, omitting each chart for which the run has no data.

    Parameters
    ----------
    context
        The run to report.
    """
    yield from _plot_movement(context)
    yield from _plot_flow_map(context)
    yield from _plot_link_probabilities(context)
    yield from _plot_track_survival(context)
    yield from _plot_linking_by_occupancy(context)
    yield from _plot_image_quality(context)


def _plot_movement(context: ReportContext) -> Iterator[Chart]:
    table = context.read_table("movement")
    if table is None:
        return
    movement = table.groupby("frame").median(numeric_only=True)
    times = context.get_times(movement.index)
    emd_diameters = movement.emd / 2  # The table gives it in radii.
    traces = [
        build_line_trace(times, movement.median_diameters, "median", BLUE),
        build_line_trace(times, movement.p90_diameters, "90th percentile", SKY_BLUE),
        build_line_trace(times, emd_diameters, "earth mover's distance", GREY),
    ]
    caption = (
        "Displacement of linked droplets since the previous frame. The earth mover's distance needs no links: it "
        "measures the rearrangement of the whole population."
    )
    layout = build_layout(context.time_axis_title, "Distance (droplet diameters)", yaxis={"rangemode": "tozero"})
    yield Chart("Movement in each interval", caption, traces, layout)


def _plot_flow_map(context: ReportContext) -> Iterator[Chart]:
    """Plot the mean displacement in each spatial bin as an arrow, over a heat map of the linked fraction."""
    displacements = _select_peak_displacements(context)
    if displacements is None:
        return
    info = context.manifest.movie.info
    width = info["width"] * context.length_per_pixel
    height = info["height"] * context.length_per_pixel
    bin_size = max(
        max(width, height) / MAX_FLOW_BINS_PER_AXIS,
        np.sqrt(width * height * MIN_DROPLETS_PER_FLOW_BIN / len(displacements)),
    )
    x_edges = np.linspace(0, width, 1 + max(1, round(width / bin_size)))
    y_edges = np.linspace(0, height, 1 + max(1, round(height / bin_size)))
    bin_keys = [pd.cut(displacements.y, y_edges), pd.cut(displacements.x, x_edges)]
    bin_means = displacements.groupby(bin_keys, observed=False).mean()
    flow = (bin_means.dx + 1j * bin_means.dy).to_numpy()
    # The lower bound limits the magnification, so that jitter in a static chamber is not drawn as flow.
    reference_length = max(np.nanquantile(np.abs(flow), 0.95), bin_size / 20)
    arrow_scale = ARROW_LENGTH_BINS * bin_size / reference_length
    bin_centres = (x_edges[1:] + x_edges[:-1]) / 2 + 1j * (y_edges[1:] + y_edges[:-1])[:, None] / 2

    heat_map = {
        "type": "heatmap",
        "x": x_edges,
        "y": y_edges,
        "z": (100 * bin_means.is_linked).round().unstack(),
        "zmin": 0,
        "zmax": 100,
        "colorscale": LINKED_COLOUR_SCALE,
        "colorbar": build_colour_bar("Linked (%)"),
        "hoverinfo": "z",
    }
    arrows = _build_arrow_trace(bin_centres.astype(complex).ravel(), arrow_scale * flow)
    unit = context.length_unit
    layout = build_layout(f"x ({unit})", f"y ({unit})", **build_image_axes((0, width), (0, height)), showlegend=False)
    caption = (
        f"The mean displacement into frame {displacements.frame.iat[0]}, the interval with most movement. Arrows are "
        f"{arrow_scale:.2g} times its length.{context.position_caption}"
    )
    yield Chart("Flow map", caption, [heat_map, arrows], layout)


def _select_peak_displacements(context: ReportContext) -> pd.DataFrame | None:
    """Select the valid droplets of the frame with the largest total displacement, or None if there are no links.

    A single frame is used because flows reverse, and would cancel in a mean over time.
    """
    droplets = context.droplets
    graph = context.graph
    table = (droplets[["x", "y"]] * context.length_per_pixel).assign(frame=droplets.frame, is_linked=graph.is_linked)
    table["dx"] = (table.x - table.x.to_numpy()[graph.previous_row]).where(table.is_linked)
    table["dy"] = (table.y - table.y.to_numpy()[graph.previous_row]).where(table.is_linked)
    table = table[(droplets.position == context.position) & context.is_valid]
    if not table.is_linked.any():
        return None
    total_distance = np.hypot(table.dx, table.dy).dropna().groupby(table.frame).sum()
    return table[table.frame == total_distance.idxmax()]


def _build_arrow_trace(centres: ComplexArray, vectors: ComplexArray) -> PlotlySpec:
    """Build one polyline for all arrows, separated by NaN. Points and vectors are x + iy, shape (n,)."""
    tips = centres + vectors / 2
    tails = tips - vectors
    left_barbs = tips - ARROW_HEAD_LENGTH_FRACTION * vectors * np.exp(1j * ARROW_HEAD_ANGLE_RAD)
    right_barbs = tips - ARROW_HEAD_LENGTH_FRACTION * vectors * np.exp(-1j * ARROW_HEAD_ANGLE_RAD)
    separators = np.full_like(tips, complex(np.nan, np.nan))
    points = np.column_stack([tails, tips, left_barbs, tips, right_barbs, separators]).ravel().round(2)
    style = {"mode": "lines", "line": {"color": BLUE, "width": 1.2}, "hoverinfo": "skip"}
    return {"x": points.real, "y": points.imag, **style}


def _plot_link_probabilities(context: ReportContext) -> Iterator[Chart]:
    graph = context.graph
    has_candidate = graph.best_previous_row != NO_ROW
    if not has_candidate.any():
        return
    bin_labels = [f"{100 * low:g}\N{EN DASH}{100 * high:g}" for low, high in pairwise(PROBABILITY_BIN_EDGES)]
    bin_index = np.digitize(graph.probability, PROBABILITY_BIN_EDGES[1:-1])
    traces = []
    for name, mask, colour in [
        ("rejected", has_candidate & ~graph.is_linked, ORANGE),
        ("accepted", graph.is_linked, BLUE),
    ]:
        counts = np.bincount(bin_index[mask], minlength=len(bin_labels))
        traces.append(
            {
                "type": "bar",
                "x": bin_labels,
                "y": counts,
                "text": [f"{count:,}" if count else "" for count in counts],
                "textposition": "outside",
                "cliponaxis": False,
                "name": name,
                "marker": {"color": colour},
            }
        )
    caption = (
        f"Each droplet's best candidate in an earlier frame: {graph.is_linked.sum():,} accepted links, and "
        f"{(has_candidate & ~graph.is_linked).sum():,} rejected. Of the links at 90%, nine in ten should be correct."
    )
    x_axis = {"type": "category", "tickfont": {"size": 11}}
    layout = build_layout("Probability (%)", "Links", barmode="stack", xaxis=x_axis)
    yield Chart("Link probabilities", caption, traces, layout)


def _plot_track_survival(context: ReportContext) -> Iterator[Chart]:
    tracks = context.run.tracks
    end_frames = tracks.last_frame[tracks.first_frame == context.first_frame] - context.first_frame
    if end_frames.empty or not context.has_multiple_frames:
        return
    frame_count = context.frames.frame.nunique()
    surviving_count = np.bincount(end_frames, minlength=frame_count)[::-1].cumsum()[::-1]
    surviving_percent = 100 * surviving_count / len(end_frames)
    linked_percent = pd.Series(100 * context.graph.is_linked)[context.is_valid].groupby(context.droplets.frame).mean()
    linked_percent = linked_percent.drop(context.first_frame, errors="ignore")
    traces = [
        build_line_trace(
            context.get_times(context.sample_frames(frame_count)), surviving_percent, "tracked from the start", BLUE
        ),
        build_line_trace(context.get_times(linked_percent.index), linked_percent, "linked to an earlier frame", GREY),
    ]
    caption = (
        f"Blue: of the {len(end_frames):,} droplets in the first frame. Grey: of each frame's droplets, without giant, "
        "excluded and border droplets. Tracks end at a low-probability link, and where droplets leave or fuse."
    )
    layout = build_layout(context.time_axis_title, "Droplets (%)", yaxis=PERCENT_AXIS)
    yield Chart("Track survival", caption, traces, layout)


def _plot_linking_by_occupancy(context: ReportContext) -> Iterator[Chart]:
    droplets = context.droplets.assign(is_linked=context.graph.is_linked)
    later = droplets[context.is_valid & (droplets.frame > context.first_frame)]
    cell_count = later.cells_consensus.astype(float)
    groups = [("with cells", later[cell_count > 0], GREEN), ("empty", later[cell_count == 0], GREY)]
    if any(rows.empty for _, rows, _ in groups):
        return
    traces = []
    totals = []
    for name, rows, colour in groups:
        linked_percent = 100 * rows.groupby("frame").is_linked.mean()
        traces.append(build_line_trace(context.get_times(linked_percent.index), linked_percent, name, colour))
        totals.append(f"{format_percent(rows.is_linked.mean())} of {len(rows):,}")
    caption = (
        f"Linked to an earlier frame: {totals[0]} detections with cells, and {totals[1]} empty ones, without giant, "
        "excluded and border droplets. Cells can identify a droplet that would be lost if it were empty."
    )
    layout = build_layout(context.time_axis_title, "Linked (%)", yaxis=PERCENT_AXIS)
    yield Chart("Linking of occupied and empty droplets", caption, traces, layout)


def _plot_image_quality(context: ReportContext) -> Iterator[Chart]:
    if not context.has_multiple_frames:
        return
    frames = context.frames
    columns = ["droplets", "focus"]
    relative_percent = 100 * frames[columns] / frames.groupby("position")[columns].transform("max")
    minimum = relative_percent.groupby(frames.frame).min()
    times = context.get_times(minimum.index)
    traces = [
        build_line_trace(times, minimum.droplets, "droplets detected", BLUE),
        build_line_trace(times, minimum.focus, "sharpness", ORANGE),
    ]
    caption = "A sudden dip means a blurred or blank frame."
    if context.has_multiple_positions:
        caption += " The minimum over positions is shown."
    layout = build_layout(context.time_axis_title, "Of the best frame (%)", yaxis=PERCENT_AXIS, height=220)
    yield Chart("Image quality", caption, traces, layout, wide=True)
