"""The spillover matrix, as a setting and as a linear operator."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import AfterValidator, BeforeValidator

from dropscope.core.errors import DropscopeError
from dropscope.core.types import FloatArray
from dropscope.io.tables.files import read_table

type Fractions = dict[str, dict[str, float]]
"""`fractions[source][target]` is the count in the target channel per count of a dye in its own, source channel."""

MAX_CONDITION_NUMBER = 100


def unmix_channels(values: Mapping[str, FloatArray], fractions: Fractions) -> dict[str, FloatArray]:
    """Remove the spillover between channels.

    Parameters
    ----------
    values
        For each channel, counts above its offset, shape (n,). NaN spills nothing, and stays NaN.
    fractions
        Those of channels that `values` lacks are ignored.
    """
    if not values:
        return {}
    mixing = _build_mixing_matrix(list(values), fractions)
    observed = np.array(list(values.values()), float)
    unmixed = np.where(np.isnan(observed), np.nan, np.linalg.inv(mixing) @ np.nan_to_num(observed))
    return dict(zip(values, unmixed, strict=True))


def to_fractions(summary: pd.DataFrame | None) -> Fractions:
    """Convert the `spillover` summary table to its non-zero fractions.

    Parameters
    ----------
    summary
        With `source`, `target` and `fraction`, or None for no spillover.
    """
    fractions: Fractions = {}
    if summary is not None:
        for source, target, fraction in summary.loc[summary.fraction > 0, ["source", "target", "fraction"]].to_numpy():
            fractions.setdefault(source, {})[target] = fraction
    return fractions


def _build_mixing_matrix(channels: list[str], fractions: Fractions) -> FloatArray:
    """Build the matrix, of shape (target, source), that maps the dyes' signals to the recorded ones."""
    return np.array(
        [
            [1.0 if source == target else fractions.get(source, {}).get(target, 0.0) for source in channels]
            for target in channels
        ]
    )


def _read_if_path(source: object) -> object:
    if not isinstance(source, str | Path):
        return source
    table = read_table(source, required=())
    try:
        matrix = table.iloc[:, 1:].astype(float).set_axis(table.iloc[:, 0].map(str)).dropna(how="all")
        if matrix.empty:
            raise ValueError("it has no fractions")
        rows = matrix.to_dict("index")
    except ValueError as error:
        raise DropscopeError(
            f"Cannot read the spillover matrix {source}, which must have a row for each source channel, with its name "
            f"first, and a column of numbers for each target channel: {error}"
        ) from error
    return {name: {target: value for target, value in row.items() if not np.isnan(value)} for name, row in rows.items()}


def _validate_fractions(fractions: Fractions) -> Fractions:
    for source, row in fractions.items():
        if row.get(source, 1) != 1 or not all(0 <= value <= 1 for value in row.values()):
            raise ValueError(f"the row of {source} must hold fractions from 0 to 1, not percentages, and 1 for itself")
    channels = list(dict.fromkeys([*fractions, *(target for row in fractions.values() for target in row)]))
    if channels:
        mixing = _build_mixing_matrix(channels, fractions)
        if np.linalg.det(mixing) <= 0 or np.linalg.cond(mixing) > MAX_CONDITION_NUMBER:
            raise ValueError("the channels overlap too much to be unmixed")
    return fractions


FractionsOrPath = Annotated[Fractions, BeforeValidator(_read_if_path), AfterValidator(_validate_fractions)]
"""Settings store the fractions themselves, so that a run can be repeated after their file has moved or changed."""
