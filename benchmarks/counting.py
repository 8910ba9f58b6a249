"""Label-free counting on simulated droplets. `--full` also trains each network, which needs a GPU.

`--real IMAGES CIRCLES` instead uses real images. CIRCLES has `x`, `y`, `radius`, `cells`, and `image` or `frame`.
Each `--labels N` adds a model that is fine-tuned on N of those droplets.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import measure_seconds, print_table
from benchmarks.counting_peers import PEERS, SIZE, count_with
from benchmarks.counting_samples import (
    FIRST_SEED,
    benchmark_bacteria,
    benchmark_loading,
    benchmark_real,
    select_whole_droplets,
)
from dropscope.core.parallel import map_in_threads
from dropscope.counting.counts import count_label_free, get_count_classes
from dropscope.counting.crops import crop_droplets
from dropscope.models.model import load_model
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import render_droplets
from dropscope.simulate.droplets.settings import Beadline, Cells, DropletSimulation
from dropscope.train.classification.dataset import Dataset
from dropscope.train.classification.trainer import fit_classifier, predict_logits
from dropscope.train.counter.networks import ARCHITECTURES, HALF_WIDTH_RADII
from dropscope.train.counter.trainer import build_counter_card, build_counter_task
from dropscope.train.engine.export import export_model

CLASSES = get_count_classes(2)
# The paper's numbers of training images for each class, with a beadline and without.
EXAMPLES_PER_CLASS = {True: 16_000, False: 2_500}
MIN_EXAMPLES_PER_FIELD = 140  # of the rarest class
Field = tuple[np.ndarray, pd.DataFrame]


def render_fields(beadline: bool, seeds: range) -> list[Field]:
    """Render default chambers, each with its own focus and illumination, and list the droplets fully in view."""

    def render(seed: int) -> Field:
        chamber = Chamber(frames=1, seed=FIRST_SEED + seed)
        line = Beadline() if beadline else None
        pixels, truth = render_droplets(
            DropletSimulation(chamber=chamber, beadline=line, cells=Cells(mean=1), stain=None)
        )
        return pixels[0, 0], select_whole_droplets(truth, pixels[0, 0])

    return list(map_in_threads(render, seeds))


def build_dataset(images: list[Field], size: int) -> Dataset:
    """Crop and label the droplets of some fields."""
    crops = np.concatenate([crop_droplets(image, truth, size, HALF_WIDTH_RADII) for image, truth in images])
    cells = np.concatenate([truth.cells.clip(upper=2) for _, truth in images])
    return Dataset(crops, pd.DataFrame({"label": np.array(CLASSES)[cells]}), CLASSES)


def compute_accuracies(predictions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Compute each class's recall in percent, and their mean."""
    accuracy = {name: 100 * np.mean(predictions[labels == index] == index) for index, name in enumerate(CLASSES)}
    return accuracy | {"mean": np.mean(list(accuracy.values()))}


def evaluate_baselines(beadline: bool, test_fields: list[Field]) -> list[dict[str, object]]:
    """Evaluate the tuned classical methods and the bundled model."""
    test = build_dataset(test_fields, SIZE)
    tuning = build_dataset(render_fields(beadline, range(100, 101)), SIZE)
    rows = []
    for name, (method, settings) in PEERS.items():
        best = max(
            settings,
            key=lambda setting: compute_accuracies(count_with(method, setting, tuning.crops), tuning.labels)["mean"],
        )
        rows.append({"method": name, **compute_accuracies(count_with(method, best, test.crops), test.labels)})
    cells = pd.concat([count_label_free(*field, min_confidence=0).cells for field in test_fields]).to_numpy(
        int, na_value=-1
    )
    return [*rows, {"method": "Bundled counter, no fine-tuning", **compute_accuracies(cells, test.labels)}]


def evaluate_architecture(beadline: bool, test_fields: list[Field], architecture: str) -> dict[str, object]:
    """Train one architecture, and evaluate it."""
    size = ARCHITECTURES[architecture].crop_size
    field_count = EXAMPLES_PER_CLASS[beadline] // MIN_EXAMPLES_PER_FIELD
    data = build_dataset(render_fields(beadline, range(100, 100 + field_count)), size)
    test = build_dataset(test_fields, size)
    rows = data.table.groupby("label").head(EXAMPLES_PER_CLASS[beadline]).index.to_numpy()
    recipe = build_counter_task(architecture, example_count=len(rows))
    network = fit_classifier(data, recipe, recipe.settings, rows, None)[0]
    predictions = predict_logits(network, test.crops).argmax(1).cpu().numpy()
    return {"method": f"{architecture}, {recipe.settings.steps} steps", **compute_accuracies(predictions, test.labels)}


def measure_speeds(field: Field) -> list[dict[str, object]]:
    """Time both networks in ONNX Runtime, including cropping. Speed does not depend on the weights."""
    image, truth = field
    with tempfile.TemporaryDirectory() as directory:
        overrides = {"classes": CLASSES, "decision": load_model(None, "counter").card.decision}
        card = build_counter_card("resnet50").model_copy(update=overrides)
        path = Path(directory, "resnet.onnx")
        example = crop_droplets(image, truth[:2], **card.input)
        resnet = export_model(
            ARCHITECTURES["resnet50"].build_network(3), example, card, path, outputs=("probabilities", "novelty")
        )
    repeated = pd.concat([truth] * 16, ignore_index=True)
    resnet_rate = 64 / measure_seconds(lambda: count_label_free(image, truth[:64], resnet))
    default_rate = len(repeated) / measure_seconds(lambda: count_label_free(image, repeated))
    return [
        {"method": name, "droplets per second": rate, "ratio": rate / resnet_rate}
        for name, rate in (("ResNet-50 recipe, 128 px", resnet_rate), ("Default", default_rate))
    ]


def main() -> None:
    """Run all counting benchmarks."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--real", type=Path, nargs=2)
    parser.add_argument("--labels", type=int, action="append", default=[])
    options = parser.parse_args()
    if options.real:
        benchmark_real(options.real[0], pd.read_csv(options.real[1]), options.labels)
        return
    benchmark_loading()
    benchmark_bacteria()
    for beadline in True, False:
        test_fields = render_fields(beadline, range(10))
        rows = evaluate_baselines(beadline, test_fields)
        if options.full:
            rows += [evaluate_architecture(beadline, test_fields, architecture) for architecture in ARCHITECTURES]
        print_table(f"Accuracy (%), {'with' if beadline else 'without'} a beadline (simulated)", rows)
    print_table("Speed of counting (simulated)", measure_speeds(test_fields[0]))


if __name__ == "__main__":
    main()
