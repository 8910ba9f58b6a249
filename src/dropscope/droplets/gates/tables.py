"""Applies gates to a run or to all runs of an experiment, by path."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd
from natsort import natsorted

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.droplets.gates.evaluation import GateEvaluator, RowKind
from dropscope.droplets.gates.rules import Gate, read_gates
from dropscope.droplets.opening import open_run
from dropscope.droplets.store.run_directory import MANIFEST_NAME

type GateSource = PathLike | Sequence[Gate] | None


def count_gates(source: PathLike, gates: GateSource = None) -> pd.DataFrame:
    """Count the tracks in each gate. Pending corrections are applied first.

    Parameters
    ----------
    source
        A run directory, or an experiment: a directory of runs.
    gates
        The gates, a file of gates, or the run that holds them. By default, each run's own.

    Returns
    -------
    pandas.DataFrame
        One row per gate and run: gate, parent, track_count, parent_track_count, fraction, its 95% interval
        fraction_low and fraction_high, and gate_rule. An experiment's table starts with the column run.
    """
    return _tabulate_runs(source, gates, GateEvaluator.summarise_gates)


def apply_gate(source: PathLike, name: str, gates: GateSource = None, *, kind: RowKind = "tracks") -> pd.DataFrame:
    """Select the tracks in one gate. Pending corrections are applied first.

    Parameters
    ----------
    source
        A run directory, or an experiment: a directory of runs.
    name
        Name of the gate.
    gates
        The gates, a file of gates, or the run that holds them. By default, each run's own.
    kind
        "tracks" for one row per track, or "droplets" for one row per droplet and frame.

    Returns
    -------
    pandas.DataFrame
        The selected rows, with the further columns gate and gate_rule. An experiment's table starts with run.
    """
    return _tabulate_runs(source, gates, lambda evaluator: evaluator.select_rows(name, kind))


def _tabulate_runs(
    source: PathLike, gates: GateSource, tabulate: Callable[[GateEvaluator], pd.DataFrame]
) -> pd.DataFrame:
    def tabulate_run(directory: Path) -> pd.DataFrame:
        rules = gates if isinstance(gates, Sequence) and not isinstance(gates, str) else read_gates(gates or directory)
        if not rules:
            raise DropscopeError(
                f"{gates or directory} has no gates. Draw some in 'dropscope view', or name others with `gates`."
            )
        return tabulate(GateEvaluator(open_run(directory), rules))

    source = Path(source)
    if (source / MANIFEST_NAME).is_file():
        return tabulate_run(source).reset_index(drop=True)
    directories = natsorted(path.parent for path in source.glob(f"*/{MANIFEST_NAME}"))
    if not directories:
        raise DropscopeError(f"{source} is neither a run nor a directory of runs: no {MANIFEST_NAME} was found.")
    tables = {directory.name: tabulate_run(directory) for directory in directories}
    return pd.concat(tables, names=["run", None]).reset_index("run").reset_index(drop=True)
