"""The likelihood ratio of appearance for one frame pair, calibrated on the data.

The similarity score of `model` rests on distributional assumptions, so it is used only to rank. A score is converted to
a *surprisal*: -log of the fraction of random pairs that score at least as high. For random pairs the surprisal is
exponentially distributed. For true links it is a mixture that is fitted to the current links, and the ratio of the two
densities is the evidence. Distinctive, intermediate and generic objects (such as empty droplets) are calibrated
separately, and so are objects that the image border truncates.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.link.adaptive.appearance.mixture import fit_mixture_weights
from dropscope.link.adaptive.appearance.model import Embeddings
from dropscope.link.adaptive.appearance.permutation import estimate_identifiable_fraction
from dropscope.link.objects import CONFIDENT_PROBABILITY, Links

# A source's group follows from the fraction of a sample of targets that are similar to it.
_GROUP_BOUNDARIES = (0.1, 0.35)
_GROUP_SAMPLE_SIZE = 64
_SIMILAR_SCORE_NATS = 2
_BORDER_GROUP = len(_GROUP_BOUNDARIES) + 1
_GROUP_COUNT = _BORDER_GROUP + 1

_MAX_RANDOM_PAIRS = 12_000
_KNOT_COUNT = 13
_SLOPE_KNOT_COUNT = 5  # The highest knots, which give the slope for extrapolation.
_SLOPE_GAIN = 1.15
_MAX_SLOPE = 2
_DEFAULT_SLOPE = 0.5
_MIN_TARGETS_FOR_SLOPE = 30

_SURPRISAL_GRID, _GRID_STEP = np.linspace(0, 24, 97, retstep=True)  # Nats.
# A component is the density ratio of a Gumbel distribution at one location. The first is flat: no information.
_COMPONENT_LOCATIONS = _SURPRISAL_GRID[::4]
_COMPONENTS = np.exp(
    _COMPONENT_LOCATIONS[:, None] - np.exp(_COMPONENT_LOCATIONS[:, None] - _SURPRISAL_GRID).clip(max=80)
)
_COMPONENTS[0] = 1
_COMPONENT_PSEUDOCOUNTS = np.where(_COMPONENT_LOCATIONS == 0, 1.2, 0.2)


class _SurprisalCurve(NamedTuple):
    """Knots of the piecewise linear map from score to surprisal."""

    score: FloatArray
    surprisal: FloatArray


class AppearanceLikelihoodRatio:
    """The evidence of appearance between two frames. Indices count within each frame.

    Parameters
    ----------
    before, after
        Embeddings of the sources and of the targets.
    source_at_border, target_at_border
        Masks of the objects that the image border truncates.
    links
        The frame pair's current candidates, which may be none.

    Attributes
    ----------
    source_factors, target_factors
        The result of `Embeddings.factorise_scores`.
    expected_evidence
        The mean log likelihood ratio of a true link, in nats.
    """

    def __init__(
        self,
        before: Embeddings,
        after: Embeddings,
        source_at_border: BoolArray,
        target_at_border: BoolArray,
        links: Links,
    ) -> None:
        self.before = before
        self.after = after
        self._source_at_border = source_at_border
        self._target_at_border = target_at_border
        self._source_has_features = np.count_nonzero(before.values, axis=1) > 0
        self._target_has_features = np.count_nonzero(after.values, axis=1) > 0

        self.source_factors, self.target_factors = before.factorise_scores(after)
        sample_scores = self.source_factors @ self.target_factors[:: 1 + len(after) // _GROUP_SAMPLE_SIZE].T
        similar_count = (sample_scores > _SIMILAR_SCORE_NATS).sum(axis=1) - 1  # One may be the true target.
        self._source_group = np.digitize(similar_count / sample_scores.shape[1], _GROUP_BOUNDARIES)
        self._curves = {group: self._fit_surprisal_curve(group) for group in np.unique(self._source_group)}
        self._log_ratio = self._fit_log_ratio(links)

        true_link_density = softmax(self._log_ratio - _SURPRISAL_GRID, axis=1)
        evidence_by_group = (true_link_density * self._log_ratio).sum(axis=1)
        self.expected_evidence = float(np.mean(evidence_by_group[self._source_group] * self._source_has_features))

    def __call__(self, source: IntArray, target: IntArray) -> FloatArray:
        """Compute the log likelihood ratios of links from `source` to `target`; 0 where features are missing."""
        grid_index, fraction = np.divmod(self._compute_surprisal(source, target) / _GRID_STEP, 1)
        grid_index = grid_index.astype(int)
        group = self._get_group(source, target)
        lower = self._log_ratio[group, grid_index]
        upper = self._log_ratio[group, grid_index + 1]
        return (lower * (1 - fraction) + upper * fraction) * self._has_features(source, target)

    def _has_features(self, source: IntArray, target: IntArray) -> BoolArray:
        return self._source_has_features[source] & self._target_has_features[target]

    def _get_group(self, source: IntArray, target: IntArray) -> IntArray:
        at_border = self._source_at_border[source] | self._target_at_border[target]
        return np.where(at_border, _BORDER_GROUP, self._source_group[source])

    def _compute_surprisal(self, source: IntArray, target: IntArray) -> FloatArray:
        scores = self.before.score_pairs(self.after, source, target)
        source_group = self._source_group[source]
        surprisal = np.empty_like(scores)
        for group, curve in self._curves.items():
            in_group = source_group == group
            surprisal[in_group] = np.interp(scores[in_group], curve.score, curve.surprisal)
        return surprisal

    def _fit_surprisal_curve(self, group: int) -> _SurprisalCurve:
        """Fit the curve to quantiles of random pairs' scores. The upper tail contains true links, so extrapolate it."""
        rng = np.random.default_rng(0)
        members = np.flatnonzero(self._source_group == group)
        target_count = len(self.after)
        pair_count = min(_MAX_RANDOM_PAIRS, 4 * len(members) * target_count)
        source = rng.choice(members, pair_count)
        target = rng.integers(target_count, size=pair_count)
        scores = np.sort(self.before.score_pairs(self.after, source, target))

        # The tail holds four times the fraction of true links, and at least 20 pairs of a full sample.
        tail_fraction = np.clip(4 / target_count, 20 / _MAX_RANDOM_PAIRS, 0.75)
        surprisal = np.linspace(0, -np.log(tail_fraction), _KNOT_COUNT)
        quantiles = scores[((1 - np.exp(-surprisal)) * pair_count).astype(int)]
        knots = quantiles + 1e-4 * np.arange(_KNOT_COUNT)  # Strictly increasing.

        slope = _DEFAULT_SLOPE
        if target_count > _MIN_TARGETS_FOR_SLOPE:
            rise = surprisal[-1] - surprisal[-_SLOPE_KNOT_COUNT]
            slope = min(_SLOPE_GAIN * rise / (knots[-1] - knots[-_SLOPE_KNOT_COUNT]), _MAX_SLOPE)
        max_surprisal = _SURPRISAL_GRID[-1] - 1e-3
        max_score = knots[-1] + (max_surprisal - surprisal[-1]) / slope
        return _SurprisalCurve(np.append(knots, max_score), np.append(surprisal, max_surprisal))

    def _fit_log_ratio(self, links: Links) -> FloatArray:
        """Fit the log likelihood ratio on `_SURPRISAL_GRID`, one row per group."""
        links = links[self._has_features(links.source, links.target)]
        grid_size = len(_SURPRISAL_GRID)
        grid_index = np.rint(self._compute_surprisal(links.source, links.target) / _GRID_STEP).astype(int)
        bins = self._get_group(links.source, links.target) * grid_size + grid_index
        counts, confident_counts = (
            np.bincount(bins, weights, _GROUP_COUNT * grid_size).reshape(_GROUP_COUNT, grid_size)
            for weights in (links.probability, links.probability > CONFIDENT_PROBABILITY)
        )

        # Weak components have a surprisal that some target of the frame reaches by chance.
        is_weak = np.log(len(self.after)) > _COMPONENT_LOCATIONS
        pseudocounts = _COMPONENT_PSEUDOCOUNTS.copy()
        if not len(links):  # Appearance that identifies objects on its own may overrule position from the start.
            pseudocounts[is_weak] *= 1.01 - estimate_identifiable_fraction(self.before.values, self.after.values)

        # Correct the selection bias: links are partly found by appearance, so those still missing are imputed with weak
        # components. Once there are many confident links, the missing ones are also assumed to match no better.
        source_count = self._source_has_features.sum()
        weak_weights = is_weak / max(is_weak.sum(), 1)
        confident_weights = fit_mixture_weights(_COMPONENTS, confident_counts, pseudocounts)
        capped_weights = np.diff(np.maximum(confident_weights.cumsum(axis=1), weak_weights.cumsum()), prepend=0)
        confident_count = confident_counts.sum()
        shrunk_count = confident_count + 0.03 * source_count + 30
        imputed_counts = weak_weights + (capped_weights - weak_weights) * confident_count / shrunk_count
        missing_per_link = np.clip(source_count / max(counts.sum(), 1) - 1, 0, 1)
        imputed_counts *= counts.sum(axis=1, keepdims=True) * missing_per_link

        weights = fit_mixture_weights(_COMPONENTS, counts, pseudocounts + imputed_counts)
        return np.log(weights @ _COMPONENTS).astype(np.float32)
