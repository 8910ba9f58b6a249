import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.path import Path as Polygon
from scipy.stats import binomtest

import dropscope
from dropscope import DropscopeError, Gate

OCCUPIED = Gate(name="occupied", x="track: cells", shapes=[{"x": {"min": 1}}])
LEFT = Gate(name="left", parent="occupied", x="x", shapes=[{"x": {"max": 300}}])


def test_nested_gates_match_pandas(reference):
    tracks = reference.tracks
    last_frame = reference.droplets.query("frame == 5")
    occupied = last_frame[last_frame.track.isin(tracks.query("cells >= 1").track)]
    counts = dropscope.count_gates(reference.directory, [OCCUPIED, LEFT])
    assert counts.track_count.tolist() == [(tracks.cells >= 1).sum(), (occupied.x <= 300).sum()]
    assert counts.parent_track_count.tolist() == [len(tracks), len(occupied)]
    interval = binomtest((occupied.x <= 300).sum(), len(occupied)).proportion_ci(method="wilson")
    assert (counts.fraction_low[1], counts.fraction_high[1]) == pytest.approx(interval, abs=1e-3)
    rows = dropscope.apply_gate(reference.directory, "left", [OCCUPIED, LEFT], kind="droplets")
    assert len(rows) == reference.droplets.track.isin(occupied.track[occupied.x <= 300]).sum()
    assert set(rows.gate_rule) == {"track: cells >= 1; x <= 300, in the last frame"}


@pytest.mark.parametrize("log", [False, True])
def test_polygon_matches_matplotlib(reference, log):
    vertices = np.random.default_rng(0).uniform(20, 500, (7, 2))
    gate = Gate(name="g", x="x", y="y", frame=2, shapes=[{"vertices": vertices.tolist(), "log": (log, log)}])
    droplets = reference.droplets.query("frame == 2 and x > 0 and y > 0")
    scale = np.log10 if log else np.asarray
    expected = droplets.track[Polygon(scale(vertices)).contains_points(scale(droplets[["x", "y"]]))]
    assert len(expected) > 5
    assert set(dropscope.apply_gate(reference.directory, "g", [gate]).track) == set(expected)


def test_command_applies_one_runs_gates_to_an_experiment(run_directory, reference, command, tmp_path):
    dropscope.write_gates([OCCUPIED, LEFT], run_directory)
    for name in ("day 10", "day 2"):
        shutil.copytree(reference.directory, tmp_path / "experiment" / name)
    expected = dropscope.apply_gate(run_directory, "left")
    assert f"left: {len(expected)} of " in command("gate", run_directory)
    command("gate", tmp_path / "experiment", "--gates", run_directory, "--name", "left", "-o", tmp_path / "left.csv")
    table = pd.read_csv(tmp_path / "left.csv")
    assert table.run.tolist() == ["day 2"] * len(expected) + ["day 10"] * len(expected)
    assert table.track.tolist() == 2 * expected.track.tolist()
    with pytest.raises(DropscopeError, match="day 2 has no gates"):
        command("gate", tmp_path / "experiment")
    with pytest.raises(DropscopeError, match="already exists"):
        dropscope.write_gates([], run_directory)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"x": "cells_agreement"}, "write 'track: cells_agreement'"),
        ({"x": "at_border"}, "categories: no, yes"),
        ({"frame": 6}, "has no frame 6"),
        ({"parent": "missing"}, "does not precede it"),
        ({"shapes": [{"x": {"min": 2, "max": 1}}]}, "exceeds its upper limit"),
        ({"shapes": [{"y": {"min": 2}}]}, "names no y column"),
    ],
)
def test_invalid_gate_raises(reference, fields, message):
    with pytest.raises(DropscopeError, match=message):
        gate = Gate(**{"name": "g", "x": "x", "shapes": [{"x": {"min": 1}}]} | fields)
        dropscope.count_gates(reference.directory, [gate])
