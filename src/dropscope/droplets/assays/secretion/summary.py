"""The secretion assay's columns of summary.csv, and its line for the terminal."""

from collections.abc import Iterator

import pandas as pd

from dropscope.droplets.store.run_directory import Run


def count_peak_secretors(secretion: pd.DataFrame) -> pd.DataFrame:
    """Count the secretors and the tested droplets in each position's frame with the most secretors.

    Parameters
    ----------
    secretion
        The summary table of that name.
    """
    columns = {}
    for channel, rows in secretion.groupby("channel", sort=False):
        peak = rows[rows.tested > 0].sort_values(["positive", "tested"]).groupby("position").last()
        columns[f"{channel}_secretors"] = peak.positive.astype("Int64")
        columns[f"{channel}_tested"] = peak.tested.astype("Int64")
    return pd.DataFrame(columns)


def describe_peak_secretors(run: Run, channel: str) -> Iterator[str]:
    """Yield the peak number of secretors among all droplets, for a run without a fraction of single cells.

    Parameters
    ----------
    run
        A finished run.
    channel
        A beadline channel.
    """
    summary = run.table("summary")
    if f"{channel}_tested" in summary and summary[f"{channel}_tested"].notna().any():
        secretor_count = summary[f"{channel}_secretors"].sum()
        tested_count = summary[f"{channel}_tested"].sum()
        yield f"{channel}: {secretor_count:,.0f} secretors at the peak, of {tested_count:,.0f} droplets tested."
