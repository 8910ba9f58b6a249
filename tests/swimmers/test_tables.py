import html

import numpy as np
import pandas as pd
import pytest

from dropscope.core.errors import DropscopeError
from dropscope.io.tables.tracks import read_tracks
from dropscope.link.sequential import linker
from dropscope.swimmers.pipeline import swim
from dropscope.swimmers.settings import SwimSettings
from dropscope.swimmers.smoothing import smooth_tracks

STARTS = [(30, 30, 5, 0.5), (210, 70, -4, 0), (40, 135, 3, -1)]


def test_behaviour_of_known_path():
    """Along the top for 2 s, a right-angled dive for 2 s, then 2 s attached to the bottom."""
    frame = np.arange(121)
    dive = np.clip(frame - 40, 0, 40)
    path = pd.DataFrame({"frame": frame, "x": 10 + 5.0 * frame.clip(max=40), "y": 10 + 3.0 * dive, "z_um": -8.0 * dive})
    result = swim(path.assign(track=7), SwimSettings(pixel_size=2, frame_rate=20, surfaces=(0, -320)))
    table, (track,) = result.table, result.tracks.itertuples()
    assert table.speed_um_per_s[[20, 60, 100]].tolist() == pytest.approx([200, 200, 0])
    assert table.frame[table.turning].tolist() == [40]
    assert table.turn_deg[40] == pytest.approx(90)
    assert (track.duration_s, track.attached_s) == pytest.approx((6, 2), abs=0.1)
    assert (track.near_top_s, track.near_bottom_s) == pytest.approx((2.3, 2.3), abs=0.05)


def test_reversing_cell_keeps_heading():
    x = np.cumsum([4] * 30 + [-4] * 4 + [4] * 30)
    table = swim(pd.DataFrame({"frame": range(64), "x": 300 - x, "y": 5, "track": 0, "heading_deg": 0.0})).table
    assert (table.heading_deg.abs() == 180).all()


def test_imported_tracks_keep_rows_and_columns(make_paths, draw_ellipses, tmp_path):
    truth = make_paths(STARTS).sample(frac=1, random_state=0, ignore_index=True)
    foreign = pd.DataFrame({"xBody": truth.x + 1, "yBody": truth.y, "imageNumber": truth.frame, "id": truth.truth})
    foreign.to_csv(tmp_path / "tracking.txt", sep="\t", index=False)
    table = swim((180 - 90 * draw_ellipses(truth)).astype(np.uint8), tracks=tmp_path / "tracking.txt").table
    pd.testing.assert_frame_equal(table[foreign.columns], foreign)
    assert table.track.equals(truth.truth)
    assert table.length.to_numpy() == pytest.approx(24, abs=1.5)
    with pytest.raises(DropscopeError, match="does not fit"):
        swim(np.zeros((30, 100, 100), np.uint8), tracks=tmp_path / "tracking.txt")


def test_points_in_micrometres_are_linked(make_paths):
    truth = make_paths(STARTS).query("frame != 12")
    points = truth.assign(x=2 * truth.x, y=2 * truth.y)
    table = swim(points, SwimSettings(pixel_size=2, unit="um")).table
    assert table.groupby(["track", "truth"]).ngroups == 3
    assert table.x.tolist() == truth.x.tolist()
    assert table.speed_um_per_frame[table.truth == 1].to_numpy() == pytest.approx(8)


def test_tracks_export_to_trackmate_xml(make_paths, command, tmp_path):
    make_paths(STARTS).rename(columns={"truth": "track"}).to_csv(tmp_path / "in.csv", index=False)
    command("swim", tmp_path / "in.csv", "--pixel-size", 2, "-o", tmp_path / "out.xml")
    reloaded = read_tracks(tmp_path / "out.xml")
    assert (len(reloaded), reloaded.track.nunique(), reloaded.attrs["pixel_size_um"]) == (90, 3, 2)
    with pytest.raises(DropscopeError, match="needs the movie"):
        command("swim", tmp_path / "in.csv", "-o", tmp_path / "out.csv", "--video", tmp_path / "out.mp4")


def test_smoothing_reduces_noise_and_interpolates_within_tracks():
    track, frame = np.divmod(np.arange(400), 100)
    expected = 1000 * track + 50 * np.sin(frame / 10)
    observed, weight = expected + np.random.default_rng(0).normal(0, 10, 400), np.ones(400)
    observed[150:154], weight[150:154] = 9999, 0
    error = np.abs(smooth_tracks(track, frame, observed, weight) - expected)
    assert error.mean() < 4
    assert error.max() < 20


def test_point_tracks_are_unique_across_positions(make_paths):
    table = swim(pd.concat([make_paths(STARTS).assign(position=index) for index in (0, 1)], ignore_index=True)).table
    assert table.groupby("position").track.unique().map(sorted).tolist() == [[0, 1, 2], [3, 4, 5]]


def test_point_links_pass_through_calibrator(make_paths, monkeypatch):
    settings = SwimSettings(min_probability=0)
    calibrated = swim(make_paths(STARTS), settings).table
    monkeypatch.setattr(linker, "calibrate_point_links", lambda table: table)
    uncalibrated = swim(make_paths(STARTS), settings).table
    assert calibrated.track.equals(uncalibrated.track)
    assert (calibrated.link_probability - uncalibrated.link_probability).dropna().ne(0).all()


def test_terminal_and_report_show_same_warnings(make_paths, command, tmp_path):
    make_paths(STARTS).assign(track=lambda table: table.truth, link_probability=0.5).to_csv(
        tmp_path / "in.csv", index=False
    )
    (warning,) = swim(tmp_path / "in.csv").warnings
    assert (warning.code, warning.values) == ("few_confident_links", {"confident_fraction": 0})
    printed = command("swim", tmp_path / "in.csv", "-o", tmp_path / "out.csv", "--report", tmp_path / "report.html")
    assert f"Warning: {warning.text}" in printed
    assert warning.text in html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
