"""The state of a run's existing report.html. It imports little, since the review app uses it at start-up."""

from pathlib import Path

from dropscope.core.files import atomic_output

REPORT_FILE_NAME = "report.html"
OUTDATED_BANNER = (
    b'<p id="outdated" class="notice warning">This report is out of date: the run was changed after it was written. '
    b"Run 'dropscope report' to renew it.</p>"
)
JPEG_DATA_URL_PREFIX = b"data:image/jpeg;base64,/9j/"


def mark_report_outdated(directory: Path) -> None:
    """Put a warning at the top of the report, where it stays if the process ends before the report is rewritten.

    Parameters
    ----------
    directory
        The run directory.
    """
    content = _read_report(directory)
    if content and OUTDATED_BANNER not in content:
        with atomic_output(directory / REPORT_FILE_NAME, overwrite=True) as temporary:
            temporary.write_bytes(content.replace(b"<main>", b"<main>" + OUTDATED_BANNER, 1))


def is_report_outdated(directory: Path) -> bool:
    """Test whether the report has the warning of `mark_report_outdated`.

    Parameters
    ----------
    directory
        The run directory.
    """
    return OUTDATED_BANNER in _read_report(directory)


def has_report_images(directory: Path) -> bool:
    """Test whether the report shows images of the movie.

    Parameters
    ----------
    directory
        The run directory.
    """
    return JPEG_DATA_URL_PREFIX in _read_report(directory)


def _read_report(directory: Path) -> bytes:
    path = directory / REPORT_FILE_NAME
    return path.read_bytes() if path.exists() else b""
