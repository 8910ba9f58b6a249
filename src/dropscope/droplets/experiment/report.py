"""An experiment's report.html, which compares its conditions in every metric of every assay."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import pandas as pd

from dropscope.core.text import format_list
from dropscope.core.warnings import QualityWarning
from dropscope.droplets.assays.metrics import TimeCourse
from dropscope.droplets.assays.protocol import AssayInputs
from dropscope.droplets.assays.registry import select_assays
from dropscope.droplets.experiment import charts
from dropscope.droplets.experiment.design import Design
from dropscope.droplets.experiment.dose_response import DoseResponse
from dropscope.droplets.experiment.series import MetricSeries
from dropscope.droplets.report.status import REPORT_FILE_NAME
from dropscope.droplets.store.run_directory import Run
from dropscope.droplets.summary import describe_channels
from dropscope.report.page import Block, Collapsible, Headlines, Notice, Section, write_page

SECTION_TITLES = {"cosecretion": "Co-secretion"}
"""For the tables whose title is not simply their name."""
SAMPLE_TABLES = ("viability", "occupancy")
"""These share the last section, since they describe the samples rather than answer the experiment's question."""
MIN_GROUPED_CHANNELS = 3
MAX_OPEN_TABLE_ROWS = 8
MAX_HEADLINE_EFFECTS = 4
MISSING = "\N{EN DASH}"


@dataclass(frozen=True)
class MetricResults:
    """One metric's values and statistics."""

    series: MetricSeries
    comparisons: pd.DataFrame
    fits: list[DoseResponse]


def write_experiment_report(
    directory: Path,
    sheet: pd.DataFrame,
    design: Design,
    runs: Mapping[int, Run],
    quality: pd.DataFrame,
    results: Sequence[MetricResults],
    warnings: Sequence[QualityWarning],
) -> None:
    """Write the report into the experiment's directory.

    Parameters
    ----------
    directory
        The experiment's directory.
    sheet, design
        The samples and how they relate.
    runs
        The finished runs, by row of the sheet.
    quality
        From `summarise_quality`, with `error`, by row of the sheet.
    results
        Every metric.
    warnings
        Those about the experiment as a whole.
    """
    by_table: dict[str, list[MetricResults]] = {}
    for result in sorted(results, key=lambda result: result.series.metric.table in SAMPLE_TABLES):
        table = result.series.metric.table
        if not result.series.samples.empty:
            by_table.setdefault("cells" if table in SAMPLE_TABLES else table, []).append(result)
    sections = [
        Section("Summary", list(_build_summary_blocks(design, quality, warnings, next(iter(by_table.values()), [])))),
        *(
            Section(SECTION_TITLES.get(name, name.capitalize()), list(_build_result_blocks(table_results)))
            for name, table_results in by_table.items()
        ),
        Section("Quality", list(_build_quality_blocks(sheet, design, runs, quality))),
        Section("Methods", [" ".join(_describe_methods(next(iter(runs.values())), design, results))]),
    ]
    write_page(directory / REPORT_FILE_NAME, directory.resolve().name, sections, overwrite=True)


def _build_summary_blocks(
    design: Design, quality: pd.DataFrame, warnings: Sequence[QualityWarning], main_results: Sequence[MetricResults]
) -> Iterator[Block]:
    effects = [row for result in main_results for row in _format_comparisons(result)]
    if 0 < len(effects) <= MAX_HEADLINE_EFFECTS:  # All or none, since a selection would favour chance findings.
        yield Headlines([(row["Effect"], _label_effect(row)) for row in effects])
    replicate_counts = design.replicate.groupby(design.condition).nunique()
    min_count, max_count = replicate_counts.min(), replicate_counts.max()
    yield Headlines(
        [
            (f"{quality.error.isna().sum():,}", "samples"),
            (f"{len(replicate_counts):,}", "conditions" if len(replicate_counts) > 1 else "condition"),
            (
                f"{max_count}" if min_count == max_count else f"{min_count} to {max_count}",
                f"replicate{'s' * int(max_count > 1)} of each",
            ),
            (f"{quality.droplets_per_frame.sum():,.0f}", "droplets in all"),
        ]
    )
    yield " ".join(design.describe())
    for error in quality.error.dropna():
        yield Notice(f"A sample failed, and is left out. {error}")
    for warning in warnings:
        yield Notice(warning.text, warning.severity)
    if warned_count := quality.warning_codes.count():
        yield Notice(f"{warned_count} of the {len(quality)} samples have notes or warnings: see Quality.", "note")


def _label_effect(row: Mapping[str, str]) -> str:
    uncertainty = "not tested" if row["95% interval"] == MISSING else f"95% interval {row['95% interval']}"
    return f"{row['Result']}, {row['Comparison']} ({uncertainty})"


def _build_result_blocks(results: Sequence[MetricResults]) -> Iterator[Block]:
    by_metric = groupby(results, lambda result: (result.series.metric.name, result.series.is_logarithmic))
    groups = [list(group) for _, group in by_metric]
    for group in groups:
        yield from _plot_metric(group)
    for group in groups:
        comparisons = [result.comparisons for result in group if len(result.comparisons)]
        if sum(rows.effect_low.count() for rows in comparisons) > 1:
            yield charts.plot_effects([result.series for result in group], comparisons)
    effects = pd.DataFrame([row for result in results for row in _format_comparisons(result)])
    if len(effects):
        yield effects if len(effects) <= MAX_OPEN_TABLE_ROWS else Collapsible("Effects and tests", effects)


def _plot_metric(results: Sequence[MetricResults]) -> Iterator[Block]:
    """Plot one metric, given its results in each channel."""
    all_series = [result.series for result in results]
    is_grouped = len(results) >= MIN_GROUPED_CHANNELS and all_series[0].metric.table in SECTION_TITLES
    if is_grouped:
        yield charts.plot_channels(all_series)
    for result in results:
        if result.fits and not is_grouped:
            yield charts.plot_dose_responses(result.series, result.fits)
        if isinstance(result.series.metric, TimeCourse):
            yield charts.plot_time_courses(result.series)
        elif not is_grouped:
            yield charts.plot_samples(result.series)


def _format_comparisons(result: MetricResults) -> Iterator[dict[str, str]]:
    series = result.series
    scale = charts.get_display_scale(series.metric)
    unit = "points" if series.metric.is_fraction else series.metric.unit

    def format_effect(value: float) -> str:
        return f"{value:.2f}" if series.is_logarithmic else f"{float(f'{scale * value:.3g}'):+g}"

    for row in result.comparisons.to_dict("records"):
        has_test = pd.notna(row["p_value"])
        interval = f"{format_effect(row['effect_low'])} to {format_effect(row['effect_high'])}"
        yield {
            "Result": charts.format_title(series.metric),
            "Comparison": f"{row['condition']} vs {row['reference']}",
            "Effect": format_effect(row["effect"]) + ("-fold" if series.is_logarithmic else f" {unit}"),
            "95% interval": interval if has_test else MISSING,
            "Replicates": f"{row['replicate_count']} and {row['reference_replicate_count']}",
            "Test": row["test"],
            "Adjusted p": f"{row['adjusted_p_value']:.2g}" if has_test else MISSING,
        }


def _build_quality_blocks(
    sheet: pd.DataFrame, design: Design, runs: Mapping[int, Run], quality: pd.DataFrame
) -> Iterator[Block]:
    yield "Each sample has its own report.html, with images of its droplets and tracks, in the directory named here."
    replicates = {design.replicate_column: design.replicate} if design.replicate_column else {}
    yield pd.DataFrame(
        {
            "Run": quality.run.fillna(sheet.movie),
            "Condition": design.condition.astype(str),
            **replicates,
            "Frames": quality.frames,
            "Droplets": quality.droplets_per_frame,
            "With cells (%)": (100 * quality.occupied_fraction).round(),
            "Followed throughout (%)": (100 * quality.followed_fraction).round(),
            "Expected wrong links": quality.expected_wrong_links,
        }
    )
    names_by_warning: dict[tuple[str, str], list[str]] = {}
    for run in runs.values():
        for warning in run.warnings:
            names_by_warning.setdefault((warning.text, warning.severity), []).append(run.directory.name)
    for (text, severity), names in names_by_warning.items():
        yield Notice(f"{format_list(names)}: {text}", "note" if severity == "note" else "warning")


def _describe_methods(run: Run, design: Design, results: Sequence[MetricResults]) -> Iterator[str]:
    yield f"All movies were analysed with the same settings in dropscope {run.manifest.dropscope}."
    yield describe_channels(run.manifest)
    for assay in select_assays(AssayInputs.from_manifest(run.manifest)):
        yield from assay.describe_methods(run)
    yield from design.describe()
    if any(result.comparisons.get("p_value", pd.Series()).notna().any() for result in results):
        yield (
            "Conditions were compared on the means of their replicates by two-sided t-tests, paired where the "
            "replicates matched and else Welch's, with Holm's correction within each result. Fold changes were tested "
            "on logarithms."
        )
    if any(result.fits for result in results):
        yield "Dose responses are four-parameter logistic curves, fitted to the replicates by least squares."
