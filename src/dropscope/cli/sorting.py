"""`dropscope sort`, `dropscope plan` and `dropscope simulate dispenser`."""

from pathlib import Path
from typing import Annotated

import typer

from dropscope.cli.app import Output, Overwrite, Pattern, Seed, app, apply_pattern, drop_unset, simulate

TargetClass = Annotated[str | None, typer.Option(help="The class to dispense.", show_default="viable")]


@app.command(rich_help_panel="Cells")
def sort(
    movie: Annotated[Path, typer.Argument(help="A movie of the nozzle, one frame for each droplet, or a directory.")],
    output: Output,
    model: Annotated[
        Path | None, typer.Option(help="From 'train viability'.", show_default="every single cell")
    ] = None,
    threshold: Annotated[float | None, typer.Option(help="The minimum probability.", show_default="0.5")] = None,
    wanted: TargetClass = None,
    region: Annotated[
        tuple[int, int, int, int] | None,
        typer.Option(
            help="What the next droplet ejects, in pixels.", metavar="LEFT TOP WIDTH HEIGHT", show_default="all"
        ),
    ] = None,
    min_diameter: Annotated[float | None, typer.Option(help="In pixels, halo included.", show_default="12")] = None,
    max_diameter: Annotated[float | None, typer.Option(help="In pixels, halo included.", show_default="45")] = None,
    min_roundness: Annotated[float | None, typer.Option(help="Width divided by length.", show_default="0.8")] = None,
    background: Annotated[Path | None, typer.Option(help="The empty nozzle.", show_default="estimated")] = None,
    wells: Annotated[int | None, typer.Option(help="Wells in a plate.", show_default="96")] = None,
    plates: Annotated[int | None, typer.Option(help="Stop when this many are full.", show_default="no limit")] = None,
    crops: Annotated[Path | None, typer.Option(help="Save each dispensed cell here, by well, for training.")] = None,
    channel: Annotated[str, typer.Option(help="The movie's channel, by name or number.")] = "0",
    watch: Annotated[
        bool, typer.Option("--watch", help="Decide on new images of the directory as they appear.")
    ] = False,
    idle_s: Annotated[float | None, typer.Option(help="Stop watching after this long with no new image.")] = None,
    pattern: Pattern = None,
    overwrite: Overwrite = False,
) -> None:
    """Dispense or discard each droplet of a single-cell dispenser, and log what went into each well."""
    from dropscope.sorting import session
    from dropscope.sorting.sorter import SortSettings

    gates = drop_unset(region=region, min_diameter=min_diameter, max_diameter=max_diameter, min_roundness=min_roundness)
    settings = SortSettings(**gates, **drop_unset(threshold=threshold, wanted=wanted, wells=wells, plates=plates))
    options = drop_unset(model=model, settings=settings, background=background, crops=crops, overwrite=overwrite)
    if watch and pattern:
        raise typer.BadParameter("--watch takes every new image", param_hint="--pattern")
    if watch:
        typer.echo(f"Watching {movie}. Ctrl-C stops.", err=True)
        log = session.sort_live(movie, output, on_decision=_print_decision, **options, **drop_unset(idle_s=idle_s))
    else:
        log = session.sort(apply_pattern(movie, pattern), output, channel=channel, **options)
    typer.echo(f"Dispensed {log.dispense.sum():,} of {len(log):,} droplets. Wrote {output}", err=watch)
    for reason, count in log.reason[~log.dispense].value_counts().head(10).items():
        typer.echo(f"{count:>8,} discarded: {reason}", err=watch)


def _print_decision(file: Path, row: dict[str, object]) -> None:
    action = f"dispense\t{row['plate']}\t{row['well']}" if row["dispense"] else "discard"
    typer.echo(f"{file.name}\t{action}")


@app.command(rich_help_panel="Cells")
def plan(
    model: Annotated[Path, typer.Argument(help="From 'train viability'.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The plots (.html) or their table.")] = None,
    rate_hz: Annotated[float | None, typer.Option(help="Droplets per second.", show_default="20")] = None,
    volume_pl: Annotated[float | None, typer.Option(help="Of one droplet.", show_default="160")] = None,
    cells_per_ml: Annotated[float | None, typer.Option(help="In the sample.", show_default="1e6")] = None,
    deposit_s: Annotated[float | None, typer.Option(help="The time that each well takes.", show_default="1")] = None,
    viable_share: Annotated[
        float | None, typer.Option(help="The fraction of cells that would grow.", show_default="as in training")
    ] = None,
    wanted: TargetClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict clone recovery and throughput at each sorting threshold, and recommend one."""
    from dropscope.sorting.planner import Dispenser, plan_threshold

    sample = drop_unset(cells_per_ml=cells_per_ml, viable_share=viable_share, wanted=wanted)
    instrument = drop_unset(rate_hz=rate_hz, volume_pl=volume_pl, deposit_s=deposit_s)
    result = plan_threshold(model, Dispenser(**sample, **instrument))
    if output:
        result.write(output, overwrite)
    for value, description in result.format_headlines():
        typer.echo(f"{value:>5} {description}")


@simulate.command()
def dispenser(
    output: Output,
    frames: Annotated[int | None, typer.Option(help="One for each droplet.", show_default="2000")] = None,
    cells_per_droplet: Annotated[float | None, typer.Option(help="The mean.", show_default="0.3")] = None,
    viable_share: Annotated[
        float | None, typer.Option(help="The fraction of cells that would grow.", show_default="0.5")
    ] = None,
    examples: Annotated[Path | None, typer.Option(help="Also write a directory of labelled cells to train on.")] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Simulate a single-cell dispenser's nozzle, with each droplet's contents in <name>.truth.csv."""
    from dropscope.core.files import check_output_available
    from dropscope.simulate.dispenser import REGION, DispenserSimulation, simulate_dispenser
    from dropscope.sorting.simulated_dataset import simulate_examples

    options = drop_unset(frames=frames, cells_per_droplet=cells_per_droplet, viable_share=viable_share)
    settings = DispenserSimulation(seed=seed, **options)
    check_output_available(output, overwrite)
    if examples:
        typer.echo(f"Wrote {simulate_examples(examples, settings, overwrite):,} labelled cells to {examples}")
    simulate_dispenser(output, settings, overwrite)
    typer.echo(f"Wrote {output}. Sort it with --region {' '.join(map(str, REGION))}")
