"""Confirmation of doubtful outlines by the neighbouring frames, so that a faint droplet does not flicker."""

from collections.abc import Iterable

import numpy as np
from scipy.spatial import KDTree

from dropscope.core.types import PixelArray, RecordArray
from dropscope.detect.droplets.inference import predict_window
from dropscope.detect.droplets.suppression import CONFIDENT_SCORE
from dropscope.imaging.outlines import get_discs
from dropscope.imaging.pyramid import Pyramid
from dropscope.models.model import Model

MAX_OUTLINE_COUNT = 20
SURROUNDING_RADII = 2.5
MAX_DISTANCE_RADII = 0.3
"""Between (x, y, radius) in two frames. An unrelated droplet is rarely this close."""


def confirm_outlines(
    outlines: RecordArray, droplets: RecordArray, neighbours: Iterable[PixelArray], scale: float, model: Model
) -> RecordArray:
    """Select the outlines that every neighbouring frame shows confidently at the same position.

    The droplets around it must not have moved either, since otherwise it may be the gap that a droplet has left.

    Parameters
    ----------
    outlines
        Doubtful `CIRCLE_DTYPE` records, shape (n,). Only those with the highest scores are tested.
    droplets
        The accepted droplets of the same frame.
    neighbours
        Neighbouring frames. They are read only if an outline is left to test.
    scale
        Width of the network's input pixels, in pixels of the image.
    model
        A detector.
    """
    outlines = outlines[np.argsort(outlines["score"])[-MAX_OUTLINE_COUNT:]]
    confirmed = outlines[:0]
    for image in neighbours if len(outlines) and len(droplets) else ():
        pyramid = Pyramid(image)
        is_confirmed = np.zeros(len(outlines), bool)
        present = KDTree(get_discs(np.concatenate([outlines, droplets])))
        for index, (x, y, radius) in enumerate(get_discs(outlines)):
            half_width = SURROUNDING_RADII * radius
            found = predict_window(
                pyramid,
                (int(y - half_width), int(y + half_width), int(x - half_width), int(x + half_width)),
                scale,
                model,
            )
            distances, nearest = present.query(get_discs(found[found["score"] > CONFIDENT_SCORE]))
            is_confirmed[index] = index in nearest and (distances < MAX_DISTANCE_RADII * radius).all()
        outlines = confirmed = outlines[is_confirmed]
        if not len(outlines):
            break
    return confirmed
