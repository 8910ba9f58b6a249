"""Train an appearance encoder on a user's own movies, without labels."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.core.types import BoolArray, FloatArray
from dropscope.droplets.opening import open_run
from dropscope.droplets.pipeline import run
from dropscope.droplets.settings import RunSettings
from dropscope.droplets.store.run_directory import MANIFEST_NAME
from dropscope.io.movie.movie import Movie
from dropscope.models.card import CropGeometry, ModelCard
from dropscope.models.model import ModelSource
from dropscope.tracks.rows import get_feature_columns
from dropscope.train.encoder.contrastive import (
    DESCRIPTION,
    INPUT_NAMES,
    BatchShape,
    PairDataset,
    embed_pairs,
    fit_encoder,
)
from dropscope.train.encoder.metrics import score_features
from dropscope.train.encoder.networks import ARCHITECTURES
from dropscope.train.encoder.pairs import crop_pairs, mine_pairs, sort_by_similarity
from dropscope.train.encoder.report import collect_warnings, write_report
from dropscope.train.engine.checkpoint import get_checkpoint_path
from dropscope.train.engine.export import export_model, load_weights
from dropscope.train.engine.initialisation import load_pretrained_model, select_architecture
from dropscope.train.engine.loop import TrainingSettings, collect_overrides, initialise_torch
from dropscope.train.engine.result import TrainedModel, check_outputs
from dropscope.train.engine.splits import assign_folds

logger = logging.getLogger(__name__)

MIN_PAIRS = 100
MAX_PAIRS = 40_000
MIN_PAIRS_PER_SPLIT = 20
HOLDOUT_FOLD_COUNT = 4
FINE_TUNING_SETTINGS = TrainingSettings(steps=500, learning_rate=6e-4, rounds=10, patience=5)
FROM_SCRATCH_SETTINGS = TrainingSettings(steps=3000, learning_rate=2e-3)
BATCH = BatchShape(group_count=2, pairs_per_group=128)
MAX_SHIFT_PX = 0.5


class _MinedPairs(NamedTuple):
    """The pairs of all movies, sorted by group."""

    table: pd.DataFrame
    crops: FloatArray
    baseline_features: FloatArray
    """Embeddings by the encoder that linked the runs."""


def train_encoder(
    data: PathLike | Sequence[PathLike | Movie],
    output: PathLike,
    settings: TrainingSettings | None = None,
    *,
    architecture: str | None = None,
    start: ModelSource = None,
    from_scratch: bool = False,
    occupied_only: bool = False,
    brightfield: str | int | None = None,
    stain: str | int | None = None,
    umap: bool = True,
    overwrite: bool = False,
    **changes: Any,
) -> TrainedModel:
    """Train an appearance encoder, and write a report beside the model.

    Parameters
    ----------
    data
        One or more movies or run directories. A run directory brings its corrections.
    output
        Path of the model file.
    settings
        Only the fields that were given explicitly replace the defaults.
    architecture
        "small" (default) or "paper".
    start
        The model to fine-tune, by default the bundled encoder.
    from_scratch
        Whether to start from random weights.
    occupied_only
        Whether to use only droplets that contain cells.
    brightfield, stain
        Names or indices of the channels.
    umap
        Whether to add UMAP projections to the report.
    overwrite
        Whether existing files may be replaced.
    **changes
        Fields of `settings`, such as `steps`, `seed` or `device`.

    Returns
    -------
    TrainedModel
        The card's scores hold the held-out figures of the earlier encoder, `before`, and of the new one, `trained`.
    """
    report_path = check_outputs(output, overwrite)
    pretrained = load_pretrained_model("encoder", architecture, start, from_scratch)
    architecture = select_architecture(ARCHITECTURES, architecture, pretrained)
    defaults = FINE_TUNING_SETTINGS if pretrained else FROM_SCRATCH_SETTINGS
    settings = defaults.with_changes(**collect_overrides(settings, changes))
    device = initialise_torch(settings)
    network = ARCHITECTURES[architecture]().to(device)
    if pretrained:
        load_weights(network, pretrained)

    sources: list[PathLike | Movie] = [data] if isinstance(data, str) or not isinstance(data, Sequence) else list(data)
    run_settings = RunSettings(brightfield=brightfield, stain=stain, encoder=pretrained.path if pretrained else None)
    table, crops, baseline_features = _mine_sources(sources, run_settings, occupied_only, network.crop_geometry)
    unit, is_held_out = _split_validation(table, settings.seed)
    logger.info("Mined %d pairs, and held out %d by %s", len(table), is_held_out.sum(), unit)
    groups = table.group.to_numpy()
    training_pairs = PairDataset(torch.as_tensor(crops[~is_held_out]), groups[~is_held_out])
    validation_pairs = PairDataset(torch.as_tensor(crops[is_held_out]), groups[is_held_out])
    del crops
    checkpoint = get_checkpoint_path(output)
    history = fit_encoder(
        network, training_pairs, validation_pairs, settings, BATCH, checkpoint, MAX_SHIFT_PX, bool(pretrained)
    )

    features = embed_pairs(network, validation_pairs).cpu().numpy()
    validation_table = table[is_held_out]
    card = ModelCard(
        task="encoder",
        description=DESCRIPTION,
        architecture=architecture,
        input_names=INPUT_NAMES,
        input=network.crop_geometry,
        training={
            "pairs": len(training_pairs.groups),
            "occupied_only": occupied_only,
            "start": pretrained.checksum if pretrained else None,
            **settings.model_dump(),
        },
        scores={
            "held_out_by": unit,
            "before": score_features(baseline_features[is_held_out], validation_table),
            "trained": score_features(features, validation_table),
        },
    )
    model = export_model(network, validation_pairs.crops[:, 0], card, output, overwrite, ("features",))
    write_report(report_path, card, history, features, validation_table, umap)
    return TrainedModel(model, report_path, collect_warnings(card))


def _mine_sources(
    sources: list[PathLike | Movie], run_settings: RunSettings, occupied_only: bool, geometry: CropGeometry
) -> _MinedPairs:
    tables = []
    crops = []
    baseline_features = []
    for source in sources:
        with tempfile.TemporaryDirectory() as directory:
            if not isinstance(source, Movie) and (Path(source) / MANIFEST_NAME).is_file():
                tracked = open_run(source)
            else:
                tracked = run(source, directory, run_settings)
            table = _subsample_tracks(mine_pairs(tracked.droplets, occupied_only), MAX_PAIRS // len(sources))
            if len(table):
                measured = tracked.table("measured")
                features = measured[get_feature_columns(measured)].to_numpy()
                table = sort_by_similarity(table, features).sort_values(["position", "frame"], kind="stable")
                tables.append(table.assign(movie=tracked.manifest.movie.fingerprint))
                crops.append(crop_pairs(table, tracked, geometry))
                baseline_features.append(features[table[["earlier", "later"]]])
    if (count := sum(map(len, tables))) < MIN_PAIRS:
        subject = "occupied droplets" if occupied_only else "droplets"
        raise DropscopeError(
            f"In {', '.join(map(str, sources))}, {count} {subject} were stationary or confidently linked between "
            f"frames, and training needs {MIN_PAIRS}. Add a movie with less motion."
        )
    table = pd.concat(tables, keys=range(len(tables)), names=["source"]).reset_index("source")
    table["group"] = table.groupby(["source", "position", "frame"]).ngroup()
    table["droplet"] = table.groupby(["movie", "droplet"]).ngroup()
    return _MinedPairs(table, np.concatenate(crops), np.concatenate(baseline_features))


def _split_validation(table: pd.DataFrame, seed: int) -> tuple[str, BoolArray]:
    """Hold out a quarter of the movies or, if that leaves too few pairs on either side, of the droplets."""
    for unit in "movie", "droplet":
        is_held_out = assign_folds(table[unit], HOLDOUT_FOLD_COUNT, seed=seed) == 0
        comparable_count = table[is_held_out].group.duplicated().sum()
        if min(comparable_count, (~is_held_out).sum()) >= MIN_PAIRS_PER_SPLIT:
            return unit, is_held_out
    raise DropscopeError("These movies have too few droplets in a frame to compare them. Add a movie with more.")


def _subsample_tracks(pairs: pd.DataFrame, max_pairs: int) -> pd.DataFrame:
    """Keep about `max_pairs` pairs, in whole tracks."""
    draws = np.random.default_rng(0).random(pairs.droplet.to_numpy().max(initial=0) + 1)
    return pairs[draws[pairs.droplet] * len(pairs) < max_pairs]
