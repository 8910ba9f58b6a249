"""Review queues: the droplets whose link or cell count has not been reviewed, in order of decreasing uncertainty."""

from typing import Literal

import numpy as np

from dropscope.core.types import FloatArray, IntArray
from dropscope.droplets.store.corrections import ANY_ROW
from dropscope.review.snapshot import Snapshot
from dropscope.tracks.validity import get_flag

type QueueKind = Literal["uncertain_links", "accepted_links", "cell_counts"]

MIN_UNCERTAINTY = 0.001
"""Rows with less uncertainty are not queued."""
MISSING_COUNT_UNCERTAINTY = 0.5
"""Ranks a missing count after every count that differs from its track's consensus."""


def build_queue(snapshot: Snapshot, kind: QueueKind) -> IntArray:
    """List the row indices to review. Those that involve a droplet at the image border come last.

    Parameters
    ----------
    snapshot
        The current state of the run.
    kind
        "uncertain_links" starts with the best candidates nearest to probability 0.5, "accepted_links" with the least
        probable accepted links, and "cell_counts" with the counts that differ most from their track's consensus.
    """
    at_border = snapshot.droplets.at_border.to_numpy()
    if kind == "cell_counts":
        uncertainty = _compute_count_uncertainty(snapshot)
    else:
        uncertainty = _compute_link_uncertainty(snapshot, accepted_only=kind == "accepted_links")
        at_border = at_border | at_border[snapshot.graph.best_previous_row]
    is_relevant = ~snapshot.is_removed & ~get_flag(snapshot.droplets, "excluded")
    rows = np.flatnonzero((uncertainty >= MIN_UNCERTAINTY) & is_relevant)
    return rows[np.lexsort((-uncertainty[rows], at_border[rows]))]


def _compute_count_uncertainty(snapshot: Snapshot) -> FloatArray:
    deviation = np.abs(snapshot.cell_counts - snapshot.get_values("cells_consensus"))
    uncertainty = np.nan_to_num(deviation, nan=MISSING_COUNT_UNCERTAINTY)
    uncertainty[list(snapshot.corrections.cells)] = 0
    return uncertainty


def _compute_link_uncertainty(snapshot: Snapshot, accepted_only: bool) -> FloatArray:
    graph = snapshot.graph
    if accepted_only:
        uncertainty = np.where(graph.is_linked, 1 - graph.probability, 0)
    else:
        uncertainty = np.minimum(graph.probability, 1 - graph.probability)
    verdicts = snapshot.corrections.verdicts
    reviewed_rows = [later for earlier, later in verdicts if earlier in (ANY_ROW, graph.best_previous_row[later])]
    uncertainty[reviewed_rows] = 0
    return uncertainty
