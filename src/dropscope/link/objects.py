"""The arrays that every linker takes and returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.tracks.rows import get_feature_columns, group_rows_by_position

LINKED_PROBABILITY = 0.5
"""An object with a more probable link counts as linked, and any other as the end of a track."""
MIN_FIT_PROBABILITY = 0.7
"""Of the links that models of radius, cell count and appearance are fitted to."""
CONFIDENT_PROBABILITY = 0.9
"""A more probable link is taken as correct, as a reference for other links."""
CERTAIN_PROBABILITY = 0.99
"""A more probable link is treated as unambiguous by the closed-form linker."""


@dataclass(frozen=True)
class Objects:
    """The n detections of one position, sorted by frame. Unknown values are NaN."""

    starts: IntArray
    """The first row of each frame that has any, followed by n."""
    xy: FloatArray
    """Shape (n, 2), in any unit of length."""
    z: FloatArray
    """Shape (n,), in the same unit."""
    radius: FloatArray
    cells: FloatArray
    at_border: BoolArray
    features: FloatArray
    """Appearance features, shape (n, feature_count)."""
    cell_features: FloatArray
    """Appearance features of an occupied droplet's cells, shape (n, cell_feature_count)."""
    frame_numbers: IntArray
    """Each row's value in the table's `frame` column."""

    @property
    def frames(self) -> list[slice]:
        """The rows of each frame."""
        return [slice(start, stop) for start, stop in pairwise(self.starts)]

    def select(self, mask: BoolArray) -> Objects:
        """Copy a subset of the objects.

        Parameters
        ----------
        mask
            Shape (n,).
        """
        columns = {name: column[mask] for name, column in vars(self).items() if name != "starts"}
        return Objects(starts=np.unique(np.searchsorted(np.flatnonzero(mask), self.starts)), **columns)


@dataclass(frozen=True)
class Links:
    """Candidate links from earlier rows to later ones, as parallel arrays."""

    source: IntArray
    target: IntArray
    probability: FloatArray

    def __getitem__(self, index: BoolArray | IntArray) -> Links:
        return Links(self.source[index], self.target[index], self.probability[index])

    def __len__(self) -> int:
        return len(self.source)

    @staticmethod
    def join(parts: list[Links]) -> Links:
        """Concatenate sets of links.

        Parameters
        ----------
        parts
            The sets, of which there may be none.
        """
        parts = [Links(np.zeros(0, int), np.zeros(0, int), np.zeros(0)), *parts]
        return Links(
            np.concatenate([part.source for part in parts]),
            np.concatenate([part.target for part in parts]),
            np.concatenate([part.probability for part in parts]),
        )


@dataclass(frozen=True)
class LinkConstraints:
    """Which links may be proposed, by row of the position."""

    source_allowed: BoolArray
    """Whether each row may be the source of a link."""
    target_allowed: BoolArray
    """Whether each row may be the target of a link."""
    forbidden: IntArray
    """Excluded pairs of (source, target), shape (m, 2)."""

    def get_allowed_mask(self, source: IntArray, target: IntArray) -> BoolArray:
        """Test which links meet the constraints.

        Parameters
        ----------
        source, target
            The rows that each link joins, shape (k,).
        """
        is_forbidden = np.isin(_encode_pairs(source, target), _encode_pairs(*self.forbidden.T))
        return self.source_allowed[source] & self.target_allowed[target] & ~is_forbidden


def _encode_pairs(source: IntArray, target: IntArray) -> IntArray:
    return source << 32 | target


def iterate_positions(table: pd.DataFrame) -> Iterator[tuple[IntArray, Objects]]:
    """Yield each position's row numbers and detections, sorted by value so that the table's order has no effect.

    Parameters
    ----------
    table
        Columns frame, x and y, and optionally position, z, radius, cells, at_border, feature_0, feature_1, ... and
        cell_feature_0, cell_feature_1, ...
    """
    frame, x, y, z, radius, cells, at_border = (
        table[name].to_numpy(float, na_value=np.nan) if name in table else np.full(len(table), np.nan)
        for name in ("frame", "x", "y", "z", "radius", "cells", "at_border")
    )
    radius = np.where(radius > 0, radius, np.nan)
    features = table[get_feature_columns(table)].to_numpy(np.float32, na_value=np.nan)
    cell_features = table.filter(regex=r"^cell_feature_\d+$").to_numpy(np.float32, na_value=np.nan)
    sort_keys = (*features.T[:1], cells, radius, z, y, x, frame)  # The last key is the primary one.
    for rows in group_rows_by_position(table).values():
        rows = rows[np.lexsort([key[rows] for key in sort_keys])]
        objects = Objects(
            starts=np.append(np.unique(frame[rows], return_index=True)[1], len(rows)),
            xy=np.column_stack([x[rows], y[rows]]),
            z=z[rows],
            radius=radius[rows],
            cells=cells[rows],
            at_border=at_border[rows] > 0,
            features=features[rows],
            cell_features=cell_features[rows],
            frame_numbers=frame[rows].astype(int),
        )
        yield rows, objects
