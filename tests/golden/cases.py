"""Seeded end-to-end computations whose outputs a refactoring must leave unchanged."""

from unittest import mock

import numpy as np
import pandas as pd

import dropscope
from dropscope.link.adaptive.network.edge_scorer import EdgeScorer
from dropscope.simulate.droplets.detections import make_chamber, simulate_detections


def compute_demo(directory):
    run = dropscope.demo(directory)
    return {"droplets": run.droplets} | {name: run.table(name) for name in run.table_names}


def compute_links(directory):
    featureless = simulate_detections(make_chamber(500, frames=4, motion=0.7, seed=1))
    with_features = simulate_detections(make_chamber(500, frames=4, motion=4, seed=2), 0.5, 0.05)
    return {
        "featureless": dropscope.link_table(featureless),
        "with_features": dropscope.link_table(with_features),
        "paper": dropscope.link_table(with_features, dropscope.LinkSettings(method="paper")),
    }


def compute_swimmers(directory):
    movie = directory / "swimmers.ome.tif"
    dropscope.simulate_swimmers(movie, dropscope.SwimmerSimulation(width=640, height=400, frames=80, cells=8))
    result = dropscope.swim(movie)
    return {"table": result.table, "tracks": result.tracks}


def compute_linker_features(directory):
    """Collect the feature matrices that the edge scorer receives while one frame pair is linked."""
    table = simulate_detections(make_chamber(300, frames=2, motion=1, seed=3), 0.8)
    matrices = {"edge": [], "source": [], "target": []}
    score_edges = EdgeScorer.__call__

    def record_batch(scorer, batch):
        matrices["edge"].append(batch.edge_features.copy())
        matrices["source"].append(batch.source_features.copy())
        matrices["target"].append(batch.target_features.copy())
        return score_edges(scorer, batch)

    with mock.patch.object(EdgeScorer, "__call__", record_batch):
        dropscope.link_table(table)
    return {name: pd.DataFrame(np.vstack(parts)) for name, parts in matrices.items()}


CASES = {
    "demo": compute_demo,
    "links": compute_links,
    "swimmers": compute_swimmers,
    "linker_features": compute_linker_features,
}
