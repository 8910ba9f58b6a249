import shutil

import pytest
import tifffile

import dropscope
from dropscope.review.session import Session
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import simulate_droplets
from dropscope.simulate.droplets.settings import DropletSimulation


@pytest.fixture
def run_directory(markup_run, tmp_path):
    """A copy of the run that a test may modify."""
    return shutil.copytree(markup_run.directory, tmp_path / "run")


@pytest.fixture(scope="session")
def track_pair(markup_run):
    """The row indices, in frame order, of two neighbouring tracks that span the movie."""
    droplets = markup_run.droplets
    is_complete = droplets.groupby("track").frame.transform("size") == 4
    initial = droplets[is_complete & (droplets.frame == 0)]
    squared_distance = (initial.x - 400) ** 2 + (initial.y - 200) ** 2
    track_ids = initial.track[squared_distance.nsmallest(2).index]
    return [droplets.index[droplets.track == track_id].tolist() for track_id in track_ids]


@pytest.fixture
def viewer(run_directory, monkeypatch):
    """The app. It does not update the run on closing, since the test is over."""
    with dropscope.view(run_directory) as running_viewer:
        yield running_viewer
        monkeypatch.setattr(Session, "_update_run", lambda self: None)


@pytest.fixture
def relink_on_demand(monkeypatch):
    """Update the run only for an export, and not after every pause between two corrections."""
    monkeypatch.setattr("dropscope.review.session.RELINK_DELAY_S", 600)


@pytest.fixture(scope="session")
def long_run(tmp_path_factory):
    """A small run of 15 frames at two positions. The second position is the first, played backwards."""
    directory = tmp_path_factory.mktemp("long")
    chamber = Chamber(width=300, height=220, frames=15, radius=16, motion=0.3, fusion=0, seed=2)
    simulate_droplets(directory / "one.ome.tif", DropletSimulation(chamber=chamber))
    pixels = tifffile.imread(directory / "one.ome.tif")
    with tifffile.TiffWriter(directory / "two.ome.tif") as writer:
        for series in (pixels, pixels[::-1]):
            writer.write(series, metadata={"axes": "TCYX", "Channel": {"Name": ["Brightfield", "DAPI"]}})
    return dropscope.run(directory / "two.ome.tif", directory / "run")
