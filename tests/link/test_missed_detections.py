"""Links where detections come and go, on lattices, in volumes, and among empty droplets."""

import numpy as np
import pandas as pd
import pytest

from dropscope.api.tracks import evaluate, link_table
from dropscope.link.settings import LinkSettings
from dropscope.simulate.droplets.detections import make_chamber, simulate_detections
from dropscope.tracks.rows import find_previous_rows


def tabulate_paths(paths):
    """Convert an array of shape (frames, objects, axes) to a table."""
    frame, truth = np.indices(paths.shape[:2]).reshape(2, -1)
    coordinates = dict(zip("xyz", paths.reshape(len(frame), -1).T, strict=False))
    return pd.DataFrame({"frame": frame, "truth": truth, **coordinates})


def simulate_grid(side, frames, disorder, step, seed=0):
    """Simulate random walks that start near the sites of a square grid of unit spacing."""
    rng = np.random.default_rng(seed)
    sites = np.indices((side, side)).reshape(2, -1).T + rng.uniform(-disorder, disorder, (side**2, 2))
    return tabulate_paths(sites + rng.normal(0, step, (frames, side**2, 2)).cumsum(axis=0))


def simulate_streaming_lattice(step, vacancy_fraction=0):
    """Simulate a fixed window onto a square lattice that moves by `step` spacings a frame."""
    rng = np.random.default_rng(0)
    sites = np.indices((20, 12)).reshape(2, -1).T[rng.random(240) >= vacancy_fraction]
    paths = sites + np.arange(4)[:, None, None] * [step, 0] + rng.normal(0, 0.01, (4, len(sites), 2))
    return tabulate_paths(paths).query("4.45 < x < 18.45").reset_index(drop=True)


def count_wrong_links(tracks):
    previous_row = find_previous_rows(tracks)
    return ((previous_row >= 0) & (tracks.truth != tracks.truth.to_numpy()[previous_row])).sum()


def test_similar_objects_with_missed_partners_are_not_paired():
    table, rng = simulate_grid(18, 5, 0.2, 0.01), np.random.default_rng(1)
    # Objects come in pairs of equal appearance, so a missed partner leaves a perfect match elsewhere.
    appearance = rng.normal(size=(162, 12))[rng.permutation(324)[table.truth] // 2]
    table = table.join(pd.DataFrame(appearance + rng.normal(0, 0.3, appearance.shape)).add_prefix("feature_"))
    tracks = link_table(table[rng.random(len(table)) > 0.15])
    assert count_wrong_links(tracks) == 0
    assert evaluate(tracks).figures["recall"] > 0.95


@pytest.mark.parametrize("step", [0.4, 0.5, 2 / 3, 0.75])
def test_streaming_lattice_is_ambiguous(step):
    assert link_table(simulate_streaming_lattice(step)).link_probability.count() == 0


@pytest.mark.parametrize(("step", "vacancy_fraction"), [(0, 0), (0.05, 0), (0.3, 0.15)])
def test_still_or_defective_lattice_is_linked(step, vacancy_fraction):
    tracks = link_table(simulate_streaming_lattice(step, vacancy_fraction))
    assert count_wrong_links(tracks) == 0
    assert evaluate(tracks).figures["recall"] > 0.95


@pytest.mark.parametrize("gap", [1, 2])
def test_clear_gaps_are_closed(gap):
    table = simulate_grid(9, 6, 0.25, 0.04, seed=gap)
    tracks = link_table(table[(table.truth % 5 > 0) | ~table.frame.between(2, 1 + gap)])
    assert count_wrong_links(tracks) == 0
    assert (tracks[tracks.truth % 5 == 0].groupby("truth").track.nunique() == 1).mean() > 0.9


@pytest.mark.parametrize("frame_step", [1, 10])
@pytest.mark.parametrize(("empty_frame_count", "tracks_per_object"), [(2, 1), (3, 2), (150, 2)])
def test_max_gap_counts_frames_without_rows(frame_step, empty_frame_count, tracks_per_object):
    table = simulate_grid(3, 6, 0.2, 0.01)
    table["frame"] = (table.frame + empty_frame_count * (table.frame > 2)) * frame_step
    assert link_table(table, LinkSettings(max_gap=2)).track.nunique() == 9 * tracks_per_object


@pytest.mark.parametrize("z_drift", [0, 3])
def test_depth_separates_objects_whose_projections_mix(z_drift):
    rng = np.random.default_rng(0)
    paths = rng.uniform(0, 8, (512, 3)) + rng.normal(0, 0.06, (3, 512, 3)).cumsum(axis=0)
    table = tabulate_paths(paths + np.arange(3)[:, None, None] * [0, 0, z_drift / 20])
    figures = evaluate(link_table(table)).figures
    assert figures["precision"] > 0.99
    assert figures["recall"] > 0.9
    assert evaluate(link_table(table.drop(columns="z"))).figures["recall"] < figures["recall"] - 0.1


def test_cell_features_link_occupied_droplets_among_empty_ones():
    chamber = make_chamber(700, frames=3, motion=5, mixing=1, still_share=0, seed=2)
    table, rng = simulate_detections(chamber, None, 0.01), np.random.default_rng(0)
    is_occupied = table.truth % 4 == 0
    cells = rng.normal(0, 5, (9999, 5))[table.truth] + rng.normal(0, 0.7, (len(table), 5))
    features = pd.DataFrame(cells, table.index).add_prefix("cell_feature_").where(is_occupied, axis=0)
    tracks = link_table(table.join(features))
    assert evaluate(tracks[is_occupied]).figures["recall"] > 0.8
    assert evaluate(tracks).figures["precision"] > 0.97


@pytest.mark.parametrize("period", [2, 4])
def test_still_array_with_periodic_appearance_is_not_taken_for_permuted(period):
    table, rng = simulate_grid(12, 2, 0, 0), np.random.default_rng(0)
    # Identical objects on a regular array differ by their sub-pixel phase, which recurs.
    phases = rng.normal(size=(period, period, 8))[table.x.astype(int) % period, table.y.astype(int) % period]
    tracks = link_table(table.join(pd.DataFrame(phases + rng.normal(0, 0.05, phases.shape)).add_prefix("feature_")))
    assert evaluate(tracks).figures["recall"] == 1


def test_few_free_objects_are_linked_among_pinned_ones():
    table = simulate_grid(10, 2, 0.2, 0.02)
    tracks = link_table(table, pinned=[(row, row + 100) for row in range(95)])
    assert evaluate(tracks).figures["recall"] == 1
