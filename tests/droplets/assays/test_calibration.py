import numpy as np
import pandas as pd
import pytest

from dropscope import DropscopeError
from dropscope.droplets.assays.secretion.calibration import calibrate
from dropscope.droplets.assays.settings import AssaySettings
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import simulate_droplets
from dropscope.simulate.droplets.settings import Cells, DropletSimulation, SecretionChannel


def make_standards(concentrations, hook=np.inf, span=2.5):
    nm = np.repeat(concentrations, 200).astype(float)
    noise = np.random.default_rng(0).normal(0, 0.01, len(nm))
    return pd.DataFrame({"concentration_nm": nm, "PE_relocation": 1 + span * nm / (nm + 8) / (1 + nm / hook) + noise})


@pytest.mark.parametrize(("levels", "hook"), [([0, 2, 10, 50], np.inf), ([0, 1, 3, 10, 30, 100, 1000], 400)])
def test_curve_recovers_parameters_and_concentrations(levels, hook):
    curve = calibrate([make_standards(levels, hook)], "PE").curve
    assert (curve.half_nm, curve.span, curve.hook_nm or np.inf) == pytest.approx((8, 2.5, hook), rel=0.05)
    nm = np.array([0.5, 5, 15])
    assert curve.concentration_nm(1 + 2.5 * nm / (nm + 8) / (1 + nm / hook)) == pytest.approx(nm, rel=0.03)
    assert curve.detection_limit_nm == pytest.approx(0.1, rel=0.25)
    assert curve.limit_nm <= min(max(levels), np.sqrt(8 * hook))


def test_hook_is_fitted_before_curve_peaks():
    table = make_standards([0, 0.5, 2, 8, 20, 100], hook=400).rename(columns={"concentration_nm": "Concentration (nM)"})
    assert calibrate(table, "PE").standards.reads_as_nm[1:5].tolist() == pytest.approx([0.5, 2, 8, 20], rel=0.02)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (make_standards([0, 1, 10]), "three higher"),
        (make_standards([1, 3, 10, 30]), "blank"),
        (make_standards([0, 1, 10, 30], span=0), "does not rise"),
        (make_standards([0, 1, 3, 10, 30]).replace({"concentration_nm": {1: 10, 10: 1}}), "order of the files"),
        (make_standards([0, 1, 3, 10]).drop(columns="concentration_nm"), "concentration_nm"),
    ],
)
def test_unusable_standards_are_rejected(table, message, tmp_path):
    with pytest.raises(DropscopeError, match=message):
        calibrate([table], "PE", output=tmp_path / "curve.json")
    assert not list(tmp_path.iterdir())


def test_calibrate_command_fits_movies_and_writes_loadable_curve(command, tmp_path):
    levels, channel, output = (0, 2, 8, 30), "$PE_1^$", tmp_path / "curve.json"
    movies = [tmp_path / f"{nm}.ome.tif" for nm in levels]
    for nm, movie in zip(levels, movies, strict=True):
        chamber, assay = (
            Chamber(width=400, height=300, frames=1, seed=nm),
            SecretionChannel(channel=channel, standards_nm=[nm]),
        )
        simulate_droplets(
            movie,
            DropletSimulation(
                chamber=chamber, cells=Cells(mean=0), assays=[assay], artefacts={"spillover": {channel: {"DAPI": 0.06}}}
            ),
        )
    arguments = "calibrate", *movies, "--beadline", channel, "-o", output
    with pytest.raises(DropscopeError, match="each of the 4 movies"):
        command(*arguments, "--nm", "0,2,8")
    command(*arguments, "--nm", "0,2,8,30")
    (curve,) = AssaySettings(curves=[output]).curves
    assert (curve.channel, curve.half_nm) == (channel, pytest.approx(10, rel=0.2))
    assert curve.spillover == {"DAPI": pytest.approx(0.06, abs=0.004)}
    assert curve.column_ratio_curve.span < curve.span
    assert output.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(DropscopeError, match="already exists"):
        command(*arguments, "--nm", "0,2,8,30")


def test_format_1_curve_loads(tmp_path):
    path = tmp_path / "curve.json"
    path.write_text('{"format_version": 1, "channel": "PE", "blank": 1, "span": 2, "half_nm": 5, "highest_nm": 50}')
    assert AssaySettings(curves=[path]).curves[0].concentration_nm(2.0) == pytest.approx(5, rel=1e-3)


@pytest.mark.parametrize("text", [None, "", "[1]", '{"channel": "PE"}'])
def test_invalid_curve_error_names_file(text, tmp_path):
    path = tmp_path / "mine.json"
    if text is not None:
        path.write_text(text)
    with pytest.raises(DropscopeError, match=r"mine\.json"):
        AssaySettings(curves=[path])
