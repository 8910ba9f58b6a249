import czifile
import nd2
import numpy as np
import pytest
import zarr

from dropscope.core.checksums import compute_fingerprint
from dropscope.core.errors import DropscopeError
from dropscope.io.movie.movie import open_movie
from tests.io.writers import write_czi, write_lif, write_nd2, write_ndtiff


def interleave_channels(data):
    return np.ascontiguousarray(np.moveaxis(data, -3, -1)).reshape(-1, *data.shape[-2:], data.shape[-3])


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("channels", [["BF"], ["BF", "DAPI", "Cy5"]])
def test_nd2_with_padded_rows_agrees_with_its_library(tmp_path, make_pixels, assert_movie_equals, compress, channels):
    data = make_pixels(3, 2, 2, len(channels))
    path = write_nd2(
        tmp_path / "a.nd2", interleave_channels(data), {"T": 3, "P": 2, "Z": 2}, channels, compress=compress
    )
    assert np.array_equal(nd2.imread(path), data.squeeze())
    movie = assert_movie_equals(path, data.swapaxes(0, 1), "PTZC")
    assert (movie.channels, movie.pixel_size_um, movie.plane_spacing_um) == (tuple(channels), 0.65, 2)
    assert movie.saturation == 4095 and movie.times_s(1) == pytest.approx([3, 9, 15])


def test_nd2_colour_is_stored_blue_first(tmp_path):
    path = write_nd2(tmp_path / "a.nd2", np.full((1, 6, 9, 3), [0, 0, 200], np.uint8), {}, ["RGB"])
    assert np.array_equal(open_movie(path).read(), np.full((6, 9), 60))


def test_aborted_nd2_omits_missing_frames(tmp_path, make_pixels):
    path = write_nd2(tmp_path / "a.nd2", interleave_channels(make_pixels(5, 2)), {"T": 8, "P": 2}, ["a", "b"])
    assert not nd2.imread(path)[-1].any()
    movie = open_movie(path)
    assert (movie.frames, movie.frames_at(0), movie.frames_at(1), len(movie.times_s(1))) == (3, 3, 2, 2)
    assert "2 to 3, by position, of 8 frames" in movie.notes[0]
    with pytest.raises(DropscopeError, match="no frame 2"):
        movie.read(2, position=1)


def test_truncated_nd2_estimates_image_size(tmp_path, assert_movie_equals):
    y, x = np.mgrid[:48, :70]
    noise = np.random.default_rng(0).normal(0, 10, (6, 2, 48, 70))
    data = (900 + 300 * np.cos(np.hypot(x - 30, y - 20) / 2) + noise).astype(np.uint16)
    path = write_nd2(tmp_path / "a.nd2", interleave_channels(data), {"T": 6}, ["BF", "DAPI"])
    path.write_bytes(path.read_bytes()[:-40_000])
    movie = assert_movie_equals(path, data[:4], "TC")
    assert movie.channels == ("BF", "DAPI") and "70 x 48 px" in movie.notes[1]


def test_truncated_nd2_of_white_noise_is_rejected(tmp_path):
    data = np.random.default_rng(0).normal(900, 30, (4, 48, 70, 1)).astype(np.uint16)
    path = write_nd2(tmp_path / "a.nd2", data, {"T": 4}, ["BF"])
    path.write_bytes(path.read_bytes()[:-20_000])
    with pytest.raises(DropscopeError, match=r"a\.nd2.*image size cannot be estimated"):
        open_movie(path)


CZI_METADATA = """<Information><Image><Dimensions>
<Channels><Channel Name="Bright"/><Channel Name="H3342"/></Channels>
<S><Scenes><Scene Index="0" Name="P1"><Shape Name="B2"/></Scene><Scene Index="1" Name="P1"><Shape Name="B3"/></Scene>
</Scenes></S></Dimensions></Image></Information>
<Scaling><Items><Distance Id="X"><Value>5e-7</Value></Distance></Items></Scaling>"""


@pytest.mark.parametrize("compress", [False, True])
def test_czi_scenes_tiles_and_an_unfinished_last_frame(tmp_path, make_pixels, assert_movie_equals, compress):
    data = make_pixels(2, 3, 2)
    tiles = [
        ({"X": 500 * scene + left - 9, "Y": 40, "C": c, "T": t, "S": scene, "M": m}, data[scene, t, c, :, left:right])
        for scene, t, c in np.ndindex(2, 3, 2)
        for m, (left, right) in enumerate([(0, 20), (18, 37)][: 1 if (t, c) == (2, 1) else 2])
    ]
    path = write_czi(tmp_path / "a.czi", tiles, CZI_METADATA, compress=compress)
    assert np.array_equal(czifile.imread(path, scene=1)[:2], data[1, :2])
    movie = assert_movie_equals(path, data[:, :2], "PTC")
    assert (movie.channels, movie.pixel_size_um) == (("Bright", "H3342"), 0.5) and "2 of 3 frames" in movie.notes[0]
    assert (movie.position_names, movie.wells) == (("B2 P1", "B3 P1"), ("B2", "B3"))


@pytest.mark.parametrize("compress", [False, True])
def test_czi_colour_is_stored_blue_first(tmp_path, compress):
    path = write_czi(tmp_path / "a.czi", [({}, np.full((6, 9, 3), [200, 0, 0], np.uint8))], compress=compress)
    with open_movie(path) as movie:
        assert np.array_equal(movie.read(), np.full((6, 9), 60))


def test_ndtiff_channels_positions_and_times(tmp_path, make_pixels, assert_movie_equals):
    data = make_pixels(2, 3, 2)
    images = [
        ({"channel": ["GFP", "BF"][c], "time": t, "position": ["B2", "A1"][p]}, data[p, t, c], 5000 * t + 500 * p + c)
        for t, p, c in np.ndindex(3, 2, 2)
    ]
    movie = assert_movie_equals(write_ndtiff(tmp_path, images), data, "PTC")
    assert (movie.channels, movie.wells, movie.pixel_size_um, movie.saturation) == (
        ("GFP", "BF"),
        ("B2", "A1"),
        0.5,
        4095,
    )
    assert movie.times_s(1).tolist() == [0.5, 5.5, 10.5]


def test_lif_times_come_from_plane_stamps(tmp_path, make_pixels):
    pytest.importorskip("liffile")
    path = write_lif(tmp_path / "a.lif", make_pixels(3, 1, 2), times_s=[0, 1, 10, 11, 60, 61])
    assert open_movie(path).times_s().tolist() == [0, 10, 60]


def test_lif_series_agree_with_its_library(tmp_path, make_pixels, assert_movie_equals):
    liffile = pytest.importorskip("liffile")
    data = make_pixels(2, 3, 2, 2)
    path = write_lif(tmp_path / "a.lif", make_pixels(1, 1, 1), *data)
    assert np.array_equal(liffile.imread(path, 2), data[1])
    movie = assert_movie_equals(path, data, "PTZC")
    assert (movie.channels, movie.saturation, movie.times_s(1)[2]) == (("Gray", "Blue"), 4095, 60)
    assert movie.pixel_size_um == pytest.approx(2) and "1 of the file's 3 images" in movie.notes[0]


def write_ome_zarr(path, data, version, frames=None, scale=(2, 1, 0.5, 0.5)):
    units = {
        "t": ("time", "minute"),
        "c": ("channel", None),
        "y": ("space", "micrometer"),
        "x": ("space", "micrometer"),
    }
    axes = [{"name": name, "type": kind, "unit": unit} for name, (kind, unit) in units.items()]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}
    metadata = {"multiscales": [{"axes": axes, "datasets": [level]}], "omero": {"channels": [{"label": "BF"}, {}]}}
    group = zarr.create_group(path, zarr_format=version, attributes=metadata if version == 2 else {"ome": metadata})
    shape = (frames or len(data), *data.shape[1:])
    group.create_array("0", shape=shape, chunks=(1, 1, 16, 32), dtype=data.dtype)[: len(data)] = data


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_up_to_its_last_written_frame(tmp_path, make_pixels, assert_movie_equals, version):
    write_ome_zarr(tmp_path / "a.zarr", make_pixels(2, 2), version, frames=5)
    movie = assert_movie_equals(tmp_path / "a.zarr", make_pixels(2, 2), "TC")
    assert (movie.channels, movie.pixel_size_um, movie.times_s()[1]) == (("BF", "channel_1"), 0.5, 120)
    assert "first 2 of 5 frames" in movie.notes[0]


def test_zarr_plate_fields_are_positions(tmp_path, make_pixels, assert_movie_equals):
    data = make_pixels(2, 1, 2)
    zarr.create_group(tmp_path, zarr_format=2, attributes={"plate": {"wells": [{"path": "A/1"}, {"path": "B/1"}]}})
    for row, field in zip("AB", data, strict=True):
        zarr.create_group(tmp_path / row / "1", zarr_format=2, attributes={"well": {"images": [{"path": "0"}]}})
        write_ome_zarr(tmp_path / row / "1/0", field, 2)
    assert assert_movie_equals(tmp_path, data, "PTC").wells == ("A1", "B1")


def test_ome_zarr_scale_of_one_is_unknown(tmp_path, make_pixels):
    write_ome_zarr(tmp_path, make_pixels(3, 2), 3, scale=(1, 1, 1, 1))
    assert open_movie(tmp_path).times_s() is open_movie(tmp_path).pixel_size_um is None


def test_ome_zarr_0_6_coordinate_systems(tmp_path, make_pixels, assert_movie_equals):
    def make_system(name, unit):
        space = [{"name": axis, "type": "space", "unit": unit} for axis in "yx"]
        return {"name": name, "axes": [{"name": "t", "type": "time", "unit": "second"}, *space]}

    steps = [{"type": "scale", "scale": [600, 0.65, 0.65]}, {"type": "translation", "translation": [0, 9, 9]}]
    transform = {"type": "sequence", "transformations": steps, "output": {"name": "intrinsic"}}
    multiscale = {
        "coordinateSystems": [make_system("stage", "millimeter"), make_system("intrinsic", "micrometer")],
        "datasets": [{"path": "0", "coordinateTransformations": [transform]}],
        "coordinateTransformations": [{"type": "scale", "scale": [1, 1e-3, 1e-3], "output": {"name": "stage"}}],
    }
    group = zarr.create_group(tmp_path, attributes={"ome": {"version": "0.6", "multiscales": [multiscale]}})
    group.create_array("0", data=make_pixels(3))
    movie = assert_movie_equals(tmp_path, make_pixels(3), "T")
    assert (movie.pixel_size_um, movie.times_s().tolist()) == (0.65, [0, 600, 1200])


@pytest.mark.parametrize("frame", [0, 2, 3])
def test_zarr_blank_chunk_keeps_every_frame(tmp_path, make_pixels, assert_movie_equals, frame):
    data = make_pixels(4, 2)
    data[frame, 1, :16, :32] = 0
    write_ome_zarr(tmp_path, data, 3)
    assert not assert_movie_equals(tmp_path, data, "TC").notes


def test_aborted_zarr_drops_its_partly_written_frame(tmp_path, make_pixels, assert_movie_equals):
    write_ome_zarr(tmp_path, make_pixels(3, 2), 2, frames=6)
    (tmp_path / "0" / "2.1.1.1").unlink()
    assert_movie_equals(tmp_path, make_pixels(3, 2)[:2], "TC")


def test_file_manager_files_do_not_change_zarr_fingerprint(tmp_path, make_pixels):
    write_ome_zarr(tmp_path, make_pixels(2, 2), 2)
    fingerprint = compute_fingerprint(open_movie(tmp_path).files)
    (tmp_path / "0" / ".DS_Store").write_text("view settings")
    movie = open_movie(tmp_path)
    assert compute_fingerprint(movie.files) == fingerprint
    format_1_fingerprint = compute_fingerprint([*sorted((tmp_path / "0").iterdir()), tmp_path / ".zattrs"])
    assert movie.has_fingerprint(fingerprint) and movie.has_fingerprint(format_1_fingerprint)
    assert not movie.has_fingerprint(compute_fingerprint(movie.files[1:]))
