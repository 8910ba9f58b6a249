"""The report's figures that show the movie: a detection overlay, and filmstrips of tracks."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import pandas as pd

from dropscope.core.text import format_list, format_percent
from dropscope.core.types import FloatArray, IntArray, PixelArray
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.filmstrips import THUMBNAIL_SIZE_PX, Filmstrip, build_image_layout, plot_filmstrip
from dropscope.imaging.outlines import compute_max_radius, draw_outlines
from dropscope.io.movie.movie import Movie
from dropscope.report.chart import Chart, PlotlySpec, build_layout, escape_label
from dropscope.report.display import Region, estimate_layer, read_padded_region, select_central_region
from dropscope.report.images import (
    THUMBNAIL_HALF_WIDTH_RADII,
    Layer,
    composite_layers,
    parse_bgr,
    render_thumbnails,
)
from dropscope.report.style import GREY, VERMILION
from dropscope.tracks.graph import NO_ROW

OVERLAY_SHAPE_RADII = (22, 54)
MAX_OVERLAY_SHAPE_PX = (900, 1800)
OUTLINE_COLOURS = {"no cell": "#3d8fe0", "one cell": "#ffd21f", "two or more": "#f2570a", "not counted": "#e58bd8"}
"""In the order of the cell count, clipped at 2, and then for a missing count."""

FILMSTRIP_TRACK_COUNT = 4
FILMSTRIP_FRAME_COUNT = 8
PLACEHOLDER_GREY_LEVEL = 243
MIN_CONFIDENT_PROBABILITY = 0.9
AMBIGUOUS_PROBABILITY_HALF_WIDTH = 0.35
"""Tracks whose weakest link is this close to 0.5 are preferred as examples of uncertain tracks."""


class Gallery:
    """The figures of the report's default position that need the movie.

    Parameters
    ----------
    context
        The run to report.
    movie
        The run's open movie.
    """

    def __init__(self, context: ReportContext, movie: Movie) -> None:
        self._context = context
        self._movie = movie
        stains = context.manifest.stains
        channels = [context.manifest.roles.brightfield, *stains.types, stains.death]
        self._layers = [self._estimate_layer(channel) for channel in channels if channel]
        self._region = select_central_region(movie, context.droplets, context.position, OVERLAY_SHAPE_RADII)
        self._droplet_counts = context.frames[context.frames.position == context.position].set_index("frame").droplets
        self._is_at_position = (context.droplets.position == context.position).to_numpy()

    def plot_detections(self) -> Chart:
        """Plot the detected outlines over the first frame that has at least the median droplet count."""
        context = self._context
        roles = context.manifest.roles
        rows, columns = self._region
        frame = int((self._droplet_counts >= self._droplet_counts.median()).idxmax())
        planes = [
            read_padded_region(self._movie, context.position, frame, layer.channel, self._region)
            for layer in self._layers
        ]
        zoom = min(np.divide(MAX_OVERLAY_SHAPE_PX, planes[0].shape))
        interpolation = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
        image = cv2.resize(composite_layers(planes, self._layers), None, fx=zoom, fy=zoom, interpolation=interpolation)
        is_in_frame = self._is_at_position & (context.droplets.frame == frame)
        _draw_outlines(image, context.droplets[is_in_frame], self._region, zoom)

        # Coordinates refer to pixel centres, so the image's edges lie half a pixel before them.
        x_range = [(edge - 0.5) * context.length_per_pixel for edge in (columns.start, columns.stop)]
        y_range = [(edge - 0.5) * context.length_per_pixel for edge in (rows.start, rows.stop)]
        layout = build_layout(
            f"x ({context.length_unit})",
            f"y ({context.length_unit})",
            **build_image_layout(image, x_range, y_range),
            height=530,
            showlegend=True,
        )
        legend = [_build_legend_entry(name, colour) for name, colour in OUTLINE_COLOURS.items()]
        stain_clause = f", with {roles.stain} in light blue" if roles.stain else ""
        if other_stains := [layer.channel for layer in self._layers[1 + bool(roles.stain) :]]:
            names = format_list([self._movie.channels[channel] for channel in other_stains])
            stain_clause += f", and {names} in other colours"
        caption = (
            f"Frame {frame} in {roles.brightfield}{stain_clause}. Every droplet should have one outline, on its "
            f"rim.{context.position_caption}"
        )
        return Chart("Detected droplets", caption, legend, layout, wide=True, channels=self._get_channels(self._layers))

    def plot_track_filmstrips(self) -> Iterator[Chart]:
        """Plot examples of confident and of uncertain tracks.

        Tracks are traced along the best candidates, so links below the acceptance threshold are shown too.
        """
        context = self._context
        frames = self._droplet_counts.index[:FILMSTRIP_FRAME_COUNT].to_numpy()
        track_rows = self._trace_tracks(frames, context.graph.best_previous_row)
        probability = np.where(track_rows == NO_ROW, np.nan, context.graph.probability[track_rows])
        min_probability = np.fmin.reduce(probability, axis=1)
        has_cell = context.droplets.cells.to_numpy(float, na_value=0)[track_rows[:, -1]] > 0
        length = (track_rows != NO_ROW).sum(axis=1)

        # np.lexsort sorts by its last key first.
        confident = np.flatnonzero(min_probability >= MIN_CONFIDENT_PROBABILITY)
        confident = confident[np.lexsort((~has_cell[confident], -length[confident]))[:FILMSTRIP_TRACK_COUNT]]
        uncertain = np.flatnonzero(min_probability < MIN_CONFIDENT_PROBABILITY)
        is_unambiguous = np.abs(min_probability[uncertain] - 0.5) > AMBIGUOUS_PROBABILITY_HALF_WIDTH
        uncertain = uncertain[np.lexsort((-length[uncertain], is_unambiguous))[:FILMSTRIP_TRACK_COUNT]]

        # One call renders both groups, so each frame is read once.
        both = self._render_filmstrip(track_rows[[*confident, *uncertain]], frames, self._layers)
        confident_strip, uncertain_strip = (
            both._replace(thumbnails=thumbnails) for thumbnails in np.split(both.thumbnails, [len(confident)])
        )
        if len(confident):
            caption = (
                "Each row is one track. Under each image is the probability that it shows the same droplet as the "
                f"previous one.{context.position_caption}"
            )
            labels = _format_link_labels(probability[confident])
            yield plot_filmstrip(context, "Confident tracks", caption, confident_strip, labels)
        if len(uncertain):
            caption = (
                f"Best candidates with a link below {MIN_CONFIDENT_PROBABILITY:.0%}, in orange. "
                "Review such links in 'dropscope view'."
            )
            labels = _format_link_labels(probability[uncertain])
            yield plot_filmstrip(context, "Uncertain tracks", caption, uncertain_strip, labels)

    def plot_secretor_filmstrips(self, channel: str) -> Iterator[Chart]:
        """Plot examples of secretors, and one empty droplet, across the whole movie.

        Parameters
        ----------
        channel
            Name of a beadline channel.
        """
        context = self._context
        frames = np.intersect1d(context.sample_frames(FILMSTRIP_FRAME_COUNT), self._droplet_counts.index)
        track_rows = self._trace_tracks(frames, context.graph.previous_row)
        track_rows = track_rows[(track_rows != NO_ROW).all(axis=1)]
        relocation = context.droplets[f"{channel}_relocation"].to_numpy()[track_rows]
        track_ids = context.droplets.track.to_numpy()[track_rows[:, -1]]
        tracks = context.run.tracks.set_index("track").reindex(track_ids)
        is_secretor = tracks[f"{channel}_secretor"].to_numpy(bool, na_value=False)
        secretors = np.flatnonzero(is_secretor)[: FILMSTRIP_TRACK_COUNT - 1]
        if len(secretors) == 0:
            return
        controls = np.flatnonzero(tracks.cells.to_numpy(float, na_value=np.nan) == 0)[:1]
        selected = [*secretors[np.argsort(-relocation[secretors, -1])], *controls]
        labels = [["" if np.isnan(value) else f"{value:.2f}" for value in row] for row in relocation[selected]]
        subject = "Secretors, and last an empty droplet" if len(controls) else "Secretors"
        caption = f"{subject}, with their relocation.{context.position_caption}"
        filmstrip = self._render_filmstrip(track_rows[selected], frames, [self._estimate_layer(channel)])
        yield plot_filmstrip(context, f"{channel} on the beadline", caption, filmstrip, labels)

    def plot_channel_filmstrip(self, rows: IntArray, title: str) -> Chart:
        """Plot one track with a row for each channel, and its link probabilities below the last.

        Parameters
        ----------
        rows
            The track's rows of the droplets table, in frame order.
        title
            Plain text.
        """
        context = self._context
        frames = context.droplets.frame.to_numpy()[rows]
        channels = self._movie.channels
        strips = [self._render_filmstrip(rows[None], frames, [self._estimate_layer(name)]) for name in channels]
        filmstrip = strips[0]._replace(thumbnails=np.vstack([strip.thumbnails for strip in strips]), channels=channels)
        labels = [[""] * len(rows)] * (len(channels) - 1)
        labels += _format_link_labels(context.droplets.link_probability.to_numpy()[rows[None]])
        return plot_filmstrip(context, title, "", filmstrip, labels)

    def _estimate_layer(self, channel: str) -> Layer:
        context = self._context
        return estimate_layer(self._movie, channel, context.manifest.roles, context.droplets, context.position)

    def _trace_tracks(self, frames: IntArray, previous_row: IntArray) -> IntArray:
        """Trace each valid droplet in the last of `frames` backwards along `previous_row`.

        Returns row indices or `NO_ROW`, shape (tracks, frames). Tracks are sorted by their distance from the centre of
        the overlay, so that the first few fit in one small read.
        """
        droplets = self._context.droplets
        frame = droplets.frame.to_numpy()
        rows = np.flatnonzero(self._is_at_position & self._context.is_valid & (frame == frames[-1]))
        centre_y, centre_x = ((span.start + span.stop) / 2 for span in self._region)
        distance = np.hypot(droplets.x.to_numpy()[rows] - centre_x, droplets.y.to_numpy()[rows] - centre_y)
        rows = rows[np.argsort(distance)]
        track_rows = np.full((len(rows), frames[-1] + 1), NO_ROW)
        while len(active := np.flatnonzero(rows != NO_ROW)):
            track_rows[active, frame[rows[active]]] = rows[active]
            rows[active] = previous_row[rows[active]]
        return track_rows[:, frames]

    def _render_filmstrip(self, track_rows: IntArray, frames: IntArray, layers: Sequence[Layer]) -> Filmstrip:
        """Render the rows of shape (tracks, frames), with a placeholder for `NO_ROW`."""
        droplets = self._context.droplets
        # All thumbnails frame the largest droplet, so that one scale bar serves.
        radius = float(compute_max_radius(droplets.iloc[track_rows[track_rows != NO_ROW]]).max(initial=1))
        grid = np.full((*track_rows.shape, THUMBNAIL_SIZE_PX, THUMBNAIL_SIZE_PX, 3), PLACEHOLDER_GREY_LEVEL, np.uint8)
        for column, rows in enumerate(track_rows.T):
            is_present = rows != NO_ROW
            if is_present.any():
                shown = droplets.iloc[rows[is_present]]
                grid[is_present, column] = render_thumbnails(self._movie, shown, layers, THUMBNAIL_SIZE_PX, radius)
        return Filmstrip(grid, frames, 2 * THUMBNAIL_HALF_WIDTH_RADII * radius, self._get_channels(layers))

    def _get_channels(self, layers: Sequence[Layer]) -> list[str]:
        return [self._movie.channels[layer.channel] for layer in layers]


def _draw_outlines(image: PixelArray, droplets: pd.DataFrame, region: Region, zoom: float) -> None:
    """Draw outlines, coloured by cell count, in place on an image of `region` that is magnified by `zoom`."""
    for axis, span in [("x", region.columns), ("y", region.rows)]:
        max_radius = compute_max_radius(droplets)
        droplets = droplets[droplets[axis].between(span.start - max_radius, span.stop + max_radius)]
    origin = (region.columns.start, region.rows.start)
    centres = (droplets[["x", "y"]].to_numpy() - origin + 0.5) * zoom - 0.5
    magnified = droplets.assign(x=centres[:, 0], y=centres[:, 1], radius=droplets.radius * zoom)
    colours = [parse_bgr(colour) for colour in OUTLINE_COLOURS.values()]
    cell_counts = droplets.cells.to_numpy(float, na_value=np.nan).clip(max=2)
    colour_indices = np.nan_to_num(cell_counts, nan=len(colours) - 1).astype(int)
    for index, colour in enumerate(colours):
        draw_outlines(image, magnified[colour_indices == index], colour, thickness_px=2)


def _build_legend_entry(name: str, colour: str) -> PlotlySpec:
    marker = {"size": 12, "color": GREY, "line": {"color": colour, "width": 3}}
    return {"x": [None], "y": [None], "mode": "markers", "name": name, "marker": marker}


def _format_link_labels(probabilities: FloatArray) -> list[list[str]]:
    return [[_format_link_label(probability) for probability in row] for row in probabilities]


def _format_link_label(probability: float) -> str:
    if np.isnan(probability):
        return ""
    text = escape_label(format_percent(min(probability, 0.9999)))  # A link is never labelled as certain.
    if probability < MIN_CONFIDENT_PROBABILITY:
        return f'<b><span style="color:{VERMILION}">{text}</span></b>'
    return text
