"""Detection against the simulator, and against independently drawn circles."""

import cv2
import numpy as np
import pandas as pd
import pytest
from scipy.spatial import cKDTree

from dropscope.core.errors import DropscopeError
from dropscope.detect.droplets.circles import find_circles
from dropscope.detect.droplets.estimation import estimate_detection_parameters
from dropscope.detect.droplets.parameters import DetectionParameters
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import render_droplets
from dropscope.simulate.droplets.randomisation import sample_simulation
from dropscope.simulate.droplets.settings import DropletSimulation

SHAPE = (420, 610)
RIMS = {
    "dark": lambda distance: -np.exp(-0.5 * (distance / 1.3) ** 2),
    "bright": lambda distance: np.exp(-0.5 * (distance / 1.3) ** 2),
    "fluorescent": lambda distance: 0.5 - 0.5 * np.tanh(distance),
}


def build_circles(rows):
    return pd.DataFrame(rows, columns=["x", "y", "radius"])


def scatter_circles(radii, seed=0):
    rng = np.random.default_rng(seed)
    placed = []
    for radius in sorted(radii, reverse=True):
        for x, y in rng.uniform(radius + 2, np.subtract(SHAPE[::-1], radius + 2), (100, 2)):
            if all(np.hypot(x - a, y - b) > radius + r + 2 for a, b, r in placed):
                placed.append((x, y, radius))
                break
    return build_circles(placed)


def build_lattice(radius, vacancy_fraction, shape=SHAPE):
    rows, columns = np.mgrid[1 : shape[0] / radius / 1.8 - 0.6, 1 : shape[1] / radius / 2.08 - 1.1].reshape(2, -1)
    discs = np.column_stack([(columns + rows % 2 / 2) * 2.08 * radius, rows * 1.8 * radius, np.full_like(rows, radius)])
    return build_circles(discs[np.random.default_rng(0).random(len(discs)) >= vacancy_fraction])


def draw_circles(circles, rim="dark", shape=SHAPE, noise=3):
    image = np.random.default_rng(0).normal(130, noise, shape)
    for x, y, radius in circles.to_numpy():
        top, left = max(int(y - radius - 8), 0), max(int(x - radius - 8), 0)
        patch = image[top : int(y + radius + 9), left : int(x + radius + 9)]
        rows, columns = np.indices(patch.shape)
        patch += 60 * RIMS[rim](np.hypot(columns + left - x, rows + top - y) - radius)
    return image.astype(np.float32)


def compute_rms_errors(found, truth):
    """Assert that every circle is found exactly once, and return the RMS errors of centre and radius."""
    distance, nearest = cKDTree(found[["x", "y"]]).query(truth[["x", "y"]])
    assert sorted(nearest) == list(range(len(found)))
    return np.sqrt(np.mean([distance**2, (found.radius.to_numpy()[nearest] - truth.radius) ** 2], axis=1))


def select_interior(circles, shape, margin_radii=1.2):
    margin = margin_radii * circles.radius.median()
    return circles[circles.x.between(margin, shape[1] - margin) & circles.y.between(margin, shape[0] - margin)]


def compute_matched_fraction(circles, references):
    return np.mean(cKDTree(references[["x", "y"]]).query(circles[["x", "y"]])[0] < 0.3 * circles.radius)


@pytest.mark.parametrize("rim", RIMS)
@pytest.mark.parametrize("radius", [8, 23, 80])
def test_find_circles_is_subpixel_for_any_radius_and_rim(radius, rim):
    truth = scatter_circles([radius] * 60)
    assert compute_rms_errors(find_circles(draw_circles(truth, rim)), truth).max() < 0.15


@pytest.mark.parametrize("radius", [9, 20, 50])
def test_find_circles_in_packed_chamber_with_beadlines_and_cells(radius):
    chamber = Chamber(width=24 * radius, height=17 * radius, radius=radius, frames=1)
    pixels, truth = render_droplets(DropletSimulation(chamber=chamber, stain=None))
    found = find_circles(pixels[0, 0])
    shape = pixels.shape[2:]
    assert compute_matched_fraction(select_interior(found, shape), truth) == 1
    inner = select_interior(truth, shape)
    nearest = cKDTree(found[["x", "y"]]).query(inner[["x", "y"]])[1]
    assert compute_rms_errors(found.iloc[nearest], inner).max() < 0.15


@pytest.mark.parametrize("seed", range(10, 22))
def test_find_circles_in_randomised_simulations(seed):
    pixels, truth = render_droplets(sample_simulation(seed, droplets=80, radius=(11, 30), fluorescence_only=0.2))
    found = find_circles(pixels[0, 0])
    shape = pixels.shape[2:]
    assert compute_matched_fraction(select_interior(truth, shape), found) > 0.97
    assert compute_matched_fraction(found, truth) > 0.97


@pytest.mark.parametrize("rim", RIMS)
def test_find_circles_ignores_lattice_vacancies(rim):
    truth = build_lattice(18, vacancy_fraction=0.15)
    assert compute_rms_errors(find_circles(draw_circles(truth, rim)), truth)[0] < 0.15


@pytest.mark.parametrize("radii", [np.geomspace(8, 60, 40), [36] * 10 + [12] * 30])
def test_find_circles_in_polydisperse_emulsion(radii):
    truth = scatter_circles(radii)
    assert compute_rms_errors(find_circles(draw_circles(truth)), truth).max() < 0.15


def test_find_circles_flags_giant_and_border_droplets():
    truth = build_lattice(14, vacancy_fraction=0)
    truth = truth[(np.hypot(truth.x - 300, truth.y - 390) > 116) & (truth.x > 50)]
    truth = pd.concat([truth, build_circles([(300, 390, 100), (6, 100, 14)])])
    found = find_circles(draw_circles(truth))
    assert compute_rms_errors(found, truth).max() < 0.15
    assert found[found.giant].radius.tolist() == pytest.approx([100], abs=1)
    assert found[found.at_border].x.tolist() == pytest.approx([6, 300], abs=1)


@pytest.mark.parametrize("count", [1, 3, 12])
def test_find_circles_among_debris_under_uneven_illumination(count):
    truth = scatter_circles([24] * count, seed=count)
    rows, columns = np.indices(SHAPE)
    illumination = np.exp(-((columns - 300) ** 2 + (rows - 200) ** 2) / 1.5e5)
    assert compute_rms_errors(find_circles(draw_circles(truth) * illumination * draw_debris()), truth)[0] < 0.3


def test_find_circles_ignores_round_contents():
    truth = scatter_circles([70] * 6)
    angles = np.arange(14) * 2.4
    offsets = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(14)]) * 14 * np.sqrt(np.arange(1, 15))[:, None]
    beads = build_circles(np.concatenate([offsets + np.array([x, y, 7]) for x, y, _ in truth.to_numpy()]))
    assert compute_rms_errors(find_circles(draw_circles(pd.concat([truth, beads]))), truth).max() < 0.15


def test_find_circles_ignores_circular_field_stop():
    truth = build_circles([(250, 200, 15), (340, 260, 15)])
    rows, columns = np.indices(SHAPE)
    assert (
        compute_rms_errors(find_circles(draw_circles(truth) * (np.hypot(columns - 300, rows - 210) < 200)), truth).max()
        < 0.15
    )


def draw_debris():
    rng = np.random.default_rng(2)
    image = np.ones(SHAPE)
    for x, y, radius, right, down in rng.integers([0, 0, 1, -40, -40], [610, 420, 4, 40, 40], (25, 5)).tolist():
        cv2.circle(image, (x, y), radius, 0.6, -1)
        cv2.line(image, (y, x), (y + down, x + right), 0.7, radius)
    return cv2.GaussianBlur(image, (0, 0), 1)


def generate_empty_images():
    noise = np.random.default_rng(3).normal(0, 2, SHAPE)
    rows, columns = np.indices(SHAPE)
    vignette = 200 * np.exp(-((columns - 300) ** 2 + (rows - 200) ** 2) / 2e5)
    yield from (np.zeros(SHAPE, np.uint16), np.full(SHAPE, np.nan), np.ones((1, 1)), noise[:3], noise, columns + noise)
    yield from (vignette + noise, vignette.astype(np.uint8), 150 * draw_debris() + noise)
    yield from (cv2.GaussianBlur(noise, (0, 0), blur) for blur in (1, 3, 9))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("image", list(generate_empty_images()))
def test_find_circles_returns_empty_table_without_droplets(image):
    assert estimate_detection_parameters(image) is None
    found = find_circles(image)
    assert found.empty
    assert list(found) == [
        "x",
        "y",
        "radius",
        "score",
        "at_border",
        "giant",
        "satellite",
        "bubble",
        "area",
        "aspect_ratio",
        "outline",
    ]
    assert found.giant.dtype == bool


def test_parameters_round_trip_json_and_find_nothing_in_blank_frame():
    image = draw_circles(scatter_circles([20] * 30))
    parameters = DetectionParameters.model_validate_json(estimate_detection_parameters(image).model_dump_json())
    assert find_circles(image, parameters).equals(find_circles(image))
    assert find_circles(draw_circles(build_circles([])), parameters).empty
    assert find_circles(np.zeros(SHAPE, np.uint8), parameters).empty


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image.astype(np.uint8),
        lambda image: (image * 200).astype(">u2"),
        lambda image: (image * 1e5 - 2e7).astype(np.int32),
        lambda image: np.asfortranarray(image * 1e-9),
        lambda image: np.where(np.indices(SHAPE).sum(axis=0) < 2, np.nan, image),
    ],
)
def test_find_circles_is_invariant_to_pixel_type_and_scale(convert):
    image = draw_circles(scatter_circles([17] * 50))
    assert compute_rms_errors(find_circles(convert(image)), find_circles(image)).max() < 0.03


def test_find_circles_is_exact_across_tiles_and_thread_counts(monkeypatch):
    shape = (900, 1500)
    truth = build_lattice(10, vacancy_fraction=0.05, shape=shape)
    image = draw_circles(truth, shape=shape)
    monkeypatch.setenv("DROPSCOPE_THREADS", "1")
    found = find_circles(image)
    assert compute_rms_errors(found, truth)[0] < 0.15
    monkeypatch.setenv("DROPSCOPE_THREADS", "3")
    assert find_circles(image).equals(found)


def test_find_circles_in_corner_of_large_image():
    truth = scatter_circles([20] * 20) + np.array([2300, 1100, 0])
    assert compute_rms_errors(find_circles(draw_circles(truth, shape=(1550, 2950))), truth).max() < 0.15


def test_paper_method_finds_packed_droplets():
    truth = build_lattice(20, vacancy_fraction=0)
    found = find_circles(draw_circles(truth), method="paper")
    assert compute_matched_fraction(found, truth) > 0.97  # Equalisation turns some noise in the oil into circles.
    centre, radius = compute_rms_errors(found.iloc[cKDTree(found[["x", "y"]]).query(truth[["x", "y"]])[1]], truth)
    assert centre < 0.3
    assert radius < 0.6  # the darkest point of a ray may be the neighbour's rim


def test_find_circles_rejects_invalid_arguments():
    with pytest.raises(DropscopeError, match="grey image"):
        find_circles(np.zeros((40, 50, 3)))
    with pytest.raises(DropscopeError, match="hough"):
        find_circles(np.zeros(SHAPE), method="hough")
