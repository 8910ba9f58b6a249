"""The inputs and outputs of the secretion assay."""

from dropscope.droplets.assays.artefacts import ARTEFACTS
from dropscope.droplets.schema import Column, Declaration, Placement, SummaryTable

RATE_UNIT = "molecules/s"

DROPLET_COLUMNS = (
    Column("<channel>_z", "<channel> z-score", "", "Relocation above the frame's blank, as a robust z-score."),
    Column(
        "<channel>_positive",
        "<channel> positive",
        "",
        "Above the threshold in this frame; also given for empty droplets. Empty without a z-score, and for a bright "
        "droplet that cannot be called.",
        Placement.RESULT,
    ),
    Column(
        "<channel>_concentration_nm",
        "<channel> concentration",
        "nM",
        "From the standard curve, including the background. Empty where only a bound is known.",
        Placement.RESULT,
    ),
    Column(
        "<channel>_background_nm", "<channel> background level", "nM", "Concentration in the frame's empty droplets."
    ),
    Column(
        "<channel>_secreted_nm",
        "<channel> secreted concentration",
        "nM",
        "The concentration less the background. Also given below the detection limit, where it may be negative.",
        Placement.RESULT,
    ),
    Column(
        "<channel>_bound",
        "<channel> bound",
        "",
        "Why the concentration is a bound: below, above, saturated, hook or ambiguous.",
        Placement.RESULT,
    ),
    Column("<channel>_at_least_nm", "<channel> lower bound", "nM", "Lower bound on the concentration."),
    Column("<channel>_at_most_nm", "<channel> upper bound", "nM", "Upper bound on the concentration."),
    Column(
        "<channel>_rate_per_s",
        "<channel> rate",
        RATE_UNIT,
        "Secretion rate since the segment's previous frame, if this frame has a concentration.",
        Placement.RESULT,
    ),
)

TRACK_COLUMNS = (
    Column(
        "secretes",
        "Secretes",
        "",
        "With several beadline channels, those in which the track is a secretor, as in 'PE + AF647'.",
        Placement.RESULT,
    ),
    Column(
        "secretion_order",
        "Secretion order",
        "",
        "'PE > AF647' if PE had the earlier onset, '=' for the same frame, '?' if both were positive from the start. "
        "A more sensitive assay has an earlier onset.",
        Placement.RESULT,
    ),
    Column(
        "<channel>_secretor",
        "<channel> secretor",
        "",
        "True if it is significant and rises, or is saturated from the start. False if it has no cell, or is still "
        "negative or constant in the movie's last frame. Otherwise empty.",
        Placement.RESULT,
    ),
    Column(
        "<channel>_call_reason",
        "<channel> call reason",
        "",
        "For True: rise, saturated or single_frame. For False: no_signal or constant. For no call: not_measured, "
        "ends_early, rise_not_seen or unconfirmed.",
        Placement.RESULT,
    ),
    Column("<channel>_q_value", "<channel> q-value", "", "The lowest false discovery rate at which it is called."),
    Column(
        "<channel>_onset_frame",
        "<channel> onset frame",
        "",
        "The first positive frame that is not followed by a negative one. Empty if positive from the start.",
    ),
    Column("<channel>_onset_s", "<channel> onset", "s", "Time of the onset frame.", Placement.RESULT),
    Column(
        "<channel>_rate_per_s",
        "<channel> rate",
        RATE_UNIT,
        "A secretor's mean rate over its first segment, or up to the last frame within the curve's range.",
        Placement.RESULT,
    ),
    Column(
        "<channel>_rate_error_per_s",
        "<channel> rate error",
        RATE_UNIT,
        "Standard error of the rate, including the errors of the curve and the volume.",
        Placement.RESULT,
    ),
    Column(
        "<channel>_rate_active_per_s",
        "<channel> rate while secreting",
        RATE_UNIT,
        "A secretor's rate between 10% and 90% of its increase. A burst within one interval may be faster.",
        Placement.RESULT,
    ),
    Column(
        "<channel>_secretor_protocol",
        "<channel> secretor by protocol",
        "",
        "The call of the published DropMap protocol, on the column ratio. Empty without a count or two frames.",
        Placement.RESULT,
    ),
    Column(
        "<channel>_rate_protocol_per_s",
        "<channel> rate by protocol",
        RATE_UNIT,
        "The protocol's rate of its secretors. It needs a curve from movies of standards with vertical lines.",
        Placement.RESULT,
    ),
    Column(
        "<channel>_rate_lower_per_s",
        "<channel> rate lower bound",
        RATE_UNIT,
        "Lower bound on the mean rate of a secretor without a rate.",
        Placement.RESULT,
    ),
    Column(
        "<channel>_rate_upper_per_s",
        "<channel> rate upper bound",
        RATE_UNIT,
        "Upper bound on the mean rate of a track that is not called.",
        Placement.RESULT,
    ),
    Column(
        "<channel>_peak_relocation", "<channel> peak relocation", "", "Maximum of the first segment.", Placement.RESULT
    ),
)

DECLARATION = Declaration(
    group="Secretion",
    droplet_inputs=(
        "time_s",
        "radius",
        "giant",
        "volume_pl",
        "cells",
        "cells_consensus",
        "cells_corrected",
        "<channel>_relocation_error",
        "<channel>_line_background",
        "<channel>_relocation",
        "<channel>_relocation_raw",
        "<channel>_unmixing_error",
        "<channel>_column_ratio",
        "<channel>_median_raw",
        "<channel>_offset",
        "<channel>_saturated",
    ),
    track_inputs=("cells",),
    droplet_columns=DROPLET_COLUMNS,
    track_columns=TRACK_COLUMNS,
    summary_tables=(
        SummaryTable("secretion", "Blank, threshold and numbers of positive droplets, by channel, position and frame."),
        ARTEFACTS,
    ),
    warning_codes=(
        "onsets_without_times",
        "secretion_without_stain",
        "unstained_secretors",
        "secretors_after_uncertain_link",
        "relocation_missing",
        "too_few_empty_droplets",
        "bright_empty_droplets",
        "threshold_near_blank",
        "secretors_without_rise",
    ),
)
