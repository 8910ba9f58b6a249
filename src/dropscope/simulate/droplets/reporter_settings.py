"""The settings of simulated digital, growth and affinity assays. A brightness of 1 is that of a droplet's probe."""

from pydantic import Field, NonNegativeFloat, PositiveFloat

from dropscope.core.settings import Settings


class DigitalChannel(Settings):
    """An end-point reaction that brightens each droplet with at least one copy of a target."""

    channel: str = "FAM"
    copies_per_ul: NonNegativeFloat = 5000.0
    negative: NonNegativeFloat = 1.0
    """The brightness of a droplet without a target."""
    positive: PositiveFloat = 3.0
    spread: NonNegativeFloat = 0.05
    """The standard deviation of the log brightness within a population."""
    intermediate_fraction: float = Field(default=0.04, ge=0, le=1)
    """The fraction of the positives whose reaction is incomplete, and reaches 35 to 70% of the full increase."""


class Culture(Settings):
    """Motile bacteria that grow logistically after a lag. They show in bright-field, and in a reporter channel."""

    channel: str | None = "GFP"
    """None leaves out the reporter."""
    inoculum: NonNegativeFloat = 0.5
    """The Poisson mean of the initial cells per droplet."""
    viable_fraction: float = Field(default=0.8, ge=0, le=1)
    rate_per_h: PositiveFloat = 0.9
    """The median specific growth rate."""
    rate_spread: NonNegativeFloat = 0.15
    lag_h: tuple[NonNegativeFloat, NonNegativeFloat] = (0.5, 2.5)
    """The range of a uniform distribution."""
    capacity: float = Field(default=300, ge=10, le=5000)
    """The number of cells at the plateau."""
    brightness: PositiveFloat = 4.0
    """Of a droplet at the plateau."""
    background: NonNegativeFloat = 0.15
    """The brightness of the medium."""
    cell_radius_px: PositiveFloat = 1.3
    cell_density: float = 0.12
    """The optical density of one cell in bright-field."""


class AntigenChannel(Settings):
    """A labelled antigen, which binds by mass action to the antibody that the first secretion channel shows."""

    channel: str = "FITC"
    antigen_nm: PositiveFloat = 25.0
    gain: PositiveFloat = 0.7
    """The antigen's relocation above 1, over the antibody's, when every binding site is occupied."""
    kd_nm: tuple[PositiveFloat, PositiveFloat] = (1.0, 500.0)
    """The range of a log-uniform distribution over the droplets."""
