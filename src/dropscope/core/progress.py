"""Progress bars and log messages: silent in the library, shown by the command line."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.logging import RichHandler
from rich.progress import Progress

from dropscope.core.messages import format_with_options

logger = logging.getLogger(__name__)

_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def show_progress() -> Iterator[None]:
    """Draw progress bars on the terminal for everything that runs inside the block."""
    console = Console(stderr=True)
    token = _display.set(Progress(console=console, transient=True, disable=not console.is_interactive))
    try:
        yield
    finally:
        _display.reset(token)


@contextmanager
def show_log() -> Iterator[None]:
    """Print all of dropscope's log messages to standard error, above any progress bars, inside the block."""
    display = _display.get()
    console = Console(stderr=True) if display is None else display.console
    handler = RichHandler(console=console, show_path=False)
    package_logger = logging.getLogger("dropscope")
    previous_level = package_logger.level
    package_logger.addHandler(handler)
    package_logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(previous_level)


def announce(message: str) -> None:
    """Tell the user of a decision: the command line prints it, and the library logs it.

    Parameters
    ----------
    message
        Plain text, which may contain users' text.
    """
    display = _display.get()
    if display is None:
        logger.info("%s", message)
    else:
        display.console.print(message, markup=False, emoji=False, highlight=False, soft_wrap=True)


def announce_notes(notes: Iterable[str]) -> None:
    """Announce what a reader noted about a movie, for a function whose result has no warnings to carry it.

    Parameters
    ----------
    notes
        As in `Movie.notes`.
    """
    for note in notes:
        announce(f"Note: {format_with_options(note)}")


def log_progress(message: str) -> None:
    """Report a step of a long job: the command line prints it if it draws no bars, as when its output is redirected.

    Parameters
    ----------
    message
        Plain text.
    """
    display = _display.get()
    if display is not None and display.disable:
        announce(message)
    else:
        logger.info("%s", message)


def track_progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield items, and advance a progress bar if bars are shown.

    Parameters
    ----------
    items
        The units of work.
    description
        The bar's label. It is rich markup, so it must not contain users' text.
    total
        The number of items, if `items` has no length.
    """
    display = _display.get()
    if display is None:
        yield from items
        return
    task = display.add_task(description, total=total)
    display.start()
    try:
        yield from display.track(items, total=total, task_id=task)
    finally:
        display.remove_task(task)
        if not display.tasks:
            display.stop()
