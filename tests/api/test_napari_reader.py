import numpy as np
import pytest
import tifffile

from dropscope.api.napari_reader import get_reader


def test_run_opens_as_image_outline_and_track_layers(markup_run, markup_movie, tmp_path):
    assert get_reader(str(tmp_path)) is None
    path = str(markup_run.directory)
    layers = [layer for layer in get_reader(path)(path) if layer[2] != "shapes"]
    *images, (centres, outline_arguments, _), (tracks, _, _) = layers
    assert [layer_type for _, _, layer_type in layers] == ["image"] * 4 + ["points", "tracks"]
    np.testing.assert_array_equal(images[1][0], tifffile.imread(markup_movie)[:, 1])
    droplets = markup_run.droplets
    circles = droplets[droplets.outline.isna()]
    np.testing.assert_array_equal(centres, circles[["frame", "y", "x"]])
    np.testing.assert_array_equal(outline_arguments["size"], 2 * circles.radius)
    np.testing.assert_array_equal(tracks, droplets.sort_values(["track", "frame"])[["track", "frame", "y", "x"]])


def test_plugs_open_as_polygons(plug_run):
    path = str(plug_run.directory)
    *_, (polygons, arguments, _), _ = layers = get_reader(path)(path)
    assert [layer_type for _, _, layer_type in layers] == ["image", "image", "shapes", "tracks"]
    assert len(polygons) == len(arguments["features"]) == 36
    assert polygons[-1].mean(axis=0) == pytest.approx(plug_run.droplets[["frame", "y", "x"]].iloc[-1], abs=0.5)
    assert np.ptp(polygons[-1], axis=0) == pytest.approx([0, 25, 85], abs=1.5)
