"""Other ways to link a table. Each returns it, sorted by frame, with `track` and perhaps `link_probability`."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import ot
import pandas as pd
import trackpy
from laptrack import LapTrack
from scipy.spatial import KDTree

from dropscope.link.objects import iterate_positions
from dropscope.link.paper import FrameObjects, PaperCost, get_frame_objects
from dropscope.link.settings import LinkSettings
from dropscope.tracks.matching import match_greedily

DIAMETER_PX = 40
Match = tuple[np.ndarray, np.ndarray]


def link_with_pot(table: pd.DataFrame) -> pd.DataFrame:
    """Link with the paper's cost and settings on POT's dense solver, with its default limit of 1,000 iterations."""
    settings = LinkSettings()

    def match(sources: FrameObjects, targets: FrameObjects) -> Match:
        cost = PaperCost(sources, targets, settings).compute_block(
            np.arange(len(sources.xy)), np.arange(len(targets.xy))
        )
        epsilon = settings.epsilon * cost.mean()
        rho = epsilon * settings.balance / (1 - settings.balance)
        plan = ot.unbalanced.sinkhorn_unbalanced(*map(ot.unif, cost.shape), cost, epsilon, rho)
        return plan.argmax(axis=1), plan.max(axis=1) / plan.max()

    return _link_frame_pairs(table, match)


def link_within_10_px(table: pd.DataFrame) -> pd.DataFrame:
    """Link each object to its nearest neighbour within 10 pixels."""

    def match(sources: FrameObjects, targets: FrameObjects) -> Match:
        distance, nearest = KDTree(targets.xy).query(sources.xy)
        return nearest, 1 - distance / 10

    return _link_frame_pairs(table, match)


def link_with_trackpy(table: pd.DataFrame) -> pd.DataFrame:
    """Link with trackpy's adaptive search."""
    trackpy.quiet()
    return trackpy.link(table, DIAMETER_PX, adaptive_stop=2, adaptive_step=0.9).rename(columns={"particle": "track"})


def link_with_laptrack(table: pd.DataFrame) -> pd.DataFrame:
    """Link with laptrack, without gap closing."""
    tracker = LapTrack(cutoff=(2 * DIAMETER_PX) ** 2, gap_closing_cutoff=False)
    return tracker.predict_dataframe(table, ["x", "y"])[0].rename(columns={"track_id": "track"})


def _link_frame_pairs(table: pd.DataFrame, match: Callable[..., Match]) -> pd.DataFrame:
    """Link consecutive frames. `match` gives each source's target and a score, which is negative for none."""
    ((rows, objects),) = iterate_positions(table)
    track = np.arange(len(rows))
    scores = np.full(len(rows), np.nan)
    for before, after in pairwise(objects.frames):
        partner, score = match(get_frame_objects(objects, before), get_frame_objects(objects, after))
        is_kept = match_greedily(np.arange(len(partner)), partner, score) & (score >= 0)
        track[after.start + partner[is_kept]] = track[before][is_kept]
        scores[after.start + partner[is_kept]] = score[is_kept]
    return table.iloc[rows].assign(track=track, link_probability=scores)
