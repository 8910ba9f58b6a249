import numpy as np
import pandas as pd
import pytest

from dropscope.api.tracks import evaluate
from dropscope.link.relink import extend_links, relink_rows
from dropscope.link.settings import LinkSettings
from dropscope.link.table import ANY_ROW, link_rows
from dropscope.simulate.droplets.detections import make_chamber, simulate_detections
from dropscope.tracks.rows import find_previous_rows
from tests.link.random_walks import simulate_random_walks

SETTINGS = LinkSettings()


def get_previous_rows(table, result):
    return find_previous_rows(table.join(result.columns))


def get_recall(table, result):
    return evaluate(table.join(result.columns)).figures["recall"]


@pytest.fixture(scope="module")
def large_chamber():
    """Frames that are large enough for local patches, and their links."""
    table = simulate_detections(make_chamber(3600, frames=3, motion=0.5, seed=6), 0.4, missed=0.01)
    return table, link_rows(table, SETTINGS)


@pytest.mark.parametrize("scene", ["chamber", "long table"])
def test_relink_changes_only_the_corrected_frame_pair(scene):
    if scene == "chamber":
        table = simulate_detections(make_chamber(200, frames=4, motion=1, seed=5), 0.5, missed=0.03)
    else:
        table = simulate_random_walks(40, 15, 0.02, missed=0.03)
    table = table.sample(frac=1, random_state=0, ignore_index=True)
    uncorrected = link_rows(table, SETTINGS)
    previous = get_previous_rows(table, uncorrected)
    is_adjacent = (previous >= 0) & (table.frame.to_numpy()[previous] == 1)
    a, b, c, d = np.flatnonzero(is_adjacent & (table.frame == 2))[:4]
    corrections = [(previous[a], b)], [(previous[c], c), (ANY_ROW, d)]

    result = relink_rows(table, SETTINGS, *corrections, uncorrected)
    corrected = get_previous_rows(table, result)
    assert (corrected[b], corrected[d]) == (previous[a], -1)
    assert corrected[c] != previous[c]
    is_untouched = table.frame == 1
    pd.testing.assert_series_equal(
        result.columns.link_probability[is_untouched], uncorrected.columns.link_probability[is_untouched]
    )
    expected = link_rows(table, SETTINGS, *corrections)
    assert (corrected == get_previous_rows(table, expected)).mean() > 0.99
    assert get_recall(table, result) > get_recall(table, expected) - 0.005
    pd.testing.assert_frame_equal(relink_rows(table, SETTINGS, [], [], uncorrected).columns, uncorrected.columns)


def test_relink_of_large_frames_solves_only_the_neighbourhood(large_chamber):
    table, uncorrected = large_chamber
    previous = get_previous_rows(table, uncorrected)
    linked = table[(table.frame == 1) & (previous >= 0)]
    left, right = linked.x.idxmin(), linked.x.idxmax()
    job_sizes = []

    def run_jobs(jobs):
        job_sizes.extend(len(job.table) for job in jobs)
        return [job.link() for job in jobs]

    cuts = [(ANY_ROW, left), (previous[right], right)]
    result = relink_rows(table, SETTINGS, [], cuts, uncorrected, run_jobs=run_jobs)
    assert len(job_sizes) == 2
    assert max(job_sizes) < 0.4 * len(table)
    assert set(np.flatnonzero(get_previous_rows(table, result) != previous)) == {left, right}
    pd.testing.assert_frame_equal(relink_rows(table, SETTINGS, [], cuts[::-1], uncorrected).columns, result.columns)


def test_relink_follows_added_and_removed_objects(large_chamber):
    table, complete = large_chamber
    previous = get_previous_rows(table, complete)
    centre = table[["x", "y"]].median()
    ends = table[(table.frame == 2) & (previous >= 0) & (previous[previous] >= 0)]
    last = (ends[["x", "y"]] - centre).abs().sum(axis=1).idxmin()
    middle = previous[last]

    without = table.drop(index=middle).reset_index(drop=True)
    new_rows = np.insert(np.arange(len(without)), middle, -1)
    removed = relink_rows(without, SETTINGS, [], [], complete, new_rows)
    assert get_previous_rows(without, removed)[new_rows[last]] == new_rows[previous[middle]]

    restored = relink_rows(table, SETTINGS, [], [], removed, np.delete(np.arange(len(table)), middle))
    restored_previous = get_previous_rows(table, restored)
    assert (restored_previous[last], restored_previous[middle]) == (middle, previous[middle])
    is_changed = restored_previous != previous
    np.testing.assert_array_equal(restored_previous[is_changed], find_previous_rows(table, "truth")[is_changed])


def test_extend_links_keeps_earlier_links_and_closes_gaps():
    table = simulate_detections(make_chamber(1100, frames=5, motion=1, seed=7), 0.5, missed=0.03)
    table = table.sort_values("frame", kind="stable", ignore_index=True)
    earlier = link_rows(table[table.frame < 4], SETTINGS)
    extended = extend_links(table, SETTINGS, earlier)
    pd.testing.assert_frame_equal(extended.columns[table.frame < 4], earlier.columns)
    previous = get_previous_rows(table, extended)
    assert ((table.frame == 4) & (previous >= 0) & (table.frame.to_numpy()[previous] == 2)).sum() > 15
    assert get_recall(table, extended) > get_recall(table, link_rows(table, SETTINGS)) - 0.005
