"""The main job, and its demonstration."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dropscope
from dropscope.cli.app import (
    Brightfield,
    MinProbability,
    Output,
    Pattern,
    PixelSize,
    app,
    drop_unset,
    print_warnings,
)

if TYPE_CHECKING:
    from dropscope.droplets.experiment.samples import Experiment
    from dropscope.droplets.live.status import FrameStatus
    from dropscope.droplets.settings import RunSettings
    from dropscope.droplets.store.run_directory import Run


def _make_assay_option(purpose: str, default: str | bool = False) -> typer.models.OptionInfo:
    return typer.Option(help=purpose, show_default=default, rich_help_panel="Assay")


def _make_experiment_option(purpose: str, default: str | bool = False) -> typer.models.OptionInfo:
    return typer.Option(help=purpose, show_default=default, rich_help_panel="Experiment")


@app.command(rich_help_panel="Droplets")
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The directory for both.")] = Path("demo"),
    assay: Annotated[
        str, typer.Option(help="The assay to show: secretion, killing, screen, affinity, digital, growth.")
    ] = "secretion",
) -> None:
    """Simulate a small assay and run it."""
    result = dropscope.demo(output, assay)
    if isinstance(result, dropscope.Experiment):
        _print_experiment(result)
    else:
        _print_run(result)


@app.command(rich_help_panel="Droplets")
def run(
    output: Output,
    movies: Annotated[
        list[Path] | None, typer.Argument(help="Microscope files, videos, or directories or globs of images.")
    ] = None,
    samples: Annotated[
        Path | None, _make_experiment_option("In place of movies, a table with a column 'movie' and their conditions.")
    ] = None,
    compare: Annotated[
        list[str] | None, _make_experiment_option("A column of the sheet that defines conditions. Repeatable.", "found")
    ] = None,
    replicate: Annotated[str | None, _make_experiment_option("The column of independent replicates.", "found")] = None,
    control: Annotated[
        list[str] | None, _make_experiment_option("The condition to compare the others with. Repeatable.", "found")
    ] = None,
    min_probability: MinProbability = None,
    brightfield: Brightfield = None,
    stain: Annotated[
        list[str] | None,
        typer.Option(
            help="A cell-stain channel, by name or number, or 'none'. Repeatable; in a killing assay, targets last.",
            show_default="found",
        ),
    ] = None,
    death_stain: Annotated[str | None, _make_assay_option("The channel in which dead cells fluoresce.")] = None,
    death_threshold: Annotated[
        float | None, _make_assay_option("A dead cell's lowest brightness in the death stain, in counts.", "estimated")
    ] = None,
    beadline: Annotated[
        list[str] | None, _make_assay_option("A channel whose probe gathers on the beadline. Repeatable.")
    ] = None,
    barcode: Annotated[
        list[str] | None, _make_assay_option("A channel whose dye marks a population. Repeatable.")
    ] = None,
    antigen: Annotated[
        str | None, _make_assay_option("The channel of a labelled antigen; with --curve, gives each secretor's Kd.")
    ] = None,
    digital: Annotated[
        list[str] | None, _make_assay_option("A channel with positive and negative droplets. Repeatable.")
    ] = None,
    growth: Annotated[
        list[str] | None, _make_assay_option("A channel, fluorescent or bright-field, that shows growth. Repeatable.")
    ] = None,
    curve: Annotated[
        list[Path] | None, _make_assay_option("From 'dropscope calibrate'; gives rates. One per channel.")
    ] = None,
    flat_field: Annotated[
        Path | None, _make_assay_option("An image of a uniform dye, less the camera's offset.", "estimated")
    ] = None,
    spillover: Annotated[
        Path | None, _make_assay_option("A CSV matrix of fractions: source rows by target columns.", "measured")
    ] = None,
    fdr: Annotated[
        float | None, _make_assay_option("The fraction of called secretors that may be false.", "0.01")
    ] = None,
    threshold: Annotated[
        list[str] | None, _make_assay_option("A fixed relocation in place of --fdr: 1.3, or PE=1.3 for each channel.")
    ] = None,
    chamber_height: Annotated[
        float | None, _make_assay_option("In micrometres, if it flattens droplets.", "spheres")
    ] = None,
    partition_volume: Annotated[
        float | None, _make_assay_option("In picolitres, of a digital assay's wells or droplets.", "measured")
    ] = None,
    interval: Annotated[float | None, _make_assay_option("Seconds between frames.", "from the file")] = None,
    pixel_size: PixelSize = None,
    masks: Annotated[
        Path | None, typer.Option(help="Label images from Cellpose, StarDist or ilastik, in place of detection.")
    ] = None,
    detector: Annotated[Path | None, typer.Option(help="A model from 'dropscope train detector'.")] = None,
    encoder: Annotated[Path | None, typer.Option(help="A model from 'dropscope train encoder'.")] = None,
    counter: Annotated[Path | None, typer.Option(help="A model from 'dropscope train counter'.")] = None,
    pattern: Pattern = None,
    stills: Annotated[
        bool | None, typer.Option("--stills", help="The images are unrelated: each is a position of its own.")
    ] = None,
    frames: Annotated[str | None, typer.Option(help="Analyse frames A to B - 1 only.", metavar="A:B")] = None,
    exclude: Annotated[
        list[Path] | None, typer.Option(help="A GeoJSON file of regions to leave out of blanks and summaries.")
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Follow an acquisition, and update the results after each frame.")
    ] = False,
    watch_timeout: Annotated[
        float | None,
        typer.Option(help="Seconds without new data after which --watch ends.", show_default="three intervals"),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings; options override it.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="Work on the Dask cluster at this address.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Write into a directory that holds other work.")
    ] = False,
) -> None:
    """Find, track and read out every droplet of a movie.

    Repeat the command to resume after an interruption, or with other settings to redo only what they affect.
    A finished run keeps the settings that you do not give again.
    Several movies each get a directory under the output, beside a combined summary.
    With a sample sheet they are also pooled and compared in one report.
    """
    if bool(movies) == bool(samples):
        raise typer.BadParameter("Give either movies or --samples.")
    if not samples and (compare or replicate or control):
        raise typer.BadParameter("--compare, --replicate and --control need --samples.")
    if watch and (samples or len(movies or ()) > 1):
        raise typer.BadParameter(
            "--watch follows one movie. Put a glob in quotes, so that it also matches later files."
        )
    if watch_timeout is not None and not watch:
        raise typer.BadParameter("--watch-timeout needs --watch.")
    settings = _get_base_settings(config, output, overwrite).with_changes(
        **drop_unset(death_stain=death_stain, pattern=pattern, stills=stills, frames=frames, exclude=exclude),
        **drop_unset(masks=masks, detector=detector),
        **drop_unset(brightfield=brightfield, stain=stain, encoder=encoder, counter=counter, flat_field=flat_field),
        link=drop_unset(min_probability=min_probability),
        readout=drop_unset(
            beadline=beadline,
            barcode=barcode,
            antigen=None if antigen is None else [antigen],
            digital=digital,
            growth=growth,
        ),
        assay=drop_unset(
            curves=curve,
            spillover=spillover,
            death_threshold=death_threshold,
            false_discovery_rate=fdr,
            chamber_height_um=chamber_height,
            partition_volume_pl=partition_volume,
            interval_s=interval,
            pixel_size_um=pixel_size,
        ),
    )
    if threshold or fdr is not None:
        settings = settings.with_changes(assay={"relocation_threshold": threshold and _parse_thresholds(threshold)})
    if samples:
        options = drop_unset(compare=compare, replicate=replicate, control=control, scheduler=scheduler)
        experiment = dropscope.run_samples(
            samples, output, settings, overwrite=overwrite, on_run=_print_batch_run, **options
        )
        _print_experiment(experiment)
        return
    assert movies
    if watch:
        typer.echo(f"Watching {movies[0]}. Ctrl-C finishes the run with the frames so far.")
        finished = dropscope.watch(
            movies[0],
            output,
            settings,
            timeout_s=watch_timeout,
            scheduler=scheduler,
            overwrite=overwrite,
            on_frame=_print_frame_status,
            on_update=_print_live_update,
        )
        _print_run(finished)
        return
    from dropscope.droplets.experiment.batch import recover_movie_glob

    if movie := movies[0] if len(movies) == 1 else recover_movie_glob(movies, settings):
        if len(movies) > 1 and not settings.stills:
            _print_note(
                f"The {len(movies)} numbered images are read as one movie. If they are unrelated, run each alone."
            )
        _print_run(dropscope.run(movie, output, settings, scheduler=scheduler, overwrite=overwrite))
        return
    summary = dropscope.run_many(
        movies, output, settings, scheduler=scheduler, overwrite=overwrite, on_run=_print_batch_run
    )
    failures = summary.error.dropna()
    for failure in failures:
        typer.secho(f"Error: {failure}", fg="red", err=True)
    total = summary.movie.nunique()
    typer.echo(f"{total - len(failures)} of {total} movies were run. Their directories and summary are in {output}")
    raise typer.Exit(1 if len(failures) else 0)


def _parse_thresholds(entries: list[str]) -> str | dict[str, str]:
    """Parse one value for all channels, or CHANNEL=VALUE pairs. The settings validate the values."""
    if len(entries) == 1 and "=" not in entries[0]:
        return entries[0]
    if not all("=" in entry for entry in entries):
        raise typer.BadParameter("give one number, or CHANNEL=NUMBER for each channel", param_hint="--threshold")
    return dict(entry.rsplit("=", 1) for entry in entries)


def _get_base_settings(config: Path | None, output: Path, overwrite: bool) -> RunSettings:
    """Get the settings that the options override."""
    from dropscope.droplets.experiment.record import read_record
    from dropscope.droplets.store.run_directory import read_stored_settings

    if config:
        return dropscope.RunSettings.load(config)
    return dropscope.RunSettings() if overwrite else read_record(output).settings or read_stored_settings(output)


def _print_run(run: Run) -> None:
    from dropscope.droplets.summary import describe_run

    for line in describe_run(run):
        typer.echo(line)
    print_warnings(run.warnings)
    typer.echo(f"Report:  {run.directory / 'report.html'}\nTracks:  {run.directory / 'tracks.csv'}")
    typer.echo(f'Inspect: dropscope view "{run.directory}"')


def _print_frame_status(status: FrameStatus) -> None:
    typer.echo(status.describe())
    print_warnings(status.warnings)


def _print_live_update(run: Run) -> None:
    from dropscope.droplets.summary import describe_assays

    typer.echo(f"Tables and report updated to frame {run.table('frames').frame.max()}.")
    for line in describe_assays(run):
        typer.echo(f"  {line}")


def _print_batch_run(run: Run) -> None:
    from dropscope.droplets.summary import describe_run

    typer.secho(run.directory.name, bold=True)
    for line in describe_run(run):
        typer.echo(f"  {line}")
    print_warnings(run.warnings)


def _print_experiment(experiment: Experiment) -> None:
    for error in experiment.errors:
        typer.secho(f"Error: {error}", fg="red", err=True)
    typer.echo("\n".join(experiment.description))
    print_warnings(experiment.warnings)
    typer.echo(f"Report:  {experiment.directory / 'report.html'}")
    typer.echo(f"Tables:  {', '.join(f'{name}.csv' for name in experiment.tables)}")
    raise typer.Exit(1 if experiment.errors else 0)


def _print_note(text: str) -> None:
    typer.secho(f"Note: {text}", fg="yellow")
