"""The plot of estimated against known depths, and the report on a trained model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dropscope.core.files import PathLike
from dropscope.report.page import Headlines, Notice, Plot, Section, write_page
from dropscope.report.style import COLOURS, GREY, INK, create_figure

if TYPE_CHECKING:
    from dropscope.models.card import ModelCard

MAX_BIN_COUNT = 14
MAX_PLOTTED_POINTS = 20_000


def plot_depth_accuracy(estimate: pd.Series, truth: pd.Series, name: str) -> Plot:
    """Plot estimates, and their bias and standard deviation, against known depths.

    Parameters
    ----------
    estimate, truth
        Aligned depths in micrometres.
    name
        What the axes call the known depth.
    """
    figure, (estimate_axes, error_axes) = create_figure(1, 2, (4.6, 3.8))
    truth = truth[estimate.notna()]
    estimate = estimate.dropna()
    bins = truth.round(3) if truth.round(3).nunique() <= MAX_BIN_COUNT else pd.cut(truth, MAX_BIN_COUNT)
    errors = (estimate - truth).groupby(bins, observed=True)
    bin_centres = truth.groupby(bins, observed=True).mean()
    stride = len(truth) // MAX_PLOTTED_POINTS + 1
    estimate_axes.plot(truth.iloc[::stride], estimate.iloc[::stride], ".", markersize=2, alpha=0.3)
    estimate_axes.axline((truth.mean(),) * 2, slope=1, color=INK, linewidth=1, linestyle="--")
    estimate_axes.plot(bin_centres, bin_centres + errors.mean(), "o-", color=COLOURS[1], markersize=3, label="mean")
    estimate_axes.set(xlabel=f"{name} (µm)", ylabel="Estimate (µm)")
    error_axes.axhline(0, color=GREY, linewidth=1)
    error_axes.plot(
        bin_centres, np.hypot(errors.mean(), errors.std(ddof=0)), "o-", color=INK, markersize=3, label="RMS error"
    )
    error_axes.plot(bin_centres, errors.std(ddof=0), "o-", color=COLOURS[0], markersize=3, label="SD")
    error_axes.plot(bin_centres, errors.mean(), "o-", color=COLOURS[1], markersize=3, label="bias")
    error_axes.set(xlabel=f"{name} (µm)", ylabel="µm")
    for axes in (estimate_axes, error_axes):
        axes.legend(frameon=False)
    return Plot(figure, f"Estimates against the {name.lower()}, with their bias and standard deviation.")


def write_training_report(
    path: PathLike, card: ModelCard, validation: pd.DataFrame, notes: Sequence[str], overwrite: bool
) -> None:
    """Write the HTML report on a depth model.

    Parameters
    ----------
    path
        The output file.
    card
        The model's card.
    validation
        Columns z_um and label, for the held-out crops.
    notes
        Warnings from training.
    overwrite
        Whether to replace an existing file.
    """
    scores = card.scores
    low, high = card.training["range_um"]
    headlines = [
        (f"{scores['own_error_um']:.3g} µm", "typical standard deviation of one depth"),
        (f"{scores['mean_error_um']:.3g} µm", "mean distance from the labels"),
        (f"{low:.3g} to {high:.3g} µm", "trained range"),
        (f"{card.training['crops']:,}", f"crops of {card.training['tracks']:,} tracks"),
    ]
    paragraphs = [
        "Depths here are stage travel, in air. The network did not learn from the held-out crops shown below."
    ]
    if half_gap_um := scores["label_reach_um"]:
        paragraphs.append(
            f"Cells swam up to {half_gap_um:.3g} µm above and below their labels, which explains most of the error. "
            "The standard deviation is inferred from how sharply the estimates end at the two slides. To measure it, "
            "film cells in a thin film at known depths and give 'dropscope swim' those as its truth."
        )
    plot = plot_depth_accuracy(validation.z_um, validation.label, "Label")
    sections = [
        Section("Result", [*map(Notice, notes), Headlines(headlines), *paragraphs]),
        Section("Validation", [plot]),
    ]
    write_page(path, "Depth model", sections, overwrite, f"{card.input['pixel_size_um']:.4g} µm per pixel")
