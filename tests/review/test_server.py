"""Tests of the review app's HTTP endpoints."""

import io
import json
import shutil
import subprocess
import sys
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile

import dropscope
from dropscope.core.errors import DropscopeError
from tests.browser_fixtures import BARCODE_CHANNEL


def send_request(url, address="", body=None, headers=None):
    """Return the response's status and body. `address` is sent without normalization."""
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc)
    content = None if body is None else json.dumps(body)
    connection.request("GET" if body is None else "POST", parts.path + address, content, headers or {})
    response = connection.getresponse()
    return response.status, response.read()


def fetch_json(viewer, address, body=None):
    status, content = send_request(viewer.url, address, body)
    assert status == 200, content
    return json.loads(content)


def is_same_track(table, *rows):
    return table.track[list(rows)].nunique() == 1


def test_swap_updates_tables_and_persists_across_runs(
    run_directory, track_pair, markup_movie, markup_settings, markup_run
):
    track_a, track_b = track_pair
    with dropscope.view(run_directory) as viewer:
        fetch_json(viewer, "correct", {"action": "true", "id": track_a[2], "earlier_id": track_b[1]})
        fetch_json(viewer, "correct", {"action": "true", "id": track_b[2], "earlier_id": track_a[1]})
        candidate = fetch_json(viewer, f"droplet/{track_b[2]}")["candidates"][0]
        assert [step["id"] for step in candidate["backward_track"]] == track_a[:2]
    table = pd.read_parquet(run_directory / "droplets.parquet")
    assert is_same_track(table, *track_a[:2], *track_b[2:]) and is_same_track(table, *track_b[:2], *track_a[2:])
    assert table.review[track_a[2]] == "true" and table.link_probability[track_a[2]] == 1
    assert "Links reviewed: 2." in (run_directory / "report.html").read_text(encoding="utf-8")

    shutil.rmtree(run_directory / "cache")
    rerun = dropscope.run(
        markup_movie, run_directory, markup_settings.with_changes(link={"min_probability": 0.5})
    ).droplets
    assert is_same_track(rerun, track_a[0], track_b[3]) and not is_same_track(
        markup_run.droplets, track_a[0], track_b[3]
    )


@pytest.mark.parametrize("action", ["cut", "false"])
def test_rejected_link_is_excluded_until_undo(run_directory, track_pair, markup_run, action):
    track_a, _ = track_pair
    with dropscope.view(run_directory) as viewer:
        fetch_json(viewer, "correct", {"action": action, "id": track_a[2], "earlier_id": track_a[1]})
        assert not any(
            candidate["is_accepted"] for candidate in fetch_json(viewer, f"droplet/{track_a[2]}")["candidates"]
        )
    assert not is_same_track(dropscope.open_run(run_directory).droplets, track_a[1], track_a[2])
    with dropscope.view(run_directory) as viewer:
        assert fetch_json(viewer, "undo", {})["id"] == track_a[2]
        assert send_request(viewer.url, "undo", {}) == (400, b"There is nothing to undo.")
    pd.testing.assert_frame_equal(dropscope.open_run(run_directory).droplets, markup_run.droplets)


def test_correction_persists_after_server_is_killed(run_directory, track_pair, command, tmp_path):
    track_a, _ = track_pair
    arguments = [sys.executable, "-m", "dropscope", "view", str(run_directory), "--no-browser"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert send_request(url, "correct", {"action": "count_track", "id": track_a[1], "cells": 7})[0] == 200
        finally:
            server.kill()
    assert "This report is out of date" in (run_directory / "report.html").read_text(encoding="utf-8")
    command("export", run_directory, tmp_path / "all.csv")
    report = (run_directory / "report.html").read_text(encoding="utf-8")
    assert "Cell counts set: 4." in report and "This report is out of date" not in report
    assert (pd.read_csv(tmp_path / "all.csv").cells == 7).sum() == 4
    assert (pd.read_csv(run_directory / "tracks.csv").cells == 7).sum() == 1
    command("labels", run_directory, "-o", tmp_path / "labels.csv")
    labels = pd.read_csv(tmp_path / "labels.csv")
    assert labels.cells.tolist() == [7] * 4
    np.testing.assert_allclose(labels.x, dropscope.open_run(run_directory).droplets.x[track_a], atol=0.01)


def test_invalid_edits_are_rejected_and_not_saved(viewer, run_directory, track_pair, markup_run):
    track_a, track_b = track_pair
    for edit in [
        {"action": "true", "id": track_a[1], "earlier_id": track_a[2]},
        {"action": "true", "id": track_a[1], "earlier_id": track_b[1]},
        {"action": "true", "id": track_a[0]},
        {"action": "add", "position": 0, "frame": 0, "x": -5, "y": 5, "radius": 10},
        {"action": "add", "position": 0, "frame": 0, "x": 5, "y": 5, "radius": 1e6},
        {
            "action": "add",
            "position": 0,
            "frame": 0,
            **markup_run.droplets.loc[track_a[0], ["x", "y", "radius"]].astype(float),
        },
        {"action": "exclude", "position": 0, "vertices": [[0, 0], [5, 5]]},
        {"action": "count", "id": track_a[1], "cells": -1},
        {"action": "cut", "id": 10**9},
    ]:
        assert send_request(viewer.url, "correct", edit)[0] == 400
    assert send_request(viewer.url, "labels")[0] == 400
    assert not (run_directory / "corrections.json").exists()


@pytest.fixture(params=[1e4, 1e7], ids=["uncached", "cached"])
def tile_cache_limit(request, monkeypatch):
    monkeypatch.setattr("dropscope.review.tiles.MAX_CACHED_LEVEL_AREA_PX", request.param)


@pytest.mark.parametrize("level", [0, 1])
def test_tiles_match_downsampled_movie(tile_cache_limit, viewer, markup_movie, level):
    plane = tifffile.imread(markup_movie)[2, 0].astype(float)
    low = plane.min()
    high = plane.max()
    layers = urlencode({"layers": json.dumps([[0, low, high, "ffffff"]])})
    parts = [send_request(viewer.url, f"tile/0/2/{level}/{x}/0?{layers}")[1] for x in range(2 - level)]
    image = np.hstack([cv2.imdecode(np.frombuffer(part, np.uint8), cv2.IMREAD_GRAYSCALE) for part in parts])
    step = 2**level
    expected = 255 * (plane[:, :700].reshape(420 // step, step, -1, step).mean(axis=(1, 3)) - low) / (high - low)
    assert np.abs(image[: 420 // step, : 700 // step] - expected).mean() < 4
    assert send_request(viewer.url, f"tile/0/2/{level}/2/0?{layers}")[0] == 400


def test_every_measurement_can_be_coloured_and_plotted(viewer, markup_run):
    rows = markup_run.droplets[markup_run.droplets.frame == 3]
    for description in fetch_json(viewer, "run")["columns"]:
        column = description["name"]
        assert description["group"] != "Other"
        query = urlencode({"column": column})
        values = np.frombuffer(send_request(viewer.url, f"frame/0/3?{query}")[1], "<f8").reshape(3, -1)[2]
        assert fetch_json(viewer, f"colour-domain?{query}").keys() & {"values", "range"}
        if column in rows and rows[column].dtype.kind == "f" and column != "link_probability":
            np.testing.assert_array_equal(values, rows[column].to_numpy(float, na_value=np.nan))


def test_excel_export_stores_channel_names_as_text(viewer, track_pair, markup_run):
    from openpyxl import load_workbook

    track = int(markup_run.droplets.track[track_pair[0][0]])
    gate = {"name": "=1+1", "x": "track: track", "shapes": [{"x": {"min": track, "max": track}}]}
    fetch_json(viewer, "gates", {"name": None, "gate": gate})
    _, content = send_request(viewer.url, "export", {"kind": "droplets", "format": "xlsx", "gate": "=1+1"})
    header, *rows = load_workbook(io.BytesIO(content)).active.rows
    assert [(row[-2].value, row[-2].data_type) for row in rows] == [("=1+1", "s")] * 4
    assert [cell.data_type for cell in header if cell.value == f"{BARCODE_CHANNEL}_mean"] == ["s"]


def test_gate_changes_keep_the_tree_consistent(viewer, run_directory):
    def change_gate(name, **fields):
        gate = {"x": "x", "shapes": [{"x": {"min": 100}}], **fields} if fields else None
        return send_request(
            viewer.url, "gates", {"name": name, "gate": gate and {"name": gate.pop("new_name"), **gate}}
        )

    for name, parent in [("a", None), ("b", "a"), ("c", "b"), ("d", None)]:
        assert change_gate(None, new_name=name, parent=parent)[0] == 200
    change_gate("a", new_name="e")
    assert [gate.parent for gate in dropscope.read_gates(run_directory)] == [None, "e", "b", None]
    assert change_gate("e", new_name="d") == (400, b"Two gates are named 'd'.")
    assert change_gate("e", new_name="e", frame=9)[0] == change_gate("e", new_name="e", parent="c")[0] == 400
    change_gate("e")
    assert [gate.name for gate in dropscope.read_gates(run_directory)] == ["d"]


def test_requests_without_token_or_same_origin_are_forbidden(viewer, track_pair, run_directory):
    address = urlsplit(viewer.url)
    assert address.hostname == "127.0.0.1"
    assert send_request(viewer.url, "run", headers={"Origin": f"http://{address.netloc}"})[0] == 200
    for path in ("/", "/run", f"{address.path[:-2]}/run", "/%C3%A9/run"):
        assert send_request(f"http://{address.netloc}", path)[0] == 403
    for headers in (
        {"Origin": "https://example.org"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Host": f"example.org:{address.port}"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert send_request(viewer.url, "correct", {"action": "cut", "id": track_pair[0][1]}, headers)[0] == 403
    assert not (run_directory / "corrections.json").exists()


def test_files_outside_static_directories_are_not_served(viewer):
    assert send_request(viewer.url, "app/main.js")[0] == 200
    for address in ("run.json", "app/../routes.py", "app/..%2Froutes.py", "app/..%5Croutes.py", "app/.."):
        assert send_request(viewer.url, address)[0] == 404


def test_port_in_use_raises(viewer, run_directory):
    with pytest.raises(DropscopeError, match="another `port`"):
        dropscope.view(run_directory, port=urlsplit(viewer.url).port)


def test_moved_movie_opens_from_explicit_path(run_directory, markup_movie, tmp_path):
    manifest = json.loads((run_directory / "run.json").read_text(encoding="utf-8"))
    manifest["movie"]["path"] = str(tmp_path / "gone.tif")
    (run_directory / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(DropscopeError, match=r"gone\.tif.*`movie"):
        dropscope.view(run_directory)
    with dropscope.view(run_directory, markup_movie) as viewer:
        assert len(fetch_json(viewer, "run")["layers"]) == 4
