"""The test that tells round cells on a dish from droplets. One object cannot show the difference, but a sample can."""

import numpy as np

from dropscope.core.types import FloatArray, RecordArray
from dropscope.detect.droplets.edges import is_fluorescent, sample_edges
from dropscope.detect.droplets.scoring import score_circles
from dropscope.imaging.crops import crop
from dropscope.imaging.outlines import compute_directions, get_discs
from dropscope.imaging.pyramid import Pyramid

MIN_COUNT = 4
MIN_RADIUS_PX = 6.0
"""In smaller objects, granules cannot be told from the rim."""
MIN_LOG_RADIUS_SD = 0.085
MAX_SCORE = 0.94
MAX_AGREEMENT = 0.75
MAX_ANISOTROPY = 0.15
MIN_TEXTURE = 0.07
"""The interior's standard deviation about a smooth fit, over the rim's contrast."""
MIN_TEXTURE_RATIO = 3.0
"""Of the interiors to the smoother parts of their surroundings."""
TEXTURE_QUANTILE = 0.2
INTERIOR_HALF_WIDTH_RADII = 0.45
INTERIOR_SAMPLE_COUNT = 5


def are_cells(pyramid: Pyramid, sample: RecordArray) -> bool:
    """Test whether objects vary in size, have uneven rims, and are nearly all granular inside.

    Droplets with cultures are granular too, but surface tension keeps their rims smooth. Beadlines are parallel.
    Fluorescent objects are never taken for cells, since fluorescent bacteria outline a droplet just as unevenly.

    Parameters
    ----------
    pyramid
        The image.
    sample
        The network's outlines of typical size, as `CIRCLE_DTYPE` records.
    """
    if len(sample) < MIN_COUNT or np.log(sample["radius"]).std() < MIN_LOG_RADIUS_SD:
        return False
    edges = sample_edges(pyramid, sample)
    if np.median(sample["radius"]) < MIN_RADIUS_PX or is_fluorescent(edges):
        return False
    circles = score_circles(pyramid, score_circles(pyramid, sample, ()), ())
    if np.median(sample["score"]) > MAX_SCORE or np.median(circles["agreement"]) > MAX_AGREEMENT:
        return False
    interiors = _sample_interiors(pyramid, get_discs(sample))
    textures = interiors.std(axis=(1, 2))
    contrasts = np.nan_to_num(np.ptp(edges, axis=2), nan=np.inf)
    relative_texture = np.quantile(textures / (np.median(contrasts, axis=1) + 1e-30), TEXTURE_QUANTILE)
    # Noise is as granular as cytoplasm, but it is also between the objects.
    offsets = 2 * np.median(sample["radius"]) * np.column_stack([compute_directions(4), np.zeros(4)])
    surroundings = _sample_interiors(pyramid, (get_discs(sample)[:, None] + offsets).reshape(-1, 3)).std(axis=(1, 2))
    exceeds_noise = np.median(textures) > MIN_TEXTURE_RATIO * np.quantile(surroundings, TEXTURE_QUANTILE)
    return bool(relative_texture > MIN_TEXTURE and exceeds_noise and _measure_anisotropy(interiors) < MAX_ANISOTROPY)


def _measure_anisotropy(interiors: FloatArray) -> float:
    """Measure the coherence of the summed structure tensor: 0 for granules, and 1 for parallel lines."""
    dy, dx = np.gradient(interiors / (interiors.std(axis=(1, 2), keepdims=True) + 1e-30), axis=(1, 2))
    return float(np.hypot((dx * dx - dy * dy).sum(), 2 * (dx * dy).sum()) / ((dx * dx + dy * dy).sum() + 1e-30))


def _sample_interiors(pyramid: Pyramid, discs: FloatArray) -> FloatArray:
    """Crop the middle of each disc (x, y, radius), and subtract a smooth fit. Shape (n, samples, samples)."""
    x, y, radii = discs.T
    interiors = crop(pyramid.levels[0], x, y, INTERIOR_HALF_WIDTH_RADII * radii, INTERIOR_SAMPLE_COUNT)
    values = interiors.reshape(len(discs), -1)
    rows, columns = np.indices((INTERIOR_SAMPLE_COUNT,) * 2).reshape(2, -1)
    shading = np.column_stack([np.ones(len(rows)), columns, rows, columns**2, rows**2, columns * rows])
    return (values - values @ shading @ np.linalg.pinv(shading)).reshape(interiors.shape)
