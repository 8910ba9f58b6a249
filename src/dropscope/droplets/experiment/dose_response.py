"""Four-parameter logistic fits of a metric against a dose, on the means of the replicates."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dropscope.core.types import FloatArray
from dropscope.droplets.assays.metrics import Interval
from dropscope.droplets.experiment.design import MIN_DOSE_COUNT
from dropscope.droplets.experiment.series import MetricSeries

PARAMETER_COUNT = 4
HILL_BOUNDS = (0.2, 10)
EC50_MARGIN = np.log(100)
"""The search extends this far beyond the tested log doses, so that an EC50 outside them is recognised as such."""
START_COUNT = 4
SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class DoseResponse:
    """The fit to one series of doses."""

    group: str
    """The values of the other factors. Empty if the dose is the only one."""
    points: pd.DataFrame
    """`dose`, `replicate` and `value`, on the scale of the statistics."""
    parameters: FloatArray | None
    """Response at zero dose, response at saturation, log EC50 and Hill slope. None without a significant response."""
    ec50: Interval
    note: str


def evaluate_logistic(dose: FloatArray, parameters: FloatArray) -> FloatArray:
    """Evaluate the dose-response curve.

    Parameters
    ----------
    dose
        Non-negative, shape (n,).
    parameters
        As in `DoseResponse`, shape (4,).
    """
    baseline, plateau, log_ec50, hill_slope = parameters
    power = (dose / np.exp(log_ec50)) ** hill_slope
    return baseline + (plateau - baseline) * power / (1 + power)


def fit_dose_responses(series: MetricSeries) -> Iterator[DoseResponse]:
    """Fit a curve for each combination of the other factors that has enough doses.

    A combination without a dose of zero borrows the samples that have no other dose, such as a vehicle control.

    Parameters
    ----------
    series
        The metric's values.
    """
    design = series.design
    if design.dose is None or series.samples.empty:
        return
    conditions = pd.DataFrame({"dose": design.dose, "group": design.dose_groups}).groupby(design.condition).first()
    points = series.replicates.reset_index().join(conditions, on="condition")
    shared_controls = points[points.groupby("group").dose.transform("max") == 0]
    for name, own in points.groupby("group", sort=False):
        selected = pd.concat([shared_controls, own]) if own.dose.min() > 0 else own
        if selected.dose.nunique() >= MIN_DOSE_COUNT:
            yield _fit_group(str(name), selected)


def tabulate_dose_response(series: MetricSeries, fit: DoseResponse) -> dict[str, object]:
    """Convert a fit to its row of dose_response.csv.

    Parameters
    ----------
    series, fit
        A metric and one of its fits.
    """
    parameters = np.full(PARAMETER_COUNT, np.nan) if fit.parameters is None else fit.parameters
    baseline, plateau = series.restore_scale(parameters[:2])
    is_determined = not np.isnan(fit.ec50.value)
    return {
        **series.keys,
        "group": fit.group,
        **dict(zip(("ec50", "ec50_low", "ec50_high"), fit.ec50, strict=True)),
        "baseline": baseline,
        "plateau": plateau if is_determined else np.nan,
        "hill_slope": parameters[3] if is_determined else np.nan,
        "note": fit.note,
    }


def _fit_group(name: str, points: pd.DataFrame) -> DoseResponse:
    from scipy import stats  # Slow to import.

    unknown = Interval(np.nan, np.nan, np.nan)
    dose, value = points.dose.to_numpy(float), points.value.to_numpy(float)
    residual_df = len(points) - PARAMETER_COUNT
    if residual_df < 1:
        return DoseResponse(name, points, None, unknown, "too few samples")
    if np.ptp(value) == 0:
        return DoseResponse(name, points, None, unknown, "no significant response")
    parameters, jacobian = _fit_logistic(dose, value)
    residuals = value - evaluate_logistic(dose, parameters)
    error_variance = max(np.sum(residuals**2) / residual_df, 1e-12 * value.var())
    if _test_response(points, residuals) > SIGNIFICANCE_LEVEL:
        return DoseResponse(name, points, None, unknown, "no significant response")
    ec50 = float(np.exp(parameters[2]))
    if not dose[dose > 0].min() <= ec50 <= dose.max():
        return DoseResponse(name, points, parameters, unknown, "EC50 outside the tested doses")

    replicates = points.groupby("replicate").dose.nunique()
    if len(replicates) > 1 and replicates.min() >= MIN_DOSE_COUNT:
        # Replicates may differ in potency, which the residuals of one curve would understate.
        masks = [(points.replicate != replicate).to_numpy() for replicate in replicates.index]
        log_ec50s = [_fit_logistic(dose[mask], value[mask])[0][2] for mask in masks]
        df, variance, note = len(masks) - 1, np.var(log_ec50s) * (len(masks) - 1), "jackknife over replicates"
    else:
        df, variance = residual_df, error_variance * np.linalg.pinv(jacobian.T @ jacobian, rcond=0)[2, 2]
        note = "residuals of one replicate" if points.dose.is_unique else "residuals of the fit"
    half_width = stats.t.ppf(1 - SIGNIFICANCE_LEVEL / 2, df) * np.sqrt(abs(variance))
    if not half_width < EC50_MARGIN:
        return DoseResponse(name, points, parameters, unknown, "EC50 uncertain by more than 100-fold")
    interval = Interval(ec50, ec50 / np.exp(half_width), ec50 * np.exp(half_width))
    return DoseResponse(name, points, parameters, interval, f"interval from the {note}")


def _test_response(points: pd.DataFrame, residuals: FloatArray) -> float:
    """Compute the p-value of an F-test against no response. Replicates that span the doses each have an offset."""
    from scipy import stats  # Slow to import.

    is_crossed = points.groupby("replicate").dose.nunique().min() >= MIN_DOSE_COUNT
    blocks = points.replicate.to_numpy() if is_crossed else np.zeros(len(points))
    sums = pd.DataFrame({"null": points.value.to_numpy(), "fit": residuals})
    null_sum, fit_sum = ((sums - sums.groupby(blocks).transform("mean")) ** 2).sum()
    model_df = PARAMETER_COUNT - 1
    residual_df = len(points) - model_df - len(set(blocks))
    statistic = (null_sum - fit_sum) / model_df / max(fit_sum / residual_df, 1e-300)
    return float(stats.f.sf(statistic, model_df, residual_df))


def _fit_logistic(dose: FloatArray, value: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the best parameters of several starts, and the Jacobian of the curve there."""
    from scipy.optimize import least_squares

    lowest, highest = np.log(dose[dose > 0].min()), np.log(dose.max())
    scale = float(np.ptp(value)) or 1.0
    units = np.array([scale, scale, 1, 1])
    lower = [-np.inf, -np.inf, lowest - EC50_MARGIN, HILL_BOUNDS[0]]
    upper = [np.inf, np.inf, highest + EC50_MARGIN, HILL_BOUNDS[1]]
    ends = [value[dose == end].mean() / scale for end in (dose.min(), dose.max())]
    fits = [
        least_squares(lambda x: evaluate_logistic(dose, x) - value / scale, [*ends, start, 1], bounds=(lower, upper))
        for start in np.linspace(lowest, highest, START_COUNT)
    ]
    best = min(fits, key=lambda fit: fit.cost)
    return best.x * units, best.jac * scale / units
