"""From the spots of the death stain to the number of dead cells in each row.

Live cells may show faintly in the death stain's channel, by bleed-through or by slight uptake. The threshold between
them and dead cells comes from the whole movie, since a single frame may have only one of the two classes.
"""

from dataclasses import dataclass

import numpy as np

from dropscope.core.types import BoolArray, FloatArray
from dropscope.droplets.assays.table import AssayTable
from dropscope.droplets.stains import DEATH_SPOT_COUNT

MIN_DEAD_BRIGHTNESS = 0.2
"""A spot below this fraction of the typical dead cell's brightness is not a dead cell."""
MIN_CLASS_RATIO = 3
"""Ratio of the geometric means of two classes of spots."""
MIN_BRIGHT_CLASS_FRACTION = 0.2
MIN_VISIBLE_LIVE_FRACTION = 0.4
"""A rarer bright class is debris, unless this fraction of the cells are in the dim class from the start."""
MIN_CLASS_SIZE = 3
MIN_DIM_CLASS_FRACTION = 0.1
MIN_SEPARATION_SDS = 4
"""These two keep a tail of the dead cells from passing for a class."""


@dataclass(frozen=True)
class DeadCells:
    """The dead cells of n rows, with up to k spots in each."""

    is_dead: BoolArray
    """Of each spot, shape (n, k)."""
    stains: FloatArray
    """Bit mask of the stains of each spot's cell, shape (n, k). 0 if it lies on no stained cell."""
    is_measured: BoolArray
    """False in frames whose death stain was skipped, shape (n,)."""

    def count_all(self) -> FloatArray:
        """Count each row's dead cells."""
        return self._count(self.is_dead)

    def count_unstained(self) -> FloatArray:
        """Count each row's dead cells that show no cell stain."""
        return self._count(self.is_dead & (self.stains == 0))

    def count_stained(self, stain_index: int) -> FloatArray:
        """Count each row's dead cells that show one stain.

        Parameters
        ----------
        stain_index
            Index into `CellStains.types`.
        """
        return self._count(self.is_dead & (self.stains // 2**stain_index % 2 == 1))

    def _count(self, mask: BoolArray) -> FloatArray:
        return np.where(self.is_measured, mask.sum(axis=1), np.nan)


def call_dead_cells(table: AssayTable, channel: str, threshold: float | None) -> tuple[DeadCells, float]:
    """Decide which spots of the death stain are dead cells.

    Parameters
    ----------
    table
        With the `death_spot` columns.
    channel
        The death stain.
    threshold
        The lowest brightness of a dead cell, in counts. None estimates it.

    Returns
    -------
    tuple
        The dead cells, and the threshold that was used.
    """
    brightness, stains = (
        np.column_stack([table.get_values(f"death_spot{rank + 1}_{quantity}") for rank in range(DEATH_SPOT_COUNT)])
        for quantity in ("brightness", "stains")
    )
    is_measured = ~np.isnan(table.get_values(f"{channel}_mean"))
    if threshold is None:
        is_initial = is_measured & (table.frame == table.frame[is_measured].min(initial=table.frame.max(initial=0)))
        initial_cell_count = float(np.nansum(table.get_values("cells")[is_initial]))
        threshold = estimate_death_threshold(brightness[table.is_valid], brightness[is_initial], initial_cell_count)
    return DeadCells(brightness >= threshold, stains, is_measured), threshold


def estimate_death_threshold(
    brightness: FloatArray, initial_brightness: FloatArray, initial_cell_count: float
) -> float:
    """Estimate the lowest brightness of a dead cell.

    Parameters
    ----------
    brightness
        Of the spots of all frames, in counts, of any shape. NaN is ignored.
    initial_brightness
        Of the spots of the first frame, likewise.
    initial_cell_count
        Number of cells in the first frame, with or without a spot.
    """
    ordered = np.sort(brightness[brightness > 0])
    if len(ordered) == 0:
        return 0.0
    dim_count = _split_classes(np.log(ordered))
    boundary = float(np.sqrt(ordered[dim_count - 1] * ordered[dim_count])) if dim_count else 0.0
    has_common_bright_class = len(ordered) - dim_count >= MIN_BRIGHT_CLASS_FRACTION * len(ordered)
    has_visible_live_cells = np.sum(initial_brightness < boundary) >= MIN_VISIBLE_LIVE_FRACTION * initial_cell_count
    if not (has_common_bright_class or has_visible_live_cells):
        dim_count, boundary = 0, 0.0
    return max(boundary, MIN_DEAD_BRIGHTNESS * float(np.median(ordered[dim_count:])))


def _split_classes(ordered: FloatArray) -> int:
    """Find the size of the lower of two normal classes of equal variance, or 0 if one class fits better.

    This is minimum-error thresholding (Kittler and Illingworth 1986), which unlike Otsu's allows for a rare class.
    """
    size = len(ordered)
    lower_size = np.arange(MIN_CLASS_SIZE, size - MIN_CLASS_SIZE + 1)
    if len(lower_size) == 0:
        return 0
    weight = lower_size / size
    separation = (ordered.mean() - np.cumsum(ordered)[lower_size - 1] / lower_size) / (1 - weight)
    total_variance = max(float(ordered.var()), 1e-12)
    within_sd = np.sqrt(np.maximum(total_variance - weight * (1 - weight) * separation**2, 1e-12))
    entropy = -weight * np.log(weight) - (1 - weight) * np.log(1 - weight)
    is_separated = separation >= np.maximum(np.log(MIN_CLASS_RATIO), MIN_SEPARATION_SDS * within_sd)
    cost = np.where(is_separated, np.log(within_sd / np.sqrt(total_variance)) + entropy, np.inf)
    best = cost.argmin()
    return int(lower_size[best]) if cost[best] < 0 and weight[best] >= MIN_DIM_CLASS_FRACTION else 0


def confirm_counts(table: AssayTable, dead_count: FloatArray) -> FloatArray:
    """Count the deaths so far in each row's segment. A death must show in two consecutive frames, or in the last.

    Parameters
    ----------
    table
        The shared table.
    dead_count
        Dead cells seen in each row, shape (n,). NaN where the death stain was skipped.
    """
    rows = np.flatnonzero(~np.isnan(dead_count))
    ids = table.segments.ids
    is_last = np.diff(ids[rows], append=-1) != 0
    confirmed = np.zeros(len(dead_count))
    confirmed[rows] = np.where(is_last, dead_count[rows], np.minimum(dead_count[rows], np.roll(dead_count[rows], -1)))
    offset = ids * (DEATH_SPOT_COUNT + 1)  # Restarts the running maximum in each segment.
    return np.maximum.accumulate(confirmed + offset) - offset
