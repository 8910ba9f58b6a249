"""Secretion, probe relocation and barcode dyes: the ground truth of the fluorescence channels."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dropscope.core.types import FloatArray, IntArray
from dropscope.simulate.droplets.artefacts import compute_progress
from dropscope.simulate.droplets.settings import DropletSimulation, SecretionChannel

MOLECULES_PER_NM_PL = 602.214
CUBIC_UM_PER_PL = 1000
AGGREGATE_RELOCATION = 0.5


class _Secretion(NamedTuple):
    rate_per_s: FloatArray
    """For each cell. It is 0 for a non-secretor."""
    onset_s: FloatArray
    """For each cell."""
    initial_nm: FloatArray
    """For each droplet."""


def compute_relocation(concentration_nm: FloatArray, assay: SecretionChannel) -> FloatArray:
    """Compute the ratio of beadline to droplet intensity: a Langmuir isotherm with a high-dose hook effect.

    Parameters
    ----------
    concentration_nm
        Analyte concentrations, of any shape.
    assay
        Parameters of the standard curve.
    """
    occupancy = concentration_nm / (concentration_nm + assay.half_saturation_nm)
    return 1 + (assay.max_relocation - 1) * occupancy / (1 + concentration_nm / assay.hook_nm)


class Chemistry:
    """The secretion rates of all cells and the dye levels of all droplets.

    Parameters
    ----------
    droplet_count
        Number of droplets.
    cell_droplet
        Index of each cell's initial droplet, shape (cells,).
    settings
        Simulation settings.
    rng
        Random generator.
    """

    def __init__(
        self, droplet_count: int, cell_droplet: IntArray, settings: DropletSimulation, rng: np.random.Generator
    ) -> None:
        self.settings = settings
        self.cell_droplet = cell_droplet
        cell_count = len(cell_droplet)
        duration_s = settings.interval_s * (settings.chamber.frames - 1)
        self.secretion = {}
        for assay in settings.assays:
            rate_per_s = assay.rate * rng.lognormal(0, assay.rate_spread, cell_count)
            is_secretor = rng.random(cell_count) < assay.secretors
            self.secretion[assay.channel] = _Secretion(
                rate_per_s=rate_per_s * is_secretor,
                onset_s=rng.uniform(0, assay.latest_onset * duration_s, cell_count),
                initial_nm=rng.choice(assay.standards_nm or (0.0,), droplet_count),
            )
        population_count = max(map(len, settings.barcodes.values()), default=1)
        self.population = rng.integers(population_count, size=droplet_count)
        self.dyes = {
            channel: np.take(levels, self.population) * rng.lognormal(0, settings.barcode_spread, droplet_count)
            for channel, levels in settings.barcodes.items()
        }
        self.has_aggregate = {assay.channel: rng.random(droplet_count) < assay.aggregates for assay in settings.assays}

    def compute_truth(self, objects: pd.DataFrame, host_row: IntArray, time_s: float) -> pd.DataFrame:
        """Compute the barcode and secretion columns of one frame's ground truth.

        Parameters
        ----------
        objects
            The objects in view, with `radius` in pixels.
        host_row
            For each droplet, the row of `objects` that holds its contents, or -1. Shape (droplets,).
        time_s
            Time since the first frame.
        """

        def aggregate_by_host(values: ArrayLike, rows: IntArray, statistic: str) -> pd.Series:
            return pd.Series(values).groupby(rows).agg(statistic).reindex(objects.index)

        cell_row = host_row[self.cell_droplet]
        volume_pl = 4 / 3 * np.pi * (objects.radius * self.settings.pixel_size_um) ** 3 / CUBIC_UM_PER_PL
        is_unmixed = aggregate_by_host(self.population, host_row, "nunique") == 1
        columns = {"barcode": aggregate_by_host(self.population, host_row, "first").where(is_unmixed).astype("Int64")}
        for channel, dye in self.dyes.items():
            columns[f"{channel}_dye"] = aggregate_by_host(dye, host_row, "mean").fillna(0)
        progress = compute_progress(round(time_s / self.settings.interval_s), self.settings)
        relative_volume = 1 - self.settings.artefacts.evaporation * progress
        is_secretor = pd.Series(False, objects.index)
        for assay in self.settings.assays:
            rate_per_s, onset_s, initial_nm = self.secretion[assay.channel]
            secreting_s = np.clip(time_s - onset_s, 0, assay.duration_s)
            molecules = aggregate_by_host(rate_per_s * secreting_s, cell_row, "sum").fillna(0)
            secreted_nm = molecules / (MOLECULES_PER_NM_PL * volume_pl)
            concentration_nm = aggregate_by_host(initial_nm, host_row, "mean") / relative_volume + secreted_nm
            has_aggregate = aggregate_by_host(self.has_aggregate[assay.channel], host_row, "sum") > 0
            total_rate = aggregate_by_host(rate_per_s, cell_row, "sum").fillna(0)
            first_onset_s = aggregate_by_host(np.where(rate_per_s > 0, onset_s, np.nan), cell_row, "min")
            is_secretor |= total_rate > 0
            columns |= {
                f"{assay.channel}_rate": total_rate,
                f"{assay.channel}_onset_s": first_onset_s,
                f"{assay.channel}_concentration_nm": concentration_nm,
                f"{assay.channel}_relocation": compute_relocation(concentration_nm, assay)
                + AGGREGATE_RELOCATION * has_aggregate,
            }
        return pd.DataFrame({"secretor": is_secretor, **columns})
