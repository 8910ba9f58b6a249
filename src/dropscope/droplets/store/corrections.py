"""The user's corrections of a run's detections, links and cell counts.

The file identifies each droplet by its coordinates and not by its row, so it still applies to a repeated run.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import compress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat

from dropscope.core.checksums import compute_file_digest
from dropscope.core.files import PathLike, atomic_output
from dropscope.core.types import IntArray
from dropscope.core.versioning import Versioned, read_versioned
from dropscope.droplets.exclusion import Region
from dropscope.droplets.store.run_directory import Run

FILE_NAME = "corrections.json"
FORMAT = 2
"""Format 2 added fields with defaults, so format 1 is read as it is."""
MAX_OFFSET_RADII = 0.2
"""Between a droplet and its recorded centre. Detectors differ by less, and neighbouring droplets by far more."""
DUPLICATE_OFFSET_RADII = 0.5
"""An added droplet whose centre is this close to a detected one is the same droplet."""
MIN_MATCHED_FRACTION = 0.5
"""In another movie a few recorded centres fall on a droplet by chance, and those must not be corrected."""

Verdict = Literal["true", "unsure", "false"]
RowPair = tuple[int, int]
ANY_ROW = -1
NO_MATCH = -1


class _Entry(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class DropletKey(_Entry):
    """One droplet in one frame, by its centre in pixels."""

    position: int
    frame: int
    x: float
    y: float


class Circle(DropletKey):
    """A droplet that the user added or removed."""

    radius: PositiveFloat


class LinkCorrection(_Entry):
    """A verdict on whether two detections show the same droplet."""

    earlier: DropletKey | None
    """None stands for any droplet. With the verdict "false" that is a cut: the later droplet starts a track."""
    later: DropletKey
    verdict: Verdict


class CountCorrection(_Entry):
    """The number of cells in one droplet in one frame."""

    droplet: DropletKey
    cells: NonNegativeInt


class Correction(_Entry):
    """One step of a review, undone as a whole."""

    description: str = "a correction"
    """A noun phrase for the user, as in "Undid the cut of track 5 in frame 2"."""
    links: Sequence[LinkCorrection] = ()
    counts: Sequence[CountCorrection] = ()
    added: Sequence[Circle] = ()
    removed: Sequence[Circle] = ()
    regions: Sequence[Region] = ()
    """Polygons to exclude."""
    time: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))


class _CorrectionsFile(Versioned):
    corrections: list[Correction]


class DetectionEdits(NamedTuple):
    """The net result of all additions and removals."""

    added: list[Circle]
    """Without those that were removed later."""
    removed: list[Circle]


@dataclass
class ResolvedCorrections:
    """Corrections as row numbers of one table. Pairs are (earlier row, later row); a cut is (ANY_ROW, later row)."""

    verdicts: dict[RowPair, Verdict] = field(default_factory=dict)
    cells: dict[int, int] = field(default_factory=dict)
    unmatched: int = 0
    """The number of links and counts that name a droplet which the table lacks. They stay in the file."""

    @property
    def pinned(self) -> list[RowPair]:
        """The links that must be made."""
        return [pair for pair, verdict in self.verdicts.items() if verdict == "true"]

    @property
    def forbidden(self) -> list[RowPair]:
        """The links that must not be made."""
        return [pair for pair, verdict in self.verdicts.items() if verdict == "false"]


def read_corrections(directory: PathLike) -> list[Correction]:
    """Read a run's corrections, oldest first.

    Parameters
    ----------
    directory
        The run directory.
    """
    path = Path(directory) / FILE_NAME
    if not path.exists():
        return []
    return read_versioned(path, _CorrectionsFile, FORMAT, "Repair it, or move it out of the run directory.").corrections


@contextmanager
def edit_corrections(directory: PathLike) -> Iterator[list[Correction]]:
    """Yield the list of corrections under a lock, and write it durably when the block ends.

    Parameters
    ----------
    directory
        The run directory.
    """
    path = Path(directory) / FILE_NAME
    with FileLock(path.with_name(".corrections.lock")):
        corrections = read_corrections(directory)
        yield corrections
        with atomic_output(path, overwrite=True) as temporary, temporary.open("wb") as file:
            file.write(_CorrectionsFile(format=FORMAT, corrections=corrections).model_dump_json(indent=1).encode())
            file.flush()
            os.fsync(file.fileno())  # Unlike the run's other files, this cannot be recomputed after a power failure.


def has_pending_corrections(run: Run) -> bool:
    """Test whether the corrections have changed since a run's tables were written.

    Parameters
    ----------
    run
        A finished run.
    """
    return run.manifest.corrections_digest != compute_file_digest(run.directory / FILE_NAME)


def get_droplet_key(table: pd.DataFrame, row: int) -> DropletKey:
    """Get the key by which a correction identifies a row.

    Parameters
    ----------
    table
        Has the columns position, frame, x and y.
    row
        The row number.
    """
    return DropletKey(**{name: table[name].iat[row].item() for name in DropletKey.model_fields})


def collect_detection_edits(corrections: Sequence[Correction]) -> DetectionEdits:
    """Collect the added and the removed droplets.

    Parameters
    ----------
    corrections
        A run's corrections, oldest first.
    """
    added: list[Circle] = []
    removed: list[Circle] = []
    for correction in corrections:
        added = [circle for circle in added if circle not in correction.removed] + list(correction.added)
        removed += correction.removed
    return DetectionEdits(added, removed)


def collect_regions(corrections: Sequence[Correction]) -> list[Region]:
    """Collect the excluded regions.

    Parameters
    ----------
    corrections
        A run's corrections.
    """
    return [region for correction in corrections for region in correction.regions]


def tabulate_keys(keys: Sequence[DropletKey]) -> pd.DataFrame:
    """Convert keys or circles to a table with the columns position, frame, x, y and radius.

    Parameters
    ----------
    keys
        One for each row. The radius of a plain key is NaN.
    """
    table = pd.DataFrame([key.model_dump() for key in keys], columns=list(Circle.model_fields))
    return table.astype({"position": int, "frame": int, "x": float, "y": float, "radius": float})


def match_centres(points: pd.DataFrame, table: pd.DataFrame, max_offset_radii: float = MAX_OFFSET_RADII) -> IntArray:
    """Find the droplet that is centred on each point, in the same position and frame.

    Parameters
    ----------
    points
        n rows with the columns position, frame, x and y.
    table
        The droplets, with those columns and radius.
    max_offset_radii
        The largest distance from a droplet's centre, in its radii.

    Returns
    -------
    IntArray
        Row numbers of `table`, or `NO_MATCH`, shape (n,).
    """
    matches = np.full(len(points), NO_MATCH)
    if points.empty or table.empty:
        return matches
    from scipy.spatial import KDTree  # Slow to import, and most runs have no corrections.

    rows_by_image = table.groupby(["position", "frame"]).indices
    centres = table[["x", "y"]].to_numpy(float)
    coordinates = points[["x", "y"]].to_numpy(float)
    max_offset = max_offset_radii * table.radius.to_numpy()
    for image, indices in points.groupby(["position", "frame"]).indices.items():
        if (rows := rows_by_image.get(image)) is not None:
            distances, nearest = KDTree(centres[rows], balanced_tree=False).query(coordinates[indices])
            matches[indices] = np.where(distances <= max_offset[rows[nearest]], rows[nearest], NO_MATCH)
    return matches


def resolve_corrections(directory: PathLike, table: pd.DataFrame) -> ResolvedCorrections:
    """Match a run's corrections to the rows of a table. Where two corrections conflict, the later one holds.

    Links and counts of a removed droplet are left out.

    Parameters
    ----------
    directory
        The run directory.
    table
        Has the columns position, frame, x, y and radius.
    """
    corrections = read_corrections(directory)
    links = [link for correction in corrections for link in correction.links]
    counts = [count for correction in corrections for count in correction.counts]
    keys = {key for link in links for key in (link.earlier, link.later) if key} | {count.droplet for count in counts}
    rows, removed_keys = _find_rows(keys, table, collect_detection_edits(corrections).removed)
    links = [link for link in links if not {link.earlier, link.later} & removed_keys]
    counts = [count for count in counts if count.droplet not in removed_keys]
    verdicts = [
        ((rows[link.earlier], rows[link.later]), link.verdict)
        for link in links
        if link.earlier in rows and link.later in rows
    ]
    cells = [(rows[count.droplet], count.cells) for count in counts if count.droplet in rows]
    unmatched_count = len(links) + len(counts) - len(verdicts) - len(cells)
    return ResolvedCorrections(_resolve_conflicts(verdicts), dict(cells), unmatched_count)


def _find_rows(
    keys: set[DropletKey], table: pd.DataFrame, removed: Sequence[Circle]
) -> tuple[dict[DropletKey | None, int], set[DropletKey]]:
    """Return the row of each matched key, and the keys of removed droplets."""
    if not keys:
        return {}, set()
    key_list = list(keys)
    points = tabulate_keys(key_list)
    rows = match_centres(points, table)
    is_removed = (rows == NO_MATCH) & (match_centres(points, tabulate_keys(removed)) != NO_MATCH)
    removed_keys = set(compress(key_list, is_removed))
    matches: dict[DropletKey | None, int] = {
        key: int(row) for key, row in zip(key_list, rows, strict=True) if row != NO_MATCH
    }
    images = set(table[["position", "frame"]].drop_duplicates().itertuples(index=False, name=None))
    key_count = sum((key.position, key.frame) in images for key in keys - removed_keys)
    if len(matches) < MIN_MATCHED_FRACTION * key_count:
        return {}, removed_keys
    return matches | {None: ANY_ROW}, removed_keys


def _resolve_conflicts(history: list[tuple[RowPair, Verdict]]) -> dict[RowPair, Verdict]:
    """Keep the last verdict on each pair. A true link or a cut also cancels earlier ones that share an endpoint."""
    verdicts: dict[RowPair, Verdict] = {}
    pair_by_endpoint: dict[tuple[str, int], RowPair] = {}
    for (earlier, later), verdict in history:
        endpoints = []
        if earlier == ANY_ROW:
            endpoints = [("target", later)]
        elif verdict == "true":
            endpoints = [("target", later), ("source", earlier)]
        for endpoint in endpoints:
            conflicting = pair_by_endpoint.get(endpoint)
            if conflicting and (verdicts.get(conflicting) == "true" or ANY_ROW in conflicting):
                verdicts.pop(conflicting, None)
            pair_by_endpoint[endpoint] = (earlier, later)
        verdicts[earlier, later] = verdict
    return verdicts
