"""`run --watch` beside a real writer process, which stalls in the middle of files."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr

import dropscope
from dropscope.tracks.rows import find_previous_rows
from tests.io.writers import write_mmstack, write_nd2

FRAME_COUNT = 3
CHANNELS = ["Brightfield", "DAPI", "TRITC"]
SETTINGS = dropscope.RunSettings(readout={"beadline": ["TRITC"]}, frames=f":{FRAME_COUNT}")


@pytest.fixture(scope="module")
def pixels(movie):
    with dropscope.open_movie(movie) as opened:
        return np.array([[opened.read(frame, name)[:240, :320] for name in CHANNELS] for frame in range(FRAME_COUNT)])


@pytest.fixture
def no_report(monkeypatch):
    """Skip the report, which takes a third of each update."""
    monkeypatch.setattr("dropscope.droplets.pipeline.write_report", lambda run, movie: None)


def write_directory(root, pixels, suffix="tif"):
    """Like the other writers, return the movie's name and, for each frame, the files and sizes that complete it."""
    (root / "images").mkdir()
    names = [[f"images/t{frame}_{channel}.{suffix}" for channel in CHANNELS] for frame in range(len(pixels))]
    for frame, channel in np.ndindex(pixels.shape[:2]):
        cv2.imwrite(root / names[frame][channel], pixels[frame, channel])
    return "images", [[(name, None) for name in frame_names] for frame_names in names]


def split_file(path, pixels):
    content = path.read_bytes()
    starts = [content.index(planes[0, 0, :1].tobytes() + planes[0, 0, 1:9].tobytes()) for planes in pixels[1:]]
    return path.name, [[(path.name, size)] for size in [*starts, len(content)]]


def write_micromanager(root, pixels):
    images = {(0, frame, 0, channel): pixels[frame, channel] for frame, channel in np.ndindex(pixels.shape[:2])}
    summary = {"Frames": FRAME_COUNT, "Channels": 3, "Slices": 1, "Positions": 1, "ChNames": CHANNELS}
    write_mmstack(root / "a_MMStack.ome.tif", images, summary, closed=False)
    return split_file(root / "a_MMStack.ome.tif", pixels)


def write_nikon(root, pixels):
    write_nd2(root / "a.nd2", pixels.transpose(0, 2, 3, 1), {"T": FRAME_COUNT}, CHANNELS)
    return split_file(root / "a.nd2", pixels.transpose(0, 2, 3, 1).reshape(FRAME_COUNT, 1, 1, -1))


def write_zarr(root, pixels):
    axes = [
        {"name": name, "type": kind} for name, kind in zip("tcyx", ["time", "channel", "space", "space"], strict=True)
    ]
    metadata = {
        "multiscales": [{"axes": axes, "datasets": [{"path": "0"}]}],
        "omero": {"channels": [{"label": name} for name in CHANNELS]},
    }
    group = zarr.create_group(root / "a.zarr", attributes={"ome": metadata})
    group.create_array("0", data=pixels, chunks=(1, 1, *pixels.shape[2:]))
    steps = [[(f"a.zarr/0/c/{frame}/{channel}/0/0", None) for channel in range(3)] for frame in range(FRAME_COUNT)]
    steps[0][:0] = [("a.zarr/zarr.json", None), ("a.zarr/0/zarr.json", None)]
    return "a.zarr", steps


@contextmanager
def start_writer(source, destination, steps):
    """Write the first frame, and yield a function that writes the next one."""
    command = [sys.executable, Path(__file__).with_name("writer.py"), source, destination]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as writer:
        remaining = iter(steps)

        def write_next_frame():
            print(json.dumps(next(remaining, [])), file=writer.stdin, flush=True)

        write_next_frame()
        yield write_next_frame


def assert_same_tables(actual, expected):
    pd.testing.assert_frame_equal(actual.droplets, expected.droplets)
    assert actual.table_names == expected.table_names
    for name in expected.table_names:
        pd.testing.assert_frame_equal(actual.table(name), expected.table(name))
    assert [warning.code for warning in actual.warnings] == [warning.code for warning in expected.warnings]


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("write_movie", [write_directory, write_micromanager, write_nikon, write_zarr])
def test_watch_reports_each_frame_and_ends_as_plain_run(write_movie, pixels, tmp_path):
    name, steps = write_movie(tmp_path, pixels)
    expected = dropscope.run(tmp_path / name, tmp_path / "expected", SETTINGS)
    statuses = []
    with start_writer(tmp_path, tmp_path / "live", steps) as write_next_frame:
        finished = dropscope.watch(
            tmp_path / "live" / name,
            tmp_path / "run",
            SETTINGS,
            timeout_s=30,
            on_frame=lambda status: (statuses.append(status), write_next_frame()),
        )
    assert [status.frame for status in statuses] == [0, 1, 2]
    assert [status.droplet_count for status in statuses] == expected.table("frames").droplets.tolist()
    assert_same_tables(finished, expected)


def test_killed_watch_resumes_and_updates_tables_after_each_frame(pixels, tmp_path, command):
    name, steps = write_directory(tmp_path, pixels, "png")
    arguments = ["run", tmp_path / "live" / name, "-o", tmp_path / "run", "--beadline", "TRITC", "--watch"]
    with start_writer(tmp_path, tmp_path / "live", steps) as write_next_frame:
        with subprocess.Popen(
            [sys.executable, "-m", "dropscope", *arguments, "--watch-timeout", "60"], stdout=subprocess.PIPE, text=True
        ) as watcher:
            assert any("updated to frame 0" in line for line in watcher.stdout)
            partial = dropscope.open_run(tmp_path / "run")
            assert set(partial.droplets.frame) == {0}
            assert "still running" in (partial.directory / "report.html").read_text()
            write_next_frame()
            assert any("frame 1:" in line for line in watcher.stdout)
            watcher.kill()
        write_next_frame()
    assert "frame 2:" in command(*arguments, "--watch-timeout", 1)
    expected = dropscope.run(tmp_path / name, tmp_path / "expected", SETTINGS.with_changes(frames=None))
    assert_same_tables(dropscope.open_run(tmp_path / "run"), expected)


@pytest.mark.usefixtures("no_report")
def test_watch_names_what_can_be_mended(pixels, tmp_path):
    first = pixels[0]
    blurred = np.array([cv2.GaussianBlur(plane, (0, 0), 2.5) for plane in first])
    blurred[2, 100:140] = 65535
    shrinkage = cv2.getRotationMatrix2D((160, 120), 0, 0.93)
    shrunk = np.array(
        [cv2.warpAffine(plane, shrinkage, (320, 240), borderMode=cv2.BORDER_REPLICATE) for plane in first]
    )
    name, _ = write_directory(tmp_path, np.array([first, blurred, shrunk[:, ::-1, ::-1]]))
    statuses = []
    dropscope.watch(
        tmp_path / name, tmp_path / "run", SETTINGS.with_changes(assay={"interval_s": 600}), on_frame=statuses.append
    )
    warnings = [{warning.code: warning for warning in status.warnings} for status in statuses]
    assert not warnings[0]
    assert {"lost_focus", "saturation"} <= set(warnings[1])
    assert warnings[2]["evaporation"].values["volume_loss"] == pytest.approx(1 - 0.93**3, abs=0.03)
    assert warnings[2]["few_links"].values["suggested_interval_s"] <= 300


@pytest.mark.usefixtures("no_report")
def test_watch_waits_for_frames_of_preallocated_file(pixels, tmp_path):
    metadata = {"axes": "TCYX", "Channel": {"Name": CHANNELS}}
    stored = tifffile.memmap(tmp_path / "a.ome.tif", shape=pixels.shape, dtype=pixels.dtype, metadata=metadata)
    stored[0] = pixels[0]
    droplet_counts = []

    def write_next_frame(status):
        droplet_counts.append(status.droplet_count)
        stored[: status.frame + 2] = pixels[: status.frame + 2]
        (tmp_path / "a.ome.tif").touch()

    finished = dropscope.watch(
        tmp_path / "a.ome.tif", tmp_path / "run", SETTINGS, timeout_s=30, on_frame=write_next_frame
    )
    assert droplet_counts == finished.table("frames").droplets.tolist()
    assert min(droplet_counts) > 30


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("stills", [False, True])
def test_watch_follows_positions_that_appear_in_turn(pixels, tmp_path, stills):
    (tmp_path / "images").mkdir()
    remaining = [(position, frame) for frame in range(2) for position in range(2)]
    reported = []

    def write_next_image(status=None):
        reported.append(status)
        if not remaining:
            raise KeyboardInterrupt
        position, frame = remaining.pop(0)
        name = f"field{len(reported)}.tif" if stills else f"pos{position}_t{frame}.tif"
        tifffile.imwrite(tmp_path / "images" / name, pixels[frame + position, 0])

    write_next_image()
    settings = dropscope.RunSettings(stills=stills)
    finished = dropscope.watch(tmp_path / "images", tmp_path / "run", settings, timeout_s=30, on_frame=write_next_image)
    expected_images = [(0, 0), (1, 0), (2, 0), (3, 0)] if stills else [(0, 0), (1, 0), (0, 1), (1, 1)]
    assert [(status.position, status.frame) for status in reported[1:]] == expected_images
    assert_same_tables(finished, dropscope.run(tmp_path / "images", tmp_path / "expected", settings))


@pytest.mark.usefixtures("no_report")
def test_updates_link_only_new_frames_and_final_run_links_all(movie, reference, tmp_path, monkeypatch):
    monkeypatch.setattr("dropscope.link.relink.MIN_CONTEXT_ROW_COUNT", 0)
    images = tifffile.imread(movie)
    metadata = {"axes": "TCYX", "Channel": {"Name": reference.manifest.movie.info["channels"]}}
    stored = tifffile.memmap(tmp_path / "a.ome.tif", shape=images[:3].shape, dtype=images.dtype, metadata=metadata)
    stored[:2] = images[:2]
    updates = []

    def write_last_frame(run):
        updates.append(run.droplets)
        if len(updates) == 2:
            raise KeyboardInterrupt
        stored[2] = images[2]
        (tmp_path / "a.ome.tif").touch()

    finished = dropscope.watch(tmp_path / "a.ome.tif", tmp_path / "run", timeout_s=60, on_update=write_last_frame)
    first, second = updates
    pd.testing.assert_series_equal(second.link_probability[: len(first)], first.link_probability)
    assert (find_previous_rows(second) == find_previous_rows(finished.droplets)).mean() > 0.98
    assert not finished.droplets.link_probability.equals(second.link_probability)


def test_status_of_second_frame_measures_only_that_frame(pixels, tmp_path, caplog, no_report):
    name, _ = write_directory(tmp_path, pixels[:1])
    messages = []

    def write_second_frame(run):
        caplog.clear()
        for channel, plane in zip(CHANNELS, pixels[1], strict=True):
            tifffile.imwrite(tmp_path / name / f"t1_{channel}.tif", plane)

    def record_messages(status):
        if status.frame == 1:
            messages.extend(message for message in caplog.messages if "computed circles" in message)

    settings = SETTINGS.with_changes(frames=":2")
    with caplog.at_level("DEBUG", "dropscope"):
        dropscope.watch(
            tmp_path / name, tmp_path / "run", settings, on_frame=record_messages, on_update=write_second_frame
        )
    assert [message.split(":")[0] for message in messages] == ["Position 0, frame 1"]


def test_watch_refuses_directory_with_other_files(pixels, tmp_path):
    name, _ = write_directory(tmp_path, pixels)
    with pytest.raises(dropscope.DropscopeError, match="holds other files"):
        dropscope.watch(tmp_path / name, tmp_path)


def test_watch_gives_cause_if_movie_never_appears(tmp_path):
    with pytest.raises(dropscope.DropscopeError, match="no such file"):
        dropscope.watch(tmp_path / "absent", tmp_path / "run", timeout_s=0.5)
