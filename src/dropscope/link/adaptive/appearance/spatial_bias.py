"""Removal of the feature components that depend on position, such as uneven illumination.

They would make any object at the same position in the next frame look similar, and so give false evidence for zero
motion. They are found as maximum autocorrelation factors: the directions in which neighbours are most correlated.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from dropscope.core.types import FloatArray
from dropscope.link.adaptive.appearance.sampling import SAMPLE_SIZE
from dropscope.link.adaptive.frame import Frame

_MIN_AUTOCORRELATION = 0.1  # Above the sampling error.
_MAX_AUTOCORRELATION = 0.55  # A factor above this is removed entirely.
_EFFECTIVE_NEIGHBOUR_COUNT = 8  # The effective sample size of the local average.


class _SpatialFactors(NamedTuple):
    autocorrelation: FloatArray  # Shape (factor_count,).
    projection: FloatArray  # From features to factors.
    reconstruction: FloatArray  # From factors to features.


def remove_spatial_bias(features: FloatArray, frames: Sequence[Frame]) -> FloatArray:
    """Subtract the part of each object's features that its neighbours predict.

    Parameters
    ----------
    features
        Normalised features, shape (row_count, feature_count).
    frames
        All frames of the position.

    Returns
    -------
    FloatArray
        Of the same shape, or with no columns if the features depend mostly on position in every direction.
    """
    if not features.size:
        return features
    autocorrelation, projection, reconstruction = _find_spatial_factors(features, frames)
    if not len(autocorrelation):
        return features
    is_removed = autocorrelation > _MAX_AUTOCORRELATION
    if is_removed.sum() == features.shape[1]:
        return features[:, :0]
    factors = features @ projection
    local_mean = np.concatenate([frame.build_local_average() @ factors[frame.rows] for frame in frames])
    local_mean_variance = autocorrelation + (1 - autocorrelation) / _EFFECTIVE_NEIGHBOUR_COUNT
    bias = np.where(is_removed, factors, local_mean * autocorrelation / local_mean_variance)
    has_features = features.any(axis=1, keepdims=True)
    return features - (bias * has_features @ reconstruction).astype(np.float32)


def _find_spatial_factors(features: FloatArray, frames: Sequence[Frame]) -> _SpatialFactors:
    """Find the factors with significant autocorrelation, by a generalised eigenvalue problem."""
    sample = slice(None, None, 1 + len(features) // SAMPLE_SIZE)
    values = np.concatenate([features[frame.rows][sample] for frame in frames], dtype=float)
    local_mean = np.concatenate([frame.build_local_average(sample) @ features[frame.rows] for frame in frames])
    scatter = values.T @ values
    scatter += np.eye(len(scatter)) * (1e-6 * scatter.diagonal().mean() + 1e-12)
    cross_scatter = values.T @ local_mean
    autocorrelation, axes = eigh((cross_scatter + cross_scatter.T) / 2, scatter)
    # Stationary objects repeat the same sample in every frame, so only one frame counts as independent.
    independent_count = min(max(map(len, frames)), SAMPLE_SIZE)
    is_significant = autocorrelation > _MIN_AUTOCORRELATION + np.sqrt(len(scatter) / independent_count)
    projection = axes[:, is_significant]
    return _SpatialFactors(autocorrelation[is_significant], projection, projection.T @ scatter)
