"""The candidate links between two frames, with the values that persist between iterations."""

from dataclasses import dataclass

import numpy as np

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.link.adaptive.frame import CONSTELLATION_FEATURE_NAMES
from dropscope.link.objects import Links

MATCH_FEATURE_NAMES = ("compressed_evidence", *CONSTELLATION_FEATURE_NAMES, "free_space_agreement")
"""Features of how well a source matches a target, independent of any flow."""
EVIDENCE_COLUMN = MATCH_FEATURE_NAMES.index("compressed_evidence")

STATE_SIZE = 16
"""Channels of the edge scorer's recurrent state."""
STATE_FEATURE_NAMES = tuple(f"state_{channel}" for channel in range(STATE_SIZE))
STATE_SCALE = 127
"""States lie in [-1, 1], and are multiplied by this to be stored as int8."""


def compress_evidence(evidence: FloatArray) -> FloatArray:
    """Compress log likelihood ratios to about unit scale.

    Parameters
    ----------
    evidence
        In nats, of any shape.
    """
    return np.arcsinh(evidence / 2)


@dataclass(frozen=True)
class Candidates(Links):
    """Candidate links. Indices count within each frame, and the candidates of one source are contiguous."""

    log_odds: FloatArray
    """Against leaving both objects unmatched."""
    evidence: FloatArray
    """The part of `log_odds` that comes from appearance, radius and cell count."""
    match_features: FloatArray
    """Shape (candidate_count, len(MATCH_FEATURE_NAMES))."""
    state: IntArray
    """The edge scorer's quantised recurrent state, shape (candidate_count, STATE_SIZE)."""

    @staticmethod
    def create_unscored(source: IntArray, target: IntArray) -> Candidates:
        """Create candidates whose values are all zero.

        Parameters
        ----------
        source, target
            Object indices, shape (candidate_count,).
        """
        count = len(source)
        return Candidates(
            source=source,
            target=target,
            probability=np.zeros(count, np.float32),
            log_odds=np.zeros(count, np.float32),
            evidence=np.zeros(count, np.float32),
            match_features=np.zeros((count, len(MATCH_FEATURE_NAMES)), np.float32),
            state=np.zeros((count, STATE_SIZE), np.int8),
        )

    def select(self, mask: BoolArray) -> Candidates:
        """Copy a subset of the candidates.

        Parameters
        ----------
        mask
            Shape (candidate_count,).
        """
        indices = np.flatnonzero(mask)
        return Candidates(**{name: column.take(indices, axis=0) for name, column in vars(self).items()})

    def __add__(self, other: Candidates) -> Candidates:
        """Concatenate two sets of candidates."""
        columns = {name: np.concatenate([column, getattr(other, name)]) for name, column in vars(self).items()}
        return Candidates(**columns)
