"""The label noise of a tilted slide.

A label is the depth midway between the two slides, and the cell may be anywhere between them. The residual is therefore
uniform over the gap, blurred by the network's own error, with a heavy-tailed component for outliers.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import ndtr, softmax

from dropscope.core.types import FloatArray

OUTLIER_FRACTION = 0.01  # labels that fit no model, such as those of merged cells

# The loss. Depths are scaled to the range from -1 to 1.
HALF_GAP_QUANTILE = 0.86
HALF_GAP_UPDATE_RATE = 0.02
MIN_HALF_GAP = 0.02
EDGE_SHARPNESS = 4  # half gaps per standard deviation of the blur
OVERSHOOT_PENALTY = 1.2
EXTREME_DEPTH = 0.66
EXTREME_TRANSITION = 0.07
EXTREME_EXTRA_WEIGHT = 2

# The calibration.
MAX_SLOPE_CHANGE = 0.3
SURFACE_LOGIT_PRIOR = -2
SURFACE_LOGIT_PENALTY = 0.002


class SlabLoss:
    """The negative log-likelihood of a label, given the predicted depth of its cell.

    Squared error biases the estimates at both ends of the range inwards, since no label lies beyond. This likelihood is
    normalised over the distribution of the labels, so a prediction beyond all of them is not penalised.

    Parameters
    ----------
    label_quantiles
        Evenly spaced quantiles of the sampled labels, scaled from -1 to 1.
    """

    def __init__(self, label_quantiles: torch.Tensor) -> None:
        self._label_quantiles = label_quantiles

    def __call__(self, depth: torch.Tensor, label: torch.Tensor, half_gap: torch.Tensor) -> torch.Tensor:
        """Compute the mean loss, and update `half_gap` in place as a moving average of a quantile of the residuals."""
        residual = (depth - label).abs()
        with torch.no_grad():
            half_gap.lerp_(residual.quantile(HALF_GAP_QUANTILE).clamp(min=MIN_HALF_GAP), HALF_GAP_UPDATE_RATE)
        half_gap = half_gap.clone()
        normaliser = _compute_slab_density((depth[:, None] - self._label_quantiles).abs(), half_gap).mean(1)
        loss = torch.log(normaliser / _compute_slab_density(residual, half_gap))
        loss = loss + OVERSHOOT_PENALTY * (residual / half_gap - 1).clamp(min=0) ** 2
        # Few cells reach the ends of the range, so each has a larger weight.
        weight = 1 + EXTREME_EXTRA_WEIGHT * torch.sigmoid((depth.detach().abs() - EXTREME_DEPTH) / EXTREME_TRANSITION)
        return (loss * weight).sum() / weight.sum()


def _compute_slab_density(residual: torch.Tensor, half_gap: torch.Tensor) -> torch.Tensor:
    inlier_density = torch.special.ndtr(EDGE_SHARPNESS * (1 - residual / half_gap))
    return inlier_density + OUTLIER_FRACTION / (1 + (residual / half_gap) ** 2)


class DepthCalibration(NamedTuple):
    """The linear map `offset + slope * prediction` to micrometres, and the two sources of error."""

    offset: float
    slope: float
    error: float
    """Standard deviation of the network's own error."""
    half_gap: float
    """Half-width of the label noise."""


def fit_depth_calibration(
    prediction: FloatArray, label: FloatArray, weight: FloatArray, is_tilted: bool
) -> DepthCalibration:
    """Fit out-of-fold predictions to their labels by maximum likelihood.

    The slides are sharp limits to a cell's depth, so the blur of those limits in the predictions is the network's own
    error. Predictions are regressed on labels; the reverse would bias the slope by regression dilution.

    Parameters
    ----------
    prediction
        Uncalibrated outputs, shape (n,).
    label
        Depths in micrometres, shape (n,).
    weight
        Weight of each example, shape (n,).
    is_tilted
        Whether the labels come from a tilted slide. Otherwise they are exact, and the fit is linear least squares.
    """
    gain, intercept = np.polyfit(label, prediction, 1, w=np.sqrt(weight))
    estimate = (prediction - intercept) / gain
    rms = float(np.sqrt(np.average((estimate - label) ** 2, weights=weight)))
    if not is_tilted:
        return DepthCalibration(-intercept / gain, 1 / gain, rms, 0.0)

    # The refinement works in units of the RMS residual, around the mean label.
    mean_label = label.mean()
    estimate = (estimate - mean_label) / rms
    label = (label - mean_label) / rms
    slope_unit = 1 / label.std()

    def unpack_parameters(parameters: FloatArray) -> DepthCalibration:
        offset, slope_change, log_error, log_half_gap, *_ = parameters
        return DepthCalibration(offset, 1 + slope_unit * slope_change, np.exp(log_error), np.exp(log_half_gap))

    def compute_cost(parameters: FloatArray) -> float:
        offset, slope, error, half_gap = unpack_parameters(parameters)
        surface_logits = parameters[-2:]
        # A mixture of cells between the slides and of cells that swim along either surface.
        between, top, bottom = softmax([0, *surface_logits])
        residual = offset + slope * estimate - label
        upper = (residual - half_gap) / error
        lower = (residual + half_gap) / error
        at_surface = (top * np.exp(-(upper**2) / 2) + bottom * np.exp(-(lower**2) / 2)) / (np.sqrt(2 * np.pi) * error)
        in_gap = between * (ndtr(lower) - ndtr(upper)) / (2 * half_gap)
        density = in_gap + at_surface + OUTLIER_FRACTION / (np.pi * (1 + residual**2))
        penalty = SURFACE_LOGIT_PENALTY * np.sum((surface_logits - SURFACE_LOGIT_PRIOR) ** 2)
        return float(-np.average(np.log(density * slope), weights=weight) + penalty)

    initial_values, bounds = zip(
        (0, (-1, 1)),  # offset
        (0, (-MAX_SLOPE_CHANGE / slope_unit, MAX_SLOPE_CHANGE / slope_unit)),  # slope change
        (-1, (-2.5, 0.5)),  # log error
        (0.3, (-3, 1)),  # log half gap
        (SURFACE_LOGIT_PRIOR, (-6, 0)),  # logit of the top surface
        (SURFACE_LOGIT_PRIOR, (-6, 0)),  # logit of the bottom surface
        strict=True,
    )
    fit = unpack_parameters(minimize(compute_cost, initial_values, bounds=bounds).x)
    return DepthCalibration(
        offset=mean_label + rms * fit.offset - fit.slope * (intercept / gain + mean_label),
        slope=fit.slope / gain,
        error=rms * fit.error,
        half_gap=rms * fit.half_gap,
    )
