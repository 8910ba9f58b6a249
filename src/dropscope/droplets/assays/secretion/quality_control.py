"""Warnings about secretor calls that are missing or doubtful."""

import numpy as np

from dropscope.droplets.assays.artefacts import record_artefact
from dropscope.droplets.assays.secretion.calls import SecretorCalls
from dropscope.droplets.assays.secretion.significance import BRIGHT_Z_SCORE, MIN_EMPTY_COUNT, DropletTests
from dropscope.droplets.assays.table import AssayTable

MAX_LATE_SECRETOR_RATIO = 0.05
"""Tracks that are bright only after their first segment, over the called tracks."""
MAX_MISSING_RELOCATION_FRACTION = 0.2
MAX_FIXED_THRESHOLD_FDR = 0.1
MAX_UNCALLED_BRIGHT_FRACTION = 0.02


def check_calls(table: AssayTable, tests: DropletTests, calls: SecretorCalls, threshold: float | None = None) -> None:
    """Add a warning to the table for each failed check.

    Parameters
    ----------
    table
        The shared table.
    tests, calls
        The results of one channel.
    threshold
        The fixed relocation that decided the calls, if any.
    """
    _check_late_secretors(table, tests, calls)
    _check_missing_relocation(table, tests)
    _check_missing_blank(table, tests)
    if threshold is None:
        _check_bright_controls(table, tests, calls)
    else:
        _check_threshold(table, tests, calls, threshold)
    _check_time_courses(table, tests, calls)


def _check_threshold(table: AssayTable, tests: DropletTests, calls: SecretorCalls, threshold: float) -> None:
    empty_rate = np.sum(calls.is_positive & tests.is_empty) / np.sum(tests.is_empty)
    tested_rate = np.sum(calls.is_positive & tests.is_tested) / np.sum(tests.is_tested)
    if empty_rate > MAX_FIXED_THRESHOLD_FDR * tested_rate > 0:
        false_fraction = min(float(empty_rate / tested_rate), 1)
        table.add_warning(
            "threshold_near_blank",
            f"{tests.channel}: {empty_rate:.1%} of the empty droplets reach `relocation_threshold={threshold:g}` as "
            f"well, so up to {false_fraction:.0%} of the positives are false.",
            channel=tests.channel,
            max_false_fraction=false_fraction,
        )


def _check_time_courses(table: AssayTable, tests: DropletTests, calls: SecretorCalls) -> None:
    courses = tests.time_courses
    first_segments = table.first_segments
    peak_z_score = table.segments.max(tests.z_score)[first_segments]
    is_testable = ~np.isnan(peak_z_score) & ~courses.is_single_frame[first_segments]
    is_constant = courses.is_constant[first_segments] & (peak_z_score > BRIGHT_Z_SCORE)
    record_artefact(table, "constant lines", tests.channel, 100 * is_constant.sum() / is_testable.sum())
    if track_count := int(np.sum(calls.is_secretor & courses.is_single_frame[first_segments])):
        table.add_warning(
            "secretors_without_rise",
            f"{tests.channel}: {track_count:,} secretors are called from a single frame, in which an aggregate of "
            "probe looks the same as secreted protein.",
            channel=tests.channel,
            track_count=track_count,
        )


def _check_late_secretors(table: AssayTable, tests: DropletTests, calls: SecretorCalls) -> None:
    in_later_segment = table.segments.ids != table.first_segments[table.tracks.ids]
    is_bright_positive = (tests.z_score > BRIGHT_Z_SCORE) & calls.is_positive & tests.is_tested
    late_count = int(np.sum(table.tracks.any(is_bright_positive & in_later_segment) & ~calls.is_secretor))
    if late_count > MAX_LATE_SECRETOR_RATIO * calls.is_secretor.sum():
        table.add_warning(
            "secretors_after_uncertain_link",
            f"{tests.channel}: {late_count:,} tracks secrete only after a doubtful link, so tracks.csv does not call "
            f"them. They count in the summary, and droplets.parquet has them under {tests.channel}_positive.",
            channel=tests.channel,
            track_count=late_count,
        )


def _check_missing_relocation(table: AssayTable, tests: DropletTests) -> None:
    missing_fraction = float(np.sum(np.isnan(tests.relocation) & table.is_valid) / np.sum(table.is_valid))
    if missing_fraction > MAX_MISSING_RELOCATION_FRACTION:
        table.add_warning(
            "relocation_missing",
            f"{tests.channel}: {missing_fraction:.0%} of the droplets show no beadline in bright-field, or lack probe "
            "or pixels in this channel, so their secretion is unknown.",
            channel=tests.channel,
            fraction=missing_fraction,
        )


def _check_missing_blank(table: AssayTable, tests: DropletTests) -> None:
    if row_count := int(np.sum(np.isnan(tests.z_score) & ~np.isnan(tests.relocation))):
        table.add_warning(
            "too_few_empty_droplets",
            f"{tests.channel}: {row_count:,} measurements have no secretor call, because their frames contain fewer "
            f"than {MIN_EMPTY_COUNT} empty droplets to compare with.",
            channel=tests.channel,
            row_count=row_count,
        )


def _check_bright_controls(table: AssayTable, tests: DropletTests, calls: SecretorCalls) -> None:
    is_bright = (tests.z_score > BRIGHT_Z_SCORE) & ~tests.time_courses.is_constant[table.segments.ids]
    is_uncalled = tests.is_tested & ~calls.is_positive
    bright_q_values = calls.q_value[is_uncalled & is_bright]
    is_frequent = len(bright_q_values) > MAX_UNCALLED_BRIGHT_FRACTION * is_uncalled.sum()
    if is_frequent and np.any(tests.is_control & is_bright):
        bright_fraction = float(np.mean(is_bright[tests.is_control]))
        required_rate = float(np.median(bright_q_values))
        table.add_warning(
            "bright_empty_droplets",
            f"{tests.channel}: {bright_fraction:.1%} of the empty droplets are bright as well, so bright droplets with "
            f"cells have no call: that would take `false_discovery_rate={required_rate:.2g}` or more. Check for "
            "unstained cells or aggregates of probe.",
            channel=tests.channel,
            bright_empty_fraction=bright_fraction,
            required_false_discovery_rate=required_rate,
        )
