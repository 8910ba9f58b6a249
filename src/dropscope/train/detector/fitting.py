"""The detector's loss, and its training on examples."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch.nn import functional

from dropscope.core.types import IntArray
from dropscope.detect.droplets.network_format import (
    LOGIT_CHANNEL,
    OFFSET_CHANNELS,
    RAY_CHANNELS,
    REFERENCE_RADIUS_PX,
    STRIDE_PX,
)
from dropscope.imaging.outlines import RAY_COUNT
from dropscope.train.detector.examples import CELL_COUNT, Example
from dropscope.train.detector.network import DetectorNetwork
from dropscope.train.engine.loop import TrainingSettings, fit_network

PLATEAU_PX = 1.1
"""The target probability is 1 within this distance of a centroid, so that the nearest cell is close to 1."""
PEAK_WIDTH_RADII = 0.22
IGNORED_DISTANCE_RADII = 0.8
HEATMAP_WEIGHT = 10.0
OFFSET_WEIGHT = 3.0
SIZE_WEIGHT = 5.0
SHAPE_WEIGHT = 12.0
"""The shape has its own term. Otherwise the error in size, which all rays share, would hide a polygon's corners."""
REGRESSION_CELL_COUNT = 512
"""The outline is regressed in this many cells of a crop, those with the highest target probability."""


class DetectorTraining(TrainingSettings):
    """Settings of the detector's training. The defaults fine-tune the bundled model."""

    steps: int = Field(default=300, ge=1)
    learning_rate: float = Field(default=5e-4, gt=0)
    rounds: int = Field(default=10, ge=1)
    batch: int = Field(default=8, ge=1)
    """Crops per step."""
    freeze_statistics: bool = True
    """Whether batch normalisation keeps its statistics, which a few crops estimate poorly."""


class ExampleSet:
    """Examples as tensors on one device.

    Parameters
    ----------
    examples
        At least one example.
    device
        The device of the network.
    """

    def __init__(self, examples: Sequence[Example], device: torch.device) -> None:
        starts = np.cumsum([0, *(len(example.droplets) for example in examples[:-1])])
        self.starts = torch.as_tensor(starts, device=device)
        self.inputs = torch.as_tensor(np.stack([example.inputs for example in examples]), device=device)
        self.owners = torch.as_tensor(np.stack([example.owners for example in examples]), device=device).flatten(1)
        self.droplets = torch.as_tensor(np.concatenate([example.droplets for example in examples]), device=device)
        positions = torch.arange(CELL_COUNT, device=device) * STRIDE_PX + (STRIDE_PX - 1) / 2
        self.cells = torch.cartesian_prod(positions, positions).flip(1)

    def __len__(self) -> int:
        """Count the examples."""
        return len(self.inputs)

    def compute_loss(self, network: DetectorNetwork, indices: IntArray, symmetry: int = 0) -> torch.Tensor:
        """Compute the cross-entropy of the centroids' heatmap, plus the absolute errors of the offsets and the rays.

        Parameters
        ----------
        network
            The network.
        indices
            The examples of the batch, shape (batch,).
        symmetry
            From 0 to 7. Its bits select a horizontal flip, a vertical flip and a transposition of the crops.
        """
        batch = torch.as_tensor(indices).to(self.inputs.device, non_blocking=True)
        inputs = self.inputs[batch].float()
        flipped_axes = [axis for bit, axis in ((1, 3), (2, 2)) if symmetry & bit]
        inputs = inputs.flip(flipped_axes).mT if symmetry & 4 else inputs.flip(flipped_axes)
        output = network(inputs.contiguous(memory_format=torch.channels_last))
        output = (output.mT if symmetry & 4 else output).flip(flipped_axes).flatten(2).mT

        owners = self.owners[batch] + self.starts[batch, None]
        x, y, radii, is_positive = self.droplets[:, :4][owners].unbind(2)
        offsets = torch.stack([x, y], 2) - self.cells
        distances = offsets.norm(dim=2)
        # The peak is as elongated as the droplet, since a plug's centroid is uncertain along its axis.
        ray_indices = (torch.atan2(-offsets[..., 1], -offsets[..., 0]) * RAY_COUNT / (2 * np.pi)).round().long()
        rays = REFERENCE_RADIUS_PX * self.droplets[owners, 4 + ray_indices % RAY_COUNT].exp()
        heatmap = is_positive * torch.exp(-0.5 * ((distances - PLATEAU_PX).relu() / (PEAK_WIDTH_RADII * rays)) ** 2)
        is_scored = (is_positive > 0) | (distances > IGNORED_DISTANCE_RADII * rays + PLATEAU_PX)
        # Without these weights, the many cells of small droplets would outweigh the few large droplets.
        weights = is_scored * (1 + heatmap * (radii / REFERENCE_RADIUS_PX).clamp(max=1.5))
        heatmap_loss = functional.binary_cross_entropy_with_logits(output[..., LOGIT_CHANNEL], heatmap, weights)

        weights, cells = (heatmap**2).topk(REGRESSION_CELL_COUNT, sorted=False)
        predicted = output.take_along_dim(cells[..., None], 1)
        droplets = self.droplets[owners.gather(1, cells)]
        offsets, log_rays = _transform_targets(offsets.take_along_dim(cells[..., None], 1), droplets[..., 4:], symmetry)
        errors = OFFSET_WEIGHT * (predicted[..., OFFSET_CHANNELS] - offsets).abs().sum(2) / droplets[..., 2]
        ray_errors = predicted[..., RAY_CHANNELS] - log_rays
        size_errors = ray_errors.mean(2, keepdim=True)
        errors = (
            errors + SIZE_WEIGHT * size_errors.abs().sum(2) + SHAPE_WEIGHT * (ray_errors - size_errors).abs().mean(2)
        )
        return HEATMAP_WEIGHT * heatmap_loss + (weights * errors).sum() / (weights.sum() + 1)


def fit_detector(
    network: DetectorNetwork,
    training: Sequence[Example],
    validation: Sequence[Example],
    settings: DetectorTraining,
    checkpoint: Path | None = None,
) -> pd.DataFrame:
    """Train a network in place, and return the losses of each round.

    Parameters
    ----------
    network
        The network, on its device.
    training, validation
        Examples. Without any for validation, the last weights are kept.
    settings
        Settings of the training.
    checkpoint
        File from which an interrupted job resumes.
    """
    device = next(network.parameters()).device
    training_set = ExampleSet(training, device)
    validation_set = ExampleSet(validation, device) if validation else None

    def compute_batch_loss(rng: np.random.Generator) -> torch.Tensor:
        if settings.freeze_statistics:
            network.eval()
        indices = rng.integers(len(training_set), size=settings.batch)
        return training_set.compute_loss(network, indices, int(rng.integers(8)))

    def compute_validation_loss() -> float:
        assert validation_set is not None
        batches = np.array_split(np.arange(len(validation_set)), len(validation_set) // settings.batch + 1)
        return float(np.mean([float(validation_set.compute_loss(network, batch)) for batch in batches if len(batch)]))

    return fit_network(
        network, compute_batch_loss, compute_validation_loss if validation else None, settings, checkpoint
    )


def _transform_targets(
    offsets: torch.Tensor, log_rays: torch.Tensor, symmetry: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Apply a symmetry to offsets (x, y) and rays. Each of its reflections maps ray k to ray c - k for some c."""
    x, y = offsets.unbind(2)
    if symmetry & 1:
        x, log_rays = -x, log_rays.flip(2).roll(RAY_COUNT // 2 + 1, 2)
    if symmetry & 2:
        y, log_rays = -y, log_rays.flip(2).roll(1, 2)
    if symmetry & 4:
        x, y, log_rays = y, x, log_rays.flip(2).roll(RAY_COUNT // 4 + 1, 2)
    return torch.stack([x, y], 2), log_rays
