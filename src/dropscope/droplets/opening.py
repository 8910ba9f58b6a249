"""Opening a finished run. The analysis is slow to import, so that waits until a correction needs it."""

from contextlib import suppress

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.droplets.store.corrections import has_pending_corrections
from dropscope.droplets.store.run_directory import Run, read_run


def open_run(directory: PathLike) -> Run:
    """Open a run. Corrections that its tables do not reflect yet are applied first, and its report is renewed.

    Parameters
    ----------
    directory
        A run directory written by this or any earlier release.
    """
    run = read_run(directory)
    if not has_pending_corrections(run):
        return run
    from dropscope.droplets.report.page import write_report
    from dropscope.droplets.results import apply_corrections

    run = apply_corrections(directory)
    with suppress(DropscopeError):  # Without the movie, the previous report stays, marked as out of date.
        write_report(run)
    return run
