"""Building blocks of the networks. Pre-processing is a layer too, so that it is exported with the model."""

from collections.abc import Sequence

import torch
from torch import nn

EPSILON = 1e-20
RELATIVE_VARIANCE_FLOOR = 1e-8
COVARIANCE_SHRINKAGE = 1e-3


def compute_whitening_matrix(features: torch.Tensor) -> torch.Tensor:
    """Compute the matrix under which Euclidean distance is a regularised Mahalanobis distance.

    Parameters
    ----------
    features
        Shape (examples, dimensions).
    """
    variances, axes = torch.linalg.eigh(features.T.cov())
    return axes / (variances + COVARIANCE_SHRINKAGE * variances.mean() + 1e-12).sqrt()


def move_to_device[Network: nn.Module](network: Network, device: torch.device) -> Network:
    """Move a network in place, in the channels-last layout that convolutions run fastest in.

    Parameters
    ----------
    network
        The network, which is also returned.
    device
        The destination.
    """
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def build_conv_stack(
    channels: int, widths: Sequence[int], strides: Sequence[int], first_kernel: int = 3
) -> nn.Sequential:
    """Build a sequence of convolution, batch normalisation and ReLU blocks.

    Parameters
    ----------
    channels
        Number of input channels.
    widths
        Output channels of each block. Multiples of 16 run fastest.
    strides
        Stride of each block.
    first_kernel
        Kernel size of the first block. The others use 3.
    """
    layers: list[nn.Module] = []
    for width, stride in zip(widths, strides, strict=True):
        kernel = 3 if layers else first_kernel
        convolution = nn.Conv2d(channels, width, kernel, stride, (kernel - 1) // 2, bias=False)
        layers += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        channels = width
    return nn.Sequential(*layers)


def build_timm_network(name: str, channels: int, outputs: int) -> nn.Module:
    """Build a timm architecture with random weights. Nothing is downloaded.

    Parameters
    ----------
    name
        Its name in timm, such as resnet50.
    channels
        Number of input channels.
    outputs
        Number of outputs, or 0 for the pooled features.
    """
    import timm  # takes seconds

    return timm.create_model(name, pretrained=False, in_chans=channels, num_classes=outputs)


def create_disc_mask(size: int, diameter_fraction: float = 1.0) -> torch.Tensor:
    """Create an anti-aliased circular mask of shape (size, size).

    Parameters
    ----------
    size
        Side in pixels.
    diameter_fraction
        Diameter as a fraction of the side.
    """
    offsets = torch.arange(size) - (size - 1) / 2
    return (diameter_fraction * size / 2 + 0.5 - torch.hypot(offsets[:, None], offsets[None])).clamp(0, 1)


class Standardise(nn.Module):
    """Normalisation of each channel of each crop to mean 0 and variance 1, which removes gain and offset.

    Parameters
    ----------
    mask
        Pixel weights, broadcastable to (height, width). The output is 0 where they are 0.
    """

    mask: torch.Tensor

    def __init__(self, mask: torch.Tensor) -> None:
        super().__init__()
        self.register_buffer("mask", mask, persistent=False)
        self.coverage = float(mask.mean())

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Standardise a batch.

        Parameters
        ----------
        pixels
            Shape (crops, channels, height, width).
        """
        mean = (pixels * self.mask).mean((2, 3), keepdim=True) / self.coverage
        centred = (pixels - mean) * self.mask
        variance = (centred * centred).mean((2, 3), keepdim=True) / self.coverage
        # The floor keeps a flat crop's rounding errors from being amplified.
        return centred * torch.rsqrt(variance + RELATIVE_VARIANCE_FLOOR * mean * mean + EPSILON)
