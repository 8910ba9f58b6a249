"""Gradient descent on the weights of the edge scorer."""

from collections import defaultdict

import numpy as np
import torch

from dropscope.link.adaptive.network.edge_scorer import EdgeScorer
from recipes.linker.architecture import Weights
from recipes.linker.optimiser import SOAPOptimiser
from recipes.linker.rollout import TrainingSample
from recipes.linker.torch_backend import TorchBackend, propagate_beliefs

INITIAL_LEARNING_RATE = 3e-3
WARM_UP_UPDATE_COUNT = 100
DECAY_UPDATE_COUNT = 1500  # After this many, the learning rate falls with the square root of the update count.
MAX_GRADIENT_NORM = 20  # High, since large gradients come from confident errors, which must count in full.
# The gradient varies greatly between movies, so the result is the mean of the weights over all updates, weighted by the
# update's index to this power.
AVERAGING_EXPONENT = 2


def compute_loss(edge_scorer: EdgeScorer, sample: TrainingSample) -> torch.Tensor:
    """Compute the log loss of the marginal probabilities. A sample's weight grows sublinearly with its size."""
    motion_log_odds, _ = edge_scorer(sample.batch)
    log_odds = motion_log_odds + torch.from_numpy(sample.log_odds_offset)
    probability = propagate_beliefs(sample.batch.source, sample.batch.target, log_odds).probability
    likelihood = torch.where(torch.from_numpy(sample.is_correct), probability, 1 - probability)
    return -(likelihood + 1e-7).log().sum() * (len(likelihood) + 100) ** -0.3 / 100


class Learner:
    """Trains a copy of `weights`. Matrices of one shape are stacked, so an update has few operations."""

    def __init__(self, weights: Weights) -> None:
        names_by_shape = defaultdict(list)
        for name, matrix in weights.items():
            names_by_shape[matrix.shape].append(name)
        self._names = [name for names in names_by_shape.values() for name in names]
        self._averages = [
            torch.from_numpy(np.stack([weights[name] for name in names])) for names in names_by_shape.values()
        ]
        self._stacks = [stack.clone().requires_grad_() for stack in self._averages]
        self._optimisers = [SOAPOptimiser(stack) for stack in self._stacks]
        self._update_count = 0

    def get_averaged_weights(self) -> Weights:
        """Return the average of the weights over the updates so far."""
        matrices = [matrix for stack in self._averages for matrix in stack.numpy().copy()]
        return dict(zip(self._names, matrices, strict=True))

    def update_weights(self, minibatch: list[TrainingSample]) -> float:
        """Make one step, and return the loss before it."""
        matrices = [matrix for stack in self._stacks for matrix in stack.unbind()]
        edge_scorer = EdgeScorer(dict(zip(self._names, matrices, strict=True)), TorchBackend)
        loss = sum(compute_loss(edge_scorer, sample) for sample in minibatch)
        gradients = torch.autograd.grad(loss, self._stacks)
        flattened = torch.cat([gradient.flatten() for gradient in gradients]).nan_to_num(0, 0, 0)
        flattened /= (flattened.norm() / MAX_GRADIENT_NORM).clip(min=1)
        self._update_count += 1
        learning_rate = INITIAL_LEARNING_RATE * min(self._update_count / WARM_UP_UPDATE_COUNT, 1)
        learning_rate /= (1 + self._update_count / DECAY_UPDATE_COUNT) ** 0.5
        chunks = flattened.split([stack.numel() for stack in self._stacks])
        for optimiser, chunk, average in zip(self._optimisers, chunks, self._averages, strict=True):
            optimiser.step(chunk.view_as(average), learning_rate)
            average.lerp_(
                optimiser.matrices.detach(), (AVERAGING_EXPONENT + 1) / (AVERAGING_EXPONENT + self._update_count)
            )
        return loss.item()
