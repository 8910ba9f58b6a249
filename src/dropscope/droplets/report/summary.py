"""The first two sections of the report: the biological results, and how far they can be trusted."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.messages import format_with_options
from dropscope.core.text import format_percent
from dropscope.droplets.assays.artefacts import list_measured_artefacts
from dropscope.droplets.assays.metrics import Distribution, Metric
from dropscope.droplets.assays.protocol import AssayInputs
from dropscope.droplets.assays.registry import select_assays
from dropscope.droplets.gates.evaluation import GateEvaluator
from dropscope.droplets.gates.rules import read_gates
from dropscope.droplets.quality_control import estimate_wrong_links_from_barcodes
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.sizes import SizeDistribution
from dropscope.droplets.store.run_directory import Run
from dropscope.report.page import Block, Headline, Headlines, Notice

LOADING_TABLE = "occupancy"
"""Its metrics describe the sample's preparation, so they follow those of the assay."""


def list_result_headlines(run: Run) -> list[Headline]:
    """List a run's results. They are the metrics that an experiment tabulates, so each has one definition.

    Parameters
    ----------
    run
        A finished run.
    """
    if run.tracks.empty:
        return []
    assays = select_assays(AssayInputs.from_manifest(run.manifest))
    metrics = [metric for assay in assays for metric in assay.collect_metrics(run)]
    metrics.sort(key=lambda metric: metric.table == LOADING_TABLE)
    return [headline for metric in metrics if (headline := _format_metric(metric))]


def list_tracking_headlines(run: Run) -> list[Headline]:
    """List the numbers of droplets, of complete tracks and of wrong links.

    Parameters
    ----------
    run
        A finished run.
    """
    summary = run.table("summary")
    totals = summary.sum(numeric_only=True)
    scope = f"summed over {len(summary):,} positions" if len(summary) > 1 else ""
    if summary.frames.max() == 1:
        return [Headline(f"{totals.droplets_per_frame:,.0f}", "droplets", scope)]
    initial_count = run.table("frames").groupby("position").droplets.first().sum()
    tracked_percent = format_percent(totals.followed_throughout / max(initial_count, 1))
    headlines = [
        Headline(f"{totals.droplets_per_frame:,.0f}", "droplets in a frame, on average", scope),
        Headline(
            f"{totals.followed_throughout:,.0f}",
            "tracked from start to end",
            f"{tracked_percent} of the first frame's {initial_count:,}",
        ),
    ]
    if totals.links:
        errors = run.table("barcode_errors") if "barcode_errors" in run.table_names else None
        barcode_estimate = estimate_wrong_links_from_barcodes(errors)
        count = barcode_estimate or totals.expected_wrong_links
        detail = f"of {totals.links:,.0f} links, from {'barcodes' if barcode_estimate else 'their probabilities'}"
        headlines.append(Headline("<1" if count < 1 else f"{count:,.0f}", "expected wrong links", detail))
    return headlines


def build_result_blocks(context: ReportContext) -> Iterator[Block]:
    """Build the results with their denominators and intervals, and the counts of the run's gates.

    Parameters
    ----------
    context
        The run to report.
    """
    if headlines := list_result_headlines(context.run):
        yield Headlines(headlines)
        yield "Intervals (CI) cover sampling within this run, and not the variation between replicates."
    try:
        if gates := read_gates(context.run.directory):
            yield _format_gate_counts(GateEvaluator(context.run, gates).summarise_gates())
    except DropscopeError as error:
        yield Notice(format_with_options(f"The gates could not be applied. {error}"))


def build_reliability_blocks(context: ReportContext) -> Iterator[Block]:
    """Build the figures of tracking, one notice for each of `Run.warnings`, and the scope of the checks.

    Parameters
    ----------
    context
        The run to report.
    """
    warnings = context.run.warnings
    if not context.droplets.empty:
        yield Headlines([*list_tracking_headlines(context.run), *_list_size_headlines(context.run)])
    for warning in warnings:
        yield Notice(warning.text, warning.severity)
    if not context.droplets.empty:
        yield f"{_describe_tracking(context)} {_describe_checks(context)}"


def _list_size_headlines(run: Run) -> list[Headline]:
    sizes = SizeDistribution(run)
    if sizes.diameters.empty:
        return []
    detail = "; ".join(filter(None, [f"CV {sizes.format_cv()}", sizes.format_flags()]))
    return [Headline(sizes.format_median(), "median diameter", detail)]


def _format_metric(metric: Metric) -> Headline | None:
    value, low, high = metric.compute_interval()
    if np.isnan(value):
        return None
    format_value = format_percent if metric.is_fraction else _format_number
    interval = "no interval" if np.isnan([low, high]).any() else f"95% CI {format_value(low)} to {format_value(high)}"
    label = f"Median {metric.label.lower()}" if isinstance(metric, Distribution) else metric.label
    if metric.unit:
        label += f" ({metric.unit})"
    detail = "; ".join(filter(None, [metric.describe_sample(), interval]))
    return Headline(format_value(value), f"{metric.channel}: {label}" if metric.channel else label, detail)


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _format_gate_counts(counts: pd.DataFrame) -> pd.DataFrame:
    intervals = [
        f"{format_percent(row.fraction)} ({format_percent(row.fraction_low)} to {format_percent(row.fraction_high)})"
        if row.parent_track_count
        else None
        for row in counts.itertuples()
    ]
    columns = {"Gate": counts.gate, "Within": counts.parent, "Tracks": counts.track_count}
    return pd.DataFrame(
        columns | {"Of": counts.parent_track_count, "Fraction (95% CI)": intervals, "Rule": counts.gate_rule}
    )


def _describe_tracking(context: ReportContext) -> str:
    if not context.has_multiple_frames:
        return "The movie has one frame, so droplets were detected and measured, but not tracked."
    end_condition = "its droplet leaves the field of view"
    if min_probability := context.manifest.settings.link.min_probability:
        end_condition += f" or where the next link has a probability below {min_probability:.0%}"
    return (
        "A link states that two detections in different frames are the same droplet, and a track is a chain of links. "
        f"A track ends where {end_condition}."
    )


def _describe_checks(context: ReportContext) -> str:
    checks = ["lost focus", "heavy motion", "missing frames"] if context.has_multiple_frames else []
    if len(context.manifest.movie.info["channels"]) > 1:
        checks.append("saturation")
    checks += list_measured_artefacts(context)
    if not checks:
        return "Compare the outlines below with the image before relying on these numbers."
    has_warning = any(warning.severity == "warning" for warning in context.run.warnings)
    outcome = "" if has_warning else " None of these gave a warning."
    return (
        f"The run was checked for {', '.join(checks)}.{outcome} Other faults would go unnoticed: "
        "look at the images and at your controls."
    )
