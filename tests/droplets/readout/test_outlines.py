"""Read-out of droplets that are not circles. Stretching a simulated frame must leave its measurements unchanged."""

import cv2
import numpy as np
import pandas as pd
import pytest

from dropscope.detect.cells import find_cells
from dropscope.detect.droplets.masks import tabulate_masks
from dropscope.droplets.readout.frame import measure_frame
from dropscope.droplets.readout.settings import ReadoutSettings
from dropscope.droplets.readout.texture import measure_texture
from dropscope.imaging.outlines import compute_directions, encode_outlines
from dropscope.io.movie.channels import ChannelRoles


def stretch_frame(frame, scales):
    """Magnify a frame by `scales` along x and y. Returns its planes and its elliptical droplets."""
    planes = {
        name: cv2.resize(plane, None, fx=scales[0], fy=scales[1], interpolation=cv2.INTER_CUBIC)
        for name, plane in frame.planes.items()
    }
    rays = 1 / np.hypot(*(compute_directions() / scales).T)
    x, y = ((frame.truth[["x", "y"]].to_numpy() + 0.5) * scales - 0.5).T
    radius = frame.truth.radius * np.sqrt(np.prod(scales))
    return planes, pd.DataFrame({"x": x, "y": y, "radius": radius, "outline": encode_outlines(rays[None])[0]})


@pytest.mark.parametrize("scales", [(3, 1), (1, 3)], ids=["line across", "line along"])
def test_relocation_in_ellipses_equals_that_in_circles(default_frame, scales):
    planes, droplets = stretch_frame(default_frame, scales)
    planes["TRITC"] = np.roll(planes["TRITC"], (2, -1), axis=(0, 1))
    roles, settings = ChannelRoles("Brightfield", "DAPI"), ReadoutSettings(beadline=["TRITC"])
    measured = measure_frame(planes.get, list(planes), roles, droplets, settings, 65535)
    expected = default_frame.measure()
    assert measured.TRITC_relocation.notna().mean() > 0.95
    assert (measured.TRITC_relocation / expected.TRITC_relocation - 1).abs().quantile(0.9) < 0.05
    assert measured.TRITC_shift_px.median() == pytest.approx(np.hypot(2, 1), abs=0.3)
    for name in ("TRITC_offset", "TRITC_median_raw", "line_angle_deg"):
        assert (measured[name] / expected[name]).median() == pytest.approx(1, abs=0.03)


def test_cells_and_texture_belong_to_plug_that_contains_them():
    labels = np.zeros((130, 150), np.uint8)
    for index in range(4):
        cv2.line(labels, (30, 20 + 28 * index), (120, 20 + 28 * index), index + 1, 24)
    plugs = tabulate_masks(labels, labels.shape)
    image = cv2.GaussianBlur(100.0 + 200 * (labels > 0), (0, 0), 1)
    rows, columns = np.indices(labels.shape)
    for x, y in [(32, 48), (116, 48), (75, 76)]:  # The first two are outside the circle of equal area.
        image += 900 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 12)
    image = np.random.default_rng(0).poisson(image).astype(np.uint16)
    assert sorted(find_cells(image, plugs).droplet) == [1, 1, 2]
    texture = measure_texture(image, plugs).texture
    assert texture[2] > 5 * texture[[0, 3]].max()  # The rims and the neighbours' cells add nothing.


def test_missing_pixels_count_only_inside_outline():
    labels = np.zeros((60, 150), np.uint8)
    cv2.line(labels, (30, 30), (120, 30), 1, 20)
    brightfield = np.ones(labels.shape, np.float32)
    dye = np.where(labels, 500, 100).astype(np.float32)
    dye[:, 110:116] = np.nan
    planes = {"BF": brightfield, "GFP": dye}
    plug = tabulate_masks(labels, labels.shape)
    measured = measure_frame(planes.get, list(planes), ChannelRoles("BF", None), plug, ReadoutSettings(), None)
    assert measured.GFP_mean_raw[0] == pytest.approx(500, rel=0.01)
    assert measured.missing_fraction[0] == pytest.approx(np.isnan(dye[labels > 0]).mean(), abs=0.01)
