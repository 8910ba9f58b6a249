import numpy as np

from dropscope.tracks.matching import match_greedily


def test_greedy_matching_is_one_to_one_in_order_of_probability():
    is_selected = match_greedily(np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]), np.array([0.5, 0.6, 0.1, 0.7]))
    assert is_selected.tolist() == [True, False, False, True]
