"""The data of the inspector panel: one droplet's track, link candidates and time series."""

from typing import Any

import numpy as np
import pandas as pd

from dropscope.droplets.store.corrections import ANY_ROW
from dropscope.imaging.outlines import decode_outlines, has_outline
from dropscope.review.snapshot import Snapshot
from dropscope.tracks.graph import NO_ROW
from dropscope.tracks.validity import get_flag

DETECTION_COLUMNS = ("position", "frame", "track", "x", "y", "radius")
FLAG_LABELS = {
    "added": "added by you",
    "excluded": "excluded",
    "giant": "giant",
    "satellite": "satellite",
    "bubble": "air bubble",
}
MAX_FILMSTRIP_STEPS = 12
"""In each direction from the selected droplet."""
BAND_QUANTILES = {"low": 0.05, "median": 0.5, "high": 0.95}


def describe_droplet(snapshot: Snapshot, row: int, proposed_row: int = NO_ROW) -> dict[str, Any]:
    """Describe a droplet, the remainder of its track and its candidate predecessors.

    Parameters
    ----------
    snapshot
        The current state of the run.
    row
        Row index of the droplet.
    proposed_row
        A further droplet to list as a candidate, as the second half of a swap needs.

    Returns
    -------
    dict
        The `Droplet` type of static/api.js.
    """
    droplet = snapshot.droplets.iloc[[row]]
    forward_rows = snapshot.graph.trace_forward(row)[:MAX_FILMSTRIP_STEPS]
    track_rows = snapshot.graph.trace_track(row)
    track = snapshot.droplets.loc[track_rows, ["frame", "x", "y", "radius"]].assign(id=snapshot.tables.ids[track_rows])
    track["rays"] = _list_rays(snapshot, track_rows)
    return {
        **_describe_detections(snapshot, [row])[0],
        "whole_track": track.to_dict("records"),
        "flags": [label for name, label in FLAG_LABELS.items() if get_flag(droplet, name)[0]],
        "is_cut": (ANY_ROW, row) in snapshot.corrections.verdicts,
        "forward_track": _describe_detections(snapshot, forward_rows),
        "candidates": _describe_candidates(snapshot, row, proposed_row),
    }


def compute_time_series(snapshot: Snapshot, row: int, column: str) -> dict[str, Any]:
    """Compute a measurement along a droplet's track, and its quantiles over all droplets of the same position.

    Parameters
    ----------
    snapshot
        The current state of the run.
    row
        Row index of the droplet.
    column
        Name of the measurement.

    Returns
    -------
    dict
        "track" with frame and value, and "population" with frame and the `BAND_QUANTILES`.
    """
    droplets = snapshot.droplets
    values = pd.Series(snapshot.get_values(column))
    track_rows = snapshot.graph.trace_track(row)
    values_by_frame = values[droplets.position == droplets.position.iat[row]].groupby(droplets.frame)
    quantiles = values_by_frame.quantile(np.array(list(BAND_QUANTILES.values()))).unstack()
    return {
        "track": {"frame": droplets.frame[track_rows], "value": values[track_rows]},
        "population": {"frame": quantiles.index} | {name: quantiles[level] for name, level in BAND_QUANTILES.items()},
    }


def _describe_detections(snapshot: Snapshot, rows: list[int]) -> list[dict[str, Any]]:
    """Describe each row and its accepted incoming link."""
    columns = {name: snapshot.droplets[name].to_numpy() for name in DETECTION_COLUMNS}
    descriptions = []
    for row, rays in zip(rows, _list_rays(snapshot, rows), strict=True):
        previous_row = snapshot.graph.previous_row[row]
        is_linked = previous_row != NO_ROW
        descriptions.append(
            {
                **{name: values[row] for name, values in columns.items()},
                "id": snapshot.tables.ids[row],
                "rays": rays,
                "cells": snapshot.cell_counts[row],
                "cells_corrected": row in snapshot.corrections.cells,
                "link_probability": snapshot.graph.probability[row] if is_linked else None,
                "verdict": snapshot.corrections.verdicts.get((previous_row, row)) if is_linked else None,
            }
        )
    return descriptions


def _list_rays(snapshot: Snapshot, rows: list[int]) -> list[list[float] | None]:
    """List each row's rays in pixels, with None for a circle."""
    droplets = snapshot.droplets.filter(["radius", "outline"]).iloc[rows]
    outlines = zip(decode_outlines(droplets).round(2).tolist(), has_outline(droplets), strict=True)
    return [rays if is_outlined else None for rays, is_outlined in outlines]


def _describe_candidates(snapshot: Snapshot, row: int, proposed_row: int) -> list[dict[str, Any]]:
    """List the best predecessor, the other candidates by probability, and then those that only a correction names."""
    graph = snapshot.graph
    candidates = snapshot.candidates[snapshot.candidates.row == row].sort_values("probability", ascending=False)
    probabilities = dict(zip(candidates.previous_row.tolist(), candidates.probability.tolist(), strict=True))
    verdicts = {earlier: verdict for (earlier, later), verdict in snapshot.corrections.verdicts.items() if later == row}
    best_row = int(graph.best_previous_row[row])
    descriptions = []
    for earlier in dict.fromkeys([best_row, *probabilities, *verdicts, proposed_row]):
        if earlier == NO_ROW or snapshot.is_removed[earlier]:
            continue
        backward_track = _describe_detections(snapshot, graph.trace_backward(earlier)[-MAX_FILMSTRIP_STEPS:])
        successor = graph.next_row[earlier]
        descriptions.append(
            {
                **backward_track[-1],
                "backward_track": backward_track,
                "probability": graph.probability[row] if earlier == best_row else probabilities.get(earlier),
                "verdict": verdicts.get(earlier),
                "is_accepted": graph.previous_row[row] == earlier,
                "other_successor_id": None if successor in (NO_ROW, row) else snapshot.tables.ids[successor],
            }
        )
    return descriptions
