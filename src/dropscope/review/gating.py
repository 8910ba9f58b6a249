"""The data of the gating tab: the tree of gates with their counts, and the points of a plot."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field

from dropscope.core.errors import DropscopeError
from dropscope.droplets.gates.evaluation import GateEvaluator
from dropscope.droplets.gates.rules import Gate
from dropscope.droplets.store.run_directory import Run
from dropscope.review.snapshot import encode_values


class PlotRequest(BaseModel):
    """A request for the population of a gate that exists or is about to be drawn."""

    parent: str | None = None
    columns: list[str] = Field(min_length=1, max_length=2)
    frame: int
    position: int | None = None
    gate: str | None = None
    """The gate whose members are marked."""


class GateChange(BaseModel):
    """A change of one gate. Other tabs' changes of other gates are kept."""

    name: str | None
    """The gate to replace or delete, or None to add one."""
    gate: Gate | None
    """The new definition, or None to delete the gate and its descendants."""


def change_gates(gates: Sequence[Gate], change: GateChange) -> list[Gate]:
    """Add, replace, rename or delete a gate.

    Parameters
    ----------
    gates
        With each parent before its children.
    change
        The request.
    """
    if change.name is None:
        return [*gates, change.gate] if change.gate else list(gates)
    if change.name not in [gate.name for gate in gates]:
        raise DropscopeError(f"The gate '{change.name}' was deleted or renamed elsewhere. Reload this page.")
    if change.gate is None:
        deleted_names: set[str | None] = {change.name}
        for gate in gates:
            if gate.parent in deleted_names:
                deleted_names.add(gate.name)
        return [gate for gate in gates if gate.name not in deleted_names]
    renamed = [
        gate.model_copy(update={"parent": change.gate.name}) if gate.parent == change.name else gate for gate in gates
    ]
    return [change.gate if gate.name == change.name else gate for gate in renamed]


def describe_gates(run: Run, gates: Sequence[Gate]) -> list[dict[str, Any]]:
    """Describe each gate: its "gate" definition, and either its "count" and "total" or an "error".

    Parameters
    ----------
    run
        A finished run. After a change of settings it may lack a column that a gate reads.
    gates
        With each parent before its children.
    """
    evaluator = GateEvaluator(run, gates)
    descriptions: list[dict[str, Any]] = []
    for gate in gates:
        try:
            count, total = evaluator.count_members(gate.name)
            descriptions.append({"gate": gate, "count": count, "total": total})
        except DropscopeError as error:
            descriptions.append({"gate": gate, "error": str(error)})
    return descriptions


def build_plot_points(evaluator: GateEvaluator, request: PlotRequest) -> dict[str, Any]:
    """Build a plot's "values", one array per column, and mark which tracks are members of the gate in "is_member".

    Parameters
    ----------
    evaluator
        The run's gates.
    request
        The population and the columns.
    """
    population = evaluator.select_population(request.parent, request.columns, request.frame, request.position)
    members = [] if request.gate is None else evaluator.get_members(request.gate)
    return {"values": list(map(encode_values, population.values)), "is_member": population.tracks.isin(members)}
