"""Cells in several stains, and the spots of a death stain.

Each stain is searched alone, so touching cells of different stains are always resolved. Peaks of two stains that
coincide are then bleed-through, one cell with both stains, or two overlapping cells. The other cells tell which.
"""

from collections.abc import Iterable
from itertools import combinations, permutations

import numpy as np
import pandas as pd

from dropscope.core.statistics import compute_robust_sd
from dropscope.core.types import BoolArray, FloatArray, IntArray

COINCIDENCE_RADII = 1.0
"""Peaks of two stains coincide within this many cell radii. Touching cells are two radii apart."""
DEATH_SPOT_RADII = 1.5
"""A death stain's spot belongs to the nearest cell within this many cell radii."""
MIN_CO_STAINED_FRACTION = 0.4
"""Two stains label the same cells if this fraction of the rarer one's peaks coincide with the other's."""
MAX_BLEED_THROUGH_BRIGHTNESS = 0.25
"""A coincident peak below this fraction of its stain's typical cell is bleed-through."""
MAX_BLEED_THROUGH_RATIO = 0.35
MAX_BLEED_THROUGH_LOG_SD = 0.2
"""Bleed-through is proportional to its source, whereas two stains of one cell vary independently."""
MIN_SAMPLE_SIZE = 5


def combine_stains(cells_by_stain: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Combine the cells that were found in each stain of one frame.

    Parameters
    ----------
    cells_by_stain
        One result of `find_cells` per stain.

    Returns
    -------
    pandas.DataFrame
        The columns and order of `find_cells`, and `stains`: a bit mask, whose bit i is set if the cell has stain i.
    """
    peaks = [cells.assign(stains=1 << index) for index, cells in enumerate(cells_by_stain)]
    if len(peaks) == 1:  # They are sorted already.
        return peaks[0]
    for source, target in permutations(range(len(peaks)), 2):
        peaks[target] = peaks[target][~_find_bleed_through(peaks[source], peaks[target])]
    for first, second in combinations(range(len(peaks)), 2):
        peaks[first], peaks[second] = _merge_co_stained_cells(peaks[first], peaks[second])
    cells = pd.concat(peaks, ignore_index=True)
    return cells.iloc[np.lexsort((-cells.brightness, cells.droplet))].reset_index(drop=True)


def assign_death_spots(spots: pd.DataFrame, cells: pd.DataFrame) -> IntArray:
    """Find the cell that each spot of a death stain lies on.

    Parameters
    ----------
    spots
        The result of `find_cells` in the death stain, with n rows.
    cells
        From `combine_stains`.

    Returns
    -------
    IntArray
        The `stains` of each spot's cell, or 0 if it lies on none, shape (n,).
    """
    # Filter cubes shift one channel against another.
    cell_rows, spot_rows = _match_peaks(cells, spots, 2 * DEATH_SPOT_RADII)
    offsets = _get_centres(spots)[spot_rows] - _get_centres(cells)[cell_rows]
    shift_x, shift_y = np.median(offsets, axis=0) if len(offsets) >= MIN_SAMPLE_SIZE else (0, 0)
    aligned = spots.assign(x=spots.x - shift_x, y=spots.y - shift_y)
    cell_rows, spot_rows = _match_peaks(cells, aligned, DEATH_SPOT_RADII)
    stains = np.zeros(len(spots), int)
    stains[spot_rows] = cells.stains.to_numpy()[cell_rows]
    return stains


def _find_bleed_through(source: pd.DataFrame, target: pd.DataFrame) -> BoolArray:
    """Select the peaks of `target` that are images of cells in `source`."""
    source_rows, target_rows = _match_peaks(source, target, COINCIDENCE_RADII)
    brightness = target.brightness.to_numpy()
    ratio = np.full(len(target), np.inf)
    ratio[target_rows] = brightness[target_rows] / source.brightness.to_numpy()[source_rows]
    is_own = ratio >= 1
    is_bleed_through = np.zeros(len(target), bool)
    if is_own.sum() >= MIN_SAMPLE_SIZE:
        is_bleed_through |= ~is_own & (brightness < MAX_BLEED_THROUGH_BRIGHTNESS * np.median(brightness[is_own]))
    # A constant ratio reveals bleed-through from very bright cells, and in a control without the target's cells.
    log_ratio = np.log(ratio[ratio < MAX_BLEED_THROUGH_RATIO])
    is_typical = len(log_ratio) >= max(MIN_SAMPLE_SIZE, np.sum(~is_own) / 2)
    if is_typical and compute_robust_sd(log_ratio) < MAX_BLEED_THROUGH_LOG_SD:
        is_bleed_through |= np.log(ratio) < np.median(log_ratio) + 3 * MAX_BLEED_THROUGH_LOG_SD
    return is_bleed_through


def _merge_co_stained_cells(first: pd.DataFrame, second: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Move the coincident peaks of `second` into the masks of `first`, unless they are rare enough to be overlaps."""
    first_rows, second_rows = _match_peaks(first, second, COINCIDENCE_RADII)
    if len(first_rows) < MIN_CO_STAINED_FRACTION * min(len(first), len(second)):
        return first, second
    stains = first.stains.to_numpy(copy=True)
    stains[first_rows] |= second.stains.to_numpy()[second_rows]
    return first.assign(stains=stains), second.drop(second.index[second_rows])


def _match_peaks(first: pd.DataFrame, second: pd.DataFrame, max_radii: float) -> tuple[IntArray, IntArray]:
    """Pair the mutually nearest peaks of each droplet that lie within `max_radii`. The results are row positions."""
    pairs = pd.merge(
        pd.DataFrame({"droplet": first.droplet.to_numpy(), "first_row": np.arange(len(first))}),
        pd.DataFrame({"droplet": second.droplet.to_numpy(), "second_row": np.arange(len(second))}),
    )
    first_rows, second_rows = pairs.first_row.to_numpy(), pairs.second_row.to_numpy()
    distance = np.hypot(*(_get_centres(first)[first_rows] - _get_centres(second)[second_rows]).T)
    radius = np.maximum(first.radius.to_numpy()[first_rows], second.radius.to_numpy()[second_rows])
    order = np.argsort(distance)
    _, nearest_to_first = np.unique(first_rows[order], return_index=True)
    _, nearest_to_second = np.unique(second_rows[order], return_index=True)
    nearest = np.intersect1d(nearest_to_first, nearest_to_second)
    matched = order[nearest][(distance < max_radii * radius)[order[nearest]]]
    return first_rows[matched], second_rows[matched]


def _get_centres(peaks: pd.DataFrame) -> FloatArray:
    return np.column_stack([peaks.x, peaks.y])
