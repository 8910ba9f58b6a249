"""Fit a probability calibrator (`dropscope.link.calibration`) to links whose truth is known."""

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from dropscope.core.types import BoolArray, FloatArray
from dropscope.link.calibration import MAX_PROBABILITY, predict_platt_parameters
from recipes.linker.torch_backend import TorchBackend

ENSEMBLE_SIZE = 4
HIDDEN_SIZE = 16
UPDATE_COUNT = 1500
BATCH_SIZE = 1024
MAX_LEARNING_RATE = 5e-3
WEIGHT_DECAY = 0.3
INITIAL_WEIGHT_SD = 0.03

type Sample = tuple[FloatArray, FloatArray, BoolArray]
"""For some links: their features, their uncalibrated probabilities, and whether they are correct."""


def fit_calibrator(samples: list[Sample], noise: float) -> dict[str, FloatArray]:
    """Train an ensemble of small networks, and merge it into one whose output is their mean.

    Parameters
    ----------
    samples
        The training data.
    noise
        Standard deviation of the noise added to the standardised features. It keeps the networks from memorising the
        individual movies.

    Returns
    -------
    dict
        The calibrator's weights, for unstandardised features.
    """
    features, probability, is_correct = (
        torch.from_numpy(np.concatenate(arrays)).float() for arrays in zip(*samples, strict=True)
    )
    mean = features.mean(0)
    sd = features.std(0) + 1e-3
    standardised = (features - mean) / sd
    log_odds = probability.double().clip(max=MAX_PROBABILITY).logit().float()
    members = [_fit_member(standardised, log_odds, is_correct, noise, seed) for seed in range(ENSEMBLE_SIZE)]

    hidden_layer = torch.hstack([member["hidden_layer"] for member in members])
    output_layer = torch.vstack([member["output_layer"] for member in members])
    # Fold the standardisation into the first layer, whose first row is the bias.
    hidden_layer[1:] /= sd[:, None]
    hidden_layer[0] -= mean @ hidden_layer[1:]
    return {"hidden_layer": hidden_layer.numpy(), "output_layer": output_layer.numpy() / ENSEMBLE_SIZE}


def _fit_member(
    features: torch.Tensor, log_odds: torch.Tensor, is_correct: torch.Tensor, noise: float, seed: int
) -> dict[str, torch.Tensor]:
    torch.manual_seed(seed)
    link_count, feature_count = features.shape
    weights = {
        "hidden_layer": torch.randn(feature_count + 1, HIDDEN_SIZE) * INITIAL_WEIGHT_SD,
        "output_layer": torch.zeros(HIDDEN_SIZE, 2),
    }
    optimiser = torch.optim.AdamW([matrix.requires_grad_() for matrix in weights.values()], weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, MAX_LEARNING_RATE, UPDATE_COUNT, pct_start=0.05, anneal_strategy="linear"
    )
    for rows in torch.randint(link_count, (UPDATE_COUNT, BATCH_SIZE)):
        noisy_features = features[rows] + noise * torch.randn(BATCH_SIZE, feature_count)
        scale, offset = predict_platt_parameters(weights, noisy_features, TorchBackend.tanh, TorchBackend.exp)
        optimiser.zero_grad()
        binary_cross_entropy_with_logits(scale * log_odds[rows] + offset, is_correct[rows]).backward()
        optimiser.step()
        schedule.step()
    return {name: matrix.detach() for name, matrix in weights.items()}
