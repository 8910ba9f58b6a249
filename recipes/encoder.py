"""Train the bundled appearance encoder, on simulations alone.

    python -m recipes.encoder src/dropscope/models/weights/encoder.onnx

It takes about five minutes with 16 cores, an H100 and 25 GB each of disk and GPU memory. The bundled weights
are those after 27,500 of its 30,000 steps.
"""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch

from dropscope.droplets.appearance import make_crop_function
from dropscope.models.card import CropGeometry, ModelCard
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import render_droplets
from dropscope.simulate.droplets.randomisation import sample_simulation
from dropscope.simulate.droplets.settings import DropletSimulation
from dropscope.train.encoder.contrastive import (
    DESCRIPTION,
    INPUT_NAMES,
    BatchShape,
    PairDataset,
    compress_crops,
    fit_encoder,
)
from dropscope.train.encoder.networks import ARCHITECTURES
from dropscope.train.engine.export import export_model
from dropscope.train.engine.loop import TrainingSettings, initialise_torch

ROWS = 16
COLUMNS = 32
DROPLET_COUNT = ROWS * COLUMNS
SCENE_COUNT = 6000
VALIDATION_FRACTION = 0.02
TRAINING = TrainingSettings(steps=30_000, learning_rate=6e-3, rounds=12)
BATCH = BatchShape(group_count=16, pairs_per_group=256)


def sample_scene(seed: int) -> DropletSimulation:
    """Draw an experiment. Empty droplets with no beadline are indistinguishable, so those are made rare."""
    settings = sample_simulation(seed, radius=(9, 32), beadline=0.75)
    rng = np.random.default_rng([seed, 4])
    cells = {"change": 0.7 * 4 ** rng.random()}
    if settings.beadline is None:
        cells |= {"mean": rng.uniform(0.6, 2), "debris": rng.choice([settings.cells.debris, 15], p=[0.9, 0.1])}
    return settings.with_changes(cells=cells)


def simulate_shuffled_lattice(radius: float, rng: np.random.Generator) -> pd.DataFrame:
    """Simulate two frames of a lattice, permuted so that neither dust nor neighbours identify a droplet."""
    row, column = np.divmod(np.arange(DROPLET_COUNT), COLUMNS)
    spacing = rng.choice([rng.uniform(1.95, 2.05), rng.uniform(2.05, 2.4)])
    frames = []
    for frame in range(2):
        centres = spacing * (column + row % 2 / 2 + 1j * row * np.sqrt(0.75)) + 1.5 + 1.5j
        centres += rng.normal(0, 0.02 + abs(spacing - 2) / 4, (DROPLET_COUNT, 2)) @ [1, 1j]
        centres = radius * rng.permutation(centres)
        sizes = radius * rng.lognormal(0, 0.005, DROPLET_COUNT)
        frames.append(pd.DataFrame({"frame": frame, "x": centres.real, "y": centres.imag, "radius": sizes}))
    return pd.concat(frames).reset_index(names="truth").assign(kind="droplet", fused_into=np.nan)


def simulate_pairs(settings: DropletSimulation, geometry: CropGeometry) -> np.ndarray:
    """Render one experiment's pairs, cropped around circles with a detector's errors."""
    seed = settings.chamber.seed
    radius = settings.chamber.radius
    rng = np.random.default_rng([seed, 3])
    motion = simulate_shuffled_lattice(radius, rng)
    width, height = (motion[["x", "y"]].max() + 1.5 * radius).astype(int)
    chamber = Chamber(width=width, height=height, frames=2, radius=radius, seed=seed)
    pixels, _ = render_droplets(settings.model_copy(update={"chamber": chamber}), motion)
    detection_error_px = np.exp(rng.uniform(np.log(0.05), np.log(0.9)))
    radius_bias = rng.normal(1, 0.035)
    pair = []
    for frame, circles in motion.groupby("frame"):
        detected = circles[["x", "y", "radius"]] * [1, 1, radius_bias * rng.normal(1, 0.01)]
        detected += detection_error_px * rng.standard_normal(detected.shape) * [1, 1, 0.3]
        stain = pixels[frame, 1] if settings.stain else None
        pair.append(make_crop_function(pixels[frame, 0], stain, detected, **geometry)(slice(None)))
    return compress_crops(np.stack(pair, axis=1))


def _write_pairs(path: Path, geometry: CropGeometry, row: int, settings: DropletSimulation) -> None:
    cv2.setNumThreads(1)
    np.load(path, mmap_mode="r+")[row] = simulate_pairs(settings, geometry)


def simulate_dataset(scenes: list[DropletSimulation], geometry: CropGeometry, device: torch.device) -> torch.Tensor:
    """Render crops of shape (scenes, droplets, 2 frames, 2 channels, size, size) on every core."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        path = Path(directory) / "pairs.npy"
        size = geometry["size"]
        crops = np.lib.format.open_memmap(path, "w+", np.float16, (len(scenes), DROPLET_COUNT, 2, 2, size, size))
        _write_pairs(path, geometry, 0, scenes[0])  # compiles the kernels once for all workers
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(_write_pairs, path, geometry), range(1, len(scenes)), scenes[1:], chunksize=4))
        return torch.from_numpy(crops).to(device, copy=True)


def train_on_scenes(
    scenes: list[DropletSimulation], output: Path, architecture: str, training: TrainingSettings, batch: BatchShape
) -> None:
    """Render the scenes, train an encoder on their pairs, and export it."""
    device = initialise_torch(training)
    network = ARCHITECTURES[architecture]()
    crops = simulate_dataset(scenes, network.crop_geometry, device)
    validation_count = int(np.ceil(VALIDATION_FRACTION * len(crops)))
    pairs, validation_pairs = (
        PairDataset(part.flatten(0, 1), np.arange(len(part)).repeat(DROPLET_COUNT))
        for part in (crops[validation_count:], crops[:validation_count])
    )
    history = fit_encoder(network.to(device), pairs, validation_pairs, training, batch)
    print(history.to_string(index=False))
    card = ModelCard(
        task="encoder",
        description=DESCRIPTION,
        architecture=architecture,
        input_names=INPUT_NAMES,
        input=network.crop_geometry,
        training={"data": f"{len(crops)} simulated experiments of {DROPLET_COUNT} droplets", **training.model_dump()},
        scores={"info_nce": history.validation_loss.min()},
    )
    export_model(network, validation_pairs.crops[:, 0], card, output, overwrite=True, outputs=("features",))


if __name__ == "__main__":
    train_on_scenes([sample_scene(seed) for seed in range(SCENE_COUNT)], Path(sys.argv[1]), "small", TRAINING, BATCH)
