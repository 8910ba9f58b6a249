"""The steps of the fate assay, in order."""

from collections.abc import Iterator, Sequence
from typing import override

import numpy as np
import pandas as pd

from dropscope.core.text import format_list
from dropscope.core.types import BoolArray, FloatArray
from dropscope.droplets.assays.fate.deaths import DeadCells, call_dead_cells, confirm_counts
from dropscope.droplets.assays.fate.declaration import DECLARATION
from dropscope.droplets.assays.fate.divisions import find_divisions
from dropscope.droplets.assays.fate.report import build_fate_blocks
from dropscope.droplets.assays.metrics import Metric, Proportion
from dropscope.droplets.assays.occupancy import compute_vote_weights, find_dark_rows
from dropscope.droplets.assays.protocol import Assay, AssayInputs
from dropscope.droplets.assays.table import Analysis, AssayTable, to_nullable_integers
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.gallery import Gallery
from dropscope.droplets.store.run_directory import Run
from dropscope.report.page import Section

MAX_INITIAL_DEAD_FRACTION = 0.8


class FateAssay(Assay):
    """Counts each stain's cells, times their deaths and divisions, and selects the live single cells."""

    declaration = DECLARATION

    @override
    def get_channels(self, inputs: AssayInputs) -> Sequence[str]:
        return inputs.stains.types or inputs.channels  # A label-free run has live single cells too.

    @override
    def analyse(self, table: AssayTable, inputs: AssayInputs) -> None:
        if not table.has_column("cells"):
            return
        counts = _get_stain_counts(table, inputs.stains.types)
        dead = _record_dead_cells(table, inputs) if inputs.stains.death else None
        no_rows = np.zeros(len(table.frame), bool)
        has_lost_dye = _select_onwards(table, _count_new_unstained(table, dead) > 0) if dead else no_rows
        has_divided = _record_divisions(table, counts, is_reliable=table.is_valid & ~has_lost_dye)
        is_initial = ~has_divided & ~has_lost_dye
        if len(counts) > 1:
            total = _vote_on_initial_count(table, table.get_values("cells"), is_initial)
            table.set_track_column("initial_cell_count", to_nullable_integers(total))
        for stain, count in counts.items():
            initial_count = _vote_on_initial_count(table, count, is_initial)
            table.set_track_column(f"{stain}_cells", to_nullable_integers(initial_count))
        if dead:
            _record_deaths(table, counts, dead)
        has_died = confirm_counts(table, dead.count_all()) > 0 if dead else no_rows
        _select_live_single_cells(table, table.segments.any(has_divided | has_died)[table.first_segments])
        _summarise_fates(table, list(counts))

    @override
    def summarise_positions(self, analysis: Analysis, inputs: AssayInputs) -> pd.DataFrame:
        tracks = analysis.tracks
        if not inputs.stains.death or "in_denominator" not in tracks:
            return pd.DataFrame()
        return tracks.groupby("position").agg(live_single_cell_count=("in_denominator", "sum"))

    @override
    def describe_results(self, run: Run) -> Iterator[str]:
        stains = run.manifest.stains
        if "fates" not in run.table_names:
            return
        for row in run.table("fates").to_dict("records"):
            events = [f"{row['division_count']:,} droplets with a division"] if row["division_count"] else []
            if stains.death:
                events[:0] = [f"{row['initial_dead_count']:,} of them dead", f"{row['death_count']:,} died later"]
            if events or len(stains.types) > 1:
                yield ", ".join([f"{row['stain']}: {row['cell_count']:,} cells at the start", *events]) + "."

    @override
    def describe_methods(self, run: Run) -> Iterator[str]:
        stains = run.manifest.stains
        if len(stains.types) > 1:
            yield f"Further cell types were counted in {format_list(stains.types[1:])}, each channel on its own."
        if stains.death:
            yield (
                f"A cell was dead from the first of two consecutive frames in which it showed in {stains.death}, or "
                "if it did so in its last frame."
            )

    @override
    def build_report_sections(self, context: ReportContext, gallery: Gallery | None) -> list[Section]:
        return [Section("Cells", list(build_fate_blocks(context)))]

    @override
    def collect_metrics(self, run: Run) -> list[Metric]:
        if "fates" not in run.table_names or not run.manifest.stains.death:
            return []
        return [
            Proportion(
                table="viability",
                channel=row["stain"],
                name="live_fraction",
                label="Alive at the start",
                count=row["cell_count"] - row["initial_dead_count"],
                total=row["cell_count"],
                denominator="cells",
                total_name="cell_count",
            )
            for row in run.table("fates").to_dict("records")
        ]


def _get_stain_counts(table: AssayTable, stains: Sequence[str]) -> dict[str, FloatArray]:
    """Get each stain's count in each row, which is NaN in the frames where that stain is dark."""
    if len(stains) < 2:
        return dict.fromkeys(stains, table.get_values("cells"))
    counts = {}
    for stain in stains:
        count = table.get_values(f"{stain}_cells")
        is_dark = find_dark_rows(pd.Series(count), pd.Series(table.position), pd.Series(table.frame))
        counts[stain] = np.where(is_dark, np.nan, count)
        table.set_column(f"{stain}_cells", to_nullable_integers(counts[stain]))
    return counts


def _select_onwards(table: AssayTable, mask: BoolArray) -> BoolArray:
    """Select each segment's rows from its first selected row on."""
    return table.frame >= table.segments.get_first(table.frame, mask)[table.segments.ids]


def _record_dead_cells(table: AssayTable, inputs: AssayInputs) -> DeadCells:
    channel = str(inputs.stains.death)
    dead, threshold = call_dead_cells(table, channel, inputs.settings.death_threshold)
    dead_count = dead.count_all()
    table.set_column("dead_count", to_nullable_integers(dead_count))
    cell_count = np.maximum(table.get_values("cells") + dead.count_unstained() * table.has_stain, dead_count)
    rows = pd.DataFrame({"frame": table.frame, "cell_count": cell_count, "dead_count": dead_count})
    viability = rows[table.is_valid].dropna().astype(int).groupby("frame", as_index=False).sum()
    table.add_summary("viability", viability.assign(threshold=threshold))
    if len(viability) and viability.dead_count.iat[0] > MAX_INITIAL_DEAD_FRACTION * viability.cell_count.iat[0]:
        fraction = float(viability.dead_count.iat[0] / viability.cell_count.iat[0])
        table.add_warning(
            "all_cells_dead",
            f"{fraction:.0%} of the cells show {channel} from the start, and count as dead. If live cells show in that "
            "channel too, give the lowest brightness of a dead cell with `death_threshold`.",
            channel=channel,
            dead_fraction=fraction,
        )
    return dead


def _count_new_unstained(table: AssayTable, dead: DeadCells) -> FloatArray:
    """Count the dead cells without a cell stain, beyond those in the segment's first row: cells that lost their dye."""
    unstained = dead.count_unstained()
    initial = np.nan_to_num(unstained[table.segments.first_rows])[table.segments.ids]
    return (unstained - initial).clip(0)


def _record_divisions(table: AssayTable, counts: dict[str, FloatArray], is_reliable: BoolArray) -> BoolArray:
    """Store each stain's division time, and select the rows after any division."""
    is_any_division = np.zeros(len(table.frame), bool)
    is_corrected = table.segments.any(table.get_flag("cells_corrected"))[table.segments.ids]
    for stain, count in counts.items():
        is_division = find_divisions(table.segments, np.where(is_reliable & ~is_corrected, count, np.nan))
        time_s = table.segments.get_first(table.get_values("time_s"), is_division)
        table.set_track_column(f"{stain}_division_time_s", time_s[table.first_segments])
        is_any_division |= is_division
    return _select_onwards(table, is_any_division)


def _vote_on_initial_count(table: AssayTable, count: FloatArray, is_initial: BoolArray) -> FloatArray:
    """Find each track's consensus over the `is_initial` rows of its first segment."""
    weights = compute_vote_weights(table, is_initial & (table.segments.ids == table.first_segments[table.tracks.ids]))
    is_counted = table.get_track_column("cells").notna().to_numpy()
    return np.where(is_counted, table.tracks.compute_weighted_mode(count, weights), np.nan)


def _record_deaths(table: AssayTable, counts: dict[str, FloatArray], dead: DeadCells) -> None:
    """Attribute each dead cell to a stain. One that has lost its dye belongs to the stain that lacks a cell."""
    segments = table.segments
    first_segments = table.first_segments
    initial_counts = {stain: _get_track_values(table, f"{stain}_cells")[table.tracks.ids] for stain in counts}
    total = np.nansum(list(initial_counts.values()), axis=0)
    new_unstained_count = _count_new_unstained(table, dead)
    for index, (stain, count) in enumerate(counts.items()):
        initial_count = initial_counts[stain]
        candidate_count = np.where(initial_count == total, initial_count, np.fmax(initial_count - count, 0))
        dead_count = dead.count_stained(index) + np.minimum(new_unstained_count, candidate_count)
        deaths = confirm_counts(table, np.minimum(dead_count, initial_count))
        death_frame = segments.get_first(table.frame, deaths > 0)[first_segments]
        death_time_s = segments.get_first(table.get_values("time_s"), deaths > 0)[first_segments]
        table.set_track_column(f"{stain}_death_time_s", death_time_s)
        table.set_track_column(f"{stain}_death_frame", to_nullable_integers(death_frame))
        table.set_track_column(f"{stain}_deaths", segments.max(deaths)[first_segments].astype(int))
        table.set_track_column(f"{stain}_initial_dead_count", deaths[table.tracks.first_rows].astype(int))


def _select_live_single_cells(table: AssayTable, has_changed: BoolArray) -> None:
    is_live_single = (_get_track_values(table, "cells") == 1) & ~has_changed
    frames = pd.Series(table.frame).groupby(table.position)
    middle_frame = ((frames.transform("min") + frames.transform("max")) / 2).to_numpy()
    starts_early = (table.frame <= middle_frame)[table.tracks.first_rows]
    reaches_end = table.segments.any(table.select_last_frame(table.is_valid))[table.first_segments]
    table.set_track_column("live_single_cell", is_live_single)
    table.set_track_column("in_denominator", is_live_single & starts_early & reaches_end)


def _summarise_fates(table: AssayTable, stains: Sequence[str]) -> None:
    in_cohort = select_initial_tracks(table)
    for stain in stains:
        totals = {
            name: int(np.nansum(_get_track_values(table, f"{stain}_{name}")[in_cohort]))
            for name in ("cells", "deaths", "initial_dead_count")
        }
        row = {"stain": stain, "cell_count": totals["cells"]}
        if table.has_track_column(f"{stain}_deaths"):
            row["initial_dead_count"] = totals["initial_dead_count"]
            row["death_count"] = totals["deaths"] - totals["initial_dead_count"]
        row["division_count"] = int(table.get_track_column(f"{stain}_division_time_s")[in_cohort].count())
        table.add_summary("fates", pd.DataFrame([row]))


def select_initial_tracks(table: AssayTable) -> BoolArray:
    """Select the tracks that start, as valid droplets, in their position's first frame that has any.

    Parameters
    ----------
    table
        The shared table.
    """
    frames = pd.Series(table.frame).where(table.is_valid)
    return (frames == frames.groupby(table.position).transform("min")).to_numpy()[table.tracks.first_rows]


def _get_track_values(table: AssayTable, name: str) -> FloatArray:
    return table.get_track_column(name).to_numpy(float, na_value=np.nan)
