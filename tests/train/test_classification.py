import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax

from dropscope.train.classification.balancing import fit_logit_calibration
from dropscope.train.classification.dataset import Dataset
from dropscope.train.classification.metrics import compute_auc
from dropscope.train.classification.trainer import cross_validate
from dropscope.train.counter.networks import PaperPreprocessing
from dropscope.train.viability.trainer import build_viability_task


@pytest.mark.parametrize("seed", range(3))
def test_auc_matches_pairwise_definition_with_ties(seed):
    rng = np.random.default_rng(seed)
    positive = rng.random(200) < 0.3
    scores = rng.integers(6, size=200) + positive
    differences = scores[positive][:, None] - scores[~positive]
    expected = np.mean(differences > 0) + np.mean(differences == 0) / 2
    assert compute_auc(scores[positive], scores[~positive]) == pytest.approx(expected)
    assert np.isnan(compute_auc(scores, []))


def test_calibration_recovers_posterior_of_imbalanced_classes():
    rng, prior = np.random.default_rng(0), np.array([0.85, 0.12, 0.03])
    labels = rng.choice(3, 20_000, p=prior)
    evidence = 2 * rng.normal(2 * np.eye(3)[labels])  # the exact log likelihoods of three Gaussians
    scale, offset = fit_logit_calibration(3 * evidence, labels, np.bincount(labels))
    error = softmax(3 * evidence * scale + offset, axis=1) - softmax(evidence + np.log(prior), axis=1)
    assert abs(error).mean() < 0.005


def test_select_grouping_prefers_coarsest_usable_unit():
    index = np.arange(60)
    table = pd.DataFrame({"label": np.where(index < 30, "a", "b"), "experiment": index // 30, "image": index % 6})
    crops = (index // 2).reshape(-1, 1, 1, 1)
    assert Dataset(crops, table, ("a", "b")).select_grouping()[0] == "image"
    assert Dataset(crops, table.assign(experiment=index % 2), ("a", "b")).select_grouping()[0] == "experiment"
    grouping, groups = Dataset(crops, table[["label"]], ("a", "b")).select_grouping()
    assert (grouping, groups.tolist()) == ("crop", (index // 2).tolist())  # copies of a crop stay together


def test_validation_fold_contains_every_class():
    table = pd.DataFrame({"label": ["a", "a", "b", "b"], "experiment": range(4)}).loc[np.arange(40) % 4]
    dataset = Dataset(np.random.default_rng(0).random((40, 1, 16, 16), np.float32), table, ("a", "b"))
    validation = cross_validate(dataset, build_viability_task(size=16, steps=1, batch=4))
    assert (validation.grouping, set(validation.labels)) == ("experiment", {0, 1})


def test_paper_preprocessing_removes_vertical_line_and_keeps_cell():
    y, x = np.mgrid[:64, :64]
    cell, line = 50.0 * (np.hypot(x - 20, y - 32) < 5), 80.0 * (abs(x - 40) < 3)
    with_line, without = PaperPreprocessing()(torch.tensor(200 - np.stack([cell + line, cell])[:, None]).float())
    torch.testing.assert_close(with_line, without, atol=1e-2, rtol=1e-2)
    assert without[0, 50:78, 28:54].abs().max() > 3
