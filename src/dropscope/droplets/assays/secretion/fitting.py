"""Least-squares fit of a standard curve to droplets of known concentration, and its plot."""

from __future__ import annotations  # Lets `inspect.signature` work, although `Figure` is imported for typing only.

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import scipy  # It loads `scipy.optimize`, which most runs do not need, on first use.

from dropscope.core.errors import DropscopeError
from dropscope.core.statistics import compute_robust_sd
from dropscope.core.types import FloatArray
from dropscope.droplets.assays.secretion.curve import StandardCurve, compute_response
from dropscope.droplets.assays.secretion.significance import MIN_BLANK_SD
from dropscope.report.style import COLOURS, GREY, create_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_STANDARD_COUNT = 4
MIN_STANDARD_COUNT_FULL_MODEL = 6
"""With fewer standards the Hill coefficient is 1, and the hook is fitted only if the highest standard shows it."""
MIN_RESPONSE_SD = 5
MAX_RESIDUAL_FRACTION = 0.15
"""Of the maximum response."""
MIN_RELATIVE_ERROR = 0.03
"""No dilution series is more accurate than this, however well the curve fits."""
MAX_HOOK_RATIO = 100
"""A fitted hook beyond this multiple of the highest standard has no effect, and is dropped."""


class _Parameters(NamedTuple):
    span: float
    half_nm: float
    hill: float
    hook_nm: float


FIXED_VALUES = _Parameters(span=np.nan, half_nm=np.nan, hill=1, hook_nm=np.inf)
LOG_SEARCH_RADII = _Parameters(span=6, half_nm=9, hill=1.2, hook_nm=9)


@dataclass
class Calibration:
    """A standard curve and the standards that it was fitted to."""

    curve: StandardCurve
    standards: pd.DataFrame
    """For each `concentration_nm`: the number of `droplets`, their median `relocation` and its robust SD (`spread`),
    the `curve`'s value, and the back-calculated concentration (`reads_as_nm`)."""

    def plot(self) -> Figure:
        """Plot the curve, the standards and the quantifiable range."""
        curve = self.curve
        standards = self.standards
        figure, axes = create_figure(size=(6.4, 4.2))
        lowest_nm = standards.concentration_nm.iloc[1]
        grid = np.r_[0, np.geomspace(lowest_nm / 100, curve.highest_nm, 300)]
        range_label = f"quantifiable: {curve.detection_limit_nm:.2g} to {curve.limit_nm:.3g} nM"
        axes.axvspan(curve.detection_limit_nm, curve.limit_nm, color=GREY, alpha=0.15, linewidth=0, label=range_label)
        axes.plot(grid, curve.relocation(grid), label="curve")
        axes.errorbar(
            standards.concentration_nm,
            standards.relocation,
            yerr=standards.spread,
            fmt="o",
            color=COLOURS[1],
            clip_on=False,
            label="standards: median and robust SD",
        )
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(lowest_nm)), linscale=0.5)
        axes.set(xlabel="Concentration (nM)", ylabel="Relocation", xlim=(0, 1.5 * curve.highest_nm))
        axes.set_title(curve.channel, parse_math=False)
        figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=8)
        return figure


def fit_curve(channel: str, droplets: pd.DataFrame) -> Calibration:
    """Fit a curve to the median relocation of each standard.

    Parameters
    ----------
    channel
        The beadline channel.
    droplets
        One row per droplet, with `concentration_nm` and `relocation`.
    """
    groups = droplets.astype(float).dropna().groupby("concentration_nm").relocation
    statistics = {"droplets": groups.size(), "relocation": groups.median(), "spread": groups.apply(compute_robust_sd)}
    standards = pd.DataFrame(statistics).reset_index()
    concentration = standards.concentration_nm.to_numpy()
    relocation = standards.relocation.to_numpy()
    is_finite = np.isfinite([concentration, relocation]).all()
    if len(standards) < MIN_STANDARD_COUNT or concentration[0] != 0 or not is_finite:
        given = ", ".join(f"{value:g}" for value in concentration) or "none"
        raise DropscopeError(f"A curve needs a blank (0 nM) and three higher concentrations, but there are: {given}.")
    blank = relocation[0]
    blank_sd = standards.spread[0]
    response = relocation - blank
    if response.max() <= MIN_RESPONSE_SD * max(blank_sd, MIN_BLANK_SD):
        raise DropscopeError(
            f"The relocation in {channel} does not rise above the blank's. Is it the right channel, and are the "
            "concentrations in the order of the files?"
        )

    fitted = _fit_parameters(concentration, response)
    highest_nm = concentration[-1]
    curve = StandardCurve(
        channel=channel,
        blank=blank,
        span=fitted.span,
        half_nm=fitted.half_nm,
        hill=fitted.hill,
        hook_nm=fitted.hook_nm if fitted.hook_nm < MAX_HOOK_RATIO * highest_nm else None,
        blank_sd=blank_sd,
        highest_nm=highest_nm,
    )
    standards["curve"] = curve.relocation(concentration)
    residuals = (standards.curve - relocation).abs()
    if residuals.max() > MAX_RESIDUAL_FRACTION * response.max():
        measured = ", ".join(f"{row.concentration_nm:g}: {row.relocation:.2f}" for row in standards.itertuples())
        raise DropscopeError(
            f"No saturating curve passes near the standard of {concentration[residuals.argmax()]:g} nM. Are the "
            f"concentrations in the order of the files? Relocations by nM: {measured}"
        )
    is_quantifiable = (concentration > 0) & (concentration <= curve.limit_nm)
    standards["reads_as_nm"] = np.where(is_quantifiable, curve.concentration_nm(relocation), np.nan)
    curve = curve.model_copy(update={"relative_error": _estimate_relative_error(standards, curve)})
    return Calibration(curve, standards)


def _estimate_relative_error(standards: pd.DataFrame, curve: StandardCurve) -> float:
    """Pool the errors of the back-calculated standards, allowing for the two parameters that are always fitted."""
    detected = standards[standards.concentration_nm > curve.detection_limit_nm]
    errors = (detected.reads_as_nm / detected.concentration_nm - 1).dropna()
    return max(float(np.sqrt(np.sum(errors**2) / max(len(errors) - 2, 1))), MIN_RELATIVE_ERROR)


def _fit_parameters(concentration: FloatArray, response: FloatArray) -> _Parameters:
    """Minimise approximately relative residuals, over the logarithms of the free parameters."""
    max_response = float(response.max())
    is_full_model = len(response) >= MIN_STANDARD_COUNT_FULL_MODEL
    shows_hook = response[-1] < 0.95 * max_response
    is_free = np.array(_Parameters(span=True, half_nm=True, hill=is_full_model, hook_nm=is_full_model or shows_hook))
    initial = _Parameters(
        span=max_response,
        half_nm=concentration[np.argmax(response >= max_response / 2)],
        hill=1,
        hook_nm=10 * concentration[response.argmax()],
    )

    def to_parameters(log_values: FloatArray) -> _Parameters:
        values = np.array(FIXED_VALUES)
        values[is_free] = np.exp(log_values)
        return _Parameters(*values.tolist())

    def compute_residuals(log_values: FloatArray) -> FloatArray:
        predicted = compute_response(concentration, *to_parameters(log_values))
        return (predicted - response) / (response.clip(0) + 0.1 * max_response)

    start = np.log(initial)[is_free]
    radii = np.array(LOG_SEARCH_RADII)[is_free]
    return to_parameters(
        scipy.optimize.least_squares(compute_residuals, start, bounds=(start - radii, start + radii)).x
    )
