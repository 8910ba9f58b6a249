"""The inputs of the adaptive linker's probability calibrators.

Iteration can converge to overconfident marginals, since neighbouring links confirm each other. A calibrator
(`link.calibration`) takes no part in the iteration. It rescales the final log odds according to whether a link was
confident early, and whether its surroundings are consistent with it. Frame pairs with informative appearance have their
own calibrator.
"""

from pathlib import Path

import numpy as np
from scipy.special import logit

from dropscope.core.types import FloatArray, IntArray
from dropscope.link.adaptive.appearance.likelihood_ratio import AppearanceLikelihoodRatio
from dropscope.link.adaptive.candidates import MATCH_FEATURE_NAMES, STATE_FEATURE_NAMES
from dropscope.link.adaptive.motion.state import STATIC_FEATURE_NAMES, MotionState, compute_log_length
from dropscope.link.adaptive.network.node_features import compute_log_frame_size, prefix_names
from dropscope.link.assignment import normalise_marginals
from dropscope.link.calibration import calibrate_probabilities
from dropscope.link.objects import Links
from dropscope.models.bundled import WEIGHTS_DIRECTORY

_LINK_FEATURE_NAMES = (*MATCH_FEATURE_NAMES, "log_local_flow_residual", "log_shift_residual")
_BELIEF_FEATURE_NAMES = (
    "confidence",
    "is_confident",
    "is_certain",
    "early_confidence",
    "was_confident_early",
    "linked_probability",
)
_POOLED_FEATURE_NAMES = (
    *_BELIEF_FEATURE_NAMES,
    *_LINK_FEATURE_NAMES,
    "fine_density_turnover",
    "coarse_density_turnover",
)
CALIBRATION_FEATURE_NAMES = (
    *_LINK_FEATURE_NAMES,
    "early_confidence",
    "log_swap_cost",
    "log_relative_swap_cost",
    "log_frame_size",
    "spans_gap",
    "has_appearance",
    "expected_appearance_evidence",
    *prefix_names("local", _POOLED_FEATURE_NAMES),
    *prefix_names("neighbourhood", _POOLED_FEATURE_NAMES),
    *prefix_names("region", _POOLED_FEATURE_NAMES),
    *prefix_names("frame", _POOLED_FEATURE_NAMES),
    *prefix_names("neighbourhood", STATIC_FEATURE_NAMES),
    *prefix_names("frame", STATIC_FEATURE_NAMES),
    *prefix_names("neighbourhood", STATE_FEATURE_NAMES),
)

_DENSITY_COLUMNS = [STATIC_FEATURE_NAMES.index(name) for name in ("fine_density", "coarse_density")]
_CHANGE_COLUMNS = [STATIC_FEATURE_NAMES.index(name) for name in ("fine_density_change", "coarse_density_change")]
_CONFIDENT_PROBABILITY = 0.9
_CERTAIN_PROBABILITY = 0.995
_EARLY_CONFIDENT_PROBABILITY = 0.95
_SWAP_NEIGHBOUR_COUNT = 3
_SWAP_COST_RANGE = (0.003, 30)


def get_calibrator_path(has_informative_appearance: bool) -> Path:
    """Return the file of a bundled calibrator.

    Parameters
    ----------
    has_informative_appearance
        Selects the calibrator for frame pairs in which appearance dominates motion.
    """
    return WEIGHTS_DIRECTORY / ("calibrator_appearance.npz" if has_informative_appearance else "calibrator.npz")


def calibrate_links(
    links: Links, features: FloatArray, feature_rows: IntArray, has_informative_appearance: bool
) -> FloatArray:
    """Compute calibrated probabilities that sum to at most 1 at every source and target.

    Parameters
    ----------
    links
        The candidates of one frame pair.
    features
        The result of `compute_calibration_features`.
    feature_rows
        The row of `features` for each link.
    has_informative_appearance
        Selects the calibrator.
    """
    path = get_calibrator_path(has_informative_appearance)
    probability = calibrate_probabilities(path, features, links.probability, feature_rows)
    return normalise_marginals(links.source, links.target, probability)


def compute_calibration_features(
    forward: MotionState,
    sources: IntArray,
    early_confidence: FloatArray,
    spans_gap: bool,
    appearance: AppearanceLikelihoodRatio | None,
) -> FloatArray:
    """Describe the best link of each source, and its surroundings at four scales.

    Parameters
    ----------
    forward
        The converged motion state of the sources' frame.
    sources
        Indices of the objects to describe, shape (n,).
    early_confidence
        Every source's confidence after the first round.
    spans_gap
        Whether the links skip frames.
    appearance
        The frame pair's appearance model, if any.

    Returns
    -------
    FloatArray
        Shape (n, len(CALIBRATION_FEATURE_NAMES)).
    """
    link_features = np.column_stack(
        [
            forward.match_features,
            compute_log_length(forward.displacement - forward.local_flow),
            compute_log_length(forward.displacement - forward.shift),
        ]
    )
    expected_evidence = 0 if appearance is None else np.arcsinh(appearance.expected_evidence)
    pair_features = [compute_log_frame_size(forward.frame), spans_gap, appearance is not None, expected_evidence]
    blocks = [
        link_features[sources],
        early_confidence[sources, None],
        _compute_swap_costs(forward, sources),
        np.array([pair_features]),
        *_compute_pooled_features(forward, sources, link_features, early_confidence),
        forward.get_neighbourhood_static_features(sources),
        forward.mean_static_features[None],
        forward.prepare_neighbourhood_states()(sources),
    ]
    return np.hstack([np.broadcast_to(block, (len(sources), block.shape[1])) for block in blocks], dtype=np.float32)


def _compute_pooled_features(
    forward: MotionState, sources: IntArray, link_features: FloatArray, early_confidence: FloatArray
) -> list[FloatArray]:
    """Compute the column blocks of `_POOLED_FEATURE_NAMES` for the local, neighbourhood, region and frame scales."""
    frame = forward.frame
    confidence = forward.confidence[:, None]
    beliefs = np.column_stack(
        [
            confidence,
            confidence > _CONFIDENT_PROBABILITY,
            confidence > _CERTAIN_PROBABILITY,
            early_confidence,
            early_confidence > _EARLY_CONFIDENT_PROBABILITY,
            forward.linked_probability,
        ]
    )
    density = forward.static_features.take(_DENSITY_COLUMNS, axis=1)
    density_change = forward.static_features.take(_CHANGE_COLUMNS, axis=1)
    groups = beliefs, link_features * confidence, density, density**2, density_change**2
    values = np.hstack(groups, dtype=np.float32)
    boundaries = np.cumsum([group.shape[1] for group in groups[:-1]])

    local_means = frame.build_local_average(sources) @ values
    neighbourhood_means = frame.average_over_neighbourhood(values)
    # A region is the neighbourhood average applied four times.
    smoothed = frame.average_over_neighbourhood(frame.average_over_neighbourhood(neighbourhood_means))
    region_means = frame.prepare_neighbourhood_average(smoothed)(sources)
    frame_means = values.mean(axis=0, keepdims=True)

    blocks = []
    for means in local_means, neighbourhood_means[sources], region_means, frame_means:
        mean_beliefs, weighted_links, mean_density, mean_square, mean_square_change = np.split(means, boundaries, 1)
        mean_confidence = mean_beliefs[:, :1]
        density_variance = (mean_square - mean_density**2).clip(0)
        # High turnover means that the density pattern was replaced, so that the objects cannot have stayed.
        turnover = np.log((mean_square_change + 0.003) / (density_variance + 0.001))
        blocks += [logit(0.01 + 0.98 * mean_beliefs.clip(0, 1)), weighted_links / (mean_confidence + 0.02), turnover]
    return blocks


def _compute_swap_costs(forward: MotionState, sources: IntArray) -> FloatArray:
    """Compute the least increase in squared displacement if a source swapped targets with a close neighbour.

    Loopy belief propagation is overconfident on such short cycles. The two columns are the log cost, and the log cost
    relative to the local residual variance.
    """
    frame = forward.frame
    target_xy = frame.xy + forward.displacement
    neighbours = frame.neighbours[sources, :_SWAP_NEIGHBOUR_COUNT]
    offset_before = frame.xy[neighbours] - frame.xy[sources, None]
    offset_after = target_xy[neighbours] - target_xy[sources, None]
    unlinked_penalty = 2 * (1 - forward.confidence[neighbours])
    cost = ((offset_before * offset_after).sum(axis=2) + unlinked_penalty).min(axis=1)
    squared_residual = ((forward.displacement - forward.local_flow) ** 2).sum(axis=1)
    residual_variance = frame.build_local_average(sources) @ squared_residual
    return np.log(np.column_stack([cost, cost / (residual_variance + 0.003)]).clip(*_SWAP_COST_RANGE))
