"""The bundled encoder beside the tracking paper's recipe and plain pixels, on simulations unlike its training data.

The paper's recipe is trained as the paper trained it, on pairs from experiments of the very kinds that it is tested on.
That takes minutes on a GPU and hours without: --full does it, and --paper FILE keeps the model for the next time.
Without either, its network is timed with untrained weights.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from benchmarks.common import print_table
from dropscope.detect.droplets.circles import find_circles
from dropscope.droplets.appearance import embed, make_crop_function
from dropscope.droplets.pipeline import run
from dropscope.droplets.settings import RunSettings
from dropscope.io.movie.movie import Movie
from dropscope.link.settings import LinkSettings
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import render_droplets
from dropscope.simulate.droplets.settings import Beadline, Cells, DropletSimulation, Optics, Rim
from dropscope.tracks.metrics import attach_truth, score_tracks
from dropscope.train.encoder.contrastive import BatchShape
from dropscope.train.encoder.metrics import score_features
from dropscope.train.engine.loop import TrainingSettings
from recipes import encoder as recipe

SEED = 1_000_000  # far from the recipe's
FIELD_DIAMETERS = 40


def build_scenes(seed: int) -> dict[str, DropletSimulation]:
    """Build scenes whose radius, rim, beadline, illumination, and noise or blur lie outside the training ranges."""

    def build_chamber(radius: float, frames: int, **motion: float) -> Chamber:
        side = int(2 * radius * FIELD_DIAMETERS)
        return Chamber(width=side, height=side, radius=radius, frames=frames, still_share=0, seed=seed, **motion)

    mixed = {"motion": 4, "mixing": 3}  # 5.6 diameters a frame, and one neighbour in six stays a neighbour
    light = {"uneven_light": 0.55, "seams": 0.18, "flicker": 0.1}
    dark = {"rim": Rim(line=2.4, width=0.075), "optics": Optics(photons=350, blur_px=1.3, bits=8, gamma=1.6, **light)}
    faint = {"rim": Rim(line=0.35, shade=0.45, halo=-0.18), "optics": Optics(blur_px=0.28, ringing=1.1, **light)}
    return {
        "Large, dark, noisy": DropletSimulation(
            chamber=build_chamber(34, 4, **mixed), beadline=Beadline(density=2.2, angle=80), **dark
        ),
        "Small, faint, no stain": DropletSimulation(
            chamber=build_chamber(8.8, 4, **mixed), beadline=Beadline(density=0.45), stain=None, **faint
        ),
        "Cells only": DropletSimulation(
            chamber=build_chamber(22, 8, motion=1.1), beadline=None, cells=Cells(radius=0.3, mobility=0.6), **dark
        ),
    }


def train_paper(path: Path) -> None:
    """Train the paper's encoder on scenes of the kinds that it is tested on."""
    examples = [scene for seed in range(1, 41) for scene in build_scenes(SEED + seed).values()]
    recipe.train_on_scenes(
        examples, path, "paper", TrainingSettings(steps=3000, learning_rate=2e-3, rounds=6), BatchShape(4, 128)
    )


def score_tracking(settings: DropletSimulation, pixels: np.ndarray, truth: pd.DataFrame, encoder: Path | None) -> dict:
    """Score a whole `run`, on droplets that are fully in view."""
    movie = Movie.from_array(pixels, "TCYX", channels=settings.channels)
    with tempfile.TemporaryDirectory() as directory:
        droplets = run(movie, directory, RunSettings(encoder=encoder, link=LinkSettings(min_probability=0))).droplets
    droplets = droplets.assign(truth=attach_truth(droplets, truth))
    truth = select_fully_visible(truth, settings)
    droplets = droplets[
        droplets.truth.isna() | pd.MultiIndex.from_frame(droplets[["frame", "truth"]]).isin(truth.index)
    ]
    if settings.beadline is None:
        always_visible = truth[truth.cells > 0].groupby(truth.truth).size().loc[lambda size: size == len(pixels)].index
        tracks = droplets[droplets.truth.isin(always_visible)].groupby(["truth", "track"]).size()
        return {"occupied tracks correct throughout": (tracks == len(pixels)).sum() / len(always_visible)}
    figures = score_tracks(droplets, true_links=int(truth.duplicated("truth").sum())).figures
    return {name.replace("_", " "): figures[name] for name in ("recall", "yield_at_99", "calibration_error")}


def select_fully_visible(truth: pd.DataFrame, settings: DropletSimulation) -> pd.DataFrame:
    """Select the droplets that are fully in view, indexed by frame and identity."""
    chamber = settings.chamber
    margin = np.minimum.reduce([truth.x, truth.y, chamber.width - 1 - truth.x, chamber.height - 1 - truth.y])
    inside = truth[margin > truth.radius]
    return inside.set_axis(pd.MultiIndex.from_arrays([inside.frame.to_numpy(), inside.truth.to_numpy()]))


def score_retrieval(
    settings: DropletSimulation, pixels: np.ndarray, truth: pd.DataFrame, encoder: Path | str | None
) -> dict:
    """Score retrieval among 128 candidates, on detected circles. With no beadline, of occupied droplets only."""
    truth = select_fully_visible(truth, settings).reset_index(drop=True)
    tables = []
    features = []
    for frame in 0, 1:
        circles = find_circles(pixels[frame, 0]).assign(frame=frame)
        images = pixels[frame, 0], pixels[frame, 1] if settings.stain else None, circles
        features.append(
            make_crop_function(*images, 32, 0.7)(slice(None))[:, 0] if encoder == "pixels" else embed(*images, encoder)
        )
        tables.append(circles.assign(truth=attach_truth(circles, truth)).dropna(subset="truth").reset_index())
    pairs = tables[0].merge(tables[1].add_prefix("later_"), left_on="truth", right_on="later_truth").assign(group=0)
    if settings.beadline is None:
        pairs = pairs[pairs.truth.isin(truth.truth[truth.cells > 0])]
    pair_features = np.stack([features[0][pairs["index"]], features[1][pairs.later_index]], axis=1)
    scores = score_features(project_pixels(pair_features) if encoder == "pixels" else pair_features, pairs)
    return {"top-1": scores["top_1"], "top-5": scores["top_5"], "AUROC": scores["auroc"], "leakage": scores["leakage"]}


def project_pixels(crops: np.ndarray) -> np.ndarray:
    """Project crops on their first 20 principal components."""
    flat = crops.reshape(2 * len(crops), -1)
    flat = flat / flat.mean(axis=1, keepdims=True)
    return PCA(n_components=20, svd_solver="covariance_eigh").fit_transform(flat).reshape(len(crops), 2, -1)


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--paper", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        paper = options.paper or Path(directory) / "paper.onnx"
        trained = options.full or options.paper
        if trained and not paper.exists():
            train_paper(paper)
        encoders = {"bundled": None} | ({"paper's recipe": paper} if trained else {})
        rows = []
        for name, settings in build_scenes(SEED).items():
            movie = settings, *render_droplets(settings)
            for label, encoder in encoders.items():
                rows.append(
                    {"scene": name, "features": label}
                    | score_retrieval(*movie, encoder)
                    | score_tracking(*movie, encoder)
                )
            rows.append({"scene": name, "features": "20 components of the pixels"} | score_retrieval(*movie, "pixels"))
        print_table("Appearance on unfamiliar simulations", rows)


if __name__ == "__main__":
    main()
