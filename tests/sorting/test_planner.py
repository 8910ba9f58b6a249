import numpy as np
import pytest

from dropscope.models.card import ModelCard
from dropscope.sorting.planner import Dispenser, plan_threshold


def test_plan_threshold_matches_monte_carlo_dispenser():
    rng = np.random.default_rng(0)
    thresholds = np.linspace(0, 1, 101)
    cells = rng.poisson(0.3, 1_000_000)
    viable = rng.random(len(cells)) < 0.25
    score = np.where(viable, rng.beta(4, 2, len(cells)), rng.beta(2, 4, len(cells)))
    passing = [[None, (score[kind][:20_000, None] >= thresholds).sum(axis=0).tolist()] for kind in (viable, ~viable)]
    scores = dict(zip(["own_passing", "others_passing"], passing, strict=True))
    card = ModelCard(task="viability", classes=("dead", "viable"), training={"examples": [3, 1]}, scores=scores)
    plan = plan_threshold(card, Dispenser(rate_hz=30, volume_pl=150, cells_per_ml=2e6, deposit_s=2))
    wells = (cells == 1) & (score >= plan.threshold)
    seconds = len(cells) / 30 + 2 * wells.sum()
    assert plan.recommended.clone_recovery == pytest.approx(viable[wells].mean(), rel=0.03)
    assert plan.recommended.viable_per_s == pytest.approx(viable[wells].sum() / seconds, rel=0.03)
    assert plan.recommended.viable_per_s >= 0.9 * plan.table.viable_per_s.max()
    assert plan.recommended.growth_increase > 3
