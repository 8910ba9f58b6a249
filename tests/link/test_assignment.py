from itertools import product

import numpy as np
import ot
import pytest

from dropscope.link.assignment import compute_marginals, solve_sinkhorn


@pytest.mark.parametrize(("epsilon", "rho"), [(0.05, 1.0), (0.02, 0.1), (0.2, 10.0)])
def test_sinkhorn_matches_pot(epsilon, rho):
    rng = np.random.default_rng(0)
    cost = rng.random((30, 24))
    source_mass = rng.uniform(0.5, 1.5, 30) / 30
    target_mass = rng.uniform(0.5, 1.5, 24) / 24
    source, target = np.indices(cost.shape).reshape(2, -1)
    plan = solve_sinkhorn(source, target, cost.ravel(), source_mass, target_mass, epsilon, rho, tolerance=1e-10)
    expected = ot.unbalanced.sinkhorn_unbalanced(
        source_mass, target_mass, cost, epsilon, rho, numItermax=5000, stopThr=1e-12
    )
    np.testing.assert_allclose(plan.reshape(cost.shape), expected, atol=1e-8)


def test_sinkhorn_handles_underflow_and_isolated_nodes():
    source = np.array([0, 0, 2, 2])
    target = np.array([0, 1, 0, 1])
    plan = solve_sinkhorn(source, target, np.array([1.0, 2, 2, 1]), np.ones(3), np.ones(3), 1e-4, 1.0, sweeps=100_000)
    np.testing.assert_allclose(plan, np.exp(-0.5) * np.array([1, 0, 0, 1]), atol=0.2)


@pytest.mark.parametrize("seed", range(5))
def test_marginals_match_enumeration_on_tree(seed):
    source = np.array([0, 0, 1, 1, 2, 2, 3])
    target = np.array([0, 1, 1, 2, 1, 3, 3])
    log_odds = np.random.default_rng(seed).normal(0, 3, len(source))
    subsets = np.array(list(product([False, True], repeat=len(source))))
    is_matching = np.array([len(set(source[mask])) == len(set(target[mask])) == mask.sum() for mask in subsets])
    weights = np.exp(subsets @ log_odds) * is_matching
    expected = weights @ subsets / weights.sum()
    np.testing.assert_allclose(compute_marginals(source, target, log_odds), expected, atol=1e-9)


def test_marginals_preserve_ratio_of_overflowing_odds():
    probability = compute_marginals(np.array([0, 0]), np.array([0, 1]), np.array([900, 900 + np.log(3)]))
    np.testing.assert_allclose(probability, [0.25, 0.75], atol=1e-3)
