import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy.spatial import KDTree

import dropscope
from dropscope import DropscopeError, Movie, RunSettings


def attach_truth(droplets, truth):
    parts = []
    for frame, found in droplets[~droplets.at_border].groupby("frame"):
        true = truth[truth.frame == frame]
        nearest = true.iloc[KDTree(true[["x", "y"]]).query(found[["x", "y"]])[1]]
        parts.append(found.assign(truth=nearest.truth.to_numpy(), true_cells=nearest.cells.to_numpy()))
    return pd.concat(parts)


def test_tracks_and_counts_match_the_truth(reference, simulated):
    droplets = attach_truth(reference.droplets, simulated[1])
    later = droplets.assign(frame=droplets.frame + 1)
    links = droplets.merge(later, on=["frame", "track"])
    assert (links.truth_x == links.truth_y).mean() > 0.99
    assert len(links) > 0.95 * len(droplets.merge(later, on=["frame", "truth"]))
    assert (droplets.cells.clip(upper=2) == droplets.true_cells.clip(upper=2)).mean() > 0.95


def test_run_directory_follows_table_conventions(reference):
    droplets = pd.read_parquet(reference.directory / "droplets.parquet")
    assert list(droplets)[:9] == [
        "position",
        "frame",
        "time_s",
        "x",
        "y",
        "radius",
        "track",
        "link_probability",
        "cells",
    ]
    assert not droplets.duplicated(["frame", "track"]).any()
    assert droplets.link_probability.isna().equals(~droplets.track.duplicated())
    assert droplets.link_probability.min() >= 0.9
    assert droplets.time_s.equals(droplets.frame * 1800.0)
    assert {"TRITC_mean", "TRITC_median", "Cy5_max"} <= set(droplets)
    assert sorted(pd.read_csv(reference.directory / "tracks.csv").track) == sorted(droplets.track.unique())
    manifest = json.loads((reference.directory / "run.json").read_text(encoding="utf-8"))
    assert (manifest["format"], manifest["finished"]) == (1, True)
    linker_models = ["edge_scorer", "calibrator", "calibrator_appearance"]
    assert list(manifest["models"]) == ["encoder", "detector", *linker_models]
    assert (reference.directory / "report.html").stat().st_size < 10e6


def test_command_accepts_channel_index_and_any_case(command, movie, run_directory):
    printed = command(
        "run", movie, "-o", run_directory, "--beadline", "tritc", "--barcode", 3, "--min-probability", 0.5
    )
    run = dropscope.open_run(run_directory)
    assert {"TRITC_relocation", "population"} <= set(run.droplets)
    assert run.manifest.settings.link.min_probability == 0.5
    assert str(run_directory / "report.html") in printed


def test_saved_settings_reproduce_the_run_and_options_override_them(command, movie, run_directory, tmp_path):
    first = dropscope.run(movie, run_directory, RunSettings(readout={"beadline": ["TRITC"]}, link={"max_gap": 1}))
    command("run", movie, "-o", tmp_path / "again", "--config", run_directory / "settings.toml", "--fdr", 0.05)
    expected = first.manifest.settings.with_changes(assay={"false_discovery_rate": 0.05})
    assert dropscope.open_run(tmp_path / "again").manifest.settings == expected


@pytest.mark.parametrize(
    ("text", "cause"), [("[link]\nmin_probability = 2", "min_probability"), ("stian = 1", "stian"), ("= 3", "line 1")]
)
def test_bad_settings_name_the_file_and_the_cause(tmp_path, text, cause):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(DropscopeError, match=rf"mine\.toml.*{cause}"):
        RunSettings.load(tmp_path / "mine.toml")


def test_paths_in_settings_are_relative_to_their_file(tmp_path):
    (tmp_path / "mine.toml").write_text('encoder = "models/e.onnx"')
    assert RunSettings.load(tmp_path / "mine.toml").encoder == tmp_path / "models" / "e.onnx"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"readout": {"beadline": ["FITC"]}}, "FITC.*TRITC"),
        ({"readout": {"beadline": ["TRITC"]}, "brightfield": "TRITC"}, "found in bright-field"),
        ({"counter": "mine.onnx"}, "`stain='none'`"),
        ({"assay": {"chamber_height_um": 0.03}}, "chamber_height_um"),
        ({"assay": {"pixel_size_um": 650}}, "pixel_size_um"),
    ],
)
def test_invalid_settings_raise_before_any_output(movie, tmp_path, settings, cause):
    with pytest.raises(DropscopeError, match=cause):
        dropscope.run(movie, tmp_path / "run", RunSettings(**settings))
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_non_unicode_file_name_raises(movie, tmp_path):
    with pytest.raises(DropscopeError, match="Rename it"):
        dropscope.run(shutil.copy(movie, tmp_path / "caf\udce9.ome.tif"), tmp_path / "run")


def test_unwritable_output_raises_with_path(movie):
    with pytest.raises(DropscopeError, match=r"Cannot write to .*run"):
        dropscope.run(movie, movie / "run")


def test_stain_in_first_frame_only_gives_same_secretors(command, simulated, run_directory, tmp_path):
    (movie, truth), pixels = simulated, tifffile.imread(simulated[0])
    pixels[1:, 1] = 0
    once = Movie.from_array(pixels, channels=["Brightfield", "DAPI", "TRITC", "Cy5"])
    run = dropscope.run(once, tmp_path / "once", RunSettings(readout={"beadline": ["TRITC"]}))
    assert run.droplets.cells.isna().equals(run.droplets.frame > 0)
    assert "stain is dark in 5 of 6 frames" in " ".join(warning.text for warning in run.warnings)
    printed = command("run", movie, "-o", run_directory, "--beadline", "TRITC")
    stained = dropscope.open_run(run_directory)
    found = stained.table("summary").TRITC_secretors[0]
    assert f"TRITC: {stained.tracks.query('in_denominator').TRITC_secretor.sum()} of " in printed
    assert found == pytest.approx(len(truth.query("frame == 5 and TRITC_rate > 0")), rel=0.25)
    assert run.table("summary").TRITC_secretors[0] == pytest.approx(found, rel=0.2)


def test_shell_expanded_glob_is_one_movie(command, movie, tmp_path):
    pixels = tifffile.imread(movie)
    images, movies = ([tmp_path / f"{name}{number}.tif" for number in (10, 11, 8, 9)] for name in ("t[", "day"))
    for image, frame, short in zip(images, (2, 3, 0, 1), movies, strict=True):
        tifffile.imwrite(image, pixels[frame], photometric="minisblack")
        tifffile.imwrite(short, pixels[:2, 0], photometric="minisblack")
    command("run", *images, "-o", tmp_path / "one")
    run = dropscope.open_run(tmp_path / "one")
    assert run.droplets.image.unique().tolist() == ["t[8.tif", "t[9.tif", "t[10.tif", "t[11.tif"]
    assert run.table("summary").followed_throughout[0] > 150
    run.open_movie().close()
    with pytest.raises(DropscopeError, match="in quotes"):
        command("run", *images[1:], "-o", tmp_path / "some")
    assert "2 of 2 movies" in command("run", *movies[:2], "-o", tmp_path / "many")


def test_tracks_csv_is_not_mistaken_for_a_table_of_frames(reference, movie, tmp_path):
    for source, cause in ((reference.directory / "tracks.csv", "no column 'frame'"), (movie, "not a text table")):
        with pytest.raises(DropscopeError, match=cause):
            dropscope.export(source, tmp_path / "tracks.xml")


def test_assay_channels_do_not_reach_the_linker(movie, reference, tmp_path):
    pixels = tifffile.imread(movie)
    pixels[:, 2:] = np.random.default_rng(0).permuted(pixels[:, 2:], axis=0)
    scrambled = dropscope.run(Movie.from_array(pixels, channels=["Brightfield", "DAPI", "TRITC", "Cy5"]), tmp_path)
    links = ["track", "link_probability"]
    pd.testing.assert_frame_equal(scrambled.droplets[links], reference.droplets[links])


def test_barcodes_reach_linker_only_with_link_by_barcode(movie, reference, run_directory):
    settings = RunSettings(readout={"barcode": ["Cy5"]})
    unaided = dropscope.run(movie, run_directory, settings).table("candidates")
    aided = dropscope.run(movie, run_directory, settings.with_changes(link_by_barcode=True)).table("candidates")
    assert unaided.equals(reference.table("candidates"))
    assert not aided.equals(unaided)


def test_positions_are_tracked_independently(movie, reference, tmp_path):
    pixels = tifffile.imread(movie)[:, :2]
    positions = Movie.from_array(np.stack([pixels[::-1], pixels]), "PTCYX", channels=["Brightfield", "DAPI"])
    run = dropscope.run(positions, tmp_path)
    assert run.droplets.groupby("track").position.nunique().max() == 1
    second = run.droplets[run.droplets.position == 1]
    assert np.array_equal(pd.factorize(second.track)[0], pd.factorize(reference.droplets.track)[0])
    assert pd.read_csv(tmp_path / "summary.csv").position.tolist() == [0, 1]


@pytest.mark.parametrize("kept", [[0], [None], [None, None], [0, None, 0], [None, 0, 1]], ids=str)
@pytest.mark.parametrize("channels", [1, 2])
def test_single_and_blank_frames(movie, tmp_path, kept, channels):
    pixels = tifffile.imread(movie)[:, :channels]
    blank = np.full_like(pixels[0], 100)
    frames = np.stack([blank if frame is None else pixels[frame] for frame in kept])
    run = dropscope.run(Movie.from_array(frames, channels=["Brightfield", "DAPI"][:channels]), tmp_path)
    assert (run.table("frames").droplets > 100).tolist() == [frame is not None for frame in kept]
    assert set(run.droplets.frame) == {number for number, frame in enumerate(kept) if frame is not None}


def test_batch_continues_after_unreadable_movie(movie, reference, tmp_path):
    same_name_paths = [tmp_path / day / "chamber.ome.tif" for day in ("monday", "friday")]
    for path in same_name_paths:
        path.parent.mkdir()
        shutil.copy(movie, path)
    (tmp_path / "broken.nd2").write_bytes(b"not a movie")
    summary = dropscope.run_many([same_name_paths[0], tmp_path / "broken.nd2", same_name_paths[1]], tmp_path / "screen")
    assert summary.error.notna().tolist() == [False, True, False]
    assert "broken.nd2" in summary.error[1]
    assert summary.run.is_unique
    for name in summary.run[[0, 2]]:
        pd.testing.assert_frame_equal(dropscope.open_run(tmp_path / "screen" / name).droplets, reference.droplets)
