import pandas as pd
import pytest

from dropscope.droplets.readout.frame import measure_frame
from dropscope.droplets.readout.settings import ReadoutSettings
from dropscope.io.movie.channels import ChannelRoles
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import render_droplets
from dropscope.simulate.droplets.settings import DropletSimulation, Optics, SecretionChannel


class SimulatedFrame:
    """The last frame of a simulated assay, and the ground truth of the droplets that lie fully inside it."""

    def __init__(self, radius=20, **changes):
        chamber = Chamber(width=36 * radius + 1, height=27 * radius, frames=2, radius=radius, seed=3)
        defaults = {
            "assays": (SecretionChannel(),),
            "optics": Optics(uneven_light=0.5, bleaching=0.1),
            "interval_s": 9000,
        }
        settings = DropletSimulation(chamber=chamber, **defaults | changes)
        pixels, truth = render_droplets(settings)
        self.planes = dict(zip(settings.channels, pixels[1], strict=True))
        inside = (truth.x - chamber.width / 2).abs() < chamber.width / 2 - truth.radius
        inside &= (truth.y - chamber.height / 2).abs() < chamber.height / 2 - truth.radius
        self.truth = truth[inside & (truth.frame == 1)]

    def measure(self, stain="DAPI", **planes) -> pd.DataFrame:
        roles, settings = ChannelRoles("Brightfield", stain), ReadoutSettings(beadline=["TRITC"])
        return measure_frame((self.planes | planes).get, list(self.planes), roles, self.truth, settings, 65535)


@pytest.fixture(scope="session")
def simulate_frame():
    return SimulatedFrame


@pytest.fixture(scope="session")
def default_frame():
    return SimulatedFrame()
