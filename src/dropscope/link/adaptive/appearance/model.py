"""Probabilistic linear discriminant analysis (PLDA) of appearance, fitted to the movie's confident links.

An object's features are a persistent signal plus heavy-tailed noise. Differences along links estimate the noise
covariance, and the discriminant axes whiten it. A Kalman filter along each track then reduces the noise further.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dropscope.core.parallel import compile_kernel
from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.link.adaptive.appearance.sampling import compute_covariance, subsample_rows
from dropscope.link.objects import MIN_FIT_PROBABILITY, Links

_MAX_AXIS_COUNT = 32
_DEGREES_OF_FREEDOM = 12.0  # Of the Student-t distribution.
_MIN_LINK_COUNT = 20  # For any estimate from links.
_DEFAULT_NOISE_FRACTION = 0.1  # Of the typical feature variance, when there are too few links.
_CORRELATION_WEIGHTS = (None, 0.0, 0.5, 0.85, 0.98)  # See `_estimate_noise_covariance`.

# Variances are in units of the typical noise variance.
_SIGNAL_VARIANCE_RANGE = (0.02, 3000)
_NOISE_VARIANCE_RANGE = (0.2, 20)
_NOISE_PRIOR_AXIS_COUNT = 3  # Shrinks an object's noise variance towards 1.
_DEFAULT_DRIFT_VARIANCE = 0.5
_DRIFT_VARIANCE_RANGE = (0.02, 1.9)


@dataclass(frozen=True)
class Embeddings:
    """Objects' coordinates on the discriminant axes, along which the typical noise variance is 1."""

    values: FloatArray
    """Shape (object_count, axis_count)."""
    noise_variance: FloatArray
    """Of each object, shape (object_count,)."""
    signal_variance: FloatArray
    """Of the persistent signal along each axis, shape (axis_count,)."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | IntArray) -> Embeddings:
        return Embeddings(self.values[rows], self.noise_variance[rows], self.signal_variance)

    def score_pairs(self, later: Embeddings, source: IntArray, target: IntArray) -> FloatArray:
        """Compute the model's log likelihood ratio of one object observed twice against two objects.

        Parameters
        ----------
        later
            The targets' embeddings.
        source, target
            Indices into `self` and `later`, shape (pair_count,).
        """
        distances = np.empty((3, len(source)), np.float32)
        log_determinant_ratio = np.empty(len(source), np.float32)
        _compute_mahalanobis_terms(
            source,
            target,
            self.values,
            self.noise_variance,
            later.values,
            later.noise_variance,
            self.signal_variance,
            distances,
            log_determinant_ratio,
        )
        joint_term, source_term, target_term = np.log1p(distances / np.float32(_DEGREES_OF_FREEDOM))
        axis_count = len(self.signal_variance)
        independent_cost = (_DEGREES_OF_FREEDOM + axis_count) / 2 * (source_term + target_term)
        joint_cost = (_DEGREES_OF_FREEDOM / 2 + axis_count) * joint_term
        return independent_cost - joint_cost - log_determinant_ratio / 2

    def factorise_scores(self, later: Embeddings) -> tuple[FloatArray, FloatArray]:
        """Factorise a Gaussian approximation of `score_pairs`, so that all pairs cost one matrix product.

        Parameters
        ----------
        later
            The targets' embeddings.

        Returns
        -------
        source_factors, target_factors : FloatArray
            The scores are `source_factors @ target_factors.T`. The last column of `target_factors` is a bias.
        """
        source_values = self.values / np.sqrt(self.signal_variance + self.noise_variance[:, None])
        target_values = later.values / np.sqrt(self.signal_variance + later.noise_variance[:, None])
        # The mean of the two noise variances, inflated by 40% for the heavy tails.
        noise_variance = (self.noise_variance.mean() + later.noise_variance.mean()) * 0.7
        correlation = self.signal_variance / (self.signal_variance + noise_variance)
        cross_weight = correlation / (1 - correlation**2)
        source_bias, target_bias = (
            -(values**2) @ (correlation * cross_weight / 2) - np.log1p(-(correlation**2)).sum() / 4
            for values in (source_values, target_values)
        )
        return (
            np.column_stack([source_values * cross_weight, source_bias, np.ones_like(source_bias)]),
            np.column_stack([target_values, np.ones_like(target_bias), target_bias]),
        )


class TrackAverages(NamedTuple):
    """Embeddings averaged along tracks. A source's `past` and a target's `future` share no observation."""

    past: Embeddings
    future: Embeddings


def select_training_links(links: Links, features: FloatArray, at_border: BoolArray) -> Links:
    """Select the probable links between objects that have features and that the image border does not truncate.

    Parameters
    ----------
    links
        Candidate links, by row.
    features, at_border
        The normalised features and the border flag of each row.
    """
    is_usable = features.any(axis=1) & ~at_border
    return links[(links.probability > MIN_FIT_PROBABILITY) & is_usable[links.source] & is_usable[links.target]]


def fit_embeddings(features: FloatArray, links: Links) -> Embeddings:
    """Fit the model and embed every object.

    Parameters
    ----------
    features
        Normalised features, shape (row_count, feature_count).
    links
        Links that are taken as true. With too few, the noise is assumed to be isotropic.
    """
    total_covariance = compute_covariance(subsample_rows(features))
    source_features = features[subsample_rows(links.source)]
    target_features = features[subsample_rows(links.target)]
    if len(source_features) < _MIN_LINK_COUNT:
        isotropic = np.eye(len(total_covariance)) * _DEFAULT_NOISE_FRACTION
        noise_covariance = isotropic * (total_covariance**2).sum() / np.trace(total_covariance)
    else:
        weight = _select_correlation_weight(source_features, target_features, total_covariance)
        noise_covariance = _estimate_noise_covariance(source_features - target_features, total_covariance, weight)
    axes, signal_variance = _compute_discriminant_axes(total_covariance, noise_covariance)
    values = features @ axes
    return Embeddings(
        values=np.ascontiguousarray(values[:, :_MAX_AXIS_COUNT]),
        noise_variance=_estimate_object_noise(values, signal_variance, links),
        signal_variance=signal_variance[:_MAX_AXIS_COUNT],
    )


def _select_correlation_weight(
    source_features: FloatArray, target_features: FloatArray, total_covariance: FloatArray
) -> float | None:
    """Select the noise model by validation: fit on every other link, and maximise the mean score of the rest."""
    training_differences = source_features[::2] - target_features[::2]
    indices = np.arange(len(source_features) // 2)
    unit_noise = np.ones(len(indices), np.float32)

    def compute_held_out_score(correlation_weight: float | None) -> float:
        noise_covariance = _estimate_noise_covariance(training_differences, total_covariance, correlation_weight)
        axes, signal_variance = _compute_discriminant_axes(total_covariance, noise_covariance)
        before = Embeddings(source_features[1::2] @ axes, unit_noise, signal_variance)
        after = Embeddings(target_features[1::2] @ axes, unit_noise, signal_variance)
        return float(before.score_pairs(after, indices, indices).mean())

    return max(_CORRELATION_WEIGHTS, key=compute_held_out_score)


def _estimate_noise_covariance(
    differences: FloatArray, total_covariance: FloatArray, correlation_weight: float | None
) -> FloatArray:
    """Estimate the noise covariance from feature differences along links, with outliers winsorised.

    `correlation_weight` interpolates from a diagonal matrix (0) to a full one (1). None gives an isotropic one.
    """
    squared_norm = (differences**2 / np.diag(total_covariance).astype(np.float32)).sum(axis=1) + 1e-9
    winsorised = differences * np.sqrt(np.minimum(1, 2 * np.median(squared_norm) / squared_norm))[:, None]
    covariance = compute_covariance(winsorised) / 2
    variances = np.diag(covariance) + 1e-4 * np.diag(total_covariance)
    if correlation_weight is None:
        return np.eye(len(total_covariance)) * variances.mean()
    return correlation_weight * covariance + (1 - correlation_weight) * np.diag(variances)


def _compute_discriminant_axes(
    total_covariance: FloatArray, noise_covariance: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the discriminant axes as columns, best first, and the signal variance along each."""
    whitening = np.linalg.inv(np.linalg.cholesky(noise_covariance)).T
    total_variance, rotation = np.linalg.eigh(whitening.T @ total_covariance @ whitening)
    axes = whitening @ rotation[:, ::-1]
    signal_variance = (total_variance[::-1] - 1).clip(*_SIGNAL_VARIANCE_RANGE)
    return axes.astype(np.float32), signal_variance.astype(np.float32)


def _estimate_object_noise(values: FloatArray, signal_variance: FloatArray, links: Links) -> FloatArray:
    """Estimate each object's noise variance from its energy along the axes that carry little signal.

    The estimate is tempered by how well it predicts the differences along `links`.
    """
    if len(links) < _MIN_LINK_COUNT:
        return np.ones(len(values), np.float32)
    axis_weights = 1 / (1 + signal_variance) ** 2
    excess_energy = (values**2 - signal_variance) @ axis_weights
    estimate = (excess_energy + _NOISE_PRIOR_AXIS_COUNT) / (axis_weights.sum() + _NOISE_PRIOR_AXIS_COUNT)
    estimate = estimate.clip(*_NOISE_VARIANCE_RANGE)
    source = subsample_rows(links.source)
    target = subsample_rows(links.target)
    log_observed = np.log((values[source] - values[target]) ** 2 @ (1 - axis_weights) + 1e-6)
    log_predicted = np.log(estimate[source] + estimate[target])
    slope = np.cov(log_observed, log_predicted)[0, 1] / (log_predicted.var() + 1e-3)
    return estimate ** np.float32(np.clip(slope, 0, 1))


def average_along_tracks(embeddings: Embeddings, links: Links, frame_starts: IntArray) -> TrackAverages:
    """Kalman-filter the embeddings forwards and backwards along tracks, with a random walk for the signal.

    Parameters
    ----------
    embeddings
        Of all rows of the position.
    links
        One-to-one links. Their probabilities scale the Kalman gain.
    frame_starts
        The first row of each frame, followed by the row count.
    """
    drift_variance = _estimate_drift_variance(embeddings.values, links)

    def run_filter(previous_rows: IntArray, current_rows: IntArray, is_reversed: bool) -> Embeddings:
        values = embeddings.values.copy()
        variance = embeddings.noise_variance * (1 - drift_variance / 2)  # The fitted noise includes half the drift.
        order = np.argsort(current_rows)
        boundaries = np.searchsorted(current_rows[order], frame_starts)
        links_by_frame = [order[start:stop] for start, stop in pairwise(boundaries)]
        for indices in reversed(links_by_frame) if is_reversed else links_by_frame:
            previous = previous_rows[indices]
            current = current_rows[indices]
            innovation_variance = variance[current] + variance[previous] + drift_variance
            gain = links.probability[indices] * variance[current] / innovation_variance
            values[current] += gain[:, None].astype(np.float32) * (values[previous] - values[current])
            variance[current] *= 1 - gain
        return Embeddings(values, variance + drift_variance / 2, embeddings.signal_variance)

    return TrackAverages(
        past=run_filter(links.source, links.target, is_reversed=False),
        future=run_filter(links.target, links.source, is_reversed=True),
    )


def _estimate_drift_variance(values: FloatArray, links: Links) -> np.float32:
    """Estimate the random walk's variance per frame, from the squared differences at lags of one and two frames."""
    _, incoming, outgoing = np.intersect1d(links.target, links.source, assume_unique=True, return_indices=True)
    if len(incoming) < _MIN_LINK_COUNT:
        return np.float32(_DEFAULT_DRIFT_VARIANCE)
    first = values[subsample_rows(links.source[incoming])]
    second = values[subsample_rows(links.target[incoming])]
    third = values[subsample_rows(links.target[outgoing])]
    lag_one = np.median(((first - second) ** 2).sum(axis=1)) + 1e-9
    lag_two = np.median(((first - third) ** 2).sum(axis=1)) + 1e-9
    return np.float32(np.clip(2 * (lag_two / lag_one - 1), *_DRIFT_VARIANCE_RANGE))


@compile_kernel
def _compute_mahalanobis_terms(
    source: IntArray,
    target: IntArray,
    source_values: FloatArray,
    source_noise_variance: FloatArray,
    target_values: FloatArray,
    target_noise_variance: FloatArray,
    signal_variance: FloatArray,
    distances: FloatArray,
    log_determinant_ratio: FloatArray,
) -> None:
    """Write each pair's squared distances (joint, source alone, target alone) and its log determinant ratio."""
    for pair in range(len(source)):
        source_index = source[pair]
        target_index = target[pair]
        source_noise = source_noise_variance[source_index]
        target_noise = target_noise_variance[target_index]
        joint_distance = source_distance = target_distance = np.float32(0)
        determinant_ratio = 1.0
        for axis in range(len(signal_variance)):
            x = source_values[source_index, axis]
            y = target_values[target_index, axis]
            signal = signal_variance[axis]
            joint_determinant = signal * (source_noise + target_noise) + source_noise * target_noise
            independent_precision = np.float32(1) / ((signal + source_noise) * (signal + target_noise))
            joint_distance += (signal * (x - y) ** 2 + target_noise * x * x + source_noise * y * y) / joint_determinant
            source_distance += x * x * (signal + target_noise) * independent_precision
            target_distance += y * y * (signal + source_noise) * independent_precision
            determinant_ratio *= joint_determinant * independent_precision
        distances[0, pair] = joint_distance
        distances[1, pair] = source_distance
        distances[2, pair] = target_distance
        log_determinant_ratio[pair] = np.log(determinant_ratio + 1e-300)
