"""A napari reader plugin, which opens a run as image, outline and track layers. napari.yaml declares it."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

if TYPE_CHECKING:
    import pandas as pd

    from dropscope.core.types import PixelArray
    from dropscope.droplets.store.run_directory import Run
    from dropscope.io.movie.movie import Movie

type LayerData = tuple[Any, dict[str, Any], str]
"""napari's (data, keyword arguments, layer type)."""

OUTLINE_COLOUR = "#56B4E9"
OUTLINE_WIDTH_DIAMETERS = 0.04


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """Return `read_layers` if the path is a run directory, and otherwise None.

    Parameters
    ----------
    path
        What napari was asked to open. It calls this for every directory, so the heavy imports are deferred.
    """
    return read_layers if isinstance(path, str) and (Path(path) / "run.json").is_file() else None


def read_layers(path: str) -> list[LayerData]:
    """Build one image layer per channel, layers of circles and polygons, and tracks. Pixels are read on demand.

    The axes are (frame, y, x), or (frame, position, y, x) for several positions. Lengths are in pixels.

    Parameters
    ----------
    path
        The run directory. Pending corrections are applied first.
    """
    from dropscope.droplets.opening import open_run

    run = open_run(path)
    movie = run.open_movie()  # The image layers keep it open.
    layers = [_build_image_layer(run, movie, channel) for channel in movie.channels]
    if not run.droplets.empty:
        axes = ["frame", "position", "y", "x"] if movie.positions > 1 else ["frame", "y", "x"]
        layers += _build_droplet_layers(run.droplets, axes)
    return layers


def _build_image_layer(run: Run, movie: Movie, channel: str) -> LayerData:
    import dask.array as da  # napari depends on Dask.
    import numpy as np

    from dropscope.report.display import Region, estimate_layer, read_padded_region, select_default_position
    from dropscope.report.images import WHITE

    layer = estimate_layer(
        movie, channel, run.manifest.roles, run.droplets, select_default_position(run.table("frames"))
    )
    whole_image = Region(slice(0, movie.height), slice(0, movie.width))

    def read_block(block_id: tuple[int, ...]) -> PixelArray:
        frame, position = block_id[:2]
        if frame >= movie.frames_at(position):
            return np.zeros((1, 1, movie.height, movie.width), movie.dtype)
        return read_padded_region(movie, position, frame, layer.channel, whole_image)[None, None]

    chunks = ((1,) * movie.frames, (1,) * movie.positions, (movie.height,), (movie.width,))
    pixels = da.map_blocks(read_block, name=f"dropscope-{uuid4()}", chunks=chunks, meta=np.empty((0,) * 4, movie.dtype))
    arguments = {
        "name": channel,
        "contrast_limits": (layer.low, max(layer.high, layer.low + 1e-6)),
        "colormap": "gray" if layer.tint == WHITE else f"#{layer.tint}",
        "blending": "translucent" if layer.tint == WHITE else "additive",
        "visible": channel in run.manifest.roles,
        "rgb": False,
    }
    return pixels if movie.positions > 1 else pixels[:, 0], arguments, "image"


def _build_droplet_layers(droplets: pd.DataFrame, axes: list[str]) -> list[LayerData]:
    from dropscope.imaging.outlines import has_outline
    from dropscope.io.export.shapes import select_numeric_columns

    is_outlined = has_outline(droplets)
    layers = [] if is_outlined.all() else [_build_circle_layer(droplets[~is_outlined], axes)]
    if is_outlined.any():
        layers.append(_build_polygon_layer(droplets[is_outlined], axes))
    by_track = droplets.sort_values(["track", "frame"], ignore_index=True)
    tracks = {"name": "tracks", "features": select_numeric_columns(by_track)}
    return [*layers, (by_track[["track", *axes]].to_numpy(float), tracks, "tracks")]


def _build_circle_layer(droplets: pd.DataFrame, axes: list[str]) -> LayerData:
    from dropscope.io.export.shapes import select_numeric_columns

    arguments = {
        "name": "outlines",
        "size": 2 * droplets.radius.to_numpy(),
        "face_color": "transparent",
        "border_color": OUTLINE_COLOUR,
        "border_width": OUTLINE_WIDTH_DIAMETERS,
        "canvas_size_limits": (2, 10_000),
        "features": select_numeric_columns(droplets).reset_index(drop=True),
    }
    return droplets[axes].to_numpy(float), arguments, "points"


def _build_polygon_layer(droplets: pd.DataFrame, axes: list[str]) -> LayerData:
    from dropscope.imaging.outlines import RAY_COUNT, compute_polygons
    from dropscope.io.export.shapes import select_numeric_columns

    vertices = droplets[axes].to_numpy(float)[:, None].repeat(RAY_COUNT, axis=1)
    vertices[..., -2:] = compute_polygons(droplets)[..., ::-1]
    arguments = {
        "name": "polygons",
        "shape_type": "polygon",
        "face_color": "transparent",
        "edge_color": OUTLINE_COLOUR,
        "edge_width": 2 * OUTLINE_WIDTH_DIAMETERS * float(droplets.radius.median()),
        "features": select_numeric_columns(droplets).reset_index(drop=True),
    }
    return list(vertices), arguments, "shapes"
