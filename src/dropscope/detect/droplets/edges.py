"""Measurements of the image along outlines.

The network sees locally normalised contrast, so only these can tell a droplet from a much fainter shape.
"""

import numpy as np
from scipy import ndimage

from dropscope.core.types import BoolArray, FloatArray, RecordArray
from dropscope.detect.droplets.rays import RIM_INDEX, sample_rays
from dropscope.detect.droplets.scoring import COARSE_STEP
from dropscope.imaging.outlines import compute_directions, get_discs
from dropscope.imaging.pyramid import Pyramid

RAY_STRIDE = 2
SAMPLE_POSITIONS = np.linspace(0.7, 1.25, 12)
"""Along each ray, relative to its length."""
WEAK_RAY_QUANTILE = 0.15
BUBBLE_RAY_COUNT = 4
BUBBLE_BAND = slice(RIM_INDEX - 3, RIM_INDEX)
MAX_BUBBLE_TRANSMITTANCE = 0.45
"""Total internal reflection darkens a wide band inside an air bubble's rim to this fraction of a droplet's."""


def sample_edges(
    pyramid: Pyramid, outlines: RecordArray, positions: FloatArray = SAMPLE_POSITIONS, ray_stride: int = RAY_STRIDE
) -> FloatArray:
    """Sample the image across each outline, shape (n, rays, len(positions)). Beyond the border it is NaN.

    Parameters
    ----------
    pyramid
        The image.
    outlines
        `CIRCLE_DTYPE` records, shape (n,).
    positions
        Where to sample each ray, relative to its length.
    ray_stride
        Every so many rays are sampled.
    """
    rays = outlines["radius"][:, None] * (1 + outlines["deviation"][:, ::ray_stride])
    offsets = compute_directions(rays.shape[1]).T[:, None, :, None] * (rays[..., None] * positions)
    points = get_discs(outlines).T[:2, :, None, None] + offsets
    levels = pyramid.select_level(1.5 * outlines["radius"] * np.diff(positions).mean())
    samples = np.empty(points.shape[1:], np.float32)
    for level in np.unique(levels):
        coordinates = (points[::-1, levels == level] + 0.5) / 2.0**level - 0.5
        samples[levels == level] = ndimage.map_coordinates(
            pyramid.levels[level], coordinates, np.float32, 1, cval=np.nan
        )
    return samples


def measure_edge_contrast(samples: FloatArray) -> FloatArray:
    """Measure the contrast of each outline's weakest arc, which is low for a gap between droplets. Shape (n,).

    Parameters
    ----------
    samples
        From `sample_edges`. Rays that leave the image do not count.
    """
    ramps = np.linspace(samples[..., 0], samples[..., -1], samples.shape[2], axis=2)  # Uneven illumination is no edge.
    contrast = np.sort(np.ptp(samples - ramps, axis=2), axis=1)  # NaN sorts last.
    indices = (WEAK_RAY_QUANTILE * np.isfinite(contrast).sum(axis=1)).astype(int)
    return np.nan_to_num(contrast[np.arange(len(contrast)), indices])


def is_fluorescent(samples: FloatArray) -> bool:
    """Test whether the typical edge is a step down from a bright interior. Such droplets differ widely in contrast.

    Parameters
    ----------
    samples
        From `sample_edges`, for at least one outline.
    """
    profile = np.nan_to_num(samples - samples[..., :1]).mean(axis=(0, 1))
    return bool(-profile[-1] > 0.6 * np.ptp(profile) and profile.max() < 0.15 * np.ptp(profile))


def find_bubbles(pyramid: Pyramid, outlines: RecordArray) -> BoolArray:
    """Find the air bubbles: those with a wide band that is much darker than the oil and than the typical band.

    Parameters
    ----------
    pyramid
        The image.
    outlines
        `CIRCLE_DTYPE` records, shape (n,). Bubbles are assumed to be the minority.
    """
    samples, _ = sample_rays(pyramid, outlines, COARSE_STEP * outlines["radius"], BUBBLE_RAY_COUNT)
    profiles = samples.mean(axis=2)
    band = profiles[:, BUBBLE_BAND].mean(axis=1)
    oil = profiles[:, RIM_INDEX + 1 :].max(axis=1)
    transmittance = np.divide(band, oil, out=np.ones_like(band), where=(oil > 0) & (band >= 0))
    typical_transmittance = min(np.median(transmittance), 1) if len(outlines) else 1
    return (transmittance < MAX_BUBBLE_TRANSMITTANCE * typical_transmittance) & (profiles[:, 0] > 1.2 * band)
