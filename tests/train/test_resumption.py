"""Each trainer, interrupted after a checkpoint and started again, ends with the weights of an uninterrupted job."""

import importlib

import cv2
import numpy as np
import pandas as pd
import pytest
import torch

from dropscope.core.progress import show_progress
from dropscope.droplets.pipeline import run
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import simulate_droplets
from dropscope.simulate.droplets.settings import DropletSimulation
from dropscope.simulate.swimmers.movie import SwimmerSimulation, render_swimmers
from dropscope.train.counter import train_counter
from dropscope.train.depth import train_depth
from dropscope.train.encoder import train_encoder
from dropscope.train.engine.checkpoint import TrainingState
from dropscope.train.viability import train_viability

STEPS = 4


def prepare_counter(directory):
    rng = np.random.default_rng(0)
    labels = pd.DataFrame({"x": rng.uniform(20, 180, 40), "y": 50, "radius": 15, "cells": np.arange(40) % 3})
    image = rng.integers(255, size=(100, 200), dtype=np.uint8)
    return lambda output: train_counter(image, output, labels=labels, steps=STEPS, batch=8, device="cpu")


def prepare_viability(directory):
    for index, crop in enumerate(np.random.default_rng(0).integers(255, size=(24, 20, 20), dtype=np.uint8)):
        class_directory = directory / "cells" / ("viable", "dead")[index % 2]
        class_directory.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(class_directory / f"{index}.png"), crop)
    return lambda output: train_viability(directory / "cells", output, size=20, steps=STEPS, batch=8, device="cpu")


def prepare_encoder(directory):
    chamber = Chamber(width=420, height=320, frames=2, radius=12, motion=0.1)
    simulate_droplets(directory / "movie.tif", DropletSimulation(chamber=chamber))
    run(directory / "movie.tif", directory / "run")
    return lambda output: train_encoder(directory / "run", output, steps=STEPS, device="cpu")


def prepare_depth(directory):
    labelling = {"depths": (-100, -500), "pixel_size": 4.0}
    scene = SwimmerSimulation(slide="stepped", gap=0, frames=20, cells=10, width=320, height=160, **labelling)
    frames = np.stack(list(render_swimmers(scene)[0]))
    return lambda output: train_depth(frames, output, crop_size=24, steps=STEPS, device="cpu", **labelling)


class TrainingFinishedError(Exception):
    """Carries the weights out of a trainer, which saves the time of calibrating and exporting them."""


@pytest.mark.parametrize(
    ("prepare", "module_name"),
    [
        (prepare_counter, "classification.trainer"),
        (prepare_viability, "classification.trainer"),
        (prepare_encoder, "encoder.contrastive"),
        (prepare_depth, "depth.ensemble"),
    ],
    ids=["counter", "viability", "encoder", "depth"],
)
def test_resumed_training_gives_identical_weights(prepare, module_name, tmp_path, monkeypatch, capsys):
    train = prepare(tmp_path)
    module = importlib.import_module(f"dropscope.train.{module_name}")
    fit_network, save_checkpoint = module.fit_network, TrainingState.save

    def fit_and_stop(network, *arguments, **options):
        history = fit_network(network, *arguments, **options)
        raise TrainingFinishedError(network.state_dict(), history)

    def save_and_interrupt(state, path):
        save_checkpoint(state, path)
        if len(state.history) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(module, "fit_network", fit_and_stop)
    with pytest.raises(TrainingFinishedError) as uninterrupted:
        train(tmp_path / "uninterrupted.onnx")
    monkeypatch.setattr(TrainingState, "save", save_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "resumed.onnx")
    with show_progress(), pytest.raises(TrainingFinishedError) as resumed:
        train(tmp_path / "resumed.onnx")

    (weights, history), (expected_weights, expected_history) = resumed.value.args, uninterrupted.value.args
    pd.testing.assert_frame_equal(history, expected_history, check_exact=True)
    torch.testing.assert_close(weights, expected_weights, rtol=0, atol=0)
    progress = [line.split(":")[0] for line in capsys.readouterr().err.splitlines() if line.startswith("Step")]
    assert progress == ["Step 3 of 4", "Step 4 of 4"]
