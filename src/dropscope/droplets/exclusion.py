"""Regions of the image whose droplets are excluded from blanks and summaries."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field

from dropscope.core.errors import DropscopeError, describe_error
from dropscope.core.files import PathLike
from dropscope.core.settings import Settings
from dropscope.core.types import BoolArray


class Region(Settings):
    """A polygon, in every frame."""

    vertices: tuple[tuple[float, float], ...] = Field(min_length=3)
    """The corners (x, y) in pixels."""
    position: int | None = None
    """The stage position that it applies to. By default, all."""


def read_regions(path: PathLike) -> list[Region]:
    """Read the polygons of a GeoJSON file, as the review app and QuPath write it.

    Parameters
    ----------
    path
        The file. A feature's property `position` restricts it to one stage position.
    """
    try:
        regions = list(_parse_geojson(json.loads(Path(path).read_bytes())))
    except json.JSONDecodeError as error:
        raise DropscopeError(f"Cannot read the regions in {path}: it is not GeoJSON ({error}).") from error
    except (OSError, ValueError, LookupError, TypeError, AttributeError, DropscopeError) as error:
        raise DropscopeError(f"Cannot read the regions in {path}: {describe_error(error)}.") from error
    return regions


def format_regions(regions: Sequence[Region]) -> str:
    """Format regions as the GeoJSON text that `read_regions` reads.

    Parameters
    ----------
    regions
        The polygons.
    """
    features = [
        {
            "type": "Feature",
            "properties": {"position": region.position},
            "geometry": {"type": "Polygon", "coordinates": [[*region.vertices, region.vertices[0]]]},
        }
        for region in regions
    ]
    return json.dumps({"type": "FeatureCollection", "features": features})


def find_excluded(table: pd.DataFrame, regions: Sequence[Region]) -> BoolArray:
    """Find the droplets whose centre lies in a region.

    Parameters
    ----------
    table
        n rows with position, x and y.
    regions
        The polygons.

    Returns
    -------
    BoolArray
        Shape (n,).
    """
    is_excluded = np.zeros(len(table), bool)
    if not regions:
        return is_excluded
    from matplotlib.path import Path as Polygon

    centres = table[["x", "y"]].to_numpy(float)
    for region in regions:
        is_inside = Polygon(region.vertices).contains_points(centres)
        if region.position is not None:
            is_inside &= table.position.to_numpy() == region.position
        is_excluded |= is_inside
    return is_excluded


def _parse_geojson(node: Any, position: int | None = None) -> Iterator[Region]:
    if isinstance(node, list):
        for child in node:
            yield from _parse_geojson(child, position)
    elif node["type"] == "FeatureCollection":
        yield from _parse_geojson(node["features"])
    elif node["type"] == "Feature":
        yield from _parse_geojson(node["geometry"], (node.get("properties") or {}).get("position"))
    elif node["type"] == "MultiPolygon":
        yield from _parse_geojson([{"type": "Polygon", "coordinates": part} for part in node["coordinates"]], position)
    elif node["type"] != "Polygon" or len(node["coordinates"]) != 1:
        raise ValueError(f"it holds a {node['type']} that is not a polygon without holes")
    else:
        ring = node["coordinates"][0]
        yield Region(vertices=ring[:-1] if ring[0] == ring[-1] else ring, position=position)


def _load_paths(value: Any) -> Any:
    """Replace each path by the regions in its file, so that a run stores the polygons themselves."""
    items = value if isinstance(value, list | tuple) else [value]
    return [part for item in items for part in (read_regions(item) if isinstance(item, str | os.PathLike) else [item])]


Regions = Annotated[tuple[Region, ...], BeforeValidator(_load_paths)]
