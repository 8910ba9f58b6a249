"""Track segments: the parts of a track between uncertain links, and vectorised reductions over them."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.tracks.validity import get_flag


def label_segments(table: pd.DataFrame, min_probability: float) -> IntArray:
    """Label each row of a linked table with its track segment.

    A segment starts at a track's first row, at a link whose probability is below `min_probability`, and at a fusion.

    Parameters
    ----------
    table
        n rows in any order, with `track`, `frame`, `link_probability` and optionally `fused`.
    min_probability
        The lowest link probability that a segment may span.

    Returns
    -------
    IntArray
        Segment ids, shape (n,), consecutive from 0 in order of track and frame.
    """
    order = np.lexsort((table.frame, table.track))
    is_uncertain = table.link_probability.to_numpy(float, na_value=np.nan) < min_probability
    is_break = is_uncertain | get_flag(table, "fused")
    segments = Segments.from_labels(table.track.to_numpy()[order]).split(is_break[order])
    labels = np.empty_like(segments.ids)
    labels[order] = segments.ids
    return labels


class Segments:
    """A partition of the n rows of a sorted table into m groups of consecutive rows.

    Reductions take one value per row, ignore NaN, and return one value per segment. Indexing their result with `ids`
    broadcasts it back to the rows.

    Parameters
    ----------
    is_first
        Whether each row starts a segment, shape (n,). True for row 0.

    Attributes
    ----------
    is_first, is_last
        Whether each row starts or ends its segment, shape (n,).
    first_rows, last_rows
        Index of each segment's first and last row, shape (m,).
    ids
        Index of each row's segment, shape (n,).
    """

    def __init__(self, is_first: BoolArray) -> None:
        self.is_first = is_first
        self.is_last = np.roll(is_first, -1)
        self.first_rows = np.flatnonzero(self.is_first)
        self.last_rows = np.flatnonzero(self.is_last)
        self.ids: IntArray = np.cumsum(is_first) - 1

    @classmethod
    def from_labels(cls, labels: NDArray[Any]) -> Segments:
        """Start a segment wherever the label changes.

        Parameters
        ----------
        labels
            Numeric label of each row, shape (n,).
        """
        return cls(np.diff(labels, prepend=-np.inf) != 0)

    def split(self, is_first: BoolArray) -> Segments:
        """Split the segments before some rows.

        Parameters
        ----------
        is_first
            Whether each row starts an additional segment, shape (n,).
        """
        return Segments(self.is_first | is_first)

    def sum(self, values: NDArray[Any]) -> FloatArray:
        """Sum over each segment.

        Parameters
        ----------
        values
            Shape (n,). Boolean values are counted.
        """
        return np.add.reduceat(np.where(np.isnan(values), 0.0, values), self.first_rows)

    def any(self, mask: BoolArray) -> BoolArray:
        """Test which segments have a selected row.

        Parameters
        ----------
        mask
            Shape (n,).
        """
        return np.logical_or.reduceat(mask, self.first_rows)

    def mean(self, values: NDArray[Any]) -> FloatArray:
        """Average over each segment.

        Parameters
        ----------
        values
            Shape (n,).
        """
        return self.sum(values) / self.sum(~np.isnan(values))

    def max(self, values: NDArray[Any]) -> NDArray[Any]:
        """Find each segment's maximum.

        Parameters
        ----------
        values
            Shape (n,).
        """
        return np.fmax.reduceat(values, self.first_rows)

    def min(self, values: NDArray[Any]) -> NDArray[Any]:
        """Find each segment's minimum.

        Parameters
        ----------
        values
            Shape (n,).
        """
        return np.fmin.reduceat(values, self.first_rows)

    def get_previous(self, values: NDArray[Any]) -> FloatArray:
        """Get the value of each row's predecessor, or NaN in a segment's first row.

        Parameters
        ----------
        values
            Shape (n,).
        """
        return np.where(self.is_first, np.nan, np.roll(values, 1))

    def get_next(self, values: NDArray[Any]) -> FloatArray:
        """Get the value of each row's successor, or NaN in a segment's last row.

        Parameters
        ----------
        values
            Shape (n,).
        """
        return np.where(self.is_last, np.nan, np.roll(values, -1))

    def get_first(self, values: NDArray[Any], where: BoolArray) -> FloatArray:
        """Get the value of each segment's first selected row, or NaN if it has none.

        Parameters
        ----------
        values
            Shape (n,).
        where
            The selected rows, shape (n,).
        """
        rows = self.min(np.where(where, np.arange(len(where)), len(where)))
        return np.append(values, np.nan)[rows]

    def get_last(self, values: NDArray[Any], where: BoolArray) -> FloatArray:
        """Get the value of each segment's last selected row, or NaN if it has none.

        Parameters
        ----------
        values
            Shape (n,).
        where
            The selected rows, shape (n,).
        """
        rows = self.max(np.where(where, np.arange(len(where)), -1))
        return np.append(values, np.nan)[rows]

    def compute_weighted_mode(self, values: FloatArray, weights: FloatArray) -> FloatArray:
        """Find each segment's value of highest total weight: the larger value in a tie, or NaN if there is none.

        Parameters
        ----------
        values
            Shape (n,).
        weights
            Shape (n,). Rows of weight 0 are ignored.
        """
        votes = pd.DataFrame({"segment": self.ids, "value": values, "weight": weights})[weights > 0]
        totals = votes.groupby(["segment", "value"], as_index=False).sum().sort_values("weight", kind="stable")
        modes = totals.groupby("segment").value.last()
        return modes.reindex(range(len(self.first_rows))).to_numpy(float, copy=True)
