"""Square tiles of a movie at every zoom level.

Level 0 has the movie's resolution, and each further level halves it. Coarse levels need the whole plane, so they are
computed once and cached as an image pyramid. Tiles of finer levels are read from the movie on demand.
"""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial

import cv2
import numpy as np

from dropscope.core.errors import DropscopeError
from dropscope.core.parallel import map_in_threads
from dropscope.core.types import PixelArray
from dropscope.imaging.crops import to_kernel_array
from dropscope.io.movie.movie import Movie
from dropscope.report.images import Layer, composite_layers

TILE_SIZE_PX = 512
# These two limit the cache to about 0.5 GB of 16-bit pixels.
MAX_CACHED_LEVEL_AREA_PX = 7e6
MAX_CACHED_PYRAMIDS = 32


class TileRenderer:
    """Renders the tiles of a movie. It is thread-safe.

    Parameters
    ----------
    movie
        Source of the pixels.

    Attributes
    ----------
    movie
        It may be replaced by the same movie with more frames.
    max_level
        The first level at which one tile covers the whole image.
    """

    def __init__(self, movie: Movie) -> None:
        self.movie = movie
        self.max_level = ((max(movie.height, movie.width) - 1) // TILE_SIZE_PX).bit_length()
        area_ratio = movie.height * movie.width / MAX_CACHED_LEVEL_AREA_PX
        self._first_cached_level = max(0, math.ceil(math.log2(area_ratio) / 2))  # Each level quarters the area.
        self._get_pyramid = lru_cache(MAX_CACHED_PYRAMIDS)(self._build_pyramid)
        self._read_lock = threading.Lock()

    def render_tile(self, position: int, frame: int, level: int, x: int, y: int, layers: Sequence[Layer]) -> PixelArray:
        """Render one tile, padded with black beyond the image.

        Parameters
        ----------
        position, frame
            Indices of the image.
        level
            Zoom level, from 0 to `max_level`.
        x, y
            Column and row of the tile at that level.
        layers
            Channels to composite.

        Returns
        -------
        PixelArray
            8-bit BGR, shape (TILE_SIZE_PX, TILE_SIZE_PX, 3).
        """
        if level > self.max_level:
            raise DropscopeError(f"Zoom level {level} exceeds the maximum, {self.max_level}.")
        channels = [layer.channel for layer in layers]
        if level >= self._first_cached_level:
            region = _get_tile_region(x, y, TILE_SIZE_PX)
            pyramids = self._load_pyramids(position, frame, channels)
            planes = [pyramid[level - self._first_cached_level][region] for pyramid in pyramids]
        else:
            region = _get_tile_region(x, y, TILE_SIZE_PX * 2**level)
            read_channel = partial(self.movie.read, frame, position=position, region=region)
            planes = [_downsample_image(read_channel(channel), level) for channel in channels]
        if planes[0].size == 0:
            raise DropscopeError(f"Tile ({x}, {y}) of level {level} lies outside the image.")
        image = composite_layers(planes, layers)
        height, width, _ = image.shape
        return np.pad(image, [(0, TILE_SIZE_PX - height), (0, TILE_SIZE_PX - width), (0, 0)])

    def prefetch_planes(self, position: int, frame: int, channels: Sequence[int]) -> None:
        """Start loading planes into the cache in a background thread.

        Parameters
        ----------
        position, frame, channels
            Indices of the planes.
        """

        def load_planes() -> None:
            with suppress(DropscopeError):  # A tile request raises it again.
                self._load_pyramids(position, frame, channels)

        threading.Thread(target=load_planes).start()

    def _load_pyramids(self, position: int, frame: int, channels: Sequence[int]) -> list[list[PixelArray]]:
        with self._read_lock:  # The tiles of one view are requested concurrently, and must share one read.
            return list(map_in_threads(partial(self._get_pyramid, position, frame), channels, max_workers=2))

    def _build_pyramid(self, position: int, frame: int, channel: int) -> list[PixelArray]:
        plane = self.movie.read_or_blank(frame, channel, position=position)
        pyramid = [_downsample_image(plane, self._first_cached_level)]
        for _ in range(self._first_cached_level, self.max_level):
            pyramid.append(_downsample_image(pyramid[-1], level_count=1))
        return pyramid


def _get_tile_region(x: int, y: int, side_px: int) -> tuple[slice, slice]:
    return slice(y * side_px, (y + 1) * side_px), slice(x * side_px, (x + 1) * side_px)


def _downsample_image(image: PixelArray, level_count: int) -> PixelArray:
    """Average 2 x 2 blocks `level_count` times, replicating the last row or column of an odd size."""
    if image.size == 0:
        return image
    for _ in range(level_count):
        height, width = image.shape
        if height % 2 or width % 2:
            image = np.pad(image, [(0, height % 2), (0, width % 2)], mode="edge")
        image = cv2.resize(to_kernel_array(image), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return image
