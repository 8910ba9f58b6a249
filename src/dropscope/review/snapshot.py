"""A run's tables with its current corrections applied, as the app shows them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.droplets.columns import TABLE_NAMES, describe_columns
from dropscope.droplets.gates.evaluation import get_measurement
from dropscope.droplets.gates.rules import TRACK_COLUMN_PREFIX
from dropscope.droplets.store.corrections import (
    NO_MATCH,
    DropletKey,
    collect_detection_edits,
    collect_regions,
    match_centres,
    read_corrections,
    resolve_corrections,
    tabulate_keys,
)
from dropscope.droplets.store.run_directory import Run
from dropscope.imaging.outlines import decode_outlines, has_outline
from dropscope.tracks.graph import NO_ROW, TrackGraph

IDENTIFIER_COLUMNS = ("position", "frame", "track", "stretch")
MAX_CATEGORY_COUNT = 7
"""A numeric column with more distinct values gets a continuous colour scale."""
COLOUR_RANGE_PERCENTILES = (0.5, 99.5)


class RunTables:
    """One state of a run's stored tables, with an ID for each droplet.

    Adding or removing a droplet shifts the row indices, so the page names droplets by ID. An ID is the droplet's row
    index when the app started, or a higher number for a droplet that appeared later.

    Parameters
    ----------
    run
        A finished run with n droplets. Its tables are read now, since the next update replaces the files.
    previous
        The state that this one replaces, if any.

    Attributes
    ----------
    ids
        The ID of each row, shape (n,).
    """

    def __init__(self, run: Run, previous: RunTables | None = None) -> None:
        self.run = run
        self.droplets = run.droplets
        self.tracks = run.tracks
        self.candidates = run.table("candidates")
        keys = pd.Index(pd.util.hash_pandas_object(self.droplets[list(DropletKey.model_fields)], index=False))
        self._keys: pd.Index = keys if previous is None else previous._keys.append(keys.difference(previous._keys))
        self.ids: IntArray = self._keys.get_indexer(keys)
        self._row_by_id = pd.Series(self.droplets.index, self.ids)

    def find_row(self, droplet_id: int) -> int:
        """Find a droplet's row index, or return `NO_ROW`.

        Parameters
        ----------
        droplet_id
            Its ID.
        """
        return int(self._row_by_id.get(droplet_id, NO_ROW))

    @cached_property
    def columns(self) -> list[dict[str, Any]]:
        """The measurements by which droplets can be coloured, sorted and gated: the `Column` type of static/api.js."""
        columns = []
        for table_name in TABLE_NAMES:
            table = getattr(self, table_name)
            prefix = TRACK_COLUMN_PREFIX if table_name == "tracks" else ""
            descriptions = {column.name: column for column in describe_columns(self.run, table_name)}
            for name in table.select_dtypes(["number", "bool", "category"]).columns.difference(
                IDENTIFIER_COLUMNS, False
            ):
                description = descriptions.get(name)
                values = get_measurement(self.run, prefix + name)
                columns.append(
                    {
                        "name": prefix + name,
                        "label": description.label if description else name,
                        "unit": description.unit if description else "",
                        "description": description.description if description else "",
                        "group": description.group if description else "Other",
                        "is_per_track": bool(prefix),
                        "categories": list(values.cat.categories) if values.dtype == "category" else None,
                    }
                )
        return columns


class Snapshot:
    """An immutable view of a run, which request threads share without locking.

    Parameters
    ----------
    tables
        The run's tables, with n droplets. They need not reflect the latest corrections.

    Attributes
    ----------
    history
        The stored corrections, each of which is one undo step.
    corrections
        The corrections, as row indices of `droplets`.
    is_removed
        Whether the user has removed each row since the tables were written, shape (n,).
    pending_circles
        The added droplets that the tables do not have yet.
    regions
        The excluded regions, from the settings and from the corrections.
    graph
        The corrected links.
    cell_counts
        The corrected cell count of each row, or NaN.
    """

    def __init__(self, tables: RunTables) -> None:
        self.tables = tables
        self.run = tables.run
        self.droplets = tables.droplets
        self.history = read_corrections(self.run.directory)
        self.corrections = resolve_corrections(self.run.directory, self.droplets)
        added, removed = map(tabulate_keys, collect_detection_edits(self.history))
        added_rows = match_centres(added, self.droplets, max_offset_radii=0)
        removed_rows = np.setdiff1d(match_centres(removed, self.droplets, max_offset_radii=0), [NO_MATCH, *added_rows])
        self.is_removed: BoolArray = self.droplets.index.isin(removed_rows)
        self.pending_circles = added[added_rows == NO_MATCH]
        self.regions = [*self.run.manifest.settings.exclude, *collect_regions(self.history)]
        self.candidates = tables.candidates[~self.is_removed[tables.candidates.previous_row]]
        self.graph = TrackGraph(
            self.droplets, self.candidates, self.corrections.pinned, self.corrections.forbidden, removed_rows.tolist()
        )
        self.cell_counts: FloatArray = self.droplets.cells.to_numpy(float, copy=True, na_value=np.nan)
        self.cell_counts[list(self.corrections.cells)] = list(self.corrections.cells.values())

    def get_row(self, droplet_id: int) -> int:
        """Get a droplet's row index.

        Parameters
        ----------
        droplet_id
            One of `tables.ids`.
        """
        row = self.tables.find_row(droplet_id)
        if row == NO_ROW or self.is_removed[row]:
            raise DropscopeError("This run has no such droplet. It may have been removed.")
        return row

    def get_values(self, column: str) -> FloatArray:
        """Get a measurement for every row of `droplets`, with categories as their codes and NaN where it is missing.

        Parameters
        ----------
        column
            A name from `tables.columns`.
        """
        if column == "link_probability":
            return self.graph.probability
        if column == "cells":
            return self.cell_counts
        values = encode_values(get_measurement(self.run, column))
        if column.startswith(TRACK_COLUMN_PREFIX):
            return values[pd.Index(self.tables.tracks.track).get_indexer(self.droplets.track)]
        return values

    def compute_colour_domain(self, column: str) -> dict[str, Any]:
        """Compute the domain of a colour scale over all frames.

        Parameters
        ----------
        column
            A name from `tables.columns`.

        Returns
        -------
        dict
            Either "range", or the distinct "values".
        """
        values = self.get_values(column)
        values = values[np.isfinite(values)]
        distinct_values = np.sort(pd.unique(values))
        if len(distinct_values) > MAX_CATEGORY_COUNT and get_measurement(self.run, column).dtype != "category":
            return {"range": np.percentile(values, COLOUR_RANGE_PERCENTILES)}
        return {"values": distinct_values}

    def build_frame_matrix(self, frame: int, position: int, columns: Sequence[str], trail_length: int) -> FloatArray:
        """Pack the n droplets of one image into a matrix for binary transfer.

        Parameters
        ----------
        frame, position
            Indices of the image.
        columns
            Names from `tables.columns`.
        trail_length
            Number of earlier track points to include.

        Returns
        -------
        FloatArray
            Little-endian float64, shape (2 + len(columns) + 2 * trail_length, n): the ID, the track, `columns`, and
            then x and y of each earlier point, which are NaN before the track's start.
        """
        droplets = self.droplets
        rows = self._select_rows(frame, position)
        vectors = [self.tables.ids[rows], droplets.track.to_numpy()[rows]]
        vectors += [self.get_values(name)[rows] for name in columns]
        for _ in range(trail_length):
            rows = np.where(rows == NO_ROW, NO_ROW, self.graph.previous_row[rows])
            vectors += [np.where(rows == NO_ROW, np.nan, droplets[axis].to_numpy()[rows]) for axis in ("x", "y")]
        return np.array(vectors, "<f8")

    def build_outline_matrix(self, frame: int, position: int) -> FloatArray:
        """Pack the outlines of one image's droplets, except its circles, for binary transfer.

        Parameters
        ----------
        frame, position
            Indices of the image.

        Returns
        -------
        FloatArray
            Little-endian float64, with one row per outline: the droplet's ID, and its rays in pixels.
        """
        rows = self._select_rows(frame, position)
        rows = rows[has_outline(self.droplets.filter(["outline"]).iloc[rows])]
        return np.column_stack([self.tables.ids[rows], decode_outlines(self.droplets.iloc[rows])]).astype("<f8")

    def _select_rows(self, frame: int, position: int) -> IntArray:
        droplets = self.droplets
        return np.flatnonzero((droplets.frame == frame) & (droplets.position == position) & ~self.is_removed)


def encode_values(values: pd.Series) -> FloatArray:
    """Convert a measurement to floats. A category becomes its index in the column's `categories`.

    Parameters
    ----------
    values
        From `get_measurement`.
    """
    if values.dtype == "category":
        values = values.cat.codes.where(values.notna())
    return values.to_numpy(float, na_value=np.nan)
