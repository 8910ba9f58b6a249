"""The standard curve: relocation as a function of concentration."""

import json
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike, atomic_output
from dropscope.core.settings import Settings
from dropscope.core.types import FloatArray

DETECTION_LIMIT_SD = 3
MAX_RESPONSE_FRACTION = 0.9
"""Above this fraction of its maximum response, the curve is too flat to invert."""
EXTRAPOLATION_FACTOR = 1e4
"""The maximum response is sought up to this multiple of the highest standard."""


class StandardCurve(Settings):
    """A Hill curve with a hook effect.

    For c in nM, `relocation = blank + span * c**hill / (half_nm**hill + c**hill) / (1 + c / hook_nm)`.
    """

    format_version: Literal[1, 2] = 2
    channel: str
    """The channel that it was measured in."""
    blank: float
    """The relocation without protein."""
    span: PositiveFloat
    """The increase in relocation when every binding site on the beads is occupied."""
    half_nm: PositiveFloat
    """The concentration at which half of the binding sites are occupied."""
    hill: PositiveFloat = 1.0
    """The Hill coefficient."""
    hook_nm: PositiveFloat | None = None
    """The concentration at which free protein competes away half of the signal. None if the standards show no hook."""
    blank_sd: NonNegativeFloat = 0.0
    """The robust standard deviation of the blank's droplets."""
    highest_nm: PositiveFloat
    """The highest standard. The curve is not extrapolated beyond it."""
    relative_error: PositiveFloat = 0.05
    """The standard error of a concentration that is due to the curve, as a fraction."""
    spillover: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """The fraction of the probe's signal that each other channel records."""
    backgrounds: dict[str, float] = Field(default_factory=dict)
    """The intensity of the standards' solution in each channel, in camera counts above the offset."""
    edge_blur_px: PositiveFloat | None = None
    """The blur of the standards' edges, to which an experiment's relocations are corrected."""
    column_ratio_curve: StandardCurve | None = None
    """The same standards by the column ratio of DropMap's script, for the protocol's own rate."""

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a curve.

        Parameters
        ----------
        path
            A JSON file from `calibrate` or `save`.
        """
        try:
            return cls(**json.loads(Path(path).read_bytes()))
        except OSError as error:
            raise DropscopeError(f"Cannot read the standard curve {path}: {error.strerror}") from error
        except (ValueError, TypeError, DropscopeError) as error:
            raise DropscopeError(f"{path} is not a standard curve from 'dropscope calibrate': {error}") from error

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the curve as JSON.

        Parameters
        ----------
        path
            The output file.
        overwrite
            Whether to replace an existing file.
        """
        with atomic_output(path, overwrite) as temporary:
            temporary.write_text(self.model_dump_json(indent=2, exclude_none=True) + "\n", encoding="utf-8")

    def relocation(self, concentration_nm: ArrayLike) -> FloatArray:
        """Evaluate the curve.

        Parameters
        ----------
        concentration_nm
            Concentrations of any shape.
        """
        return self.blank + compute_response(
            concentration_nm, self.span, self.half_nm, self.hill, self.hook_nm or np.inf
        )

    def concentration_nm(self, relocation: ArrayLike) -> FloatArray:
        """Invert the rising branch of the curve. The result is clipped to between 0 and `limit_nm`.

        Parameters
        ----------
        relocation
            Relocations of any shape.
        """
        grid = self._sample_quantifiable_range()
        return np.interp(np.asarray(relocation, float), self.relocation(grid), grid)

    @property
    def detection_limit_nm(self) -> float:
        """The concentration whose relocation is three standard deviations above the blank."""
        return float(self.concentration_nm(self.blank + DETECTION_LIMIT_SD * self.blank_sd))

    @property
    def limit_nm(self) -> float:
        """The upper limit of quantification."""
        return float(self._sample_quantifiable_range()[-1])

    def _sample_quantifiable_range(self) -> FloatArray:
        grid = np.r_[0, np.geomspace(1e-7, 1, 2000) * self.highest_nm]
        max_response = self.relocation(np.r_[grid, EXTRAPOLATION_FACTOR * grid]).max() - self.blank
        return grid[np.maximum.accumulate(self.relocation(grid)) - self.blank <= MAX_RESPONSE_FRACTION * max_response]


def compute_response(
    concentration_nm: ArrayLike, span: float, half_nm: float, hill: float, hook_nm: float
) -> FloatArray:
    """Compute the relocation above the blank.

    Parameters
    ----------
    concentration_nm
        Concentrations of any shape.
    span, half_nm, hill, hook_nm
        As in `StandardCurve`, with an infinite `hook_nm` for no hook effect.
    """
    concentration = np.asarray(concentration_nm)
    odds = (concentration / half_nm) ** hill
    return span * odds / (1 + odds) / (1 + concentration / hook_nm)


def _load_if_path(source: object) -> object:
    return StandardCurve.load(source) if isinstance(source, str | Path) else source


CurveOrPath = Annotated[StandardCurve, BeforeValidator(_load_if_path)]
"""Settings store the curve itself, so that a run can be repeated after the curve's file has moved or changed."""
