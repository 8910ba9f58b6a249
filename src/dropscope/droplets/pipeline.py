"""The main job: from a movie to a run directory."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from dropscope.core.checksums import compute_digest, compute_fingerprint, compute_modification_stamp
from dropscope.core.errors import DropscopeError
from dropscope.core.files import PARTIAL_PREFIX, PathLike
from dropscope.detect.droplets.masks import read_masks
from dropscope.droplets.assays.analysis import check_assays
from dropscope.droplets.frame_digests import FrameDigests
from dropscope.droplets.measure import measure_movie
from dropscope.droplets.precompilation import precompile_kernels
from dropscope.droplets.report.page import write_report
from dropscope.droplets.results import LOCK_TIMEOUT_S, link_and_analyse
from dropscope.droplets.settings import RunSettings
from dropscope.droplets.stain_roles import find_unused_cell_channels, resolve_roles
from dropscope.droplets.store import corrections
from dropscope.droplets.store.cache import StageCache
from dropscope.droplets.store.results_writer import write_results
from dropscope.droplets.store.run_directory import (
    FORMAT,
    MANIFEST_NAME,
    MovieManifest,
    Run,
    RunManifest,
    compute_first_image_digest,
    lock_run_directory,
    read_manifest,
    read_stored_settings,
    write_manifest,
)
from dropscope.droplets.workers import Mapper, open_mapper
from dropscope.io.movie.movie import Movie, MovieSource, open_movie
from dropscope.models.array_model import get_adaptive_linker_checksums
from dropscope.models.model import load_model

logger = logging.getLogger(__name__)


def run(
    movie: MovieSource,
    output: PathLike,
    settings: RunSettings | None = None,
    *,
    scheduler: str | None = None,
    overwrite: bool = False,
) -> Run:
    """Detect, track and read out every droplet of a movie, and write a run directory.

    A repeated run into the same directory resumes, recomputes only what changed, and keeps the corrections.

    Parameters
    ----------
    movie
        A path, an open `Movie` or an array.
    output
        The run directory.
    settings
        Channels, models and assay. By default, those of the finished run in `output`, unless `overwrite` is set.
        Without those, channels are found automatically and no assay is read out.
    scheduler
        Address of a Dask scheduler. By default, this computer's threads do the work.
    overwrite
        Whether to write into a directory that holds other files or another movie's run.

    Returns
    -------
    Run
        The finished run, with its tables and warnings.
    """
    directory = Path(output)
    if settings is None:
        settings = RunSettings() if overwrite else read_stored_settings(directory)
    with (
        open_movie(movie, pattern=settings.pattern, stills=settings.stills) as opened,
        open_mapper(scheduler) as mapper,
        threadpool_limits(1),
    ):
        manifest = build_manifest(opened, settings)
        with precompile_kernels(opened.dtype):
            return update_run(opened, manifest, directory, mapper, overwrite)


def update_run(
    movie: Movie,
    manifest: RunManifest,
    directory: Path,
    mapper: Mapper,
    overwrite: bool,
    digests: FrameDigests | None = None,
) -> Run:
    """Bring a run directory's tables and report up to date.

    Parameters
    ----------
    movie
        The open movie.
    manifest
        From `build_manifest`.
    directory, overwrite
        As `output` and `overwrite` in `run`.
    mapper
        Runs the jobs.
    digests
        Keys the cache by each frame's pixels, for a movie that has grown or is growing.
    """
    modification_stamp = compute_modification_stamp(movie.files) if digests is None else None
    logger.info("Running %s into %s with %s", movie, directory, manifest.roles)
    lock_timeout_s = 0 if digests is None else LOCK_TIMEOUT_S  # An open review app may be applying corrections.
    with prepare_run_directory(directory, movie, manifest, overwrite, lock_timeout_s) as previous:
        manifest.tracks_digest = previous.tracks_digest
        frame_cache = StageCache(directory)
        link_cache = StageCache(directory)
        measured, frames = measure_movie(movie, manifest, frame_cache, mapper, digests)
        if modification_stamp and compute_modification_stamp(movie.files) != modification_stamp:
            raise DropscopeError(
                f"{movie} changed during the run. Repeat the command when it is complete, or add `watch=True`."
            )
        retired: dict[Path, Path | None] = dict.fromkeys(_list_tables(directory))
        if not (manifest.is_live and previous.is_live):  # A live report says which frames it covers.
            retired[directory / "report.html"] = None
        corrections_directory = directory
        if not _is_same_movie(previous.movie, manifest.movie, movie):
            path = directory / corrections.FILE_NAME
            retired[path] = path.with_stem(f"{path.stem}-{previous.movie.fingerprint}")
            corrections_directory = directory / "cache"  # It holds no corrections.
        manifest, tables = link_and_analyse(
            corrections_directory, manifest, measured, frames, link_cache, mapper, movie
        )
        finished = write_results(directory, manifest, {"measured": measured, "frames": frames} | tables, retired)
        link_cache.delete_unused()
        if not manifest.is_live:  # Newer frames are being measured meanwhile.
            frame_cache.delete_unused()
        logger.info("Writing the report")
        write_report(finished, movie)
    return finished


def _list_tables(directory: Path) -> list[Path]:
    return sorted(directory.glob("tables/*.parquet"))


def build_manifest(movie: Movie, settings: RunSettings) -> RunManifest:
    """Resolve channels and models, so that invalid settings are refused before any long work.

    Parameters
    ----------
    movie, settings
        What is to be run.
    """
    for path in map(str, movie.files):
        if path != path.encode(errors="replace").decode():
            raise DropscopeError(f"The name {path!a} is not valid Unicode, so a run cannot record it. Rename it.")
    channels = {role: list(dict.fromkeys(map(movie.channel_name, names))) for role, names in settings.readout}
    settings = settings.with_changes(pattern=movie.pattern, stills=movie.stills, readout=channels)
    roles, settings = resolve_roles(movie, settings)
    if roles.brightfield in settings.readout.relocation_channels:
        raise DropscopeError(
            f"Beadlines are found in bright-field, and '{roles.brightfield}' of {movie} cannot be both that and the "
            "probe. Name the probe with `beadline`, or leave that out if the movie has no bright-field."
        )
    if settings.counter and roles.stain is not None:
        raise DropscopeError(f"{movie} has the stain '{roles.stain}'. To use the counter instead, add `stain='none'`.")
    if not range(movie.frames)[settings.frame_slice]:
        raise DropscopeError(f"`frames={settings.frames}` selects none of the {movie.frames} frames of {movie}.")
    check_assays(movie, settings.readout, settings.assay)
    models = {"encoder": load_model(settings.encoder, "encoder").checksum}
    if settings.masks is None:
        models["detector"] = load_model(settings.detector, "detector").checksum
    else:
        read_masks(settings.masks, movie, *movie.list_images()[0])
    if roles.stain is None:
        models["counter"] = load_model(settings.counter, "counter").checksum
        models["particles"] = load_model(None, "particles").checksum
    if settings.link.method == "adaptive":
        models |= get_adaptive_linker_checksums()
    info = movie.info()
    source = MovieManifest(
        path=info["path"],
        fingerprint=_compute_movie_fingerprint(movie),
        first_image_digest=compute_first_image_digest(movie),
        info=info,
    )
    return RunManifest(
        format=FORMAT,
        dropscope=version("dropscope"),
        movie=source,
        settings=settings,
        roles=roles,
        unused_cell_channels=find_unused_cell_channels(movie, settings, roles),
        models=models,
    )


def _compute_movie_fingerprint(movie: Movie) -> str:
    if movie.files:
        return compute_fingerprint(movie.files)
    plane_digests = [
        compute_digest(movie.read(frame, channel, position=position).data)
        for position, frame, channel in np.ndindex(movie.positions, movie.frames, len(movie.channels))
    ]
    return compute_digest(movie.info(), plane_digests)


@contextmanager
def prepare_run_directory(
    directory: Path, movie: Movie, manifest: RunManifest, overwrite: bool, lock_timeout_s: float = 0
) -> Iterator[RunManifest]:
    """Check that the run may use the directory, lock it, and yield the manifest that it held before.

    Parameters
    ----------
    directory, movie, manifest, overwrite
        As in `update_run`.
    lock_timeout_s
        How long to wait for another writer.
    """
    if directory.exists() and not directory.is_dir():
        raise DropscopeError(f"{directory} is a file. A run is a directory: choose another name.")
    has_files = any(not path.name.startswith(".") for path in directory.glob("*"))
    if has_files and not (directory / MANIFEST_NAME).exists() and not overwrite:
        raise DropscopeError(
            f"{directory} holds other files. Choose a new directory, or pass `overwrite=True` to write into it."
        )
    with lock_run_directory(directory, lock_timeout_s):
        cached_partials = [] if manifest.is_live else directory.glob(f"cache/*/{PARTIAL_PREFIX}*")
        for partial in [*directory.glob(f"{PARTIAL_PREFIX}*"), *cached_partials]:
            shutil.rmtree(partial, ignore_errors=True)
        if not (directory / MANIFEST_NAME).exists():
            write_manifest(directory, manifest)
        try:
            previous = read_manifest(directory)
        except DropscopeError as error:
            if not overwrite:
                raise DropscopeError(f"{error} Pass `overwrite=True` to replace the run.") from error
            previous = manifest
        if not overwrite and not _is_same_movie(previous.movie, manifest.movie, movie):
            raise DropscopeError(
                f"{directory} holds the run of another movie, which was {previous.movie.path or 'an array'}. "
                "Choose another directory, or pass `overwrite=True` to replace it."
            )
        yield previous


def _is_same_movie(previous: MovieManifest, current: MovieManifest, movie: Movie) -> bool:
    """Test for the same content, or for the same acquisition at the same path, which may have grown."""
    is_same_path = current.path is not None and current.path == previous.path
    is_continued = is_same_path and current.first_image_digest == previous.first_image_digest
    return is_continued or current.fingerprint == previous.fingerprint or movie.has_fingerprint(previous.fingerprint)
