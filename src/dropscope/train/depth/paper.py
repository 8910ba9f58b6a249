"""Training of the paper's depth model: squared error on the labels, with flips and additive noise."""

from pathlib import Path

import numpy as np
import torch

from dropscope.swimmers.dataset import DepthDataset
from dropscope.train.depth.augmentation import flip_randomly
from dropscope.train.depth.label_noise import DepthCalibration
from dropscope.train.depth.networks import PaperNetwork
from dropscope.train.engine.layers import move_to_device
from dropscope.train.engine.loop import TrainingSettings, fit_network, initialise_torch

PAPER_BATCH_SIZE = 128
MAX_NOISE_GREY_LEVELS = 5.0


def fit_paper_network(
    dataset: DepthDataset, settings: TrainingSettings, checkpoint: Path | None
) -> tuple[PaperNetwork, DepthCalibration]:
    """Train the paper's network, keeping the weights with the lowest held-out error.

    Parameters
    ----------
    dataset
        Labelled crops.
    settings
        Settings of the loop.
    checkpoint
        File to resume from and save to.
    """
    device = initialise_torch(settings)
    network = move_to_device(PaperNetwork(), device)
    crops = torch.from_numpy(dataset.crops).to(device)[:, None]
    labels = torch.tensor(dataset.table.label.to_numpy(np.float32), device=device)
    is_held_out = torch.tensor(dataset.table.held_out.to_numpy(bool), device=device)
    label_std = labels.std()
    network.line.copy_(torch.stack([labels.mean(), label_std]))
    training_rows = torch.nonzero(~is_held_out)[:, 0]

    def compute_batch_loss(rng: np.random.Generator) -> torch.Tensor:
        rows = training_rows[torch.randint(len(training_rows), (PAPER_BATCH_SIZE,), device=device)]
        batch = flip_randomly(crops[rows].float())
        batch = batch + MAX_NOISE_GREY_LEVELS * torch.rand_like(batch[:, :, :1, :1]) * torch.randn_like(batch)
        predicted, _, _ = network(batch)
        return (((predicted - labels[rows]) / label_std) ** 2).mean()

    def compute_residuals() -> torch.Tensor:
        outputs = (network(batch.float()) for batch in crops[is_held_out].split(PAPER_BATCH_SIZE))
        return torch.cat([predicted for predicted, _, _ in outputs]) - labels[is_held_out]

    fit_network(network, compute_batch_loss, lambda: float(compute_residuals().abs().mean()), settings, checkpoint)
    with torch.no_grad():
        network.error.fill_(float((compute_residuals() ** 2).mean()))
    return network, DepthCalibration(offset=0.0, slope=1.0, error=float(network.error.sqrt()), half_gap=0.0)
