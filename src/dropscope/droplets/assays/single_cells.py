"""Secretion and co-secretion per live single cell. Doublets and dead cells would inflate both."""

from collections.abc import Iterator, Sequence
from itertools import compress, product
from typing import override

import numpy as np
import pandas as pd

from dropscope.core.statistics import compute_wilson_interval
from dropscope.core.text import format_percent
from dropscope.droplets.assays.metrics import Distribution, Metric, Proportion
from dropscope.droplets.assays.protocol import Assay, AssayInputs
from dropscope.droplets.assays.secretion.summary import describe_peak_secretors
from dropscope.droplets.assays.table import AssayTable
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.gallery import Gallery
from dropscope.droplets.schema import Declaration, SummaryTable
from dropscope.droplets.store.run_directory import Run
from dropscope.report.chart import Chart, build_layout, escape_label
from dropscope.report.intervals import build_error_bars
from dropscope.report.page import Block, Section
from dropscope.report.style import BLUE, INK

MAX_UNCALLED_FRACTION = 0.1

DECLARATION = Declaration(
    group="Single cells",
    track_inputs=("in_denominator", "secretion_order", "<channel>_secretor", "<channel>_rate_per_s"),
    summary_tables=(
        SummaryTable("single_cell_secretion", "By channel: live single cells, secretors among them, and median rate."),
        SummaryTable("secretion_patterns", "Live single cells that secrete exactly each combination of channels."),
        SummaryTable("cosecretion", "Number of live single cells with each order of secretion."),
    ),
    warning_codes=("uncalled_single_cells",),
)


class SingleCellAssay(Assay):
    """Summarises the secretor calls over the tracks that are `in_denominator`."""

    declaration = DECLARATION

    @override
    def get_channels(self, inputs: AssayInputs) -> Sequence[str]:
        return inputs.readout.beadline

    @override
    def summarise(self, table: AssayTable, inputs: AssayInputs) -> None:
        if not table.has_track_column("in_denominator"):
            return
        channels = inputs.readout.beadline
        in_denominator = table.get_track_column("in_denominator")
        calls = pd.DataFrame({channel: table.get_track_column(f"{channel}_secretor") for channel in channels})
        calls = calls[in_denominator].astype("boolean")
        for channel in channels:
            rates = table.get_track_column(f"{channel}_rate_per_s")[in_denominator]
            table.add_summary("single_cell_secretion", _summarise_channel(channel, calls[channel], rates))
            _check_uncalled(table, channel, calls[channel])
        if len(channels) > 1:
            table.add_summary("secretion_patterns", _count_patterns(calls.dropna().astype(bool)))
            orders = table.get_track_column("secretion_order")[calls.dropna().index].rename("order")
            table.add_summary("cosecretion", orders.value_counts().reset_index(name="tracks"))

    @override
    def describe_results(self, run: Run) -> Iterator[str]:
        proportions = [metric for metric in _list_proportions(run) if metric.total]
        by_channel = {metric.channel: metric for metric in proportions if metric.table == "secretion"}
        for channel in run.manifest.settings.readout.beadline:
            if channel in by_channel:
                yield _describe_proportion(by_channel[channel])
            else:
                yield from describe_peak_secretors(run, channel)
            if len(rates := select_rates(run, channel)):
                yield (
                    f"{channel}: their median rate is {rates.median():.3g} molecules a second, in droplets of "
                    f"{run.tracks.volume_pl.median():.3g} pL."
                )
        for metric in proportions:
            if metric.table == "cosecretion" and " + " in metric.channel:
                yield _describe_proportion(metric)

    @override
    def describe_methods(self, run: Run) -> Iterator[str]:
        if "single_cell_secretion" not in run.table_names:
            return
        yield (
            f"Secretor fractions are per droplet with one {'live ' if run.manifest.stains.death else ''}cell that was "
            "followed through at least the second half of the movie, with Wilson 95% intervals."
        )

    @override
    def build_report_sections(self, context: ReportContext, gallery: Gallery | None) -> list[Section]:
        return [Section("Secretion", list(_build_blocks(context)))]

    @override
    def collect_metrics(self, run: Run) -> list[Metric]:
        rates = [
            Distribution(
                table="secretion",
                channel=channel,
                name="median_rate_per_s",
                label="Secretion rate",
                unit="molecules/s",
                is_logarithmic=True,
                values=select_rates(run, channel).to_numpy(float),
            )
            for channel in run.manifest.settings.readout.beadline
        ]
        return [*_list_proportions(run), *rates]


def describe_denominator(run: Run) -> str:
    """Name what a run's single-cell fractions count, in the plural.

    Parameters
    ----------
    run
        Without a death stain, its cells are not known to be alive.
    """
    return "live single cells" if run.manifest.stains.death else "single cells"


def select_counted_tracks(run: Run) -> pd.DataFrame:
    """Select the tracks that the secretor fraction counts, or all tracks of a run without `in_denominator`.

    Parameters
    ----------
    run
        A finished run.
    """
    return run.tracks[run.tracks.in_denominator] if "in_denominator" in run.tracks else run.tracks


def select_rates(run: Run, channel: str) -> pd.Series:
    """Select the secretion rates of `select_counted_tracks`.

    Parameters
    ----------
    run
        A finished run.
    channel
        A beadline channel. Without a standard curve, the result is empty.
    """
    return select_counted_tracks(run).get(f"{channel}_rate_per_s", pd.Series(dtype=float)).dropna()


def _describe_proportion(metric: Proportion) -> str:
    fraction, low, high = map(format_percent, metric.compute_interval())
    return (
        f"{metric.channel}: {metric.count:,} of {metric.total:,} {metric.denominator} secrete, or {fraction} "
        f"(95% interval {low} to {high})."
    )


def _summarise_channel(channel: str, calls: pd.Series, rates: pd.Series) -> pd.DataFrame:
    fraction, low, high = map(float, compute_wilson_interval(calls.sum(), calls.count()))
    row = {
        "channel": channel,
        "cell_count": calls.count(),
        "secretor_count": calls.sum(),
        "secretor_fraction": fraction,
        "secretor_fraction_low": low,
        "secretor_fraction_high": high,
        "median_rate_per_s": rates.dropna().median(),
        "uncalled_count": calls.isna().sum(),
    }
    return pd.DataFrame([row])


def _check_uncalled(table: AssayTable, channel: str, calls: pd.Series) -> None:
    uncalled_count = int(calls.isna().sum())
    if uncalled_count > MAX_UNCALLED_FRACTION * len(calls):
        table.add_warning(
            "uncalled_single_cells",
            f"{channel}: {uncalled_count:,} of {len(calls):,} single cells have no secretor call. The secretor "
            "fraction leaves them out, and is biased if they differ from the rest.",
            channel=channel,
            uncalled_count=uncalled_count,
            cell_count=len(calls),
        )


def _count_patterns(calls: pd.DataFrame) -> pd.DataFrame:
    """Count the cells with each exact combination of calls, beside its probability under independence."""
    marginals = calls.mean().to_numpy()
    rows = []
    for pattern in sorted(product([True, False], repeat=calls.shape[1]), key=sum)[1:]:
        name = " + ".join(compress(calls.columns, pattern)) + (" only" if sum(pattern) == 1 else "")
        count = int((calls.to_numpy() == pattern).all(axis=1).sum())
        rows.append((name, len(calls), count, np.where(pattern, marginals, 1 - marginals).prod()))
    patterns = pd.DataFrame(rows, columns=["pattern", "cell_count", "secretor_count", "independent_fraction"])
    fraction, low, high = compute_wilson_interval(patterns.secretor_count, patterns.cell_count)
    return patterns.assign(secretor_fraction=fraction, secretor_fraction_low=low, secretor_fraction_high=high)


def _list_proportions(run: Run) -> list[Proportion]:
    sources = [("single_cell_secretion", "secretion", "channel"), ("secretion_patterns", "cosecretion", "pattern")]
    return [
        Proportion(
            table=table,
            channel=row[key],
            name="secretor_fraction",
            label="Secretors",
            count=row["secretor_count"],
            total=row["cell_count"],
            denominator=describe_denominator(run),
            total_name="cell_count",
        )
        for source, table, key in sources
        if source in run.table_names
        for row in run.table(source).to_dict("records")
    ]


def _build_blocks(context: ReportContext) -> Iterator[Block]:
    patterns = context.read_table("secretion_patterns")
    if patterns is None or not patterns.cell_count.any():
        return
    names = list(map(escape_label, patterns.pattern))
    fraction, low, high = (100 * patterns[f"secretor_fraction{suffix}"] for suffix in ("", "_low", "_high"))
    observed = {"type": "bar", "x": names, "y": fraction, "name": "observed", "width": 0.55, "marker": {"color": BLUE}}
    observed["error_y"] = build_error_bars(fraction, low, high, INK)
    expected = {"x": names, "y": 100 * patterns.independent_fraction, "name": "if independent", "mode": "markers"}
    expected["marker"] = {"color": "white", "size": 10, "symbol": "diamond", "line": {"color": INK, "width": 1.2}}
    denominator = describe_denominator(context.run)
    caption = (
        f"Exact combinations among {patterns.cell_count.iat[0]:,} {denominator} with a call in every channel, with 95% "
        "intervals. Droplets with several cells are left out, since they would pass for co-secretors."
    )
    layout = build_layout("", f"{denominator.capitalize()} (%)", xaxis={"type": "category"})
    yield Chart("Co-secretion", caption, [observed, expected], layout)
    if (orders := context.read_table("cosecretion")) is not None:
        yield "What these cells secreted, and in which order: A > B means A first, = in one frame, and ? not known."
        yield orders.rename(columns={"tracks": denominator})
