"""Bring every frame's stages up to date, and join them into one table."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pandas as pd

from dropscope.core.checksums import compute_modification_stamp
from dropscope.core.errors import DropscopeError
from dropscope.core.progress import track_progress
from dropscope.detect.droplets.movies import (
    estimate_movie_parameters,
    select_estimation_frames,
    select_neighbour_frames,
)
from dropscope.detect.droplets.parameters import DetectionParameters
from dropscope.droplets.frame_digests import FrameDigests
from dropscope.droplets.frames import FrameJob, get_stage_keys, process_frame
from dropscope.droplets.store.cache import StageCache
from dropscope.droplets.store.run_directory import RunManifest
from dropscope.droplets.workers import Mapper
from dropscope.io.movie.movie import Movie
from dropscope.io.movie.stills import label_images

PIXEL_BUDGET_BYTES = 0.9e9
PLANES_PER_JOB = 2
"""A frame in progress holds its bright-field and stain planes."""
MAX_BATCH_PIXELS = 4_000_000
MAX_BATCH_SIZE = 32
"""Consecutive frames share a cache entry within these two limits, since an entry has a fixed cost for each column."""

type Image = tuple[int, int]
"""A position and a frame."""
type StageTables = dict[str, pd.DataFrame]

logger = logging.getLogger(__name__)


@dataclass
class _Batch:
    """Consecutive frames that are cached together."""

    images: list[Image]
    keys: dict[str, object]
    """The cache key of each stage."""
    tables: StageTables
    """The finished stages, with the rows of all frames. In `circles`, the column `image_index` indexes `images`."""

    def list_missing_stages(self) -> list[str]:
        return [stage for stage in self.keys if stage not in self.tables]

    def get_circles(self, image_index: int) -> pd.DataFrame | None:
        if (circles := self.tables.get("circles")) is None:
            return None
        return circles[circles.image_index == image_index].drop(columns="image_index").reset_index(drop=True)

    def add_results(self, results: list[StageTables], cache: StageCache) -> None:
        """Join and cache the missing stages, given the tables of each frame."""
        for stage in self.list_missing_stages():
            tables = [result[stage] for result in results]
            table = _concatenate_tables(tables)
            if stage == "circles":
                table["image_index"] = np.repeat(np.arange(len(tables)), list(map(len, tables)))
            self.tables[stage] = table
            cache.put(stage, self.keys[stage], table)


def measure_movie(
    movie: Movie,
    manifest: RunManifest,
    cache: StageCache,
    mapper: Mapper,
    digests: FrameDigests | None = None,
    selection: Collection[Image] | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Detect and measure the droplets of every frame, computing only the stages that are not cached.

    Parameters
    ----------
    movie
        The open movie.
    manifest
        The run's settings, channel roles and model checksums.
    cache
        Holds each stage of each batch of frames.
    mapper
        Runs the jobs.
    digests
        Keys the cache by each frame's pixels. By default it is keyed by the state of the movie's files.
    selection
        The frames to measure, as (position, frame). By default, all.

    Returns
    -------
    measured : pandas.DataFrame
        One row per droplet per frame, not yet linked.
    frames : pandas.DataFrame
        One row per position and frame.
    """
    stage_keys = get_stage_keys(manifest.roles, manifest.settings, manifest.models)
    frames = _list_frames(
        movie, manifest.roles.brightfield, manifest.settings.assay.interval_s, manifest.settings.frame_slice
    )
    if selection is not None:
        frames = frames[pd.MultiIndex.from_frame(frames[["position", "frame"]]).isin(selection)].reset_index(drop=True)
    images = list(zip(frames.position.tolist(), frames.frame.tolist(), strict=True))
    job_bytes = PLANES_PER_JOB * movie.height * movie.width * movie.dtype.itemsize
    max_workers = max(1, int(PIXEL_BUDGET_BYTES / job_bytes))
    keys = _CacheKeys(movie, manifest, digests)

    estimation_keys = {position: (keys.get_position_key(position), stage_keys["circles"]) for position in dict(images)}
    estimates = {position: cache.get("parameters", key) for position, key in estimation_keys.items()}
    estimation_jobs = [(movie, manifest, position) for position, table in estimates.items() if table is None]
    for (*_, position), table in zip(
        estimation_jobs, mapper(_estimate_parameters, estimation_jobs, max_workers), strict=True
    ):
        estimates[position] = table
        cache.put("parameters", estimation_keys[position], table)
    parameters = {position: _parse_parameters(table) for position, table in estimates.items()}

    batches = []
    # A growing movie's frames are cached singly, so that each is measured once.
    for batch_images in _group_images(movie, images, MAX_BATCH_SIZE if digests is None else 1):
        image_keys = [keys.get_image_key(image, parameters[image[0]]) for image in batch_images]
        batch_keys: dict[str, object] = {stage: (image_keys, key) for stage, key in stage_keys.items()}
        cached = {stage: table for stage, key in batch_keys.items() if (table := cache.get(stage, key)) is not None}
        batches.append(_Batch(batch_images, batch_keys, cached))
    incomplete_batches = [batch for batch in batches if batch.list_missing_stages()]
    jobs = [
        FrameJob(
            movie=movie,
            roles=manifest.roles,
            settings=manifest.settings,
            position=position,
            frame=frame,
            stages=batch.list_missing_stages(),
            detection_parameters=parameters[position],
            circles=batch.get_circles(image_index),
        )
        for batch in incomplete_batches
        for image_index, (position, frame) in enumerate(batch.images)
    ]
    logger.info("Measuring %d of %d frames; the others are cached", len(jobs), len(images))
    computed = track_progress(mapper(process_frame, jobs, max_workers), "Finding and measuring droplets", len(jobs))
    job_batches = [batch for batch in incomplete_batches for _ in batch.images]
    results = []
    for job, batch, tables in zip(jobs, job_batches, computed, strict=True):
        logger.debug("Position %d, frame %d: computed %s", job.position, job.frame, ", ".join(tables))
        results.append(tables)
        if len(results) == len(batch.images):
            batch.add_results(results, cache)
            results = []
    return _join_stages(frames, batches, list(stage_keys))


def _group_images(movie: Movie, images: list[Image], max_size: int) -> Iterator[list[Image]]:
    """Group frames by their index in the whole movie, so that another selection of frames reuses most batches."""
    size = max(1, min(max_size, MAX_BATCH_PIXELS // (movie.height * movie.width)))
    for _, group in groupby(images, lambda image: (image[0] * movie.frames + image[1]) // size):
        yield list(group)


class _CacheKeys:
    """What a stage's result depends on in the movie: the state of all its files, or the pixels of certain frames."""

    def __init__(self, movie: Movie, manifest: RunManifest, digests: FrameDigests | None) -> None:
        self._movie = movie
        self._roles = manifest.roles
        self._digests = digests
        self._files_key: object = None
        if digests is None:
            stamp = compute_modification_stamp(movie.files)
            self._files_key = (manifest.movie.fingerprint, stamp, movie.pattern, movie.stills)

    def get_position_key(self, position: int) -> object:
        if self._digests is None:
            return self._files_key, position
        frames = select_estimation_frames(self._movie.list_frames(self._roles.brightfield, position))
        return [self._digests.get_digest(position, frame) for frame in frames], self._movie.transmitted

    def get_image_key(self, image: Image, parameters: DetectionParameters | None) -> object:
        if self._digests is None:
            return self._files_key, image
        movie = self._movie
        position, frame = image
        frames = [frame, *select_neighbour_frames(movie.list_frames(self._roles.brightfield, position), frame)]
        is_always_stained = self._roles.stain and movie.has_every_frame(self._roles.stain, position)
        digests = [self._digests.get_digest(position, index) for index in frames]
        return image, digests, parameters, is_always_stained, movie.saturation, movie.transmitted


def _estimate_parameters(job: tuple[Movie, RunManifest, int]) -> pd.DataFrame:
    """Estimate a position's detection parameters, as a table with one row of JSON or none."""
    movie, manifest, position = job
    settings = manifest.settings
    parameters = None
    if settings.masks is None:
        may_combine = settings.brightfield is None
        parameters = estimate_movie_parameters(
            movie, manifest.roles.brightfield, position, settings.detector, may_combine
        )
    return pd.DataFrame({"json": [parameters.model_dump_json()] if parameters else []})


def _parse_parameters(table: pd.DataFrame | None) -> DetectionParameters | None:
    return None if table is None or table.empty else DetectionParameters.model_validate_json(table.json[0])


def _list_frames(movie: Movie, brightfield: str, interval_s: float | None, selection: slice) -> pd.DataFrame:
    """List the selected frames that have an image in which to find droplets."""
    frames = label_images(movie)
    if len(frames) == 1 and not movie.stills:
        frames = frames.drop(columns="image", errors="ignore")
    frames.insert(2, "time_s", frames.frame * (interval_s or np.nan))
    has_image = np.zeros(len(frames), bool)
    for position, rows in frames.groupby("position").indices.items():
        has_image[rows[movie.list_frames(brightfield, position)]] = True
        if interval_s is None and (times_s := movie.times_s(position)) is not None:
            frames.loc[rows, "time_s"] = times_s
    frames = frames[has_image & frames.frame.isin(range(movie.frames)[selection])]
    if frames.empty:
        raise DropscopeError(f"{movie} has no image of '{brightfield}' in the selected frames.")
    return frames.astype({"time_s": float}).reset_index(drop=True)


def _concatenate_tables(tables: list[pd.DataFrame]) -> pd.DataFrame:
    joined = pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
    # The flags of a channel are empty in the frames in which it was not taken.
    for name, dtype in joined.dtypes.items():
        if dtype == np.object_ and any(name in table and table[name].dtype == bool for table in tables):
            joined[name] = joined[name].astype("boolean")
    return joined


def _join_stages(frames: pd.DataFrame, batches: list[_Batch], stages: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    tables = {stage: _concatenate_tables([batch.tables[stage] for batch in batches]) for stage in stages}
    droplet_counts = np.concatenate(
        [np.bincount(batch.tables["circles"].image_index, minlength=len(batch.images)) for batch in batches]
    )
    del tables["circles"]["image_index"]
    image_table = tables.pop("image")
    keys = frames.loc[frames.index.repeat(droplet_counts)].reset_index(drop=True)
    return pd.concat([keys, *tables.values()], axis=1), frames.assign(droplets=droplet_counts).join(image_table)
