"""Declarations of the per-droplet columns that exist before any assay runs."""

from dropscope.droplets.schema import Column, Declaration, Placement
from dropscope.droplets.stains import DEATH_SPOT_COUNT, LOCATED_CELL_COUNT

CLASS_PLACEHOLDER = "<class>"

POSITION_NAMES = (
    Column("well", "Well", "", "The position's well, if the movie is of a plate.", Placement.KEY),
    Column("position_name", "Position name", "", "From the file's metadata or name.", Placement.KEY),
)

DETECTION = Declaration(
    group="Detection",
    track_columns=POSITION_NAMES,
    droplet_columns=(
        Column("image", "Image", "", "The source file, if the movie is a sequence of images.", Placement.KEY),
        Column("position", "Position", "", "Index of the stage position, from 0.", Placement.KEY),
        *POSITION_NAMES,
        Column("frame", "Frame", "", "Index of the time point, from 0.", Placement.KEY),
        Column("time_s", "Time", "s", "The frame's timestamp, or its index times the given interval.", Placement.KEY),
        Column("x", "x", "px", "Image column of the droplet's centre.", Placement.KEY),
        Column("y", "y", "px", "Image row of the droplet's centre.", Placement.KEY),
        Column("radius", "Radius", "px", "Radius of the circle that has the droplet's area.", Placement.KEY),
        Column("score", "Detection score", "", "Clarity of the outline, up to 1. Not a probability."),
        Column(
            "at_border", "At border", "", "The image's border or a stitching margin cuts the droplet.", Placement.FLAG
        ),
        Column("added", "Added", "", "The droplet was added in the review app. Present only if one was."),
        Column("giant", "Giant", "", "Over 1.8 times the typical radius: a merged drop or a bubble.", Placement.FLAG),
        Column("satellite", "Satellite", "", "Under 2/3 of a monodisperse emulsion's typical radius.", Placement.FLAG),
        Column("bubble", "Air bubble", "", "Its rim is a far darker band than the droplets'.", Placement.FLAG),
        Column("area", "Area", "px²", "Area inside the outline."),
        Column("aspect_ratio", "Aspect ratio", "", "Major over minor axis of the outline's ellipse. 1 for a circle."),
        Column("outline", "Outline", "", "The encoded polygon, for compute_polygons. Empty for a circle."),
        Column("diameter_um", "Diameter", "µm", "Twice the radius. Empty if the pixel size is unknown."),
        Column("excluded", "Excluded", "", "In an excluded region, so in no blank or summary.", Placement.FLAG),
    ),
)

LINKING = Declaration(
    group="Linking",
    droplet_columns=(
        Column("track", "Track", "", "Identifier of the track, which has at most one row per frame.", Placement.KEY),
        Column(
            "link_probability",
            "Link probability",
            "",
            "Probability that this is the same droplet as the track's previous row. Empty in the first row.",
            Placement.KEY,
        ),
        Column("fused", "Fused", "", "The first row of a droplet that formed by fusion of two others."),
        Column("review", "Link review", "", "The verdict on the link to this row, from the review app."),
    ),
)

COUNTING = Declaration(
    group="Cells",
    droplet_columns=(
        Column(
            "cells",
            "Cells",
            "",
            "Number of cells. In a label-free count, 2 means two or more. Empty if the stain is dark in this frame, "
            "or if the label-free count is uncertain.",
            Placement.CELL_COUNT,
        ),
        Column("cells_corrected", "Count corrected", "", "The count was set in the review app."),
        Column(
            "cells_doubtful",
            "Count doubtful",
            "",
            "A peak in the stain is near the detection threshold, is elongated enough to be two cells, or is under "
            "15% as bright as the frame's typical cell.",
        ),
        *(
            Column(f"cell{rank}_{axis}", f"Cell {rank} {axis}", "px", f"{axis} of stained cell {rank}, by brightness.")
            for rank in range(1, LOCATED_CELL_COUNT + 1)
            for axis in ("x", "y")
        ),
        *(
            Column(f"death_spot{rank}_{name}", f"Death spot {rank} {name}", unit, description)
            for rank in range(1, DEATH_SPOT_COUNT + 1)
            for name, unit, description in [
                ("brightness", "counts", "Peak of a spot in the death stain, above the droplet's median."),
                ("stains", "", "The stains of that spot's cell: 1 for the first, plus 2 for the second, and so on."),
            ]
        ),
        Column("p_<class>", "Probability of <class>", "", "The label-free model's probability in this frame."),
        Column("confidence", "Count confidence", "", "Probability of the label-free count."),
        Column("novelty", "Novelty", "", "Distance of the droplet from the label-free model's training data."),
        Column("label", "Class", "", "The predicted class, if the model's classes are not counts."),
    ),
)

RAW_INTENSITIES = Declaration(
    group="Raw intensities",
    droplet_columns=(
        Column("<channel>_mean_raw", "<channel> raw mean", "counts", "Mean of the pixels over 1 px inside the rim."),
        Column("<channel>_median_raw", "<channel> raw median", "counts", "Median of the droplet's pixels."),
        Column("<channel>_max_raw", "<channel> raw maximum", "counts", "Maximum of the droplet's pixels."),
        Column("<channel>_sd_raw", "<channel> raw SD", "counts", "Standard deviation of the droplet's pixels."),
        Column("<channel>_mean_in_cells_raw", "<channel> raw mean in cells", "counts", "Mean over the stained cells."),
        Column(
            "<channel>_offset",
            "<channel> offset",
            "counts",
            "Intensity of the nearby oil: camera offset plus stray light. 0 in the detection channel, unless that is "
            "a barcode.",
        ),
        Column(
            "<channel>_shift_px",
            "<channel> shift",
            "px",
            "Distance of the droplet in this channel from its place in bright-field. Empty if no dye fills it.",
        ),
        Column("<channel>_flat_field", "<channel> measured flat field", "", "From the flat-field image, if given."),
        Column(
            "missing_fraction",
            "Missing pixels",
            "",
            "Fraction of the droplet's pixels that are NaN or in a stitching margin, in its worst channel.",
        ),
        Column(
            "<channel>_saturated",
            "<channel> saturated",
            "",
            "A pixel is at the camera's maximum, as stated by the file or inferred from a value such as 4095.",
        ),
    ),
)

BEADLINE = Declaration(
    group="Beadline",
    droplet_columns=(
        Column("line_angle_deg", "Line angle", "°", "From the x towards the y axis: 90 is vertical. Empty if no line."),
        Column("line_share", "Line area fraction", "", "Fraction of the inner disc that the line's core covers."),
        Column(
            "<channel>_relocation_error",
            "<channel> relocation error",
            "",
            "Standard error of the relocation, from pixel noise and the halo of fluorescent cells.",
        ),
        Column("<channel>_line_background", "<channel> background", "counts", "Solution at the line, less the offset."),
        Column("<channel>_line_excess", "<channel> line excess", "counts", "The line less its background."),
        Column("<channel>_spots", "<channel> spots", "", "Number of masked fluorescent spots: dust, dead cells."),
        Column("<channel>_edge_blur_px", "<channel> edge blur", "px", "SD of the blur of the droplet's edge."),
        Column(
            "<channel>_column_ratio",
            "<channel> column ratio",
            "",
            "The relocation of DropMap's MATLAB script: the highest mean of a pixel column over the droplet's mean. "
            "It is raw, includes cells and needs a vertical line.",
        ),
    ),
)

BASE_DECLARATIONS = (DETECTION, LINKING, COUNTING, RAW_INTENSITIES, BEADLINE)
