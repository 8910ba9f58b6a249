"""The command groups, and the options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dropscope.core.progress import show_log

if TYPE_CHECKING:
    from dropscope.core.warnings import QualityWarning
    from dropscope.io.movie.movie import Movie

app = typer.Typer(
    help="Find, track and read out droplets and single cells in microscope movies. Try: dropscope demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
train = typer.Typer(help="Train a model on your own images.", no_args_is_help=True)
simulate = typer.Typer(help="Make a movie with known truth.", no_args_is_help=True)
app.add_typer(train, name="train", rich_help_panel="Models and simulations")
app.add_typer(simulate, name="simulate", rich_help_panel="Models and simulations")

MovieArgument = Annotated[Path, typer.Argument(help="A microscope file, a video, or a directory or glob of images.")]
Pattern = Annotated[
    str | None,
    typer.Option(
        help="The parts of the image names, from {well}, {position}, {frame}, {z}, {channel} and *.",
        show_default="inferred",
    ),
]
RunArgument = Annotated[Path, typer.Argument(help="A directory written by 'dropscope run'.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="Where to write the result.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
Device = Annotated[str, typer.Option(help="Where to train: auto, cpu, cuda or mps.")]
PixelSize = Annotated[float | None, typer.Option(help="Micrometres per pixel.", show_default="from the file")]
Brightfield = Annotated[
    str | None, typer.Option(help="The channel that shows the droplets, by name or number.", show_default="found")
]
Stain = Annotated[
    str | None, typer.Option(help="The cell-stain channel, by name or number, or 'none'.", show_default="found")
]
MinProbability = Annotated[
    float | None,
    typer.Option(min=0, max=1, help="End a track at a link less probable than this; 0 keeps all.", show_default="0.9"),
]


@app.callback()
def configure_logging(
    context: typer.Context,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Log each stage to standard error.")] = False,
) -> None:
    """Apply the options that precede the command."""
    if verbose:
        context.with_resource(show_log())


def print_warnings(warnings: Iterable[QualityWarning]) -> None:
    """Print each warning with its severity and code."""
    for warning in warnings:
        typer.secho(f"{warning.severity.capitalize()} [{warning.code}]: {warning.text}", fg="yellow")


def apply_pattern(path: Path, pattern: str | None) -> Path | Movie:
    """Open a movie with the option `pattern`. Without it, the path is left for the command's function to open."""
    if pattern is None:
        return path
    from dropscope.io.movie.movie import open_movie

    return open_movie(path, pattern=pattern)


def drop_unset(**options: Any) -> dict[str, Any]:
    """Keep the options that the user set, so that every default is defined once, in the library."""
    return {name: value for name, value in options.items() if value is not None}
