"""Chart traces that show confidence intervals."""

import numpy as np
from numpy.typing import ArrayLike

from dropscope.report.chart import PlotlySpec

BAND_OPACITY = 0.16


def build_band_trace(x: ArrayLike, low: ArrayLike, high: ArrayLike, colour: str) -> PlotlySpec:
    """Build a shaded band between two curves, without a legend entry.

    Parameters
    ----------
    x, low, high
        Coordinates, shape (n,). Points with a missing limit are left out.
    colour
        CSS colour.
    """
    points = np.column_stack([x, low, high]).astype(float)
    x, low, high = points[np.isfinite(points).all(axis=1)].T
    return {
        "x": np.concatenate([x, x[::-1]]),
        "y": np.concatenate([low, high[::-1]]),
        "mode": "lines",
        "line": {"width": 0},
        "fill": "toself",
        "fillcolor": colour,
        "opacity": BAND_OPACITY,
        "hoverinfo": "skip",
        "showlegend": False,
    }


def build_error_bars(value: ArrayLike, low: ArrayLike, high: ArrayLike, colour: str) -> PlotlySpec:
    """Build the `error_x` or `error_y` property of a trace.

    Parameters
    ----------
    value, low, high
        The estimates and their limits, shape (n,).
    colour
        CSS colour.
    """
    lengths = {"array": np.subtract(high, value), "arrayminus": np.subtract(value, low)}
    return {"type": "data", "symmetric": False, "color": colour, "thickness": 1.2, "width": 3} | lengths
