"""Class imbalance: balanced batches for training, and the calibration that restores the class prior afterwards."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch.nn import functional

from dropscope.core.types import FloatArray, IntArray
from dropscope.train.classification.network import Classifier
from dropscope.train.engine.loop import predict_in_batches

PSEUDOCOUNT = 10  # added to each class's count, so that a very rare class does not dominate training
LABEL_SMOOTHING = 0.02  # limits the effect of wrong labels; calibration restores the confidence
LOG_SCALE_PENALTY = 4
FEATURE_BATCH_SIZE = 256


@dataclass
class BalancedSampler:
    """Augmented batches in which all classes weigh alike.

    The sampling probability and the loss weight of an example are each the inverse square root of its class's count.
    """

    crops: torch.Tensor
    labels: IntArray
    rows: IntArray
    """Indices of the examples to draw from."""
    class_count: int
    augment: Callable[[torch.Tensor], torch.Tensor]

    def __post_init__(self) -> None:
        counts = np.bincount(self.labels[self.rows], minlength=self.class_count)
        weights = (counts + PSEUDOCOUNT) ** -0.5
        prior = (counts + 0.01) / (counts + PSEUDOCOUNT)  # after balancing; never 0, so that its logarithm is finite
        self._weights = torch.tensor(weights, dtype=torch.float32, device=self.crops.device)
        self._prior = torch.tensor(prior / prior.sum(), dtype=torch.float32, device=self.crops.device)
        self._cumulative_weights = np.cumsum(weights[self.labels[self.rows]])

    def sample_batch(self, rng: np.random.Generator, size: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Draw augmented crops and their labels.

        Parameters
        ----------
        rng
            Selects the examples. Augmentation uses torch's generator.
        size
            Number of examples.
        """
        draws = rng.random(size) * self._cumulative_weights[-1]
        rows = self.rows[np.searchsorted(self._cumulative_weights, draws)]
        index, labels = torch.as_tensor(np.stack([rows, self.labels[rows]]), device=self.crops.device)
        return self.augment(self.crops[index].float()), labels

    def compute_loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Compute the class-weighted, logit-adjusted cross-entropy with label smoothing.

        Parameters
        ----------
        logits
            Shape (examples, classes).
        labels
            Class indices, shape (examples,).
        """
        # Logit adjustment keeps a fine-tuned network from forgetting a class that has almost no examples.
        log_probabilities = (logits.float() + self._prior.log()).log_softmax(1)
        cross_entropy = functional.nll_loss(log_probabilities, labels, reduction="none")
        losses = (1 - LABEL_SMOOTHING) * cross_entropy - LABEL_SMOOTHING * (log_probabilities * self._prior).sum(1)
        return (losses * self._weights[labels]).sum() / self._weights[labels].sum()

    def sample_features(self, network: Classifier, count: int = 2048) -> torch.Tensor:
        """Compute the backbone's features of augmented examples, shape (count, features).

        Parameters
        ----------
        network
            The trained classifier.
        count
            Number of examples, a multiple of `FEATURE_BATCH_SIZE`.
        """
        rng = np.random.default_rng(0)
        batches = (self.sample_batch(rng, FEATURE_BATCH_SIZE) for _ in range(count // FEATURE_BATCH_SIZE))
        return torch.cat([predict_in_batches(network.body, crops) for crops, _ in batches])


def fit_logit_calibration(logits: FloatArray, labels: IntArray, class_counts: IntArray) -> tuple[float, FloatArray]:
    """Fit temperature scaling with a bias for each class.

    An L2 penalty shrinks the fit towards a scale of 1 and the log prior, which only undoes the class balancing.

    Parameters
    ----------
    logits
        Held-out logits, shape (examples, classes).
    labels
        Class indices, shape (examples,).
    class_counts
        Number of examples of each class, which defines the prior.

    Returns
    -------
    scale : float
        Factor on the logits.
    offset : FloatArray
        Bias to add after scaling, shape (classes,).
    """
    log_prior = np.log(class_counts + PSEUDOCOUNT)
    log_prior -= log_prior.mean()

    def compute_cost(parameters: FloatArray) -> float:
        log_scale = parameters[0]
        bias = parameters[1:]
        log_probabilities = log_softmax(logits * np.exp(log_scale) + log_prior + bias, axis=1)
        log_likelihood = log_probabilities[np.arange(len(labels)), labels].sum()
        return float(-log_likelihood + LOG_SCALE_PENALTY * log_scale**2 + bias @ bias)

    log_scale, *bias = minimize(compute_cost, np.zeros(len(class_counts) + 1)).x
    return float(np.exp(log_scale)), log_prior + bias
