"""The report's section on cell types and fates."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dropscope.core.statistics import compute_wilson_interval
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.stains import DEATH_SPOT_COUNT
from dropscope.report.chart import Chart, build_layout, build_line_trace
from dropscope.report.intervals import build_band_trace
from dropscope.report.page import Block
from dropscope.report.style import BLUE, GREY, VERMILION

FATE_HEADERS = {
    "stain": "Stain",
    "cell_count": "Cells at the start",
    "initial_dead_count": "Dead at the start",
    "death_count": "Died later",
    "division_count": "Droplets with a division",
}
BRIGHTNESS_BIN_DECADES = 0.05


def build_fate_blocks(context: ReportContext) -> Iterator[Block]:
    """Build the table of fates, and the charts of the death stain. A run with one stain and no event has none.

    Parameters
    ----------
    context
        The run to report.
    """
    stains = context.manifest.stains
    fates = context.read_table("fates")
    if fates is not None and (stains.death or len(fates) > 1 or fates.division_count.any()):
        yield "The cells of the first frame, and what was seen of them for as long as their droplets were followed."
        yield fates.rename(columns=FATE_HEADERS)
    if (viability := context.read_table("viability")) is not None:
        if len(viability) > 1:
            yield _plot_viability(context, viability)
        yield from _plot_spot_brightness(context, viability.threshold.iat[0])


def _plot_viability(context: ReportContext, viability: pd.DataFrame) -> Chart:
    live, low, high = compute_wilson_interval(viability.cell_count - viability.dead_count, viability.cell_count)
    times = context.get_times(viability.frame)
    traces = [build_band_trace(times, 100 * low, 100 * high, BLUE), build_line_trace(times, 100 * live, "alive", BLUE)]
    caption = f"Cells without {context.manifest.stains.death}, of all cells in each frame, with a 95% interval."
    layout = build_layout(context.time_axis_title, "Live cells (%)", yaxis={"range": [0, 102]}, showlegend=False)
    return Chart("Viability", caption, traces, layout)


def _plot_spot_brightness(context: ReportContext, threshold: float) -> Iterator[Chart]:
    columns = [f"death_spot{rank + 1}_brightness" for rank in range(DEATH_SPOT_COUNT)]
    brightness = context.droplets.loc[context.is_valid, columns].to_numpy(float)
    brightness = brightness[brightness > 0]
    if len(brightness) == 0 or threshold <= 0:
        return
    # The threshold is a bin edge, so that no bin has spots of both classes.
    bins = np.floor(np.log10(brightness / threshold) / BRIGHTNESS_BIN_DECADES).astype(int)
    traces = []
    for name, colour, selected in [("too dim", GREY, bins[bins < 0]), ("dead", VERMILION, bins[bins >= 0])]:
        if len(selected):
            counts = np.bincount(selected - selected.min())
            edges = threshold * 10 ** (BRIGHTNESS_BIN_DECADES * (selected.min() + np.arange(len(counts) + 1)))
            outline = {"x": np.repeat(edges, 2), "y": [0, *np.repeat(counts, 2), 0], "fill": "tozeroy"}
            traces.append(outline | {"mode": "lines", "name": name, "line": {"color": colour, "width": 1.5}})
    channel = context.manifest.stains.death
    caption = (
        f"Spots of {channel} in all frames. Those from {threshold:,.0f} counts above their droplet's background are "
        "dead cells."
    )
    x_axis = {"type": "log", "dtick": "D2"}
    layout = build_layout(f"{channel} brightness (counts)", "Spots", xaxis=x_axis, showlegend=True)
    yield Chart("Death stain", caption, traces, layout)
