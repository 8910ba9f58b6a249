"""Link a simulated movie, and record inputs of the networks together with the ground truth."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.link.adaptive.appearance.likelihood_ratio import AppearanceLikelihoodRatio
from dropscope.link.adaptive.frame_pair import FramePairSolver
from dropscope.link.adaptive.linker import AdaptiveLinker
from dropscope.link.adaptive.network.batches import SubgraphBatch
from dropscope.link.adaptive.network.edge_scorer import EdgeScorer
from dropscope.link.adaptive.network.message_graph import MessageEdges
from dropscope.link.objects import LinkConstraints, Links, iterate_positions
from dropscope.tracks.matching import match_greedily
from recipes.linker.architecture import Weights
from recipes.linker.calibrator import Sample
from recipes.linker.scenes.sampling import MovieDistribution, sample_detections
from recipes.linker.torch_backend import propagate_beliefs

RECORDED_BATCH_FRACTION = 0.4  # Successive iterations are highly correlated.
MAX_ROUND_ITERATIONS = 20  # Bounds the cost of a movie.
MAX_CALIBRATION_LINKS = 300  # Per frame pair. Their errors are correlated, so more would add little.
MIN_GAP_LINK_PROBABILITY = 0.3

type CalibrationSample = tuple[bool, Sample]
"""Whether a frame pair has informative appearance, and some of its links that would be selected."""


@dataclass(frozen=True)
class TrainingSample:
    """One batch for the edge scorer, with its labels."""

    batch: SubgraphBatch
    log_odds_offset: FloatArray
    """Each candidate's evidence, less the competition for its target from outside the batch."""
    is_correct: BoolArray


@dataclass(frozen=True)
class Rollout:
    """The records of one movie."""

    training_samples: list[TrainingSample] = field(default_factory=list)
    calibration_samples: list[CalibrationSample] = field(default_factory=list)


class RecordingSolver(FramePairSolver):
    """A solver that knows each row's true `identity`, and appends random subsets of its inputs to `rollout`."""

    def __init__(self, identity: IntArray, rollout: Rollout, rng: np.random.Generator, *solver_arguments) -> None:
        self._identity = identity
        self._rollout = rollout
        self._rng = rng
        super().__init__(*solver_arguments)

    def restart_if_features_unrelated(self, appearance: AppearanceLikelihoodRatio | None) -> None:
        """Keep the links. The network must learn to recover, since features that are merely weak cause no restart."""

    def iterate_until_converged(self, max_iterations: int) -> None:
        """Stop after `MAX_ROUND_ITERATIONS`."""
        super().iterate_until_converged(min(max_iterations, MAX_ROUND_ITERATIONS))

    def _label_links(self, links: Links) -> BoolArray:
        return self._identity[self.before.rows][links.source] == self._identity[self.after.rows][links.target]

    def _score_with_network(self, spans: list[slice]) -> None:
        self._batches: list[tuple[slice, SubgraphBatch]] = []
        super()._score_with_network(spans)
        if not self._batches:
            return
        candidates = self.candidates
        beliefs = propagate_beliefs(candidates.source, candidates.target, torch.from_numpy(candidates.log_odds))
        is_correct = self._label_links(candidates)
        for span, batch in self._batches:
            external_messages = beliefs.message_to_target.numpy().copy()
            external_messages[span] = 0
            competition = np.log1p(np.bincount(candidates.target, external_messages)[candidates.target[span]])
            offset = (batch.evidence - competition).astype(np.float32)
            self._rollout.training_samples.append(TrainingSample(batch, offset, is_correct[span]))

    def _score_batch(self, span: slice, batch: SubgraphBatch) -> IntArray:
        if self._rng.random() < RECORDED_BATCH_FRACTION:
            self._batches.append((span, _copy_compactly(batch)))
        return super()._score_batch(span, batch)

    def _apply_calibrator(self, links: Links, features: FloatArray, feature_rows: IntArray) -> FloatArray:
        min_probability = MIN_GAP_LINK_PROBABILITY if self.spans_gap else 0
        is_selected = match_greedily(links.source, links.target, links.probability)
        selected = np.flatnonzero(is_selected & (links.probability > min_probability))
        selected = self._rng.permutation(selected)[:MAX_CALIBRATION_LINKS]
        sample = features[feature_rows[selected]], links.probability[selected], self._label_links(links[selected])
        self._rollout.calibration_samples.append((self.has_informative_appearance, sample))
        return links.probability


def _copy_compactly(batch: SubgraphBatch) -> SubgraphBatch:
    """Copy a batch out of the solver's arrays, in 16-bit types to save memory."""
    return replace(
        batch,
        edge_features=batch.edge_features.astype(np.float16),
        source_features=batch.source_features.astype(np.float16),
        target_features=batch.target_features.astype(np.float16),
        evidence=batch.evidence.copy(),
        state=batch.state.copy(),
        internal_messages=MessageEdges(*np.array(batch.internal_messages, np.uint16)),
        external_messages=MessageEdges(*np.array(batch.external_messages, np.uint16)),
    )


def collect_rollout(seed: int, distribution: MovieDistribution, weights: Weights) -> Rollout:
    """Simulate and link one movie.

    Parameters
    ----------
    seed
        Determines the movie and the recorded subset.
    distribution
        What the movie is drawn from.
    weights
        The edge scorer to link with.
    """
    table = sample_detections(seed, distribution)
    edge_scorer = EdgeScorer(weights)
    rollout = Rollout()
    for rows, objects in iterate_positions(table):
        create_solver = partial(RecordingSolver, table.truth.to_numpy()[rows], rollout, np.random.default_rng(seed))
        all_allowed = np.ones(len(rows), bool)
        constraints = LinkConstraints(all_allowed, all_allowed, np.zeros((0, 2), int))
        AdaptiveLinker(objects, constraints, Links.join([]), edge_scorer, create_solver).link(max_gap=2)
    return rollout
