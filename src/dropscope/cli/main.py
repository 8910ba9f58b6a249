"""The `dropscope` command."""

import atexit
import gc
import io
import sys
from importlib import import_module

import typer

from dropscope.cli.app import app
from dropscope.cli.interrupts import install_interrupt_handler
from dropscope.core.errors import DropscopeError
from dropscope.core.messages import format_with_options
from dropscope.core.progress import show_progress

GC_THRESHOLD = 100_000
"""Allocations between collections. With the default of 2,000, collecting takes a sixth of the imports' time."""

# In the order that `--help` lists their commands.
COMMAND_MODULES = (
    "run", "review", "files", "assays", "detect", "link", "cells", "sorting", "swimmers", "train", "simulate",
)  # fmt: skip

for module in COMMAND_MODULES:
    import_module(f"dropscope.cli.{module}")


def main() -> None:
    """Run the command line. Bad input ends in one message and exit status 1."""
    install_interrupt_handler()
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)  # The collections at exit would otherwise traverse every imported library.
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # Windows redirects in a legacy code page.
    try:
        with show_progress():
            # Explicit arguments also stop the parser from expanding quoted globs on Windows.
            app(_move_verbose_first(sys.argv[1:]))
    except (DropscopeError, OSError) as error:
        typer.secho(f"Error: {format_with_options(str(error))}", fg="red", err=True)
        sys.exit(1)
    except MemoryError:
        typer.secho("Error: this computer ran out of memory.", fg="red", err=True)
        sys.exit(1)


def _move_verbose_first(arguments: list[str]) -> list[str]:
    """Accept --verbose after the command too. The parser takes a group's options only before it."""
    return sorted(arguments, key=lambda argument: argument != "--verbose")
