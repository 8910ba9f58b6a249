import json

import pandas as pd
import pytest

import dropscope
from dropscope import DropscopeError, RunSettings


def test_frames_keep_their_numbers_and_times(command, movie, reference, run_directory):
    command("run", movie, "-o", run_directory, "--frames", "2:5")
    run = dropscope.open_run(run_directory)
    columns = ["frame", "time_s", "x", "y"]
    expected = reference.droplets.query("2 <= frame < 5")[columns].reset_index(drop=True)
    pd.testing.assert_frame_equal(run.droplets[columns], expected)
    assert (
        run.table("summary").followed_throughout[0]
        == len(run.tracks.query("first_frame == 2 and last_frame == 4"))
        > 100
    )
    assert "few_links" not in [warning.code for warning in run.warnings]


def test_empty_frame_selection_raises(movie, tmp_path):
    with pytest.raises(DropscopeError, match="none of the 6 frames"):
        dropscope.run(movie, tmp_path / "run", RunSettings(frames="6:"))


def test_excluded_droplets_leave_the_summary(command, movie, run_directory, tmp_path):
    polygon = {"type": "Polygon", "coordinates": [[[-50, -50], [300, -50], [300, 900], [-50, 900], [-50, -50]]]}
    (tmp_path / "left.geojson").write_text(json.dumps({"type": "Feature", "geometry": polygon}))
    command("run", movie, "-o", run_directory, "--exclude", tmp_path / "left.geojson")
    run = dropscope.open_run(run_directory)
    assert run.droplets.excluded.tolist() == (run.droplets.x < 300).tolist()
    kept = run.droplets.query("x >= 300 and not at_border and not giant")
    assert run.table("summary").share_with_cells[0] == pytest.approx((kept.cells_consensus > 0).mean(), abs=1e-3)
    assert RunSettings.load(run_directory / "settings.toml") == run.manifest.settings


@pytest.mark.parametrize("text", ["x,y\n1,2", '{"type": "Point", "coordinates": [1, 2]}', "[1]"])
def test_invalid_regions_name_the_file(tmp_path, text):
    (tmp_path / "regions.json").write_text(text)
    with pytest.raises(DropscopeError, match=r"regions\.json"):
        RunSettings(exclude=tmp_path / "regions.json")
