"""Keeps track numbers stable while a run is corrected.

Each number is anchored at the detection with which its track started. A track takes the lowest number that is anchored
in it, and anchors are never deleted. So a cut gives only the later part a new number, and undoing a correction restores
the previous numbers.
"""

import numpy as np
import pandas as pd

from dropscope.core.types import IntArray
from dropscope.droplets.store.corrections import NO_MATCH, match_centres
from dropscope.droplets.store.run_directory import Run

ANCHOR_TABLE_NAME = "track_anchors"
ANCHOR_COLUMNS = ["position", "frame", "x", "y", "track"]


def restore_track_numbers(table: pd.DataFrame, previous: Run) -> tuple[IntArray, pd.DataFrame]:
    """Give the tracks of a newly linked table the numbers that they had in the previous results.

    Parameters
    ----------
    table
        n droplets in frame order, with the columns position, frame, x, y, radius and track.
    previous
        The run whose tables are about to be replaced.

    Returns
    -------
    numbers : IntArray
        The track number of each row, shape (n,).
    anchors : pandas.DataFrame
        To be stored as the table `ANCHOR_TABLE_NAME`.
    """
    previous_droplets = previous.droplets[ANCHOR_COLUMNS]
    if ANCHOR_TABLE_NAME in previous.table_names:
        anchors = previous.table(ANCHOR_TABLE_NAME)
    else:
        anchors = previous_droplets.drop_duplicates("track")
    numbers = _inherit_numbers(anchors, table)
    unanchored = table[~table.track.isin(numbers.index)]
    # A track whose first detection was removed keeps its number, through its other detections.
    orphans = previous_droplets[~previous_droplets.track.isin(numbers)]
    numbers = pd.concat([numbers, _inherit_numbers(orphans, unanchored)])
    new_labels = table.track[~table.track.isin(numbers.index)].unique()
    first_number = anchors.track.to_numpy().max(initial=-1) + 1
    numbers = pd.concat([numbers, pd.Series(first_number + np.arange(len(new_labels)), new_labels)])

    new_anchors = unanchored.drop_duplicates("track")[ANCHOR_COLUMNS]
    new_anchors["track"] = new_anchors.track.map(numbers)
    return table.track.map(numbers).to_numpy(np.int64), pd.concat([anchors, new_anchors], ignore_index=True)


def _inherit_numbers(anchors: pd.DataFrame, table: pd.DataFrame) -> pd.Series:
    """Map each track label of `table` to the lowest number anchored in it. No number is used twice."""
    rows = match_centres(anchors, table)
    is_matched = rows != NO_MATCH
    pairs = pd.DataFrame(
        {"label": table.track.to_numpy()[rows[is_matched]], "number": anchors.track.to_numpy()[is_matched]}
    )
    pairs = pairs.sort_values("number", kind="stable").drop_duplicates("number").drop_duplicates("label")
    return pairs.set_index("label").number
