"""The detection network, and its card."""

import torch
from torch import nn

from dropscope.detect.droplets.network_format import INPUT_NAMES, LOGIT_CHANNEL, RAY_CHANNELS
from dropscope.imaging.outlines import RAY_COUNT
from dropscope.models.card import ModelCard
from dropscope.train.engine.layers import build_conv_stack

INITIAL_LOGIT = -3.0
CARD = ModelCard(
    task="detector",
    architecture="small",
    input_names=INPUT_NAMES,
    description="'pixels' is float32 (images, 2, height, width), with sides that are multiples of 16: a grey image's "
    "z-scores in windows of 7 and 31 px. 'output' has 35 channels at half that resolution: the logit of a droplet's "
    "centroid, the offset (x, y) to it in pixels, and the logarithms of 32 rays over 7 px.",
)


class ResidualBlock(nn.Module):
    """Two convolutions with an identity shortcut.

    Parameters
    ----------
    width
        Number of channels.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = build_conv_stack(width, (width, width), (1, 1))[:-1]

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Transform features.

        Parameters
        ----------
        features
            Shape (images, width, rows, columns).
        """
        return torch.relu(features + self.layers(features))


class DetectorNetwork(nn.Module):
    """A U-Net with strides of 2 to 16 px. Most weights are at the coarse strides, where they cost little time."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(
            [
                build_conv_stack(len(INPUT_NAMES), (16, 16), (2, 1), first_kernel=4),
                nn.Sequential(build_conv_stack(16, (32,), (2,)), ResidualBlock(32)),
                nn.Sequential(build_conv_stack(32, (64,), (2,)), ResidualBlock(64)),
                nn.Sequential(build_conv_stack(64, (64,), (2,)), ResidualBlock(64), ResidualBlock(64)),
            ]
        )
        self.decoder_8 = build_conv_stack(64, (32,), (1,))
        self.decoder_4 = ResidualBlock(32)
        self.lateral = nn.Sequential(nn.Conv2d(16, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32))
        self.head = nn.Sequential(
            build_conv_stack(32, (32,), (1,), first_kernel=1), nn.Conv2d(32, RAY_CHANNELS.start + RAY_COUNT, 1)
        )
        with torch.no_grad():
            self.get_parameter("head.1.weight").mul_(0.1)
            self.get_parameter("head.1.bias").zero_()[LOGIT_CHANNEL] = INITIAL_LOGIT
        self.upsample = nn.Upsample(scale_factor=2)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Compute the maps that `detect.droplets.network_format` describes.

        Parameters
        ----------
        pixels
            Shape (images, 2, height, width).
        """
        stride_2 = self.encoder[0](pixels)
        stride_4 = self.encoder[1](stride_2)
        stride_8 = self.encoder[2](stride_4)
        stride_8 = self.decoder_8(stride_8 + self.upsample(self.encoder[3](stride_8)))
        stride_4 = self.decoder_4(stride_4 + self.upsample(stride_8))
        return self.head(torch.relu(self.lateral(stride_2) + self.upsample(stride_4)))
