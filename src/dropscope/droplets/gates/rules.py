"""The definition of a gate, and the file gates.json."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, StringConstraints, model_validator

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike, atomic_output
from dropscope.core.types import BoolArray
from dropscope.core.versioning import Versioned, read_versioned
from dropscope.droplets.store.run_directory import MANIFEST_NAME

FILE_NAME = "gates.json"
FORMAT = 1
TRACK_COLUMN_PREFIX = "track: "
"""Marks a column of the tracks table. Any other name is a column of the droplets table."""
MAX_VERTEX_COUNT = 1000


class _Rule(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, extra="forbid")


class Limits(_Rule):
    """The accepted values of one column: a closed interval, or a list of categories. A missing value never passes."""

    min: float | None = None
    max: float | None = None
    categories: tuple[str, ...] | None = None
    """Names such as "Cy5 2". A Boolean column has "no" and "yes"."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise DropscopeError(f"A gate's lower limit, {self.min:g}, exceeds its upper limit, {self.max:g}.")
        return self

    def contains(self, values: pd.Series) -> BoolArray:
        """Test which values pass.

        Parameters
        ----------
        values
            Numeric or categorical, and named by their column.
        """
        is_categorical = values.dtype == "category"
        if is_categorical and self.categories is None and (self.min, self.max) != (None, None):
            names = ", ".join(values.cat.categories)
            raise DropscopeError(f"'{values.name}' is not a number. Gate it by its categories: {names}.")
        if self.categories is not None and not is_categorical:
            raise DropscopeError(f"'{values.name}' is a number. Gate it by min and max.")
        if self.categories is not None:
            return values.isin(self.categories).to_numpy()
        passes = values.notna()
        if self.min is not None:
            passes &= values >= self.min
        if self.max is not None:
            passes &= values <= self.max
        return passes.to_numpy(bool, na_value=False)

    def describe(self, column: str) -> str:
        """State the rule as text.

        Parameters
        ----------
        column
            Name of the column that it applies to.
        """
        if self.categories is not None:
            return f"{column} in ({', '.join(self.categories)})"
        bounds = [(">=", self.min), ("<=", self.max)]
        conditions = [f"{column} {operator} {limit:.12g}" for operator, limit in bounds if limit is not None]
        return " and ".join(conditions) or f"{column} has a value"


class Rectangle(_Rule):
    """Limits on each axis."""

    x: Limits = Limits()
    y: Limits = Limits()


class Polygon(_Rule):
    """A polygon on two numeric axes, filled by the even-odd rule."""

    vertices: Annotated[tuple[tuple[float, float], ...], Field(min_length=3, max_length=MAX_VERTEX_COUNT)]
    """(x, y), in the units of the columns."""
    log: tuple[bool, bool] = (False, False)
    """For x and y, whether the edges are straight on a logarithmic axis."""

    @model_validator(mode="after")
    def _check_positive(self) -> Self:
        if (np.array(self.vertices)[:, list(self.log)] <= 0).any():
            raise DropscopeError("A polygon's vertices must be above 0 on a logarithmic axis.")
        return self

    def contains(self, x: pd.Series, y: pd.Series) -> BoolArray:
        """Test which points are inside, by ray casting.

        Parameters
        ----------
        x, y
            The coordinates, named by their columns.
        """
        if x.dtype == "category" or y.dtype == "category":
            raise DropscopeError(f"A polygon needs two numeric columns, and '{x.name}' or '{y.name}' has categories.")
        points = np.column_stack([values.to_numpy(float, na_value=np.nan) for values in (x, y)])
        is_inside = np.zeros(len(points), bool)
        with np.errstate(divide="ignore", invalid="ignore"):
            points, vertices = (np.where(self.log, np.log10(array), array) for array in (points, self.vertices))
            for (x0, y0), (x1, y1) in zip(vertices, np.roll(vertices, 1, axis=0), strict=True):
                straddles_ray = (y0 > points[:, 1]) != (y1 > points[:, 1])
                is_inside ^= straddles_ray & (points[:, 0] < x0 + (points[:, 1] - y0) * (x1 - x0) / (y1 - y0))
        return is_inside


class Gate(_Rule):
    """A rule that selects the tracks of its parent gate that lie in any of its shapes."""

    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
    parent: str | None = None
    """The name of an earlier gate, or None for all tracks."""
    x: str
    """A column of the droplets table, or "track: " and a column of the tracks table."""
    y: str | None = None
    """A second column, or None for a gate on a histogram."""
    shapes: Annotated[tuple[Rectangle | Polygon, ...], Field(min_length=1)]
    frame: int = -1
    """The frame in which droplet columns are read. Negative values count from the end of each position."""
    position: NonNegativeInt | None = None
    """Restricts the gate to one position."""
    log: tuple[bool, bool] = (False, False)
    """Whether the app shows x and y on logarithmic axes. It does not affect the selection."""

    @model_validator(mode="after")
    def _check_axes(self) -> Self:
        if self.y is None and any(isinstance(shape, Polygon) or shape.y != Limits() for shape in self.shapes):
            raise DropscopeError(f"The gate '{self.name}' has a shape with y limits, but names no y column.")
        return self

    @property
    def columns(self) -> list[str]:
        """The one or two columns that it reads."""
        return [self.x] if self.y is None else [self.x, self.y]

    def contains(self, values: Sequence[pd.Series]) -> BoolArray:
        """Test which points lie in any of the shapes.

        Parameters
        ----------
        values
            One series for each of `columns`.
        """
        is_inside = np.zeros(len(values[0]), bool)
        for shape in self.shapes:
            if isinstance(shape, Polygon):
                is_inside |= shape.contains(*values)
            else:
                is_inside |= np.all(list(map(Limits.contains, (shape.x, shape.y), values, strict=False)), axis=0)
        return is_inside

    def describe(self) -> str:
        """State the rule as text, without that of its parent."""
        conditions = []
        for shape in self.shapes:
            if isinstance(shape, Polygon):
                axes = [f"{name} (log)" if log else name for name, log in zip(self.columns, shape.log, strict=True)]
                vertices = " ".join(f"({x:.12g}, {y:.12g})" for x, y in shape.vertices)
                conditions.append(f"({', '.join(axes)}) in polygon {vertices}")
            else:
                conditions.append(" and ".join(map(Limits.describe, (shape.x, shape.y), self.columns, strict=False)))
        text = conditions[0] if len(conditions) == 1 else " or ".join(f"[{condition}]" for condition in conditions)
        if reads_droplet_column(self.columns):
            text += ", in the last frame" if self.frame == -1 else f", in frame {self.frame}"
        return text if self.position is None else f"{text}, at position {self.position}"


class _GatesFile(Versioned):
    gates: list[Gate]

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        check_gate_tree(self.gates)
        return self


def reads_droplet_column(columns: Sequence[str]) -> bool:
    """Test whether any column has one value per frame, and not one per track.

    Parameters
    ----------
    columns
        Names as in `Gate.x`.
    """
    return not all(name.startswith(TRACK_COLUMN_PREFIX) for name in columns)


def check_gate_tree(gates: Sequence[Gate]) -> None:
    """Raise `DropscopeError` unless names are unique and each parent precedes its children.

    Parameters
    ----------
    gates
        The gates of one file.
    """
    names: set[str | None] = {None}
    for gate in gates:
        if gate.name in names:
            raise DropscopeError(f"Two gates are named '{gate.name}'.")
        if gate.parent not in names:
            raise DropscopeError(f"The gate '{gate.name}' has the parent '{gate.parent}', which does not precede it.")
        names.add(gate.name)


def read_gates(source: PathLike) -> list[Gate]:
    """Read gates, parents first.

    Parameters
    ----------
    source
        A JSON file, or a run directory, which may have no gates.
    """
    path = _get_gates_path(source)
    if path.is_file():
        return read_versioned(path, _GatesFile, FORMAT).gates
    if path == Path(source):
        raise DropscopeError(f"{source} is neither a file of gates nor a run directory.")
    return []


def write_gates(gates: Sequence[Gate], output: PathLike, *, overwrite: bool = False) -> None:
    """Save gates.

    Parameters
    ----------
    gates
        With each parent before its children.
    output
        A JSON file, or a run directory, whose app then shows the gates.
    overwrite
        Whether to replace existing gates.
    """
    content = _GatesFile(format=FORMAT, gates=list(gates)).model_dump_json(indent=1, exclude_defaults=True)
    with atomic_output(_get_gates_path(output), overwrite) as temporary:
        temporary.write_text(content + "\n", encoding="utf-8")


def _get_gates_path(source: PathLike) -> Path:
    path = Path(source)
    return path / FILE_NAME if (path / MANIFEST_NAME).is_file() else path
