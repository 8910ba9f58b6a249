import numpy as np
import pandas as pd
import pytest

from dropscope.imaging import outlines


def test_outline_of_ellipse_keeps_area_aspect_ratio_and_mask():
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    centres, rays = outlines.convert_polygons_to_rays(
        np.array([[50 + 30 * np.cos(angles), 40 + 15 * np.sin(angles)]]).mT
    )
    radii = outlines.compute_equal_area_radius(rays)
    assert centres[0] == pytest.approx([50, 40])
    assert radii[0] == pytest.approx(np.sqrt(30 * 15), rel=0.005)
    assert outlines.compute_aspect_ratio(rays)[0] == pytest.approx(2, rel=0.01)
    table = pd.DataFrame({"x": 50.0, "y": 40.0, "radius": radii, "outline": outlines.encode_outlines(rays)})
    y, x = np.indices((80, 100))
    expected = np.hypot((x - 50) / 30, (y - 40) / 15) < 1
    assert ((outlines.draw_labels(table, (80, 100)) == 1) != expected).sum() < 0.03 * expected.sum()


def test_table_without_outlines_has_circles():
    polygons = outlines.compute_polygons(pd.DataFrame({"x": [3.0], "y": [4.0], "radius": [2.0]}))
    assert np.linalg.norm(polygons[0] - [3, 4], axis=1) == pytest.approx(2)
