"""Droplets that are not plain circles, against independently drawn images and held-out simulations."""

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

import dropscope
from dropscope.detect.droplets.circles import find_circles
from dropscope.detect.droplets.estimation import estimate_detection_parameters
from dropscope.detect.droplets.metrics import count_matches
from dropscope.imaging.outlines import compute_equal_area_radius
from dropscope.simulate.stills.scene import render_still


def draw_grid(draw_droplet):
    image = np.full((340, 340), 180, np.uint8)
    for index in range(25):
        draw_droplet(image, (42 + index % 5 * 64, 42 + index // 5 * 64), index)
    return cv2.GaussianBlur(image, (0, 0), 0.9) + np.random.default_rng(0).normal(0, 2, image.shape)


@pytest.fixture(scope="module")
def foam():
    """The true discs and the detections of a drawn foam."""
    rng = np.random.default_rng(1)
    rows, columns = np.mgrid[-1:13, -1:12].reshape(2, -1)
    seeds = np.column_stack([28 * (columns + rows % 2 / 2), 24 * rows]) + rng.normal(0, 3, (len(rows), 2))
    pixels = np.indices((260, 280))[::-1].reshape(2, -1).T
    distances, owners = KDTree(seeds).query(pixels, 2)
    image = 200 - 40 * np.exp(-((np.diff(distances)[:, 0] / 2) ** 2)) + rng.normal(0, 2, len(pixels))
    cells = [pixels[owners[:, 0] == owner] for owner in np.unique(owners[:, 0])]
    truth = np.array([[*cell.mean(axis=0), np.sqrt(len(cell) / np.pi)] for cell in cells])
    return truth, find_circles(image.reshape(260, 280))


def test_find_circles_detects_foam_cells(foam):
    truth, found = foam
    counts = count_matches(truth, found[["x", "y", "radius"]].to_numpy(), (260, 280))
    assert counts.recalled > 0.95 * counts.labelled
    assert counts.correct > 0.95 * counts.found


def test_find_circles_outlines_foam_cells(foam):
    _, found = foam
    assert found.outline.notna().mean() > 0.5


def test_find_circles_lists_and_flags_satellites():
    found = find_circles(draw_grid(lambda image, xy, index: cv2.circle(image, xy, 24 if index % 6 else 12, 70, 2)))
    assert len(found) == 25
    assert found.radius[found.satellite].tolist() == pytest.approx([12] * 5, abs=1)


def test_find_circles_takes_outer_boundary_of_double_emulsion():
    def draw_droplet(image, xy, index):
        cv2.circle(image, xy, 25, 100, 2)
        if index % 3:
            cv2.circle(image, xy, 13, 50, 2)

    assert find_circles(draw_grid(draw_droplet)).radius.tolist() == pytest.approx([25] * 25, abs=1.5)


def test_find_circles_flags_air_bubble():
    def draw_droplet(image, xy, index):
        cv2.circle(image, xy, 25, 100, 2)
        if index == 12:
            cv2.circle(image, xy, 21, 20, 9)

    found = find_circles(draw_grid(draw_droplet))
    assert found.loc[found.bubble, ["x", "y"]].to_numpy().tolist() == [pytest.approx([170, 170], abs=1)]


def test_find_circles_finds_one_satellite_and_one_plug_in_large_packing():
    image = np.full((1200, 1200), 180, np.uint8)
    for row, column in np.ndindex(29, 29):
        centre = (40 + 40 * column, 40 + 40 * row)
        if (row, column) == (3, 25):
            cv2.circle(image, centre, 9, 70, 2, cv2.LINE_AA)
        elif (row, column) == (26, 4):
            cv2.ellipse(image, (centre[0] + 20, centre[1]), (36, 18), 0, 0, 360, 70, 2, cv2.LINE_AA)
        elif (row, column) != (26, 5):
            cv2.circle(image, centre, 18, 70, 2, cv2.LINE_AA)
    found = find_circles(cv2.GaussianBlur(image, (0, 0), 0.9) + np.random.default_rng(0).normal(0, 2, image.shape))
    assert len(found) == 29 * 29 - 1
    assert found.loc[found.satellite, ["x", "y", "radius"]].to_numpy().tolist() == [
        pytest.approx([1040, 160, 9], abs=1)
    ]
    (plug,) = found[found.outline.notna()].itertuples()
    assert (plug.x, plug.y) == pytest.approx((220, 1080), abs=3)
    assert plug.aspect_ratio == pytest.approx(2, rel=0.25)


@pytest.mark.parametrize(("is_cell", "expected_count"), [(True, 0), (False, 25)])
def test_find_circles_tells_cells_on_dish_from_granular_droplets(is_cell, expected_count):
    rng = np.random.default_rng(3)
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)

    def draw_object(image, xy, index):
        harmonics = sum(rng.normal(0, 0.04) * np.cos(order * angles + rng.uniform(0, 7)) for order in range(2, 7))
        rays = rng.uniform(15, 23) * (1 + is_cell * harmonics)
        polygon = np.rint(xy + rays[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])).astype(np.int32)
        mask = cv2.fillPoly(np.zeros_like(image), [polygon], 1) > 0
        image[mask] = (170 + 130 * cv2.GaussianBlur(rng.normal(0, 1, image.shape), (0, 0), 1.8))[mask].clip(0, 255)
        cv2.polylines(image, [polygon], True, 90, 2)

    assert len(find_circles(draw_grid(draw_object))) == expected_count


def test_find_circles_in_held_out_stills():
    counts = []
    for seed in range(8):
        still = render_still(seed, 192, radius=10, kind="emulsion")
        truth = np.column_stack([still.centres, compute_equal_area_radius(still.rays)])
        counts.append(count_matches(truth, find_circles(still.image)[["x", "y", "radius"]].to_numpy(), (192, 192)))
    recalled, labelled, correct, found = np.sum(counts, axis=0)
    assert recalled > 0.7 * labelled
    assert correct > 0.9 * found


@pytest.mark.parametrize("noise_sd", [0, 5, 100])
def test_find_circles_finds_nothing_in_blank_frame_of_movie(noise_sd):
    chamber = {"width": 620, "height": 450, "frames": 1, "radius": 16, "seed": 5}
    image = dropscope.render_droplets(dropscope.DropletSimulation(chamber=chamber))[0][0, 0]
    blank = np.random.default_rng(0).normal(5000, noise_sd, image.shape).astype(np.uint16)
    assert dropscope.find_circles(blank, estimate_detection_parameters(image), neighbours=[image]).empty
