"""The result of each position, which is that of its last frame, and its wording."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dropscope.core.text import format_number
from dropscope.droplets.assays.digital.concentration import PL_PER_UL, compute_relative_volumes, estimate_concentration
from dropscope.droplets.assays.metrics import Estimate, Interval, Metric
from dropscope.droplets.store.run_directory import Run
from dropscope.tracks.validity import is_valid_droplet


def select_end_points(images: pd.DataFrame) -> pd.DataFrame:
    """Select the last frame of each channel and position.

    Parameters
    ----------
    images
        Rows of the `digital` summary table.
    """
    return images.drop_duplicates(["channel", "position"], keep="last")


def read_end_points(run: Run) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield each digital channel with its end points. Their `label` names the position or its image.

    Parameters
    ----------
    run
        A finished run.
    """
    if "digital" not in run.table_names:
        return
    summary = run.table("summary")
    labels = summary.get("position_name", summary.get("image", "position " + summary.position.astype(str)))
    end_points = select_end_points(run.table("digital")).merge(summary[["position"]].assign(label=labels))
    for channel, rows in end_points.groupby("channel", sort=False):
        yield str(channel), rows


def pool_end_points(run: Run, channel: str, end_points: pd.DataFrame) -> Metric:
    """Estimate one concentration from all positions that have one.

    Parameters
    ----------
    run
        A finished run.
    channel, end_points
        An item of `read_end_points`.
    """
    has_volume = end_points.mean_volume_pl.notna().all()
    quantified = end_points.dropna(subset="copies_per_droplet_low")
    droplets = run.droplets[is_valid_droplet(run.droplets)].merge(quantified[["position", "frame"]])
    droplets = droplets.dropna(subset=f"{channel}_positive").reindex(columns=["volume_pl", "radius"])
    copies = np.full(3, np.nan)
    if len(droplets):
        volumes = compute_relative_volumes(*droplets.to_numpy(float).T)
        copies = np.array(estimate_concentration(int(quantified.positive.sum()), volumes))
        if has_volume:
            copies *= PL_PER_UL / np.average(quantified.mean_volume_pl, weights=quantified.droplets)
    name, unit = get_concentration_unit(has_volume)
    interval = Interval(*copies.tolist())
    sample = f"{int(quantified.positive.sum()):,} of {len(droplets):,} droplets positive"
    return Estimate(
        table="digital", channel=channel, name=name, label="Concentration", unit=unit, interval=interval, sample=sample
    )


def get_concentration_unit(has_volume: bool) -> tuple[str, str]:
    """Get the name of the concentration's column, and its unit.

    Parameters
    ----------
    has_volume
        Whether the droplets' volume is known.
    """
    return ("copies_per_ul", "copies per µL") if has_volume else ("copies_per_droplet", "copies per droplet")


def format_concentration(end_point: pd.Series) -> str:
    """State a concentration with its interval: per microlitre if the volume is known, and otherwise per droplet.

    Parameters
    ----------
    end_point
        A row of the `digital` summary table.
    """
    name, unit = get_concentration_unit(pd.notna(end_point.mean_volume_pl))
    estimate, low, high = end_point[[name, f"{name}_low", f"{name}_high"]]
    if pd.isna(low):
        return f"no concentration ({end_point.status})"
    if pd.isna(estimate):
        return f"over {format_number(low)} {unit}"
    return f"{format_number(estimate)} {unit} (95% interval {format_number(low)} to {format_number(high)})"
