"""Settings for movies of swimmers. Tracks in pixels need none of them."""

from pydantic import Field

from dropscope.core.settings import Settings


class RecordingSettings(Settings):
    """Properties of a recording that its file may not state."""

    pixel_size: float | None = Field(None, gt=0)
    """Micrometres per pixel."""
    frame_rate: float | None = Field(None, gt=0)
    """Frames per second, as recorded."""
    channel: str | int | None = None
    """The channel that shows the swimmers, by name or number. By default, bright-field."""
    length: float | None = Field(None, ge=2)
    """A swimmer's length in pixels, to track the smaller of two kinds."""


class SwimSettings(RecordingSettings):
    """How swimmers are tracked, and how their depths are scaled."""

    min_probability: float = Field(0.9, ge=0, le=1)
    """A track ends at a link with a lower probability; 0 keeps every best match."""
    medium_index: float = Field(1.33, ge=1, le=2)
    """The medium's refractive index. Models learn stage travel, in air, and depths are this many times that."""
    surfaces: tuple[float, float] | None = None
    """The `z_um` of the two slides. By default, the limits of the depths that were found."""
    unit: str | None = None
    """The unit of x and y in a table of tracks that does not state one; by default pixels."""
