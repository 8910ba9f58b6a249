"""The tables of an experiment. Each row of a sample starts with that sample's cells of the sheet."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

import pandas as pd

from dropscope.core.checksums import compute_file_digest
from dropscope.core.errors import DropscopeError
from dropscope.droplets.experiment.record import read_record, update_record
from dropscope.droplets.experiment.series import MetricSeries
from dropscope.droplets.store.run_directory import Run
from dropscope.io.tables.files import write_table


def join_sheet(sheet: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Put the sheet's columns before a table's. One whose name the table has too gets the prefix "sample_".

    Parameters
    ----------
    sheet
        From `read_sample_sheet`.
    rows
        Indexed by row of the sheet, with any number of rows for each.
    """
    descriptions = sheet.loc[rows.index].rename(columns={name: f"sample_{name}" for name in rows.columns})
    return pd.concat([descriptions.reset_index(drop=True), rows.reset_index(drop=True)], axis=1)


def select_cell_tracks(run: Run) -> pd.DataFrame:
    """Select the tracks that have a cell, or whose count is unknown although the droplet is whole.

    Parameters
    ----------
    run
        A finished run.
    """
    tracks = run.tracks
    has_cell = (tracks.cells > 0).fillna(~tracks.at_border)
    initial_counts = tracks.filter([f"{stain}_cells" for stain in run.manifest.stains.types])
    return tracks[has_cell | (initial_counts.sum(axis=1) > 0)]


def tabulate_metrics(all_series: Sequence[MetricSeries]) -> dict[str, pd.DataFrame]:
    """Build each assay's table, with one row per sample and channel, indexed by row of the sheet.

    Parameters
    ----------
    all_series
        The experiment's metrics.
    """
    tables: dict[str, dict[tuple[int, str], dict[str, float]]] = {}
    for series in all_series:
        for sample, metric in series.by_sample.items():
            tables.setdefault(metric.table, {}).setdefault((sample, metric.channel), {}).update(metric.to_columns())
    return {
        name: pd.DataFrame(
            [{"channel": channel, **cells} for (_, channel), cells in rows.items()], [sample for sample, _ in rows]
        ).sort_index(kind="stable")
        for name, rows in tables.items()
    }


def summarise_quality(run: Run) -> dict[str, object]:
    """Summarise the size and the quality of one sample.

    Parameters
    ----------
    run
        The sample's run.
    """
    summary = run.table("summary")
    total = summary.sum(numeric_only=True)
    return {
        "run": run.directory.name,
        "frames": summary.frames.max(),
        "droplets_per_frame": int(total.droplets_per_frame),
        "occupied_fraction": summary.share_with_cells.mean(),
        "followed_fraction": min(total.followed_throughout / max(total.droplets_per_frame, 1), 1),
        "expected_wrong_links": total.expected_wrong_links,
        "warning_codes": " ".join(warning.code for warning in run.warnings) or None,
    }


def write_tables(directory: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """Replace an experiment's CSV files. One that dropscope did not write, or that was edited since, is kept.

    Parameters
    ----------
    directory
        The locked directory.
    tables
        By the stem of the file's name.
    """
    digests = read_record(directory).digests
    try:
        for name in {*digests, *(f"{stem}.csv" for stem in tables)}:
            path = directory / name
            if path.parent != directory or not path.is_file():
                continue
            if compute_file_digest(path) != digests.get(name):
                path.rename(path.with_stem(f"{path.stem} edited {datetime.now():%Y-%m-%d %H.%M.%S}"))
            elif path.stem not in tables:
                path.unlink()
        for stem, table in tables.items():
            path = directory / f"{stem}.csv"
            write_table(table, path, overwrite=True)
            digests[path.name] = compute_file_digest(path)
    except OSError as error:
        raise DropscopeError(f"Cannot replace {path}: {error.strerror}. Close it and repeat the command.") from error
    finally:
        update_record(directory, digests=digests)
