"""The layout of figures that are images: filmstrips with their scale bar, and an image on axes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dropscope.core.types import IntArray, PixelArray
from dropscope.droplets.report.context import ReportContext
from dropscope.report.chart import Chart, PlotlySpec, build_image_axes, encode_data_url, escape_label
from dropscope.report.images import encode_jpeg
from dropscope.report.style import INK

THUMBNAIL_SIZE_PX = 96
THUMBNAIL_PADDING_PX = 2
LABEL_HEIGHT_PX = 34
MARGIN_PX = {"l": 0, "r": 0, "t": 46, "b": 0}
FOOTER_HEIGHT_COLUMNS = 0.3
"""The footer holds the scale bar and the channels' names."""
MIN_WIDTH_COLUMNS = 5
"""Leaves room for the footer in a short filmstrip."""


class Filmstrip(NamedTuple):
    """A grid of thumbnails at one magnification."""

    thumbnails: PixelArray
    """BGR, shape (rows, frames, size, size, 3)."""
    frames: IntArray
    width_px: float
    """The width of a thumbnail, in pixels of the movie."""
    channels: Sequence[str]


def plot_filmstrip(
    context: ReportContext, title: str, caption: str, filmstrip: Filmstrip, labels: Sequence[Sequence[str]]
) -> Chart:
    """Lay out a filmstrip with a label below each thumbnail. One axis unit is the width of a column.

    Parameters
    ----------
    context
        The run to report.
    title, caption
        Plain text.
    filmstrip
        The images.
    labels
        Escaped text, by row and then by frame.
    """
    row_count, frame_count = filmstrip.thumbnails.shape[:2]
    padding = [(0, 0), (0, 0), (0, LABEL_HEIGHT_PX), (THUMBNAIL_PADDING_PX, THUMBNAIL_PADDING_PX), (0, 0)]
    image = np.vstack([np.hstack(row) for row in np.pad(filmstrip.thumbnails, padding, constant_values=255)])
    column_width_px = THUMBNAIL_SIZE_PX + 2 * THUMBNAIL_PADDING_PX
    row_height = (THUMBNAIL_SIZE_PX + LABEL_HEIGHT_PX) / column_width_px
    label_y = np.arange(1, row_count + 1) * row_height - 0.6 * LABEL_HEIGHT_PX / THUMBNAIL_SIZE_PX
    text_style = {"mode": "text", "textfont": {"size": 11}, "hoverinfo": "skip"}
    label_trace: PlotlySpec = {"x": np.tile(np.arange(frame_count), row_count), "y": np.repeat(label_y, frame_count)}
    label_trace |= {"text": np.ravel(labels), **text_style}

    column_length = filmstrip.width_px * context.length_per_pixel * column_width_px / THUMBNAIL_SIZE_PX
    bar_length = _round_down_to_scale_length(column_length)
    footer_y = row_count * row_height + FOOTER_HEIGHT_COLUMNS / 2
    footer = f"  {bar_length:g} {context.length_unit} \N{MIDDLE DOT} {escape_label(', '.join(filmstrip.channels))}"
    scale_bar = {
        **text_style,
        "x": [-0.5, -0.5 + bar_length / column_length],
        "y": [footer_y, footer_y],
        "mode": "lines+text",
        "text": ["", footer],
        "textposition": "middle right",
        "line": {"color": INK, "width": 3},
        "cliponaxis": False,
    }

    layout = build_image_layout(image, (-0.5, frame_count - 0.5), (0, row_count * row_height))
    layout["xaxis"] |= {
        "range": (-0.5, max(frame_count, MIN_WIDTH_COLUMNS) - 0.5),
        "tickvals": np.arange(frame_count),
        "ticktext": [f"{time:g}" for time in context.get_times(filmstrip.frames).round(1)],
        "showline": False,
        "ticks": "",
        "title": {"text": escape_label(context.time_axis_title)},
        "side": "top",
    }
    layout["yaxis"] |= {"visible": False, "range": (row_count * row_height + FOOTER_HEIGHT_COLUMNS, 0)}
    layout |= {"height": 70 + 84 * row_count, "margin": MARGIN_PX, "showlegend": False}
    return Chart(title, caption, [label_trace, scale_bar], layout, channels=filmstrip.channels)


def build_image_layout(image: PixelArray, x_range: Sequence[float], y_range: Sequence[float]) -> PlotlySpec:
    """Build a layout whose background image spans two axis ranges.

    Parameters
    ----------
    image
        BGR, shape (height, width, 3).
    x_range, y_range
        The coordinates of its left and right, and of its top and bottom edges.
    """
    left, right = x_range
    top, bottom = y_range
    background = {
        "source": encode_data_url(encode_jpeg(image), "image/jpeg"),
        "xref": "x",
        "yref": "y",
        "layer": "below",
        "x": left,
        "y": top,
        "sizex": right - left,
        "sizey": bottom - top,
        "sizing": "stretch",
    }
    return {"images": [background], **build_image_axes(x_range, y_range)}


def _round_down_to_scale_length(length: float) -> float:
    """Round down to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(length))
    return max(factor * power for factor in (1, 2, 5) if factor * power <= length)
