"""`dropscope count` and `dropscope classify`."""

from pathlib import Path
from typing import Annotated

import typer

from dropscope.cli.app import Brightfield, Output, Overwrite, Pattern, app, apply_pattern

Background = Annotated[Path | None, typer.Option(help="One image of the empty nozzle, for every cell.")]


@app.command("count", rich_help_panel="Cells")
def count_cells(
    images: Annotated[
        Path, typer.Argument(help="A movie, a directory of stills, or a directory of one-droplet crops.")
    ],
    output: Output,
    circles: Annotated[
        Path | None, typer.Option(help="A table of x, y, radius, and image or frame.", show_default="detected")
    ] = None,
    model: Annotated[Path | None, typer.Option(help="From 'train counter'.", show_default="the bundled one")] = None,
    brightfield: Brightfield = None,
    crops: Annotated[
        bool | None,
        typer.Option("--crops/--fields", help="What a directory's images show.", show_default="by their size"),
    ] = None,
    min_confidence: Annotated[
        float | None,
        typer.Option(min=0, max=1, help="Leave less certain counts empty.", show_default="0.75 bundled, 0 your own"),
    ] = None,
    abstain: Annotated[bool, typer.Option(help="Give no count for images unlike the model's training data.")] = True,
    pattern: Pattern = None,
    overwrite: Overwrite = False,
) -> None:
    """Count the cells in each droplet from bright-field alone: 0, 1, or 2 for two or more."""
    from dropscope.api import counts
    from dropscope.counting.loading import estimate_loading
    from dropscope.io.tables.files import check_table_output, write_table

    check_table_output(output, overwrite)
    table = counts.count(
        apply_pattern(images, pattern),
        circles,
        model,
        brightfield=brightfield,
        crops=crops,
        min_confidence=min_confidence,
        abstain=abstain,
    )
    write_table(table, output, overwrite)
    predictions = table["cells" if "cells" in table else "label"]
    totals = ", ".join(f"{total:,} with {value}" for value, total in predictions.value_counts().sort_index().items())
    typer.echo(f"Wrote {len(table):,} droplets to {output}" + (f": {totals}" if totals else ""))
    if predictions.name == "cells" and (loading := estimate_loading(table, model)):
        typer.echo(f"Loading: {loading.describe()}.")
    outlier_count = table.confidence.isna().sum()
    if unconfident_count := predictions.isna().sum() - outlier_count:
        typer.echo(f"{unconfident_count:,} have no count, as their confidence is below --min-confidence.")
    if outlier_count:
        subject = "No droplet has a" if outlier_count == len(table) else f"{outlier_count:,} have no"
        typer.echo(f"{subject} count, as they or their cells are unlike the training data. See 'train counter'.")


@app.command("classify", rich_help_panel="Cells")
def classify_cells(
    directory: Annotated[Path, typer.Argument(help="A directory of crops, each centred on one cell.")],
    model: Annotated[Path, typer.Option(help="From 'train viability'.")],
    output: Output,
    background: Background = None,
    overwrite: Overwrite = False,
) -> None:
    """Score each cell of a directory: the probability that it is viable, or of each of the model's classes."""
    from dropscope.io.tables.files import check_table_output, write_table
    from dropscope.sorting.scoring import classify_folder

    check_table_output(output, overwrite)
    table = classify_folder(directory, model, background)
    write_table(table, output, overwrite)
    typer.echo(f"Wrote the scores of {len(table):,} cells to {output}")
    if outlier_count := table.label.isna().sum():
        typer.echo(
            f"{outlier_count:,} have no label, as they are unlike the training data. Their scores are unreliable."
        )
