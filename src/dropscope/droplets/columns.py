"""Descriptions of the columns of a run's droplets and tracks tables, for menus, exports and the column reference."""

from dataclasses import dataclass

from dropscope.droplets.assays.protocol import AssayInputs
from dropscope.droplets.assays.registry import ASSAYS, resolve_declarations
from dropscope.droplets.base_columns import BASE_DECLARATIONS, CLASS_PLACEHOLDER
from dropscope.droplets.schema import Column, TableName
from dropscope.droplets.store.run_directory import Run, RunManifest

TABLE_NAMES: tuple[TableName, ...] = ("droplets", "tracks")


@dataclass(frozen=True)
class ColumnDescription:
    """One column, or one template such as `<channel>_relocation`."""

    table: TableName
    name: str
    label: str
    """A short title for menus and axes, without the unit."""
    unit: str
    """Empty for a dimensionless quantity."""
    description: str
    group: str
    """The pipeline stage or assay that writes the column."""


def describe_columns(source: Run | RunManifest, table: TableName = "droplets") -> list[ColumnDescription]:
    """Describe the columns of one table of a run.

    Parameters
    ----------
    source
        For a run, the table's columns are described in their order. A manifest has no tables, so the result is every
        column that its channels and assays can produce, except a label-free model's `p_<class>`.
    table
        Name of the table.
    """
    manifest = source.manifest if isinstance(source, Run) else source
    stored_names = list(getattr(source, table)) if isinstance(source, Run) else None
    classes = [name.removeprefix("p_") for name in stored_names or () if name.startswith("p_")]
    descriptions = {
        column.name: _describe_column(column, table, declaration.group)
        for declaration, channels in resolve_declarations(AssayInputs.from_manifest(manifest))
        for template in declaration.get_columns(table)
        for class_template in template.expand(classes, CLASS_PLACEHOLDER)
        for column in class_template.expand(channels)
    }
    if stored_names is None:
        return list(descriptions.values())
    return [descriptions[name] for name in stored_names if name in descriptions]


def list_column_templates() -> list[ColumnDescription]:
    """List every column that a run can have, by table and group, with `<channel>` and `<class>` unexpanded."""
    declarations = [*BASE_DECLARATIONS, *(assay.declaration for assay in ASSAYS)]
    return [
        _describe_column(column, table, declaration.group)
        for table in TABLE_NAMES
        for declaration in declarations
        for column in declaration.get_columns(table)
    ]


def _describe_column(column: Column, table: TableName, group: str) -> ColumnDescription:
    return ColumnDescription(table, column.name, column.label, column.unit, column.description, group)
