"""Depth models on simulated movies: their error within the trained range, and their abstention outside it."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import print_table
from benchmarks.swimmer_optics import render_thin_cell
from dropscope.io.movie.movie import Movie
from dropscope.simulate.swimmers.movie import SwimmerSimulation, render_swimmers
from dropscope.simulate.swimmers.optics import render_cell
from dropscope.swimmers.metrics import compute_depth_metrics, pair_with_truth
from dropscope.swimmers.pipeline import swim
from dropscope.swimmers.settings import SwimSettings

RENDERERS = {"simulator": render_cell, "thin cells": render_thin_cell}
TEST_SLIDES = {
    "film, 0 to -500 um, noisier and brighter": {"gap": 0, "noise": 4, "gain": 1.3, "shading": -0.3},
    "260 um gap, -100 to -400 um, cleaner and dimmer": {"depths": (-100, -250, -400), "noise": 1, "gain": 0.8},
}
RANGE_DEPTHS_UM = (400, 300, 200, 150, 100, 50, 0, -100, -300, -500, -600, -700, -900)
FRAMES_PER_DEPTH = 16
STAGE_TRAVEL = SwimSettings(medium_index=1)


def render_movie(renderer: str, **settings: object) -> tuple[Movie, pd.DataFrame]:
    """Render a movie in memory, with its truth in micrometres of stage travel."""
    scene = SwimmerSimulation(**settings)
    frames, truth = render_swimmers(scene, RENDERERS[renderer])
    movie = Movie.from_array(np.stack(list(frames)), pixel_size_um=scene.pixel_size)
    return movie, truth.assign(z_um=truth.defocus_um)


def train_models(directory: Path, renderer: str, architectures: list[str], seed: int) -> dict[str, Path]:
    """Train each architecture on one tilted slide."""
    from dropscope.train.depth.trainer import train_depth

    movie, _ = render_movie(renderer, seed=seed)
    models = {name: directory / f"{renderer} {name}.onnx" for name in architectures}
    rows = []
    for name, path in models.items():
        start = time.process_time()
        card = train_depth(movie, path, tilt=9.4, architecture=name, seed=seed).model.card
        record = {key: card.training[key] for key in ("crops", "tracks", "range_um")}
        rows.append({"recipe": name, "processor seconds": time.process_time() - start, **record})
    print_table(f"Training on 600 frames ({renderer})", rows)
    return models


def benchmark_flat_slides(renderer: str, models: dict[str, Path]) -> None:
    """Print each model's accuracy on flat slides."""
    rows = []
    for slide, overrides in TEST_SLIDES.items():
        movie, truth = render_movie(renderer, slide="stepped", frames=240, seed=100, **overrides)
        for name, model in models.items():
            table = swim(movie, STAGE_TRAVEL, model=model).table
            if name == "paper":  # Unobstructed crops only, without smoothing or range checks.
                table["z_um"] = table.z_raw_um.mask(table.overlapping | table.at_border)
            pairs = pair_with_truth(table, truth)
            scores = compute_depth_metrics(pairs.z_um, pairs.true_z_um, pairs.z_std_um)
            rows.append({"slide": slide, "recipe": name, **scores})
    print_table(f"Depth on flat slides, in micrometres of stage travel ({renderer})", rows)


def benchmark_range(renderer: str, model: Path) -> None:
    """Print the fraction of detections with no depth, within and beyond the trained range."""
    frame_count = FRAMES_PER_DEPTH * len(RANGE_DEPTHS_UM)
    movie, _ = render_movie(
        renderer, slide="stepped", gap=0, depths=RANGE_DEPTHS_UM, frames=frame_count, frame_rate=10, noise=3, seed=101
    )
    table = swim(movie, STAGE_TRAVEL, model=model).table
    true_depth = np.take(RANGE_DEPTHS_UM, table.frame // FRAMES_PER_DEPTH)
    scores = {"no depth": table.z_um.isna(), "bias of the others": table.z_um - true_depth}
    rows = pd.DataFrame(scores).groupby(true_depth).mean().rename_axis("depth").reset_index()
    print_table(f"A film stepped through and beyond the trained range ({renderer})", rows.to_dict("records"))


def benchmark_depth(directory: Path, renderer: str, architectures: list[str], seed: int) -> Path:
    """Train and test with one renderer, and return the path of the default architecture's model."""
    models = train_models(directory, renderer, architectures, seed)
    benchmark_flat_slides(renderer, models)
    benchmark_range(renderer, models["ensemble"])
    return models["ensemble"]
