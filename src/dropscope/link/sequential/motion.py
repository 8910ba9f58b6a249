"""The motion and appearance model of the sequential linker, fitted online to its own confident links.

A track's next step is a linear prediction from its last step and its mean velocity, with Student-t errors. The fit
replaces a search range, and it serves random walks too, for which the prediction weights fall to zero.
"""

from collections import deque

import numpy as np

from dropscope.core.types import BoolArray, ComplexArray, FloatArray, IntArray, RecordArray

APPEARANCE_SIZE = 3
TURN_PROBABILITY = 0.08
"""The fraction of steps that are independent of the track's past."""
MIN_BIRTH_DEATH_PROBABILITY = 0.03
BIRTH_DEATH_LEARNING_RATE = 0.1
HISTORY_FRAMES = 30
MIN_FIT_LINKS = 3
MIN_STEP_STD = 1e-3
MIN_APPEARANCE_STD = 0.07
PRIOR_WEIGHT = 0.4
"""The prior mean of both prediction weights."""
PRIOR_PRECISION = 2

TRACK_DTYPE = np.dtype(
    [
        ("track", int),
        ("frame", int),  # Of the last detection.
        ("link_count", int),
        ("residual_variance", float),  # Per axis, as a moving average.
        ("appearance", float, APPEARANCE_SIZE),
        ("point", complex),
        ("step", complex),  # The last displacement per frame.
        ("velocity", complex),  # A moving average of the steps.
    ]
)


class MotionModel:
    """The distribution of an object's next position and appearance.

    Parameters
    ----------
    step_std
        Initial estimate of the standard deviation of a step along each axis.
    """

    def __init__(self, step_std: float) -> None:
        self.step_std = step_std
        self.residual_std = step_std
        self.prediction_weights = np.full(2, PRIOR_WEIGHT)  # Of the last step and of the mean velocity.
        self.appearance_std = np.full(APPEARANCE_SIZE, 0.2)
        self.birth_death_probability = 0.05  # That an object appears, or disappears, in one frame.
        self._history: deque[ComplexArray] = deque(maxlen=HISTORY_FRAMES)
        self._frames_since_fit = 0

    def predict_points(self, tracks: RecordArray, frame: int) -> ComplexArray:
        """Predict where tracks are in a frame.

        Parameters
        ----------
        tracks
            `TRACK_DTYPE` records, shape (n,).
        frame
            A frame after their last detections.
        """
        step_weight, velocity_weight = self.prediction_weights
        step = step_weight * tracks["step"] + velocity_weight * tracks["velocity"]
        return tracks["point"] + step * (frame - tracks["frame"])

    def compute_motion_log_odds(
        self, tracks: RecordArray, frame: int, points: ComplexArray, measurement_std: FloatArray
    ) -> FloatArray:
        """Compute, for each edge, the log density that its track continues at its point, against going undetected.

        Parameters
        ----------
        tracks, points, measurement_std
            Each edge's `TRACK_DTYPE` record, its point and that point's extra uncertainty, shape (k,).
        frame
            The frame of the points.
        """
        elapsed = frame - tracks["frame"]
        straight_variance = (tracks["residual_variance"] + self.residual_std**2) / 2 * elapsed**2.5 + measurement_std**2
        turn_variance = (self.step_std**2 + np.abs(tracks["velocity"]) ** 2) * elapsed**1.5 + measurement_std**2
        straight_density = _compute_student_density(points - self.predict_points(tracks, frame), straight_variance)
        turn_density = _compute_student_density(points - tracks["point"], turn_variance)
        turn_probability = np.where(tracks["link_count"] > 0, TURN_PROBABILITY, 1)
        density = (1 - turn_probability) * straight_density + turn_probability * turn_density
        detection_odds = np.where(elapsed == 1, 1 / self.birth_death_probability - 1, 0.5)
        return np.log(density * detection_odds * (1 - self.birth_death_probability) + 1e-300)

    def compute_appearance_log_odds(
        self, track_appearance: FloatArray, appearance: FloatArray, target: IntArray, is_noisy: BoolArray
    ) -> FloatArray:
        """Compute each edge's log likelihood ratio of appearance, for the same object against another.

        The ratio has a floor, since appearance changes abruptly when an object meets another or the border.

        Parameters
        ----------
        track_appearance
            Of each edge's track, shape (k, APPEARANCE_SIZE).
        appearance
            Of all the frame's detections, shape (n, APPEARANCE_SIZE).
        target, is_noisy
            Each edge's detection, and whether it was hard to measure, shape (k,).
        """
        if not len(target):
            return np.zeros(0)
        same_std = self.appearance_std * np.where(is_noisy, 2, 1)[:, None]
        other_std = np.hypot(same_std, 1.4 * appearance.std(axis=0))
        squared_change = (appearance[target] - track_appearance) ** 2
        # The ratio of two Student-t densities with four degrees of freedom.
        kernel_ratio = ((4 + squared_change / other_std**2) / (4 + squared_change / same_std**2)) ** 2.5
        return np.log(0.2 + 0.8 * other_std / same_std * kernel_ratio).sum(axis=1)

    def update_birth_death_probability(self, linked_fraction: float) -> None:
        """Move the probability of births and deaths towards the fraction of detections that were not linked.

        Parameters
        ----------
        linked_fraction
            The expected fraction of the frame's detections that continue a track.
        """
        error = 1 - linked_fraction - self.birth_death_probability
        updated = self.birth_death_probability + BIRTH_DEATH_LEARNING_RATE * error
        self.birth_death_probability = max(updated, MIN_BIRTH_DEATH_PROBABILITY)

    def add_links(self, tracks: RecordArray, step: ComplexArray, appearance_change: FloatArray) -> None:
        """Record one frame's confident links, and refit whenever a quarter of the history is new.

        Parameters
        ----------
        tracks
            `TRACK_DTYPE` records from before the links, shape (n,).
        step, appearance_change
            Across each link, shapes (n,) and (n, APPEARANCE_SIZE).
        """
        columns = [tracks["step"], tracks["velocity"], step, tracks["link_count"], appearance_change]
        self._history.append(np.column_stack(columns))
        self._frames_since_fit += 1
        if self._frames_since_fit < len(self._history) / 4:
            return
        history = np.concatenate(self._history)
        if len(history) >= MIN_FIT_LINKS:
            self._frames_since_fit = 0
            self._fit_scales(step=history[:, 2], appearance_change=history[:, 4:])
            history = history[history[:, 3].real > 0]  # Only a track with a link has a past to predict from.
            if len(history) >= MIN_FIT_LINKS:
                self._fit_prediction(predictors=history[:, :2], step=history[:, 2])

    def _fit_scales(self, step: ComplexArray, appearance_change: ComplexArray) -> None:
        # Scales come from upper quantiles, so that stationary objects do not hide the moving ones.
        self.step_std = max(float(np.quantile(np.abs(step), 0.8)) / 1.5, MIN_STEP_STD)
        self.appearance_std = np.maximum(1.5 * np.median(np.abs(appearance_change), axis=0), MIN_APPEARANCE_STD)

    def _fit_prediction(self, predictors: ComplexArray, step: ComplexArray) -> None:
        """Run one iteration of reweighted ridge regression."""
        residual = np.abs(step - predictors @ self.prediction_weights)
        weighted = predictors.conj().T / (self.residual_std**2 + residual**2 / 4)
        self.prediction_weights = np.linalg.solve(
            (weighted @ predictors).real + PRIOR_PRECISION * np.eye(2),
            (weighted @ step).real + PRIOR_PRECISION * PRIOR_WEIGHT,
        )
        residual = np.abs(step - predictors @ self.prediction_weights)
        self.residual_std = max(float(np.quantile(residual, 0.7)) / 1.6, 0.1 * self.step_std)


def _compute_student_density(offset: ComplexArray, variance: FloatArray) -> FloatArray:
    """Evaluate the isotropic bivariate Student-t density with five degrees of freedom."""
    return (1 + np.abs(offset) ** 2 / (5 * variance)) ** -3.5 / (2 * np.pi * variance)
