"""Atomic outputs, which appear complete or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dropscope.core.errors import DropscopeError

PathLike = str | os.PathLike[str]

PARTIAL_PREFIX = ".partial-"


def check_output_available(path: PathLike, overwrite: bool) -> Path:
    """Refuse an output path that exists. Call it before long work, so that the refusal is immediate.

    Parameters
    ----------
    path
        The intended output.
    overwrite
        Whether an existing output may be replaced.
    """
    path = Path(path)
    if path.exists() and not overwrite:
        raise DropscopeError(f"{path} already exists. Choose another name, or pass `overwrite=True` to replace it.")
    return path


@contextmanager
def atomic_output(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path of the same name, and move what is written there to `path` if the block succeeds.

    Parameters
    ----------
    path
        The final path of the file or directory.
    overwrite
        Whether an existing output may be replaced.
    """
    path = check_output_available(path, overwrite)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_directory = path.parent / f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}"
        temporary_directory.mkdir()  # On Windows, files from mkdtemp would stay readable by their owner only.
        try:
            temporary = temporary_directory / path.name
            yield temporary
            if temporary.is_dir() and path.is_dir():
                path.rename(temporary_directory / f"{path.name}.replaced")
            temporary.replace(path)
        finally:
            shutil.rmtree(temporary_directory, ignore_errors=True)
    except OSError as error:
        raise DropscopeError(f"Cannot write {path}: {error.strerror or error}") from error
