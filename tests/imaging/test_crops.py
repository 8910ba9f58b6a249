import cv2
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from dropscope.detect.droplets.masks import tabulate_masks
from dropscope.imaging.crops import crop, crop_outlines

IMAGE = np.random.default_rng(0).integers(0, 250, (60, 91))


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i4", "f4", "f8"])
def test_crop_on_pixel_grid_equals_slice(dtype):
    crops = crop(IMAGE.astype(dtype), [14.5, 70.5], [24.5, 8.5], 5, 10)
    assert crops.dtype == np.float32
    assert np.array_equal(crops, [IMAGE[20:30, 10:20], IMAGE[4:14, 66:76]])


def test_crop_downsamples_by_area_average():
    expected = cv2.resize(IMAGE[10:40, 50:80].astype(np.float32), (12, 12), interpolation=cv2.INTER_AREA)
    assert crop(IMAGE, 64.5, 24.5, 15, 12)[0] == pytest.approx(expected, abs=1e-3)


def test_crop_upsamples_bilinearly_and_repeats_border():
    x, y, half_width = np.random.default_rng(1).uniform([-20, -20, 1], [110, 80, 8], (40, 3)).T
    steps = (np.arange(16) + 0.5) / 8 - 1
    for patch, column, row, half in zip(crop(IMAGE, x, y, half_width, 16), x, y, half_width, strict=True):
        grid = np.meshgrid(row + half * steps, column + half * steps, indexing="ij")
        assert patch == pytest.approx(map_coordinates(IMAGE, grid, float, order=1, mode="nearest"), abs=1e-2)


def test_crop_accepts_no_objects():
    assert crop(IMAGE, [], [], 5, 8).shape == (0, 8, 8)


@pytest.mark.parametrize(("x", "half_width"), [(np.nan, 3), (5, 0), (5, np.inf)])
def test_crop_rejects_invalid_box(x, half_width):
    with pytest.raises(ValueError, match="finite"):
        crop(IMAGE, x, 5, half_width, 8)


def test_crop_outlines_maps_plug_to_circle_and_leaves_circles_unchanged():
    labels = np.zeros((100, 160), np.uint8)
    for index in range(3):
        cv2.line(labels, (35, 20 + 30 * index), (125, 20 + 30 * index), index + 1, 24)
    plugs = tabulate_masks(labels, labels.shape)
    patch = crop_outlines(labels, plugs, half_width_radii=1.1, size=44)[1]
    distances = np.hypot(*np.indices(patch.shape) - 21.5) / 20
    assert patch[distances < 0.85] == pytest.approx(2, abs=1e-4)
    assert np.median(patch[(distances > 1.05) & (distances < 1.15)]) == 0
    circles = plugs.assign(outline=None)
    np.testing.assert_array_equal(crop_outlines(labels, circles, 1, 9), crop(labels, plugs.x, plugs.y, plugs.radius, 9))
