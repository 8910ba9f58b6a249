"""The size of each imaging artefact that the analysis measures, and what was done about it.

Each assay records the artefacts that it corrects. This module's assay measures the remaining ones and reports them all.
"""

from collections.abc import Iterator
from typing import NamedTuple, override

import numpy as np
import pandas as pd

from dropscope.core.text import format_list
from dropscope.core.types import BoolArray, FloatArray
from dropscope.droplets.assays.protocol import Assay, AssayInputs
from dropscope.droplets.assays.table import AssayTable
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.gallery import Gallery
from dropscope.droplets.schema import Declaration, SummaryTable
from dropscope.report.page import Section

SECTION_TITLE = "Artefacts"
ARTEFACTS = SummaryTable("artefacts", "The size of each measured artefact, by channel, and how it was handled.")
MIN_DYE_SD = 2.5
"""A dye fills a droplet whose median exceeds its pixel SD by this factor."""


class _Artefact(NamedTuple):
    unit: str
    handling: str
    min_notable_size: float
    """From this size on, the run's notes state it."""


_ARTEFACTS = {
    "spillover": _Artefact("%", "Unmixed", 1),
    "carry-over": _Artefact("nM in empty droplets", "Subtracted as concentration", 0.1),
    "blank": _Artefact("relocation in empty droplets", "Subtracted", np.inf),
    "channel shift": _Artefact("px, 95th percentile", "Each droplet is registered", 1),
    "defocus": _Artefact("% of the signal, 95th percentile", "Corrected", 10),
    "evaporation": _Artefact("% of the volume", "Volume is taken in each frame", 5),
    "constant lines": _Artefact("% of the tracks", "Not called as secretors", 1),
    "fluorescent spots": _Artefact("% of the droplets", "Masked", np.inf),
    "missing pixels": _Artefact("% of the droplets", "Interpolated or excluded", 1),
    "uneven illumination": _Artefact("fold", "Corrected, except in the raw intensities", 1.6),
    "intensity gradient": _Artefact("fold", "Kept, since the optics do not explain it", 1.25),
    "bleaching": _Artefact("% of the intensity", "Not corrected; it cancels in relocation", np.inf),
}

DECLARATION = Declaration(
    group="Artefacts",
    droplet_inputs=(
        "radius",
        "missing_fraction",
        "<channel>_shift_px",
        "<channel>_spots",
        "<channel>_median",
        "<channel>_sd",
    ),
    summary_tables=(ARTEFACTS,),
    warning_codes=("artefacts",),
)


def record_artefact(table: AssayTable, artefact: str, channel: str, size: float) -> None:
    """Add a row to the `artefacts` table, which the calling assay must declare.

    Parameters
    ----------
    table
        The shared table.
    artefact
        The artefact's name, such as "spillover".
    channel
        The affected channel, or an empty string for all.
    size
        In the artefact's unit. NaN if it could not be measured.
    """
    unit, handling, _ = _ARTEFACTS[artefact]
    row = {"artefact": artefact, "channel": channel, "size": float(size), "unit": unit, "handling": handling}
    table.add_summary(ARTEFACTS.name, pd.DataFrame([row | ({"handling": "Not measured"} if np.isnan(size) else {})]))


def list_measured_artefacts(context: ReportContext) -> list[str]:
    """List the names of the artefacts whose size a run measured.

    Parameters
    ----------
    context
        The run to report.
    """
    summary = context.read_table(ARTEFACTS.name)
    return [] if summary is None else summary.artefact[summary["size"].notna()].unique().tolist()


class ArtefactAssay(Assay):
    """Measures shifts, evaporation, bleaching, spots and missing pixels, and reports every artefact."""

    declaration = DECLARATION

    @override
    def summarise(self, table: AssayTable, inputs: AssayInputs) -> None:
        if not table.is_valid.any():
            return
        volume_ratio = _measure_total_change(table, table.get_values("radius") ** 3, table.is_valid)
        record_artefact(table, "evaporation", "", 100 * (1 - volume_ratio))
        if table.has_column("missing_fraction"):
            record_artefact(table, "missing pixels", "", 100 * table.get_flag("missing_fraction").mean())
        for channel in inputs.channels:
            if channel != inputs.brightfield:
                _measure_channel(table, channel, channel in inputs.readout.beadline)
        if descriptions := list(_describe_notable_artefacts(table)):
            table.add_note("artefacts", " ".join(descriptions), artefact_count=len(descriptions))

    @override
    def build_report_sections(self, context: ReportContext, gallery: Gallery | None) -> list[Section]:
        summary = context.read_table(ARTEFACTS.name)
        if summary is None:
            return []
        summary = summary.sort_values("artefact", key=lambda names: names.map(list(_ARTEFACTS).index), kind="stable")
        summary["size"] = ["" if np.isnan(size) else _format_size(size) for size in summary["size"]]
        caption = "These artefacts were looked for. One that is not listed was not checked."
        return [Section(SECTION_TITLE, [caption, summary.rename(columns=str.capitalize)])]


def _measure_channel(table: AssayTable, channel: str, is_beadline: bool) -> None:
    shift_px = pd.Series(table.get_values(f"{channel}_shift_px")[table.is_valid])
    if is_beadline or shift_px.count():
        record_artefact(table, "channel shift", channel, shift_px.quantile(0.95))
    if table.has_column(f"{channel}_spots"):
        record_artefact(table, "fluorescent spots", channel, 100 * table.get_flag(f"{channel}_spots").mean())
    median = table.get_values(f"{channel}_median")
    has_dye = table.is_valid & (median > MIN_DYE_SD * table.get_values(f"{channel}_sd"))
    if has_dye.any():
        flux = median * table.get_values("radius") ** 2  # Evaporation leaves it unchanged.
        record_artefact(table, "bleaching", channel, 100 * (1 - _measure_total_change(table, flux, has_dye)))


def _measure_total_change(table: AssayTable, values: FloatArray, mask: BoolArray) -> float:
    """Multiply the median ratios between consecutive rows of a segment, over all frames. NaN without any."""
    values = np.where(mask, values, np.nan)
    ratios = pd.Series(values / table.segments.get_previous(values)).groupby(table.frame).median()
    return float(ratios.prod(min_count=1))


def _format_size(size: float) -> str:
    return f"{round(size, 2) + 0.0:.3g}"


def _describe_notable_artefacts(table: AssayTable) -> Iterator[str]:
    summary = table.get_summary(ARTEFACTS.name)
    assert summary is not None
    for name, (unit, handling, min_size) in _ARTEFACTS.items():
        rows = summary[(summary.artefact == name) & (summary["size"].abs() >= min_size)]
        sizes = [f"{channel} {_format_size(size)}".strip() for channel, size in rows[["channel", "size"]].to_numpy()]
        if sizes:
            yield f"{name.capitalize()} ({unit}): {format_list(sizes)}. {handling}."
