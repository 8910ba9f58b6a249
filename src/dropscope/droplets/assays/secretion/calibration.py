"""Standard curves from movies or tables of cell-free droplets of known concentration."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.droplets.assays.secretion.fitting import Calibration, fit_curve
from dropscope.droplets.assays.spillover.estimation import MAX_RELATIVE_SPILLOVER, estimate_from_standards
from dropscope.droplets.assays.standards import check_curve_output, list_sources, measure_standards, write_curve
from dropscope.io.movie.movie import MovieSource
from dropscope.io.tables.files import TABLE_SUFFIXES, TableSource, read_table

logger = logging.getLogger(__name__)

MAX_UNCHECKED_SPILLOVER = 0.2


def calibrate(
    standards: MovieSource | TableSource | Sequence[MovieSource | TableSource],
    beadline: str | int,
    concentrations_nm: Sequence[float] | None = None,
    output: PathLike | None = None,
    brightfield: str | int | None = None,
    overwrite: bool = False,
) -> Calibration:
    """Fit a standard curve to a blank and at least three higher concentrations.

    Parameters
    ----------
    standards
        Movies, of which the last frame is measured, or tables with `<beadline>_relocation`.
    beadline
        Name or index of the beadline channel.
    concentrations_nm
        One for each movie, position or table. Tables may have a column `concentration_nm` instead.
    output
        A JSON file for the curve. Its plot is written beside it as a PNG.
    brightfield
        Name or index of the channel in which droplets are detected. By default it is inferred.
    overwrite
        Whether to replace existing files.
    """
    sources = list_sources(standards)
    check_curve_output(output, overwrite)
    if all(isinstance(source, pd.DataFrame) or str(source).lower().endswith(TABLE_SUFFIXES) for source in sources):
        channel = str(beadline)
        droplets = _read_tables(cast(Sequence[TableSource], sources), channel, concentrations_nm)
    else:
        channel, droplets = _measure_movies(sources, beadline, concentrations_nm, brightfield)
    logger.info("Fitting a standard curve for %s to %d droplets", channel, len(droplets))
    calibration = fit_curve(channel, droplets[["concentration_nm", "relocation"]])
    calibration.curve = calibration.curve.with_changes(**_describe_optics(channel, droplets))
    if output is not None:
        write_curve(output, calibration.curve, calibration.plot(), overwrite)
    return calibration


def _describe_optics(channel: str, droplets: pd.DataFrame) -> dict[str, object]:
    """Compute the curve's fields that only movies of the standards can give."""
    if "column_ratio" not in droplets:
        return {}
    medians = droplets.groupby("concentration_nm").median()
    names = [name.removesuffix("_line_excess") for name in medians if name.endswith("_line_excess")]
    backgrounds = {name: float(medians[f"{name}_line_background"].median()) for name in names}
    backgrounds = {name: level for name, level in backgrounds.items() if np.isfinite(level)}
    spillover = {}
    for name in backgrounds.keys() - {channel}:
        fraction = estimate_from_standards(medians[f"{channel}_line_excess"], medians[f"{name}_line_excess"])
        if fraction is not None and not _binds_second_analyte(fraction, backgrounds[channel], backgrounds[name]):
            spillover[name] = fraction
    edge_blur_px = float(droplets.edge_blur_px.median())
    fields: dict[str, object] = {
        "spillover": dict(sorted(spillover.items())),
        "backgrounds": backgrounds,
        "edge_blur_px": edge_blur_px if edge_blur_px > 0 else None,
    }
    with suppress(DropscopeError):  # The column ratio does not respond to a slanted line.
        ratios = droplets[["concentration_nm"]].assign(relocation=droplets.column_ratio)
        fields["column_ratio_curve"] = fit_curve(channel, ratios).curve
    return fields


def _binds_second_analyte(fraction: float, source_background: float, target_background: float) -> bool:
    """Test whether the line's response in a target channel is too strong for spillover, as in a mixed standard."""
    spilled_background = fraction * source_background
    return fraction > MAX_UNCHECKED_SPILLOVER and spilled_background > MAX_RELATIVE_SPILLOVER * target_background


def _read_tables(
    sources: Sequence[TableSource], channel: str, concentrations_nm: Sequence[float] | None
) -> pd.DataFrame:
    if not sources or (concentrations_nm and len(concentrations_nm) != len(sources)):
        raise DropscopeError(f"Give one concentration for each of the {len(sources)} tables with `concentrations_nm`.")
    relocation_column = f"{channel}_relocation"
    required = [relocation_column] if concentrations_nm else [relocation_column, "concentration_nm"]
    parts = []
    for index, source in enumerate(sources):
        table = read_table(source, required=required, numeric=required)
        concentration = concentrations_nm[index] if concentrations_nm else table.concentration_nm
        parts.append(pd.DataFrame({"relocation": table[relocation_column], "concentration_nm": concentration}))
    return pd.concat(parts)


def _measure_movies(
    sources: Sequence[MovieSource],
    beadline: str | int,
    concentrations_nm: Sequence[float] | None,
    brightfield: str | int | None,
) -> tuple[str, pd.DataFrame]:
    """Return the beadline channel's name, and each droplet's measurements and concentration."""
    request = "Give the concentrations with `concentrations_nm`"
    standards = measure_standards(sources, [beadline], concentrations_nm, request, brightfield)
    tables = []
    for concentration_nm, (channel,), table in standards:
        own_columns = {name: table[f"{channel}_{name}"] for name in ("relocation", "column_ratio", "edge_blur_px")}
        lines = table.filter(regex="_line_(excess|background)$")
        tables.append(lines.assign(**own_columns, concentration_nm=concentration_nm))
    return standards[0].probes[0], pd.concat(tables, ignore_index=True)
