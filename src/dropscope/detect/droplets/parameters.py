"""The size and rim appearance of one movie's droplets."""

from pydantic import Field, PositiveFloat

from dropscope.core.settings import Settings


class RimParameters(Settings):
    """The typical round droplet, for the rim search."""

    radius: PositiveFloat
    """Median droplet radius, in pixels."""
    min_radius: PositiveFloat
    """A smaller circle is debris, a cell or a satellite droplet. In pixels."""
    giant_radius: PositiveFloat
    """A larger circle is a merged drop or a bubble. In pixels."""
    median_score: float
    """Median score of the droplets from which the parameters were estimated."""
    coverage: float
    """Fraction of the searched window that those droplets cover."""
    log_transform: bool
    """Whether to search the image's logarithm, because bright contents dominate the rims."""
    contrast: float = Field(ge=0)
    """Median rim contrast, in the units of the searched image."""
    coarse_template: tuple[float, ...]
    """Median radial profile across the rim, sampled at `scoring.COARSE_STEP`."""
    fine_template: tuple[float, ...]
    """Median radial profile across the rim, sampled at `fine_step`."""
    fine_step: PositiveFloat
    """Sample spacing of the final fit, in radii: the finest that the image's blur and noise support."""


class DetectionParameters(Settings):
    """Estimated once per movie, so that radii and flags are comparable between its frames."""

    radius: PositiveFloat
    """Typical droplet radius, in pixels."""
    rim: RimParameters | None
    """None if no circles fit the droplets."""
    scale: float = Field(ge=1)
    """Width of the network's input pixels in its finest pass, in pixels of the image."""
    is_exhaustive: bool = False
    """Whether the network searches the whole image, and not only where the circles leave edges unexplained."""
    added_channels: tuple[str, ...] = ()
    """The channels that are added to the searched one, if it does not show every droplet."""
