"""Secretion and intensity results under a microscope's artefacts, on tables with exactly known ground truth."""

import numpy as np
import pandas as pd
import pytest

from dropscope import DropscopeError
from dropscope.droplets.assays.analysis import analyse_assays
from dropscope.droplets.assays.secretion.curve import StandardCurve
from dropscope.droplets.assays.settings import AssaySettings
from dropscope.droplets.readout.settings import ReadoutSettings

TRACK_COUNT, FRAME_COUNT, INTERVAL_S = 900, 6, 1000
TRACK, FRAME = np.divmod(np.arange(TRACK_COUNT * FRAME_COUNT), FRAME_COUNT)
X, Y = TRACK % 30 * 45.0, TRACK // 30 * 45.0
MOLECULES_PER_NM = 24088  # In 40 pL.
CURVES = [StandardCurve(channel=name, blank=1, span=3, half_nm=10, highest_nm=100, blank_sd=0.005) for name in "AB"]
SECRETES_A, SECRETES_B = TRACK % 6 == 0, TRACK % 15 == 0


def compute_signal(nm):
    return 3 * nm / (nm + 10)


def make_table(a_signal=0.0, b_signal=0.0, spillover=0.0, relative_volume=1.0):
    """Every third droplet has a cell. The probe of channel A spills into channel B."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"track": TRACK, "frame": FRAME, "x": X, "y": Y, "link_probability": 1.0, "cell1_x": np.nan})
    radius = np.cbrt(30_000 / np.pi * relative_volume)
    table = table.assign(radius=radius, time_s=FRAME * INTERVAL_S, cells=(TRACK % 3 == 0).astype(int))
    backgrounds = {"A": 800, "B": 500 + 800 * spillover}
    excesses = {"A": 800 * a_signal, "B": 500 * b_signal + 800 * spillover * a_signal}
    for name, background in backgrounds.items():
        table[f"{name}_relocation"] = excesses[name] / background + rng.normal(1, 0.005, len(table))
        set_intensity(table, name, background)
    return table


def set_intensity(table, name, level):
    table[f"{name}_mean_raw"] = table[f"{name}_median_raw"] = level + 100.0
    table[f"{name}_sd_raw"], table[f"{name}_offset"] = 10.0, 100.0


def analyse(table, beadline=("A", "B"), channels=("A", "B"), **settings):
    return analyse_assays(table, channels, ReadoutSettings(beadline=beadline), AssaySettings(**settings), 1.0)


def get_size(result, artefact, channel=""):
    return result.tables["artefacts"].set_index(["artefact", "channel"])["size"][artefact, channel]


@pytest.mark.parametrize("origin", ["settings", "standards", "movie", "movie, against the standards"])
def test_spillover_is_unmixed_before_calls_and_rates(origin, tmp_path):
    table = make_table(compute_signal(2 * FRAME * SECRETES_A), compute_signal(FRAME * SECRETES_B), spillover=0.08)
    (tmp_path / "matrix.csv").write_text("source,A,B\nA,1,0.08\nB,,1\n")
    fractions = {"standards": {"B": 0.08}, "movie, against the standards": {"B": 0.02}}.get(origin, {})
    curves = [  # The standards hold both probes, so B's response is diluted by A's background.
        CURVES[0].with_changes(spillover=fractions),
        CURVES[1].with_changes(span=3 * 500 / 564),
    ]
    result = analyse(table, curves=curves, spillover=tmp_path / "matrix.csv" if origin == "settings" else {})
    row = result.tables["spillover"].iloc[0]
    assert (row.fraction, row.origin) == (pytest.approx(0.08, abs=0.002), origin.split(",")[0])
    assert result.tracks.B_secretor.tolist() == SECRETES_B[FRAME == 0].tolist()
    assert result.tracks.B_rate_per_s.median() == pytest.approx(24.088, rel=0.02)
    assert result.tracks.B_mean.median() == pytest.approx(500, rel=0.01)
    assert ("spillover_disagrees" in [warning.code for warning in result.warnings]) == ("against" in origin)


def test_cosecretion_by_every_cell_is_not_taken_for_spillover():
    proportion = np.random.default_rng(1).lognormal(-1.5, 0.7, TRACK_COUNT)[TRACK]
    result = analyse(make_table(compute_signal(FRAME * SECRETES_A), compute_signal(proportion * FRAME * SECRETES_A)))
    assert result.tables["spillover"].fraction.isna().all()
    assert result.tracks.B_secretor[::6].all()
    assert result.warnings[0].code == "spillover_unknown"


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ({"A": {"C": 0.1}}, "names the channel 'C'"),
        ({"A": {"B": 5}, "B": {"A": 2}}, "percent"),
        ("none.csv", "none.csv"),
    ],
)
def test_invalid_spillover_is_rejected(matrix, message):
    with pytest.raises(DropscopeError, match=message):
        analyse(make_table(), spillover=matrix)


@pytest.mark.parametrize(("carry_over_nm", "evaporation"), [(4, 0), (0, 0.25), (4, 0.25)])
def test_rate_is_independent_of_carry_over_and_evaporation(carry_over_nm, evaporation):
    volume = 1 - evaporation * FRAME / (FRAME_COUNT - 1)
    table = make_table(compute_signal((carry_over_nm + FRAME * SECRETES_A) / volume), relative_volume=volume)
    result = analyse(table, curves=CURVES)
    assert result.tracks.A_secretor.tolist() == SECRETES_A[FRAME == 0].tolist()
    assert result.tracks.A_rate_per_s.median() == pytest.approx(24.088, rel=0.01)
    assert result.droplets.A_background_nm[FRAME == 0].median() == pytest.approx(carry_over_nm, abs=0.02)
    assert get_size(result, "evaporation") == pytest.approx(100 * evaporation, abs=0.1)
    assert result.warnings[-1].code == "artefacts"


def test_secretor_must_rise_unless_saturated():
    signal = np.select(
        [TRACK == 3, TRACK == 9, TRACK == 15], [0.5, compute_signal(500), 2.3], compute_signal(FRAME * SECRETES_A)
    )
    result = analyse(make_table(signal), curves=CURVES)
    tracks = result.tracks.loc[[0, 3, 9, 15, 21]]
    assert tracks.A_secretor.tolist() == [True, False, True, pd.NA, False]
    assert tracks.A_call_reason.tolist() == ["rise", "constant", "saturated", "rise_not_seen", "no_signal"]
    assert not result.droplets.A_positive[TRACK == 3].any()


def test_mean_rate_and_rate_while_secreting():
    nm = np.select([TRACK == 0, TRACK == 3], [5.0 * (FRAME > 0), 2 * (FRAME - 1.5).clip(0)])
    tracks = analyse(make_table(compute_signal(nm)), curves=CURVES).tracks.loc[[0, 3]]
    assert (tracks.A_rate_per_s / 24.088).tolist() == pytest.approx([1, 1.4], rel=0.03)
    assert (tracks.A_rate_active_per_s / 24.088).tolist() == pytest.approx([5, 2], rel=0.03)


def test_protocol_call_and_rate_follow_column_ratio():
    nm = np.select([TRACK == 0, TRACK == 1, TRACK == 3, TRACK == 6], [FRAME, FRAME, 5 - FRAME, 60 * FRAME])
    table = make_table(compute_signal(nm)).assign(A_column_ratio=lambda table: 1 + (table.A_relocation - 1) / 2)
    curve = CURVES[0].with_changes(column_ratio_curve=CURVES[0].with_changes(span=1.5))
    tracks = analyse(table, curves=[curve]).tracks.loc[[0, 1, 3, 6]]
    assert tracks.A_secretor_protocol.tolist() == [True, False, False, True]
    expected = np.array([1, np.nan, np.nan, curve.limit_nm / 2]) * MOLECULES_PER_NM / INTERVAL_S
    assert tracks.A_rate_protocol_per_s.tolist() == pytest.approx(expected, rel=0.03, nan_ok=True)


@pytest.mark.parametrize("reference", ["tiles", "centre", "probe", "image"])
def test_illumination_is_corrected_and_biological_gradient_is_kept(reference):
    u, v = X / 1350, Y / 1350
    light = {
        "tiles": 1 - 0.7 * ((3 * u % 1 - 0.5) ** 2 + (3 * v % 1 - 0.5) ** 2),
        "centre": 1 - 0.7 * ((u - 0.5) ** 2 + (v - 0.5) ** 2),
    }.get(reference, np.exp(0.3 * v - 0.4 * (u - 0.2) ** 2))
    gradient = 1 + 0.75 * X / X.max()
    table = make_table()
    set_intensity(table, "B", 500 * light * gradient * np.random.default_rng(1).lognormal(0, 0.03, TRACK_COUNT)[TRACK])
    if reference == "probe":
        set_intensity(table, "A", 800 * light)
    if reference == "image":
        table["B_flat_field"] = light
    result = analyse(table, ["A"]) if reference == "probe" else analyse(table, (), ["B"])
    assert np.log(result.droplets.B_mean / gradient).std() < 0.04
    assert get_size(result, "intensity gradient", "B") == pytest.approx(1.75, rel=0.1)
    assert result.tracks.B_mean_raw.tolist() == pytest.approx(table.B_mean_raw[FRAME == 0].tolist())
