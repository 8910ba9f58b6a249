"""The read-out against simulated truth, through the whole pipeline, and its time beside detection's."""

import os
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from benchmarks.common import measure_seconds, print_table
from dropscope import Movie, RunSettings, find_circles, run
from dropscope.detect.droplets.estimation import estimate_detection_parameters
from dropscope.droplets.assays.analysis import analyse_assays
from dropscope.droplets.assays.secretion.calibration import calibrate
from dropscope.droplets.readout.frame import measure_frame
from dropscope.droplets.readout.settings import ReadoutSettings
from dropscope.io.movie.channels import ChannelRoles
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import render_droplets
from dropscope.simulate.droplets.randomisation import sample_simulation
from dropscope.simulate.droplets.settings import Beadline, Cells, DropletSimulation, Optics, SecretionChannel

ROLES = ChannelRoles("Brightfield", "DAPI")
STANDARDS_NM = (0, 1, 3, 10, 30, 100, 1000)
DEGRADED_OPTICS = {"uneven_light": 0.4, "bleaching": 0.04}
SCENES = {
    "usual": {},
    "split lines at 35°, every cell on them": {"beadline": Beadline(angle=35, splits=2), "cells": Cells(on_line=1)},
    "fast secretors, past the hook": {"assays": (SecretionChannel(rate=150, rate_spread=1.5),)},
    "a tenth of the light": {"optics": Optics(fluorescence_photons=50, **DEGRADED_OPTICS)},
    "small droplets": {"radius": 13},
    "large motion": {"motion": 4},
}


def make_scene(radius=22, motion=1, size=(60, 45), frames=6, seed=11, **overrides):
    """Build a simulation whose `size` is given in droplet radii."""
    width, height = (int(radius * side) for side in size)
    chamber = Chamber(width=width, height=height, frames=frames, radius=radius, motion=motion, seed=seed)
    defaults = {"optics": Optics(**DEGRADED_OPTICS), "assays": (SecretionChannel(),), "pixel_size_um": 24 / radius}
    return DropletSimulation(chamber=chamber, **defaults | overrides)


def render_movie(settings):
    """Render a simulation as an in-memory movie and its ground truth."""
    pixels, truth = render_droplets(settings)
    times = np.arange(len(pixels)) * settings.interval_s
    scale = settings.pixel_size_um
    return Movie.from_array(pixels, "TCYX", channels=settings.channels, pixel_size_um=scale, times_s=times), truth


def fit_standard_curve(overrides):
    """Calibrate on cell-free droplets with a scene's optics."""
    wells = (
        overrides | {"cells": Cells(mean=0), "assays": (SecretionChannel(standards_nm=(nm,)),), "seed": seed}
        for seed, nm in enumerate(STANDARDS_NM)
    )
    return calibrate(
        [render_movie(make_scene(size=(24, 18), frames=1, **well))[0] for well in wells], "TRITC", STANDARDS_NM
    ).curve


def join_ground_truth(droplets, truth):
    """Add the nearest true droplet's columns, as true_..."""
    found, true = (table[["x", "y", "frame"]].to_numpy(float) * [1, 1, 1e6] for table in (droplets, truth))
    return droplets.join(truth.iloc[KDTree(true).query(found)[1]].set_axis(droplets.index).add_prefix("true_"))


def score_run(result, truth, curve):
    """Score counts, relocations, rates and calls against the ground truth."""
    rows = join_ground_truth(result.droplets, truth).sort_values(["track", "frame"])
    valid = rows[~rows.at_border & ~rows.giant]
    last = valid[valid.frame == valid.frame.max()]
    positive = last.TRITC_positive.fillna(False) & (last.cells_consensus > 0)
    # A track is scored as the droplet that it first_rows as.
    tracks = result.tracks.set_index("track")
    first_rows = rows.drop_duplicates("track").set_index("track")
    called, secretes = tracks.TRITC_secretor.fillna(False), first_rows.true_TRITC_rate > 0
    swapped = rows.groupby("track").true_truth.nunique() > 1
    is_complete = (tracks.first_frame == 0) & (tracks.sure_until_frame == rows.frame.max()) & ~tracks.at_border
    quantified = valid.dropna(subset="TRITC_concentration_nm")
    rates = (tracks.TRITC_rate_active_per_s / first_rows.true_TRITC_rate - 1).abs().dropna()
    return {
        "count accuracy": (valid.cells.clip(upper=2) == valid.true_cells.clip(upper=2)).mean(),
        "relocation r": valid.TRITC_relocation.corr(valid.true_TRITC_relocation),
        "rates": len(rates),
        "median error of the rate while secreting": rates.median(),
        "quantified past the peak": int((quantified.true_TRITC_concentration_nm > 3 * curve.limit_nm).sum()),
        "found, last frame": positive[last.true_TRITC_rate > 0].mean(),
        "found, whole tracks": called[secretes & is_complete].mean(),
        "false / called": f"{(called & ~secretes).sum()} / {called.sum()}",
        "swapped tracks": int(swapped.sum()),
        "secretors from swaps": int((called & ~secretes & swapped).sum()),
    }


def benchmark_accuracy(directory, names):
    """Run the named scenes through the whole pipeline."""
    rows = []
    for name in names:
        movie, truth = render_movie(make_scene(**SCENES[name]))
        curve = fit_standard_curve(SCENES[name])
        for min_probability in (0.9, 0) if "motion" in name else (0.9,):
            settings = {
                "readout": {"beadline": ["TRITC"]},
                "assay": {"curves": [curve]},
                "link": {"min_probability": min_probability},
            }
            result = run(movie, directory / f"{len(rows)}", RunSettings(**settings))
            rows.append(
                {
                    "scene": name if min_probability else f"{name}, every best guess kept",
                    **score_run(result, truth, curve),
                }
            )
    print_table("Read-out through the whole pipeline, with uneven light and bleaching (simulated)", rows)


def benchmark_random_optics():
    """Measure counts and relocations on the true circles of randomised scenes."""
    rows = []
    for seed in range(200, 240):
        assay = SecretionChannel(standards_nm=(0, 0, 3, 10))
        overrides = {"stain": "DAPI", "brightfield": "Brightfield", "assays": (assay,), "barcodes": {}}
        settings = sample_simulation(seed, beadline=1).model_copy(update=overrides)
        pixels, truth = render_droplets(settings)
        inside = truth.x.between(truth.radius, pixels.shape[3] - truth.radius)
        inside &= truth.y.between(truth.radius, pixels.shape[2] - truth.radius)
        truth, planes = truth[inside & (truth.kind == "droplet")], dict(zip(settings.channels, pixels[0], strict=True))
        table = measure_frame(planes.get, list(planes), ROLES, truth, ReadoutSettings(beadline=["TRITC"]), None)
        correct = table.cells.clip(upper=2) == truth.cells.clip(upper=2)
        rows.append((settings.chamber.radius, correct.mean(), table.TRITC_relocation.corr(truth.TRITC_relocation)))
    scenes = pd.DataFrame(rows, columns=["radius", "count accuracy", "relocation r"])
    groups = scenes.groupby(np.where(scenes.pop("radius") < 15, "9 to 15 px", "15 to 40 px"))
    summary = groups.agg(["mean", "min"]).set_axis([f"{a}, {b}" for a in scenes for b in ("mean", "worst")], axis=1)
    summary = summary.assign(scenes=groups.size()).reset_index(names="radius")
    print_table("Random optics and cells, on the true circles (simulated)", summary.to_dict("records"))


def benchmark_barcodes(directory):
    """Compare the link error rate from barcodes with the true one."""
    dyes = {"FITC": (0, 0.6, 1.5, 0), "Cy5": (1, 0, 0, 0)}
    movie, truth = render_movie(make_scene(motion=4, beadline=None, assays=(), barcodes=dyes))
    settings = RunSettings(readout={"barcode": list(dyes)}, link={"min_probability": 0})
    result = run(movie, directory / "barcodes", settings)
    rows = join_ground_truth(result.droplets, truth).sort_values(["track", "frame"])
    before = rows.groupby("track").true_truth.shift()
    wrong = (before != rows.true_truth)[rows.barcode_jump.notna()]
    errors = result.table("barcode_errors")
    errors["true_error"] = wrong.groupby(rows.frame).mean().reindex(errors.frame).to_numpy()
    valid = rows[~rows.at_border]
    correct = pd.crosstab(valid.population, valid.true_barcode).max().sum() / len(valid)
    columns = ["frame", "links", "stated_error", "seen_error", "error", "true_error"]
    print_table(
        f"Tracking errors by barcodes (simulated); populations {correct:.1%} right", errors[columns].to_dict("records")
    )


def benchmark_speed():
    """Time the read-out and the assays relative to detection, on one core."""
    os.environ["DROPSCOPE_THREADS"] = "1"  # a run gives each frame one core
    cv2.setNumThreads(1)
    assays, dyes = (SecretionChannel(), SecretionChannel(channel="Cy5")), {"FITC": (0, 0.5, 1, 2)}
    settings = make_scene(size=(166, 125), frames=2, assays=assays, barcodes=dyes, interval_s=9000)
    planes = dict(zip(settings.channels, render_droplets(settings)[0][1], strict=True))
    parameters = estimate_detection_parameters(planes["Brightfield"])
    circles = find_circles(planes["Brightfield"], parameters)
    detection = measure_seconds(lambda: find_circles(planes["Brightfield"], parameters), 5)
    rows = []
    for beadline in (), ("TRITC",), ("TRITC", "Cy5"):
        readout = ReadoutSettings(beadline=beadline, barcode=("FITC",))

        def measure(readout=readout):
            return measure_frame(planes.get, list(planes), ROLES, circles, readout, 65535)

        seconds = measure_seconds(measure, 5)
        rows.append(
            {
                "work": f"five channels, {len(beadline)} with beadlines",
                "s": seconds,
                "over detection": seconds / detection,
            }
        )
    frame = circles.join(measure()).assign(track=circles.index, link_probability=1.0)
    table = pd.concat([frame.assign(frame=n, time_s=1800.0 * n) for n in range(12)], ignore_index=True)
    assay = RunSettings(assay={"curves": [fit_standard_curve({})]}).assay
    seconds = measure_seconds(lambda: analyse_assays(table, list(planes), readout, assay, 1.1, "Brightfield")) / 12
    rows.append({"work": "assays on the table", "s": seconds, "over detection": seconds / detection})
    print_table(f"Time for a frame of {len(circles):,} droplets (simulated); detection takes {detection:.2f} s", rows)


def main(full=False):
    """Run the benchmarks, with every scene if `full`."""
    with tempfile.TemporaryDirectory() as directory:
        benchmark_accuracy(
            Path(directory), list(SCENES) if full else ["usual", "fast secretors, past the hook", "large motion"]
        )
        benchmark_barcodes(Path(directory))
    benchmark_random_optics()
    benchmark_speed()


if __name__ == "__main__":
    main("--full" in sys.argv)
