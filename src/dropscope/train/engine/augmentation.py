"""Random augmentation of a batch of crops, on the device that holds it."""

import math

import torch
from torch.nn import functional

from dropscope.train.engine.layers import EPSILON

MIN_SATURATION_LEVEL = 1.02  # multiples of a crop's mean intensity
SATURATION_LEVEL_RANGE = 0.5
MAX_BORDER_OFFSET = 0.6  # from the centre, in half-widths of a crop


def warp_affine(
    crops: torch.Tensor, degrees: float = 180, zoom: float = 0.1, shift: float = 1.0, mirror: bool = True
) -> torch.Tensor:
    """Apply a random rotation, scaling, translation and reflection to each crop.

    Parameters
    ----------
    crops
        Shape (crops, channels, height, width).
    degrees
        Maximum rotation.
    zoom
        Maximum relative change of scale.
    shift
        Maximum translation in pixels.
    mirror
        Whether to flip each axis with probability 0.5.
    """
    angle, x, y, scale, *flips = torch.rand(6, len(crops), device=crops.device) * 2 - 1
    angle = angle * math.radians(degrees)
    scale = 1 + zoom * scale
    flip_x, flip_y = (torch.where(flip < 0, -1, 1) if mirror else 1 for flip in flips)
    cos = scale * angle.cos()
    sin = scale * angle.sin()
    max_shift = 2 * shift / crops.shape[-1]  # in grid coordinates, which run from -1 to 1
    matrices = torch.stack([cos * flip_x, -sin * flip_y, x * max_shift, sin * flip_x, cos * flip_y, y * max_shift], 1)
    grid = functional.affine_grid(matrices.view(-1, 2, 3), list(crops.shape), align_corners=False)
    # Bilinear sampling would make the training crops blurrier than those at inference.
    return functional.grid_sample(crops, grid, "bicubic", "reflection", align_corners=False)


def jitter_photometry(
    crops: torch.Tensor, contrast: float = 0.2, slope: float = 0.2, focus: float = 0.5, noise: float = 0.1
) -> torch.Tensor:
    """Vary the contrast, illumination gradient, sharpness and noise of each channel of each crop.

    Parameters
    ----------
    crops
        Shape (crops, channels, height, width).
    contrast
        Maximum relative change of contrast.
    slope, noise
        Maximum illumination gradient and noise, as fractions of the crop's standard deviation.
    focus
        Maximum weight of an unsharp mask, of either sign.
    """
    count, channels, height, width = crops.shape
    draws = torch.rand(5, count, channels, 1, 1, device=crops.device) * 2 - 1
    gain, gradient_x, gradient_y, sharpening, noise_level = draws
    mean = crops.mean((2, 3), keepdim=True)
    centred = crops - mean
    std = centred.square().mean((2, 3), keepdim=True).sqrt()
    blurred = functional.avg_pool2d(centred, 3, 1, 1, count_include_pad=False)
    x = torch.linspace(-1, 1, width, device=crops.device)
    y = torch.linspace(-1, 1, height, device=crops.device)
    additive = slope * (gradient_x * x + gradient_y * y[:, None]) + noise * noise_level * torch.randn_like(crops)
    return mean + (1 + contrast * gain) * (centred + focus * sharpening * (centred - blurred)) + std * additive


def jitter_gamma(crops: torch.Tensor, max_log_gamma: float = 0.6) -> torch.Tensor:
    """Apply a random gamma curve to each crop.

    Parameters
    ----------
    crops
        Shape (crops, channels, height, width).
    max_log_gamma
        Maximum magnitude of the exponent's natural logarithm.
    """
    intensity = crops.abs().mean((1, 2, 3), keepdim=True) + EPSILON
    gamma = torch.exp(max_log_gamma * (2 * torch.rand_like(intensity) - 1))
    return crops.sign() * intensity * (crops.abs() / intensity) ** gamma


def saturate_highlights(crops: torch.Tensor, probability: float = 0.4) -> torch.Tensor:
    """Clip the highlights of random crops, as overexposure does.

    Parameters
    ----------
    crops
        Shape (crops, channels, height, width).
    probability
        Probability that a crop is clipped.
    """
    intensity = crops.abs().mean((1, 2, 3), keepdim=True)
    ceiling = intensity * (MIN_SATURATION_LEVEL + SATURATION_LEVEL_RANGE * torch.rand_like(intensity) ** 2)
    return torch.where(torch.rand_like(intensity) < probability, torch.minimum(crops, ceiling), crops)


def occlude_border(crops: torch.Tensor, probability: float = 0.15) -> torch.Tensor:
    """Fill the right side of random crops with their mean, as an image border does.

    Parameters
    ----------
    crops
        Shape (crops, channels, height, width). A later `warp_affine` rotates the border to any side.
    probability
        Probability that a crop is occluded.
    """
    draw, edge = torch.rand(2, len(crops), 1, 1, 1, device=crops.device)
    is_outside = torch.linspace(-1, 1, crops.shape[3], device=crops.device) > MAX_BORDER_OFFSET * edge
    return torch.where((draw < probability) & is_outside, crops.mean((2, 3), keepdim=True), crops)
