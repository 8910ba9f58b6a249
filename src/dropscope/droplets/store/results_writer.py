"""Replacement of a run's results as one transaction.

All files are first written to a staging directory, so the old results stay until the new ones are complete. They are
then moved into place, and moved back if that fails, as when Excel holds a file open on Windows.
"""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path

import pandas as pd

from dropscope.core.checksums import compute_file_digest
from dropscope.core.errors import DropscopeError
from dropscope.core.files import PARTIAL_PREFIX
from dropscope.core.priority import yield_to_urgent_work
from dropscope.droplets.store.run_directory import MANIFEST_NAME, Run, RunManifest, write_manifest, write_parquet
from dropscope.io.tables.files import write_table

TRACKS_NAME = "tracks.csv"


def write_results(
    directory: Path,
    manifest: RunManifest,
    tables: Mapping[str, pd.DataFrame],
    retired: Mapping[Path, Path | None] | None = None,
) -> Run:
    """Write the tables, the settings and the manifest. A tracks.csv that the user may have edited is kept.

    Parameters
    ----------
    directory
        The run directory, whose lock the caller holds.
    manifest
        Describes the new results. Its `tracks_digest` is that of the old tracks.csv, if dropscope wrote that.
    tables
        The results by name.
    retired
        Old files to move in the same transaction, each to a new path or, with None, to be deleted.
    """
    moves = dict(retired or {})
    tracks_path = directory / TRACKS_NAME
    if compute_file_digest(tracks_path) not in (manifest.tracks_digest, None):
        moves[tracks_path] = directory / f"tracks edited {datetime.now():%Y-%m-%d %H.%M.%S}.csv"
    with _create_staging_directory(directory) as staging:
        new = staging / "new"
        for name, table in tables.items():
            yield_to_urgent_work()
            write_parquet(table, (new if name == "droplets" else new / "tables") / f"{name}.parquet")
        write_table(tables["summary"], new / "summary.csv")
        write_table(tables["tracks"], new / TRACKS_NAME)
        manifest.settings.save(new / "settings.toml")
        update = {"finished": True, "tracks_digest": compute_file_digest(new / TRACKS_NAME)}
        manifest = manifest.model_copy(update=update)
        write_manifest(new, manifest)
        # While files move, the manifest says that the run is unfinished, so that a kill cannot leave mixed results.
        write_manifest(staging, manifest.model_copy(update={"finished": False}))
        _commit(directory, staging, moves)
    return Run(directory, manifest)


@contextmanager
def _create_staging_directory(directory: Path) -> Iterator[Path]:
    staging = directory / f"{PARTIAL_PREFIX}results"
    shutil.rmtree(staging, ignore_errors=True)
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _commit(directory: Path, staging: Path, retired: dict[Path, Path | None]) -> None:
    new = staging / "new"
    names = [path.relative_to(new) for path in sorted(new.rglob("*")) if path.is_file() and path.name != MANIFEST_NAME]
    manifest_path = directory / MANIFEST_NAME
    outgoing: dict[Path, Path | None] = dict.fromkeys(directory / name for name in names)
    outgoing |= retired
    moves = [
        (manifest_path, staging / "old-manifest"),
        (staging / MANIFEST_NAME, manifest_path),
        *((path, target or staging / f"old-{index}") for index, (path, target) in enumerate(outgoing.items())),
        *((new / name, directory / name) for name in names),
        (new / MANIFEST_NAME, manifest_path),
    ]
    (directory / "tables").mkdir(exist_ok=True)
    with ExitStack() as rollback:
        for source, target in moves:
            if not source.exists():
                continue
            try:
                if source == manifest_path:
                    shutil.copyfile(source, target)  # run.json must exist at every moment.
                else:
                    source.replace(target)
            except OSError as error:
                raise DropscopeError(
                    f"Cannot replace {target if source.is_relative_to(staging) else source}: {error.strerror}. If "
                    "another program has it open, close it and repeat the command. The old results are unchanged."
                ) from error
            rollback.callback(target.replace, source)
        rollback.pop_all()
