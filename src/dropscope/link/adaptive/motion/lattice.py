"""Aliasing on a lattice: shifts that differ by a lattice vector superimpose two frames equally well.

Defects, irregular positions and appearance rule aliases out. Among those that remain only a prior can choose. It is
scale-free, with a density of 1 / length^2, so a still lattice is linked and one that moves by a third of a spacing is
ambiguous.
"""

from collections.abc import Callable

import numpy as np

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.link.adaptive.frame import Frame
from dropscope.link.adaptive.motion.state import MotionState

type EvidenceFunction = Callable[[IntArray, IntArray], FloatArray]

_MIN_OBJECT_COUNT = 20
_SAMPLE_SIZE = 2000
_STILL_SHIFT = 0.01  # Spacings. The aliases of a shorter shift have a negligible prior.
_MAX_RIGID_RESIDUAL = 0.15  # Spacings. With a larger median residual, the frames are no translates of each other.
_SCREENING_RESIDUAL_RATIO = 3  # A lattice vector carries the noise of two more positions.
_MIN_SQUARED_RESIDUAL = 1e-6
_BORDER_MARGIN = 0.25  # Spacings.
_MAX_COST_NATS = 10  # Of an object without a partner.
_REJECTION_Z_SCORE = 3.5
_MIN_IDENTITY_RATIO = 3


def compute_shift_probability(forward: MotionState, compute_evidence: EvidenceFunction) -> float:
    """Compute the probability that the bulk shift is the true one among its aliases; 1 unless there is a lattice.

    Parameters
    ----------
    forward
        The converged motion state of the sources.
    compute_evidence
        Maps indices of sources and targets to the log likelihood ratios of their appearance and attributes.
    """
    before, after, shift = forward.frame, forward.other, _select_shift(forward)
    if min(len(before), len(after)) < _MIN_OBJECT_COUNT or np.linalg.norm(shift) < _STILL_SHIFT:
        return 1.0
    sources = np.arange(len(before))[:: 1 + len(before) // _SAMPLE_SIZE]
    xy = before.xy[sources]
    distance, nearest = after.tree.query(xy + shift)
    if np.median(distance) > _MAX_RIGID_RESIDUAL:
        return 1.0
    lattice_vectors = _find_lattice_vectors(before, after, shift, float(np.median(distance)))
    if not len(lattice_vectors):
        return 1.0
    mean_square = np.median(distance**2) / np.log(2) + _MIN_SQUARED_RESIDUAL

    def is_in_view(shift: FloatArray) -> BoolArray:
        margin = np.minimum(xy + shift - after.tree.mins, after.tree.maxes - xy - shift)
        return np.asarray(margin.min(axis=1) > -_BORDER_MARGIN)

    shortest_alias = min(shift + lattice_vectors, key=np.linalg.norm)
    _, alias_targets = after.tree.query(xy + shortest_alias)
    is_compared = is_in_view(shift) & is_in_view(shortest_alias)
    uses_evidence = is_compared.any() and _is_evidence_object_specific(
        compute_evidence, sources[is_compared], nearest[is_compared], alias_targets[is_compared]
    )

    def compute_cost(distance: FloatArray, targets: IntArray) -> FloatArray:
        evidence = compute_evidence(sources, targets) if uses_evidence else 0
        return np.minimum(distance**2 / mean_square - evidence, _MAX_COST_NATS)

    cost = compute_cost(distance, nearest)
    alias_weight = 0.0
    for lattice_vector in lattice_vectors:
        _, targets = after.tree.query(xy + shift + lattice_vector)
        alias = np.median(after.xy[targets] - xy, axis=0)
        is_compared = is_in_view(shift) & is_in_view(alias)
        if np.linalg.norm(alias - shift) < 2 * _MAX_RIGID_RESIDUAL or is_compared.mean() < 0.3:
            continue
        excess = (compute_cost(np.linalg.norm(after.xy[targets] - xy - alias, axis=1), targets) - cost)[is_compared]
        if excess.mean() <= _REJECTION_Z_SCORE * excess.std() / np.sqrt(len(excess)) + 1e-3:
            alias_weight += (shift @ shift) / (alias @ alias + _STILL_SHIFT**2)
    return float(1 / (1 + alias_weight))


def _is_evidence_object_specific(
    compute_evidence: EvidenceFunction, sources: IntArray, targets: IntArray, alias_targets: IntArray
) -> bool:
    """Test that evidence favours `targets` over `alias_targets` far more than it favours those over random ones.

    Features that follow position favour the shortest shift, whichever is true. Their evidence falls with distance,
    whereas that of an object's own features is the same for every wrong target.
    """
    random_targets = np.random.default_rng(0).permutation(alias_targets)
    matched, aliased, random = (
        compute_evidence(sources, rows).mean() for rows in (targets, alias_targets, random_targets)
    )
    return bool(matched - aliased > _MIN_IDENTITY_RATIO * (aliased - random))


def _select_shift(forward: MotionState) -> FloatArray:
    """Select the shift that most links share, since appearance may have overruled the initial estimate by an alias."""
    shift = np.median(forward.displacement, axis=0)
    is_rigid = np.median(np.linalg.norm(forward.displacement - shift, axis=1)) < _MAX_RIGID_RESIDUAL
    is_alias = np.linalg.norm(shift - forward.shift) > 2 * _MAX_RIGID_RESIDUAL
    return shift if is_rigid and is_alias else forward.shift


def _find_lattice_vectors(before: Frame, after: Frame, shift: FloatArray, typical_residual: float) -> FloatArray:
    """Select the vectors to a central object's neighbours that carry the objects around it onto targets."""
    _, central = before.tree.query(np.median(before.xy, axis=0), _MIN_OBJECT_COUNT)
    vectors = before.neighbour_offsets[central[0]].T
    distance, _ = after.tree.query(before.xy[central] + shift + vectors[:, None])
    is_close = distance < _SCREENING_RESIDUAL_RATIO * typical_residual + _STILL_SHIFT
    return vectors[is_close.mean(axis=1) > 0.5]
