"""Trajectories of ciliates between two slides: helical run-and-tumble motion, with attachment to the glass."""

import numpy as np
import pandas as pd

from dropscope.core.types import FloatArray

WALL_CLEARANCE_UM = 27.0  # Half the width of a cell with its cilia.
TUMBLE_RATE_PER_S = 0.3
ATTACHMENT_RATE_PER_S = 0.75  # While in contact with the glass.
DETACHMENT_RATE_PER_S = 0.5
HELIX_ANGLE_RAD = 0.2
COLUMNS = ["frame", "truth", "x", "y", "height", "length", "width", "heading", "pitch", "roll", "attached"]


def simulate_trajectories(
    cell_count: int,
    frame_count: int,
    interval_s: float,
    field_um: FloatArray,
    gap_um: float,
    length_um: float,
    seed: int,
) -> pd.DataFrame:
    """Simulate swimming cells. A cell that leaves the field re-enters opposite, with a new identity and body.

    Parameters
    ----------
    cell_count, frame_count
        Numbers of cells and of frames.
    interval_s
        Time between frames.
    field_um
        Width and height of the field of view, shape (2,).
    gap_um
        Distance between the slides.
    length_um
        Median cell length.
    seed
        Random seed.

    Returns
    -------
    pandas.DataFrame
        `COLUMNS` for each cell and frame, in micrometres and radians. `height` is 0 midway between the slides.
    """
    rng = np.random.default_rng(seed)
    margin = length_um
    max_height = max(gap_um / 2 - WALL_CLEARANCE_UM, 0.0)
    xy = rng.uniform(-margin, field_um + margin, (cell_count, 2))
    height = rng.uniform(-max_height, max_height, cell_count)
    # Azimuth and elevation are those of the helix's axis.
    azimuth, elevation, roll = rng.uniform(-np.pi, np.pi, (3, cell_count)) * [[1], [0.1], [1]]
    truth = np.arange(cell_count)
    attached = np.zeros(cell_count, bool)
    bodies = _sample_bodies(rng, cell_count, length_um)
    attachment_rate = ATTACHMENT_RATE_PER_S if max_height else 0
    rows = []
    for frame in range(frame_count):
        length, width, speed, roll_rate = bodies.T
        helix_angle = np.where(attached, 0, HELIX_ANGLE_RAD)
        heading = azimuth + helix_angle * np.cos(roll)
        max_pitch = np.arcsin(np.clip((max_height - np.abs(height)) / (length / 2) + 0.2, 0, 1)) if max_height else 0
        pitch = np.clip(elevation + helix_angle * np.sin(roll), -max_pitch, max_pitch)
        frames = np.full(cell_count, frame)
        rows.append(np.column_stack([frames, truth, xy, height, length, width, heading, pitch, roll, attached]))

        step = np.where(attached, 0, speed * interval_s)
        xy = xy + (step * np.cos(pitch))[:, None] * np.column_stack([np.cos(heading), np.sin(heading)])
        height = height + step * np.sin(pitch)
        at_wall = np.abs(height) >= max_height
        height = np.clip(height, -max_height, max_height)
        roll = roll + np.where(attached, 0, roll_rate * interval_s)

        # An event occurs if its rate exceeds the draw.
        tumble_draw, attachment_draw = rng.random((2, cell_count)) / interval_s
        tumbles = (tumble_draw < TUMBLE_RATE_PER_S) & ~attached
        azimuth = azimuth + rng.normal(0, np.where(tumbles, 1.3, 0.35 * np.sqrt(interval_s)))
        elevation = np.where(at_wall, -np.sign(height) * np.abs(rng.normal(0, 0.15, cell_count)), elevation)
        tumbled_elevation = rng.normal(0, 0.5, cell_count)
        diffused_elevation = elevation + rng.normal(0, 0.3, cell_count) * interval_s**0.5
        elevation = np.where(tumbles, tumbled_elevation, diffused_elevation)
        attaches = at_wall & (attachment_draw < attachment_rate)
        attached = np.where(attached, attachment_draw > DETACHMENT_RATE_PER_S, attaches)

        exited = np.flatnonzero(((xy < -margin) | (xy > field_um + margin)).any(axis=1))
        xy = (xy + margin) % (field_um + 2 * margin) - margin
        truth[exited] = truth.max(initial=0) + 1 + np.arange(len(exited))
        bodies[exited] = _sample_bodies(rng, len(exited), length_um)
    return pd.DataFrame(np.concatenate(rows), columns=COLUMNS).astype({"frame": int, "truth": int, "attached": bool})


def _sample_bodies(rng: np.random.Generator, count: int, length_um: float) -> FloatArray:
    """Sample log-normal lengths (um), widths (um), speeds (um/s) and roll rates (rad/s), shape (count, 4)."""
    size, aspect, speed, roll_rate = np.exp(rng.normal(0, [[0.15], [0.13], [0.3], [0.2]], (4, count)))
    return np.column_stack([length_um * size, 0.3 * length_um * size * aspect, 4 * length_um * speed, 8 * roll_rate])
