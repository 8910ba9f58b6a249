"""Settings of linking. The default method needs none of them."""

from typing import Literal

from pydantic import Field

from dropscope.core.settings import Settings


class LinkSettings(Settings):
    """How objects are joined into tracks."""

    min_probability: float = Field(default=0.9, ge=0, le=1)
    """A track ends at a link with a lower probability; 0 keeps every best match."""
    method: Literal["adaptive", "paper"] = "adaptive"
    """`adaptive` fits itself to the data; `paper` is the fixed cost of Schlotheuber et al. (2025)."""
    max_gap: int = Field(default=2, ge=0, le=20)
    """Adaptive method: the maximum number of consecutive frames in which a track may miss its object."""
    alpha: float = Field(default=0.5, ge=0, le=1)
    """Paper's method: the weight of position, against 1 - alpha for appearance."""
    epsilon: float = Field(default=0.005, gt=0)
    """Paper's method: the entropic regularisation, as a fraction of the mean cost."""
    balance: float = Field(default=0.999, gt=0, lt=1)
    """Paper's method: how strictly mass is conserved, rho / (rho + epsilon); 0.99 suits large motion."""
    distance: Literal["euclidean", "cosine"] = "euclidean"
    """Paper's method: the distance between features."""
    calibrated: bool = True
    """Paper's method: turn its scaled scores into probabilities by the isotonic curve fitted on simulations."""
