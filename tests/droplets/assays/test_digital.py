"""Digital assays, on drawn intensities and on the simulated demo."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import dropscope
from dropscope.droplets.assays.analysis import analyse_assays
from dropscope.droplets.assays.digital.assay import DigitalAssay
from dropscope.droplets.assays.protocol import AssayInputs
from dropscope.droplets.assays.settings import AssaySettings
from dropscope.droplets.readout.settings import ReadoutSettings
from dropscope.droplets.summary import describe_run


def draw_intensities(is_positive, rng, negative=500, positive=1500):
    return np.where(is_positive, positive, negative) * rng.lognormal(0, 0.05, len(is_positive))


def make_image(positive_fraction, position=0, frame=0, seed=0):
    """A hexagonal lattice of 900 droplets, with their true state."""
    rng = np.random.default_rng(seed)
    row, column = np.divmod(np.arange(900), 30)
    is_positive = rng.random(900) < positive_fraction
    columns = {"x": 22.0 * (column + row % 2 / 2), "y": 19.0 * row, "radius": 10.0, "is_positive": is_positive}
    columns |= {"FAM_median_raw": 1000 + draw_intensities(is_positive, rng), "FAM_offset": 1000.0, "FAM_sd_raw": 20.0}
    keys = {"position": position, "frame": frame, "track": 900 * position + np.arange(900), "link_probability": 1.0}
    return pd.DataFrame(keys | columns)


def analyse(*images, brightfield="BF", pixel_size_um=2, **settings):
    droplets = pd.concat(images, ignore_index=True)
    readout = ReadoutSettings(digital=("FAM",))
    return analyse_assays(droplets, ["FAM"], readout, AssaySettings(**settings), pixel_size_um, brightfield)


def get_codes(analysis):
    return [warning.code for warning in analysis.warnings if warning.code.startswith("digital")]


@pytest.mark.parametrize("negative", [0, 500])
@pytest.mark.parametrize("positive_count", [0, 1, 10, 1000, 1940])
def test_calls_are_exact_from_no_positives_to_nearly_all(positive_count, negative):
    rng = np.random.default_rng(positive_count)
    is_positive = np.arange(2000) < positive_count
    intensity = draw_intensities(is_positive, rng, negative) + rng.normal(0, 5, 2000)
    assert np.array_equal(dropscope.quantify_digital(intensity, 20).is_positive, is_positive)


def test_intermediates_are_marked_and_count_as_positive():
    intensity = np.r_[draw_intensities(np.arange(1000) < 300, np.random.default_rng(0)), 850, 950, 1050]
    result = dropscope.quantify_digital(intensity, 20)
    assert np.flatnonzero(result.is_intermediate).tolist() == [1000, 1001, 1002]
    assert result.is_positive.sum() == 303


def test_rare_dark_objects_are_not_taken_for_negatives():
    intensity = np.r_[draw_intensities(np.zeros(1000, bool), np.random.default_rng(0)), np.zeros(15)]
    assert not dropscope.quantify_digital(intensity, 20).is_positive.any()


def test_interval_for_equal_volumes_is_transformed_clopper_pearson():
    result = dropscope.quantify_digital(draw_intensities(np.arange(500) < 120, np.random.default_rng(0)), 40)
    expected = -np.log1p(-np.array([0.24, *binomtest(120, 500).proportion_ci()])) / 40e-6
    assert result.copies_per_ul == pytest.approx(expected, rel=1e-6)


def test_unequal_volumes_do_not_bias_concentration():
    rng = np.random.default_rng(0)
    volume_pl = rng.lognormal(3, 0.8, 20_000)
    intensity = draw_intensities(rng.poisson(0.05 * volume_pl) > 0, rng)
    copies = dropscope.quantify_digital(intensity, volume_pl).copies_per_ul
    assert copies.low < 50_000 < copies.high
    assert dropscope.quantify_digital(intensity, volume_pl.mean()).copies_per_ul.high < 45_000


@pytest.mark.parametrize(("intensity", "volume_pl"), [([], 1), ([1, np.nan], 1), ([1, 2], 0), ([1, 2], [1, 2, 3])])
def test_invalid_input_is_refused(intensity, volume_pl):
    with pytest.raises(dropscope.DropscopeError):
        dropscope.quantify_digital(intensity, volume_pl)


def test_single_populations_are_compared_with_other_positions():
    analysis = analyse(make_image(0.3), make_image(0, position=1), make_image(1, position=2))
    images = analysis.tables["digital"]
    assert analysis.droplets.FAM_positive.eq(analysis.droplets.is_positive).all()
    assert images.status.tolist() == ["ok", "single population", "all positive"]
    assert images.copies_per_ul[1] == 0 < images.copies_per_ul_high[1]
    assert images.copies_per_ul.isna()[2]
    assert images.copies_per_ul_low[2] > images.copies_per_ul_high[0]
    assert get_codes(analysis) == ["digital_single_population", "digital_all_positive"]


@pytest.mark.parametrize("detected_negative_fraction", [0, 0.3])
def test_no_concentration_where_negatives_were_missed(detected_negative_fraction):
    image = make_image(0.4)
    is_detected = image.is_positive | (np.random.default_rng(1).random(900) < detected_negative_fraction)
    analysis = analyse(image[is_detected], brightfield="FAM")
    assert analysis.tables["digital"].filter(like="copies").isna().all(axis=None)
    assert get_codes(analysis) == ["digital_negatives_not_visible"]
    assert get_codes(analyse(image, brightfield="FAM")) == []


def test_dome_shape_of_small_wells_is_not_noise():
    image = make_image(0.6)
    droplets = analyse(image.assign(FAM_sd_raw=0.6 * (image.FAM_median_raw - 1000))).droplets
    assert droplets.FAM_positive.eq(droplets.is_positive).all()


def test_broad_single_population_has_no_calls():
    image = make_image(0).assign(FAM_median_raw=1000 + np.random.default_rng(0).lognormal(6, 0.5, 900))
    analysis = analyse(image)
    assert analysis.droplets.FAM_positive.isna().all()
    assert get_codes(analysis) == ["digital_unresolved"]


def test_image_without_droplets_has_empty_columns():
    analysis = analyse(make_image(0)[:0])
    assert analysis.tracks.FAM_positive.empty
    inputs = AssayInputs(["FAM"], ReadoutSettings(digital=("FAM",)), AssaySettings())
    assert "FAM_copies_per_ul" in DigitalAssay().summarise_positions(analysis, inputs)


def test_time_lapse_is_read_at_its_end_point():
    last = make_image(0.3, frame=1)
    analysis = analyse(make_image(0), last[1:])
    assert analysis.tracks.FAM_positive.isna().tolist() == [True] + [False] * 899
    assert analysis.tracks.FAM_positive[1:].eq(last.is_positive[1:]).all()


def test_partition_volume_replaces_missing_pixel_size():
    assert get_codes(analyse(make_image(0.3), pixel_size_um=None)) == ["digital_without_volume"]
    image = analyse(make_image(0.3), pixel_size_um=None, partition_volume_pl=750).tables["digital"].iloc[0]
    assert image.copies_per_ul == pytest.approx(-np.log1p(-image.positive / 900) / 750e-6)


def test_demo_recovers_simulated_concentration(tmp_path):
    run = dropscope.demo(tmp_path, "digital")
    summary = pd.read_csv(run.directory / "summary.csv").iloc[0]
    assert summary.FAM_copies_per_ul_low < 12_000 < summary.FAM_copies_per_ul_high
    assert DigitalAssay().collect_metrics(run)[0].interval.value == pytest.approx(summary.FAM_copies_per_ul, rel=1e-4)
    assert any("copies per µL" in line for line in describe_run(run))
    assert "FAM amplitudes" in (run.directory / "report.html").read_text(encoding="utf-8")
