from itertools import product

import numpy as np
import pandas as pd
import pytest

from dropscope.api.tracks import evaluate, link_table
from dropscope.link.adaptive.small_steps.linker import link_small_steps
from dropscope.link.cycle_expansion import compute_cycle_marginals
from dropscope.link.objects import LinkConstraints, iterate_positions
from dropscope.link.settings import LinkSettings
from dropscope.simulate.droplets.detections import make_chamber, simulate_detections
from dropscope.tracks.rows import find_previous_rows
from tests.link.random_walks import simulate_random_walks


def find_solved_pairs(table):
    ((rows, objects),) = iterate_positions(table)
    is_allowed = np.ones(len(rows), bool)
    return link_small_steps(objects, LinkConstraints(is_allowed, is_allowed, np.zeros((0, 2), int)), 2, 1).mask


def make_grid(shift=0.0, frame_count=14, side=8):
    rng = np.random.default_rng(0)
    frame, truth = np.divmod(np.arange(frame_count * side**2), side**2)
    x, y = np.divmod(truth, side) + rng.normal(0, 0.01, (2, len(truth)))
    return pd.DataFrame({"frame": frame, "truth": truth, "x": x + shift * frame, "y": y})


def add_features(table, noise):
    rng = np.random.default_rng(1)
    features = rng.normal(size=(table.truth.max() + 1, 16))[table.truth] + rng.normal(0, noise, (len(table), 16))
    return table.reset_index(drop=True).join(pd.DataFrame(features).add_prefix("feature_"))


@pytest.mark.parametrize(
    ("edges", "log_odds"),
    [
        ([(0, 0), (1, 1), (0, 1), (1, 0)], [14, 14, 13.5, 13]),
        ([(0, 0), (1, 0)], [9, 8]),
        ([(0, 0), (0, 1)], [9, 8]),
        ([(0, 0), (1, 1), (2, 2), (0, 1), (1, 2), (2, 0)], [12, 12, 12, 11, 12, 11]),
        ([(0, 0), (1, 1)], [0.5, -3]),
    ],
)
def test_cycle_marginals_match_enumeration(edges, log_odds):
    source, target = np.array(edges).T
    subsets = np.array(list(product([False, True], repeat=len(edges))))
    matchings = subsets[[len(set(source[mask])) == len(set(target[mask])) == mask.sum() for mask in subsets]]
    weights = np.exp(matchings @ np.array(log_odds, float))
    probability = compute_cycle_marginals(source, target, np.array(log_odds, float))
    np.testing.assert_allclose(probability, weights @ matchings / weights.sum(), atol=0.002)


@pytest.mark.parametrize(
    "scene", [{"step": 0.07}, {"step": 0.04, "missed": 0.1, "drift": 0.1}, {"step": 0.07, "axes": "xyz"}]
)
def test_long_movie_is_calibrated(scene):
    table = simulate_random_walks(50, 150, **scene)
    assert find_solved_pairs(table).mean() > 0.95
    tracks = link_table(table, LinkSettings(min_probability=0))
    figures = evaluate(tracks).figures
    assert figures["recall"] > 0.975
    assert figures["calibration_error"] < 0.006
    error_count = figures["links"] * (1 - figures["precision"])
    assert error_count == pytest.approx((1 - tracks.link_probability).sum(), rel=0.35, abs=8)


@pytest.mark.parametrize("max_gap", [0, 1, 4])
def test_links_respect_max_gap(max_gap):
    table = simulate_random_walks(30, 20, 0.01)
    table = table[~((table.truth < 5) & table.frame.between(8, 8 + table.truth))]
    tracks = link_table(table, LinkSettings(max_gap=max_gap))
    assert tracks.groupby("track").frame.diff().max() == max_gap + 1
    assert tracks.track.nunique() == 35 - max_gap


def test_links_respect_constraints():
    table = simulate_random_walks(30, 20, 0.01)
    previous = find_previous_rows(link_table(table, pinned=[(60, 91)], forbidden=[(125, 155), (-1, 200)]))
    assert (previous[91], previous[200]) == (60, -1)
    assert previous[155] != 125
    assert previous[156] == 126


def test_stage_jump_is_left_to_networks_and_gaps_cross_it():
    table = simulate_random_walks(60, 20, 0.01, missed=0.03)
    table.loc[table.frame >= 9, "x"] += 2.5
    assert np.flatnonzero(~find_solved_pairs(table)).tolist() == [8]
    assert evaluate(link_table(table)).figures["whole_tracks"] > 0.95


def test_streaming_lattice_is_not_solved():
    assert find_solved_pairs(make_grid()).all()
    assert not find_solved_pairs(make_grid(shift=0.8)).any()
    assert not find_solved_pairs(make_grid(shift=0.9)).any()


def test_drifting_disordered_packing_is_solved():
    table = simulate_detections(make_chamber(100, frames=14, motion=0.03, seed=3), 0.5)
    assert find_solved_pairs(table).mean() > 0.5
    assert evaluate(link_table(table)).figures["whole_tracks"] > 0.97


def test_features_reveal_shuffle_on_static_grid():
    table, rng = make_grid(), np.random.default_rng(1)
    table["truth"] = np.where(table.frame < 7, table.truth, rng.permutation(64)[table.truth])
    table = add_features(table, noise=0.2)
    assert np.flatnonzero(~find_solved_pairs(table)).tolist() == [6]
    assert evaluate(link_table(table)).figures["whole_tracks"] > 0.95


@pytest.mark.parametrize("scene", [{"step": 0.15, "missed": 0.05}, {"step": 0.15, "axes": "xyz"}])
def test_features_confirm_steps_that_position_leaves_in_doubt(scene):
    table = simulate_random_walks(70, 20, **scene, seed=3)
    assert not find_solved_pairs(table).any()
    assert not find_solved_pairs(add_features(table, noise=5)).any()
    table = add_features(table, noise=0.4)
    assert find_solved_pairs(table).mean() > 0.8
    figures = evaluate(link_table(table)).figures
    assert figures["precision"] == 1
    assert figures["recall"] > 0.995


def test_distinctive_object_that_jumps_is_left_to_networks():
    table = simulate_random_walks(70, 20, 0.12, seed=3)
    table.loc[(table.truth == 5) & (table.frame >= 9), "x"] += 2
    assert np.flatnonzero(~find_solved_pairs(add_features(table, noise=0.2))).tolist() == [8]


def test_row_that_slips_by_one_spacing_is_linked_by_features():
    table = make_grid(frame_count=16)
    table[["x", "y"]] += np.random.default_rng(2).normal(0, 0.12, (len(table), 2))
    table.loc[(table.truth % 8 == 4) & (table.frame >= 8), "x"] += 1
    table = add_features(table, noise=0.3)
    assert np.flatnonzero(~find_solved_pairs(table)).tolist() == [7]
    assert evaluate(link_table(table)).figures["precision"] == 1


@pytest.mark.parametrize("noise", [0.2, 0.4])
def test_objects_that_exchange_positions_are_linked_by_features(noise):
    table = make_grid()
    table["truth"] = table.truth.mask(table.frame >= 7, table.truth.replace({18: 45, 45: 18}))
    table = add_features(table, noise)
    assert np.flatnonzero(~find_solved_pairs(table)).tolist() == [6]
    assert evaluate(link_table(table)).figures["precision"] == 1


@pytest.mark.parametrize("wavenumber", [0.3, 0.8])
def test_features_that_follow_position_do_not_confirm_shift_of_lattice(wavenumber):
    rng = np.random.default_rng(0)
    table = make_grid(shift=0.8, frame_count=3, side=12).query("1.7 < x < 11.3").reset_index(drop=True)
    phase = table[["x", "y"]].to_numpy() @ rng.normal(0, wavenumber, (2, 12)) + np.arange(12)
    features = pd.DataFrame(np.sin(phase) + rng.normal(0, 0.05, phase.shape)).add_prefix("feature_")
    assert link_table(table.join(features), LinkSettings(min_probability=0)).link_probability.max() < 0.85


def test_streaming_lattice_is_linked_by_features():
    table = make_grid(shift=0.8, frame_count=4)
    table = add_features(table[table.x.between(2.1, 7.3)], noise=0.4)
    figures = evaluate(link_table(table)).figures
    assert figures["precision"] == 1
    assert figures["recall"] > 0.95


@pytest.mark.parametrize("count", [1, 2, 30])
@pytest.mark.filterwarnings("error")
def test_long_table_of_coincident_objects_is_accepted(count):
    table = pd.DataFrame({"frame": np.arange(12).repeat(count), "x": 1.0, "y": 2.0, "radius": 3.0})
    tracks = link_table(table, LinkSettings(min_probability=0))
    assert not tracks.duplicated(["frame", "track"]).any()
    assert tracks.link_probability.dropna().between(0, 1).all()
