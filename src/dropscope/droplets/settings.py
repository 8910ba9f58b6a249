"""The settings of a run."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from dropscope.core.settings import Settings
from dropscope.droplets.assays.settings import AssaySettings
from dropscope.droplets.exclusion import Regions
from dropscope.droplets.readout.settings import ReadoutSettings
from dropscope.droplets.stains import CellStains
from dropscope.link.settings import LinkSettings

# Absolute, so that a run's manifest and a cluster's workers find the file from anywhere.
ModelPath = Annotated[Path, AfterValidator(Path.absolute)]


class RunSettings(Settings):
    """The settings of a run. All have working defaults."""

    file_fields = ("detector", "masks", "encoder", "counter", "curves", "flat_field", "spillover", "exclude")

    pattern: str | None = None
    """The parts of the image names, such as "{well}_{channel}_t{frame}.tif". By default they are inferred."""
    stills: bool = False
    """The images are unrelated: each is a position of its own, named in the column `image`."""
    brightfield: str | int | None = None
    """The channel that shows the droplets, by name or number. By default it is found."""
    stain: str | int | tuple[str | int, ...] | None = None
    """The cell-stain channel, by name or number, or "none"; or one for each type of cell. By default one is found."""
    death_stain: str | int | None = None
    """The channel in which dead cells fluoresce, by name or number."""
    detector: ModelPath | None = None
    """A detection model in place of the bundled one."""
    masks: ModelPath | None = None
    """Label images that replace detection: a stack, or a directory or glob with a file for each image."""
    encoder: ModelPath | None = None
    """An appearance model in place of the bundled one."""
    counter: ModelPath | None = None
    """A label-free counting model in place of the bundled one, for movies with no stain."""
    flat_field: ModelPath | None = None
    """An image of a uniform dye, less the camera's offset, that replaces the estimate of the illumination."""
    link_by_barcode: bool = False
    """Let the barcode channels help the linker. They then no longer verify it."""
    frames: str | None = Field(default=None, pattern=r"^\d*:\d*$")
    """The frames to analyse, as "A:B": from A up to but not including B. They keep their numbers and times."""
    exclude: Regions = ()
    """Polygons, or GeoJSON files of them. Droplets inside are tracked, but are in no blank or summary."""
    link: LinkSettings = LinkSettings()
    readout: ReadoutSettings = ReadoutSettings()
    assay: AssaySettings = AssaySettings()

    @field_validator("stain")
    @classmethod
    def _unwrap_single_stain(cls, stain: object) -> object:
        return next(iter(stain), None) if isinstance(stain, tuple) and len(stain) < 2 else stain

    @field_validator("death_stain")
    @classmethod
    def _parse_no_death_stain(cls, channel: object) -> object:
        return None if str(channel).lower() == "none" else channel

    def get_stains(self, first_stain: str | None) -> CellStains:
        """Get the stains of a run, whose stored settings have their names.

        Parameters
        ----------
        first_stain
            `ChannelRoles.stain`, which may have been inferred.
        """
        others = map(str, self.stain[1:]) if isinstance(self.stain, tuple) else ()
        death_stain = None if self.death_stain is None else str(self.death_stain)
        return CellStains(() if first_stain is None else (first_stain, *others), death_stain)

    @property
    def frame_slice(self) -> slice:
        """The `frames` setting as a slice."""
        return slice(*(int(bound) if bound else None for bound in (self.frames or ":").split(":")))
