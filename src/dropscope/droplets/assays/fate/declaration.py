"""The inputs and outputs of the fate assay. `<channel>` stands for each cell stain."""

from dropscope.droplets.schema import Column, Declaration, Placement, SummaryTable
from dropscope.droplets.stains import DEATH_SPOT_COUNT

DECLARATION = Declaration(
    group="Cell types and fates",
    droplet_inputs=(
        "time_s",
        "at_border",
        "cells",
        "cells_doubtful",
        "cells_corrected",
        "<channel>_mean",
        *(f"death_spot{rank + 1}_{name}" for rank in range(DEATH_SPOT_COUNT) for name in ("brightness", "stains")),
    ),
    track_inputs=("cells",),
    droplet_columns=(
        Column(
            "<channel>_cells",
            "<channel> cells",
            "",
            "With several stains, the number of cells that show this one. Empty if it is dark in this frame.",
            Placement.CELL_COUNT,
        ),
        Column("dead_count", "Dead cells", "", "Spots of the death stain that are bright enough, up to 4."),
    ),
    track_columns=(
        Column(
            "<channel>_cells",
            "<channel> cells",
            "",
            "Cells with this stain at the start: the consensus of the first segment before any division or loss of "
            "dye. Empty where `cells` is.",
            Placement.CELL_COUNT,
        ),
        Column(
            "live_single_cell",
            "Live single cell",
            "",
            "Exactly one cell, which neither divides nor takes up the death stain in the first segment.",
            Placement.CELL_COUNT,
        ),
        Column(
            "<channel>_death_time_s",
            "<channel> death time",
            "s",
            "Time of the first frame in which a cell with this stain is dead. Empty if none dies in the first segment.",
            Placement.RESULT,
        ),
        Column(
            "<channel>_division_time_s",
            "<channel> division time",
            "s",
            "Time of the first frame after a cell with this stain divides. Empty if none does in the first segment.",
            Placement.RESULT,
        ),
        Column("<channel>_death_frame", "<channel> death frame", "", "Frame of the death time."),
        Column("<channel>_deaths", "<channel> deaths", "", "Cells with this stain that are dead by the segment's end."),
        Column("<channel>_initial_dead_count", "<channel> initially dead", "", "Those dead in the first frame."),
        Column("initial_cell_count", "Initial cells", "", "Cells of all stains at the start, each counted once."),
        Column(
            "in_denominator",
            "In denominator",
            "",
            "A live single cell that the summaries count: its first segment covers at least the second half of the "
            "movie and ends inside the image. No droplet has two such tracks.",
        ),
    ),
    summary_tables=(
        SummaryTable("fates", "By stain: the cells of the first frame, those dead in it, later deaths and divisions."),
        SummaryTable("viability", "The death stain's threshold, and the cells and dead cells of each frame."),
    ),
    warning_codes=("all_cells_dead",),
)
