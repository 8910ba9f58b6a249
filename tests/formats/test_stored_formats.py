"""Files as released versions wrote them, from simulations. Never rewrite them: add a directory for a new format."""

import shutil
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest

import dropscope
from dropscope.droplets.store.corrections import edit_corrections

VERSION_1 = Path(__file__).parent / "1"
VERSION_2 = Path(__file__).parent / "2"
CUT_AFTER, RECOUNTED = 8, 59


@pytest.fixture
def run_directory(tmp_path):
    return shutil.copytree(VERSION_1 / "run", tmp_path / "run")


def test_run_opens_with_all_rows_and_settings(run_directory):
    run = dropscope.open_run(run_directory)
    assert (run.droplets.shape, run.tracks.shape) == ((158, 91), (58, 39))
    assert run.droplets.TRITC_relocation.sum() == pytest.approx(128.4707)
    assert run.manifest.settings.assay.curves == (dropscope.StandardCurve.load(VERSION_1 / "curve.json"),)
    assert run.manifest.settings == dropscope.RunSettings.load(run_directory / "settings.toml")


def test_curve_of_format_2_keeps_spillover_and_column_ratio_curve():
    curve = dropscope.StandardCurve.load(VERSION_1.parent / "2" / "curve.json")
    assert curve.spillover["TRITC"] == pytest.approx(0.05, abs=0.003)
    assert curve.column_ratio_curve.span < curve.span


def test_run_is_reported_and_exported(command, run_directory, tmp_path):
    command("report", run_directory)
    command("export", run_directory, tmp_path / "droplets.csv")
    assert "TRITC" in (run_directory / "report.html").read_text(encoding="utf-8")
    assert len(pd.read_csv(tmp_path / "droplets.csv")) == 158


def test_corrections_apply_and_can_be_undone(run_directory):
    with edit_corrections(run_directory) as corrections:
        corrections.append(corrections[0])
    corrected = dropscope.open_run(run_directory).droplets
    assert corrected.cells[RECOUNTED] == 7
    assert corrected.track[CUT_AFTER] != corrected.track[RECOUNTED]
    with edit_corrections(run_directory) as corrections:
        corrections.clear()
    undone = dropscope.open_run(run_directory).droplets
    assert undone.cells[RECOUNTED] < 7
    assert undone.track[CUT_AFTER] == undone.track[RECOUNTED]


def test_model_reproduces_recorded_predictions():
    scores = dropscope.classify_folder(VERSION_1 / "cells", VERSION_1 / "viability.onnx")
    assert scores.p_viable.tolist() == pytest.approx([0.04136, 0.63715], abs=1e-3)


@pytest.fixture
def run_with_movie(tmp_path):
    """The recorded path of the movie does not exist, so the run finds the movie beside its directory."""
    return shutil.copytree(VERSION_1 / "with_movie", tmp_path / "sample") / "run"


def test_view_serves_run_with_movie(run_with_movie):
    with dropscope.view(run_with_movie) as viewer, urlopen(viewer.url) as response:
        assert response.status == 200
    assert dropscope.training_labels(run_with_movie).cells.tolist() == [2]


def test_corrections_of_format_2_and_gates_apply(run_with_movie):
    original = dropscope.open_run(run_with_movie).droplets
    shutil.copytree(VERSION_2, run_with_movie, dirs_exist_ok=True)
    corrected = dropscope.open_run(run_with_movie).droplets
    assert len(corrected) == len(original) - 1 and corrected.added.sum() == 1
    assert corrected.excluded.tolist() == (corrected.x < 60).tolist()
    assert dropscope.count_gates(run_with_movie).gate.tolist() == ["single", "upper left"]


def test_counter_is_fine_tuned_on_run_with_movie(run_with_movie, tmp_path):
    from dropscope.train.counter.trainer import train_counter

    trained = train_counter(run_with_movie, tmp_path / "counter.onnx", start=VERSION_1 / "counter.onnx", steps=2)
    assert trained.model.card.classes == ("empty", "single", "several")


def test_encoder_is_fine_tuned_on_run_with_movie(run_with_movie, tmp_path):
    from dropscope.train.encoder.trainer import train_encoder

    start = VERSION_1 / "encoder.onnx"
    trained = train_encoder(run_with_movie, tmp_path / "encoder.onnx", start=start, steps=2, umap=False)
    assert trained.model.checksum != dropscope.load_model(start).checksum
    assert trained.model.card.task == "encoder"


def test_depth_model_gives_recorded_outputs():
    model = dropscope.load_model(VERSION_1 / "depth.onnx", "depth")
    y, x = np.mgrid[-16:16, -16:16]
    crops = np.stack([50 * np.exp(-(x**2 + y**2) / width) for width in (20, 100)])[:, None]
    outputs = model.compute_outputs(crops)
    assert model.card.input == {"size": 32, "pixel_size_um": 4.0}
    assert outputs["z_um"] == pytest.approx([466.661, -346.098], rel=1e-3)
    assert outputs["z_std_um"] == pytest.approx([195.919, 388.583], rel=1e-3)
    assert outputs["novelty"] == pytest.approx([0.70587, 0.93029], rel=1e-3)
