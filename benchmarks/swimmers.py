"""Swimmers, on simulated movies.

By default: tracking against trackpy, crossings, and speed and memory on the depth paper's 6 Mpx frames.
`--full` adds depth. `--paper` adds the paper's recipe to that, which takes two minutes on a GPU and hours without one.
`--real MOVIE [TRACKS]` instead tracks a real movie, and compares with another program's tracks.
"""

import argparse
import tempfile
from functools import partial
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from benchmarks.common import measure_call, measure_command, print_table
from benchmarks.swimmer_depth import benchmark_depth
from dropscope.link.sequential.calibration import calibrate_links
from dropscope.simulate.swimmers.movie import SwimmerSimulation, render_swimmers, simulate_swimmers
from dropscope.swimmers.crossings import CONFIDENT_PROBABILITY, MIN_WINDOW_ROWS, resolve_crossings
from dropscope.swimmers.pipeline import swim
from recipes.swimmers import track_scene

PAPER_CAMERA = {"width": 2752, "height": 2192, "cells": 20}
CROSSING_SCENES = [
    {"cells": 25},
    {"cells": 60},
    {"cells": 30, "gap": 0, "slide": "flat"},
    {"cells": 30, "frame_rate": 5},
    {"cells": 45, "frame_rate": 10},
    {"cells": 45, "slide": "flat", "depths": (-150,)},
    {"cells": 15, "frame_rate": 10},
    {"cells": 50, "frame_rate": 30, "gap": 0, "slide": "flat", "depths": (-100,)},
]


def track_with_trackpy(frames: np.ndarray, binning: int, search_range: float) -> pd.DataFrame:
    """Run trackpy under favourable conditions: binned, background-subtracted frames, and tuned settings."""
    import trackpy
    import trackpy.predict

    trackpy.quiet()
    binned = np.stack(
        [cv2.resize(frame, None, fx=1 / binning, fy=1 / binning, interpolation=cv2.INTER_AREA) for frame in frames]
    )
    background = np.median(binned[:: len(binned) // 15], axis=0).astype(np.uint8)
    differences = [cv2.absdiff(frame, background) for frame in binned]
    diameter = 60 // binning | 1
    options = {"noise_size": 6 / binning, "separation": 32 / binning, "characterize": False, "processes": 1}
    detections = trackpy.batch(differences, diameter, minmass=2500 / binning**2, threshold=2, **options)
    detections[["x", "y"]] = (detections[["x", "y"]] + 0.5) * binning - 0.5
    linked = trackpy.predict.NearestVelocityPredict().link_df(
        detections, search_range, memory=3, pos_columns=["x", "y"]
    )
    return linked.rename(columns={"particle": "track"})


def score_links(tracks: pd.DataFrame, truth: pd.DataFrame) -> dict[str, float]:
    """Score tracks against the nearest true cells."""
    distance, row = KDTree(truth[["frame", "x", "y"]] * [1e4, 1, 1]).query(tracks[["frame", "x", "y"]] * [1e4, 1, 1])
    tracks = tracks.assign(truth=np.where(distance < 15, truth.truth.to_numpy()[row], np.nan)).dropna(subset="truth")
    tracks = tracks.sort_values("frame")
    before = tracks.groupby("track")[["truth", "frame"]].shift()
    correct = tracks[(before.truth == tracks.truth) & (before.frame == tracks.frame - 1)]
    return {
        "links found": len(correct.drop_duplicates(["frame", "truth"])) / (len(truth) - truth.truth.nunique()),
        "wrong links": float((before.truth != tracks.truth)[before.truth.notna()].mean()),
        "wrong, as stated": 1 - tracks.get("link_probability", pd.Series(dtype=float)).mean(),
        "tracks per cell": tracks.track.nunique() / truth.truth.nunique(),
    }


def benchmark_tracking() -> None:
    """Print the accuracy and speed of each tracker."""
    rows = []
    for name, cells, rate in ("sparse", 12, 20), ("crowded", 40, 20), ("thick", 150, 20), ("fast", 40, 4):
        scene = SwimmerSimulation(width=1280, height=768, frames=60, cells=cells, frame_rate=rate, seed=11)
        images, truth = render_swimmers(scene)
        frames = np.stack(list(images))
        tools = {"dropscope": lambda frames: swim(frames).table}
        search_range = 18 + 240 / rate
        tools |= {
            f"trackpy, binned {binning} x {binning}": partial(
                track_with_trackpy, binning=binning, search_range=search_range
            )
            for binning in (2, 4)
        }
        for tool, track in tools.items():
            scores = score_links(track(frames), truth)
            seconds = measure_call(partial(track, frames)).processor_s
            rows.append({"movie": name, "tool": tool, "frames/s": len(frames) / seconds, **scores})
    print_table("Detection and linking, 1 Mpx frames", rows)


def list_crossing_joins(table: pd.DataFrame) -> list[tuple[float, bool]]:
    """List the probability of each join through a crossing, and whether its two sides have different `identity`."""
    joins = []
    for _, track in resolve_crossings(table).assign(before=table.link_probability).groupby("track"):
        track = track.assign(segment=(~(track.before >= CONFIDENT_PROBABILITY)).cumsum())
        clear = track[~track.overlapping & ~track.at_border]
        tracklets = [rows for _, rows in clear.groupby("segment") if len(rows) >= MIN_WINDOW_ROWS]
        for first, second in pairwise(tracklets):
            last, following = first.iloc[-1], second.iloc[0]
            links = track[track.segment.between(last.segment + 1, following.segment)].drop_duplicates("segment")
            if pd.notna(last.identity + following.identity):
                joins.append((links.link_probability.min(), last.identity != following.identity))
    return joins


def benchmark_crossings() -> None:
    """Print how many confident joins through crossings are wrong, and how many their probabilities predict."""
    joins = []
    for seed, changes in enumerate(2 * CROSSING_SCENES, 150):
        scene = SwimmerSimulation(width=400, height=300, frames=100, pixel_size=4.5, seed=seed, **changes)
        joins += list_crossing_joins(calibrate_links(track_scene(scene)))
    probability, is_wrong = np.array([join for join in joins if join[0] >= CONFIDENT_PROBABILITY]).T
    row = {"joins": len(is_wrong), "wrong": is_wrong.sum(), "wrong, as stated": (1 - probability).sum()}
    print_table("Joins through crossings", [row])


def benchmark_large_frames(directory: Path, model: Path | None) -> None:
    """Print the time and memory of the command on 6 Mpx frames."""
    rows = []
    for frames in (60, 240):
        movie = directory / "large.tif"
        simulate_swimmers(movie, SwimmerSimulation(frames=frames, **PAPER_CAMERA), overwrite=True)
        for name, options in {"2D": [], **({"3D": ["--model", model]} if model else {})}.items():
            seconds, _, memory = measure_command("swim", movie, "-o", directory / "tracks.csv", "--overwrite", *options)
            rows.append({"frames": frames, "tracks": name, "processor seconds": seconds, "peak MB": memory})
    print_table("The whole command on 6 Mpx frames recorded at 20 Hz", rows)


def benchmark_real(movie: Path, reference: Path | None = None) -> None:
    """Print the numbers of tracks and objects in a real movie, and the agreement with another program's tracks."""
    result = swim(movie)
    table = result.table
    row = {
        "tracks": table.track.nunique(),
        "objects a frame": len(table) / (table.frame.max() + 1),
        "warnings": " ".join(warning.code for warning in result.warnings),
    }
    if reference:
        row |= score_links(table, swim(reference).table.rename(columns={"track": "truth"}))
    print_table(f"{movie.name} (real)", [row])


def main() -> None:
    """Run the benchmarks that the options select."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--paper", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--real", type=Path, nargs="+")
    options = parser.parse_args()
    if options.real:
        benchmark_real(*options.real)
        return
    benchmark_tracking()
    benchmark_crossings()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        model = None
        if options.full or options.paper:
            architectures = ["ensemble", "paper"] if options.paper else ["ensemble"]
            model = benchmark_depth(directory, "simulator", architectures, options.seed)
            benchmark_depth(directory, "thin cells", architectures, options.seed)
        benchmark_large_frames(directory, model)


if __name__ == "__main__":
    main()
