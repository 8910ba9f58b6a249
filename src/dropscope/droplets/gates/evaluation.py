"""Applies gates to the tables of one run. The app, the report and the exports all use this code."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from natsort import natsorted

from dropscope.core.errors import DropscopeError
from dropscope.core.statistics import compute_wilson_interval
from dropscope.core.types import BoolArray
from dropscope.droplets.gates.rules import TRACK_COLUMN_PREFIX, Gate, check_gate_tree, reads_droplet_column
from dropscope.droplets.store.run_directory import Run
from dropscope.tracks.validity import get_flag

type RowKind = Literal["tracks", "droplets"]

BOOLEAN_CATEGORIES = ["no", "yes"]


class Population(NamedTuple):
    """The tracks that a gate is applied to, and their values."""

    tracks: pd.Index
    values: list[pd.Series]
    """One series for each column, in the order of `tracks`."""


def get_measurement(run: Run, column: str) -> pd.Series:
    """Get a column of either table as numbers or as named categories, with that table's index.

    Parameters
    ----------
    run
        A finished run.
    column
        As in `Gate.x`.
    """
    name = column.removeprefix(TRACK_COLUMN_PREFIX)
    table = run.droplets if name == column else run.tracks
    if name not in table:
        hint = f" The tracks table has it: write '{TRACK_COLUMN_PREFIX}{name}'." if name in run.tracks else ""
        raise DropscopeError(f"{run.directory} has no measurement '{column}'.{hint}")
    values = table[name].rename(column)
    if values.dtype.kind == "b":
        codes = values.to_numpy(int, na_value=-1) if values.hasnans else values.to_numpy(int)
        return pd.Series(pd.Categorical.from_codes(codes, BOOLEAN_CATEGORIES), values.index, name=column)
    if values.dtype.kind in "iuf":
        return values
    values = values.astype("category")
    return values if values.cat.ordered else values.cat.reorder_categories(natsorted(values.cat.categories))


def select_frame(run: Run, frame: int) -> BoolArray:
    """Select the droplets of one frame of every position.

    Parameters
    ----------
    run
        A finished run with n droplets.
    frame
        Its index. Negative values count from the end of each position.

    Returns
    -------
    BoolArray
        Shape (n,).
    """
    frames = run.table("frames")
    selected = frames[frames.frame == frame] if frame >= 0 else frames.groupby("position").nth(frame)
    if selected.empty:
        raise DropscopeError(f"{run.directory} has no frame {frame}.")
    return (run.droplets.frame == run.droplets.position.map(selected.set_index("position").frame)).to_numpy()


class GateEvaluator:
    """The members of a set of gates in one run. Excluded droplets belong to no gate.

    Parameters
    ----------
    run
        A finished run.
    gates
        With each parent before its children.
    """

    def __init__(self, run: Run, gates: Sequence[Gate]) -> None:
        check_gate_tree(gates)
        self._run = run
        self._gates = {gate.name: gate for gate in gates}
        self._members: dict[str, pd.Index] = {}
        self._population_sizes: dict[str, int] = {}

    def get_members(self, name: str | None) -> pd.Index:
        """Get the numbers of the tracks in a gate.

        Parameters
        ----------
        name
            Name of the gate, or None for all tracks.
        """
        if name is None:
            return pd.Index(self._run.tracks.track)
        if name not in self._members:
            gate = self._get_gate(name)
            population = self.select_population(gate.parent, gate.columns, gate.frame, gate.position)
            self._population_sizes[name] = len(population.tracks)
            self._members[name] = population.tracks[gate.contains(population.values)]
        return self._members[name]

    def select_population(
        self, parent: str | None, columns: Sequence[str], frame: int, position: int | None
    ) -> Population:
        """Select the tracks that a gate would be applied to. With a droplet column, they must be seen in `frame`.

        Parameters
        ----------
        parent, columns, frame, position
            As the attributes of `Gate`.
        """
        run = self._run
        is_per_frame = reads_droplet_column(columns)
        table = run.droplets if is_per_frame else run.tracks
        is_selected = table.track.isin(self.get_members(parent)).to_numpy() & ~get_flag(table, "excluded")
        if is_per_frame:
            is_selected &= select_frame(run, frame)
        if position is not None:
            is_selected &= (table.position == position).to_numpy()
        tracks = pd.Index(table.track[is_selected])
        track_rows = pd.Index(run.tracks.track).get_indexer(tracks)
        values = [
            get_measurement(run, name).iloc[track_rows if name.startswith(TRACK_COLUMN_PREFIX) else is_selected]
            for name in columns
        ]
        return Population(tracks, values)

    def count_members(self, name: str) -> tuple[int, int]:
        """Count the tracks in a gate, and the tracks that it was applied to.

        Parameters
        ----------
        name
            Name of the gate.
        """
        return len(self.get_members(name)), self._population_sizes[name]

    def summarise_gates(self) -> pd.DataFrame:
        """Build a table with one row per gate: its counts, their fraction with a 95% Wilson interval, and its rule."""
        gates = list(self._gates.values())
        counts, totals = np.array([self.count_members(gate.name) for gate in gates], int).reshape(-1, 2).T
        fraction, low, high = compute_wilson_interval(counts, totals)
        return pd.DataFrame(
            {
                "gate": [gate.name for gate in gates],
                "parent": [gate.parent for gate in gates],
                "track_count": counts,
                "parent_track_count": totals,
                "fraction": fraction,
                "fraction_low": low,
                "fraction_high": high,
                "gate_rule": [self.describe_rule(gate.name) for gate in gates],
            }
        )

    def select_rows(self, name: str, kind: RowKind) -> pd.DataFrame:
        """Select the complete tracks of a gate, and append the columns gate and gate_rule.

        Parameters
        ----------
        name
            Name of the gate.
        kind
            "tracks" for one row per track, or "droplets" for one row per droplet and frame.
        """
        table = self._run.tracks if kind == "tracks" else self._run.droplets
        return table[table.track.isin(self.get_members(name))].assign(gate=name, gate_rule=self.describe_rule(name))

    def describe_rule(self, name: str) -> str:
        """State a gate's rule as text, after those of its ancestors.

        Parameters
        ----------
        name
            Name of the gate.
        """
        gate = self._get_gate(name)
        return gate.describe() if gate.parent is None else f"{self.describe_rule(gate.parent)}; {gate.describe()}"

    def _get_gate(self, name: str) -> Gate:
        if name not in self._gates:
            raise DropscopeError(f"There is no gate '{name}'. The gates are: {', '.join(self._gates) or 'none'}.")
        return self._gates[name]
