"""Fit of an affinity curve to reference antibodies of known Kd, and its plot."""

from __future__ import annotations  # Lets `inspect.signature` work, although `Figure` is imported for typing only.

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy  # It loads `scipy.optimize`, which most runs do not need, on first use.

from dropscope.core.errors import DropscopeError
from dropscope.core.types import FloatArray
from dropscope.droplets.assays.affinity.curve import AffinityCurve
from dropscope.report.style import COLOURS, GREY, create_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_REFERENCE_COUNT = 3
MIN_DROPLET_COUNT = 10
MIN_ANTIBODY_EXCESS = 0.1
OUTLIER_SCALE = 0.02
"""A larger residual of the antigen's relocation has a linear loss."""
MIN_SLOPE_RATIO = 1.5
"""Between the strongest and the weakest reference."""
MAX_RESIDUAL_FRACTION = 0.25
"""Of the largest slope."""
RESIDUAL_FLOOR_FRACTION = 0.05
"""Errors are relative to the slope plus this fraction of the largest, so that a weak binder does not dominate."""


@dataclass
class AffinityCalibration:
    """An affinity curve and the reference antibodies that it was fitted to."""

    curve: AffinityCurve
    references: pd.DataFrame
    """For each `kd_nm`: the number of `droplets`, their `slope`, and the back-calculated Kd (`reads_as_nm`)."""
    droplets: pd.DataFrame
    """The `kd_nm`, and the `antibody` and `antigen` relocation, of each droplet."""

    def plot(self) -> Figure:
        """Plot each reference's droplets, and the curve."""
        curve = self.curve
        figure, (scatter_axes, curve_axes) = create_figure(columns=2)
        grid = np.geomspace(curve.lowest_kd_nm / 3, 3 * curve.highest_kd_nm, 200)
        curve_axes.axvspan(curve.lowest_kd_nm, curve.highest_kd_nm, color=GREY, alpha=0.12, linewidth=0)
        curve_axes.plot(grid, curve.compute_slope(grid), color=GREY)
        for index, (kd_nm, slope) in enumerate(zip(self.references.kd_nm, self.references.slope, strict=True)):
            colour = COLOURS[index % len(COLOURS)]
            droplets = self.droplets[self.droplets.kd_nm == kd_nm]
            scatter_axes.plot(droplets.antibody, droplets.antigen, ".", ms=3, color=colour, label=f"{kd_nm:g} nM")
            curve_axes.plot(kd_nm, slope, "o", color=colour)
        scatter_axes.set_xlabel(f"Antibody relocation ({curve.antibody_channel})", parse_math=False)
        scatter_axes.set_ylabel(f"Antigen relocation ({curve.antigen_channel})", parse_math=False)
        scatter_axes.legend(title="$K_d$", frameon=False, fontsize=8, markerscale=3)
        curve_axes.set(xscale="log", xlabel="$K_d$ (nM)", ylabel="Slope", ylim=(0, None))
        return figure


def fit_affinity_curve(antibody_channel: str, antigen_channel: str, droplets: pd.DataFrame) -> AffinityCalibration:
    """Fit the mass-action model to the slope of each reference antibody.

    Parameters
    ----------
    antibody_channel, antigen_channel
        The channels' names.
    droplets
        The `kd_nm`, and the `antibody` and `antigen` relocation, of each droplet.
    """
    droplets = droplets.astype(float).dropna()
    records = [(kd_nm, len(rows), _estimate_slope(rows)) for kd_nm, rows in droplets.groupby("kd_nm")]
    references = pd.DataFrame(records, columns=["kd_nm", "droplets", "slope"])
    kd_nm = references.kd_nm.to_numpy()
    slope = references.slope.to_numpy()
    measured = ", ".join(f"{row.kd_nm:g} nM: {row.slope:.2f}" for row in references.itertuples()) or "none"
    check_reference_constants(kd_nm)
    if slope[0] <= MIN_SLOPE_RATIO * max(slope[-1], 0):
        raise DropscopeError(
            f"The relocation in {antigen_channel} does not fall with Kd. Are `beadline` and `antigen` the right "
            f"channels, and is `kd_nm` in the order of the files? Slopes: {measured}"
        )

    def compute_residuals(parameters: FloatArray) -> FloatArray:
        span, antigen_nm = np.exp(parameters[:2])
        scale = slope.clip(0) + RESIDUAL_FLOOR_FRACTION * slope.max()
        return (parameters[2:].sum() + span / (1 + kd_nm / antigen_nm) - slope) / scale

    # The third parameter, min_slope, is fitted only if that leaves a degree of freedom.
    parameter_count = min(len(slope) - 1, 3)
    initial = [np.log(slope.max()), np.log(kd_nm).mean(), 0.01 * slope.max()][:parameter_count]
    fit = scipy.optimize.least_squares(
        compute_residuals, initial, bounds=([-np.inf, -np.inf, 0][:parameter_count], np.inf)
    )
    curve = AffinityCurve(
        antibody_channel=antibody_channel,
        antigen_channel=antigen_channel,
        min_slope=fit.x[2:].sum(),
        span=np.exp(fit.x[0]),
        antigen_nm=np.exp(fit.x[1]),
        slope_cv=np.sqrt(np.sum(fit.fun**2) / (len(slope) - len(fit.x))),
        lowest_kd_nm=kd_nm[0],
        highest_kd_nm=kd_nm[-1],
    )
    if np.abs(curve.compute_slope(kd_nm) - slope).max() > MAX_RESIDUAL_FRACTION * slope.max():
        raise DropscopeError(
            f"The references do not follow mass action. Is `kd_nm` in the order of the files? Slopes: {measured}"
        )
    return AffinityCalibration(curve, references.assign(reads_as_nm=curve.compute_kd_nm(slope)), droplets)


def check_reference_constants(kd_nm: FloatArray) -> None:
    """Raise `DropscopeError` unless there are enough distinct, positive dissociation constants.

    Parameters
    ----------
    kd_nm
        Those of the reference antibodies, shape (n,).
    """
    if len(np.unique(kd_nm)) < MIN_REFERENCE_COUNT or not (np.isfinite(kd_nm) & (kd_nm > 0)).all():
        given = ", ".join(f"{value:g}" for value in kd_nm) or "none"
        raise DropscopeError(f"`kd_nm` needs {MIN_REFERENCE_COUNT} or more different positive values, not: {given}.")


def _estimate_slope(droplets: pd.DataFrame) -> float:
    """Fit a robust line, which passes through the blank of 1 if the antibody varies less than twofold."""
    antibody, antigen = droplets[["antibody", "antigen"]].to_numpy().T - 1
    low, high = np.quantile(antibody, [0.15, 0.85])
    if len(antibody) < MIN_DROPLET_COUNT or high < MIN_ANTIBODY_EXCESS:
        raise DropscopeError(
            f"The reference of {droplets.kd_nm.iat[0]:g} nM has too few droplets with antibody on the beadline."
        )
    design = np.column_stack([antibody, np.ones_like(antibody)] if low < high / 2 else [antibody])
    initial = np.linalg.lstsq(design, antigen)[0]
    return float(
        scipy.optimize.least_squares(
            lambda line: design @ line - antigen, initial, loss="soft_l1", f_scale=OUTLIER_SCALE
        ).x[0]
    )
