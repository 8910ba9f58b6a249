"""Column names and row numbers of a table of detections or tracks."""

import re

import numpy as np
import pandas as pd

from dropscope.core.types import IntArray


def get_feature_columns(table: pd.DataFrame) -> list[str]:
    """List the columns feature_0, feature_1, ... in numerical order.

    Parameters
    ----------
    table
        Any table.
    """
    names = [name for name in table.columns if re.fullmatch(r"feature_\d+", str(name))]
    return sorted(names, key=lambda name: int(name.removeprefix("feature_")))


def group_rows_by_position(table: pd.DataFrame) -> dict[object, IntArray]:
    """Map each position to its row numbers.

    Parameters
    ----------
    table
        Any table. Without a `position` column, all rows belong to position 0.
    """
    labels = table["position"].to_numpy() if "position" in table else np.zeros(len(table), int)
    return pd.Series(labels).groupby(labels, dropna=False).indices


def find_previous_rows(table: pd.DataFrame, identity: str = "track") -> IntArray:
    """Find the number of each row's predecessor in its track, or -1 where it has none.

    Parameters
    ----------
    table
        Columns frame and `identity`, and optionally position.
    identity
        The column that identifies a track within a position.
    """
    keys = [name for name in ("position", identity) if name in table]
    ordered = table[[*keys, "frame"]].reset_index(drop=True).sort_values("frame", kind="stable")
    previous = ordered.index.to_series().groupby([ordered[key] for key in keys], dropna=False).shift(fill_value=-1)
    return previous.where(ordered[identity].notna(), -1).sort_index().to_numpy()
