"""One-sided tests of each droplet's relocation against the empty droplets of its frame.

The null hypothesis is that a droplet contains no secreted protein. A z-score uses the relocation within one frame, so a
wrong link cannot raise it. Links only affect which rows count as empty, tested or negative controls.

Empty droplets have two roles. Their median and robust SD give the blank, and so the p-values. As negative controls,
their own p-values show how heavy the tail of the null distribution really is (see `compute_q_values`).
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtr

from dropscope.core.statistics import MAD_TO_SD
from dropscope.core.types import BoolArray, FloatArray, IntArray
from dropscope.droplets.assays.secretion.curve import StandardCurve
from dropscope.droplets.assays.secretion.time_course import TimeCourses, classify_time_courses
from dropscope.droplets.assays.table import AssayTable

MIN_EMPTY_COUNT = 8
"""A frame with fewer empty droplets, over all positions, has no blank and so no calls."""
MIN_EMPTY_COUNT_PER_POSITION = 32
"""A position with fewer empty droplets in a frame uses the blank of all positions in that frame."""
MIN_BLANK_SD = 0.005
"""No relocation is measured more precisely than this, however clean the image."""
MAD_EFFICIENCY = 0.37
"""Statistical efficiency of the median absolute deviation, which scales the degrees of freedom."""
MAX_DEGREES_OF_FREEDOM = 30
"""Keeps the tails heavier than Gaussian even with many empty droplets."""
BRIGHT_Z_SCORE = 8
"""A droplet above this z-score is bright: measurement noise cannot explain it."""
MAX_UNSTAINED_RATIO = 1 / 3
"""Missed cells explain bright empty droplets only up to this fraction of the bright rate among occupied droplets."""
MIN_REPORTED_UNSTAINED_RATIO = 0.01
OUTLIER_SIGNIFICANCE = 0.01
MIN_HEAVY_TAIL_OUTLIERS = 3


@dataclass(frozen=True)
class Blank:
    """The null distribution of each row's relocation, a scaled Student's t. Arrays have shape (n,)."""

    median: FloatArray
    """NaN if the frame has too few empty droplets."""
    sd: FloatArray
    degrees_of_freedom: FloatArray


@dataclass(frozen=True)
class DropletTests:
    """One test per row, in one channel. Arrays have shape (n,)."""

    channel: str
    relocation: FloatArray
    """NaN for giant droplets and where it could not be measured."""
    blank: Blank
    z_score: FloatArray
    """NaN without a relocation or a blank, as is `p_value`."""
    p_value: FloatArray
    """1 throughout a segment whose line is constant."""
    time_courses: TimeCourses
    is_empty: BoolArray
    """The rows that define the blank."""
    is_tested: BoolArray
    """The hypotheses among which the false discovery rate is controlled: occupied rows, or all without a stain."""
    is_control: BoolArray
    """The negative controls: empty rows, except those with a cell that the stain missed. Empty without a stain."""


def compare_with_blank(table: AssayTable, channel: str, curve: StandardCurve | None = None) -> DropletTests:
    """Compute each row's z-score and p-value, and select the tested rows and the negative controls.

    Parameters
    ----------
    table
        The shared table.
    channel
        A beadline channel.
    curve
        Its standard curve, which tells a saturated line from one that does not rise.
    """
    relocation = np.where(table.get_flag("giant"), np.nan, table.get_values(f"{channel}_relocation"))
    is_occupied, is_empty = _classify_occupancy(table)
    is_empty = is_empty & np.isfinite(relocation)
    errors = [table.get_values(f"{channel}_{name}_error", default=0) for name in ("relocation", "unmixing")]
    blank = _estimate_blank(table, relocation, np.hypot(*errors), is_empty)
    z_score = (relocation - blank.median) / blank.sd
    time_courses = classify_time_courses(table, channel, blank.median, blank.sd, curve)
    secreted_z_score = np.where(time_courses.is_constant[table.segments.ids], z_score - np.inf, z_score)
    p_value = stdtr(blank.degrees_of_freedom, -secreted_z_score)
    if table.has_stain:
        is_tested = is_occupied & ~np.isnan(z_score)
        is_control = is_empty & ~_find_unstained_secretors(table, channel, secreted_z_score, is_tested, is_empty)
    else:  # A label-free count can miss a cell, so apparently empty droplets are tested too and are not controls.
        is_tested = ~np.isnan(z_score)
        is_control = np.zeros_like(is_empty)
    return DropletTests(channel, relocation, blank, z_score, p_value, time_courses, is_empty, is_tested, is_control)


def compute_q_values(p_value: FloatArray, is_tested: BoolArray, is_control: BoolArray) -> FloatArray:
    """Compute Benjamini-Hochberg q-values, raising each p-value to at least its empirical one among the controls.

    Parameters
    ----------
    p_value
        Of droplets or of tracks, shape (k,).
    is_tested
        The hypotheses, shape (k,).
    is_control
        The negative controls, shape (k,).

    Returns
    -------
    FloatArray
        Shape (k,). NaN where not tested.
    """
    ranked = np.flatnonzero(is_tested)[np.argsort(p_value[is_tested])]
    control_p_values = np.sort(p_value[is_control])
    control_count = len(control_p_values)
    # If several controls are significant after Bonferroni correction, the null has a heavy tail and the next control
    # could exceed all of them. A pseudocount then keeps the empirical p-value above zero.
    outlier_count = np.sum(control_p_values * control_count < OUTLIER_SIGNIFICANCE)
    pseudocount = 1 if outlier_count >= MIN_HEAVY_TAIL_OUTLIERS else 0
    as_extreme_count = np.searchsorted(control_p_values, p_value[ranked], side="right")
    empirical_p_value = (as_extreme_count + pseudocount) / max(control_count, 1)

    ranks = np.arange(1, len(ranked) + 1)
    adjusted = np.maximum(p_value[ranked], empirical_p_value) * len(ranked) / ranks
    q_value = np.full(len(p_value), np.nan)
    q_value[ranked] = np.minimum.accumulate(adjusted[::-1])[::-1].clip(max=1)
    return q_value


def _classify_occupancy(table: AssayTable) -> tuple[BoolArray, BoolArray]:
    """Select the occupied rows and the empty rows. A row can be neither.

    A row is occupied if it or its segment's consensus has a cell. It is empty if it is valid and no frame of its
    segment has a cell. In a segment with a corrected count, the consensus alone decides.
    """
    if not table.has_column("cells"):
        return np.zeros_like(table.is_valid), table.is_valid
    segments = table.segments
    cells = table.get_values("cells")
    consensus = table.get_values("cells_consensus")
    is_corrected = segments.any(table.get_flag("cells_corrected"))[segments.ids]
    is_occupied = np.where(is_corrected, consensus, np.fmax(cells, consensus)) > 0
    has_no_cell = np.where(is_corrected, consensus, segments.max(cells)[segments.ids]) == 0
    return is_occupied, table.is_valid & has_no_cell


def _estimate_blank(table: AssayTable, relocation: FloatArray, error: FloatArray, is_empty: BoolArray) -> Blank:
    def summarise_empty_droplets(groups: IntArray) -> FloatArray:
        median = _broadcast_median(relocation, is_empty, groups)
        sd = MAD_TO_SD * _broadcast_median(np.abs(relocation - median), is_empty, groups)
        count = np.bincount(groups, is_empty)[groups]
        return np.array([median, sd, _broadcast_median(error, is_empty, groups), count])

    by_field = summarise_empty_droplets(table.field_index)
    by_frame = summarise_empty_droplets(table.frame)
    has_own_blank = np.bincount(table.field_index, is_empty)[table.field_index] >= MIN_EMPTY_COUNT_PER_POSITION
    median, sd, typical_error, count = np.where(has_own_blank, by_field, by_frame)
    # A cell hides part of the line and its halo may reach the rest, which adds to the variance of empty droplets.
    excess_variance = np.fmax(error**2 - typical_error**2, 0)
    return Blank(
        median=np.where(count >= MIN_EMPTY_COUNT, median, np.nan),
        sd=np.sqrt(np.fmax(sd, MIN_BLANK_SD) ** 2 + excess_variance),
        degrees_of_freedom=np.minimum(MAD_EFFICIENCY * count, MAX_DEGREES_OF_FREEDOM),
    )


def _broadcast_median(values: FloatArray, mask: BoolArray, groups: IntArray) -> FloatArray:
    """Give each row the median of the selected rows in its group."""
    medians = pd.Series(values[mask]).groupby(groups[mask]).median()
    return medians.reindex(range(groups.max(initial=0) + 1)).to_numpy()[groups]


def _find_unstained_secretors(
    table: AssayTable, channel: str, z_score: FloatArray, is_occupied: BoolArray, is_empty: BoolArray
) -> BoolArray:
    """Select the rows of bright "empty" tracks that contain a cell which the stain missed.

    An artefact is bright from the first frame, and is a valid negative control. A missed cell starts dark and
    rises. Missed cells are assumed only if most bright empty tracks rise and they are much rarer than among occupied
    droplets.
    """
    tracks = table.tracks
    is_measured = ~np.isnan(z_score)
    peak = tracks.max(z_score)
    is_bright_empty = (peak > BRIGHT_Z_SCORE) & tracks.any(is_empty)
    start_frame = table.frame.min(initial=table.frame.max(initial=0))
    is_seen_from_start = (tracks.get_first(table.frame, is_measured) == start_frame) & (tracks.sum(is_measured) > 1)
    starts_dark = tracks.get_first(z_score, is_measured) < peak / 2
    ends_bright = tracks.get_last(z_score, is_measured) > peak / 2
    is_rising = starts_dark & ends_bright
    is_informative = is_bright_empty & is_seen_from_start
    is_majority_rising = 2 * np.sum(is_informative & is_rising) > np.sum(is_informative)

    in_bright_track = (peak > BRIGHT_Z_SCORE)[tracks.ids]
    empty_rate = np.sum(in_bright_track & is_empty) / np.sum(is_empty)
    occupied_rate = np.sum(in_bright_track & is_occupied) / np.sum(is_occupied)
    if not (is_majority_rising and empty_rate < MAX_UNSTAINED_RATIO * occupied_rate):
        return np.zeros_like(is_empty)
    if empty_rate > MIN_REPORTED_UNSTAINED_RATIO * occupied_rate:
        table.add_warning(
            "unstained_secretors",
            f"{channel}: {empty_rate:.1%} of the droplets with no stained cell become bright over time. They are "
            "assumed to contain cells that the stain misses, and have no call. If they do not, up to "
            f"{empty_rate / occupied_rate:.0%} of the secretors are false.",
            channel=channel,
            bright_empty_fraction=float(empty_rate),
            max_false_fraction=float(empty_rate / occupied_rate),
        )
    return (is_bright_empty & (is_rising | ~is_seen_from_start))[tracks.ids]
