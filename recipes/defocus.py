"""Pretrain the bundled network that depth models start from, on simulated cells on both sides of the focal plane.

python -m recipes.defocus src/dropscope/models/weights/defocus.onnx

A tilted slide shows about a hundred cells, on one side of focus, with labels that are wrong by up to half the gap
between the slides. Here every crop is another cell, with an exact label, under randomised optics. One head scores the
side of focus. A second regresses the defocus, given the optics, and is discarded. It takes ten minutes of one core.
"""

import argparse
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dropscope.imaging.crops import crop
from dropscope.models.card import ModelCard
from dropscope.simulate.swimmers.optics import Imaging, render_cell
from dropscope.train.depth.augmentation import DepthAugmentation
from dropscope.train.depth.networks import FEATURE_COUNT, PRETRAINED_CROP_SIZE, FocusSideNetwork
from dropscope.train.engine.export import export_model
from dropscope.train.engine.layers import move_to_device
from dropscope.train.engine.loop import TrainingSettings, fit_network, initialise_torch, predict_in_batches

# Log-uniform ranges. The defocus head is given these, as they are the same for all the cells of one user's model.
EXPERIMENT_RANGES = {
    "pixel_size_um": (1.5, 4.5),
    "aperture": (0.07, 0.15),
    "coherence_factor": (0.07, 0.45),
    "refraction": (0.25, 1.4),
    "absorption": (0.3, 2.0),
}
LENGTH_RANGE_UM = (70, 170)
LENGTH_RANGE_PX = (20, 66)
MAX_SPHERICAL_ABERRATION_RAD = 3
MEDIUM_INDEX = 1.33
MAX_DEFOCUS_UM = 750
ABOVE_FOCUS_FRACTION = 0.35
SIDE_SCALE_UM = 100
"""The side's label is tanh(defocus / this)."""
DEFOCUS_LOSS_WEIGHT = 1.5
HIDDEN_SIZE = 96
BATCH_SIZE = 48
VALIDATION_CELL_COUNT = 1000


def simulate_cell(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Simulate one cell's crop, and a row of its defocus in micrometres and its experiment, scaled from -1 to 1."""
    rng = np.random.default_rng([seed, 5])
    low, high = np.log(list(EXPERIMENT_RANGES.values())).T
    draws = rng.random(len(low))
    pixel_size_um, aperture, coherence_factor, refraction, absorption = np.exp(low + draws * (high - low)).tolist()
    aberration = rng.uniform(-1, 1) * rng.random()
    imaging = Imaging(
        coherence_factor=coherence_factor,
        spherical_aberration_rad=MAX_SPHERICAL_ABERRATION_RAD * aberration,
        refraction=refraction,
        absorption=absorption,
        granule_size=rng.uniform(0.6, 2),
        granule_contrast=rng.uniform(0.2, 1.3),
    )
    length_um = float(np.clip(rng.uniform(*LENGTH_RANGE_UM), *np.multiply(LENGTH_RANGE_PX, pixel_size_um)))
    defocus_um = MAX_DEFOCUS_UM * (0.8 if rng.random() < ABOVE_FOCUS_FRACTION else -1) * rng.random() ** 1.4
    cell = SimpleNamespace(
        truth=0, x=rng.random(), y=rng.random(), defocus_um=defocus_um,
        length_um=length_um, width_um=length_um * rng.uniform(0.22, 0.5),
        heading_deg=rng.uniform(0, 360), pitch_deg=rng.normal(0, 20), roll_deg=rng.uniform(0, 360),
    )  # fmt: skip
    patch, corner = render_cell(cell, pixel_size_um, aperture, MEDIUM_INDEX, seed, imaging)
    x, y = rng.integers(-2, 3, 2) + 0.5 - corner
    pixels = crop(1 - patch, x, y, PRETRAINED_CROP_SIZE / 2, PRETRAINED_CROP_SIZE)
    pixels += rng.uniform(0.003, 0.025) * rng.standard_normal(pixels.shape, np.float32)
    return pixels.astype(np.float16), np.array([defocus_um, aberration, *(2 * draws - 1)], np.float32)


def train_focus_side_network(crops: np.ndarray, rows: np.ndarray, steps: int) -> FocusSideNetwork:
    """Train the feature extractor with both heads."""
    settings = TrainingSettings(steps=steps, learning_rate=8e-3, weight_decay=0.05)
    device = initialise_torch(settings)
    network = FocusSideNetwork()
    defocus_head = nn.Sequential(
        *(nn.Linear(FEATURE_COUNT + rows.shape[1] - 1, HIDDEN_SIZE), nn.SiLU()),
        *(nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE), nn.SiLU(), nn.Linear(HIDDEN_SIZE, 1), nn.Flatten(0)),
    )
    modules = move_to_device(nn.ModuleList([network, defocus_head]), device)
    augment = DepthAugmentation(PRETRAINED_CROP_SIZE, device)
    pixels = torch.from_numpy(crops).to(device)
    table = torch.from_numpy(rows).to(device)

    def compute_batch_loss(rng: np.random.Generator) -> torch.Tensor:
        batch = torch.as_tensor(rng.integers(len(crops), size=BATCH_SIZE), device=device)
        defocus_um = table[batch, 0]
        features = network.texture(augment(pixels[batch].float()))
        # The cross-entropy of a soft label, so that an ambiguous crop scores 0.
        side_loss = functional.binary_cross_entropy_with_logits(
            2 * network.head(features), torch.sigmoid(2 * defocus_um / SIDE_SCALE_UM)
        )
        predicted = defocus_head(torch.cat([features, table[batch, 1:]], 1))
        return side_loss + DEFOCUS_LOSS_WEIGHT * functional.smooth_l1_loss(
            predicted, defocus_um / MAX_DEFOCUS_UM, beta=0.02
        )

    print(fit_network(modules, compute_batch_loss, None, settings))
    return network


def main() -> None:
    """Simulate the data set, train on it and export the network."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--cells", type=int, default=20_000)
    parser.add_argument("--steps", type=int, default=4_500)
    options = parser.parse_args()
    crops, rows = map(np.stack, zip(*map(simulate_cell, range(options.cells)), strict=True))
    network = train_focus_side_network(crops[VALIDATION_CELL_COUNT:], rows[VALIDATION_CELL_COUNT:], options.steps)

    defocus_um = rows[:VALIDATION_CELL_COUNT, 0]
    scores = predict_in_batches(network, crops[:VALIDATION_CELL_COUNT]).cpu().numpy()
    is_correct = (scores * defocus_um > 0)[np.abs(defocus_um) > SIDE_SCALE_UM]
    card = ModelCard(
        task="defocus",
        description="'pixels' is as for a depth model. 'side' runs from -1, below the focal plane, to 1, above it.",
        input_names=("background_subtracted",),
        input={"size": PRETRAINED_CROP_SIZE},
        training={"data": "simulated swimmers", "crops": options.cells - VALIDATION_CELL_COUNT, "steps": options.steps},
        scores={"held_out": len(is_correct), "accuracy": float(is_correct.mean())},
    )
    print(export_model(network, crops, card, options.output, overwrite=True, outputs=("side",)).card)


if __name__ == "__main__":
    main()
