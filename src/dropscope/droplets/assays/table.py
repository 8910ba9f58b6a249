"""The table that the assays share, and their combined result."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.core.warnings import QualityWarning
from dropscope.droplets.schema import Declaration, expand_names
from dropscope.tracks.segments import Segments, label_segments
from dropscope.tracks.validity import is_valid_droplet

type ColumnValues = Any
"""A one-dimensional NumPy array or pandas extension array."""


class UndeclaredError(LookupError):
    """A programming error: an assay used a column, table or warning code that its declaration omits."""


@dataclass
class Analysis:
    """The results of all assays."""

    droplets: pd.DataFrame
    """The input table, with the added columns."""
    tracks: pd.DataFrame
    """One row per track."""
    tables: dict[str, pd.DataFrame]
    """Summary tables, by name."""
    warnings: list[QualityWarning]


class AssayTable:
    """A linked table of n rows and m tracks, sorted by track and frame, with the results so far.

    Per-droplet arrays have shape (n,) and per-track arrays shape (m,). Results take precedence over input columns of
    the same name, so one assay can correct a measurement for those that follow.

    Parameters
    ----------
    droplets
        The linked table, in any row order. It is not modified.
    channels
        Names of the movie's channels.
    min_link_probability
        The lowest link probability within a track segment.

    Attributes
    ----------
    position, frame
        Indices of each row, shape (n,).
    fields
        `position` and `frame` of each field, which is one frame of one position.
    field_index
        Each row's index into `fields`, shape (n,).
    rows_by_position
        For each position, the indices of its rows.
    is_valid
        Whether each row is neither at the border nor giant, shape (n,).
    has_stain
        Whether cells were counted from a stain rather than label-free.
    has_timestamps
        False if tracks have several rows but their times never increase.
    tracks
        The rows of each track.
    segments
        The rows of each track segment. No result may be computed across segments.
    """

    def __init__(self, droplets: pd.DataFrame, channels: Sequence[str], min_link_probability: float) -> None:
        self._input = droplets
        self._channels = channels
        self._order = np.lexsort((droplets.frame, droplets.track))
        self._droplet_results: dict[str, ColumnValues] = {}
        self._track_results: dict[str, ColumnValues] = {}
        self._summary_tables: dict[str, pd.DataFrame] = {}
        self._warnings: list[QualityWarning] = []
        self.restrict_access(Declaration(group="Table", droplet_inputs=("position", "frame", "track", "time_s")))

        self.position = self.get_values("position", default=0).astype(int)
        self.frame = self.get_values("frame").astype(int)
        field_keys = self.position * (self.frame.max(initial=0) + 1) + self.frame
        _, first_rows, self.field_index = np.unique(field_keys, return_index=True, return_inverse=True)
        self.fields = pd.DataFrame({"position": self.position[first_rows], "frame": self.frame[first_rows]})
        self.rows_by_position: list[IntArray] = list(pd.Series(self.position).groupby(self.position).indices.values())
        self.is_valid = is_valid_droplet(droplets)[self._order]
        self.has_stain = "cell1_x" in droplets
        self.tracks = Segments.from_labels(self.get_values("track"))
        self.segments = Segments.from_labels(label_segments(droplets, min_link_probability)[self._order])
        time_s = self.get_values("time_s")
        self.has_timestamps = bool(self.tracks.is_first.all() or (time_s > self.tracks.get_previous(time_s)).any())

    @property
    def first_segments(self) -> IntArray:
        """Index of each track's first segment, the only one certain to show the droplet that the track began as."""
        return self.segments.ids[self.tracks.first_rows]

    def restrict_access(self, declaration: Declaration) -> None:
        """Raise `UndeclaredError` from now on for anything that a declaration omits.

        Parameters
        ----------
        declaration
            That of the assay that runs next.
        """
        self._declaration = declaration
        self._droplet_outputs = expand_names((column.name for column in declaration.droplet_columns), self._channels)
        self._track_outputs = expand_names((column.name for column in declaration.track_columns), self._channels)
        self._droplet_inputs = expand_names(declaration.droplet_inputs, self._channels) | self._droplet_outputs
        self._track_inputs = expand_names(declaration.track_inputs, self._channels) | self._track_outputs

    def has_column(self, name: str) -> bool:
        """Test whether a per-droplet column exists in this run.

        Parameters
        ----------
        name
            A declared column.
        """
        self._check_declared(name, self._droplet_inputs, "droplet input")
        return name in self._droplet_results or name in self._input

    def get_column(self, name: str) -> ColumnValues:
        """Get a per-droplet column in its own data type.

        Parameters
        ----------
        name
            A declared column that exists in this run.
        """
        self._check_declared(name, self._droplet_inputs, "droplet input")
        return self._droplet_results[name] if name in self._droplet_results else self._input[name].array[self._order]

    def get_values(self, name: str, default: float = np.nan) -> FloatArray:
        """Get a per-droplet column as a new float64 array.

        Parameters
        ----------
        name
            A declared column.
        default
            Replaces missing values, and fills a column that this run lacks.
        """
        if not self.has_column(name):
            return np.full(len(self._order), default, float)
        return pd.Series(self.get_column(name), copy=False).to_numpy(float, na_value=default, copy=True)

    def get_flag(self, name: str) -> BoolArray:
        """Get a Boolean per-droplet column, with False for missing values.

        Parameters
        ----------
        name
            A declared column.
        """
        return self.get_values(name, default=0) > 0

    def set_column(self, name: str, values: ColumnValues) -> None:
        """Store a per-droplet result.

        Parameters
        ----------
        name
            A declared output column.
        values
            Shape (n,).
        """
        self._check_declared(name, self._droplet_outputs, "droplet output")
        self._droplet_results[name] = values

    def get_track_column(self, name: str) -> pd.Series:
        """Get a per-track result, which is all NaN if this run lacks it.

        Parameters
        ----------
        name
            A declared column.
        """
        if not self.has_track_column(name):
            return pd.Series(np.nan, range(len(self.tracks.first_rows)), name=name)
        return pd.Series(self._track_results[name], name=name)

    def has_track_column(self, name: str) -> bool:
        """Test whether a per-track result exists in this run.

        Parameters
        ----------
        name
            A declared column.
        """
        self._check_declared(name, self._track_inputs, "track input")
        return name in self._track_results

    def set_track_column(self, name: str, values: ColumnValues) -> None:
        """Store a per-track result.

        Parameters
        ----------
        name
            A declared output column.
        values
            Shape (m,).
        """
        self._check_declared(name, self._track_outputs, "track output")
        self._track_results[name] = values

    def add_summary(self, name: str, rows: pd.DataFrame) -> None:
        """Append rows to a summary table, creating it if necessary.

        Parameters
        ----------
        name
            A declared summary table.
        rows
            Their index is dropped.
        """
        self._check_declared(name, [table.name for table in self._declaration.summary_tables], "summary table")
        self._summary_tables[name] = pd.concat([self._summary_tables.get(name), rows], ignore_index=True)

    def get_summary(self, name: str) -> pd.DataFrame | None:
        """Get a summary table of an earlier assay or phase, or None if it has not been created.

        Parameters
        ----------
        name
            The table's name.
        """
        return self._summary_tables.get(name)

    def add_warning(self, code: str, message: str, **values: int | float | str) -> None:
        """Record a failed quality check.

        Parameters
        ----------
        code
            A declared warning code.
        message
            Complete sentences for the user.
        **values
            The numbers behind the message.
        """
        self._check_declared(code, self._declaration.warning_codes, "warning code")
        self._warnings.append(QualityWarning(code=code, message=message, values=dict(values)))

    def add_note(self, code: str, message: str, **values: int | float | str) -> None:
        """Record a fact that is needed to interpret the results.

        Parameters
        ----------
        code, message, **values
            As in `add_warning`.
        """
        self._check_declared(code, self._declaration.warning_codes, "warning code")
        self._warnings.append(QualityWarning(code=code, message=message, severity="note", values=dict(values)))

    def select_last_frame(self, mask: BoolArray) -> BoolArray:
        """Select, of some rows, those in their position's last frame that has any.

        Parameters
        ----------
        mask
            The candidate rows, shape (n,).
        """
        frames = pd.Series(self.frame).where(mask)
        return (frames == frames.groupby(self.position).transform("max")).to_numpy()

    def build_analysis(self) -> Analysis:
        """Join the results to the input table, in its original row order."""
        inverse_order = np.argsort(self._order)
        results = {name: values[inverse_order] for name, values in self._droplet_results.items()}
        unchanged = self._input.drop(columns=list(results), errors="ignore")
        droplets = pd.concat([unchanged, pd.DataFrame(results, index=self._input.index)], axis=1)
        tracks = pd.DataFrame(self._track_results)
        tracks = tracks.astype(dict.fromkeys(tracks.select_dtypes(float), np.float32))  # Fewer digits in tracks.csv.
        return Analysis(droplets, tracks, self._summary_tables, self._warnings)

    def _check_declared(self, name: str, declared: Container[str], kind: str) -> None:
        if name not in declared:
            raise UndeclaredError(f"{self._declaration.group} does not declare the {kind} '{name}'.")


def to_nullable_integers(values: FloatArray) -> ColumnValues:
    """Convert floats to integers that are missing where the input is NaN.

    Parameters
    ----------
    values
        Shape (n,).
    """
    return pd.arrays.IntegerArray(np.nan_to_num(values).astype(np.int64), np.isnan(values))


def to_categorical(codes: FloatArray | IntArray, categories: Sequence[str]) -> ColumnValues:
    """Convert indices to a categorical column.

    Parameters
    ----------
    codes
        Indices into `categories`, shape (n,). -1 and NaN are missing.
    categories
        The names.
    """
    return pd.Categorical.from_codes(np.nan_to_num(codes, nan=-1).astype(int), pd.Index(categories, dtype="str"))
