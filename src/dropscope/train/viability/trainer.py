"""Train a classifier of single cells, such as viable against dead."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.core.types import BoolArray, FloatArray
from dropscope.io.movie.stills import get_relative_names, list_crop_files
from dropscope.io.tables.files import TableSource, read_plate_map
from dropscope.models.card import CropGeometry, ModelCard
from dropscope.models.model import ModelSource, load_model
from dropscope.report.page import Section
from dropscope.sorting.planner import plan_threshold
from dropscope.sorting.plates import label_by_well
from dropscope.sorting.scoring import read_cells
from dropscope.sorting.sorter import CROP_SIZE
from dropscope.train.classification.dataset import (
    MIN_CLASS_EXAMPLES,
    Dataset,
    list_class_directories,
    match_labelled_files,
    select_labelled_rows,
    subsample_examples,
)
from dropscope.train.classification.metrics import compute_auc
from dropscope.train.classification.trainer import (
    ClassifierTask,
    ClassifierTraining,
    cross_validate,
    fit_final_classifier,
    predict_logits,
    train_classifier,
)
from dropscope.train.engine.initialisation import select_architecture
from dropscope.train.engine.loop import collect_overrides
from dropscope.train.engine.result import TrainedModel, check_outputs
from dropscope.train.viability.networks import ARCHITECTURES, augment_cells

LABEL_COLUMNS = ("label", "outcome", "viable", "live")
LABEL_SYNONYMS = {"viable": "viable", "live": "viable", "alive": "viable", "dead": "dead", "nonviable": "dead"}
BOOLEAN_LABELS = {"1": "viable", "yes": "viable", "true": "viable", "0": "dead", "no": "dead", "false": "dead"}
DEFAULT_SETTINGS = ClassifierTraining(steps=1200, folds=1, learning_rate=8e-3, weight_decay=0.1)
MIN_CROP_SIZE = 16
MAX_CROP_SIZE = 128
COMPARISON_THRESHOLD = 0.5


def train_viability(
    data: PathLike | Sequence[PathLike],
    output: PathLike,
    settings: ClassifierTraining | None = None,
    *,
    labels: TableSource | None = None,
    architecture: str | None = None,
    start: ModelSource = None,
    size: int | None = None,
    subtract_background: bool = False,
    background: PathLike | None = None,
    overwrite: bool = False,
    **changes: Any,
) -> TrainedModel:
    """Train a classifier of single cells, and write a report beside the model.

    Parameters
    ----------
    data
        One or more data sets. Each is a directory of class directories, unless `labels` is given.
    output
        Path of the model file.
    settings
        Only the fields that were given explicitly replace the defaults of the architecture.
    labels
        A plate map, or a table of `image` and `label`.
    architecture
        "small" (default), "cnn-4/32" or "cnn-32/128".
    start
        A model to fine-tune.
    size
        Side in pixels of the central square of each crop that is used.
    subtract_background
        Whether to subtract each crop's NAME.empty image.
    background
        One image of the empty nozzle, to subtract from every crop.
    overwrite
        Whether existing files may be replaced.
    **changes
        Fields of `settings`, such as `steps`, `seed` or `device`.

    Returns
    -------
    TrainedModel
        With several data sets, `tables["across_data_sets"]` is the result of `compare_data_sets`.
    """
    check_outputs(output, overwrite)
    changes = collect_overrides(settings, changes)
    task = build_viability_task(architecture, start, size, subtract_background or background is not None, **changes)
    paths = [data] if isinstance(data, str | os.PathLike) else list(data)
    if labels is not None and len(paths) != 1:
        raise DropscopeError("A table of labels describes one directory. Give only that one.")
    table = subsample_examples(
        pd.concat([_list_labelled_files(path, labels).assign(data_set=str(path)) for path in paths], ignore_index=True)
    )
    words = table.label.str.lower()
    table["label"] = words.map(BOOLEAN_LABELS if words.isin(BOOLEAN_LABELS).all() else LABEL_SYNONYMS).fillna(
        table.label
    )
    geometry = task.card.input
    crops = read_cells(list(table.file), geometry["size"], geometry["channels"] == 2, background)
    dataset = Dataset(crops, table, tuple(sorted(table.label.unique())))
    comparison = compare_data_sets(dataset, task) if len(paths) > 1 and "viable" in dataset.classes else None
    trained = train_classifier(dataset, task, output, overwrite, partial(_build_report_sections, comparison))
    return trained if comparison is None else replace(trained, tables={"across_data_sets": comparison})


def build_viability_task(
    architecture: str | None = None,
    start: ModelSource = None,
    size: int | None = None,
    subtract_background: bool = False,
    **changes: Any,
) -> ClassifierTask:
    """Select the network, the pretrained model and the settings of a viability classifier.

    Parameters
    ----------
    architecture, start, size, subtract_background
        As in `train_viability`.
    **changes
        Fields of `ClassifierTraining`.
    """
    pretrained = None if start is None else load_model(start, "viability")
    name = select_architecture(ARCHITECTURES, architecture, pretrained)
    inherited: CropGeometry = pretrained.card.input if pretrained else {"size": CROP_SIZE, "channels": 1}
    size = size or inherited["size"]
    channels = 2 if subtract_background else inherited["channels"]
    if not MIN_CROP_SIZE <= size <= MAX_CROP_SIZE:
        raise DropscopeError(f"The crop `size` must be from {MIN_CROP_SIZE} to {MAX_CROP_SIZE} pixels, not {size}.")
    card = ModelCard(
        task="viability",
        architecture=name,
        input_names=("cell", "background")[:channels],
        input={"size": size, "channels": channels},
        description="'pixels' is float32 (cells, channels, size, size): raw camera values centred on the cell. A "
        "second channel, if there is one, is the empty nozzle in the same region.",
    )
    return ClassifierTask(
        card, partial(ARCHITECTURES[name], size), augment_cells, DEFAULT_SETTINGS.with_changes(**changes), pretrained
    )


def compare_data_sets(dataset: Dataset, task: ClassifierTask) -> pd.DataFrame:
    """Train a network on each data set alone, and tabulate its AUC and growth increase in every data set.

    Parameters
    ----------
    dataset
        Labelled crops, with the column `data_set` and the class "viable".
    task
        Network, augmentation and settings.
    """
    viable = dataset.classes.index("viable")
    data_set = dataset.table.data_set.to_numpy()
    rows = []
    for trained_on in pd.unique(data_set):
        in_training_set = data_set == trained_on
        subset = Dataset(dataset.crops[in_training_set], dataset.table[in_training_set], dataset.classes)
        if (
            subset.class_counts.min() < MIN_CLASS_EXAMPLES
        ):  # such as a sample of dead cells only, which can still be tested on
            continue
        validation = cross_validate(subset, task)
        logits = predict_logits(fit_final_classifier(subset, task, validation), dataset.crops).cpu().numpy()
        scores = softmax(logits * validation.logit_scale + validation.logit_offset, axis=1)[:, viable]
        scores[in_training_set] = np.nan
        scores[np.flatnonzero(in_training_set)[validation.rows]] = validation.probabilities[:, viable]
        for tested_on in pd.unique(data_set):
            tested = (data_set == tested_on) & ~np.isnan(scores)
            rows.append(
                (
                    trained_on,
                    tested_on,
                    *_compute_auc_and_growth_increase(scores[tested], dataset.labels[tested] == viable),
                )
            )
    return pd.DataFrame(rows, columns=["trained on", "tested on", "AUC", "growth increase"])


def _compute_auc_and_growth_increase(scores: FloatArray, is_viable: BoolArray) -> tuple[float, float]:
    accepted = is_viable[scores >= COMPARISON_THRESHOLD]
    growth_increase = accepted.mean() / is_viable.mean() if accepted.size and is_viable.any() else np.nan
    return compute_auc(scores[is_viable], scores[~is_viable]), growth_increase


def _build_report_sections(comparison: pd.DataFrame | None, card: ModelCard) -> list[Section]:
    can_plan = "viable" in card.classes and np.sum(card.scores["confusion"], axis=1).all()
    sections = [plan_threshold(card).build_section()] if can_plan else []
    text = (
        "A network was trained on each data set alone, and is cross-validated on its own. The growth increase is the "
        "clone recovery at a threshold of 0.5, over the recovery with no classifier."
    )
    return sections if comparison is None else [*sections, Section("Across data sets", [text, comparison])]


def _list_labelled_files(directory: PathLike, labels: TableSource | None) -> pd.DataFrame:
    if labels is None:
        return list_class_directories(directory)
    table = read_plate_map(labels, optional=(*LABEL_COLUMNS, "image", "well", "plate", "experiment"))
    table = select_labelled_rows(table, LABEL_COLUMNS, labels)
    if "image" in table or "well" not in table:
        return match_labelled_files(directory, table)
    files = list_crop_files(directory)
    return label_by_well(pd.DataFrame({"file": files, "name": get_relative_names(files, directory)}), table)
