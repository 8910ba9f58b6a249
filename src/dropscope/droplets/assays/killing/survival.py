"""Survival with right censoring, on the grid of a movie's frames."""

import numpy as np
import pandas as pd

from dropscope.core.statistics import compute_wilson_interval
from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.droplets.assays.metrics import Interval


def estimate_survival(end_index: IntArray, has_died: BoolArray, frame_count: int) -> pd.DataFrame:
    """Compute the Kaplan-Meier estimate in each frame.

    The 95% interval is Wilson's at Peto's effective sample size. Unlike Greenwood's, it has a width at 0 and at 1.

    Parameters
    ----------
    end_index
        Index of the frame in which each subject was first dead or else last seen, shape (n,).
    has_died
        False for a censored subject, shape (n,).
    frame_count
        Number of frames.

    Returns
    -------
    pandas.DataFrame
        One row per frame: `at_risk_count`, `death_count`, `survival`, `survival_low` and `survival_high`. The last
        three are NaN once all survivors are censored.
    """
    at_risk = len(end_index) - np.cumsum(np.bincount(end_index + 1, minlength=frame_count + 1))[:frame_count]
    deaths = np.bincount(end_index[has_died], minlength=frame_count)
    survival: FloatArray = np.cumprod(1 - deaths / np.maximum(at_risk, 1))
    previous_survival = np.append(1, survival[:-1])
    effective_size = pd.Series(at_risk / np.where(previous_survival > 0, previous_survival, np.nan)).ffill().to_numpy()
    survival, low, high = compute_wilson_interval(survival * effective_size, effective_size)
    columns = {"survival": survival, "survival_low": low, "survival_high": high}
    return pd.DataFrame({"at_risk_count": at_risk, "death_count": deaths} | columns)


def get_final_survival(curve: pd.DataFrame) -> Interval:
    """Get the estimate of a curve's last frame.

    Parameters
    ----------
    curve
        From `estimate_survival`.
    """
    return Interval(*map(float, curve[["survival", "survival_low", "survival_high"]].iloc[-1]))


def compute_specific_killing(exposed: Interval, alone: Interval) -> Interval:
    """Compute 1 - exposed / alone: the fraction killed, of the targets that would have survived on their own.

    The interval recovers each estimate's variance from its limits (MOVER; Donner and Zou 2012).

    Parameters
    ----------
    exposed, alone
        The survival of targets with and without effectors.
    """
    if not alone.low > 0:
        return Interval(np.nan, np.nan, np.nan)

    def compute_ratio_limit(exposed_limit: float, alone_limit: float, sign: int) -> float:
        product = exposed.value * alone.value
        numerator = exposed_limit * (2 * exposed.value - exposed_limit)
        denominator = alone_limit * (2 * alone.value - alone_limit)
        return float((product + sign * np.sqrt(np.maximum(product**2 - numerator * denominator, 0))) / denominator)

    highest = compute_ratio_limit(exposed.high, alone.low, 1)
    lowest = compute_ratio_limit(exposed.low, alone.high, -1) if exposed.value else 0.0
    return Interval(1 - exposed.value / alone.value, 1 - highest, 1 - lowest)
