"""Effect sizes and tests between conditions. The replicate is the unit, never the cell."""

import warnings

import numpy as np
import pandas as pd

from dropscope.droplets.assays.metrics import Proportion
from dropscope.droplets.experiment.series import MetricSeries

MIN_PAIRED_FRACTION = 0.75
"""A test is paired, and leaves out the unmatched replicates, if this fraction of each condition's are matched."""


def compare_conditions(series: MetricSeries) -> pd.DataFrame:
    """Compare one metric between the conditions of each contrast.

    Parameters
    ----------
    series
        The metric's values.

    Returns
    -------
    pandas.DataFrame
        One row per contrast with data on both sides. `effect` is a difference of means, or a ratio of geometric means,
        as `effect_type` says. `adjusted_p_value` is Holm's, over this metric's contrasts.
    """
    rows = []
    for condition, reference in series.design.contrasts:
        values, reference_values = _match_replicates(series.get_replicates(condition), series.get_replicates(reference))
        if values.empty or reference_values.empty:
            continue
        test, low, high, p_value = _run_t_test(values, reference_values)
        if isinstance(series.metric, Proportion):
            low, high = np.clip([low, high], -1, 1)
        estimates = [values.mean(), reference_values.mean(), values.mean() - reference_values.mean(), low, high]
        names = ["mean", "reference_mean", "effect", "effect_low", "effect_high"]
        row = {
            "condition": condition,
            "reference": reference,
            "replicate_count": len(values),
            "reference_replicate_count": len(reference_values),
            "effect_type": "ratio" if series.is_logarithmic else "difference",
            **dict(zip(names, series.restore_scale(np.array(estimates)), strict=True)),
            "test": test,
            "p_value": p_value,
        }
        rows.append(series.keys | row)
    comparisons = pd.DataFrame(rows)
    return comparisons.assign(adjusted_p_value=_adjust_by_holm(comparisons.p_value)) if rows else comparisons


def _match_replicates(values: pd.Series, reference: pd.Series) -> tuple[pd.Series, pd.Series]:
    matched = values.index.intersection(reference.index)
    is_paired = len(matched) >= max(2, MIN_PAIRED_FRACTION * max(len(values), len(reference)))
    return (values[matched], reference[matched]) if is_paired else (values, reference)


def _run_t_test(values: pd.Series, reference: pd.Series) -> tuple[str, float, float, float]:
    """Return the test's name, the 95% limits of the difference, and the two-sided p-value."""
    from scipy import stats  # Slow to import.

    if min(len(values), len(reference)) < 2:
        return "none: one replicate", np.nan, np.nan, np.nan
    is_paired = values.index.equals(reference.index)
    variance = (values - reference).var() if is_paired else values.var() + reference.var()
    if variance <= 1e-20 * (values.abs().max() + reference.abs().max()) ** 2:
        return "none: no variation", np.nan, np.nan, np.nan
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # One side may be constant.
        result = (
            stats.ttest_rel(values, reference) if is_paired else stats.ttest_ind(values, reference, equal_var=False)
        )
    low, high = result.confidence_interval()
    return "paired t-test" if is_paired else "Welch's t-test", low, high, result.pvalue


def _adjust_by_holm(p_values: pd.Series) -> pd.Series:
    ordered = p_values.dropna().sort_values()
    return (ordered * np.arange(len(ordered), 0, -1)).cummax().clip(upper=1)
