"""Droplet detection on simulated images: speed beside OpenCV's Hough circles and the paper's recipe, and accuracy."""

import tracemalloc
from functools import partial
from itertools import product

import cv2
import numpy as np
import pandas as pd
from scipy.spatial import cKDTree

from benchmarks.common import measure_seconds, print_table
from dropscope.detect.droplets.circles import find_circles
from dropscope.detect.droplets.estimation import estimate_detection_parameters
from dropscope.detect.droplets.fusion import prepare_rim_pyramid
from dropscope.detect.droplets.metrics import count_matches
from dropscope.detect.droplets.rim_estimation import estimate_rim_parameters
from dropscope.detect.droplets.rim_search import find_round_droplets
from dropscope.imaging.outlines import compute_equal_area_radius, get_discs
from dropscope.imaging.pyramid import Pyramid
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import render_droplets
from dropscope.simulate.droplets.randomisation import sample_simulation
from dropscope.simulate.droplets.settings import DropletSimulation
from dropscope.simulate.stills.scene import render_still

SEEDS = range(2000, 2050)  # Held out from the detector's development.
STILL_SEEDS = range(3000, 3012)


def render_brightfield(scene: DropletSimulation) -> tuple[np.ndarray, pd.DataFrame]:
    """Render a scene's first image, with its truth."""
    pixels, truth = render_droplets(scene.model_copy(update={"stain": None}))
    return pixels[0, 0], truth


def render_chamber(radius: float, side: int) -> tuple[np.ndarray, pd.DataFrame]:
    """Render a square, packed chamber, with its truth."""
    return render_brightfield(DropletSimulation(chamber=Chamber(width=side, height=side, radius=radius, frames=1)))


def score_detections(found: pd.DataFrame, truth: pd.DataFrame, shape: tuple[int, ...]) -> dict[str, float]:
    """Compute F1 over the droplets fully in view, where a match lies within 0.4 radii, and the matches' RMS errors."""

    def match_circles(circles: pd.DataFrame, references: pd.DataFrame) -> pd.DataFrame:
        margin = 1.1 * circles.radius
        circles = circles[circles.x.between(margin, shape[1] - margin) & circles.y.between(margin, shape[0] - margin)]
        distance, nearest = cKDTree(references[["x", "y"]]).query(circles[["x", "y"]])
        pairs = pd.DataFrame({"centre": distance, "radius": np.append(references.radius, 0)[nearest] - circles.radius})
        return pairs.where(pairs.centre < 0.4 * circles.radius)

    truth_matches = match_circles(truth, found)
    found_matches = match_circles(found, truth)
    hits = truth_matches.centre.count() + found_matches.centre.count()
    errors = np.sqrt((truth_matches**2).mean())
    return {
        "F1": hits / (len(truth_matches) + len(found_matches)),
        "centre, px": errors.centre,
        "radius, px": errors.radius,
    }


def find_hough_circles(image: np.ndarray, radius: float, edge_threshold: int, vote_threshold: int) -> pd.DataFrame:
    """Run OpenCV's Hough circles within 15% of a radius."""
    limits = {"minRadius": int(0.85 * radius), "maxRadius": int(1.15 * radius) + 1}
    found = cv2.HoughCircles(
        image, cv2.HOUGH_GRADIENT, 1, 1.5 * radius, param1=edge_threshold, param2=vote_threshold, **limits
    )
    return pd.DataFrame(np.empty((0, 3)) if found is None else found.reshape(-1, 3), columns=["x", "y", "radius"])


def tune_hough(image: np.ndarray, truth: pd.DataFrame) -> partial:
    """Give Hough circles 8-bit pixels, the true radius, and the thresholds with the best F1."""
    image = cv2.normalize(image, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    detectors = (
        partial(find_hough_circles, image, truth.radius.median(), *pair) for pair in product((100, 40), (35, 22, 12))
    )
    return max(detectors, key=lambda detector: round(score_detections(detector(), truth, image.shape)["F1"], 3))


def list_methods(image: np.ndarray, truth: pd.DataFrame, has_paper: bool) -> dict[str, partial]:
    """List the detectors to compare on an image, with the tuned Hough transform first."""
    parameters = estimate_detection_parameters(image)
    methods = {
        "cv2.HoughCircles, tuned": tune_hough(image, truth),
        "dropscope, a movie's frame": partial(find_circles, image, parameters),
        "dropscope, with estimation": partial(find_circles, image),
    }
    return methods | ({"the paper's recipe": partial(find_circles, image, parameters, "paper")} if has_paper else {})


def benchmark_packed_chambers() -> None:
    """Print each method's accuracy on packed chambers."""
    rows = []
    for radius, side in (13, 1600), (22, 2400), (32, 3000):
        image, truth = render_chamber(radius, side)
        for name, method in list_methods(image, truth, has_paper=radius == 22).items():
            rows.append({"radius": radius, "method": name, **score_detections(method(), truth, image.shape)})
    print_table("Packed droplets with beadlines (simulated)", rows)


def classify_rim(scene: DropletSimulation) -> str:
    """Name a scene's kind of rim."""
    if scene.brightfield is None:
        return "fluorescent"
    if scene.rim.shade < 0 or scene.rim.line < 0:
        return "bright rim or phase contrast"
    return "dark line" if scene.rim.line >= 0.4 else "thick shaded rim"


def benchmark_accuracy() -> None:
    """Print the accuracy on randomised scenes, by kind of rim."""
    rows = []
    for seed in SEEDS:
        scene = sample_simulation(seed, droplets=100, radius=(8, 80), fluorescence_only=0.15)
        image, truth = render_brightfield(scene)
        baseline = score_detections(tune_hough(image, truth)(), truth, image.shape)
        result = score_detections(find_circles(image), truth, image.shape)
        rows.append(
            {
                "rim": classify_rim(scene),
                **result,
                "Hough's F1": baseline["F1"],
                "Hough's centre, px": baseline["centre, px"],
            }
        )
    table = pd.DataFrame(rows)
    groups = pd.concat([table, table.assign(rim="all")]).groupby("rim", sort=False)
    summary = groups.median().assign(**groups[["F1", "Hough's F1"]].mean(), scenes=groups.size())
    print_table(
        "Random microscopes, radius 8 to 80 px: mean F1, median RMS error", summary.reset_index().to_dict("records")
    )


def benchmark_shapes() -> None:
    """Print the recall and the precision on stills of any shape, with and without the network."""
    rows = []
    for kind, seed in product(("emulsion", "wells", "channels"), STILL_SEEDS):
        still = render_still(seed, 256, 12, kind)
        truth = pd.DataFrame({"x": still.centres[:, 0], "y": still.centres[:, 1]})
        truth["radius"] = compute_equal_area_radius(still.rays)
        rim = estimate_rim_parameters(still.image)
        circles = (
            pd.DataFrame(
                get_discs(find_round_droplets(prepare_rim_pyramid(Pyramid(still.image), rim), rim)),
                columns=truth.columns,
            )
            if rim
            else truth[:0]
        )
        results = {
            "dropscope": find_circles(still.image),
            "rim search alone": circles[circles.radius >= rim.min_radius] if rim else circles,
            "cv2.HoughCircles, tuned": tune_hough(still.image, truth)(),
        }
        for method, found in results.items():
            counts = count_matches(truth.to_numpy(), found[["x", "y", "radius"]].to_numpy(float), still.image.shape)
            rows.append({"kind": kind, "method": method, **counts._asdict()})
    totals = pd.DataFrame(rows).groupby(["kind", "method"], sort=False).sum()
    scores = totals[["labelled"]].assign(
        recall=totals.recalled / totals.labelled, precision=totals.correct / totals.found
    )
    print_table("Stills of any shape, radius 12 px (simulated)", scores.reset_index().to_dict("records"))


def benchmark_large_frames() -> None:
    """Print the speed and the peak memory at two frame sizes."""
    tile, _ = render_chamber(28, 2500)
    parameters = estimate_detection_parameters(tile)
    rows = []
    for repeats in 1, 4:
        image = np.tile(tile, (repeats, repeats))
        seconds = measure_seconds(partial(find_circles, image, parameters), 2)
        tracemalloc.start()
        droplets = len(find_circles(image, parameters))
        memory = tracemalloc.get_traced_memory()[1] / image.nbytes
        tracemalloc.stop()
        rows.append(
            {"side": len(image), "droplets": droplets, "Mpx/s": image.size / 1e6 / seconds, "memory / frame's": memory}
        )
    print_table("Large frames (simulated)", rows)


def main() -> None:
    """Run all detection benchmarks."""
    benchmark_packed_chambers()
    benchmark_accuracy()
    benchmark_shapes()
    benchmark_large_frames()


if __name__ == "__main__":
    main()
