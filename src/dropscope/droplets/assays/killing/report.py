"""The report's section on killing."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dropscope.core.text import format_list, format_percent
from dropscope.droplets.report.context import ReportContext
from dropscope.report.chart import Chart, PlotlySpec, build_layout
from dropscope.report.intervals import build_band_trace, build_error_bars
from dropscope.report.page import Block
from dropscope.report.style import BLUE, GREEN, INK, ORANGE, PURPLE, VERMILION

ALONE = "0"
EXPOSED = "any"
"""Values of `effectors` in the `survival` table. `EXPOSED` pools all classes but `ALONE`."""
CURVE_STYLES = {
    ALONE: ("alone", INK),
    "1": ("1 effector", ORANGE),
    "2": ("2 effectors", VERMILION),
    "3+": ("3+ effectors", PURPLE),
}
TARGET_STYLES = {"1": ("1 target", BLUE), "2": ("2 targets", GREEN), "3+": ("3+ targets", PURPLE)}
OUTCOME_HEADERS = {
    "targets": "Targets",
    "effectors": "Effectors",
    "droplet_count": "Droplets",
    "censored_count": "Censored",
    "one_death_count": "One death",
    "several_deaths_count": "Several deaths",
}
MIN_PLOTTED_COUNT = 5
MIN_BAND_COUNT = 20
"""The interval of a smaller class would hide the other curves."""
DODGE = 0.14


def build_killing_blocks(context: ReportContext) -> Iterator[Block]:
    """Build the survival curves, and the chart and table of outcomes.

    Parameters
    ----------
    context
        The run to report.
    """
    outcomes = context.read_table("killing")
    if outcomes is None:
        return
    *effector_stains, target = context.manifest.stains.types
    yield (
        f"Targets are the {target} cells, and effectors the other cells, in {format_list(effector_stains)}. The "
        f"{outcomes.droplet_count.sum():,} droplets whose targets are all alive in the first frame are counted. "
        f"Classes of fewer than {MIN_PLOTTED_COUNT} droplets are in the table only."
    )
    if (survival := context.read_table("survival")) is not None:
        yield _plot_survival(context, survival)
    yield _plot_outcomes(outcomes[outcomes.droplet_count >= MIN_PLOTTED_COUNT])
    yield _format_outcomes(outcomes)


def _format_outcomes(outcomes: pd.DataFrame) -> pd.DataFrame:
    fractions = outcomes.filter(like="death_fraction").dropna().map(format_percent)
    estimates = fractions.death_fraction + " (" + fractions.death_fraction_low + " to " + fractions.death_fraction_high
    table = outcomes[list(OUTCOME_HEADERS)].rename(columns=OUTCOME_HEADERS)
    return table.assign(**{"With a death (95% interval)": estimates + ")"})


def _plot_survival(context: ReportContext, survival: pd.DataFrame) -> Chart:
    traces: list[PlotlySpec] = []
    for effectors, (name, colour) in CURVE_STYLES.items():
        curve = survival[survival.effectors == effectors]
        if curve.empty or curve.at_risk_count.iat[0] < MIN_PLOTTED_COUNT:
            continue
        times = context.get_times(curve.frame)
        percent, low, high = (100 * curve[f"survival{suffix}"].to_numpy() for suffix in ("", "_low", "_high"))
        if curve.at_risk_count.iat[0] >= MIN_BAND_COUNT:
            steps = np.repeat(times, 2)[1:], np.repeat(low, 2)[:-1], np.repeat(high, 2)[:-1]
            traces.append(build_band_trace(*steps, colour))
        line = {"x": times, "y": percent, "mode": "lines", "line": {"color": colour, "width": 2.2, "shape": "hv"}}
        traces.append(line | {"name": f"{name} (n = {curve.at_risk_count.iat[0]:,})"})
        is_censored = (-np.diff(curve.at_risk_count) > curve.death_count.to_numpy()[:-1]).nonzero()[0]
        marker = {"symbol": "line-ns", "size": 8, "line": {"color": colour, "width": 1.2}}
        ticks = {"x": times[is_censored], "y": percent[is_censored], "mode": "markers", "marker": marker}
        traces.append(ticks | {"showlegend": False})
    start, end = context.get_times([survival.frame.min(), survival.frame.max()])
    caption = (
        "Kaplan-Meier curves of the droplets with one target, with 95% intervals where n is "
        f"{MIN_BAND_COUNT} or more. A tick marks a frame after which droplets were censored, because they left "
        "the field or their identity became uncertain."
    )
    layout = build_layout(
        context.time_axis_title,
        "Live targets (%)",
        xaxis={"range": [start, end + 0.03 * (end - start)]},
        yaxis={"range": [-2, 104]},
        showlegend=True,
        height=340,
    )
    return Chart("Target survival", caption, traces, layout)


def _plot_outcomes(outcomes: pd.DataFrame) -> Chart:
    classes = [name for name in CURVE_STYLES if name in set(outcomes.effectors)]
    traces: list[PlotlySpec] = []
    for index, (targets, rows) in enumerate(outcomes.groupby("targets")):
        name, colour = TARGET_STYLES[str(targets)]
        percent, low, high = (100 * rows[f"death_fraction{suffix}"] for suffix in ("", "_low", "_high"))
        x = rows.effectors.map(classes.index) + DODGE * (index - (outcomes.targets.nunique() - 1) / 2)
        trace = {"x": x, "y": percent, "name": name, "mode": "markers", "marker": {"color": colour, "size": 9}}
        traces.append(trace | {"error_y": build_error_bars(percent, low, high, colour)})
    caption = "Droplets in which a target has died by the last frame, allowing for censoring, with 95% intervals."
    x_axis = {"tickvals": list(range(len(classes))), "ticktext": classes, "range": [-0.5, len(classes) - 0.5]}
    layout = build_layout(
        "Live effectors in the droplet",
        "Droplets with a dead target (%)",
        xaxis=x_axis,
        yaxis={"range": [-3, 104]},
        showlegend=True,
        height=340,
    )
    return Chart("Outcomes", caption, traces, layout)
