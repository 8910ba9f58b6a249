"""The report on a movie of swimmers."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from dropscope.core.files import PathLike
from dropscope.io.movie.movie import MovieSource, open_movie
from dropscope.report.page import Block, Collapsible, Headlines, Notice, Plot, Section, write_page
from dropscope.report.style import COLOURS, INK, create_figure
from dropscope.swimmers.accuracy import plot_depth_accuracy
from dropscope.swimmers.behaviour import MIN_TURN_DEG, NEAR_SURFACE_UM, Units
from dropscope.swimmers.imported_tracks import is_table, split_by_position
from dropscope.swimmers.pipeline import SwimResult
from dropscope.swimmers.recording import Recording

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_PLOTTED_ROWS = 20_000
MAX_LISTED_TRACKS = 200


def write_report(
    result: SwimResult, path: PathLike, source: MovieSource | None = None, overwrite: bool = False
) -> None:
    """Write the HTML report.

    Parameters
    ----------
    result
        The result of `swim`.
    path
        The output file.
    source
        The input of `swim`. If it is a movie, tracks are drawn over its first frame.
    overwrite
        Whether to replace an existing file.
    """
    table = result.table
    notices = [Notice(warning.text, warning.severity) for warning in result.warnings]
    sections = [Section("Result", [*notices, *([] if table.empty else [_build_headlines(result)])])]
    if not table.empty:
        longest = result.tracks.nlargest(MAX_LISTED_TRACKS, "rows")
        sections += [
            Section(
                "Tracks", [_plot_tracks(result, source), Collapsible(f"The {len(longest)} longest tracks", longest)]
            ),
            Section("Behaviour", _build_behaviour_blocks(table)),
            Section("Depth", _build_depth_blocks(result) if _has_depth(table) else []),
        ]
    write_page(path, "Swimmers", sections, overwrite, "" if isinstance(source, np.ndarray) else str(source or ""))


def _has_depth(table: pd.DataFrame) -> bool:
    return "z_um" in table and bool(table.z_um.notna().any())


def _format_speed_unit(units: Units) -> str:
    return f"{units.length.replace('um', 'µm')}/{units.time}"


def _build_headlines(result: SwimResult) -> Headlines:
    table = result.table
    units = Units.from_table(table)
    items = [
        (f"{len(result.tracks):,}", f"tracks, with {len(table):,} detections"),
        (
            f"{table[units.speed_column][~table.attached].median():.3g} {_format_speed_unit(units)}",
            "median swimming speed",
        ),
        (f"{table.turning.sum():,}", "turns"),
        (f"{table.attached.mean():.0%}", "of the time attached or still"),
    ]
    if _has_depth(table):
        items.append((f"{table.z_um.notna().mean():.0%}", "of the detections have a depth"))
    return Headlines(items)


def _plot_tracks(result: SwimResult, source: MovieSource | None) -> Plot:
    from matplotlib.collections import LineCollection

    position, table = next(iter(split_by_position(result.table).items()))
    table = table[table.frame <= table.frame.nsmallest(MAX_PLOTTED_ROWS).max()].sort_values(["track", "frame"])
    aspect_ratio = (np.ptp(table.y) + 1) / (np.ptp(table.x) + 1)
    figure, axes = create_figure(size=(9.2, float(np.clip(8.4 * aspect_ratio, 3, 9))))
    if source is not None and not is_table(source):
        with open_movie(source) as movie:
            axes.imshow(Recording(movie, result.settings, position).read_frame(0), cmap="gray", alpha=0.6)
    else:
        axes.invert_yaxis()
    points = table[["x", "y"]].to_numpy()
    is_linked = np.diff(table.track) == 0
    lines = LineCollection(list(np.stack([points[:-1], points[1:]], axis=1)[is_linked]), linewidths=1.3)
    axes.add_collection(lines)
    if has_depth := _has_depth(table):
        lines.set_array(table.z_um.to_numpy()[1:][is_linked])
        figure.colorbar(lines, ax=axes, label="Depth (µm)", shrink=0.8)
    else:
        lines.set_color([COLOURS[track % 6] for track in table.track.to_numpy()[1:][is_linked]])
    axes.plot(*points[np.concatenate([[True], ~is_linked])].T, ".", color=INK, markersize=3)
    axes.set(xlabel="x (px)", ylabel="y (px)", aspect="equal")
    position_text = f" of position {position}" if "position" in table else ""
    colour_text = ", coloured by depth" if has_depth else ""
    return Plot(
        figure, f"Tracks{position_text} up to frame {table.frame.max()}{colour_text}. A dot marks where each starts."
    )


def _build_behaviour_blocks(table: pd.DataFrame) -> list[Block]:
    units = Units.from_table(table)
    figure, (left, right) = create_figure(1, 2)
    speeds = table[units.speed_column].dropna()
    left.hist(speeds[speeds <= speeds.quantile(0.995)], 50)
    left.set(xlabel=f"Speed ({_format_speed_unit(units)})", ylabel="Detections")
    right.hist(table.turn_deg.dropna(), 36, range=(0, 180))
    right.axvline(MIN_TURN_DEG, color=INK, linestyle="--", linewidth=1)
    right.set(xlabel="Change of course (degrees)", ylabel="Detections")
    space = "in 3D" if _has_depth(table) else "in the plane of the image"
    return [Plot(figure, f"Speed {space}, and changes of course. A peak beyond the dashed line counts as a turn.")]


def _build_depth_blocks(result: SwimResult) -> list[Block]:
    table = result.table[result.table.z_um.notna()]
    units = Units.from_table(table)
    figure, (left, right) = create_figure(1, 2, (4.6, 3.8))
    sample = table.iloc[:: len(table) // MAX_PLOTTED_ROWS + 1]
    for name, rows in (("swimming", sample[~sample.attached]), ("attached", sample[sample.attached])):
        left.plot(rows[units.speed_column], rows.z_um, ".", markersize=2, alpha=0.4, label=name)
    left.set(xlabel=f"Speed ({_format_speed_unit(units)})", ylabel="Depth (µm)")
    left.legend(frameon=False, markerscale=5)
    right.sharey(left)
    right.hist(table.z_um, 50, orientation="horizontal")
    right.set(xlabel="Detections")
    blocks: list[Block] = [Plot(figure, "Speed against depth, and how often cells are at each depth.")]
    if result.surfaces:
        blocks += _build_surface_blocks(result, table, (left, right))
    if result.comparison is not None and result.scores:
        blocks += [plot_depth_accuracy(result.comparison.z_um, result.comparison.true_z_um, "True depth")]
        blocks += [pd.DataFrame([result.scores])]
    return blocks


def _build_surface_blocks(result: SwimResult, table: pd.DataFrame, all_axes: Iterable[Axes]) -> list[Block]:
    bottom, top = sorted(result.surfaces or ())
    for axes in all_axes:
        for depth in (bottom, top):
            axes.axhline(depth, color=INK, linestyle="--", linewidth=1)
    origin = "as given" if result.settings.surfaces else "the limits of the depths found, as none were given"
    percentages = table.groupby("surface").attached.agg(["size", "mean"]) * [100 / len(table), 100]
    percentages = percentages.reset_index().set_axis(["Near", "Time (%)", "Attached (% of that time)"], axis=1)
    return [
        f"Dashes mark the slides, at {top:.0f} and {bottom:.0f} µm: {origin}. Near is within {NEAR_SURFACE_UM:g} µm.",
        percentages,
    ]
