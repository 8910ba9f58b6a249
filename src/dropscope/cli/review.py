"""The commands view, report, gate and labels."""

from pathlib import Path
from typing import Annotated

import typer

from dropscope.cli.app import Output, Overwrite, RunArgument, app

MovieOption = Annotated[
    Path | None, typer.Option("--movie", help="Current path of the movie, if it has moved.", show_default=False)
]


@app.command("view", rich_help_panel="Droplets")
def view_run(
    run: RunArgument,
    movie: MovieOption = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="TCP port to listen on.", show_default="any free port")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the app in the default browser.")] = True,
) -> None:
    """Explore, gate and correct a run in the browser."""
    import threading
    import time
    import webbrowser
    from contextlib import suppress

    from dropscope.review.server import view

    with view(run, movie, port=port) as viewer, suppress(KeyboardInterrupt):
        typer.echo(f"The app is at {viewer.url}\nCorrections are saved as you make them. Press Ctrl-C to stop.")
        if browser:
            threading.Thread(target=webbrowser.open, args=[viewer.url], daemon=True).start()
        while True:
            time.sleep(1)


@app.command("report", rich_help_panel="Droplets")
def rewrite_report(
    run: RunArgument,
    movie: MovieOption = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a report that has images even if the movie is missing.")
    ] = False,
) -> None:
    """Apply a run's corrections and rewrite its report.html."""
    from dropscope.droplets.report.page import report_run

    typer.echo(f"Wrote {report_run(run, movie, overwrite=overwrite)}")


@app.command("gate", rich_help_panel="Droplets")
def apply_gates(
    source: Annotated[Path, typer.Argument(help="A run, or an experiment: a directory of runs.")],
    gates: Annotated[
        Path | None, typer.Option(help="A file of gates, or the run that holds them.", show_default="each run's own")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="Write the tracks of this gate.", show_default="write every gate's count")
    ] = None,
    droplets: Annotated[
        bool, typer.Option("--droplets", help="With --name, write one row per droplet and frame.")
    ] = False,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The table to write.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Apply the gates drawn in 'dropscope view' to a run or a whole experiment."""
    from dropscope.droplets.gates.tables import apply_gate, count_gates
    from dropscope.io.tables.files import check_table_output, write_table

    if name is None and droplets:
        raise typer.BadParameter("--droplets needs --name.")
    if name is not None and output is None:
        raise typer.BadParameter("--name needs --output.")
    if output is not None:
        check_table_output(output, overwrite)
    if name is None:
        table = count_gates(source, gates)
        for row in table.to_dict("records"):
            prefix = f"{row['run']}: " if "run" in row else ""
            interval = f" ({row['fraction']:.1%}; 95% CI {row['fraction_low']:.1%} to {row['fraction_high']:.1%})"
            counts = f"{row['track_count']:,} of {row['parent_track_count']:,} tracks"
            typer.echo(f"{prefix}{row['gate']}: {counts}{interval if row['parent_track_count'] else ''}")
    else:
        table = apply_gate(source, name, gates, kind="droplets" if droplets else "tracks")
    if output is not None:
        write_table(table, output, overwrite)
        typer.echo(f"Wrote {len(table):,} rows to {output}")


@app.command("labels", rich_help_panel="Cells")
def export_labels(run: RunArgument, output: Output, overwrite: Overwrite = False) -> None:
    """Save the cell counts corrected in 'dropscope view' as labels for 'dropscope train counter'."""
    from dropscope.review.exports import training_labels

    labels = training_labels(run, output, overwrite=overwrite)
    typer.echo(f"Wrote {len(labels)} labels to {output}")
