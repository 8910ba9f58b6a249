"""Simulated droplet movies with ground truth, in memory or as OME-TIFF files."""

import logging
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike, atomic_output, check_output_available
from dropscope.core.progress import track_progress
from dropscope.core.types import PixelArray
from dropscope.simulate.droplets.experiment import Experiment
from dropscope.simulate.droplets.motion import simulate_motion
from dropscope.simulate.droplets.settings import DropletSimulation
from dropscope.simulate.truth import get_truth_path

logger = logging.getLogger(__name__)

BIGTIFF_THRESHOLD_BYTES = 2**31


def render_droplets(
    settings: DropletSimulation | None = None, motion: pd.DataFrame | None = None
) -> tuple[PixelArray, pd.DataFrame]:
    """Render a simulated droplet movie in memory.

    Parameters
    ----------
    settings
        Simulation settings. None uses the defaults.
    motion
        Trajectories that replace the simulated ones, with the columns `frame`, `truth`, `x`, `y`, `radius`, `kind`
        and `fused_into`. Lengths are in pixels.

    Returns
    -------
    pixels
        Array of shape (frame, channel, y, x).
    truth
        One row per object and frame.
    """
    settings = settings or DropletSimulation()
    experiment = Experiment(settings, simulate_motion(settings.chamber) if motion is None else motion)
    pixels = np.empty(_get_movie_shape(settings), experiment.camera.dtype)
    truth_tables = []
    for frame_index, frame in experiment.iterate_frames():
        pixels[frame_index] = list(experiment.render_planes(frame_index, frame))
        truth_tables.append(frame.objects)
    return pixels, pd.concat(truth_tables, ignore_index=True)


def simulate_droplets(
    output: PathLike, settings: DropletSimulation | None = None, overwrite: bool = False
) -> pd.DataFrame:
    """Write a simulated droplet movie, one plane at a time, and `<name>.truth.csv` beside it.

    Parameters
    ----------
    output
        Path of the OME-TIFF file.
    settings
        Simulation settings. None uses the defaults.
    overwrite
        Whether to replace existing files.

    Returns
    -------
    pandas.DataFrame
        The ground truth: one row per object and frame.
    """
    settings = settings or DropletSimulation()
    if Path(output).suffix.lower() not in (".tif", ".tiff"):
        raise DropscopeError(f"{output}: a simulated movie is an OME-TIFF, so end its name with .ome.tif or .tif.")
    truth_path = get_truth_path(output)
    check_output_available(truth_path, overwrite)
    with atomic_output(output, overwrite) as movie_file, atomic_output(truth_path, overwrite) as truth_file:
        size_bytes = np.prod(_get_movie_shape(settings), dtype=float) * (1 if settings.optics.bits == 8 else 2)
        if size_bytes > shutil.disk_usage(movie_file.parent).free:
            raise DropscopeError(f"{output} would take {size_bytes / 1e9:,.1f} GB, more than its disk has free.")
        logger.info("Rendering a movie of shape %s to %s", _get_movie_shape(settings), output)
        truth = _write_movie(movie_file, settings, bigtiff=size_bytes > BIGTIFF_THRESHOLD_BYTES)
        truth.round(5).to_csv(truth_file, index=False)
    return truth


def _get_movie_shape(settings: DropletSimulation) -> tuple[int, int, int, int]:
    return settings.chamber.frames, len(settings.channels), settings.chamber.height, settings.chamber.width


def _write_movie(path: Path, settings: DropletSimulation, bigtiff: bool) -> pd.DataFrame:
    """Write the OME-TIFF and return the ground truth."""
    experiment = Experiment(settings, simulate_motion(settings.chamber))
    frame_count = settings.chamber.frames
    truth_tables = []

    def render_all_planes() -> Iterator[PixelArray]:
        for frame_index, frame in track_progress(experiment.iterate_frames(), "Rendering", frame_count):
            truth_tables.append(frame.objects)
            yield from experiment.render_planes(frame_index, frame)

    plane_times_s = np.repeat(np.arange(frame_count) * settings.interval_s, len(settings.channels)).tolist()
    metadata = {
        "axes": "TCYX",
        "Channel": {"Name": list(settings.channels)},
        "Plane": {"DeltaT": plane_times_s, "DeltaTUnit": ["s"] * len(plane_times_s)},
        "PhysicalSizeX": settings.pixel_size_um,
        "PhysicalSizeY": settings.pixel_size_um,
        "SignificantBits": settings.optics.bits,
    }
    with tifffile.TiffWriter(path, bigtiff=bigtiff, ome=True) as writer:
        writer.write(
            render_all_planes(),
            shape=_get_movie_shape(settings),
            dtype=experiment.camera.dtype,
            photometric="minisblack",
            metadata=metadata,
        )
    return pd.concat(truth_tables, ignore_index=True)
