import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import tifffile

from dropscope.core.errors import DropscopeError
from dropscope.io.movie.movie import Movie, list_image_files, open_movie, read_image


@pytest.mark.parametrize(("counts", "axes"), [((), ""), ((3,), "T"), ((3, 2), "TC"), ((2, 3, 2), "TZC")])
def test_open_array_infers_axes(make_pixels, assert_movie_equals, counts, axes):
    assert_movie_equals(make_pixels(*counts), make_pixels(*counts), axes)


def test_from_array_accepts_named_axes(make_pixels, assert_movie_equals):
    data = make_pixels(2, 3)
    movie = Movie.from_array(data.transpose(2, 3, 1, 0), "YXCT", channels=["a", "a", ""], times_s=[5, 5])
    assert_movie_equals(movie, data, "TC")
    assert movie.channels == ("a", "a_2", "channel_2") and movie.times_s() is None
    movie.read()[:] = 0
    assert data.all()


def test_from_array_keeps_the_given_times(make_pixels):
    assert Movie.from_array(make_pixels(2), times_s=[600, 900]).times_s().tolist() == [600, 900]


def test_channel_index_accepts_name_or_index(make_pixels):
    movie = Movie.from_array(make_pixels(4), "CYX", channels=["dapi", "DAPI", "0", "Cy5"])
    assert [movie.channel_index(name) for name in ("DAPI", " cy5", "0", 0, "3", np.int64(1))] == [1, 3, 2, 0, 3, 1]
    with pytest.raises(DropscopeError, match=r"no channel 'GFP'.*3 'Cy5'"):
        movie.read(0, "GFP")


@pytest.mark.parametrize("index", [{"frame": -1}, {"frame": 2}, {"position": 1}, {"plane": 1}, {"channel": -1}])
def test_read_rejects_out_of_range_index(make_pixels, index):
    with pytest.raises(DropscopeError, match="has no"):
        open_movie(make_pixels(2)).read(**index)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_regions_are_clipped_at_every_edge(tmp_path, make_pixels, compression):
    tifffile.imwrite(tmp_path / "a.tif", make_pixels(), compression=compression)
    movie = open_movie(tmp_path / "a.tif")
    assert np.array_equal(movie.read(region=np.s_[-5:9, 30:50:2]), make_pixels()[:9, 30::2])
    assert movie.read(region=np.s_[40:50, -9:-2]).size == 0


def test_movie_is_picklable_and_thread_safe(tmp_path, make_pixels):
    data = make_pixels(40)
    tifffile.imwrite(tmp_path / "a.tif", data, compression="zlib")
    with open_movie(tmp_path / "a.tif") as movie, open_movie(movie) as second:
        packed = pickle.dumps(second)
    assert len(packed) < 1000
    with pickle.loads(packed) as movie, ThreadPoolExecutor(4) as pool:
        images = list(pool.map(movie.read, range(40)))
    (tmp_path / "a.tif").unlink()
    assert np.array_equal(images, data)


def test_read_z_stack_selects_sharpest_plane_or_maximum_projection():
    rims = np.full((90, 120), 200, np.uint8)
    cells = np.full((3, 90, 120), 10, np.uint8)
    for plane in range(3):
        cv2.circle(rims, (25 + 35 * plane, 45), 16, 60, 2)
        cv2.circle(cells[plane], (25 + 35 * plane, 45), 3, 200, -1)
    blurred = np.array([cv2.GaussianBlur(rims, (0, 0), sigma) for sigma in (3, 2, 0.6)])
    movie = Movie.from_array(np.array([blurred, cells]), "CZYX")
    assert np.array_equal(movie.read(0, 0), blurred[2]) and np.array_equal(movie.read(0, 1), cells.max(axis=0))


@pytest.mark.parametrize(("dtype", "samples"), [("u1", 1), ("u1", 3), ("u1", 4), ("u2", 1), ("u2", 3)])
def test_read_image_preserves_bit_depth(tmp_path, dtype, samples):
    image = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (20, 31, samples), dtype)
    cv2.imencode(".png", image)[1].tofile(tmp_path / "µ.PNG")
    grey = image[..., 0] if samples == 1 else image[..., :3] @ [0.114, 0.587, 0.299]
    assert read_image(tmp_path / "µ.PNG").dtype == dtype
    assert read_image(tmp_path / "µ.PNG") == pytest.approx(grey, abs=3)


def test_open_directory_and_glob_in_natural_order(tmp_path, make_pixels, assert_movie_equals):
    directory = tmp_path / "plate [2]"
    names = ["t1.png", "T2.png", "t10.png"]
    directory.mkdir()
    for name, image in zip(names, make_pixels(3), strict=True):
        cv2.imwrite(directory / name, image)
    for name in ("._t1.png", "notes.txt"):
        (directory / name).write_text("not an image")
    assert (
        assert_movie_equals(directory, make_pixels(3), "T").image_names
        == tuple(names)
        == tuple(f.name for f in list_image_files(directory))
    )
    assert_movie_equals(directory / "t1*", make_pixels(3)[[0, 2]], "T")


@pytest.mark.parametrize(
    "options", [{"metadata": None}, {}, {"imagej": True}, {"ome": True, "metadata": {"axes": "CYX"}}]
)
def test_open_directory_of_multichannel_tiffs(tmp_path, make_pixels, assert_movie_equals, options):
    for frame, channels in enumerate(make_pixels(3, 4)):
        tifffile.imwrite(tmp_path / f"t{frame}.tif", channels, photometric="minisblack", **options)
    cv2.imwrite(tmp_path / "preview.png", make_pixels())
    assert assert_movie_equals(tmp_path, make_pixels(3, 4), "TC").times_s() is None


def test_directory_times_come_from_acquisition_dates(tmp_path, make_pixels):
    for frame, minute in enumerate(["00", "31"]):
        tifffile.imwrite(
            tmp_path / f"t{frame}.ome.tif", make_pixels(), metadata={"AcquisitionDate": f"2024-01-01T10:{minute}:00"}
        )
    assert open_movie(tmp_path).times_s().tolist() == [0, 1860]


@pytest.mark.parametrize(
    ("pattern", "channels"),
    [
        ("expt{t:02}xy{p}c{c}.tif", ("channel_0", "channel_1")),
        ("exp_w{c}{name}_s{p}_t{t}.TIF", ("BF", "DAPI")),
        ("Pos{p}/img_{t:09}_{name}_000.tif", ("BF", "DAPI")),
        ("Pos{p}/img_channel{c:03}_position{p:03}_time{t:09}_z000.tif", ("channel_0", "channel_1")),
        ("{name} pos{p} {t}.tif", ("BF", "DAPI")),
    ],
)
def test_filenames_encode_channels_and_positions(tmp_path, make_pixels, assert_movie_equals, pattern, channels):
    data = make_pixels(2, 3, 2)
    for p, t, c in np.ndindex(2, 3, 2):
        path = tmp_path / pattern.format(p=p + 1, t=t + 9, c=c + 1, name=["BF", "DAPI"][c])
        path.parent.mkdir(exist_ok=True)
        tifffile.imwrite(path, data[p, t, c])
    assert assert_movie_equals(tmp_path, data, "PTC").channels == channels
    path.unlink()
    assert open_movie(tmp_path).frames_at(1) == 2


def test_well_names_are_not_parsed_as_channels(tmp_path, make_pixels):
    cv2.imwrite(tmp_path / "C1.png", make_pixels())
    cv2.imwrite(tmp_path / "C2.png", make_pixels()[:9])
    assert open_movie(tmp_path).read(1).shape == (9, 37)


def test_directory_of_movies_is_rejected(tmp_path, make_pixels):
    for name in "ab":
        tifffile.imwrite(tmp_path / f"{name}.tif", make_pixels(20))
    with pytest.raises(DropscopeError, match=r"a\.tif is a movie by itself"):
        open_movie(tmp_path)


def test_info_command_prints_metadata(tmp_path, make_pixels, command):
    metadata = {"axes": "TCYX", "Channel": {"Name": ["[red]BF", "DAPI"]}, "PhysicalSizeX": 0.5, "TimeIncrement": 30}
    tifffile.imwrite(tmp_path / "a.ome.tif", make_pixels(3, 2), metadata=metadata)
    metadata = json.loads(command("info", tmp_path / "a.ome.tif", "--json"))
    assert [metadata[key] for key in ("positions", "frames", "planes", "height", "width")] == [1, 3, 1, 26, 37]
    assert (metadata["channels"], metadata["times_s"]) == (["[red]BF", "DAPI"], [0, 30, 60])
    printed = command("info", tmp_path / "a.ome.tif")
    assert "0 '[red]BF', 1 'DAPI'" in printed and "0.5 um" in printed and "30 s apart" in printed


def test_only_the_library_of_the_format_is_imported(tmp_path, make_pixels):
    tifffile.imwrite(tmp_path / "a.tif", make_pixels())
    code = "import sys; from dropscope.io.movie.movie import read_image; read_image(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.tif"], text=True).split()
    assert not {"av", "cv2", "nd2", "numba", "pandas", "zarr"} & set(loaded)
