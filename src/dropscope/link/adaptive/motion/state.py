"""Each object's best link towards the other frame, and the flow that the links around it imply.

An object's own link never enters its flow estimate, so that a wrong link cannot directly confirm itself.
"""

import numpy as np

from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.link.adaptive.candidates import EVIDENCE_COLUMN, MATCH_FEATURE_NAMES, STATE_SCALE, STATE_SIZE, Candidates
from dropscope.link.adaptive.frame import FREE_SPACE_FEATURE_NAMES, PACKING_FEATURE_NAMES, AverageLookup, Frame
from dropscope.link.adaptive.motion.density_flow import DENSITY_FEATURE_NAMES, DensityFlow
from dropscope.link.adaptive.motion.local_flow import fit_local_flow

STATIC_FEATURE_NAMES = (
    *PACKING_FEATURE_NAMES,
    "log_nearest_distance",
    "nearest_proximity",
    *(f"nearest_{name}_agreement" for name in FREE_SPACE_FEATURE_NAMES[1:]),
    *DENSITY_FEATURE_NAMES,
    "log_density_flow",
)
"""Features of an object that need no links. "Nearest" is the other frame's nearest object under the bulk shift."""

MIN_SQUARED_LENGTH = np.float32(0.005**2)
"""Added to squared lengths before a logarithm, in square spacings."""
MIN_RESIDUAL_SCALE = 0.1
"""Added to `MotionState.residual_scale`, in spacings."""

_INITIAL_RESIDUAL_SCALE = 3  # Spacings.
_FLOW_PRIOR_WEIGHT = 0.002  # Shrinks the neighbourhood flow towards the bulk shift.
_RESIDUAL_PRIOR_WEIGHT = 0.05  # Shrinks the mean log residual towards 1.
_MIN_LOG_SWITCH_DISTANCE = -3  # A displacement that changes by more (0.05 spacings) leads to a different object.
_CONTRADICTING_EVIDENCE = -0.2  # Compressed evidence: -0.4 nats.
_IDENTIFYING_EVIDENCE = 1.2  # Compressed evidence: 3 nats.
_IDENTIFIED_CONFIDENCE = 0.998


def compute_log_length(vectors: FloatArray) -> FloatArray:
    """Compute the natural logarithm of each vector's length, with a soft floor.

    Parameters
    ----------
    vectors
        In spacings, shape (n, 2).
    """
    return 0.5 * np.log(vectors[:, 0] ** 2 + vectors[:, 1] ** 2 + MIN_SQUARED_LENGTH)


class MotionState:
    """The motion of one frame's objects towards another frame. A frame pair has a forward and a backward state.

    Parameters
    ----------
    frame, other
        The frame of the objects, and the frame that they are linked to.
    shift
        Bulk shift from `frame` to `other`, in spacings, shape (2,).
    density
        The density flow at the objects of `frame`.

    Attributes
    ----------
    displacement, confidence, match_features, state
        For each object, the displacement, probability, match features and recurrent state of its best candidate.
    linked_probability
        The summed probability of each object's candidates.
    local_flow, neighbourhood_flow
        The displacement that the nearest neighbours and the neighbourhood predict, including `shift`.
    density_flow
        The displacement that the change in density predicts, excluding `shift`.
    residual_scale
        The typical distance between displacement and local flow in each object's neighbourhood.
    nearest
        Index of the nearest object in `other` under `shift`.
    static_features
        Shape (object_count, len(STATIC_FEATURE_NAMES)).
    """

    def __init__(self, frame: Frame, other: Frame, shift: FloatArray, density: DensityFlow) -> None:
        self.frame = frame
        self.other = other
        self.shift = shift
        object_count = len(frame)

        self.displacement = np.tile(shift, (object_count, 1))
        self.confidence = np.zeros(object_count, np.float32)
        self.linked_probability = np.zeros(object_count, np.float32)
        self.match_features = np.zeros((object_count, len(MATCH_FEATURE_NAMES)), np.float32)
        self.state = np.zeros((object_count, STATE_SIZE), np.int8)

        self.local_flow = self.displacement.copy()
        self.neighbourhood_flow = self.displacement.copy()
        self.density_flow = density.flow
        self.residual_scale = np.full(object_count, _INITIAL_RESIDUAL_SCALE, np.float32)

        nearest_distance, self.nearest = other.tree.query(frame.xy + shift)
        self.static_features = np.column_stack(
            [
                frame.packing,
                np.log(nearest_distance.clip(0.005, 5)) + 1,
                2 * np.exp(-nearest_distance / 0.1),
                frame.free_space[:, 1:] * other.free_space[self.nearest, 1:],
                density.features,
                compute_log_length(density.flow) + 1.5,
            ]
        ).astype(np.float32)
        self.get_neighbourhood_static_features = frame.prepare_neighbourhood_average(self.static_features)
        self.mean_static_features = self.static_features.mean(axis=0)

    def update_beliefs(self, own_index: IntArray, other_index: IntArray, candidates: Candidates) -> FloatArray:
        """Adopt each object's most probable candidate.

        Parameters
        ----------
        own_index, other_index
            Each candidate's object in `frame` and in `other`.
        candidates
            The candidates, with current probabilities.

        Returns
        -------
        FloatArray
            The change in each object's squared confidence, which discounts improbable links. An object that switched
            candidates counts the larger of the two in full.
        """
        confidence = np.zeros_like(self.confidence)
        np.maximum.at(confidence, own_index, candidates.probability)
        best = np.flatnonzero(candidates.probability == confidence[own_index])
        indices = own_index[best]
        displacement = self.other.xy.take(other_index[best], axis=0) - self.frame.xy.take(indices, axis=0)

        change = np.abs(confidence**2 - self.confidence**2)
        log_distance = compute_log_length(displacement - self.displacement.take(indices, axis=0))
        switched = indices[log_distance > _MIN_LOG_SWITCH_DISTANCE]
        change[switched] = np.maximum(confidence, self.confidence)[switched] ** 2

        self.confidence = confidence
        self.displacement[indices] = displacement
        self.match_features[indices] = candidates.match_features.take(best, axis=0)
        self.state[indices] = candidates.state.take(best, axis=0)
        self.linked_probability = np.bincount(own_index, candidates.probability, len(confidence)).astype(np.float32)
        return change

    def prepare_neighbourhood_states(self) -> AverageLookup:
        """Prepare the neighbourhood means of the recurrent states, weighted by `linked_probability`."""
        return self.frame.prepare_neighbourhood_average(self.state * (self.linked_probability[:, None] / STATE_SCALE))

    def find_contradicted(self) -> BoolArray:
        """Mask the objects whose best candidate has negative evidence."""
        return self.match_features[:, EVIDENCE_COLUMN] < _CONTRADICTING_EVIDENCE

    def find_uncertain(self, min_confidence: float) -> BoolArray:
        """Mask the objects whose best candidate is improbable or has negative evidence.

        Parameters
        ----------
        min_confidence
            The probability below which a candidate is uncertain.
        """
        return (self.confidence < min_confidence) | self.find_contradicted()

    def find_identified(self) -> BoolArray:
        """Mask the objects whose link has such high probability and evidence that no flow would change it."""
        has_strong_evidence = self.match_features[:, EVIDENCE_COLUMN] > _IDENTIFYING_EVIDENCE
        return (self.confidence > _IDENTIFIED_CONFIDENCE) & has_strong_evidence

    def fit_flow(self, indices: IntArray) -> None:
        """Refit `neighbourhood_flow` and `residual_scale` everywhere, and `local_flow` at some objects.

        Parameters
        ----------
        indices
            The objects at which to refit `local_flow`.
        """
        frame = self.frame
        confidence = self.confidence
        # One step of a robust mean: links far from the previous estimate get less weight.
        deviation = np.exp(compute_log_length(self.displacement - self.neighbourhood_flow))
        weight = confidence**2 / (1 + deviation / self.residual_scale / 2)
        weighted_motion = weight[:, None] * (self.displacement - self.shift)
        weighted_log_residual = confidence * compute_log_length(self.displacement - self.local_flow)
        terms = np.column_stack([weight, weighted_motion, confidence, weighted_log_residual])
        mean_weight, mean_x, mean_y, mean_confidence, mean_log_residual = frame.average_over_neighbourhood(terms).T

        mean_motion = np.column_stack([mean_x, mean_y])
        self.neighbourhood_flow = self.shift + mean_motion / (mean_weight[:, None] + _FLOW_PRIOR_WEIGHT)
        log_scale = (mean_log_residual + _RESIDUAL_PRIOR_WEIGHT) / (mean_confidence + _RESIDUAL_PRIOR_WEIGHT)
        self.residual_scale = np.exp(log_scale) + MIN_RESIDUAL_SCALE
        fit_local_flow(
            indices,
            frame.neighbours,
            frame.neighbour_offsets,
            frame.neighbour_weights,
            self.displacement,
            confidence,
            self.neighbourhood_flow,
            self.local_flow,
        )
