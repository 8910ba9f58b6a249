"""Batches for the edge scorer: the candidates of a spatial block of sources, with all their inputs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dropscope.core.types import FloatArray, IntArray
from dropscope.link.adaptive.candidates import Candidates
from dropscope.link.adaptive.motion.state import MotionState
from dropscope.link.adaptive.network.edge_features import EdgeFeatureExtractor
from dropscope.link.adaptive.network.message_graph import MessageEdges, MessageGraph
from dropscope.link.adaptive.network.node_features import NodeFeatureExtractor, SolverFeatures


@dataclass(frozen=True)
class SubgraphBatch:
    """The inputs of one call of the edge scorer. Indices count within the batch.

    *External* candidates lie outside the batch. They send messages, but do not change.
    """

    # One row per candidate.
    source: IntArray
    target: IntArray
    edge_features: FloatArray
    evidence: FloatArray
    state: IntArray

    # One row per source.
    source_xy: FloatArray
    source_features: FloatArray

    # One row per target.
    target_features: FloatArray
    target_external_probability: FloatArray
    """The summed probability of the target's external candidates."""

    # One row per external candidate that sends a message.
    external_state: IntArray
    external_probability: FloatArray

    internal_messages: MessageEdges
    external_messages: MessageEdges


class SubgraphBatcher:
    """Builds the batches of one iteration.

    Parameters
    ----------
    forward, backward
        The motion states of the sources and of the targets.
    candidates
        All candidates of the frame pair.
    solver_features
        The state of the solver.
    """

    def __init__(
        self, forward: MotionState, backward: MotionState, candidates: Candidates, solver_features: SolverFeatures
    ) -> None:
        self._forward = forward
        self._backward = backward
        self._candidates = candidates
        self._source_extractor = NodeFeatureExtractor(forward, solver_features)
        self._target_extractor = NodeFeatureExtractor(backward, solver_features)
        self._edge_extractor = EdgeFeatureExtractor(forward, backward)
        self._message_graph = MessageGraph(forward.frame, backward.frame, forward.shift, candidates)

    def build_batch(self, span: slice) -> SubgraphBatch:
        """Build one batch.

        Parameters
        ----------
        span
            The batch's candidates, which include all candidates of their sources.
        """
        candidates = self._candidates
        internal_messages, external_messages = self._message_graph.find_incoming_edges(span)
        source, unique_sources = pd.factorize(candidates.source[span])
        target, unique_targets = pd.factorize(candidates.target[span])
        sender, unique_senders = pd.factorize(external_messages.sender)
        internal_probability = np.bincount(target, candidates.probability[span])
        total_probability = self._backward.linked_probability[unique_targets]
        return SubgraphBatch(
            source=source,
            target=target,
            edge_features=self._edge_extractor.compute_features(candidates, span),
            evidence=candidates.evidence[span],
            state=candidates.state[span],
            source_xy=self._forward.frame.xy[unique_sources],
            source_features=self._source_extractor.compute_features(unique_sources),
            target_features=self._target_extractor.compute_features(unique_targets),
            target_external_probability=(total_probability - internal_probability).clip(0),
            external_state=candidates.state.take(unique_senders, axis=0),
            external_probability=candidates.probability[unique_senders],
            internal_messages=internal_messages,
            external_messages=external_messages._replace(sender=sender.astype(np.int32)),
        )
