"""Column aliases and the parsing of column headers."""

import re
from collections.abc import Iterable, Mapping
from itertools import chain, count
from typing import NamedTuple

from dropscope.io.units import convert_to_seconds


def _build_coordinate_aliases(axis: str, *others: str) -> tuple[str, ...]:
    words = ("position", "pos", "center", "centre", "centroid", "locationcenter", "coord", "coordinate", "body")
    return (axis, *(name for word in words for name in (word + axis, axis + word)), axis + "m", "c" + axis, *others)


# Normalized aliases in order of priority.
COLUMN_ALIASES = {
    "frame": (
        *("frame", "framenumber", "frameno", "framenr", "frameid", "frameindex", "frameidx"),
        *("imagenumber", "timepoint", "t", "slice", "time"),
    ),
    "x": _build_coordinate_aliases("x", "col", "column"),
    "y": _build_coordinate_aliases("y", "row"),
    "z": _build_coordinate_aliases("z"),
    "time_s": ("time", "t", "positiont", "timestamp", "elapsedtime"),
    "radius": ("radius", "r"),
    "track": (
        *("track", "trackid", "trackno", "trackn", "particle", "trajectory", "trajectoryid", "trajid"),
        *("trackobjectslabel", "id"),
    ),
    "truth": ("truth", "truthid", "trueid", "truetrack", "groundtruth"),
    "cells": ("cells", "ncells", "nrcells", "numcells", "cellcount", "numberofcells"),
    "position": ("position", "positionindex", "fov"),
    "movie": ("movie", "movies", "moviefile", "moviepath", "moviename", "path", "filepath", "filename", "file"),
    "image": ("image", "imagename", "filename", "file"),
}
OPTIONAL_COLUMNS = ("position", "radius", "cells", "image")
LENGTH_COLUMNS = ("x", "y", "z", "radius")
LENGTH_UNIT_COLUMN = "length_unit"
"""Holds the unit of `LENGTH_COLUMNS` if it is not pixels, so that the unit survives in any file format."""
FORMULA_PREFIX_PATTERN = r"[=+\-@\t\r]"
PIXEL_UNITS = ("", "px", "pixel", "pixels")

_UNIT_PATTERN = re.compile(r"\s*[(\[](.*)[)\]]\s*$|[\s_](px|pixels?|[uµμn]m|mm|microns?)$")
_TIME_UNIT_PATTERN = re.compile(r"(t|.*time|timestamp)[\s_]+(ms|msec|s|sec|seconds|min|minutes|h|hr|hours)")


class ColumnHeader(NamedTuple):
    """A parsed header: the text 'Center X (µm)' has the normalized name 'centerx' and the unit 'um'."""

    text: str
    name: str
    unit: str

    @classmethod
    def parse(cls, text: str) -> ColumnHeader:
        """Split a header into its normalized name and its unit.

        Parameters
        ----------
        text
            Header as written in the table.
        """
        normalized = text.strip().lower()
        time_match = _TIME_UNIT_PATTERN.fullmatch(normalized)
        name, *units = time_match.groups() if time_match else _UNIT_PATTERN.split(normalized)
        # CellProfiler appends the tracker's search distance.
        name = re.sub(r"(?<=trackobjects_label)_\d+$", "", name)
        unit = re.sub("[µμ]", "u", "".join(filter(None, units))).strip()
        return cls(text, re.sub(r"[\W_]", "", name), unit)

    @property
    def is_time(self) -> bool:
        """Whether the unit is one of time."""
        return convert_to_seconds(1, self.unit) is not None


def find_columns(
    headers: Iterable[str], names: Iterable[str], units: Mapping[str, str] | None = None
) -> dict[str, list[ColumnHeader]]:
    """Match standard column names to headers.

    An exact name ranks first, then a header in pixels, then the priority of the alias.

    Parameters
    ----------
    headers
        Headers of a table.
    names
        Standard names to find.
    units
        Units that the file states outside the headers, by header.

    Returns
    -------
    dict[str, list[ColumnHeader]]
        The best-ranked headers of each name that was found. More than one header is a tie.
    """
    parsed = [ColumnHeader.parse(text) for text in headers]
    parsed = [header._replace(unit=(units or {}).get(header.text, header.unit)) for header in parsed]
    # scikit-image numbers a centroid's axes in array order, so x is the last.
    axes = "zyx" if any(header.name == "centroid2" for header in parsed) else "yx"
    matches = {}
    for name in names:
        canonical = ColumnHeader.parse(name)
        aliases = COLUMN_ALIASES.get(name, (canonical.name,))
        if name in tuple(axes):
            aliases = (*aliases, f"centroid{axes.index(name)}")
        ranked = []
        for header in parsed:
            has_expected_unit = header.is_time if name == "time_s" else canonical.unit in ("", header.unit)
            if header.name in aliases and has_expected_unit:
                rank = (header.text != name, header.unit not in PIXEL_UNITS, aliases.index(header.name))
                ranked.append((rank, header))
        if ranked:
            best_rank = min(rank for rank, _ in ranked)
            matches[name] = [header for rank, header in ranked if rank == best_rank]
    return matches


def deduplicate_names(names: Iterable[str], separator: str = ".", start: int = 1) -> list[str]:
    """Make names unique by appending a number to each repeat: a, a.1, a.2.

    Parameters
    ----------
    names
        Names in order.
    separator
        Text between a name and its number.
    start
        Number of the first repeat.
    """
    unique_names: dict[str, None] = {}
    for name in names:
        numbered = (f"{name}{separator}{suffix}" for suffix in count(start))
        unique_names[next(candidate for candidate in chain([name], numbered) if candidate not in unique_names)] = None
    return list(unique_names)


def list_feature_columns(headers: Iterable[str]) -> list[str]:
    """List the standard names of the feature columns, such as feature_0 for 'Feature 0'.

    Parameters
    ----------
    headers
        Headers of a table.
    """
    matches = (re.fullmatch(r"feature(\d+)", ColumnHeader.parse(text).name) for text in headers)
    return [f"feature_{match[1]}" for match in matches if match]
