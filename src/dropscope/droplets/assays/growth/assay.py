"""The growth assay on the assay protocol."""

from collections.abc import Iterator, Sequence
from typing import override

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.droplets.assays.growth.charts import build_growth_blocks
from dropscope.droplets.assays.growth.curves import quantify_growth
from dropscope.droplets.assays.growth.declaration import DECLARATION
from dropscope.droplets.assays.growth.fitting import SECONDS_PER_HOUR
from dropscope.droplets.assays.metrics import Distribution, Metric, Proportion
from dropscope.droplets.assays.protocol import Assay, AssayInputs
from dropscope.droplets.assays.table import Analysis, AssayTable
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.gallery import Gallery
from dropscope.droplets.store.run_directory import Run
from dropscope.report.page import Section

SUMMARY_COLUMNS = ("growing_fraction", "median_growth_rate_per_h", "median_lag_s")
KINETIC_METRICS = (("growth_rate_per_h", "Growth rate", "1/h"), ("lag_s", "Lag", "s"), ("plateau", "Plateau", ""))


class GrowthAssay(Assay):
    """Calls growth in each growth channel, and fits its rate, lag and plateau."""

    declaration = DECLARATION

    @override
    def get_channels(self, inputs: AssayInputs) -> Sequence[str]:
        return inputs.readout.growth

    @override
    def check_inputs(self, inputs: AssayInputs) -> None:
        if inputs.readout.growth and not inputs.has_timestamps and inputs.settings.interval_s is None:
            raise DropscopeError(
                f"Cannot compute growth rates for {inputs.movie_name}: the timestamps are missing or constant. Give "
                "the seconds between frames with `interval_s`."
            )

    @override
    def analyse(self, table: AssayTable, inputs: AssayInputs) -> None:
        for channel in inputs.readout.growth:
            quantify_growth(table, channel)

    @override
    def summarise_positions(self, analysis: Analysis, inputs: AssayInputs) -> pd.DataFrame:
        growth = analysis.tables["growth"].set_index("position")
        return pd.DataFrame(
            {
                f"{channel}_{name}": growth[name][growth.channel == channel]
                for channel in inputs.readout.growth
                for name in SUMMARY_COLUMNS
            }
        )

    @override
    def describe_results(self, run: Run) -> Iterator[str]:
        for channel, rows in run.table("growth").groupby("channel", sort=False):
            yield f"{channel}: growth in {rows.growing.sum():,} of {rows.tracks.sum():,} droplets followed throughout."
            rate, lag_s = run.tracks[[f"{channel}_growth_rate_per_h", f"{channel}_lag_s"]].median()
            if rate > 0:
                lag = f", after a lag of {lag_s / SECONDS_PER_HOUR:.2g} h" if lag_s >= 0 else ""
                yield f"{channel}: the median rate is {rate:#.3g} per hour (doubling in {np.log(2) / rate:.2g} h){lag}."

    @override
    def describe_methods(self, run: Run) -> Iterator[str]:
        for row in run.table("growth").drop_duplicates("channel").itertuples():
            correction = " and corrected for the movie's bleaching" if row.bleaching_per_frame > 0 else ""
            yield (
                f"Growth was measured as each droplet's {row.signal} in {row.channel}, less that of the droplets "
                f"without growth{correction}, and fitted with a logistic curve after a lag phase."
            )

    @override
    def build_report_sections(self, context: ReportContext, gallery: Gallery | None) -> list[Section]:
        return [Section("Growth", list(build_growth_blocks(context)))]

    @override
    def collect_metrics(self, run: Run) -> list[Metric]:
        summary = run.table("growth")
        metrics: list[Metric] = []
        for channel in run.manifest.settings.readout.growth:
            rows = summary[summary.channel == channel]
            fraction = Proportion(
                table="growth",
                channel=channel,
                name="growing_fraction",
                label="Droplets with growth",
                count=int(rows.growing.sum()),
                total=int(rows.tracks.sum()),
                denominator="droplets followed throughout",
                total_name="droplet_count",
            )
            metrics.append(fraction)
            for name, label, unit in KINETIC_METRICS:
                values = run.tracks[f"{channel}_{name}"].to_numpy(float)
                metrics.append(
                    Distribution(
                        table="growth", channel=channel, name=f"median_{name}", label=label, unit=unit, values=values
                    )
                )
        return metrics
