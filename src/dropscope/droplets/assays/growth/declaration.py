"""The inputs and outputs of the growth assay."""

from dropscope.droplets.schema import Column, Declaration, Placement, SummaryTable

DECLARATION = Declaration(
    group="Growth",
    droplet_inputs=("time_s", "<channel>_mean", "<channel>_saturated"),
    droplet_columns=(
        Column(
            "<channel>_texture",
            "<channel> texture",
            "",
            "In transmitted light, the mean squared relative Laplacian inside the droplet, times a million.",
        ),
        Column("<channel>_texture_p50", "<channel> median texture", "", "The median, which ignores single specks."),
        Column(
            "<channel>_biomass",
            "<channel> biomass",
            "",
            "Mean intensity or texture, less that of the droplets that do not grow, and corrected for bleaching.",
            Placement.RESULT,
        ),
    ),
    track_columns=(
        Column(
            "<channel>_grows",
            "<channel> grows",
            "",
            "True if the signal rises. False if it does not, from the first frame to the last. Otherwise empty.",
            Placement.RESULT,
        ),
        Column(
            "<channel>_growth_rate_per_h",
            "<channel> growth rate",
            "1/h",
            "The specific growth rate of the logistic fit. The doubling time is ln 2 over it.",
            Placement.RESULT,
        ),
        Column("<channel>_growth_rate_error_per_h", "<channel> growth rate error", "1/h", "Its standard error."),
        Column(
            "<channel>_lag_s",
            "<channel> lag",
            "s",
            "The time at which exponential growth begins. Empty for a track that starts after the first frame.",
            Placement.RESULT,
        ),
        Column("<channel>_lag_error_s", "<channel> lag error", "s", "Large where the inoculum is too faint to see."),
        Column(
            "<channel>_plateau",
            "<channel> plateau",
            "",
            "The fitted final biomass. Empty unless the culture reaches 80% of it.",
            Placement.RESULT,
        ),
    ),
    summary_tables=(SummaryTable("growth", "Growing fraction and median kinetics, by channel and position."),),
    warning_codes=("growth_few_complete_tracks", "growth_without_rates", "growth_bleaching_unknown"),
)
