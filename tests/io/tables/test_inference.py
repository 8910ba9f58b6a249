"""Units, times and identities that other programs' tables imply."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import dropscope
from dropscope.core.progress import show_progress
from dropscope.io.tables.files import read_plate_map

MICROMETRES_PER_UNIT = {"um": 1, "µm": 1, "nm": 1e-3, "mm": 1e3, "micron": 1}


@pytest.mark.parametrize("seed", range(8))
def test_units_and_z_survive_any_chain_of_files(tmp_path, seed):
    rng = np.random.default_rng(seed)
    unit = rng.choice(list(MICROMETRES_PER_UNIT))
    template = rng.choice(["{}_" + unit, "{} (" + unit + ")", "Position {} [" + unit + "]"])
    expected_um = rng.uniform(1, 100, (6, 3))
    table = pd.DataFrame(expected_um / MICROMETRES_PER_UNIT[unit], columns=[template.format(axis) for axis in "xyz"])
    table = table.assign(frame=range(6), track=0)
    for step, suffix in enumerate(rng.choice([".csv", ".tsv", ".parquet", ".xlsx"], 3)):
        path = tmp_path / f"{step}{suffix}"
        dropscope.write_table(dropscope.filter_tracks(table, dropscope.TrackFilter()), path)
        table = path
    tracks = dropscope.read_tracks(table, pixel_size_um=0.5)
    assert tracks[["x", "y", "z"]].to_numpy() == pytest.approx(expected_um / 0.5)
    dropscope.export(tracks, tmp_path / "tracks.xml", pixel_size_um=0.5)
    assert ElementTree.parse(tmp_path / "tracks.xml").find("DisplaySettings") is not None
    assert dropscope.read_tracks(tmp_path / "tracks.xml").z_um.to_numpy() == pytest.approx(expected_um[:, 2])


@pytest.mark.parametrize(
    ("header", "values", "frames", "times_s"),
    [
        ("t (ms)", [0, 40, 80, 160], [0, 1, 2, 4], [0, 0.04, 0.08, 0.16]),
        ("Time_min", [10, 15.1, 19.9, 25], [0, 1, 2, 3], [600, 906, 1194, 1500]),
        ("time", [0, 30, 60, 90], [0, 1, 2, 3], None),
        ("t", [3, 4, 5, 7], [3, 4, 5, 7], None),
        ("Slice", [1, 2, 3, 4], [0, 1, 2, 3], None),
        ("imageNumber", [1, 2, 3, 4], [1, 2, 3, 4], None),
    ],
)
def test_frames_and_times_are_derived(header, values, frames, times_s):
    table = dropscope.read_table(pd.DataFrame({header: values, "x": 1, "y": 2}))
    assert table.frame.tolist() == frames
    assert (table.time_s.tolist() if "time_s" in table else None) == (times_s and pytest.approx(times_s))


def test_row_id_is_not_a_track():
    table = pd.DataFrame({"id": range(4), "frame": [0, 0, 1, 1], "x": 1, "y": 2})
    with pytest.raises(dropscope.DropscopeError, match="no column 'track'"):
        dropscope.read_tracks(table)
    assert dropscope.read_tracks(table.assign(id=[5, 6, 5, 6])).track.tolist() == [5, 6, 5, 6]


def test_3d_centroid_axes_are_mapped_and_printed(capsys):
    with show_progress():
        table = dropscope.read_table(pd.DataFrame({"frame": [0], "centroid-0": 1, "centroid-1": 2, "centroid-2": 3}))
    assert table[["x", "y", "z"]].to_numpy().tolist() == [[3, 2, 1]]
    assert "x from 'centroid-2'" in capsys.readouterr().err


def test_track_ends_at_division():
    table = pd.DataFrame({"frame": [0, 1, 2, 2, 3, 4], "x": 1, "y": 2, "TrackObjects_Label_50": 7})
    assert pd.factorize(dropscope.read_tracks(table).track)[0].tolist() == [0, 0, 1, 2, 3, 3]


@pytest.mark.parametrize(
    "text",
    [
        ",1,2,3\nA,1,0,\nB,0,1,1\n",
        "Plate of 3 May\n\n;1;2;3\nA;1;0;\nB;0;1;1\n\nScored on day 14\n",
        "Outcomes,,,,,\n,Row,01,02,03,\n,a,1,0,,checked twice\n,b,0,1,1,\n",
        "1\t2\t3\nA\t1\t0\t\nB\t0\t1\t1\n",
    ],
)
def test_drawn_plate_map_ignores_titles_and_notes(tmp_path, text):
    (tmp_path / "map.csv").write_text(text)
    outcomes = read_plate_map(tmp_path / "map.csv", ()).dropna().set_index("well").outcome.astype(int)
    assert outcomes.to_dict() == {"A01": 1, "A02": 0, "B01": 0, "B02": 1, "B03": 1}
