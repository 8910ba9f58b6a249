"""Runs the registered assays on a linked table."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dropscope.core.priority import yield_to_urgent_work
from dropscope.droplets.assays import registry
from dropscope.droplets.assays.protocol import AssayInputs
from dropscope.droplets.assays.settings import AssaySettings
from dropscope.droplets.assays.table import Analysis, AssayTable
from dropscope.droplets.readout.settings import ReadoutSettings
from dropscope.droplets.schema import Placement, TableName
from dropscope.droplets.stains import CellStains
from dropscope.io.movie.movie import Movie

logger = logging.getLogger(__name__)

PHASES = ("prepare", "analyse", "summarise")
"""The methods of `Assay` that compute results, in order."""


def check_assays(movie: Movie, readout: ReadoutSettings, settings: AssaySettings) -> None:
    """Raise the errors of `analyse_assays` before any frame is measured.

    Parameters
    ----------
    movie
        Only its metadata is read.
    readout
        The beadline and barcode channels.
    settings
        The assays' settings.
    """
    has_timestamps = all(
        movie.frames_at(position) < 2 or movie.times_s(position) is not None for position in range(movie.positions)
    )
    name = str(movie.path or "the movie")
    inputs = AssayInputs(
        movie.channels, readout, settings, movie.pixel_size_um, has_timestamps=has_timestamps, movie_name=name
    )
    _check_inputs(inputs)


def analyse_assays(
    droplets: pd.DataFrame,
    channels: Sequence[str],
    readout: ReadoutSettings,
    settings: AssaySettings,
    pixel_size_um: float | None = None,
    brightfield: str | None = None,
    stains: CellStains | None = None,
) -> Analysis:
    """Run every applicable assay.

    Parameters
    ----------
    droplets
        A linked table with the columns of `measure_frame`, in any row order.
    channels
        Names of the movie's channels.
    readout
        The beadline and barcode channels.
    settings
        The assays' settings.
    pixel_size_um
        The movie's pixel size. `settings.pixel_size_um` overrides it.
    brightfield
        Name of the channel in which droplets were detected.
    stains
        The cell stains and the death stain. None names no channel.
    """
    if settings.interval_s:
        droplets = droplets.assign(time_s=droplets.frame * settings.interval_s)
    table = AssayTable(droplets, channels, settings.sure_link)
    inputs = AssayInputs(
        channels, readout, settings, pixel_size_um, brightfield, table.has_timestamps, stains=stains or CellStains()
    )
    _check_inputs(inputs)
    with np.errstate(divide="ignore", invalid="ignore"):  # An undefined result is NaN.
        for phase in PHASES:
            for assay in registry.select_assays(inputs):
                yield_to_urgent_work()
                logger.debug("%s: %s", assay.declaration.group, phase)
                table.restrict_access(assay.declaration)
                getattr(assay, phase)(table, inputs)
    analysis = table.build_analysis()
    analysis.droplets = _order_columns(analysis.droplets, "droplets", inputs)
    analysis.tracks = _order_columns(analysis.tracks, "tracks", inputs)
    logger.info("Analysed %d tracks, with %d warnings", len(analysis.tracks), len(analysis.warnings))
    return analysis


def _check_inputs(inputs: AssayInputs) -> None:
    for assay in registry.ASSAYS:
        assay.check_inputs(inputs)


def _order_columns(table: pd.DataFrame, name: TableName, inputs: AssayInputs) -> pd.DataFrame:
    """Sort the columns by placement and then by declaration. Ties keep their order."""
    templates = [
        (template, channels)
        for declaration, channels in registry.resolve_declarations(inputs)
        for template in declaration.get_columns(name)
        if template.placement < Placement.DETAIL
    ]
    keys = {
        column.name: (column.placement, index)
        for index, (template, channels) in enumerate(templates)
        for column in template.expand(channels)
    }
    return table[sorted(table.columns, key=lambda column: keys.get(column, (Placement.DETAIL, 0)))]
