"""`dropscope info` and `dropscope export`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dropscope.cli.app import MovieArgument, Overwrite, Pattern, PixelSize, app
from dropscope.core.errors import DropscopeError
from dropscope.core.messages import format_with_options
from dropscope.io.movie.info import MovieInfo

if TYPE_CHECKING:
    from dropscope.io.movie.movie import Movie

PANEL = "Files and tables"
MAX_LISTED_POSITIONS = 6


@app.command(rich_help_panel=PANEL)
def info(
    movie: MovieArgument,
    pattern: Pattern = None,
    stills: Annotated[bool, typer.Option("--stills", help="Make each image a position of its own.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Show a movie's metadata: positions, frames, z planes, size, channels, pixel size and times."""
    from dropscope.io.movie.movie import open_movie

    with open_movie(movie, pattern=pattern, stills=stills) as opened:
        metadata = opened.info()
        if as_json:
            typer.echo(json.dumps(metadata, indent=2))
            return
        channels = opened.channel_list()
        roles = _describe_roles(opened)
    pixel_size_um = metadata["pixel_size_um"]
    spacing_um = metadata["plane_spacing_um"]
    saturation = metadata["saturation"]
    fields = {
        "Format": metadata["format"],
        "Positions": _describe_positions(metadata),
        "Frames": metadata["frames"],
        "Z planes": f"{metadata['planes']}"
        + (f", {spacing_um:.4g} um apart" if spacing_um and metadata["planes"] > 1 else ""),
        "Size": f"{metadata['width']} px wide, {metadata['height']} px high",
        "Channels": channels,
        "Roles": roles,
        "Pixels": metadata["dtype"] + (f", up to {saturation}" if saturation else ""),
        "Pixel size": f"{pixel_size_um:.4g} um" if pixel_size_um else "unknown",
        "Times": _describe_times(metadata),
    }
    typer.echo("\n".join([str(movie), *(f"  {name:<11} {value}" for name, value in fields.items())]))
    for note in metadata["notes"]:
        typer.secho(f"Note: {format_with_options(note)}", fg="yellow")


def _describe_positions(metadata: MovieInfo) -> str:
    names = metadata.get("position_names", [])
    if len(names) > MAX_LISTED_POSITIONS:
        names = [*names[: MAX_LISTED_POSITIONS - 1], "...", names[-1]]
    return str(metadata["positions"]) + (f": {', '.join(names)}" if names else "")


def _describe_roles(movie: Movie) -> str:
    from dropscope.io.movie.channels import find_channels

    try:
        brightfield, stain = find_channels(movie)
    except DropscopeError as error:
        return format_with_options(str(error))
    return f"droplets in '{brightfield}', " + (f"cells in '{stain}'" if stain else "no cell stain")


def _describe_times(metadata: MovieInfo) -> str:
    if metadata["frames"] == 1:
        return "one time point"
    times = metadata["times_s"]
    if not times:
        return "unknown"
    duration_s = times[-1] - times[0]
    return f"{duration_s:.6g} s from first to last, {duration_s / max(len(times) - 1, 1):.4g} s apart on average"


@app.command(rich_help_panel=PANEL)
def export(
    run: Annotated[Path, typer.Argument(help="A run directory, or a table of tracks from 'link' or 'swim'.")],
    file: Annotated[
        Path, typer.Argument(help="Ends in .csv, .tsv, .parquet, .xlsx, .fcs, .geff, .xml (TrackMate) or .tif (masks).")
    ],
    wide: Annotated[bool, typer.Option("--wide", help="One row per track, with columns for each frame.")] = False,
    position: Annotated[int | None, typer.Option(min=0, help="Only this position.", show_default="all")] = None,
    pixel_size: PixelSize = None,
    overwrite: Overwrite = False,
) -> None:
    """Write tracks, with your corrections, for Excel, FlowJo, TrackMate and other programs."""
    from dropscope.api import exports

    table = exports.export(run, file, wide=wide, position=position, pixel_size_um=pixel_size, overwrite=overwrite)
    typer.echo(f"Wrote {len(table):,} rows to {file}")
