"""Chooses a run's spillover fractions: from the settings, or else from the standards, or else from the movie."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple, override

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.statistics import compute_robust_sd
from dropscope.core.types import BoolArray, FloatArray
from dropscope.droplets.assays.artefacts import ARTEFACTS, SECTION_TITLE, record_artefact
from dropscope.droplets.assays.protocol import Assay, AssayInputs
from dropscope.droplets.assays.relocation import get_line_signals
from dropscope.droplets.assays.secretion.significance import MIN_BLANK_SD, MIN_EMPTY_COUNT
from dropscope.droplets.assays.spillover.estimation import (
    MAX_RELATIVE_SPILLOVER,
    MIN_SOURCE_SNR,
    SIGNIFICANCE_SD,
    SpilloverEstimate,
    estimate_from_droplets,
)
from dropscope.droplets.assays.table import AssayTable
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.gallery import Gallery
from dropscope.droplets.schema import Declaration, SummaryTable
from dropscope.droplets.store.run_directory import Run
from dropscope.report.page import Section

MAX_RELATIVE_DISAGREEMENT = 0.2
"""A movie that differs by more from the standards was recorded with other exposures."""
MIN_DISAGREEMENT = 0.005

DECLARATION = Declaration(
    group="Spillover",
    droplet_inputs=(
        "cells",
        "<channel>_relocation",
        "<channel>_relocation_raw",
        "<channel>_relocation_error",
        "<channel>_line_background",
        "<channel>_median_raw",
        "<channel>_offset",
        "<channel>_saturated",
    ),
    summary_tables=(SummaryTable("spillover", "The fraction of each source channel that a target records."), ARTEFACTS),
    warning_codes=("spillover_disagrees", "spillover_unknown"),
)


class _LineSignal(NamedTuple):
    """One channel's beadlines, in camera counts. Arrays have shape (n,)."""

    excess: FloatArray
    """Above the frame's blank. NaN where unreliable."""
    noise: FloatArray
    background: float


class SpilloverAssay(Assay):
    """Stores the `spillover` summary table, which later assays use to unmix their measurements."""

    declaration = DECLARATION

    @override
    def get_channels(self, inputs: AssayInputs) -> Sequence[str]:
        return inputs.channels if inputs.readout.beadline or inputs.settings.spillover else ()

    @override
    def check_inputs(self, inputs: AssayInputs) -> None:
        for source, row in inputs.settings.spillover.items():
            if unknown := [name for name in (source, *row) if name not in inputs.channels]:
                raise DropscopeError(
                    f"`spillover` names the channel '{unknown[0]}', but {inputs.movie_name} has only "
                    f"{', '.join(inputs.channels)}."
                )

    @override
    def prepare(self, table: AssayTable, inputs: AssayInputs) -> None:
        beadline = inputs.readout.beadline
        signals = {name: _measure_line_signal(table, name) for name in beadline} if len(beadline) > 1 else {}
        standards = {curve.channel: curve.spillover for curve in inputs.settings.curves}
        rows = []
        for source, target in permutations([name for name in inputs.channels if name != inputs.brightfield], 2):
            fraction, origin = inputs.settings.spillover.get(source, {}).get(target), "settings"
            if fraction is None:
                # An antigen that binds the standards' antibody looks like spillover.
                fraction = None if target in inputs.readout.antigen else standards.get(source, {}).get(target)
                origin = "standards"
                if source in signals and target in signals:
                    fraction, origin = _reconcile_with_movie(table, signals, source, target, fraction)
            if fraction is not None:
                rows.append((source, target, fraction, origin))
                if fraction != 0 or (source in beadline and target in beadline):
                    record_artefact(table, "spillover", f"{source} into {target}", 100 * fraction)
        if rows:
            table.add_summary("spillover", pd.DataFrame(rows, columns=["source", "target", "fraction", "origin"]))

    @override
    def describe_methods(self, run: Run) -> Iterator[str]:
        if "spillover" in run.table_names and (run.table("spillover").fraction > 0).any():
            yield "Spectral spillover was removed by linear unmixing."

    @override
    def build_report_sections(self, context: ReportContext, gallery: Gallery | None) -> list[Section]:
        summary = context.read_table("spillover")
        if summary is None:
            return []
        labels = [
            f"{fraction:.1%} ({origin})" if fraction >= 0 else origin
            for fraction, origin in zip(summary.fraction, summary.origin, strict=True)
        ]
        matrix = summary.assign(label=labels).pivot(index="source", columns="target", values="label")
        order = context.manifest.movie.info["channels"]
        matrix = matrix.loc[[name for name in order if name in matrix.index], [n for n in order if n in matrix]]
        caption = (
            "The spillover matrix: the signal of each row's dye in each column's channel, relative to its own channel, "
            "and where that fraction came from. It was removed before any call. An empty cell was not measured."
        )
        return [Section(SECTION_TITLE, [caption, matrix.fillna("").rename_axis(index="From \\ into").reset_index()])]


def _measure_line_signal(table: AssayTable, channel: str) -> _LineSignal:
    relocation, background = get_line_signals(table, channel)
    relocation[~table.is_valid | table.get_flag(f"{channel}_saturated")] = np.nan
    is_measured = ~np.isnan(relocation)
    is_blank = is_measured & (table.tracks.max(table.get_values("cells", default=0))[table.tracks.ids] == 0)
    if is_blank.sum() < MIN_EMPTY_COUNT:
        return _LineSignal(np.full(len(relocation), np.nan), background, np.nan)
    blank = pd.Series(np.where(is_blank, relocation, np.nan)).groupby(table.frame).transform("median").to_numpy()
    typical_background = float(np.nanmedian(background[is_measured]))
    blank_sd = max(compute_robust_sd((relocation - blank)[is_blank]), MIN_BLANK_SD)
    noise = np.hypot(blank_sd, table.get_values(f"{channel}_relocation_error", default=0)) * background
    return _LineSignal((relocation - blank) * background, noise, typical_background)


def _estimate_from_movie(table: AssayTable, source: _LineSignal, target: _LineSignal) -> SpilloverEstimate | None:
    """Use one row of each segment, its brightest in the source, since its rows are not independent."""
    excess = np.where(np.isnan(target.excess), np.nan, source.excess)
    rows = np.flatnonzero((excess == table.segments.max(excess)[table.segments.ids]) & _is_bright(source))
    max_fraction = MAX_RELATIVE_SPILLOVER * target.background / source.background
    return estimate_from_droplets(target.excess[rows] / excess[rows], target.noise[rows] / excess[rows], max_fraction)


def _is_bright(signal: _LineSignal) -> BoolArray:
    return signal.excess > MIN_SOURCE_SNR * signal.noise


def _reconcile_with_movie(
    table: AssayTable, signals: dict[str, _LineSignal], source: str, target: str, standard: float | None
) -> tuple[float, str]:
    """Return the fraction between two beadline channels, which is NaN if unknown, and its origin."""
    estimate = _estimate_from_movie(table, signals[source], signals[target])
    if estimate is None:
        if standard is not None:
            return standard, "standards"
        if np.any(_is_bright(signals[source]) & (signals[target].excess > SIGNIFICANCE_SD * signals[target].noise)):
            table.add_warning(
                "spillover_unknown",
                f"Too few cells secrete {source} alone to tell its spillover into {target} from co-secretion, so a "
                f"{target} call of a {source} secretor may be false. Give a curve for {source}, or `spillover`.",
                source=source,
                target=target,
            )
        return np.nan, "unknown"
    if standard is None:
        return estimate.fraction, "movie"
    tolerance = SIGNIFICANCE_SD * estimate.error + max(MAX_RELATIVE_DISAGREEMENT * standard, MIN_DISAGREEMENT)
    if abs(estimate.fraction - standard) <= tolerance:
        return standard, "standards"
    table.add_note(
        "spillover_disagrees",
        f"The spillover of {source} into {target} is {estimate.fraction:.1%} in this movie, and was {standard:.1%} in "
        "the standards, perhaps with other exposures. The movie's is used.",
        source=source,
        target=target,
        movie_fraction=estimate.fraction,
        standards_fraction=standard,
    )
    return estimate.fraction, "movie"
