"""The settings of a simulated droplet experiment. Lengths are in droplet radii unless a name says otherwise."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from dropscope.core.settings import Settings
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.reporter_settings import AntigenChannel, Culture, DigitalChannel

Fraction = Annotated[float, Field(ge=0, le=1)]
MeanCount = Annotated[float, Field(ge=0, le=200)]


class Rim(Settings):
    """An empty droplet in bright-field, as optical densities: positive is darker than the oil, negative brighter."""

    line: float = 1.1
    """Peak density of the line, which is centred on the true radius."""
    width: PositiveFloat = 0.04
    shade: float = 0.15
    """The shading that fades inwards from the line."""
    shade_width: PositiveFloat = 0.12
    interior: float = -0.08
    halo: float = -0.04
    """The ring of oil just outside the line."""
    relief: Fraction = 0.0
    """Asymmetry of the line under oblique illumination."""


class Beadline(Settings):
    """The magnetic beads, which gather in bundles of fibres along the field."""

    angle: float = 90.0
    """Degrees from the x axis towards the y axis."""
    density: PositiveFloat = 1.0
    width: Annotated[float, Field(gt=0, le=0.3)] = 0.07
    splits: Annotated[float, Field(ge=0, le=5)] = 0.8
    """The mean number of bundles beyond the first."""
    strays: MeanCount = 0.8
    """The mean number of short, faint fibres."""
    sway: Fraction = 0.02
    """Scale of the lateral displacement of the whole line per frame."""
    change: NonNegativeFloat = 1.0
    """Deformation per frame. 1 resembles 30 minutes in a real chamber. It is up to tripled in moving droplets."""


class Cells(Settings):
    """The cells and the debris inside droplets. `body`, `membrane`, `core` and `halo` are optical densities."""

    mean: MeanCount = 0.4
    """The Poisson mean per droplet."""
    radius: Annotated[float, Field(gt=0, le=0.5)] = 0.16
    size_spread: Fraction = 0.15
    body: float = 0.35
    membrane: float = 0.6
    core: float = -0.35
    halo: float = -0.15
    variety: NonNegativeFloat = 0.6
    """Cell-to-cell variability of appearance."""
    on_line: Fraction = 0.75
    """Fraction of the cells that bind to the beadline, if there is one."""
    range: Fraction = 0.6
    """Radial extent of the unbound cells: 1 fills the droplet, and small values keep them near its centre."""
    mobility: Fraction = 0.3
    """0 is stationary, and 1 gives an independent position in each frame."""
    change: NonNegativeFloat = 1.0
    """How much a cell's size, focus and stain vary between frames. At 1 its stain varies by 6%."""
    stain: PositiveFloat = 1.5
    """A typical cell's brightness in the stain channel."""
    stain_spread: NonNegativeFloat = 0.35
    debris: MeanCount = 0.15
    """The mean number of unstained particles per droplet. Large values resemble a bacterial culture."""


class Optics(Settings):
    """The microscope and the camera."""

    blur_px: Annotated[float, Field(ge=0, le=10)] = 0.6
    ringing: NonNegativeFloat = 0.5
    """Strength of the bright fringes beside dark edges in bright-field."""
    defocus: Annotated[float, Field(ge=0, le=5)] = 0.4
    """Amplitude of the focus drift in time and across the field. At 1 the blur is about doubled."""
    uneven_light: Fraction = 0.2
    seams: Fraction = 0.05
    """The steps in brightness between stitched tiles."""
    tile_px: Annotated[int, Field(ge=16)] = 1024
    flicker: Fraction = 0.02
    """Standard deviation of the log intensity of the bright-field lamp."""
    bleaching: Fraction = 0.02
    """Fraction of fluorescence lost per frame."""
    dust: MeanCount = 0.3
    """Particles that are fixed to the chamber, per droplet area."""
    photons: PositiveFloat = 3000.0
    """Photons per pixel from the oil in bright-field."""
    fluorescence_photons: PositiveFloat = 500.0
    """Photons per pixel from a brightness of 1, which is that of a droplet's probe."""
    dome: Fraction = 0.2
    """0 makes fluorescent droplets flat discs, and 1 spheres."""
    read_noise: NonNegativeFloat = 3.0
    offset: NonNegativeFloat = 100.0
    bits: Literal[8, 12, 16] = 16
    """With 16 bits a photon is a count. With fewer, the oil is at 60% of the range and fluorescence of 1 at 15%."""
    gamma: PositiveFloat = 1.0
    """Exponent of the tone curve of the bright-field channel."""
    softness_px: Annotated[float, Field(ge=0, le=5)] = 0.0
    """Blur after the noise, as from compression or resizing."""


class SecretionChannel(Settings):
    """A simulated channel whose probe relocates to the beadline as cells secrete."""

    channel: str = "TRITC"
    secretors: Fraction = 0.4
    """Fraction of cells that secrete."""
    rate: PositiveFloat = 20.0
    """A secreting cell's median rate, in molecules per second."""
    rate_spread: NonNegativeFloat = 0.7
    latest_onset: Fraction = 0.3
    """Cells start at a random time within this initial fraction of the movie."""
    max_relocation: Annotated[float, Field(ge=1)] = 4.0
    half_saturation_nm: PositiveFloat = 10.0
    hook_nm: PositiveFloat = 500.0
    """The concentration at which free analyte takes half of the probe from the line."""
    standards_nm: tuple[NonNegativeFloat, ...] = ()
    """For calibration: every droplet starts with one of these concentrations. One value is also carry-over."""
    cell_brightness: NonNegativeFloat = 1.0
    """The cells' own brightness in this channel, as from non-specific binding of the probe."""
    duration_s: PositiveFloat | None = None
    """How long a cell secretes. By default it never stops."""
    aggregates: Fraction = 0.0
    """Fraction of the droplets whose line holds aggregated probe, and is bright from the start."""


class Fates(Settings):
    """A second type of cell, deaths and divisions. The cells of `DropletSimulation.stain` are the effectors."""

    target_stain: str | None = None
    """The channel of the target cells. Without it there are none."""
    target_fraction: Fraction = 0.5
    death_stain: str | None = "PI"
    dead_fraction: Fraction = 0.05
    """Fraction of the cells that are dead from the start. They secrete nothing."""
    death_rate_per_h: NonNegativeFloat = 0.02
    """Every cell's hazard of spontaneous death."""
    killing_rate_per_h: NonNegativeFloat = 0.25
    """The hazard that each effector adds to the targets in its droplet."""
    retained_dye: Fraction = 0.4
    """Fraction of its stain that a dead cell keeps. 0 resembles calcein."""
    bleed_through: Fraction = 0.0
    """Fraction of each cell stain that shows in the other, and in the death stain."""
    daughter_fraction: Fraction = 0.0
    """Fraction of the droplets with two cells or more whose second cell arises by division, at a random time."""


class Artefacts(Settings):
    """What a real microscope does to the fluorescence channels. Everything is off by default."""

    spillover: dict[str, dict[str, Fraction]] = Field(default_factory=dict)
    """For each source channel, the fraction of its signal that each target channel records."""
    channel_motion_px: NonNegativeFloat = 0.0
    """How far droplets move from one channel's exposure to the next."""
    evaporation: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Fraction of the volume that is lost by the last frame."""
    defocus: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """For each channel, the defocus that it has gained by the last frame, in the unit of `Optics.defocus`."""
    bleaching: dict[str, Fraction] = Field(default_factory=dict)
    """For each channel, the fraction lost per frame, in place of `Optics.bleaching`."""
    glow: Fraction = 0.0
    """Fraction of the fluorescence that is scattered over about one radius, and so into neighbouring droplets."""
    dust: MeanCount = 0.0
    """Fluorescent particles in the secretion channels that are fixed to the chamber, per droplet area."""


class DropletSimulation(Settings):
    """A whole experiment. `chamber` holds the size, the motion and the seed."""

    chamber: Chamber = Chamber()
    rim: Rim = Rim()
    beadline: Beadline | None = Beadline()
    cells: Cells = Cells()
    optics: Optics = Optics()
    artefacts: Artefacts = Artefacts()
    brightfield: str | None = "Brightfield"
    """The channel's name, or None to leave it out."""
    stain: str | None = "DAPI"
    fates: Fates | None = None
    assays: tuple[SecretionChannel, ...] = ()
    barcodes: dict[str, tuple[NonNegativeFloat, ...]] = Field(default_factory=dict)
    """For each dye channel, the brightness of each population of droplets."""
    barcode_spread: Fraction = 0.03
    digital: tuple[DigitalChannel, ...] = ()
    culture: Culture | None = None
    antigen: AntigenChannel | None = None
    pixel_size_um: PositiveFloat = 1.1
    interval_s: PositiveFloat = 1800.0

    @property
    def channels(self) -> tuple[str, ...]:
        """The channel names, in the order of the movie's planes."""
        fate_stains = (self.fates.target_stain, self.fates.death_stain) if self.fates else ()
        names = (self.brightfield, self.stain, *fate_stains, *(assay.channel for assay in self.assays), *self.barcodes)
        reporters = (reporter.channel for reporter in (*self.digital, self.culture, self.antigen) if reporter)
        return tuple(name for name in (*names, *reporters) if name is not None)

    @model_validator(mode="after")
    def _check_channels(self) -> Self:
        if not self.channels or len(set(self.channels)) < len(self.channels):
            raise ValueError(f"a movie needs one channel or more, each with its own name, not {list(self.channels)}")
        if self.antigen and not self.assays:
            raise ValueError("an antigen needs a secretion channel in assays, which shows the antibody")
        artefacts = self.artefacts
        targets = (target for row in artefacts.spillover.values() for target in row)
        named = {*artefacts.spillover, *targets, *artefacts.defocus, *artefacts.bleaching}
        if unknown := named - (set(self.channels) - {self.brightfield}):
            raise ValueError(f"the artefacts name {sorted(unknown)}, which are no fluorescence channels")
        population_counts = {len(levels) for levels in self.barcodes.values()}
        if len(population_counts) > 1 or 0 in population_counts:
            raise ValueError("every barcode channel needs one brightness for each population")
        return self


def make_barcode_levels(channels: list[str]) -> dict[str, tuple[float, ...]]:
    """Make barcode levels with one unlabelled population, and a dim and a bright population for each channel.

    Parameters
    ----------
    channels
        Names of the dye channels.
    """
    return {
        channel: (0, *(level if dye == channel else 0 for dye in channels for level in (1, 2))) for channel in channels
    }
