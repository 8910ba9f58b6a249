"""Intensities corrected for offset, spillover and illumination, and their means per track. Bleaching is left in."""

import math
from collections.abc import Iterator
from typing import NamedTuple, override

import numpy as np
import pandas as pd

from dropscope.core.statistics import compute_robust_sd
from dropscope.core.types import FloatArray, IntArray
from dropscope.droplets.assays.artefacts import ARTEFACTS, record_artefact
from dropscope.droplets.assays.flat_field import MIN_DROPLET_COUNT, compute_level_residuals, fit_log_flat_field
from dropscope.droplets.assays.illumination import fit_optical_field
from dropscope.droplets.assays.protocol import Assay, AssayInputs
from dropscope.droplets.assays.spillover.matrix import to_fractions, unmix_channels
from dropscope.droplets.assays.table import AssayTable
from dropscope.droplets.schema import Column, Declaration, Placement

STATISTICS = ("mean", "median", "max", "sd", "mean_in_cells")
LINEAR_STATISTICS = ("mean", "median", "mean_in_cells")
"""The statistics that are unmixed."""
MAX_FIT_FRAMES = 3
MIN_SIGNAL_SD = 2.5
"""A droplet enters the flat-field fit if its median exceeds the typical pixel SD by this factor."""
MAX_RESIDUAL_SD = 3
MIN_RESIDUAL_SD = 0.03

DECLARATION = Declaration(
    group="Intensities",
    droplet_inputs=(
        *(f"<channel>_{statistic}_raw" for statistic in STATISTICS),
        "<channel>_offset",
        "<channel>_flat_field",
        "<channel>_saturated",
        "x",
        "y",
    ),
    droplet_columns=(
        Column(
            "<channel>_mean",
            "<channel> mean",
            "counts",
            "Raw mean less offset and spillover, over the flat-field factor. Empty if the frame is all zeros.",
            Placement.INTENSITY,
        ),
        Column("<channel>_median", "<channel> median", "counts", "Median, corrected like the mean."),
        Column("<channel>_max", "<channel> maximum", "counts", "Maximum, corrected for offset and flat field."),
        Column("<channel>_sd", "<channel> SD", "counts", "Raw standard deviation over the flat-field factor."),
        Column("<channel>_mean_in_cells", "<channel> mean in cells", "counts", "Corrected mean over stained cells."),
        Column("<channel>_light", "<channel> flat-field factor", "", "Relative illumination, about 1 per position."),
    ),
    track_columns=(
        Column("<channel>_mean", "<channel> mean", "counts", "Mean over the first segment.", Placement.INTENSITY),
        Column("<channel>_mean_raw", "<channel> raw mean", "counts", "Uncorrected mean over the first segment."),
        Column("<channel>_mean_in_cells", "<channel> mean in cells", "counts", "Mean over the first segment."),
        Column("<channel>_saturated", "<channel> saturated", "", "Some frame of the first segment is saturated."),
    ),
    summary_tables=(ARTEFACTS,),
)


class IntensityAssay(Assay):
    """Corrects the intensities of every channel."""

    declaration = DECLARATION

    @override
    def prepare(self, table: AssayTable, inputs: AssayInputs) -> None:
        if inputs.settings.flatten:
            flat_fields = _estimate_flat_fields(table, inputs)
        else:
            flat_fields = dict.fromkeys(inputs.channels, np.ones(len(table.frame)))
        _correct_channels(table, flat_fields)

    @override
    def summarise(self, table: AssayTable, inputs: AssayInputs) -> None:
        segments = table.segments
        for channel in inputs.channels:
            for name in (f"{channel}_mean", f"{channel}_mean_in_cells"):
                if table.has_column(name):
                    table.set_track_column(name, segments.mean(table.get_values(name))[table.first_segments])
            raw_mean = np.where(
                np.isnan(table.get_values(f"{channel}_mean")), np.nan, table.get_values(f"{channel}_mean_raw")
            )
            table.set_track_column(f"{channel}_mean_raw", segments.mean(raw_mean)[table.first_segments])
            is_saturated = segments.any(table.get_flag(f"{channel}_saturated"))
            table.set_track_column(f"{channel}_saturated", is_saturated[table.first_segments])


def _correct_channels(table: AssayTable, flat_fields: dict[str, FloatArray]) -> None:
    fractions = to_fractions(table.get_summary("spillover"))
    offsets = {channel: table.get_values(f"{channel}_offset", default=0) for channel in flat_fields}
    signals = {}
    for statistic in STATISTICS:
        values = {
            channel: table.get_values(f"{channel}_{statistic}_raw") - (0 if statistic == "sd" else offset)
            for channel, offset in offsets.items()
            if table.has_column(f"{channel}_{statistic}_raw")
        }
        signals[statistic] = (
            unmix_channels(values, fractions) if fractions and statistic in LINEAR_STATISTICS else values
        )
    for channel, flat_field in flat_fields.items():
        # Some acquisition programs fill a skipped channel's frames with zeros.
        nonzero_counts = np.bincount(table.field_index, table.get_values(f"{channel}_max_raw") != 0)
        is_skipped = (nonzero_counts == 0)[table.field_index]
        for statistic, values in signals.items():
            if channel in values:
                corrected = np.where(is_skipped, np.nan, values[channel] / flat_field)
                table.set_column(f"{channel}_{statistic}", corrected.astype(np.float32))
        table.set_column(f"{channel}_light", flat_field.astype(np.float32))


class _Samples(NamedTuple):
    """The bright droplets of a few frames of one position and channel."""

    position_rows: IntArray
    indices: IntArray
    """Into `position_rows`, shape (k,)."""
    log_signal: FloatArray
    """Less the mean of its frame, which removes bleaching, shape (k,)."""
    frame_count: int


def _estimate_flat_fields(table: AssayTable, inputs: AssayInputs) -> dict[str, FloatArray]:
    """Estimate each channel's flat-field factor at each row, or 1 where it is unknown.

    Bright-field, probes and barcodes are uniform by design, so all their smooth variation is illumination. Any other
    channel may vary for biological reasons, and is corrected only by what the optics explain. A channel with too few
    bright droplets, such as a cell stain, takes the mean of the other fluorescence channels.
    """
    row_count = len(table.frame)
    centres = np.column_stack([table.get_values("x"), table.get_values("y")])
    uniform_channels = {inputs.brightfield, *inputs.readout.beadline, *inputs.readout.barcode}
    fluorescence = [channel for channel in inputs.channels if channel != inputs.brightfield]
    log_fields = {channel: np.log(table.get_values(f"{channel}_flat_field")) for channel in inputs.channels}
    measured_channels = {channel for channel in inputs.channels if table.has_column(f"{channel}_flat_field")}

    def average_fluorescence_fields() -> FloatArray:
        fields = np.reshape([log_fields[channel] for channel in fluorescence], (len(fluorescence), row_count))
        return np.asarray(np.nansum(fields, axis=0) / np.isfinite(fields).sum(axis=0))

    for channel in inputs.channels:
        if channel in uniform_channels - measured_channels:
            for rows, indices, log_signal, frame_count in _sample_bright_droplets(table, channel):
                log_fields[channel][rows] = fit_log_flat_field(
                    log_signal, centres[rows[indices]], centres[rows], frame_count
                )
    reference = average_fluorescence_fields()
    brightfield = log_fields.get(inputs.brightfield or "", np.full(row_count, np.nan))
    for channel in (name for name in fluorescence if name not in uniform_channels):
        gradient = np.full(row_count, np.nan)
        for samples in _sample_bright_droplets(table, channel):
            rows, indices, log_signal, frame_count = samples
            total_field = fit_log_flat_field(log_signal, centres[rows[indices]], centres[rows], frame_count)
            if channel not in measured_channels:
                log_fields[channel][rows] = _fit_optics(samples, total_field, centres, reference, brightfield)
            gradient[rows] = total_field - log_fields[channel][rows] + log_fields[channel][rows].mean()
        if not np.isnan(gradient).all():
            record_artefact(table, "intensity gradient", channel, _measure_fold_range(table, gradient))

    fallback = average_fluorescence_fields()
    for channel in fluorescence:
        log_fields[channel] = np.where(np.isnan(log_fields[channel]), fallback, log_fields[channel])
        record_artefact(table, "uneven illumination", channel, _measure_fold_range(table, log_fields[channel]))
    return {channel: np.exp(np.nan_to_num(log_field)) for channel, log_field in log_fields.items()}


def _fit_optics(
    samples: _Samples, total_field: FloatArray, centres: FloatArray, reference: FloatArray, brightfield: FloatArray
) -> FloatArray:
    """Add to the uniform fluorescence channels' field, if there is one, the optical patterns that remain."""
    rows, indices, log_signal, frame_count = samples
    has_reference = bool(np.isfinite(reference[rows]).all())
    known_field = reference[rows] if has_reference else np.zeros(len(rows))
    residuals = compute_level_residuals(log_signal - total_field[indices])
    limit = MAX_RESIDUAL_SD * max(compute_robust_sd(residuals), MIN_RESIDUAL_SD)
    variation = (total_field - known_field)[indices] + residuals.clip(-limit, limit)
    transmitted = brightfield[rows] if np.isfinite(brightfield[rows]).all() else None
    return known_field + fit_optical_field(variation, centres[rows], indices, frame_count, transmitted, has_reference)


def _measure_fold_range(table: AssayTable, log_field: FloatArray) -> float:
    """Measure the ratio of a field's 99th to its 1st percentile, in the position where it is highest."""
    by_position = pd.Series(log_field).groupby(table.position)
    return float(np.exp((by_position.quantile(0.99) - by_position.quantile(0.01)).max()))


def _sample_bright_droplets(table: AssayTable, channel: str) -> Iterator[_Samples]:
    """Yield the samples of each position that has enough bright droplets."""
    signal = table.get_values(f"{channel}_median_raw") - table.get_values(f"{channel}_offset", default=0)
    noise = table.get_values(f"{channel}_sd_raw")
    for rows in table.rows_by_position:
        samples = rows[table.is_valid[rows] & (signal[rows] > 0)]
        if len(samples) == 0:
            continue
        samples = samples[signal[samples] > MIN_SIGNAL_SD * np.median(noise[samples])]
        sample_counts = np.bincount(table.frame[samples], minlength=1)
        frames = np.flatnonzero(sample_counts >= max(MIN_DROPLET_COUNT, sample_counts.max() / 2))
        if len(frames) == 0:
            continue
        frames = frames[:: math.ceil(len(frames) / MAX_FIT_FRAMES)]
        samples = samples[np.isin(table.frame[samples], frames)]
        sample_frames = table.frame[samples]
        log_signal = np.log(signal[samples])
        frame_means = np.bincount(sample_frames, log_signal) / np.bincount(sample_frames)
        yield _Samples(rows, np.searchsorted(rows, samples), log_signal - frame_means[sample_frames], len(frames))
