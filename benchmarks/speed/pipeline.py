"""Time and memory of the command `run` on simulated movies of five channels."""

import os
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

import dropscope
from benchmarks.common import Rows, measure_command, measure_seconds
from benchmarks.speed.inputs import FRAME_COUNT, OPTIONS, RADIUS_PX, Inputs

MEDIUM_SIDE_FRACTION = 0.53
"""Of the large movie. By default that is 1,500 droplets."""


def measure_run(movie: Path, directory: Path, environment: Mapping[str, str] | None = None) -> dict[str, object]:
    """Measure one run into an empty directory."""
    cost = measure_command("run", movie, "-o", directory, *OPTIONS, environment=environment)
    summary = dropscope.open_run(directory).table("summary").iloc[0]
    return {
        "Frames": int(summary.frames),
        "Droplets a frame": int(summary.droplets_per_frame),
        "File, GB": movie.stat().st_size / 1e9,
        "Time, s": cost.wall_s,
        "Processor time, s": cost.processor_s,
        "Peak memory, MB": cost.peak_mb,
    }


def measure_hough_seconds(movie: Path) -> float:
    """Time cv2.HoughCircles, given the radius and 8-bit frames in memory."""
    with dropscope.open_movie(movie) as opened:
        gain = 255 / np.percentile(opened.read(), 99)
        frames = [cv2.convertScaleAbs(opened.read(frame), alpha=gain) for frame in range(opened.frames)]
    options = {"param1": 300, "param2": 20, "minRadius": int(0.85 * RADIUS_PX), "maxRadius": int(1.15 * RADIUS_PX) + 1}
    return measure_seconds(
        lambda: [cv2.HoughCircles(frame, cv2.HOUGH_GRADIENT, 1, 1.5 * RADIUS_PX, **options) for frame in frames], 2
    )


def compare_with_hough(inputs: Inputs) -> Rows:
    """Compare the whole run with the Hough transform alone."""
    inputs.compile_kernels()
    row = measure_run(inputs.large_movie, inputs.create_directory("large run"))
    hough_s = measure_hough_seconds(inputs.large_movie)
    return [row | {"Hough alone, s": hough_s, "Ratio": row["Time, s"] / hough_s}]


def measure_first_run(inputs: Inputs) -> Rows:
    """Compare a run that must compile every kernel with the next one."""
    movie = inputs.crop_movie(int(MEDIUM_SIDE_FRACTION * inputs.size.side_px), FRAME_COUNT)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_CACHE")}
    environment["NUMBA_CACHE_DIR"] = str(inputs.create_directory("kernels"))
    first, later = (measure_run(movie, inputs.create_directory("medium run"), environment) for _ in range(2))
    size = {name: first[name] for name in ("Frames", "Droplets a frame")}
    times = {"First run, s": first["Time, s"], "Later run, s": later["Time, s"]}
    return [size | times | {"Ratio": first["Time, s"] / later["Time, s"]}]


def measure_long_movies(inputs: Inputs) -> Rows:
    """Measure how time and memory grow with the number of frames."""
    inputs.compile_kernels()
    side_px = int(MEDIUM_SIDE_FRACTION * inputs.size.side_px)
    movies = [inputs.crop_movie(side_px, frame_count) for frame_count in (4, inputs.size.long_frame_count)]
    if inputs.size.has_huge_movie:
        movies.append(inputs.simulate_movie(10_000, 12, radius=32))
    return [measure_run(movie, inputs.create_directory("medium run")) for movie in movies]
