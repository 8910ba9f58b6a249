import numpy as np
import pandas as pd
import pytest

import dropscope
from dropscope.core.text import format_percent
from dropscope.counting.pooling import pool_counts
from dropscope.droplets.report.summary import list_result_headlines
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.settings import Cells, DropletSimulation

SINGLE = (0.02, 0.96, 0.02)
PROBABLY_EMPTY = (0.7, 0.29, 0.01)
EMPTY = (0.99, 0.01, 0)
SEVERAL = (0, 0.01, 0.99)
ABSTAINED = (np.nan, np.nan, np.nan)


def build_table(rows):
    columns = ["track", "frame", "link_probability", "at_border", "p_empty", "p_single", "p_several"]
    return pd.DataFrame(rows, columns=columns, index=range(20, 20 - len(rows), -1)).assign(cells=0)


def test_pool_counts_corrects_outlier_frame_and_stops_at_uncertain_link():
    table = build_table(
        [
            (1, 2, 1.0, False, *SINGLE),
            (1, 0, None, False, *SINGLE),
            (1, 1, 1.0, False, *PROBABLY_EMPTY),
            (1, 3, 1.0, False, *ABSTAINED),
            (1, 4, 0.3, False, *EMPTY),
            (2, 0, None, False, *ABSTAINED),
            (3, 0, None, False, *PROBABLY_EMPTY),
            (4, 0, None, True, *EMPTY),
            (4, 1, 1.0, False, *SINGLE),
        ]
    )
    assert pool_counts(table, 0.9).cells.fillna(-1).tolist() == [1, 1, 1, -1, 0, -1, -1, 1, 1]


@pytest.mark.parametrize(("min_link_probability", "expected"), [(0.5, [1, 1]), (0.9, [1, -1])])
def test_pool_counts_splits_tracks_at_given_link_probability(min_link_probability, expected):
    table = build_table([(1, 0, None, False, *SINGLE), (1, 1, 0.7, False, *PROBABLY_EMPTY)])
    assert pool_counts(table, min_link_probability).cells.fillna(-1).tolist() == expected


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([SINGLE] * 8 + [SEVERAL] * 3, [1] * 8 + [2] * 3),
        ([SINGLE] * 8 + [SEVERAL], [1] * 8 + [2]),
        ([SINGLE] * 4 + [EMPTY] + [SINGLE] * 4, [1] * 9),
        ([SINGLE] * 4 + [EMPTY] * 4, [1] * 4 + [0] * 4),
        ([EMPTY] * 3 + [ABSTAINED] * 5, [0] * 3 + [-1] * 5),
        ([ABSTAINED] * 2, [-1] * 2),
        ([], []),
    ],
    ids=["division", "last frame", "hidden cell", "lysis", "culture", "no counts", "no rows"],
)
def test_pool_counts_follows_changes_and_keeps_abstentions(frames, expected):
    table = build_table([(1, frame, 1.0, False, *probabilities) for frame, probabilities in enumerate(frames)])
    assert pool_counts(table, 0.9).cells.fillna(-1).tolist() == expected


def test_run_pools_counts_by_sure_link_setting_and_estimates_loading(tmp_path):
    chamber = Chamber(width=360, height=280, frames=3, motion=0.1)
    dropscope.simulate_droplets(
        tmp_path / "movie.tif", DropletSimulation(chamber=chamber, cells=Cells(mean=0.8), stain=None)
    )

    def count_distinct_confidences(sure_link):
        settings = dropscope.RunSettings(stain="none", assay={"sure_link": sure_link})
        droplets = dropscope.run(tmp_path / "movie.tif", tmp_path / str(sure_link), settings).droplets
        return droplets.groupby("track").confidence.nunique()

    assert (count_distinct_confidences(sure_link=0) == 1).mean() > 0.95
    assert (count_distinct_confidences(sure_link=1) > 1).mean() > 0.5
    run = dropscope.open_run(tmp_path / "0")
    loading = dropscope.estimate_loading(run.droplets)
    assert run.table("summary").share_with_cells.item() == pytest.approx(loading.occupied_fraction, abs=1e-3)
    (headline,) = list_result_headlines(run)
    assert headline.value == format_percent(loading.occupied_fraction)
    assert f"{format_percent(loading.low)} to {format_percent(loading.high)}" in headline.detail
    assert loading.low < 1 - np.exp(-0.8) < loading.high


def test_run_warns_when_no_droplet_has_a_count(command, tmp_path):
    culture = Cells(mean=0, debris=150)
    simulation = DropletSimulation(
        chamber=Chamber(width=300, height=240, frames=1), beadline=None, cells=culture, stain=None
    )
    dropscope.simulate_droplets(tmp_path / "movie.tif", simulation)
    printed = command("run", tmp_path / "movie.tif", "-o", tmp_path / "run")
    assert "Warning [few_counts]: No droplet has a cell count" in printed
    assert "with cells" not in printed
    assert dropscope.open_run(tmp_path / "run").table("summary").share_with_cells.isna().all()
