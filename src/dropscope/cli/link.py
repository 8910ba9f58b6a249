"""`dropscope link`, `filter`, `movement` and `evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dropscope.cli.app import MinProbability, Output, Overwrite, app, drop_unset

PANEL = "Files and tables"
PAPER_PANEL = "The paper's method"
Tracks = Annotated[Path, typer.Argument(help="A table with frame, x, y and track, or a run directory.")]


def _create_paper_option(help: str, default: str) -> typer.models.OptionInfo:
    return typer.Option(help=help, show_default=default, rich_help_panel=PAPER_PANEL)


@app.command("link", rich_help_panel=PANEL)
def run_link(
    table: Annotated[Path, typer.Argument(help="CSV, TSV, Parquet or Excel, with frame, x and y in any unit.")],
    output: Output,
    min_probability: MinProbability = None,
    max_gap: Annotated[
        int | None, typer.Option(help="The most consecutive frames that a track may skip.", show_default="2")
    ] = None,
    method: Annotated[
        Literal["adaptive", "paper"], typer.Option(help="'paper' is the fixed cost of Schlotheuber et al., to compare.")
    ] = "adaptive",
    alpha: Annotated[float | None, _create_paper_option("The weight of position against appearance.", "0.5")] = None,
    epsilon: Annotated[
        float | None, _create_paper_option("Regularisation, as a fraction of the mean cost.", "0.005")
    ] = None,
    balance: Annotated[
        float | None, _create_paper_option("How strictly mass is conserved; 0.99 for large motion.", "0.999")
    ] = None,
    distance: Annotated[
        Literal["euclidean", "cosine"] | None, _create_paper_option("Between features.", "euclidean")
    ] = None,
    calibrated: Annotated[
        bool | None, _create_paper_option("Give probabilities, or the scaled scores.", "calibrated")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Join a table of objects into tracks, with a probability for every link. There is nothing to tune.

    Columns radius, cells and feature_0, feature_1, ... help if they are there. Adds track, link_probability and fused.
    """
    from dropscope.api.tracks import link_table
    from dropscope.io.tables.files import check_table_output, write_table
    from dropscope.link.settings import LinkSettings

    paper_options = drop_unset(alpha=alpha, epsilon=epsilon, balance=balance, distance=distance, calibrated=calibrated)
    if paper_options and method != "paper":
        raise typer.BadParameter(f"--{next(iter(paper_options))} needs --method paper.")
    settings = LinkSettings(
        **drop_unset(min_probability=min_probability, max_gap=max_gap, method=method), **paper_options
    )
    check_table_output(output, overwrite)
    tracks = link_table(table, settings)
    write_table(tracks, output, overwrite)
    linkable_count = (tracks.frame > tracks.frame.min()).sum()
    typer.echo(
        f"Linked {tracks.link_probability.count():,} of the {linkable_count:,} objects after the first frame, "
        f"with probability {settings.min_probability:g} or more. "
        f"Wrote {tracks.track.nunique():,} tracks to {output}"
    )


@app.command("filter", rich_help_panel=PANEL)
def run_filter(
    tracks: Tracks,
    output: Output,
    min_probability: Annotated[float | None, typer.Option(help="The lowest probability of any link.")] = None,
    min_length: Annotated[int | None, typer.Option(help="Detected in at least this many frames.")] = None,
    min_border_distance: Annotated[float | None, typer.Option(help="Stays this far inside the field.")] = None,
    max_step: Annotated[float | None, typer.Option(help="Never moves further than this at once.")] = None,
    constant_cells: Annotated[bool, typer.Option("--constant-cells", help="The cell count never changes.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Keep the whole tracks that meet all your conditions. Lengths are in the unit of x and y."""
    from dropscope.api.tracks import filter_tracks
    from dropscope.io.tables.files import check_table_output, write_table
    from dropscope.tracks.filters import TrackFilter

    limits = drop_unset(min_probability=min_probability, min_length=min_length, min_border_distance=min_border_distance)
    conditions = TrackFilter(**limits, max_step=max_step, constant_cells=constant_cells)
    check_table_output(output, overwrite)
    passing = filter_tracks(tracks, conditions)
    write_table(passing, output, overwrite)
    typer.echo(f"Wrote the {passing.track.nunique():,} tracks that pass to {output}")


@app.command("movement", rich_help_panel=PANEL)
def run_movement(
    table: Annotated[Path, typer.Argument(help="A table with frame, x and y, and perhaps track, or a run directory.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Also write the figures as a table.")] = None,
    pixel_size: Annotated[float | None, typer.Option(min=1e-6, help="Micrometres per unit of x and y.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Classify the movement in each interval by the earth mover's distance, beside the steps along tracks."""
    from dropscope.api.tracks import measure_movement
    from dropscope.io.tables.files import write_table

    intervals = measure_movement(table, pixel_size)
    text = intervals.dropna(axis=1, how="all").to_string(index=False, float_format="{:.2f}".format)
    typer.echo(text if len(intervals) else "There is no interval, since no position has two frames.")
    if output:
        write_table(intervals, output, overwrite)


@app.command("evaluate", rich_help_panel=PANEL)
def run_evaluate(
    tracks: Tracks,
    truth: Annotated[Path | None, typer.Option(help="The true objects: frame, x, y, and truth or track.")] = None,
    every: Annotated[
        int | None, typer.Option(help="With no truth: relink every n-th frame, and compare with the full tracks.")
    ] = None,
    k: Annotated[
        int, typer.Option("-k", min=1, help="How many of the most probable links precision_at_k takes.")
    ] = 10_000,
    plot: Annotated[Path | None, typer.Option(help="Draw the reliability plot here (.png, .svg or .pdf).")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Score tracks: precision, recall, AUPRC, Brier score, calibration and whole tracks."""
    import pandas as pd

    from dropscope.api import tracks as api
    from dropscope.core.files import check_output_available

    if plot:
        check_output_available(plot, overwrite)
    scores = api.evaluate(tracks, truth, every, k)
    figures = pd.Series(scores.figures, dtype=object)
    typer.echo(figures.to_json() if as_json else figures.to_string(float_format="{:.4f}".format))
    if plot:
        api.plot_reliability(scores, plot, overwrite)
