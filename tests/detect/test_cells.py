import cv2
import numpy as np
import pandas as pd
import pytest

from dropscope.detect.cells import find_cells
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import render_droplets
from dropscope.simulate.droplets.settings import Cells, DropletSimulation, Optics, SecretionChannel

SHAPE = (300, 421)
CIRCLES = pd.DataFrame(
    [(x, y, 22.0) for y in range(30, 280, 48) for x in range(30, 400, 48)], columns=["x", "y", "radius"]
)


def draw_photons(spots, radius=3.0, fluorescence=0):
    """Draw the expected photons of discs (x, y, brightness), in droplets with a uniform fluorescence."""
    image = np.zeros(SHAPE, np.float32)
    rows, columns = np.indices(SHAPE)
    for circle in CIRCLES.itertuples():
        image[np.hypot(columns - circle.x, rows - circle.y) < circle.radius] = fluorescence
    for x, y, brightness in spots:
        image += brightness * (radius + 0.5 - np.hypot(columns - x, rows - y)).clip(0, 1)
    return cv2.GaussianBlur(image, (0, 0), 0.8)


def add_camera_noise(photons, seed=0):
    return (np.random.default_rng(seed).poisson(photons + 20) + 100).clip(max=4095).astype(np.uint16)


def render_stain(radius=20, **changes):
    """Render the stain in the last frame of a simulated assay, with the truth of the droplets fully in view."""
    chamber = Chamber(width=36 * radius + 1, height=27 * radius, frames=2, radius=radius, seed=3)
    defaults = {"assays": (SecretionChannel(),), "optics": Optics(uneven_light=0.5, bleaching=0.1), "interval_s": 9000}
    settings = DropletSimulation(chamber=chamber, **defaults | changes)
    pixels, truth = render_droplets(settings)
    is_inside = (truth.x - chamber.width / 2).abs() < chamber.width / 2 - truth.radius
    is_inside &= (truth.y - chamber.height / 2).abs() < chamber.height / 2 - truth.radius
    return pixels[1, settings.channels.index("DAPI")], truth[is_inside & (truth.frame == 1)]


def count_cells(image, circles=CIRCLES):
    return np.bincount(find_cells(image, circles).droplet, minlength=len(circles))


@pytest.mark.parametrize(
    "changes",
    [
        {"cells": Cells(mean=1, on_line=1)},
        {"radius": 13},
        {"cells": Cells(radius=0.3)},
        {"radius": 36, "cells": Cells(radius=0.05, mean=1.5, range=1)},
        {"optics": Optics(bits=8, defocus=1.2, softness_px=0.8)},
    ],
    ids=["crowded line", "small droplets", "large cells", "tiny cells", "soft 8-bit"],
)
def test_find_cells_matches_simulated_counts(changes):
    stain, truth = render_stain(**changes)
    found = count_cells(stain, truth)
    assert np.mean(found.clip(max=2) == truth.cells.clip(upper=2)) >= 0.98


@pytest.mark.parametrize("fluorescence", [0, 2000])
def test_find_cells_ignores_noise_and_hot_pixels(fluorescence):
    image = add_camera_noise(draw_photons([], fluorescence=fluorescence))
    image[CIRCLES.y + 3, CIRCLES.x - 5] = 4095  # hot pixels
    assert not count_cells(image).any()


@pytest.mark.parametrize("image", [np.zeros(SHAPE, np.uint8), np.full(SHAPE, 0.3), np.full(SHAPE, np.nan)])
def test_find_cells_ignores_constant_image(image):
    assert not count_cells(image).any()


def test_find_cells_ignores_beadline_bleed_through():
    photons = draw_photons([], fluorescence=50)
    for circle in CIRCLES.itertuples():
        photons[circle.y - 21 : circle.y + 22, circle.x - 1 : circle.x + 3] += 300
    assert count_cells(add_camera_noise(cv2.GaussianBlur(photons, (0, 0), 1))).mean() < 0.1


@pytest.mark.parametrize("convert", [lambda a: a, lambda a: a / 4095, lambda a: a.astype(np.int32) - 500])
def test_find_cells_locates_cells_in_any_pixel_type_at_full_occupancy(convert):
    centres = CIRCLES[["x", "y"]].to_numpy() + np.random.default_rng(1).uniform(-13, 13, (len(CIRCLES), 2))
    cells = find_cells(
        convert(add_camera_noise(draw_photons([(*centre, 400) for centre in centres], fluorescence=100))), CIRCLES
    )
    assert cells.droplet.tolist() == list(CIRCLES.index)
    assert np.abs(cells[["x", "y"]].to_numpy() - centres).max() < 0.6
    assert cells.radius.median() == pytest.approx(3, abs=0.5)


def test_find_cells_separates_touching_cells_of_unequal_brightness():
    spots = []
    for angle, circle in enumerate(CIRCLES.itertuples()):
        spots += [(circle.x, circle.y, 900), (circle.x + 6 * np.cos(angle), circle.y + 6 * np.sin(angle), 450)]
    assert (count_cells(add_camera_noise(draw_photons(spots))) == 2).all()


def test_find_cells_counts_large_saturated_cell_once():
    photons = draw_photons([(x, y, 300) for x, y, _ in CIRCLES.to_numpy()[1:]]) + draw_photons(
        [(30, 30, 9000)], radius=8
    )
    assert (count_cells(add_camera_noise(photons)) == 1).all()


def test_find_cells_flags_faint_cell_as_doubtful():
    cells = find_cells(add_camera_noise(draw_photons([(30, 30, 40), (78, 30, 900), (126, 30, 800)])), CIRCLES)
    assert cells.doubtful.tolist() == [True, False, False]
