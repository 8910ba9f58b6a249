import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile

from dropscope import DropscopeError
from dropscope.droplets.readout.flat_field_image import sample_flat_field
from dropscope.droplets.readout.frame import measure_frame
from dropscope.droplets.readout.missing_pixels import flag_margin_droplets
from dropscope.droplets.readout.settings import ReadoutSettings
from dropscope.io.movie.channels import ChannelRoles
from dropscope.simulate.droplets.settings import Beadline, Cells, Optics, SecretionChannel

ROLES, SETTINGS = ChannelRoles("light", "stain"), ReadoutSettings(beadline=["probe"])
CHANNELS = ["light", "stain", "probe"]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float64])
def test_intensities_and_column_ratio_match_numpy(dtype):
    rng = np.random.default_rng(0)
    image = rng.gamma(3, 15, (90, 141)).clip(1, 250).astype(dtype)
    circles = pd.DataFrame(rng.uniform([-3, -3, 8], [144, 93, 50], (30, 3)), columns=["x", "y", "radius"])
    table = measure_frame(lambda _: image, CHANNELS, ROLES, circles, SETTINGS, saturation=200)
    rows, columns = np.indices(image.shape)
    for circle, row in zip(circles.itertuples(), table.itertuples(), strict=True):
        disc = np.hypot(columns - circle.x, rows - circle.y) < circle.radius - 1
        pixels = image[disc].astype(float)
        used = disc.any(axis=0)
        brightest = ((image * disc).sum(axis=0)[used] / disc.sum(axis=0)[used]).max()
        expected = pixels.mean(), np.quantile(pixels, 0.5, method="lower"), pixels.max(), pixels.std()
        measured = row.probe_mean_raw, row.probe_median_raw, row.probe_max_raw, row.probe_sd_raw
        assert measured == pytest.approx(expected, rel=1e-3)
        assert row.probe_column_ratio == pytest.approx(brightest / pixels.mean(), rel=1e-4)
        assert row.probe_saturated == (pixels.max() >= 200)


@pytest.mark.parametrize("rows", [[], [(20, 9, 1.0)], [(0, 0, 300.0)], [(-90, 500, 8.0), (10, 10, 9.0)]])
def test_degenerate_circles_give_same_columns_and_read_each_plane_once(rows):
    read_channels = []

    def read_channel(name):
        read_channels.append(name)
        return np.full((20, 41), 7, np.uint16)

    circles = pd.DataFrame(rows, columns=["x", "y", "radius"], index=range(5, 5 + len(rows)), dtype=float)
    table = measure_frame(read_channel, CHANNELS, ROLES, circles, SETTINGS, None)
    assert sorted(read_channels) == sorted(CHANNELS)
    assert table.index.equals(circles.index)
    assert table.shape[1] == 41
    assert table.probe_relocation.isna().all()


@pytest.mark.parametrize(
    "overrides",
    [
        {"beadline": Beadline(angle=30, splits=2), "cells": Cells(on_line=1)},
        {"beadline": Beadline(angle=170), "optics": Optics(dome=1, offset=1500)},
        {"radius": 44, "assays": (SecretionChannel(cell_brightness=4),)},
    ],
    ids=["split and slanted", "spheres over a high offset", "large, with glowing cells"],
)
def test_relocation_matches_ground_truth_and_blank_is_one(simulate_frame, overrides):
    frame = simulate_frame(**overrides)
    table, truth = frame.measure(), frame.truth.TRITC_relocation
    assert table.TRITC_relocation.corr(truth) > 0.97
    assert ((table.TRITC_relocation - 1) / (truth - 1))[truth > 1.3].median() == pytest.approx(0.95, abs=0.07)
    for blanks in (truth == 1) & (frame.truth.cells == 0), (truth == 1) & (frame.truth.cells > 0):
        assert table.TRITC_relocation[blanks].median() == pytest.approx(1, abs=0.005)
    assert table.line_angle_deg.median() == pytest.approx(overrides.get("beadline", Beadline()).angle, abs=2)


def test_fluorescent_cells_are_masked_without_stain(default_frame):
    blanks = (default_frame.truth.TRITC_relocation == 1) & (default_frame.truth.cells > 0)
    assert default_frame.measure(stain=None).TRITC_relocation[blanks].max() < 1.05


def test_relocation_is_invariant_to_channel_shift(default_frame):
    shifted = default_frame.measure(TRITC=np.roll(default_frame.planes["TRITC"], (-1, 2), (0, 1)))
    assert np.allclose(shifted.TRITC_relocation, default_frame.measure().TRITC_relocation, rtol=0.02, equal_nan=True)


def test_relocation_is_missing_without_beadline(simulate_frame):
    assert simulate_frame(beadline=None).measure().TRITC_relocation.isna().mean() > 0.95


def test_offset_is_robust_to_undetected_droplets(simulate_frame):
    frame = simulate_frame()
    frame.truth = frame.truth.sample(frac=0.8, random_state=0)
    assert frame.measure().TRITC_offset.between(100, 120).all()


def test_mean_in_cells_detects_marker(default_frame):
    table = default_frame.measure()
    assert table.DAPI_mean_in_cells_raw.notna().equals(table.cells > 0)
    assert (table.TRITC_mean_in_cells_raw / table.TRITC_median_raw).median() > 1.4


def test_relocation_error_covers_halo_of_bright_cell(simulate_frame):
    frame = simulate_frame(assays=(SecretionChannel(cell_brightness=20, secretors=0),))
    plane = frame.planes["TRITC"].astype(np.float32)
    table = frame.measure(TRITC=0.85 * plane + 0.15 * cv2.GaussianBlur(plane, (0, 0), 5))
    assert ((table.TRITC_relocation - 1) / table.TRITC_relocation_error).max() < 4


@pytest.mark.parametrize("blank", [0, np.nan])
def test_offset_ignores_stitching_margin(default_frame, blank):
    plane = default_frame.planes["TRITC"].astype(np.float32)
    plane[:, :60] = blank
    table = default_frame.measure(TRITC=plane)[default_frame.truth.x > 90]
    assert table.TRITC_offset.between(100, 120).all()
    assert table.TRITC_relocation.notna().mean() > 0.98


@pytest.mark.parametrize("shift", [0, 4])
def test_saturation_is_inferred_for_12_bit_camera(default_frame, shift):
    plane = (default_frame.planes["TRITC"] * 5.0).clip(max=4095).astype(np.uint16) << shift
    table = default_frame.measure(TRITC=plane)
    assert 0 < table.TRITC_saturated.mean() < 1
    assert table.TRITC_saturated.equals(table.TRITC_max_raw == 4095 << shift)


def test_relocation_is_invariant_to_motion_between_channels(simulate_frame, default_frame):
    table = simulate_frame(artefacts={"channel_motion_px": 1.5}).measure()
    expected = default_frame.measure().TRITC_relocation
    assert table.TRITC_shift_px.quantile([0.05, 0.95]).tolist() == pytest.approx([3, 3], abs=0.3)
    assert ((table.TRITC_relocation - 1) / (expected - 1))[expected > 1.5].between(0.9, 1.1).mean() > 0.9


def test_fluorescent_dust_is_masked(simulate_frame):
    table = simulate_frame(artefacts={"dust": 1}, assays=(SecretionChannel(secretors=0),)).measure()
    assert (table.TRITC_spots > 0).mean() > 0.3
    assert (table.TRITC_relocation > 1.05).mean() < 0.02


def test_isolated_nan_pixels_change_no_result(default_frame):
    rng = np.random.default_rng(0)
    planes = {
        name: np.where(rng.random(plane.shape) < 0.001, np.nan, plane) for name, plane in default_frame.planes.items()
    }
    table, expected = default_frame.measure(**planes), default_frame.measure()
    columns = ["cells", "TRITC_relocation", "TRITC_mean_raw"]
    assert np.isclose(table[columns], expected[columns], rtol=0.02, equal_nan=True).mean() > 0.995
    assert 0.001 < table.missing_fraction.mean() < 0.003


@pytest.mark.parametrize("blank", [0, np.nan])
def test_droplet_cut_by_stitching_margin_is_flagged_and_keeps_its_mean(default_frame, blank):
    planes = {name: plane.astype(np.float32) for name, plane in default_frame.planes.items()}
    for plane in planes.values():
        plane[:, :100] = blank
    truth = default_frame.truth
    flagged = flag_margin_droplets(truth.assign(at_border=False), planes["Brightfield"]).at_border
    clearance = truth.x - truth.radius - 99
    assert flagged[clearance < -1].all()
    assert not flagged[clearance > 0].any()
    is_cut_blank = flagged & (truth.x > 100) & (truth.cells == 0)
    ratio = default_frame.measure(**planes).TRITC_mean_raw / default_frame.measure().TRITC_mean_raw
    assert is_cut_blank.sum() > 2
    assert ratio[is_cut_blank].between(0.97, 1.03).all()


def test_flat_field_image_repeats_in_each_tile(tmp_path):
    path = tmp_path / "flat.tif"
    tifffile.imwrite(path, np.tile(np.linspace(500, 1500, 101, dtype=np.float32), (80, 1)))
    circles = pd.DataFrame({"x": [25, 126, 75], "y": [40, 120, 40], "radius": 8})
    factors = sample_flat_field(path, ["probe"], (160, 202), circles).probe_flat_field
    assert factors.tolist() == pytest.approx([0.75, 0.75, 1.25])
    with pytest.raises(DropscopeError, match=r"flat\.tif has 101 x 80 pixels"):
        sample_flat_field(path, ["probe"], (160, 200), circles)
