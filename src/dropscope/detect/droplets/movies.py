"""Droplet detection in every frame of a movie, or in every still of a directory."""

import logging
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pandas as pd

from dropscope.core.parallel import map_in_threads
from dropscope.core.progress import track_progress
from dropscope.core.types import PixelArray
from dropscope.core.warnings import QualityWarning
from dropscope.detect.droplets.circles import Method, find_circles
from dropscope.detect.droplets.estimation import estimate_detection_parameters
from dropscope.detect.droplets.parameters import DetectionParameters
from dropscope.detect.droplets.profiles import compute_rim_sharpness
from dropscope.detect.droplets.quality_control import check_detections, check_empty_images, estimate_missed_fraction
from dropscope.detect.droplets.tables import add_diameters
from dropscope.io.movie.channels import find_channels, is_transmitted_light
from dropscope.io.movie.movie import Movie, MovieSource
from dropscope.io.movie.stills import label_images, open_images
from dropscope.models.model import ModelSource

logger = logging.getLogger(__name__)

MAX_CONCURRENT_PIXELS = 250_000_000
"""Bounds the memory. Large frames are processed one or two at a time, with their tiles in parallel."""
IN_FOCUS_SHARPNESS = 5
MIN_COMBINED_GAIN = 1.05
"""The sum of all channels is searched if it shows this many times the area of droplets in one channel."""
FULL_COVERAGE = 0.75
"""Droplets that cover this fraction of the image leave no room for more."""


def detect_droplets(
    movie: MovieSource,
    *,
    brightfield: str | int | None = None,
    method: Method = "default",
    detector: ModelSource = None,
) -> pd.DataFrame:
    """Find the droplets in every frame.

    The detection parameters are estimated once per position, or for each still separately.

    Parameters
    ----------
    movie
        A movie, a still, or a directory or glob of stills.
    brightfield
        Name or index of the channel that shows the droplets. By default it is identified automatically, and
        fluorescence channels are combined if none shows every droplet.
    method
        "paper" selects the tracking paper's Hough and RANSAC baseline.
    detector
        A model from `train_detector`. By default, the bundled one.

    Returns
    -------
    pandas.DataFrame
        One row per droplet per frame: `position`, `frame`, the columns of `find_circles`, and `diameter_um`. Stills
        also have their file's name in `image`, and named positions `well` and `position_name`.
    """
    return detect_and_check(movie, brightfield, method, detector)[0]


def detect_and_check(
    movie: MovieSource, brightfield: str | int | None, method: Method, detector: ModelSource
) -> tuple[pd.DataFrame, list[QualityWarning]]:
    """Return the table of `detect_droplets`, and warnings of the images in which detection failed.

    Parameters
    ----------
    movie, brightfield, method, detector
        As in `detect_droplets`.
    """
    with open_images(movie) as opened:
        channel = find_channels(opened, brightfield, stain="none").brightfield
        keys = [
            (position, frame) for position in range(opened.positions) for frame in opened.list_frames(channel, position)
        ]
        logger.info("Detecting droplets in %d frames of channel %s", len(keys), channel)
        max_workers = max(1, MAX_CONCURRENT_PIXELS // (opened.height * opened.width))
        positions = [] if opened.image_names else list(range(opened.positions))

        def estimate_parameters(position: int) -> DetectionParameters | None:
            return estimate_movie_parameters(opened, channel, position, detector, may_combine=brightfield is None)

        parameters = dict(zip(positions, map_in_threads(estimate_parameters, positions, max_workers), strict=True))

        def detect_image(key: tuple[int, int]) -> tuple[pd.DataFrame, float]:
            position, frame = key
            image = opened.read(frame, channel, position=position)
            if opened.image_names:
                own = _estimate_frame_parameters(opened, channel, key, image, detector, brightfield is None)
                found = find_circles(_add_channels(image, opened, key, own), own, method, detector=detector)
            else:
                found = detect_frame(opened, channel, key, image, parameters[position], method, detector)
            return found, estimate_missed_fraction(image, found)

        results = track_progress(map_in_threads(detect_image, keys, max_workers), "Finding droplets", len(keys))
        tables, missed_fractions = zip(*results, strict=True)
        table = pd.concat(tables, keys=keys, names=["position", "frame"])
        table = add_diameters(table.reset_index(["position", "frame"]).reset_index(drop=True), opened.pixel_size_um)
        images = label_images(opened).merge(pd.DataFrame(keys, columns=["position", "frame"]))
    table = images.merge(table, on=["position", "frame"], how="right")
    table = table[sorted(table.columns, key=lambda column: column != "image")]
    return table, [
        *check_empty_images(table, images),
        *check_detections(table, images.assign(missed_fraction=missed_fractions)),
    ]


def detect_frame(
    movie: Movie,
    channel: str,
    key: tuple[int, int],
    image: PixelArray,
    parameters: DetectionParameters | None,
    method: Method = "default",
    detector: ModelSource = None,
) -> pd.DataFrame:
    """Find the droplets in one frame of a movie, with the help of its other channels and a neighbouring frame.

    Parameters
    ----------
    movie
        An open movie.
    channel
        Name of the channel that shows the droplets.
    key
        (position, frame).
    image
        That frame of that channel, shape (height, width).
    parameters
        From `estimate_movie_parameters`.
    method, detector
        As in `detect_droplets`.
    """
    position, frame = key
    neighbours = (
        _add_channels(movie.read(other, channel, position=position), movie, (position, other), parameters)
        for other in select_neighbour_frames(movie.list_frames(channel, position), frame)
    )
    combined = _add_channels(image, movie, key, parameters)
    return find_circles(combined, parameters, method, detector=detector, neighbours=neighbours)


def select_neighbour_frames(frames: Sequence[int], frame: int) -> list[int]:
    """Select the frame that confirms doubtful droplets: the previous one, so that later frames change no result.

    Parameters
    ----------
    frames
        The frames that have an image, in order.
    frame
        The searched frame. If it has no predecessor, its successor is selected, if any.
    """
    return [other for other in (frame - 1, frame + 1) if other in frames][:1]


def select_estimation_frames(frames: Sequence[int]) -> list[int]:
    """Select the frames 0, 1, 4, 16, 64 and so on, a choice that seldom changes as an acquisition goes on.

    Parameters
    ----------
    frames
        The frames that have an image, in order.
    """
    return [frames[index] for index in (0, *4 ** np.arange(12)) if index < len(frames)]


def estimate_movie_parameters(
    movie: Movie, channel: str, position: int = 0, detector: ModelSource = None, may_combine: bool = False
) -> DetectionParameters | None:
    """Estimate the detection parameters of one position.

    The frames of `select_estimation_frames` are tried in turn until one is in focus, or else the sharpest is used.

    Parameters
    ----------
    movie
        An open movie.
    channel
        Name of the channel that shows the droplets.
    position
        Index of the stage position.
    detector
        A model from `train_detector`. By default, the bundled one.
    may_combine
        Whether the other channels may be added to a fluorescence channel.

    Returns
    -------
    DetectionParameters or None
        None if none of those frames has droplets.
    """
    best_parameters = None
    best_sharpness = -np.inf
    for frame in select_estimation_frames(movie.list_frames(channel, position)):
        image = movie.read(frame, channel, position=position)
        parameters = _estimate_frame_parameters(movie, channel, (position, frame), image, detector, may_combine)
        if parameters is None:
            continue
        (sharpness,) = compute_rim_sharpness(np.array([parameters.rim.coarse_template])) if parameters.rim else (0,)
        logger.debug("Position %d, frame %d: rim sharpness %.1f", position, frame, sharpness)
        if sharpness >= IN_FOCUS_SHARPNESS:
            return parameters
        if sharpness > best_sharpness:
            best_parameters = parameters
            best_sharpness = sharpness
    return best_parameters


def _estimate_frame_parameters(
    movie: Movie, channel: str, key: tuple[int, int], image: PixelArray, detector: ModelSource, may_combine: bool
) -> DetectionParameters | None:
    """Estimate the parameters from one channel, or from the sum of all if its centre shows more droplets."""
    parameters = estimate_detection_parameters(image, detector)
    others = tuple(name for name in movie.channels if name != channel)
    if not may_combine or not others or is_transmitted_light(movie, channel):
        return parameters
    region = movie.center_region
    found = find_circles(image[region], parameters, detector=detector)
    if found.area.sum() > FULL_COVERAGE * image[region].size:
        return parameters
    combined = _sum_channels(image, movie, key, others)
    if (combined_parameters := estimate_detection_parameters(combined, detector)) is None:
        return parameters
    combined_found = find_circles(combined[region], combined_parameters, detector=detector)
    if _sum_confident_area(combined_found) <= MIN_COMBINED_GAIN * _sum_confident_area(found):
        return parameters
    logger.info("Adding the channels %s, which show more droplets than %s alone", others, channel)
    return combined_parameters.with_changes(added_channels=others)


def _sum_confident_area(droplets: pd.DataFrame) -> float:
    return float((droplets.area * droplets.score)[~droplets.giant].sum())


def _add_channels(
    image: PixelArray, movie: Movie, key: tuple[int, int], parameters: DetectionParameters | None
) -> PixelArray:
    channels = parameters.added_channels if parameters else ()
    return _sum_channels(image, movie, key, channels) if channels else image


def _sum_channels(image: PixelArray, movie: Movie, key: tuple[int, int], channels: Sequence[str]) -> PixelArray:
    """Add channels to an image, each in units of its own standard deviation."""
    position, frame = key
    planes = (
        movie.read(frame, name, position=position)
        for name in channels
        if movie.has_image(frame, name, position=position)
    )
    total = np.zeros(image.shape, np.float32)
    for plane in chain([image], planes):
        total += plane / np.float32(np.nanstd(plane[::4, ::4]) or np.inf)
    return total
