"""The steps of the secretion assay, in order."""

from collections.abc import Sequence
from typing import override

import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.droplets.assays.artefacts import record_artefact
from dropscope.droplets.assays.protocol import Assay, AssayInputs
from dropscope.droplets.assays.relocation import unmix_curve
from dropscope.droplets.assays.secretion.calls import call_secretors
from dropscope.droplets.assays.secretion.charts import build_secretion_blocks
from dropscope.droplets.assays.secretion.cosecretion import describe_cosecretion
from dropscope.droplets.assays.secretion.declaration import DECLARATION
from dropscope.droplets.assays.secretion.dropmap import apply_dropmap_protocol
from dropscope.droplets.assays.secretion.kinetics import quantify_secretion
from dropscope.droplets.assays.secretion.quality_control import check_calls
from dropscope.droplets.assays.secretion.significance import compare_with_blank
from dropscope.droplets.assays.secretion.summary import count_peak_secretors
from dropscope.droplets.assays.settings import MAX_PIXEL_SIZE_UM
from dropscope.droplets.assays.spillover.matrix import to_fractions
from dropscope.droplets.assays.table import Analysis, AssayTable
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.gallery import Gallery
from dropscope.report.page import Section

MISSING_TIMES = "the timestamps are missing or constant. Give the seconds between frames with `interval_s`."


class SecretionAssay(Assay):
    """Calls secretors in each beadline channel, and quantifies those channels that have a standard curve."""

    declaration = DECLARATION

    @override
    def get_channels(self, inputs: AssayInputs) -> Sequence[str]:
        return inputs.readout.beadline

    @override
    def check_inputs(self, inputs: AssayInputs) -> None:
        thresholds = inputs.settings.relocation_threshold
        if isinstance(thresholds, dict) and (unknown := thresholds.keys() - set(inputs.readout.beadline)):
            raise DropscopeError(f"`relocation_threshold` names {min(unknown)}, which is no beadline channel.")
        calibrated_channels = [curve.channel for curve in inputs.settings.curves]
        if not calibrated_channels:
            return
        for channel in calibrated_channels:
            if channel not in inputs.readout.beadline:
                beadlines = ", ".join(inputs.readout.beadline) or "none; name them with `beadline`"
                raise DropscopeError(f"A standard curve is for {channel}, which is no beadline channel ({beadlines}).")
            if calibrated_channels.count(channel) > 1:
                raise DropscopeError(f"There are several standard curves for {channel}. Give one.")
        if not _has_times(inputs):
            raise DropscopeError(f"Cannot compute secretion rates for {inputs.movie_name}: {MISSING_TIMES}")
        is_plausible = 0 < (inputs.movie_pixel_size_um or 0) <= MAX_PIXEL_SIZE_UM
        if not (inputs.settings.pixel_size_um or is_plausible):
            raise DropscopeError(
                f"Cannot compute secretion rates for {inputs.movie_name}: it states no plausible pixel size. Give the "
                "micrometres per pixel with `pixel_size_um`."
            )

    @override
    def analyse(self, table: AssayTable, inputs: AssayInputs) -> None:
        channels = inputs.readout.beadline
        fractions = to_fractions(table.get_summary("spillover"))
        curves = {
            curve.channel: unmix_curve(table, curve, inputs.channels, fractions) for curve in inputs.settings.curves
        }
        if not _has_times(inputs):
            table.add_warning("onsets_without_times", f"Onsets are in frames only, because {MISSING_TIMES}")
        for channel in channels:
            tests = compare_with_blank(table, channel, curves.get(channel))
            threshold = inputs.settings.get_relocation_threshold(channel)
            calls = call_secretors(table, tests, inputs.settings.false_discovery_rate, threshold)
            check_calls(table, tests, calls, threshold)
            apply_dropmap_protocol(table, channel, tests.is_empty, curves.get(channel))
            record_artefact(table, "blank", channel, pd.Series(tests.blank.median).median())
            if channel in curves:
                quantify_secretion(table, curves[channel], tests.blank, calls.is_secretor)
        if len(channels) > 1:
            describe_cosecretion(table, channels)
        if not table.has_stain:
            table.add_warning(
                "secretion_without_stain",
                "With no stain, it is not certain which droplets are empty, so every droplet was tested for secretion "
                "against the bulk of those that appear empty.",
            )

    @override
    def summarise_positions(self, analysis: Analysis, inputs: AssayInputs) -> pd.DataFrame:
        return count_peak_secretors(analysis.tables["secretion"]) if "secretion" in analysis.tables else pd.DataFrame()

    @override
    def build_report_sections(self, context: ReportContext, gallery: Gallery | None) -> list[Section]:
        return [Section("Secretion", list(build_secretion_blocks(context, gallery)))]


def _has_times(inputs: AssayInputs) -> bool:
    return inputs.has_timestamps or inputs.settings.interval_s is not None
