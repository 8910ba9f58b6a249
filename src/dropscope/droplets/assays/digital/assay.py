"""The digital assay on the assay protocol."""

from collections.abc import Iterator, Sequence
from typing import override

import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.text import format_list
from dropscope.droplets.assays.digital.calls import COLUMN_SUFFIXES, call_digital_channel
from dropscope.droplets.assays.digital.charts import build_digital_blocks
from dropscope.droplets.assays.digital.declaration import DECLARATION
from dropscope.droplets.assays.digital.end_points import (
    format_concentration,
    pool_end_points,
    read_end_points,
    select_end_points,
)
from dropscope.droplets.assays.digital.quality_control import check_end_points
from dropscope.droplets.assays.metrics import Metric
from dropscope.droplets.assays.protocol import Assay, AssayInputs
from dropscope.droplets.assays.table import Analysis, AssayTable
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.gallery import Gallery
from dropscope.droplets.store.run_directory import Run
from dropscope.report.page import Section

MAX_DESCRIBED_POSITIONS = 12


class DigitalAssay(Assay):
    """Calls positive droplets in each digital channel, and gives each position's concentration."""

    declaration = DECLARATION

    @override
    def get_channels(self, inputs: AssayInputs) -> Sequence[str]:
        return inputs.readout.digital

    @override
    def check_inputs(self, inputs: AssayInputs) -> None:
        if shared := [channel for channel in inputs.readout.digital if channel in inputs.readout.beadline]:
            raise DropscopeError(f"{format_list(shared)} cannot be given as both `digital` and `beadline`.")

    @override
    def analyse(self, table: AssayTable, inputs: AssayInputs) -> None:
        for channel in inputs.readout.digital:
            images = call_digital_channel(table, inputs, channel)
            if not images.empty:
                table.add_summary("digital", images)
                check_end_points(table, channel, select_end_points(images))

    @override
    def summarise_positions(self, analysis: Analysis, inputs: AssayInputs) -> pd.DataFrame:
        names = {"positive": "positive_droplets", "droplets": "counted_droplets"}
        names |= {f"copies_per_ul{suffix}": f"copies_per_ul{suffix}" for suffix in COLUMN_SUFFIXES}
        names["copies_per_droplet"] = "copies_per_droplet"
        images = analysis.tables.get("digital", pd.DataFrame(columns=["channel", "position", *names]))
        end_points = select_end_points(images).astype({"droplets": "Int64"}).set_index("position")
        return pd.DataFrame(
            {
                f"{channel}_{name}": end_points[source][end_points.channel == channel]
                for channel in inputs.readout.digital
                for source, name in names.items()
            }
        )

    @override
    def describe_results(self, run: Run) -> Iterator[str]:
        for channel, end_points in read_end_points(run):
            for _, row in end_points.head(MAX_DESCRIBED_POSITIONS).iterrows():
                subject = f"{channel}, {row.label}" if len(end_points) > 1 else channel
                count = "no call for" if pd.isna(row.positive) else f"{row.positive:,} positive of"
                yield f"{subject}: {count} {row.droplets:,} droplets; {format_concentration(row)}."
            if len(end_points) > MAX_DESCRIBED_POSITIONS:
                yield f"{channel}: all {len(end_points)} positions are in summary.csv."

    @override
    def describe_methods(self, run: Run) -> Iterator[str]:
        yield (
            f"Droplets were called positive in {format_list(run.manifest.settings.readout.digital)} by a threshold on "
            "their median intensity, set for each image from its negative population; intermediate droplets counted "
            "as positive. Concentrations follow from Poisson statistics over the individual droplet volumes, with 95% "
            "Clopper-Pearson intervals."
        )

    @override
    def build_report_sections(self, context: ReportContext, gallery: Gallery | None) -> list[Section]:
        return [Section("Digital assay", list(build_digital_blocks(context)))]

    @override
    def collect_metrics(self, run: Run) -> list[Metric]:
        return [pool_end_points(run, channel, end_points) for channel, end_points in read_end_points(run)]
