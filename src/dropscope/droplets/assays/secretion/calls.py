"""Secretor calls, for droplets and for tracks, each at the chosen false discovery rate or at a fixed threshold.

A droplet is positive in a frame if its z-score reaches that of the weakest discovery among all tested rows.

A track is called on its first segment alone, if most of that segment's measured rows are tested. Its p-value is the
minimum over those rows, Bonferroni-corrected for their number. A row with a transient signal or an unmasked cell counts
as p = 1. The call has three values:

- True if the track's q-value is within the false discovery rate. A track that neither rises nor is saturated has p = 1.
- False if its line is constant; or if it was never bright, and either has no cell or was tested up to the last frame.
- Missing otherwise: a cell may start to secrete after its segment ends, and a bright droplet is not a negative.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dropscope.core.types import BoolArray, FloatArray
from dropscope.droplets.assays.secretion.significance import BRIGHT_Z_SCORE, DropletTests, compute_q_values
from dropscope.droplets.assays.table import AssayTable, to_categorical, to_nullable_integers

MIN_SUSTAINED_FRACTION = 0.25
"""Protein stays in its droplet, so a frame is an artefact if a later z-score falls below this fraction of its own."""


@dataclass(frozen=True)
class SecretorCalls:
    """The calls in one channel, for n rows and m tracks."""

    q_value: FloatArray
    """Of each row, shape (n,). NaN where not tested."""
    is_positive: BoolArray
    """Of each row, tested or not, shape (n,)."""
    is_secretor: BoolArray
    """Of each track, shape (m,). False covers both negative and missing calls."""


def call_secretors(
    table: AssayTable, tests: DropletTests, false_discovery_rate: float, threshold: float | None = None
) -> SecretorCalls:
    """Call droplets and tracks, and store the calls, the onsets and the `secretion` summary.

    Parameters
    ----------
    table
        The shared table.
    tests
        The tests of one channel.
    false_discovery_rate
        Applies to the droplets and to the tracks separately.
    threshold
        A relocation that replaces the false discovery rate. Any row that reaches it counts as bright.
    """
    q_value = compute_q_values(tests.p_value, tests.is_tested, tests.is_control)
    z_threshold = float(tests.z_score[q_value <= false_discovery_rate].min(initial=np.inf))
    is_constant = tests.time_courses.is_constant[table.segments.ids]
    is_bright = tests.z_score > BRIGHT_Z_SCORE if threshold is None else tests.relocation >= threshold
    is_positive = (
        tests.z_score >= z_threshold if threshold is None else is_bright & ~np.isnan(tests.z_score)
    ) & ~is_constant
    is_undetermined = np.isnan(tests.z_score) | (is_bright & ~is_positive & ~is_constant)
    table.set_column(f"{tests.channel}_z", tests.z_score.astype(np.float32))
    table.set_column(f"{tests.channel}_positive", pd.arrays.BooleanArray(is_positive, is_undetermined))

    is_secretor = _call_tracks(table, tests, is_bright, false_discovery_rate if threshold is None else None)
    calls = SecretorCalls(q_value, is_positive, is_secretor)
    _find_onsets(table, tests, calls)
    _summarise_fields(table, tests, is_positive, z_threshold, threshold)
    return calls


def _call_tracks(
    table: AssayTable, tests: DropletTests, is_bright_row: BoolArray, false_discovery_rate: float | None
) -> BoolArray:
    """Store the tracks' calls. Without a false discovery rate, one bright and sustained row decides."""
    channel = tests.channel
    segments = table.segments
    first_segments = table.first_segments
    is_measured = ~np.isnan(tests.p_value)
    frame_count = segments.sum(is_measured)
    sustained_p_value = np.where(_find_artefacts(table, channel) & is_measured, 1, tests.p_value)
    courses = tests.time_courses
    p_value = np.where(courses.may_secrete, segments.min(sustained_p_value), 1) * frame_count
    is_tested = segments.sum(tests.is_tested) > frame_count / 2
    is_control = (segments.sum(tests.is_control) == frame_count) & (frame_count > 0)
    q_value = compute_q_values(p_value[first_segments], is_tested[first_segments], is_control[first_segments])
    if false_discovery_rate is None:
        is_secretor = (is_tested & courses.may_secrete & segments.any(is_bright_row & (sustained_p_value < 1)))[
            first_segments
        ]
    else:
        is_secretor = q_value <= false_discovery_rate

    reaches_last_frame = segments.any(table.select_last_frame(is_measured))[first_segments]
    is_tested_to_end = reaches_last_frame & ~np.isnan(q_value)
    has_no_cell = table.get_track_column("cells").to_numpy(float, na_value=np.nan) == 0
    is_bright = segments.any(is_bright_row)[first_segments]
    is_constant = courses.is_constant[first_segments]
    is_negative = (is_tested_to_end | has_no_cell) & (is_constant | ~is_bright)
    reasons = {
        "rise": is_secretor & courses.is_rising[first_segments],
        "saturated": is_secretor & courses.is_saturated[first_segments],
        "single_frame": is_secretor,
        "constant": is_negative & is_constant,
        "no_signal": is_negative,
        "not_measured": frame_count[first_segments] == 0,
        "ends_early": ~reaches_last_frame & ~(is_bright & courses.may_secrete[first_segments]),
        "rise_not_seen": is_bright & ~courses.may_secrete[first_segments],
        "unconfirmed": np.ones_like(is_secretor),
    }
    reason = np.argmax(list(reasons.values()), axis=0)
    table.set_track_column(f"{channel}_call_reason", to_categorical(reason, list(reasons)))

    peak_relocation = segments.max(table.get_values(f"{channel}_relocation"))[first_segments]
    table.set_track_column(f"{channel}_secretor", pd.arrays.BooleanArray(is_secretor, ~(is_secretor | is_negative)))
    table.set_track_column(f"{channel}_q_value", q_value)
    table.set_track_column(f"{channel}_peak_relocation", peak_relocation)
    return is_secretor


def _find_artefacts(table: AssayTable, channel: str) -> BoolArray:
    """Select the rows whose signal is transient, or may come from a cell that was missed and so not masked."""
    z_score = table.get_values(f"{channel}_z")
    min_later_z_score = pd.Series(z_score[::-1]).groupby(table.segments.ids[::-1]).cummin().to_numpy()[::-1]
    is_transient = min_later_z_score < MIN_SUSTAINED_FRACTION * z_score
    has_unmasked_cell = table.get_values("cells") < table.get_values("cells_consensus")
    return is_transient | has_unmasked_cell


def _find_onsets(table: AssayTable, tests: DropletTests, calls: SecretorCalls) -> None:
    """Store each secretor's first positive frame that is not followed by a negative one, or its peak if earlier.

    A secretor that is positive in its first measured frame has no onset.
    """
    segments = table.segments
    first_segments = table.first_segments
    is_next_negative = segments.get_next(table.get_values(f"{tests.channel}_positive")) == 0
    is_peak = tests.z_score == segments.max(tests.z_score)[segments.ids]
    is_candidate = (calls.is_positive & ~is_next_negative) | is_peak
    onset_frame = segments.get_first(table.frame, is_candidate)[first_segments]
    onset_s = segments.get_first(table.get_values("time_s"), is_candidate)[first_segments]
    first_measured_frame = segments.get_first(table.frame, ~np.isnan(tests.z_score))[first_segments]
    has_onset = calls.is_secretor & (onset_frame > first_measured_frame)
    onset_frame = np.where(has_onset, onset_frame, np.nan)
    table.set_track_column(f"{tests.channel}_onset_frame", to_nullable_integers(onset_frame))
    table.set_track_column(f"{tests.channel}_onset_s", np.where(has_onset, onset_s, np.nan))


def _summarise_fields(
    table: AssayTable, tests: DropletTests, is_positive: BoolArray, z_threshold: float, threshold: float | None
) -> None:
    values = {"time_s": table.get_values("time_s"), "blank": tests.blank.median, "spread": tests.blank.sd}
    masks = {
        "empty": tests.is_empty,
        "tested": tests.is_tested,
        "positive": is_positive & tests.is_tested,
        "positive_empty": is_positive & tests.is_empty,
    }
    medians = pd.DataFrame(values).groupby(table.field_index).median()
    counts = pd.DataFrame(masks).groupby(table.field_index).sum()
    summary = table.fields.join(medians).join(counts)
    summary["share"] = summary.positive / summary.tested
    summary["threshold"] = threshold or (summary.blank + z_threshold * summary.spread).replace(np.inf, np.nan)
    summary.insert(0, "channel", tests.channel)
    table.add_summary("secretion", summary)
