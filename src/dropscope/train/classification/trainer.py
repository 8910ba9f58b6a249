"""Cross-validate a classifier, train it on all examples, calibrate it, and write its model file and report."""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from scipy.special import softmax

from dropscope.core.files import PathLike
from dropscope.core.progress import track_progress
from dropscope.core.types import IntArray, PixelArray
from dropscope.models.card import ModelCard
from dropscope.models.model import Model
from dropscope.report.page import Section
from dropscope.train.classification.balancing import PSEUDOCOUNT, BalancedSampler, fit_logit_calibration
from dropscope.train.classification.dataset import MIN_CLASS_EXAMPLES, Dataset
from dropscope.train.classification.metrics import CrossValidation
from dropscope.train.classification.network import Classifier
from dropscope.train.classification.report import collect_warnings, write_report
from dropscope.train.engine.checkpoint import get_checkpoint_path
from dropscope.train.engine.export import export_model, load_weights
from dropscope.train.engine.layers import move_to_device
from dropscope.train.engine.loop import TrainingSettings, fit_network, initialise_torch, predict_in_batches
from dropscope.train.engine.result import TrainedModel, check_outputs
from dropscope.train.engine.splits import assign_folds

logger = logging.getLogger(__name__)

SMALL_DATASET_SIZE = 1000
HOLDOUT_FOLD_COUNT = 4
OUTPUT_NAMES = ("probabilities", "novelty")
OUTPUT_DESCRIPTION = (
    " 'probabilities' has a calibrated column for each of 'classes'; the prediction is the class whose probability"
    " times its weight in 'decision' is largest. 'novelty' is the distance from the training crops, where 1 is their"
    " 99th percentile."
)


class ClassifierTraining(TrainingSettings):
    """Training settings of the counter and the viability classifier."""

    batch: int = Field(default=64, ge=2)
    """Examples per step."""
    rounds: int = Field(default=10, ge=1)
    patience: int = Field(default=7, ge=1)
    folds: int = Field(default=1, ge=1, le=100)
    """Number of cross-validation folds; 1 holds out a quarter once."""


@dataclass
class ClassifierTask:
    """The task-specific parts of a classifier's training."""

    card: ModelCard
    """The card's fields that do not depend on the data."""
    build_network: Callable[[int], Classifier]
    """Builds an untrained network for a number of classes."""
    augment: Callable[[torch.Tensor], torch.Tensor]
    settings: ClassifierTraining
    pretrained: Model | None = None
    balance_exponent: float = 0.0
    """Of the decision rule: 0 maximises accuracy, and 1 maximises balanced accuracy."""

    def is_pretrained_on(self, classes: tuple[str, ...]) -> bool:
        """Test whether the pretrained model has exactly these classes.

        Parameters
        ----------
        classes
            Class names, in order.
        """
        return self.pretrained is not None and self.pretrained.card.classes == classes


class ClassifierFit(NamedTuple):
    """An uncalibrated network, the sampler of its training examples, and its learning curve."""

    network: Classifier
    sampler: BalancedSampler
    history: pd.DataFrame


def train_classifier(
    dataset: Dataset,
    task: ClassifierTask,
    output: PathLike,
    overwrite: bool,
    build_extra_sections: Callable[[ModelCard], list[Section]] = lambda card: [],
) -> TrainedModel:
    """Train a classifier, and write its model file and its report.

    Parameters
    ----------
    dataset
        Labelled crops.
    task
        Network, augmentation and settings.
    output
        Path of the model file.
    overwrite
        Whether existing files may be replaced.
    build_extra_sections
        Builds the task's own sections of the report from the finished card.
    """
    report_path = check_outputs(output, overwrite)
    dataset.validate(is_pretrained=task.is_pretrained_on(dataset.classes))
    checkpoints = [get_checkpoint_path(f"{output}.{index}") for index in range(task.settings.folds + 1)]
    validation = cross_validate(dataset, task, checkpoints)
    network = fit_final_classifier(dataset, task, validation, checkpoints[-1])
    card = _complete_card(dataset, task, validation)
    model = export_model(network, dataset.crops, card, output, overwrite, OUTPUT_NAMES)
    for checkpoint in checkpoints:
        checkpoint.unlink(missing_ok=True)
    write_report(report_path, card, dataset, validation, build_extra_sections(card), overwrite)
    return TrainedModel(model, report_path, collect_warnings(card))


def fit_final_classifier(
    dataset: Dataset, task: ClassifierTask, validation: CrossValidation, checkpoint: Path | None = None
) -> Classifier:
    """Train a calibrated network on all examples, for as many steps as the longest fold took.

    Parameters
    ----------
    dataset
        Labelled crops.
    task
        Network, augmentation and settings.
    validation
        Provides the number of steps and the calibration.
    checkpoint
        File to resume from and save to.
    """
    settings = task.settings.with_changes(steps=validation.get_longest_step_count())
    logger.info("Training on all %d examples for %d steps", len(dataset.crops), settings.steps)
    network, sampler, _ = fit_classifier(dataset, task, settings, np.arange(len(dataset.crops)), None, checkpoint)
    network.scale.fill_(validation.logit_scale)
    network.offset.copy_(torch.tensor(validation.logit_offset))
    network.fit_novelty(sampler.sample_features(network))
    return network


def cross_validate(dataset: Dataset, task: ClassifierTask, checkpoints: Sequence[Path] = ()) -> CrossValidation:
    """Predict each held-out example with a network that was trained without its group, and calibrate the result.

    Parameters
    ----------
    dataset
        Labelled crops.
    task
        Network, augmentation and settings.
    checkpoints
        One file for each fold, or none.
    """
    settings = task.settings
    labels = dataset.labels
    grouping, groups = dataset.select_grouping()
    fold_count = settings.folds
    if fold_count == 1:
        # A single held-out fold must contain every class, so there are no more folds than a class has groups.
        common_classes = np.flatnonzero(dataset.class_counts >= MIN_CLASS_EXAMPLES)
        fold_count = min(HOLDOUT_FOLD_COUNT, *(len(set(groups[labels == label])) for label in common_classes))
    fold = assign_folds(groups, fold_count, labels, settings.seed)
    logger.info("Validating with each %s held out whole", grouping)

    logits = np.zeros((len(fold), len(dataset.classes)))
    histories = []
    for index in track_progress(range(min(settings.folds, fold.max() + 1)), "Validating"):
        validation_rows = np.flatnonzero(fold == index)
        training_rows = np.flatnonzero(fold != index)
        checkpoint = checkpoints[index] if checkpoints else None
        network, _, history = fit_classifier(dataset, task, settings, training_rows, validation_rows, checkpoint)
        logits[validation_rows] = predict_logits(network, dataset.crops[validation_rows]).cpu().numpy()
        histories.append(history)

    rows = np.flatnonzero(fold < len(histories))
    scale, offset = fit_logit_calibration(logits[rows], labels[rows], dataset.class_counts)
    weights = (dataset.class_counts + PSEUDOCOUNT) ** -task.balance_exponent
    return CrossValidation(
        rows=rows,
        fold=fold[rows],
        labels=labels[rows],
        probabilities=softmax(logits[rows] * scale + offset, axis=1),
        class_weights=(weights / weights.min()).tolist(),
        logit_scale=scale,
        logit_offset=offset,
        grouping=grouping,
        histories=histories,
    )


def fit_classifier(
    dataset: Dataset,
    task: ClassifierTask,
    settings: ClassifierTraining,
    training_rows: IntArray,
    validation_rows: IntArray | None,
    checkpoint: Path | None = None,
) -> ClassifierFit:
    """Train one uncalibrated network.

    Parameters
    ----------
    dataset
        Labelled crops.
    task
        Network and augmentation.
    settings
        Used in place of the task's.
    training_rows, validation_rows
        Indices into `dataset`. Without `validation_rows` there is no early stopping.
    checkpoint
        File to resume from and save to. The caller deletes it.
    """
    device = initialise_torch(settings)
    labels = dataset.labels
    network = move_to_device(_build_initial_network(task, dataset.classes), device)
    crops = torch.as_tensor(dataset.crops, device=device)
    sampler = BalancedSampler(crops, labels, training_rows, len(dataset.classes), task.augment)
    use_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)

    def compute_batch_loss(rng: np.random.Generator) -> torch.Tensor:
        pixels, targets = sampler.sample_batch(rng, settings.batch)
        with torch.autocast("cuda", torch.bfloat16, enabled=use_bfloat16):
            return sampler.compute_loss(network.compute_logits(pixels), targets)

    def compute_validation_loss() -> float:
        targets = torch.as_tensor(labels[validation_rows], device=device)
        return float(sampler.compute_loss(predict_logits(network, crops[validation_rows]), targets))

    initial_weights = copy.deepcopy(network.state_dict())
    validation_loss = None if validation_rows is None else compute_validation_loss
    history = fit_network(network, compute_batch_loss, validation_loss, settings, checkpoint, keep_checkpoint=True)
    has_rare_class = dataset.class_counts.min() < PSEUDOCOUNT
    if task.is_pretrained_on(dataset.classes) and has_rare_class and len(labels) < SMALL_DATASET_SIZE:
        # Averaging with the pretrained weights limits catastrophic forgetting of the rare class.
        for name, value in network.state_dict().items():
            value.copy_((value + initial_weights[name]) / 2)
    return ClassifierFit(network, sampler, history)


def predict_logits(network: Classifier, crops: PixelArray | torch.Tensor) -> torch.Tensor:
    """Compute uncalibrated logits in evaluation mode, shape (crops, classes).

    Parameters
    ----------
    network
        The classifier.
    crops
        Shape (crops, channels, height, width).
    """
    return predict_in_batches(torch.nn.Sequential(network.body, network.head), crops)


def _build_initial_network(task: ClassifierTask, classes: tuple[str, ...]) -> Classifier:
    if task.pretrained is None:
        return task.build_network(len(classes))
    network = task.build_network(len(task.pretrained.card.classes))
    load_weights(network, task.pretrained)
    if not task.is_pretrained_on(classes):
        network.reset_head(len(classes))
    return network


def _complete_card(dataset: Dataset, task: ClassifierTask, validation: CrossValidation) -> ModelCard:
    provenance = {"examples": dataset.class_counts.tolist(), "start": task.pretrained and task.pretrained.checksum}
    return task.card.with_changes(
        description=task.card.description + OUTPUT_DESCRIPTION,
        classes=dataset.classes,
        decision={"weights": validation.class_weights, "min_confidence": 0.0},
        training=task.settings.model_dump() | provenance,
        scores=validation.compute_scores(),
    )
