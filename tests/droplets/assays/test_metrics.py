import numpy as np
import pytest
from scipy import stats

from dropscope.droplets.assays.metrics import Distribution, Proportion

KEY = {"table": "secretion", "channel": "PE", "name": "value", "label": "Value"}


@pytest.mark.parametrize(("count", "total"), [(0, 10), (3, 10), (200, 200)])
def test_proportion_has_wilson_interval(count, total):
    metric = Proportion(**KEY, count=count, total=total, denominator="cells", total_name="cell_count")
    low, high = stats.binomtest(count, total).proportion_ci(method="wilson")
    expected = {"cell_count": total, "value": count / total, "value_low": low, "value_high": high}
    assert metric.to_columns() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("size", [6, 31, 400])
def test_distribution_has_order_statistic_interval(size):
    values = np.random.default_rng(size).lognormal(size=size)
    interval = Distribution(**KEY, values=np.append(values, np.nan)).compute_interval()
    assert interval == pytest.approx((np.median(values), *stats.quantile_test(values).confidence_interval()))


def test_metrics_without_observations_are_missing():
    assert np.isnan(Distribution(**KEY, values=np.empty(0)).compute_interval()).all()
    assert np.isnan(Proportion(**KEY, count=0, total=0, denominator="cells", total_name="n").compute_interval()).all()
