"""The consensus cell count of each track, and the droplets' occupancy compared with a Poisson distribution."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import override

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, FloatArray
from dropscope.counting.loading import estimate_loading
from dropscope.droplets.assays.metrics import Interval, Metric, Proportion
from dropscope.droplets.assays.protocol import Assay, AssayInputs
from dropscope.droplets.assays.table import AssayTable, to_nullable_integers
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.gallery import Gallery
from dropscope.droplets.schema import Column, Declaration, Placement, SummaryTable
from dropscope.droplets.store.run_directory import Run, RunManifest
from dropscope.report.chart import Chart, build_layout
from dropscope.report.page import Section
from dropscope.report.style import ORANGE

# Weights of a frame in the vote on a cell count, where an ordinary frame has 1.
DOUBTFUL_WEIGHT = 0.5
BORDER_WEIGHT = 0.01
FRAME_CORRECTION_WEIGHT = 0.1
CORRECTION_WEIGHT = 1e9

DARK_OCCUPANCY_RATIO = 0.05
"""The stain is dark in a frame whose occupancy is below this fraction of its position's highest."""
MIN_EXPECTED_OCCUPIED = 20
"""A frame can only be found dark if at least this many occupied droplets are expected in it."""

DECLARATION = Declaration(
    group="Cells",
    droplet_inputs=("cells", "cells_doubtful", "cells_corrected", "at_border"),
    droplet_columns=(
        Column(
            "cells_consensus",
            "Consensus cells",
            "",
            "The segment's most frequent count. A count set for the track overrides it; doubtful, border and singly "
            "corrected frames weigh less.",
        ),
    ),
    track_columns=(
        Column(
            "cells",
            "Cells",
            "",
            "Consensus count of the first segment. Empty if the border cuts the droplet in all of its frames.",
            Placement.CELL_COUNT,
        ),
        Column("cells_agreement", "Count agreement", "", "Fraction of the frames that have the consensus count."),
        Column("cells_changed", "Count changed", "", "Some frame away from the border has another count."),
    ),
    summary_tables=(SummaryTable("occupancy", "Observed and Poisson fractions of the droplets, by cell count."),),
    warning_codes=("dark_stain_frames", "no_stained_cells"),
)


@dataclass(frozen=True, kw_only=True)
class EstimatedLoading(Proportion):
    """The bundled counter's fraction with cells. `count` and `total` cover only the confident counts."""

    interval: Interval

    @override
    def compute_interval(self) -> Interval:
        return self.interval

    @override
    def describe_sample(self) -> str:
        return "estimated from bright-field, uncertain counts included"


class OccupancyAssay(Assay):
    """Votes on the cell count along each segment."""

    declaration = DECLARATION

    @override
    def prepare(self, table: AssayTable, inputs: AssayInputs) -> None:
        if not table.has_column("cells"):
            return
        _vote_on_counts(table)
        _compare_with_poisson(table)
        if table.has_stain:
            _check_stain(table)
        if table.has_stain and inputs.readout.beadline:
            table.segments = table.segments.split(_find_occupancy_changes(table))

    @override
    def build_report_sections(self, context: ReportContext, gallery: Gallery | None) -> list[Section]:
        return [Section("Droplets", list(plot_occupancy(context)))]

    @override
    def collect_metrics(self, run: Run) -> list[Metric]:
        if "occupancy" not in run.table_names:
            return []
        counts = run.table("occupancy").droplets
        occupied = Proportion(
            table="occupancy",
            channel=" or ".join(run.manifest.stains.types) or run.manifest.roles.brightfield,
            name="occupied_fraction",
            label="Droplets with cells",
            count=int(counts[1:].sum()),
            total=int(counts.sum()),
            denominator="counted droplets",
            total_name="droplet_count",
        )
        if not has_bundled_counts(run.droplets, run.manifest):
            return [occupied]
        if (loading := estimate_loading(run.droplets)) is None:
            return []
        interval = Interval(loading.occupied_fraction, loading.low, loading.high)
        return [EstimatedLoading(**asdict(occupied), interval=interval)]


def has_bundled_counts(droplets: pd.DataFrame, manifest: RunManifest) -> bool:
    """Test whether the bundled counter gave a run's counts, so that its fraction with cells is `estimate_loading`'s.

    Parameters
    ----------
    droplets, manifest
        The run's droplets and manifest.
    """
    return "p_empty" in droplets and manifest.settings.counter is None


def mask_dark_stain_frames(droplets: pd.DataFrame) -> pd.DataFrame:
    """Make `cells` missing in frames whose stain was skipped or has faded.

    Parameters
    ----------
    droplets
        With `position`, `frame` and `cells`. It is not modified.
    """
    is_dark = find_dark_rows(droplets.cells, droplets.position, droplets.frame)
    return droplets.assign(cells=droplets.cells.astype("Int64").mask(is_dark)) if is_dark.any() else droplets


def find_dark_rows(cells: pd.Series, position: pd.Series, frame: pd.Series) -> BoolArray:
    """Select the rows of the frames in which a stain shows almost none of the cells that it shows in another.

    Parameters
    ----------
    cells, position, frame
        The count and the indices of each row, shape (n,).
    """
    by_field = cells.gt(0).groupby([position, frame])
    occupancy = by_field.transform("mean")
    max_occupancy = occupancy.groupby(position).transform("max")
    expected_count = max_occupancy * by_field.transform("size")
    return ((occupancy < DARK_OCCUPANCY_RATIO * max_occupancy) & (expected_count >= MIN_EXPECTED_OCCUPIED)).to_numpy()


def compute_vote_weights(table: AssayTable, is_eligible: BoolArray | bool = True) -> FloatArray:
    """Compute each row's weight in a vote on a cell count.

    Parameters
    ----------
    table
        The shared table.
    is_eligible
        The rows that vote, shape (n,). So do the corrected rows of a track that is corrected in most frames.
    """
    weights = np.where(table.get_flag("cells_doubtful"), DOUBTFUL_WEIGHT, 1.0)
    weights *= np.where(table.get_flag("at_border"), BORDER_WEIGHT, 1)
    is_corrected = table.get_flag("cells_corrected")
    weights *= np.where(is_corrected, FRAME_CORRECTION_WEIGHT, 1)
    return weights * is_eligible + CORRECTION_WEIGHT * (is_corrected & _find_corrected_tracks(table)[table.tracks.ids])


def _find_corrected_tracks(table: AssayTable) -> BoolArray:
    """Find the tracks whose count the user set, as opposed to the count of single frames."""
    return table.tracks.mean(table.get_flag("cells_corrected")) > 0.5


def _vote_on_counts(table: AssayTable) -> None:
    tracks = table.tracks
    segments = table.segments
    cells = table.get_values("cells")
    at_border = table.get_flag("at_border")
    segment_counts = segments.compute_weighted_mode(cells, compute_vote_weights(table))
    table.set_column("cells_consensus", to_nullable_integers(segment_counts[segments.ids]))

    # A track's count comes from its first segment, or from a correction of most of its frames.
    in_first_segment = segments.ids == table.first_segments[tracks.ids]
    track_counts = tracks.compute_weighted_mode(cells, compute_vote_weights(table, in_first_segment))
    is_fully_seen = segments.any(~at_border & ~np.isnan(cells))[table.first_segments]
    track_counts[~is_fully_seen & ~_find_corrected_tracks(table)] = np.nan  # The border may hide a cell.
    expected = track_counts[tracks.ids]
    agreement: FloatArray = np.where(np.isnan(cells) | np.isnan(expected), np.nan, cells == expected)
    table.set_track_column("cells", to_nullable_integers(track_counts))
    table.set_track_column("cells_agreement", tracks.mean(agreement))
    table.set_track_column("cells_changed", tracks.any((agreement == 0) & ~at_border))


def _find_occupancy_changes(table: AssayTable) -> BoolArray:
    """Find the rows where a droplet turns from empty to occupied or back, which indicates an identity swap."""
    segments = table.segments
    is_corrected = segments.any(table.get_flag("cells_corrected"))[segments.ids]
    is_reliable = ~table.get_flag("at_border") & ~table.get_flag("cells_doubtful") & ~is_corrected
    occupancy = np.where(is_reliable, np.sign(table.get_values("cells")), np.nan)
    previous = segments.get_previous(occupancy)
    filtered = np.where(previous == segments.get_next(occupancy), previous, occupancy)  # Drops one-frame outliers.
    return np.abs(filtered - segments.get_previous(filtered)) > 0


def _compare_with_poisson(table: AssayTable) -> None:
    """Tabulate each position's frame with the most counted droplets. Tracks would count some droplets twice."""
    consensus = table.get_values("cells_consensus")
    is_counted = table.is_valid & ~np.isnan(consensus)
    in_fullest_frame = np.zeros(len(is_counted), bool)
    for rows in table.rows_by_position:
        in_fullest_frame[rows] = table.frame[rows] == np.bincount(table.frame[rows], is_counted[rows]).argmax()
    counts = consensus[is_counted & in_fullest_frame].astype(int)
    if len(counts) == 0:
        return

    if table.has_stain:
        last_class = 3
        mean_cells = counts.mean()
    else:  # Label-free counts are censored at 2, so the mean is estimated from the fraction of empty droplets.
        last_class = 2
        mean_cells = -math.log(max(np.mean(counts == 0), 0.5 / len(counts)))
    poisson = [math.exp(-mean_cells) * mean_cells**count / math.factorial(count) for count in range(last_class)]
    histogram = np.bincount(counts.clip(max=last_class), minlength=last_class + 1)
    columns = {
        "cells": [*map(str, range(last_class)), f"{last_class}+"],
        "droplets": histogram,
        "share": histogram / len(counts),
        "poisson_share": [*poisson, 1 - sum(poisson)],
        "mean_cells": mean_cells,
    }
    table.add_summary("occupancy", pd.DataFrame(columns))


def _check_stain(table: AssayTable) -> None:
    cells = table.get_values("cells")
    if dark_count := len(np.unique(table.field_index[np.isnan(cells)])):
        table.add_warning(
            "dark_stain_frames",
            f"The stain is dark in {dark_count} of {len(table.fields)} frames. Their cell counts are empty, and each "
            "track's count comes from its other frames.",
            dark_frame_count=dark_count,
            frame_count=len(table.fields),
        )
    if len(cells) and not np.any(cells > 0):
        table.add_warning(
            "no_stained_cells",
            'The stain shows no cells. If there are some, name another channel with `stain`, or use `stain="none"`.',
        )


def plot_occupancy(context: ReportContext) -> Iterator[Chart]:
    """Plot the distribution of cell counts beside the Poisson distribution of the same mean.

    Parameters
    ----------
    context
        The run to report.
    """
    table = context.read_table("occupancy")
    if table is None:
        return
    observed = {"type": "bar", "x": table.cells, "y": 100 * table.share, "name": "counted", "width": 0.6}
    poisson = {"x": table.cells, "y": 100 * table.poisson_share, "name": "Poisson", "mode": "markers"}
    poisson["marker"] = {"color": ORANGE, "size": 11, "symbol": "diamond", "line": {"color": "white", "width": 1}}
    caption = (
        f"{table.droplets.sum():,} counted droplets contain {table.mean_cells.iat[0]:.2f} cells on average. Cells that "
        "are encapsulated independently follow a Poisson distribution; an excess of multiplets suggests clumps."
    )
    if has_bundled_counts(context.run.droplets, context.run.manifest):
        caption += " Uncertain counts are left out here, so the estimated fraction with cells differs from the bars'."
    layout = build_layout("Cells in a droplet", "Droplets (%)", xaxis={"type": "category"})
    yield Chart("Occupancy", caption, [observed, poisson], layout)
