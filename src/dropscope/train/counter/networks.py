"""The label-free counter's networks: the default, and the counting paper's with and without its pre-processing."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from dropscope.train.classification.network import Classifier, MeanMaxPool
from dropscope.train.classification.trainer import ClassifierTraining
from dropscope.train.engine.augmentation import jitter_photometry, warp_affine
from dropscope.train.engine.layers import Standardise, build_conv_stack, build_timm_network, create_disc_mask

HALF_WIDTH_RADII = 1.1
CROP_SIZE = 40
PAPER_CROP_SIZE = 64
PAPER_SIZE = 128
# The paper gives no constants. Edges are measured in their own standard deviations, which the rim dominates.
BISIGMOID_MIDPOINT = 0.5
BISIGMOID_SLOPE = 5.0
MASK_RADII = 0.85
UPRIGHT_DEGREES = 3
RESNET_FEATURE_COUNT = 2048


class Architecture(NamedTuple):
    """A network with its input size, augmentation and default settings."""

    build_network: Callable[[int], Classifier]
    crop_size: int
    augment: Callable[[torch.Tensor], torch.Tensor]
    settings: ClassifierTraining


class PaperPreprocessing(nn.Module):
    """A Prewitt filter that erases vertical structures, a bisigmoid contrast curve, resizing, and a circular mask."""

    prewitt: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("prewitt", torch.tensor([[[[1.0] * 3, [0.0] * 3, [-1.0] * 3]]]), persistent=False)
        self.whole = Standardise(torch.ones(1, 1))
        self.masked = Standardise(create_disc_mask(PAPER_SIZE, MASK_RADII / HALF_WIDTH_RADII))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Pre-process a batch.

        Parameters
        ----------
        pixels
            Shape (crops, channels, height, width).
        """
        padded = functional.pad(self.whole(pixels), [1, 1, 1, 1], "replicate")
        edges = self.whole(functional.conv2d(padded, self.prewitt))
        dark = torch.sigmoid(BISIGMOID_SLOPE * (edges + BISIGMOID_MIDPOINT))
        bright = torch.sigmoid(BISIGMOID_SLOPE * (edges - BISIGMOID_MIDPOINT))
        return self.masked(functional.interpolate(dark + bright - 1, PAPER_SIZE, mode="bilinear"))


def build_small_network(class_count: int) -> Classifier:
    """Build the default network, of seven convolutions.

    Parameters
    ----------
    class_count
        Number of classes.
    """
    stack = build_conv_stack(1, [16, 32, 32, 48, 48, 64, 64], [1, 2, 1, 2, 1, 2, 1])
    return Classifier(nn.Sequential(Standardise(create_disc_mask(CROP_SIZE)), stack, MeanMaxPool()), 128, class_count)


def build_resnet(class_count: int) -> Classifier:
    """Build ResNet-50 with the paper's pre-processing.

    Parameters
    ----------
    class_count
        Number of classes.
    """
    return Classifier(
        nn.Sequential(PaperPreprocessing(), build_timm_network("resnet50", 1, 0)), RESNET_FEATURE_COUNT, class_count
    )


def build_plain_resnet(class_count: int) -> Classifier:
    """Build ResNet-50 on standardised pixels.

    Parameters
    ----------
    class_count
        Number of classes.
    """
    preprocessing = Standardise(torch.ones(1, 1)), nn.Upsample(PAPER_SIZE, mode="bilinear")
    return Classifier(
        nn.Sequential(*preprocessing, build_timm_network("resnet50", 1, 0)), RESNET_FEATURE_COUNT, class_count
    )


def augment_half_rotated(crops: torch.Tensor) -> torch.Tensor:
    """Augment a batch, rotating half of it freely and keeping the other half nearly upright.

    Rotation multiplies few examples of cells, while a beadline is learnt best at its own angle.

    Parameters
    ----------
    crops
        Shape (crops, channels, height, width).
    """
    halves = zip(crops.tensor_split(2), (180, UPRIGHT_DEGREES), strict=True)
    return jitter_photometry(
        torch.cat([warp_affine(half, degrees, zoom=0.08, shift=1.5) for half, degrees in halves]), noise=0.05
    )


def augment_upright(crops: torch.Tensor) -> torch.Tensor:
    """Augment a batch with little rotation, since the Prewitt filter needs a vertical beadline.

    Parameters
    ----------
    crops
        Shape (crops, channels, height, width).
    """
    return jitter_photometry(warp_affine(crops, degrees=UPRIGHT_DEGREES, zoom=0.08, shift=2.4), noise=0.05)


# The paper's 6 epochs of 48,000 images, in batches of 160.
PAPER_SETTINGS = ClassifierTraining(steps=1800, batch=160, learning_rate=1e-3)
ARCHITECTURES = {
    "small": Architecture(
        build_small_network, CROP_SIZE, augment_half_rotated, ClassifierTraining(steps=2000, learning_rate=6e-3)
    ),
    "resnet50": Architecture(build_resnet, PAPER_CROP_SIZE, augment_upright, PAPER_SETTINGS),
    "resnet50-plain": Architecture(build_plain_resnet, PAPER_CROP_SIZE, augment_upright, PAPER_SETTINGS),
}
