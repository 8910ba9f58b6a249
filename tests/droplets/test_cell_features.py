import numpy as np
import pandas as pd
import pytest

import dropscope
from dropscope.droplets.cell_features import compute_cell_features
from dropscope.droplets.summary import describe_run
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import simulate_droplets
from dropscope.simulate.droplets.settings import DropletSimulation


def test_cell_features_ignore_illumination_and_position(reference):
    measured = reference.table("measured")
    changed = measured.copy()
    changed[["x", "cell1_x"]] += 50
    intensities = measured.filter(regex="^(Brightfield|DAPI)_(mean|median|max|sd)_raw$").astype(float)
    changed[intensities.columns] = intensities.mul(1 + measured.y / 1000, axis=0)
    expected, features = (compute_cell_features(table, "Brightfield", ["DAPI"]) for table in (measured, changed))
    assert expected.notna().all(axis=1).equals(measured.cells > 0)
    pd.testing.assert_frame_equal(features, expected, atol=1e-2)


def test_run_follows_occupied_droplets_without_beadlines(tmp_path):
    chamber = Chamber(width=700, height=600, frames=3, radius=14, motion=4, mixing=1, still_share=0, seed=1)
    simulate_droplets(tmp_path / "movie.ome.tif", DropletSimulation(chamber=chamber, beadline=None))
    run = dropscope.run(tmp_path / "movie.ome.tif", tmp_path / "run")
    summary = run.table("summary").iloc[0]
    later = run.droplets.query("frame > 0 and not at_border and not giant and cells_consensus > 0")
    assert summary.linked_fraction_occupied == pytest.approx(np.isfinite(later.link_probability).mean(), abs=1e-3)
    assert summary.linked_fraction_occupied > summary.linked_fraction_empty + 0.3
    assert any(
        f"{summary.linked_fraction_occupied:.0%} of the droplets with cells" in line for line in describe_run(run)
    )
