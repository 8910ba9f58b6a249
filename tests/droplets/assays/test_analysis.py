"""`analyse_assays` on tables with exactly known ground truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from dropscope import DropscopeError, Movie
from dropscope.droplets.assays.analysis import analyse_assays, check_assays
from dropscope.droplets.assays.secretion.curve import StandardCurve
from dropscope.droplets.assays.settings import AssaySettings
from dropscope.droplets.readout.settings import ReadoutSettings

CURVE = StandardCurve(channel="A", blank=1, span=3, half_nm=10, hook_nm=500, highest_nm=1000, blank_sd=0.005)
RADIUS_40_PL = (40_000 * 3 / 4 / np.pi) ** (1 / 3)
FRAMES = 6


def make_table(tracks=900, frames=FRAMES, seed=0):
    """Make static droplets on a grid at 1 µm per pixel. Every third has a cell, and none secretes."""
    rng = np.random.default_rng(seed)
    track, frame = np.divmod(np.arange(tracks * frames), frames)
    table = pd.DataFrame({"track": track, "frame": frame, "x": track % 30 * 45.0, "y": track // 30 * 45.0})
    table = table.assign(radius=RADIUS_40_PL, time_s=frame * 1000.0, link_probability=np.where(frame, 1, np.nan))
    table = table.assign(cells=(track % 3 == 0).astype(int), cell1_x=np.nan)
    for name in "AB":
        table = table.assign(**{f"{name}_relocation": rng.normal(1, 0.01, len(table)), f"{name}_saturated": False})
        set_dye(table, name, 500)
    return table


def set_dye(table, name, level):
    table[f"{name}_mean_raw"] = table[f"{name}_median_raw"] = level + 100.0
    table[f"{name}_sd_raw"], table[f"{name}_offset"] = 10.0, 100.0


def add_secretion(table, tracks, nm_per_frame, name="A", onset=0):
    rows = table.track.isin(np.atleast_1d(tracks))
    nm = nm_per_frame * (table.frame[rows] - onset).clip(0)
    table.loc[rows, f"{name}_relocation"] += 3 * nm / (nm + 10) / (1 + nm / 500)


def swap_tracks(table, tracks, others, frame, probability):
    later = table.frame >= frame
    table.loc[later, "track"] = table.track[later].replace(
        dict(zip([*tracks, *others], [*others, *tracks], strict=True))
    )
    table.loc[(table.frame == frame) & table.track.isin([*tracks, *others]), "link_probability"] = probability


def analyse(table, beadline=("A",), barcode=(), **settings):
    readout = ReadoutSettings(beadline=beadline, barcode=barcode)
    return analyse_assays(table, ["A", "B"], readout, AssaySettings(**settings), pixel_size_um=1.0)


def test_rate_uses_volume_and_irregular_frame_times():
    table = make_table().assign(A_relocation=1.0)
    table["time_s"] = table.frame**2 * 500.0
    nm = table.time_s[table.track == 0] / 1000
    table.loc[table.track == 0, "A_relocation"] = 1 + 3 * nm / (nm + 10) / (1 + nm / 500)
    result = analyse(table.sample(frac=1, random_state=0), curves=[CURVE])
    assert result.tracks.A_rate_per_s[0] == pytest.approx(24.088, rel=1e-3)
    rows = result.droplets.sort_index()[:FRAMES]
    assert rows.A_concentration_nm[1:].tolist() == pytest.approx(nm[1:].tolist(), rel=1e-3)
    assert rows.A_rate_per_s[2:].tolist() == pytest.approx([24.088] * 4, rel=1e-3)


@pytest.mark.parametrize("height", [20, 40, 100])
def test_volume_matches_integral_of_flattened_droplet(height):
    half = min(height / 2, RADIUS_40_PL)
    slices = integrate.quad(lambda z: np.pi * (RADIUS_40_PL - half + np.sqrt(half**2 - z**2)) ** 2, -half, half)[0]
    assert analyse(make_table(9), chamber_height_um=height).tracks.volume_pl[0] == pytest.approx(slices / 1000)


def test_concentration_outside_curve_is_valid_bound():
    table = make_table()
    rates = {3: 20, 6: 300, 9: 2, 12: 0}
    for track, rate in rates.items():
        add_secretion(table, track, rate)
    table.loc[(table.track == 9) & (table.frame == 5), "A_saturated"] = True
    result = analyse(table, curves=[CURVE])
    rows = result.droplets[result.droplets.track.isin(rates)]
    assert rows.groupby("track").A_bound.apply(lambda bounds: bounds.astype(object).fillna("").tolist()).tolist() == [
        ["below", "", "above", "above", "above", "above"],
        ["below", *["hook"] * 5],
        ["below", "", "", "", "", "saturated"],
        ["below"] * 6,
    ]
    truth = rows.track.map(rates) * rows.frame
    assert rows.A_concentration_nm.isna().equals(rows.A_bound.notna())
    assert not ((rows.A_at_least_nm > 1.1 * truth) | (rows.A_at_most_nm < truth)).any()
    tracks = result.tracks.loc[[3, 6, 12]]
    assert tracks.A_rate_per_s.tolist() == pytest.approx([20 * 24.088, np.nan, np.nan], rel=0.05, nan_ok=True)
    assert 0 < tracks.A_rate_lower_per_s[6] < 300 * 24.088
    assert 0 < tracks.A_rate_upper_per_s[12] < 1


def test_single_reading_with_two_solutions_is_ambiguous():
    table = make_table(frames=1)
    table.loc[[0, 3], "A_relocation"] = 2.5, 1.3
    rows = analyse(table, curves=[CURVE]).droplets
    assert rows.A_bound[0] == "ambiguous"
    assert rows.A_concentration_nm[3] == pytest.approx(1.1, abs=0.05)


def test_calls_control_false_discovery_rate_under_blank_drift():
    true_count, false_count = 0, 0
    for seed in range(5):
        table = make_table(seed=seed)
        table["A_relocation"] += 0.1 * table.frame
        add_secretion(table, np.arange(0, 900, 9), 0.06)
        tracks = analyse(table, false_discovery_rate=0.05).tracks
        called = tracks.track[tracks.A_secretor]
        true_count, false_count = true_count + (called % 9 == 0).sum(), false_count + (called % 9 != 0).sum()
    assert true_count >= 0.95 * 500
    assert false_count <= 0.05 * (true_count + false_count)


def test_bright_negative_controls_suppress_calls():
    table = make_table()
    add_secretion(table, np.arange(0, 900, 10), 1)
    result = analyse(table)
    assert not result.tracks.A_secretor.any()
    assert result.tracks.A_secretor[::10].isna().all()
    assert "empty droplets are bright" in result.warnings[0].text
    assert "--fdr" in result.warnings[0].text


def test_unstained_cells_and_constant_aggregates_are_excluded_from_controls():
    table, stained, unstained = make_table(), np.arange(0, 900, 6), np.arange(1, 900, 30)
    add_secretion(table, stained, 1)
    aggregates = table.assign(A_relocation=table.A_relocation + table.track.isin(unstained))
    add_secretion(table, unstained, 1)
    result = analyse(table)
    assert result.tracks.track[result.tracks.A_secretor].tolist() == stained.tolist()
    assert result.tracks.A_secretor[unstained].isna().all()
    assert "cells that the stain misses" in result.warnings[0].text
    result = analyse(aggregates)
    assert result.tracks.track[result.tracks.A_secretor].tolist() == stained.tolist()
    assert (result.tracks.A_call_reason[unstained] == "constant").all()


def test_negative_call_needs_last_frame_and_count_needs_full_view():
    table = make_table()
    table["at_border"] = table.track == 1
    table.loc[(table.track == 9) & (table.frame == 5), "A_relocation"] = np.nan
    table = table.query("not (track in (2, 3) and frame > 2) and not (track == 6 and frame < 3)")
    tracks = analyse(table).tracks.loc[[0, 1, 2, 3, 6, 9]]
    assert tracks.A_secretor.tolist() == [False, pd.NA, False, pd.NA, False, pd.NA]
    assert tracks.cells.tolist() == [1, pd.NA, 0, 1, 1, 1]


def test_transient_signal_and_unmasked_cell_are_not_called():
    table = make_table()
    add_secretion(table, np.arange(0, 900, 9), 1)
    table.loc[(table.track == 3) & table.frame.isin([2, 3]), "A_relocation"] = 1.2
    table.loc[table.track == 6, ["cells", "A_relocation"]] = [[2, 1]] * 5 + [[1, 1.2]]
    assert analyse(table).tracks.A_secretor[[3, 6, 9]].tolist() == [pd.NA, pd.NA, True]


@pytest.mark.parametrize(
    ("column", "value", "message"), [("A_relocation", np.nan, "no beadline"), ("cells", 0, "no cells")]
)
def test_missing_beadline_or_stain_gives_missing_call(column, value, message):
    table = make_table()
    add_secretion(table, np.arange(0, 900, 9), 1)
    result = analyse(table.assign(**{column: value}))
    assert result.tracks.A_secretor[::9].isna().all()
    assert message in result.warnings[0].text


def test_rate_error_covers_true_rate():
    table = make_table()
    add_secretion(table, np.arange(0, 900, 3), 0.05)
    tracks = analyse(table, curves=[CURVE]).tracks.dropna(subset="A_rate_per_s")
    standard_errors = (tracks.A_rate_per_s - 0.05 * 24.088).abs() / tracks.A_rate_error_per_s
    assert (standard_errors < 2).mean() > 0.9
    assert (standard_errors < 0.3).mean() < 0.5


def test_no_calls_without_empty_droplets():
    result = analyse(make_table().assign(cells=1))
    assert result.tracks.A_secretor.isna().all()
    assert "empty droplets to compare" in result.warnings[0].text


@pytest.mark.parametrize("cells", ["absent", "label-free"])
def test_calls_without_stain_include_uncounted_cells(cells):
    table = make_table().drop(columns="cell1_x")
    add_secretion(table, np.arange(0, 900, 10), 1)
    table = (
        table.drop(columns="cells")
        if cells == "absent"
        else table.assign(cells=table.cells.astype("Int64").mask(table.track > 800))
    )
    tracks = analyse(table).tracks
    assert tracks.A_secretor[::10].all()
    assert tracks.A_secretor.sum() <= 92


@pytest.mark.parametrize(("other", "probability", "frame"), [(3, 0.5, 3), (3, 0.5, 1), (1, 1.0, 1), (1, 1.0, 5)])
def test_identity_swap_creates_no_secretor_or_rate(other, probability, frame):
    table = make_table()
    add_secretion(table, np.arange(0, 900, 9), 2)
    swap_tracks(table, [0], [other], frame, probability)
    result = analyse(table, curves=[CURVE])
    assert not result.tracks.A_secretor.fillna(False)[other]
    assert result.tracks.sure_until_frame[[0, other]].tolist() == [frame - 1] * 2
    assert result.droplets.query("frame == @frame and track in (0, @other)").A_rate_per_s.isna().all()


def test_secretor_after_uncertain_link_is_missing_and_reported():
    table = make_table()
    add_secretion(table, np.arange(0, 900, 9), 2)
    table.loc[(table.frame == 1) & (table.track < 450), "link_probability"] = 0.5
    result = analyse(table)
    assert result.tracks.A_secretor[:450:9].isna().all()
    assert "50 tracks secrete only after a doubtful link" in result.warnings[0].text


def test_onsets_and_secretion_order():
    table = make_table()
    add_secretion(table, [0, 3, 6], 2, "A", onset=1)
    add_secretion(table, [0], 2, "B", onset=3)
    add_secretion(table, [3], 2, "B", onset=1)
    add_secretion(table, [9], 2, "A", onset=-1)
    add_secretion(table, [9], 2, "B", onset=-1)
    result = analyse(table, beadline=["A", "B"])
    tracks = result.tracks.loc[[0, 3, 6, 9]]
    assert tracks.secretion_order.tolist() == ["A > B", "A = B", "A", "A ? B"]
    assert tracks.secretes.tolist() == ["A + B", "A + B", "A", "A + B"]
    assert tracks.A_onset_s.tolist() == pytest.approx([2000, 2000, 2000, np.nan], nan_ok=True)
    assert result.tables["cosecretion"].tracks.tolist() == [1] * 4


@pytest.mark.parametrize("time", [np.nan, 0.0])
def test_rates_require_interval_without_timestamps(time):
    table = make_table().assign(time_s=time)
    add_secretion(table, 0, 1)
    with pytest.raises(DropscopeError, match="`interval_s`"):
        analyse(table, curves=[CURVE])
    assert analyse(table, curves=[CURVE], interval_s=1000).tracks.A_rate_per_s[0] == pytest.approx(24, rel=0.1)
    assert "--interval" in analyse(table).warnings[0].text


@pytest.mark.parametrize(
    ("metadata", "beadline", "message"),
    [
        ({"pixel_size_um": 1}, "A", "`interval_s`"),
        ({"times_s": [0, 9]}, "A", "`pixel_size_um`"),
        ({"times_s": [0, 9], "pixel_size_um": 352.8}, "A", "`pixel_size_um`"),
        ({}, "B", "no beadline"),
    ],
)
def test_check_assays_rejects_unusable_settings(metadata, beadline, message):
    movie = Movie.from_array(np.zeros((2, 2, 8, 9), np.uint8), "TCYX", channels=["A", "B"], **metadata)
    with pytest.raises(DropscopeError, match=message):
        check_assays(movie, ReadoutSettings(beadline=[beadline]), AssaySettings(curves=[CURVE]))


def test_consensus_count_follows_majority_and_corrections():
    table = make_table(4).assign(cells_corrected=False)
    table["cells"] = [0, 1, 1, 1, 1, 1] + [2] * 6 + [1] * 5 + [0] + [0] * 6
    table.loc[[17, 20, 21, 22, 23], "cells_corrected"] = True  # One frame of a track, and most frames of another.
    table.loc[20:, "cells"] = 3
    tracks = analyse(table).tracks
    assert tracks.cells.tolist() == [1, 2, 1, 3]
    assert tracks.cells_changed.tolist() == [True, False, True, True]


def test_occupancy_table_matches_poisson():
    table = make_table()
    cells = np.random.default_rng(0).poisson(0.6, 900)
    occupancy = analyse(table.assign(cells=cells[table.track])).tables["occupancy"]
    assert occupancy.droplets.tolist() == np.bincount(cells.clip(max=3)).tolist()
    poisson = stats.poisson(cells.mean())
    assert occupancy.poisson_share.tolist() == pytest.approx([*poisson.pmf([0, 1, 2]), poisson.sf(2)])


def make_barcoded_table(levels, vignetting=True):
    table, rng = make_table(), np.random.default_rng(1)
    population = rng.integers(len(levels), size=900)
    shading = np.exp(-(((table.x - 400) / 1100) ** 2) - table.y / 4000) if vignetting else 1
    dyes = (np.take(levels, population) * rng.lognormal(0, 0.03, 900))[table.track]
    set_dye(table, "B", dyes * shading * 0.75**table.frame + rng.normal(0, 1, len(table)))
    return table, population


def test_flat_field_correction_recovers_populations():
    table, population = make_barcoded_table([0, 500, 1000, 2000])
    result = analyse(table, (), ["B"])
    assert result.tracks.population.tolist() == [f"B {level}" for level in population]
    brightest = result.droplets.query("frame == 0 and population == 'B 3'")
    assert stats.variation(brightest.B_mean) < 0.04 < 0.15 < stats.variation(brightest.B_mean_raw)
    assert result.tables["barcode_errors"].jumps.sum() == 0  # bleaching is no jump
    assert result.tables["populations"].tracks.tolist() == np.bincount(population).tolist()


def test_flat_field_preserves_variation_between_droplets():
    table = make_table()
    levels = np.random.default_rng(0).lognormal(6, 0.5, 900)
    set_dye(table, "B", levels[table.track])
    assert np.abs(np.log(analyse(table).droplets.B_light)).max() < 0.15


def test_barcode_error_corrects_for_swaps_within_population():
    table, _ = make_barcoded_table([500, 2000], vignetting=False)
    swap_tracks(table, range(0, 360, 2), range(1, 360, 2), frame=2, probability=0.6)
    result = analyse(table, (), ["B"])
    errors, bins = result.tables["barcode_errors"], result.tables["barcode_calibration"]
    assert errors.seen_error.tolist() == pytest.approx([0, 0.2, 0, 0, 0], abs=0.04)
    assert errors.error.tolist() == pytest.approx([0, 0.4, 0, 0, 0], abs=0.07)
    assert errors.correct_tracks.tolist() == pytest.approx([1, 0.6, 0.6, 0.6, 0.6], abs=0.07)
    assert errors.intact_tracks.tolist() == pytest.approx([1, 0.8, 0.8, 0.8, 0.8], abs=0.04)
    assert bins.stated_error.tolist() == pytest.approx([0.4, 0])
    assert bins.error.tolist() == pytest.approx([1, 0], abs=0.15)


@pytest.mark.parametrize("acquired_frames", [[0], [5], [0, 5], [0, 1, 3, 4, 5]], ids=str)
def test_barcode_in_some_frames_names_populations_without_splitting_tracks(acquired_frames):
    table, population = make_barcoded_table([500, 1000, 2000])
    table["B_max_raw"] = table.B_median_raw
    expected = analyse(table, (), ["B"]).droplets.query("frame in @acquired_frames").groupby("track").B_mean.mean()
    table.loc[~table.frame.isin(acquired_frames), ["B_mean_raw", "B_median_raw", "B_max_raw", "B_offset"]] = 0
    tracks = analyse(table, (), ["B"]).tracks
    assert tracks.population.tolist() == [f"B {level}" for level in population]
    assert (tracks.sure_until_frame == 5).all()
    assert tracks.B_mean.tolist() == pytest.approx(expected.tolist(), rel=0.05)


def test_single_barcode_level_gives_no_error_table():
    result = analyse(make_barcoded_table([800])[0], (), ["B"])
    assert "barcode_errors" not in result.tables
    assert "only one level" in result.warnings[0].text


@pytest.mark.parametrize(
    "rows",
    ["track < 0", "track == 0", "frame == 2", "frame != 2", "(track + frame) % 4 > 0", "track > 0 or frame > 3"],
)
def test_analysis_of_subset_has_same_columns_and_is_idempotent(rows):
    table = make_barcoded_table([500, 2000])[0].assign(position=lambda table: table.track // 500)
    settings = {"beadline": ["A", "B"], "barcode": ["B"], "curves": [CURVE]}
    part = table.query(rows)
    result, whole = analyse(part, **settings), analyse(table, **settings)
    assert list(result.droplets) == list(whole.droplets)
    assert list(result.tracks) == list(whole.tracks)
    assert result.tracks.track.tolist() == sorted(set(part.track))
    pd.testing.assert_frame_equal(result.droplets[list(part)], part)
    pd.testing.assert_frame_equal(analyse(result.droplets, **settings).droplets, result.droplets)
