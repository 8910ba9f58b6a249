import cv2
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tifffile
from sklearn.metrics import roc_auc_score

from dropscope.simulate.dispenser import REGION
from dropscope.sorting.scoring import classify_folder
from dropscope.sorting.session import sort
from dropscope.sorting.sorter import Sorter
from dropscope.train.viability.trainer import train_viability
from tests.sorting.samples import EMPTY, SETTINGS, render_nozzle


@pytest.fixture(scope="module")
def recording():
    return render_nozzle(seed=1, frames=400)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Follow the user's workflow: dispense unsorted, record which wells grew, and train."""
    directory = tmp_path_factory.mktemp("plates")
    frames, truth = render_nozzle(seed=0, frames=900)
    log = sort(frames, settings=SETTINGS, crops=directory / "cells")
    plate_map = log.assign(outcome=np.where(truth.viable, "yes", "no")).dropna(subset="well")
    options = {"subtract_background": True, "steps": 60, "folds": 2, "device": "cpu"}
    return train_viability(
        directory / "cells", directory / "model.onnx", labels=plate_map[["plate", "well", "outcome"]], **options
    )


def test_trained_model_raises_clone_recovery(recording, trained, command, tmp_path):
    frames, truth = recording
    tifffile.imwrite(tmp_path / "nozzle.tif", frames)
    options = "--model", trained.model.path, "--region", *REGION
    command("sort", tmp_path / "nozzle.tif", *options, "-o", tmp_path / "log.csv")
    log = pd.read_csv(tmp_path / "log.csv")
    wells = truth[log.dispense]
    scored = log.probability.notna()
    assert len(wells) > 25
    assert (wells.cells == 1).mean() > 0.95
    assert (wells.viable > 0).mean() > 0.85
    assert roc_auc_score(truth.viable[scored] > 0, log.probability[scored]) > 0.9
    assert trained.model.card.scores["held_out_by"] == "plate"


def test_onnx_session_on_raw_pixels_matches_classify_folder(trained):
    directory = trained.model.path.parent / "cells"
    scores = classify_folder(directory, trained.model).set_index("image")
    pixels = np.stack([tifffile.imread(directory / "plate_1" / name) for name in ("B03.tif", "B03.empty.tif")])
    session = onnxruntime.InferenceSession(trained.model.path, providers=["CPUExecutionProvider"])
    probabilities = session.run(["probabilities"], {"pixels": pixels[None]})[0]
    assert probabilities[0, 1] == pytest.approx(scores.p_viable["plate_1/B03.tif"], abs=1e-5)


def test_trained_model_discards_out_of_distribution_object(trained):
    frame = EMPTY.copy()
    frame[30:54, 60:84] = np.random.default_rng(0).choice([0, 4000], (24, 24))
    assert Sorter(trained.model, background=EMPTY).decide(frame).reason == "unlike the training cells"


def test_train_viability_compares_data_sets_and_classes(tmp_path):
    rng = np.random.default_rng(0)
    for data_set in "ab":
        for radius, name in (4, "dead"), (8, "Live"), (12, "clump"):
            (tmp_path / data_set / name).mkdir(parents=True)
            for index in range(8):
                crop = cv2.circle(rng.normal(100, 3, (40, 40)), (20, 20), radius, 50, -1)
                cv2.imwrite(str(tmp_path / data_set / name / f"{index}.png"), crop.astype(np.uint8))
    options = {"architecture": "CNN-4/32", "size": 32, "steps": 50, "batch": 16, "folds": 1, "device": "cpu"}
    result = train_viability([tmp_path / "a", tmp_path / "b"], tmp_path / "model.onnx", **options)
    assert result.model.card.classes == ("clump", "dead", "viable")
    assert (result.model.card.scores["held_out_by"], result.model.card.scores["accuracy"]) == ("data_set", 1)
    assert len(result.tables["across_data_sets"]) == 4
    assert result.tables["across_data_sets"].AUC.min() > 0.95
    assert result.tables["across_data_sets"]["growth increase"].max() == pytest.approx(3)


def test_plan_command_writes_page(trained, command, tmp_path):
    assert "recommended" in command("plan", trained.model.path, "-o", tmp_path / "plan.html")
    assert "Choosing a threshold" in (tmp_path / "plan.html").read_text(encoding="utf-8")
