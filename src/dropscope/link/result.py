"""From candidate links to tracks: select the links, and number their chains."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, IntArray
from dropscope.link.objects import Links
from dropscope.tracks.matching import match_greedily

MAX_LISTED_CANDIDATES = 4
MIN_LISTED_PROBABILITY = 0.001


@dataclass(frozen=True)
class LinkResult:
    """The tracks of a table, and the candidate links that they were selected from."""

    columns: pd.DataFrame
    """Aligned with the table: track, link_probability, and fused, which marks the first row of a fused droplet."""
    candidates: pd.DataFrame
    """The most probable predecessors of each row, by row number: row, previous_row, probability, chosen."""


def build_result(
    index: pd.Index, row_order: IntArray, links: Links, is_fused: BoolArray, min_probability: float
) -> LinkResult:
    """Select one-to-one links among the candidates, and number the tracks from 0.

    Parameters
    ----------
    index
        The table's index.
    row_order
        A permutation of the row numbers. Tracks are numbered in this order of their first rows.
    links
        The candidates, by row number.
    is_fused
        Marks the first row of each fused droplet.
    min_probability
        Less probable links are not selected.
    """
    is_chosen = match_greedily(links.source, links.target, links.probability) & (links.probability >= min_probability)
    chosen = links[is_chosen]
    probability = np.full(len(index), np.nan)
    probability[chosen.target] = chosen.probability
    track = _number_tracks(row_order, chosen)

    is_runner_up = (_rank_by_target(links) < MAX_LISTED_CANDIDATES) & (links.probability > MIN_LISTED_PROBABILITY)
    is_listed = is_chosen | is_runner_up
    listed = links[is_listed]
    candidates = {"row": listed.target, "previous_row": listed.source, "probability": listed.probability}
    return LinkResult(
        pd.DataFrame({"track": track, "link_probability": probability, "fused": is_fused}, index),
        pd.DataFrame(candidates | {"chosen": is_chosen[is_listed]}),
    )


def _number_tracks(row_order: IntArray, links: Links) -> IntArray:
    first_row = np.arange(len(row_order))
    first_row[links.target] = links.source
    while not np.array_equal(first_row, earlier_row := first_row[first_row]):  # Pointer jumping.
        first_row = earlier_row
    starts = row_order[first_row[row_order] == row_order]
    track = np.zeros(len(row_order), int)
    track[starts] = np.arange(len(starts))
    return track[first_row]


def _rank_by_target(links: Links) -> IntArray:
    """Rank each link among those with the same target, from 0 for the most probable."""
    order = np.argsort(links.target - links.probability / 2)  # By target, then by descending probability.
    rank = np.empty(len(links), int)
    rank[order] = np.arange(len(links)) - np.searchsorted(links.target[order], links.target[order])
    return rank
