"""The HTML report and the warnings of a trained encoder."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import colormaps
from sklearn.decomposition import PCA

from dropscope.core.types import FloatArray
from dropscope.core.warnings import QualityWarning
from dropscope.models.card import ModelCard
from dropscope.report.page import Block, Headlines, Notice, Plot, Section, write_page
from dropscope.report.style import create_figure
from dropscope.train.engine.plots import plot_learning_curves

MAX_PLOTTED_TRACKS = 15
MAX_PLOTTED_POINTS = 600
MAX_LEAKAGE = 0.56


def collect_warnings(card: ModelCard) -> list[QualityWarning]:
    """Collect the reasons not to use a trained encoder.

    Parameters
    ----------
    card
        The trained model's card.
    """
    trained = card.scores["trained"]
    before = card.scores["before"]
    collected = []
    if trained["top_1"] <= before["top_1"]:
        message = "The new encoder is no better than the one that found these pairs. Keep using that one."
        values = {"top_1": trained["top_1"], "top_1_before": before["top_1"]}
        collected.append(QualityWarning(code="no_improvement", message=message, values=values))
    if trained["leakage"] > MAX_LEAKAGE:
        message = (
            "Different droplets at the same location have similar embeddings, so the encoder may respond to the "
            "chamber's dirt or illumination. That misleads it when droplets move. Add movies in which they do."
        )
        collected.append(
            QualityWarning(code="location_leakage", message=message, values={"leakage": trained["leakage"]})
        )
    return collected


def write_report(
    path: Path, card: ModelCard, history: pd.DataFrame, features: FloatArray, pairs: pd.DataFrame, umap: bool
) -> None:
    """Write the training report, replacing any existing file.

    Parameters
    ----------
    path
        The HTML file.
    card
        The trained model's card.
    history
        The learning curve.
    features
        Embeddings of the held-out pairs, shape (pairs, 2 frames, dimensions).
    pairs
        The held-out pairs.
    umap
        Whether to add UMAP projections.
    """
    scores = card.scores
    trained = scores["trained"]
    headlines = Headlines(
        [
            (f"{trained['top_1']:.1%}", "top-1: the partner is the most similar"),
            (f"{trained['top_5']:.1%}", "top-5"),
            (f"{trained['auroc']:.3f}", "area under the ROC curve"),
            (f"{trained['leakage']:.2f}", "leakage of location (0.5 is none)"),
        ]
    )
    method = (
        f"Trained on {card.training['pairs']:,} pairs. These figures are for {len(pairs):,} more, whose "
        f"{scores['held_out_by']}s were held out, each against the {trained['rivals']:.0f} held-out droplets nearest "
        "to it in the next frame. Pairs are confident links and stationary droplets, so hard cases are rare, and the "
        "figures favour the encoder that made the links ('before')."
    )
    table = pd.DataFrame([{"encoder": "before", **scores["before"]}, {"encoder": "trained", **trained}])
    table = table.drop(columns="rivals")
    notices = [Notice(warning.text) for warning in collect_warnings(card)]
    sections = [
        Section("Summary", [headlines, *notices, method, table, plot_learning_curves([history])]),
        Section("Held-out droplets", _plot_projections(features, pairs, umap)),
    ]
    write_page(path, "Training report: encoder", sections, overwrite=True, subtitle=f"Network: {card.architecture}")


def _plot_projections(features: FloatArray, pairs: pd.DataFrame, umap: bool) -> list[Block]:
    """Plot the embedding of each droplet in each frame, for the longest tracks."""
    earlier = pairs.assign(row=np.arange(len(pairs)), frame_offset=0)
    later = earlier.assign(frame_offset=1, frame=pairs.frame + 1, x=pairs.later_x, y=pairs.later_y)
    observations = pd.concat([earlier, later]).drop_duplicates(["droplet", "frame"])
    lengths = observations.droplet.sample(frac=1, random_state=0).value_counts()
    observations["rank"] = lengths.index.get_indexer(observations.droplet)
    observations = observations.sort_values(["rank", "frame"]).head(MAX_PLOTTED_POINTS)
    points = features[observations.row, observations.frame_offset]
    projections = {"PCA": _project_pca(points)} | ({"UMAP": _project_umap(points)} if umap else {})
    return [
        plot(name, projected, observations)
        for plot in (_plot_by_track, _plot_by_quadrant)
        for name, projected in projections.items()
    ]


def _project_pca(points: FloatArray) -> FloatArray:
    return PCA(n_components=2, svd_solver="full").fit_transform(points)


def _project_umap(points: FloatArray) -> FloatArray:
    with warnings.catch_warnings(action="ignore"):
        from umap.umap_ import UMAP  # compiles for many seconds

        return UMAP(n_neighbors=15, min_dist=0.1, spread=10, random_state=0).fit_transform(points)


def _plot_by_track(name: str, projected: FloatArray, observations: pd.DataFrame) -> Plot:
    figure, axes = create_figure()
    axes.scatter(*projected.T, s=5, color="0.85")
    for rank in range(MAX_PLOTTED_TRACKS):
        axes.plot(
            *projected[observations["rank"] == rank].T,
            "o-",
            markersize=4,
            linewidth=0.7,
            color=colormaps["tab20"](rank),
        )
    axes.set(xlabel=f"{name} 1", ylabel=f"{name} 2")
    return Plot(figure, f"{name}: each colour is one droplet through time. Its points should keep together.")


def _plot_by_quadrant(name: str, projected: FloatArray, observations: pd.DataFrame) -> Plot:
    figure, axes = create_figure()
    vertical = np.where(observations.y < observations.y.median(), "top ", "bottom ")
    quadrant = np.char.add(vertical, np.where(observations.x < observations.x.median(), "left", "right"))
    for label in np.unique(quadrant):
        axes.scatter(*projected[quadrant == label].T, s=6, label=label)
    figure.legend(
        loc="outside upper center", ncols=4, frameon=False, fontsize="small", handletextpad=0, columnspacing=1
    )
    axes.set(xlabel=f"{name} 1", ylabel=f"{name} 2")
    return Plot(figure, f"{name} by the quadrant of the image. No colour should have a region of its own.")
