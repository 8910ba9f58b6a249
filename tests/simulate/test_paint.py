import numpy as np
import pytest

from dropscope.simulate.paint import Layer, make_disc_profile


@pytest.mark.parametrize("seed", range(5))
def test_painted_ellipse_has_expected_moments(seed):
    rng = np.random.default_rng(seed)
    x, y, length, width, angle = rng.uniform([45, 35, 15, 4, 0], [55, 45, 25, 10, np.pi])
    canvas = np.zeros((80, 100), np.float32)
    Layer(make_disc_profile(0.1), 2, [x], [y + 500], length, width, angle).paint(canvas, top=500)
    rows, columns = np.indices(canvas.shape)
    offset = columns - x + 1j * (rows - y)
    assert canvas.sum() == pytest.approx(2 * np.pi * length * width, rel=0.02)
    assert abs(np.average(offset, weights=canvas)) < 0.02
    assert np.angle(np.average(offset**2, weights=canvas) * np.exp(-2j * angle)) == pytest.approx(0, abs=0.01)
