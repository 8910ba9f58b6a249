"""Types, deaths, divisions, killing and per-cell secretion, on tables and on a movie with known ground truth."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial import KDTree

import dropscope
from dropscope.droplets.assays.analysis import analyse_assays
from dropscope.droplets.assays.fate.deaths import estimate_death_threshold
from dropscope.droplets.assays.killing.survival import compute_specific_killing, estimate_survival, get_final_survival
from dropscope.droplets.assays.settings import AssaySettings
from dropscope.droplets.readout.settings import ReadoutSettings
from dropscope.droplets.stains import CellStains
from tests.droplets.assays.test_analysis import add_secretion, make_table

EFFECTOR, TARGET = 1, 2
STAINS = CellStains(("A", "B"), "PI")


def make_pairs():
    """Make 40 droplets with one effector and one target, over 8 frames."""
    table = make_table(tracks=40, frames=8).assign(cells=2, A_cells=1, B_cells=1, PI_mean_raw=100.0)
    return table.assign(death_spot1_brightness=np.nan, death_spot1_stains=np.nan)


def add_spot(table, tracks, frames, stains):
    rows = table.track.isin(np.atleast_1d(tracks)) & table.frame.isin(frames)
    table.loc[rows, ["death_spot1_brightness", "death_spot1_stains"]] = 1000, stains
    return rows


def analyse(table, stains=STAINS, beadline=()):
    return analyse_assays(table, ["A", "B", "PI"], ReadoutSettings(beadline=beadline), AssaySettings(), stains=stains)


def test_death_is_timed_for_its_own_stain_and_must_last():
    table = make_pairs()
    add_spot(table, 0, range(3, 8), TARGET)
    add_spot(table, 1, range(5, 8), EFFECTOR)
    add_spot(table, 2, [4], TARGET)
    add_spot(table, 3, [7], TARGET)
    add_spot(table, 4, [1, 2], TARGET)  # The cell then lyses.
    tracks = analyse(table).tracks
    assert tracks.B_death_time_s.dropna().to_dict() == {0: 3000, 3: 7000, 4: 1000}
    assert tracks.A_death_time_s.dropna().to_dict() == {1: 5000}


def test_target_that_loses_its_dye_is_counted_and_timed():
    table = make_pairs()
    table.loc[add_spot(table, 0, range(2, 8), 0), ["cells", "B_cells"]] = 1, 0
    track = analyse(table).tracks.iloc[0]
    assert (track.A_cells, track.B_cells, track.B_death_time_s, track.live_single_cell) == (1, 1, 2000, False)
    assert np.isnan(track.A_death_time_s)


def test_uncertain_link_censors_target():
    table = make_pairs().assign(A_cells=lambda rows: rows.track % 2, cells=lambda rows: rows.A_cells + 1)
    add_spot(table, range(1, 20, 2), range(6, 8), TARGET)
    table.loc[table.track.isin([1, 3, 21, 23]) & (table.frame == 4), "link_probability"] = 0.5
    outcomes = analyse(table).tables["killing"].set_index("effectors")
    assert outcomes.death_fraction.to_dict() == {"0": 0, "1": 0.5}
    assert outcomes.loc["1", ["droplet_count", "censored_count", "one_death_count"]].tolist() == [20, 4, 8]


@pytest.mark.parametrize(("merging_count", "expected_count"), [(0, 10), (10, 0)])
def test_divisions_are_called_unless_cells_merge_as_often(merging_count, expected_count):
    table = make_table(tracks=40, frames=8).assign(cells=1)
    table.loc[(table.track < 10) & (table.frame >= 3), "cells"] = 2
    table.loc[(table.track >= 40 - merging_count) & (table.frame < 3), "cells"] = 2
    tracks = analyse(table, CellStains(("A",))).tracks
    assert tracks.A_division_time_s.dropna().tolist() == [3000] * expected_count
    assert tracks.A_cells[:10].tolist() == [1 if expected_count else 2] * 10
    assert not tracks.live_single_cell[:10].any()


def test_secretion_summaries_count_only_live_single_cells():
    table = make_table().assign(PI_mean_raw=100.0, death_spot1_brightness=np.nan, death_spot1_stains=np.nan)
    occupied = np.arange(0, 900, 3)
    doublets, dead, singles = occupied[:40], occupied[40:100], occupied[100:]
    table.loc[table.track.isin(doublets), "cells"] = 2
    add_spot(table, dead, range(6), 1)
    add_secretion(table, [*doublets, *singles[:50]], 1, "A")
    add_secretion(table, [*doublets, *singles[40:60]], 1, "B")
    result = analyse(table, CellStains(("A",), "PI"), beadline=("A", "B"))
    assert result.tracks.track[result.tracks.live_single_cell].tolist() == singles.tolist()
    summary = result.tables["single_cell_secretion"]
    assert summary.cell_count.tolist() == [200, 200]
    assert summary.secretor_count.tolist() == pytest.approx([50, 20], abs=1)
    patterns = result.tables["secretion_patterns"].set_index("pattern").secretor_count
    assert patterns.to_dict() == pytest.approx({"A only": 40, "B only": 10, "A + B": 10}, abs=1)
    assert result.tables["cosecretion"].tracks.sum() == patterns.sum()


@pytest.mark.parametrize(
    ("dim_count", "dead_count", "debris_count"), [(0, 300, 0), (980, 20, 0), (300, 300, 0), (0, 100, 5), (20, 300, 0)]
)
def test_death_threshold_separates_dead_cells_from_dim_live_ones(dim_count, dead_count, debris_count):
    rng = np.random.default_rng(0)
    dim, dead, debris = (
        rng.lognormal(mean, 0.3, n) for mean, n in [(5, dim_count), (7.5, dead_count), (10, debris_count)]
    )
    brightness = np.concatenate([dim, dead, debris])
    threshold = estimate_death_threshold(brightness, brightness, 1000)
    assert np.sum(dim >= threshold) + np.sum(dead < threshold) <= 1


def test_survival_matches_scipy():
    rng = np.random.default_rng(0)
    end, has_died = rng.integers(0, 10, 200), rng.random(200) < 0.6
    expected = stats.ecdf(stats.CensoredData.right_censored(end, ~has_died)).sf.evaluate(np.arange(10))
    assert estimate_survival(end, has_died, 10).survival.tolist() == pytest.approx(expected)


def test_specific_killing_interval_covers_truth_under_censoring():
    rng = np.random.default_rng(0)

    def sample_survival(hazard):
        death, last = rng.geometric(hazard, 80), rng.integers(3, 20, 80).clip(max=8)
        return get_final_survival(estimate_survival(np.minimum(death, last), death <= last, 9))

    intervals = [compute_specific_killing(sample_survival(0.1), sample_survival(0.02)) for _ in range(200)]
    assert 0.92 <= np.mean([low <= 1 - (0.9 / 0.98) ** 8 <= high for _, low, high in intervals]) < 1


@pytest.fixture(scope="module")
def killing_movie(tmp_path_factory):
    simulation = dropscope.DropletSimulation(
        chamber={"width": 620, "height": 460, "frames": 5, "radius": 19, "motion": 0.1, "fusion": 0},
        beadline=None,
        cells={"mean": 1.2},
        fates={"target_stain": "Green", "killing_rate_per_h": 0.6, "bleed_through": 0.08},
    )
    path = tmp_path_factory.mktemp("killing") / "movie.ome.tif"
    return path, dropscope.simulate_droplets(path, simulation)


def test_command_counts_types_and_times_deaths(command, killing_movie, tmp_path):
    path, truth = killing_movie
    output = command("run", path, "-o", tmp_path / "run", "--stain", "DAPI", "--stain", 2, "--death-stain", "PI")
    assert "cells from 'DAPI' and 'Green', deaths from 'PI'" in output
    assert "Specific killing" in output
    run = dropscope.open_run(tmp_path / "run")
    tracks = run.tracks.query("first_frame == 0 and sure_until_frame == 4 and not at_border")
    first = truth[truth.frame == 0]
    expected = first.iloc[KDTree(first[["x", "y"]]).query(tracks[["x", "y"]])[1]]
    counts = ["DAPI_cells", "Green_cells"]
    assert (tracks[counts].to_numpy() == expected[counts].to_numpy()).all(axis=1).mean() > 0.95
    death_s = truth[truth.Green_dead_count > 0].groupby("truth").time_s.min().reindex(expected.truth)
    assert death_s.count() > 15
    assert np.sum(tracks.Green_death_time_s.fillna(-1).to_numpy() != death_s.fillna(-1).to_numpy()) <= 2
    assert [column.name for column in dropscope.describe_columns(run, "tracks")] == list(run.tracks)
    assert "Target survival" in (run.directory / "report.html").read_text(encoding="utf-8")


def test_unused_channel_with_cells_is_named(killing_movie, tmp_path):
    run = dropscope.run(killing_movie[0], tmp_path / "run", dropscope.RunSettings(death_stain="PI", frames="0:1"))
    assert [warning.values["channel"] for warning in run.warnings if warning.code == "unused_cell_channel"] == ["Green"]


@pytest.mark.parametrize(
    ("settings", "message"), [({"stain": ["DAPI", "Red"]}, "Red"), ({"stain": "PI", "death_stain": "PI"}, "cannot be")]
)
def test_invalid_stains_are_refused(settings, message, killing_movie, tmp_path):
    with pytest.raises(dropscope.DropscopeError, match=message):
        dropscope.run(killing_movie[0], tmp_path / "run", dropscope.RunSettings(**settings))
