"""Combining stains, on peaks with known identities."""

import numpy as np
import pandas as pd
import pytest

from dropscope.detect.stains import assign_death_spots, combine_stains

COUNT = 60


def make_peaks(droplets, dx=0.0, seed=0, scale=1.0):
    brightness = scale * np.random.default_rng(seed).lognormal(7, 0.35, COUNT)[droplets]
    columns = {"droplet": droplets, "x": 50.0 * droplets + dx, "y": 0.0, "radius": 3.0, "brightness": brightness}
    return pd.DataFrame(columns).assign(doubtful=False)


def count_masks(*peaks):
    return combine_stains(peaks).stains.value_counts().to_dict()


def test_touching_cells_of_different_stains_count_separately():
    assert count_masks(make_peaks(np.arange(COUNT)), make_peaks(np.arange(COUNT), 5.5, 1)) == {1: COUNT, 2: COUNT}


def test_rare_overlap_is_two_cells():
    assert count_masks(make_peaks(np.arange(32)), make_peaks(np.arange(30, COUNT), 1, 1)) == {1: 32, 2: 30}


@pytest.mark.parametrize("scale", [1, 0.2])
def test_marker_on_subset_of_cells_counts_each_cell_once(scale):
    assert count_masks(make_peaks(np.arange(COUNT)), make_peaks(np.arange(20), 1, 1, scale)) == {1: 40, 3: 20}


@pytest.mark.parametrize("own_count", [0, 20])
def test_bleed_through_is_no_cell(own_count):
    second = pd.concat([make_peaks(np.arange(30), 0.5, scale=0.1), make_peaks(np.arange(30, 30 + own_count), seed=1)])
    counts = count_masks(make_peaks(np.arange(30)), second.reset_index(drop=True))
    assert counts == {1: 30} | ({2: own_count} if own_count else {})


def test_death_spots_find_their_cells_across_a_channel_shift():
    cells = combine_stains([make_peaks(np.arange(30)), make_peaks(np.arange(5), 7, 1)])
    spots = pd.concat([make_peaks(np.arange(20), 4), make_peaks(np.array([40]))], ignore_index=True)
    assert assign_death_spots(spots, cells).tolist() == [1] * 20 + [0]
