"""The inner loop, for one pair of frames: propose candidates, score them, and update the marginal probabilities.

Each iteration rescores only the *active* sources: those near which probabilities changed in the previous iteration.
Confident regions thus grow into uncertain ones, and converged regions cost nothing.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from dropscope.core.parallel import map_in_threads
from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.link.adaptive.appearance.attributes import AttributeLikelihoodRatio
from dropscope.link.adaptive.appearance.likelihood_ratio import AppearanceLikelihoodRatio
from dropscope.link.adaptive.appearance.permutation import is_shuffled
from dropscope.link.adaptive.calibration import calibrate_links, compute_calibration_features
from dropscope.link.adaptive.candidates import (
    EVIDENCE_COLUMN,
    MATCH_FEATURE_NAMES,
    STATE_SCALE,
    Candidates,
    compress_evidence,
)
from dropscope.link.adaptive.frame import Frame
from dropscope.link.adaptive.motion.density_flow import estimate_flow_from_density
from dropscope.link.adaptive.motion.state import MotionState
from dropscope.link.adaptive.network.batches import SubgraphBatch, SubgraphBatcher
from dropscope.link.adaptive.network.edge_scorer import EdgeScorer, load_edge_scorer
from dropscope.link.adaptive.network.node_features import SolverFeatures
from dropscope.link.adaptive.proposals import (
    NO_PROPOSALS,
    PRIMARY_PROPOSAL_COUNT,
    Proposals,
    propose_by_appearance,
    propose_by_motion,
)
from dropscope.link.adaptive.volume import VolumeMotion
from dropscope.link.assignment import compute_marginals
from dropscope.link.objects import LinkConstraints, Links
from dropscope.link.search import split_into_blocks

BELIEF_PROPAGATION_SWEEPS = 10
_MAX_BATCH_SOURCES = 1024
_MIN_OBJECTS_FOR_NETWORK = 5  # With fewer in both frames, there are no neighbours to estimate a flow from.
_MIN_PROBABILITY = 1e-3  # Less probable candidates are dropped.
_PRUNE_MARGIN_NATS = 5
_INFORMATIVE_APPEARANCE_NATS = 1.5
_UNRELATED_FEATURES_NATS = 0.1
_UNSHUFFLED_EVIDENCE_NATS = 2  # Per source. Nearby links with this much evidence rule out a shuffle.
_EARLY_ROUND_COUNT = 1  # Completed rounds after which the early confidence is stored.
_FIXED_LINK_MATCH_FEATURES = (0, 1, 0, 0.7)  # Nominal values, in the order of MATCH_FEATURE_NAMES.

_REACTIVATE_CONFIDENCE = 0.995  # Each round starts by rescoring the sources below this.
_SEARCH_SOURCE_CONFIDENCE = 0.98  # The appearance search covers the objects below these.
_SEARCH_TARGET_CONFIDENCE = 0.995
_MIN_ACTIVE_CHANGE = 0.035
_OWN_CHANGE_WEIGHT = 0.25  # Against the mean change of the neighbours.
_SOURCES_PER_TOLERATED_ACTIVE = 64
_RESOLVED_MEAN_CONFIDENCE = 0.9
_RESOLVED_MEAN_AMBIGUITY = 0.001

_DEFAULT_SURVIVAL = 0.7  # The fallback model's probability that a source has a target.
_SURVIVAL_RANGE = (0.8, 0.95)  # Where it is estimated from the links.
_OUTLIER_FRACTION = 0.02

_TARGET_BITS = 32  # A candidate's sort key holds its source's rank above its target's index.


class FramePairSolver:
    """Estimates the probabilities of the links between two frames.

    Parameters
    ----------
    before, after
        The frames of the sources and of the targets.
    shift
        Bulk shift from `before` to `after`, in spacings, shape (2,).
    constraints
        Which links may be made, by row of the position.
    fixed
        Known links between rows that `constraints` excludes. They are never rescored, but inform the flow.
    edge_scorer
        Replaces the bundled network, unless it is None.

    Attributes
    ----------
    candidates
        The current candidates, including the fixed links.
    forward, backward
        The motion states of the sources and of the targets.
    spans_gap
        Whether the frames between the two hold a substantial number of objects.
    has_unrelated_features
        Whether `restart_if_features_unrelated` found that the features of the two frames are unrelated.
    """

    def __init__(
        self,
        before: Frame,
        after: Frame,
        shift: FloatArray,
        constraints: LinkConstraints,
        fixed: Links,
        edge_scorer: EdgeScorer | None,
    ) -> None:
        self.before = before
        self.after = after
        forward_density, backward_density = estimate_flow_from_density(before.xy + shift, after.xy)
        self.forward = MotionState(before, after, shift, forward_density)
        self.backward = MotionState(after, before, -shift, backward_density)
        # Skipping a nearly empty frame, in which detection failed, is no evidence against a link.
        skipped_row_count = after.rows.start - before.rows.stop
        self.spans_gap = skipped_row_count > len(before) // 10

        self._volume_motion = None
        if before.z is not None and after.z is not None and min(len(before), len(after)) > 1:
            points = (np.column_stack([before.xy, before.z]), np.column_stack([after.xy, after.z]))
            self._volume_motion = VolumeMotion(*points, shift)
        self._constraints = constraints
        self._edge_scorer = edge_scorer
        self._attribute_models: Sequence[AttributeLikelihoodRatio] = ()
        self._appearance: AppearanceLikelihoodRatio | None = None
        self._appearance_proposals = NO_PROPOSALS
        self._source_allowed = constraints.source_allowed[before.rows]
        self._active_mask = self._source_allowed.copy()
        self._round_count = 0
        self._iteration_count = 0
        self._is_shuffled = False
        self.has_unrelated_features = False

        self.candidates = Candidates.create_unscored(fixed.source - before.rows.start, fixed.target - after.rows.start)
        self.candidates.log_odds[:] = np.log(fixed.probability / (1.00001 - fixed.probability))  # Finite at 1.
        self.candidates.match_features[:] = _FIXED_LINK_MATCH_FEATURES
        self._update_marginals()

    @property
    def links(self) -> Links:
        """The candidates other than the fixed links, by row of the position."""
        links = self.candidates[self.free_mask]
        return Links(links.source + self.before.rows.start, links.target + self.after.rows.start, links.probability)

    @property
    def has_informative_appearance(self) -> bool:
        """Whether appearance dominates motion, which selects the calibrator."""
        return self._appearance is not None and self._appearance.expected_evidence > _INFORMATIVE_APPEARANCE_NATS

    @property
    def is_resolved(self) -> bool:
        """Whether nearly all sources are linked and almost none is ambiguous."""
        if not self._round_count:  # Fixed links alone may pass the test.
            return False
        confidence = self.forward.confidence
        ambiguity = np.minimum(confidence, 1 - confidence)
        return bool(confidence.mean() > _RESOLVED_MEAN_CONFIDENCE and ambiguity.mean() < _RESOLVED_MEAN_AMBIGUITY)

    @property
    def free_mask(self) -> BoolArray:
        """The candidates that are not fixed."""
        return self._source_allowed[self.candidates.source]

    @property
    def uses_fallback_model(self) -> bool:
        """Whether a closed-form motion term replaces the networks."""
        is_sparse = max(len(self.before), len(self.after)) < _MIN_OBJECTS_FOR_NETWORK
        return self._is_shuffled or is_sparse or self._volume_motion is not None

    def update_evidence(
        self, attribute_models: Sequence[AttributeLikelihoodRatio], appearance: AppearanceLikelihoodRatio | None
    ) -> None:
        """Start a round: recompute the candidates' evidence, and reactivate the uncertain sources.

        Parameters
        ----------
        attribute_models
            The refitted models of radius and cell count.
        appearance
            The refitted appearance model, or None without appearance features.
        """
        # An input of the calibrator: a link that was confident early did not become so by confirming itself.
        if self._round_count <= _EARLY_ROUND_COUNT:
            self._early_confidence = self.forward.confidence
        self._round_count += 1
        self._attribute_models = attribute_models
        self._appearance = appearance
        candidates = self.candidates
        evidence = self.compute_evidence(candidates.source, candidates.target) * self.free_mask
        candidates.log_odds[:] += evidence - candidates.evidence
        candidates.evidence[:] = evidence
        candidates.match_features[:, EVIDENCE_COLUMN] = compress_evidence(evidence)
        self._update_marginals()
        self._active_mask |= self._source_allowed & self.forward.find_uncertain(_REACTIVATE_CONFIDENCE)

    def iterate_until_converged(self, max_iterations: int) -> None:
        """Rescore the active sources until few or none remain.

        Parameters
        ----------
        max_iterations
            Limit on the number of iterations.
        """
        # An iteration has a cost proportional to the frame. Without appearance it pays even for a few active sources,
        # which may be the front of a growing region.
        tolerated_count = len(self.before) // _SOURCES_PER_TOLERATED_ACTIVE if self.has_informative_appearance else 0
        for iteration in range(max_iterations):
            if self._active_mask.sum() <= (tolerated_count if iteration else 0):
                break
            self._run_iteration()

    def restart_if_shuffled(self) -> None:
        """Discard the links and ignore position from now on, if appearance shows that the objects were shuffled."""
        total_evidence = self.candidates.evidence @ self.candidates.probability
        if self._appearance is None or total_evidence > len(self.before) * _UNSHUFFLED_EVIDENCE_NATS:
            return
        self._is_shuffled = is_shuffled(
            self._appearance.before.values, self._appearance.after.values, self.before.xy, self.after.xy
        )
        if self._is_shuffled:
            self._discard_links()

    def restart_if_features_unrelated(self, appearance: AppearanceLikelihoodRatio | None) -> None:
        """Discard the links of the first round, which assumed informative features, if `appearance` has no evidence.

        Parameters
        ----------
        appearance
            The model of the two frames' own features, without averages along tracks.
        """
        if appearance is None or appearance.expected_evidence > _UNRELATED_FEATURES_NATS:
            return
        self.has_unrelated_features = True
        self._appearance = appearance
        self._discard_links()
        self._active_mask = self._source_allowed.copy()
        self._round_count = 1
        self._iteration_count = 0

    def search_by_appearance(self) -> None:
        """Propose targets of similar appearance for the uncertain sources, to be scored in the next iteration."""
        target_allowed = self._constraints.target_allowed[self.after.rows]
        sources = np.flatnonzero(self._source_allowed & self.forward.find_uncertain(_SEARCH_SOURCE_CONFIDENCE))
        targets = np.flatnonzero(target_allowed & self.backward.find_uncertain(_SEARCH_TARGET_CONFIDENCE))
        if self._appearance is None or not len(sources) or not len(targets):
            return
        self._appearance_proposals = propose_by_appearance(
            self.forward, self.backward, sources, targets, self._appearance, ignore_position=self._is_shuffled
        )
        self._active_mask[sources] = True

    def calibrate(self) -> None:
        """Replace the probabilities that the edge scorer led to by calibrated ones. No iteration may follow."""
        free_mask = self.free_mask
        if not free_mask.any() or self.uses_fallback_model:
            return
        links = self.candidates[free_mask]
        sources, feature_rows = np.unique(links.source, return_inverse=True)
        features = compute_calibration_features(
            self.forward, sources, self._early_confidence, self.spans_gap, self._appearance
        )
        self.candidates.probability[free_mask] = self._apply_calibrator(links, features, feature_rows)

    def _discard_links(self) -> None:
        self.candidates.log_odds[self.free_mask] = -np.inf
        self._update_marginals()

    def _apply_calibrator(self, links: Links, features: FloatArray, feature_rows: IntArray) -> FloatArray:
        return calibrate_links(links, features, feature_rows, self.has_informative_appearance)

    def _run_iteration(self) -> None:
        """Replace the candidates of the active sources by newly scored ones, and select the next active sources."""
        blocks = split_into_blocks(self.before.xy, np.flatnonzero(self._active_mask), _MAX_BATCH_SOURCES)
        inactive = self.candidates.select(~self._active_mask[self.candidates.source])
        proposed = self._propose_candidates(np.concatenate(blocks))
        if self.uses_fallback_model:
            self._score_with_fallback_model(proposed)
            self.candidates = inactive + proposed
        elif len(proposed):
            self.candidates = inactive + proposed
            count_by_source = np.bincount(proposed.source, minlength=len(self.before))
            block_sizes = [count_by_source[block].sum() for block in blocks]
            boundaries = np.unique(np.cumsum([len(inactive), *block_sizes]))
            self._score_with_network([slice(start, stop) for start, stop in pairwise(boundaries)])
        change = self._update_marginals()
        self._iteration_count += 1
        local_change = self.before.build_local_average() @ change + change * _OWN_CHANGE_WEIGHT
        self._active_mask = self._source_allowed & (local_change > _MIN_ACTIVE_CHANGE) & ~self.forward.find_identified()

    def _propose_candidates(self, sources: IntArray) -> Candidates:
        """Merge the existing candidates of the active `sources` with new proposals, grouped in that order."""
        source_rank = np.zeros(len(self.before), int)
        source_rank[sources] = np.arange(len(sources))

        def encode_keys(proposals: Proposals) -> IntArray:
            return source_rank[proposals.source] << _TARGET_BITS | proposals.target

        existing = np.flatnonzero(self._active_mask[self.candidates.source])
        existing_keys = encode_keys(Proposals(self.candidates.source[existing], self.candidates.target[existing]))
        self.forward.fit_flow(sources)
        if self._volume_motion is None:
            motion_keys = encode_keys(propose_by_motion(self.forward, sources))
        else:
            motion_keys = encode_keys(Proposals(sources[:, None], self._volume_motion.propose_targets(sources)))
        appearance_keys = encode_keys(self._appearance_proposals)
        self._appearance_proposals = NO_PROPOSALS
        keys = np.sort(np.concatenate([existing_keys, motion_keys.ravel(), appearance_keys]))
        keys = keys[np.diff(keys, prepend=-1) > 0]  # Drop duplicates.
        source = sources[keys >> _TARGET_BITS]
        target = keys & ((1 << _TARGET_BITS) - 1)

        merged = Candidates.create_unscored(source, target)
        carried_over = np.searchsorted(keys, existing_keys)
        merged.probability[carried_over] = self.candidates.probability[existing]
        merged.state[carried_over] = self.candidates.state.take(existing, axis=0)
        merged.evidence[:] = self.compute_evidence(source, target)

        is_allowed = self._constraints.get_allowed_mask(source + self.before.rows.start, target + self.after.rows.start)
        availability = is_allowed * (1 - self.backward.confidence[target] + merged.probability)
        is_kept = _find_competitive(merged, availability)
        is_kept[carried_over] = True
        is_kept[np.searchsorted(keys, motion_keys[:, :PRIMARY_PROPOSAL_COUNT])] = True
        return merged.select(is_allowed & is_kept)

    def compute_evidence(self, source: IntArray, target: IntArray) -> FloatArray:
        """Sum the log likelihood ratios of radius, cell count and appearance.

        Parameters
        ----------
        source, target
            Object indices, shape (pair_count,).
        """
        evidence = np.zeros(len(source), np.float32)
        for attribute_model in self._attribute_models:
            evidence += attribute_model(source + self.before.rows.start, target + self.after.rows.start)
        if self._appearance is not None:
            evidence += self._appearance(source, target)
        return evidence

    def _score_with_network(self, spans: list[slice]) -> None:
        """Score the candidates in `spans`: one batch each, consecutive, and reaching to the last candidate."""
        candidates = self.candidates
        first_index = spans[0].start
        self.backward.fit_flow(np.flatnonzero(np.bincount(candidates.target[first_index:])))
        solver_features = SolverFeatures(
            has_informative_appearance=self.has_informative_appearance,
            spans_gap=self.spans_gap,
            iteration_progress=np.log1p(self._iteration_count) - 1.5,
        )
        batcher = SubgraphBatcher(self.forward, self.backward, candidates, solver_features)
        states = list(map_in_threads(lambda span: self._score_batch(span, batcher.build_batch(span)), spans))
        # Batches read each other's states, so these are written last, and the threads' timing has no effect.
        candidates.state[first_index:] = np.concatenate(states)

    def _score_batch(self, span: slice, batch: SubgraphBatch) -> IntArray:
        """Store the log odds and match features of the candidates in `span`, and return their quantised states."""
        edge_scorer = self._edge_scorer or load_edge_scorer()
        motion_log_odds, state = edge_scorer(batch)
        self.candidates.log_odds[span] = motion_log_odds + batch.evidence
        self.candidates.match_features[span] = batch.edge_features[:, : len(MATCH_FEATURE_NAMES)]
        return np.rint(state * STATE_SCALE).astype(np.int8)

    def _score_with_fallback_model(self, candidates: Candidates) -> None:
        """Score without a flow: displacements are uniform after a shuffle, and otherwise Student-t distributed."""
        uniform_density: FloatArray = np.full(len(candidates), 1 / len(self.after))
        if self._is_shuffled:
            density = uniform_density
            # Squaring discounts chance matches, which would otherwise raise the estimate that admits them.
            survival = float(np.clip((self.forward.confidence**2).mean(), *_SURVIVAL_RANGE))
        elif self._volume_motion is not None:
            density = self._volume_motion.compute_density(candidates.source, candidates.target)
            survival = float(np.clip(self.forward.linked_probability.mean(), *_SURVIVAL_RANGE))
        else:
            predicted_xy = self.before.xy + self.forward.shift
            nearest_residual = self.after.xy[self.forward.nearest] - predicted_xy
            squared_scale = 2 * np.median((nearest_residual**2).sum(axis=1)) + 1e-3
            residual = self.after.xy[candidates.target] - predicted_xy[candidates.source]
            inverse_density = np.pi * squared_scale * (1 + (residual**2).sum(axis=1) / squared_scale) ** 2
            density = _OUTLIER_FRACTION * uniform_density + (1 - _OUTLIER_FRACTION) / inverse_density
            survival = _DEFAULT_SURVIVAL
        # The alternative is two events of probability 1 - survival: the source disappears and the target appears.
        candidates.log_odds[:] = np.log(density * survival / (1 - survival) ** 2) + candidates.evidence
        candidates.match_features[:, EVIDENCE_COLUMN] = compress_evidence(candidates.evidence)

    def _update_marginals(self) -> FloatArray:
        """Run belief propagation, drop improbable candidates, and return the change in each source's belief."""
        candidates = self.candidates
        candidates.probability[:] = compute_marginals(
            candidates.source, candidates.target, candidates.log_odds, BELIEF_PROPAGATION_SWEEPS
        )
        candidates = self.candidates = candidates.select(candidates.probability > _MIN_PROBABILITY)
        self.backward.update_beliefs(candidates.target, candidates.source, candidates)
        return self.forward.update_beliefs(candidates.source, candidates.target, candidates)


def _find_competitive(candidates: Candidates, availability: FloatArray) -> BoolArray:
    """Mask the candidates whose evidence is within `_PRUNE_MARGIN_NATS` of their source's best available one.

    `availability` is the probability that no other source takes a candidate's target.
    """
    best_evidence = np.zeros(candidates.source.max() + 1, np.float32)
    np.maximum.at(best_evidence, candidates.source, candidates.evidence + np.log(availability + np.float32(1e-3)))
    return candidates.evidence > best_evidence[candidates.source] - _PRUNE_MARGIN_NATS
