"""Added and removed droplets, and the track numbers under such corrections."""

import numpy as np
import pandas as pd
import pytest

import dropscope
from dropscope.droplets.store.corrections import (
    Circle,
    Correction,
    CountCorrection,
    LinkCorrection,
    edit_corrections,
    get_droplet_key,
)


def get_circle(droplets, row, offset_px=0):
    circle = Circle(**get_droplet_key(droplets, row).model_dump(), radius=droplets.radius[row])
    return circle.model_copy(update={"x": circle.x + offset_px})


def save_corrections(directory, corrections):
    with edit_corrections(directory) as stored:
        stored[:] = corrections
    return dropscope.open_run(directory)


@pytest.fixture(scope="module")
def complete_tracks(reference):
    """The rows of each occupied track that spans the movie."""
    droplets = reference.droplets
    by_track = droplets[(droplets.cells == 1) & ~droplets.at_border].groupby("track")
    return [rows.tolist() for rows in by_track.groups.values() if len(rows) == 6]


def test_added_droplet_is_measured_like_a_detected_one(run_directory, reference, movie, complete_tracks):
    before = reference.droplets
    replaced_row = complete_tracks[0][2]
    removed_row = complete_tracks[1][0]
    corrections = [
        Correction(counts=[CountCorrection(droplet=get_droplet_key(before, removed_row), cells=3)]),
        Correction(removed=[get_circle(before, replaced_row), get_circle(before, removed_row)]),
        Correction(added=[get_circle(before, replaced_row, offset_px=0.01)]),
    ]
    corrected = save_corrections(run_directory, corrections)
    tables = [corrected.droplets, corrected.table("frames"), corrected.table("measured")]
    repeated = dropscope.run(movie, run_directory)
    pd.testing.assert_frame_equal(repeated.droplets, tables[0])
    assert [len(tables[0]), tables[1].droplets.sum(), len(tables[2])] == [len(before) - 1] * 3
    assert "unmatched_corrections" not in [warning.code for warning in repeated.warnings]

    after = repeated.droplets
    (added_row,) = after.index[after.added]
    columns = ["track", "cells", "cell1_x", "DAPI_mean_raw", "TRITC_median_raw", "Cy5_mean"]
    np.testing.assert_allclose(
        after.loc[added_row, columns].astype(float), before.loc[replaced_row, columns].astype(float), rtol=0.01
    )
    assert (after.track == before.track[removed_row]).sum() == 5
    pd.testing.assert_frame_equal(save_corrections(run_directory, []).droplets, before)


def test_corrections_keep_other_track_numbers(run_directory, reference, complete_tracks):
    before = reference.droplets
    cuts = [
        Correction(links=[LinkCorrection(earlier=None, later=get_droplet_key(before, rows[frame]), verdict="false")])
        for rows, frame in zip(complete_tracks, (4, 1), strict=False)
    ]
    after_one = save_corrections(run_directory, cuts[:1]).droplets.track
    after_two = save_corrections(run_directory, cuts).droplets.track
    assert before.index[after_one != before.track].tolist() == complete_tracks[0][4:]
    assert before.index[after_two != after_one].tolist() == complete_tracks[1][1:]
    assert after_two.max() == before.track.max() + 2
    assert save_corrections(run_directory, cuts[:1]).droplets.track.tolist() == after_one.tolist()
