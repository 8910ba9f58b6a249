"""The `simulate droplets` command."""

from pathlib import Path
from typing import Annotated

import typer

from dropscope.cli.app import Output, Overwrite, drop_unset, simulate


def _make_option(help_text: str, default: object) -> typer.models.OptionInfo:
    return typer.Option(help=help_text, show_default=str(default))


@simulate.command("droplets")
def simulate_droplets_command(
    output: Output,
    width: Annotated[int | None, _make_option("In pixels.", 1200)] = None,
    height: Annotated[int | None, _make_option("In pixels.", 900)] = None,
    frames: Annotated[int | None, _make_option("Number of frames.", 8)] = None,
    radius: Annotated[float | None, _make_option("Median droplet radius, in pixels.", 20)] = None,
    packing: Annotated[float | None, _make_option("Area fraction of the droplets.", 0.76)] = None,
    motion: Annotated[float | None, _make_option("Flow speed, in diameters per frame.", 1)] = None,
    mixing: Annotated[float | None, _make_option("Speed of small eddies, relative to the flow.", 0.15)] = None,
    stage_jumps: Annotated[float | None, _make_option("Maximum stage error, in diameters.", 0)] = None,
    giants: Annotated[int | None, _make_option("Large, fast drops.", 0)] = None,
    bubbles: Annotated[int | None, _make_option("Air bubbles.", 0)] = None,
    cells: Annotated[float | None, _make_option("The mean number per droplet.", 0.4)] = None,
    no_beadline: Annotated[bool, typer.Option("--no-beadline", help="Leave out the magnetic beads.")] = False,
    no_stain: Annotated[bool, typer.Option("--no-stain", help="Leave out the cell-stain channel.")] = False,
    assay: Annotated[list[str] | None, typer.Option(help="Add a secretion channel of this name. Repeatable.")] = None,
    barcode: Annotated[list[str] | None, typer.Option(help="Add a dye channel of this name. Repeatable.")] = None,
    random: Annotated[bool, typer.Option("--random", help="Sample appearance and optics from the seed.")] = False,
    config: Annotated[Path | None, typer.Option(help="A TOML file of any settings; options override it.")] = None,
    seed: Annotated[int | None, _make_option("The same seed gives the same movie.", 0)] = None,
    overwrite: Overwrite = False,
) -> None:
    """Simulate colliding droplets, as an OME-TIFF (-o movie.ome.tif) with movie.truth.csv beside it."""
    from dropscope.simulate.droplets.movie import simulate_droplets
    from dropscope.simulate.droplets.randomisation import sample_simulation
    from dropscope.simulate.droplets.settings import DropletSimulation, make_barcode_levels
    from dropscope.simulate.truth import get_truth_path

    settings = DropletSimulation.load(config) if config else DropletSimulation()
    chamber = drop_unset(width=width, height=height, frames=frames, radius=radius, packing=packing, seed=seed)
    chamber |= drop_unset(motion=motion, mixing=mixing, stage_jumps=stage_jumps, giants=giants, bubbles=bubbles)
    settings = settings.with_changes(chamber=chamber)
    if random:
        sampled = sample_simulation(settings.chamber.seed, beadline=1)
        settings = settings.with_changes(**sampled.model_dump(include={"rim", "beadline", "cells", "optics"}))
    changes: dict[str, object] = {"cells": drop_unset(mean=cells)}
    if assay:
        changes["assays"] = [{"channel": name} for name in assay]
    if barcode:
        changes["barcodes"] = make_barcode_levels(barcode)
    if no_beadline:
        changes["beadline"] = None
    if no_stain:
        changes["stain"] = None
    truth = simulate_droplets(output, settings.with_changes(**changes), overwrite)
    droplets_per_frame = len(truth) / settings.chamber.frames
    typer.echo(f"Wrote {output} and {get_truth_path(output)}: {droplets_per_frame:,.0f} droplets a frame")
