"""Simulated images of a single-cell dispenser's nozzle, one before each droplet, with ground truth.

Cells and debris are a Poisson process along a plug flow, which advances by one droplet's volume per frame.
"""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile
from pydantic import Field

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike, atomic_output, check_output_available
from dropscope.core.progress import track_progress
from dropscope.core.settings import Settings
from dropscope.core.types import FloatArray, PixelArray
from dropscope.simulate.camera import Camera
from dropscope.simulate.droplets.settings import Optics
from dropscope.simulate.paint import Layer, make_disc_profile, make_ring_profile
from dropscope.simulate.truth import get_truth_path

logger = logging.getLogger(__name__)

HEIGHT_PX = 240
WIDTH_PX = 160
ADVANCE_PX = 120  # Each droplet ejects this many bottom rows, and the liquid above moves down by as many.
REGION = (0, HEIGHT_PX - ADVANCE_PX, WIDTH_PX, ADVANCE_PX)
"""The x, y, width and height of the region that the next droplet ejects, in pixels."""
TOP_HALF_WIDTH_PX = 70
TIP_HALF_WIDTH_PX = 36
WALL_CLEARANCE_PX = 18
RENDER_MARGIN_PX = 40  # Particles up to this far outside the image are drawn.
DUST_COUNT = 25


class DispenserSimulation(Settings):
    """Settings of a simulated single-cell dispenser."""

    frames: int = Field(default=2000, ge=1, le=100_000)
    cells_per_droplet: float = Field(default=0.3, ge=0, le=10)
    viable_share: float = Field(default=0.5, ge=0, le=1)
    """Fraction of the cells that will grow."""
    misleading_share: float = Field(default=0.1, ge=0, le=1)
    """Fraction of the non-viable cells that appear healthy."""
    doublets: float = Field(default=0.05, ge=0, le=1)
    """Fraction of the cells that have a second cell attached."""
    debris_per_droplet: float = Field(default=0.03, ge=0, le=10)
    radius: float = Field(default=9, ge=4, le=14)
    """Radius of a healthy cell, in pixels."""
    photons: float = Field(default=3000, ge=10, le=30_000)
    """Photons per background pixel."""
    seed: int = Field(default=0, ge=0)


def simulate_dispenser(
    output: PathLike, settings: DispenserSimulation | None = None, overwrite: bool = False
) -> pd.DataFrame:
    """Write a simulated dispenser movie and, beside it, `<name>.truth.csv`.

    Parameters
    ----------
    output
        Path of the TIFF file.
    settings
        Simulation settings. None uses the defaults.
    overwrite
        Whether to replace existing files.

    Returns
    -------
    pandas.DataFrame
        The ground truth: one row per frame, with the contents of the next droplet.
    """
    if Path(output).suffix.lower() not in (".tif", ".tiff"):
        raise DropscopeError(f"{output}: a simulated movie is a TIFF, so end its name with .tif.")
    truth_path = get_truth_path(output)
    check_output_available(truth_path, overwrite)
    frames, truth = render_dispenser(settings)
    logger.info("Rendering %d dispenser frames to %s", len(truth), output)
    with atomic_output(output, overwrite) as movie_file, atomic_output(truth_path, overwrite) as truth_file:
        pages = track_progress(frames, "Rendering", len(truth))
        shape = (len(truth), HEIGHT_PX, WIDTH_PX)
        tifffile.imwrite(movie_file, pages, shape=shape, dtype=np.uint16, ome=True, metadata={"axes": "TYX"})
        truth.to_csv(truth_file, index=False)
    return truth


def render_dispenser(settings: DispenserSimulation | None = None) -> tuple[Iterator[PixelArray], pd.DataFrame]:
    """Render a simulated dispenser movie lazily.

    Parameters
    ----------
    settings
        Simulation settings. None uses the defaults.

    Returns
    -------
    frames
        Images of shape (y, x).
    truth
        For each frame, the counts of `cells`, `viable` cells and `debris` in `REGION`, and the cell's `x` and `y`
        if there is exactly one.
    """
    settings = settings or DispenserSimulation()
    rng = np.random.default_rng(settings.seed)
    particles = _sample_particles(settings, rng)
    camera = Camera(HEIGHT_PX, WIDTH_PX, Optics(blur_px=0.9, ringing=0.8, seams=0, photons=settings.photons), rng)
    background = _make_background_layers(rng)
    columns = {name: particles[name].to_numpy() for name in particles}

    def render_frames() -> Iterator[PixelArray]:
        for frame in range(settings.frames):
            tip_px = frame * ADVANCE_PX
            limits = [tip_px - RENDER_MARGIN_PX, tip_px + HEIGHT_PX + RENDER_MARGIN_PX]
            rows = slice(*np.searchsorted(columns["axial_px"], limits))
            visible = {name: values[rows] for name, values in columns.items()}
            x, y = _compute_image_coordinates(visible, visible["axial_px"] - tip_px)
            layers = [*background, *_make_particle_layers(visible, x, y)]
            yield camera.render_plane(layers, rng.lognormal(0, 0.02), 0, brightfield=True)

    ejection_frame, height_px = np.divmod(columns["axial_px"], ADVANCE_PX)
    x, y = _compute_image_coordinates(columns, height_px)
    ejected = particles.assign(frame=ejection_frame.astype(int), x=x, y=y, debris=~particles.cell)
    ejected = ejected.rename(columns={"cell": "cells"})
    counts = ejected.groupby("frame")[["cells", "viable", "debris"]].sum().reindex(range(settings.frames), fill_value=0)
    single_cells = ejected[ejected.cells].drop_duplicates("frame", keep=False).set_index("frame")
    return render_frames(), counts.join(single_cells[["x", "y"]]).reset_index()


def _compute_image_coordinates(
    particles: dict[str, FloatArray], height_px: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Compute x and y from the height above the tip. Streamlines converge with the walls."""
    half_width = TIP_HALF_WIDTH_PX + (TOP_HALF_WIDTH_PX - TIP_HALF_WIDTH_PX) * height_px / HEIGHT_PX
    x = WIDTH_PX / 2 + particles["streamline"] * (half_width - WALL_CLEARANCE_PX) + particles["x_offset_px"]
    return x, HEIGHT_PX - 0.5 - height_px


def _sample_particles(settings: DispenserSimulation, rng: np.random.Generator) -> pd.DataFrame:
    """Sample cells and debris, in order of ejection. Damaged cells are smaller, darker and more granular."""
    droplet_count = settings.frames + HEIGHT_PX // ADVANCE_PX
    cell_count, debris_count = rng.poisson(
        [droplet_count * settings.cells_per_droplet, droplet_count * settings.debris_per_droplet]
    )
    # The second cell of a doublet is positioned relative to its anchor. Other particles are their own anchors.
    anchor = np.r_[np.arange(cell_count + debris_count), np.flatnonzero(rng.random(cell_count) < settings.doublets)]
    count = len(anchor)
    is_cell = anchor < cell_count
    is_attached = np.arange(count) >= cell_count + debris_count
    is_viable = is_cell & (rng.random(count) < settings.viable_share)
    is_damaged = ~is_viable & (rng.random(count) >= settings.misleading_share)
    damage = rng.normal(np.where(is_damaged, 0.7, 0.15), 0.15).clip(0, 1)
    radius = settings.radius * rng.lognormal(0, 0.1, count) * np.where(is_cell, 1 - 0.2 * damage, 0.25)
    offset = is_attached * 0.95 * (radius + radius[anchor]) * np.exp(2j * np.pi * rng.random(count))
    columns = {
        "axial_px": rng.uniform(0, droplet_count * ADVANCE_PX, count)[anchor] + offset.imag,
        "x_offset_px": offset.real,
        "streamline": rng.uniform(-1, 1, count)[anchor],
        "cell": is_cell,
        "viable": is_viable,
        "radius": radius,
        "damage": damage,
        "defocus": rng.normal(0, 0.2, count),
        "orientation": rng.uniform(0, 2 * np.pi, count),
        "elongation": 1 + abs(rng.normal(0, 0.02 + 0.05 * damage)),
    }
    return pd.DataFrame(columns).sort_values("axial_px")


def _make_particle_layers(particles: dict[str, FloatArray], x: FloatArray, y: FloatArray) -> list[Layer]:
    radius = particles["radius"]
    damage = particles["damage"]
    orientation = particles["orientation"]
    ellipses = x, y, radius * particles["elongation"], radius / particles["elongation"], orientation
    granule_xy = (x + 1j * y + np.outer([0.3, 0.45j - 0.25, -0.6j], radius * np.exp(1j * orientation))).ravel()
    membrane = Layer(make_ring_profile(-0.12, 0.14), 0.55 - 0.3 * damage, *ellipses)
    core = Layer(make_ring_profile(-1, 0.4), -0.35 + 0.3 * damage + 0.4 * particles["defocus"], *ellipses)
    body = Layer(make_disc_profile(0.15), 0.15 * damage, *ellipses)
    granules = Layer(
        make_ring_profile(-1, 0.7), np.tile(0.05 + 0.25 * damage, 3), granule_xy.real, granule_xy.imag, 2.0
    )
    return [membrane, core, body, granules]


def _make_background_layers(rng: np.random.Generator) -> list[Layer]:
    """Make the layers of the nozzle's two walls and of dust on the glass."""
    side = np.array([-1, 1])
    wall_x = WIDTH_PX / 2 + side * ((TOP_HALF_WIDTH_PX + TIP_HALF_WIDTH_PX) / 2 + 6)
    wall_angle = np.arctan2(HEIGHT_PX, side * (TIP_HALF_WIDTH_PX - TOP_HALF_WIDTH_PX))
    walls = Layer(make_disc_profile(0.3), 1.2, wall_x, HEIGHT_PX / 2, 2 * HEIGHT_PX, 4, wall_angle)
    x, y, radius, density = rng.uniform([0, 0, 1, 0.05], [WIDTH_PX, HEIGHT_PX, 4, 0.3], (DUST_COUNT, 4)).T
    return [walls, Layer(make_ring_profile(-1, 0.7), density, x, y, radius)]
