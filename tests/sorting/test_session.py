import io
import threading
import time

import numpy as np
import pandas as pd
import pytest
import tifffile

from dropscope.simulate.dispenser import REGION
from dropscope.sorting.plates import assign_well
from dropscope.sorting.session import sort, sort_live
from dropscope.sorting.sorter import SortSettings
from tests.sorting.samples import EMPTY, SETTINGS, draw_cells, render_nozzle


@pytest.fixture(scope="module")
def recording():
    return render_nozzle(seed=1, frames=400)


def test_sort_fills_wells_in_order_until_plates_are_full(recording):
    frames, _ = recording
    log = sort(frames, settings=SortSettings(region=REGION, wells=6, plates=2))
    wells = log[log.dispense]
    assert wells.well.tolist() == ["A01", "A02", "A03", "B01", "B02", "B03"] * 2
    assert wells.plate.tolist() == [1] * 6 + [2] * 6
    assert (log.reason[wells.index[-1] + 1 :] == "plates full").all()
    assert assign_well(2 * 384 - 1, 384) == (2, "P24")


def test_sort_live_logs_each_new_image(tmp_path):
    directory = tmp_path / "frames"
    log = tmp_path / "log.csv"
    directory.mkdir()
    tifffile.imwrite(tmp_path / "empty.tif", EMPTY)
    tifffile.imwrite(directory / "stale.tif", draw_cells((50, 50, 10, 10)))
    content = io.BytesIO()
    tifffile.imwrite(content, draw_cells((90, 40, 10, 10)))

    def write_damaged_frame():
        while not log.exists():
            time.sleep(0.01)
        (directory / "1.tif").write_bytes(b"damaged")

    def on_decision(file, row):
        assert len(log.read_text().splitlines()) == row["frame"] + 2
        if file.name == "2.tif":
            raise KeyboardInterrupt
        (directory / "2.tif").write_bytes(content.getvalue())

    threading.Thread(target=write_damaged_frame, daemon=True).start()
    result = sort_live(directory, log, background=tmp_path / "empty.tif", idle_s=60, on_decision=on_decision)
    assert result.dispense.tolist() == pd.read_csv(log).dispense.tolist() == [False, True]
    assert "1.tif" in result.reason[0]


def test_simulate_command_writes_sortable_movie(command, tmp_path):
    command("simulate", "dispenser", "--frames", 60, "--examples", tmp_path / "cells", "-o", tmp_path / "nozzle.tif")
    truth = pd.read_csv(tmp_path / "nozzle.truth.csv")
    log = sort(tmp_path / "nozzle.tif", settings=SETTINGS)
    assert log.dispense.any()
    np.testing.assert_allclose(log[log.dispense][["x", "y"]], truth[log.dispense][["x", "y"]], atol=2)
