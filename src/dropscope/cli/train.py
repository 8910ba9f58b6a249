"""`dropscope train detector`, `encoder`, `counter`, `viability` and `depth`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dropscope.cli.app import (
    Brightfield,
    Device,
    Output,
    Overwrite,
    Pattern,
    PixelSize,
    Seed,
    Stain,
    apply_pattern,
    drop_unset,
    train,
)
from dropscope.cli.cells import Background
from dropscope.cli.swimmers import Channel, Length

if TYPE_CHECKING:
    from dropscope.train.engine.result import TrainedModel

Start = Annotated[Path | None, typer.Option(help="Fine-tune this model.")]
Steps = Annotated[int | None, typer.Option(min=1, help="Batches to train on.", show_default="by architecture")]
Folds = Annotated[
    int | None, typer.Option(min=1, help="Cross-validation folds; 1 holds out a quarter once.", show_default=False)
]
FromScratch = Annotated[
    bool, typer.Option("--from-scratch", help="Begin with random weights, not with the bundled model's.")
]


def _make_architecture_option(default: str, alternatives: str) -> Any:
    return typer.Option(help=f"{default}, or {alternatives}.", show_default=default)


@train.command("detector")
def train_detector_model(
    images: Annotated[Path, typer.Argument(help="A movie, a still, or a directory or glob of stills.")],
    output: Output,
    masks: Annotated[Path, typer.Option(help="One label image for each image, with every droplet labelled.")],
    start: Start = None,
    brightfield: Brightfield = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Batches to train on.", show_default="300")] = None,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Fine-tune the droplet detector on a few masks. Writes the model, and a report beside it."""
    from dropscope.train.detector.trainer import train_detector

    options = drop_unset(start=start, brightfield=brightfield, steps=steps, seed=seed, device=device)
    trained = train_detector(images, output, masks=masks, overwrite=overwrite, **options)
    scores = trained.model.card.scores
    typer.echo(f"On {scores['held_out']:,} held-out droplets: F1 {scores['f1']:.3f}, from {scores['start_f1']:.3f}")
    _print_warnings_and_paths(trained)


@train.command("counter")
def train_counter_model(
    images: Annotated[
        list[Path],
        typer.Argument(help="Runs that have a stain, directories of class directories, or the images of --labels."),
    ],
    output: Output,
    labels: Annotated[
        Path | None, typer.Option(help="A table of cells and image or frame, with x, y and radius for whole fields.")
    ] = None,
    architecture: Annotated[
        str | None, _make_architecture_option("small", "the paper's resnet50 or resnet50-plain")
    ] = None,
    start: Start = None,
    from_scratch: FromScratch = False,
    max_cells: Annotated[int, typer.Option(help="The last class is this many cells or more.")] = 2,
    brightfield: Brightfield = None,
    steps: Steps = None,
    folds: Folds = None,
    seed: Seed = 0,
    device: Device = "auto",
    pattern: Pattern = None,
    overwrite: Overwrite = False,
) -> None:
    """Train the label-free counter on your droplets. Writes the model, and a report beside it."""
    from dropscope.train.counter.trainer import train_counter

    options = drop_unset(architecture=architecture, start=start, brightfield=brightfield, steps=steps, folds=folds)
    options |= {"from_scratch": from_scratch, "max_cells": max_cells, "seed": seed, "device": device}
    sources = [apply_pattern(path, pattern) for path in images]
    _print_classifier_result(train_counter(sources, output, labels=labels, overwrite=overwrite, **options))


@train.command("viability")
def train_viability_model(
    directories: Annotated[
        list[Path], typer.Argument(help="One or more data sets, each with directories viable and dead.")
    ],
    output: Output,
    labels: Annotated[
        Path | None, typer.Option(help="Instead of class directories: a plate map, or a table of image and label.")
    ] = None,
    architecture: Annotated[
        str | None, _make_architecture_option("small", "the paper's cnn-4/32 or cnn-32/128")
    ] = None,
    start: Start = None,
    size: Annotated[
        int | None, typer.Option(help="The pixels to take from each crop's middle.", show_default="55")
    ] = None,
    subtract_background: Annotated[
        bool, typer.Option("--subtract-background", help="Subtract each crop's NAME.empty image.")
    ] = False,
    background: Background = None,
    steps: Steps = None,
    folds: Folds = None,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Learn which cells will grow, or any other classes of cells. Writes the model, and a report beside it."""
    from dropscope.train.viability.trainer import train_viability

    options = drop_unset(
        architecture=architecture, start=start, size=size, background=background, steps=steps, folds=folds
    )
    options |= {"subtract_background": subtract_background, "seed": seed, "device": device}
    _print_classifier_result(train_viability(directories, output, labels=labels, overwrite=overwrite, **options))


@train.command("encoder")
def train_encoder_model(
    movies: Annotated[list[Path], typer.Argument(help="Movies, or their run directories. No labels are needed.")],
    output: Output,
    occupied_only: Annotated[
        bool, typer.Option("--occupied-only", help="Learn only from droplets that hold cells.")
    ] = False,
    architecture: Annotated[
        str | None, _make_architecture_option("small", "paper for its EfficientNet-B1 recipe")
    ] = None,
    start: Start = None,
    from_scratch: FromScratch = False,
    brightfield: Brightfield = None,
    stain: Stain = None,
    steps: Steps = None,
    umap: Annotated[bool, typer.Option(help="Add UMAP plots to the report, which can take a minute.")] = True,
    seed: Seed = 0,
    device: Device = "auto",
    pattern: Pattern = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn to tell your droplets apart, for 'dropscope run --encoder'. Writes the model, and a report beside it."""
    from dropscope.train.encoder.trainer import train_encoder

    options = drop_unset(architecture=architecture, start=start, brightfield=brightfield, stain=stain, steps=steps)
    options |= {"from_scratch": from_scratch, "occupied_only": occupied_only, "seed": seed, "device": device}
    sources = [apply_pattern(path, pattern) for path in movies]
    trained = train_encoder(sources, output, umap=umap, overwrite=overwrite, **options)
    scores = trained.model.card.scores
    template = "top-1 {top_1:.1%}, top-5 {top_5:.1%}, AUROC {auroc:.3f}, leakage of location {leakage:.2f}"
    typer.echo(f"Held out, before: {template.format(**scores['before'])}")
    typer.echo(f"Held out, trained: {template.format(**scores['trained'])}")
    _print_warnings_and_paths(trained)


@train.command("depth")
def train_depth_model(
    movies: Annotated[
        list[Path], typer.Argument(help="Movies of a tilted slide, or movies or z-stacks at known depths.")
    ],
    output: Output,
    tilt: Annotated[float | None, typer.Option(help="The slide's angle in degrees.")] = None,
    focus_edge: Annotated[
        str | None, typer.Option(help="The edge in focus: right, left, top or bottom.", show_default="right")
    ] = None,
    depth: Annotated[
        list[float] | None,
        typer.Option(help="Stage travel in um, negative below focus. Once for each movie, or each step of one movie."),
    ] = None,
    z_step: Annotated[
        float | None, typer.Option(help="For z-stacks: um from plane to plane, from --depth at the first.")
    ] = None,
    pixel_size: PixelSize = None,
    architecture: Annotated[str | None, _make_architecture_option("ensemble", "paper for the paper's recipe")] = None,
    crop_size: Annotated[int | None, typer.Option(help="Pixels; about 1.5 cell lengths.", show_default="96")] = None,
    steps: Steps = None,
    channel: Channel = None,
    length: Length = None,
    seed: Seed = 0,
    device: Device = "auto",
    pattern: Pattern = None,
    overwrite: Overwrite = False,
) -> None:
    """Learn depth from defocus on your microscope. Writes the model, and a report beside it."""
    from dropscope.train.depth.trainer import DepthTraining, train_depth

    labels = drop_unset(tilt=tilt, focus_edge=focus_edge, depths=depth, z_step=z_step, pixel_size=pixel_size)
    options = drop_unset(architecture=architecture, crop_size=crop_size, steps=steps, channel=channel, length=length)
    settings = DepthTraining(**labels, **options, seed=seed, device=device)
    trained = train_depth([apply_pattern(path, pattern) for path in movies], output, settings, overwrite=overwrite)
    scores = trained.model.card.scores
    low, high = trained.model.card.training["range_um"]
    typer.echo(
        f"The model reads {low:.3g} to {high:.3g} um of stage travel, with a standard deviation of "
        f"{scores['own_error_um']:.3g} um. Held-out cells are {scores['mean_error_um']:.3g} um from their labels on "
        "average."
    )
    _print_warnings_and_paths(trained)


def _print_classifier_result(trained: TrainedModel) -> None:
    scores = trained.model.card.scores
    typer.echo(
        f"On {scores['held_out']:,} held-out examples: accuracy {scores['accuracy']:.1%}, "
        f"balanced accuracy {scores['mean_class_accuracy']:.1%}, AUC {scores['auc']:.3f}"
    )
    _print_warnings_and_paths(trained)


def _print_warnings_and_paths(trained: TrainedModel) -> None:
    for warning in trained.warnings:
        typer.echo(f"Warning: {warning.text}")
    typer.echo(f"Wrote {trained.model.path} and {trained.report}")
