"""Selection of tracks and links by a user's conditions."""

import numpy as np
import pandas as pd
from pydantic import Field

from dropscope.core.settings import Settings
from dropscope.tracks.rows import find_previous_rows


class TrackFilter(Settings):
    """Conditions that a whole track must meet. Lengths are in the unit of x and y."""

    min_probability: float | None = Field(default=None, ge=0, le=1)
    """Every link has at least this probability."""
    min_length: int = Field(default=1, ge=1)
    """The object is detected in at least this many frames."""
    min_border_distance: float = Field(default=0, ge=0)
    """It stays this far inside the rectangle that holds all objects of its position."""
    max_step: float | None = Field(default=None, ge=0)
    """It never moves further than this from one row to the next."""
    constant_cells: bool = False
    """Its cell count, where known, never changes."""

    @property
    def columns(self) -> list[str]:
        """The columns that the conditions require."""
        optional = {"link_probability": self.min_probability is not None, "cells": self.constant_cells}
        return ["frame", "x", "y", "track", *(name for name, is_required in optional.items() if is_required)]


def select_passing_rows(tracks: pd.DataFrame, conditions: TrackFilter) -> pd.Series:
    """Test whether each row's track meets all the conditions.

    Parameters
    ----------
    tracks
        A table with `conditions.columns`.
    conditions
        The conditions.
    """
    position = tracks["position"] if "position" in tracks else pd.Series(0, tracks.index)
    track = [position, tracks.track]
    xy = tracks[["x", "y"]]
    position_xy = xy.groupby(position)
    border_distance = np.minimum(xy - position_xy.transform("min"), position_xy.transform("max") - xy).min(axis=1)
    passes = (border_distance >= conditions.min_border_distance) & (
        xy.groupby(track).transform("size") >= conditions.min_length
    )
    if conditions.min_probability is not None:
        passes &= tracks.link_probability.fillna(1) >= conditions.min_probability
    if conditions.max_step is not None:
        previous_row = find_previous_rows(tracks)
        passes &= (previous_row < 0) | (np.linalg.norm(xy - xy.to_numpy()[previous_row], axis=1) <= conditions.max_step)
    if conditions.constant_cells:
        passes &= tracks.cells.groupby(track).transform("nunique") <= 1
    return passes.groupby(track, dropna=False).transform("all") & tracks.track.notna()


def split_at_weak_links(table: pd.DataFrame, min_probability: float) -> pd.DataFrame:
    """Start a new track at each improbable link, and renumber the tracks from 0.

    Parameters
    ----------
    table
        The rows of one position, sorted by frame, with track and link_probability.
    min_probability
        The lowest probability of a link that is kept.
    """
    starts_track = ~(table.link_probability >= min_probability) | ~table.track.duplicated()
    track = table.groupby([table.track, starts_track.groupby(table.track).cumsum()], sort=False).ngroup()
    return table.assign(track=track, link_probability=table.link_probability.mask(starts_track))
