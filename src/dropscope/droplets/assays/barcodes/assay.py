"""Assignment of droplets to populations, which are combinations of the dyes' intensity levels."""

from collections.abc import Sequence
from typing import override

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.droplets.assays.barcodes.charts import build_barcode_blocks
from dropscope.droplets.assays.barcodes.link_errors import verify_links
from dropscope.droplets.assays.levels import find_level_boundaries
from dropscope.droplets.assays.protocol import Assay, AssayInputs
from dropscope.droplets.assays.table import AssayTable, to_categorical, to_nullable_integers
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.gallery import Gallery
from dropscope.droplets.schema import Column, Declaration, Placement, SummaryTable
from dropscope.report.page import Section

DARK_FRACTION = 0.05
"""Below this fraction of the brightest droplets or frames, differences in intensity are noise."""
INVALID_DROPLET_WEIGHT = 0.01

DECLARATION = Declaration(
    group="Barcodes",
    droplet_inputs=(
        "x",
        "y",
        "radius",
        "link_probability",
        "cells_consensus",
        "<channel>_median",
        "<channel>_positive",
    ),
    track_inputs=("cells", "<channel>_mean", "<channel>_secretor", "<channel>_rate_per_s"),
    droplet_columns=(
        Column("population", "Population", "", "The level of each dye, as in 'FITC 2, Cy5 0'.", Placement.POPULATION),
        Column(
            "barcode_jump",
            "Barcode jump",
            "",
            "A dye shows that the link to this row is false. Empty in a first row, and for border and giant droplets.",
        ),
    ),
    track_columns=(
        Column("population", "Population", "", "Most frequent population of the first segment.", Placement.POPULATION),
        Column("barcode_jumps", "Barcode jumps", "", "Number of links that a dye shows to be false."),
    ),
    summary_tables=(
        SummaryTable("barcode_errors", "Observed and stated link error rates, by position and frame."),
        SummaryTable("barcode_calibration", "Observed and stated link error rates, by range of link probability."),
        SummaryTable("populations", "Size, cells and secretion of each population."),
    ),
    warning_codes=("barcode_not_visible", "barcode_single_level"),
)


class BarcodeAssay(Assay):
    """Reads the barcode channels, and splits track segments where a dye jumps."""

    declaration = DECLARATION

    @override
    def get_channels(self, inputs: AssayInputs) -> Sequence[str]:
        return inputs.readout.barcode

    @override
    def prepare(self, table: AssayTable, inputs: AssayInputs) -> None:
        dyes = {channel: _correct_bleaching(table, channel) for channel in inputs.readout.barcode}
        is_measured = np.isfinite(list(dyes.values())).all(axis=0)
        is_usable = table.is_valid & is_measured
        _set_missing_results(table)
        if not is_usable.any():
            names = " and ".join(dyes)
            table.add_warning("barcode_not_visible", f"No droplet shows the barcode {names}.", channels=names)
            return

        # Each position's first usable frame defines the levels and the range of each dye.
        usable_frames = pd.Series(np.where(is_usable, table.frame, np.inf))
        is_reference = is_usable & (table.frame == usable_frames.groupby(table.position).transform("min").to_numpy())
        levels = {channel: _assign_levels(dye, is_reference) for channel, dye in dyes.items()}
        _assign_populations(table, levels, is_measured)

        normalised_dyes = []
        for channel, dye in dyes.items():
            if levels[channel][is_reference].any():
                normalised_dyes.append(dye / _compute_range(dye[is_reference], levels[channel][is_reference]))
            else:
                message = f"The droplets show only one level of {channel}, so that barcode cannot verify tracks."
                table.add_warning("barcode_single_level", message, channel=channel)
        if normalised_dyes:
            verify_links(table, np.where(is_usable, normalised_dyes, np.nan), inputs.settings.barcode_jump)
            table.segments = table.segments.split(table.get_flag("barcode_jump"))

    @override
    def summarise(self, table: AssayTable, inputs: AssayInputs) -> None:
        population = table.get_column("population")
        names = list(population.categories)
        codes = np.where(population.codes < 0, np.nan, population.codes)
        weights = np.where(table.is_valid, 1, INVALID_DROPLET_WEIGHT)
        segment_codes = table.segments.compute_weighted_mode(codes, weights)
        table.set_track_column("population", to_categorical(segment_codes[table.first_segments], names))
        _summarise_populations(table, inputs, to_categorical(segment_codes[table.segments.ids], names))

    @override
    def build_report_sections(self, context: ReportContext, gallery: Gallery | None) -> list[Section]:
        return [Section("Barcodes", list(build_barcode_blocks(context)))]


def _set_missing_results(table: AssayTable) -> None:
    """Create the columns, so that they exist even if the dyes cannot be read."""
    missing = np.full(len(table.frame), np.nan)
    table.set_column("population", to_categorical(missing, []))
    table.set_column("barcode_jump", pd.array(missing, "boolean"))
    table.set_track_column("barcode_jumps", to_nullable_integers(missing[table.tracks.first_rows]))


def _correct_bleaching(table: AssayTable, channel: str) -> FloatArray:
    """Scale a dye to its first frame. Most links are correct, so their median intensity ratio measures bleaching."""
    tracks = table.tracks
    field_index = table.field_index
    position = table.fields.position
    dye = table.get_values(f"{channel}_median")
    # A barcode is often acquired in some frames only, and the others are excluded.
    field_mean = pd.Series(dye).groupby(field_index).mean()
    max_field_mean = field_mean.groupby(position).transform("max").clip(lower=0)
    field_mean = field_mean.where(field_mean > DARK_FRACTION * max_field_mean)
    dye = np.where(field_mean.notna().to_numpy()[field_index], dye, np.nan)

    is_bright = dye > 0.5 * field_mean.to_numpy()[field_index]
    is_consecutive = tracks.get_previous(field_index) == field_index - 1
    is_bright_link = is_bright & (tracks.get_previous(is_bright) == 1) & is_consecutive
    link_ratios = np.where(is_bright_link, dye / tracks.get_previous(dye), np.nan)
    retention = pd.Series(link_ratios).groupby(field_index).median()
    previous_field_mean = field_mean.groupby(position).ffill().groupby(position).shift()
    retention = retention.fillna(field_mean / previous_field_mean).fillna(1)
    return dye / retention.groupby(position).cumprod().to_numpy()[field_index]


def _assign_levels(dye: FloatArray, is_reference: BoolArray) -> IntArray:
    noise_floor = DARK_FRACTION * max(float(np.quantile(dye[is_reference], 0.995)), 1e-9)
    log_intensity = np.log(dye.clip(0) + noise_floor)
    return np.searchsorted(find_level_boundaries(log_intensity[is_reference]), log_intensity)


def _compute_range(dye: FloatArray, levels: IntArray) -> float:
    """Compute a range that ignores outliers but includes the median of a rare level."""
    level_medians = pd.Series(dye).groupby(levels).median()
    return np.ptp([*np.quantile(dye, [0.01, 0.99]), *level_medians])


def _assign_populations(table: AssayTable, levels: dict[str, IntArray], is_measured: BoolArray) -> None:
    shape = [channel_levels.max() + 1 for channel_levels in levels.values()]
    flat_indices = np.ravel_multi_index(list(levels.values()), shape)
    combinations, measured_codes = np.unique(flat_indices[is_measured], return_inverse=True)
    names = [
        ", ".join(f"{channel} {level}" for channel, level in zip(levels, np.unravel_index(index, shape), strict=True))
        for index in combinations
    ]
    codes = np.full(len(is_measured), np.nan)
    codes[is_measured] = measured_codes
    table.set_column("population", to_categorical(codes, names))


def _summarise_populations(table: AssayTable, inputs: AssayInputs, segment_population: pd.Categorical) -> None:
    """Write the `populations` table. `segment_population` has the population of each row's segment."""
    track_population = table.get_track_column("population")

    def group_tracks(column: str) -> pd.api.typing.SeriesGroupBy:
        return table.get_track_column(column).groupby(track_population, observed=True)

    summary = {
        "tracks": group_tracks("population").size(),
        "share": pd.Series(table.get_column("population")[table.is_valid]).value_counts(normalize=True),
    }
    for channel in inputs.readout.barcode:
        summary[f"{channel}_mean"] = group_tracks(f"{channel}_mean").median()
    if table.has_track_column("cells"):
        summary["mean_cells"] = group_tracks("cells").mean()
    is_final_occupied = table.select_last_frame(table.is_valid) & (table.get_values("cells_consensus") > 0)
    for channel in inputs.readout.beadline:
        positive = pd.Series(np.where(is_final_occupied, table.get_values(f"{channel}_positive"), np.nan))
        summary[f"{channel}_positive_share"] = positive.groupby(segment_population, observed=True).mean()
        summary[f"{channel}_secretors"] = group_tracks(f"{channel}_secretor").sum()
        if table.has_track_column(f"{channel}_rate_per_s"):
            summary[f"{channel}_rate_per_s"] = group_tracks(f"{channel}_rate_per_s").median()
    table.add_summary("populations", pd.DataFrame(summary, index=summary["tracks"].index).reset_index())
