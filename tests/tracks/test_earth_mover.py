import numpy as np
import ot
import pytest
from scipy.spatial.distance import cdist

from dropscope.tracks.earth_mover import earth_movers_distance


@pytest.mark.parametrize(("before_count", "after_count"), [(1, 1), (7, 3), (400, 350), (3000, 3000)])
def test_earth_movers_distance_matches_pot(before_count, after_count):
    rng = np.random.default_rng(1)
    bounds = np.array([[0.0, 90], [0, 60]])
    before = rng.random((before_count, 2)) * [90, 60]
    after = rng.random((after_count, 2)) ** 1.2 * [90, 60]
    bin_centres = np.indices((30, 30)).reshape(2, -1).T * [3, 2]
    histograms = (np.histogram2d(*xy.T, 30, bounds)[0].ravel() / len(xy) for xy in (before, after))
    expected = ot.emd2(*histograms, cdist(bin_centres, bin_centres))
    assert earth_movers_distance(before, after, bounds) == pytest.approx(expected)
