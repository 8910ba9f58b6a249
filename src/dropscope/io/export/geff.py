"""Writer of GEFF, the graph exchange format of cell-tracking tools."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dropscope.core.errors import require_extra
from dropscope.io.export.shapes import compute_depth_px, get_global_track_ids, list_links

with require_extra("export", "Writing GEFF"):
    from geff.core_io import write_arrays
    from geff_spec import Axis, DisplayHint, GeffMetadata


def write_geff(table: pd.DataFrame, path: Path, pixel_size_um: float | None) -> None:
    """Write objects as nodes and links as edges.

    Parameters
    ----------
    table
        Track table with one row per object per frame.
    path
        Output directory.
    pixel_size_um
        Pixel size in micrometres, or None if unknown.
    """
    link_rows = list_links(table)
    depth = compute_depth_px(table, pixel_size_um)
    nodes = table.assign(track=get_global_track_ids(table), **({} if depth is None else {"z": depth}))
    scale: dict[str, Any] = {"scale": pixel_size_um, "scaled_unit": "micrometer"} if pixel_size_um else {}
    spatial_axes = [Axis(name=name, type="space", unit="pixel", **scale) for name in ("yx" if depth is None else "zyx")]
    metadata = GeffMetadata(
        directed=True,
        axes=[Axis(name="frame", type="time", unit="frame"), *spatial_axes],
        node_props_metadata={},
        edge_props_metadata={},
        sphere="radius" if "radius" in table else None,
        track_node_props={"tracklet": "track"},
        display_hints=DisplayHint(display_horizontal="x", display_vertical="y", display_time="frame"),
    )
    edges = table.filter(["link_probability"]).iloc[link_rows[:, 1]]
    node_ids = np.arange(len(table), dtype=np.uint64)
    arrays = node_ids, _build_properties(nodes), link_rows.astype(np.uint64), _build_properties(edges)
    write_arrays(path, *arrays, metadata, structure_validation=False)  # Validating takes twice as long as writing.


def _build_properties(table: pd.DataFrame) -> dict[str, Any]:
    """Convert columns to properties. Each is a directory, so its name must be portable and unique in any case."""
    properties: dict[str, Any] = {}
    for name in sorted(table, key=lambda name: name not in ("frame", "x", "y", "z", "radius", "track")):
        column = table[name]
        property_name = re.sub(r'[\\/:*?"<>|\x00-\x1f]|^[._]|[. ]$', "-", name)
        while property_name.casefold() in map(str.casefold, properties):
            property_name += "_"
        missing = column.isna().to_numpy()
        if column.dtype.kind in "biuf":
            dtype = getattr(column.dtype, "numpy_dtype", column.dtype)
            values = column.to_numpy(dtype, na_value=np.nan if dtype.kind == "f" else 0)
        else:
            values = column.astype("string").fillna("").to_numpy(str)
        properties[property_name] = {"values": values, "missing": missing if missing.any() else None}
    return properties
