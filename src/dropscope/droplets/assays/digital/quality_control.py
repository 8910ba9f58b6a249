"""Warnings about the calls and the concentration of a digital assay."""

import pandas as pd

from dropscope.core.text import format_list
from dropscope.droplets.assays.table import AssayTable

MAX_INTERMEDIATE_FRACTION = 0.2
"""Of the positives."""
MIN_INTERMEDIATE_COUNT = 5

STATUS_WARNINGS = {
    "negatives not visible": (
        "digital_negatives_not_visible",
        "there is no concentration, because negative droplets may be too faint to be found in this channel. Add a "
        "bright-field image or a reference dye, and name it with `brightfield`.",
    ),
    "unresolved": (
        "digital_unresolved",
        "there is no concentration, because the intensities form no distinct negative and positive populations.",
    ),
    "single population": (
        "digital_single_population",
        "the droplets form one population, which was taken to be negative. A sample in which every droplet is "
        "positive looks the same: compare the intensity with that of a control.",
    ),
    "all positive": (
        "digital_all_positive",
        "every droplet is as bright as the positives of the other images, so the concentration is only a lower bound. "
        "Dilute the sample.",
    ),
}
"""The code and the message for each `status` of an image, except "ok"."""


def check_end_points(table: AssayTable, channel: str, end_points: pd.DataFrame) -> None:
    """Add the warnings of one channel.

    Parameters
    ----------
    table
        The shared table.
    channel
        A digital channel.
    end_points
        Its rows of the `digital` summary table for each position's last frame.
    """

    def add_warning(mask: pd.Series, code: str, message: str) -> None:
        if positions := list(map(str, end_points.position[mask])):
            noun = "positions" if len(positions) > 1 else "position"
            scope = f" in {noun} {format_list(positions)}" if len(table.rows_by_position) > 1 else ""
            table.add_warning(code, f"{channel}{scope}: {message}", channel=channel, position_count=len(positions))

    for status, (code, message) in STATUS_WARNINGS.items():
        add_warning(end_points.status == status, code, message)
    limit = (MAX_INTERMEDIATE_FRACTION * end_points.positive).clip(lower=MIN_INTERMEDIATE_COUNT)
    add_warning(
        end_points.intermediate.gt(limit).fillna(False) & (end_points.status == "ok"),
        "digital_many_intermediates",
        f"over {MAX_INTERMEDIATE_FRACTION:.0%} of the positives are of intermediate intensity, so the concentration "
        "depends on the threshold. The reaction may be inhibited or incomplete.",
    )
    if end_points.mean_volume_pl.isna().all() and end_points.copies_per_droplet_low.notna().any():
        table.add_warning(
            "digital_without_volume",
            f"{channel}: the images state no pixel size, so the result is in copies per droplet only. For copies per "
            "microlitre, give `pixel_size_um` or `partition_volume_pl`.",
            channel=channel,
        )
