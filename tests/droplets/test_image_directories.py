import pandas as pd
import pytest
import tifffile

import dropscope

PATTERN = "{well}_{channel}_{frame}_{position}.tif"
TAKEN_FRAMES = {"DAPI": [0, 3], "TRITC": [0, 1, 3, 5], "Cy5": [0]}


@pytest.fixture(scope="module")
def plate_run(movie, command, tmp_path_factory):
    """The run of a well in which only bright-field was taken in every frame."""
    directory = tmp_path_factory.mktemp("plate")
    with dropscope.open_movie(movie) as opened:
        for channel in opened.channels:
            for frame in TAKEN_FRAMES.get(channel, range(opened.frames)):
                tifffile.imwrite(directory / f"B02_{channel}_{frame}_1.tif", opened.read(frame, channel))
    options = ["--beadline", "TRITC", "--barcode", "Cy5", "--interval", 1800]
    command("run", directory, "-o", directory / "run", "--pattern", PATTERN, *options)
    return dropscope.open_run(directory / "run")


def test_absent_channels_are_empty_in_every_table_row(plate_run, reference):
    droplets = plate_run.droplets
    assert droplets.groupby("frame").size().equals(reference.droplets.groupby("frame").size())
    for channel, frames in TAKEN_FRAMES.items():
        is_taken = droplets.frame.isin(frames)
        assert droplets[~is_taken].filter(regex=f"^{channel}_(.*_raw|saturated|mean|relocation)$").isna().all(axis=None)
        column = f"{channel}_mean_raw"
        assert droplets[column][is_taken].equals(reference.droplets[column][is_taken])
    assert droplets.cells.notna().equals(droplets.frame.isin(TAKEN_FRAMES["DAPI"]))
    assert plate_run.table("summary").share_with_cells.item() == pytest.approx(
        reference.table("summary").share_with_cells.item(), abs=0.03
    )
    assert plate_run.tracks.TRITC_secretor.sum() > 0 and plate_run.tracks.population.nunique() == 2


def test_run_keeps_well_names_and_its_pattern(plate_run):
    for name in ("tracks.csv", "summary.csv"):
        assert set(pd.read_csv(plate_run.directory / name).well) == set(plate_run.droplets.well) == {"B02"}
    with plate_run.open_movie() as opened:
        assert (opened.pattern, opened.frames) == (PATTERN, 6)


def test_detect_names_stills_whose_names_form_no_movie(movie, tmp_path):
    names = ["a_1.tif", "a_2.tif", "b_1.tif", "b_2.tif"]
    for index, name in enumerate(names):
        tifffile.imwrite(tmp_path / name, dropscope.open_movie(movie).read(region=(slice(120 + index), slice(150))))
    assert dropscope.detect_droplets(tmp_path).image.unique().tolist() == names
