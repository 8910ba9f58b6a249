"""Labelled cells from a simulated dispenser, collected by the same sorter as on a real one."""

from pathlib import Path

import numpy as np

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike, atomic_output, check_output_available
from dropscope.core.progress import track_progress
from dropscope.core.types import BoolArray, FloatArray
from dropscope.simulate.dispenser import REGION, DispenserSimulation, render_dispenser
from dropscope.sorting.session import save_crops
from dropscope.sorting.sorter import Sorter, SortSettings

SEED_OFFSET = 2**32
"""Keeps the training cells independent of the movie that has the same settings."""


def simulate_examples(output_directory: PathLike, settings: DispenserSimulation, overwrite: bool = False) -> int:
    """Write simulated cell crops to the subdirectories `viable` and `dead`, and return their number.

    Parameters
    ----------
    output_directory
        Directory to create.
    settings
        The simulation. The cells differ from those of the movie with these settings.
    overwrite
        Whether to replace an existing directory of examples.
    """
    check_output_available(output_directory, overwrite)
    if {path.name for path in Path(output_directory).glob("[!.]*")} - {"viable", "dead"}:
        raise DropscopeError(f"{output_directory} holds other files, so it is not replaced. Choose a new directory.")
    crops, viability = _dispense_single_cells(settings.model_copy(update={"seed": settings.seed + SEED_OFFSET}))
    with atomic_output(output_directory, overwrite) as temporary:
        temporary.mkdir()
        for index, (cell_crops, is_viable) in enumerate(zip(crops, viability, strict=True)):
            save_crops(cell_crops, temporary / ("viable" if is_viable else "dead") / f"{index}.tif")
    return len(crops)


def _dispense_single_cells(settings: DispenserSimulation) -> tuple[FloatArray, BoolArray]:
    """Sort without a model. Return the dispensed crops, shape (wells, 2, size, size), and whether each well grew."""
    frames, truth = render_dispenser(settings)
    sorter = Sorter(settings=SortSettings(region=REGION))
    decisions = [sorter.decide(frame) for frame in track_progress(frames, "Dispensing", len(truth))]
    is_dispensed = [decision.dispense for decision in decisions]
    crops = np.array([decision.crops for decision in decisions if decision.dispense])
    return crops, truth.viable.to_numpy()[is_dispensed] > 0
