"""Detection and linking of the swimmers in a stream of frames."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from dropscope.core.parallel import map_in_threads
from dropscope.core.types import PixelArray, RecordArray
from dropscope.detect.blobs import BLOB_DTYPE, BlobPixels, measure_blobs
from dropscope.link.sequential.online import WARM_UP_FRAMES, Observations, OnlineLinker
from dropscope.swimmers.clumps import split_clumps
from dropscope.swimmers.detector import BlobDetector

OVERLAP_STD_LENGTHS = 0.1
"""The uncertainty of an overlapping swimmer's centroid, in body lengths."""
TEMPLATE_LEARNING_RATE = 0.35

SWIMMER_DTYPE = np.dtype(
    [("frame", int), ("track", int), ("link_probability", float), *BLOB_DTYPE.descr, ("overlapping", bool)]
)


class FrameDetections(NamedTuple):
    """A frame and its `SWIMMER_DTYPE` records, whose `track` follows every best match, however improbable."""

    image: PixelArray
    swimmers: RecordArray


def track_swimmers(detector: BlobDetector, frames: Iterable[PixelArray]) -> Iterator[FrameDetections]:
    """Detect and link the swimmers of each frame in turn, without retaining past frames.

    Parameters
    ----------
    detector
        Fitted to this movie.
    frames
        Drift-corrected images, each of shape (height, width).
    """
    segmented = map_in_threads(lambda image: (image, detector.segment_frame(image)), frames)
    warm_up = deque(islice(segmented, WARM_UP_FRAMES))
    tracker = _OnlineTracker(detector, [pixels for _, pixels in warm_up])
    frame = 0
    while item := warm_up.popleft() if warm_up else next(segmented, None):
        image, pixels = item
        yield FrameDetections(image, tracker.track_frame(frame, pixels))
        frame += 1


class _OnlineTracker:
    """Splits clumps and links blobs. It keeps a template of each track's shape, from frames without overlap."""

    def __init__(self, detector: BlobDetector, warm_up: list[BlobPixels]) -> None:
        self._detector = detector
        self._shape = detector.background.shape
        frames = [_to_observations(frame, measure_blobs(pixels, self._shape)) for frame, pixels in enumerate(warm_up)]
        self._linker = OnlineLinker(frames, detector.background.size)
        self._templates: RecordArray = np.zeros(0, SWIMMER_DTYPE)  # Sorted by track.

    def track_frame(self, frame: int, pixels: BlobPixels) -> RecordArray:
        """Link the next frame's blobs, and return their `SWIMMER_DTYPE` records at full resolution."""
        tracks, predicted = self._linker.predict_tracks(frame)
        templates = self._templates[np.searchsorted(self._templates["track"], tracks["track"])]
        # Tracks with a link have a claim on clumps: the most recently detected first, and then the heaviest.
        claimants = np.flatnonzero(tracks["link_count"] > 0)
        claimants = claimants[np.lexsort((-templates["mass"][claimants], -tracks["frame"][claimants]))]
        typical_mass = self._detector.typical_blob.mass
        pixels, is_overlapping = split_clumps(pixels, predicted[claimants], templates[claimants], typical_mass)
        swimmers = np.zeros(len(is_overlapping), SWIMMER_DTYPE)
        swimmers[list(BLOB_DTYPE.fields or ())] = measure_blobs(pixels, self._shape)
        swimmers["frame"] = frame
        swimmers["overlapping"] = is_overlapping
        measurement_std = OVERLAP_STD_LENGTHS * swimmers["length"] * is_overlapping
        observations = _to_observations(frame, swimmers)
        swimmers["track"], swimmers["link_probability"] = self._linker.link_frame(observations, measurement_std)
        self._update_templates(swimmers.copy(), templates)
        return self._detector.rescale_blobs(swimmers)

    def _update_templates(self, swimmers: RecordArray, templates: RecordArray) -> None:
        _, new, old = np.intersect1d(swimmers["track"], templates["track"], assume_unique=True, return_indices=True)
        rate = np.where(swimmers["overlapping"][new], 0.0, TEMPLATE_LEARNING_RATE)
        for name in ("length", "width", "mass"):
            swimmers[name][new] = rate * swimmers[name][new] + (1 - rate) * templates[name][old]
        updated = np.concatenate([swimmers, np.delete(templates, old)])
        self._templates = updated[np.argsort(updated["track"])]


def _to_observations(frame: int, blobs: RecordArray) -> Observations:
    """Describe appearance by log mass and by the body axis, weighted by elongation."""
    axis = (1 - blobs["width"] / blobs["length"]) * np.exp(2j * np.radians(blobs["heading_deg"]))
    appearance = np.column_stack([np.log(blobs["mass"]), axis.real, axis.imag])
    return Observations(frame, blobs["x"] + 1j * blobs["y"], appearance)
