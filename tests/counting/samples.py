"""Simulated bright-field images for the tests of counting and of its training."""

import cv2
import numpy as np

from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import render_droplets
from dropscope.simulate.droplets.settings import Cells, DropletSimulation


def render_brightfield(frames=1, **changes):
    chamber = Chamber(width=640, height=440, frames=frames, seed=2**20)
    pixels, truth = render_droplets(DropletSimulation(**{"chamber": chamber, "cells": Cells(mean=0.8)} | changes))
    interior = truth[truth.x.between(22, 618) & truth.y.between(22, 418)]
    return pixels[:, 0], interior[["frame", "x", "y", "radius", "cells"]].reset_index(drop=True)


def compute_accuracy(counts, truth):
    return np.mean(counts.cells.to_numpy(int, na_value=-1) == np.minimum(truth.to_numpy(), 2))


def write_crops(image, circles, directories, half_width):
    for row, directory in zip(circles.itertuples(), directories, strict=True):
        directory.mkdir(parents=True, exist_ok=True)
        patch = cv2.getRectSubPix(image.astype(np.float32), (2 * half_width,) * 2, (row.x, row.y))
        cv2.imwrite(str(directory / f"{row.Index}.png"), patch.astype(np.uint16))
