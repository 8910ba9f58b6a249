"""The cell stains and the death stain of a run, and their columns in one frame."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type Columns = dict[str, NDArray[Any]]

LOCATED_CELL_COUNT = 3
DEATH_SPOT_COUNT = 4
"""The brightest spots of the death stain that are recorded for each droplet."""


class CellStains(NamedTuple):
    """Names of the channels that tell cells apart."""

    types: tuple[str, ...] = ()
    """One for each type of cell. The first is `ChannelRoles.stain`."""
    death: str | None = None

    def restrict_to(self, channels: Collection[str]) -> CellStains:
        """Drop the stains that a frame lacks. Cells are counted only where all types can be.

        Parameters
        ----------
        channels
            The channels that were acquired in the frame.
        """
        types = self.types if set(self.types) <= set(channels) else ()
        return CellStains(types, self.death if self.death in channels else None)


def measure_stains(
    find_peaks: Callable[[str], pd.DataFrame], stains: CellStains, droplet_count: int
) -> tuple[pd.DataFrame | None, Columns]:
    """Count and locate the cells of one frame, and record the spots of the death stain.

    Parameters
    ----------
    find_peaks
        Returns the result of `find_cells` in a channel.
    stains
        The channels to search.
    droplet_count
        The number n of the frame's droplets.

    Returns
    -------
    cells : pandas.DataFrame or None
        From `combine_stains`. None without a cell stain.
    columns : dict
        Arrays of shape (n,), by name.
    """
    from dropscope.detect.stains import assign_death_spots, combine_stains  # Settings must not import numba.

    cells = None
    columns: Columns = {}
    if stains.types:
        cells = combine_stains(map(find_peaks, stains.types))
        droplet = cells.droplet.to_numpy()
        columns["cells"] = np.bincount(droplet, minlength=droplet_count)
        columns["cells_doubtful"] = np.bincount(droplet, cells.doubtful, droplet_count) > 0
        columns |= _tabulate_ranks(cells, "cell", ("x", "y"), LOCATED_CELL_COUNT, droplet_count)
        for index, name in enumerate(stains.types if len(stains.types) > 1 else ()):
            has_stain = cells.stains.to_numpy() >> index & 1 == 1
            columns[f"{name}_cells"] = np.bincount(droplet[has_stain], minlength=droplet_count)
    if stains.death is not None:
        spots = find_peaks(stains.death)
        spots = spots.assign(stains=0 if cells is None else assign_death_spots(spots, cells))
        columns |= _tabulate_ranks(spots, "death_spot", ("brightness", "stains"), DEATH_SPOT_COUNT, droplet_count)
    return cells, columns


def _tabulate_ranks(
    peaks: pd.DataFrame, prefix: str, quantities: tuple[str, ...], rank_count: int, droplet_count: int
) -> Columns:
    """Make a column for each rank and quantity. `peaks` are sorted by droplet, then by descending brightness."""
    droplet = peaks["droplet"].to_numpy()
    ranks = np.arange(len(peaks)) - np.searchsorted(droplet, droplet)
    is_kept = ranks < rank_count
    values = np.full((len(quantities), rank_count, droplet_count), np.nan, np.float32)
    for index, quantity in enumerate(quantities):
        values[index, ranks[is_kept], droplet[is_kept]] = peaks[quantity].to_numpy()[is_kept]
    return {
        f"{prefix}{rank + 1}_{quantity}": values[index, rank]
        for rank in range(rank_count)
        for index, quantity in enumerate(quantities)
    }
