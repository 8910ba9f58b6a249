"""An experiment: the movies of a sample sheet, run alike, pooled and compared."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.core.warnings import QualityWarning
from dropscope.droplets.assays.metrics import Metric
from dropscope.droplets.assays.protocol import AssayInputs
from dropscope.droplets.assays.registry import select_assays
from dropscope.droplets.experiment.batch import SUMMARY_NAME, run_many
from dropscope.droplets.experiment.comparisons import compare_conditions
from dropscope.droplets.experiment.design import infer_design
from dropscope.droplets.experiment.dose_response import fit_dose_responses, tabulate_dose_response
from dropscope.droplets.experiment.record import RECORD_NAME, DesignOptions, read_record, update_record
from dropscope.droplets.experiment.report import MetricResults, write_experiment_report
from dropscope.droplets.experiment.series import group_metrics
from dropscope.droplets.experiment.tables import (
    join_sheet,
    select_cell_tracks,
    summarise_quality,
    tabulate_metrics,
    write_tables,
)
from dropscope.droplets.pipeline import build_manifest
from dropscope.droplets.settings import RunSettings
from dropscope.droplets.store.run_directory import Run, RunManifest, lock_run_directory, read_run
from dropscope.droplets.summary import describe_channels
from dropscope.io.movie.movie import open_movie
from dropscope.io.tables.files import TableSource
from dropscope.io.tables.samples import read_sample_sheet

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Experiment:
    """The results of a sample sheet."""

    directory: Path
    tables: dict[str, pd.DataFrame]
    """Each table that was written, by the stem of its file: `cells`, `quality`, `secretion`, `comparisons`, ..."""
    warnings: list[QualityWarning]
    """Those about the experiment as a whole. Each run has its own."""
    errors: list[str]
    """The cause for each movie that failed, and is therefore in no comparison."""
    description: list[str]
    """Sentences that state the design."""


def run_samples(
    samples: TableSource,
    output: PathLike,
    settings: RunSettings | None = None,
    *,
    compare: Sequence[str] | None = None,
    replicate: str | None = None,
    control: Sequence[str] | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    on_run: Callable[[Run], None] | None = None,
) -> Experiment:
    """Run the movies of a sample sheet, pool their cells, and compare their conditions in one report.

    The sheet, every movie and the settings are checked before the first movie is run. A repeated call recomputes only
    what changed, and keeps the `settings`, `compare`, `replicate` and `control` that it does not give.

    Parameters
    ----------
    samples
        A table or its file, with a column `movie` and any others, such as donor, condition or dose.
    output
        The directory that gets a run directory for each movie, the tables and report.html.
    settings, scheduler, overwrite, on_run
        As for `run_many`.
    compare
        The columns that define conditions. By default, those that vary and are neither replicates nor notes.
    replicate
        The column of independent replicates. By default, one with a name such as donor or replicate.
    control
        The values that other conditions are compared with. By default, one such as "untreated", or else the first.
    """
    directory = Path(output)
    sheet, paths = read_sample_sheet(samples)
    _check_directory(directory, overwrite)
    record = read_record(directory)
    given = {"compare": compare, "replicate": replicate, "control": control}
    kept = {} if overwrite else record.design.model_dump()
    options = DesignOptions.model_validate(kept | {name: value for name, value in given.items() if value is not None})
    design = infer_design(sheet, options.compare, options.replicate, options.control)
    settings = settings or (None if overwrite else record.settings) or RunSettings()
    warnings = [*design.warnings, *_check_channel_roles(_check_movies(paths, settings))]

    runs: dict[int, Run] = {}
    metrics: dict[int, list[Metric]] = {}
    cells: dict[int, pd.DataFrame] = {}
    batch = run_many(paths, directory, settings, scheduler=scheduler, overwrite=overwrite, on_run=on_run)
    outcomes = batch.drop_duplicates("movie").reset_index(drop=True)
    if outcomes.error.notna().all():
        raise DropscopeError(f"No movie could be run. {outcomes.error[0]}")
    logger.info("Pooling and comparing %d samples", len(outcomes))
    for sample in outcomes.index[outcomes.error.isna()]:
        run = read_run(directory / outcomes.run[sample])
        metrics[sample] = _collect_metrics(run)
        cells[sample] = select_cell_tracks(run)
        runs[sample] = Run(run.directory, run.manifest)  # Without its tables, which bounds memory.

    all_series = group_metrics(metrics, design)
    results = [MetricResults(item, compare_conditions(item), list(fit_dose_responses(item))) for item in all_series]
    quality = pd.DataFrame([summarise_quality(run) for run in runs.values()], list(runs))
    quality = quality.reindex(sheet.index).assign(error=outcomes.error).convert_dtypes()
    sample_tables = {"cells": pd.concat(cells).droplevel(1), **tabulate_metrics(all_series), "quality": quality}
    tables = {name: join_sheet(sheet, rows) for name, rows in sample_tables.items()} | _tabulate_statistics(results)
    errors = outcomes.error.dropna().tolist()
    with lock_run_directory(directory):
        update_record(directory, design=options)
        write_tables(directory, tables)
        write_experiment_report(directory, sheet, design, runs, quality, results, warnings)
    return Experiment(directory, tables, warnings, errors, list(design.describe()))


def _check_directory(directory: Path, overwrite: bool) -> None:
    has_files = any(not path.name.startswith(".") for path in directory.glob("*"))
    is_batch = (directory / RECORD_NAME).exists() or (directory / SUMMARY_NAME).exists()
    if has_files and not is_batch and not overwrite:
        raise DropscopeError(
            f"{directory} holds other files. Choose a new directory, or pass `overwrite=True` to write into it."
        )


def _check_movies(paths: Sequence[Path], settings: RunSettings) -> list[RunManifest]:
    """Open every movie and resolve its channels, and name all that fail at once."""
    manifests, errors = [], []
    for path in paths:
        try:
            with open_movie(path, pattern=settings.pattern, stills=settings.stills) as movie:
                manifests.append(build_manifest(movie, settings))
        except DropscopeError as error:
            errors.append(str(error))
    if errors:
        summary = f"{len(errors)} of the {len(paths)} movies cannot be run, so none was started."
        raise DropscopeError("\n".join([summary, *dict.fromkeys(errors)]))
    return manifests


def _check_channel_roles(manifests: Sequence[RunManifest]) -> list[QualityWarning]:
    descriptions = list(dict.fromkeys(map(describe_channels, manifests)))
    if len(descriptions) == 1:
        return []
    message = f"The movies differ in their channels, which can bias a comparison. {' Or: '.join(descriptions)}"
    return [QualityWarning(code="mixed_channels", message=message)]


def _collect_metrics(run: Run) -> list[Metric]:
    assays = [] if run.tracks.empty else select_assays(AssayInputs.from_manifest(run.manifest))
    return [metric for assay in assays for metric in assay.collect_metrics(run)]


def _tabulate_statistics(results: Sequence[MetricResults]) -> dict[str, pd.DataFrame]:
    rows = {
        "comparisons": [row for result in results for row in result.comparisons.to_dict("records")],
        "dose_response": [tabulate_dose_response(result.series, fit) for result in results for fit in result.fits],
    }
    return {name: pd.DataFrame(records) for name, records in rows.items() if records}
