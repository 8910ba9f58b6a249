"""Speed, heading, turns, attachment and proximity to the slides."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, FloatArray, IntArray

MIN_TURN_DEG = 45.0
MAX_ATTACHED_SPEED_FRACTION = 0.1  # Of the 90th percentile of speeds.
MIN_ATTACHED_S = 0.5
MIN_ATTACHED_FRAMES = 10  # If the frame rate is unknown.
NEAR_SURFACE_UM = 50.0
HEADING_HALF_WINDOW = 10
DRIFT_COLUMNS = ["drift_x", "drift_y"]


class Units(NamedTuple):
    """The units of a table: physical where it has the columns, and otherwise pixels and frames."""

    length: str
    time: str

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> Units:
        """Choose the units that a table supports.

        Parameters
        ----------
        table
            Tracks, optionally with x_um and time_s.
        """
        return cls("um" if "x_um" in table else "px", "s" if "time_s" in table else "frame")

    @property
    def speed_column(self) -> str:
        """The name of the column of speeds."""
        return f"speed_{self.length}_per_{self.time}"

    def get_times(self, table: pd.DataFrame) -> pd.Series:
        """Get each row's time in this unit.

        Parameters
        ----------
        table
            Tracks in these units.
        """
        return table["time_s" if self.time == "s" else "frame"].astype(float)

    def compute_coordinates(self, table: pd.DataFrame) -> FloatArray:
        """Compute each row's drift-corrected (x, y) in this unit, shape (n, 2).

        Parameters
        ----------
        table
            Tracks in these units.
        """
        pixels = table[["x", "y"]].to_numpy(float) - table.reindex(columns=DRIFT_COLUMNS, fill_value=0).to_numpy(float)
        return pixels * (table.x_um / table.x).median() if self.length == "um" else pixels


def add_behaviour(table: pd.DataFrame, surfaces: tuple[float, float] | None) -> pd.DataFrame:
    """Add speed, turns, attachment and the nearest surface, and orient `heading_deg` towards the head.

    Parameters
    ----------
    table
        The tracks of one position, sorted by track and frame.
    surfaces
        The `z_um` of the two slides, if known.
    """
    units = Units.from_table(table)
    track = table.track.to_numpy()
    time = units.get_times(table).to_numpy()
    xy = units.compute_coordinates(table)
    coordinates = np.column_stack([xy, table.z_um]) if "z_um" in table else xy
    before, after = _get_window_ends(track, 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        velocity = (coordinates[after] - coordinates[before]) / (time[after] - time[before])[:, None]
        attached = _detect_attachment(track, time, xy, MIN_ATTACHED_S if units.time == "s" else MIN_ATTACHED_FRAMES)
        angle, turning = _detect_turns(table, coordinates, attached)
    table = table.assign(**{units.speed_column: np.linalg.norm(velocity, axis=1)}, turn_deg=angle, turning=turning)
    table["attached"] = attached
    if "heading_deg" in table:
        table["heading_deg"] = _orient_headings(track, table.heading_deg.to_numpy(), np.nan_to_num(velocity[:, :2]))
    if surfaces and "z_um" in table:
        conditions = [
            table.z_um > max(surfaces) - NEAR_SURFACE_UM,
            table.z_um < min(surfaces) + NEAR_SURFACE_UM,
            table.z_um.notna(),
        ]
        table["surface"] = pd.Series(np.select(conditions, ["top", "bottom", "neither"], ""), table.index).replace(
            "", None
        )
    return table


def find_surfaces(z_um: pd.Series) -> tuple[float, float] | None:
    """Estimate the slides' depths as the extremes of the measured ones, or None if those are too close together.

    Parameters
    ----------
    z_um
        The depth of each detection.
    """
    bottom, top = z_um.quantile([0.02, 0.98])
    return (bottom, top) if top - bottom > 3 * NEAR_SURFACE_UM else None


def summarise_tracks(table: pd.DataFrame) -> pd.DataFrame:
    """Summarise behaviour in one row for each track.

    Parameters
    ----------
    table
        The result of `add_behaviour`, sorted by track and frame.
    """
    units = Units.from_table(table)
    keys = [table[name] for name in ("position", "track") if name in table]
    time = units.get_times(table)
    # Each row stands for half of the time to each of its neighbours.
    row_duration = (time.groupby(keys).diff().fillna(0) - time.groupby(keys).diff(-1).fillna(0)) / 2
    states = {"duration": True, "attached": table.attached}
    if "surface" in table:
        states |= {f"near_{side}": table.surface == side for side in ("top", "bottom")}
    tracks = table.groupby(keys)
    size_columns = ["length_um", "width_um"] if units.length == "um" else ["length", "width"]
    columns = {
        "first_frame": tracks.frame.min(),
        "rows": tracks.size(),
        **{f"{name}_{units.time}": (row_duration * state).groupby(keys).sum() for name, state in states.items()},
        f"mean_{units.speed_column}": tracks[units.speed_column].mean(),
        "turns": tracks.turning.sum(),
        **{f"median_{name}": tracks[name].median() for name in [*size_columns, "z_um"] if name in table},
    }
    return pd.DataFrame(columns).reset_index()


def _get_window_ends(track: IntArray, half_window: int) -> tuple[IntArray, IntArray]:
    """Get the rows `half_window` before and after each row, clipped to its track."""
    rows = np.arange(len(track))
    first = np.searchsorted(track, track)
    last = np.searchsorted(track, track, "right") - 1
    return np.maximum(rows - half_window, first), np.minimum(rows + half_window, last)


def _compute_median(values: FloatArray, default: float) -> float:
    return float(np.median(values)) if len(values) else default


def _detect_attachment(track: IntArray, time: FloatArray, coordinates: FloatArray, duration: float) -> BoolArray:
    """Flag the rows in any window of `duration` over which the cell's travel in the plane is negligible."""
    interval = _compute_median(np.diff(time)[np.diff(track) == 0], duration)
    window = max(1, round(duration / max(interval, 1e-9)))
    rows = np.arange(len(track))
    _, end = _get_window_ends(track, window)
    is_full_window = end - rows == window
    if not is_full_window.any():
        return is_full_window
    middle = (rows + end + 1) // 2
    travel = np.linalg.norm(coordinates[middle] - coordinates[[rows, end]], axis=2).sum(axis=0)
    starts = is_full_window & (travel <= MAX_ATTACHED_SPEED_FRACTION * np.quantile(travel[is_full_window], 0.9))
    return np.convolve(starts, np.ones(window + 1))[: len(track)] > 0


def _detect_turns(table: pd.DataFrame, coordinates: FloatArray, attached: BoolArray) -> tuple[FloatArray, BoolArray]:
    """Compute the turning angle over about a body length each way, which averages out helical motion, and its peaks."""
    track = table.track.to_numpy()
    steps = np.hypot(np.diff(table.x), np.diff(table.y))[(np.diff(track) == 0) & ~attached[1:]]
    body_length = _compute_median(table.length.dropna().to_numpy(), 0) if "length" in table else 0
    half_window = (
        int(np.clip(round(0.7 * body_length / max(_compute_median(steps, 1), 1e-9)), 1, 15)) if body_length else 3
    )
    before, after = _get_window_ends(track, half_window)
    incoming = coordinates - coordinates[before]
    outgoing = coordinates[after] - coordinates
    is_unknown = np.isnan(incoming + outgoing)  # Without a depth, the angle is measured in the image plane.
    incoming[is_unknown] = outgoing[is_unknown] = 0
    incoming_length = np.linalg.norm(incoming, axis=1)
    outgoing_length = np.linalg.norm(outgoing, axis=1)
    cosine = (incoming * outgoing).sum(axis=1) / (incoming_length * outgoing_length)
    angle = np.degrees(np.arccos(np.clip(cosine, -1, 1)))
    is_moving = np.minimum(incoming_length, outgoing_length) > 0.25 * _compute_median(incoming_length[~attached], 0)
    angle[~is_moving | attached | (after - before < 2 * half_window)] = np.nan
    local_max = pd.Series(angle).rolling(2 * half_window + 1, 1, center=True).max().to_numpy()
    return angle, (angle >= MIN_TURN_DEG) & (angle == local_max)


def _orient_headings(track: IntArray, axis_deg: FloatArray, velocity: FloatArray) -> FloatArray:
    """Resolve the axis's 180-degree ambiguity: the head is the end that usually leads, so brief reversals keep it."""
    axis = np.unwrap(np.radians(np.nan_to_num(axis_deg)), period=np.pi)
    cumulative_advance = np.concatenate([[0], np.cumsum(np.cos(axis) * velocity[:, 0] + np.sin(axis) * velocity[:, 1])])

    def sum_advance(half_window: int) -> FloatArray:
        before, after = _get_window_ends(track, half_window)
        return cumulative_advance[after + 1] - cumulative_advance[before]

    # The whole track decides where the cell barely moves.
    is_reversed = sum_advance(HEADING_HALF_WINDOW) + 0.02 * sum_advance(len(track)) < 0
    heading = np.degrees(axis) + np.where(is_reversed, 180, 0)
    return np.where(np.isnan(axis_deg), np.nan, (heading + 180) % 360 - 180)
