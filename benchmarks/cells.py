"""Cell types, deaths and divisions against the simulator's truth, and their share of a run's time."""

import tempfile
from pathlib import Path

import pandas as pd
from scipy.spatial import KDTree

import dropscope
from benchmarks.common import print_table

FRAME_COUNT = 8
STAINS = ["DAPI", "Green"]
SETTINGS = dropscope.RunSettings(stain=STAINS, death_stain="PI")
SCENES = {
    "Dead cells keep 40% of their dye": {},
    "Dead cells lose their dye, 10% bleed-through": {"retained_dye": 0, "bleed_through": 0.1},
    "Divisions": {"daughter_fraction": 0.4, "killing_rate_per_h": 0},
}


def score_run(run: dropscope.Run, truth: pd.DataFrame) -> dict[str, object]:
    """Score the tracks that were followed throughout."""
    tracks = run.tracks.query(f"first_frame == 0 and sure_until_frame == {FRAME_COUNT - 1} and not at_border")
    first = truth[truth.frame == 0]
    expected = first.iloc[KDTree(first[["x", "y"]]).query(tracks[["x", "y"]])[1]].set_axis(tracks.index)
    counts = [f"{stain}_cells" for stain in STAINS]
    death_s = expected.truth.map(truth[truth.Green_dead_count > 0].groupby("truth").time_s.min())
    is_timed = tracks.Green_death_time_s.fillna(-1) == death_s.fillna(-1)
    divides = expected.truth.map(truth.groupby("truth").cells.max()) > expected.cells
    is_called = tracks[[f"{stain}_division_time_s" for stain in STAINS]].notna().any(axis=1)
    return {
        "Occupied droplets": int((expected.cells > 0).sum()),
        "Both counts right": f"{(tracks[counts] == expected[counts]).all(axis=1)[expected.cells > 0].mean():.1%}",
        "Target's death time right": f"{is_timed[expected.Green_cells == 1].mean():.1%}",
        "Divisions found": f"{(is_called & divides).sum()} of {divides.sum()}",
        "False divisions": int((is_called & ~divides).sum()),
    }


def main() -> None:
    """Print the accuracy in each scene."""
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for seed, (name, fates) in enumerate(SCENES.items(), 100):
            chamber = {"width": 1000, "height": 760, "frames": FRAME_COUNT, "motion": 0.2, "fusion": 0, "seed": seed}
            simulation = dropscope.DropletSimulation(
                chamber=chamber, beadline=None, cells={"mean": 1.2}, fates={"target_stain": "Green", **fates}
            )
            movie = Path(directory) / f"{seed}.ome.tif"
            truth = dropscope.simulate_droplets(movie, simulation)
            rows.append({"Scene": name} | score_run(dropscope.run(movie, movie.with_suffix(""), SETTINGS), truth))
        print_table("Types, deaths and divisions", rows)


if __name__ == "__main__":
    main()
