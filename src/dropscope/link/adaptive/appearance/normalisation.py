"""Normalisation of appearance features: across columns, and against frame-wide changes of illumination and focus."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dropscope.core.types import FloatArray
from dropscope.link.adaptive.appearance.sampling import compute_covariance, subsample_rows
from dropscope.link.objects import Objects

_MAX_FEATURE_COUNT = 96
_MIN_OBJECTS_FOR_FRAME_STATISTICS = 50
_MIN_RELATIVE_SD = 1e-7  # Below float32 resolution, a column is constant.
_MAX_SD_RATIO = 3  # Against the median column.
_RIDGE_FRACTION = 0.5  # Of the mean variance.


def normalise_features(objects: Objects) -> FloatArray:
    """Centre and scale the features, drop constant columns, and reduce too many to principal components.

    Parameters
    ----------
    objects
        The objects of one position.

    Returns
    -------
    FloatArray
        Shape (row_count, feature_count), possibly with no columns. Missing values become 0, and a row of zeros means
        that the object has no features.
    """
    sample = pd.DataFrame(subsample_rows(objects.features), dtype=float)
    mean = sample.mean().to_numpy()
    sd = sample.std().to_numpy()
    is_variable = sd > _MIN_RELATIVE_SD * np.abs(mean)
    if not is_variable.any() or np.diff(objects.starts).max() < 2:
        return np.zeros((len(objects.xy), 0), np.float32)
    mean = mean[is_variable]
    sd = sd[is_variable]
    # Relative magnitudes are often informative, so they are kept unless they suggest different units.
    scale = (sd / np.median(sd)).clip(1 / _MAX_SD_RATIO, _MAX_SD_RATIO) / sd

    features = np.zeros((len(objects.xy), len(sd)), np.float32)
    for rows in objects.frames:
        values = (objects.features[rows][:, is_variable] - mean) * scale
        is_known = np.isfinite(values)
        values[~is_known] = 0
        # Subtract the frame's mean, where enough objects determine it.
        known_count = is_known.sum(axis=0)
        divisor = np.where(known_count < _MIN_OBJECTS_FOR_FRAME_STATISTICS, np.inf, known_count)
        features[rows] = values - is_known * values.sum(axis=0) / divisor
    if features.shape[1] > _MAX_FEATURE_COUNT:
        _, eigenvectors = np.linalg.eigh(compute_covariance(subsample_rows(features)))
        features = features @ eigenvectors[:, -_MAX_FEATURE_COUNT:].astype(np.float32)
    _align_frame_covariances(features, objects.frames)
    return features


def _align_frame_covariances(features: FloatArray, frames: Sequence[slice]) -> None:
    """Map each frame's covariance, which blur shrinks, to the pooled one by Gaussian optimal transport, in place."""
    has_features = np.count_nonzero(features, axis=1) > 0
    if has_features.sum() < _MIN_OBJECTS_FOR_FRAME_STATISTICS:
        return
    pooled = compute_covariance(features[subsample_rows(np.flatnonzero(has_features))])
    ridge = np.eye(len(pooled)) * _RIDGE_FRACTION * np.trace(pooled) / len(pooled)
    for rows in frames:
        if has_features[rows].sum() >= _MIN_OBJECTS_FOR_FRAME_STATISTICS:
            root = _compute_matrix_root(compute_covariance(subsample_rows(features[rows][has_features[rows]])) + ridge)
            inverse_root = np.linalg.inv(root)
            transport_map = inverse_root @ _compute_matrix_root(root @ (pooled + ridge) @ root) @ inverse_root
            features[rows] = features[rows] @ transport_map


def _compute_matrix_root(covariance: FloatArray) -> FloatArray:
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return eigenvectors * np.sqrt(eigenvalues) @ eigenvectors.T
