"""Cells and debris inside droplets, and dust on the chamber.

Each particle has a standard normal latent state that follows an AR(1) process. Coordinates within a droplet are in
droplet radii, and are held as complex numbers: across the beadline + 1j * along it.
"""

import numpy as np
import pandas as pd

from dropscope.core.types import ComplexArray, FloatArray, IntArray
from dropscope.simulate.droplets.settings import Cells, DropletSimulation

DENSITY_COMPONENTS = ("body", "membrane", "core", "halo")
POSE_VARIABLES = slice(0, 3)  # Latent across, along and orientation.
APPEARANCE_VARIABLES = slice(3, 6)  # Latent defocus, log radius and log stain.
LATENT_SIZE = 6
MIN_APPEARANCE_INNOVATION = 0.7
BOUND_CELL_RANGE = 0.13
MAX_CELL_RADIUS = 0.55


class Particles:
    """The cells and debris of all droplets.

    Parameters
    ----------
    droplet_count
        Number of droplets.
    settings
        Cell settings.
    beadline_offset
        The `across` coordinate of each droplet's beadline, shape (droplets,), or None without beadlines.
    rng
        Random generator.
    """

    def __init__(
        self, droplet_count: int, settings: Cells, beadline_offset: FloatArray | None, rng: np.random.Generator
    ) -> None:
        self.settings = settings
        self.rng = rng
        cells = _sample_cells(droplet_count, settings, rng)
        debris = _sample_debris(droplet_count, settings, rng)
        self.table = pd.concat([cells, debris], ignore_index=True)
        count = len(self.table)
        has_beadline = beadline_offset is not None
        self._is_bound = self.table.cell.to_numpy() & (rng.random(count) < settings.on_line) & has_beadline
        line_offset = 0 if beadline_offset is None else beadline_offset[self.table.droplet]
        binding_site = line_offset + rng.normal(0, 0.5 * settings.radius, count) + 1j * rng.normal(0, 0.08, count)
        self._anchor = self._is_bound * binding_site
        free_range = np.where(self.table.cell, 1.5 * settings.range**2, 1)
        self._range = np.where(self._is_bound, BOUND_CELL_RANGE, free_range)
        self._latent = rng.standard_normal((LATENT_SIZE, count))

    def advance(self, agitation: FloatArray) -> None:
        """Advance by one frame.

        Parameters
        ----------
        agitation
            Factor on the mobility in each droplet, shape (droplets,).
        """
        innovation = np.tile(np.minimum(self.settings.mobility * agitation[self.table.droplet], 1), (LATENT_SIZE, 1))
        innovation[APPEARANCE_VARIABLES] = np.maximum(innovation[APPEARANCE_VARIABLES], MIN_APPEARANCE_INNOVATION)
        noise = self.rng.standard_normal(self._latent.shape)
        self._latent = np.sqrt(1 - innovation**2) * self._latent + innovation * noise

    def compute_state(self, sway: FloatArray) -> pd.DataFrame:
        """Compute each particle's current position and appearance.

        Parameters
        ----------
        sway
            Displacement of each droplet's beadline, which bound cells follow. Shape (droplets,).
        """
        across, along, rotation = self._latent[POSE_VARIABLES]
        defocus, log_radius, log_stain = self.settings.change * self._latent[APPEARANCE_VARIABLES]
        radius = (self.table.radius * np.exp(0.03 * log_radius)).to_numpy()
        latent_position = across + 1j * along
        anchor = self._anchor + self._is_bound * sway[self.table.droplet]
        # At a range of 1, the Rayleigh CDF maps the bivariate normal to the uniform distribution on a disc.
        distance = np.sqrt(1 - np.exp(-0.5 * abs(self._range * latent_position) ** 2))
        position = anchor + latent_position / abs(latent_position) * distance * (0.95 - radius)
        is_cell = self.table.cell.to_numpy()
        droplet = self.table.droplet.to_numpy()
        position[is_cell] = _separate_cells(position[is_cell], radius[is_cell], droplet[is_cell])
        return self.table.assign(
            across=position.real,
            along=position.imag,
            radius=radius,
            orientation=self.table.orientation + 1.5 * rotation,
            defocus=self.table.defocus + 0.4 * defocus,
            stain=self.table.stain * np.exp(0.06 * log_stain),
        )


def _sample_cells(droplet_count: int, settings: Cells, rng: np.random.Generator) -> pd.DataFrame:
    droplet = np.repeat(np.arange(droplet_count), rng.poisson(settings.mean, droplet_count))
    count = len(droplet)
    variety = settings.variety
    contrast = rng.lognormal(0, 0.4 * variety, count)
    columns = {
        "droplet": droplet,
        "cell": True,
        "radius": np.minimum(settings.radius * rng.lognormal(0, settings.size_spread, count), MAX_CELL_RADIUS),
        "aspect_ratio": 1 + abs(rng.normal(0, 0.15 * variety, count)),
        "orientation": rng.uniform(0, 2 * np.pi, count),
        "defocus": rng.normal(0, variety, count),
        "granularity": contrast * rng.normal(0, 0.4 * variety, count),
        "stain": rng.lognormal(0, settings.stain_spread, count),
    }
    for component in DENSITY_COMPONENTS:
        columns[component] = getattr(settings, component) * contrast * rng.normal(1, 0.6 * variety, count)
    return pd.DataFrame(columns)


def _sample_debris(droplet_count: int, settings: Cells, rng: np.random.Generator) -> pd.DataFrame:
    droplet = np.repeat(np.arange(droplet_count), rng.poisson(settings.debris * rng.exponential(size=droplet_count)))
    count = len(droplet)
    columns = {
        "droplet": droplet,
        "cell": False,
        "radius": settings.radius * rng.uniform(0.15, 0.4, count),
        "aspect_ratio": rng.uniform(1, 1.7, count),
        "orientation": rng.uniform(0, 2 * np.pi, count),
        "defocus": 0.0,
        "granularity": 0.0,
        "stain": 0.0,
        "body": rng.normal(0.25, 0.35, count),
        "membrane": 0.15,
        "core": -0.2,
        "halo": -0.05,
    }
    return pd.DataFrame(columns)


def sample_dust(settings: DropletSimulation, rng: np.random.Generator) -> pd.DataFrame:
    """Sample dust and satellite droplets, which are fixed in the image. Lengths are in pixels.

    Parameters
    ----------
    settings
        Simulation settings.
    rng
        Random generator.
    """
    chamber = settings.chamber
    count = rng.poisson(settings.optics.dust * chamber.width * chamber.height / (np.pi * chamber.radius**2))
    contrast = rng.lognormal(-1.5, 0.7, count)
    columns = {
        "x": rng.uniform(0, chamber.width, count),
        "y": rng.uniform(0, chamber.height, count),
        "radius": chamber.radius * rng.uniform(0.04, 0.13, count),
        "aspect_ratio": 1 + abs(rng.normal(0, 0.2, count)),
        "orientation": rng.uniform(0, np.pi, count),
        "defocus": 0.0,
        "granularity": 0.0,
        "body": contrast * rng.normal(0, 0.6, count),
        "membrane": contrast * rng.random(count),
        "core": -contrast * rng.random(count),
        "halo": 0.0,
    }
    return pd.DataFrame(columns)


def _separate_cells(position: ComplexArray, radius: FloatArray, droplet: IntArray) -> ComplexArray:
    """Reduce the overlaps between cells of one droplet, which are consecutive, and keep the cells inside it."""
    for _ in range(3):
        for lag in (1, 2, 3):
            offset = position[lag:] - position[:-lag]
            overlap = np.maximum(0.9 * (radius[lag:] + radius[:-lag]) - abs(offset), 0)
            correction = (droplet[lag:] == droplet[:-lag]) * 0.5 * overlap * np.exp(1j * np.angle(offset))
            position[lag:] += correction
            position[:-lag] -= correction
            position *= np.minimum(1, (0.97 - radius) / np.maximum(abs(position), 1e-9))
    return position
