"""Reading of a TIFF page, decoding only the strips or tiles that intersect the requested region."""

import math
from collections.abc import Sequence
from itertools import product
from operator import add
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tifffile import TiffPage

from dropscope.core.types import PixelArray
from dropscope.io.movie.readers.raw import read_raw
from dropscope.io.movie.source import Region


class Page(NamedTuple):
    """Byte ranges of a page's strips or tiles, and the keyframe that gives its encoding. It keeps no file open."""

    path: Path
    offsets: Sequence[int]
    lengths: Sequence[int]
    keyframe: TiffPage

    def is_complete(self) -> bool:
        """Test whether all strips or tiles lie within the file."""
        ends = map(add, self.offsets, self.lengths, strict=False)
        has_offsets = min(self.offsets, default=0) > 0 and min(self.lengths, default=0) > 0
        fits_in_file = (
            not self.keyframe.is_final or self.offsets[0] + self.keyframe.nbytes <= self.keyframe.parent.filehandle.size
        )
        return has_offsets and fits_in_file and max(ends) <= self.keyframe.parent.filehandle.size

    def read(self, region: Region, sample: int | None) -> PixelArray:
        """Read a region as an array of shape (rows, columns, samples).

        Parameters
        ----------
        region
            Row and column slices, in pixels.
        sample
            Index of the sample to read from each pixel. None reads all samples.
        """
        layer_count = self.keyframe.shaped[0]
        if layer_count > 1:
            selected_layers = range(layer_count) if sample is None else [sample]
            return np.dstack([self._read_layer(layer, region, slice(None)) for layer in selected_layers])
        return self._read_layer(0, region, slice(None) if sample is None else slice(sample, sample + 1))

    def _read_layer(self, layer: int, region: Region, samples: slice) -> PixelArray:
        keyframe = self.keyframe
        if not keyframe.is_final or self.offsets[-1] - self.offsets[0] != sum(self.lengths[:-1]):
            return self._decode(layer, region, samples)
        offset = self.offsets[0] + layer * keyframe.nbytes // keyframe.shaped[0]
        dtype = np.dtype(keyframe.dtype).newbyteorder(keyframe.parent.byteorder)
        return read_raw(self.path, offset, keyframe.shaped[2:], dtype, region, samples)

    def _decode(self, layer: int, region: Region, samples: slice) -> PixelArray:
        keyframe = self.keyframe
        height, width, sample_count = keyframe.shaped[2:]
        rows = range(height)[region[0]]
        columns = range(width)[region[1]]
        tile_height, tile_width = (
            (keyframe.tilelength, keyframe.tilewidth) if keyframe.is_tiled else (keyframe.rowsperstrip, width)
        )
        tile_row_count = math.ceil(height / tile_height)
        tile_column_count = math.ceil(width / tile_width)
        image = np.empty((len(rows), len(columns), len(range(sample_count)[samples])), keyframe.dtype)
        with self.path.open("rb") as file:
            for row, column in product(_get_tile_range(rows, tile_height), _get_tile_range(columns, tile_width)):
                tile_index = (layer * tile_row_count + row) * tile_column_count + column
                file.seek(self.offsets[tile_index])
                tile = keyframe.decode(file.read(self.lengths[tile_index]), tile_index, jpegtables=keyframe.jpegtables)[
                    0
                ]
                target_rows, tile_rows = _get_overlap(rows, row * tile_height, tile_height)
                target_columns, tile_columns = _get_overlap(columns, column * tile_width, tile_width)
                image[target_rows, target_columns] = np.asarray(tile)[0, tile_rows, tile_columns, samples]
        return image


def _get_tile_range(span: range, step: int) -> range:
    return range(span[0] // step, span[-1] // step + 1) if span else span


def _get_overlap(span: range, start: int, size: int) -> tuple[slice, slice]:
    """Intersect a region and a tile along one axis; return the slices in region and in tile coordinates."""
    low = max(span.start, start)
    high = min(span.stop, start + size)
    return slice(low - span.start, high - span.start), slice(low - start, high - start)
