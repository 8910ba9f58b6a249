"""Designs, comparisons and dose responses, on metrics with known values."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dropscope import DropscopeError
from dropscope.droplets.assays.metrics import Estimate, Interval
from dropscope.droplets.experiment.comparisons import compare_conditions
from dropscope.droplets.experiment.design import infer_design
from dropscope.droplets.experiment.dose_response import fit_dose_responses
from dropscope.droplets.experiment.series import group_metrics

DOSES = [0, 0.1, 0.3, 1, 3, 10, 30]


def cross(**levels):
    sheet = pd.DataFrame(product(*levels.values()), columns=list(levels))
    return sheet.assign(movie=[f"{index}.nd2" for index in sheet.index])


def make_series(sheet, values, is_logarithmic=False):
    keys = {"table": "t", "channel": "c", "name": "n", "label": "Label", "is_logarithmic": is_logarithmic}
    metrics = {index: [Estimate(**keys, interval=Interval(value, value, value))] for index, value in enumerate(values)}
    return group_metrics(metrics, infer_design(sheet))[0]


def test_design_finds_replicates_and_control_and_ignores_annotations():
    sheet = cross(**{"Donor ID": "AB", "treatment": ["positive control", "LPS", "Untreated"], "rep": [1, 2]})
    sheet = sheet.assign(notes=["bubble", None] * 6, age=[30] * 6 + [50] * 6, barcode=range(12))
    design = infer_design(sheet)
    assert (design.replicate_column, list(design.factors), design.warnings) == ("Donor ID", ["treatment"], [])
    assert design.contrasts == [("positive control", "Untreated"), ("LPS", "Untreated")]
    assert infer_design(sheet, controls=["LPS"]).contrasts[0] == ("Untreated", "LPS")
    assert list(infer_design(sheet, ["AGE"], "rep").factors) == ["age"]


def test_factorial_design_changes_one_factor_at_a_time():
    contrasts = infer_design(cross(genotype=["KO", "WT"], stimulus=["none", "LPS"])).contrasts
    assert set(contrasts) == {
        ("WT, LPS", "WT, none"),
        ("KO, none", "WT, none"),
        ("KO, LPS", "KO, none"),
        ("KO, LPS", "WT, LPS"),
    }


def test_doses_with_units_are_converted():
    design = infer_design(cross(drug=["vehicle", "10 nM", "100nM", "1 µM"]))
    assert (design.dose.tolist(), design.dose_unit) == (pytest.approx([0, 10, 100, 1000]), "nM")


def test_suspect_values_are_named():
    design = infer_design(cross(donor="AB", stimulus=["LPS", "lps", None]))
    assert [warning.code for warning in design.warnings] == ["blank_sheet_values", "similar_sheet_values"]


@pytest.mark.parametrize("options", [{"conditions": ["x"]}, {"replicate": "x"}, {"controls": ["x"]}])
def test_unknown_design_option_is_refused(options):
    with pytest.raises(DropscopeError, match="'x'"):
        infer_design(cross(stimulus=["none", "LPS"]), **options)


def test_technical_replicates_are_averaged_before_paired_test():
    values = np.random.default_rng(0).normal(size=(4, 3, 2)) + np.array([0, 3, 1])[:, None]
    rows = compare_conditions(make_series(cross(donor="ABCD", stimulus=["none", "x", "y"], rep=[1, 2]), values.ravel()))
    means = values.mean(axis=2)
    expected = stats.ttest_rel(means[:, 1:], means[:, :1])
    assert rows.p_value.tolist() == pytest.approx(expected.pvalue)
    assert rows.effect_low.tolist() == pytest.approx(expected.confidence_interval().low)
    assert rows.adjusted_p_value.min() == pytest.approx(2 * expected.pvalue.min())
    assert rows.replicate_count.tolist() == [4, 4]


def test_unmatched_replicates_give_ratio_by_welch_test():
    sheet = cross(group=["healthy", "ill"], copy=range(3)).drop(columns="copy").assign(patient=list("ABCDEF"))
    values = np.array([1, 2, 4, 10, 30, 90])
    (row,) = compare_conditions(make_series(sheet, values, is_logarithmic=True)).itertuples()
    assert (row.effect_type, row.effect) == ("ratio", pytest.approx(15))
    assert row.p_value == pytest.approx(stats.ttest_ind(np.log(values[3:]), np.log(values[:3]), equal_var=False).pvalue)


def test_one_replicate_gives_effect_without_test():
    series = make_series(cross(stimulus=["none", "LPS"]), [0.1, 0.4])
    (row,) = compare_conditions(series).itertuples()
    assert row.effect == pytest.approx(0.3)
    assert np.isnan([row.p_value, row.effect_low]).all()
    assert [warning.code for warning in series.design.warnings] == ["single_replicate"]


@pytest.mark.parametrize("donors", ["A", "ABCD"])
@pytest.mark.parametrize("amplitude", [0.5, -0.3])
def test_dose_response_recovers_ec50(donors, amplitude):
    sheet = cross(donor=donors, dose=DOSES)
    values = 0.4 + amplitude * sheet.dose / (sheet.dose + 2) + np.random.default_rng(1).normal(0, 0.005, len(sheet))
    (fit,) = fit_dose_responses(make_series(sheet, values))
    assert 1 < fit.ec50.low < 2 < fit.ec50.high < 4


@pytest.mark.parametrize(("slope", "note"), [(0, "no significant response"), (0.02, "outside the tested doses")])
def test_dose_response_without_plateau_gives_no_ec50(slope, note):
    sheet = cross(donor="ABC", dose=DOSES)
    values = slope * sheet.dose + np.random.default_rng(1).normal(0.1, 0.005, len(sheet))
    (fit,) = fit_dose_responses(make_series(sheet, values))
    assert np.isnan(fit.ec50.value)
    assert note in fit.note
