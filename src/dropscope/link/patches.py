"""The parts of a position that must be linked again after a change, each with enough context for the linker.

A patch holds a few frames around the change. Where frames are large and their links are confident, it holds only the
tracks that pass near the change, so its size is independent of the movie's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.link.objects import CONFIDENT_PROBABILITY
from dropscope.link.result import LinkResult

MIN_CONTEXT_ROW_COUNT = 4000
"""A patch of whole frames is extended in time to this size, since the evidence models are fitted to its links."""
CONTEXT_NEIGHBOUR_COUNT = 800
OPEN_NEIGHBOUR_COUNT = 150
"""The links of this many nearest neighbours may change. The others keep them away from the patch's edge."""

_MIN_CONFIDENT_FRACTION = 0.8  # With fewer confident links, one correction can decide the flow of a whole frame.
_MARGIN_SPACINGS = 1.5
_MAX_MARGIN_GROWTH = 2  # The margin adds more rows than this factor if the flow has scattered the neighbours.


class Change(NamedTuple):
    """A corrected link, or an added or removed object."""

    pairs: range
    """The frame pairs that it touches. Pair i joins the frames with the indices i and i + 1."""
    rows: IntArray
    """The rows that it touches."""


@dataclass(frozen=True)
class Patch:
    """Rows that are linked again together."""

    rows: IntArray
    """In ascending order."""
    is_open: BoolArray
    """Whether the links of each of `rows` may change."""
    open_frames: IntArray
    """The later frame of each pair that is solved again, by its number."""
    changed_rows: IntArray


@dataclass(frozen=True)
class _Extent:
    """Changes, with the tracks of their patch and the open ones among those. None stands for all tracks."""

    changes: tuple[Change, ...]
    pairs: frozenset[int]
    tracks: frozenset[int] | None = None
    open_tracks: frozenset[int] | None = None

    def interacts_with(self, other: _Extent, max_gap: int) -> bool:
        distance = max(min(self.pairs) - max(other.pairs), min(other.pairs) - max(self.pairs))
        if distance > 2 * max_gap + 1:
            return False
        return self.open_tracks is None or other.open_tracks is None or bool(self.open_tracks & other.open_tracks)

    def merge(self, other: _Extent) -> _Extent:
        changes, pairs = self.changes + other.changes, self.pairs | other.pairs
        if self.tracks and self.open_tracks and other.tracks and other.open_tracks:
            return _Extent(changes, pairs, self.tracks | other.tracks, self.open_tracks | other.open_tracks)
        return _Extent(changes, pairs)


class PatchPlanner:
    """Divides the changes of one position into patches that do not interact.

    Parameters
    ----------
    table
        The position's objects, with the columns frame, x and y.
    links
        Its links before the changes.
    max_gap
        The most frames that a link may skip.

    Attributes
    ----------
    frame_index : IntArray
        The rank of each row's frame.
    """

    def __init__(self, table: pd.DataFrame, links: LinkResult, max_gap: int) -> None:
        self.frame_index, self._frames = pd.factorize(table.frame.to_numpy(), sort=True)
        self._rows_by_frame = list(table.groupby(self.frame_index).indices.values())
        self._xy = table[["x", "y"]].to_numpy(float)
        self._is_planar = "z" not in table
        self._track = links.columns.track.to_numpy()
        self._is_confident = links.columns.link_probability.to_numpy() > CONFIDENT_PROBABILITY
        self._candidates = links.candidates[["previous_row", "row"]].to_numpy().T
        self._max_gap = max_gap

    def plan_patches(self, changes: Sequence[Change]) -> list[Patch]:
        """Build the patches.

        Parameters
        ----------
        changes
            In any order.
        """
        pair_count = len(self._frames) - 1
        changes = [
            Change(pairs, rows)
            for (span, rows) in changes
            if len(rows) and (pairs := range(max(span.start, 0), min(span.stop, pair_count)))
        ]
        row_counts = np.zeros(max(pair_count, 0), int)
        for change in changes:
            row_counts[change.pairs] += len(change.rows)
        sizes = np.array(list(map(len, self._rows_by_frame)))
        is_sparse = (row_counts + 1) * CONTEXT_NEIGHBOUR_COUNT < np.minimum(sizes[:-1], sizes[1:])
        extents: list[_Extent] = []
        for change in sorted(changes, key=lambda change: (change.pairs.start, change.pairs.stop, *change.rows[:2])):
            extent = _Extent((change,), frozenset(change.pairs))
            if self._is_planar and is_sparse[change.pairs].all():
                extent = self._find_local_extent(change) or extent
            while neighbours := [other for other in extents if extent.interacts_with(other, self._max_gap)]:
                extents = [other for other in extents if not extent.interacts_with(other, self._max_gap)]
                extent = reduce(_Extent.merge, neighbours, extent)
            extents.append(extent)
        return list(map(self._build_patch, extents))

    def _get_window(self, first_pair: int, last_pair: int, margin: int) -> range:
        return range(max(first_pair - margin, 0), min(last_pair + 2 + margin, len(self._frames)))

    def _find_local_extent(self, change: Change) -> _Extent | None:
        """Select the tracks near a change, or return None if they are not confident or do not stay together."""
        track = self._track
        is_context = np.zeros(track.max() + 1, bool)
        is_open = is_context.copy()
        spacing = 0.0
        for row in change.rows:
            rows = self._rows_by_frame[self.frame_index[row]]
            distances = np.linalg.norm(self._xy[rows] - self._xy[row], axis=1)
            order = np.argsort(distances)[:CONTEXT_NEIGHBOUR_COUNT]
            is_context[track[rows[order]]] = True
            is_open[track[rows[order[:OPEN_NEIGHBOUR_COUNT]]]] = True
            spacing = max(spacing, distances[order[-1]] * np.sqrt(np.pi / len(order)))

        # A track that skips the changed frames is added if it lies among the selected ones in another frame.
        is_taken = np.zeros(len(is_context), bool)
        for index in set(self.frame_index[change.rows]):
            is_taken[track[self._rows_by_frame[index]]] = True
        added_tracks = [track[np.concatenate([change.rows, self._find_candidates(change.rows)])]]
        added_open_tracks = added_tracks.copy()
        for index in self._get_window(change.pairs[0], change.pairs[-1], self._max_gap):
            rows = self._rows_by_frame[index]
            members = rows[is_context[track[rows]]]
            nearby, nearest = self._find_nearby(rows, members, _MARGIN_SPACINGS * spacing)
            if index - 1 in change.pairs or index in change.pairs:
                is_confident = self._is_confident[nearby].sum() > _MIN_CONFIDENT_FRACTION * len(nearby)
                if len(nearby) >= _MAX_MARGIN_GROWTH * len(members) or not (is_confident or index == change.pairs[0]):
                    return None
            is_added = ~is_taken[track[nearby]]
            added_tracks.append(track[nearby[is_added]])
            added_open_tracks.append(track[nearby[is_added & is_open[track[nearest]]]])
        is_context[np.concatenate(added_tracks)] = True
        is_open[np.concatenate(added_open_tracks)] = True
        tracks, open_tracks = (frozenset(np.flatnonzero(mask).tolist()) for mask in (is_context, is_open))
        return _Extent((change,), frozenset(change.pairs), tracks, open_tracks)

    def _find_candidates(self, rows: IntArray) -> IntArray:
        source, target = self._candidates
        return np.concatenate([target[np.isin(source, rows)], source[np.isin(target, rows)]])

    def _find_nearby(self, rows: IntArray, members: IntArray, max_distance: float) -> tuple[IntArray, IntArray]:
        """Select the `rows` within `max_distance` of a member, and return them with their nearest members."""
        if not len(members):
            return members, members
        points: FloatArray = self._xy[members]
        offsets = np.abs(self._xy[rows] - (points.min(axis=0) + points.max(axis=0)) / 2)
        rows = rows[(offsets < np.ptp(points, axis=0) / 2 + max_distance).all(axis=1)]
        distances, nearest = KDTree(points).query(self._xy[rows], distance_upper_bound=max_distance)
        return rows[distances < np.inf], members[nearest[distances < np.inf]]

    def _build_patch(self, extent: _Extent) -> Patch:
        pairs = np.array(sorted(extent.pairs))
        window = self._get_window(pairs[0], pairs[-1], self._max_gap)
        if extent.tracks is None:
            frame_size = np.mean([len(self._rows_by_frame[index]) for index in window])
            missing_frame_count = max(int(MIN_CONTEXT_ROW_COUNT / frame_size) - len(window), 0)
            window = self._get_window(pairs[0], pairs[-1], self._max_gap + missing_frame_count)
        rows = np.sort(np.concatenate([self._rows_by_frame[index] for index in window]))
        is_open = np.ones(len(rows), bool)
        if extent.tracks and extent.open_tracks:
            rows = rows[np.isin(self._track[rows], list(extent.tracks))]
            is_open = np.isin(self._track[rows], list(extent.open_tracks))
        changed_rows = np.unique(np.concatenate([change.rows for change in extent.changes]))
        return Patch(rows, is_open, self._frames[pairs + 1], changed_rows)
