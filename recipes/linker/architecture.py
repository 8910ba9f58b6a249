"""The shapes, initial values and cards of the adaptive linker's networks."""

import numpy as np

from dropscope.core.types import FloatArray
from dropscope.link.adaptive.calibration import CALIBRATION_FEATURE_NAMES
from dropscope.link.adaptive.candidates import STATE_SIZE
from dropscope.link.adaptive.network.edge_features import EDGE_FEATURE_NAMES
from dropscope.link.adaptive.network.edge_scorer import EDGE_SCORER_INPUTS, LAYER_COUNT
from dropscope.link.adaptive.network.message_graph import MESSAGE_TYPE_FEATURE_NAMES
from dropscope.link.adaptive.network.node_features import NODE_FEATURE_NAMES
from dropscope.link.calibration import CALIBRATOR_INPUT
from dropscope.models.array_model import ArrayModelCard

type Weights = dict[str, FloatArray]

INITIAL_WEIGHT_GAIN = 0.4
INITIAL_IDENTITY_GAIN = 0.6  # Of `hidden_update`, so that gradients pass through all layers from the start.

# Each matrix has the shape (inputs, outputs), with one more input for a bias.
EMBEDDING_SIZE = 48
HIDDEN_SIZE = 40
COMPETITION_FEATURE_COUNT = 4
LAYER_SHAPES = {
    "incoming_messages": (STATE_SIZE, HIDDEN_SIZE),
    "target_pool": (STATE_SIZE, HIDDEN_SIZE),
    "source_pool": (STATE_SIZE, EMBEDDING_SIZE),
    "neighbourhood_pool": (STATE_SIZE, EMBEDDING_SIZE),
    "batch_pool": (STATE_SIZE, EMBEDDING_SIZE),
    "hidden_update": (HIDDEN_SIZE, HIDDEN_SIZE),
    "competition": (COMPETITION_FEATURE_COUNT, HIDDEN_SIZE),
    "node_update": (EMBEDDING_SIZE, HIDDEN_SIZE),
    "logit_head": (HIDDEN_SIZE, 1),
}
WEIGHT_SHAPES = {
    "message_type_encoder": (len(MESSAGE_TYPE_FEATURE_NAMES) + 1, EMBEDDING_SIZE),
    "message_filter": (EMBEDDING_SIZE + 1, STATE_SIZE),
    "message_bias": (1, STATE_SIZE),
    "source_encoder": (len(NODE_FEATURE_NAMES) + 1, EMBEDDING_SIZE),
    "target_encoder": (len(NODE_FEATURE_NAMES) + 1, HIDDEN_SIZE),
    "source_projection": (EMBEDDING_SIZE, HIDDEN_SIZE),
    "target_projection": (HIDDEN_SIZE, HIDDEN_SIZE),
    "source_skip": (EMBEDDING_SIZE + 1, EMBEDDING_SIZE),
    "edge_encoder": (len(EDGE_FEATURE_NAMES) + 1, HIDDEN_SIZE),
    "state_encoder": (STATE_SIZE, HIDDEN_SIZE),
    "edge_skip": (HIDDEN_SIZE, HIDDEN_SIZE),
    "state_head": (HIDDEN_SIZE, STATE_SIZE),
    "output_head": (HIDDEN_SIZE + 1, 1),
    **{f"layer_{index}.{name}": shape for index in range(LAYER_COUNT) for name, shape in LAYER_SHAPES.items()},
}

EDGE_SCORER_CARD = ArrayModelCard(
    description="Graph neural network that gives the adaptive linker's candidates their motion log odds.",
    inputs=EDGE_SCORER_INPUTS,
)
CALIBRATOR_CARD = ArrayModelCard(
    description="Calibrator of the adaptive linker's probabilities.",
    inputs={CALIBRATOR_INPUT: CALIBRATION_FEATURE_NAMES},
)


def initialise_weights() -> Weights:
    """Draw the edge scorer's initial weights."""
    rng = np.random.default_rng(0)
    weights = {
        name: rng.standard_normal((input_count, output_count), np.float32) * INITIAL_WEIGHT_GAIN / input_count**0.5
        for name, (input_count, output_count) in WEIGHT_SHAPES.items()
    }
    for index in range(LAYER_COUNT):
        weights[f"layer_{index}.hidden_update"] += INITIAL_IDENTITY_GAIN * np.eye(HIDDEN_SIZE)
    return weights
