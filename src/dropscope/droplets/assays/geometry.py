"""The extent, size and volume of each track and track segment. It applies to every run."""

from typing import override

import numpy as np

from dropscope.core.types import FloatArray
from dropscope.droplets.assays.protocol import Assay, AssayInputs
from dropscope.droplets.assays.table import AssayTable
from dropscope.droplets.schema import Column, Declaration, Placement

CUBIC_UM_PER_PL = 1000

DECLARATION = Declaration(
    group="Tracks and volumes",
    droplet_inputs=(
        "track",
        "x",
        "y",
        "radius",
        "aspect_ratio",
        "at_border",
        "giant",
        "satellite",
        "bubble",
        "excluded",
        "link_probability",
    ),
    droplet_columns=(
        Column("stretch", "Track segment", "", "Identifier of the track segment. No result spans two segments."),
        Column(
            "volume_pl",
            "Volume",
            "pL",
            "From this frame's area and aspect ratio: as deep as it is wide, or as the chamber if that is lower, with "
            "a semicircular edge. A circle gives a sphere or a disc.",
        ),
    ),
    track_columns=(
        Column("position", "Position", "", "Index of the stage position, from 0.", Placement.KEY),
        Column("first_frame", "First frame", "", "Frame of the track's first row.", Placement.KEY),
        Column("last_frame", "Last frame", "", "Frame of the track's last row.", Placement.KEY),
        Column("x", "x", "px", "Image column of the centre in the first frame.", Placement.KEY),
        Column("y", "y", "px", "Image row of the centre in the first frame.", Placement.KEY),
        Column("track", "Track", "", "Identifier of the track.", Placement.KEY),
        Column("min_link_probability", "Lowest link probability", "", "Minimum over the track.", Placement.KEY),
        Column("frames", "Frames", "", "Number of the track's rows."),
        Column("radius", "Radius", "px", "Mean over the track."),
        Column("at_border", "At border", "", "The image's border cuts the droplet in some frame."),
        Column("giant", "Giant", "", "The droplet is giant in some frame."),
        Column("satellite", "Satellite", "", "The droplet is a satellite in most frames."),
        Column("bubble", "Air bubble", "", "It is an air bubble in most frames."),
        Column("excluded", "Excluded", "", "The droplet lies in an excluded region in some frame."),
        Column("sure_until_frame", "End of first segment", "", "Last frame that contributes to the track's results."),
        Column("volume_pl", "Volume", "pL", "Mean over the first segment."),
    ),
)


class GeometryAssay(Assay):
    """Describes the tracks and their final segments."""

    declaration = DECLARATION

    @override
    def prepare(self, table: AssayTable, inputs: AssayInputs) -> None:
        tracks = table.tracks
        columns = {
            "track": table.get_values("track")[tracks.first_rows].astype(int),
            "position": table.position[tracks.first_rows],
            "first_frame": table.frame[tracks.first_rows],
            "last_frame": table.frame[tracks.last_rows],
            "frames": tracks.last_rows - tracks.first_rows + 1,
            "x": table.get_values("x")[tracks.first_rows],
            "y": table.get_values("y")[tracks.first_rows],
            "radius": tracks.mean(table.get_values("radius")),
            "at_border": tracks.any(table.get_flag("at_border")),
            "giant": tracks.any(table.get_flag("giant")),
            **{flag: tracks.mean(table.get_flag(flag).astype(float)) > 0.5 for flag in ("satellite", "bubble")},
            "excluded": tracks.any(table.get_flag("excluded")),
            "min_link_probability": tracks.min(table.get_values("link_probability")),
        }
        for name, values in columns.items():
            table.set_track_column(name, values)

    @override
    def analyse(self, table: AssayTable, inputs: AssayInputs) -> None:
        segments = table.segments
        table.set_column("stretch", segments.ids)
        table.set_track_column("sure_until_frame", table.frame[segments.last_rows[table.first_segments]])
        if pixel_size_um := inputs.settings.pixel_size_um or inputs.movie_pixel_size_um:
            radius_um = table.get_values("radius") * pixel_size_um
            aspect_ratio = table.get_values("aspect_ratio", default=1)
            volume_pl = compute_volume_pl(radius_um, inputs.settings.chamber_height_um, aspect_ratio)
            table.set_column("volume_pl", volume_pl.astype(np.float32))
            table.set_track_column("volume_pl", segments.mean(volume_pl)[table.first_segments])


def compute_volume_pl(
    radius_um: FloatArray, chamber_height_um: float | None = None, aspect_ratio: FloatArray | float = 1.0
) -> FloatArray:
    """Compute the volume of droplets with a flat core and a semicircular edge, by Steiner's formula.

    The height is the chamber's or, if that is less, the one at which the core has no area. A circle is then a sphere,
    and a plug is a capsule.

    Parameters
    ----------
    radius_um
        Equal-area radii as seen from above, shape (n,).
    chamber_height_um
        None if no chamber flattens the droplets.
    aspect_ratio
        Major over minor axis, shape (n,). The perimeter is that of an ellipse, by Ramanujan's approximation.
    """
    root = np.sqrt((3 * aspect_ratio + 1) * (aspect_ratio + 3))
    relative_perimeter = np.maximum((3 * (aspect_ratio + 1) - root) / (2 * np.sqrt(aspect_ratio)), 1)
    deficit = radius_um**2 * (relative_perimeter**2 - 1)  # The isoperimetric deficit over 4 pi^2.
    height = np.minimum(2 * (relative_perimeter * radius_um - np.sqrt(deficit)), chamber_height_um or np.inf)
    core_radius = relative_perimeter * radius_um - height / 2  # The core's perimeter over 2 pi.
    cross_section = core_radius**2 - deficit + np.pi * core_radius * height / 4 + height**2 / 6
    return np.pi * height * cross_section / CUBIC_UM_PER_PL
