"""Settings of the assays. Changing one does not measure any frame again."""

from typing import Annotated, Any

from pydantic import Field, PositiveFloat, model_validator

from dropscope.core.settings import Settings
from dropscope.core.text import format_percent
from dropscope.droplets.assays.affinity.curve import AffinityCurve, read_affinity_fields
from dropscope.droplets.assays.secretion.curve import CurveOrPath
from dropscope.droplets.assays.spillover.matrix import FractionsOrPath

MAX_PIXEL_SIZE_UM = 100
"""A larger value is a screen resolution, or is in another unit."""

Relocation = Annotated[float, Field(gt=1)]


class AssaySettings(Settings):
    """How measurements become counts, calls and rates."""

    curves: tuple[CurveOrPath, ...] = ()
    """Standard curves from 'dropscope calibrate', at most one for each beadline channel."""
    affinity_curve: AffinityCurve | None = None
    """A calibration on reference antibodies, for the antigen channel. It may also be given among `curves`."""
    spillover: FractionsOrPath = Field(default_factory=dict)
    """For each source channel, the fraction of its signal in each target channel; or a CSV file of that matrix. A pair
    that it omits is taken from the standard curves, or estimated from the movie."""
    false_discovery_rate: float = Field(default=0.01, gt=0, lt=1)
    """The expected fraction of false positives among the called secretors."""
    relocation_threshold: Relocation | dict[str, Relocation] | None = None
    """A fixed relocation that calls secretors in place of the false discovery rate: one for all, or by channel."""
    death_threshold: PositiveFloat | None = None
    """The lowest brightness of a dead cell in the death stain, in counts above its droplet. By default estimated."""
    chamber_height_um: float | None = Field(default=None, ge=1)
    """The height to which the chamber flattens droplets. Without it they are spheres."""
    partition_volume_pl: PositiveFloat | None = None
    """The mean volume of a digital assay's wells or droplets. By default it is measured."""
    interval_s: PositiveFloat | None = None
    """Seconds between frames. Overrides the movie's timestamps."""
    pixel_size_um: float | None = Field(default=None, ge=0.01, le=MAX_PIXEL_SIZE_UM)
    """Micrometres per pixel. Overrides the movie's."""
    sure_link: float = Field(default=0.9, ge=0, le=1)
    """The lowest link probability within a track segment. No result is computed across a less probable link."""
    barcode_jump: float = Field(default=0.2, gt=0, lt=1)
    """A link is false when a barcode changes by more than this fraction of the first frame's range."""
    flatten: bool = True
    """Apply flat-field correction to intensities."""

    def get_relocation_threshold(self, channel: str) -> float | None:
        """Get a channel's fixed threshold, or None if the false discovery rate applies to it.

        Parameters
        ----------
        channel
            A beadline channel.
        """
        threshold = self.relocation_threshold
        return threshold.get(channel) if isinstance(threshold, dict) else threshold

    def describe_secretion_criterion(self, channel: str) -> str:
        """Word what makes a droplet positive, to follow "called at".

        Parameters
        ----------
        channel
            A beadline channel.
        """
        if threshold := self.get_relocation_threshold(channel):
            return f"a relocation of at least {threshold:g}"
        rate = format_percent(self.false_discovery_rate)
        return f"a false discovery rate of {rate} against the same frame's empty droplets"

    @model_validator(mode="before")
    @classmethod
    def _separate_affinity_curve(cls, values: Any) -> Any:
        """Move an affinity curve out of `curves`, so that one option takes every file that 'calibrate' writes."""
        if not isinstance(values, dict) or not isinstance(curves := values.get("curves"), list | tuple):
            return values
        fields = list(map(read_affinity_fields, curves))
        affinity_curves = list(filter(None, fields))
        if len(affinity_curves) > 1:
            raise ValueError("give at most one affinity curve")
        standard_curves = [curve for curve, affinity in zip(curves, fields, strict=True) if affinity is None]
        return values | {"curves": standard_curves, "affinity_curve": affinity_curves[0]} if affinity_curves else values
