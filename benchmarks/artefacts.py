"""Secretor calls and rates under each artefact of the simulator, on the true circles and links."""

import numpy as np
import pandas as pd

from benchmarks.common import print_table
from benchmarks.readout import ROLES, STANDARDS_NM, make_scene, render_movie
from dropscope.droplets.assays.analysis import analyse_assays
from dropscope.droplets.assays.secretion.calibration import calibrate
from dropscope.droplets.assays.settings import AssaySettings
from dropscope.droplets.readout.frame import measure_frame
from dropscope.droplets.readout.settings import ReadoutSettings
from dropscope.simulate.droplets.movie import render_droplets
from dropscope.simulate.droplets.settings import SecretionChannel

PROBES = ("FITC", "TRITC")
READOUT = ReadoutSettings(beadline=PROBES)
SPILLOVER = {"spillover": {"FITC": {"TRITC": 0.05}, "DAPI": {"FITC": 0.05}}}
ARTEFACTS = {
    "None": {},
    "Spillover, 5%": {"artefacts": SPILLOVER},
    "Carry-over, 4 nM": {"assay": {"standards_nm": (4,)}},
    "Motion between channels, 1 px": {"artefacts": {"channel_motion_px": 1}},
    "Evaporation, 25%": {"artefacts": {"evaporation": 0.25}},
    "Aggregates in 10% of the droplets": {"assay": {"aggregates": 0.1}},
    "Secretion in the first interval only": {"assay": {"duration_s": 600, "rate": 120}},
    "Focus drift of one channel, to 1.9 px": {"artefacts": {"defocus": {"FITC": 2}}},
    "Neighbours' glow, 10%": {"artefacts": {"glow": 0.1}},
    "Bleaching of one channel, 15% a frame": {"artefacts": {"bleaching": {"FITC": 0.15}}},
    "Fluorescent dust, 0.3 a droplet": {"artefacts": {"dust": 0.3}},
    "Probe on cells, and 20% dead": {"assay": {"cell_brightness": 8}, "fates": {"dead_fraction": 0.2}},
    "Division": {"fates": {"daughter_fraction": 1}},
    "Lines that split and deform": {"beadline": {"splits": 2.5, "change": 3}},
}
ARTEFACTS["The first five together, at 2 nM"] = {
    "artefacts": SPILLOVER | {"channel_motion_px": 1, "evaporation": 0.25},
    "assay": {"standards_nm": (2,), "aggregates": 0.1},
}


def fit_curves(spillover):
    """Calibrate each probe on standards that hold both probes and one analyte."""
    curves = []
    for probe in PROBES:
        movies = []
        for seed, nm in enumerate(STANDARDS_NM[:-1]):
            assays = [SecretionChannel(channel=name, standards_nm=(nm * (name == probe),)) for name in PROBES]
            scene = make_scene(
                size=(16, 14), frames=1, seed=seed, cells={"mean": 0}, assays=assays, artefacts=spillover
            )
            movies.append(render_movie(scene)[0])
        curves.append(calibrate(movies, probe, STANDARDS_NM[:-1]).curve)
    return curves


def measure_scene(scene):
    """Measure the true circles, and return them with the ground truth as true_..."""
    pixels, truth = render_droplets(scene)
    chamber = scene.chamber
    margin = np.minimum(np.minimum(truth.x, chamber.width - truth.x), np.minimum(truth.y, chamber.height - truth.y))
    truth = truth[truth.kind == "droplet"].assign(at_border=margin < 1.3 * truth.radius)
    tables = [
        measure_frame(
            dict(zip(scene.channels, pixels[frame], strict=True)).get, scene.channels, ROLES, rows, READOUT, None
        )
        for frame, rows in truth.groupby("frame")
    ]
    keys = truth[["frame", "time_s", "x", "y", "radius", "at_border"]].assign(track=truth.truth, link_probability=1.0)
    return keys.join(pd.concat(tables)), truth


def score_artefact(changes, curves):
    """Score the droplets with cells that stay in view, in the worse of the two channels."""
    changes = dict(changes)
    assay = {"latest_onset": 0} | changes.pop("assay", {})
    assays = [SecretionChannel(channel=name, **assay) for name in PROBES]
    scene = make_scene(size=(50, 40), frames=6, motion=0.3, interval_s=720, assays=assays, **changes)
    measured, truth = measure_scene(scene)
    analysis = analyse_assays(
        measured, scene.channels, READOUT, AssaySettings(curves=curves), scene.pixel_size_um, "Brightfield"
    )
    tracks = analysis.tracks.set_index("track").query("frames == 6 and not at_border")
    last = truth[truth.frame == 5].set_index("truth").loc[tracks.index].query("cells > 0")
    tracks = tracks.loc[last.index]
    scores = []
    for probe in PROBES:
        rate = last[f"{probe}_rate"] * min(assay.get("duration_s", np.inf) / last.time_s.max(), 1)
        error = (tracks[f"{probe}_rate_per_s"].fillna(0) - rate).abs()[rate > 0]
        scores.append(
            {
                "wrong calls": (tracks[f"{probe}_secretor"].fillna(False) != (rate > 0)).mean(),
                "wrong by protocol": (tracks[f"{probe}_secretor_protocol"].fillna(False) != (rate > 0)).mean(),
                "median rate error": (error / rate).median(),
                "beyond two errors": 1 - (error <= 2 * tracks[f"{probe}_rate_error_per_s"][rate > 0]).mean(),
            }
        )
    return {"droplets": len(tracks), **pd.DataFrame(scores).max()}


def main():
    """Score every artefact."""
    curves = {False: fit_curves({}), True: fit_curves(SPILLOVER)}
    rows = [
        {"artefact": name, **score_artefact(changes, curves["spillover" in changes.get("artefacts", {})])}
        for name, changes in ARTEFACTS.items()
    ]
    print_table("Calls and rates under artefacts (simulated)", rows)


if __name__ == "__main__":
    main()
