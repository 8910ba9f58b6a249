"""Which droplets enter statistics and training sets."""

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray

EXCLUSION_FLAGS = ("at_border", "giant", "satellite", "bubble", "excluded")


def get_flag(table: pd.DataFrame, column: str) -> BoolArray:
    """Read a Boolean column that may be absent or have empty values.

    Parameters
    ----------
    table
        Any table with n rows.
    column
        Name of the column.

    Returns
    -------
    BoolArray
        Shape (n,). False where the value is unknown.
    """
    if column not in table:
        return np.zeros(len(table), bool)
    return table[column].eq(True).to_numpy(bool, na_value=False)


def is_valid_droplet(table: pd.DataFrame) -> BoolArray:
    """Test which rows have none of the `EXCLUSION_FLAGS`.

    Parameters
    ----------
    table
        One row per droplet or per track, n in all.

    Returns
    -------
    BoolArray
        Shape (n,).
    """
    return ~np.any([get_flag(table, column) for column in EXCLUSION_FLAGS], axis=0)
