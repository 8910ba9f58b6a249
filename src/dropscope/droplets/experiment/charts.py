"""The charts of an experiment. A point is a sample or a replicate, and a condition has one colour throughout."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dropscope.droplets.assays.metrics import Distribution, Metric, Proportion, TimeCourse
from dropscope.droplets.experiment.design import Design
from dropscope.droplets.experiment.dose_response import DoseResponse, evaluate_logistic
from dropscope.droplets.experiment.series import MetricSeries
from dropscope.report.chart import Chart, PlotlySpec, build_layout, escape_label
from dropscope.report.intervals import build_error_bars
from dropscope.report.style import COLOURS, GREY, INK

GROUP_WIDTH = 0.5
"""The samples of one condition are spread over this fraction of the distance between conditions."""
MAX_HALF_WIDTH_CONDITIONS = 6
MAX_VIOLIN_VALUES = 2000
TICK_LABEL_WIDTH = 12
HEIGHT_PX = 320
MIN_EFFECTS_HEIGHT_PX = 200
PAIRING_COLOUR = "#d3d9e0"


def plot_samples(series: MetricSeries) -> Chart:
    """Plot each sample's value and interval by condition, over the distribution of its cells if it has one.

    Parameters
    ----------
    series
        A metric with at least one value.
    """
    metric, design = series.metric, series.design
    scale = get_display_scale(metric)
    samples = series.samples.assign(x=_compute_sample_positions(design)).sort_values("x")
    traces = _build_pairing_lines(series, samples)
    for condition, rows in samples.groupby("condition"):
        colour = _get_colour(design, str(condition))
        index = design.condition.cat.categories.get_loc(str(condition))
        traces += _build_violin(series, rows.index, float(index), colour)
        value, low, high = (scale * rows[name] for name in ("value", "low", "high"))
        points = {"x": rows.x, "y": value, "mode": "markers", "text": list(map(escape_label, rows.replicate))}
        points |= {"marker": {"color": colour, "size": 8, "line": {"color": "white", "width": 0.8}}}
        traces.append(points | {"error_y": build_error_bars(value, low, high, colour) | {"width": 0}})
        if len(replicates := series.get_replicates(str(condition))) > 1:
            mean = scale * series.restore_scale(np.full(2, replicates.mean()))
            bar = {"x": index + 0.7 * GROUP_WIDTH * np.array([-1, 1]), "y": mean, "mode": "lines"}
            traces.insert(0, bar | {"line": {"color": INK, "width": 2}})
    layout = build_layout(
        ", ".join(design.factors),
        format_axis_title(metric),
        xaxis=_build_condition_axis(design),
        yaxis=_build_value_axis(series),
        showlegend=False,
        height=HEIGHT_PX,
    )
    is_wide = len(design.condition.cat.categories) > MAX_HALF_WIDTH_CONDITIONS
    return Chart(format_title(metric), _caption_samples(series), traces, layout, is_wide)


def plot_channels(all_series: Sequence[MetricSeries]) -> Chart:
    """Plot one metric of several channels side by side, as each condition's mean and its replicates.

    Parameters
    ----------
    all_series
        Series that differ only in their channel.
    """
    metric, design = all_series[0].metric, all_series[0].design
    conditions = design.condition.cat.categories
    scale = get_display_scale(metric)
    width = 0.8 / len(conditions)
    bars: list[PlotlySpec] = []
    points: list[PlotlySpec] = []
    for index, condition in enumerate(conditions):
        centres = np.arange(len(all_series)) + width * (index - (len(conditions) - 1) / 2)
        values = [scale * series.get_replicates(condition) for series in all_series]
        bar = {"type": "bar", "x": centres, "y": [group.mean() for group in values], "width": 0.9 * width}
        bars.append(bar | {"name": escape_label(condition), "marker": {"color": _get_colour(design, condition)}})
        x = [centre + 0.5 * width * _spread_evenly(len(group)) for centre, group in zip(centres, values, strict=True)]
        marker = {"color": "white", "size": 6, "line": {"color": INK, "width": 1}}
        trace = {"x": np.concatenate(x), "y": np.concatenate(values), "mode": "markers", "cliponaxis": False}
        points.append(trace | {"marker": marker, "showlegend": False})
    names = [_wrap_label(series.metric.channel) for series in all_series]
    layout = build_layout(
        "",
        format_axis_title(metric),
        xaxis={"tickvals": list(range(len(names))), "ticktext": names},
        yaxis={"rangemode": "tozero"},
        barmode="overlay",
        showlegend=True,
        height=HEIGHT_PX,
    )
    caption = f"Bars are means, and points replicates.{_describe_totals(all_series[0])}"
    return Chart(metric.label, caption, bars + points, layout, len(names) * len(conditions) > 12)


def plot_time_courses(series: MetricSeries) -> Chart:
    """Plot each sample's curve in the colour of its condition.

    Parameters
    ----------
    series
        Of `TimeCourse` metrics.
    """
    design = series.design
    curves = {sample: curve for sample, curve in series.by_sample.items() if isinstance(curve, TimeCourse)}
    has_times = not any(np.isnan(curve.times_s).any() for curve in curves.values())
    traces: list[PlotlySpec] = []
    for condition, rows in series.samples.groupby("condition"):
        line = {"color": _get_colour(design, str(condition)), "width": 1.6, "shape": "hv"}
        for index, curve in enumerate(curves[sample] for sample in rows.index):
            x = curve.times_s / 60 if has_times else np.arange(len(curve.values))
            trace = {"x": x, "y": get_display_scale(curve) * curve.values, "mode": "lines", "line": line}
            traces.append(trace | {"name": escape_label(condition), "showlegend": index == 0})
    layout = build_layout(
        "Time (min)" if has_times else "Frame",
        format_axis_title(series.metric),
        xaxis={"range": [0, 1.03 * max(trace["x"][-1] for trace in traces)]},
        yaxis=_build_value_axis(series),
        showlegend=True,
        height=HEIGHT_PX,
    )
    return Chart(f"{format_title(series.metric)}, over time", "Each curve is one sample.", traces, layout)


def plot_effects(all_series: Sequence[MetricSeries], comparisons: Sequence[pd.DataFrame]) -> Chart:
    """Plot effect sizes with their intervals, one row each.

    Parameters
    ----------
    all_series
        Series that differ only in their channel, and are all logarithmic or all linear.
    comparisons
        The result of `compare_conditions` for each.
    """
    series = all_series[0]
    rows = pd.concat(comparisons, ignore_index=True)
    scale = 1 if series.is_logarithmic else get_display_scale(series.metric)
    effect, low, high = (scale * rows[f"effect{suffix}"] for suffix in ("", "_low", "_high"))
    contrasts = rows.condition + " vs " + rows.reference
    is_one_contrast = contrasts.nunique() == 1
    prefixes = rows.channel + ": " if rows.channel.nunique() > 1 else ""
    labels = rows.channel if is_one_contrast else prefixes + contrasts
    marker = {"color": [_get_colour(series.design, name) for name in rows.condition], "size": 9, "symbol": "square"}
    trace = {"x": effect, "y": rows.index, "mode": "markers", "marker": marker}
    trace["error_x"] = build_error_bars(effect, low, high, INK)
    null = int(series.is_logarithmic)
    null_line: PlotlySpec = {"x": [null, null], "y": [-1, len(rows)], "mode": "lines+markers"}  # Markers pad the axis.
    null_line["line"] = {"color": GREY, "width": 1, "dash": "dot"}
    unit = "percentage points" if series.metric.is_fraction else series.metric.unit
    x_title = "Fold change" if series.is_logarithmic else "Difference" + (f" ({unit})" if unit else "")
    y_axis = {"tickvals": rows.index, "ticktext": list(map(escape_label, labels)), "range": [len(rows) - 0.4, -0.6]}
    layout = build_layout(
        f"{x_title}, {contrasts[0]}" if is_one_contrast else x_title,
        "",
        xaxis=_build_log_axis(pd.concat([effect, low, high, pd.Series([1])])) if series.is_logarithmic else {},
        yaxis=y_axis | {"showgrid": False},
        showlegend=False,
        height=max(MIN_EFFECTS_HEIGHT_PX, 80 + 26 * len(rows)),
    )
    caption = "Effects with 95% intervals over replicates. The dotted line is no effect."
    return Chart(
        f"{series.metric.label if len(all_series) > 1 else format_title(series.metric)}, effect sizes",
        caption,
        [null_line, trace],
        layout,
    )


def plot_dose_responses(series: MetricSeries, fits: Sequence[DoseResponse]) -> Chart:
    """Plot the replicates and the fitted curves on a logarithmic dose axis, with zero set apart at its left.

    Parameters
    ----------
    series, fits
        A metric and its fits, at least one.
    """
    design = series.design
    scale = get_display_scale(series.metric)
    doses = np.unique(np.concatenate([fit.points.dose for fit in fits]))
    lowest, highest = doses[doses > 0][0], doses[-1]
    zero_position = lowest / (highest / lowest) ** 0.25
    grid = np.geomspace(lowest / (highest / lowest) ** 0.1, highest, 80)
    traces: list[PlotlySpec] = []
    statements = []
    for fit in fits:
        colour = _get_dose_colour(design, fit.group)
        values = scale * series.restore_scale(fit.points.value.to_numpy())
        points = {"x": fit.points.dose.replace(0, zero_position), "y": values, "name": escape_label(fit.group)}
        traces.append(points | {"mode": "markers", "marker": {"color": colour, "size": 7, "opacity": 0.75}})
        if fit.parameters is not None:
            curve = scale * series.restore_scale(evaluate_logistic(grid, fit.parameters))
            traces.append({"x": grid, "y": curve, "mode": "lines", "line": {"color": colour}, "showlegend": False})
        ec50, low, high = (f"{float(f'{value:.3g}'):g}" for value in fit.ec50)
        estimate = f"EC50 {ec50} {design.dose_unit}".strip() + f" (95% interval {low} to {high})"
        statement = fit.note if np.isnan(fit.ec50.value) else estimate
        statements.append(f"{fit.group}: {statement}." if fit.group else f"{statement[0].upper()}{statement[1:]}.")
    ticks = {"tickvals": np.where(doses > 0, doses, zero_position), "ticktext": [f"{dose:g}" for dose in doses]}
    layout = build_layout(
        str(getattr(design.dose, "name", "")) + (f" ({design.dose_unit})" if design.dose_unit else ""),
        format_axis_title(series.metric),
        xaxis={"type": "log"} | ticks,
        yaxis=_build_value_axis(series),
        showlegend=len(fits) > 1,
        height=HEIGHT_PX,
    )
    caption = " ".join(["Points are replicates, and a curve is a four-parameter logistic fit.", *statements])
    return Chart(f"{format_title(series.metric)}, by dose", caption, traces, layout)


def get_display_scale(metric: Metric) -> int:
    """Get the factor from a metric's values to those shown.

    Parameters
    ----------
    metric
        A fraction is shown as a percentage.
    """
    return 100 if metric.is_fraction else 1


def format_title(metric: Metric) -> str:
    """Format a metric's channel and label.

    Parameters
    ----------
    metric
        Any sample's.
    """
    return f"{metric.channel}: {metric.label[0].lower()}{metric.label[1:]}"


def format_axis_title(metric: Metric) -> str:
    """Format a metric's label and unit.

    Parameters
    ----------
    metric
        Any sample's.
    """
    unit = "%" if metric.is_fraction else metric.unit
    return f"{metric.label} ({unit})" if unit else metric.label


def _get_colour(design: Design, condition: str) -> str:
    """Get grey for the control, and the palette's colours for the others."""
    if design.dose is not None:  # A colour stands for a series of doses, as in `plot_dose_responses`.
        sample = (design.condition == condition).idxmax()
        return _get_dose_colour(design, design.dose_groups[sample]) if design.dose[sample] else GREY
    index = list(design.condition.cat.categories).index(condition)
    return GREY if index == 0 and design.contrasts else COLOURS[max(index - 1, 0) % len(COLOURS)]


def _get_dose_colour(design: Design, group: str) -> str:
    return COLOURS[list(design.dose_groups.unique()).index(group) % len(COLOURS)]


def _spread_evenly(count: int) -> pd.Series:
    """Get `count` evenly spaced offsets between -0.5 and 0.5, centred on 0."""
    return pd.Series((np.arange(count) - (count - 1) / 2) / max(count, 1))


def _compute_sample_positions(design: Design) -> pd.Series:
    """Get each sample's x: its condition's index plus an offset, in one order of replicates for all conditions."""
    condition = design.condition[design.replicate.sort_values(kind="stable").index]
    groups = condition.groupby(condition)
    count = groups.transform("size")
    return condition.cat.codes + GROUP_WIDTH * (groups.cumcount() - (count - 1) / 2) / count


def _build_pairing_lines(series: MetricSeries, samples: pd.DataFrame) -> list[PlotlySpec]:
    """Join the samples of each replicate, where the conditions are levels of one factor."""
    if series.design.factors.shape[1] != 1 or samples.duplicated(["condition", "replicate"]).any():
        return []
    line = {"mode": "lines", "line": {"color": PAIRING_COLOUR, "width": 1}, "hoverinfo": "skip"}
    scale = get_display_scale(series.metric)
    return [line | {"x": rows.x, "y": scale * rows.value} for _, rows in samples.groupby("replicate") if len(rows) > 1]


def _build_violin(series: MetricSeries, samples: pd.Index, x: float, colour: str) -> list[PlotlySpec]:
    """Draw the density of the pooled cells of some samples. On a logarithmic axis it is that of the logarithms."""
    from scipy.stats import gaussian_kde  # Slow to import.

    metrics = [series.by_sample[sample] for sample in samples]
    values = np.concatenate([metric.values if isinstance(metric, Distribution) else [] for metric in metrics])
    values = np.log(values[values > 0]) if series.is_logarithmic else values
    values = np.sort(values[np.isfinite(values)])
    if len(np.unique(values)) < 5:
        return []
    low, high = np.quantile(values, [0.005, 0.995])
    grid = np.linspace(low, high, 60)
    density = gaussian_kde(values[:: len(values) // MAX_VIOLIN_VALUES + 1])(grid)
    half_width = 0.8 * GROUP_WIDTH * density / density.max()
    y = get_display_scale(series.metric) * series.restore_scale(grid)
    outline = {"x": x + np.append(half_width, -half_width[::-1]), "y": np.append(y, y[::-1]), "mode": "lines"}
    return [outline | {"fill": "toself", "fillcolor": colour, "opacity": 0.2, "line": {"width": 0}}]


def _wrap_label(label: str) -> str:
    return "<br>".join(map(escape_label, textwrap.wrap(label, TICK_LABEL_WIDTH, break_long_words=False)))


def _build_condition_axis(design: Design) -> PlotlySpec:
    names = list(map(_wrap_label, design.condition.cat.categories))
    return {"tickvals": list(range(len(names))), "ticktext": names, "range": [-0.6, len(names) - 0.4]}


def _build_value_axis(series: MetricSeries) -> PlotlySpec:
    return _build_log_axis(series.samples.value) if series.is_logarithmic else {"rangemode": "tozero"}


def _build_log_axis(values: pd.Series) -> PlotlySpec:
    """Put more ticks in each decade the narrower the range of `values` is."""
    ratio = values.max() / values.min()
    mantissas = [1] if ratio > 300 else [1, 2, 5] if ratio > 2 else [1, 1.5, 2, 3, 5, 7]
    decades = np.arange(np.floor(np.log10(values.min())) - 2, np.log10(values.max()) + 3)
    ticks = np.outer(10**decades, mantissas).ravel()
    return {"type": "log", "tickvals": ticks, "ticktext": [f"{tick:,g}" for tick in ticks]}


def _describe_totals(series: MetricSeries) -> str:
    proportions = [metric for metric in series.by_sample.values() if isinstance(metric, Proportion)]
    if not proportions:
        return ""
    totals = sorted(metric.total for metric in proportions)
    counts = f"{totals[0]:,}" if totals[0] == totals[-1] else f"{totals[0]:,} to {totals[-1]:,}"
    return f" The denominator is a sample's {counts} {proportions[0].denominator}."


def _caption_samples(series: MetricSeries) -> str:
    is_distribution = isinstance(series.metric, Distribution)
    caption = f"Each point is a sample{"'s median" if is_distribution else ''}, with its 95% interval."
    if is_distribution:
        caption += " Shading shows the distribution over the condition's droplets."
    if series.replicates.groupby(level=0).size().max() > 1:
        caption += f" A bar is the {'geometric ' if series.is_logarithmic else ''}mean of the replicates."
    return caption + _describe_totals(series)
