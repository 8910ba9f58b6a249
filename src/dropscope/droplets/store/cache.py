"""The results of a run's stages, keyed by all of their inputs, so that a repeated run recomputes only what changed."""

import re
from functools import cache
from pathlib import Path

import pandas as pd
import pyarrow as pa

from dropscope.core.checksums import DIGEST_LENGTH, compute_digest
from dropscope.core.files import atomic_output
from dropscope.models.bundled import WEIGHTS_DIRECTORY

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_IMPORT_PATTERN = re.compile(r"from dropscope\.([\w.]+) import (\w*)")
_MODULE_BY_STAGE = {"links": "link.relink", "candidates": "link.relink", "presence": "droplets.presence"}
_SUFFIX = ".table"


class StageCache:
    """Tables under `cache/<stage>/` in a run directory. Each file is a digest, then an Arrow stream.

    Parameters
    ----------
    run_directory
        The run directory.
    """

    def __init__(self, run_directory: Path) -> None:
        self._directory = run_directory / "cache"
        self._used_paths: set[Path] = set()

    def get(self, stage: str, key: object) -> pd.DataFrame | None:
        """Read a cached table, or return None if it is absent or damaged.

        Parameters
        ----------
        stage
            Name of the stage.
        key
            All inputs of the stage, as an object with a stable repr.
        """
        try:
            content = memoryview(self._get_path(stage, key).read_bytes())
        except OSError:
            return None
        payload = content[DIGEST_LENGTH:]
        if content[:DIGEST_LENGTH] != compute_digest(payload).encode():
            return None
        return pa.ipc.open_stream(payload).read_pandas()

    def put(self, stage: str, key: object, table: pd.DataFrame) -> None:
        """Store a table.

        Parameters
        ----------
        stage, key
            As for `get`.
        table
            The stage's result.
        """
        arrow_table = pa.Table.from_pandas(table, preserve_index=False)
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, arrow_table.schema) as writer:
            writer.write_table(arrow_table)
        payload = stream.getvalue().to_pybytes()
        with atomic_output(self._get_path(stage, key), overwrite=True) as temporary:
            temporary.write_bytes(compute_digest(payload).encode() + payload)

    def delete_unused(self) -> None:
        """Delete the entries of other settings, inputs and versions from the stages that this object has used."""
        for stage_directory in {path.parent for path in self._used_paths}:
            for path in set(stage_directory.glob("[!.]*")) - self._used_paths:
                path.unlink()

    def _get_path(self, stage: str, key: object) -> Path:
        module = _MODULE_BY_STAGE.get(stage, "droplets.measure")
        path = self._directory / stage / f"{compute_digest(_compute_code_digest(module), key)}{_SUFFIX}"
        self._used_paths.add(path)
        return path


@cache
def _compute_code_digest(module: str) -> str:
    """Compute a digest of the bundled weights, and of a module's source with all that it imports."""
    sources: dict[str, str] = {}
    # The movie readers are imported by name at run time.
    pending = [module, *(f"io.movie.readers.{path.stem}" for path in _PACKAGE_DIRECTORY.glob("io/movie/readers/*.py"))]
    while pending:
        if (name := pending.pop()) not in sources:
            sources[name] = _read_source(name)
            for package, member in _IMPORT_PATTERN.findall(sources[name]):
                pending += [package, f"{package}.__init__", f"{package}.{member}"]
    return compute_digest(*(sources[name].encode() for name in sorted(sources)), _compute_weights_digest())


@cache
def _compute_weights_digest() -> str:
    return compute_digest(*(path.read_bytes() for path in sorted(WEIGHTS_DIRECTORY.iterdir())))


def _read_source(module: str) -> str:
    """Read a module's source. It is empty for a name that is not a module."""
    path = _PACKAGE_DIRECTORY / f"{module.replace('.', '/')}.py"
    return path.read_text(encoding="utf-8") if path.is_file() else ""
