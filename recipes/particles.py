"""Train the bundled detector of particles that are too small for the counter, on simulations alone.

python -m recipes.particles src/dropscope/models/weights/particles.onnx

It takes the counter's crops of droplets that hold no countable cell, and tells those with bacteria or very small cells
from those with nothing. It takes seven minutes of one core.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd

from dropscope.simulate.droplets.randomisation import sample_simulation
from dropscope.simulate.droplets.settings import DropletSimulation
from recipes.counter import CROP_GEOMETRY, crop_scene, render_image, simulate_dataset

CLASSES = ("clear", "particles")
SMALL_CELL_SCENE_FRACTION = 0.25
CONTRAST_RANGE = (0.04, 0.6)  # optical density
MIN_CONTRAST_SDS = 3  # of the photon noise
DUST_FACTOR = 0.15  # Dust over a droplet looks like a bacterium, so much of it would teach the network to miss both.
WIDTHS = (16, 16, 24, 32)
INTERIOR_DIAMETER_FRACTION = 0.68  # of a crop
TRAINING_FRACTION = 0.95


def simulate_scene_crops(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Simulate one experiment's crops, and whether each droplet holds a particle."""
    rng = np.random.default_rng([seed, 4])
    scene = sample_simulation(seed, droplets=50, radius=(12, 45), beadline=0.25)
    if rng.random() < SMALL_CELL_SCENE_FRACTION:
        radius = max(rng.uniform(0.035, 0.08), 1 / scene.chamber.radius)
        changes = {"radius": radius, "range": rng.uniform(0.6, 1), "mean": 0.7, "debris": 0}
        change_particles = None
    else:
        changes = {"mean": 0, "debris": 0.5 * 10 ** rng.random() ** 2}
        change_particles = partial(sample_bacteria, scene=scene, rng=rng)
    optics = scene.optics.model_copy(update={"dust": DUST_FACTOR * scene.optics.dust})
    scene = scene.model_copy(update={"cells": scene.cells.model_copy(update=changes), "optics": optics, "stain": None})
    crops, droplets = crop_scene(*render_image(scene, rng, change_particles), "", rng)
    return crops, (droplets.particle_count.to_numpy() > 0).astype(int)


def sample_bacteria(particles: pd.DataFrame, scene: DropletSimulation, rng: np.random.Generator) -> pd.DataFrame:
    """Turn particles into cocci or rods near the resolution limit, which defocus may make bright."""
    count = len(particles)
    contrast = max(np.exp(rng.uniform(*np.log(CONTRAST_RANGE))), MIN_CONTRAST_SDS / np.sqrt(scene.optics.photons))
    body = np.where(rng.random(count) < rng.uniform(-0.5, 0.4), -1, 1) * contrast * rng.lognormal(0, 0.25, count)
    return particles.assign(
        radius=np.clip(scene.chamber.radius * rng.uniform(0.02, 0.06), 0.9, 2) * rng.lognormal(0, 0.15, count),
        aspect_ratio=rng.uniform(1, rng.uniform(1, 5), count),
        body=body,
        halo=-body * rng.uniform(0, 0.3),
        membrane=0.0,
        core=0.0,
    )


def train_particle_detector(crops: np.ndarray, labels: np.ndarray, steps: int, output: str) -> None:
    """Train with balanced classes, and export."""
    # Imported here, so that the processes that simulate need not load torch.
    import torch
    from torch import nn
    from torch.nn import functional

    from dropscope.models.card import ModelCard
    from dropscope.train.classification.dataset import Dataset
    from dropscope.train.classification.network import Classifier, MeanMaxPool
    from dropscope.train.classification.trainer import (
        ClassifierTask,
        ClassifierTraining,
        fit_classifier,
        predict_logits,
    )
    from dropscope.train.depth.augmentation import flip_randomly
    from dropscope.train.engine.export import export_model
    from dropscope.train.engine.layers import Standardise, build_conv_stack, create_disc_mask

    class InputChannels(nn.Module):
        """The standardised crop, and the high-pass filtered interior, whose contrast the rim does not dominate."""

        def __init__(self, size: int) -> None:
            super().__init__()
            self.whole = Standardise(create_disc_mask(size))
            self.interior = Standardise(create_disc_mask(size, INTERIOR_DIAMETER_FRACTION))

        def forward(self, pixels: torch.Tensor) -> torch.Tensor:
            whole = self.whole(pixels)
            return torch.cat([whole, self.interior(whole - functional.avg_pool2d(whole, 5, 1, 2))], 1)

    def build_network(class_count: int) -> Classifier:
        stack = build_conv_stack(2, WIDTHS, [2, 1, 2, 2], first_kernel=5)
        body = nn.Sequential(InputChannels(CROP_GEOMETRY["size"]), stack, MeanMaxPool())
        return Classifier(body, 2 * WIDTHS[-1], class_count)

    card = ModelCard(
        task="particles",
        input_names=("brightfield",),
        input=CROP_GEOMETRY,
        classes=CLASSES,
        description="'pixels' is as for the counter. 'probabilities' has a column for each of 'classes'.",
    )
    settings = ClassifierTraining(steps=steps, batch=128, learning_rate=8e-3, patience=10)
    training_rows, validation_rows = np.split(np.arange(len(crops)), [int(TRAINING_FRACTION * len(crops))])
    examples = Dataset(crops, pd.DataFrame({"label": labels}), (0, 1))
    task = ClassifierTask(card, build_network, flip_randomly, settings)
    network, _, history = fit_classifier(examples, task, settings, training_rows, validation_rows)
    print(history)

    is_correct = predict_logits(network, crops[validation_rows]).argmax(1).cpu().numpy() == labels[validation_rows]
    card = card.with_changes(
        training={"data": "simulated droplets", "examples": np.bincount(labels).tolist(), **settings.model_dump()},
        scores={
            "held_out": len(validation_rows),
            "class_accuracy": pd.Series(is_correct).groupby(labels[validation_rows]).mean().tolist(),
        },
    )
    exported = nn.Sequential(network.body, network.head, nn.Softmax(1))
    print(export_model(exported, crops, card, output, overwrite=True, outputs=("probabilities",)).card)


def main() -> None:
    """Simulate the data set and train on it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--scenes", type=int, default=900)
    parser.add_argument("--steps", type=int, default=2_000)
    options = parser.parse_args()
    train_particle_detector(
        *simulate_dataset(simulate_scene_crops, range(options.scenes)), options.steps, options.output
    )


if __name__ == "__main__":
    main()
