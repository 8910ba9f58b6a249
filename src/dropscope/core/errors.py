"""The exception that reports bad input to the user."""

from collections.abc import Iterator
from contextlib import contextmanager

MAX_CAUSE_LENGTH = 200


class DropscopeError(Exception):
    """A problem that the user can correct.

    The message names the file or parameter, and the cause. Parameters stand in backticks, and the command line shows
    them as its options.
    """


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Convert a failed import of an optional dependency into installation advice.

    Parameters
    ----------
    extra
        Name of the extra that provides the dependency.
    purpose
        What needs it, as the subject of a sentence.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise DropscopeError(
            f"{purpose} needs the '{extra}' extra ({error.name} is not installed). "
            f'In the dropscope directory, run: pip install ".[{extra}]"'
        ) from error


def describe_error(error: Exception) -> str:
    """Describe why a file could not be read, as a clause for an error message.

    Parameters
    ----------
    error
        The reader's exception. dropscope's own readers raise a plain ValueError whose message is such a clause.
    """
    if type(error) is ValueError or isinstance(error, OSError | DropscopeError):
        return str(getattr(error, "strerror", None) or error).rstrip(".")
    details = f"{type(error).__name__}: {str(error)[:MAX_CAUSE_LENGTH]}"
    return f"it is damaged, cut short or of an unsupported kind ({details})"
