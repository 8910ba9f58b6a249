"""Augmentation that removes every cue to depth other than defocus."""

import torch

NOISE_BANK_SIZE = 1024
BLUR_INVERSE_SD = 12  # per half-width of a crop
MAX_LOG_OPACITY = 0.9
MAX_ILLUMINATION_GRADIENT = 0.1
MAX_OFFSET = 0.01  # fraction of the crop's peak
MAX_NOISE_SD = 0.13  # fraction of the crop's peak


def flip_randomly(crops: torch.Tensor) -> torch.Tensor:
    """Flip each crop along each image axis with probability 0.5.

    Parameters
    ----------
    crops
        Shape (crops, 1, size, size).
    """
    for axis in (2, 3):
        crops = torch.where(torch.rand_like(crops[:, :, :1, :1]) < 0.5, crops.flip(axis), crops)
    return crops


class DepthAugmentation:
    """Random orientation, opacity, illumination gradient, offset and noise. The network itself divides out gain.

    Parameters
    ----------
    size
        Side of a crop in pixels.
    device
        The device that holds the crops.
    """

    def __init__(self, size: int, device: torch.device) -> None:
        self._ramp = torch.linspace(-1, 1, size, device=device)
        squared_distance = ((self._ramp - self._ramp[:, None]) * BLUR_INVERSE_SD) ** 2
        blur = torch.exp(-squared_distance.clamp(max=40) / 2)  # the clamp avoids slow denormal numbers
        self._blur = blur / blur.sum(1).max()
        self._noise_bank = torch.randn(NOISE_BANK_SIZE, 1, size, size, device=device)  # drawing per batch is slow

    def __call__(self, crops: torch.Tensor) -> torch.Tensor:
        """Augment a batch of shape (crops, 1, size, size)."""
        crops = flip_randomly(crops)
        crops = crops.mT if torch.rand(()) < 0.5 else crops
        draws = torch.rand(5, len(crops), 1, 1, 1, device=crops.device) * 2 - 1
        opacity, gradient_x, gradient_y, offset, noise_level = draws
        crops = crops + torch.expm1(MAX_LOG_OPACITY * opacity) * (self._blur @ crops @ self._blur)
        crops = crops * (1 + MAX_ILLUMINATION_GRADIENT * (gradient_x * self._ramp + gradient_y * self._ramp[:, None]))
        noise = self._noise_bank[torch.randint(NOISE_BANK_SIZE, (len(crops),))]
        peak = crops.abs().amax((1, 2, 3), keepdim=True)
        return crops + peak * (MAX_OFFSET * offset + MAX_NOISE_SD * noise_level.abs() ** 2 * noise)
