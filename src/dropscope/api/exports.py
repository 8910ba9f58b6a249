"""Export of a run or a track table to the formats of other programs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike, atomic_output, check_output_available
from dropscope.io.export import shapes
from dropscope.io.movie.info import MovieInfo
from dropscope.io.tables.files import TABLE_SUFFIXES, TableSource, describe_table, write_table
from dropscope.io.tables.tracks import read_tracks

SUFFIXES = (*TABLE_SUFFIXES, ".fcs", ".geff", ".xml", ".tif")


@dataclass
class _Tracks:
    observations: pd.DataFrame
    pixel_size_um: float | None
    movie_info: MovieInfo | None = None
    per_track: pd.DataFrame | None = None


def export(
    source: TableSource,
    output: PathLike,
    *,
    wide: bool = False,
    position: int | None = None,
    pixel_size_um: float | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Export tracks as CSV, TSV, Parquet, XLSX, FCS, GEFF, TrackMate XML or a TIFF of masks.

    Parameters
    ----------
    source
        Run directory, whose corrections are applied, or a track table.
    output
        Output path, whose extension selects the format.
    wide
        Whether to write one row, or FCS event, per track instead of one per object per frame.
    position
        Index of the only position to export. Required for TrackMate XML and masks if there are several.
    pixel_size_um
        Pixel size in micrometres. The default is that of the run or the table.
    overwrite
        Whether to replace an existing output.

    Returns
    -------
    pd.DataFrame
        The table that was written.
    """
    output = check_output_available(output, overwrite)
    suffix = next((suffix for suffix in SUFFIXES if output.name.lower().endswith(suffix)), None)
    if suffix is None:
        raise DropscopeError(f"Cannot export to {output}: its name must end in {', '.join(SUFFIXES)}.")
    if wide and suffix in (".geff", ".xml", ".tif"):
        raise DropscopeError(f"`wide=True` is for tables and FCS: a {suffix} file has one entry per object per frame.")
    tracks = _load_tracks(source, position, pixel_size_um, require_single_position=suffix in (".xml", ".tif"))
    table = shapes.pivot_wide(tracks.observations) if wide else tracks.observations
    if suffix == ".fcs" and tracks.per_track is not None:
        table = shapes.join_track_results(table, tracks.per_track)
    if suffix == ".xlsx" and tracks.per_track is not None:
        from dropscope.io.export.excel import write_workbook

        write_workbook({"droplets": table, "tracks": tracks.per_track}, output, overwrite)
    elif suffix in TABLE_SUFFIXES:
        write_table(table, output, overwrite)
    elif table.empty:
        raise DropscopeError(f"{describe_table(source)} has no rows to export.")
    else:
        with atomic_output(output, overwrite) as temporary_path:
            _write_exchange_format(table, tracks, temporary_path, suffix)
    return table


def napari_tracks(
    source: TableSource, *, position: int | None = None, pixel_size_um: float | None = None
) -> dict[str, Any]:
    """Build the arguments of napari's Tracks layer, for `viewer.add_tracks(**napari_tracks("run"))`.

    Parameters
    ----------
    source
        Run directory, whose corrections are applied, or a track table.
    position
        Index of the position. Required if there are several.
    pixel_size_um
        Pixel size in micrometres. The default is that of the run or the table.

    Returns
    -------
    dict[str, Any]
        `data`, with the columns track, frame, (z,) y and x in pixels, and `features`.
    """
    tracks = _load_tracks(source, position, pixel_size_um, require_single_position=True)
    return shapes.build_napari_layer(tracks.observations, tracks.pixel_size_um)


def _write_exchange_format(table: pd.DataFrame, tracks: _Tracks, path: Path, suffix: str) -> None:
    if suffix == ".fcs":
        from dropscope.io.export.fcs import write_fcs

        write_fcs(table, path)
    elif suffix == ".tif":
        from dropscope.api.masks import write_masks

        write_masks(table, path, tracks.movie_info)
    elif suffix == ".geff":
        from dropscope.io.export.geff import write_geff

        write_geff(table, path, tracks.pixel_size_um)
    else:
        from dropscope.api.masks import list_contours
        from dropscope.io.export.trackmate import write_trackmate

        write_trackmate(table, path, tracks.pixel_size_um, tracks.movie_info, list_contours(table))


def _load_tracks(
    source: TableSource, position: int | None, pixel_size_um: float | None, require_single_position: bool
) -> _Tracks:
    if pixel_size_um is not None and not 0 < pixel_size_um < float("inf"):
        raise DropscopeError(f"`pixel_size_um` must be above 0, not {pixel_size_um}.")
    if isinstance(source, pd.DataFrame) or not Path(source).is_dir():
        table = read_tracks(source, pixel_size_um)
        tracks = _Tracks(table, table.attrs["pixel_size_um"] or _infer_pixel_size(table))
    else:
        from dropscope.droplets.opening import open_run

        run = open_run(source)
        tracks = _Tracks(run.droplets, pixel_size_um or run.manifest.pixel_size_um, run.manifest.movie.info, run.tracks)
    positions = sorted(tracks.observations.position.unique().tolist()) if "position" in tracks.observations else [0]
    is_unknown = position is not None and position not in positions
    is_ambiguous = position is None and require_single_position and len(positions) > 1
    if is_unknown or is_ambiguous:
        raise DropscopeError(f"{describe_table(source)} has positions {positions}. Choose one with `position`.")
    if position is not None and len(positions) > 1:
        tracks.observations = tracks.observations[tracks.observations.position == position].reset_index(drop=True)
        if tracks.per_track is not None:
            tracks.per_track = tracks.per_track[tracks.per_track.position == position]
    return tracks


def _infer_pixel_size(table: pd.DataFrame) -> float | None:
    """Infer the pixel size from a table that has x in both pixels and micrometres, as swimmer tables do."""
    size = (table.x_um / table.x).median() if "x_um" in table and table.x_um.dtype.kind == "f" else 0
    return float(size) if size > 0 else None
