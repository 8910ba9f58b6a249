"""Tiny cases that every `Linker` must pass through `link_rows`."""

import numpy as np
import pandas as pd
import pytest

from dropscope.link.sequential.linker import link_sequentially
from dropscope.link.settings import LinkSettings
from dropscope.link.table import ANY_ROW, LINKERS, link_rows
from dropscope.tracks.rows import find_previous_rows

ALL_LINKERS = LINKERS | {"sequential": link_sequentially}


@pytest.fixture(params=ALL_LINKERS)
def link_points(request):
    def link_table(table, min_probability=0, **constraints):
        settings = LinkSettings(min_probability=min_probability)
        return table.join(link_rows(table, settings, linker=ALL_LINKERS[request.param], **constraints).columns)

    return link_table


def make_points(object_count=4, frame_count=4):
    """Make distant objects that move by one unit a frame. Row = frame * object_count + truth."""
    frame, truth = np.divmod(np.arange(frame_count * object_count), object_count)
    return pd.DataFrame({"frame": frame, "truth": truth, "x": 60.0 * truth + frame, "y": 35.0 * (truth**2 % 5)})


def assert_tracks_match_truth(tracks):
    np.testing.assert_array_equal(find_previous_rows(tracks), find_previous_rows(tracks, "truth"))


@pytest.mark.parametrize("object_count", [1, 2, 5])
def test_linker_tracks_separated_objects(link_points, object_count):
    tracks = link_points(make_points(object_count))
    assert_tracks_match_truth(tracks)
    assert tracks.link_probability.isna().equals(tracks.frame == 0)
    assert tracks.link_probability.dropna().between(0, 1).all()


@pytest.mark.parametrize("frame_count", [0, 1])
def test_linker_makes_no_links_without_second_frame(link_points, frame_count):
    tracks = link_points(make_points(frame_count=frame_count))
    assert tracks.track.tolist() == list(range(4 * frame_count))
    assert tracks.link_probability.isna().all()


def test_linker_handles_appearing_object(link_points):
    assert_tracks_match_truth(link_points(make_points().query("truth != 3 or frame >= 2")))


def test_linker_handles_disappearing_object(link_points):
    assert_tracks_match_truth(link_points(make_points().query("truth != 3 or frame < 2")))


def test_linker_skips_frame_without_rows(link_points):
    assert_tracks_match_truth(link_points(make_points(frame_count=5).query("frame != 2")))


def test_linker_ignores_row_order(link_points):
    table = make_points()
    pd.testing.assert_frame_equal(link_points(table.sample(frac=1, random_state=0)).sort_index(), link_points(table))


def test_linker_numbers_tracks_uniquely_across_positions(link_points):
    tracks = link_points(pd.concat([make_points().assign(position=name) for name in "AB"], ignore_index=True))
    assert_tracks_match_truth(tracks)
    assert tracks.track.nunique() == 8


def test_linker_keeps_pinned_link(link_points):
    tracks = link_points(make_points(), min_probability=1, pinned=[(4, 9)])
    assert find_previous_rows(tracks)[9] == 4
    assert tracks.link_probability[9] == 1
    assert not tracks.duplicated(["frame", "track"]).any()


def test_linker_omits_forbidden_links(link_points):
    previous_row = find_previous_rows(link_points(make_points(), forbidden=[(4, 8), (ANY_ROW, 9)]))
    assert previous_row[8] != 4
    assert previous_row[9] == -1
    assert previous_row[11] == 7


def test_linker_assigns_coincident_objects_one_to_one(link_points):
    tracks = link_points(make_points().assign(x=1.0, y=2.0))
    assert not tracks.duplicated(["frame", "track"]).any()
    assert tracks.link_probability.dropna().between(0, 1).all()
