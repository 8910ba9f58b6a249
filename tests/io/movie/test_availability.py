import numpy as np
import pytest
import tifffile
import zarr

from dropscope.core.errors import DropscopeError
from dropscope.io.movie.movie import open_movie
from tests.io.writers import write_czi, write_mmstack, write_ndtiff


def write_directory(directory, images):
    for (frame, channel), image in images.items():
        tifffile.imwrite(directory / f"t{frame}_c{channel}.tif", image)
    return directory


def write_zarr(directory, images):
    array = zarr.create_array(directory, shape=(6, 2, 26, 37), chunks=(1, 1, 26, 37), dtype="u2")
    for index, image in images.items():
        array[index] = image
    return directory


WRITERS = {
    "directory": write_directory,
    "Zarr": write_zarr,
    "Micro-Manager": lambda directory, images: write_mmstack(
        directory / "a_MMStack.tif", {(0, t, 0, c): image for (t, c), image in images.items()}, {"Frames": 6}
    ),
    "CZI": lambda directory, images: write_czi(
        directory / "a.czi", [({"T": t, "C": c}, image) for (t, c), image in images.items()]
    ),
    "NDTiff": lambda directory, images: write_ndtiff(
        directory, [({"time": t, "channel": c}, image, 2000 * t) for (t, c), image in images.items()]
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize(("channel", "frames"), [(1, [0, 4]), (1, [0]), (1, [5]), (0, [0, 3])])
def test_channel_that_skips_frames_keeps_every_frame(tmp_path, make_pixels, kind, channel, frames):
    data = make_pixels(6, 2)
    images = {(t, c): data[t, c] for t, c in np.ndindex(6, 2) if c != channel or t in frames}
    with open_movie(WRITERS[kind](tmp_path, images)) as movie:
        assert (movie.frames, movie.list_frames(channel), movie.has_every_frame(1 - channel)) == (6, frames, True)
        assert all(np.array_equal(movie.read(*index), image) for index, image in images.items())
        assert len(movie.notes) == 1 and f"taken in {len(frames)} of 6 frames" in movie.notes[0]
        assert not movie.read_or_blank(2, channel, position=0).any()
        with pytest.raises(DropscopeError, match=f"no image of 'channel_{channel}' in frame 2"):
            movie.read(2, channel)
        if kind in ("Micro-Manager", "NDTiff"):
            assert movie.times_s().tolist() == [0, 2, 4, 6, 8, 10]


def test_well_that_misses_a_time_point_keeps_its_frame_numbers(tmp_path, make_pixels):
    for name in ("A1_0h", "A1_1h", "A1_2h", "B1_0h", "B1_2h"):
        tifffile.imwrite(tmp_path / f"{name}.tif", make_pixels())
    movie = open_movie(tmp_path)
    assert (movie.list_frames(0, position=1), movie.times_s(1).tolist()) == ([0, 2], [0, 3600, 7200])


def test_channel_outside_the_z_stack_repeats_its_plane(tmp_path, make_pixels, assert_movie_equals):
    data = make_pixels(2, 3, 2)
    data[:, :, 0] = data[:, :1, 0]
    for t, z, c in np.ndindex(2, 3, 2):
        if c or z == 1:
            tifffile.imwrite(tmp_path / f"t{t}_z{z}_c{c}.tif", data[t, z, c])
    assert_movie_equals(tmp_path, data, "TZC")
