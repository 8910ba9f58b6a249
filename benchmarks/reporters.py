"""Digital, growth and affinity assays against simulated truth, through the whole pipeline, and the time they add."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

import dropscope
from benchmarks.common import print_table
from dropscope.api.demo import AFFINITY_EXPERIMENT, GROWTH_EXPERIMENT, calibrate_simulated_references
from dropscope.droplets.assays.analysis import analyse_assays
from dropscope.droplets.assays.protocol import AssayInputs
from dropscope.droplets.assays.registry import select_assays
from dropscope.droplets.readout.texture import measure_texture
from dropscope.droplets.report.context import ReportContext

DIGITAL_SCENES = {
    "no target": {"copies_per_ul": 0},
    "rare": {"copies_per_ul": 300},
    "a third positive": {"copies_per_ul": 18_000},
    "nearly all positive": {"copies_per_ul": 150_000},
    "weak contrast (1.6-fold)": {"copies_per_ul": 18_000, "positive": 1.6},
    "dark negatives": {"copies_per_ul": 18_000, "negative": 0},
}
GROWTH_SCENES = {
    "usual": {},
    "every droplet grows, 5% bleaching": {
        "culture": {"inoculum": 5, "viable_fraction": 1},
        "optics": {"bleaching": 0.05},
    },
}
AFFINITY_SCENES = {"usual": {}, "a fifth of the light": {"optics": {"fluorescence_photons": 100}}}


def run_scene(directory, simulation, **settings):
    """Return the run, its valid first-frame tracks joined to their truth, and its processor seconds."""
    directory = Path(tempfile.mkdtemp(dir=directory))
    truth = dropscope.simulate_droplets(directory / "movie.ome.tif", simulation).query("frame == 0")
    start = time.process_time()
    run = dropscope.run(directory / "movie.ome.tif", directory / "run", dropscope.RunSettings(**settings))
    seconds = time.process_time() - start
    tracks = run.tracks.query("first_frame == 0 and not at_border and not giant")
    nearest = KDTree(truth[["x", "y"]]).query(tracks[["x", "y"]])[1]
    return run, tracks.join(truth.iloc[nearest].add_prefix("true_").set_axis(tracks.index)), seconds


def measure_added_fraction(run, role, run_seconds):
    """Time the analysis and the report sections with and without one channel role, and any texture measurement."""
    manifest = run.manifest
    settings = manifest.settings
    context = ReportContext(run)
    seconds = []
    for readout, assay_settings in [
        (settings.readout, settings.assay),
        (settings.readout.with_changes(**{role: ()}), settings.assay.with_changes(affinity_curve=None)),
    ]:
        inputs = AssayInputs(manifest.movie.info["channels"], readout, assay_settings)
        start = time.process_time()
        brightfield = manifest.roles.brightfield
        analyse_assays(run.droplets, inputs.channels, readout, assay_settings, manifest.pixel_size_um, brightfield)
        for assay in select_assays(inputs):
            assay.build_report_sections(context, None)
        if brightfield in readout.growth:
            with run.open_movie() as movie:
                for frame, circles in run.droplets.groupby("frame"):
                    measure_texture(movie.read(frame, brightfield), circles)
        seconds.append(time.process_time() - start)
    return f"{(seconds[0] - seconds[1]) / run_seconds:.1%}"


def benchmark_digital(directory, names):
    """Score the calls and the concentration."""
    rows = []
    for seed, name in enumerate(names):
        scene = DIGITAL_SCENES[name]
        chamber = {"width": 1200, "height": 900, "frames": 1, "radius": 16, "seed": 20 + seed}
        simulation = dropscope.DropletSimulation(
            chamber=chamber, beadline=None, stain=None, cells={"mean": 0}, digital=[scene], optics={"uneven_light": 0.4}
        )
        run, tracks, seconds = run_scene(directory, simulation, readout={"digital": ["FAM"]})
        result = run.table("digital").iloc[0]
        rows.append(
            {
                "scene": name,
                "droplets": len(tracks),
                "wrong calls": int((tracks.FAM_positive.fillna(False) != (tracks.true_FAM_copies > 0)).sum()),
                "true copies per µL": f"{scene['copies_per_ul']:,}",
                "95% interval": f"{result.copies_per_ul_low:,.0f} to {result.copies_per_ul_high:,.0f}",
                "added time": measure_added_fraction(run, "digital", seconds),
            }
        )
    print_table("Digital assays (simulated)", rows)


def benchmark_growth(directory, names):
    """Score the calls, rates and lags in both channels."""
    rows = []
    for seed, name in enumerate(names):
        simulation = GROWTH_EXPERIMENT.with_changes(chamber={"seed": 30 + seed}, **GROWTH_SCENES[name])
        run, tracks, seconds = run_scene(directory, simulation, readout={"growth": ["GFP", "Brightfield"]})
        added_fraction = measure_added_fraction(run, "growth", seconds)
        for channel in ("GFP", "Brightfield"):
            called = tracks.dropna(subset=f"{channel}_grows")
            growing = tracks[tracks.true_growth_rate_per_h > 0]
            error = (growing[f"{channel}_growth_rate_per_h"] - growing.true_growth_rate_per_h).abs()
            is_covered = error < 2 * growing[f"{channel}_growth_rate_error_per_h"]
            rows.append(
                {
                    "scene": name,
                    "channel": channel,
                    "called / droplets": f"{len(called)} / {len(tracks)}",
                    "wrong calls": int((called[f"{channel}_grows"] != (called.true_growth_rate_per_h > 0)).sum()),
                    "median rate error": f"{(error / growing.true_growth_rate_per_h).median():.1%}",
                    "within 2 standard errors": f"{is_covered.mean():.0%}",
                    "median lag error (min)": round(
                        (growing[f"{channel}_lag_s"] - growing.true_lag_s).abs().median() / 60
                    ),
                    "added time, both channels": added_fraction,
                }
            )
    print_table("Growth (simulated)", rows)


def benchmark_affinity(directory, names):
    """Score the dissociation constants of single secreting cells whose true Kd is within the calibrated range."""
    rows = []
    for seed, name in enumerate(names):
        simulation = AFFINITY_EXPERIMENT.with_changes(chamber={"seed": 40 + seed}, **AFFINITY_SCENES[name])
        curve = calibrate_simulated_references(Path(tempfile.mkdtemp(dir=directory)), simulation)
        readout = {"beadline": ["Cy5"], "antigen": ["FITC"]}
        run, tracks, seconds = run_scene(directory, simulation, readout=readout, assay={"curves": [curve]})
        limits = run.manifest.settings.assay.affinity_curve
        cells = tracks.query("true_cells == 1 and true_secretor")
        cells = cells[cells.true_kd_nm.between(limits.lowest_kd_nm, limits.highest_kd_nm)]
        is_covered = cells.true_kd_nm.between(cells.kd_nm_low.fillna(0), cells.kd_nm_high.fillna(np.inf))
        rows.append(
            {
                "scene": name,
                "secretors": len(cells),
                "with a Kd": cells.kd_nm.count(),
                "within twofold": int((cells.kd_nm / cells.true_kd_nm).between(0.5, 2).sum()),
                "median error": f"{np.expm1(np.abs(np.log(cells.kd_nm / cells.true_kd_nm)).median()):.0%}",
                "limits hold": f"{is_covered[cells.antigen_slope.notna()].mean():.0%}",
                "added time": measure_added_fraction(run, "antigen", seconds),
            }
        )
    print_table("Affinity (simulated)", rows)


def main(full=False):
    """Run the benchmarks, with every scene if `full`."""
    scene_count = None if full else 1
    with tempfile.TemporaryDirectory() as directory:
        benchmark_digital(directory, list(DIGITAL_SCENES))
        benchmark_growth(directory, list(GROWTH_SCENES)[:scene_count])
        benchmark_affinity(directory, list(AFFINITY_SCENES)[:scene_count])


if __name__ == "__main__":
    main("--full" in sys.argv)
