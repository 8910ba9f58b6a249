"""Plots that several training reports share."""

from collections.abc import Sequence

import pandas as pd

from dropscope.report.page import Plot
from dropscope.report.style import COLOURS, create_figure


def plot_learning_curves(histories: Sequence[pd.DataFrame]) -> Plot:
    """Plot the training and validation losses against the step.

    Parameters
    ----------
    histories
        One result of `fit_network` for each fold.
    """
    figure, axes = create_figure()
    for history in histories:
        axes.plot(history.step, history.training_loss, ".-", color=COLOURS[0])
        axes.plot(history.step, history.validation_loss, ".-", color=COLOURS[1])
    axes.set(xlabel="Step", ylabel="Loss", ylim=(0, None))
    axes.legend(["Training (augmented)", "Held out"], frameon=False)
    return Plot(figure, "Learning curves.")
