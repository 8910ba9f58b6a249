"""Make Ctrl-C reliable. Python can lose a KeyboardInterrupt that is raised inside an import or a finaliser."""

import signal
import sys
import threading
import traceback
from types import FrameType
from typing import Any

INTERRUPTED_EXIT_STATUS = 130
RETRY_DELAY_S = 0.05


def install_interrupt_handler() -> None:
    """Postpone an interrupt until imports have finished, and repeat one that a finaliser discarded."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _handle_interrupt)
        sys.unraisablehook = _handle_unraisable


def _handle_interrupt(_signal_number: int, frame: FrameType | None) -> None:
    if any("importlib._bootstrap" in caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame)):
        _repeat_interrupt()
    else:
        raise KeyboardInterrupt


def _handle_unraisable(unraisable: Any) -> None:
    if unraisable.exc_type is KeyboardInterrupt:
        _repeat_interrupt()
    else:
        sys.__unraisablehook__(unraisable)


def _repeat_interrupt() -> None:
    timer = threading.Timer(RETRY_DELAY_S, signal.raise_signal, [signal.SIGINT])
    timer.daemon = True
    timer.start()
