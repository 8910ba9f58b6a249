import numpy as np
import pytest

from dropscope.sorting.sorter import Sorter, SortSettings
from tests.sorting.samples import EMPTY, draw_cells


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ([], "empty"),
        ([(90, 40, 10, 10)], "single cell"),
        ([(90, 40, 10, 10), (30, 60, 10, 10)], "several objects"),
        ([(90, 40, 10, 10), (71, 40, 10, 10)], "not round"),
        ([(90, 40, 3, 3)], "too small"),
        ([(70, 50, 30, 30)], "too large"),
        ([(90, 5, 10, 10)], "at the edge of the region"),
    ],
)
@pytest.mark.parametrize("illumination", [1, 0.7])
def test_sorter_dispenses_only_single_round_cell_of_valid_size(cells, reason, illumination):
    decision = Sorter(background=EMPTY).decide(illumination * draw_cells(*cells))
    assert (decision.reason, decision.dispense) == (reason, reason == "single cell")


def test_sorter_uses_region_and_reports_frame_coordinates():
    sorter = Sorter(settings=SortSettings(region=(70, 35, 60, 50)), background=EMPTY)
    decision = sorter.decide(draw_cells((100, 60, 9, 9), (30, 60, 9, 9)))
    assert (decision.x, decision.y) == pytest.approx((100, 60), abs=0.2)
    assert (decision.plate, decision.well, decision.crops[0, 27, 27]) == (1, "A01", 600)


def test_sorter_dispenses_stuck_cell_once():
    sorter = Sorter(background=EMPTY)
    assert sum(sorter.decide(draw_cells((90, 40, 10, 10))).dispense for _ in range(600)) == 1


@pytest.mark.parametrize("frame", [None, EMPTY[:50], EMPTY * np.nan, EMPTY * 0, np.dstack([EMPTY] * 3)])
def test_sorter_discards_on_error_and_recovers(frame):
    sorter = Sorter(background=EMPTY)
    decision = sorter.decide(frame)
    assert not decision.dispense
    assert decision.reason.startswith("error")
    assert sorter.decide(draw_cells((90, 40, 10, 10))).well == "A01"
