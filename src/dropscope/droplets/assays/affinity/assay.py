"""The affinity assay on the assay protocol."""

from collections.abc import Iterator, Sequence
from typing import override

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.statistics import compute_median_interval
from dropscope.core.text import format_number
from dropscope.droplets.assays.affinity.charts import build_affinity_blocks
from dropscope.droplets.assays.affinity.constants import BOUNDS, convert_slopes, fit_slopes, rank_constants
from dropscope.droplets.assays.affinity.declaration import DECLARATION
from dropscope.droplets.assays.metrics import Estimate, Interval, Metric
from dropscope.droplets.assays.protocol import Assay, AssayInputs
from dropscope.droplets.assays.table import Analysis, AssayTable
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.gallery import Gallery
from dropscope.droplets.store.run_directory import Run
from dropscope.report.page import Section


class AffinityAssay(Assay):
    """Gives each secretor's antigen slope and, with an affinity curve, its Kd."""

    declaration = DECLARATION

    @override
    def get_channels(self, inputs: AssayInputs) -> Sequence[str]:
        return inputs.readout.antigen

    @override
    def check_inputs(self, inputs: AssayInputs) -> None:
        antigen = inputs.readout.antigen
        beadline = inputs.readout.beadline
        if antigen and (not beadline or antigen[0] in beadline):
            raise DropscopeError("With `antigen`, give another channel, which shows the antibody, as `beadline`.")
        curve = inputs.settings.affinity_curve
        if curve and (curve.antigen_channel not in antigen or curve.antibody_channel not in beadline):
            raise DropscopeError(
                f"The affinity curve needs `beadline={curve.antibody_channel}` and `antigen={curve.antigen_channel}`."
            )

    @override
    def analyse(self, table: AssayTable, inputs: AssayInputs) -> None:
        curve = inputs.settings.affinity_curve
        antibody_channel = curve.antibody_channel if curve else inputs.readout.beadline[0]
        slope, error = fit_slopes(table, antibody_channel, inputs.readout.antigen[0])
        table.set_track_column("antigen_slope", slope)
        table.set_track_column("antigen_slope_error", error)
        if curve is None:
            table.add_warning(
                "affinity_without_curve",
                "Antigen slopes rank the secretors by affinity. For Kd, give a calibration on reference antibodies "
                "with `curves`.",
            )
            return
        constants = convert_slopes(curve, slope, error)
        for name in constants:
            table.set_track_column(str(name), constants[name].array)
        _summarise_constants(table, constants)

    @override
    def summarise_positions(self, analysis: Analysis, inputs: AssayInputs) -> pd.DataFrame:
        summary = analysis.tables.get("affinity")
        return pd.DataFrame() if summary is None else summary.set_index("position")[["median_kd_nm"]]

    @override
    def describe_results(self, run: Run) -> Iterator[str]:
        if "affinity" in run.table_names:
            total = run.table("affinity").sum()
            if not total[["quantified", "below", "above"]].any():
                return
            median = _estimate_median(run).value
            clause = "" if np.isnan(median) else f" The median of single cells is {format_number(median)} nM."
            yield (
                f"Kd: a value for {total.quantified:,.0f} secretors; {total.below:,.0f} are below the calibrated range "
                f"and {total.above:,.0f} above it.{clause}"
            )

    @override
    def describe_methods(self, run: Run) -> Iterator[str]:
        settings = run.manifest.settings
        yield f"Each secretor's antigen relocation ({settings.readout.antigen[0]}) was regressed on the antibody's."
        if curve := settings.assay.affinity_curve:
            yield (
                "Slopes were converted to Kd by a mass-action curve, fitted to reference antibodies from "
                f"{curve.lowest_kd_nm:g} to {curve.highest_kd_nm:g} nM."
            )

    @override
    def build_report_sections(self, context: ReportContext, gallery: Gallery | None) -> list[Section]:
        return [Section("Affinity", list(build_affinity_blocks(context)))]

    @override
    def collect_metrics(self, run: Run) -> list[Metric]:
        if "affinity" not in run.table_names:
            return []
        median = Estimate(
            table="affinity",
            channel=run.manifest.settings.readout.antigen[0],
            name="median_kd_nm",
            label="Median Kd",
            unit="nM",
            is_logarithmic=True,
            interval=_estimate_median(run),
            sample=f"{np.count_nonzero(~np.isnan(rank_constants(run.tracks))):,} secretors with at most one cell",
        )
        return [median]


def _estimate_median(run: Run) -> Interval:
    constants = rank_constants(run.tracks)
    values = np.array(compute_median_interval(constants[~np.isnan(constants)]))
    return Interval(*np.where(np.isfinite(values) & (values > 0), values, np.nan).tolist())


def _summarise_constants(table: AssayTable, constants: pd.DataFrame) -> None:
    position = pd.Series(table.position[table.tracks.first_rows], name="position")
    flags = {"quantified": constants.kd_nm.notna()} | {bound: constants.kd_bound == bound for bound in BOUNDS}
    summary = pd.DataFrame(flags).groupby(position).sum()
    median = (
        pd.Series(rank_constants(constants.assign(cells=table.get_track_column("cells")))).groupby(position).median()
    )
    table.add_summary("affinity", summary.assign(median_kd_nm=median.replace([0, np.inf], np.nan)).reset_index())
    total = summary.sum()
    if total.quantified < total.sum() / 2:
        table.add_warning(
            "affinity_mostly_bounds",
            f"Only {total.quantified:,} of {total.sum():,} secretors have a Kd: {total.below:,} are below the range of "
            f"the reference antibodies, {total.above:,} are above it, and {total.imprecise:,} have too little signal.",
            quantified_count=int(total.quantified),
            secretor_count=int(total.sum()),
        )
