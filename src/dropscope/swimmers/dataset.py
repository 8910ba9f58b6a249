"""Training crops for depth, labelled by their position on a tilted slide or by the position of the stage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import cv2
import numpy as np
import pandas as pd
from pydantic import Field

from dropscope.core.errors import DropscopeError
from dropscope.core.types import FloatArray
from dropscope.detect.blobs import BLOB_DTYPE, find_blobs
from dropscope.imaging.background import upsample_image
from dropscope.io.movie.movie import MovieSource, open_movie
from dropscope.swimmers.crops import extract_depth_crops
from dropscope.swimmers.recording import PreparedRecording, Recording
from dropscope.swimmers.settings import RecordingSettings
from dropscope.swimmers.tracker import track_swimmers

MAX_CROP_PIXELS = 30_000 * 96 * 96  # Over all crops. Longer movies are subsampled.
MIN_CROPS = 20
MIN_TRAVEL_LENGTHS = 2.5  # A track that covers less is debris or a stationary cell.
HELD_OUT_FRACTION = 0.2


class LabellingSettings(RecordingSettings):
    """Depths are stage travel in micrometres, negative where the cells are below the focal plane."""

    tilt: float | None = Field(None, gt=0, lt=80)
    """The slide's angle in degrees."""
    focus_edge: Literal["right", "left", "top", "bottom"] = "right"
    """The edge of the image at which a tilted slide is in focus. It sinks towards the opposite one."""
    depths: tuple[float, ...] = ()
    """One for each movie; or, for one movie, the steps at which it spends equal times."""
    z_step: float | None = None
    """For z-stacks, the change of depth from each plane to the next. `depths` is then that of the first."""
    crop_size: int = Field(96, ge=24, le=256)


@dataclass
class DepthDataset:
    """`table` has each crop's `label`, its `track`, whether it is `held_out`, and its `weight`."""

    crops: FloatArray
    table: pd.DataFrame
    pixel_size: float


def build_depth_dataset(sources: Sequence[MovieSource], labelling: LabellingSettings) -> DepthDataset:
    """Extract labelled crops from movies or z-stacks, and split off a validation set.

    Parameters
    ----------
    sources
        Movies with a common pixel size.
    labelling
        How their depths are known.
    """
    depths = _get_depths_by_movie(len(sources), labelling)
    pixel_size = _get_common_pixel_size(sources, labelling)
    crops = []
    tables = []
    track_count = 0
    for source, steps in zip(sources, depths, strict=True):
        with open_movie(source) as movie:
            max_crop_count = MAX_CROP_PIXELS / labelling.crop_size**2 / len(sources) / movie.positions
            for position in range(movie.positions):
                recording = Recording(movie, labelling, position)
                is_static = labelling.z_step is not None or (recording.is_stack and len(steps) == recording.frame_count)
                table, crops_by_row = (
                    _label_stack(recording, steps, labelling)
                    if is_static
                    else _label_movie(recording, steps, labelling, max_crop_count)
                )
                tables.append(table.assign(track=track_count + table.track))
                track_count += table.track.to_numpy().max(initial=-1) + 1
                crops += [crops_by_row[row] for row in table.index]
    table = pd.concat(tables, ignore_index=True)[["label", "track", "held_out", "weight"]]
    if (~table.held_out).sum() < MIN_CROPS or not table.held_out.any():
        raise DropscopeError(
            f"Found only {len(table)} unobstructed crops of swimming cells in {movie}, too few to train on. "
            "Record for longer, and check with 'dropscope swim' and `video` that cells are detected."
        )
    if table.label[~table.held_out].nunique() < 2:
        raise DropscopeError(f"Cells were found at only one depth in {movie}. Training needs at least two.")
    if (
        labelling.tilt
        and _measure_sharpness(crops, -table.label.abs()) < 0.6 * _measure_sharpness(crops, table.label.abs()) - 0.01
    ):
        raise DropscopeError(
            f"The cells in {movie} are sharper far from the {labelling.focus_edge} edge than near it, so depths would "
            "come out backwards. Name the edge that is in focus with `focus_edge`."
        )
    return DepthDataset(np.stack(crops), table, pixel_size)


def _measure_sharpness(crops: list[FloatArray], rank: pd.Series) -> float:
    """Measure the fifth of the crops that rank highest: 0 if perfectly smooth, and more for edges and texture.

    On a smooth image, the mean squared difference between pixels grows with the square of their lag. White noise adds
    the same at every lag, and cancels.
    """
    rows = rank.nlargest(len(rank) // 5).index
    sample = np.stack([crops[row] for row in rows[:: len(rows) // 300 + 1]]).astype(np.float32)
    lag_1, lag_2, lag_3 = (np.mean((sample[..., lag:] - sample[..., :-lag]) ** 2) for lag in (1, 2, 3))
    return float((lag_2 - lag_1) / (lag_3 - lag_1 + 1e-12) - 3 / 8)


def _get_depths_by_movie(movie_count: int, labelling: LabellingSettings) -> list[FloatArray]:
    depths = np.array(labelling.depths)
    if labelling.tilt and (len(depths) > 1 or labelling.z_step is not None):
        raise DropscopeError("With `tilt`, give no `z_step` and at most one `depth`: that of the edge nearest focus.")
    if labelling.tilt or (labelling.z_step and len(depths) == 1):
        return [depths if len(depths) else np.zeros(1)] * movie_count
    if len(depths) == movie_count and (labelling.z_step or len(set(depths)) > 1):
        return list(depths[:, None])
    if movie_count == 1 and len(set(depths)) > 1 and labelling.z_step is None:
        return [depths]
    raise DropscopeError(
        "Say how deep the cells are: `tilt` for a tilted slide; one `depth` for each movie, or for each step of one "
        "movie, at two or more depths; or, for z-stacks, the first plane's `depth` and a `z_step` other than 0."
    )


def _get_common_pixel_size(sources: Sequence[MovieSource], labelling: LabellingSettings) -> float:
    sizes = []
    for source in sources:
        with open_movie(source) as movie:
            if not (size := labelling.pixel_size or movie.pixel_size_um):
                raise DropscopeError(f"{movie} does not state its pixel size. Give it with `pixel_size_um`.")
            sizes.append(size)
            if not np.isclose(size, sizes[0], rtol=0.02):
                raise DropscopeError(f"{movie} has a pixel size of {size:.4g} um, and the first movie {sizes[0]:.4g}.")
    return sizes[0]


def _label_movie(
    recording: Recording, depths: FloatArray, labelling: LabellingSettings, max_crop_count: float
) -> tuple[pd.DataFrame, dict[int, FloatArray]]:
    """Track and label moving cells. Return the usable rows, and the crops by row number."""
    prepared = PreparedRecording(recording)
    extract_crops = prepared.create_cropper(labelling.crop_size)
    stride = max(1, round(prepared.detector.swimmers_per_frame * recording.frame_count / max_crop_count))
    records = []
    crops: dict[int, FloatArray] = {}
    row_count = 0
    for frame, (image, swimmers) in enumerate(
        track_swimmers(prepared.detector, prepared.iterate_frames("Finding cells"))
    ):
        if frame % stride == 0:
            crops |= dict(enumerate(extract_crops(image, swimmers).astype(np.float16), row_count))
        records.append(swimmers)
        row_count += len(swimmers)
    table = pd.DataFrame(np.concatenate(records))
    tracks = table.groupby("track")
    step = table.frame * len(depths) / recording.frame_count
    table["label"] = depths[step.astype(int)]
    table["held_out"] = step % 1 >= 1 - HELD_OUT_FRACTION - 1e-9
    # A stationary cell gives near-duplicate crops, which get a low weight.
    table["weight"] = 0.05 + (np.hypot(tracks.x.diff(), tracks.y.diff()) / (0.1 * table.length)).clip(upper=1).fillna(1)
    is_usable = ~table.overlapping & ~table.at_border & (table.frame % stride == 0)
    if labelling.tilt:
        table["label"] -= _compute_edge_distance_um(table, recording, labelling) * np.tan(np.radians(labelling.tilt))
        travel = np.hypot(*(tracks[axis].transform("max") - tracks[axis].transform("min") for axis in "xy"))
        is_usable &= travel >= MIN_TRAVEL_LENGTHS * table.length.median()
    return table[is_usable], crops


def _compute_edge_distance_um(table: pd.DataFrame, recording: Recording, labelling: LabellingSettings) -> pd.Series:
    movie = recording.movie
    pixels = {"right": movie.width - 1 - table.x, "left": table.x, "top": table.y, "bottom": movie.height - 1 - table.y}
    return pixels[labelling.focus_edge] * recording.pixel_size_um


def _label_stack(
    recording: Recording, depths: FloatArray, labelling: LabellingSettings
) -> tuple[pd.DataFrame, dict[int, FloatArray]]:
    """Label stationary cells in a z-stack. The background is estimated by spatial, not temporal, filtering."""
    size = labelling.crop_size

    def iterate_planes() -> Iterator[tuple[FloatArray, FloatArray]]:
        for image in recording.iterate_frames("Reading planes"):
            coarse = image[:: size // 3, :: size // 3].astype(np.float32)
            yield image, upsample_image(cv2.medianBlur(coarse, 5), image.shape)

    if max(recording.movie.height, recording.movie.width) < 2 * size:  # The stack is already a crop of one cell.
        cells = np.zeros(1, BLOB_DTYPE)
        cells[["x", "y"]] = recording.movie.width / 2, recording.movie.height / 2
    else:
        total = reduce(np.add, (np.abs(image - background) for image, background in iterate_planes()))
        contrast = np.asarray(cv2.GaussianBlur(total, (0, 0), size / 32), total.dtype)
        contrast -= np.median(contrast)
        cells = find_blobs(contrast, 0.25 * float(contrast.max()))
        if not len(cells):
            raise DropscopeError(f"Found no cells in the z-stack {recording.movie}.")
        cells = cells[cells["mass"] > 0.15 * np.quantile(cells["mass"], 0.9)]
    crops = np.concatenate(
        [extract_depth_crops(image, background, cells, size) for image, background in iterate_planes()]
    )
    crops *= recording.intensity_scale * np.sign(crops.sum(dtype=float))
    plane, cell = np.divmod(np.arange(len(crops)), len(cells))
    label = depths[0] + labelling.z_step * plane if labelling.z_step else depths[plane]
    held_out = (cell if len(cells) >= 10 else plane) % round(1 / HELD_OUT_FRACTION) == 2
    table = pd.DataFrame({"label": label, "track": cell, "held_out": held_out, "weight": 1.0})
    return table[~cells["at_border"][cell]], dict(enumerate(crops.astype(np.float16)))
