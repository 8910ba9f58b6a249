"""The edge scorer's inputs per candidate: how well its objects match, and how well its displacement fits the flows."""

import numpy as np

from dropscope.core.parallel import compile_kernel
from dropscope.core.types import FloatArray, IntArray
from dropscope.link.adaptive.candidates import MATCH_FEATURE_NAMES, Candidates, compress_evidence
from dropscope.link.adaptive.motion.state import MIN_SQUARED_LENGTH, MotionState, compute_log_length
from dropscope.link.adaptive.network.node_features import prefix_names

_FLOW_FEATURE_NAMES = (
    "log_local_flow_residual",
    "log_neighbourhood_flow_residual",
    "log_density_flow_residual",
    "local_flow_cosine",
    "neighbourhood_flow_cosine",
    "density_flow_cosine",
    "mean_direction_cosine",
    "local_flow_residual_frequency",
    "shift_residual_frequency",
)
EDGE_FEATURE_NAMES = (
    *MATCH_FEATURE_NAMES,
    "evidence",
    "log_shift_residual",
    *prefix_names("forward", _FLOW_FEATURE_NAMES),
    *prefix_names("backward", _FLOW_FEATURE_NAMES),
    "previous_log_odds",
)

_FREE_SPACE_WEIGHTS = np.array([0.4, 0.4, 0.2], np.float32)  # For FREE_SPACE_FEATURE_NAMES.
_FLOW_COUNT = 3  # Local, neighbourhood and density flow, in this order.
_DENSITY_FLOW_INDEX = 2
_RESIDUAL_BIN_COUNT = 24
_HISTOGRAM_KERNEL = (0.25, 0.5, 0.25)
_HISTOGRAM_PSEUDOCOUNT = 0.3


class EdgeFeatureExtractor:
    """Computes the edge features of one frame pair. It is valid until the motion states change.

    Parameters
    ----------
    forward, backward
        The motion states of the sources and of the targets.
    """

    def __init__(self, forward: MotionState, backward: MotionState) -> None:
        self._before = forward.frame
        self._after = backward.frame
        self._shift = forward.shift
        self._forward_flows = _FlowFeatureExtractor(forward)
        self._backward_flows = _FlowFeatureExtractor(backward)

    def compute_features(self, candidates: Candidates, span: slice) -> FloatArray:
        """Compute the columns of `EDGE_FEATURE_NAMES`.

        Parameters
        ----------
        candidates
            The frame pair's candidates.
        span
            The candidates to describe, one for each row of the result.
        """
        source = candidates.source[span]
        target = candidates.target[span]
        evidence = candidates.evidence[span]
        probability = candidates.probability[span]
        displacement = self._after.xy.take(target, axis=0) - self._before.xy.take(source, axis=0)
        free_space_product = self._before.free_space.take(source, axis=0) * self._after.free_space.take(target, axis=0)
        features = [
            compress_evidence(evidence),
            *self._before.compare_constellations(self._after, source, target),
            free_space_product @ _FREE_SPACE_WEIGHTS,
            evidence / 5,
            compute_log_length(displacement - self._shift),
            *self._forward_flows.compute_features(source, displacement),
            *self._backward_flows.compute_features(target, -displacement),
            np.log((probability + 1e-3) / (1.001 - probability)) / 4,
        ]
        return np.vstack(features).T


class _FlowFeatureExtractor:
    """Compares displacements with the flows of one motion state."""

    def __init__(self, motion: MotionState) -> None:
        self._motion = motion
        log_flow_residual = compute_log_length(motion.displacement - motion.local_flow)
        shift_residual = motion.displacement - motion.shift
        log_shift_residual = compute_log_length(shift_residual)
        self._flow_residual_frequency = _compute_log_frequencies(log_flow_residual, motion.confidence)
        self._shift_residual_frequency = _compute_log_frequencies(log_shift_residual, motion.confidence)
        # The mean unit vector of the confident links that move, shrunk towards zero if they are few.
        distance = np.exp(log_shift_residual)
        weight = motion.confidence**2 / (distance + 0.3)
        self._mean_direction = weight @ shift_residual / (weight @ distance + 10)

    def compute_features(self, indices: IntArray, displacement: FloatArray) -> list[FloatArray]:
        """Compute one array for each of `_FLOW_FEATURE_NAMES`, for displacements of the objects `indices`."""
        motion = self._motion
        flows = motion.local_flow, motion.neighbourhood_flow, motion.density_flow
        squared_residuals = np.empty((_FLOW_COUNT + 1, len(indices)), np.float32)
        cosines = np.empty_like(squared_residuals)
        _compare_with_flows(
            indices, displacement, motion.shift, flows, self._mean_direction, squared_residuals, cosines
        )
        local_residual, neighbourhood_residual, density_residual, shift_residual = np.log(squared_residuals) / 2
        return [
            local_residual,
            neighbourhood_residual,
            density_residual,
            *cosines,
            self._flow_residual_frequency[_bin_log_residuals(local_residual)],
            self._shift_residual_frequency[_bin_log_residuals(shift_residual)],
        ]


@compile_kernel
def _compare_with_flows(
    indices: IntArray,
    displacement: FloatArray,
    shift: FloatArray,
    flows: tuple[FloatArray, FloatArray, FloatArray],
    mean_direction: FloatArray,
    squared_residuals: FloatArray,
    cosines: FloatArray,
) -> None:
    """Write one row per flow to `squared_residuals` and `cosines`, with the bulk shift subtracted from all vectors.

    The last rows hold the squared residual of the bulk shift alone, and the cosine with `mean_direction`.
    """
    for edge, index in enumerate(indices):
        dx = displacement[edge, 0] - shift[0]
        dy = displacement[edge, 1] - shift[1]
        squared_length = dx * dx + dy * dy
        inverse_length = 1 / np.sqrt(squared_length + np.float32(0.01))
        for flow_index in range(_FLOW_COUNT):
            includes_shift = flow_index < _DENSITY_FLOW_INDEX
            flow_x = flows[flow_index][index, 0] - shift[0] * includes_shift
            flow_y = flows[flow_index][index, 1] - shift[1] * includes_shift
            squared_residuals[flow_index, edge] = (dx - flow_x) ** 2 + (dy - flow_y) ** 2 + MIN_SQUARED_LENGTH
            projection = (dx * flow_x + dy * flow_y) * inverse_length
            cosines[flow_index, edge] = projection / np.sqrt(flow_x * flow_x + flow_y * flow_y + np.float32(0.005))
        squared_residuals[_FLOW_COUNT, edge] = squared_length + MIN_SQUARED_LENGTH
        cosines[_FLOW_COUNT, edge] = (dx * mean_direction[0] + dy * mean_direction[1]) * inverse_length


def _bin_log_residuals(log_residuals: FloatArray) -> IntArray:
    """Assign bins of width 0.5, starting at a log residual of -5.5."""
    return (2 * log_residuals + 11).astype(np.int32).clip(0, _RESIDUAL_BIN_COUNT - 1)


def _compute_log_frequencies(log_residuals: FloatArray, weights: FloatArray) -> FloatArray:
    """Compute a smoothed log histogram of the current links' residuals, which shows how heavy their tail is."""
    counts = np.bincount(_bin_log_residuals(log_residuals), weights, _RESIDUAL_BIN_COUNT)
    smoothed = np.convolve(counts, _HISTOGRAM_KERNEL, "same") + _HISTOGRAM_PSEUDOCOUNT
    return (np.log(smoothed / smoothed.sum()) / 2 + 1.5).astype(np.float32)
