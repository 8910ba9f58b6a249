"""Classification of droplets by their number of cells, with abstention outside the training distribution."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from dropscope.core.parallel import map_in_threads
from dropscope.core.types import BoolArray, FloatArray, IntArray, PixelArray
from dropscope.counting.crops import crop_droplets, read_droplet_crops
from dropscope.counting.particles import may_hold_small_cells
from dropscope.imaging.outlines import compute_aspect_ratio, decode_outlines
from dropscope.models.classification import classify_crops, decide_classes, get_probability_columns, is_in_distribution
from dropscope.models.model import Model, ModelSource, load_model
from dropscope.tracks.validity import get_flag

BATCH_SIZE = 512
"""Droplets that are cropped at a time, which bounds the memory."""
MAX_CELL_COUNT = 20
BUNDLED_PRIOR = np.array([0.67, 0.27, 0.06])
"""The class frequencies that the bundled counter is calibrated to: Poisson, at 0.4 cells a droplet."""
MAX_BUNDLED_ASPECT_RATIO = 1.3
"""The crop of a longer droplet shrinks the cells in its ends, which the bundled counter then misses."""


def get_count_classes(max_count: int) -> tuple[str, ...]:
    """Get the class names of a counter, in order of their counts from 0.

    Parameters
    ----------
    max_count
        The last class is this many cells or more.
    """
    if max_count == 1:
        return "empty", "occupied"
    return "empty", "single", *map(str, range(2, max_count)), "several"


def is_bundled_counter(model: Model) -> bool:
    """Test whether a counter was trained on simulations, and not on a user's own cells.

    Parameters
    ----------
    model
        A counter.
    """
    return "data" in model.card.training


def count_label_free(
    image: PixelArray,
    circles: pd.DataFrame,
    model: ModelSource = None,
    min_confidence: float | None = None,
    abstain: bool = True,
) -> pd.DataFrame:
    """Count the cells in each droplet of a bright-field image.

    Parameters
    ----------
    image
        Shape (height, width).
    circles
        `x`, `y` and `radius` in pixels, and optionally `outline` and `giant`.
    model
        A counter. By default the bundled one.
    min_confidence
        Below this probability `cells` is empty. By default the model's own threshold.
    abstain
        Whether to leave the count and the probabilities empty for giant drops, for a droplet or an image outside the
        training distribution, and where the cells may be too small, or the droplet too long, for the bundled model.

    Returns
    -------
    pandas.DataFrame
        With the index of `circles`: `cells`, its probability `confidence`, `p_<class>` for each class, and `novelty`.
        The last class means that many cells or more. A model whose classes are not counts gives `label` for `cells`.
    """
    model = load_model(model, "counter")
    geometry = model.card.input

    def read_crops(rows: IntArray | slice) -> FloatArray:
        return crop_droplets(image, circles.iloc[rows], geometry["size"], geometry["half_width_radii"])

    def classify_batch(start: int) -> pd.DataFrame:
        return _predict(model, read_crops(slice(start, start + BATCH_SIZE)))

    batch_starts = range(0, max(len(circles), 1), BATCH_SIZE)
    predictions = pd.concat(map_in_threads(classify_batch, batch_starts), ignore_index=True)
    if abstain:
        is_eligible = ~get_flag(circles, "giant")
        if is_bundled_counter(model):
            is_eligible &= compute_aspect_ratio(decode_outlines(circles)) <= MAX_BUNDLED_ASPECT_RATIO
        _clear_unreliable_probabilities(model, predictions, is_eligible, read_crops)
    return _add_decisions(model, predictions, min_confidence).set_axis(circles.index)


def count_crop_files(files: list[Path], model: Model, min_confidence: float | None, abstain: bool) -> pd.DataFrame:
    """Count the cells in files of one droplet each. The columns are those of `count_label_free`.

    Parameters
    ----------
    files
        Bright-field images, each centred on one droplet.
    model, min_confidence, abstain
        As in `count_label_free`.
    """
    geometry = model.card.input
    crops = read_droplet_crops(files, geometry["size"], geometry["half_width_radii"])
    predictions = _predict(model, crops)
    if abstain:
        _clear_unreliable_probabilities(model, predictions, np.ones(len(files), bool), lambda rows: crops[rows])
    return _add_decisions(model, predictions, min_confidence)


def _predict(model: Model, crops: FloatArray) -> pd.DataFrame:
    """Classify crops, and add `particle_probability` for the droplets that the bundled counter reads as empty."""
    predictions = classify_crops(model, crops)
    particle_probability = np.full(len(crops), np.nan)
    if is_bundled_counter(model):
        is_empty = (predictions.p_empty > 0.5).to_numpy()
        particle_probability[is_empty] = load_model(None, "particles")(crops[is_empty])[:, 1]
    return predictions.assign(particle_probability=particle_probability)


def _clear_unreliable_probabilities(
    model: Model, predictions: pd.DataFrame, is_eligible: BoolArray, read_crops: Callable[[IntArray], FloatArray]
) -> None:
    """Clear, in place, the ineligible and out-of-distribution rows, or all rows if the whole image is unreliable."""
    columns = get_probability_columns(model)
    eligible = predictions[is_eligible]
    is_reliable = is_in_distribution(eligible.novelty).reindex(predictions.index, fill_value=False)
    max_probabilities = eligible[columns].max(axis=1)
    is_reliable &= max_probabilities.median() >= model.card.decision["min_confidence"]
    if is_reliable.any():
        # Only some of the bacteria are found, so no droplet of such an image is known to be empty.
        rows = np.flatnonzero(is_eligible)
        is_reliable &= not may_hold_small_cells(
            eligible.particle_probability.to_numpy(), lambda indices: read_crops(rows[indices])
        )
    predictions.loc[~is_reliable, columns] = np.nan


def _add_decisions(model: Model, predictions: pd.DataFrame, min_confidence: float | None) -> pd.DataFrame:
    classes = model.card.classes
    probabilities = predictions[get_probability_columns(model)].to_numpy()
    class_indices, confidence = decide_classes(model, probabilities, min_confidence)
    if classes == get_count_classes(len(classes) - 1):
        decisions = {"cells": class_indices}
    else:
        decisions = {"label": class_indices.map(dict(enumerate(classes)))}
    return pd.DataFrame({**decisions, "confidence": confidence}).join(predictions.drop(columns="particle_probability"))
