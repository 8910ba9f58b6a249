import numpy as np
import pytest
from scipy.stats import median_abs_deviation

from dropscope.core.statistics import compute_calibration_error, compute_robust_sd


def test_robust_sd_matches_scipy():
    values = np.random.default_rng(0).standard_cauchy(500)
    assert compute_robust_sd(values) == pytest.approx(median_abs_deviation(values, scale="normal"), rel=1e-4)


def test_calibration_error_weights_bins_by_count():
    # Three predictions state 1.0 and two are correct; one states 0.25 and is wrong.
    assert compute_calibration_error([1, 1, 1, 0.25], [1, 1, 0, 0]) == pytest.approx((1 + 0.25) / 4)
