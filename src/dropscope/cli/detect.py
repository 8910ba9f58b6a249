"""`dropscope detect`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from dropscope.cli.app import Brightfield, MovieArgument, Output, Overwrite, Pattern, app, print_warnings


@app.command(rich_help_panel="Droplets")
def detect(
    movie: MovieArgument,
    output: Output,
    brightfield: Brightfield = None,
    method: Annotated[
        Literal["default", "paper"], typer.Option(help="'paper' is the slower Hough and RANSAC baseline.")
    ] = "default",
    pattern: Pattern = None,
    detector: Annotated[Path | None, typer.Option(help="A model from 'dropscope train detector'.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the droplets in a movie, a still or a directory of stills. It needs no radius and no threshold.

    Writes one row per droplet per frame: its centre, size and outline, a score, and flags.
    """
    from dropscope.core.files import check_output_available
    from dropscope.core.progress import announce_notes
    from dropscope.detect.droplets.movies import detect_and_check
    from dropscope.io.movie.stills import open_images
    from dropscope.io.tables.files import write_table

    check_output_available(output, overwrite)
    with open_images(movie, pattern) as opened:
        announce_notes(opened.notes)
        table, warnings = detect_and_check(opened, brightfield, method, detector)
    write_table(table, output, overwrite)
    if table.empty:
        typer.echo(f"No droplets were found, so {output} has no rows.")
    else:
        typer.echo(f"Wrote {len(table):,} droplets, of median radius {table.radius.median():.1f} px, to {output}")
    print_warnings(warnings)
