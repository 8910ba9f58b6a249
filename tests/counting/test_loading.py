import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import dropscope
from dropscope.core.errors import DropscopeError

COLUMNS = ["p_empty", "p_single", "p_several"]
TRAINING_PRIOR = np.array([0.67, 0.27, 0.06])


def simulate_counts(class_fractions, droplet_count=2000, seed=0, separation=2.5):
    """Exact posteriors under the training prior, for Gaussian evidence of each droplet's class."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, droplet_count, p=class_fractions)
    evidence = separation * np.eye(3)[labels] + rng.standard_normal((droplet_count, 3))
    return pd.DataFrame(softmax(separation * evidence + np.log(TRAINING_PRIOR), axis=1), columns=COLUMNS)


@pytest.mark.parametrize("class_fractions", [(1, 0, 0), (0.9, 0.09, 0.01), (0.2, 0.3, 0.5), (0, 0.5, 0.5)])
def test_loading_is_not_biased_towards_training_prior(class_fractions):
    loading = dropscope.estimate_loading(simulate_counts(class_fractions))
    assert list(loading.class_fractions.values()) == pytest.approx(class_fractions, abs=0.025)
    assert loading.low <= 1 - class_fractions[0] <= loading.high
    assert loading.high - loading.low < 0.1
    assert ("would not be seen" in loading.describe()) == (class_fractions[0] == 1)


@pytest.mark.parametrize("occupied_fraction", [0.1, 0.35, 0.65])
def test_loading_is_robust_to_clutter_in_empty_droplets(occupied_fraction):
    rng = np.random.default_rng(0)
    is_occupied = np.arange(2000) < 2000 * occupied_fraction
    p_occupied = expit(np.where(is_occupied, rng.normal(4.5, 1, 2000), rng.normal(-1.5, 1.3, 2000)))
    counts = pd.DataFrame(np.column_stack([1 - p_occupied, 0.8 * p_occupied, 0.2 * p_occupied]), columns=COLUMNS)
    loading = dropscope.estimate_loading(counts)
    assert loading.occupied_fraction == pytest.approx(occupied_fraction, abs=0.03)
    assert loading.low < occupied_fraction < loading.high


def test_corrected_counts_override_probabilities():
    is_corrected = np.arange(2000) < 600
    counts = simulate_counts((1, 0, 0)).assign(cells=3 * is_corrected, cells_corrected=is_corrected)
    assert dropscope.estimate_loading(counts).occupied_fraction == pytest.approx(0.3, abs=0.01)


def test_interval_covers_truth_in_small_samples():
    loadings = [dropscope.estimate_loading(simulate_counts((0.85, 0.13, 0.02), 80, seed)) for seed in range(60)]
    assert np.mean([loading.low <= 0.15 <= loading.high for loading in loadings]) > 0.9


def test_abstentions_widen_interval_or_prevent_estimate():
    counts = simulate_counts((0.9, 0.09, 0.01))
    assert dropscope.estimate_loading(counts.reindex(range(2500))).high > 0.28
    assert dropscope.estimate_loading(counts.reindex(range(5000))) is None
    assert dropscope.estimate_loading(counts[:0]) is None


def test_repeated_frames_do_not_narrow_interval():
    counts = simulate_counts((0.9, 0.09, 0.01), 200)
    movie = pd.concat([counts.assign(frame=frame) for frame in range(5)])
    assert dropscope.estimate_loading(movie)[:3] == pytest.approx(dropscope.estimate_loading(counts)[:3], abs=1e-3)


def test_table_without_probabilities_is_rejected():
    with pytest.raises(DropscopeError, match="p_empty"):
        dropscope.estimate_loading(pd.DataFrame({"cells": [0, 1]}))
