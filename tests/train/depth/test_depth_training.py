from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from dropscope.imaging.crops import crop
from dropscope.io.movie.movie import Movie
from dropscope.simulate.swimmers.movie import SwimmerSimulation, render_swimmers
from dropscope.simulate.swimmers.optics import Imaging, render_cell
from dropscope.swimmers.dataset import DepthDataset


def test_paper_architecture_trains(tmp_path):
    pytest.importorskip("torch")
    from dropscope.train.depth.trainer import DepthTraining, train_depth

    camera = {"width": 480, "height": 200, "pixel_size": 4.0, "gain": 1.2, "noise": 3, "shading": -0.3}
    scene = SwimmerSimulation(slide="stepped", depths=(-150, -300, -450), gap=0, frames=45, cells=14, seed=1, **camera)
    movie = Movie.from_array(np.stack(list(render_swimmers(scene)[0])), pixel_size_um=4.0)
    settings = DepthTraining(depths=(-150, -300, -450), architecture="paper", crop_size=24, steps=60)
    trained = train_depth(movie, tmp_path / "paper.onnx", settings)
    assert trained.model.card.architecture == "paper"
    assert trained.tables["validation"].z_um.corr(trained.tables["validation"].label) > 0.3
    assert "only 3 depths" in " ".join(warning.text for warning in trained.warnings)


def render_depth_dataset(depths, imaging):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"label": np.repeat(depths, 20).astype(float)})
    crops = []
    for truth, depth in enumerate(table.label):
        pose = {"x": 0, "y": 0, "heading_deg": rng.uniform(0, 360), "pitch_deg": 0, "roll_deg": 0}
        cell = SimpleNamespace(truth=truth, defocus_um=depth, length_um=110, width_um=33, **pose)
        patch, corner = render_cell(cell, 4, 0.1, 1.33, 0, imaging)
        crops.append(crop(1 - patch, *(0.5 - corner), 20, 40)[0] + rng.normal(0, 0.01, (40, 40)))
    return DepthDataset(np.array(crops, np.float32), table, 4)


@pytest.mark.parametrize(("sign", "refraction"), [(1, 1), (-1, 1), (1, 0)], ids=["upright", "inverted", "opaque"])
def test_other_side_of_focus_is_detected_unless_ambiguous(sign, refraction):
    torch = pytest.importorskip("torch")
    from dropscope.train.depth.ensemble import build_pretrained_ensemble, fit_side_limit

    imaging = Imaging(refraction=refraction)
    training = render_depth_dataset(sign * np.array([0, -150, -300, -450]), imaging)
    network = build_pretrained_ensemble(40).eval()
    network.whiten.zero_()  # leaves only the side's part of the novelty
    fit_side_limit(network, replace(training, table=sign * training.table), is_tilted=False)

    def compute_flagged_fraction(dataset):
        return float((network(torch.from_numpy(dataset.crops)[:, None])[2] > 1).float().mean())

    assert compute_flagged_fraction(training) < 0.05
    if refraction:
        assert compute_flagged_fraction(render_depth_dataset(sign * np.array([200, 300]), imaging)) > 0.9
    else:
        assert network.side_sign == 0


@pytest.mark.parametrize("error", [10, 25])
def test_model_error_is_separated_from_label_noise(error):
    pytest.importorskip("torch")
    from dropscope.train.depth.label_noise import fit_depth_calibration

    rng = np.random.default_rng(0)
    label = rng.uniform(-600, 0, 6000)
    depth = label + np.clip(rng.uniform(-95, 95, 6000), -77, 77) + rng.normal(0, error, 6000)
    fit = fit_depth_calibration((depth + 300) / 330, label, np.ones(6000), is_tilted=True)
    assert (fit.offset, fit.slope, fit.half_gap) == pytest.approx((-300, 330, 77), abs=6)
    assert fit.error == pytest.approx(error, rel=0.15)
