import numpy as np
import pandas as pd
import pytest
import tifffile

from dropscope.core.errors import DropscopeError
from dropscope.io.movie.movie import Movie, open_movie
from dropscope.simulate.swimmers.movie import SwimmerSimulation, render_swimmers
from dropscope.swimmers.dataset import LabellingSettings, build_depth_dataset
from dropscope.swimmers.pipeline import swim
from dropscope.swimmers.settings import SwimSettings

SMALL = {"width": 480, "height": 200, "pixel_size": 4.0, "cells": 14}


def render_movie(**overrides):
    frames, truth = render_swimmers(SwimmerSimulation(**SMALL | overrides))
    return Movie.from_array(np.stack(list(frames)), pixel_size_um=4.0), truth


@pytest.fixture(scope="module")
def tilted_movie(command, tmp_path_factory):
    movie = tmp_path_factory.mktemp("depth") / "tilted.tif"
    options = [argument for name, value in SMALL.items() for argument in ("--" + name.replace("_", "-"), value)]
    command("simulate", "swimmers", "-o", movie, "--tilt", 18, "--frames", 200, "--frame-rate", 10, *options)
    return movie


@pytest.fixture(scope="module")
def model(tilted_movie, command):
    pytest.importorskip("torch")
    command(
        "train",
        "depth",
        tilted_movie,
        "--tilt",
        18,
        "--crop-size",
        40,
        "--steps",
        150,
        "-o",
        tilted_movie.with_name("m.onnx"),
    )
    return tilted_movie.with_name("m.onnx")


@pytest.fixture(scope="module")
def stepped_movie():
    return render_movie(
        slide="stepped", depths=(-150, -300, -450), gap=0, frames=45, gain=1.2, noise=3, shading=-0.3, seed=1
    )


def test_simulated_slide_has_stated_geometry(tilted_movie):
    truth = pd.read_csv(tilted_movie.with_name("tilted.truth.csv"))
    with open_movie(tilted_movie) as movie:
        assert (movie.frames, movie.height, movie.width, movie.pixel_size_um) == (200, 200, 480, 4)
        assert movie.times_s()[10] == pytest.approx(1)
    height = truth.z_um - 1.33 * (truth.x - 479) * 4 * np.tan(np.radians(18))
    assert height.abs().max() == pytest.approx(260 / 2 - 27, abs=0.1)


def test_defocus_conserves_light():
    shadows = []
    for depth in (-100, -600):
        scene = {"slide": "flat", "depths": (depth,), "gap": 0, "frames": 1, "noise": 0, "shading": 0, "width": 900}
        frames = [next(render_swimmers(SwimmerSimulation(**scene, cells=cells))[0]).astype(float) for cells in (0, 6)]
        shadows.append(frames[0] - frames[1])
    assert shadows[0].sum() == pytest.approx(shadows[1].sum(), rel=0.05)
    assert np.abs(np.diff(shadows[0])).max() > 3 * np.abs(np.diff(shadows[1])).max()


@pytest.mark.slow
def test_depth_generalises_to_flat_slide_with_other_illumination(model, stepped_movie):
    movie, truth = stepped_movie
    result = swim(movie, model=model)
    scores = result.compare(truth)
    assert scores["mean_error_um"] < 75  # after short training; a constant estimate gives 133
    assert scores["slope"] == pytest.approx(1, abs=0.2)
    assert scores["with_depth"] > 0.7
    assert scores["covered"] > 0.75
    in_air = swim(movie, SwimSettings(medium_index=1), model=model).table
    np.testing.assert_allclose(result.table[["z_um", "z_std_um"]], 1.33 * in_air[["z_um", "z_std_um"]], rtol=1e-5)


@pytest.mark.slow
def test_imported_tracks_get_same_depths(model, stepped_movie):
    own = swim(stepped_movie[0], model=model).table
    imported = swim(stepped_movie[0], model=model, tracks=own[["frame", "track", "x", "y"]].round()).table
    assert (imported.z_raw_um - own.z_raw_um).abs().median() < 1
    assert imported.overlapping.eq(own.overlapping).mean() > 0.95


@pytest.mark.slow
def test_rows_without_cell_have_no_depth(model, stepped_movie):
    blank = Movie.from_array(np.full((5, 200, 480), 150, np.uint8), pixel_size_um=4)
    assert swim(blank, model=model).table.empty
    empty_tracks = pd.DataFrame({"frame": [0, 0, 1, 2], "track": [0, 1, 0, 0], "x": 100.0, "y": [50, 60, 50, 50]})
    assert swim(blank, model=model, tracks=empty_tracks).table.z_um.isna().all()


@pytest.mark.parametrize("depth_um", [-1500, -750, 120, 200, 400])
@pytest.mark.slow
def test_cells_beyond_trained_range_have_no_depth(model, depth_um):
    """The training cells lie from +77 to -700 um."""
    result = swim(render_movie(slide="flat", depths=(depth_um,), gap=0, frames=15, noise=1)[0], model=model)
    unobstructed = result.table.query("not overlapping and not at_border")
    assert unobstructed.out_of_range.mean() > 0.8
    assert unobstructed.z_um.isna().equals(unobstructed.out_of_range)
    assert "outside the trained range" in result.notes[-1]


@pytest.mark.slow
def test_report_scores_known_depth_steps(model, stepped_movie, command, tmp_path):
    tifffile.imwrite(tmp_path / "steps.tif", np.stack([stepped_movie[0].read(frame) for frame in range(45)]))
    (tmp_path / "stage.csv").write_text("frame,z_um\n0,-150\n15,-300\n30,-450\n")
    arguments = ["swim", tmp_path / "steps.tif", "--model", model, "-o", tmp_path / "tracks.csv", "--medium-index", 1]
    with pytest.raises(DropscopeError, match="`pixel_size_um`"):
        command(*arguments)
    with pytest.raises(DropscopeError, match=r"pixel size of 2 um.*trained at 4 um"):
        command(*arguments, "--pixel-size", 2)
    printed = command(
        *arguments, "--pixel-size", 4, "--truth", tmp_path / "stage.csv", "--report", tmp_path / "page.html"
    )
    assert float(printed.split("mean_error_um ")[1].split(",")[0]) < 65
    assert "Estimates against the true depth" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("edge", "turns"), [("top", 1), ("left", 2), ("bottom", 3)])
def test_labels_support_any_focus_edge(tilted_movie, edge, turns):
    frames = tifffile.imread(tilted_movie)[:30]
    labels = [
        build_depth_dataset(
            [images], LabellingSettings(tilt=18, pixel_size=4, focus_edge=name, crop_size=40)
        ).table.label
        for images, name in ((frames, "right"), (np.rot90(frames, turns, (1, 2)), edge))
    ]
    assert labels[1].quantile([0.2, 0.8]).tolist() == pytest.approx(labels[0].quantile([0.2, 0.8]).tolist(), abs=15)
    assert labels[1].between(-625, 0).all()


def test_wrong_focus_edge_is_rejected(tilted_movie):
    with pytest.raises(DropscopeError, match="backwards"):
        build_depth_dataset(
            [tifffile.imread(tilted_movie)[:40]],
            LabellingSettings(tilt=18, pixel_size=4, focus_edge="left", crop_size=40),
        )


def test_known_depths_label_movies_steps_and_stacks(stepped_movie):
    steps = build_depth_dataset([stepped_movie[0]], LabellingSettings(depths=(-150, -300, -450), crop_size=40)).table
    assert steps.groupby("label").held_out.mean().to_dict() == pytest.approx(
        dict.fromkeys((-150, -300, -450), 0.2), abs=0.08
    )
    movies = build_depth_dataset([stepped_movie[0]] * 2, LabellingSettings(depths=(-1, -2), crop_size=40)).table
    assert movies.groupby("track").label.nunique().max() == 1
    planes = [render_movie(slide="flat", depths=(depth,), gap=0, frames=1)[0].read() for depth in range(0, -400, -50)]
    stack = build_depth_dataset(
        [Movie.from_array(np.stack(planes), "ZYX")],
        LabellingSettings(depths=(0,), z_step=-50, pixel_size=4, crop_size=40),
    )
    sharpness = pd.Series(np.abs(np.diff(stack.crops.astype(float))).max(axis=(1, 2))).groupby(stack.table.label).mean()
    assert sharpness.index.tolist() == list(range(-350, 1, 50))
    assert sharpness[-50] > 1.5 * sharpness[-350]


@pytest.mark.parametrize(
    ("labelling", "message"),
    [
        ({}, "Say how deep"),
        ({"depths": (-5,)}, "Say how deep"),
        ({"tilt": 9, "z_step": 1}, "With `tilt`"),
        ({"tilt": 9}, "too few"),
    ],
)
def test_invalid_labelling_is_rejected(labelling, message):
    with pytest.raises(DropscopeError, match=message):
        build_depth_dataset([np.zeros((5, 80, 90), np.uint8)], LabellingSettings(pixel_size=1, **labelling))
