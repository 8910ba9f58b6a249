"""Reading and classification of cell crops."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.core.parallel import map_in_threads
from dropscope.core.progress import track_progress
from dropscope.core.types import FloatArray, PixelArray
from dropscope.io.movie.movie import read_image
from dropscope.io.movie.stills import get_background_path, get_relative_names, list_crop_files
from dropscope.models.classification import classify_crops, decide_classes, get_probability_columns, is_in_distribution
from dropscope.models.model import ModelSource, load_model

logger = logging.getLogger(__name__)

BATCH_SIZE = 4096


def classify_folder(folder: PathLike, model: ModelSource, background: PathLike | None = None) -> pd.DataFrame:
    """Classify every cell crop in a directory and its subdirectories.

    Parameters
    ----------
    folder
        Directory of images, each centred on one cell.
    model
        A viability model.
    background
        One image of the empty nozzle for all crops, for a model that subtracts it. By default each crop's own is used.

    Returns
    -------
    pandas.DataFrame
        One row per image: `image`, `label`, `p_<class>` such as `p_viable`, and `novelty`. `label` is empty for crops
        outside the training distribution, whose probabilities are unreliable.
    """
    model = load_model(model, "viability")
    size = model.card.input["size"]
    subtracts_background = model.card.input["channels"] == 2
    if background is not None and not subtracts_background:
        raise DropscopeError(f"{model.path} was trained without background images, so it takes no `background`.")
    files = list_crop_files(folder)
    logger.info("Classifying %d crops in %s", len(files), folder)
    batches = (files[start : start + BATCH_SIZE] for start in range(0, len(files), BATCH_SIZE))
    tables = [classify_crops(model, read_cells(batch, size, subtracts_background, background)) for batch in batches]
    predictions = pd.concat(tables, ignore_index=True)
    class_indices, _ = decide_classes(model, predictions[get_probability_columns(model)].to_numpy(), None)
    labels = class_indices.map(dict(enumerate(model.card.classes))).where(is_in_distribution(predictions.novelty))
    return pd.DataFrame({"image": get_relative_names(files, folder), "label": labels}).join(predictions)


def read_cells(files: list[Path], size: int, with_background: bool, background: PathLike | None) -> FloatArray:
    """Read the central square of each image.

    Parameters
    ----------
    files
        Images, each centred on one cell.
    size
        Side of the square in pixels.
    with_background
        Whether to add the empty nozzle as a second channel.
    background
        One image of the empty nozzle for all files. If None, each file's own NAME.empty image is read.

    Returns
    -------
    FloatArray
        Float32, shape (files, channels, size, size).
    """
    shared_background = None if background is None else read_image(background)

    def read_cell(file: Path) -> FloatArray:
        image = read_image(file)
        planes = [image]
        if with_background:
            empty_nozzle = _read_background(file) if shared_background is None else shared_background
            if empty_nozzle.shape != image.shape:
                background_path = background or get_background_path(file)
                raise DropscopeError(f"{file} and its background, {background_path}, differ in size.")
            planes.append(empty_nozzle)
        height, width = image.shape
        crops = [crop_cell(plane, (width - 1) / 2, (height - 1) / 2, size) for plane in planes]
        return np.stack(crops).astype(np.float32)

    return np.stack(list(track_progress(map_in_threads(read_cell, files), "Reading", len(files))))


def crop_cell(image: PixelArray, x: float, y: float, size: int) -> PixelArray:
    """Crop a square without interpolation. Beyond the image's border the nearest pixel is repeated.

    Parameters
    ----------
    image
        Shape (height, width).
    x, y
        Centre in pixels.
    size
        Side in pixels.
    """
    rows = np.arange(size) + round(y - (size - 1) / 2)
    columns = np.arange(size) + round(x - (size - 1) / 2)
    return image.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")


def _read_background(file: Path) -> PixelArray:
    path = get_background_path(file)
    if not path.exists():
        raise DropscopeError(f"{file} has no image of the empty nozzle, {path.name}. Add it, or give `background`.")
    return read_image(path)
