"""Background work that pauses between its steps while more urgent work runs. Threads have no portable priority."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_may_continue: ContextVar[threading.Event | None] = ContextVar("may_continue", default=None)


class Priority:
    """Joins one urgent thread and the background threads that give way to it."""

    def __init__(self) -> None:
        self._is_idle = threading.Event()
        self._is_idle.set()

    def enter_background(self) -> None:
        """Make `yield_to_urgent_work` effective in the calling thread."""
        _may_continue.set(self._is_idle)

    @contextmanager
    def pause_background(self) -> Iterator[None]:
        """Hold each background thread at its next call of `yield_to_urgent_work`, until the block ends."""
        self._is_idle.clear()
        try:
            yield
        finally:
            self._is_idle.set()


def yield_to_urgent_work() -> None:
    """In a background thread, wait until the urgent work is done. Elsewhere, return at once."""
    if event := _may_continue.get():
        event.wait()
