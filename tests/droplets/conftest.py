import shutil

import pytest

import dropscope
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import simulate_droplets
from dropscope.simulate.droplets.settings import DropletSimulation, SecretionChannel


@pytest.fixture(scope="session")
def simulated(tmp_path_factory):
    """A small movie's path and truth."""
    path = tmp_path_factory.mktemp("movie") / "chamber.ome.tif"
    chamber = Chamber(width=620, height=450, frames=6, radius=16, motion=1, seed=5)
    experiment = DropletSimulation(
        chamber=chamber, assays=(SecretionChannel(channel="TRITC"),), barcodes={"Cy5": (0.5, 2)}
    )
    return path, simulate_droplets(path, experiment)


@pytest.fixture(scope="session")
def movie(simulated):
    return simulated[0]


@pytest.fixture(scope="session")
def reference(movie, tmp_path_factory):
    """The movie's undisturbed run with default settings."""
    return dropscope.run(movie, tmp_path_factory.mktemp("reference") / "run")


@pytest.fixture
def run_directory(reference, tmp_path):
    """A copy of the reference run that a test may change."""
    return shutil.copytree(reference.directory, tmp_path / "run")
