"""Declarations: access checks, column descriptions, and adding an assay through the registry alone."""

import numpy as np
import pandas as pd
import pytest

import dropscope
from dropscope.droplets.assays import registry
from dropscope.droplets.assays.analysis import analyse_assays
from dropscope.droplets.assays.protocol import Assay
from dropscope.droplets.assays.settings import AssaySettings
from dropscope.droplets.assays.table import UndeclaredError
from dropscope.droplets.columns import describe_columns, list_column_templates
from dropscope.droplets.readout.settings import ReadoutSettings
from dropscope.droplets.schema import Column, Declaration, Placement

DROPLETS = pd.DataFrame({"track": [0, 0, 1], "frame": [1, 0, 0], "A_mean_raw": [30.0, 10, 5], "link_probability": 1.0})


class FoldChangeAssay(Assay):
    declaration = Declaration(
        group="Fold change",
        droplet_inputs=("<channel>_mean",),
        track_columns=(Column("<channel>_fold", "<channel> fold change", "", "Last over first.", Placement.RESULT),),
    )

    def analyse(self, table, inputs):
        mean = table.get_values("A_mean")
        table.set_track_column("A_fold", mean[table.tracks.last_rows] / mean[table.tracks.first_rows])


def analyse_with(assay, monkeypatch):
    monkeypatch.setattr(registry, "ASSAYS", (*registry.ASSAYS, assay))
    return analyse_assays(DROPLETS, ["A"], ReadoutSettings(), AssaySettings())


def test_registered_assay_adds_its_column_at_declared_placement(monkeypatch):
    tracks = analyse_with(FoldChangeAssay(), monkeypatch).tracks
    assert tracks.A_fold.tolist() == [3, 1]
    assert list(tracks).index("A_fold") == list(tracks).index("A_mean") - 1


@pytest.mark.parametrize(
    "access",
    [
        lambda table: table.get_values("A_mean_raw"),
        lambda table: table.get_track_column("radius"),
        lambda table: table.set_column("A_mean", np.zeros(3)),
        lambda table: table.set_track_column("radius", np.zeros(2)),
        lambda table: table.add_summary("occupancy", pd.DataFrame()),
        lambda table: table.add_warning("dark_stain_frames", "The stain is dark."),
    ],
)
def test_undeclared_access_raises(access, monkeypatch):
    assay = FoldChangeAssay()
    assay.summarise = lambda table, inputs: access(table)
    with pytest.raises(UndeclaredError, match="Fold change does not declare"):
        analyse_with(assay, monkeypatch)


def test_every_declared_input_is_a_declared_output():
    outputs = {(column.table, column.name) for column in list_column_templates()}
    for assay in registry.ASSAYS:
        assert {("droplets", name) for name in assay.declaration.droplet_inputs} <= outputs
        assert {("tracks", name) for name in assay.declaration.track_inputs} <= outputs


@pytest.mark.parametrize("table", ["droplets", "tracks"])
def test_no_channel_name_can_collide_with_another_column(table):
    names = {column.name for column in list_column_templates() if column.table == table}
    names.remove("<channel>_mean_in_cells")  # It ends like `<channel>_cells`, but only for a stain named "X_mean_in".
    suffixes = [name.removeprefix("<channel>") for name in names if name.startswith("<channel>")]
    assert [name for name in names if sum(name.endswith(suffix) for suffix in suffixes) > ("<channel>" in name)] == []


@pytest.fixture(scope="module", params=["demo", "label-free with curve"])
def run(request, movie, tmp_path_factory):
    if request.param == "demo":
        return dropscope.open_run(request.getfixturevalue("small_demo") / "run")
    directory = tmp_path_factory.mktemp("columns")
    curve = dropscope.StandardCurve(channel="TRITC", blank=1, span=3, half_nm=10, highest_nm=100)
    settings = dropscope.RunSettings(stain="none", readout={"beadline": ["TRITC", "Cy5"]}, assay={"curves": [curve]})
    return dropscope.run(movie, directory / "run", settings)


@pytest.mark.parametrize("table", ["droplets", "tracks"])
def test_describe_columns_covers_every_column_of_run(run, table):
    described = describe_columns(run, table)
    assert [column.name for column in described] == list(getattr(run, table))
    assert all(column.name.startswith("p_") for column in set(described) - set(describe_columns(run.manifest, table)))
    assert not any("<" in column.label for column in described)
