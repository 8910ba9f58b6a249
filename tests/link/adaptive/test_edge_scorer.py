import numpy as np
import pytest
import torch

from dropscope.link.adaptive.frame_pair import BELIEF_PROPAGATION_SWEEPS
from dropscope.link.adaptive.network.edge_features import EDGE_FEATURE_NAMES
from dropscope.link.adaptive.network.edge_scorer import EDGE_SCORER_PATH, EdgeScorer, load_edge_scorer
from dropscope.link.adaptive.network.node_features import NODE_FEATURE_NAMES
from dropscope.link.assignment import compute_marginals
from dropscope.models.array_model import load_array_model
from recipes.linker.architecture import EDGE_SCORER_CARD, WEIGHT_SHAPES, initialise_weights
from recipes.linker.learner import Learner, compute_loss
from recipes.linker.rollout import collect_rollout
from recipes.linker.scenes.sampling import MovieDistribution
from recipes.linker.torch_backend import TorchBackend, propagate_beliefs
from recipes.linker.training import TRAINING_SCENES


@pytest.fixture(scope="module")
def sample():
    samples = collect_rollout(
        0, MovieDistribution(TRAINING_SCENES), load_array_model(EDGE_SCORER_PATH).weights
    ).training_samples
    return max(samples, key=lambda sample: len(sample.batch.external_messages.sender))


def load_torch_weights():
    weights = load_array_model(EDGE_SCORER_PATH).weights
    return {name: torch.tensor(matrix, requires_grad=True) for name, matrix in weights.items()}


def test_bundled_edge_scorer_matches_feature_names_and_recipe():
    model = load_array_model(EDGE_SCORER_PATH)
    assert model.card == EDGE_SCORER_CARD
    assert {name: matrix.shape for name, matrix in model.weights.items()} == WEIGHT_SHAPES


def test_feature_names_label_their_columns(sample):
    batch = sample.batch
    edge_features = dict(zip(EDGE_FEATURE_NAMES, batch.edge_features.T, strict=True))
    source_features = dict(zip(NODE_FEATURE_NAMES, batch.source_features.T, strict=True))
    np.testing.assert_allclose(edge_features["evidence"], batch.evidence / 5, rtol=1e-3, atol=1e-4)
    assert not source_features["has_informative_appearance"].any()
    constant_names = {name for name, values in source_features.items() if np.ptp(values) == 0}
    assert constant_names >= {name for name in NODE_FEATURE_NAMES if name.startswith("frame.")}
    np.testing.assert_array_equal(
        source_features["absolute_density_change"] + 0.01 > np.abs(source_features["fine_density_change"]), True
    )


def test_torch_and_numpy_backends_give_same_marginals(sample):
    batch = sample.batch
    torch_log_odds, _ = EdgeScorer(load_torch_weights(), TorchBackend)(batch)
    numpy_log_odds, _ = load_edge_scorer()(batch)
    actual = propagate_beliefs(batch.source, batch.target, torch_log_odds).probability
    expected = compute_marginals(batch.source, batch.target, numpy_log_odds, BELIEF_PROPAGATION_SWEEPS)
    np.testing.assert_allclose(actual.detach(), expected, atol=1e-3)


@pytest.mark.parametrize("name", ["message_type_encoder", "message_bias", "state_head", "target_projection"])
def test_gradients_match_finite_differences(sample, name):
    weights = load_torch_weights()
    compute_loss(EdgeScorer(weights, TorchBackend), sample).backward()
    gradient = weights[name].grad
    step = 2e-3 * gradient / gradient.norm()
    loss_above = compute_loss(EdgeScorer(weights | {name: weights[name] + step}, TorchBackend), sample)
    loss_below = compute_loss(EdgeScorer(weights | {name: weights[name] - step}, TorchBackend), sample)
    assert (loss_above - loss_below).item() / 2 == pytest.approx((gradient * step).sum().item(), rel=0.05)


def test_learner_lowers_loss_and_is_deterministic(sample):
    def compute_losses():
        learner = Learner(initialise_weights())
        return [learner.update_weights([sample]) for _ in range(6)]

    losses = compute_losses()
    assert losses[-1] < losses[0]
    assert compute_losses() == losses
