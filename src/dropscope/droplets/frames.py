"""The stages that need one frame's pixels. They need no other frame, so any thread or worker can run them."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd

from dropscope.core.checksums import compute_fingerprint, compute_modification_stamp
from dropscope.core.errors import DropscopeError
from dropscope.core.types import PixelArray
from dropscope.counting.counts import count_label_free
from dropscope.detect.droplets.masks import read_masks, tabulate_masks
from dropscope.detect.droplets.movies import detect_frame
from dropscope.detect.droplets.parameters import DetectionParameters
from dropscope.detect.droplets.quality_control import estimate_missed_fraction
from dropscope.droplets.appearance import embed
from dropscope.droplets.readout.flat_field_image import sample_flat_field
from dropscope.droplets.readout.frame import measure_frame
from dropscope.droplets.readout.missing_pixels import flag_margin_droplets, interpolate_missing_pixels
from dropscope.droplets.readout.texture import measure_texture
from dropscope.droplets.settings import RunSettings
from dropscope.io.movie.channels import ChannelRoles
from dropscope.io.movie.movie import Movie
from dropscope.io.movie.stills import open_images

FOCUS_WINDOW_PX = 768
FOCUS_SIGMAS_PX = (1, 2, 5)


@dataclass
class FrameJob:
    """The work on one frame. It is pickled as paths and settings, without pixels."""

    movie: Movie
    roles: ChannelRoles
    settings: RunSettings
    position: int
    frame: int
    stages: list[str]
    """The stages to compute."""
    detection_parameters: DetectionParameters | None
    circles: pd.DataFrame | None
    """The cached detections, if any."""


def get_stage_keys(roles: ChannelRoles, settings: RunSettings, models: dict[str, str]) -> dict[str, object]:
    """Get the stages of a frame in order, each with its cache key: all that it depends on besides the movie.

    Parameters
    ----------
    roles
        The bright-field and stain channels.
    settings
        The run's settings.
    models
        The checksum of each model, by name.
    """
    keys: dict[str, object] = {
        "circles": roles.brightfield,
        "image": roles.brightfield,
        "features": (roles, models["encoder"]),
    }
    if "counter" in models:
        keys["counts"] = (roles.brightfield, models["counter"])
    if settings.flat_field is not None:
        if not settings.flat_field.is_file():
            raise DropscopeError(f"The flat-field image {settings.flat_field} does not exist.")
        keys["flat_field"] = (roles.brightfield, compute_fingerprint([settings.flat_field]))
    if settings.readout.growth:
        keys["texture"] = (roles.brightfield, settings.readout.growth)
    stains = settings.get_stains(roles.stain)
    keys["readout"] = (roles, settings.readout, stains)  # Last, since it releases the planes.
    detection_key = _get_detection_key(settings, models)
    return {stage: (key, detection_key) for stage, key in keys.items()}


def process_frame(job: FrameJob) -> dict[str, pd.DataFrame]:
    """Compute a table for each stage of a job. Each plane is read once, and held only while a stage needs it.

    Parameters
    ----------
    job
        The frame and its stages.
    """
    movie = job.movie
    roles = job.roles
    settings = job.settings
    planes: dict[str, PixelArray] = {}

    def pop_plane(channel: str) -> PixelArray:
        return planes.pop(channel) if channel in planes else movie.read(job.frame, channel, position=job.position)

    def get_plane(channel: str) -> PixelArray:
        return planes.setdefault(channel, pop_plane(channel))

    def get_interpolated_plane(channel: str) -> PixelArray:
        return interpolate_missing_pixels(get_plane(channel))[0]

    def compute_flat_field() -> pd.DataFrame:
        assert settings.flat_field is not None
        channels = [name for name in movie.channels if name != roles.brightfield]
        return sample_flat_field(settings.flat_field, channels, (movie.height, movie.width), circles)

    def compute_texture() -> pd.DataFrame:
        channels = [name for name in settings.readout.growth if name in (roles.brightfield, *movie.transmitted)]
        channels = [name for name in channels if movie.has_image(job.frame, name, position=job.position)]
        textures = [measure_texture(get_interpolated_plane(name), circles).add_prefix(f"{name}_") for name in channels]
        return pd.concat([circles[[]], *textures], axis=1)

    def compute_features() -> pd.DataFrame:
        # Embeddings are comparable only if all frames use the stain, or none does.
        has_stain = roles.stain and movie.has_every_frame(roles.stain, job.position)
        stain = get_interpolated_plane(roles.stain) if roles.stain and has_stain else None
        features = embed(get_interpolated_plane(roles.brightfield), stain, circles, settings.encoder)
        return pd.DataFrame(features, columns=[f"feature_{index}" for index in range(features.shape[1])])

    def compute_readout() -> pd.DataFrame:
        channels = [name for name in movie.channels if movie.has_image(job.frame, name, position=job.position)]
        stains = settings.get_stains(roles.stain).restrict_to(channels)
        return measure_frame(pop_plane, channels, roles, circles, settings.readout, movie.saturation, stains)

    if job.circles is None:
        circles = _find_droplets(job, get_plane(roles.brightfield))
        circles = flag_margin_droplets(circles, get_plane(roles.brightfield))
    else:
        circles = job.circles
    stage_functions: dict[str, Callable[[], pd.DataFrame]] = {
        "circles": lambda: circles,
        "image": lambda: _measure_image_quality(get_plane(roles.brightfield), circles),
        "features": compute_features,
        "counts": lambda: count_label_free(get_interpolated_plane(roles.brightfield), circles, settings.counter),
        "flat_field": compute_flat_field,
        "texture": compute_texture,
        "readout": compute_readout,
    }
    return {stage: stage_functions[stage]() for stage in job.stages}


def _get_detection_key(settings: RunSettings, models: dict[str, str]) -> object:
    if settings.masks is None:
        return models.get("detector"), settings.brightfield is None  # Runs of format 1 record no detector.
    with open_images(settings.masks) as masks:
        return compute_fingerprint(masks.files), compute_modification_stamp(masks.files)


def _find_droplets(job: FrameJob, image: PixelArray) -> pd.DataFrame:
    if job.settings.masks is not None:
        return tabulate_masks(read_masks(job.settings.masks, job.movie, job.position, job.frame), image.shape)
    key = (job.position, job.frame)
    return detect_frame(
        job.movie, job.roles.brightfield, key, image, job.detection_parameters, detector=job.settings.detector
    )


def _measure_image_quality(image: PixelArray, circles: pd.DataFrame) -> pd.DataFrame:
    """Measure focus as the ratio of fine to coarse band-pass contrast, which is independent of the lamp's power."""
    top, left = (max(0, size - FOCUS_WINDOW_PX) // 2 for size in image.shape)
    window = np.nan_to_num(image[top : top + FOCUS_WINDOW_PX, left : left + FOCUS_WINDOW_PX].astype(np.float32))
    fine, medium, coarse = (cv2.GaussianBlur(window, (0, 0), sigma) for sigma in FOCUS_SIGMAS_PX)
    coarse_contrast = (medium - coarse).std()
    focus = (fine - medium).std() / coarse_contrast if coarse_contrast > 0 else np.nan
    missed_fraction = estimate_missed_fraction(image, circles)
    return pd.DataFrame(
        [{"focus": float(focus), "brightness": float(window.mean()), "missed_fraction": missed_fraction}]
    )
