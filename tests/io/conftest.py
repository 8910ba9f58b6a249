import numpy as np
import pytest

from dropscope.io.movie.movie import open_movie


@pytest.fixture
def make_pixels():
    """Random 12-bit images that are not square and have an odd width."""
    return lambda *counts: np.random.default_rng(0).integers(1, 4096, (*counts, 26, 37), dtype=np.uint16)


@pytest.fixture
def assert_movie_equals():
    """Check that a movie is exactly a PTZCYX array (leading axes may be left out by `axes`), and return it."""

    def check(source, expected, axes):
        expected = np.expand_dims(expected, [n for n, axis in enumerate("PTZC") if axis not in axes])
        region = (slice(7, 21), slice(15, 99))
        with open_movie(source) as movie:
            sizes = (movie.positions, movie.frames, movie.planes, len(movie.channels), movie.height, movie.width)
            assert sizes == expected.shape
            for index in np.ndindex(expected.shape[:4]):
                position, frame, plane, channel = index
                full_image = movie.read(frame, channel, position=position, plane=plane)
                part = movie.read(frame, channel, position=position, plane=plane, region=region)
                assert full_image.dtype == movie.dtype == expected.dtype and full_image.flags.writeable
                assert np.array_equal(full_image, expected[index]) and np.array_equal(part, expected[index][region])
        return movie

    return check
