"""Affinity curves from movies of reference antibodies."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dropscope.core.files import PathLike
from dropscope.droplets.assays.affinity.fitting import (
    AffinityCalibration,
    check_reference_constants,
    fit_affinity_curve,
)
from dropscope.droplets.assays.standards import check_curve_output, list_sources, measure_standards, write_curve
from dropscope.io.movie.movie import MovieSource


def calibrate_affinity(
    references: MovieSource | Sequence[MovieSource],
    beadline: str | int,
    antigen: str | int,
    kd_nm: Sequence[float],
    output: PathLike | None = None,
    brightfield: str | int | None = None,
    overwrite: bool = False,
) -> AffinityCalibration:
    """Fit an affinity curve to at least three reference antibodies of known Kd.

    Parameters
    ----------
    references
        Movies of cell-free droplets, of which the last frame is measured.
    beadline, antigen
        Names or indices of the channels that show the antibody and the antigen.
    kd_nm
        One dissociation constant for each movie, or for each position.
    output, brightfield, overwrite
        As for `calibrate`.
    """
    sources = list_sources(references)
    check_reference_constants(np.asarray(kd_nm, float))
    check_curve_output(output, overwrite)
    standards = measure_standards(sources, [beadline, antigen], list(kd_nm), "Give `kd_nm` values", brightfield)
    droplets = pd.concat(
        table[[f"{name}_relocation" for name in probes]].set_axis(["antibody", "antigen"], axis=1).assign(kd_nm=value)
        for value, probes, table in standards
    )
    antibody_channel, antigen_channel = standards[0].probes
    calibration = fit_affinity_curve(antibody_channel, antigen_channel, droplets.reset_index(drop=True))
    if output is not None:
        write_curve(output, calibration.curve, calibration.plot(), overwrite)
    return calibration
