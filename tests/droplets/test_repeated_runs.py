"""Running into a directory that already holds something."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

import dropscope
from dropscope import DropscopeError, RunSettings
from dropscope.droplets import measure, pipeline
from dropscope.droplets.store.corrections import (
    Correction,
    CountCorrection,
    LinkCorrection,
    edit_corrections,
    get_droplet_key,
)


def list_recomputed_stages(movie, run_directory, **settings):
    def list_cache_entries():
        return {(path, path.stat().st_mtime_ns) for path in run_directory.glob("cache/*/*")}

    before = list_cache_entries()
    dropscope.run(movie, run_directory, RunSettings(**settings))
    return {path.parent.name for path, _ in list_cache_entries() - before}


@pytest.mark.parametrize(
    ("settings", "stages"),
    [
        ({}, set()),
        ({"assay": {"false_discovery_rate": 0.1}}, set()),
        ({"readout": {"beadline": ["TRITC"]}}, {"readout"}),
        ({"link": {"min_probability": 0.2}}, {"links", "candidates", "presence"}),
    ],
)
def test_changed_settings_recompute_only_affected_stages(movie, run_directory, tmp_path, settings, stages):
    assert list_recomputed_stages(movie, run_directory, **settings) == stages
    fresh = dropscope.run(movie, tmp_path / "fresh", RunSettings(**settings))
    pd.testing.assert_frame_equal(dropscope.open_run(run_directory).droplets, fresh.droplets)


def test_cache_batches_do_not_change_results(movie, tmp_path, monkeypatch):
    pixels = tifffile.imread(movie)[:5, :, :200, :260]
    pixels[1] = 100  # A frame without droplets.
    path = tmp_path / "movie.ome.tif"
    channels = {"Name": ["Brightfield", "DAPI", "TRITC", "Cy5"]}
    tifffile.imwrite(path, pixels, photometric="minisblack", metadata={"axes": "TCYX", "Channel": channels})
    monkeypatch.setattr(measure, "MAX_BATCH_SIZE", 1)
    expected = dropscope.run(path, tmp_path / "single")
    assert (expected.table("frames").droplets > 0).tolist() == [True, False, True, True, True]

    monkeypatch.setattr(measure, "MAX_BATCH_SIZE", 3)
    directory = tmp_path / "batched"
    dropscope.run(path, directory, RunSettings(frames="0:4"))
    entries = set(directory.glob("cache/circles/*"))
    shutil.rmtree(directory / "cache" / "readout")  # The first batch is measured again from its cached circles.
    batched = dropscope.run(path, directory, RunSettings())
    assert len(entries) == 2
    assert len(entries & set(directory.glob("cache/circles/*"))) == 1
    pd.testing.assert_frame_equal(batched.droplets, expected.droplets)
    pd.testing.assert_frame_equal(batched.table("frames"), expected.table("frames"))


def test_modified_movie_invalidates_cache(movie, tmp_path):
    copy = shutil.copy(movie, tmp_path / movie.name)
    droplet = dropscope.run(copy, tmp_path / "run").droplets.iloc[400]
    status = copy.stat()
    pixels = tifffile.memmap(copy)
    pixels[droplet.frame, 2, round(droplet.y), round(droplet.x)] = 54321
    pixels.flush()
    del pixels
    if os.name == "posix":
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert dropscope.run(copy, tmp_path / "run").droplets.TRITC_max_raw[400] == 54321


def test_damaged_cache_is_rebuilt(movie, reference, run_directory):
    paths = sorted(run_directory.glob("cache/*/*"))
    for path in paths[::3]:
        path.write_bytes(path.read_bytes()[:50])
    for path in paths[1::3]:
        content = bytearray(path.read_bytes())
        content[-100] ^= 0x40
        path.write_bytes(content)
    pd.testing.assert_frame_equal(dropscope.run(movie, run_directory).droplets, reference.droplets)


def test_corrections_apply_and_survive_repeated_run(movie, reference, run_directory):
    table = reference.droplets
    earlier, later = table.index[table.track == table.track.mode()[0]][2:4]
    cut = LinkCorrection(earlier=get_droplet_key(table, earlier), later=get_droplet_key(table, later), verdict="false")
    with edit_corrections(run_directory) as corrections:
        corrections.append(
            Correction(links=[cut], counts=[CountCorrection(droplet=get_droplet_key(table, later), cells=7)])
        )
    opened = dropscope.open_run(run_directory).droplets
    shutil.rmtree(run_directory / "cache")
    repeated = dropscope.run(movie, run_directory).droplets
    for droplets in (opened, repeated):
        assert droplets.track[earlier] != droplets.track[later]
        assert droplets.cells[later] == 7


def test_replacing_other_movie_requires_overwrite_and_archives_corrections(movie, reference, run_directory):
    with edit_corrections(run_directory) as corrections:
        corrections.append(
            Correction(counts=[CountCorrection(droplet=get_droplet_key(reference.droplets, 50), cells=7)])
        )
    saved = (run_directory / "corrections.json").read_bytes()
    other = dropscope.Movie.from_array(tifffile.imread(movie)[:2, :2], channels=["BF", "DAPI"])
    with pytest.raises(DropscopeError, match=r"another movie.*chamber\.ome\.tif"):
        dropscope.run(other, run_directory)
    assert dropscope.open_run(run_directory).droplets.cells[50] == 7
    assert dropscope.run(other, run_directory, overwrite=True).droplets.cells[50] != 7
    assert [path.read_bytes() for path in run_directory.glob("corrections*.json")] == [saved]


def test_nonempty_directory_is_refused_unchanged(movie, tmp_path):
    (tmp_path / "tracks.csv").write_text("mine")
    with pytest.raises(DropscopeError, match="holds other files"):
        dropscope.run(movie, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["tracks.csv"]


def test_edited_tracks_and_added_files_are_preserved(movie, run_directory):
    (run_directory / "tables" / "mine.csv").write_text("mine")
    (run_directory / "tracks.csv").write_text("my notes")
    dropscope.run(movie, run_directory)
    dropscope.run(movie, run_directory)
    assert [path.read_text() for path in run_directory.glob("tracks edited*")] == ["my notes"]
    assert (run_directory / "tables" / "mine.csv").read_text() == "mine"


def test_moved_movie_is_verified_by_fingerprint(movie, tmp_path):
    (tmp_path / "drive").mkdir()
    copy = shutil.copy(movie, tmp_path / "drive" / "a.ome.tif")
    run = dropscope.run(copy, tmp_path / "run")
    moved = copy.rename(tmp_path / "b.ome.tif")
    with pytest.raises(DropscopeError, match="`movie`"):
        run.open_movie()
    with run.open_movie(moved) as found:
        assert np.array_equal(found.read(1), tifffile.imread(movie)[1, 0])
    tifffile.imwrite(copy, np.ones((9, 9), np.uint8))
    with pytest.raises(DropscopeError, match="not the movie"):
        run.open_movie()


def test_newer_format_raises(run_directory):
    (run_directory / "run.json").write_text('{"format": 99}')
    with pytest.raises(DropscopeError, match="newer dropscope"):
        dropscope.open_run(run_directory)


def read_results(directory):
    return {path: path.read_bytes() for path in directory.rglob("[!.]*.*") if "cache" not in path.parts}


def test_repeated_run_keeps_settings_that_are_not_given(command, movie, run_directory):
    command("run", movie, "-o", run_directory, "--beadline", "TRITC")
    command("run", movie, "-o", run_directory, "--fdr", 0.05)
    run = dropscope.run(movie, run_directory)
    assert "TRITC_secretor" in run.tracks
    assert run.manifest.settings.assay.false_discovery_rate == 0.05
    assert "TRITC_secretor" not in dropscope.run(movie, run_directory, overwrite=True).tracks


def test_other_movie_at_same_path_is_refused_but_grown_movie_continues(movie, tmp_path):
    pixels = tifffile.imread(movie)[:, :2]
    path = tmp_path / "movie.ome.tif"
    metadata = {"axes": "TCYX", "Channel": {"Name": ["BF", "DAPI"]}}
    for frame_count in (1, 2):
        tifffile.imwrite(path, pixels[:frame_count], metadata=metadata)
        assert len(dropscope.run(path, tmp_path / "run").table("frames")) == frame_count
    tifffile.imwrite(path, pixels[2:4], metadata=metadata)
    with pytest.raises(DropscopeError, match="another movie"):
        dropscope.run(path, tmp_path / "run")


def test_movie_modified_during_run_raises_and_keeps_old_results(movie, run_directory, tmp_path, monkeypatch):
    copy = shutil.copy(movie, tmp_path / movie.name)
    expected = read_results(run_directory)
    measure_movie = pipeline.measure_movie

    def measure_while_modifying(*arguments):
        os.utime(copy, (1, 1))
        return measure_movie(*arguments)

    monkeypatch.setattr(pipeline, "measure_movie", measure_while_modifying)
    with pytest.raises(DropscopeError, match="changed during the run"):
        dropscope.run(copy, run_directory)
    assert read_results(run_directory) == expected


def test_file_held_open_keeps_old_results(movie, run_directory, monkeypatch):
    """Windows refuses to move a file that Excel holds open."""
    expected = read_results(run_directory)
    replace = Path.replace

    def replace_unless_open(source, target):
        if run_directory / "tracks.csv" in (source, target):
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    with pytest.raises(DropscopeError, match=r"tracks\.csv.*close it"):
        dropscope.run(movie, run_directory, RunSettings(assay={"interval_s": 5}))
    assert read_results(run_directory) == expected


def test_overwrite_replaces_empty_manifest_and_keeps_edited_tracks(movie, run_directory):
    (run_directory / "run.json").write_text("")
    (run_directory / "tracks.csv").write_text("my notes")
    with pytest.raises(DropscopeError, match=r"run\.json is damaged.*overwrite"):
        dropscope.run(movie, run_directory)
    assert len(dropscope.run(movie, run_directory, overwrite=True).tracks) > 100
    assert [path.read_text() for path in run_directory.glob("tracks edited*")] == ["my notes"]
