"""The inputs and outputs of the affinity assay."""

from dropscope.droplets.schema import Column, Declaration, Placement, SummaryTable

DECLARATION = Declaration(
    group="Affinity",
    droplet_inputs=(
        "cells_consensus",
        "<channel>_relocation_raw",
        "<channel>_relocation_error",
        "<channel>_saturated",
    ),
    track_inputs=("cells", "<channel>_secretor"),
    track_columns=(
        Column(
            "kd_nm",
            "Kd",
            "nM",
            "A secretor's dissociation constant, from the affinity curve. Empty where only a bound is known.",
            Placement.RESULT,
        ),
        Column("kd_nm_low", "Kd lower limit", "nM", "95% limit or bound. Empty if unbounded.", Placement.RESULT),
        Column("kd_nm_high", "Kd upper limit", "nM", "95% limit or bound. Empty if unbounded.", Placement.RESULT),
        Column(
            "kd_bound",
            "Kd bound",
            "",
            "Why a secretor has no Kd: below or above the range of the reference antibodies, or imprecise.",
            Placement.RESULT,
        ),
        Column(
            "antigen_slope",
            "Antigen slope",
            "",
            "A secretor's slope of antigen against antibody relocation, each above its blank. It rises with affinity.",
            Placement.RESULT,
        ),
        Column("antigen_slope_error", "Antigen slope error", "", "Its standard error."),
    ),
    summary_tables=(
        SummaryTable("affinity", "Numbers of secretors with a Kd or a bound, and the median, by position."),
    ),
    warning_codes=("affinity_without_curve", "affinity_mostly_bounds"),
)
