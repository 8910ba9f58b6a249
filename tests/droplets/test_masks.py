"""Runs that take their droplets from label images, and the export of outlines."""

from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile

import dropscope
from dropscope.core.errors import DropscopeError
from dropscope.counting.counts import count_label_free
from dropscope.detect.droplets.masks import tabulate_masks
from dropscope.droplets.assays.geometry import compute_volume_pl
from dropscope.imaging.outlines import compute_directions, encode_outlines


def test_run_reads_out_inside_masks(plug_run, plug_labels):
    first = plug_run.droplets.query("frame == 0")
    assert sorted(first.GFP_mean_raw) == pytest.approx(100 + 50 * np.arange(1, 19), rel=0.02)
    assert first.area.tolist() == pytest.approx([(plug_labels == 1).sum()] * 18, rel=0.01)
    assert first.aspect_ratio.tolist() == pytest.approx([3.4] * 18, rel=0.1)
    assert first.diameter_um.tolist() == pytest.approx(4 * first.radius)
    spheroid_pl = 4 / 3 * np.pi * 85 * 25**2 / 1000
    assert first.volume_pl.tolist() == pytest.approx([spheroid_pl] * 18, rel=0.05)
    report = (plug_run.directory / "report.html").read_text(encoding="utf-8")
    assert f"{first.diameter_um.median():.1f} µm" in report
    assert "taken from label images" in report


def test_export_writes_masks_and_contours(plug_run, plug_labels, tmp_path):
    dropscope.export(plug_run.directory, tmp_path / "masks.tif")
    exported = tifffile.imread(tmp_path / "masks.tif")
    assert np.array_equal(exported[0], exported[1])
    assert ((exported[0] > 0) != (plug_labels > 0)).sum() < 0.06 * (plug_labels > 0).sum()
    for suffix in ("csv", "fcs", "geff", "xml"):
        assert len(dropscope.export(plug_run.directory, tmp_path / f"tracks.{suffix}")) == 36
    spot = ElementTree.parse(tmp_path / "tracks.xml").find(".//Spot")
    vertices_um = np.array(spot.text.split(), float).reshape(int(spot.get("ROI_N_POINTS")), 2)
    assert vertices_um.max(axis=0) == pytest.approx([85, 25], abs=2)
    assert len(dropscope.export(tmp_path / "tracks.xml", tmp_path / "imported.csv")) == 36


@pytest.mark.parametrize("height_um", [None, 10, 25])
def test_volume_of_plug_matches_numerical_integration(height_um):
    """The plug is 40 um wide and 120 um long, and its edge is a semicircle."""
    x, y = np.mgrid[-60:60:0.1, -20:20:0.1] + 0.05
    edge_distance = 20 - np.hypot(np.maximum(abs(x) - 40, 0), y)
    is_inside = edge_distance > 0
    half_height = (height_um or 40) / 2
    depth = 2 * np.sqrt(half_height**2 - (half_height - edge_distance.clip(0, half_height)) ** 2)
    radius = np.sqrt(is_inside.sum() * 0.01 / np.pi)
    aspect_ratio = x[is_inside].std() / y[is_inside].std()
    assert compute_volume_pl(radius, height_um, aspect_ratio) == pytest.approx(depth.sum() * 0.01 / 1000, rel=0.03)


def test_bundled_counter_abstains_on_elongated_droplets(markup_run, markup_movie):
    droplets = markup_run.droplets.query("frame == 0 and not at_border")[["x", "y", "radius"]]
    rays = 1 / np.hypot(*(compute_directions() / [1.4, 1]).T)
    is_elongated = np.arange(len(droplets)) < 10
    droplets["outline"] = np.where(is_elongated, encode_outlines(rays[None])[0], "")
    counts = count_label_free(tifffile.imread(markup_movie)[0, 0], droplets)
    assert counts.confidence[is_elongated].isna().all()
    assert counts.confidence[~is_elongated].notna().mean() > 0.9


def test_tabulate_masks_separates_regions_of_class_image(plug_labels):
    classes = np.where(plug_labels > 0, 1, 2)
    assert len(tabulate_masks(classes, classes.shape)) == 18
    assert tabulate_masks(np.zeros((20, 20), int), (20, 20)).empty
    with pytest.raises(DropscopeError, match="shape"):
        tabulate_masks(classes, (10, 10))
    with pytest.raises(DropscopeError, match="probabilities"):
        tabulate_masks(classes / 3, classes.shape)


def test_region_cut_by_border_is_no_satellite(plug_labels):
    table = tabulate_masks(plug_labels[:, :230], (200, 230))
    assert table.at_border.sum() == 6
    assert not table.satellite.any()
