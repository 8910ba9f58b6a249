"""The offset of a fluorescence channel (camera offset plus stray light), sampled in the oil between droplets."""

import numpy as np
from scipy.spatial import KDTree

from dropscope.core.types import FloatArray, IntArray, PixelArray
from dropscope.imaging.outlines import sample_outlines

CANDIDATE_COUNT = 1500
CANDIDATE_DISTANCE_RADII = (1.1, 1.7)
MIN_CLEARANCE_RADII = 0.15
"""Distance from the nearest rim. In a denser packing the clearest tenth of the candidates is kept instead."""
OUTLINE_NEIGHBOUR_COUNT = 8
"""A point in the end of a plug can be nearer to the centres of other droplets."""
ANCHOR_STRIDE = 8
"""The offset is estimated at every eighth sample point."""
NEIGHBOUR_COUNT = 50
PATCH_SIZE_PX = 3
DARK_TOLERANCE_SD = 4


class OffsetEstimator:
    """Sample points in the oil of one frame, shared by its channels.

    Parameters
    ----------
    discs
        x, y and radius of each droplet in pixels, shape (n, 3) with n > 0.
    relative_rays
        From `decode_relative_rays`, shape (n, rays).
    shape
        Height and width of the frame.
    """

    def __init__(self, discs: FloatArray, relative_rays: FloatArray, shape: tuple[int, ...]) -> None:
        height, width = shape
        rng = np.random.default_rng(0)
        indices = rng.integers(len(discs), size=CANDIDATE_COUNT)
        origins = discs[indices]
        distances = rng.uniform(*CANDIDATE_DISTANCE_RADII, CANDIDATE_COUNT) * origins[:, 2]
        displacements = distances * np.exp(2j * np.pi * rng.random(CANDIDATE_COUNT))
        displacements *= sample_outlines(relative_rays, indices, displacements.real.copy(), displacements.imag.copy())
        candidates = np.rint(origins[:, :2] + np.column_stack([displacements.real, displacements.imag]))
        candidates = candidates.clip(0, [width - 1, height - 1]).astype(int)

        clearance = _compute_clearance(candidates, discs, relative_rays)
        self._points = candidates[clearance >= min(MIN_CLEARANCE_RADII, float(np.quantile(clearance, 0.9)))]
        anchors = self._points[::ANCHOR_STRIDE]
        _, self._nearest_anchor = KDTree(anchors).query(discs[:, :2])
        _, self._anchor_neighbours = KDTree(self._points).query(anchors, NEIGHBOUR_COUNT)

    def estimate_offset(self, image: PixelArray) -> FloatArray:
        """Estimate the intensity of the oil near each droplet.

        Parameters
        ----------
        image
            One channel, shape (height, width).

        Returns
        -------
        FloatArray
            In camera counts, shape (n,).
        """
        height, width = image.shape
        row_offsets, column_offsets = np.indices((PATCH_SIZE_PX, PATCH_SIZE_PX)).reshape(2, -1) - PATCH_SIZE_PX // 2
        rows = (self._points[:, 1:] + row_offsets).clip(0, height - 1)
        columns = (self._points[:, :1] + column_offsets).clip(0, width - 1)
        patches = image[rows, columns].astype(np.float32)
        means = patches.mean(axis=1)
        is_padding = ~(patches != 0).any(axis=1) | np.isnan(patches).any(axis=1)
        if is_padding.mean() < 0.5:  # The zero or NaN margin of a stitched image must not count as oil.
            means[is_padding] = np.median(means[~is_padding])

        # Some points lie in an undetected droplet or its blur, so the median is taken over the darkest points only:
        # those within the noise of the third darkest.
        levels = np.sort(means[self._anchor_neighbours])
        standard_error = np.quantile(np.nan_to_num(patches.std(axis=1)), 0.3) / PATCH_SIZE_PX
        dark_count = np.count_nonzero(levels <= levels[:, 2:3] + DARK_TOLERANCE_SD * standard_error, axis=1)
        anchor_offsets = levels[np.arange(len(levels)), dark_count // 2]
        return anchor_offsets[self._nearest_anchor]


def _compute_clearance(points: IntArray, discs: FloatArray, relative_rays: FloatArray) -> FloatArray:
    """Compute each point's distance from the nearest rim, relative to that rim's distance from its centre."""
    neighbour_count = min(OUTLINE_NEIGHBOUR_COUNT, len(discs)) if relative_rays.shape[1] > 1 else 1
    distances, neighbours = KDTree(discs[:, :2], balanced_tree=False).query(points, np.arange(neighbour_count) + 1)
    dx, dy = ((points[:, axis, None] - discs[neighbours, axis]).ravel() for axis in range(2))
    scales = sample_outlines(relative_rays, neighbours.ravel(), dx, dy).reshape(neighbours.shape)
    distances[:, 1:][scales[:, 1:] == 1] = np.inf  # Among circles, the nearest centre decides.
    return (distances / (scales * discs[neighbours, 2])).min(axis=1) - 1
