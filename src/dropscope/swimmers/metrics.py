"""Accuracy of estimated depths against known ones."""

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.io.tables.files import TableSource, read_table
from dropscope.link.sequential.neighbours import find_nearest_neighbour, offset_points_by_frame
from dropscope.swimmers.depth import Z_SCORE_90

DEFAULT_LENGTH_PX = 30


def read_true_depths(source: TableSource) -> pd.DataFrame:
    """Read a table of known depths.

    Parameters
    ----------
    source
        Columns frame and z_um, and optionally x and y.
    """
    return read_table(source, ("frame", "z_um"), ("z_um", "x", "y"))


def pair_with_truth(table: pd.DataFrame, truth: pd.DataFrame) -> pd.DataFrame:
    """Tabulate `true_z_um`, `z_um` and `z_std_um` for each true cell or, if those have no x and y, for each detection.

    Parameters
    ----------
    table
        The detections of one position.
    truth
        Columns frame and z_um. Without x and y, each depth holds until the next frame that is listed.
    """
    truth = truth.dropna(subset="z_um").rename(columns={"z_um": "true_z_um"}).sort_values("frame", ignore_index=True)
    if "z_um" not in table or truth.empty or table.get("position", pd.Series()).nunique() > 1:
        raise DropscopeError("Scoring needs true depths, and estimated ones from a single position.")
    table = table.reindex(columns=["frame", "x", "y", "z_um", "z_std_um", "length"]).sort_values("frame")
    if not {"x", "y"} <= set(truth):
        return pd.merge_asof(table, truth[["frame", "true_z_um"]], "frame").dropna(subset="true_z_um")
    pairs = truth.dropna(subset=["x", "y"])[["frame", "x", "y", "true_z_um"]].assign(z_um=np.nan, z_std_um=np.nan)
    if len(table):
        distance, row = find_nearest_neighbour(offset_points_by_frame(pairs), offset_points_by_frame(table))
        is_matched = distance < np.nan_to_num(table.length.median(), nan=DEFAULT_LENGTH_PX) / 3
        pairs.loc[is_matched, ["z_um", "z_std_um"]] = table[["z_um", "z_std_um"]].to_numpy()[row[is_matched]]
    return pairs


def compute_depth_metrics(estimate: pd.Series, truth: pd.Series, std: pd.Series | None = None) -> dict[str, float]:
    """Compute the error, bias and slope of depths, and the fraction `covered` by their 90% intervals.

    Parameters
    ----------
    estimate, truth
        Aligned depths in micrometres. Rows without an estimate count only towards `with_depth`.
    std
        The standard deviation of each estimate.
    """
    has_estimate = estimate.notna()
    error = (estimate - truth)[has_estimate]
    truth = truth[has_estimate]
    scores = {"with_depth": has_estimate.mean(), "mean_error_um": error.abs().mean(), "bias_um": error.mean()}
    if truth.nunique() > 1:
        scores["slope"] = 1 + error.cov(truth) / truth.var()
    if std is not None:
        scores["covered"] = (error.abs() <= Z_SCORE_90 * std[has_estimate]).mean()
    return {name: float(value) for name, value in scores.items()}
