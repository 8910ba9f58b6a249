"""The inputs and outputs of the digital assay."""

from dropscope.droplets.schema import Column, Declaration, Placement, SummaryTable

DECLARATION = Declaration(
    group="Digital assays",
    droplet_inputs=("x", "y", "radius", "volume_pl", "<channel>_median", "<channel>_sd", "<channel>_offset"),
    droplet_columns=(
        Column(
            "<channel>_positive",
            "<channel> positive",
            "",
            "The median intensity is above the image's threshold. Empty if the image has one population that may be "
            "either the negatives or the positives.",
            Placement.RESULT,
        ),
        Column(
            "<channel>_intermediate",
            "<channel> intermediate",
            "",
            "Positive, but dimmer than the positive population.",
            Placement.RESULT,
        ),
    ),
    track_columns=(
        Column(
            "<channel>_positive",
            "<channel> positive",
            "",
            "The call in the first segment's last frame. Empty if that is negative and precedes the movie's last.",
            Placement.RESULT,
        ),
        Column("<channel>_intermediate", "<channel> intermediate", "", "In that same frame.", Placement.RESULT),
    ),
    summary_tables=(
        SummaryTable("digital", "Populations, threshold, counts and concentration, by channel, position and frame."),
    ),
    warning_codes=(
        "digital_negatives_not_visible",
        "digital_unresolved",
        "digital_single_population",
        "digital_all_positive",
        "digital_many_intermediates",
        "digital_without_volume",
    ),
)
