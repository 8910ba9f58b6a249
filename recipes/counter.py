"""Train the label-free counter that is bundled with dropscope, on simulations alone.

python -m recipes.counter src/dropscope/models/weights/counter.onnx
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import cv2
import numpy as np
import pandas as pd

from dropscope.core.parallel import get_core_count
from dropscope.counting.counts import BUNDLED_PRIOR, get_count_classes
from dropscope.counting.crops import crop_droplets
from dropscope.simulate.droplets import layers
from dropscope.simulate.droplets.experiment import Experiment
from dropscope.simulate.droplets.motion import simulate_motion
from dropscope.simulate.droplets.randomisation import sample_simulation
from dropscope.simulate.droplets.settings import Cells, DropletSimulation
from dropscope.simulate.paint import Layer, make_disc_profile, make_ring_profile

CROP_GEOMETRY = {"size": 40, "half_width_radii": 1.1}
# A fourth class, of things that cannot be counted, teaches the model when to abstain.
UNCOUNTABLE = 3
MIN_CONFIDENCE = 0.75
OUTLIER_FRACTION = 0.1
OUTLIER_KINDS = ("culture", "culture", "dye", "tiny", "blur", "off_centre", "texture")  # cultures twice as often
MIN_CULTURE_PARTICLES = 25
TRAINING_FRACTION = 0.98


def simulate_scene_crops(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Simulate one experiment's crops, standardised to fit half precision, and their classes."""
    rng = np.random.default_rng([seed, 3])
    outlier_kind = rng.choice(OUTLIER_KINDS) if rng.random() < OUTLIER_FRACTION else ""
    image, droplets = render_image(sample_scene(seed, outlier_kind, rng), rng)
    crops, droplets = crop_scene(image, droplets, outlier_kind, rng)
    return crops, np.full(len(crops), UNCOUNTABLE) if outlier_kind else np.minimum(droplets.cells.to_numpy(), 2)


def crop_scene(
    image: np.ndarray, droplets: pd.DataFrame, outlier_kind: str, rng: np.random.Generator
) -> tuple[np.ndarray, pd.DataFrame]:
    """Degrade an image, crop its usable droplets with a detector's errors, and return the crops with their rows."""
    image = degrade_image(image, outlier_kind, droplets.radius.median(), rng)
    # Droplets that are mostly in view, as a detector or a person would mark them.
    x, y, radius = droplets[["x", "y", "radius"]].to_numpy().T
    is_usable = np.minimum.reduce([x, y, image.shape[1] - x, image.shape[0] - y]) > 0.5 * radius
    if outlier_kind == "culture":
        is_usable &= droplets.particle_count.to_numpy() > MIN_CULTURE_PARTICLES
    if outlier_kind == "off_centre":
        x, y = np.array([x, y]) + radius * rng.uniform(0.4, 0.5, (2, len(x))) * rng.choice([-1, 1], (2, len(x)))
    x, y = np.array([x, y]) + rng.normal(0, rng.uniform(0, 0.04), (2, len(x))) * radius
    radius = radius * rng.uniform(0.94, 1.06) * rng.lognormal(0, 0.015, len(x))
    crops = crop_droplets(image, pd.DataFrame({"x": x, "y": y, "radius": radius})[is_usable], **CROP_GEOMETRY)
    return ((crops - crops.mean()) / (crops.std() + 1e-6)).astype(np.float16), droplets[is_usable]


def sample_scene(seed: int, outlier_kind: str, rng: np.random.Generator) -> DropletSimulation:
    """Draw the settings of one experiment."""
    radii = (3, 5) if outlier_kind == "tiny" else (10, 32)
    scene = sample_simulation(
        seed, droplets=150, radius=radii, beadline=0.55, fluorescence_only=float(outlier_kind == "dye")
    )
    cells = scene.cells
    if scene.beadline is None and rng.random() < 0.55:
        cells = sample_transparent_cells(rng)
    elif scene.beadline is not None and rng.random() < 0.5:
        cells = Cells(radius=rng.uniform(0.12, 0.19), on_line=rng.uniform(0.6, 1), range=rng.uniform(0.3, 0.7))
    changes = {"mean": rng.uniform(0.7, 1.2), "radius": max(cells.radius, 1.6 / scene.chamber.radius)}
    if outlier_kind == "culture":
        changes |= {"debris": rng.uniform(40, 200), "radius": rng.uniform(0.08, 0.25), "mean": 0}
    return scene.model_copy(update={"cells": cells.model_copy(update=changes), "stain": None})


def sample_transparent_cells(rng: np.random.Generator) -> Cells:
    """Draw large, nearly transparent cells: a faint ring in focus, and a bright patch out of focus."""
    contrast = rng.uniform(0.12, 0.45)
    return Cells(
        radius=rng.uniform(0.17, 0.3), body=contrast * rng.uniform(-0.5, 0.1),
        core=-contrast * rng.uniform(0.2, 0.9), membrane=contrast * rng.uniform(0.1, 0.9),
        halo=contrast * rng.uniform(-0.1, 0.15), variety=rng.uniform(0.6, 1.3),
        range=rng.uniform(0.6, 1), debris=rng.uniform(0, 0.3),
    )  # fmt: skip


def render_image(
    scene: DropletSimulation,
    rng: np.random.Generator,
    change_particles: Callable[[pd.DataFrame], pd.DataFrame] | None = None,
) -> tuple[np.ndarray, pd.DataFrame]:
    """Render one frame, and return it with its droplets."""
    experiment = Experiment(scene, simulate_motion(scene.chamber))
    index, frame = next(experiment.iterate_frames())
    if scene.brightfield is None:
        return next(experiment.render_planes(index, frame)), frame.objects
    if change_particles:
        frame.particles = change_particles(frame.particles)
    if scene.beadline is not None and rng.random() < 0.5:
        # Beads coat some cells, which turns them dark.
        coated = frame.particles.cell & (rng.random(len(frame.particles)) < rng.uniform(0.1, 0.7))
        frame.particles.loc[coated, "body"] += rng.uniform(0.3, 1.3, coated.sum())
    painted = layers.make_brightfield_layers(frame, scene) + draw_satellites(frame.objects, rng)
    particle_count = np.bincount(frame.particles.row, minlength=len(frame.objects))
    image = experiment.camera.render_plane(painted, 1.0, experiment.focus[0], brightfield=True)
    return image, frame.objects.assign(particle_count=particle_count)


def draw_satellites(droplets: pd.DataFrame, rng: np.random.Generator) -> list[Layer]:
    """Draw the satellite droplets and dirt that lie in the oil, against and under the rims."""
    host = droplets[rng.random(len(droplets)) < rng.uniform(-0.2, 0.4)]
    size = host.radius * rng.uniform(0.05, 0.2, len(host))
    offset = host.radius * rng.uniform(0.8, 1.2, len(host)) * np.exp(2j * np.pi * rng.random(len(host)))
    circles = host.x + offset.to_numpy().real, host.y + offset.to_numpy().imag, np.maximum(size, 1)
    ring, body = rng.uniform(0.2, 0.9, len(host)), rng.uniform(-0.1, 0.5, len(host))
    return [Layer(make_ring_profile(0, 0.25), ring, *circles), Layer(make_disc_profile(0.3), body, *circles)]


def degrade_image(image: np.ndarray, outlier_kind: str, radius: float, rng: np.random.Generator) -> np.ndarray:
    """Apply the blur or noise of an outlier scene, or else sometimes JPEG compression."""
    if outlier_kind == "blur":
        return cv2.GaussianBlur(image, (0, 0), radius * rng.uniform(0.22, 0.5))
    if outlier_kind == "texture":
        return cv2.GaussianBlur(rng.standard_normal(image.shape, np.float32), (0, 0), 0.2 * 60 ** rng.random())
    if image.dtype == np.uint8 and rng.random() < 0.4:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(75, 98))]
        return cv2.imdecode(cv2.imencode(".jpg", image, quality)[1], cv2.IMREAD_GRAYSCALE)
    return image


def simulate_dataset(
    simulate_scene: Callable[[int], tuple[np.ndarray, np.ndarray]], seeds: range
) -> tuple[np.ndarray, np.ndarray]:
    """Simulate the crops and labels of one scene for each seed, on every core."""
    simulate_scene(0)  # compiles the kernels once, for every process
    with ProcessPoolExecutor(get_core_count(), get_context("spawn"), cv2.setNumThreads, (1,)) as pool:
        crops, labels = zip(*pool.map(simulate_scene, seeds, chunksize=20), strict=True)
    return np.concatenate(crops), np.concatenate(labels)


def main() -> None:
    """Simulate the data set and train on it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--scenes", type=int, default=9_000)
    parser.add_argument("--steps", type=int, default=14_000)
    options = parser.parse_args()
    train_bundled_counter(*simulate_dataset(simulate_scene_crops, range(options.scenes)), options.steps, options.output)


def train_bundled_counter(crops: np.ndarray, labels: np.ndarray, steps: int, output: str) -> None:
    """Train with an outlier class, calibrate to the Poisson prior, and export."""
    # Imported here, so that the processes that simulate need not load torch.
    import torch

    from dropscope.train.classification.balancing import BalancedSampler, fit_logit_calibration
    from dropscope.train.classification.dataset import Dataset
    from dropscope.train.classification.trainer import (
        OUTPUT_NAMES,
        ClassifierTask,
        ClassifierTraining,
        fit_classifier,
        predict_logits,
    )
    from dropscope.train.counter.networks import build_small_network
    from dropscope.train.counter.trainer import build_counter_card
    from dropscope.train.engine.augmentation import jitter_photometry, warp_affine
    from dropscope.train.engine.export import export_model

    def augment(batch: torch.Tensor) -> torch.Tensor:
        return jitter_photometry(warp_affine(batch, degrees=4, zoom=0.03, shift=0.5), noise=0.05)

    torch.backends.cudnn.benchmark = True
    classes = get_count_classes(2)
    card = build_counter_card("small")
    examples = Dataset(crops, pd.DataFrame({"label": labels}), (*range(len(classes)), UNCOUNTABLE))
    training = ClassifierTraining(steps=steps, batch=1024, learning_rate=6e-3, patience=10)
    training_rows, validation_rows = np.split(np.arange(len(crops)), [int(TRAINING_FRACTION * len(crops))])
    network, sampler, history = fit_classifier(
        examples, ClassifierTask(card, build_small_network, augment, training), training, training_rows, validation_rows
    )
    print(history)

    training_rows, validation_rows = (part[labels[part] != UNCOUNTABLE] for part in (training_rows, validation_rows))
    logits = predict_logits(network, crops[validation_rows]).cpu().numpy()[:, :UNCOUNTABLE]
    class_counts = np.bincount(labels[validation_rows])
    scale, offset = fit_logit_calibration(logits, labels[validation_rows], class_counts)
    network.fit_novelty(
        BalancedSampler(sampler.crops, labels, training_rows, len(classes), augment).sample_features(network, 2**16)
    )
    network.split_outlier_head()
    network.scale.fill_(scale)
    network.offset.copy_(torch.tensor(offset + np.log(BUNDLED_PRIOR / class_counts * class_counts.sum())))

    is_correct = (logits * scale + offset).argmax(axis=1) == labels[validation_rows]
    card_fields = {
        "classes": classes,
        "decision": {"weights": [1.0] * len(classes), "min_confidence": MIN_CONFIDENCE},
        "training": {
            "data": "simulated droplets",
            "examples": np.bincount(labels[training_rows]).tolist(),
            **training.model_dump(),
        },
        "scores": {
            "held_out": len(validation_rows),
            "class_accuracy": (np.bincount(labels[validation_rows], is_correct) / class_counts).tolist(),
        },
    }
    print(
        export_model(
            network, crops, card.model_copy(update=card_fields), output, overwrite=True, outputs=OUTPUT_NAMES
        ).card
    )


if __name__ == "__main__":
    main()
