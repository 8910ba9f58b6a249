import json

import numpy as np
import pandas as pd
import pytest

from dropscope.api.tracks import evaluate, filter_tracks, link_table, measure_movement
from dropscope.core.errors import DropscopeError
from dropscope.simulate.droplets.detections import make_chamber, simulate_detections
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import simulate_droplets
from dropscope.simulate.droplets.settings import DropletSimulation
from dropscope.tracks.filters import TrackFilter


@pytest.fixture
def swapped_tracks():
    """Objects a, b and c over three frames; the tracks of a and b are swapped in the last."""
    return pd.DataFrame(
        {
            "frame": [0, 0, 0, 1, 1, 1, 2, 2, 2],
            "x": [0, 10, 20, 0, 10, 21, 0, 10, 20],
            "y": [0, 5, 10] * 3,
            "truth": list("abc") * 3,
            "track": [0, 1, 2, 0, 1, 2, 1, 0, 2],
            "link_probability": [np.nan] * 3 + [1, 1, 1, 0.8, 0.2, 0.6],
            "cells": [1, 1, 2, 1, 1, np.nan, 0, 1, 2],
        }
    )


def test_evaluate_matches_manual_calculation(swapped_tracks):
    expected = {
        "links": 6,
        "true_links": 6,
        "precision": 4 / 6,
        "recall": 4 / 6,
        "k": 4,
        "precision_at_k": 3 / 4,
        "auprc": (3 + 4 / 5) / 6,
        "yield_at_99": 3 / 6,
        "brier": (0.64 + 0.04 + 0.16) / 6,
        "calibration_error": (0.8 + 0.2 + 0.4) / 6,
        "whole_tracks": 1 / 3,
    }
    assert evaluate(swapped_tracks, k=4).figures == pytest.approx(expected)


def test_evaluate_matches_truth_by_position_and_counts_missed_objects(swapped_tracks):
    truth = swapped_tracks[["frame", "x", "y", "truth"]].assign(x=swapped_tracks.x + 0.5).iloc[::-1]
    result = evaluate(
        swapped_tracks.drop(columns="truth").query("track < 2"), truth.rename(columns={"truth": "track"})
    ).figures
    assert (result["links"], result["true_links"], result["precision"], result["recall"]) == (4, 6, 0.5, 2 / 6)


def test_evaluate_rejects_invalid_input(swapped_tracks):
    for arguments, cause in [
        ((swapped_tracks.drop(columns="truth"),), "`truth`"),
        ((swapped_tracks, swapped_tracks.assign(x=swapped_tracks.x + 1000)), "units"),
        ((swapped_tracks.assign(track=0),), "twice"),
        ((swapped_tracks, None, 3), "less than the 3 frames"),
    ]:
        with pytest.raises(DropscopeError, match=cause):
            evaluate(*arguments)


def test_frame_subsampling_estimates_true_accuracy():
    dense = simulate_detections(make_chamber(400, frames=9, motion=0.4, mixing=0.4, seed=1), 1.3)
    estimate = evaluate(link_table(dense.drop(columns="truth")), every=4).figures
    expected = evaluate(dense.assign(track=dense.truth), every=4).figures
    assert estimate["recall"] == pytest.approx(expected["recall"], abs=0.04)
    assert estimate["precision"] == pytest.approx(expected["precision"], abs=0.04)


@pytest.mark.parametrize(
    ("condition", "expected_tracks"),
    [
        ({}, [0, 1, 2]),
        ({"min_probability": 0.5}, [1, 2]),
        ({"min_length": 4}, []),
        ({"max_step": 1}, [2]),
        ({"constant_cells": True}, [0, 2]),
    ],
)
def test_filter_keeps_whole_tracks(swapped_tracks, condition, expected_tracks):
    assert filter_tracks(swapped_tracks, TrackFilter(**condition)).index.equals(
        swapped_tracks.index[swapped_tracks.track.isin(expected_tracks)]
    )


def test_filter_by_border_distance(swapped_tracks):
    tracks = swapped_tracks.assign(track=swapped_tracks.truth)
    assert set(filter_tracks(tracks, TrackFilter(min_border_distance=5)).track) == {"b"}


def test_movement_measures_known_shift():
    x, y = np.mgrid[:28, :30].reshape(2, -1) + 0.5
    frames = [pd.DataFrame({"frame": f, "x": x + dx, "y": y, "track": range(len(x))}) for f, dx in enumerate([0, 0, 2])]
    result = measure_movement(pd.concat(frames).assign(radius=0.4), pixel_size_um=3)
    assert result.frame.tolist() == [1, 2]
    np.testing.assert_allclose(result.emd, [0, 5], rtol=0.04)
    assert result.emd_class.tolist() == ["small", "large"]
    np.testing.assert_allclose(result.movie_emd, result.emd.mean())
    np.testing.assert_allclose(result[["median_diameters", "median_um"]], [[0, 0], [2.5, 6]])


def test_commands_accept_foreign_column_names(command, tmp_path):
    truth = simulate_detections(make_chamber(100, frames=3, motion=0.1))
    truth.to_parquet(tmp_path / "truth.parquet")
    foreign = truth.rename(columns={"frame": "Frame", "x": "Center X", "y": "Center Y", "truth": "track"})
    foreign.to_csv(tmp_path / "in.tsv", sep="\t", index=False)
    tracks = tmp_path / "tracks.csv"
    command("link", tmp_path / "in.tsv", "-o", tracks)
    written = pd.read_csv(tracks)
    assert written.old_track.equals(foreign.track)
    np.testing.assert_allclose(written["Center X"], foreign["Center X"])

    printed = command("evaluate", tracks, "--truth", tmp_path / "truth.parquet", "--json", "--plot", tmp_path / "r.png")
    assert json.loads(printed)["recall"] > 0.97
    assert (tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")
    assert "small" in command("movement", tracks)
    command("filter", tracks, "-o", tmp_path / "long.csv", "--min-length", 3)
    assert set(pd.read_csv(tmp_path / "long.csv").groupby("track").size()) == {3}
    with pytest.raises(DropscopeError, match="already exists"):
        command("link", tmp_path / "in.tsv", "-o", tracks)


@pytest.mark.parametrize(
    ("text", "cause"), [("frame,x\n0,1\n", "'y'"), ("frame,x,y,feature_0\n0,1,2,high\n", "feature_0")]
)
def test_errors_name_invalid_columns(tmp_path, text, cause):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(DropscopeError, match=f"bad.csv.*{cause}"):
        link_table(tmp_path / "bad.csv")


def test_evaluate_uses_features_of_run_directory(command, tmp_path):
    chamber = Chamber(width=360, height=270, frames=3, radius=15, motion=0.8, seed=2)
    simulate_droplets(tmp_path / "m.ome.tif", DropletSimulation(chamber=chamber))
    command("run", tmp_path / "m.ome.tif", "-o", tmp_path / "run")
    assert evaluate(tmp_path / "run", tmp_path / "m.truth.csv").figures["precision"] > 0.97
    assert evaluate(tmp_path / "run", every=2).figures["recall"] > 0.85
