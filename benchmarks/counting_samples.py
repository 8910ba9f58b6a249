"""The bundled counter on whole samples: its loading, its abstention on bacteria, and its accuracy on real images."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from benchmarks.common import print_table
from dropscope.api.counts import count
from dropscope.counting.counts import count_label_free
from dropscope.counting.loading import estimate_loading
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import render_droplets
from dropscope.simulate.droplets.settings import Cells, DropletSimulation, Optics
from dropscope.train.counter import train_counter
from recipes.counter import render_image, sample_scene

FIRST_SEED = 10**6  # far from the scenes that the bundled models were trained on
LOADING_SCENE_COUNT = 45
BACTERIUM_SD_PX = 1.2
BACTERIA_RADII_PX = (14, 18, 22, 28)
BACTERIA_SNRS = (2, 3, 4, 6, 10)


def benchmark_loading() -> None:
    """Print the error and the coverage of `estimate_loading` on unseen scenes of the counter's recipe."""
    rows = []
    for seed in range(FIRST_SEED, FIRST_SEED + LOADING_SCENE_COUNT):
        rng = np.random.default_rng(seed)
        scene = sample_scene(seed, "", rng)
        cells = scene.cells.model_copy(update={"mean": -np.log(1 - (0.1, 0.35, 0.65)[seed % 3])})
        image, droplets = render_image(scene.model_copy(update={"cells": cells}), rng)
        droplets = select_whole_droplets(droplets, image)
        if loading := estimate_loading(count_label_free(image, droplets[["x", "y", "radius"]])):
            expected = (droplets.cells > 0).mean()
            error = abs(loading.occupied_fraction - expected)
            rows.append({"mean error": error, "covered": loading.low <= expected <= loading.high})
    print_table("Loading (simulated)", [{"scenes with an estimate": len(rows), **pd.DataFrame(rows).mean()}])


def select_whole_droplets(droplets: pd.DataFrame, image: np.ndarray) -> pd.DataFrame:
    """Select the droplets that are fully in view."""
    height, width = image.shape
    border_distance = np.minimum.reduce([droplets.x, droplets.y, width - droplets.x, height - droplets.y])
    return droplets[border_distance > droplets.radius]


def render_empty_field(radius: int, dust: float, seed: int) -> tuple[np.ndarray, pd.DataFrame]:
    """Render about 120 droplets with no cells and no beadline."""
    chamber = Chamber(width=26 * radius, height=22 * radius, radius=radius, frames=1, seed=FIRST_SEED + seed)
    scene = DropletSimulation(
        chamber=chamber, beadline=None, stain=None, cells=Cells(mean=0, debris=0), optics=Optics(dust=dust)
    )
    pixels, droplets = render_droplets(scene)
    image = pixels[0, 0].astype(np.float32)
    return image, select_whole_droplets(droplets, image)[["x", "y", "radius"]]


def add_bacteria(image: np.ndarray, droplets: pd.DataFrame, snr: float, rng: np.random.Generator) -> np.ndarray:
    """Add a dark Gaussian spot to each droplet. `snr` is its signal-to-noise ratio under an ideal matched filter."""
    x, y = droplets[["x", "y"]].to_numpy().T
    rows, columns = (np.round(axis).astype(int)[:, None] + np.arange(-4, 5) for axis in (y, x))
    noise_sd = np.diff(image[rows[:, :, None], columns[:, None]]).std(axis=(1, 2)).mean() / np.sqrt(2)
    offset = 0.85 * droplets.radius.to_numpy() * np.sqrt(rng.random(len(x))) * np.exp(2j * np.pi * rng.random(len(x)))
    impulses = np.zeros_like(image)
    impulses[np.round(y + offset.imag).astype(int), np.round(x + offset.real).astype(int)] = 1
    return image - snr * noise_sd * 2 * np.sqrt(np.pi) * BACTERIUM_SD_PX * cv2.GaussianBlur(
        impulses, (0, 0), BACTERIUM_SD_PX
    )


def is_uncounted(image: np.ndarray, droplets: pd.DataFrame) -> bool:
    """Test whether the counter abstains on a whole image."""
    return bool(count_label_free(image, droplets).p_empty.isna().all())


def benchmark_bacteria() -> None:
    """Print how many fields get no counts, by the visibility and the frequency of their bacteria."""
    rng = np.random.default_rng(0)
    fields = [render_empty_field(radius, 0.02, seed) for seed, radius in enumerate(2 * BACTERIA_RADII_PX)]
    rows = []
    for fraction in 0.1, 0.3, 0.6:
        row = {"droplets with a bacterium": fraction}
        for snr in BACTERIA_SNRS:
            row[f"SNR {snr}"] = sum(
                is_uncounted(add_bacteria(image, droplets.sample(frac=fraction, random_state=rng), snr, rng), droplets)
                for image, droplets in fields
            )
        rows.append(row)
    print_table(f"Fields of {len(fields)} that get no counts (simulated)", rows)
    radii = list(enumerate(4 * BACTERIA_RADII_PX))
    row = {
        f"dust {dust}": sum(is_uncounted(*render_empty_field(radius, dust, seed)) for seed, radius in radii)
        for dust in (0.0, 0.02, 0.05)
    }
    print_table(f"Empty fields of {len(radii)} that get no counts (simulated)", [row])


def score_counts(counts: pd.DataFrame) -> dict[str, float]:
    """Compute the accuracy in percent, overall and for each class. A missing count is wrong."""
    labels = counts.cells_given.clip(upper=2)
    is_correct = 100.0 * counts.cells.eq(labels).fillna(False).astype(bool)
    by_class = is_correct.groupby(labels).mean().rename(dict(enumerate(["empty", "single", "several"])))
    return {"tested": len(counts), "accuracy": is_correct.mean(), **by_class}


def benchmark_real(images: Path, circles: pd.DataFrame, label_counts: list[int]) -> None:
    """Print the bundled model's results on labelled images, and those of models that are fine-tuned on some of them."""
    field = circles["image" if "image" in circles else "frame"]
    counts = count(images, circles)
    loading = estimate_loading(counts)
    empty_counts = count(images, circles[circles.cells == 0])
    row = {
        "counted (%)": 100 * counts.cells.notna().mean(),
        "correct of those (%)": score_counts(counts.dropna(subset="cells"))["accuracy"],
        "labelled with cells (%)": 100 * (circles.cells > 0).mean(),
        "mean of the probabilities (%)": 100 * (1 - counts.p_empty.mean()),
        "loading": loading and loading.describe(),
        "images": field.nunique(),
        "abstentions": counts.groupby(field.name).p_empty.count().eq(0).sum(),
        "the same, empty droplets only": empty_counts.groupby(field.name).p_empty.count().eq(0).sum(),
    }
    print_table("The bundled model at its default threshold (real)", [row])

    is_tested = pd.factorize(field, sort=True)[0] % 2 == 1
    rows = [{"labels": 0, **score_counts(count(images, circles[is_tested], min_confidence=0))}]
    with tempfile.TemporaryDirectory() as directory:
        for label_count in label_counts:
            labels = circles[~is_tested].sample(frac=1, random_state=0)[:label_count]
            model = train_counter(images, Path(directory, f"{label_count}.onnx"), labels=labels).model
            rows.append({"labels": len(labels), **score_counts(count(images, circles[is_tested], model))})
    print_table("Accuracy (%) on every second image, after training on the others (real)", rows)
