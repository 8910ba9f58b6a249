"""Fine-tune the droplet detector on a few images with masks."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.core.text import format_percent
from dropscope.core.types import FloatArray, PixelArray, RecordArray
from dropscope.core.warnings import QualityWarning
from dropscope.detect.droplets.circles import find_circles
from dropscope.detect.droplets.masks import measure_masks, read_masks
from dropscope.detect.droplets.metrics import count_matches
from dropscope.imaging.outlines import get_discs
from dropscope.imaging.pyramid import Pyramid
from dropscope.io.movie.channels import find_channels
from dropscope.io.movie.movie import MovieSource
from dropscope.io.movie.stills import open_images
from dropscope.models.model import Model, ModelSource, load_model
from dropscope.report.page import Headlines, Notice, Section, write_page
from dropscope.train.detector.examples import CROP_SIDE_PX, Example, build_example, simulate_example
from dropscope.train.detector.fitting import DetectorTraining, fit_detector
from dropscope.train.detector.network import CARD, DetectorNetwork
from dropscope.train.engine.checkpoint import get_checkpoint_path
from dropscope.train.engine.export import export_model, load_weights
from dropscope.train.engine.layers import move_to_device
from dropscope.train.engine.loop import collect_overrides, initialise_torch
from dropscope.train.engine.plots import plot_learning_curves
from dropscope.train.engine.result import TrainedModel, check_outputs

MAX_IMAGE_COUNT = 200
MAX_CROP_COUNT = 600
HELD_OUT_FRACTION = 0.25
SIMULATED_FRACTION = 0.25
"""Simulated stills are mixed in, so that the network keeps rejecting what the given images do not show."""
CROP_RADII_PX = (4.0, 13.0)
"""The range of the median radius in a crop, which covers the scales of estimation and search."""
MIN_HELD_OUT_COUNT = 30


class _LabelledImage(NamedTuple):
    pixels: PixelArray
    outlines: RecordArray


def train_detector(
    images: MovieSource,
    output: PathLike,
    settings: DetectorTraining | None = None,
    *,
    masks: MovieSource,
    start: ModelSource = None,
    brightfield: str | int | None = None,
    overwrite: bool = False,
    **changes: Any,
) -> TrainedModel:
    """Fine-tune the droplet detector, and write a report beside the model.

    The last quarter of the images is held out. Of a single image, its bottom quarter is.

    Parameters
    ----------
    images
        A movie, a still, or a directory or glob of stills.
    output
        Path of the model file.
    settings
        Settings of the training.
    masks
        One label image for each image, in the same order. Every droplet must be labelled.
    start
        The model to fine-tune. By default, the bundled one.
    brightfield
        Name or index of the channel that shows the droplets. By default it is identified automatically.
    overwrite
        Whether existing files may be replaced.
    **changes
        Fields of `settings`.
    """
    report = check_outputs(output, overwrite)
    settings = DetectorTraining(**collect_overrides(settings, changes))
    pretrained = load_model(start, "detector")
    training, held_out = _split_images(_read_labelled_images(images, masks, brightfield))
    rng = np.random.default_rng(settings.seed)
    crop_count = min(settings.steps * settings.batch // 2 + 1, MAX_CROP_COUNT)
    examples = _sample_crops(rng, training, crop_count)
    examples += map(simulate_example, rng.integers(2**31, size=int(SIMULATED_FRACTION * crop_count)).tolist())
    validation = _sample_crops(rng, held_out, crop_count // 10 + 2)

    device = initialise_torch(settings)
    network = DetectorNetwork()
    load_weights(network, pretrained)
    history = fit_detector(move_to_device(network, device), examples, validation, settings, get_checkpoint_path(output))

    inputs = np.stack([example.inputs for example in validation])
    card = CARD.with_changes(training={"start": pretrained.checksum, **settings.model_dump()})
    # The scores go into the card, so they are measured on a first export.
    with tempfile.TemporaryDirectory() as directory:
        trained_f1 = _compute_f1(
            held_out, export_model(network, inputs, card, Path(directory, "m.onnx"), any_size=True)
        )
    held_out_count = sum(len(image.outlines) for image in held_out)
    scores = {"held_out": held_out_count, "f1": trained_f1, "start_f1": _compute_f1(held_out, pretrained)}
    model = export_model(network, inputs, card.with_changes(scores=scores), output, overwrite, any_size=True)
    warnings = _check_scores(model)
    _write_report(report, model, history, warnings, overwrite)
    return TrainedModel(model, report, warnings)


def _read_labelled_images(
    images: MovieSource, masks: MovieSource, brightfield: str | int | None
) -> list[_LabelledImage]:
    with open_images(images) as movie:
        keys = movie.list_images()
        if len(keys) > MAX_IMAGE_COUNT:
            raise DropscopeError(f"{movie} has {len(keys)} images. Fine-tuning takes at most {MAX_IMAGE_COUNT}.")
        channel = find_channels(movie, brightfield, stain="none").brightfield
        labelled = []
        for position, frame in keys:
            pixels = movie.read(frame, channel, position=position)
            outlines = measure_masks(read_masks(masks, movie, position, frame), pixels.shape)
            labelled.append(_LabelledImage(pixels, outlines))
    return labelled


def _split_images(images: list[_LabelledImage]) -> tuple[list[_LabelledImage], list[_LabelledImage]]:
    if len(images) > 1:
        split_index = len(images) - max(round(HELD_OUT_FRACTION * len(images)), 1)
        training, held_out = images[:split_index], images[split_index:]
    else:
        pixels, outlines = images[0]
        row = round((1 - HELD_OUT_FRACTION) * len(pixels))
        lower = outlines[outlines["y"] >= row]
        lower["y"] -= row
        training = [_LabelledImage(pixels[:row], outlines[outlines["y"] < row])]
        held_out = [_LabelledImage(pixels[row:], lower)]
    if not all(any(len(image.outlines) for image in part) for part in (training, held_out)):
        raise DropscopeError(
            "`masks` must label droplets both in the first three quarters of the data and in the last."
        )
    return training, held_out


def _sample_crops(rng: np.random.Generator, images: list[_LabelledImage], count: int) -> list[Example]:
    """Cut crops at random scales and positions."""
    radius = np.median(np.concatenate([image.outlines["radius"] for image in images]))
    pyramids = [Pyramid(image.pixels) for image in images]
    examples = []
    for index in rng.integers(len(images), size=count):
        pixels, outlines = pyramids[index].levels[0], images[index].outlines
        scale = max(radius / np.exp(rng.uniform(*np.log(CROP_RADII_PX))), 1)
        extent = np.minimum(int(CROP_SIDE_PX * scale), pixels.shape[::-1])
        left, top = rng.integers(pixels.shape[::-1] - extent + 1)
        size = np.maximum(np.rint(extent / scale), 1).astype(int)
        window = pixels[top : top + extent[1], left : left + extent[0]].astype(np.float32)
        crop = cv2.resize(window, size.tolist(), interpolation=cv2.INTER_AREA)
        centres: FloatArray = (get_discs(outlines)[:, :2] - [left, top] + 0.5) * size / extent - 0.5
        is_near = (np.abs(centres - size / 2) < CROP_SIDE_PX).all(axis=1)
        rays = (1 + outlines["deviation"][is_near]) * outlines["radius"][is_near, None] / scale
        examples.append(build_example(crop, centres[is_near], rays))
    return examples


def _compute_f1(images: list[_LabelledImage], model: Model) -> float:
    counts = [
        count_matches(
            get_discs(outlines), find_circles(pixels, detector=model)[["x", "y", "radius"]].to_numpy(), pixels.shape
        )
        for pixels, outlines in images
    ]
    recalled, labelled, correct, found = np.sum(counts, axis=0)
    return float((recalled + correct) / max(labelled + found, 1))


def _check_scores(model: Model) -> list[QualityWarning]:
    scores = model.card.scores
    warnings = []
    if scores["held_out"] < MIN_HELD_OUT_COUNT:
        message = f"Only {scores['held_out']} droplets were held out, so the scores are uncertain."
        warnings.append(QualityWarning(code="few_held_out", message=message, values={"held_out": scores["held_out"]}))
    if scores["f1"] < scores["start_f1"]:
        message = "The new model is worse than its start on the held-out droplets. Check that every droplet has a mask."
        warnings.append(QualityWarning(code="no_improvement", message=message, values={"f1": scores["f1"]}))
    return warnings


def _write_report(
    path: Path, model: Model, history: pd.DataFrame, warnings: list[QualityWarning], overwrite: bool
) -> None:
    scores = model.card.scores
    headlines = Headlines(
        [
            (format_percent(scores["start_f1"]), "F1 before"),
            (format_percent(scores["f1"]), "F1 after"),
            (f"{scores['held_out']:,}", "held-out droplets"),
        ]
    )
    blocks = [headlines, *(Notice(warning.text) for warning in warnings), plot_learning_curves([history])]
    write_page(path, f"Droplet detector {model.path.name}", [Section("Held-out droplets", blocks)], overwrite)
