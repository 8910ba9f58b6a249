"""InfoNCE training on pairs of crops that show one droplet in two frames."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from dropscope.core.types import FloatArray, IntArray
from dropscope.train.encoder.networks import Encoder
from dropscope.train.engine.augmentation import jitter_photometry, warp_affine
from dropscope.train.engine.layers import EPSILON
from dropscope.train.engine.loop import TrainingSettings, fit_network, predict_in_batches

TEMPERATURE = 0.05
# Pairs are drawn in contiguous blocks, so that similar droplets, stored adjacently, become hard negatives.
BLOCK_SIZE = 8
VALIDATION_BATCH_SIZE = 512
STAIN_DROPOUT = 0.4
TONE_JITTER_SD = 0.06
MAX_HALF_PRECISION_VALUE = 1e4
INFERENCE_BATCH_SIZE = 1024

INPUT_NAMES = ("brightfield", "stain")
DESCRIPTION = (
    "Input: (droplets, 2, size, size), squares that extend 'radii' droplet radii from each centre. The first channel "
    "is bright-field on any scale. The second is the cell stain, scaled so that a typical cell's peak is 1, or zeros. "
    "Output: a unit vector per droplet; the nearer two are, the more similar the droplets are."
)


class BatchShape(NamedTuple):
    """The composition of a contrastive batch."""

    group_count: int
    pairs_per_group: int


@dataclass
class PairDataset:
    """Positive pairs: crops of one droplet in two frames."""

    crops: torch.Tensor
    """(pairs, 2 frames, 2 channels, size, size), from `compress_crops`."""
    groups: IntArray
    """Sorted. A pair's negatives come from its own group: the same two frames of one experiment."""

    def get_group_spans(self) -> tuple[IntArray, IntArray]:
        """Get each group's first index and number of pairs."""
        _, starts, counts = np.unique(self.groups, return_index=True, return_counts=True)
        return starts, counts


def compress_crops(crops: FloatArray) -> FloatArray:
    """Convert crops to half precision, changing only the gain and offset that encoders ignore.

    Parameters
    ----------
    crops
        Shape (..., 2 channels, size, size).
    """
    crops = crops - crops.mean(axis=(-2, -1), keepdims=True)
    crops[..., 0, :, :] /= np.maximum(crops[..., 0, :, :].std(axis=(-2, -1), keepdims=True), EPSILON)
    return crops.clip(-MAX_HALF_PRECISION_VALUE, MAX_HALF_PRECISION_VALUE).astype(np.float16)


def fit_encoder(
    network: Encoder,
    pairs: PairDataset,
    validation_pairs: PairDataset,
    settings: TrainingSettings,
    batch: BatchShape,
    checkpoint: Path | None = None,
    shift: float = 0.0,
    fine_tuning: bool = False,
) -> pd.DataFrame:
    """Train an encoder in place, and return its learning curve.

    Parameters
    ----------
    network
        The encoder, on its device.
    pairs, validation_pairs
        Training and held-out pairs.
    settings
        Settings of the loop.
    batch
        Groups in a batch, and pairs of each.
    checkpoint
        File to resume from and save to.
    shift
        Maximum random translation in pixels. 0 disables geometric augmentation.
    fine_tuning
        Whether to freeze the statistics of batch normalisation.
    """
    device = next(network.parameters()).device
    starts, counts = pairs.get_group_spans()
    group_count, pairs_per_group = batch

    def compute_batch_loss(rng: np.random.Generator) -> torch.Tensor:
        network.train(not fine_tuning)  # one experiment's batch statistics would overwrite the pretrained ones
        group_index = rng.choice(len(starts), (group_count, 1, 1), p=counts / counts.sum())
        stride = np.maximum(counts[group_index] * BLOCK_SIZE // pairs_per_group, BLOCK_SIZE)
        offsets = (
            rng.integers(counts[group_index])
            + stride * np.arange(pairs_per_group // BLOCK_SIZE)[:, None]
            + np.arange(BLOCK_SIZE)
        )
        rows = torch.as_tensor(starts[group_index] + offsets % counts[group_index]).flatten(1).to(pairs.crops.device)
        crops = _augment_pairs(pairs.crops[rows].to(device).float(), rng).flatten(0, 2)
        if shift:
            crops = warp_affine(crops, degrees=2, zoom=0.02, shift=shift, mirror=False)
        features = network(crops)
        return compute_info_nce(features.unflatten(0, (group_count, -1, 2)), rows.to(device))

    return fit_network(
        network, compute_batch_loss, lambda: _compute_validation_loss(network, validation_pairs), settings, checkpoint
    )


def compute_info_nce(features: torch.Tensor, identity: torch.Tensor) -> torch.Tensor:
    """Compute the symmetric InfoNCE loss within each group.

    Parameters
    ----------
    features
        Unit vectors, shape (groups, pairs, 2 frames, dimensions).
    identity
        Identifier of each pair, shape (groups, pairs). A repeated pair is not a negative of itself.
    """
    logits = features[:, :, 0] @ features[:, :, 1].mT / TEMPERATURE
    is_positive = torch.eye(logits.shape[-1], dtype=torch.bool, device=logits.device)
    logits = logits.masked_fill((identity[:, :, None] == identity[:, None]) & ~is_positive, -torch.inf)
    return -(logits.log_softmax(1) + logits.log_softmax(2)).diagonal(0, 1, 2).mean() / 2


def embed_pairs(network: Encoder, pairs: PairDataset) -> torch.Tensor:
    """Compute embeddings of shape (pairs, 2 frames, dimensions).

    Parameters
    ----------
    network
        The encoder.
    pairs
        The crops.
    """
    return predict_in_batches(network, pairs.crops.flatten(0, 1), INFERENCE_BATCH_SIZE).unflatten(0, (-1, 2))


def _compute_validation_loss(network: Encoder, pairs: PairDataset) -> float:
    _, counts = pairs.get_group_spans()
    groups = embed_pairs(network, pairs).split(counts.tolist())
    parts = [part for group in groups for part in group.split(VALIDATION_BATCH_SIZE)]
    losses = [
        len(part) * compute_info_nce(part[None], torch.arange(len(part), device=part.device)[None]) for part in parts
    ]
    return float(sum(losses)) / len(pairs.groups)


def _augment_pairs(crops: torch.Tensor, rng: np.random.Generator) -> torch.Tensor:
    """Flip both crops of a pair alike, since droplets do not rotate, and jitter each crop's photometry."""
    crops = crops.flip([axis for axis in (-1, -2) if rng.random() < 0.5])
    brightfield, stain = crops.split(1, dim=3)
    tone, noise = TONE_JITTER_SD * torch.randn(2, len(crops), 1, 2, 1, 1, 1, device=crops.device)
    brightfield = brightfield + (tone + noise * torch.randn_like(stain)) * brightfield.square().clamp(max=4)
    brightfield = jitter_photometry(brightfield.flatten(0, 2), slope=0.15, focus=0.5, noise=0.08).view_as(stain)
    keeps_stain = torch.rand(len(crops), 1, 1, 1, 1, 1, device=crops.device) > STAIN_DROPOUT
    return torch.cat([brightfield, stain * keeps_stain], dim=3)
