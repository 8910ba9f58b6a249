"""The links between the rows of a tracked table, as arrays for traversal in both directions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, FloatArray, IntArray

NO_ROW = -1
"""Row index that marks a missing link."""


class TrackGraph:
    """Tracks as doubly linked lists over row indices, with manual corrections applied.

    The corrections take effect here without running the linker again.

    Parameters
    ----------
    table
        n detections in frame order, with a default index and the columns track and link_probability.
    candidates
        Candidate links, with the columns previous_row, row and probability.
    pinned
        (earlier row, later row) pairs to link. Each replaces the other links of its two ends.
    forbidden
        (earlier row, later row) pairs to unlink. An earlier row of -1 matches any predecessor.
    removed
        Rows to unlink from both of their neighbours.

    Attributes
    ----------
    previous_row, next_row
        The accepted links, or `NO_ROW`, shape (n,).
    best_previous_row
        The accepted predecessor, otherwise the most probable candidate, otherwise `NO_ROW`, shape (n,).
    probability
        Probability of the link to `best_previous_row`, or NaN, shape (n,).
    """

    def __init__(
        self,
        table: pd.DataFrame,
        candidates: pd.DataFrame,
        pinned: Sequence[tuple[int, int]] = (),
        forbidden: Sequence[tuple[int, int]] = (),
        removed: Sequence[int] = (),
    ) -> None:
        rows_by_track = table.index.to_series().groupby(table.track)
        self.previous_row: IntArray = rows_by_track.shift(fill_value=NO_ROW).to_numpy().copy()
        self.next_row: IntArray = np.full(len(table), NO_ROW)
        linked_rows = np.flatnonzero(self.is_linked)
        self.next_row[self.previous_row[linked_rows]] = linked_rows
        self.probability: FloatArray = table.link_probability.to_numpy(float, copy=True)

        for earlier, later in forbidden:
            if earlier in (NO_ROW, self.previous_row[later]):
                self._remove_incoming_link(later)
        for earlier, later in pinned:
            self._pin_link(earlier, later)
        for row in removed:
            self._remove_incoming_link(self.next_row[row])
            self._remove_incoming_link(row)

        best = self._select_best_candidates(candidates, forbidden)
        self.best_previous_row: IntArray = self.previous_row.copy()
        self.best_previous_row[best.row] = best.previous_row
        self.probability[best.row] = best.probability

    @property
    def is_linked(self) -> BoolArray:
        """Whether each row has an accepted predecessor, shape (n,)."""
        return self.previous_row != NO_ROW

    def trace_backward(self, row: int) -> list[int]:
        """List the rows of a track from its start to `row` inclusive, in frame order.

        Parameters
        ----------
        row
            Index of a detection.
        """
        return _traverse_links(self.previous_row, row)[::-1]

    def trace_forward(self, row: int) -> list[int]:
        """List the rows of a track from `row` inclusive to its end, in frame order.

        Parameters
        ----------
        row
            Index of a detection.
        """
        return _traverse_links(self.next_row, row)

    def trace_track(self, row: int) -> list[int]:
        """List all rows of the track that contains `row`, in frame order.

        Parameters
        ----------
        row
            Index of a detection.
        """
        return self.trace_backward(row)[:-1] + self.trace_forward(row)

    def _remove_incoming_link(self, row: int) -> None:
        if row != NO_ROW and self.previous_row[row] != NO_ROW:
            self.next_row[self.previous_row[row]] = NO_ROW
            self.previous_row[row] = NO_ROW
            self.probability[row] = np.nan

    def _pin_link(self, earlier: int, later: int) -> None:
        self._remove_incoming_link(later)
        self._remove_incoming_link(self.next_row[earlier])
        self.previous_row[later] = earlier
        self.next_row[earlier] = later
        self.probability[later] = 1.0

    def _select_best_candidates(self, candidates: pd.DataFrame, forbidden: Sequence[tuple[int, int]]) -> pd.DataFrame:
        """Select the most probable permitted candidate of each row that has no accepted predecessor."""
        row_count = len(self.previous_row)
        unlinked = candidates[self.previous_row[candidates.row] == NO_ROW]
        pair_keys = unlinked.previous_row.astype(np.int64) * row_count + unlinked.row
        forbidden_keys = np.array([earlier * row_count + later for earlier, later in forbidden], np.int64)
        permitted = unlinked[~np.isin(pair_keys, forbidden_keys)]
        return permitted.sort_values("probability").drop_duplicates("row", keep="last")


def _traverse_links(neighbour_row: IntArray, start_row: int) -> list[int]:
    rows = [start_row]
    while neighbour_row[rows[-1]] != NO_ROW:
        rows.append(int(neighbour_row[rows[-1]]))
    return rows
