"""`dropscope swim` and `dropscope simulate swimmers`."""

from pathlib import Path
from typing import Annotated

import typer

from dropscope.cli.app import (
    MinProbability,
    Output,
    Overwrite,
    Pattern,
    PixelSize,
    Seed,
    app,
    apply_pattern,
    drop_unset,
    simulate,
)

Channel = Annotated[str | None, typer.Option(help="The channel, by name or number.", show_default="bright-field")]
Length = Annotated[
    float | None,
    typer.Option(help="A swimmer's length in pixels, to track the smaller of two kinds.", show_default="found"),
]
MediumIndex = Annotated[
    float | None, typer.Option(help="The medium's refractive index; 1 gives stage travel.", show_default="1.33, water")
]


@app.command("swim", rich_help_panel="Swimmers")
def run_swim(
    movie: Annotated[Path, typer.Argument(help="A movie or a directory of images; or, alone, a table of tracks.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The tracks: .csv, .parquet, .xlsx, .fcs, .geff, .xml.")
    ],
    model: Annotated[Path | None, typer.Option(help="From 'train depth'. Adds z_um and its uncertainty.")] = None,
    tracks: Annotated[Path | None, typer.Option(help="Use these tracks: FastTrack, TrackMate or a table.")] = None,
    summary: Annotated[Path | None, typer.Option(help="Also write a table with one row for each track.")] = None,
    report: Annotated[Path | None, typer.Option(help="Also write an HTML report.")] = None,
    video: Annotated[Path | None, typer.Option(help="Also write an annotated MP4.")] = None,
    truth: Annotated[
        Path | None, typer.Option(help="Score the depths against a table of frame and z_um, with x and y if they vary.")
    ] = None,
    pixel_size: PixelSize = None,
    frame_rate: Annotated[float | None, typer.Option(help="Frames per second.", show_default="from the file")] = None,
    medium_index: MediumIndex = None,
    surfaces: Annotated[
        tuple[float, float] | None, typer.Option(help="The z_um of the two slides.", show_default="found")
    ] = None,
    unit: Annotated[str | None, typer.Option(help="Of x and y in a table that states none.", show_default="px")] = None,
    channel: Channel = None,
    length: Length = None,
    min_probability: MinProbability = None,
    pattern: Pattern = None,
    overwrite: Overwrite = False,
) -> None:
    """Track swimming cells or animals, and measure their behaviour; with a model, in 3D."""
    from dropscope.api.swimmers import swim_to_files
    from dropscope.swimmers.settings import SwimSettings

    options = drop_unset(pixel_size=pixel_size, frame_rate=frame_rate, medium_index=medium_index, surfaces=surfaces)
    settings = SwimSettings(
        **options, **drop_unset(unit=unit, channel=channel, length=length, min_probability=min_probability)
    )
    extras = drop_unset(model=model, tracks=tracks, summary=summary, report=report, video=video, truth=truth)
    result = swim_to_files(apply_pattern(movie, pattern), output, settings, overwrite=overwrite, **extras)
    table = result.table
    typer.echo(f"Wrote {len(table):,} detections in {len(result.tracks):,} tracks to {output}")
    if model and len(table):
        typer.echo(f"{table.z_um.notna().mean():.0%} have a depth, with an SD of {table.z_std_um.median():.3g} um.")
    if result.scores:
        typer.echo(f"Against {truth}: " + ", ".join(f"{name} {value:.3g}" for name, value in result.scores.items()))
    for warning in result.warnings:
        typer.echo(f"{warning.severity.capitalize()}: {warning.text}")


@simulate.command("swimmers")
def run_simulate_swimmers(
    output: Output,
    slide: Annotated[
        str | None, typer.Option(help="tilted, flat or stepped.", show_default="tilted, or as --depth implies")
    ] = None,
    tilt: Annotated[float | None, typer.Option(help="Degrees; the right edge is in focus.", show_default="9.4")] = None,
    depth: Annotated[
        list[float] | None,
        typer.Option(help="Stage travel in um; once for each step.", show_default="-300; stepped 0 to -500"),
    ] = None,
    gap: Annotated[float | None, typer.Option(help="um between the slides; 0 is a film.", show_default="260")] = None,
    width: Annotated[int | None, typer.Option(help="Pixels.", show_default="2048")] = None,
    height: Annotated[int | None, typer.Option(help="Pixels.", show_default="768")] = None,
    frames: Annotated[int | None, typer.Option(show_default="600")] = None,
    frame_rate: Annotated[float | None, typer.Option(help="Frames per second.", show_default="20")] = None,
    cells: Annotated[int | None, typer.Option(help="In and around the field.", show_default="24")] = None,
    cell_length: Annotated[float | None, typer.Option(help="The typical length, in um.", show_default="110")] = None,
    pixel_size: Annotated[float | None, typer.Option(help="Micrometres per pixel.", show_default="1.78")] = None,
    aperture: Annotated[float | None, typer.Option(help="The objective's NA.", show_default="0.1")] = None,
    medium_index: MediumIndex = None,
    gain: Annotated[float | None, typer.Option(help="At 1 the empty field is 150 of 255.", show_default="1")] = None,
    noise: Annotated[float | None, typer.Option(help="Grey levels.", show_default="2")] = None,
    shading: Annotated[
        float | None, typer.Option(help="Light lost at the left edge; negative for the right.", show_default="0.2")
    ] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Render swimming cells by wave optics, as an OME-TIFF with a table of their true positions beside it."""
    from dropscope.simulate.swimmers.movie import SwimmerSimulation, simulate_swimmers
    from dropscope.simulate.truth import get_truth_path

    if slide is None and depth and tilt is None:
        slide = "flat" if len(depth) == 1 else "stepped"
    scene = drop_unset(slide=slide, tilt=tilt, depths=depth, gap=gap, cells=cells, cell_length=cell_length, seed=seed)
    camera = drop_unset(width=width, height=height, frames=frames, frame_rate=frame_rate, gain=gain, noise=noise)
    optics = drop_unset(pixel_size=pixel_size, aperture=aperture, medium_index=medium_index, shading=shading)
    table = simulate_swimmers(output, SwimmerSimulation(**scene, **camera, **optics), overwrite)
    typer.echo(f"Wrote {output} and {get_truth_path(output)}, with {table.truth.nunique():,} cells")
