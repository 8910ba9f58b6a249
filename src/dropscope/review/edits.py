"""Conversion of the app's edit requests, which name droplets by ID, into stored corrections, which name coordinates."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, TypeAdapter

from dropscope.core.errors import DropscopeError
from dropscope.droplets.exclusion import Region
from dropscope.droplets.store.corrections import (
    DUPLICATE_OFFSET_RADII,
    NO_MATCH,
    Circle,
    Correction,
    CountCorrection,
    LinkCorrection,
    Verdict,
    get_droplet_key,
    match_centres,
    tabulate_keys,
)
from dropscope.review.snapshot import Snapshot

MAX_CELL_COUNT = 99
MIN_RADIUS_PX = 2
MAX_VERTEX_COUNT = 1000


class LinkEdit(BaseModel):
    """A verdict on the link from a candidate to the selected droplet."""

    action: Verdict
    id: NonNegativeInt
    earlier_id: NonNegativeInt

    def build_correction(self, snapshot: Snapshot) -> Correction:
        """Validate the edit and convert it.

        Parameters
        ----------
        snapshot
            The current state of the run.
        """
        row = snapshot.get_row(self.id)
        earlier = get_droplet_key(snapshot.droplets, snapshot.get_row(self.earlier_id))
        later = get_droplet_key(snapshot.droplets, row)
        if earlier.position != later.position or earlier.frame >= later.frame:
            raise DropscopeError("A droplet can only be linked to one in an earlier frame of the same position.")
        return Correction(
            description=f"the verdict '{self.action}' on the link to {_describe_row(snapshot, row)}",
            links=[LinkCorrection(earlier=earlier, later=later, verdict=self.action)],
        )


class DropletEdit(BaseModel):
    """A cut of the track before a droplet, or the droplet's removal."""

    action: Literal["cut", "remove"]
    id: NonNegativeInt

    def build_correction(self, snapshot: Snapshot) -> Correction:
        """Validate the edit and convert it.

        Parameters
        ----------
        snapshot
            The current state of the run.
        """
        row = snapshot.get_row(self.id)
        key = get_droplet_key(snapshot.droplets, row)
        if self.action == "cut":
            cut = LinkCorrection(earlier=None, later=key, verdict="false")
            return Correction(description=f"the cut of {_describe_row(snapshot, row)}", links=[cut])
        circle = Circle(**key.model_dump(), radius=float(snapshot.droplets.radius.iat[row]))
        return Correction(description=f"the removal of {_describe_row(snapshot, row)}", removed=[circle])


class CountEdit(BaseModel):
    """A cell count for one droplet, or for its whole track."""

    action: Literal["count", "count_track"]
    id: NonNegativeInt
    cells: int = Field(ge=0, le=MAX_CELL_COUNT)

    def build_correction(self, snapshot: Snapshot) -> Correction:
        """Validate the edit and convert it.

        Parameters
        ----------
        snapshot
            The current state of the run.
        """
        row = snapshot.get_row(self.id)
        if self.action == "count":
            rows, subject = [row], _describe_row(snapshot, row)
        else:
            rows, subject = snapshot.graph.trace_track(row), f"all of track {snapshot.droplets.track.iat[row]}"
        return Correction(
            description=f"the cell count of {self.cells} for {subject}",
            counts=[CountCorrection(droplet=get_droplet_key(snapshot.droplets, row), cells=self.cells) for row in rows],
        )


class AdditionEdit(BaseModel):
    """A droplet that the detector missed."""

    action: Literal["add"]
    position: NonNegativeInt
    frame: NonNegativeInt
    x: FiniteFloat
    y: FiniteFloat
    radius: FiniteFloat

    def build_correction(self, snapshot: Snapshot) -> Correction:
        """Validate the edit and convert it.

        Parameters
        ----------
        snapshot
            The current state of the run.
        """
        info = snapshot.run.manifest.movie.info
        if not (0 <= self.x <= info["width"] - 1 and 0 <= self.y <= info["height"] - 1):
            raise DropscopeError("A droplet's centre must lie inside the image.")
        max_radius = min(info["width"], info["height"]) / 2
        if not MIN_RADIUS_PX <= self.radius <= max_radius:
            raise DropscopeError(f"A droplet's radius must be from {MIN_RADIUS_PX} to {max_radius:g} pixels.")
        circle = Circle(**self.model_dump(exclude={"action"}))
        for existing in (
            snapshot.droplets.loc[~snapshot.is_removed, list(Circle.model_fields)],
            snapshot.pending_circles,
        ):
            if match_centres(tabulate_keys([circle]), existing, DUPLICATE_OFFSET_RADII)[0] != NO_MATCH:
                raise DropscopeError("There is a droplet here already. To replace it, remove it first.")
        location = f"x {self.x:.0f}, y {self.y:.0f} in frame {self.frame}"
        return Correction(description=f"the added droplet at {location}", added=[circle])


class RegionEdit(BaseModel):
    """A polygon whose droplets are excluded in every frame of one position."""

    action: Literal["exclude"]
    position: NonNegativeInt
    vertices: list[tuple[FiniteFloat, FiniteFloat]] = Field(min_length=3, max_length=MAX_VERTEX_COUNT)

    def build_correction(self, snapshot: Snapshot) -> Correction:
        """Convert the edit.

        Parameters
        ----------
        snapshot
            The current state of the run.
        """
        region = Region(vertices=tuple(self.vertices), position=self.position)
        return Correction(description=f"the exclusion of region {len(snapshot.regions) + 1}", regions=[region])


type Edit = LinkEdit | DropletEdit | CountEdit | AdditionEdit | RegionEdit

EDIT_ADAPTER: TypeAdapter[Edit] = TypeAdapter(Annotated[Edit, Field(discriminator="action")])


def find_corrected_droplet(snapshot: Snapshot, correction: Correction) -> int | None:
    """Find the ID of the first droplet that a correction names, if the tables have it.

    Parameters
    ----------
    snapshot
        The current state of the run.
    correction
        A link verdict, a count or a removal. Other corrections name no droplet.
    """
    keys = [*(link.later for link in correction.links), *(count.droplet for count in correction.counts)]
    rows = match_centres(tabulate_keys([*keys, *correction.removed]), snapshot.droplets)
    return next((int(snapshot.tables.ids[row]) for row in rows if row != NO_MATCH), None)


def _describe_row(snapshot: Snapshot, row: int) -> str:
    return f"track {snapshot.droplets.track.iat[row]} in frame {snapshot.droplets.frame.iat[row]}"
