"""Train the bundled droplet detector on simulated stills: python -m recipes.detector.

It takes 50 minutes on one core, and resumes if it is interrupted. The bundled weights are from one thread
(DROPSCOPE_THREADS=1); other thread counts round differently. The loss is still falling, so more steps would gain.
"""

import logging
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from dropscope.models.bundled import WEIGHTS_DIRECTORY
from dropscope.train.detector.examples import Example, simulate_example
from dropscope.train.detector.fitting import DetectorTraining, fit_detector
from dropscope.train.detector.network import CARD, DetectorNetwork
from dropscope.train.engine.checkpoint import get_checkpoint_path
from dropscope.train.engine.export import export_model
from dropscope.train.engine.layers import move_to_device
from dropscope.train.engine.loop import initialise_torch

VALIDATION_SEEDS = range(1_000_000, 1_000_100)  # Tests and benchmarks use lower seeds.
TRAINING_SEEDS = range(1_000_500, 1_008_500)
SETTINGS = DetectorTraining(
    steps=11_000, batch=6, learning_rate=5e-3, weight_decay=0.05, rounds=20, freeze_statistics=False, device="cpu"
)


def simulate_examples(seeds: range) -> list[Example]:
    """Simulate one example for each seed, on all cores."""
    with ProcessPoolExecutor(initializer=cv2.setNumThreads, initargs=(1,)) as pool:
        return list(pool.map(simulate_example, seeds, chunksize=50))


def train_model(training: list[Example], validation: list[Example], settings: DetectorTraining, output: Path) -> None:
    """Train a network from random weights, and write the model."""
    device = initialise_torch(settings)
    network = move_to_device(DetectorNetwork(), device)
    fit_detector(network, training, validation, settings, get_checkpoint_path(output))
    card = CARD.with_changes(training={"data": f"{len(training)} simulated stills", "steps": settings.steps})
    inputs = np.stack([example.inputs for example in validation])
    export_model(network, inputs, card, output, overwrite=True, any_size=True)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("dropscope").setLevel(logging.INFO)
    examples = simulate_examples(TRAINING_SEEDS), simulate_examples(VALIDATION_SEEDS)
    train_model(*examples, SETTINGS, WEIGHTS_DIRECTORY / "detector.onnx")
