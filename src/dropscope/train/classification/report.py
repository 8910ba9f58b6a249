"""The HTML report and the warnings of a trained classifier."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve

from dropscope.core.warnings import QualityWarning
from dropscope.models.card import ModelCard
from dropscope.report.page import Block, Collapsible, Headlines, Notice, Plot, Section, write_page
from dropscope.report.style import COLOURS, create_figure
from dropscope.train.classification.dataset import Dataset
from dropscope.train.classification.metrics import CrossValidation, compute_auc
from dropscope.train.engine.plots import plot_learning_curves

GALLERY_COLUMNS = 10
GALLERY_ROWS = 4
MAX_HORIZONTAL_LABELS = 4
MARKED_CONFIDENCES = (0.5, 0.75, 0.9, 0.99)
MIN_HELD_OUT_PER_CLASS = 20
MIN_AUC = 0.6


def write_report(
    path: Path,
    card: ModelCard,
    dataset: Dataset,
    validation: CrossValidation,
    extra_sections: Sequence[Section],
    overwrite: bool,
) -> None:
    """Write the training report.

    Parameters
    ----------
    path
        The HTML file.
    card
        The trained model's card.
    dataset
        All labelled crops.
    validation
        The held-out predictions.
    extra_sections
        The task's own sections.
    overwrite
        Whether an existing file may be replaced.
    """
    names = [name.replace("$", r"\$") for name in dataset.classes]  # matplotlib reads $...$ as mathematics
    headlines = [
        (f"{card.scores['accuracy']:.1%}", "accuracy"),
        (f"{card.scores['mean_class_accuracy']:.1%}", "balanced accuracy"),
        (f"{card.scores['auc']:.3f}", "area under the ROC curve"),
        (f"{card.scores['calibration_error']:.3f}", "calibration error"),
    ]
    method = (
        f"These figures are for {len(validation.rows):,} examples, each scored by a network that was trained without "
        f"its {validation.grouping.replace('_', ' ')}. The saved model was then trained on all {len(dataset.crops):,}."
    )
    summary: list[Block] = [
        Headlines(headlines),
        *(Notice(warning.text) for warning in collect_warnings(card)),
        method,
        _tabulate_classes(dataset, validation),
        _tabulate_folds(validation),
    ]
    plots = [
        _plot_confusion_matrix(validation, names),
        _plot_roc_curves(validation, names),
        _plot_accuracy_against_coverage(validation),
        plot_learning_curves(validation.histories),
    ]
    sections = [
        Section("Summary", summary),
        Section("On held-out examples", plots),
        *extra_sections,
        Section("Misclassified examples", _plot_misclassified(dataset, validation, names)),
    ]
    write_page(path, f"Training report: {card.task}", sections, overwrite, subtitle=f"Network: {card.architecture}")


def collect_warnings(card: ModelCard) -> list[QualityWarning]:
    """Collect the reasons to doubt a classifier or its held-out scores.

    Parameters
    ----------
    card
        The trained model's card.
    """
    scores = card.scores
    warnings = []
    if scores["held_out_by"] == "crop":
        message = (
            "No experiment or image could be held out whole, so single crops were. If a cell appears in several "
            "crops, the scores are too high. Put each experiment in its own subdirectory of each class's directory."
        )
        warnings.append(QualityWarning(code="ungrouped_validation", message=message))
    counts = dict(zip(card.classes, map(sum, scores["confusion"]), strict=True))
    if rare := [f"{count} '{name}'" for name, count in counts.items() if count < MIN_HELD_OUT_PER_CLASS]:
        message = f"Only {' and '.join(rare)} were held out, so scores and probabilities are imprecise. Label more."
        values = {"min_class_count": min(counts.values())}
        warnings.append(QualityWarning(code="small_validation_set", message=message, values=values))
    if not scores["auc"] >= MIN_AUC:  # also if it is NaN
        message = "The model does little better than chance. Check that the labels belong to these images."
        warnings.append(QualityWarning(code="low_auc", message=message, values={"auc": scores["auc"]}))
    return warnings


def _tabulate_classes(dataset: Dataset, validation: CrossValidation) -> pd.DataFrame:
    matrix = pd.DataFrame(validation.compute_confusion_matrix())
    true_positives = np.diag(matrix)
    columns = {
        "class": dataset.classes,
        "examples": dataset.class_counts,
        "held out": matrix.sum(axis=1),
        "recall": true_positives / matrix.sum(axis=1),
        "precision": true_positives / matrix.sum(axis=0),
    }
    return pd.DataFrame(columns)


def _tabulate_folds(validation: CrossValidation) -> Collapsible:
    predicted, _ = validation.predict_classes()
    is_correct = pd.Series(predicted == validation.labels).groupby(validation.fold + 1)
    return Collapsible("Each fold", is_correct.agg(examples="size", accuracy="mean").reset_index(names="fold"))


def _plot_confusion_matrix(validation: CrossValidation, names: list[str]) -> Plot:
    matrix = validation.compute_confusion_matrix()
    fractions = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    figure, axes = create_figure()
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for row, column in zip(*np.nonzero(matrix), strict=True):
        colour = "white" if fractions[row, column] > 0.5 else "black"
        axes.text(column, row, f"{matrix[row, column]:,}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(names)), names, rotation=90 if len(names) > MAX_HORIZONTAL_LABELS else 0)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Prediction", ylabel="Label")
    return Plot(figure, "Confusion matrix. The shade is the fraction of each row.")


def _plot_roc_curves(validation: CrossValidation, names: list[str]) -> Plot:
    figure, axes = create_figure()
    labels = [1] if len(names) == 2 else range(len(names))  # the two curves of a binary problem mirror each other
    for label in labels:
        scores = validation.probabilities[:, label]
        is_positive = validation.labels == label
        auc = compute_auc(scores[is_positive], scores[~is_positive])
        false_positive_rate, true_positive_rate, _ = ([], [], []) if np.isnan(auc) else roc_curve(is_positive, scores)
        # The leading space keeps matplotlib from hiding a name that starts with an underscore.
        axes.plot(false_positive_rate, true_positive_rate, label=f" {names[label]}: {auc:.3f}")
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel="False positive rate", ylabel="True positive rate")
    axes.legend(title="Area", frameon=False, loc="lower right")
    return Plot(figure, "ROC curves, each class against the rest.")


def _plot_accuracy_against_coverage(validation: CrossValidation) -> Plot:
    predicted, confidence = validation.predict_classes()
    order = np.argsort(-confidence)
    kept_count = np.arange(1, len(order) + 1)
    coverage = 100 * kept_count / len(order)
    accuracy = 100 * np.cumsum((predicted == validation.labels)[order]) / kept_count
    figure, axes = create_figure()
    start = len(order) // 10  # the accuracy of fewer examples is too noisy to show
    axes.plot(coverage[start:], accuracy[start:])
    for threshold, colour in zip(MARKED_CONFIDENCES, COLOURS[1:], strict=False):
        if count := np.count_nonzero(confidence >= threshold):
            axes.plot(coverage[count - 1], accuracy[count - 1], "o", color=colour, label=str(threshold))
    axes.set(xlabel="Kept (%)", ylabel="Accuracy among those kept (%)")
    if len(axes.lines) > 1:
        axes.legend(title="Minimum confidence", frameon=False, loc="lower left")
    return Plot(figure, "Abstaining below a confidence: accuracy against the fraction kept.")


def _plot_misclassified(dataset: Dataset, validation: CrossValidation, names: list[str]) -> list[Block]:
    predicted, confidence = validation.predict_classes()
    errors = np.flatnonzero(predicted != validation.labels)
    errors = errors[np.argsort(-confidence[errors])][: GALLERY_COLUMNS * GALLERY_ROWS]
    if len(errors) == 0:
        return ["Every held-out example was classified correctly."]
    figure, _ = create_figure(math.ceil(len(errors) / GALLERY_COLUMNS), GALLERY_COLUMNS, size=(0.95, 1.3))
    for axes in figure.axes:
        axes.set_axis_off()
    for number, (axes, row) in enumerate(zip(figure.axes, errors, strict=False), 1):
        axes.imshow(dataset.crops[validation.rows[row], 0], cmap="gray")
        prediction = f"{names[predicted[row]]} {confidence[row]:.2f}"
        axes.set_title(f"{number}. {names[validation.labels[row]]}\n\N{RIGHTWARDS ARROW} {prediction}", fontsize=7)
    sources = dataset.table.name.iloc[validation.rows[errors]].to_numpy()
    caption = "The most confident errors: the label, then the prediction and its probability. Some may be wrong labels."
    return [
        Plot(figure, caption),
        Collapsible("Their sources", pd.DataFrame({"number": 1 + np.arange(len(errors)), "example": sources})),
    ]
