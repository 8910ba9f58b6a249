import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from dropscope.api.exports import export, napari_tracks
from dropscope.core.errors import DropscopeError
from dropscope.io.tables.tracks import read_tracks

SPECIAL_CHARACTER_NAME = '=<b>5-FAM/"pH", 9_mean'
LINKS = {(1, 0), (0, 4), (2, 3)}


@pytest.fixture
def tracks():
    """Out of order, with a gap in track 7 and a track of one row."""
    return pd.DataFrame(
        {
            "frame": [1, 0, 0, 1, 3, 3],
            "track": [7, 7, 2, 2, 7, 9],
            "x": [11.5, 10, 40, 41, 12, 70],
            "y": [21.0, 20, 5, 6, 22, 8],
            "radius": 4.0,
            "time_s": [30.0, 0, 0, 30, 90, 90],
            "link_probability": [0.75, None, None, 1, 0.5, None],
            "cells": pd.array([1, 1, None, 0, 1, 2], "Int64"),
            "giant": False,
            "population": ["a", "a", None, "b", "a", "c"],
            SPECIAL_CHARACTER_NAME: [1e6, 2, 3, 4, 5, -6],
        }
    )


def test_export_long_and_wide_tables(tmp_path, tracks, command):
    tracks.to_parquet(tmp_path / "tracks.parquet")
    assert "6 rows" in command("export", tmp_path / "tracks.parquet", tmp_path / "long.xlsx")
    long = pd.read_excel(tmp_path / "long.xlsx", engine="openpyxl")
    pd.testing.assert_frame_equal(long, tracks.astype({"cells": float}), check_dtype=False)
    command("export", tmp_path / "tracks.parquet", tmp_path / "wide.csv", "--wide")
    wide = pd.read_csv(tmp_path / "wide.csv", index_col="track")
    assert wide.index.tolist() == [2, 7, 9] and wide.loc[7, ["x_t0", "x_t1", "x_t3"]].tolist() == [10, 11.5, 12]
    assert np.isnan(wide.x_t3[2])


def test_export_fcs_stores_ranges_and_missing_value_flags(tmp_path, tracks):
    flowio = pytest.importorskip("flowio")
    export(tracks, tmp_path / "a.fcs")
    file = flowio.FlowData(str(tmp_path / "a.fcs"))
    events = pd.DataFrame(file.as_array(preprocess=False), columns=file.pnn_labels)
    ranges = dict(zip(file.pnn_labels, file.pnr_values, strict=True))
    assert events.x.tolist() == tracks.x.tolist() and events.cells_measured.tolist() == [1, 1, 0, 1, 1, 1]
    assert (ranges["x"], ranges['=<b>5-FAM_"pH"_ 9_mean']) == (71, 1_000_001)
    assert events.population_b.tolist() == [0, 0, 0, 1, 0, 0]


def test_export_geff_stores_nodes_edges_and_axes(tmp_path, tracks):
    geff = pytest.importorskip("geff")
    export(tracks, tmp_path / "a.geff", pixel_size_um=2)
    graph, metadata = geff.read(tmp_path / "a.geff", backend="networkx")
    assert set(graph.edges) == LINKS and graph.edges[1, 0]["link_probability"] == 0.75
    assert {"frame": 1, "x": 11.5, "y": 21, "track": 7, "population": "a"}.items() <= graph.nodes[0].items()
    assert "cells" not in graph.nodes[2] and 1e6 in graph.nodes[0].values()
    assert [(axis.name, axis.scale) for axis in metadata.axes] == [("frame", None), ("y", 2), ("x", 2)]


def test_export_trackmate_round_trip(tmp_path, tracks):
    export(tracks, tmp_path / "a.xml", pixel_size_um=2)
    reloaded = read_tracks(tmp_path / "a.xml").set_index("ID").sort_index()
    pd.testing.assert_frame_equal(
        reloaded[["frame", "x", "y", "time_s"]].reset_index(drop=True),
        tracks.loc[:4, ["frame", "x", "y", "time_s"]],
        check_dtype=False,
    )
    root = ElementTree.parse(tmp_path / "a.xml")
    assert SPECIAL_CHARACTER_NAME in [feature.get("name") for feature in root.iter("Feature")]
    assert root.find(".//Spot[@ID='5']").get("POSITION_X") == "140"
    assert root.find(".//ImageData").get("timeinterval") == "30.0"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_export_trackmate_is_readable_by_geff(tmp_path, tracks):
    geff = pytest.importorskip("geff")
    export(tracks, tmp_path / "a.xml", pixel_size_um=2)
    pytest.importorskip("geff.convert").from_trackmate_xml_to_geff(tmp_path / "a.xml", tmp_path / "b.geff")
    graph, _ = geff.read(tmp_path / "b.geff", backend="networkx")
    assert set(graph.edges) == LINKS and graph.nodes[0]["POSITION_Y"] == 42


def test_napari_tracks_sorts_by_track_and_frame(tracks):
    layer = napari_tracks(tracks)
    assert layer["data"][:3].tolist() == [[2, 0, 5, 40], [2, 1, 6, 41], [7, 0, 20, 10]]
    assert layer["features"].time_s.tolist() == [0, 30, 0, 30, 90, 90]


def test_export_fills_missing_depths(tmp_path, tracks):
    swimmers = tracks.drop(columns="radius").assign(x_um=tracks.x * 2, z_um=[None, -10, -4, -6, -20, -2])
    assert napari_tracks(swimmers)["data"][:, 2].tolist() == [-2, -3, -5, -5, -10, -1]
    export(swimmers, tmp_path / "a.xml")
    assert read_tracks(tmp_path / "a.xml").set_index("ID").POSITION_Z[4] == -20


def test_export_keeps_positions_separate(tmp_path, tracks):
    both = pd.concat([tracks.assign(position=0), tracks.assign(position=1, x=tracks.x + 1)])
    assert len(export(both, tmp_path / "a.csv", wide=True)) == 6
    assert napari_tracks(both, position=1)["data"][0, -1] == 41
    with pytest.raises(DropscopeError, match="`position`"):
        export(both, tmp_path / "a.xml")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [("a.doc", {}, "must end in"), ("a.xml", {"wide": True}, "`wide=True`"), ("a.csv", {"position": 2}, "positions")],
)
def test_export_rejects_invalid_options(tmp_path, tracks, name, options, message):
    with pytest.raises(DropscopeError, match=message):
        export(tracks, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_export_run_directory(tmp_path, command):
    from dropscope.droplets.pipeline import run
    from dropscope.simulate.droplets.motion import Chamber
    from dropscope.simulate.droplets.movie import simulate_droplets
    from dropscope.simulate.droplets.settings import DropletSimulation

    simulate_droplets(tmp_path / "a.ome.tif", DropletSimulation(chamber=Chamber(width=200, height=160, frames=2)))
    result = run(tmp_path / "a.ome.tif", tmp_path / "run")
    for name in ("a.xlsx", "a.xml"):
        command("export", tmp_path / "run", tmp_path / name)
    sheets = pd.read_excel(tmp_path / "a.xlsx", None, engine="openpyxl")
    assert sheets["droplets"].x.to_numpy() == pytest.approx(result.droplets.x) and len(sheets["tracks"]) == len(
        result.tracks
    )
    assert ElementTree.parse(tmp_path / "a.xml").find(".//ImageData").get("filename") == "a.ome.tif"


def test_export_fcs_keeps_track_results_and_labels_with_many_values(tmp_path):
    flowio = pytest.importorskip("flowio")
    names = [f"clone/{index:02}" for index in range(20)]
    export(pd.DataFrame({"frame": 0, "x": 1, "y": 1, "track": range(20), "clone": names[::-1]}), tmp_path / "a.fcs")
    file = flowio.FlowData(str(tmp_path / "a.fcs"))
    codes = file.as_array(preprocess=False)[:, file.pnn_labels.index("clone")].astype(int)
    assert [json.loads(file.text["clone_labels"])[code - 1] for code in codes] == names[::-1]

    export(Path(__file__).parents[2] / "formats/1/run", tmp_path / "run.fcs")
    assert {"TRITC_secretor", "track_cells"} <= set(flowio.FlowData(str(tmp_path / "run.fcs")).pnn_labels)
