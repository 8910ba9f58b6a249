"""A fixed relocation threshold in place of the false discovery rate."""

import numpy as np
import pandas as pd
import pytest

import dropscope
from dropscope.droplets.assays.analysis import analyse_assays
from dropscope.droplets.assays.settings import AssaySettings
from dropscope.droplets.readout.settings import ReadoutSettings

FINAL_RELOCATIONS = [1.2, 1.45, 1.55, 2.5]


def analyse(threshold):
    """Analyse four secretors, 96 silent cells and 200 empty droplets, alike in the channels A and B."""
    final = np.r_[FINAL_RELOCATIONS, np.ones(296)]
    track, frame = np.indices((300, 6)).reshape(2, -1)
    noise = np.random.default_rng(0).normal(0, 0.01, (2, len(track)))
    a, b = 1 + (final[track] - 1) * frame / 5 + noise
    columns = {"track": track, "frame": frame, "time_s": 600.0 * frame, "cells": (track < 100).astype(int)}
    droplets = pd.DataFrame(columns).assign(A_relocation=a, B_relocation=b, cell1_x=0.0, link_probability=1.0)
    droplets[["A_line_background", "B_line_background"]] = 500.0
    settings = AssaySettings(relocation_threshold=threshold, spillover={"A": {"B": 0}, "B": {"A": 0}})
    return analyse_assays(droplets, ["A", "B"], ReadoutSettings(beadline=("A", "B")), settings)


def test_threshold_decides_droplets_and_tracks():
    analysis = analyse(1.5)
    assert analysis.droplets.A_positive.tolist() == (analysis.droplets.A_relocation >= 1.5).tolist()
    assert analysis.tracks.A_secretor.tolist() == [False, False, True, True] + [False] * 296
    assert analysis.tracks.A_onset_frame[3] == 2
    assert analysis.tables["secretion"].threshold.eq(1.5).all()


def test_channel_without_threshold_keeps_false_discovery_rate():
    tracks = analyse({"A": 2}).tracks
    assert (tracks.A_secretor.sum(), tracks.B_secretor.sum()) == (1, 4)


def test_threshold_within_noise_is_reported():
    assert "threshold_near_blank" in [warning.code for warning in analyse(1.01).warnings]
    assert "threshold_near_blank" not in [warning.code for warning in analyse(1.1).warnings]


@pytest.mark.parametrize("threshold", [0.5, {"C": 1.5}])
def test_invalid_threshold_is_refused(threshold):
    with pytest.raises(dropscope.DropscopeError, match="relocation_threshold"):
        analyse(threshold)


def test_command_sets_threshold_and_fdr_removes_it(command, movie, run_directory):
    command("run", movie, "-o", run_directory, "--beadline", "TRITC", "--threshold", "TRITC=1.7")
    assert dropscope.open_run(run_directory).table("secretion").threshold.eq(1.7).all()
    assert "a relocation of at least 1.7" in (run_directory / "report.html").read_text(encoding="utf-8")
    command("run", movie, "-o", run_directory, "--fdr", 0.05)
    assert dropscope.open_run(run_directory).manifest.settings.assay.relocation_threshold is None
