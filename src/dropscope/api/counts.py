"""Label-free cell counts of a movie, of stills, or of a directory of crops."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.parallel import map_in_threads
from dropscope.core.progress import announce_notes, track_progress
from dropscope.counting.counts import count_crop_files, count_label_free
from dropscope.counting.crops import read_circles
from dropscope.detect.droplets.movies import detect_droplets
from dropscope.io.movie.channels import find_channels
from dropscope.io.movie.movie import Movie, MovieSource, read_image
from dropscope.io.movie.stills import get_relative_names, group_rows_by_image, list_crop_files, open_images
from dropscope.io.tables.files import TableSource
from dropscope.models.model import ModelSource, load_model

logger = logging.getLogger(__name__)

MAX_CROP_SIDE_PX = 200
"""A directory of larger images holds whole fields of view."""


def count(
    images: MovieSource,
    circles: TableSource | None = None,
    model: ModelSource = None,
    *,
    brightfield: str | int | None = None,
    crops: bool | None = None,
    min_confidence: float | None = None,
    abstain: bool = True,
) -> pd.DataFrame:
    """Count the cells in every droplet from bright-field alone.

    Parameters
    ----------
    images
        A movie, stills, or a directory of crops with one centred droplet each.
    circles
        Table of `x`, `y` and `radius` in pixels, with `image` or `frame`. By default the droplets are detected.
    model
        A counter. By default the bundled one.
    brightfield
        Name or index of the bright-field channel. By default it is identified automatically.
    crops
        Whether a directory holds crops. By default it does if its first image is at most 200 px wide and high.
    min_confidence
        Below this probability `cells` is empty. By default the model's own threshold.
    abstain
        Whether to give no count for giant drops, and for droplets or images outside the training distribution.

    Returns
    -------
    pandas.DataFrame
        One row per droplet: its circle or `image`, `cells`, `confidence`, `p_<class>` for each class, and `novelty`.
        A `cells` or `label` of `circles` is kept as `cells_given` or `label_given`.
    """
    model = load_model(model, "counter")
    if circles is None and (_is_crop_directory(images) if crops is None else crops):
        if isinstance(images, np.ndarray | Movie):
            raise DropscopeError("With `crops=True`, the input must be a directory of images.")
        files = list_crop_files(images)
        logger.info("Counting cells in %d crops", len(files))
        counts = count_crop_files(files, model, min_confidence, abstain)
        return pd.DataFrame({"image": get_relative_names(files, images)}).join(counts)
    with open_images(images) as movie:
        announce_notes(movie.notes)
        channel = find_channels(movie, brightfield, stain="none").brightfield
        table = detect_droplets(movie, brightfield=channel) if circles is None else read_circles(circles)
        logger.info("Counting cells in %d droplets", len(table))

        def count_image(group: tuple[int, int, pd.DataFrame]) -> pd.DataFrame:
            position, frame, rows = group
            return count_label_free(movie.read(frame, channel, position=position), rows, model, min_confidence, abstain)

        groups = list(group_rows_by_image(movie, table)) or [(0, 0, table)]
        counts = pd.concat(track_progress(map_in_threads(count_image, groups), "Counting", len(groups)))
    return table.rename(columns={"cells": "cells_given", "label": "label_given"}).assign(**counts)


def _is_crop_directory(images: MovieSource) -> bool:
    if isinstance(images, np.ndarray | Movie) or not Path(images).is_dir() or Path(images).suffix == ".zarr":
        return False
    return max(read_image(list_crop_files(images)[0]).shape) <= MAX_CROP_SIDE_PX
