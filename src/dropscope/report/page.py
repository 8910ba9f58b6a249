"""A self-contained HTML page built from sections of text, tables and figures. All text is escaped."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import jinja2
import numpy as np
import pandas as pd

from dropscope.core.files import PathLike, atomic_output
from dropscope.report.chart import Chart, encode_data_url, encode_json, find_plotly_script

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_DPI = 200
MAX_HALF_WIDTH_PLOT_INCHES = 6.5
"""Wider plots take the full page width."""


@dataclass
class Plot:
    """A Matplotlib figure with a caption, embedded as a PNG."""

    figure: Figure
    caption: str


class Headline(NamedTuple):
    """One key figure."""

    value: str
    label: str
    detail: str = ""
    """Its denominator and interval."""


@dataclass
class Headlines:
    """The key figures of a page. A pair is (formatted value, label)."""

    items: Sequence[Headline | tuple[str, str]]


@dataclass
class Notice:
    """A highlighted message, styled by its level."""

    text: str
    level: Literal["good", "note", "warning"] = "warning"


@dataclass
class Collapsible:
    """A table that is collapsed until the reader expands it."""

    title: str
    table: pd.DataFrame


type Block = str | pd.DataFrame | Plot | Chart | Headlines | Notice | Collapsible
"""One element of a section. A string is a paragraph."""


@dataclass
class Section:
    """A heading and its blocks. Consecutive half-width figures are laid out side by side."""

    title: str
    blocks: Sequence[Block]


def write_page(
    path: PathLike, title: str, sections: Sequence[Section], overwrite: bool = False, subtitle: str = ""
) -> None:
    """Write an HTML page atomically, with all its scripts, styles and images inlined.

    Parameters
    ----------
    path
        Output file.
    title
        Page title and top heading.
    sections
        Sections in order. Those without blocks are omitted.
    overwrite
        Whether to replace an existing file.
    subtitle
        A line below the heading.
    """
    environment = jinja2.Environment(loader=jinja2.PackageLoader("dropscope.report", "."), autoescape=True)
    environment.filters |= {
        "type_name": lambda block: type(block).__name__,
        "is_wide": lambda figure: figure.get_figwidth() > MAX_HALF_WIDTH_PLOT_INCHES,
        "encode_png": _encode_png,
        "encode_json": encode_json,
        "format_cell": _format_cell,
    }
    has_charts = any(isinstance(block, Chart) for section in sections for block in section.blocks)
    page = environment.get_template("templates/page.html").render(
        title=title,
        subtitle=subtitle,
        sections=[section for section in sections if section.blocks],
        version=version("dropscope"),
        plotly_source=find_plotly_script().read_text(encoding="utf-8") if has_charts else "",
    )
    with atomic_output(path, overwrite) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def format_headers(table: pd.DataFrame) -> pd.DataFrame:
    """Replace the underscores in a table's column names by spaces, for display.

    Parameters
    ----------
    table
        Table with string column names.
    """
    return table.rename(columns=lambda name: name.replace("_", " "))


def _encode_png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=PLOT_DPI)
    return encode_data_url(buffer.getvalue(), "image/png")


def _format_cell(value: Any) -> str:
    if pd.isna(value) is True:  # For a list, isna returns an array.
        return "\N{EN DASH}"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if abs(float(value)) >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int | np.integer) else str(value)
