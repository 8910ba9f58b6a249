"""Each secretor's slope of antigen against antibody relocation, and the dissociation constant that follows from it."""

import numpy as np
import pandas as pd

from dropscope.core.statistics import MAD_TO_SD, Z_95
from dropscope.core.types import BoolArray, FloatArray
from dropscope.droplets.assays.affinity.curve import AffinityCurve
from dropscope.droplets.assays.secretion.significance import MIN_BLANK_SD, MIN_EMPTY_COUNT
from dropscope.droplets.assays.table import AssayTable, to_categorical

MIN_ANTIBODY_SD = 5
"""A frame enters the slope if its antibody is this far above the blank, so that noise does not dilute the slope."""
SYSTEMATIC_SLOPE_CV = 0.02
"""The error that all frames of a droplet share, as from the focus of the two channels."""
MAX_INTERVAL_RATIO = 100
"""A Kd whose interval is wider than this ratio, within the calibrated range, is imprecise."""
BOUNDS = ("below", "above", "imprecise")


def fit_slopes(table: AssayTable, antibody_channel: str, antigen_channel: str) -> tuple[FloatArray, FloatArray]:
    """Fit a line through the blank to the first segment of each secretor.

    Parameters
    ----------
    table
        The shared table, of m tracks.
    antibody_channel, antigen_channel
        The channels' names.

    Returns
    -------
    slope, standard_error : ndarray
        Shape (m,), and NaN for other tracks.
    """
    segments = table.segments
    antibody, antibody_sd = _subtract_blank(table, antibody_channel)
    antigen, antigen_sd = _subtract_blank(table, antigen_channel)
    is_used = (antibody > MIN_ANTIBODY_SD * antibody_sd) & np.isfinite(antigen)
    weights = np.where(is_used, antigen_sd**-2.0, np.nan)
    precision = segments.sum(weights * antibody**2)
    slope = segments.sum(weights * antibody * antigen) / precision
    row_slope = slope[segments.ids]
    variance = antigen_sd**2 + (row_slope * antibody_sd) ** 2
    # More scatter than the noise explains widens the error.
    chi_square = segments.sum(np.where(is_used, (antigen - row_slope * antibody) ** 2 / variance, np.nan))
    inflation = np.fmax(chi_square / np.maximum(segments.sum(is_used) - 1, 1), 1)
    error = np.sqrt(inflation * segments.sum((weights * antibody) ** 2 * variance)) / precision
    error = np.hypot(error, SYSTEMATIC_SLOPE_CV * slope)
    is_secretor = table.get_track_column(f"{antibody_channel}_secretor").to_numpy(bool, na_value=False)
    first_segments = table.first_segments
    return np.where(is_secretor, slope[first_segments], np.nan), np.where(is_secretor, error[first_segments], np.nan)


def convert_slopes(curve: AffinityCurve, slope: FloatArray, error: FloatArray) -> pd.DataFrame:
    """Convert slopes to the columns `kd_nm`, `kd_nm_low`, `kd_nm_high` and `kd_bound`.

    Parameters
    ----------
    curve
        The calibration. A limit beyond its range is replaced by the range's end, or is empty on the unbounded side.
    slope, error
        Slopes and their standard errors, shape (m,).
    """
    margin = Z_95 * np.hypot(error, curve.slope_cv * slope)
    kd_nm, low, high = curve.compute_kd_nm([slope, slope + margin, slope - margin])
    kd_range = curve.lowest_kd_nm, curve.highest_kd_nm
    spans_range = (low < curve.lowest_kd_nm) & (high > curve.highest_kd_nm)
    is_imprecise = spans_range | (high.clip(*kd_range) > MAX_INTERVAL_RATIO * low.clip(*kd_range))
    bound = np.select([is_imprecise, kd_nm < curve.lowest_kd_nm, kd_nm > curve.highest_kd_nm], [2, 0, 1], -1)
    columns = {
        "kd_nm": np.where(bound < 0, kd_nm, np.nan),
        "kd_nm_low": np.where(low >= curve.lowest_kd_nm, low.clip(*kd_range), np.nan),
        "kd_nm_high": np.where(high <= curve.highest_kd_nm, high.clip(*kd_range), np.nan),
        "kd_bound": to_categorical(bound, BOUNDS),
    }
    return pd.DataFrame(columns)


def rank_constants(tracks: pd.DataFrame) -> FloatArray:
    """Get the Kd of each secretor with at most one cell, with 0 and infinity for bounds, so that medians are unbiased.

    Parameters
    ----------
    tracks
        With `kd_nm`, `kd_bound` and `cells`. Other tracks get NaN.
    """
    has_several_cells: BoolArray = tracks.cells.to_numpy(float, na_value=np.nan) > 1
    conditions = [has_several_cells, tracks.kd_bound == "below", tracks.kd_bound == "above"]
    return np.select(conditions, [np.nan, 0, np.inf], tracks.kd_nm.to_numpy(float))


def _subtract_blank(table: AssayTable, channel: str) -> tuple[FloatArray, FloatArray]:
    """Return the relocation above that of the image's empty droplets, and its standard deviation."""
    is_usable = table.is_valid & ~table.get_flag(f"{channel}_saturated")
    # Uncorrected values, as in the calibration: defocus cancels in their ratio, and the curve includes spillover.
    relocation = np.where(is_usable, table.get_values(f"{channel}_relocation_raw"), np.nan)
    empty = pd.Series(np.where(table.get_values("cells_consensus", default=0) == 0, relocation, np.nan))
    by_field = empty.groupby(table.field_index)
    has_blank = by_field.transform("count") >= MIN_EMPTY_COUNT
    blank = by_field.transform("median").where(has_blank, empty.median())
    sd = MAD_TO_SD * (empty - blank).abs().groupby(table.frame).transform("median").to_numpy()
    sd = np.fmax(np.fmax(sd, MIN_BLANK_SD), table.get_values(f"{channel}_relocation_error"))
    return relocation - blank.fillna(1).to_numpy(), sd
