"""The probability calibrator that the adaptive and the sequential linker share.

A calibrator is Platt scaling whose parameters depend on features of the link: a perceptron with one hidden layer gives
a scale and an offset for the link's log odds. Each linker computes its own features and has its own weights.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, logit

from dropscope.core.types import FloatArray, IntArray
from dropscope.models.array_model import load_array_model

MAX_PROBABILITY = 1 - 1e-6
"""Probabilities are clipped to this, so that their log odds are finite."""

CALIBRATOR_INPUT = "features"
"""The name of a calibrator's one input in its card."""

_LOG_SCALE_DIVISOR = 4  # Keeps the scale near 1 early in training.


def predict_platt_parameters(
    weights: Mapping[str, Any],
    features: Any,
    tanh: Callable[[Any], Any] = np.tanh,
    exp: Callable[[Any], Any] = np.exp,
) -> tuple[Any, Any]:
    """Evaluate a calibrator, on NumPy arrays or, for training, on torch tensors.

    Parameters
    ----------
    weights
        The matrices `hidden_layer`, whose first row is the bias, and `output_layer`.
    features
        Shape (row_count, feature_count).
    tanh, exp
        The array library's elementwise functions.

    Returns
    -------
    scale, offset
        Calibrated log odds are `scale * log_odds + offset`. Each has shape (row_count,).
    """
    bias = weights["hidden_layer"][0]
    matrix = weights["hidden_layer"][1:]
    output = tanh(features @ matrix + bias) @ weights["output_layer"]
    log_scale = output[:, 0] / _LOG_SCALE_DIVISOR
    offset = output[:, 1]
    return exp(log_scale), offset


def calibrate_probabilities(
    calibrator_path: Path, features: FloatArray, probability: FloatArray, feature_rows: IntArray | slice = slice(None)
) -> FloatArray:
    """Recalibrate link probabilities.

    Parameters
    ----------
    calibrator_path
        The calibrator's `.npz` file.
    features
        The columns that the calibrator's card names, shape (row_count, feature_count).
    probability
        Uncalibrated probabilities, shape (link_count,).
    feature_rows
        The row of `features` for each link. By default there is one row per link.
    """
    scale, offset = predict_platt_parameters(load_array_model(calibrator_path).weights, features)
    log_odds = logit(probability.astype(float).clip(max=MAX_PROBABILITY))
    return expit(scale[feature_rows] * log_odds + offset[feature_rows])
