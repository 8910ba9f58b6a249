"""Generate the API, settings, command and column references as Markdown."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import typer

import dropscope
from dropscope.cli.main import app
from dropscope.core.settings import Settings
from dropscope.droplets.columns import list_column_templates

SUBMODULE_FUNCTIONS = (
    "dropscope.droplets.appearance.embed",
    "dropscope.train.counter.train_counter",
    "dropscope.train.depth.train_depth",
    "dropscope.train.encoder.train_encoder",
    "dropscope.train.viability.train_viability",
)


def write_reference(directory: Path) -> None:
    """Write the four reference pages into `directory`."""
    directory.mkdir(exist_ok=True)
    pages = {
        "api": ["# Python API", *_format_api()],
        "settings": ["# Settings", *_format_settings()],
        "options": ["# Command-line options", *_format_command("dropscope", typer.main.get_command(app))],
        "columns": ["# Columns of a run", *_format_columns()],
    }
    for name, blocks in pages.items():
        (directory / f"{name}.md").write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def _is_settings_class(value: object) -> bool:
    return inspect.isclass(value) and issubclass(value, Settings)


def _format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def format_row(cells: Sequence[object]) -> str:
        texts = (" ".join(str(cell or "").split()).replace("|", r"\|") for cell in cells)
        return f"| {' | '.join(texts)} |"

    return "\n".join(map(format_row, [header, ["---"] * len(header), *rows]))


def _format_api() -> Iterator[str]:
    for name in sorted(dropscope.__all__, key=str.lower):
        value = getattr(dropscope, name)
        if inspect.isfunction(value):
            yield f"```{{eval-rst}}\n.. autofunction:: dropscope.{name}\n```"
        elif not _is_settings_class(value):
            yield f"```{{eval-rst}}\n.. autoclass:: dropscope.{name}\n   :members:\n```"
    for name in SUBMODULE_FUNCTIONS:
        yield f"```{{eval-rst}}\n.. autofunction:: {name}\n```"


def _list_fields(settings_class: type[Settings], prefix: str = "") -> Iterator[tuple[str, str, str | None]]:
    for name, field in settings_class.model_fields.items():
        if isinstance(field.default, Settings):
            yield from _list_fields(type(field.default), f"{prefix}{name}.")
        else:
            default = "required" if field.is_required() else f"`{field.get_default(call_default_factory=True)!r}`"
            yield f"`{prefix}{name}`", default, field.description


def _format_settings() -> Iterator[str]:
    for name in dropscope.__all__:
        value = getattr(dropscope, name)
        if _is_settings_class(value):
            yield f"## {name}"
            yield inspect.cleandoc(value.__doc__ or "")
            yield _format_table(["Field", "Default", "Meaning"], _list_fields(value))


def _format_command(name: str, command: Any) -> Iterator[str]:
    yield f"## {name}"
    yield inspect.cleandoc(command.help or "")
    rows = [(f"`{', '.join(parameter.opts)}`", parameter.help) for parameter in command.params]
    if rows:
        yield _format_table(["Parameter", "Meaning"], rows)
    for subcommand_name, subcommand in getattr(command, "commands", {}).items():
        yield from _format_command(f"{name} {subcommand_name}", subcommand)


def _format_columns() -> Iterator[str]:
    for (table, group), columns in groupby(list_column_templates(), lambda column: (column.table, column.group)):
        yield f"## {table}: {group}"
        rows = [(f"`{column.name}`", column.unit, column.description) for column in columns]
        yield _format_table(["Column", "Unit", "Meaning"], rows)
