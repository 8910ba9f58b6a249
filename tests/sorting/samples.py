"""Nozzle images for the tests of sorting and of its training."""

import cv2
import numpy as np

from dropscope.simulate.dispenser import REGION, DispenserSimulation, render_dispenser
from dropscope.sorting.sorter import SortSettings

SETTINGS = SortSettings(region=REGION)


EMPTY = np.full((100, 140), 1000.0)


def render_nozzle(seed, frames):
    stream, truth = render_dispenser(
        DispenserSimulation(frames=frames, cells_per_droplet=0.6, misleading_share=0, seed=seed)
    )
    return np.array(list(stream)), truth


def draw_cells(*ellipses):
    frame = EMPTY.copy()
    for x, y, *axes in ellipses:
        cv2.ellipse(frame, (x, y), axes, 0, 0, 360, 600, -1)
    return frame
