"""`run --samples`, from the sheet to the tables and the report."""

import shutil

import pandas as pd
import pytest

import dropscope

SECRETOR_FRACTIONS = {"none": 0.1, "<b>LPS</b>": 0.7}


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    rows = []
    for seed, (stimulus, fraction) in enumerate(SECRETOR_FRACTIONS.items()):
        simulation = dropscope.DropletSimulation(
            chamber={"width": 520, "height": 400, "frames": 4, "radius": 16, "motion": 0.1, "fusion": 0, "seed": seed},
            cells={"mean": 0.6},
            fates={"dead_fraction": 0.25},
            assays=[{"secretors": fraction, "rate": 40}],
        )
        truth = dropscope.simulate_droplets(directory / f"{seed}.ome.tif", simulation)
        cells = truth.query("frame == 3 and cells == 1 and DAPI_dead_count == 0")
        rows.append({"movie": f"{seed}.ome.tif", "stimulus": stimulus, "channel": 7, "note": cells.secretor.mean()})
    pd.DataFrame(rows).to_csv(directory / "samples.csv", index=False)
    return directory / "samples.csv"


@pytest.fixture(scope="module")
def screen(command, sheet):
    directory = sheet.with_name("screen")
    return directory, command("run", "--samples", sheet, "-o", directory, "--beadline", "TRITC", "--death-stain", "PI")


def test_secretor_fractions_are_per_live_single_cell(screen):
    secretion = pd.read_csv(screen[0] / "secretion.csv")
    assert list(secretion)[:6] == ["movie", "stimulus", "sample_channel", "note", "channel", "cell_count"]
    assert secretion.secretor_fraction.tolist() == pytest.approx(secretion.note.tolist(), abs=0.08)
    cells = pd.read_csv(screen[0] / "cells.csv").query("in_denominator")
    assert cells.groupby("movie").TRITC_secretor.count().tolist() == secretion.cell_count.tolist()


def test_terminal_and_report_state_channels_and_replication(screen):
    directory, output = screen
    assert output.count("cells from 'DAPI', deaths from 'PI'") == output.count("live single cells secrete") == 2
    assert "at the peak" not in output
    assert output.count("Median diameter 3") == 2
    report = (directory / "report.html").read_text(encoding="utf-8")
    assert "only one replicate" in output
    assert "only one replicate" in report
    assert "<b>LPS" not in report


def test_repeat_keeps_settings_and_edited_tables(command, sheet, screen, tmp_path):
    directory = shutil.copytree(screen[0], tmp_path / "screen")
    (directory / "secretion.csv").write_text("my analysis")
    command("run", "--samples", sheet, "-o", directory, "--control", "<b>LPS</b>")
    assert (directory / "secretion.csv").read_bytes() == (screen[0] / "secretion.csv").read_bytes()
    assert [path.read_text() for path in directory.glob("* edited *")] == ["my analysis"]
    assert set(pd.read_csv(directory / "comparisons.csv").condition) == {"none"}


def test_unknown_channel_is_named_before_any_run(sheet, tmp_path):
    with pytest.raises(dropscope.DropscopeError, match=r"(?s)2 of the 2 movies.*Cy7"):
        dropscope.run_samples(sheet, tmp_path / "screen", dropscope.RunSettings(death_stain="Cy7"))
    assert not (tmp_path / "screen").exists()


def test_directory_with_other_files_is_refused(sheet):
    with pytest.raises(dropscope.DropscopeError, match="holds other files"):
        dropscope.run_samples(sheet, sheet.parent)
