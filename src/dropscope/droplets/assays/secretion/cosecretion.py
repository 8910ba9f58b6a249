"""Which proteins each track secretes, and in which order."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dropscope.droplets.assays.table import AssayTable

BEFORE_FIRST_FRAME = -1
"""The onset of a secretor that is positive from the start."""


def describe_cosecretion(table: AssayTable, channels: Sequence[str]) -> None:
    """Store `secretes` and `secretion_order`.

    Parameters
    ----------
    table
        The shared table, with the calls and onsets of each channel.
    channels
        The beadline channels.
    """
    onsets_by_track: dict[int, dict[str, int]] = {}
    for channel in channels:
        is_secretor = table.get_track_column(f"{channel}_secretor").to_numpy(bool, na_value=False)
        onset_frames = table.get_track_column(f"{channel}_onset_frame").to_numpy(int, na_value=BEFORE_FIRST_FRAME)
        for track in np.flatnonzero(is_secretor).tolist():
            onsets_by_track.setdefault(track, {})[channel] = int(onset_frames[track])

    all_tracks = range(len(table.tracks.first_rows))
    secretes = pd.Series({track: " + ".join(onsets) for track, onsets in onsets_by_track.items()}, dtype="str")
    order = pd.Series({track: _format_order(onsets) for track, onsets in onsets_by_track.items()}, dtype="str")
    order = order.reindex(all_tracks)
    table.set_track_column("secretes", secretes.reindex(all_tracks).array)
    table.set_track_column("secretion_order", order.array)


def _format_order(onsets: dict[str, int]) -> str:
    """Format onsets as "A > B" if A is earlier, "A = B" for one frame, and "A ? B" if both precede the movie."""
    groups = []
    for frame in sorted(set(onsets.values())):
        separator = " ? " if frame == BEFORE_FIRST_FRAME else " = "
        groups.append(separator.join(channel for channel, onset in onsets.items() if onset == frame))
    return " > ".join(groups)
