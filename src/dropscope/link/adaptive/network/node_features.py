"""The edge scorer's inputs per object: the links and the point pattern around it, at three scales."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dropscope.core.types import FloatArray, IntArray
from dropscope.link.adaptive.candidates import MATCH_FEATURE_NAMES, STATE_FEATURE_NAMES
from dropscope.link.adaptive.frame import Frame
from dropscope.link.adaptive.motion.state import STATIC_FEATURE_NAMES, MotionState, compute_log_length

_LARGE_FRAME_SIZE = 1000  # The networks do not distinguish larger frames.


def prefix_names(prefix: str, names: Iterable[str]) -> tuple[str, ...]:
    """Qualify feature names, as in "local.confidence".

    Parameters
    ----------
    prefix
        The scale over which the features are averaged, or the direction in which they are measured.
    names
        The unqualified names.
    """
    return tuple(f"{prefix}.{name}" for name in names)


class SolverFeatures(NamedTuple):
    """The state of the solver, which is the same for every object of a frame pair."""

    has_informative_appearance: bool
    spans_gap: bool
    iteration_progress: float


_BELIEF_FEATURE_NAMES = ("confidence", "confidence_fourth_power", "linked_probability")
_LINK_FEATURE_NAMES = (
    *_BELIEF_FEATURE_NAMES,
    "log_local_flow_residual",
    "log_neighbourhood_flow_residual",
    "log_shift_residual",
    "log_density_flow_residual",
    *MATCH_FEATURE_NAMES,
)
NODE_FEATURE_NAMES = (
    *prefix_names("local", _LINK_FEATURE_NAMES),
    *prefix_names("neighbourhood", _LINK_FEATURE_NAMES),
    *prefix_names("frame", _LINK_FEATURE_NAMES),
    *prefix_names("frame", STATIC_FEATURE_NAMES),
    "log_frame_size",
    "log_contact_distance",
    *prefix_names("local", STATIC_FEATURE_NAMES),
    *prefix_names("neighbourhood", STATIC_FEATURE_NAMES),
    *STATIC_FEATURE_NAMES,
    *prefix_names("neighbourhood", STATE_FEATURE_NAMES),
    "predicted_border_distance",
    "relative_predicted_border_distance",
    "log_local_flow",
    *SolverFeatures._fields,
)


def compute_log_frame_size(frame: Frame) -> float:
    """Compute the feature `log_frame_size`, which is 0 for large frames and negative for small ones.

    Parameters
    ----------
    frame
        The frame whose objects are counted.
    """
    return np.log(min(len(frame), _LARGE_FRAME_SIZE) / _LARGE_FRAME_SIZE)


class NodeFeatureExtractor:
    """Computes the node features of one frame. It is valid until the motion state changes.

    Parameters
    ----------
    motion
        The frame's motion state.
    solver_features
        The state of the solver.
    """

    def __init__(self, motion: MotionState, solver_features: SolverFeatures) -> None:
        self._motion = motion
        frame = motion.frame
        confidence = motion.confidence[:, None]
        predictions = motion.local_flow, motion.neighbourhood_flow, motion.shift, motion.shift + motion.density_flow
        log_residuals = [compute_log_length(motion.displacement - prediction) for prediction in predictions]
        weighted_features = np.column_stack([*log_residuals, motion.match_features]) * confidence
        self._link_features = np.column_stack([confidence, confidence**4, motion.linked_probability, weighted_features])
        self._get_neighbourhood_links = frame.prepare_neighbourhood_average(self._link_features)
        self._get_neighbourhood_states = motion.prepare_neighbourhood_states()

        frame_average = np.full((1, len(frame)), 1 / len(frame), np.float32)
        (frame_links,) = _normalise_link_means(frame_average @ self._link_features)
        geometry = [0.5 * compute_log_frame_size(frame), 3 * np.log(frame.contact_distance)]
        self._frame_features = np.concatenate([frame_links, motion.mean_static_features, geometry], dtype=np.float32)
        self._solver_features = np.array(solver_features, np.float32)

    def compute_features(self, indices: IntArray) -> FloatArray:
        """Compute the columns of `NODE_FEATURE_NAMES`.

        Parameters
        ----------
        indices
            The objects to describe, one for each row of the result.
        """
        motion = self._motion
        local_average = motion.frame.build_local_average(indices)
        flow = motion.local_flow.take(indices, axis=0)
        predicted_xy = motion.frame.xy.take(indices, axis=0) + flow
        # Negative where the flow carries the object out of the other frame's bounding box.
        x_margin, y_margin = np.minimum(predicted_xy - motion.other.tree.mins, motion.other.tree.maxes - predicted_xy).T
        border_distance = np.minimum(x_margin, y_margin)
        blocks = [
            _normalise_link_means(local_average @ self._link_features),
            _normalise_link_means(self._get_neighbourhood_links(indices)),
            np.tile(self._frame_features, (len(indices), 1)),
            local_average @ motion.static_features,
            motion.get_neighbourhood_static_features(indices),
            motion.static_features.take(indices, axis=0),
            self._get_neighbourhood_states(indices),
            np.tanh(2 * border_distance)[:, None],
            np.tanh(border_distance / 3 / motion.residual_scale[indices])[:, None],
            compute_log_length(flow - motion.shift)[:, None],
            np.tile(self._solver_features, (len(indices), 1)),
        ]
        return np.hstack(blocks, dtype=np.float32)


def _normalise_link_means(means: FloatArray) -> FloatArray:
    """Convert spatial means of `_LINK_FEATURE_NAMES`: beliefs to logits, the rest to confidence-weighted means."""
    beliefs, weighted_features = np.split(means, [len(_BELIEF_FEATURE_NAMES)], axis=1)
    mean_confidence = beliefs[:, :1]
    beliefs = beliefs.clip(0, 1)
    return np.hstack([np.log((beliefs + 0.02) / (1.02 - beliefs)) / 2, weighted_features / (mean_confidence + 0.02)])
