"""What a `Run` shows in a notebook: a summary, and plotly figures of one track and of the report."""

import json
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.core.types import IntArray
from dropscope.droplets.columns import describe_columns
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.gallery import Gallery
from dropscope.droplets.report.page import build_sections
from dropscope.droplets.report.summary import list_result_headlines, list_tracking_headlines
from dropscope.droplets.store.run_directory import Run
from dropscope.report.chart import Chart, build_line_trace, encode_json, escape_label
from dropscope.report.intervals import build_band_trace
from dropscope.report.style import BLUE, COLOURS, GREY

MAX_FILMSTRIP_FRAMES = 12
CHART_HEIGHT_PX = 300
TITLE_HEIGHT_PX = 70
CURVE_HEIGHT_PX = 200
BAND_QUANTILES = (0.05, 0.95)


def format_summary_html(run: Run) -> str:
    """Format the report's key figures and the warnings as an HTML table.

    Parameters
    ----------
    run
        A finished run.
    """
    headlines = [*list_result_headlines(run), *list_tracking_headlines(run)]
    rows = [(label, value, detail) for value, label, detail in headlines]
    rows += [(warning.severity.capitalize(), warning.code, warning.text) for warning in run.warnings]
    with pd.option_context("display.max_colwidth", None):
        table = pd.DataFrame(rows).to_html(header=False, index=False, border=0)
    return f"<p><strong>dropscope run</strong> {escape_label(run.directory)}</p>{table}"


def plot_filmstrip(run: Run, track: int, movie: PathLike | None) -> go.Figure:
    """Plot a track's images in every channel.

    Parameters
    ----------
    run, track, movie
        As for `Run.plot_filmstrip`.
    """
    rows = _get_track_rows(run, track)
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, MAX_FILMSTRIP_FRAMES).round().astype(int))]
    with run.open_movie(movie) as source:
        return _convert_chart(Gallery(ReportContext(run), source).plot_channel_filmstrip(rows, f"Track {track}"))


def plot_curves(run: Run, track: int, columns: str | Sequence[str] | None) -> go.Figure:
    """Plot a track's measurements over time.

    Parameters
    ----------
    run, track, columns
        As for `Run.plot_curves`.
    """
    context = ReportContext(run)
    droplets = run.droplets
    observations = droplets.iloc[_get_track_rows(run, track)]
    population = droplets[context.is_valid & (droplets.position == observations.position.iat[0])]
    names = [columns] if isinstance(columns, str) else list(columns or _select_default_columns(run))
    titles = {item.name: item.label + (f" ({item.unit})" if item.unit else "") for item in describe_columns(run)}
    figure = make_subplots(rows=len(names), shared_xaxes=True)
    for row, name in enumerate(names, 1):
        if name not in droplets or droplets[name].dtype.kind not in "biuf":
            raise DropscopeError(f"The droplets table of {run.directory} has no numeric column '{name}'.")
        by_frame = population[name].astype(float).groupby(population.frame)
        low, high = map(by_frame.quantile, BAND_QUANTILES)
        band = build_band_trace(context.get_times(low.index), low, high, GREY)
        curve = build_line_trace(context.get_times(observations.frame), observations[name].astype(float), name, BLUE)
        figure.add_traces([band, curve], rows=row, cols=1)
        figure.update_yaxes(title_text=escape_label(titles.get(name, name)), row=row)
    figure.update_xaxes(title_text=context.time_axis_title, row=len(names))
    figure.update_layout(showlegend=False, height=CURVE_HEIGHT_PX * len(names) + TITLE_HEIGHT_PX)
    return _apply_style(figure, f"Track {track}, over the 5th to 95th percentile of all droplets")


def plot_figures(run: Run, movie: PathLike | None, images: bool) -> dict[str, go.Figure]:
    """Plot every figure of the report.

    Parameters
    ----------
    run, movie, images
        As for `Run.plot_figures`.
    """
    context = ReportContext(run)
    with run.open_movie(movie) if images else nullcontext() as source:
        sections = build_sections(context, None if source is None else Gallery(context, source))
    charts = [block for section in sections for block in section.blocks if isinstance(block, Chart)]
    return {chart.title: _convert_chart(chart) for chart in charts}


def _get_track_rows(run: Run, track: int) -> IntArray:
    rows = np.flatnonzero(run.droplets.track == track)
    if len(rows) == 0:
        raise DropscopeError(f"{run.directory} has no track {track}.")
    return rows


def _select_default_columns(run: Run) -> list[str]:
    """Select each fluorescence channel's relocation or else its mean. Without such channels, the radius."""
    channels = [name for name in run.manifest.movie.info["channels"] if name != run.manifest.roles.brightfield]
    names = [f"{name}_relocation" if f"{name}_relocation" in run.droplets else f"{name}_mean" for name in channels]
    return names or ["radius"]


def _convert_chart(chart: Chart) -> go.Figure:
    figure = go.Figure(json.loads(encode_json({"data": chart.traces, "layout": chart.layout})))
    figure.update_layout(height=chart.layout.get("height", CHART_HEIGHT_PX) + TITLE_HEIGHT_PX)
    return _apply_style(figure, chart.full_title)


def _apply_style(figure: go.Figure, title: str) -> go.Figure:
    title_style = {"text": escape_label(title), "y": 0.98, "yanchor": "top"}
    return figure.update_layout(template="simple_white", colorway=COLOURS, title=title_style, margin_t=TITLE_HEIGHT_PX)
