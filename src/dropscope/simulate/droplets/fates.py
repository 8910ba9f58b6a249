"""Cell types, deaths, killing and divisions: their ground truth, and their fluorescence channels."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dropscope.core.types import IntArray
from dropscope.simulate.droplets.layers import Frame, make_stain_layers
from dropscope.simulate.droplets.settings import DropletSimulation, Fates
from dropscope.simulate.paint import Layer

SECONDS_PER_HOUR = 3600
DEATH_STAIN_SPREAD = 0.3


class CellFates:
    """The type, birth time and death time of every cell.

    Parameters
    ----------
    cell_droplet
        The droplet of each of n cells, ascending, shape (n,).
    fates
        Rates and channels.
    settings
        For the seed and the duration.

    Attributes
    ----------
    death_s
        Time of each cell's death, shape (n,). 0 if it is dead from the start.
    """

    def __init__(self, cell_droplet: IntArray, fates: Fates, settings: DropletSimulation) -> None:
        self._fates = fates
        self._stain = settings.stain
        rng = np.random.default_rng([settings.chamber.seed, 2])
        count = len(cell_droplet)
        is_second_cell = np.arange(count) - np.searchsorted(cell_droplet, cell_droplet) == 1
        is_daughter = is_second_cell & (rng.random(count) < fates.daughter_fraction)
        duration_s = settings.interval_s * (settings.chamber.frames - 1)
        self._birth_s = np.where(is_daughter, rng.uniform(0, duration_s, count), 0)
        mother = np.arange(count) - is_daughter
        self._is_target = (rng.random(count) < fates.target_fraction)[mother] & (fates.target_stain is not None)
        is_dead = (rng.random(count) < fates.dead_fraction) & ~is_daughter
        effector_count = np.bincount(cell_droplet, ~self._is_target & ~is_dead)[cell_droplet]
        hazard_per_h = fates.death_rate_per_h + fates.killing_rate_per_h * effector_count * self._is_target
        with np.errstate(divide="ignore"):
            lifetime_s = SECONDS_PER_HOUR * rng.exponential(size=count) / hazard_per_h
        self.death_s = np.where(is_dead, 0, self._birth_s + lifetime_s)
        self._death_stain = rng.lognormal(0, DEATH_STAIN_SPREAD, count)

    def update_particles(self, particles: pd.DataFrame, time_s: float) -> pd.DataFrame:
        """Remove the cells that are not born yet, and add `is_target`, `is_dead` and `death_stain`.

        Parameters
        ----------
        particles
            All cells in order, and then all debris.
        time_s
            Time of the frame.
        """
        columns = {"is_target": self._is_target, "is_dead": self.death_s <= time_s, "death_stain": self._death_stain}
        padding = (0, len(particles) - len(self.death_s))
        particles = particles.assign(**{name: np.pad(values, padding) for name, values in columns.items()})
        return particles[np.pad(self._birth_s, padding) <= time_s]

    def compute_truth(self, particles: pd.DataFrame, object_count: int) -> pd.DataFrame:
        """Count each object's cells and dead cells, by stain.

        Parameters
        ----------
        particles
            From `update_particles`, with the `row` of each one's object.
        object_count
            Number of the frame's objects.
        """
        columns = {}
        for stain, is_target in [(self._stain, False), (self._fates.target_stain, True)]:
            cells = particles[particles.cell & (particles.is_target == is_target)]
            if stain is not None:
                columns[f"{stain}_cells"] = np.bincount(cells.row, minlength=object_count)
                columns[f"{stain}_dead_count"] = np.bincount(cells.row[cells.is_dead], minlength=object_count)
        return pd.DataFrame(columns)


def make_fate_channels(frame: Frame, fates: Fates, settings: DropletSimulation) -> list[list[Layer]]:
    """Make the intensity layers of the cell stain, the target stain and the death stain, of those that exist.

    Parameters
    ----------
    frame
        The objects to draw.
    fates, settings
        Simulation settings.
    """
    particles = frame.particles
    dye = particles.stain * np.where(particles.is_dead, fates.retained_dye, 1)
    brightness = [
        (settings.stain, dye * np.where(particles.is_target, fates.bleed_through, 1)),
        (fates.target_stain, dye * np.where(particles.is_target, 1, fates.bleed_through)),
        (fates.death_stain, particles.death_stain * particles.is_dead + fates.bleed_through * dye),
    ]
    return [
        make_stain_layers(replace(frame, particles=particles.assign(stain=stain)), settings)
        for channel, stain in brightness
        if channel is not None
    ]
