"""Affinity: the calibration, and dissociation constants from drawn relocations and from a simulated movie."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

import dropscope
from dropscope.api.demo import AFFINITY_EXPERIMENT, calibrate_simulated_references
from dropscope.droplets.assays.affinity.assay import AffinityAssay
from dropscope.droplets.assays.affinity.curve import AffinityCurve
from dropscope.droplets.assays.affinity.fitting import fit_affinity_curve
from dropscope.droplets.assays.analysis import analyse_assays
from dropscope.droplets.assays.settings import AssaySettings
from dropscope.droplets.readout.settings import ReadoutSettings

CURVE = AffinityCurve(
    antibody_channel="Ab", antigen_channel="Ag", span=0.6, antigen_nm=20, lowest_kd_nm=2, highest_kd_nm=200
)
READOUT = ReadoutSettings(beadline=("Ab",), antigen=("Ag",))


def make_references(kd_nm=(2, 10, 50, 200), antibody=(0, 0.5, 1, 2), spillover=0.0, blank=1.0):
    rng = np.random.default_rng(0)
    constants = np.repeat(kd_nm, 200)
    excess = rng.choice(antibody, len(constants))
    antigen = blank + excess * (spillover + 0.6 * 20 / (20 + constants))
    noise = rng.normal(0, 0.005, (2, len(constants)))
    return pd.DataFrame({"kd_nm": constants, "antibody": 1 + excess + noise[0], "antigen": antigen + noise[1]})


def make_droplets(kd_nm):
    """One secreting cell for each Kd, and then 200 empty droplets, in 6 frames. The antigen has a blank of 1.1."""
    constants = np.r_[kd_nm, np.ones(200)]
    track, frame = np.indices((len(constants), 6)).reshape(2, -1)
    cells = (track < len(kd_nm)).astype(int)
    excess = 0.3 * frame * cells
    noise = np.random.default_rng(0).normal(0, 0.01, (2, len(track)))
    columns = {"track": track, "frame": frame, "time_s": 600.0 * frame, "cells": cells, "cell1_x": 0.0}
    columns |= {"Ab_relocation": 1 + excess + noise[0]}
    columns |= {"Ag_relocation": 1.1 + excess * 0.6 * 20 / (20 + constants[track]) + noise[1]}
    return pd.DataFrame(columns).assign(link_probability=1.0, x=0.0, y=0.0, radius=20.0)


def analyse(droplets, curves=(CURVE,), readout=READOUT):
    return analyse_assays(droplets, ["Ab", "Ag"], readout, AssaySettings(curves=curves))


@pytest.mark.parametrize(
    "changes", [{}, {"antibody": [1.5]}, {"spillover": 0.05}, {"blank": 1.2}, {"kd_nm": [2, 20, 200]}]
)
def test_calibration_recovers_mass_action_parameters(changes):
    curve = fit_affinity_curve("Ab", "Ag", make_references(**changes)).curve
    assert (curve.span, curve.antigen_nm) == pytest.approx((0.6, 20), rel=0.04)
    assert curve.min_slope == pytest.approx(changes.get("spillover", 0), abs=0.005)


@pytest.mark.parametrize(
    ("references", "message"),
    [
        (make_references((2, 200)), "3 or more"),
        (make_references(antibody=[0]), "too few droplets with antibody"),
        (make_references().assign(kd_nm=lambda table: table.kd_nm.to_numpy()[::-1]), "does not fall"),
        (make_references((2, 200, 10, 50)).assign(kd_nm=np.repeat([2, 10, 50, 200], 200)), "mass action"),
    ],
)
def test_calibration_refuses_unusable_references(references, message):
    with pytest.raises(dropscope.DropscopeError, match=message):
        fit_affinity_curve("Ab", "Ag", references)


def test_constants_are_accurate_and_their_intervals_hold():
    kd_nm = np.geomspace(5, 150, 100)
    tracks = analyse(make_droplets(kd_nm)).tracks
    secretors = tracks[:100]
    assert np.allclose(secretors.kd_nm, kd_nm, rtol=0.25)
    assert ((secretors.kd_nm_low < kd_nm) & ~(secretors.kd_nm_high < kd_nm)).mean() > 0.93
    assert (secretors.kd_nm_high / secretors.kd_nm_low).median() < 1.5
    assert tracks.kd_nm[100:].isna().all()


def test_constants_beyond_references_are_bounds_and_count_in_median():
    analysis = analyse(make_droplets([0.01, 30, 60, 5000, 1e9]))
    tracks = analysis.tracks[:5]
    assert tracks.kd_nm.notna().tolist() == [False, True, True, False, False]
    assert tracks.kd_bound.dropna().tolist() == ["below", "above", "above"]
    assert tracks.loc[[0, 4], ["kd_nm_low", "kd_nm_high"]].fillna(-1).to_numpy().tolist() == [[-1, 2], [200, -1]]
    assert analysis.tables["affinity"].median_kd_nm[0] == pytest.approx(60, rel=0.1)
    assert "affinity_mostly_bounds" in [warning.code for warning in analysis.warnings]


@pytest.mark.parametrize("query", ["frame < 0", "cells == 0"])
def test_run_without_secretors_has_no_constants(query):
    assert analyse(make_droplets([1]).query(query)).tracks.kd_nm.isna().all()


def test_without_curve_slopes_rank_secretors():
    analysis = analyse(make_droplets([1, 20, 400]), curves=())
    assert analysis.tracks.antigen_slope[:3].tolist() == pytest.approx([0.571, 0.3, 0.029], abs=0.015)
    assert "kd_nm" not in analysis.tracks
    assert "affinity_without_curve" in [warning.code for warning in analysis.warnings]


@pytest.mark.parametrize(
    "readout", [{"antigen": ["Ag"]}, {"beadline": ["Ab"]}, {"beadline": ["Ag"], "antigen": ["Ab"]}]
)
def test_channels_that_do_not_match_curve_are_refused(readout):
    with pytest.raises(dropscope.DropscopeError, match="antigen"):
        analyse(make_droplets([1]), readout=ReadoutSettings(**readout))


def test_curve_file_is_told_from_standard_curve_and_stored_in_settings(tmp_path):
    (tmp_path / "affinity.json").write_text(CURVE.model_dump_json())
    standard = dropscope.StandardCurve(channel="Ab", blank=1, span=3, half_nm=10, highest_nm=100)
    settings = dropscope.RunSettings(assay={"curves": [tmp_path / "affinity.json", standard]})
    assert (settings.assay.affinity_curve, settings.assay.curves) == (CURVE, (standard,))
    settings.save(tmp_path / "settings.toml")
    assert dropscope.RunSettings.load(tmp_path / "settings.toml") == settings


def test_simulated_secretors_get_their_constants(command, tmp_path):
    simulation = AFFINITY_EXPERIMENT.with_changes(chamber={"width": 520, "height": 400, "frames": 4})
    curve = calibrate_simulated_references(tmp_path, simulation)
    movie = tmp_path / "movie.ome.tif"
    truth = dropscope.simulate_droplets(movie, simulation).query("frame == 0")
    output = command("run", movie, "-o", tmp_path / "run", "--beadline", "Cy5", "--antigen", "FITC", "--curve", curve)
    run = dropscope.open_run(tmp_path / "run")
    tracks = run.tracks.query("first_frame == 0").dropna(subset="kd_nm")
    true_kd_nm = truth.kd_nm.to_numpy()[KDTree(truth[["x", "y"]]).query(tracks[["x", "y"]])[1]]
    assert len(tracks) > 8
    assert (tracks.kd_nm / true_kd_nm).between(0.5, 2).mean() > 0.8
    assert "Kd: a value for" in output
    assert AffinityAssay().collect_metrics(run)[0].interval.value == pytest.approx(run.table("summary").median_kd_nm[0])
    assert "Dissociation constants" in (run.directory / "report.html").read_text(encoding="utf-8")
