"""From a classifier's outputs to predictions: the class, its confidence, and abstention."""

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.types import FloatArray, IntArray, PixelArray
from dropscope.models.model import Model

# Novelty is a crop's Mahalanobis distance from the training crops, in units of their 99th percentile.
MAX_NOVELTY = 2.0
MAX_MEDIAN_NOVELTY = 1.0
MIN_INLIER_FRACTION = 0.8


def is_in_distribution(novelty: pd.Series) -> pd.Series:
    """Test which crops resemble the training data. If many are outliers, all are rejected.

    Parameters
    ----------
    novelty
        Novelty of each crop of one image or directory.
    """
    is_inlier = novelty <= MAX_NOVELTY
    return is_inlier & (novelty.median() <= MAX_MEDIAN_NOVELTY) & (is_inlier.mean() >= MIN_INLIER_FRACTION)


def classify_crops(model: Model, crops: PixelArray) -> pd.DataFrame:
    """Compute a table with the columns `p_<class>` and `novelty`, and a row for each crop.

    Parameters
    ----------
    model
        A classifier.
    crops
        Shape (crops, channels, height, width).
    """
    outputs = model.compute_outputs(crops)
    table = pd.DataFrame(outputs["probabilities"].astype(float), columns=get_probability_columns(model))
    return table.assign(novelty=outputs["novelty"].astype(float))


def get_probability_columns(model: Model) -> list[str]:
    """Get the column name `p_<class>` of each class.

    Parameters
    ----------
    model
        A classifier.
    """
    return [f"p_{name}" for name in model.card.classes]


def decide_classes(
    model: Model, probabilities: FloatArray, min_confidence: float | None
) -> tuple[pd.Series, FloatArray]:
    """Apply a model's decision rule.

    Parameters
    ----------
    model
        A classifier.
    probabilities
        Shape (crops, classes).
    min_confidence
        Probability below which to abstain. None takes the card's.

    Returns
    -------
    class_index : pd.Series
        Missing where the confidence is below `min_confidence`.
    confidence : FloatArray
        Probability of the predicted class, shape (crops,).
    """
    rule = model.card.decision
    threshold = rule["min_confidence"] if min_confidence is None else min_confidence
    if not 0 <= threshold <= 1:
        raise DropscopeError(f"`min_confidence` is a probability, from 0 to 1, not {threshold}.")
    class_index, confidence = choose_classes(probabilities, rule["weights"])
    return pd.Series(class_index, dtype="Int64").where(confidence >= threshold), confidence


def choose_classes(probabilities: FloatArray, weights: list[float]) -> tuple[IntArray, FloatArray]:
    """Choose the class with the highest weighted probability, and return its index and its probability.

    Parameters
    ----------
    probabilities
        Shape (crops, classes).
    weights
        Factor for each class, larger for rare classes.
    """
    class_index = np.argmax(probabilities * weights, axis=1)
    return class_index, probabilities[np.arange(len(class_index)), class_index]
