"""Correction of the measured relocation for spillover and defocus, before any test."""

from collections.abc import Sequence
from typing import override

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from dropscope.core.types import FloatArray
from dropscope.droplets.assays.artefacts import ARTEFACTS, record_artefact
from dropscope.droplets.assays.protocol import Assay, AssayInputs
from dropscope.droplets.assays.secretion.curve import StandardCurve
from dropscope.droplets.assays.secretion.significance import MIN_BLANK_SD
from dropscope.droplets.assays.spillover.matrix import Fractions, to_fractions, unmix_channels
from dropscope.droplets.assays.table import AssayTable
from dropscope.droplets.schema import Column, Declaration, Placement

SPILLOVER_RELATIVE_SD = 0.1
"""Uncertainty of the subtracted signal, as the channels differ in focus and registration."""
MIN_PURITY = 0.2
"""A droplet with less of its own probe in the background has no relocation."""
LINE_SD_PER_AREA_FRACTION = 0.72
"""In radii: the SD of a Gaussian line, 1.3 radii long, whose core covers a given fraction of the inner disc. It
includes the width of the weights with which the line is averaged."""
BLUR_REGION_RADII = 12
SHARP_BLUR_RATIO = 1.1
SAMPLING_VARIANCE = 0.5
"""In square pixels: what pixelation, interpolation and a droplet's curvature add to the blur of its edge."""
MIN_LINE_VARIANCE = 1
MAX_DEFOCUS_GAIN = 2

DECLARATION = Declaration(
    group="Beadline",
    droplet_inputs=(
        "x",
        "y",
        "radius",
        "line_share",
        "<channel>_line_background",
        "<channel>_edge_blur_px",
        "<channel>_median_raw",
        "<channel>_offset",
    ),
    droplet_columns=(
        Column(
            "<channel>_relocation",
            "<channel> relocation",
            "",
            "Line over background intensity, both less the offset, corrected for spillover and defocus. "
            "Empty without a line or probe, or if the border cuts the inner disc.",
            Placement.RESULT,
        ),
        Column("<channel>_relocation_raw", "<channel> raw relocation", "", "The relocation before those corrections."),
        Column(
            "<channel>_unmixing_error", "<channel> unmixing error", "", "Error that unmixing adds to the relocation."
        ),
    ),
    summary_tables=(ARTEFACTS,),
)


class RelocationAssay(Assay):
    """Replaces each measured relocation by a corrected one."""

    declaration = DECLARATION

    @override
    def get_channels(self, inputs: AssayInputs) -> Sequence[str]:
        return inputs.readout.relocation_channels

    @override
    def prepare(self, table: AssayTable, inputs: AssayInputs) -> None:
        channels = inputs.readout.relocation_channels
        _unmix_relocations(table, inputs.channels, channels, to_fractions(table.get_summary("spillover")))
        reference_blurs_px = {curve.channel: curve.edge_blur_px for curve in inputs.settings.curves}
        for channel in channels:
            gain = _compute_defocus_gain(table, channel, reference_blurs_px.get(channel))
            record_artefact(table, "defocus", channel, 100 * pd.Series(1 - 1 / gain).abs().quantile(0.95))
            relocation = table.get_values(f"{channel}_relocation")
            excess = (relocation - 1) * np.nan_to_num(gain, nan=1)
            table.set_column(f"{channel}_relocation", (1 + excess).astype(_get_dtype(table, channel)))


def get_line_signals(table: AssayTable, channel: str) -> tuple[FloatArray, FloatArray]:
    """Get a channel's relocation as measured, and the solution's intensity above the offset, each of shape (n,).

    Parameters
    ----------
    table
        The shared table.
    channel
        Any channel. Where the background at the line was not measured, the droplet's median stands for it.
    """
    raw_name = f"{channel}_relocation_raw"
    relocation = table.get_values(raw_name if table.has_column(raw_name) else f"{channel}_relocation")
    median = table.get_values(f"{channel}_median_raw") - table.get_values(f"{channel}_offset", default=0)
    background = table.get_values(f"{channel}_line_background")
    return relocation, np.where(np.isnan(background), median, background)


def _get_dtype(table: AssayTable, channel: str) -> DTypeLike:
    return np.asarray(table.get_column(f"{channel}_relocation")).dtype


def _unmix_relocations(
    table: AssayTable, channels: Sequence[str], beadline: Sequence[str], fractions: Fractions
) -> None:
    """Unmix the line's excess and the background separately, and store their ratio and the error that it adds.

    Parameters
    ----------
    table
        The shared table.
    channels
        All channels. A barcode dye has no line, but adds to the background.
    beadline
        The channels with a relocation.
    fractions
        The run's spillover.
    """
    signals = {channel: get_line_signals(table, channel) for channel in channels}
    backgrounds = {channel: background for channel, (_, background) in signals.items()}
    excesses = {channel: (signals[channel][0] - 1) * backgrounds[channel] for channel in beadline}
    unmixed_backgrounds = unmix_channels(backgrounds, fractions)
    unmixed_excesses = unmix_channels(excesses, fractions)
    for channel in beadline:
        raw = relocation = signals[channel][0]
        error = np.zeros(len(raw))
        if sources := [source for source, row in fractions.items() if channel in row]:
            background = unmixed_backgrounds[channel]
            relocation = 1 + unmixed_excesses[channel] / background
            error = SPILLOVER_RELATIVE_SD * np.abs(excesses[channel] - unmixed_excesses[channel]) / background
            # The spillover of a line that was not measured is unknown, unless the droplet lacks that probe.
            for source in set(sources) & set(beadline):
                has_probe = fractions[source][channel] * unmixed_backgrounds[source] > MIN_BLANK_SD * background
                relocation[np.isnan(excesses[source]) & has_probe] = np.nan
            relocation[~(background > MIN_PURITY * backgrounds[channel])] = np.nan
        table.set_column(f"{channel}_relocation_raw", raw.astype(_get_dtype(table, channel)))
        table.set_column(f"{channel}_relocation", relocation.astype(_get_dtype(table, channel)))
        table.set_column(f"{channel}_unmixing_error", error.astype(np.float32))


def unmix_curve(
    table: AssayTable, curve: StandardCurve, channels: Sequence[str], fractions: Fractions
) -> StandardCurve:
    """Rescale a curve to unmixed relocations. Other dyes in the standards raised the background that it is relative to.

    Parameters
    ----------
    table
        The shared table. Its droplets stand for the standards if the curve does not record their backgrounds.
    curve
        As fitted.
    channels
        All channels.
    fractions
        The run's spillover.
    """
    if not any(curve.channel in row for row in fractions.values()):
        return curve
    levels = curve.backgrounds
    if curve.channel not in levels:
        levels = {name: pd.Series(get_line_signals(table, name)[1]).median() for name in channels}
    unmixed = unmix_channels({name: np.array([level]) for name, level in levels.items()}, fractions)
    gain = float(levels[curve.channel] / unmixed[curve.channel][0])
    if not 1 <= gain <= 1 / MIN_PURITY:
        return curve
    changes = {"blank": 1 + gain * (curve.blank - 1), "span": gain * curve.span, "blank_sd": gain * curve.blank_sd}
    return curve.model_copy(update=changes)


def _compute_defocus_gain(table: AssayTable, channel: str, reference_blur_px: float | None) -> FloatArray:
    """Compute the factor that restores what a line loses to blur, which is measured on the droplets' edges.

    Parameters
    ----------
    table
        The shared table.
    channel
        A beadline channel.
    reference_blur_px
        The edge blur of the standards. By default that of the sharpest frame.

    Returns
    -------
    FloatArray
        The gain of each row, shape (n,). NaN where the blur is unknown.
    """
    blur_px = pd.Series(_to_optical_blur(table.get_values(f"{channel}_edge_blur_px"))).where(table.is_valid)
    if not blur_px.count():
        return blur_px.to_numpy()
    radius = table.get_values("radius")
    region_px = BLUR_REGION_RADII * np.median(radius)
    regions = [table.field_index, table.get_values("x") // region_px, table.get_values("y") // region_px]
    frame_blur_px = blur_px.groupby(table.field_index).median()
    local_blur_px = blur_px.groupby(regions).transform("median").to_numpy()
    local_blur_px = np.where(np.isnan(local_blur_px), frame_blur_px.to_numpy()[table.field_index], local_blur_px)

    # Blur costs a narrow line more. A line that only appears wider may be blurred in bright-field, so only narrowing
    # counts, relative to the first sharp frame.
    min_blur_px = frame_blur_px.min()
    first_sharp_field = (frame_blur_px <= SHARP_BLUR_RATIO * min_blur_px).idxmax()
    line_sd_px = pd.Series(LINE_SD_PER_AREA_FRACTION * table.get_values("line_share") * radius)
    frame_sd_px = line_sd_px.where(line_sd_px > 0).groupby(table.field_index).median()
    variances = (frame_sd_px.clip(upper=frame_sd_px[first_sharp_field]) ** 2 - min_blur_px**2).clip(MIN_LINE_VARIANCE)
    attenuation = np.sqrt(1 + local_blur_px**2 / variances.to_numpy()[table.field_index])
    reference = min_blur_px if reference_blur_px is None else _to_optical_blur(np.array(reference_blur_px))
    gain = attenuation / np.sqrt(1 + reference**2 / variances[first_sharp_field])
    return np.asarray(gain.clip(1 / MAX_DEFOCUS_GAIN, MAX_DEFOCUS_GAIN))


def _to_optical_blur(edge_blur_px: FloatArray) -> FloatArray:
    return np.sqrt((edge_blur_px**2 - SAMPLING_VARIANCE).clip(0))
