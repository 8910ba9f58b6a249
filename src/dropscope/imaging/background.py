"""Static background estimation and subtraction for movies of moving objects.

The background starts as the per-pixel temporal median. An object that rests for most of the movie remains in that
median as a ghost, which is replaced from a frame that the object has left. The final background is the per-pixel mean
over the frames in which no object covers the pixel. Every frame is first divided by its relative illumination, which
removes lamp flicker.
"""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from dropscope.core.statistics import compute_robust_sd
from dropscope.core.types import BoolArray, FloatArray, IntArray, PixelArray
from dropscope.imaging.crops import to_kernel_array

BLUR_SIGMA = 0.8
"""Standard deviation, in pixels, of the Gaussian that smooths a difference image."""
MIN_ILLUMINATION = 0.25
"""Lower bound of the illumination ratio. In a frame at this bound the lamp was off."""
GHOST_EDGE_RATIO = 0.5
"""A changed region is a ghost if a frame has less than this fraction of the background's edge energy there."""
THRESHOLD_FRAME_COUNT = 5
THRESHOLD_NOISE_SDS = 4
THRESHOLD_PEAK_FRACTION = 0.08
MEDIAN_STRIP_ROWS = 8
ILLUMINATION_GRID = (48, 48)
MIN_LIT_FRACTION = 0.2
FALLBACK_WEIGHT = 1e-3
NOISE_SAMPLE_COUNT = 4096


def estimate_static_background(frames: Sequence[FloatArray]) -> tuple[FloatArray, list[IntArray]]:
    """Estimate the background from frames that are spread over a movie.

    Parameters
    ----------
    frames
        Float32 images, each of shape (height, width).

    Returns
    -------
    background : FloatArray
        Shape (height, width).
    background_masks : list of IntArray
        One uint8 mask per frame, which is 1 where no object covers the background.
    """
    background = compute_pixel_median(frames)
    stride = max(len(frames) // THRESHOLD_FRAME_COUNT, 1)
    threshold = estimate_change_threshold([subtract_background(frame, background) for frame in frames[::stride]])
    for frame in frames:
        _remove_ghosts(background, frame / np.float32(compute_illumination_ratio(frame, background)), threshold)
    masks = [1 - _dilate_mask(np.abs(subtract_background(frame, background)) > threshold) for frame in frames]
    return compute_background_mean(frames, masks, background, background.shape), masks


def compute_pixel_median(frames: Sequence[PixelArray]) -> PixelArray:
    """Compute each pixel's median over the frames, in strips that fit the processor's cache.

    Parameters
    ----------
    frames
        Images, each of shape (height, width). Of an even number, the upper median is taken.
    """
    medians = []
    for top in range(0, len(frames[0]), MEDIAN_STRIP_ROWS):
        strip = np.stack([frame[top : top + MEDIAN_STRIP_ROWS] for frame in frames], axis=-1)
        medians.append(np.sort(strip)[..., len(frames) // 2].copy())
    return np.concatenate(medians)


def compute_background_mean(
    frames: Iterable[PixelArray], background_masks: Sequence[IntArray], fallback: FloatArray, shape: tuple[int, ...]
) -> FloatArray:
    """Compute each pixel's mean over the frames in which it shows the background.

    Parameters
    ----------
    frames
        Images of shape `shape`.
    background_masks
        One uint8 mask per frame, which is 1 on the background. It may have a lower resolution than the frame.
    fallback
        Preliminary background, possibly at a lower resolution, for the pixels that are always covered.
    shape
        (height, width) of the frames and of the result.
    """
    count = np.full(shape, FALLBACK_WEIGHT, np.float32)
    total = upsample_image(fallback, shape) * count
    for frame, mask in zip(frames, background_masks, strict=True):
        illumination = compute_illumination_ratio(frame, fallback)
        weight = upsample_image(mask, shape, cv2.INTER_NEAREST)
        cv2.accumulate(np.multiply(frame, 1 / illumination, dtype=np.float32), total, weight)
        cv2.accumulate(weight, count)
    return total / count


def subtract_background(frame: FloatArray, background: FloatArray) -> PixelArray:
    """Subtract the background from a flicker-corrected frame, and smooth the difference.

    Parameters
    ----------
    frame, background
        Float32 images of shape (height, width).
    """
    difference = cv2.addWeighted(frame, 1 / compute_illumination_ratio(frame, background), background, -1, 0)
    return cv2.GaussianBlur(difference, (5, 5), BLUR_SIGMA)


def compute_illumination_ratio(frame: PixelArray, background: PixelArray) -> float:
    """Compute the median ratio of a frame to its background, over the brighter pixels.

    Parameters
    ----------
    frame, background
        Images of the same field, which may differ in resolution.

    Returns
    -------
    float
        From `MIN_ILLUMINATION` to its reciprocal. It is 1 if the background is mostly dark or has negative values.
    """
    frame_sample = cv2.resize(frame, ILLUMINATION_GRID, interpolation=cv2.INTER_NEAREST_EXACT)
    background_sample = cv2.resize(background, ILLUMINATION_GRID, interpolation=cv2.INTER_NEAREST_EXACT)
    is_lit = background_sample >= max(background_sample.mean(), 1e-20)
    if is_lit.mean() < MIN_LIT_FRACTION or background_sample.min() < 0:
        return 1.0
    ratios = np.sort(frame_sample[is_lit] / background_sample[is_lit])
    return min(max(float(ratios[len(ratios) // 2]), MIN_ILLUMINATION), 1 / MIN_ILLUMINATION)


def estimate_change_threshold(differences: Sequence[FloatArray]) -> float:
    """Estimate a threshold above the noise, and above the compression artefacts of an almost noiseless movie.

    Parameters
    ----------
    differences
        Background-subtracted frames, each of shape (height, width).
    """
    noise_sd = np.median([estimate_noise_sd(image) for image in differences])
    peak = np.median([np.abs(image).max() for image in differences])
    return float(max(THRESHOLD_NOISE_SDS * noise_sd, THRESHOLD_PEAK_FRACTION * peak))


def estimate_noise_sd(image: PixelArray) -> float:
    """Estimate the noise as the robust standard deviation of a grid of pixels.

    Parameters
    ----------
    image
        Shape (..., height, width). Most pixels must show a flat background.
    """
    # An odd stride does not stay in phase with compression blocks or a Bayer pattern.
    stride = max(1, int(np.sqrt(image.size / NOISE_SAMPLE_COUNT))) | 1
    return compute_robust_sd(image[..., ::stride, ::stride].astype(np.float32))


def downsample_image(image: PixelArray, binning: int) -> FloatArray:
    """Average square blocks of pixels into a float32 image.

    Parameters
    ----------
    image
        Shape (height, width). Incomplete blocks at the right and the bottom are dropped.
    binning
        Side of a block in pixels, a power of two.
    """
    image = to_kernel_array(image)
    for _ in range(binning.bit_length() - 1):
        height, width = (size // 2 for size in image.shape)
        image = cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)
    return image.astype(np.float32)


def upsample_image(image: PixelArray, shape: tuple[int, ...], interpolation: int = cv2.INTER_LINEAR) -> PixelArray:
    """Resize an image, or return it as it is if it already has the shape.

    Parameters
    ----------
    image
        Two-dimensional image.
    shape
        (height, width) of the result.
    interpolation
        OpenCV interpolation flag.
    """
    return image if image.shape == shape else cv2.resize(image, shape[::-1], interpolation=interpolation)


def _dilate_mask(mask: BoolArray) -> PixelArray:
    return cv2.dilate(mask.view(np.uint8), np.ones((5, 5), np.uint8))


def _remove_ghosts(background: FloatArray, frame: FloatArray, threshold: float) -> None:
    """Copy from `frame` into `background` each changed region in which the background has the edges of an object."""
    difference = subtract_background(frame, background)
    frame_edges = _compute_edge_energy(frame).ravel()
    background_edges = _compute_edge_energy(background).ravel()
    is_brighter = difference > threshold
    is_darker = difference < -threshold
    # Each polarity is labelled separately, since a cell that has only just moved still touches its ghost.
    for mask, opposite_mask in ((is_brighter, is_darker), (is_darker, is_brighter)):
        changed: PixelArray = _dilate_mask(mask) & ~_dilate_mask(opposite_mask) | mask
        pixel_indices = np.flatnonzero(changed.view(bool))
        labels = cv2.connectedComponents(changed)[1].ravel()[pixel_indices].astype(np.intp)
        frame_energy = np.bincount(labels, frame_edges[pixel_indices])
        background_energy = np.bincount(labels, background_edges[pixel_indices])
        is_ghost = (frame_energy < GHOST_EDGE_RATIO * background_energy) & (background_energy > 0)
        ghost_indices = pixel_indices[is_ghost[labels]]
        background.ravel()[ghost_indices] = frame.ravel()[ghost_indices]


def _compute_edge_energy(image: FloatArray) -> FloatArray:
    """Compute the squared gradient magnitude, minus its median, which is due to noise."""
    energy: PixelArray = cv2.Sobel(image, -1, 1, 0) ** 2 + cv2.Sobel(image, -1, 0, 1) ** 2
    return energy - np.median(energy[::7, ::7])
