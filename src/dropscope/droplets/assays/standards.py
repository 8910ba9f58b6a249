"""What every calibration shares: measuring movies of cell-free standards, and writing the curve with its plot."""

from __future__ import annotations  # `Figure` is imported for typing only.

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike, atomic_output, check_output_available
from dropscope.core.parallel import map_in_threads
from dropscope.core.progress import track_progress
from dropscope.core.settings import Settings
from dropscope.core.text import format_list
from dropscope.core.types import PixelArray
from dropscope.detect.droplets.circles import find_circles
from dropscope.droplets.readout.frame import measure_frame
from dropscope.droplets.readout.missing_pixels import flag_margin_droplets
from dropscope.droplets.readout.settings import ReadoutSettings
from dropscope.io.movie.channels import find_channels
from dropscope.io.movie.movie import Movie, MovieSource, open_movie
from dropscope.io.tables.files import TableSource
from dropscope.tracks.validity import is_valid_droplet

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_SATURATED_FRACTION = 0.2
PLOT_DPI = 150


class MeasuredStandard(NamedTuple):
    """The last frame of one position."""

    value: float
    """Its known concentration or dissociation constant."""
    probes: list[str]
    """The names of the probe channels in its movie."""
    droplets: pd.DataFrame
    """The result of `measure_frame`, for the valid droplets with an unsaturated relocation in every probe."""


def list_sources(sources: MovieSource | TableSource | Sequence[MovieSource | TableSource]) -> Sequence[MovieSource]:
    """Wrap a single source in a list.

    Parameters
    ----------
    sources
        A movie or a table, which may be given as a string, or a sequence of them.
    """
    return [sources] if isinstance(sources, str) or not isinstance(sources, Sequence) else sources


def measure_standards(
    sources: Sequence[MovieSource],
    probes: Sequence[str | int],
    values: Sequence[float] | None,
    request: str,
    brightfield: str | int | None,
) -> list[MeasuredStandard]:
    """Measure the beadlines of every position of some movies.

    Parameters
    ----------
    sources
        Movies of cell-free droplets.
    probes
        Names or indices of the channels that are calibrated.
    values
        One for each movie, or for each position.
    request
        The start of the error message for a wrong number of `values`.
    brightfield
        Name or index of the channel in which droplets are detected. By default it is inferred.
    """
    with ExitStack() as stack:
        movies = [stack.enter_context(open_movie(source)) for source in sources]
        position_count = sum(movie.positions for movie in movies)
        if not values or len(values) not in (len(movies), position_count):
            raise DropscopeError(
                f"{request}: one for each of the {len(movies)} movies, or for each of their {position_count} positions."
            )
        jobs: list[tuple[Movie, int, list[str], float]] = []
        for movie_index, movie in enumerate(movies):
            for position in range(movie.positions):
                value = values[len(jobs) if len(values) == position_count else movie_index]
                jobs.append((movie, position, list(map(movie.channel_name, probes)), value))
        standards = map_in_threads(lambda job: _measure_standard(*job, brightfield), jobs)
        return list(track_progress(standards, "Reading the standards", len(jobs)))


def check_curve_output(output: PathLike | None, overwrite: bool) -> None:
    """Raise `DropscopeError` unless a curve and its plot may be written.

    Parameters
    ----------
    output
        The curve's JSON file, if any.
    overwrite
        Whether existing files may be replaced.
    """
    if output is not None:
        if check_output_available(output, overwrite).suffix.lower() != ".json":
            raise DropscopeError(f"{output}: a curve is a JSON file, so end its name with .json.")
        check_output_available(Path(output).with_suffix(".png"), overwrite)


def write_curve(output: PathLike, curve: Settings, plot: Figure, overwrite: bool) -> None:
    """Write a curve as JSON, and its plot beside it as a PNG.

    Parameters
    ----------
    output
        The JSON file.
    curve, plot
        The results of a calibration.
    overwrite
        Whether to replace existing files.
    """
    plot_path = Path(output).with_suffix(".png")
    with atomic_output(plot_path, overwrite) as plot_file, atomic_output(output, overwrite) as curve_file:
        plot.savefig(plot_file, dpi=PLOT_DPI)
        curve_file.write_text(curve.model_dump_json(indent=2, exclude_none=True) + "\n", encoding="utf-8")


def _measure_standard(
    movie: Movie, position: int, probes: list[str], value: float, brightfield: str | int | None
) -> MeasuredStandard:
    roles = find_channels(movie, brightfield, stain="none", exclude=probes)
    last_frame = max(movie.list_frames(probes[0], position), default=0)

    def read_channel(name: str) -> PixelArray:
        return movie.read(last_frame, name, position=position)

    image = read_channel(roles.brightfield)
    circles = flag_margin_droplets(find_circles(image), image)
    circles = circles[is_valid_droplet(circles)]
    # The line is measured in every channel, which gives the spillover.
    channels = [
        name for name in movie.channels if name in probes or movie.has_image(last_frame, name, position=position)
    ]
    settings = ReadoutSettings(beadline=[name for name in channels if name in probes or name != roles.brightfield])
    table = measure_frame(read_channel, channels, roles, circles, settings, movie.saturation)

    source = f"{movie.path or 'A movie'}, position {position}"
    for probe in probes:
        is_saturated = table[f"{probe}_saturated"]
        if is_saturated.mean() > MAX_SATURATED_FRACTION:
            raise DropscopeError(
                f"{source}: {probe} saturates the camera. Omit this standard, or shorten the exposure."
            )
        table = table[~is_saturated & table[f"{probe}_relocation"].notna()]
    if table.empty:
        raise DropscopeError(
            f"{source}: no droplet shows both a beadline in {roles.brightfield} and probe in {format_list(probes)}."
        )
    return MeasuredStandard(value, probes, table)
