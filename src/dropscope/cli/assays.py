"""The command `dropscope calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dropscope
from dropscope.cli.app import Brightfield, Output, Overwrite, Pattern, app, apply_pattern

if TYPE_CHECKING:
    import pandas as pd


@app.command(rich_help_panel="Droplets")
def calibrate(
    standards: Annotated[
        list[Path],
        typer.Argument(help="Movies of cell-free droplets, or tables with concentration_nm and CHANNEL_relocation."),
    ],
    beadline: Annotated[str, typer.Option(help="The channel whose probe relocates to the beadline.")],
    output: Output,
    nm: Annotated[
        str | None, typer.Option(help="The concentrations in nM, one for each file or each position: 0,1,5,25,125")
    ] = None,
    kd_nm: Annotated[
        str | None, typer.Option(help="For affinity: the reference antibodies' Kd in nM, one for each: 1,10,50,300")
    ] = None,
    antigen: Annotated[str | None, typer.Option(help="For affinity: the labelled antigen's channel.")] = None,
    brightfield: Brightfield = None,
    pattern: Pattern = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a standard curve to cell-free droplets of known concentration, for 'dropscope run --curve'.

    It needs a blank and three concentrations or more. Writes the curve (CURVE.json) and its plot (CURVE.png).
    With --kd-nm and --antigen, it fits an affinity curve to three or more reference antibodies instead.
    """
    concentrations = None if nm is None else _parse_numbers(nm, "--nm")
    sources = [apply_pattern(path, pattern) for path in standards]
    shared_arguments = (output, brightfield, overwrite)
    if kd_nm is None and antigen is None:
        result = dropscope.calibrate(sources, beadline, concentrations, *shared_arguments)
        curve = result.curve
        _print_fit(result.standards, f"Concentrations from {curve.detection_limit_nm:.2g} to {curve.limit_nm:.3g}")
        if curve.spillover:
            fractions = ", ".join(f"{name} {fraction:.1%}" for name, fraction in curve.spillover.items())
            typer.echo(f"Spillover of {curve.channel} into: {fractions}.")
    elif kd_nm is not None and antigen is not None and nm is None:
        constants = _parse_numbers(kd_nm, "--kd-nm")
        affinity = dropscope.calibrate_affinity(sources, beadline, antigen, constants, *shared_arguments)
        _print_fit(affinity.references, f"Kd from {min(constants):g} to {max(constants):g}")
    else:
        raise typer.BadParameter("an affinity curve needs both --kd-nm and --antigen, and no --nm")
    typer.echo(f"Wrote {output} and {output.with_suffix('.png')}")


def _print_fit(standards: pd.DataFrame, quantifiable_range: str) -> None:
    typer.echo(standards.to_string(index=False, na_rep="", float_format="{:.4g}".format))
    typer.echo(f"{quantifiable_range} nM can be quantified.")


def _parse_numbers(text: str, option: str) -> list[float]:
    try:
        return [float(value) for value in text.split(",")]
    except ValueError:
        raise typer.BadParameter("give comma-separated numbers, such as 0.5,5,25", param_hint=option) from None
