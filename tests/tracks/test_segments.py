import numpy as np
import pandas as pd
import pytest

from dropscope.tracks.segments import label_segments

LINKED = pd.DataFrame(
    {
        "track": [0, 0, 0, 0, 7, 7, 7],
        "frame": [0, 1, 2, 3, 1, 2, 3],
        "link_probability": [np.nan, 0.75, 0.5, 1, np.nan, 1, 1],
        "fused": [False, False, False, False, False, False, True],
    }
)


@pytest.mark.parametrize(("min_probability", "expected"), [(0.75, [0, 0, 1, 1, 2, 2, 3]), (0, [0, 0, 0, 0, 1, 1, 2])])
def test_label_segments_splits_at_uncertain_links_and_fusions_in_any_row_order(min_probability, expected):
    shuffled = LINKED.assign(expected=expected).sample(frac=1, random_state=0)
    assert label_segments(shuffled, min_probability).tolist() == shuffled.expected.tolist()


def test_label_segments_accepts_empty_table_without_fusion_column():
    assert label_segments(LINKED[:0].drop(columns="fused"), 0.9).tolist() == []
