"""The dispenser's decision on a simulated nozzle: each network's accuracy, and the time of a whole decision.

`--series FILE` instead validates each network on real cells, leaving one series out at a time. FILE is a NumPy archive
of `crops` (cells, 55, 55), `live` and `series`. `--folds` groups the series into fewer folds, and `--steps`
shortens each training.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold

from benchmarks.common import print_table
from dropscope.models.model import Model
from dropscope.simulate.dispenser import REGION, DispenserSimulation, render_dispenser
from dropscope.sorting.simulated_dataset import simulate_examples
from dropscope.sorting.sorter import Sorter, SortSettings
from dropscope.train.classification.dataset import Dataset
from dropscope.train.classification.trainer import fit_classifier, predict_logits
from dropscope.train.viability.networks import ARCHITECTURES
from dropscope.train.viability.trainer import DEFAULT_SETTINGS, build_viability_task, train_viability


def evaluate_model(model: Model | None, frames: list[np.ndarray], truth: pd.DataFrame) -> dict[str, object]:
    """Sort the frames, and measure the yield and the latency."""
    sorter = Sorter(model, SortSettings(region=REGION))
    decisions = []
    seconds = []
    for frame in frames:
        start = time.perf_counter()
        decisions.append(sorter.decide(frame))
        seconds.append(time.perf_counter() - start)
    log = truth.assign(ms=1000 * np.array(seconds), dispense=[decision.dispense for decision in decisions])
    log["probability"] = np.array([decision.probability for decision in decisions], float)
    wells = log[log.dispense]
    scored = log.dropna(subset="probability")
    is_viable = scored.viable > 0
    return {
        "wells": len(wells),
        "one cell (%)": 100 * (wells.cells == 1).mean(),
        "grow (%)": 100 * (wells.viable > 0).mean(),
        "AUC": roc_auc_score(is_viable, scored.probability),
        "median ms": log.ms.median(),
        "99th percentile ms": log.ms.quantile(0.99),
        "the same, dispensed only": wells.ms.quantile(0.99),
    }


def validate_across_series(archive: Path, architecture: str, fold_count: int | None, steps: int) -> dict[str, object]:
    """Compute each series' AUC with a network that was trained on the other folds. By default a series is a fold."""
    data = dict(np.load(archive))
    dataset = Dataset(data["crops"][:, None], pd.DataFrame({"label": data["live"].astype(int)}), (0, 1))
    task = build_viability_task(architecture, steps=steps)
    scores = pd.DataFrame({"series": data["series"], "live": data["live"], "score": np.nan})
    folds = GroupKFold(fold_count or scores.series.nunique()).split(scores, groups=scores.series)
    for training_rows, test_rows in folds:
        network = fit_classifier(dataset, task, task.settings, training_rows, None).network
        logits = predict_logits(network, dataset.crops[test_rows]).cpu().numpy()
        scores.loc[test_rows, "score"] = logits[:, 1] - logits[:, 0]
    errors = 100 * (1 - scores.groupby("series").apply(lambda cells: roc_auc_score(cells.live, cells.score)))
    return {"network": architecture, **errors, "mean": errors.mean(), "worst": errors.max()}


def main() -> None:
    """Train and evaluate each architecture."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=Path)
    parser.add_argument("--folds", type=int)
    parser.add_argument("--steps", type=int, default=DEFAULT_SETTINGS.steps)
    parser.add_argument("--architectures", nargs="+", choices=ARCHITECTURES, default=list(ARCHITECTURES))
    arguments = parser.parse_args()
    if arguments.series:
        rows = [
            validate_across_series(arguments.series, name, arguments.folds, arguments.steps)
            for name in arguments.architectures
        ]
        print_table("1 - AUC (%) on each series, when it is left out of training (real)", rows)
        return
    settings = DispenserSimulation(frames=5000)
    stream, truth = render_dispenser(settings)
    frames = list(stream)
    rows = [{"network": "none", **evaluate_model(None, frames, truth)}]
    with tempfile.TemporaryDirectory() as directory:
        simulate_examples(Path(directory, "cells"), settings)
        for name in arguments.architectures:
            options = {"architecture": name, "subtract_background": True, "steps": 300, "folds": 1, "overwrite": True}
            trained = train_viability(Path(directory, "cells"), Path(directory, "model.onnx"), **options)
            rows.append({"network": name, **evaluate_model(trained.model, frames, truth)})
    print_table("Sorting 5,000 droplets (simulated)", rows)


if __name__ == "__main__":
    main()
