"""The colour palette and the Matplotlib style of all figures."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
PURPLE = "#CC79A7"
ORANGE = "#E69F00"
SKY_BLUE = "#56B4E9"
BLACK = "#000000"
COLOURS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY_BLUE, BLACK)
"""The Okabe-Ito palette, which is distinguishable with colour vision deficiency."""

GREY = "#8a94a0"
"""Colour of axes and of reference curves."""
INK = "#1c2733"
"""Colour of text."""


def create_figure(rows: int = 1, columns: int = 1, size: tuple[float, float] = (4.6, 3.2)) -> tuple[Figure, Any]:
    """Create a styled figure without pyplot, so that it needs no display and no closing.

    Parameters
    ----------
    rows, columns
        Shape of the subplot grid.
    size
        Width and height of one subplot, in inches.

    Returns
    -------
    tuple
        The figure and its axes, as from `matplotlib.pyplot.subplots`.
    """
    from matplotlib.figure import Figure  # Slow to import, and a run's report does not use it.

    width_inches, height_inches = size
    figure = Figure(figsize=(width_inches * columns, height_inches * rows), layout="constrained")
    axes = figure.subplots(rows, columns)
    for subplot in figure.axes:
        subplot.set_prop_cycle(color=COLOURS)
        subplot.spines[["top", "right"]].set_visible(False)
        subplot.spines[["left", "bottom"]].set_color(GREY)
        subplot.tick_params(color=GREY, labelcolor=INK, labelsize=9)
    return figure, axes
