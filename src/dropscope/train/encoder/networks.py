"""The appearance encoders: the default, and the tracking paper's."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import nn
from torch.nn import functional

from dropscope.models.card import CropGeometry
from dropscope.train.engine.layers import EPSILON, Standardise, build_conv_stack, build_timm_network, create_disc_mask

EMBEDDING_SIZE = 32
PAPER_EMBEDDING_SIZE = 20
FEATURE_MAP_PIXELS = 4 * 4  # of the default encoder's last convolution
MASK_DIAMETER_FRACTION = 0.97
STAIN_GAIN = 4


class Encoder(nn.Module):
    """A network from two-channel crops of bright-field and stain to unit vectors.

    Parameters
    ----------
    prepare
        Pre-processing, which runs in full precision.
    body
        Backbone and projection head.
    """

    crop_geometry: ClassVar[CropGeometry]

    def __init__(self, prepare: nn.Module, body: nn.Module) -> None:
        super().__init__()
        self.prepare = prepare
        self.body = body

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Compute the embeddings, shape (crops, dimensions).

        Parameters
        ----------
        pixels
            Shape (crops, channels, height, width).
        """
        prepared = self.prepare(pixels)
        if pixels.is_cuda:
            prepared = prepared.contiguous(memory_format=torch.channels_last)
        with torch.autocast("cuda", torch.bfloat16, enabled=pixels.is_cuda and self.training):
            features = self.body(prepared)
        return functional.normalize(features.float())


class SmallEncoder(Encoder):
    """The default encoder: five convolutions and three fully connected layers.

    Parameters
    ----------
    widths, strides
        Output channels and stride of each convolution.
    hidden_size
        Units of each hidden fully connected layer.
    """

    crop_geometry: ClassVar[CropGeometry] = {"size": 32, "radii": 1.0}

    def __init__(
        self,
        widths: Sequence[int] = (16, 32, 48, 48, 64),
        strides: Sequence[int] = (2, 2, 1, 1, 2),
        hidden_size: int = 256,
    ) -> None:
        body = nn.Sequential(build_conv_stack(2, widths, strides, first_kernel=4), nn.Flatten())
        for input_size in FEATURE_MAP_PIXELS * widths[-1], hidden_size:
            body.extend(
                [nn.Linear(input_size, hidden_size, bias=False), nn.BatchNorm1d(hidden_size), nn.ReLU(inplace=True)]
            )
        super().__init__(DiscMask(self.crop_geometry["size"]), body.append(nn.Linear(hidden_size, EMBEDDING_SIZE)))


class PaperEncoder(Encoder):
    """EfficientNet-B1 to 20 dimensions, on 40 pixels where the paper's droplets are 44 across."""

    crop_geometry: ClassVar[CropGeometry] = {"size": 40, "radii": 0.91}

    def __init__(self) -> None:
        super().__init__(RankMask(), build_timm_network("efficientnet_b1", 2, PAPER_EMBEDDING_SIZE))


ARCHITECTURES: dict[str, type[SmallEncoder | PaperEncoder]] = {"small": SmallEncoder, "paper": PaperEncoder}


class DiscMask(nn.Module):
    """Zeroes the pixels outside the droplet, standardises bright-field, and compresses the stain's range.

    Parameters
    ----------
    size
        Side of a crop in pixels.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.standardise = Standardise(create_disc_mask(size, MASK_DIAMETER_FRACTION))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Pre-process a batch.

        Parameters
        ----------
        pixels
            Shape (crops, channels, height, width).
        """
        brightfield = pixels[:, :1]
        stain = pixels[:, 1:]
        mask = self.standardise.mask
        stain = (stain - (stain * mask).mean((2, 3), keepdim=True) / self.standardise.coverage) * mask
        return torch.cat([self.standardise(brightfield), STAIN_GAIN * stain * torch.rsqrt(1 + stain.abs())], dim=1)


class RankMask(nn.Module):
    """The paper's pre-processing, per crop: pixels that rank below the median (the stain's 80th percentile) are zero.

    As in its authors' code, bright-field is inverted first, so that beadlines and cells are what remains.
    """

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Pre-process a batch.

        Parameters
        ----------
        pixels
            Shape (crops, channels, height, width).
        """
        inverted = -pixels[:, :1]
        stain = pixels[:, 1:]
        low, median, high = _compute_percentiles(inverted, 10, 50, 99.5)
        (stain_threshold,) = _compute_percentiles(stain, 80)
        scaled = ((inverted - low) / (high - low).clamp(min=EPSILON)).clamp(0, 1)
        return torch.cat([scaled * (inverted > median), (stain - stain_threshold).relu()], dim=1)


def _compute_percentiles(pixels: torch.Tensor, *ranks: float) -> list[torch.Tensor]:
    ordered = pixels.flatten(2).sort(-1).values
    return [ordered[:, :, int(rank / 100 * ordered.shape[-1]), None, None] for rank in ranks]
