"""Settings of the read-out. Changing one measures every frame again."""

from pydantic import Field

from dropscope.core.settings import Settings


class ReadoutSettings(Settings):
    """The roles of the assay channels. Intensities are measured in every channel regardless."""

    beadline: tuple[str, ...] = ()
    """Channels whose probe relocates to the beadline when a protein is secreted."""
    barcode: tuple[str, ...] = ()
    """Channels whose dye marks a population of droplets."""
    antigen: tuple[str, ...] = Field(default=(), max_length=1)
    """The channel of a labelled antigen, which relocates to the antibody that a beadline channel shows."""
    digital: tuple[str, ...] = ()
    """Channels in which a droplet is either positive or negative, as in digital PCR."""
    growth: tuple[str, ...] = ()
    """Channels, fluorescent or bright-field, that show the growth of a culture."""

    @property
    def relocation_channels(self) -> tuple[str, ...]:
        """The channels whose relocation to the beadline is measured."""
        return self.beadline + self.antigen
