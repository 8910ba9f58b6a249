"""Train a label-free cell counter."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.core.parallel import map_in_threads
from dropscope.core.progress import track_progress
from dropscope.core.types import PixelArray
from dropscope.counting.counts import MAX_CELL_COUNT, get_count_classes
from dropscope.counting.crops import CIRCLE_COLUMNS, crop_droplets, read_circles, read_droplet_crops
from dropscope.io.movie.channels import find_channels
from dropscope.io.movie.movie import Movie, MovieSource
from dropscope.io.movie.stills import group_rows_by_image, open_images
from dropscope.io.tables.files import TableSource, read_table
from dropscope.models.card import CropGeometry, ModelCard
from dropscope.models.model import ModelSource
from dropscope.tracks.validity import is_valid_droplet
from dropscope.train.classification.dataset import (
    GROUPINGS,
    Dataset,
    list_class_directories,
    match_labelled_files,
    select_labelled_rows,
    subsample_examples,
)
from dropscope.train.classification.trainer import ClassifierTask, ClassifierTraining, train_classifier
from dropscope.train.counter.networks import ARCHITECTURES, HALF_WIDTH_RADII
from dropscope.train.engine.initialisation import load_pretrained_model, select_architecture
from dropscope.train.engine.loop import collect_overrides
from dropscope.train.engine.result import TrainedModel, check_outputs

COUNT_WORDS = {"empty": 0, "none": 0, "zero": 0, "single": 1, "one": 1, "two": 2}
SEVERAL_WORDS = dict.fromkeys(("several", "multiple", "multi", "many"), 2)
LABEL_COLUMNS = ("cells", "label")
FINE_TUNING_EPOCHS = 10
MIN_FINE_TUNING_STEPS = 300
FINE_TUNING_RATE_DIVISOR = 4
BALANCE_EXPONENT = 0.4


def train_counter(
    data: MovieSource | Sequence[MovieSource],
    output: PathLike,
    settings: ClassifierTraining | None = None,
    *,
    labels: TableSource | None = None,
    architecture: str | None = None,
    start: ModelSource = None,
    from_scratch: bool = False,
    max_cells: int = 2,
    brightfield: str | int | None = None,
    overwrite: bool = False,
    **changes: Any,
) -> TrainedModel:
    """Train a label-free cell counter, and write a report beside the model.

    Parameters
    ----------
    data
        A run directory with a stain, a directory of class directories, a list of either, or the images that `labels`
        describes.
    output
        Path of the model file.
    settings
        Only the fields that were given explicitly replace the defaults of the architecture.
    labels
        A table with `cells` or `label`, and with `x`, `y` and `radius` unless each image is one crop.
    architecture
        "small" (default), "resnet50" or "resnet50-plain".
    start
        The model to fine-tune, by default the bundled counter.
    from_scratch
        Whether to start from random weights.
    max_cells
        The last class is this many cells or more.
    brightfield
        Name or index of the bright-field channel.
    overwrite
        Whether existing files may be replaced.
    **changes
        Fields of `settings`, such as `steps`, `seed` or `device`.
    """
    check_outputs(output, overwrite)
    if not 1 <= max_cells <= MAX_CELL_COUNT:
        raise DropscopeError(f"`max_cells` must be from 1 to {MAX_CELL_COUNT}, not {max_cells}.")
    changes = collect_overrides(settings, changes)
    geometry = build_counter_task(architecture, start, from_scratch, **changes).card.input
    sources = [data] if isinstance(data, str) or not isinstance(data, Sequence) else list(data)
    if labels is not None and len(sources) != 1:
        raise DropscopeError("A table of labels describes one movie or directory. Give only that one.")
    parts = [_read_examples(source, labels, brightfield, geometry) for source in sources]
    table = pd.concat([rows.assign(data_set=index) for index, (_, rows) in enumerate(parts)], ignore_index=True)
    table["label"], classes = _parse_labels(table.label, max_cells)
    dataset = Dataset(np.concatenate([crops for crops, _ in parts]), table, classes)
    task = build_counter_task(architecture, start, from_scratch, len(table), **changes)
    return train_classifier(dataset, task, output, overwrite)


def build_counter_task(
    architecture: str | None = None,
    start: ModelSource = None,
    from_scratch: bool = False,
    example_count: int = 0,
    **changes: Any,
) -> ClassifierTask:
    """Select the network, the pretrained model and the settings of a counter.

    Parameters
    ----------
    architecture, start, from_scratch
        As in `train_counter`.
    example_count
        Size of the data set, which determines the number of fine-tuning steps.
    **changes
        Fields of `ClassifierTraining`.
    """
    pretrained = load_pretrained_model("counter", architecture, start, from_scratch)
    name = select_architecture(ARCHITECTURES, architecture, pretrained)
    defaults = ARCHITECTURES[name]
    settings = defaults.settings
    if pretrained:
        steps = min(max(FINE_TUNING_EPOCHS * example_count // settings.batch, MIN_FINE_TUNING_STEPS), settings.steps)
        settings = settings.with_changes(steps=steps, learning_rate=settings.learning_rate / FINE_TUNING_RATE_DIVISOR)
    return ClassifierTask(
        build_counter_card(name),
        defaults.build_network,
        defaults.augment,
        settings.with_changes(**changes),
        pretrained,
        BALANCE_EXPONENT,
    )


def build_counter_card(architecture: str) -> ModelCard:
    """Build the part of a counter's card that does not depend on the data.

    Parameters
    ----------
    architecture
        A key of `ARCHITECTURES`.
    """
    return ModelCard(
        task="counter",
        architecture=architecture,
        input_names=("brightfield",),
        input={"size": ARCHITECTURES[architecture].crop_size, "half_width_radii": HALF_WIDTH_RADII},
        description="'pixels' is float32 (droplets, 1, size, size): raw bright-field values, resampled from the square "
        "that extends half_width_radii from each droplet's centre.",
    )


def _read_examples(
    source: MovieSource, labels: TableSource | None, brightfield: str | int | None, geometry: CropGeometry
) -> tuple[PixelArray, pd.DataFrame]:
    """Read one source's crops, and a table with a row for each."""
    table = None
    if labels is not None:
        table = read_table(labels, required=(), optional=(*LABEL_COLUMNS, *CIRCLE_COLUMNS, *GROUPINGS))
        table = select_labelled_rows(
            table.assign(**read_circles(labels)) if "x" in table else table, LABEL_COLUMNS, labels
        )
    if table is not None and "x" in table:
        with open_images(source) as movie:
            return _crop_labelled_droplets(
                movie, find_channels(movie, brightfield, stain="none").brightfield, table, geometry
            )
    if isinstance(source, np.ndarray | Movie):
        raise DropscopeError("To train on a movie, give `labels`, a table with x, y, radius and cells.")
    if table is None and (Path(source) / "run.json").is_file():
        return _read_run_examples(source, geometry)
    table = subsample_examples(list_class_directories(source) if table is None else match_labelled_files(source, table))
    return read_droplet_crops(list(table.file), geometry["size"], geometry["half_width_radii"]), table


def _read_run_examples(directory: PathLike, geometry: CropGeometry) -> tuple[PixelArray, pd.DataFrame]:
    from dropscope.droplets.opening import open_run  # slow to import

    run = open_run(directory)
    if run.manifest.roles.stain is None:
        raise DropscopeError(f"{directory} was run with no stain, so it has no counts to learn from.")
    valid = run.droplets[is_valid_droplet(run.droplets)].dropna(subset="cells")
    table = valid.filter(["position", "frame", "track", *CIRCLE_COLUMNS, "outline"])
    table = table.assign(label=valid.cells.astype(int).astype(str))
    with run.open_movie() as movie:
        return _crop_labelled_droplets(movie, run.manifest.roles.brightfield, table, geometry)


def _crop_labelled_droplets(
    movie: Movie, channel: str, table: pd.DataFrame, geometry: CropGeometry
) -> tuple[PixelArray, pd.DataFrame]:
    image_names = dict(zip(movie.list_images(), movie.image_names, strict=False))

    def crop_image(part: tuple[int, int, pd.DataFrame]) -> tuple[PixelArray, pd.DataFrame]:
        position, frame, rows = part
        image = image_names.get((position, frame), f"position {position}, frame {frame}")
        names = [f"{image} at x {x:.0f}, y {y:.0f}" for x, y in zip(rows.x, rows.y, strict=True)]
        return crop_droplets(
            movie.read(frame, channel, position=position), rows, geometry["size"], geometry["half_width_radii"]
        ), rows.assign(name=names)

    parts = list(group_rows_by_image(movie, subsample_examples(table)))
    if not parts:
        raise DropscopeError(f"No droplet of {movie} has a label.")
    crops, rows = zip(*track_progress(map_in_threads(crop_image, parts), "Reading", len(parts)), strict=True)
    return np.concatenate(crops), pd.concat(rows)


def _parse_labels(labels: pd.Series, max_cells: int) -> tuple[pd.Series, tuple[str, ...]]:
    """Convert numbers and number words to count classes up to `max_cells`. Other labels stay as they are."""
    words = labels.str.lower().str.removesuffix("+")
    numbers = pd.to_numeric(words, errors="coerce").astype(float)
    counts = numbers.fillna(words.map(COUNT_WORDS | (SEVERAL_WORDS if max_cells <= 2 else {})).astype(float))
    if counts.isna().any() and numbers.isna().all():
        return labels, tuple(sorted(labels.unique()))
    if (is_invalid := (counts < 0) | (counts % 1 != 0)).any():
        raise DropscopeError(f"The label '{labels[is_invalid].iloc[0]}' is not a count. Leave unknown counts empty.")
    names = get_count_classes(max_cells)
    return counts.clip(upper=max_cells).astype(int).map(dict(enumerate(names))), names
