import numpy as np
import pandas as pd

from dropscope.tracks.graph import NO_ROW, TrackGraph

# Three frames of two droplets: the tracks are rows 0-2-4 and 1-3, and row 5 is unlinked.
TABLE = pd.DataFrame({"track": [0, 1, 0, 1, 0, 2], "link_probability": [np.nan, np.nan, 0.9, 0.8, 0.7, np.nan]})
CANDIDATES = pd.DataFrame({"row": [4, 5, 5], "previous_row": [2, 3, 2], "probability": [0.7, 0.4, 0.1]})


def test_unlinked_row_gets_most_probable_candidate():
    graph = TrackGraph(TABLE, CANDIDATES)
    assert graph.trace_track(2) == [0, 2, 4]
    assert graph.trace_track(5) == [5]
    assert (graph.best_previous_row[5], graph.probability[5]) == (3, 0.4)


def test_pinned_link_replaces_links_of_both_ends():
    graph = TrackGraph(TABLE, CANDIDATES, pinned=[(0, 3)])
    assert [graph.trace_track(row) for row in (0, 1, 2)] == [[0, 3], [1], [2, 4]]
    assert graph.probability[3] == 1


def test_forbidden_link_is_neither_accepted_nor_best_candidate():
    graph = TrackGraph(TABLE, CANDIDATES, forbidden=[(2, 4), (3, 5), (NO_ROW, 3)])
    assert graph.previous_row.tolist() == [NO_ROW, NO_ROW, 0, NO_ROW, NO_ROW, NO_ROW]
    assert graph.best_previous_row[[4, 5]].tolist() == [NO_ROW, 2]
