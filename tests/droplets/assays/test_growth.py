"""Growth assays, on curves from a differential equation and on a simulated movie."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import odeint
from scipy.spatial import KDTree

import dropscope
from dropscope.droplets.assays.analysis import analyse_assays
from dropscope.droplets.assays.growth.assay import GrowthAssay
from dropscope.droplets.assays.settings import AssaySettings
from dropscope.droplets.readout.settings import ReadoutSettings

HOURS = np.arange(40) / 3


def integrate_growth(rate_per_h, lag_h=2.0, hours=HOURS):
    """Solve the logistic equation from 10 to 2,000, for one rate or for each of several."""
    rates = np.atleast_1d(rate_per_h)
    initial = np.full(len(rates), 10.0)
    return odeint(lambda size, _: rates * size * (1 - size / 2000), initial, (hours - lag_h).clip(0)).T


def make_droplets(growing_count, background=100, bleaching=0.03, hours=HOURS):
    """100 droplets, of which the first grow at 1.2 per hour."""
    size = integrate_growth(1.2, hours=hours) * (np.arange(100)[:, None] < growing_count)
    intensity = (size + background) * np.exp(-bleaching * np.arange(len(hours)))
    track, frame = np.indices(size.shape).reshape(2, -1)
    noise = np.random.default_rng(0).normal(0, 1, size.size)
    columns = {"track": track, "frame": frame, "time_s": 3600 * hours[frame], "GFP_mean_raw": intensity.ravel() + noise}
    return pd.DataFrame(columns).assign(link_probability=1.0)


def analyse(droplets):
    return analyse_assays(droplets, ["GFP"], ReadoutSettings(growth=("GFP",)), AssaySettings(flatten=False))


def test_fit_recovers_rate_lag_and_plateau_with_honest_errors():
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.8, 2, 200)
    signal = integrate_growth(rates) * rng.lognormal(0, 0.05, (200, 40)) + rng.normal(0, 1, (200, 40))
    fits = dropscope.fit_growth(3600 * HOURS, signal)
    assert np.allclose(fits.growth_rate_per_h, rates, rtol=0.08)
    assert (abs(fits.growth_rate_per_h - rates) < 2 * fits.growth_rate_error_per_h).mean() > 0.9
    assert (abs(fits.lag_s - 7200) < 2 * fits.lag_error_s).mean() > 0.9
    assert fits.lag_error_s.median() < 600
    assert np.allclose(fits.plateau, 2000, rtol=0.12)


def test_fit_omits_what_series_does_not_determine():
    flat = 10 + np.random.default_rng(0).normal(0, 1, 40)
    fits = dropscope.fit_growth(3600 * HOURS, [*integrate_growth(0.3), flat, np.full(40, np.nan)])
    assert fits.growth_rate_per_h[0] == pytest.approx(0.3, rel=0.05)
    assert fits.plateau.isna().all()
    assert fits.growth_rate_per_h[1:].isna().all()


@pytest.mark.parametrize(("time_s", "signal"), [([0, 1], [1, 2]), (range(8), range(7)), ([0] * 8, range(8))])
def test_fit_refuses_invalid_input(time_s, signal):
    with pytest.raises(dropscope.DropscopeError):
        dropscope.fit_growth(time_s, signal)


@pytest.mark.parametrize(("growing_count", "background"), [(1, 100), (40, 100), (40, 0), (100, 100)])
def test_bleaching_is_corrected_from_blank_or_plateau(growing_count, background):
    analysis = analyse(make_droplets(growing_count, background))
    tracks = analysis.tracks
    assert tracks.GFP_grows.tolist() == [index < growing_count for index in range(100)]
    assert analysis.tables["growth"].bleaching_per_frame[0] == pytest.approx(0.03, abs=0.003)
    assert tracks.GFP_growth_rate_per_h.median() == pytest.approx(1.2, rel=0.03)
    assert tracks.GFP_plateau.median() == pytest.approx(2000, rel=0.1)


def test_unknown_bleaching_is_reported():
    analysis = analyse(make_droplets(40, background=0, hours=HOURS[:18]))
    assert "growth_bleaching_unknown" in [warning.code for warning in analysis.warnings]


def test_outliers_and_uncertain_links_are_not_growth():
    droplets = make_droplets(0)
    droplets.loc[(droplets.track == 0) & (droplets.frame == 20), "GFP_mean_raw"] = 5000
    droplets.loc[(droplets.track == 1) & (droplets.frame >= 20), "GFP_mean_raw"] = 5000
    droplets.loc[(droplets.track == 1) & (droplets.frame == 20), "link_probability"] = 0.5
    analysis = analyse(droplets)
    assert not analysis.tracks.GFP_grows.any()
    assert analysis.tracks.GFP_grows.isna().tolist() == [index == 1 for index in range(100)]
    assert analysis.tables["growth"].tracks[0] == 99


def test_skipped_and_saturated_frames_do_not_bias_rate():
    droplets = make_droplets(40, bleaching=0)
    droplets["GFP_saturated"] = droplets.GFP_mean_raw > 1200
    droplets["GFP_mean_raw"] = droplets.GFP_mean_raw.clip(upper=1200).where(droplets.frame % 2 == 0)
    tracks = analyse(droplets).tracks
    assert tracks.GFP_grows.sum() == 40
    assert tracks.GFP_growth_rate_per_h.median() == pytest.approx(1.2, rel=0.03)


@pytest.mark.parametrize("query", ["frame < 0", "frame == 0"])
def test_movie_without_droplets_or_with_one_frame_has_no_calls(query):
    analysis = analyse(make_droplets(40).query(query))
    assert analysis.tracks.GFP_grows.isna().all()
    assert analysis.tables["growth"].empty


def test_missing_times_are_refused():
    with pytest.raises(dropscope.DropscopeError, match="interval_s"):
        analyse(make_droplets(1).assign(time_s=0.0))


def test_simulated_culture_is_measured_in_fluorescence_and_brightfield(tmp_path):
    chamber = {"width": 330, "height": 260, "frames": 14, "radius": 16, "motion": 0.03, "seed": 3}
    simulation = dropscope.DropletSimulation(
        chamber=chamber, beadline=None, stain=None, cells={"mean": 0}, culture={}, interval_s=3000
    )
    truth = dropscope.simulate_droplets(tmp_path / "movie.ome.tif", simulation).query("frame == 0")
    settings = dropscope.RunSettings(readout={"growth": ["GFP", "Brightfield"]})
    run = dropscope.run(tmp_path / "movie.ome.tif", tmp_path / "run", settings)
    tracks = run.tracks.query("first_frame == 0 and sure_until_frame == 13 and not at_border")
    rate = truth.growth_rate_per_h.to_numpy()[KDTree(truth[["x", "y"]]).query(tracks[["x", "y"]])[1]]
    assert np.count_nonzero(rate) > 8
    assert run.table("growth").signal.tolist() == ["intensity", "texture"]
    for channel, max_error in [("GFP", 0.03), ("Brightfield", 0.2)]:
        assert (tracks[f"{channel}_grows"] == (rate > 0)).mean() > 0.95
        assert (tracks[f"{channel}_growth_rate_per_h"] / rate - 1)[rate > 0].abs().median() < max_error
    assert GrowthAssay().collect_metrics(run)[0].count == run.table("growth").growing[0]
    assert run.table("summary").GFP_median_lag_s[0] == pytest.approx(run.tracks.GFP_lag_s.median())
    assert "few_counts" not in [warning.code for warning in run.warnings]
    assert "GFP growth curves" in (run.directory / "report.html").read_text(encoding="utf-8")
