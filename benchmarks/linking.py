"""The linker's accuracy beside its peers, and its calibration: python -m benchmarks.linking [--full]."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product

import pandas as pd
import trackpy

from benchmarks import linking_peers as peers
from benchmarks.common import print_table
from dropscope.api.tracks import evaluate, link_table
from dropscope.link.settings import LinkSettings
from dropscope.simulate.droplets.detections import make_chamber, simulate_detections
from tests.link.random_walks import simulate_random_walks

LINKERS: dict[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
    "dropscope": partial(link_table, settings=LinkSettings(min_probability=0)),
    "paper's cost": partial(link_table, settings=LinkSettings(min_probability=0, method="paper")),
    "POT, dense": peers.link_with_pot,
    "trackpy": peers.link_with_trackpy,
    "laptrack": peers.link_with_laptrack,
    "10 px rule": peers.link_within_10_px,
}
MOTIONS = {
    "0.2 diameters": {"motion": 0.2},
    "0.2, stage jumps": {"motion": 0.2, "stage_jumps": 5},
    "1 diameter": {"motion": 1},
    "3 diameters": {"motion": 3},
    "5, fully mixed": {"motion": 5, "mixing": 1, "still_share": 0},
}
RANDOM_WALKS = ((0.01, 0, 0), (0.03, 0, 0), (0.08, 0, 0), (0.03, 0.1, 0.1))
"""The step, the missed fraction and the drift."""
FEATURE_NOISE = {"none": None, "weak": 1.0, "good": 0.3}


def benchmark_accuracy(droplet_count: int) -> None:
    """Print each linker's recall and yield, by motion and feature quality."""
    rows = []
    for seed, (motion, chamber) in enumerate(MOTIONS.items(), 500):
        for features, noise in FEATURE_NOISE.items():
            table = simulate_detections(make_chamber(droplet_count, frames=3, seed=seed, **chamber), noise)
            scores = {
                name: evaluate(link(table)).figures
                for name, link in LINKERS.items()
                if noise is None or name in ("dropscope", "paper's cost", "POT, dense")
            }
            cells = {name: f"{score['recall']:.2f} / {score['yield_at_99']:.2f}" for name, score in scores.items()}
            rows.append({"Motion a frame": motion, "Features": features} | cells)
    print_table(f"Recall / fraction of links found at 99% precision, {droplet_count:,} simulated droplets", rows)


def benchmark_calibration(droplet_count: int, seed_count: int) -> None:
    """Print the pooled and the worst calibration error. Errors are spatially correlated, so single movies vary."""
    rows = []
    for motion, chamber in MOTIONS.items():
        row: dict[str, object] = {"Motion a frame": motion}
        for features, noise in FEATURE_NOISE.items():
            chambers = (make_chamber(droplet_count, frames=3, seed=700 + seed, **chamber) for seed in range(seed_count))
            tracks = [LINKERS["dropscope"](simulate_detections(instance, noise)) for instance in chambers]
            combined = pd.concat(movie.assign(position=seed) for seed, movie in enumerate(tracks))
            pooled, *single = (evaluate(table).figures["calibration_error"] for table in (combined, *tracks))
            row[f"Features: {features}"] = f"{pooled:.3f} ({max(single):.3f})"
        rows.append(row)
    print_table(
        f"Calibration error over {seed_count} movies of {droplet_count:,} simulated droplets (and of the worst)", rows
    )


def benchmark_missed_detections(droplet_count: int) -> None:
    """Print the errors among the links that are kept by default, as more detections are missing."""
    rows = []
    for seed, (motion, missed) in enumerate(product((0.3, 3), (0.1, 0.3)), 800):
        table = simulate_detections(make_chamber(droplet_count, frames=3, motion=motion, seed=seed), 0.5, missed)
        tracks = link_table(table)
        figures = evaluate(tracks).figures
        rows.append(
            {
                "Motion a frame, diameters": motion,
                "Missed": missed,
                "Recall": figures["recall"],
                "Wrong links": round(figures["links"] * (1 - figures["precision"])),
                "Expected from the probabilities": (1 - tracks.link_probability).sum(),
            }
        )
    print_table(f"Missed detections among {droplet_count:,} simulated droplets with features", rows)


def benchmark_long_tables(frame_count: int) -> None:
    """Print recall and errors for 50 diffusing objects, beside trackpy with a search range of five steps."""
    trackpy.quiet()
    rows = []
    for step, missed, drift in RANDOM_WALKS:
        table = simulate_random_walks(50, frame_count, step, missed=missed, drift=drift, seed=900)
        run_trackpy = partial(trackpy.link, table, 5 * step + drift, memory=2 if missed else 0)
        tracks = link_table(table)
        figures = evaluate(tracks).figures
        all_figures = evaluate(LINKERS["dropscope"](table)).figures
        rows.append(
            {
                "Step, missed, drift": f"{step}, {missed}, {drift}",
                "Recall": f"{all_figures['recall']:.4f}",
                "trackpy's": f"{evaluate(run_trackpy().rename(columns={'particle': 'track'})).figures['recall']:.4f}",
                "Calibration error": f"{all_figures['calibration_error']:.4f}",
                "Wrong kept links": round(figures["links"] * (1 - figures["precision"])),
                "Expected": (1 - tracks.link_probability).sum(),
            }
        )
    print_table(f"{frame_count:,} frames of 50 simulated random walks; lengths in spacings", rows)


def main(full: bool = False) -> None:
    """Run all benchmarks, at full size if `full`."""
    warnings.simplefilter("ignore")  # The peers warn of what they cannot solve.
    benchmark_accuracy(2000 if full else 600)
    benchmark_calibration(*((2000, 6) if full else (600, 3)))
    benchmark_missed_detections(2000 if full else 600)
    benchmark_long_tables(2000 if full else 200)


if __name__ == "__main__":
    main("--full" in sys.argv)
