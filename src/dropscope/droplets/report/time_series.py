"""Time series of individual tracks, for the assays' charts."""

import pandas as pd

from dropscope.droplets.report.context import ReportContext

MAX_PLOTTED_FRAMES = 40


def sample_tracks(track_ids: pd.Series, max_count: int) -> pd.Series:
    """Draw a reproducible sample of tracks.

    Parameters
    ----------
    track_ids
        The candidates.
    max_count
        The largest size of the sample.
    """
    return track_ids.sample(min(max_count, len(track_ids)), random_state=0)


def pivot_time_series(
    context: ReportContext, column: str, track_ids: pd.Series, first_segment_only: bool = False
) -> pd.DataFrame:
    """Pivot `column` to one row per track and one column per sampled frame.

    Parameters
    ----------
    context
        The run to report.
    column
        A column of the droplets table.
    track_ids
        The tracks to include.
    first_segment_only
        Whether a row ends with its track's first segment.
    """
    droplets = context.droplets
    rows = droplets.loc[droplets.track.isin(track_ids), ["track", "stretch", "frame", column]]
    if first_segment_only:
        rows = rows[rows.stretch == rows.groupby("track").stretch.transform("first")]
    series = rows.pivot(index="track", columns="frame", values=column)
    return series.reindex(columns=context.sample_frames(MAX_PLOTTED_FRAMES)).astype(float).round(3)
