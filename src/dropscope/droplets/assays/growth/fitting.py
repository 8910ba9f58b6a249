"""Least-squares fit of logistic growth with a lag phase, to many time series at once.

The model is `baseline + plateau * expit(rate * (max(t, lag) - midpoint))`. Residuals are taken after an arcsinh
transform, which weighs additive noise near the baseline and proportional noise above it equally. The
Levenberg-Marquardt iteration is vectorised over the series, since calling scipy for each would dominate a run's time.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit

from dropscope.core.errors import DropscopeError
from dropscope.core.statistics import MAD_TO_SD
from dropscope.core.types import FloatArray, IntArray

SECONDS_PER_HOUR = 3600
MIN_FIT_FRAMES = 6
MIN_PLATEAU_FRACTION = 0.8
"""A plateau is reported if the fitted curve reaches this fraction of it."""
MAX_RELATIVE_RATE_ERROR = 0.5
DEFAULT_CV = 0.05
MAX_ITERATIONS = 40
COST_TOLERANCE = 1e-3
LAG_TRANSITION_WIDTH = 0.005
"""Of the series' duration. It makes the end of the lag differentiable."""
BASELINE, LOG_PLATEAU, LOG_RATE, MIDPOINT, LAG = range(5)
"""The columns of the parameters. Times are fractions of the series' duration, and levels of its maximum."""
PRIOR_SD = np.array([1, 2, 3, 2, 0.5])
"""Weak priors around the initial values keep the parameters finite where the data do not determine them."""
LOWER_BOUNDS = np.array([-np.inf, -3, -3, -2, 0])
UPPER_BOUNDS = np.array([np.inf, 10, 7, 10, 1])
RESULT_COLUMNS = ("growth_rate_per_h", "growth_rate_error_per_h", "lag_s", "lag_error_s", "plateau")


@dataclass(frozen=True)
class NoiseModel:
    """The errors of a growth signal, in its own unit."""

    sd: float
    """Additive noise of one measurement."""
    cv: float
    """Noise in proportion to the signal."""
    baseline_sd: float
    """How far from zero the signal of a droplet without cells may be."""


def fit_growth(time_s: ArrayLike, signal: ArrayLike) -> pd.DataFrame:
    """Fit logistic growth with a lag phase to each of m time series.

    Parameters
    ----------
    time_s
        Increasing times, shape (t,).
    signal
        Values in proportion to biomass, less the blank, shape (m, t) or (t,). NaN is a missing value.

    Returns
    -------
    DataFrame
        One row per series: `growth_rate_per_h` and `lag_s` with their standard errors, and `plateau`. A value that the
        series does not determine is NaN.
    """
    times = np.asarray(time_s, float)
    values = np.atleast_2d(np.asarray(signal, float))
    if times.ndim != 1 or values.shape[1:] != times.shape or len(times) < MIN_FIT_FRAMES:
        raise DropscopeError(f"Give {MIN_FIT_FRAMES} times or more, and one value for each time in every series.")
    if not (np.diff(times) > 0).all():
        raise DropscopeError("The times of a growth curve must increase.")
    early_curvature = np.diff(values[:, : max(len(times) // 4, 3)], 2)
    sd = float(np.nan_to_num(MAD_TO_SD * pd.Series(early_curvature.ravel()).abs().median() / np.sqrt(6)))
    return fit_growth_curves(np.broadcast_to(times, values.shape), values, NoiseModel(sd, DEFAULT_CV, sd))


def fit_growth_curves(time_s: FloatArray, signal: FloatArray, noise: NoiseModel) -> pd.DataFrame:
    """Fit each series that has at least `MIN_FIT_FRAMES` values, and return its `RESULT_COLUMNS`.

    Parameters
    ----------
    time_s, signal
        Shape (m, t), with NaN in `signal` for missing values.
    noise
        The errors of `signal`.
    """
    is_measured = np.isfinite(signal) & np.isfinite(time_s)
    rows = np.flatnonzero((is_measured.sum(axis=1) >= MIN_FIT_FRAMES) & (is_measured & (signal > 0)).any(axis=1))
    results = np.full((len(signal), len(RESULT_COLUMNS)), np.nan)
    if len(rows):
        time_s, signal = (np.where(is_measured, values, np.nan)[rows] for values in (time_s, signal))
        start_s = np.nanmin(time_s, axis=1)
        duration_s = np.nanmax(time_s, axis=1) - start_s
        maximum = np.nanmax(signal, axis=1)
        problem = _Problem((time_s - start_s[:, None]) / duration_s[:, None], signal / maximum[:, None], noise, maximum)
        parameters, errors = problem.solve()
        rate = np.exp(parameters[:, LOG_RATE])
        rate_per_h = rate * SECONDS_PER_HOUR / duration_s
        reaches_plateau = expit(rate * (1 - parameters[:, MIDPOINT])) >= MIN_PLATEAU_FRACTION
        columns = [
            rate_per_h,
            rate_per_h * errors[:, LOG_RATE],
            start_s + duration_s * parameters[:, LAG],
            duration_s * errors[:, LAG],
            np.where(reaches_plateau, maximum * np.exp(parameters[:, LOG_PLATEAU]), np.nan),
        ]
        results[rows] = np.where(errors[:, LOG_RATE] <= MAX_RELATIVE_RATE_ERROR, columns, np.nan).T
    return pd.DataFrame(results, columns=RESULT_COLUMNS)


class _Problem:
    """m series of t values, each scaled to a duration and a maximum of 1."""

    def __init__(self, time: FloatArray, signal: FloatArray, noise: NoiseModel, maximum: FloatArray) -> None:
        self.weights = np.isfinite(signal) / noise.cv
        self.time = np.nan_to_num(time)
        self.scale = np.fmax(noise.sd / maximum, 1e-6)[:, None] / noise.cv
        self.target = np.arcsinh(np.nan_to_num(signal) / self.scale)
        self.initial = _estimate_initial_parameters(time, signal)
        self.prior_sd = np.tile(PRIOR_SD, (len(signal), 1))
        self.prior_sd[:, BASELINE] = np.clip(noise.baseline_sd / maximum, 1e-6, PRIOR_SD[BASELINE])

    def solve(self) -> tuple[FloatArray, FloatArray]:
        """Return the parameters and their standard errors, each of shape (m, 5)."""
        parameters = self.initial.copy()
        active = np.arange(len(parameters))
        cost, gradient, hessian = self._evaluate(parameters, active)
        damping = np.full(len(parameters), 0.01)
        for _ in range(MAX_ITERATIONS):
            damped = hessian[active] * (1 + damping[active, None, None] * np.eye(len(PRIOR_SD)))
            step = np.linalg.solve(damped, -gradient[active, :, None])[..., 0]
            trial = (parameters[active] + step).clip(LOWER_BOUNDS, UPPER_BOUNDS)
            trial_cost, trial_gradient, trial_hessian = self._evaluate(trial, active)
            decrease = cost[active] - trial_cost
            is_better = decrease > 0
            accepted = active[is_better]
            parameters[accepted] = trial[is_better]
            cost[accepted] = trial_cost[is_better]
            gradient[accepted] = trial_gradient[is_better]
            hessian[accepted] = trial_hessian[is_better]
            damping[active] *= np.where(is_better, 0.25, 6)
            active = active[~is_better | (decrease > COST_TOLERANCE)]
            if len(active) == 0:
                break
        # A worse fit than the noise model expects widens the errors.
        degrees_of_freedom = np.count_nonzero(self.weights, axis=1) - len(PRIOR_SD)
        variance = np.linalg.inv(hessian).diagonal(axis1=1, axis2=2) * np.fmax(cost / degrees_of_freedom, 1)[:, None]
        return parameters, np.sqrt(variance)

    def _evaluate(self, parameters: FloatArray, rows: IntArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Compute the sum of squares of some series, half its gradient, and half its Gauss-Newton Hessian."""
        baseline, log_plateau, log_rate, midpoint, lag = parameters.T[..., None]
        rate = np.exp(log_rate)
        past_lag = (self.time[rows] - lag) / LAG_TRANSITION_WIDTH
        exponent = rate * (lag + LAG_TRANSITION_WIDTH * np.logaddexp(0, past_lag) - midpoint)
        fraction = expit(exponent)
        biomass = np.exp(log_plateau) * fraction
        slope = biomass * (1 - fraction)
        derivatives = [np.ones_like(slope), biomass, slope * exponent, -slope * rate, slope * rate * expit(-past_lag)]
        model = baseline + biomass
        jacobian = np.stack(derivatives, axis=1) * (self.weights[rows] / np.hypot(model, self.scale[rows]))[:, None]
        residuals = self.weights[rows] * (np.arcsinh(model / self.scale[rows]) - self.target[rows])
        prior_sd = self.prior_sd[rows]
        prior_residuals = (parameters - self.initial[rows]) / prior_sd
        return (
            np.sum(residuals**2, axis=1) + np.sum(prior_residuals**2, axis=1),
            (jacobian @ residuals[..., None])[..., 0] + prior_residuals / prior_sd,
            jacobian @ jacobian.mT + np.eye(len(PRIOR_SD)) / prior_sd[:, None] ** 2,
        )


def _estimate_initial_parameters(time: FloatArray, signal: FloatArray) -> FloatArray:
    """Estimate the parameters from the times at which each series first passes 12% and 50% of its rise."""
    start = np.nanmin(signal, axis=1, keepdims=True).clip(0)
    early, midpoint = (np.where(signal >= start + level * (1 - start), time, 1).min(axis=1) for level in (0.12, 0.5))
    rate = 2 / np.maximum(midpoint - early, 1 / time.shape[1])  # expit(-2) is 12%.
    zeros = np.zeros(len(signal))
    return np.column_stack([zeros, zeros, np.log(rate), midpoint, early / 3])
