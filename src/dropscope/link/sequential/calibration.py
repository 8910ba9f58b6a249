"""Calibration of the sequential linker's probabilities, once the tracks are complete.

The online probabilities are overconfident: a clump is split according to its tracks' predicted positions, so its parts
always fit them, and the motion model is fitted to its own links. A small network, trained on simulated movies by
recipes/swimmers.py, rescales the log odds from each track's past and future and from the density of the movie.
"""

import numpy as np
import pandas as pd
from scipy.special import logit

from dropscope.core.types import ComplexArray, FloatArray
from dropscope.link.calibration import calibrate_probabilities
from dropscope.link.sequential.neighbours import find_nearest_neighbours, offset_points_by_frame
from dropscope.models.bundled import WEIGHTS_DIRECTORY

WEIGHTS = WEIGHTS_DIRECTORY / "calibrator_sequential.npz"
MAX_COUNTED_ROWS = 8
MASS_CHANGE_OFFSET = 0.1
IMPUTED_MASS_CHANGE = 0.1
"""Of a point's log mass. With 0, the calibrator would take a constant mass as evidence for every link."""
MAX_IMPUTED_DIAMETER_PX = 8
IMPUTED_DIAMETER_FRACTION = 0.25
"""Of the median nearest-neighbour distance."""

DETECTION_FEATURE_NAMES = (
    "link_logit",
    "starts_track",
    "overlapping",
    "at_border",
    "neighbour_overlap",
    "comoving_overlap",
    "log_elapsed_frames",
    "log_step",
    "log_step_change",
    "log_mass_change",
    "log_mass_deviation",
)
MOVIE_FEATURE_NAMES = ("link_logit", "starts_track", "overlapping", "neighbour_overlap", "log_step", "log_step_change")
FEATURE_NAMES = (
    *DETECTION_FEATURE_NAMES,
    *(f"previous_{name}" for name in DETECTION_FEATURE_NAMES),
    *(f"next_{name}" for name in DETECTION_FEATURE_NAMES),
    "log_rows_before",
    "log_rows_after",
    *(f"movie_mean_{name}" for name in MOVIE_FEATURE_NAMES),
)
"""The calibrator's inputs, in order."""


def calibrate_links(table: pd.DataFrame) -> pd.DataFrame:
    """Replace `link_probability` by its calibrated value.

    Parameters
    ----------
    table
        The tracks of one position, as for `compute_calibration_features`.
    """
    if table.link_probability.isna().all():
        return table
    return _apply_calibrator(table, compute_calibration_features(table))


def calibrate_point_links(table: pd.DataFrame) -> pd.DataFrame:
    """Calibrate the links of points, whose unknown shape and mass changes are imputed as neutral values.

    Parameters
    ----------
    table
        The rows of one position, sorted by frame: frame, track, link_probability, x and y (pixels).
    """
    points = offset_points_by_frame(table)
    spacing = np.median(find_nearest_neighbours(points, points, 2)[0][:, -1])
    diameter = min(IMPUTED_DIAMETER_FRACTION * spacing, MAX_IMPUTED_DIAMETER_PX)
    discs = table.assign(length=diameter, width=diameter, heading_deg=0.0, mass=1.0, overlapping=False, at_border=False)
    features = compute_calibration_features(discs)
    features[:, ["mass" in name for name in FEATURE_NAMES]] = np.log(IMPUTED_MASS_CHANGE + MASS_CHANGE_OFFSET)
    return _apply_calibrator(table, features)


def _apply_calibrator(table: pd.DataFrame, features: FloatArray) -> pd.DataFrame:
    return table.assign(link_probability=calibrate_probabilities(WEIGHTS, features, table.link_probability.to_numpy()))


def compute_calibration_features(table: pd.DataFrame) -> FloatArray:
    """Compute the calibrator's inputs for the link into each row.

    Parameters
    ----------
    table
        The n rows of one position, sorted by frame: frame, track, link_probability, x, y, length and width (pixels),
        heading_deg, mass, overlapping and at_border.

    Returns
    -------
    FloatArray
        Shape (n, len(FEATURE_NAMES)).
    """
    tracks = table.groupby("track")
    rows = pd.Series(np.arange(len(table)), table.index)
    previous_row = rows.groupby(table.track).shift(1).fillna(rows).to_numpy(int)
    next_row = rows.groupby(table.track).shift(-1).fillna(rows).to_numpy(int)
    points = (table.x + 1j * table.y).to_numpy()
    frame = table.frame.to_numpy()
    elapsed = np.maximum(frame - frame[previous_row], 1)
    step = (points - points[previous_row]) / elapsed

    offset_points = offset_points_by_frame(table)
    distances, indices = find_nearest_neighbours(offset_points, offset_points, 2)
    neighbour = indices[:, -1]  # The nearest point is the query itself.
    # Steps are relative to the local spacing, so that the features do not depend on the style of swimming.
    spacing = distances[:, -1].clip(1) + 0.3 * table.length.to_numpy()
    overlap = _compute_bhattacharyya_coefficient(table, table.iloc[neighbour])
    relative_speed = np.abs(step - step[neighbour]) / (table.width.to_numpy() + 1)
    log_mass = np.log(table.mass.to_numpy())
    columns = {
        "link_logit": logit(table.link_probability.fillna(0.5).clip(0.1, 0.999)),
        "starts_track": table.link_probability.isna(),
        "overlapping": table.overlapping,
        "at_border": table.at_border,
        "neighbour_overlap": overlap,
        "comoving_overlap": overlap**2.5 / (1 + (relative_speed / 0.4) ** 2),
        "log_elapsed_frames": np.log(elapsed),
        "log_step": np.log(np.abs(step) / spacing + 0.02),
        "log_step_change": np.log(np.abs(step - step[previous_row]) / spacing + 0.02),
        "log_mass_change": np.log(np.abs(log_mass - log_mass[previous_row]) + MASS_CHANGE_OFFSET),
        "log_mass_deviation": np.log(np.abs(log_mass - np.log(tracks.mass.transform("median"))) + MASS_CHANGE_OFFSET),
    }
    features = np.column_stack([columns[name] for name in DETECTION_FEATURE_NAMES]).astype(np.float32)
    row_counts = np.column_stack([tracks.cumcount(), tracks.cumcount(ascending=False)]).clip(max=MAX_COUNTED_ROWS)
    movie_means = features[:, [DETECTION_FEATURE_NAMES.index(name) for name in MOVIE_FEATURE_NAMES]].mean(axis=0)
    return np.hstack(
        [
            features,
            features[previous_row],
            features[next_row],
            np.log1p(row_counts),
            np.tile(movie_means, (len(table), 1)),
        ],
        dtype=np.float32,
    )


def _compute_covariance(blobs: pd.DataFrame) -> tuple[FloatArray, ComplexArray]:
    """Express each ellipse's covariance as its mean variance and its anisotropy, whose phase is twice the heading."""
    major_variance = (blobs.length.to_numpy() / 4 + 0.3) ** 2
    minor_variance = (blobs.width.to_numpy() / 4 + 0.3) ** 2
    anisotropy = (major_variance - minor_variance) / 2 * np.exp(2j * np.radians(blobs.heading_deg.to_numpy()))
    return (major_variance + minor_variance) / 2, anisotropy


def _compute_root_determinant(variance: FloatArray, anisotropy: ComplexArray) -> FloatArray:
    return np.sqrt(variance**2 - np.abs(anisotropy) ** 2)


def _compute_bhattacharyya_coefficient(first: pd.DataFrame, second: pd.DataFrame) -> FloatArray:
    """Compute the overlap of pairs of ellipses, taken as Gaussians. It is 1 where they coincide."""
    first_variance, first_anisotropy = _compute_covariance(first)
    second_variance, second_anisotropy = _compute_covariance(second)
    variance = (first_variance + second_variance) / 2
    anisotropy = (first_anisotropy + second_anisotropy) / 2
    first_root = _compute_root_determinant(first_variance, first_anisotropy)
    second_root = _compute_root_determinant(second_variance, second_anisotropy)
    mean_root = _compute_root_determinant(variance, anisotropy)
    offset = offset_points_by_frame(first) - offset_points_by_frame(second)
    squared_mahalanobis = (variance * np.abs(offset) ** 2 - (anisotropy.conj() * offset**2).real) / mean_root**2
    return np.sqrt(first_root * second_root) / mean_root * np.exp(-squared_mahalanobis / 8)
