"""Candidate circles from a circular Hough transform of gradient directions.

A pixel votes for a circle if its gradient is radial. The vote depends on the gradient's direction and not on its
magnitude, so uneven illumination and faint rims need no threshold. Rising and falling edges have separate accumulators.
Each octave of radii is searched in an image that is downsampled until they match `RADII_PX`, tile by tile.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from dropscope.core.parallel import compile_kernel, compile_subroutine, map_in_threads
from dropscope.core.types import BoolArray, FloatArray, IntArray, PixelArray, RecordArray
from dropscope.detect.droplets.rays import CIRCLE_DTYPE, compute_ray_directions
from dropscope.imaging.pyramid import Pyramid

RADII_PX = np.linspace(4, 9, 7)
GIANT_RADII_PX = np.linspace(8, 17, 11)
"""From the fourth octave on, images are downsampled half as much, since a giant's thin rim would otherwise vanish."""
FIRST_OUTER_RADIUS_INDEX = 4
DIRECTION_COUNT = 32
MAX_VOTE = 7
"""Vote of a perfectly radial gradient. The sum over all directions fits one byte."""
OUTSIDE_VOTE = 2
"""Vote of a pixel beyond the image's border."""
MIN_VOTE_FRACTION = 0.34
MIN_OUTER_VOTE_FRACTION = 0.28
STRONG_VOTE_FRACTION = 0.48
"""Noise seldom reaches this fraction of the possible votes."""
MIN_ALIGNMENT = np.cos(np.radians(32))
"""A gradient that is further from the radial direction has no vote."""
TILE_SIDE_PX = 256


class _Tile(NamedTuple):
    image: PixelArray
    """The whole downsampled image."""
    scale: float
    """Width of its pixels, in pixels of the original."""
    radii: FloatArray
    top: int
    left: int

    @property
    def margin(self) -> int:
        """Width of the surround that the tile's votes depend on, with which the result is independent of the tiling."""
        return int(self.radii[-1]) + 4


def find_candidates(pyramid: Pyramid, min_radius: float, max_radius: float) -> RecordArray:
    """Find the local maxima of the votes.

    Parameters
    ----------
    pyramid
        The image.
    min_radius, max_radius
        Range of radii in pixels. The last octave may extend beyond `max_radius`.

    Returns
    -------
    RecordArray
        `CIRCLE_DTYPE` records with `vote_fraction` and `edge_strength`, accurate to about a tenth of the radius.
    """
    candidates = map_in_threads(_find_tile_candidates, _generate_tiles(pyramid, min_radius, max_radius))
    return np.concatenate([np.empty(0, CIRCLE_DTYPE), *candidates])


def _generate_tiles(pyramid: Pyramid, min_radius: float, max_radius: float) -> Iterator[_Tile]:
    octave_radius = min_radius
    while octave_radius <= min(max_radius, 0.7 * min(pyramid.levels[0].shape)):
        radii = RADII_PX if octave_radius < 8 * min_radius else GIANT_RADII_PX
        scale = octave_radius / radii[0]
        image = pyramid.downsample(scale)
        for top, left in product(range(0, image.shape[0], TILE_SIDE_PX), range(0, image.shape[1], TILE_SIDE_PX)):
            yield _Tile(image, scale, radii, top, left)
        octave_radius *= 2


def _find_tile_candidates(tile: _Tile) -> RecordArray:
    gradient_x, gradient_y, magnitude = _compute_gradients(tile)
    width = magnitude.shape[1]
    # The kernel handles opposite directions together, so it takes half of them, as offsets in the flattened tile.
    cos, sin = (values[: DIRECTION_COUNT // 2] for values in compute_ray_directions(DIRECTION_COUNT))
    offsets = (np.rint(np.outer(tile.radii, sin)) * width + np.rint(np.outer(tile.radii, cos))).astype(int)
    votes_by_polarity = np.zeros((len(tile.radii), 2, magnitude.size), np.uint8)
    _accumulate_votes(gradient_x.ravel(), gradient_y.ravel(), magnitude.ravel(), cos, sin, offsets, votes_by_polarity)
    votes = votes_by_polarity.max(axis=1)

    # Shading can outvote a faint rim and peak off the droplet's centre, so the outer radii have their own maxima too.
    is_maximum = _find_local_maxima(votes, magnitude.shape, MIN_VOTE_FRACTION)
    is_outer_maximum = _find_local_maxima(votes[FIRST_OUTER_RADIUS_INDEX:], magnitude.shape, MIN_OUTER_VOTE_FRACTION)
    interior = (is_maximum | is_outer_maximum)[tile.margin : -tile.margin, tile.margin : -tile.margin]
    rows, columns = np.divmod(np.flatnonzero(interior), interior.shape[1])
    centres = (rows + tile.margin) * width + columns + tile.margin
    vote_fractions = votes[:, centres] / (MAX_VOTE * DIRECTION_COUNT)
    # A shaded droplet has votes at every radius. Its rim is where the gradient is also strong, in eight directions.
    rim_offsets = np.hstack([offsets[:, ::4], -offsets[:, ::4]])
    root_strengths = np.sqrt(magnitude.ravel()[rim_offsets[:, :, None] + centres].clip(0)).sum(axis=1)

    candidates = np.zeros(len(centres), CIRCLE_DTYPE)
    candidates["x"] = (columns + tile.left + 0.5) * tile.scale - 0.5
    candidates["y"] = (rows + tile.top + 0.5) * tile.scale - 0.5
    candidates["radius"] = tile.radii[(vote_fractions * root_strengths).argmax(axis=0)] * tile.scale
    candidates["edge_strength"] = root_strengths.max(axis=0) ** 2
    # A maximum of the outer radii alone is never a strong candidate.
    max_fraction = np.where(is_maximum.ravel()[centres], 1, STRONG_VOTE_FRACTION - 0.01)
    candidates["vote_fraction"] = vote_fractions.max(axis=0).clip(max=max_fraction)
    return candidates


def _find_local_maxima(votes: IntArray, shape: tuple[int, ...], min_fraction: float) -> BoolArray:
    max_votes = votes.max(axis=0).reshape(shape)
    is_maximum = max_votes == cv2.dilate(max_votes, np.ones((3, 3), np.uint8))
    return is_maximum & (max_votes >= int(min_fraction * MAX_VOTE * DIRECTION_COUNT))


def _compute_gradients(tile: _Tile) -> list[PixelArray]:
    """Compute the x and y gradients and their smoothed magnitude, in a tile and its margin. All are -1 outside."""
    padding = []
    region = []
    for tile_start, length in zip((tile.top, tile.left), tile.image.shape, strict=True):
        start = tile_start - tile.margin
        stop = min(tile_start + TILE_SIDE_PX, length) + tile.margin
        padding += [max(-start, 0), max(stop - length, 0)]
        region.append(slice(max(start, 0), stop))
    pixels = tile.image[tuple(region)].astype(np.float32)
    gradient_x = cv2.Scharr(pixels, cv2.CV_32F, 1, 0)
    gradient_y = cv2.Scharr(pixels, cv2.CV_32F, 0, 1)
    magnitude = cv2.GaussianBlur(cv2.magnitude(gradient_x, gradient_y), (5, 5), 3)
    top, bottom, left, right = padding
    planes = (gradient_x, gradient_y, magnitude)
    return [cv2.copyMakeBorder(plane, top, bottom, left, right, cv2.BORDER_CONSTANT, value=-1) for plane in planes]


@compile_kernel
def _accumulate_votes(
    gradient_x: FloatArray,
    gradient_y: FloatArray,
    smoothed_magnitude: FloatArray,
    cos: FloatArray,
    sin: FloatArray,
    offsets: IntArray,
    votes: IntArray,
) -> None:
    """Add to `votes[radius, polarity, pixel]`, where polarity 0 rises outwards. Flat uint8 arrays vectorise well.

    A pixel's vote is `gain * projection - threshold`, where `projection` is the gradient's radial component. It rises
    linearly from 0 at `MIN_ALIGNMENT` to `MAX_VOTE`.
    """
    size = len(smoothed_magnitude)
    zero = np.float32(0)
    gain = np.empty(size, np.float32)
    threshold = np.empty(size, np.float32)
    for i in range(size):
        magnitude = np.sqrt(gradient_x[i] * gradient_x[i] + gradient_y[i] * gradient_y[i])
        # A weak gradient beside a stronger edge gets a smaller vote.
        norm = max(magnitude, np.float32(0.9) * smoothed_magnitude[i], np.float32(1e-30))
        is_inside = smoothed_magnitude[i] >= 0
        gain[i] = np.float32((MAX_VOTE + 0.9) / (1 - MIN_ALIGNMENT)) / norm if is_inside else zero
        threshold[i] = np.float32(MIN_ALIGNMENT) * magnitude * gain[i] if is_inside else np.float32(-OUTSIDE_VOTE)
    parallel = np.empty(size, np.uint8)
    antiparallel = np.empty(size, np.uint8)
    for direction in range(len(cos)):
        direction_x = cos[direction]
        direction_y = sin[direction]
        for i in range(size):
            projection = (gradient_x[i] * direction_x + gradient_y[i] * direction_y) * gain[i]
            parallel[i] = np.int32(max(projection - threshold[i], zero))
            antiparallel[i] = np.int32(max(-projection - threshold[i], zero))
        for radius in range(len(votes)):
            offset = offsets[radius, direction]
            start = abs(offset)
            stop = size - start
            _add_votes(votes[radius, 0, start:stop], parallel[start + offset :], antiparallel[start - offset :])
            _add_votes(votes[radius, 1, start:stop], antiparallel[start + offset :], parallel[start - offset :])


@compile_subroutine
def _add_votes(total: IntArray, first: IntArray, second: IntArray) -> None:
    for i in range(len(total)):
        total[i] += first[i] + second[i]
