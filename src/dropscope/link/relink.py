"""Linking that starts from earlier links: after corrections, or when a movie has grown.

Only the patches around the changes are solved again. The result depends on the table, the earlier links and the
corrections alone, not on the order in which the corrections were made.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from dropscope.core.checksums import compute_digest
from dropscope.core.types import BoolArray, IntArray
from dropscope.link.adaptive.entry import link_adaptively
from dropscope.link.adaptive.frame import estimate_spacing
from dropscope.link.adaptive.small_steps.linker import SolvedPairs
from dropscope.link.objects import LinkConstraints, Links, Objects, iterate_positions
from dropscope.link.patches import MIN_CONTEXT_ROW_COUNT, Change, Patch, PatchPlanner
from dropscope.link.protocol import LinkerOutput
from dropscope.link.result import LinkResult, build_result
from dropscope.link.settings import LinkSettings
from dropscope.link.table import ANY_ROW, link_rows

type RowPairs = Sequence[tuple[int, int]]
type JobRunner = Callable[[Sequence[PatchJob]], Iterable[LinkResult]]

_INFLUENCE_RADIUS = 4  # Spacings around a corrected row.
_MAX_MINOR_CHANGE = 0.2


@dataclass(frozen=True)
class PatchJob:
    """All that the links of one patch depend on, with rows numbered within the patch."""

    table: pd.DataFrame
    settings: LinkSettings
    pinned: RowPairs
    forbidden: RowPairs
    old_links: Links
    open_frames: IntArray
    changed_rows: IntArray

    def compute_cache_key(self) -> str:
        """Compute a digest of the job."""
        row_hashes = pd.util.hash_pandas_object(self.table).to_numpy()
        arrays = (row_hashes, *vars(self.old_links).values(), self.open_frames, self.changed_rows)
        return compute_digest(*(array.tobytes() for array in arrays), self.settings, self.pinned, self.forbidden)

    def link(self) -> LinkResult:
        """Solve the open frame pairs, given the links of the others."""
        ((rows, objects),) = iterate_positions(self.table)
        index = np.argsort(rows)
        old_links = Links(index[self.old_links.source], index[self.old_links.target], self.old_links.probability)
        is_solved = ~np.isin(objects.frame_numbers[objects.starts[1:-1]], self.open_frames)
        previous = SolvedPairs(is_solved, old_links).drop_unsolved_links(objects)
        max_distance = _INFLUENCE_RADIUS * estimate_spacing(objects)
        tree = KDTree(objects.xy[index[self.changed_rows]])
        is_distant = np.isinf(tree.query(objects.xy, distance_upper_bound=max_distance)[0])

        def link_open_pairs(
            objects: Objects, constraints: LinkConstraints, pinned: Links, settings: LinkSettings
        ) -> LinkerOutput:
            output = link_adaptively(objects, constraints, pinned, settings, previous)
            return replace(output, links=_revert_minor_changes(old_links, output.links, is_distant))

        return link_rows(self.table, self.settings, self.pinned, self.forbidden, linker=link_open_pairs)


def relink_rows(
    table: pd.DataFrame,
    settings: LinkSettings,
    pinned: RowPairs,
    forbidden: RowPairs,
    uncorrected: LinkResult,
    new_rows: IntArray | None = None,
    run_jobs: JobRunner = lambda jobs: map(PatchJob.link, jobs),
) -> LinkResult:
    """Link one position with the adaptive linker, keeping the links that no correction touches.

    Parameters
    ----------
    table, settings, pinned, forbidden
        As in `link_rows`.
    uncorrected
        The result of `link_rows` without the corrections.
    new_rows
        If objects were added or removed since: for each row of `uncorrected`, its row in `table`, or -1.
    run_jobs
        Calls `link` on each job, or takes the result from a cache.
    """
    is_edited = new_rows is not None
    new_rows = np.arange(len(table)) if new_rows is None else new_rows
    previous = _renumber_rows(table, settings, uncorrected, new_rows) if is_edited else uncorrected
    planner = PatchPlanner(table, previous, settings.max_gap)
    frame_index = planner.frame_index
    changes = [
        Change(range(frame_index[later] - 1, frame_index[later]), np.array([later]))
        if earlier == ANY_ROW
        else Change(range(frame_index[earlier], frame_index[later]), np.array([earlier, later]))
        for earlier, later in (*pinned, *forbidden)
    ]
    if is_edited:
        changes += _list_edits(frame_index, uncorrected.candidates, new_rows)
    return _apply_patches(table, settings, pinned, forbidden, previous, planner.plan_patches(changes), run_jobs)


def extend_links(table: pd.DataFrame, settings: LinkSettings, earlier: LinkResult) -> LinkResult:
    """Link the frames that were appended to one position, in a time that does not depend on the frames before them.

    The earlier links stay as they are, so the result is close to that of `link_rows`, but not the same.

    Parameters
    ----------
    table, settings
        As in `link_rows`, with the rows sorted by frame.
    earlier
        The adaptive linker's result for the first frames of `table`.
    """
    if len(table) <= MIN_CONTEXT_ROW_COUNT:
        return link_rows(table, settings)
    row_count = len(earlier.columns)
    previous = _renumber_rows(table, settings, earlier, np.arange(row_count))
    planner = PatchPlanner(table, previous, settings.max_gap)
    first_index, last_index = planner.frame_index[[row_count, -1]]
    patches = planner.plan_patches([Change(range(first_index - 1, last_index), np.arange(row_count, len(table)))])
    return _apply_patches(table, settings, [], [], previous, patches, lambda jobs: map(PatchJob.link, jobs))


def _list_edits(frame_index: IntArray, candidates: pd.DataFrame, new_rows: IntArray) -> list[Change]:
    """List the changes for each added row, and for each row that has lost a candidate through a removal."""
    added_rows = np.setdiff1d(np.arange(len(frame_index)), new_rows)
    source, target = new_rows[candidates.previous_row], new_rows[candidates.row]
    spans = [
        (added_rows, -1, 1),
        (np.unique(source[(target < 0) & (source >= 0)]), 0, 1),
        (np.unique(target[(source < 0) & (target >= 0)]), -1, 0),
    ]
    return [
        Change(range(frame_index[row] + start, frame_index[row] + stop), np.array([row]))
        for rows, start, stop in spans
        for row in rows
    ]


def _renumber_rows(table: pd.DataFrame, settings: LinkSettings, result: LinkResult, new_rows: IntArray) -> LinkResult:
    links = _get_links(result)
    links = Links(new_rows[links.source], new_rows[links.target], links.probability)
    is_fused = np.isin(np.arange(len(table)), new_rows[result.columns.fused])
    return _build_result(table, settings, links[(links.source >= 0) & (links.target >= 0)], is_fused)


def _apply_patches(
    table: pd.DataFrame,
    settings: LinkSettings,
    pinned: RowPairs,
    forbidden: RowPairs,
    previous: LinkResult,
    patches: Sequence[Patch],
    run_jobs: JobRunner,
) -> LinkResult:
    """Solve the patches, and replace the links that span an open frame pair and end in an open row."""
    frame = table.frame.to_numpy()
    old_links = _get_links(previous)
    jobs = []
    old_indices = []
    for patch in patches:
        local_row = np.full(len(table) + 1, -1)  # The last element keeps ANY_ROW.
        local_row[patch.rows] = np.arange(len(patch.rows))
        old_indices.append(np.flatnonzero((local_row[old_links.source] >= 0) & (local_row[old_links.target] >= 0)))
        links = old_links[old_indices[-1]]
        jobs.append(
            PatchJob(
                table=table.iloc[patch.rows].reset_index(drop=True),
                settings=settings,
                pinned=_select_corrections(pinned, patch, local_row, frame),
                forbidden=_select_corrections(forbidden, patch, local_row, frame),
                old_links=Links(local_row[links.source], local_row[links.target], links.probability),
                open_frames=patch.open_frames,
                changed_rows=local_row[patch.changed_rows],
            )
        )
    is_kept = np.ones(len(old_links), bool)
    is_fused = previous.columns.fused.to_numpy(copy=True)
    new_links = []
    for patch, job, indices, result in zip(patches, jobs, old_indices, run_jobs(jobs), strict=True):
        is_kept[indices[_is_open(job.old_links, patch, frame)]] = False
        links = _get_links(result)
        links = links[_is_open(links, patch, frame)]
        new_links.append(Links(patch.rows[links.source], patch.rows[links.target], links.probability))
        is_replaced = patch.is_open & np.isin(frame[patch.rows], patch.open_frames)
        is_fused[patch.rows[is_replaced]] = result.columns.fused.to_numpy()[is_replaced]
    return _build_result(table, settings, Links.join([*new_links, old_links[is_kept]]), is_fused)


def _select_corrections(pairs: RowPairs, patch: Patch, local_row: IntArray, frame: IntArray) -> RowPairs:
    """Select the corrections that a patch was planned for, and renumber their rows."""
    changed_rows = {ANY_ROW, *patch.changed_rows.tolist()} if pairs else set()
    return sorted(
        (int(local_row[earlier]), int(local_row[later]))
        for earlier, later in pairs
        if {earlier, later} <= changed_rows and frame[later] in patch.open_frames
    )


def _is_open(links: Links, patch: Patch, frame: IntArray) -> BoolArray:
    """Test which links, with rows numbered within the patch, may change."""
    open_pair_count = np.searchsorted(patch.open_frames, frame[patch.rows], "right")
    spans_open_pair = open_pair_count[links.target] > open_pair_count[links.source]
    return np.asarray(spans_open_pair & (patch.is_open[links.source] | patch.is_open[links.target]))


def _get_links(result: LinkResult) -> Links:
    return Links(*(result.candidates[name].to_numpy() for name in ("previous_row", "row", "probability")))


def _build_result(table: pd.DataFrame, settings: LinkSettings, links: Links, is_fused: BoolArray) -> LinkResult:
    """Select among the candidates of a whole position, and number its tracks in the order of `link_rows`."""
    row_order = np.lexsort([table[name].to_numpy(float) for name in ("y", "x", "frame")])
    return build_result(table.index, row_order, links, is_fused, settings.min_probability)


def _revert_minor_changes(old: Links, new: Links, is_distant: BoolArray) -> Links:
    """Restore the old probabilities of distant rows whose links barely changed.

    Those changes come from refitting the evidence models, not from the corrections, and would flip borderline links.
    """
    row_count = len(is_distant)
    old_by_key = pd.Series(old.probability).groupby(old.source * row_count + old.target).max()
    old_probability = old_by_key.reindex(new.source * row_count + new.target, fill_value=0).to_numpy()
    is_major = np.abs(new.probability - old_probability) > _MAX_MINOR_CHANGE
    is_reverted = is_distant[new.source] & is_distant[new.target]
    is_reverted &= ~np.isin(new.source, new.source[is_major]) & ~np.isin(new.target, new.target[is_major])
    links = Links(new.source, new.target, np.where(is_reverted, old_probability, new.probability))
    return links[links.probability > 0]
