"""The recurrent graph neural network that gives each candidate its motion log odds.

Each candidate has a hidden vector, which is initialised from its edge features, its two objects' node features and its
state from the previous iteration. Every message-passing layer then updates it from three sources:

- messages from nearby candidates (`message_graph`), so that competing flows, such as the slips of a lattice, each
  accumulate their own support;
- its competition with the other candidates of its source and target;
- the states of all candidates, pooled per target, per source, per neighbourhood and over the batch.

The network was trained inside the linker's iteration, on simulated chambers (`recipes/linker`). It has thus learnt to
discount the agreement that arises by chance or from links confirming each other.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache

import numpy as np

from dropscope.core.types import FloatArray
from dropscope.link.adaptive.candidates import STATE_SCALE, STATE_SIZE
from dropscope.link.adaptive.network.backend import ArrayBackend, Tensor
from dropscope.link.adaptive.network.batches import SubgraphBatch
from dropscope.link.adaptive.network.edge_features import EDGE_FEATURE_NAMES
from dropscope.link.adaptive.network.message_graph import MESSAGE_TYPE_FEATURE_NAMES, encode_message_types
from dropscope.link.adaptive.network.node_features import NODE_FEATURE_NAMES
from dropscope.models.array_model import load_array_model
from dropscope.models.bundled import WEIGHTS_DIRECTORY

EDGE_SCORER_PATH = WEIGHTS_DIRECTORY / "edge_scorer.npz"
EDGE_SCORER_INPUTS = {
    "edge_features": EDGE_FEATURE_NAMES,
    "source_features": NODE_FEATURE_NAMES,
    "target_features": NODE_FEATURE_NAMES,
    "message_types": MESSAGE_TYPE_FEATURE_NAMES,
}
"""The inputs that the code provides, as an edge scorer's card must list them."""

LAYER_COUNT = 5
_FILTER_DIVISOR = 4
_INITIAL_LOG_ODDS_GAIN = 4
_LOG_ODDS_RANGE = (-30, 40)  # Keeps the odds finite in float32.
_SOURCES_PER_POOLING_CENTRE = 16
_SQUARED_POOLING_RADIUS = 9  # Square spacings.
_BATCH_MEAN_PSEUDOCOUNT = 20  # Shrinks the mean state of a small batch towards zero.


@dataclass(frozen=True)
class SharedWeights:
    """The matrices outside the message-passing layers. In an affine one, the first row is the bias."""

    message_type_encoder: Tensor
    """Affine: a message type's code to its embedding."""
    message_filter: Tensor
    """Affine: that embedding to the type's filter."""
    message_bias: Tensor
    """Added to the state in every message, so that the mere presence of a sender counts."""
    source_encoder: Tensor
    """Affine: node features to a source's embedding."""
    target_encoder: Tensor
    """Affine: node features to a target's embedding."""
    source_projection: Tensor
    """A source's embedding to its candidates' initial hidden vectors."""
    target_projection: Tensor
    """A target's embedding to its candidates' initial hidden vectors."""
    source_skip: Tensor
    """Affine: a source's embedding to its input in every layer."""
    edge_encoder: Tensor
    """Affine: edge features to the initial hidden vector."""
    state_encoder: Tensor
    """The previous iteration's state to the initial hidden vector."""
    edge_skip: Tensor
    """The initial hidden vector to its input in every layer."""
    state_head: Tensor
    """A hidden vector to a state."""
    output_head: Tensor
    """Affine: the final hidden vector to log odds."""


@dataclass(frozen=True)
class LayerWeights:
    """The matrices of one message-passing layer, stored under the prefix "layer_0." and so on."""

    logit_head: Tensor
    """The hidden vector to a correction of the provisional log odds."""
    incoming_messages: Tensor
    """The summed messages to the next hidden vector."""
    hidden_update: Tensor
    """The hidden vector to the next one."""
    competition: Tensor
    """The competition features to the next hidden vector."""
    target_pool: Tensor
    """The target's pooled state to the next hidden vector."""
    source_pool: Tensor
    """The source's pooled state to the source's context."""
    neighbourhood_pool: Tensor
    """The pooled states of nearby sources to the source's context."""
    batch_pool: Tensor
    """The mean pooled state of the batch to the source's context."""
    node_update: Tensor
    """The source's context to the next hidden vector."""


class EdgeScorer:
    """The network's forward pass.

    Parameters
    ----------
    weights
        The matrices of `SharedWeights` and `LayerWeights` by name.
    backend_type
        The array operations that suit the type of the matrices.
    """

    def __init__(self, weights: Mapping[str, Tensor], backend_type: type[ArrayBackend] = ArrayBackend) -> None:
        self._backend = backend_type()
        self._weights = SharedWeights(**{field.name: weights[field.name] for field in fields(SharedWeights)})
        self._layers = [
            LayerWeights(**{field.name: weights[f"layer_{index}.{field.name}"] for field in fields(LayerWeights)})
            for index in range(LAYER_COUNT)
        ]
        type_embedding = self._encode(self._weights.message_type_encoder, encode_message_types())
        self._filters = _apply_affine(self._weights.message_filter, type_embedding) / _FILTER_DIVISOR
        # Expands two columns to the first and the second half of the channels.
        self._gate_expansion = self._backend.to_tensor(np.eye(2).repeat(STATE_SIZE // 2, axis=1))

    def __call__(self, batch: SubgraphBatch) -> tuple[Tensor, Tensor]:
        """Score a batch.

        Returns
        -------
        log_odds
            To be added to the candidates' evidence, shape (candidate_count,).
        state
            The new recurrent state, in [-1, 1], shape (candidate_count, STATE_SIZE).
        """
        backend = self._backend
        weights = self._weights
        candidate_count = len(batch.source)
        source_count = len(batch.source_features)
        target_count = len(batch.target_features)

        # Encode the inputs. The first channel doubles as an initial estimate of the log odds.
        source_embedding = self._encode(weights.source_encoder, batch.source_features)
        target_embedding = self._encode(weights.target_encoder, batch.target_features)
        preactivation = _apply_affine(weights.edge_encoder, backend.to_tensor(batch.edge_features))
        preactivation += backend.to_tensor(batch.state) @ (weights.state_encoder / STATE_SCALE)
        preactivation += backend.gather(source_embedding @ weights.source_projection, batch.source)
        preactivation += backend.gather(target_embedding @ weights.target_projection, batch.target)
        initial_log_odds = _INITIAL_LOG_ODDS_GAIN * preactivation[:, :1]
        hidden = backend.relu(preactivation)

        # Compute the terms that are the same in every layer.
        external_messages = self._compose_messages(
            backend.to_tensor(batch.external_state) / STATE_SCALE,
            backend.to_tensor(batch.external_probability[:, None]),
        )
        edge_skip = hidden @ weights.edge_skip
        external_sum = backend.convolve(self._filters, external_messages, batch.external_messages, candidate_count)
        source_skip = _apply_affine(weights.source_skip, source_embedding)
        pooling, unpooling = map(backend.to_tensor, _build_pooling_matrices(batch.source_xy))
        base_log_odds = initial_log_odds + backend.to_tensor(batch.evidence[:, None])

        for layer in self._layers:
            state = backend.tanh(hidden @ weights.state_head)
            probability, competition = self._compute_competition(batch, base_log_odds + hidden @ layer.logit_head)
            weighted_state = state * probability

            messages = self._compose_messages(state, probability)
            message_sum = backend.convolve(self._filters, messages, batch.internal_messages, candidate_count)
            message_sum += external_sum
            preactivation = message_sum @ layer.incoming_messages
            preactivation += edge_skip
            preactivation += hidden @ layer.hidden_update
            preactivation += competition @ layer.competition

            source_state = backend.scatter_add(weighted_state, batch.source, source_count)
            neighbourhood_term = unpooling @ (pooling @ source_state @ layer.neighbourhood_pool)
            batch_term = source_state.sum(0) / (source_count + _BATCH_MEAN_PSEUDOCOUNT) @ layer.batch_pool
            context = backend.relu(source_skip + source_state @ layer.source_pool + neighbourhood_term + batch_term)
            preactivation += backend.gather(context @ layer.node_update, batch.source)

            target_state = backend.scatter_add(weighted_state, batch.target, target_count)
            preactivation += backend.gather(target_state @ layer.target_pool, batch.target)
            hidden = backend.relu(preactivation)

        log_odds = _apply_affine(weights.output_head, hidden) + initial_log_odds
        return log_odds[:, 0], backend.tanh(hidden @ weights.state_head)

    def _compute_competition(self, batch: SubgraphBatch, log_odds: Tensor) -> tuple[Tensor, Tensor]:
        """Approximate the marginals by a softmax per source and a cap per target.

        Returns the probabilities, shape (candidate_count, 1), and four competition features: the probability, the
        competitors' demand for the target, and the logarithms of the softmax and of that demand.
        """
        backend = self._backend
        odds = backend.exp(log_odds.clip(*_LOG_ODDS_RANGE))
        source_total = 1 + backend.scatter_add(odds, batch.source, len(batch.source_features))  # 1 for no link.
        softmax = odds / backend.gather(source_total, batch.source)
        internal_demand = backend.scatter_add(softmax, batch.target, len(batch.target_features))
        external_demand = backend.to_tensor(batch.target_external_probability[:, None])
        demand = backend.gather(internal_demand + external_demand, batch.target)
        probability = softmax / demand.clip(min=1)
        competing_demand = (demand - softmax).clip(min=0)
        log_softmax = backend.log(softmax + 1e-3) / 3
        log_competing_demand = backend.log(competing_demand + 1e-3) / 3
        return probability, backend.hstack([probability, competing_demand, log_softmax, log_competing_demand])

    def _compose_messages(self, state: Tensor, probability: Tensor) -> Tensor:
        """Gate half of the channels by probability. The ungated rest lets an improbable flow gain support."""
        messages = self._backend.hstack([probability, self._backend.ones_like(probability)]) @ self._gate_expansion
        messages *= state + self._weights.message_bias
        return messages

    def _encode(self, matrix: Tensor, features: FloatArray) -> Tensor:
        return self._backend.relu(_apply_affine(matrix, self._backend.to_tensor(features)))


@cache
def load_edge_scorer() -> EdgeScorer:
    """Load the bundled edge scorer, once per process."""
    return EdgeScorer(load_array_model(EDGE_SCORER_PATH).weights)


def _apply_affine(matrix: Tensor, values: Tensor) -> Tensor:
    """Apply a layer whose bias is the first row of `matrix`."""
    result = values @ matrix[1:]
    result += matrix[0]
    return result


def _build_pooling_matrices(xy: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Build a low-rank spatial average: one matrix from the sources to a few centres, and one back."""
    x, y = xy.T
    centre_x, centre_y = xy[::_SOURCES_PER_POOLING_CENTRE].T
    weights = _SQUARED_POOLING_RADIUS / (
        _SQUARED_POOLING_RADIUS + (centre_x[:, None] - x) ** 2 + (centre_y[:, None] - y) ** 2
    )
    weights *= weights * weights  # The cube, faster than by a power.
    pooling = weights / (weights.sum(axis=1, keepdims=True) + 1)
    unpooling = (weights / (weights.sum(axis=0) + 1e-3)).T
    return pooling, unpooling
