"""The calls and the concentration of one channel, image by image."""

from dataclasses import astuple

import numpy as np
import pandas as pd

from dropscope.core.types import FloatArray, IntArray
from dropscope.droplets.assays.digital.concentration import (
    PL_PER_UL,
    Concentration,
    compute_relative_volumes,
    estimate_concentration,
)
from dropscope.droplets.assays.digital.populations import Populations, apply_reference, fit_populations
from dropscope.droplets.assays.digital.visibility import are_negatives_visible
from dropscope.droplets.assays.protocol import AssayInputs
from dropscope.droplets.assays.table import AssayTable

NOISE_QUANTILE = 0.05
"""Of the droplets' pixel SDs. That of a bright droplet is mostly its dome shape."""
UNKNOWN = Concentration(np.nan, np.nan, np.nan)
COLUMN_SUFFIXES = ("", "_low", "_high")
"""Of the fields of `Concentration`."""


def call_digital_channel(table: AssayTable, inputs: AssayInputs, channel: str) -> pd.DataFrame:
    """Store the calls of droplets and tracks.

    Parameters
    ----------
    table, inputs
        The shared table, and the run's channels and settings.
    channel
        A digital channel.

    Returns
    -------
    DataFrame
        The channel's rows of the `digital` summary table: one for each image with a valid droplet.
    """
    intensity = table.get_values(f"{channel}_median")
    offset = table.get_values(f"{channel}_offset", default=0)
    centres = np.column_stack([table.get_values("x"), table.get_values("y")])
    radius = table.get_values("radius")
    volume_pl = table.get_values("volume_pl")
    is_counted = table.is_valid & np.isfinite(intensity)
    rows_by_field = pd.Series(table.field_index).groupby(table.field_index).indices
    images = [(rows, rows[is_counted[rows]]) for rows in rows_by_field.values() if is_counted[rows].any()]
    fits = _fit_images(intensity, table.get_values(f"{channel}_sd", default=0), [counted for _, counted in images])

    positive, intermediate = np.full((2, len(intensity)), np.nan)
    records = []
    for (rows, counted), populations in zip(images, fits, strict=True):
        is_visible = channel != inputs.brightfield or are_negatives_visible(
            populations, centres[rows], float(np.median(offset[rows]))
        )
        if populations.is_bimodal or (is_visible and populations.is_resolved):
            measured = rows[np.isfinite(intensity[rows])]
            positive[measured] = intensity[measured] > populations.threshold
            intermediate[measured] = populations.find_intermediates(intensity[measured])
        positive_count = positive[counted].sum()
        status = _classify_image(populations, is_visible, positive_count, len(counted))
        is_quantified = status not in ("negatives not visible", "unresolved")
        volumes = compute_relative_volumes(volume_pl[counted], radius[counted])
        copies = estimate_concentration(int(positive_count), volumes) if is_quantified else UNKNOWN
        mean_volume_pl = inputs.settings.partition_volume_pl or volume_pl[counted].mean()
        record = {
            "channel": channel,
            "position": table.position[rows[0]],
            "frame": table.frame[rows[0]],
            "status": status,
            "droplets": len(counted),
            "positive": positive_count,
            "intermediate": intermediate[counted].sum(),
            "negative_level": populations.negative,
            "positive_level": populations.positive,
            "threshold": populations.threshold,
            "mean_volume_pl": mean_volume_pl,
        }
        for name, scale in [("copies_per_droplet", 1), ("copies_per_ul", PL_PER_UL / mean_volume_pl)]:
            record |= {name + suffix: scale * value for suffix, value in zip(COLUMN_SUFFIXES, copies, strict=True)}
        records.append(record)
    _store_calls(table, channel, positive, intermediate)
    return pd.DataFrame(records).astype({"positive": "Int64", "intermediate": "Int64"}) if records else pd.DataFrame()


def _fit_images(intensity: FloatArray, pixel_sd: FloatArray, samples: list[IntArray]) -> list[Populations]:
    """Fit each image alone, so that exposures may differ. One with a single population is compared with the others."""
    fits = [fit_populations(intensity[rows], float(np.quantile(pixel_sd[rows], NOISE_QUANTILE))) for rows in samples]
    bimodal = [astuple(fit) for fit in fits if fit.is_bimodal]
    if not bimodal:
        return fits
    reference = Populations(*np.median(bimodal, axis=0).tolist())
    return [apply_reference(fit, intensity[rows], reference) for fit, rows in zip(fits, samples, strict=True)]


def _classify_image(populations: Populations, is_visible: bool, positive_count: float, droplet_count: int) -> str:
    if not is_visible:
        return "negatives not visible"
    if not populations.is_resolved:
        return "unresolved"
    if positive_count == droplet_count:
        return "all positive"
    return "ok" if positive_count else "single population"


def _store_calls(table: AssayTable, channel: str, positive: FloatArray, intermediate: FloatArray) -> None:
    """Store the calls. A track whose first segment ends early and negative may still become positive, so has none."""
    last_rows = table.segments.last_rows[table.first_segments]
    is_final = (positive[last_rows] == 1) | table.select_last_frame(np.isfinite(positive))[last_rows]
    for name, values in [(f"{channel}_positive", positive), (f"{channel}_intermediate", intermediate)]:
        table.set_column(name, pd.array(values, "boolean"))
        table.set_track_column(name, pd.array(np.where(is_final, values[last_rows], np.nan), "boolean"))
