"""The dispenser's decision for one frame: dispense or discard.

Objects are segmented against a running background of the empty nozzle. A droplet is dispensed if its region holds
exactly one object, which passes the size and shape gates and then the classifier's threshold.
"""

from dataclasses import dataclass, field
from typing import Literal, Self

import cv2
import numpy as np
from pydantic import Field, NonNegativeInt, model_validator

from dropscope.core.errors import DropscopeError
from dropscope.core.settings import Settings
from dropscope.core.types import FloatArray, PixelArray, RecordArray
from dropscope.detect.blobs import BLOB_DTYPE, find_blobs
from dropscope.models.classification import MAX_NOVELTY
from dropscope.models.model import Model, ModelSource, load_model
from dropscope.sorting.plates import assign_well
from dropscope.sorting.scoring import crop_cell

CROP_SIZE = 55
WARM_UP_FRAME_COUNT = 9
BACKGROUND_UPDATE_RATE = 0.05
MIN_RELATIVE_CONTRAST = 0.02
"""Minimum contrast of an object, as a fraction of the background's intensity."""
THRESHOLD_MADS = 7.5
"""Five standard deviations of the noise, as a multiple of the median absolute difference."""
MIN_AREA_PX = 12
MIN_REGION_SIDE_PX = 8
STUCK_DISTANCE_PX = 0.5
CLOSING_KERNEL = np.ones((5, 5), np.uint8)
SINGLE_CELL = "single cell"
"""The `reason` of a dispensed droplet."""


class SortSettings(Settings):
    """The criteria for dispensing a droplet, and the plates to fill."""

    region: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt] | None = None
    """The part of the frame that the next droplet ejects: left, top, width and height in pixels. None is all of it."""
    min_diameter: float = Field(default=12, ge=0)
    """In pixels, including the halo."""
    max_diameter: float = Field(default=45, gt=0)
    """In pixels, including the halo."""
    min_roundness: float = Field(default=0.8, ge=0, le=1)
    """Width divided by length. Two touching cells have about 0.55."""
    threshold: float = Field(default=0.5, ge=0, le=1)
    """Minimum probability of the class `wanted`."""
    wanted: str = "viable"
    """The class to dispense."""
    wells: Literal[6, 12, 24, 48, 96, 384] = 96
    """Wells per plate."""
    plates: int | None = Field(default=None, ge=1)
    """Number of plates to fill. None is no limit."""

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.min_diameter >= self.max_diameter:
            raise ValueError("min_diameter must be below max_diameter")
        if self.region and min(self.region[2:]) < MIN_REGION_SIDE_PX:
            raise ValueError(f"a region must be at least {MIN_REGION_SIDE_PX} pixels wide and high")
        return self


@dataclass
class Decision:
    """The decision for one droplet. Measurements are in pixels of the frame, and None if they were not made."""

    reason: str
    """Why the droplet is dispensed or discarded."""
    dispense: bool = False
    plate: int | None = None
    well: str | None = None
    probability: float | None = None
    x: float | None = None
    y: float | None = None
    diameter: float | None = None
    roundness: float | None = None
    crops: FloatArray | None = field(default=None, repr=False)
    """The cell, and the empty nozzle at the same coordinates, shape (2, size, size)."""


class Sorter:
    """Decides on a stream of nozzle images, one per droplet.

    Parameters
    ----------
    model
        A viability model. Without one, every single cell is dispensed.
    settings
        The criteria and the plates.
    background
        Image of the empty nozzle, shape (height, width). Without one, the first droplets are discarded while it is
        estimated.

    Attributes
    ----------
    dispensed
        Number of cells dispensed so far.
    """

    def __init__(
        self, model: ModelSource = None, settings: SortSettings | None = None, background: PixelArray | None = None
    ) -> None:
        self.settings = settings or SortSettings()
        self.model = None if model is None else load_model(model, "viability")
        self.dispensed = 0
        self._crop_size = self.model.card.input["size"] if self.model else CROP_SIZE
        self._warm_up_views: list[FloatArray] = []
        self._background: FloatArray | None = None
        self._frame_shape: tuple[int, ...] | None = None
        self._previous_centres = np.empty(0, complex)
        self._view_origin = (0, 0)
        self._region_in_view = (slice(0), slice(0))
        if self.model:
            classes = self.model.card.classes
            if self.settings.wanted not in classes:
                raise DropscopeError(f"{self.model.path} has no class '{self.settings.wanted}', only {classes}.")
            # The first inference is slow, and must not delay a real decision.
            self._classify(self.model, np.ones((2, self._crop_size, self._crop_size)))
        if background is not None:
            self._background = self._extract_view(background)

    @property
    def full(self) -> bool:
        """Whether all plates are full."""
        return self.settings.plates is not None and self.dispensed >= self.settings.plates * self.settings.wells

    def decide(self, frame: PixelArray) -> Decision:
        """Decide on one droplet. This never raises: on any error the droplet is discarded, with the error as reason.

        Parameters
        ----------
        frame
            Image of the nozzle, shape (height, width).
        """
        try:
            decision = Decision("plates full") if self.full else self._evaluate_view(self._extract_view(frame))
        except Exception as error:
            return Decision(f"error: {error}")
        if decision.dispense:
            decision.plate, decision.well = assign_well(self.dispensed, self.settings.wells)
            self.dispensed += 1
        return decision

    def check_shape(self, shape: tuple[int, ...]) -> None:
        """Raise an error unless frames of a shape are 2D, match the earlier frames and contain the region.

        Parameters
        ----------
        shape
            Shape of a frame.
        """
        if len(shape) != 2 or shape != (self._frame_shape or shape):
            raise DropscopeError(f"A frame has the shape {shape}, not {self._frame_shape or '(rows, columns)'}.")
        left, top, width, height = self.settings.region or (0, 0, 0, 0)
        if top + height > shape[0] or left + width > shape[1]:
            raise DropscopeError(f"The region extends beyond the frame, which is {shape[1]} x {shape[0]} px.")

    def _extract_view(self, frame: PixelArray) -> FloatArray:
        """Extract the region with a margin for crops, so that the cost does not depend on the frame's size."""
        self.check_shape(frame.shape)
        self._frame_shape = frame.shape
        left, top, width, height = self.settings.region or (0, 0, frame.shape[1], frame.shape[0])
        margin = self._crop_size // 2 + 1
        view_left = max(left - margin, 0)
        view_top = max(top - margin, 0)
        self._view_origin = (view_left, view_top)
        self._region_in_view = (
            slice(top - view_top, top - view_top + height),
            slice(left - view_left, left - view_left + width),
        )
        view = frame[view_top : top + height + margin, view_left : left + width + margin].astype(np.float32, order="C")
        if not 0 < view.sum() < np.inf:
            raise DropscopeError("The frame is black, or has pixels that are not finite.")
        return view

    def _evaluate_view(self, view: FloatArray) -> Decision:
        if self._background is None:
            self._warm_up_views.append(view / view.mean())
            if len(self._warm_up_views) == WARM_UP_FRAME_COUNT:
                self._background = np.median(self._warm_up_views, axis=0) * view.mean()
                self._warm_up_views = []
            return Decision("learning the background")
        blobs = self._segment_objects(view, self._background)
        centres = blobs["x"] + 1j * blobs["y"]
        is_stuck = (abs(centres[:, None] - self._previous_centres) < STUCK_DISTANCE_PX).any()
        self._previous_centres = centres
        if len(blobs) != 1:
            return Decision("several objects" if len(blobs) else "empty")

        (blob,) = blobs
        region_rows, region_columns = self._region_in_view
        x = float(blob["x"]) + region_columns.start
        y = float(blob["y"]) + region_rows.start
        diameter = float(blob["length"] + blob["width"]) / 2
        roundness = float(blob["width"] / blob["length"])
        rejections = {
            "at the edge of the region": blob["at_border"],
            "stuck": is_stuck,
            "too small": diameter < self.settings.min_diameter,
            "too large": diameter > self.settings.max_diameter,
            "not round": roundness < self.settings.min_roundness,
        }
        reason = next((name for name, applies in rejections.items() if applies), SINGLE_CELL)
        view_left, view_top = self._view_origin
        decision = Decision(reason, x=x + view_left, y=y + view_top, diameter=diameter, roundness=roundness)
        if reason == SINGLE_CELL:
            decision.crops = np.stack([crop_cell(image, x, y, self._crop_size) for image in (view, self._background)])
            if self.model:
                decision.probability, decision.reason = self._classify(self.model, decision.crops)
        decision.dispense = decision.reason == SINGLE_CELL
        return decision

    def _segment_objects(self, view: FloatArray, background: FloatArray) -> RecordArray:
        """Find the blobs in the region, and update `background` in place so that it follows slow changes."""
        background_sample = background[::9, ::9]
        is_lit = background_sample > 0
        illumination = _compute_median(view[::9, ::9][is_lit] / background_sample[is_lit])
        if not illumination > 0:
            raise DropscopeError("The frame is black.")
        difference = cv2.addWeighted(view, 1 / illumination, background, -1, 0)
        change = abs(cv2.GaussianBlur(difference[self._region_in_view], (5, 5), 1))
        noise_threshold = THRESHOLD_MADS * _compute_median(change[::5, ::5])
        threshold = max(noise_threshold, MIN_RELATIVE_CONTRAST * _compute_median(background_sample))
        # Clipping keeps a passing cell from entering the background.
        difference.clip(-threshold, threshold, out=difference)
        cv2.scaleAdd(difference, BACKGROUND_UPDATE_RATE, background, background)
        if change.max() <= threshold:
            return np.empty(0, BLOB_DTYPE)
        # Closing joins a cell's bright and dark parts. Saturating lets a faint neighbour lower the blob's roundness.
        signal: PixelArray = cv2.morphologyEx(np.minimum(change, 3 * threshold), cv2.MORPH_CLOSE, CLOSING_KERNEL)
        return find_blobs(signal, threshold, MIN_AREA_PX)

    def _classify(self, model: Model, crops: FloatArray) -> tuple[float, str]:
        """Return the probability of the class to dispense, and the decision's reason."""
        outputs = model.compute_outputs(crops[None, : model.card.input["channels"]])
        probability = float(outputs["probabilities"][0, model.card.classes.index(self.settings.wanted)])
        if not outputs["novelty"][0] <= MAX_NOVELTY:
            return probability, "unlike the training cells"
        return probability, SINGLE_CELL if probability >= self.settings.threshold else "below the threshold"


def _compute_median(values: PixelArray) -> float:
    """Compute the upper median, several times faster than `np.median` on small arrays."""
    return float(np.partition(values, values.size // 2, axis=None)[values.size // 2])
