"""Scores of a classifier on held-out examples."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import confusion_matrix, roc_auc_score

from dropscope.core.statistics import compute_calibration_error
from dropscope.core.types import FloatArray, IntArray
from dropscope.models.card import ValidationScores
from dropscope.models.classification import choose_classes

THRESHOLDS = np.linspace(0, 1, 101)


@dataclass
class CrossValidation:
    """Out-of-fold predictions, and the calibration that was fitted to them."""

    rows: IntArray
    """Index of each held-out example in the data set."""
    fold: IntArray
    labels: IntArray
    probabilities: FloatArray
    """Calibrated, shape (examples, classes)."""
    class_weights: list[float]
    """Weights of the decision rule."""
    logit_scale: float
    logit_offset: FloatArray
    grouping: str
    """The unit that was held out whole."""
    histories: list[pd.DataFrame]
    """Learning curve of each fold."""

    def predict_classes(self) -> tuple[IntArray, FloatArray]:
        """Compute each example's predicted class and its probability."""
        return choose_classes(self.probabilities, self.class_weights)

    def compute_confusion_matrix(self) -> IntArray:
        """Count the examples by label (row) and prediction (column)."""
        predicted, _ = self.predict_classes()
        return confusion_matrix(self.labels, predicted, labels=np.arange(len(self.class_weights)))

    def get_longest_step_count(self) -> int:
        """Get the number of steps of the fold that stopped last."""
        return max(int(history.step.iloc[-1]) for history in self.histories)

    def compute_scores(self) -> ValidationScores:
        """Compute the scores that the model card stores."""
        predicted, confidence = self.predict_classes()
        is_correct = predicted == self.labels
        present_classes = np.unique(self.labels)
        classes = range(len(self.class_weights))
        positives = [self.probabilities[self.labels == label, label] for label in classes]
        negatives = [self.probabilities[self.labels != label, label] for label in classes]
        recalls = [is_correct[self.labels == label].mean() for label in present_classes]
        return {
            "held_out": len(is_correct),
            "held_out_by": self.grouping,
            "accuracy": float(is_correct.mean()),
            "mean_class_accuracy": float(np.mean(recalls)),
            "auc": float(np.mean([compute_auc(positives[label], negatives[label]) for label in present_classes])),
            "calibration_error": compute_calibration_error(confidence, is_correct),
            "confusion": self.compute_confusion_matrix().tolist(),
            "own_passing": [_count_above_thresholds(scores) for scores in positives],
            "others_passing": [_count_above_thresholds(scores) for scores in negatives],
        }


def compute_auc(positives: ArrayLike, negatives: ArrayLike) -> float:
    """Compute the area under the ROC curve, or NaN if either sample is empty.

    Parameters
    ----------
    positives, negatives
        One-dimensional scores of the positive and of the negative examples.
    """
    sizes = [np.size(positives), np.size(negatives)]
    if 0 in sizes:
        return np.nan
    return float(roc_auc_score(np.repeat([True, False], sizes), np.r_[positives, negatives]))


def _count_above_thresholds(scores: FloatArray) -> list[int]:
    return (len(scores) - np.searchsorted(np.sort(scores), THRESHOLDS)).tolist()
