"""Depth from defocus: a model's prediction for each crop, then smoothing and flagging along each track."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.types import FloatArray, PixelArray, RecordArray
from dropscope.swimmers.recording import PreparedRecording, Recording
from dropscope.swimmers.smoothing import smooth_tracks

if TYPE_CHECKING:
    from dropscope.models.model import Model

PIXEL_SIZE_TOLERANCE = 0.02
Z_SCORE_90 = 1.645
MAX_INTERPOLATED_FRAMES = 5  # From the nearest reliable detection.
MEDIAN_WINDOW_FRAMES = 9
MAX_MEDIAN_NOVELTY = 1
MAX_NOVELTY = 1.3
PREDICTION_COLUMNS = ["z_raw_um", "z_std_um", "novelty"]


def check_model(model: Model, recording: Recording) -> None:
    """Raise an error unless a recording has the pixel size that a model was trained at.

    Parameters
    ----------
    model
        A depth model.
    recording
        The recording to analyse.
    """
    trained_size_um = model.card.input["pixel_size_um"]
    if not recording.pixel_size_um:
        raise DropscopeError(
            f"{recording.movie} does not state its pixel size, and {model.path} requires {trained_size_um:.4g} um "
            "per pixel. Give the movie's with `pixel_size_um`."
        )
    if abs(recording.pixel_size_um / trained_size_um - 1) > PIXEL_SIZE_TOLERANCE:
        raise DropscopeError(
            f"{recording.movie} has a pixel size of {recording.pixel_size_um:.4g} um, but {model.path} was trained at "
            f"{trained_size_um:.4g} um. Defocus differs with other optics: train a model for this microscope."
        )


def create_depth_predictor(
    model: Model, prepared: PreparedRecording
) -> Callable[[PixelArray, RecordArray], FloatArray]:
    """Create a function that maps a frame and its blobs to `PREDICTION_COLUMNS`, in micrometres of stage travel.

    Parameters
    ----------
    model
        A depth model.
    prepared
        The recording that the frames come from.
    """
    extract_crops = prepared.create_cropper(model.card.input["size"])
    return lambda image, blobs: np.column_stack(
        list(model.compute_outputs(extract_crops(image, blobs)[:, None]).values())
    )


def add_depths(table: pd.DataFrame, model: Model, medium_index: float) -> pd.DataFrame:
    """Convert `PREDICTION_COLUMNS` into `z_um`, its uncertainty and `out_of_range`.

    Parameters
    ----------
    table
        The tracks of one position, sorted by track and frame.
    model
        The model that made the predictions.
    medium_index
        The refractive index that converts stage travel into depth.
    """
    low, high = model.card.training["range_um"]
    is_occluded = table.overlapping | table.at_border | table.length.isna()
    # One crop's outputs are noisy, so their rolling medians are tested too, and novelty's with a stricter limit.
    median_z, median_novelty = (
        table[["z_raw_um", "novelty"]]
        .mask(is_occluded)
        .groupby(table.track)
        .rolling(MEDIAN_WINDOW_FRAMES, 1, center=True)
        .median()
        .to_numpy()
        .T
    )
    is_out_of_range = ~table.z_raw_um.between(low, high) | (median_z < low) | (median_z > high)
    is_out_of_range |= (median_novelty > MAX_MEDIAN_NOVELTY) | (table.novelty > MAX_NOVELTY)
    is_reliable = (~is_occluded & ~is_out_of_range).to_numpy()
    track = table.track.to_numpy()
    frame = table.frame.to_numpy()
    raw = table.z_raw_um.to_numpy()
    raw_std = table.z_std_um.to_numpy()
    z = smooth_tracks(track, frame, raw.astype(float), is_reliable / raw_std**2)

    # The variance of an interpolated depth grows with the distance to the nearest reliable detection.
    reliable = table[["frame", "z_std_um"]].where(pd.Series(is_reliable, table.index)).groupby(track)
    before, after = reliable.ffill(), reliable.bfill()
    frame_distance = np.fmin(frame - before.frame, after.frame - frame)
    changes = np.diff(z)[(np.diff(track) == 0) & is_reliable[1:] & is_reliable[:-1]]
    step_variance = (1.5 * np.quantile(np.abs(changes), 0.8)) ** 2 if len(changes) else 0
    variance = (
        pd.concat([before.z_std_um, after.z_std_um], axis=1).mean(axis=1) ** 2 + step_variance * frame_distance**2
    )
    has_depth = (frame_distance <= MAX_INTERPOLATED_FRAMES) & (is_occluded | ~is_out_of_range)
    z = medium_index * pd.Series(z, table.index).where(has_depth)
    std = medium_index * np.sqrt(variance).where(has_depth)
    return table.drop(columns=PREDICTION_COLUMNS).assign(
        z_um=z,
        z_std_um=std,
        z_low_um=z - Z_SCORE_90 * std,
        z_high_um=z + Z_SCORE_90 * std,
        z_raw_um=medium_index * raw,
        out_of_range=is_out_of_range & ~is_occluded,
    )
