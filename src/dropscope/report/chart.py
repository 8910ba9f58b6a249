"""Chart specifications that plotly.js renders in the browser.

A chart is plain JSON, so writing a report needs no plotting library, and the reader can export each chart as SVG.
"""

import base64
import html
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic_core import to_json

type PlotlySpec = dict[str, Any]
"""A plotly.js trace or layout, or a part of one. Arrays may be NumPy or pandas objects."""

MAX_MARKER_COUNT = 40
"""Line traces with more points than this are drawn without markers."""


@dataclass
class Chart:
    """An interactive figure.

    Attributes
    ----------
    title, caption
        Plain text above and below the figure.
    traces, layout
        Arguments of `Plotly.react`. Pass user-supplied text in them through `escape_label`.
    wide
        Whether the figure takes the full page width.
    channels
        The channels that it shows, if the title does not name them.
    """

    title: str
    caption: str
    traces: list[PlotlySpec]
    layout: PlotlySpec = field(default_factory=dict)
    wide: bool = False
    channels: Sequence[str] = ()

    @property
    def full_title(self) -> str:
        """The title of the figure outside its page."""
        return f"{self.title} ({', '.join(self.channels)})" if self.channels else self.title


def build_layout(x_title: str, y_title: str, **layout: Any) -> PlotlySpec:
    """Build a layout with titled axes.

    Parameters
    ----------
    x_title, y_title
        Axis titles, as plain text.
    **layout
        Further layout properties. `xaxis` and `yaxis` are merged with the titles.
    """
    x_axis = {"title": {"text": escape_label(x_title)}, **layout.get("xaxis", {})}
    y_axis = {"title": {"text": escape_label(y_title)}, **layout.get("yaxis", {})}
    return layout | {"xaxis": x_axis, "yaxis": y_axis}


def build_image_axes(x_range: Sequence[float], y_range: Sequence[float]) -> PlotlySpec:
    """Build axes in image coordinates: equal scales, with y increasing downwards.

    Parameters
    ----------
    x_range, y_range
        Lower and upper limit of each axis.
    """
    return {
        "xaxis": {"range": x_range, "constrain": "domain"},
        "yaxis": {"range": y_range[::-1], "constrain": "domain", "scaleanchor": "x", "showgrid": False},
    }


def build_colour_bar(title: str) -> PlotlySpec:
    """Build the `colorbar` property of a heat map.

    Parameters
    ----------
    title
        Plain text.
    """
    return {"title": {"text": escape_label(title), "side": "right"}, "thickness": 10, "outlinewidth": 0}


def build_line_trace(x: ArrayLike, y: ArrayLike, name: str, colour: str) -> PlotlySpec:
    """Build a line trace, with markers if it has at most `MAX_MARKER_COUNT` points.

    Parameters
    ----------
    x, y
        Coordinates, shape (n,).
    name
        Legend entry, as plain text.
    colour
        CSS colour.
    """
    return {
        "x": x,
        "y": np.asarray(y, float).round(4),
        "name": escape_label(name),
        "mode": "lines+markers" if np.size(x) <= MAX_MARKER_COUNT else "lines",
        "line": {"color": colour, "width": 2.2},
    }


def escape_label(text: object) -> str:
    """Escape the HTML tags that plotly.js would interpret in a label.

    Parameters
    ----------
    text
        Any value, converted with `str`.
    """
    return html.escape(str(text), quote=False)


def encode_data_url(content: bytes, media_type: str) -> str:
    """Encode a file as a base64 `data:` URL.

    Parameters
    ----------
    content
        The file's bytes.
    media_type
        Its media type, such as "image/png".
    """
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def encode_json(value: object) -> str:
    """Serialize a value as strict JSON, with null for NaN and infinity.

    Parameters
    ----------
    value
        May contain NumPy and pandas arrays, which become lists.
    """
    return to_json(value, inf_nan_mode="null", fallback=lambda array: np.asarray(array).tolist()).decode()


def find_package_directory(name: str) -> Path:
    """Find the directory of an installed package without importing it.

    Parameters
    ----------
    name
        Dotted name of the package.
    """
    spec = find_spec(name)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return Path(spec.origin).parent


def find_plotly_script() -> Path:
    """Find the copy of plotly.js that the plotly package bundles."""
    return find_package_directory("plotly") / "package_data" / "plotly.min.js"
