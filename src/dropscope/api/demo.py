"""Small simulated assays, run from start to end."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.droplets.assays.affinity.calibration import calibrate_affinity
from dropscope.droplets.experiment.samples import Experiment, run_samples
from dropscope.droplets.pipeline import run
from dropscope.droplets.readout.settings import ReadoutSettings
from dropscope.droplets.settings import RunSettings
from dropscope.droplets.store.run_directory import Run
from dropscope.io.tables.files import write_table
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import simulate_droplets
from dropscope.simulate.droplets.reporter_settings import AntigenChannel, Culture, DigitalChannel
from dropscope.simulate.droplets.settings import Cells, DropletSimulation, Fates, SecretionChannel

DEFAULT_ASSAY = "secretion"
MOVIE_NAME = "simulated.ome.tif"

EXPERIMENT = DropletSimulation(
    chamber=Chamber(width=2000, height=1400, frames=8, radius=21, motion=1.5, giants=1, bubbles=1),
    assays=(SecretionChannel(channel="TRITC"),),
    barcodes={"Cy5": (0.5, 1.2, 2.0)},
)
DIGITAL_EXPERIMENT = DropletSimulation(
    chamber=Chamber(width=1600, height=1200, frames=1, radius=16, giants=1),
    beadline=None,
    cells=Cells(mean=0),
    stain=None,
    digital=(DigitalChannel(channel="FAM", copies_per_ul=12_000),),
)
GROWTH_EXPERIMENT = DropletSimulation(
    chamber=Chamber(width=560, height=420, frames=24, radius=18, motion=0.05),
    beadline=None,
    cells=Cells(mean=0),
    stain=None,
    culture=Culture(channel="GFP"),
)
AFFINITY_EXPERIMENT = DropletSimulation(
    chamber=Chamber(width=1200, height=900, frames=6, radius=20, motion=0.2),
    assays=(SecretionChannel(channel="Cy5", secretors=0.7, rate=40),),
    antigen=AntigenChannel(channel="FITC"),
    interval_s=900,
)
REFERENCE_KD_NM = (2, 10, 50, 300)
REFERENCE_ANTIBODY_NM = (0, 2, 5, 10, 25)
KILLING_EXPERIMENT = DropletSimulation(
    chamber=Chamber(width=1200, height=900, frames=9, radius=19, motion=0.3),
    beadline=None,
    cells=Cells(mean=1.4),
    stain="CellTrace",
    fates=Fates(target_stain="CFSE", death_stain="PI"),
)
SCREEN_SECRETORS = {"untreated": (0.06, 0.1, 0.04), "LPS": (0.4, 0.55, 0.34)}
"""The fraction of the cells of each donor that secrete, by stimulation."""


def demo(output: PathLike = "demo", assay: str = DEFAULT_ASSAY) -> Run | Experiment:
    """Simulate a small assay and run it.

    Parameters
    ----------
    output
        The directory for the movie, its ground truth and its run directory. An assay other than the default uses a
        subdirectory of its own name.
    assay
        A key of `DEMOS`. "screen" runs a sample sheet, and so returns an `Experiment`.
    """
    if assay not in DEMOS:
        raise DropscopeError(f"There is no demo of '{assay}'. Set `assay` to one of: {', '.join(DEMOS)}.")
    return DEMOS[assay](Path(output) if assay == DEFAULT_ASSAY else Path(output) / assay)


def calibrate_simulated_references(directory: Path, experiment: DropletSimulation) -> Path:
    """Simulate reference antibodies under an experiment's conditions, and return the path of their affinity curve.

    Parameters
    ----------
    directory
        For the movies and the curve. Those that exist are kept.
    experiment
        A simulation with an antigen.
    """
    assert experiment.antigen is not None
    antibody = experiment.assays[0].with_changes(standards_nm=REFERENCE_ANTIBODY_NM)
    movies = []
    for kd_nm in REFERENCE_KD_NM:
        reference = experiment.with_changes(
            chamber={"width": 400, "height": 320, "frames": 1, "seed": kd_nm},
            cells={"mean": 0},
            assays=[antibody],
            antigen={"kd_nm": (kd_nm, kd_nm)},
        )
        movies.append(_simulate_once(directory / f"reference_{kd_nm}nM.ome.tif", reference))
    if not (curve := directory / "affinity.json").exists():
        calibrate_affinity(movies, antibody.channel, experiment.antigen.channel, REFERENCE_KD_NM, curve)
    return curve


def _simulate_once(movie: Path, simulation: DropletSimulation) -> Path:
    if not movie.exists():
        simulate_droplets(movie, simulation)
    return movie


def _run_secretion_demo(directory: Path) -> Run:
    settings = RunSettings(readout=ReadoutSettings(beadline=("TRITC",), barcode=("Cy5",)))
    return run(_simulate_once(directory / MOVIE_NAME, EXPERIMENT), directory / "run", settings)


def _run_digital_demo(directory: Path) -> Run:
    settings = RunSettings(readout=ReadoutSettings(digital=("FAM",)))
    return run(_simulate_once(directory / MOVIE_NAME, DIGITAL_EXPERIMENT), directory / "run", settings)


def _run_growth_demo(directory: Path) -> Run:
    settings = RunSettings(readout=ReadoutSettings(growth=("GFP", "Brightfield")))
    return run(_simulate_once(directory / MOVIE_NAME, GROWTH_EXPERIMENT), directory / "run", settings)


def _run_affinity_demo(directory: Path) -> Run:
    curve = calibrate_simulated_references(directory, AFFINITY_EXPERIMENT)
    settings = RunSettings(readout=ReadoutSettings(beadline=("Cy5",), antigen=("FITC",)), assay={"curves": [curve]})
    return run(_simulate_once(directory / MOVIE_NAME, AFFINITY_EXPERIMENT), directory / "run", settings)


def _run_killing_demo(directory: Path) -> Run:
    settings = RunSettings(stain=("CellTrace", "CFSE"), death_stain="PI")
    return run(_simulate_once(directory / MOVIE_NAME, KILLING_EXPERIMENT), directory / "run", settings)


def _run_screen_demo(directory: Path) -> Experiment:
    rows: list[dict[str, str]] = []
    for stimulation, fractions in SCREEN_SECRETORS.items():
        for donor, fraction in zip("ABC", fractions, strict=True):
            simulation = DropletSimulation(
                chamber=Chamber(width=760, height=560, frames=4, radius=16, motion=0.2, seed=len(rows)),
                cells=Cells(mean=0.6),
                fates=Fates(dead_fraction=0.1),
                assays=(
                    SecretionChannel(channel="TNF", secretors=fraction),
                    SecretionChannel(channel="IL6", secretors=fraction / 2),
                ),
            )
            movie = _simulate_once(directory / f"{donor}_{stimulation}.ome.tif", simulation)
            rows.append({"movie": movie.name, "donor": donor, "stimulation": stimulation})
    if not (sheet := directory / "samples.csv").exists():
        write_table(pd.DataFrame(rows), sheet)
    settings = RunSettings(death_stain="PI", readout=ReadoutSettings(beadline=("TNF", "IL6")))
    return run_samples(sheet, directory / "experiment", settings)


DEMOS: dict[str, Callable[[Path], Run | Experiment]] = {
    DEFAULT_ASSAY: _run_secretion_demo,
    "killing": _run_killing_demo,
    "screen": _run_screen_demo,
    "affinity": _run_affinity_demo,
    "digital": _run_digital_demo,
    "growth": _run_growth_demo,
}
"""For each assay, the function that simulates and runs it in a directory."""
