"""The entry for tables: validate the input, and run a linker on each position."""

import logging
from collections.abc import Iterable

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from dropscope.core.errors import DropscopeError
from dropscope.core.types import IntArray
from dropscope.link.adaptive.entry import link_adaptively
from dropscope.link.objects import LinkConstraints, Links, iterate_positions
from dropscope.link.paper import link_by_transport
from dropscope.link.protocol import Linker
from dropscope.link.result import LinkResult, build_result
from dropscope.link.settings import LinkSettings

logger = logging.getLogger(__name__)

LINKERS: dict[str, Linker] = {"adaptive": link_adaptively, "paper": link_by_transport}
"""The linker for each value of `LinkSettings.method`."""
MAX_OBJECTS_PER_FRAME = 1_000_000
ANY_ROW = -1


def link_rows(
    table: pd.DataFrame,
    settings: LinkSettings,
    pinned: Iterable[tuple[int, int]] = (),
    forbidden: Iterable[tuple[int, int]] = (),
    *,
    linker: Linker | None = None,
) -> LinkResult:
    """Link a table of detections into tracks, whose numbers are unique across positions.

    Parameters
    ----------
    table
        Columns frame, x and y, and optionally position, z, radius, cells, at_border, feature_0, feature_1, ... and
        cell_feature_0, cell_feature_1, ...
    settings
        The method, its parameters and the minimum probability of a link.
    pinned
        Confirmed links, as (earlier, later) row numbers.
    forbidden
        Excluded links, likewise. An earlier row of `ANY_ROW` makes the later row start a track.
    linker
        Overrides `settings.method`.
    """
    linker = linker or LINKERS[settings.method]
    pinned_pairs = _to_pair_array(pinned)
    forbidden_pairs = _to_pair_array(forbidden)
    _validate_table(table)
    _validate_pairs(table, pinned_pairs, forbidden_pairs)
    row_order = [np.zeros(0, int)]
    candidates = []
    is_fused = np.zeros(len(table), bool)
    for rows, objects in iterate_positions(table):
        logger.info("Linking %d objects in %d frames", len(rows), len(objects.frames))
        constraints, pinned_links = _build_constraints(rows, pinned_pairs, forbidden_pairs)
        with threadpool_limits(1, "blas"):
            output = linker(objects, constraints, pinned_links, settings)
        row_order.append(rows)
        candidates.append(Links(rows[output.links.source], rows[output.links.target], output.links.probability))
        is_fused[rows[output.fused_rows]] = True
    return build_result(
        table.index, np.concatenate(row_order), Links.join(candidates), is_fused, settings.min_probability
    )


def _to_pair_array(pairs: Iterable[tuple[int, int]]) -> IntArray:
    return np.unique(np.array(list(pairs), int).reshape(-1, 2), axis=0)


def _validate_table(table: pd.DataFrame) -> None:
    max_count = table.reindex(columns=["position", "frame"]).value_counts(dropna=False).max()
    if max_count > MAX_OBJECTS_PER_FRAME:
        raise DropscopeError(
            f"A frame holds {max_count:,} objects, and the linker takes at most {MAX_OBJECTS_PER_FRAME:,}."
        )
    if not np.isfinite(table[["frame", "x", "y"]].to_numpy(float)).all():
        raise DropscopeError("Every row needs a number in frame, x and y.")


def _validate_pairs(table: pd.DataFrame, pinned: IntArray, forbidden: IntArray) -> None:
    forbidden_sources, forbidden_targets = forbidden.T
    rows = np.concatenate([pinned.ravel(), forbidden_targets, forbidden_sources[forbidden_sources != ANY_ROW]])
    if len(unknown_rows := rows[(rows < 0) | (rows >= len(table))]):
        raise DropscopeError(f"A pinned or forbidden link names row {unknown_rows[0]}, which the table does not have.")
    position = pd.factorize(table.reindex(columns=["position"]).position)[0]
    frame = table.frame.to_numpy()
    forbidden_set = set(map(tuple, forbidden))
    source_counts, target_counts = map(np.bincount, pinned.T)
    for earlier, later in pinned:
        prefix = f"Cannot pin row {earlier} to row {later}"
        if position[earlier] != position[later] or frame[earlier] >= frame[later]:
            raise DropscopeError(f"{prefix}: they are not an earlier and a later row of one position.")
        if source_counts[earlier] > 1 or target_counts[later] > 1:
            raise DropscopeError(f"{prefix}: one of them is pinned to another row as well.")
        if {(earlier, later), (ANY_ROW, later)} & forbidden_set:
            raise DropscopeError(f"{prefix}: that link is also forbidden.")


def _build_constraints(rows: IntArray, pinned: IntArray, forbidden: IntArray) -> tuple[LinkConstraints, Links]:
    """Build the constraints and the pinned links of the position that consists of `rows`."""
    source, target = _reindex_pairs(pinned, rows).T
    forbidden = _reindex_pairs(forbidden, rows)
    source_allowed = np.ones(len(rows), bool)
    source_allowed[source] = False
    target_allowed = np.ones(len(rows), bool)
    target_allowed[target] = False
    target_allowed[forbidden[forbidden[:, 0] == ANY_ROW, 1]] = False
    return LinkConstraints(source_allowed, target_allowed, forbidden), Links(source, target, np.ones(len(source)))


def _reindex_pairs(pairs: IntArray, rows: IntArray) -> IntArray:
    """Select the pairs that lie within `rows`, and express them as indices into `rows`."""
    indices = pd.Index(rows).get_indexer(pairs.ravel()).reshape(-1, 2)
    return indices[((indices >= 0) | (pairs == ANY_ROW)).all(axis=1)]
