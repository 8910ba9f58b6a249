"""Writer of FCS 3.1, for FlowJo and other cytometry software."""

import json
import math
from array import array
from pathlib import Path

import numpy as np
import pandas as pd

from dropscope.core.errors import require_extra
from dropscope.io.export.shapes import select_numeric_columns
from dropscope.io.tables.columns import deduplicate_names

with require_extra("export", "Writing FCS files"):
    import flowio

MAX_CLASSES = 16


def write_fcs(table: pd.DataFrame, path: Path) -> None:
    """Write each row as an event.

    FCS stores only numbers, so labels are one-hot encoded. Beyond `MAX_CLASSES` values, a label becomes a code from 1
    in sorted order, and the keyword `<name>_labels` lists the values as JSON. A missing value becomes 0, and the
    parameter `<name>_measured` is 0 for that event.

    Parameters
    ----------
    table
        Table to write.
    path
        Output path.
    """
    values = select_numeric_columns(table).replace([np.inf, -np.inf], np.nan).dropna(axis=1, how="all")
    incomplete = values.loc[:, values.isna().any()]
    labels = [table[name] for name in table if table[name].dtype.kind not in "biuf"]
    one_hot = [pd.get_dummies(label, label.name) for label in labels if label.nunique() <= MAX_CLASSES]
    categories = {
        label.name: label.astype("string").astype("category") for label in labels if label.nunique() > MAX_CLASSES
    }
    codes = [(label.cat.codes + 1).rename(name) for name, label in categories.items()]
    is_measured = incomplete.notna().add_suffix("_measured")
    values = pd.concat([values.fillna(0), *one_hot, *codes, is_measured], axis=1).astype(np.float32)
    legends = {f"{name}_labels": json.dumps(label.cat.categories.tolist()) for name, label in categories.items()}
    # FlowJo scales its axes to each parameter's range, which flowio would otherwise set to 262144.
    ranges = {
        f"p{parameter_number}r": str(math.floor(max(maximum, 0)) + 1)
        for parameter_number, maximum in enumerate(values.max(), 1)
    }
    # Commas are forbidden in a parameter's name, and a slash is the file's own delimiter.
    names = deduplicate_names(values.columns.str.replace(r"[,/]", "_", regex=True))
    with path.open("wb") as stream:
        flowio.create_fcs(stream, array("f", values.to_numpy().tobytes()), names, metadata_dict=ranges | legends)
