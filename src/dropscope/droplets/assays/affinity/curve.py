"""The affinity curve: the slope of antigen against antibody relocation, as a function of Kd.

At equilibrium, free antigen at concentration A occupies the fraction A / (A + Kd) of the captured antibody's binding
sites. Each relocation's excess over its blank is proportional to the label on the beads, so their ratio is proportional
to that fraction, however much antibody was captured.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import NonNegativeFloat, PositiveFloat

from dropscope.core.settings import Settings
from dropscope.core.types import FloatArray


class AffinityCurve(Settings):
    """`slope = min_slope + span / (1 + kd_nm / antigen_nm)`."""

    format_version: Literal[1] = 1
    kind: Literal["affinity"] = "affinity"
    """Distinguishes the file from a standard curve."""
    antibody_channel: str
    antigen_channel: str
    min_slope: NonNegativeFloat = 0.0
    """The slope without binding, from spillover of the antibody's label and from non-specific binding."""
    span: PositiveFloat
    """The increase in slope when every binding site is occupied."""
    antigen_nm: PositiveFloat
    """The effective concentration of free antigen, which is the Kd at half of `span`."""
    slope_cv: NonNegativeFloat = 0.0
    """The relative scatter of the reference antibodies around the curve."""
    lowest_kd_nm: PositiveFloat
    highest_kd_nm: PositiveFloat
    """The range of the reference antibodies. The curve is not extrapolated beyond it."""

    def compute_slope(self, kd_nm: ArrayLike) -> FloatArray:
        """Evaluate the curve.

        Parameters
        ----------
        kd_nm
            Dissociation constants, of any shape.
        """
        return self.min_slope + self.span / (1 + np.asarray(kd_nm, float) / self.antigen_nm)

    def compute_kd_nm(self, slope: ArrayLike) -> FloatArray:
        """Invert the curve. The result is 0 for a slope above the curve's range, and infinite for one below it.

        Parameters
        ----------
        slope
            Of any shape.
        """
        occupancy = np.clip((np.asarray(slope, float) - self.min_slope) / self.span, 0, 1)
        with np.errstate(divide="ignore"):
            return self.antigen_nm * (1 / occupancy - 1)


def read_affinity_fields(source: object) -> dict[str, object] | None:
    """Get the fields of an affinity curve, or None for anything else, such as a standard curve or a damaged file.

    Parameters
    ----------
    source
        A curve, its fields, or the path of its JSON file.
    """
    if isinstance(source, AffinityCurve):
        return source.model_dump()
    if isinstance(source, str | Path):
        with suppress(OSError, ValueError):  # The reader of standard curves reports these.
            source = json.loads(Path(source).read_bytes())
    return source if isinstance(source, dict) and source.get("kind") == "affinity" else None
