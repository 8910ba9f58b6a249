"""Movies of swimming cells on a tilted, flat or stepped slide, with ground truth."""

import logging
from collections.abc import Callable, Iterator
from typing import Any, Literal

import cv2
import numpy as np
import pandas as pd
import tifffile
from pydantic import Field

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike, atomic_output, check_output_available
from dropscope.core.parallel import map_in_threads
from dropscope.core.progress import track_progress
from dropscope.core.settings import Settings
from dropscope.core.types import FloatArray, IntArray, PixelArray
from dropscope.io.tables.files import write_table
from dropscope.simulate.swimmers.motion import simulate_trajectories
from dropscope.simulate.swimmers.optics import render_cell
from dropscope.simulate.truth import get_truth_path

logger = logging.getLogger(__name__)

BACKGROUND_LEVEL = 150  # Grey level of the empty field at a gain of 1.
PIXELS_PER_DUST_PARTICLE = 40_000
MAX_PATCH_PX = 2048
DEFAULT_DEPTHS_UM = {"tilted": (0.0,), "flat": (-300.0,), "stepped": (0.0, -100.0, -200.0, -300.0, -400.0, -500.0)}

type CellRenderer = Callable[[Any, float, float, float, int], tuple[FloatArray, IntArray]]


class SwimmerSimulation(Settings):
    """Settings of a simulated swimmer movie. The defaults are Paramecium under a 4x objective."""

    slide: Literal["tilted", "flat", "stepped"] = "tilted"
    tilt: float = Field(9.4, gt=0, le=60)
    """Degrees. A tilted slide is in focus at the right edge and sinks towards the left."""
    depths: tuple[float, ...] = ()
    """Stage positions in micrometres, negative below focus. A stepped movie spends an equal time at each."""
    gap: float = Field(260.0, ge=0, le=5000)
    """Micrometres between the slides. Under 54 it is a film, in which all cells lie flat at one depth."""
    width: int = Field(2048, ge=64, le=8192)
    height: int = Field(768, ge=64, le=8192)
    frames: int = Field(600, ge=1, le=100_000)
    frame_rate: float = Field(20.0, gt=0)
    cells: int = Field(24, ge=0, le=2000)
    cell_length: float = Field(110.0, gt=0)
    pixel_size: float = Field(1.78, gt=0)
    aperture: float = Field(0.1, gt=0, le=0.9)
    medium_index: float = Field(1.33, ge=1)
    gain: float = Field(1.0, gt=0)
    """At 1 the empty field is 150 of 255."""
    noise: float = Field(2.0, ge=0)
    """Standard deviation in the empty field, in grey levels. It scales with the square root of the intensity."""
    shading: float = Field(0.2, ge=-0.9, le=0.9)
    """Fraction of the illumination lost at the left edge, or, if negative, at the right."""
    seed: int = Field(0, ge=0)


def simulate_swimmers(
    output: PathLike, settings: SwimmerSimulation | None = None, overwrite: bool = False
) -> pd.DataFrame:
    """Write a simulated swimmer movie and, beside it, `<name>.truth.csv`.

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
        The ground truth: one row per cell and frame.
    """
    settings = settings or SwimmerSimulation()
    output = check_output_available(output, overwrite)
    if output.suffix.lower() not in (".tif", ".tiff"):
        raise DropscopeError(f"The movie is an OME-TIFF, so {output} must end in .tif.")
    check_output_available(get_truth_path(output), overwrite)
    frames, truth = render_swimmers(settings)
    logger.info("Rendering %d swimmer frames to %s", settings.frames, output)
    metadata = {
        "axes": "TYX",
        "PhysicalSizeX": settings.pixel_size,
        "PhysicalSizeY": settings.pixel_size,
        "TimeIncrement": 1 / settings.frame_rate,
    }
    with atomic_output(output, overwrite) as temporary_path:
        tifffile.imwrite(
            temporary_path,
            track_progress(frames, "Rendering", settings.frames),
            shape=(settings.frames, settings.height, settings.width),
            dtype=np.uint8,
            photometric="minisblack",
            bigtiff=True,
            ome=True,
            metadata=metadata,
        )
        write_table(truth, get_truth_path(output), overwrite)
    return truth


def render_swimmers(
    settings: SwimmerSimulation, render_patch: CellRenderer = render_cell
) -> tuple[Iterator[PixelArray], pd.DataFrame]:
    """Render a simulated swimmer movie lazily.

    Parameters
    ----------
    settings
        Simulation settings.
    render_patch
        Renders one cell, with the signature of `render_cell`.

    Returns
    -------
    frames
        8-bit images of shape (y, x).
    truth
        One row per frame for each cell whose centre is in view. `defocus_um` is the stage travel between the cell
        and focus, and `z_um` is that distance within the medium.
    """
    cells = _simulate_cells(settings)
    background = _render_background(settings)
    rows_by_frame = cells.groupby("frame").indices

    def render_frame(frame: int) -> PixelArray:
        image = background.copy()
        for cell in cells.iloc[rows_by_frame.get(frame, [])].itertuples():
            patch, corner = render_patch(
                cell, settings.pixel_size, settings.aperture, settings.medium_index, settings.seed
            )
            _multiply_patch(image, patch, corner)
        noise = np.random.default_rng([settings.seed, frame, 1]).standard_normal(image.shape, np.float32)
        noise *= cv2.sqrt(np.maximum(image, 0, out=image))
        return cv2.addWeighted(image, BACKGROUND_LEVEL * settings.gain, noise, settings.noise, 0, dtype=cv2.CV_8U)

    in_view = cells.x.between(0, settings.width - 1) & cells.y.between(0, settings.height - 1)
    return map_in_threads(render_frame, range(settings.frames)), cells[in_view].reset_index(drop=True)


def _simulate_cells(settings: SwimmerSimulation) -> pd.DataFrame:
    pixel_size_um = settings.pixel_size
    depths = np.array(settings.depths or DEFAULT_DEPTHS_UM[settings.slide])
    if settings.slide != "stepped" and len(depths) > 1:
        raise DropscopeError(f"A {settings.slide} slide takes one depth. For several, use a stepped one.")
    field_um = np.array([settings.width, settings.height]) * pixel_size_um
    trajectories = simulate_trajectories(
        settings.cells,
        settings.frames,
        1 / settings.frame_rate,
        field_um,
        settings.gap,
        settings.cell_length,
        settings.seed,
    )
    slide_depth = depths[trajectories.frame * len(depths) // settings.frames]
    if settings.slide == "tilted":
        slide_depth = slide_depth + (trajectories.x - field_um[0] + pixel_size_um) * np.tan(np.radians(settings.tilt))
    defocus = slide_depth + trajectories.height / settings.medium_index
    if ((trajectories.length + settings.aperture * defocus.abs()) / pixel_size_um > MAX_PATCH_PX).any():
        raise DropscopeError(f"A cell and its blur would span over {MAX_PATCH_PX} px. Use larger pixels or less depth.")
    return trajectories[["frame", "truth"]].assign(
        time_s=trajectories.frame / settings.frame_rate,
        x=trajectories.x / pixel_size_um,
        y=trajectories.y / pixel_size_um,
        z_um=defocus * settings.medium_index,
        defocus_um=defocus,
        length_um=trajectories.length,
        width_um=trajectories.width,
        **{
            f"{angle}_deg": (np.degrees(trajectories[angle]) + 180) % 360 - 180
            for angle in ("heading", "pitch", "roll")
        },
        attached=trajectories.attached,
    )


def _render_background(settings: SwimmerSimulation) -> FloatArray:
    """Render the empty field: uneven illumination and dust."""
    x = np.linspace(0, 1, settings.width)
    y = np.linspace(-1, 1, settings.height)[:, None]
    ramp = 1 - abs(settings.shading) * (1 - x if settings.shading > 0 else x)
    background = (ramp * (1 - 0.08 * y**2)).astype(np.float32)
    rng = np.random.default_rng([settings.seed, 2])
    distance = np.hypot(*np.ogrid[-12:13, -12:13])
    for _ in range(background.size // PIXELS_PER_DUST_PARTICLE):
        dust = 1 - rng.uniform(0.1, 0.5) * np.exp(-((distance / rng.uniform(1, 5)) ** 2))
        _multiply_patch(background, dust, rng.integers(0, background.shape[::-1]))
    return background


def _multiply_patch(image: FloatArray, patch: FloatArray, corner: IntArray) -> None:
    """Multiply an image, in place, by a square patch whose first pixel is at `corner` (x, y)."""
    left, top = np.maximum(corner, 0)
    right, bottom = np.maximum(corner + len(patch), 0)
    region = image[top:bottom, left:right]
    region *= patch[top - corner[1] :, left - corner[0] :][: region.shape[0], : region.shape[1]]
