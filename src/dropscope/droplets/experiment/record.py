"""batch.json: what a directory of several runs was made with, and which of its files dropscope wrote."""

from pathlib import Path

from pydantic import BaseModel, Field

from dropscope.core.files import atomic_output
from dropscope.core.versioning import Versioned, read_versioned
from dropscope.droplets.settings import RunSettings

FORMAT = 1
RECORD_NAME = "batch.json"


class DesignOptions(BaseModel):
    """The parts of an experiment's design that the user gave. The rest is inferred."""

    compare: tuple[str, ...] = ()
    replicate: str | None = None
    control: tuple[str, ...] = ()


class BatchRecord(Versioned):
    """The content of batch.json."""

    settings: RunSettings | None = None
    design: DesignOptions = DesignOptions()
    digests: dict[str, str | None] = Field(default_factory=dict)
    """Of each table as it was written, by file name, for detecting that the user has edited it."""


def read_record(directory: Path) -> BatchRecord:
    """Read a directory's record, which is empty if there is none.

    Parameters
    ----------
    directory
        Any path.
    """
    path = directory / RECORD_NAME
    return read_versioned(path, BatchRecord, FORMAT) if path.is_file() else BatchRecord(format=FORMAT)


def update_record(directory: Path, **changes: object) -> None:
    """Replace some fields of a directory's record, atomically.

    Parameters
    ----------
    directory
        A locked directory.
    **changes
        Fields of `BatchRecord`.
    """
    record = read_record(directory).model_copy(update=changes)
    with atomic_output(directory / RECORD_NAME, overwrite=True) as temporary:
        temporary.write_text(record.model_dump_json(indent=2) + "\n", encoding="utf-8")
