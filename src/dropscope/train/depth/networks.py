"""Networks from a crop to its depth, the depth's standard deviation, and the crop's novelty."""

import math

import cv2
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from dropscope.train.engine.layers import build_conv_stack

MEMBER_COUNT = 4
FEATURE_COUNT = 48
NOVELTY_BIN_COUNT = 3
INFERENCE_BATCH_SIZE = 64
WINDOW_RADIUS = 1.05  # half-widths of a crop
WINDOW_TAPER = 0.3
ENERGY_FLOOR = 0.01
PRETRAINED_CROP_SIZE = 64
NOVELTY_PER_SIDE_SCORE = 2

type DepthOutputs = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class _TextureFeatures(nn.Module):
    """The log energy of learned filters over the cell, once its contrast is divided out."""

    window: torch.Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        offsets = (torch.arange(size) - (size - 1) / 2) / (size / 2)
        taper = ((WINDOW_RADIUS - torch.hypot(offsets, offsets[:, None])) / WINDOW_TAPER).clamp(0, 1)
        self.register_buffer("window", torch.sin(taper * math.pi / 2) ** 2, persistent=False)
        self.filters = build_conv_stack(1, (16, 32, 32, FEATURE_COUNT), (2, 2, 2, 1), first_kernel=6)
        self.level = nn.BatchNorm1d(FEATURE_COUNT)  # normalises the log energy; the name is stored in model files

    def forward(self, crops: torch.Tensor) -> torch.Tensor:
        """Compute the features, shape (crops, `FEATURE_COUNT`).

        Parameters
        ----------
        crops
            Shape (crops, 1, size, size).
        """
        crops = crops * self.window
        coarse = functional.avg_pool2d(crops, 3)  # so that noise hardly counts as contrast
        maps = self.filters(crops * torch.rsqrt((coarse * coarse).mean((1, 2, 3), keepdim=True) + 1e-12))
        return self.level(torch.log((maps * maps).mean((2, 3)) + ENERGY_FLOOR))


class FocusSideNetwork(nn.Module):
    """Scores the side of the focal plane that a cell lies on: 1 above, -1 below, and 0 in focus or if ambiguous.

    A cell is a weak converging lens, so it has a bright core below focus, and a dark core in a bright halo above it.
    The bundled weights are trained by `recipes.defocus`, on crops of `PRETRAINED_CROP_SIZE` pixels.
    """

    def __init__(self) -> None:
        super().__init__()
        self.texture = _TextureFeatures(PRETRAINED_CROP_SIZE)
        self.head = _build_head()

    def forward(self, crops: torch.Tensor) -> torch.Tensor:
        """Compute the scores, shape (crops,).

        Parameters
        ----------
        crops
            Shape (crops, 1, `PRETRAINED_CROP_SIZE`, `PRETRAINED_CROP_SIZE`).
        """
        return torch.tanh(self.head(self.texture(crops)))


def _build_head() -> nn.Sequential:
    return nn.Sequential(nn.Linear(FEATURE_COUNT, FEATURE_COUNT), nn.SiLU(), nn.Linear(FEATURE_COUNT, 1), nn.Flatten(0))


def _build_resizing_matrix(size: int) -> torch.Tensor:
    """Build the matrix that pads or shrinks an axis of a crop to `PRETRAINED_CROP_SIZE`. Enlarging would add blur."""
    if size <= PRETRAINED_CROP_SIZE:
        return torch.from_numpy(np.eye(PRETRAINED_CROP_SIZE, size, (size - PRETRAINED_CROP_SIZE) // 2, np.float32))
    identity = np.eye(size, dtype=np.float32)
    return torch.from_numpy(cv2.resize(identity, (size, PRETRAINED_CROP_SIZE), interpolation=cv2.INTER_AREA))


class Ensemble(nn.Module):
    """Networks trained on different folds. Their disagreement increases the predicted standard deviation.

    Parameters
    ----------
    size
        Side of a crop in pixels.
    """

    # These names, and `textures` for the feature extractors, are stored in model files.
    line: torch.Tensor  # offset and slope from a member's output to micrometres
    error: torch.Tensor  # a constant variance, and a factor on the variance between members
    bin_edges: torch.Tensor  # in micrometres, between the depth bins
    centre: torch.Tensor  # mean of the training features in each bin
    whiten: torch.Tensor  # whitening matrix of the training features in each bin
    side_sign: torch.Tensor  # makes the side's score negative for the training cells; 0 disables the test
    side_limit: torch.Tensor  # highest score that lies within the trained range
    resizing: torch.Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.textures = nn.ModuleList(_TextureFeatures(size) for _ in range(MEMBER_COUNT))
        self.heads = nn.ModuleList(_build_head() for _ in range(MEMBER_COUNT))
        self.register_buffer("line", torch.tensor([0.0, 1.0]))
        self.register_buffer("error", torch.ones(2))
        self.register_buffer("bin_edges", torch.zeros(NOVELTY_BIN_COUNT - 1))
        self.register_buffer("centre", torch.zeros(NOVELTY_BIN_COUNT, 1, MEMBER_COUNT * FEATURE_COUNT))
        self.register_buffer("whiten", torch.eye(MEMBER_COUNT * FEATURE_COUNT).repeat(NOVELTY_BIN_COUNT, 1, 1))
        self.focus_side = FocusSideNetwork().requires_grad_(False)
        self.register_buffer("side_sign", torch.zeros(1))
        self.register_buffer("side_limit", torch.ones(1))
        self.register_buffer("resizing", _build_resizing_matrix(size), persistent=False)

    def get_member(self, index: int) -> nn.Module:
        """Get one member, whose output runs from -1 to 1 over the range of the labels.

        Parameters
        ----------
        index
            From 0 to `MEMBER_COUNT` - 1.
        """
        return nn.Sequential(self.textures[index], self.heads[index])

    def forward(self, crops: torch.Tensor) -> DepthOutputs:
        """Compute the depth and its standard deviation in micrometres, and the novelty.

        Parameters
        ----------
        crops
            Shape (crops, 1, size, size).
        """
        features = self.extract_features(crops)
        depth, std = self.predict_depth(features)
        side_novelty = 1 + NOVELTY_PER_SIDE_SCORE * (self.side_sign * self.score_side(crops) - self.side_limit)
        return depth, std, torch.maximum(self.compute_novelty(features, depth), side_novelty)

    def score_side(self, crops: torch.Tensor) -> torch.Tensor:
        """Score the side of focus, as `FocusSideNetwork` does.

        Parameters
        ----------
        crops
            Shape (crops, 1, size, size).
        """
        return self.focus_side(self.resizing @ crops @ self.resizing.T)

    def extract_features(self, crops: torch.Tensor) -> torch.Tensor:
        """Concatenate the members' features, to shape (crops, features).

        Parameters
        ----------
        crops
            Shape (crops, 1, size, size).
        """
        return torch.cat([texture(crops) for texture in self.textures], 1)

    def predict_depth(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Compute the depth and its standard deviation in micrometres.

        Parameters
        ----------
        features
            Shape (crops, features).
        """
        outputs = torch.stack(
            [head(part) for head, part in zip(self.heads, features.split(FEATURE_COUNT, 1), strict=True)]
        )
        offset, slope = self.line
        constant_variance, variance_factor = self.error
        depths = offset + slope * outputs
        deviations = depths - depths.mean(0)
        variance = constant_variance + variance_factor * (deviations * deviations).sum(0) / (MEMBER_COUNT - 1)
        return depths.mean(0), variance.sqrt()

    def compute_novelty(self, features: torch.Tensor, depth: torch.Tensor) -> torch.Tensor:
        """Compute the Mahalanobis distance from the training crops of a similar predicted depth.

        Parameters
        ----------
        features
            Shape (crops, features).
        depth
            In micrometres, shape (crops,).
        """
        whitened = (features - self.centre) @ self.whiten
        bins = (depth[:, None] > self.bin_edges).sum(1)
        return (whitened * whitened).sum(2).gather(0, bins[None])[0].sqrt()


class PaperNetwork(nn.Module):
    """Two convolutions, global average pooling and two dense layers, on grey levels. Its error is one constant."""

    # These names are stored in model files.
    line: torch.Tensor  # offset and slope from the output to micrometres
    error: torch.Tensor  # variance

    def __init__(self) -> None:
        super().__init__()
        self.filters = nn.Sequential(
            nn.Conv2d(1, 32, 3), nn.LeakyReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 64, 3), nn.LeakyReLU()
        )
        self.dense = nn.Sequential(nn.Linear(64, 128), nn.LeakyReLU(), nn.Linear(128, 1))
        self.register_buffer("line", torch.tensor([0.0, 1.0]))
        self.register_buffer("error", torch.ones(1))

    def forward(self, crops: torch.Tensor) -> DepthOutputs:
        """Compute the depth and its standard deviation in micrometres, and a novelty of 0.

        Parameters
        ----------
        crops
            Shape (crops, 1, size, size).
        """
        with torch.autocast("cuda", torch.bfloat16, enabled=crops.is_cuda and self.training):
            features = self.filters(crops).mean((2, 3))
        offset, slope = self.line
        depth = offset + slope * self.dense(features.float())[:, 0]
        zeros = torch.zeros_like(depth)
        return depth, zeros + self.error.sqrt(), zeros
