"""The simulated movies and runs that several benchmarks share. Each is made on first use."""

import shutil
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import tifffile

import dropscope
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.settings import DropletSimulation, SecretionChannel

RADIUS_PX = 22
FRAME_COUNT = 8
SMALL_SIDE_PX = 500
SETTINGS = dropscope.RunSettings(readout={"beadline": ["FITC", "TRITC"], "barcode": ["Cy5"]})
OPTIONS = ("--beadline", "FITC", "--beadline", "TRITC", "--barcode", "Cy5")
"""`SETTINGS`, for the command."""


class Size(NamedTuple):
    """How large the inputs are."""

    side_px: int = 3300
    long_frame_count: int = 24
    live_frame_count: int = 6
    small_frame_count: int = 300
    position_count: int = 96
    table_frame_count: int = 2000
    pair_droplet_count: int = 3000
    relinked_droplet_count: int = 23_500
    export_suffixes: tuple[str, ...] = ("csv", "xlsx")
    has_huge_movie: bool = False


SIZES = {
    "mini": Size(700, 10, 3, 12, 4, 100, 300, 2500),
    "default": Size(),
    "full": Size(
        long_frame_count=200,
        live_frame_count=FRAME_COUNT,
        pair_droplet_count=6000,
        export_suffixes=("csv", "xlsx", "fcs", "geff", "xml", "tif"),
        has_huge_movie=True,
    ),
}


class Inputs:
    """Inputs of one size, in a directory that may hold the movies of an earlier call."""

    def __init__(self, directory: Path, size: Size) -> None:
        self.size = size
        self._directory = directory

    def create_directory(self, name: str) -> Path:
        """Create an empty directory for a benchmark's outputs."""
        shutil.rmtree(directory := self._directory / name, ignore_errors=True)
        directory.mkdir(parents=True)
        return directory

    def simulate_movie(self, side_px: int, frame_count: int, radius: float = RADIUS_PX) -> Path:
        """Simulate a square movie of five channels, with two assays and a barcode."""
        if not (path := self._directory / f"{side_px}-{frame_count}.ome.tif").exists():
            chamber = Chamber(
                width=side_px, height=side_px, frames=frame_count, radius=radius, motion=1.5, giants=1, seed=11
            )
            assays = (SecretionChannel(channel="FITC"), SecretionChannel(channel="TRITC"))
            simulation = DropletSimulation(chamber=chamber, assays=assays, barcodes={"Cy5": (0.5, 1.2, 2)})
            dropscope.simulate_droplets(path, simulation)
        return path

    @property
    def large_movie(self) -> Path:
        """By default, eight frames of 5,400 droplets."""
        return self.simulate_movie(self.size.side_px, FRAME_COUNT)

    def crop_movie(self, side_px: int, frame_count: int) -> Path:
        """Write a corner of the large movie. A longer movie plays it forwards and backwards in turn."""
        if not (path := self._directory / f"crop-{side_px}-{frame_count}.ome.tif").exists():
            period = 2 * (FRAME_COUNT - 1)
            frames = [min(frame % period, -frame % period) for frame in range(frame_count)]
            with dropscope.open_movie(self.large_movie) as movie:
                region = (slice(side_px), slice(side_px))
                tifffile.imwrite(
                    path,
                    (movie.read(frame, channel, region=region) for frame in frames for channel in movie.channels),
                    shape=(frame_count, len(movie.channels), side_px, side_px),
                    dtype=movie.dtype,
                    bigtiff=True,
                    metadata={"axes": "TCYX", "Channel": {"Name": movie.channels}, "TimeIncrement": 600},
                )
        return path

    @cached_property
    def small_run(self) -> Path:
        """The run of three frames of about 120 droplets."""
        return dropscope.run(self.crop_movie(SMALL_SIDE_PX, 3), self.create_directory("small run"), SETTINGS).directory

    @cached_property
    def large_run(self) -> Path:
        """The run of `large_movie`. It resumes the one that was timed."""
        return dropscope.run(self.large_movie, self._directory / "large run", SETTINGS).directory

    def compile_kernels(self) -> Path:
        """Run a small movie, so that later times exclude compilation."""
        return self.small_run
