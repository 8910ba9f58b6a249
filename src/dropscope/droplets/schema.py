"""The types with which pipeline stages and assays declare what they read and write."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import Literal

type TableName = Literal["droplets", "tracks"]

CHANNEL_PLACEHOLDER = "<channel>"


class Placement(IntEnum):
    """The blocks of a table's columns, from left to right. Within a block, columns follow their declaration."""

    KEY = auto()
    CELL_COUNT = auto()
    POPULATION = auto()
    RESULT = auto()
    FLAG = auto()
    INTENSITY = auto()
    DETAIL = auto()
    """All other columns, in the order in which they were computed."""


@dataclass(frozen=True)
class Column:
    """A column, or a template for one column per channel if `name` and `label` contain `<channel>`."""

    name: str
    label: str
    """A short title for menus and axes, without the unit."""
    unit: str
    """Empty for a dimensionless quantity."""
    description: str
    placement: Placement = Placement.DETAIL

    def expand(self, values: Sequence[str], placeholder: str = CHANNEL_PLACEHOLDER) -> list[Column]:
        """Expand a template into one column per value. A column without the placeholder is returned as it is.

        Parameters
        ----------
        values
            Usually the names of channels.
        placeholder
            The text that each value replaces.
        """
        if placeholder not in self.name:
            return [self]
        return [
            replace(self, name=self.name.replace(placeholder, value), label=self.label.replace(placeholder, value))
            for value in values
        ]


@dataclass(frozen=True)
class SummaryTable:
    """A small table that `Run.table` returns by name."""

    name: str
    description: str


@dataclass(frozen=True, kw_only=True)
class Declaration:
    """The inputs and outputs of one pipeline stage or assay."""

    group: str
    """The heading of its columns in menus and in the column reference."""
    droplet_inputs: tuple[str, ...] = ()
    """Names or templates of the per-droplet columns that it reads, besides its own."""
    track_inputs: tuple[str, ...] = ()
    """Names or templates of the per-track columns that it reads, besides its own."""
    droplet_columns: tuple[Column, ...] = ()
    track_columns: tuple[Column, ...] = ()
    summary_tables: tuple[SummaryTable, ...] = ()
    warning_codes: tuple[str, ...] = ()
    """The codes of its quality checks."""

    def get_columns(self, table: TableName) -> tuple[Column, ...]:
        """Get the output columns of one table.

        Parameters
        ----------
        table
            Name of the table.
        """
        return self.droplet_columns if table == "droplets" else self.track_columns


def expand_names(templates: Iterable[str], channels: Sequence[str]) -> set[str]:
    """Substitute each channel into column names that may contain `<channel>`.

    Parameters
    ----------
    templates
        Column names and templates.
    channels
        Names of the channels.
    """
    return {template.replace(CHANNEL_PLACEHOLDER, channel) for template in templates for channel in channels or [""]}
