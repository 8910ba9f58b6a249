"""The viability classifier's networks: the default, and the sorting paper's two."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from dropscope.train.classification.network import Classifier, MeanMaxPool
from dropscope.train.engine.augmentation import (
    jitter_gamma,
    jitter_photometry,
    occlude_border,
    saturate_highlights,
    warp_affine,
)
from dropscope.train.engine.layers import EPSILON, Standardise, build_conv_stack

CONTRAST_GAIN = 4


class RelativeContrast(nn.Module):
    """Difference from the background relative to the mean intensity, so that exposure and bit depth cancel.

    The background is the second channel, an image of the empty nozzle, or else the crop's own mean.
    """

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Compute the contrast, shape (crops, 1, height, width).

        Parameters
        ----------
        pixels
            Shape (crops, channels, height, width).
        """
        relative = pixels / (pixels.abs().mean((2, 3), keepdim=True) + EPSILON)
        difference = relative if pixels.shape[1] == 1 else relative[:, :1] - relative[:, 1:]
        return CONTRAST_GAIN * (difference - difference.mean((2, 3), keepdim=True))


class WindowedChannels(nn.Module):
    """Two channels: the contrast, and the standardised contrast, which shows a faint cell's shape.

    A window attenuates both towards the corners, where other cells and the nozzle's walls lie.

    Parameters
    ----------
    size
        Side of a crop in pixels.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        squares = torch.linspace(-1, 1, size) ** 2
        self.standardise = Standardise(torch.exp(-((squares[:, None] + squares) ** 2)))

    def forward(self, contrast: torch.Tensor) -> torch.Tensor:
        """Compute both channels.

        Parameters
        ----------
        contrast
            Shape (crops, 1, size, size).
        """
        return torch.cat([contrast * self.standardise.mask, self.standardise(contrast)], 1)


def build_small_network(size: int, class_count: int) -> Classifier:
    """Build the default network, of five convolutions.

    Parameters
    ----------
    size
        Side of a crop in pixels.
    class_count
        Number of classes.
    """
    stack = build_conv_stack(2, [16, 32, 32, 48, 48], [2, 2, 1, 2, 2], first_kernel=5)
    return Classifier(nn.Sequential(RelativeContrast(), WindowedChannels(size), stack, MeanMaxPool()), 96, class_count)


def build_shallow_network(filter_count: int, hidden_size: int, size: int, class_count: int) -> Classifier:
    """Build the paper's network: two convolutions, each with max pooling, and one fully connected layer.

    Parameters
    ----------
    filter_count
        Output channels of each convolution.
    hidden_size
        Units of the fully connected layer.
    size
        Side of a crop in pixels.
    class_count
        Number of classes.
    """
    side = ((size - 2) // 2 - 2) // 2
    layers = [
        *(nn.Conv2d(1, filter_count, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(filter_count, filter_count, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(filter_count * side * side, hidden_size), nn.ReLU()),
    ]
    return Classifier(nn.Sequential(RelativeContrast(), *layers), hidden_size, class_count)


def augment_cells(crops: torch.Tensor) -> torch.Tensor:
    """Augment a batch for other days and instruments: size, border occlusion, gamma, focus and saturation.

    Parameters
    ----------
    crops
        Shape (crops, channels, height, width).
    """
    crops = jitter_gamma(warp_affine(occlude_border(crops), zoom=0.3, shift=3))
    if crops.shape[1] == 1:  # independent jitter of a background channel would keep the nozzle's walls from cancelling
        crops = jitter_photometry(crops, contrast=0.4, focus=1, noise=0.15)
    return saturate_highlights(crops)


ARCHITECTURES: dict[str, Callable[[int, int], Classifier]] = {
    "small": build_small_network,
    "cnn-4/32": partial(build_shallow_network, 4, 32),
    "cnn-32/128": partial(build_shallow_network, 32, 128),
}
