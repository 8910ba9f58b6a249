import tracemalloc
from functools import cache
from itertools import pairwise

import numpy as np
import ot
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from dropscope.api.tracks import evaluate, link_table
from dropscope.core.errors import DropscopeError
from dropscope.link.settings import LinkSettings
from dropscope.link.table import link_rows
from dropscope.simulate.droplets.detections import make_chamber, simulate_detections
from dropscope.simulate.droplets.motion import simulate_motion
from dropscope.tracks.rows import find_previous_rows

KEEP_ALL = LinkSettings(min_probability=0)


def simulate_table(*arguments, **settings):
    return simulate_cached_table(*arguments, **settings).copy()


@cache
def simulate_cached_table(droplets=600, feature_noise=None, missed=0.01, **chamber):
    return simulate_detections(make_chamber(droplets, **{"frames": 3, "seed": 5} | chamber), feature_noise, missed)


def compute_metrics(table, settings=KEEP_ALL):
    return evaluate(link_table(table, settings)).figures


def add_features(table, values):
    return table.join(pd.DataFrame(values, table.index).add_prefix("feature_"))


def simulate_diffusion(count, step, frames, seed=0):
    """Simulate independent Gaussian random walks, at a density of one point per unit square."""
    rng = np.random.default_rng(seed)
    xy = rng.random((count, 2)) * count**0.5 + rng.normal(0, step, (frames, count, 2)).cumsum(axis=0)
    frame, truth = np.divmod(np.arange(frames * count), count)
    return pd.DataFrame({"frame": frame, "truth": truth, "x": xy[..., 0].ravel(), "y": xy[..., 1].ravel()})


def permute_on_grid(features, seed=0):
    """Make two frames in which the same objects occupy the sites of a grid in random order."""
    rng, count = np.random.default_rng(seed), len(features[0])
    frames = []
    for frame, appearance in enumerate(features):
        x, y = np.divmod(rng.permutation(count), int(count**0.5)) + rng.uniform(-0.06, 0.06, (2, count))
        points = pd.DataFrame({"frame": frame, "truth": np.arange(count), "x": x, "y": y})
        frames.append(add_features(points, appearance))
    return pd.concat(frames, ignore_index=True)


@pytest.mark.parametrize(
    ("chamber", "feature_noise", "min_recall"),
    [
        ({"motion": 0.1}, None, 0.99),
        ({"motion": 0.1, "stage_jumps": 6}, None, 0.99),
        ({"motion": 0.1, "stage_jumps": 6, "packing": 0.86}, None, 0.99),
        ({"motion": 1, "packing": 0.6}, None, 0.85),
        ({"motion": 2, "mixing": 0.5}, 1.0, 0.85),
        ({"motion": 5, "mixing": 1, "still_share": 0}, 0.4, 0.95),
    ],
)
def test_link_has_high_recall_and_low_calibration_error(chamber, feature_noise, min_recall):
    result = compute_metrics(simulate_table(1500, feature_noise, **chamber))
    assert result["recall"] >= min_recall
    assert result["calibration_error"] < 0.03


@pytest.mark.parametrize(("motion", "feature_noise"), [(0.3, None), (2, None), (2, 0.9), (6, 0.5)])
def test_link_is_at_least_as_accurate_as_paper_baseline(motion, feature_noise):
    table = simulate_table(motion=motion, mixing=0.5, feature_noise=feature_noise)
    adaptive, baseline = compute_metrics(table), compute_metrics(table, LinkSettings(method="paper", min_probability=0))
    assert adaptive["recall"] >= baseline["recall"]
    assert adaptive["yield_at_99"] >= baseline["yield_at_99"]


def test_fully_mixed_featureless_movie_has_no_confident_links():
    probability = link_table(simulate_table(1500, motion=6, mixing=1, still_share=0), KEEP_ALL).link_probability
    assert probability.mean() < 0.15
    assert (probability >= 0.9).mean() < 0.002


def test_flowing_lattice_has_few_wrong_links():
    tracks = link_table(simulate_table(1500, motion=3, mixing=0.05, packing=0.87, size_spread=0.005))
    wrong = tracks.link_probability.notna() & (tracks.truth != tracks.truth.to_numpy()[find_previous_rows(tracks)])
    assert wrong.mean() < 0.01


@pytest.mark.parametrize("packing", [0.6, 0.8, 0.87])
@pytest.mark.parametrize("feature_noise", [None, 0.5])
def test_unrelated_frames_have_no_confident_links(packing, feature_noise):
    stills = (
        simulate_table(400, feature_noise, frames=1, packing=packing, seed=seed).assign(frame=seed) for seed in range(6)
    )
    table = pd.concat(stills)
    # Simulated chambers all start from one lattice, so each is turned by its own angle.
    points = (table.x - table.x.mean() + 1j * (table.y - table.y.mean())).to_numpy() * np.exp(0.3j * table.frame.values)
    assert link_table(table.assign(x=points.real, y=points.imag)).link_probability.notna().mean() < 0.003


def test_link_tracks_droplets_displaced_by_growing_bubble():
    table = simulate_table(1200, frames=1, packing=0.7)
    offset = table[["x", "y"]] - table[["x", "y"]].mean()
    # The area within each circle grows by that of a bubble of 8 diameters, which moves the nearest droplets by 4.
    stretch = np.sqrt(1 + 160**2 / (offset**2).sum(axis=1))
    later = table.assign(frame=1, x=table.x + offset.x * (stretch - 1), y=table.y + offset.y * (stretch - 1))
    result = compute_metrics(pd.concat([table, later]), LinkSettings())
    assert result["recall"] > 0.9
    assert result["precision"] > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_link_tracks_drifting_hexagonal_lattice(seed):
    rng = np.random.default_rng(seed)
    row, column = np.divmod(np.flatnonzero(rng.random(2500) > 0.01), 50)
    points = np.column_stack([column + row % 2 / 2, row * 0.75**0.5]) + rng.normal(0, 0.015, (len(row), 2))
    drift = np.column_stack([0.4 * np.sin(points[:, 1] / 14) ** 2, 0.1 * np.sin(points[:, 0] / 10)])
    frames = [points + time * drift + rng.normal(0, 0.012, points.shape) for time in (0, 1)]
    table = pd.concat(pd.DataFrame(xy, columns=["x", "y"]).assign(frame=time) for time, xy in enumerate(frames))
    result = compute_metrics(table.reset_index(names="truth"), LinkSettings())
    assert result["recall"] > 0.9
    assert result["precision"] > 0.99


@pytest.mark.parametrize("count", [30, 200, 5000])
def test_appearance_alone_links_permuted_objects(count):
    rng = np.random.default_rng(0)
    appearance = rng.normal(size=(count, 16))
    table = permute_on_grid(appearance + rng.normal(0, 0.2, (2, *appearance.shape)))
    assert compute_metrics(table, LinkSettings())["recall"] > 0.95


@pytest.mark.parametrize("noise", [0.35, 0.45])
def test_noisy_appearance_overrides_apparently_static_grid(noise):
    rng = np.random.default_rng(1)
    appearance = rng.normal(size=(150, 20))
    assert compute_metrics(permute_on_grid(appearance + rng.normal(0, noise, (2, *appearance.shape))))["recall"] > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_appearance_is_robust_to_blurred_frame(seed):
    rng = np.random.default_rng(seed)
    appearance = rng.normal(size=(150, 20))
    blurred = appearance * np.geomspace(0.7, 0.1, 20) + rng.normal(0, 0.1, appearance.shape)
    assert compute_metrics(permute_on_grid([appearance, blurred], seed))["recall"] > 0.95


@pytest.mark.parametrize("features", [1, 2, 20])
def test_uninformative_features_do_not_break_static_links(features):
    table = simulate_table(motion=0.1)
    noise = np.random.default_rng(0).normal(size=(len(table), features))
    assert compute_metrics(add_features(table, noise), LinkSettings())["recall"] > 0.95


@pytest.fixture(scope="module")
def flowing_chamber():
    """A table whose droplets only the flow identifies, and the metrics of linking it."""
    table = simulate_table(3000, motion=1.5, mixing=0.3)
    return table, compute_metrics(table, LinkSettings())


@pytest.mark.parametrize("noise_extent", ["throughout", "in one frame"])
def test_uninformative_features_preserve_motion_links(flowing_chamber, noise_extent):
    (table, featureless), rng = flowing_chamber, np.random.default_rng(0)
    signal = (
        rng.normal(0, 3, (9999, 8))[table.truth] * table[["frame"]].ne(1).to_numpy() * (noise_extent != "throughout")
    )
    result = compute_metrics(add_features(table, signal + rng.normal(size=signal.shape)), LinkSettings())
    assert result["recall"] > 0.95 * featureless["recall"] > 0.75
    assert result["precision"] > 0.99
    assert result["precision"] > 0.97


@pytest.mark.parametrize(("features", "identity"), [(2, 0), (20, 0), (2, 0.6), (20, 0.6)])
def test_position_dependent_features_do_not_support_static_links(features, identity):
    table, rng = simulate_table(motion=4, mixing=1, still_share=0), np.random.default_rng(0)
    illumination = np.sin(table[["x", "y"]].to_numpy() @ rng.normal(0, 0.01, (2, features)))
    appearance = identity * rng.normal(size=(9999, features))[table.truth] + rng.normal(0, 0.1, illumination.shape)
    table = add_features(table, illumination + appearance)
    tracks = link_table(table)
    wrong = tracks.link_probability.notna() & (tracks.truth != tracks.truth.to_numpy()[find_previous_rows(tracks)])
    assert wrong.mean() < 0.015
    recall = evaluate(tracks).figures["recall"]
    if identity == 0:
        assert recall < 0.01  # Nothing identifies an object, so even a correct link would be a guess.
    elif features == 20:
        assert recall >= 0.9
    else:
        assert recall < 0.1  # Two features cannot distinguish 600 objects.


@pytest.mark.parametrize(("count", "step", "frames"), [(1000, 0.1, 3), (1000, 0.3, 3), (40, 0.2, 30)])
def test_diffusing_points_approach_optimal_assignment_recall(count, step, frames):
    table = simulate_diffusion(count, step, frames)
    xy = table[["x", "y"]].to_numpy().reshape(frames, count, 2)
    best = [linear_sum_assignment(cdist(*pair, "sqeuclidean"))[1] == np.arange(count) for pair in pairwise(xy)]
    tracks = link_table(table, KEEP_ALL)
    assert evaluate(tracks).figures["recall"] > np.mean(best) - 0.06
    is_correct = tracks.truth == tracks.truth.to_numpy()[find_previous_rows(tracks)]
    assert is_correct[tracks.link_probability >= LinkSettings().min_probability].mean() > 0.93


def test_probabilities_stay_calibrated_with_missed_detections():
    result = compute_metrics(simulate_table(1500, motion=0.3, missed=0.3))
    assert result["recall"] > 0.85
    assert result["calibration_error"] < 0.05


def test_noise_features_give_no_confident_links():
    table = simulate_table(motion=8, mixing=1, still_share=0, feature_noise=50)
    assert compute_metrics(table, LinkSettings())["links"] < 0.01 * len(table)


def test_distinctive_droplets_are_linked_and_featureless_ones_are_not():
    table = simulate_table(1000, 0.25, motion=5, mixing=1, still_share=0)
    empty, names = table.truth % 4 > 0, table.filter(like="feature_").columns
    table.loc[empty, names] = np.random.default_rng(0).normal(0.3, 0.1, (empty.sum(), 20)).astype(np.float32)
    tracks = link_table(table)
    assert evaluate(tracks[~empty]).figures["recall"] > 0.9
    assert evaluate(tracks).figures["precision"] > 0.97


def test_learned_metric_ignores_nuisance_directions():
    table = simulate_table(800, 0.3, motion=4, mixing=1, still_share=0.3)
    names, rng = table.filter(like="feature_").columns, np.random.default_rng(0)
    table[names] += rng.normal(0, 2, (len(table), 3)) @ rng.normal(0, 0.5, (3, 20))
    assert compute_metrics(table)["recall"] > 0.95


def test_radius_and_cell_count_improve_recall():
    table, rng = simulate_table(motion=2, mixing=0.5), np.random.default_rng(0)
    radius, cells = rng.normal(20, 1, 9999)[table.truth], rng.poisson(1, 9999)[table.truth]
    with_attributes = table.assign(radius=radius + rng.normal(0, 0.05, len(table)), cells=cells)
    assert compute_metrics(with_attributes)["recall"] > compute_metrics(table)["recall"] + 0.2


def test_later_frames_improve_first_link():
    """The droplets mix once and then rest, so their appearance after the first link can be averaged."""
    table, rng = simulate_table(500, frames=2, motion=5, mixing=1, still_share=0), np.random.default_rng(0)
    table = pd.concat(
        [table, *(table.query("frame == 1").assign(frame=frame) for frame in (2, 3, 4))], ignore_index=True
    )
    table = add_features(table, rng.normal(size=(9999, 12))[table.truth] + rng.normal(0, 1, (len(table), 12)))
    linked = (link_table(part, KEEP_ALL).query("frame < 2") for part in (table, table.query("frame < 2")))
    pooled, alone = (evaluate(tracks).figures["recall"] for tracks in linked)
    assert pooled > alone + 0.05


def test_link_is_invariant_to_units_and_row_order():
    table = simulate_table(300, 0.8, motion=2)
    tracks = link_table(table, KEEP_ALL)
    order = np.random.default_rng(0).permutation(len(table))
    pd.testing.assert_frame_equal(link_table(table.iloc[order], KEEP_ALL), tracks.iloc[order].reset_index(drop=True))
    scaled = table.assign(x=table.x * 1e-6 + 5, y=table.y * 1e-6, **table.filter(like="feature_") * 1e5 + 3e5)
    assert (find_previous_rows(link_table(scaled, KEEP_ALL)) == find_previous_rows(tracks)).mean() > 0.99


def test_link_is_invariant_to_thread_count(monkeypatch):
    table, results = simulate_table(2500, frames=2, motion=1), []
    for threads in "13":
        monkeypatch.setenv("DROPSCOPE_THREADS", threads)
        results.append(link_table(table, KEEP_ALL))
    pd.testing.assert_frame_equal(*results)


def test_features_may_have_mixed_scales_and_missing_values():
    table, rng = simulate_table(400, 0.3, motion=4, mixing=1), np.random.default_rng(0)
    table[table.filter(like="feature_").columns] *= 10.0 ** rng.integers(-4, 5, 20)
    table.loc[rng.random(len(table)) < 0.02, "feature_3"] = np.nan
    assert compute_metrics(table.assign(feature_20=1.0, feature_21=np.nan))["recall"] > 0.9


def test_link_closes_gaps():
    table = simulate_table(frames=6, motion=0.2, missed=0.05)
    assert compute_metrics(table, LinkSettings())["whole_tracks"] > 0.96
    assert compute_metrics(table, LinkSettings(max_gap=0))["whole_tracks"] < 0.87


def test_tracks_cross_frame_with_failed_detection():
    table = simulate_table(motion=0.1, stage_jumps=3)
    assert compute_metrics(table[(table.frame != 1) | (table.truth % 200 == 0)], LinkSettings())["recall"] > 0.95


def test_fusion_ends_both_tracks_and_is_flagged():
    table = simulate_motion(make_chamber(800, frames=4, motion=0.2, fusion=0.01, seed=3))
    tracks = link_table(table)
    children = tracks[tracks.truth.isin(tracks.fused_into)].drop_duplicates("truth").index
    assert len(children) > 10
    assert tracks.fused[children].mean() > 0.85
    assert tracks.fused.drop(children).sum() <= 1
    assert tracks.link_probability[children].isna().all()
    assert not np.isin(find_previous_rows(tracks), np.flatnonzero(tracks.fused_into.notna())).any()


@pytest.mark.parametrize("method", ["adaptive", "paper"])
def test_link_respects_pinned_and_forbidden_links(method):
    table, settings = simulate_table(200, 0.3, motion=0.2), LinkSettings(method=method, min_probability=0.3)
    previous = find_previous_rows(link_table(table, settings))
    a, b, c, d = np.flatnonzero((previous >= 0) & (table.frame == 1))[:4]
    last = np.flatnonzero(table.frame == 2)[0]
    pinned, forbidden = [(previous[a], b), (previous[b], last)], [(previous[c], c), (-1, d)]
    tracks = link_table(table, settings, pinned, forbidden)
    constrained = find_previous_rows(tracks)
    assert (constrained[b], constrained[last], constrained[d]) == (previous[a], previous[b], -1)
    assert constrained[c] != previous[c]
    assert tracks.link_probability[b] == 1
    assert not tracks.duplicated(["frame", "track"]).any()


@pytest.mark.parametrize(
    ("pinned", "forbidden", "cause"),
    [
        ([(2, 0)], [], "earlier"),
        ([(0, 2), (1, 2)], [], "as well"),
        ([(0, 2)], [(-1, 2)], "forbidden"),
        ([(0, 9)], [], "9"),
    ],
)
def test_invalid_pinned_links_are_rejected(pinned, forbidden, cause):
    with pytest.raises(DropscopeError, match=cause):
        link_table(pd.DataFrame({"frame": [0, 0, 1], "x": [0, 9, 0], "y": 0}), KEEP_ALL, pinned, forbidden)


@pytest.mark.parametrize("count", [1, 2, 3, 8])
@pytest.mark.parametrize("features", [0, 4])
def test_link_tracks_few_objects_across_missing_frames(count, features):
    rng, truth = np.random.default_rng(count), np.tile(np.arange(count), 4)
    values = np.column_stack([np.arange(count) * 50, rng.normal(0, 30, (count, 1 + features))])[truth]
    table = pd.DataFrame(
        values + rng.normal(0, 1, values.shape), columns=["x", "y", *(f"feature_{k}" for k in range(features))]
    )
    assert (
        compute_metrics(table.assign(frame=np.repeat([2, 3, 7, 20], count), truth=truth), LinkSettings())[
            "whole_tracks"
        ]
        == 1
    )


@pytest.mark.parametrize("method", ["adaptive", "paper"])
@pytest.mark.parametrize("frames", [[], [0], [0, 0, 0], [0, 0, 1, 1], [0] * 30 + [1] + [2] * 30])
@pytest.mark.filterwarnings("error")
def test_link_accepts_degenerate_tables(method, frames):
    table = pd.DataFrame({"frame": frames, "x": 1.0, "y": 2.0, "radius": 3.0, "cells": np.nan, "feature_0": 1.0})
    tracks = link_table(table, LinkSettings(method=method, min_probability=0))
    assert len(tracks) == len(frames)
    assert not tracks.duplicated(["frame", "track"]).any()
    assert tracks.link_probability.dropna().between(0, 1).all()


@pytest.mark.parametrize("layout", ["a line", "two far clusters", "one far stray"])
@pytest.mark.filterwarnings("error")
def test_link_handles_unusual_layouts(layout):
    table = simulate_table(300, motion=0.05, missed=0)
    if layout == "a line":
        table = table.assign(x=table.truth * 40.0 + 10 * np.sin(table.truth**2), y=5.0)
    far = {"two far clusters": table.truth % 2, "one far stray": table.truth == 7}
    result = compute_metrics(table.assign(x=table.x + 1e5 * far.get(layout, 0)), LinkSettings())
    assert result["precision"] > 0.99
    assert result["recall"] > 0.95


@pytest.mark.filterwarnings("error")
def test_frames_with_disjoint_fields_are_not_linked():
    table = simulate_table(300, motion=0.05, missed=0)
    tracks = link_table(table.assign(x=table.x + 1e5 * table.frame))
    assert tracks.track.nunique() == len(table)


def test_positions_are_independent_and_candidates_include_rejected_links():
    table = simulate_table(200, motion=2)
    table = pd.concat([table.assign(position="B"), table.assign(position="A")], ignore_index=True)
    linking = link_rows(table, LinkSettings())
    tracks, candidates = table.join(linking.columns), linking.candidates
    assert tracks.groupby("track").position.nunique().max() == 1
    chosen = candidates[candidates.chosen]
    assert (find_previous_rows(tracks)[chosen.row] == chosen.previous_row).all()
    assert len(chosen) == tracks.link_probability.count() < candidates.row.nunique()
    assert candidates.groupby("row").probability.sum().max() < 1.05


def test_link_allocates_no_dense_matrix():
    table = simulate_table(12_000, 0.4, frames=2, motion=0.5)
    tracemalloc.start()
    link_table(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12_000**2


@pytest.mark.parametrize("distance", ["euclidean", "cosine"])
def test_paper_method_matches_pot_dense_plan(distance):
    table = simulate_table(150, 0.5, frames=2, motion=2).sort_values("frame", ignore_index=True)
    first, second = (frame for _, frame in table.groupby("frame"))
    points = cdist(first[["x", "y"]], second[["x", "y"]])
    appearance = cdist(first.filter(like="feature_"), second.filter(like="feature_"), distance)
    cost = 0.3 * points * np.quantile(appearance, 0.95) / np.quantile(points, 0.95) + 0.7 * appearance
    epsilon = 0.02 * cost.mean()
    plan = ot.unbalanced.sinkhorn_unbalanced(ot.unif(len(first)), ot.unif(len(second)), cost, epsilon, epsilon * 19)
    options = {"alpha": 0.3, "epsilon": 0.02, "balance": 0.95, "distance": distance, "calibrated": False}
    tracks = link_table(table, LinkSettings(method="paper", min_probability=0, **options))
    later = np.flatnonzero(tracks.link_probability.notna())
    earlier = find_previous_rows(tracks)[later]
    assert len(later) > 100
    assert (plan.argmax(axis=1)[earlier] == later - len(first)).mean() > 0.95
    assert np.abs(tracks.link_probability[later] - plan[earlier, later - len(first)] / plan.max()).mean() < 0.02
