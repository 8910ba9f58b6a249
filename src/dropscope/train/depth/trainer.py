"""Train a depth model, on a tilted slide or on cells at known depths."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from dropscope.core.files import PathLike
from dropscope.core.types import FloatArray
from dropscope.core.warnings import QualityWarning
from dropscope.io.movie.movie import MovieSource
from dropscope.models.card import ModelCard
from dropscope.models.model import Model
from dropscope.swimmers.accuracy import write_training_report
from dropscope.swimmers.dataset import DepthDataset, LabellingSettings, build_depth_dataset
from dropscope.swimmers.metrics import compute_depth_metrics
from dropscope.train.depth.ensemble import fit_ensemble
from dropscope.train.depth.networks import INFERENCE_BATCH_SIZE, Ensemble
from dropscope.train.depth.paper import PAPER_BATCH_SIZE, fit_paper_network
from dropscope.train.engine.checkpoint import get_checkpoint_path
from dropscope.train.engine.export import export_model
from dropscope.train.engine.loop import TrainingSettings, collect_overrides, initialise_torch
from dropscope.train.engine.result import TrainedModel, check_outputs

logger = logging.getLogger(__name__)

ENSEMBLE_SETTINGS = TrainingSettings(steps=400, learning_rate=3e-3, weight_decay=0.1, rounds=20)
PAPER_SETTINGS = TrainingSettings(learning_rate=5e-4, weight_decay=0, rounds=100, patience=100)
PAPER_EPOCHS = 500

# Far from focus, a model's range ends at its median estimate for this fraction of the labels' range.
SATURATED_FRACTION = 0.15
NEAR_FOCUS_FRACTION = 0.25  # of the labels' range
# Near focus, it extends beyond the labels by the larger of these margins.
RANGE_MARGIN_HALF_GAPS = 0.8
RANGE_MARGIN_SDS = 2

# Thresholds of the warnings.
MIN_TRACKS = 40
MIN_DISTINCT_DEPTHS = 12
MAX_RELATIVE_ERROR = 0.12  # fraction of the labels' range

OUTPUT_NAMES = ("z_um", "z_std_um", "novelty")
DESCRIPTION = (
    "Input: crops (n, 1, size, size) on whole pixels around a cell, of the frame less its background, with the sign "
    "that makes the cell positive. Outputs: z_um, the stage travel from the focal plane to the cell, negative below; "
    "z_std_um, its standard deviation; novelty, over 1 for a crop unlike the training movie's, or on the other "
    "side of focus."
)


class DepthTraining(LabellingSettings):
    """Settings for labelling the crops and for training a depth model."""

    architecture: Literal["ensemble", "paper"] = "ensemble"
    steps: int | None = Field(None, ge=1)
    """Number of batches. By default 400 for the ensemble, and 500 epochs for the paper's network."""
    seed: int = Field(0, ge=0, lt=2**32)
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"


def train_depth(
    data: MovieSource | Sequence[MovieSource],
    output: PathLike,
    settings: DepthTraining | None = None,
    *,
    overwrite: bool = False,
    **changes: Any,
) -> TrainedModel:
    """Train a depth model, and write a report beside it.

    Parameters
    ----------
    data
        Movies of a tilted slide, or movies or z-stacks at known depths.
    output
        Path of the model file.
    settings
        The labelling, which needs `tilt` or `depths`, and the training.
    overwrite
        Whether existing files may be replaced.
    **changes
        Fields of `settings`, such as `tilt`, `steps`, `seed` or `device`.

    Returns
    -------
    TrainedModel
        `tables["validation"]` has the `label`, `z_um` and `z_std_um` of each held-out crop.
    """
    report_path = check_outputs(output, overwrite)
    settings = DepthTraining(**collect_overrides(settings, changes))
    initialise_torch(TrainingSettings(device=settings.device))  # refuses a missing GPU before the movies are read
    movies: list[Any] = list(data) if isinstance(data, list | tuple) else [data]
    dataset = build_depth_dataset(movies, settings)
    logger.info("Labelled %d crops", len(dataset.table))
    model, validation = _fit_and_export(dataset, output, settings, overwrite)
    warnings = list(_collect_warnings(dataset, model.card, settings))
    write_training_report(report_path, model.card, validation, [warning.text for warning in warnings], overwrite)
    return TrainedModel(model, report_path, warnings, {"validation": validation})


def _fit_and_export(
    dataset: DepthDataset, output: PathLike, settings: DepthTraining, overwrite: bool
) -> tuple[Model, pd.DataFrame]:
    table = dataset.table
    overrides = settings.model_dump(include={"steps", "seed", "device"}, exclude_none=True)
    checkpoint = get_checkpoint_path(output)
    network: torch.nn.Module
    if settings.architecture == "paper":
        overrides.setdefault("steps", int(PAPER_EPOCHS * (~table.held_out).sum() / PAPER_BATCH_SIZE))
        loop_settings = PAPER_SETTINGS.with_changes(**overrides)
        network, calibration = fit_paper_network(dataset, loop_settings, checkpoint)
    else:
        loop_settings = ENSEMBLE_SETTINGS.with_changes(**overrides)
        network, calibration = fit_ensemble(dataset, bool(settings.tilt), loop_settings, checkpoint)

    validation_crops = dataset.crops[table.held_out][:, None]
    validation = _predict_depths(network, validation_crops)
    validation.insert(0, "label", table.label[table.held_out].to_numpy())
    margin = max(RANGE_MARGIN_HALF_GAPS * calibration.half_gap, RANGE_MARGIN_SDS * calibration.error)
    card = ModelCard(
        task="depth",
        description=DESCRIPTION,
        architecture=settings.architecture,
        input_names=("background_subtracted",),
        input={"size": settings.crop_size, "pixel_size_um": dataset.pixel_size},
        training={
            **settings.model_dump(mode="json", include={"tilt", "focus_edge", "depths", "z_step", "seed"}),
            "steps": loop_settings.steps,
            "crops": len(table),
            "tracks": table.track.nunique(),
            "range_um": _find_valid_range(network, dataset, margin),
            "detects_focus_side": isinstance(network, Ensemble) and bool(network.side_sign),
        },
        scores={
            **compute_depth_metrics(validation.z_um, validation.label),
            "own_error_um": float(validation.z_std_um.median()),
            "label_reach_um": calibration.half_gap,
        },
    )
    return export_model(network, validation_crops, card, output, overwrite, OUTPUT_NAMES), validation


def _find_valid_range(network: torch.nn.Module, dataset: DepthDataset, margin: float) -> list[float]:
    """Find the lowest and the highest estimate, in micrometres, that counts as a depth.

    The output saturates: all cells beyond the labels get about the estimate of the last ones within them, so such an
    estimate is only a bound. With few distinct labels, every estimate would be one, and the range includes them all.
    """
    label = dataset.table.label
    span = np.ptp(label)
    limits = []
    for end, direction in (label.min(), -1), (label.max(), 1):
        if abs(end) < NEAR_FOCUS_FRACTION * span or label.nunique() < MIN_DISTINCT_DEPTHS:
            limits.append(float(end + direction * margin))
        else:
            crops = dataset.crops[(label - end).abs() <= SATURATED_FRACTION * span][:, None]
            limits.append(float(_predict_depths(network, crops).z_um.median()))
    return limits


def _predict_depths(network: torch.nn.Module, crops: FloatArray) -> pd.DataFrame:
    network.cpu().eval()
    with torch.no_grad():
        outputs = [
            torch.stack(network(part.float()), 1) for part in torch.from_numpy(crops).split(INFERENCE_BATCH_SIZE)
        ]
    return pd.DataFrame(torch.cat(outputs).numpy().astype(float), columns=OUTPUT_NAMES).drop(columns="novelty")


def _collect_warnings(dataset: DepthDataset, card: ModelCard, settings: DepthTraining) -> Iterator[QualityWarning]:
    if (track_count := dataset.table.track.nunique()) < MIN_TRACKS:
        message = (
            f"The model has seen only {track_count} cell(s) or tracks, so its scores and uncertainties may not hold "
            "for others. Record more cells, or for longer."
        )
        yield QualityWarning(code="few_tracks", message=message, values={"track_count": track_count})
    if not settings.tilt and (depth_count := dataset.table.label.nunique()) < MIN_DISTINCT_DEPTHS:
        message = (
            f"With only {depth_count} depths to learn from, estimates cluster at those depths. A tilted slide avoids "
            "that."
        )
        yield QualityWarning(code="few_depths", message=message, values={"depth_count": depth_count})
    if card.architecture == "ensemble" and not card.training["detects_focus_side"]:
        message = (
            "These cells look much the same on both sides of focus, so a cell on the other side would get a mirrored "
            "depth. Keep the focal plane outside the chamber, or close the condenser's diaphragm and train again."
        )
        yield QualityWarning(code="ambiguous_focus_side", message=message)
    if (error := card.scores["own_error_um"]) > MAX_RELATIVE_ERROR * np.ptp(dataset.table.label):
        message = (
            "The error is large for the range of depths. Check the labels, and that the cells go well out of focus."
        )
        yield QualityWarning(code="large_depth_error", message=message, values={"error_um": error})
