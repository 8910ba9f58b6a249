"""Frame-by-frame data association.

Each active track is paired with the detections nearest to its predicted position. Belief propagation turns the
motion model's odds into marginal probabilities, and a greedy matching selects the links.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dropscope.core.types import BoolArray, ComplexArray, FloatArray, IntArray, RecordArray
from dropscope.link.assignment import compute_marginals
from dropscope.link.sequential.motion import MIN_STEP_STD, TRACK_DTYPE, MotionModel
from dropscope.link.sequential.neighbours import find_nearest_neighbour, find_nearest_neighbours
from dropscope.tracks.matching import match_greedily

MAX_GAP_FRAMES = 8
WARM_UP_FRAMES = 12
WARM_UP_PASSES = 2
CANDIDATE_COUNT = 6
MIN_MATCH_PROBABILITY = 0.15
MIN_TRAINING_PROBABILITY = 0.5
VELOCITY_WINDOW_FRAMES = 3
VARIANCE_LEARNING_RATE = 0.25
MAX_SWAP_LOG_ODDS = 30


class Observations(NamedTuple):
    """The n detections of one frame."""

    frame: int
    points: ComplexArray
    """Shape (n,)."""
    appearance: FloatArray
    """Slowly changing features of order one, such as the logarithm of the area. Shape (n, APPEARANCE_SIZE)."""


class OnlineLinker:
    """Links the frames that it is given in turn, and stores only the tracks that may still continue.

    Parameters
    ----------
    warm_up
        The first `WARM_UP_FRAMES` frames, to which the motion model is fitted before any link is reported.
    area
        Of the field of view, in the squared unit of the points.
    max_gap
        The maximum number of consecutive frames in which a track may miss its object.
    """

    _active_tracks: RecordArray

    def __init__(self, warm_up: Sequence[Observations], area: float, max_gap: int = MAX_GAP_FRAMES) -> None:
        self._area = area
        self._max_gap = max_gap
        self._model = MotionModel(_estimate_initial_step([observations.points for observations in warm_up], area))
        self._reset_tracks()
        for _ in range(WARM_UP_PASSES):
            for observations in warm_up:
                self.link_frame(observations)
            self._reset_tracks()

    def predict_tracks(self, frame: int) -> tuple[RecordArray, ComplexArray]:
        """Retire the expired tracks, and return the others' `TRACK_DTYPE` records and predicted points.

        Parameters
        ----------
        frame
            The next frame to be linked.
        """
        self._active_tracks = self._active_tracks[frame - self._active_tracks["frame"] <= self._max_gap + 1]
        return self._active_tracks, self._model.predict_points(self._active_tracks, frame)

    def link_frame(
        self,
        observations: Observations,
        measurement_std: FloatArray | None = None,
        is_allowed: Callable[[IntArray, IntArray], BoolArray] | None = None,
    ) -> tuple[IntArray, FloatArray]:
        """Assign each detection of the next frame to a track.

        Parameters
        ----------
        observations
            The frame's n detections.
        measurement_std
            Extra positional uncertainty of the detections that were hard to measure, shape (n,).
        is_allowed
            Maps the track numbers and detection indices of candidate links to whether each may be made.

        Returns
        -------
        track : IntArray
            Shape (n,). New tracks are numbered consecutively from 0.
        probability : FloatArray
            Of each link, or NaN where a track starts. Shape (n,).
        """
        frame, points, appearance = observations
        if measurement_std is None:
            measurement_std = np.zeros(len(points))
        tracks, predicted = self.predict_tracks(frame)
        source, target = _propose_candidates(predicted, points)
        if is_allowed is not None:
            allowed = is_allowed(tracks["track"][source], target)
            source, target = source[allowed], target[allowed]

        model = self._model
        edge_tracks, edge_std = tracks[source], measurement_std[target]
        log_odds = model.compute_motion_log_odds(edge_tracks, frame, points[target], edge_std)
        log_odds += model.compute_appearance_log_odds(edge_tracks["appearance"], appearance, target, edge_std > 0)
        log_odds -= np.log(model.birth_death_probability * max(len(points), 1) / self._area)
        marginals = compute_marginals(source, target, log_odds)
        is_chosen = match_greedily(source, target, marginals) & (marginals > MIN_MATCH_PROBABILITY)
        if len(tracks) and len(points):
            model.update_birth_death_probability(float(marginals.sum() / len(points)))
        link_probability = 1 / (1 / marginals[is_chosen] + _compute_swap_odds(source, target, log_odds, is_chosen))
        source, target = source[is_chosen], target[is_chosen]

        current = np.zeros(len(points), TRACK_DTYPE)
        current["frame"] = frame
        current["point"] = points
        current["appearance"] = appearance
        current["track"] = -1
        is_reliable = (measurement_std[target] == 0) & (link_probability > MIN_TRAINING_PROBABILITY)
        current[target] = self._extend_tracks(tracks[source], current[target], predicted[source], is_reliable)
        self._start_tracks(current)
        current["residual_variance"] = np.maximum(current["residual_variance"], measurement_std**2)
        # A track with a single detection is kept for one missed frame only.
        is_pending = (tracks["link_count"] > 0) | (frame - tracks["frame"] < 2)
        is_pending[source] = False
        self._active_tracks = np.concatenate([current, tracks[is_pending]])
        probability = np.full(len(points), np.nan)
        probability[target] = link_probability
        return current["track"], probability

    def _reset_tracks(self) -> None:
        self._active_tracks = np.zeros(0, TRACK_DTYPE)
        self._track_count = 0

    def _start_tracks(self, current: RecordArray) -> None:
        """Give each unassigned record a new track, in place."""
        births = np.flatnonzero(current["track"] < 0)
        current["track"][births] = self._track_count + np.arange(len(births))
        current["residual_variance"][births] = self._model.residual_std**2
        self._track_count += len(births)

    def _extend_tracks(
        self, previous: RecordArray, current: RecordArray, predicted: ComplexArray, is_reliable: BoolArray
    ) -> RecordArray:
        """Carry each track's state over to its new detection, and train the motion model on the reliable links."""
        elapsed = current["frame"] - previous["frame"]
        step = (current["point"] - previous["point"]) / elapsed
        residual = np.abs(current["point"] - predicted) / elapsed
        appearance_change = current["appearance"] - previous["appearance"]
        is_sample = is_reliable & (elapsed == 1)
        self._model.add_links(previous[is_sample], step[is_sample], appearance_change[is_sample])
        current["track"] = previous["track"]
        current["link_count"] = previous["link_count"] + 1
        current["step"] = step
        window = np.minimum(current["link_count"], VELOCITY_WINDOW_FRAMES)
        current["velocity"] = previous["velocity"] + (step - previous["velocity"]) / window
        learning_rate = np.where(previous["link_count"] > 0, VARIANCE_LEARNING_RATE, 0)
        variance = previous["residual_variance"]
        current["residual_variance"] = variance + learning_rate * (residual**2 / 2 - variance)
        return current


def _propose_candidates(predicted: ComplexArray, points: ComplexArray) -> tuple[IntArray, IntArray]:
    """List the edges from each prediction to its nearest points, sorted by source and then by target."""
    if not len(predicted) or not len(points):
        return np.zeros(0, int), np.zeros(0, int)
    _, neighbours = find_nearest_neighbours(predicted, points, CANDIDATE_COUNT)
    return np.repeat(np.arange(len(predicted)), neighbours.shape[1]), np.sort(neighbours).ravel()


def _compute_swap_odds(source: IntArray, target: IntArray, log_odds: FloatArray, is_chosen: BoolArray) -> FloatArray:
    """Sum, for each chosen edge, the odds of exchanging targets with another chosen edge.

    Belief propagation underestimates these cycles of length four.
    """
    if not is_chosen.any():
        return np.zeros(0)
    target_count = target.max() + 1
    chosen_by_source = np.full(source.max() + 1, -1)
    chosen_by_source[source[is_chosen]] = np.flatnonzero(is_chosen)
    chosen_by_target = np.full(target_count, -1)
    chosen_by_target[target[is_chosen]] = np.flatnonzero(is_chosen)
    # An unchosen edge and its complement would replace the chosen edges at its source and at its target.
    source_edge = chosen_by_source[source]
    target_edge = chosen_by_target[target]
    keys = source * target_count + target
    complement_keys = source[target_edge] * target_count + target[source_edge]
    complement = np.searchsorted(keys, complement_keys).clip(max=len(keys) - 1)
    is_cycle = ~is_chosen & (source_edge >= 0) & (target_edge >= 0) & (keys[complement] == complement_keys)
    swap_log_odds = log_odds + log_odds[complement] - log_odds[source_edge] - log_odds[target_edge]
    swap_odds = np.exp(np.minimum(swap_log_odds, MAX_SWAP_LOG_ODDS))
    return np.bincount(source_edge[is_cycle], swap_odds[is_cycle], len(source))[is_chosen]


def _estimate_initial_step(frames: Sequence[ComplexArray], area: float) -> float:
    """Estimate the step from nearest-neighbour distances between consecutive frames, or else as 1% of the field."""
    distances = [
        find_nearest_neighbour(before, after)[0] for before, after in pairwise(frames) if len(before) and len(after)
    ]
    if not distances:
        return float(np.sqrt(area)) / 100
    return max(float(np.quantile(np.concatenate(distances), 0.7)), MIN_STEP_STD)
