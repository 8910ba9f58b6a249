"""Each file's pixels state its index, so a movie shows where every file was put."""

import pickle
import uuid

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile

from dropscope.core.errors import DropscopeError
from dropscope.io.movie.movie import open_movie
from dropscope.io.movie.stills import group_rows_by_image, label_images, open_images

AXES = "wftzc"
"""Well, field, time, z and channel."""
WELLS = [(2, 2), (2, 11), (3, 2)]
CHANNELS = ["Bright Field", "Cy5", "DAPI"]
INSTRUMENTS = {
    "ImageXpress": "TimePoint_{t}/ZStep_{z}/plate 7_{row}{w:02}_s{f}_w{c}{uuid}.TIF",
    "MetaMorph": "exp_w{c}{name} 10ms_s{f}_t{t}.TIF",
    "Opera": "Images/r{row_number:02}c{w:02}f{f:02}p{z:02}-ch{c}sk{t}fk1fl1.tiff",
    "EVOS": "scan_Top Slide_R_p{t:02}_z{z:02}_0_{row}{w:02}f{f:02}d{c}.TIF",
    "Incucyte": "VID3_{row}{w}_{f}_{t:02}d08h00m.tif",
    "Incucyte with dates": "{name}/VID3_{row}{w}_{f}_2025y03m{t:02}d_10h30m.tif",
    "Cytation": "{row}{w}_02_{c}_{f}Z{z}_{name}_{t:03}.tif",
    "IN Cell": "{row} - {w:02}(fld {f} wv {name} - Blue z {z} time {t} - {t}000 ms).tif",
    "CellVoyager": "Assay_{row}{w:02}_T{t:04}F{f:03}L01A{c:02}Z{z:02}C{c:02}.tif",
    "CQ1": "W0014F{f:04}T{t:04}Z{z:03}C{c}.tif",
    "Keyence": "XY{f:02}/Image_T{t:04}_XY{f:02}_Z{z:03}_CH{c}.tif",
    "NIS-Elements": "dropst{t:02}xy{f}z{z}c{c}.tif",
    "ZEN": "Experiment-12_s{f}t{t:02}z{z}c{c}_ORG.tif",
    "Micro-Manager 1.4": "sample {f}/img_{t:09}_{name}_{z:03}.tif",
    "Micro-Manager 2": "control/img_channel{c:03}_position000_time{t:09}_z{z:03}.tif",
    "Fiji": "C{c}-drops{t:04}.tif",
}
LABELS = {
    "w": ["{row}{w}", "{row}{w:02}", "Well{row}{w:02}"],
    "f": ["s{f}", "xy{f:02}", "Pos{f}", "site_{f}", "fov{f:03}"],
    "t": ["t{t}", "T{t:03}", "time{t:04}", "day{t}", "{t}h", "202503{t:02}_101500"],
    "z": ["z{z}", "Z{z:03}"],
    "c": ["c{c}", "ch{c:02}", "channel{c}", "{name}", "w{c}"],
}


def write_images(directory, names):
    for index, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(directory / name, np.full((2, 3), index, np.uint8))
    return directory


def assert_round_trip(directory, template, rng, pattern=None):
    """Write a grid with random sizes on the axes that `template` has, and read it back."""
    keys = {axis: f"{{{axis}" in template or (axis == "c" and "{name}" in template) for axis in AXES}
    sizes = [rng.integers(2 if pattern or axis == "t" else 1, 4) if keys[axis] else 1 for axis in AXES]
    sizes[0] = 3 if keys["w"] else 1
    first_frame = rng.choice([1, 9])
    names = []
    for w, f, t, z, c in np.ndindex(*sizes):
        row, column = WELLS[w]
        fields = {"row": " ABC"[row], "row_number": row, "w": column, "name": CHANNELS[c]}
        fields["uuid"] = str(uuid.UUID(bytes=rng.bytes(16))).upper()
        names.append(template.format(f=f + 1, t=t + first_frame, z=z + 1, c=c + 1, **fields))
    movie = open_movie(write_images(directory, names), pattern=pattern)
    shape = (movie.positions, movie.frames, movie.planes, len(movie.channels))
    assert shape == (sizes[0] * sizes[1], *sizes[2:]), names[-1]
    values = [movie.read(t, c, position=p, plane=z)[0, 0] for p, t, z, c in np.ndindex(shape)]
    assert values == list(range(len(names))) and not movie.notes, names[-1]
    if keys["w"]:
        assert [(well[0], int(well[1:])) for well in movie.wells[:: sizes[1]]] == [("B", 2), ("B", 11), ("C", 2)]
    return movie


@pytest.mark.parametrize("instrument", INSTRUMENTS)
@pytest.mark.parametrize("seed", range(2))
def test_instrument_names_round_trip(tmp_path, instrument, seed):
    assert_round_trip(tmp_path, INSTRUMENTS[instrument], np.random.default_rng([seed, len(instrument)]))


@pytest.mark.parametrize("seed", range(40))
def test_random_labelled_names_round_trip(tmp_path, seed):
    rng = np.random.default_rng(seed)
    axes = list(rng.permutation(list(AXES))[: rng.integers(2, 5)])
    labels = [rng.choice(LABELS[axis]) for axis in axes]
    if "w" in axes and "f" in axes:
        labels.insert(0, labels.pop(axes.index("w")))
    template = rng.choice(["", "exp 12_", "10x-HeLa_"]) + rng.choice(["_", "-", " "]).join(labels) + ".png"
    assert_round_trip(tmp_path, template, rng)


@pytest.mark.parametrize("seed", range(6))
def test_unlabelled_names_need_a_pattern(tmp_path, seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(list("ftzc"))
    placeholders = {"f": "{position}", "t": "{frame}", "z": "{z}", "c": "{channel}"}
    pattern = "*(" + "_".join(placeholders[axis] for axis in order) + ").png"
    movie = assert_round_trip(tmp_path, "a+b(" + "_".join(f"{{{axis}}}" for axis in order) + ").png", rng, pattern)
    assert pickle.loads(pickle.dumps(movie)).info() == movie.info()
    with pytest.raises(DropscopeError, match=r"These parts vary: .*'1', '2'.*`pattern`"):
        open_movie(tmp_path)


@pytest.mark.parametrize(
    "names",
    [
        "a_1 a_2 b_1 b_2",
        "A01_1 A01_2 B01_1 B01_2",
        "probe_t1 probe_t2 beads_t1 beads_t2",
        "x_C02_t1 x_C02_t2 x_C03_t1 x_C03_t2",
        "one_BF two_DAPI",
        "left_z1 right_z2 top_z3",
    ],
)
def test_unclear_names_are_rejected_but_open_as_stills(tmp_path, names):
    files = sorted(f"{name}.png" for name in names.split())
    write_images(tmp_path, files)
    with pytest.raises(DropscopeError, match="These parts vary"):
        open_movie(tmp_path)
    movie = open_images(tmp_path)
    assert (movie.frames, movie.image_names) == (1, tuple(files))
    groups = group_rows_by_image(movie, pd.DataFrame({"image": files[::-1]}))
    assert {rows.image.item(): movie.read(frame, position=position)[0, 0] for position, frame, rows in groups} == {
        name: index for index, name in enumerate(files)
    }


@pytest.mark.parametrize(
    ("names", "shape"),
    [
        ("0001_BF 0002_DAPI 0003_BF 0004_DAPI", (1, 2, 2)),
        ("20250101_100000_BF 20250101_100002_GFP 20250101_103000_BF 20250101_103000_GFP", (1, 2, 2)),
        ("2025-01-01_10-00 2025-01-01_22-00 2025-01-02_10-00 2025-01-02_22-00", (1, 4, 1)),
        ("0min 30min 1h 1.5h 10h", (1, 5, 1)),
        ("t1_BF t1_IgG1 t2_BF t2_IgG1", (1, 2, 2)),
        ("x_C1_t1 x_C2_t1 x_C1_t2 x_C2_t2", (1, 2, 2)),
        ("control/1 control/2 drug/1 drug/2", (2, 2, 1)),
        ("beads coculture coculture_green phase_contrast", (1, 4, 1)),
        ("a_58 a_59 b_00 b_01", (1, 4, 1)),
        (" ".join(f"c{number}" for number in range(12)), (1, 12, 1)),
        ("A01 A02 B01", (3, 1, 1)),
    ],
)
def test_inferred_order(tmp_path, names, shape):
    movie = open_movie(write_images(tmp_path, [f"{name}.png" for name in names.split()]))
    assert (movie.positions, movie.frames, len(movie.channels)) == shape
    assert [movie.read(t, c, position=p)[0, 0] for p, t, c in np.ndindex(shape)] == list(range(np.prod(shape)))


@pytest.mark.parametrize(
    ("images", "others"),
    [
        ("p_A01_w1 p_A01_w2", "p_A01_w1_thumb p_A01_w2_thumb"),
        ("Image_CH1 Image_CH2", "Image_Overlay"),
        ("x_c1_ORG x_c2_ORG", "x_c1 x_c2 x_c1+2"),
        ("s_R_p00_0_A01f00d0 s_R_p00_0_A01f00d4", "s_D_p00_0_A01f00d0 s_M_p00_0_A01f00d0 s_TR_p00_0_A01f00d0"),
        ("P_B02_T0001F001L01A01Z01C01 P_B02_T0001F001L01A02Z01C02", "DC_sCMOS_CAM1"),
        ("Images/r01c01f01p01-ch1sk1fk1fl1 Images/r01c01f01p01-ch2sk1fk1fl1", "overview"),
    ],
)
def test_previews_are_skipped_with_a_note(tmp_path, images, others):
    movie = open_movie(write_images(tmp_path, [f"{name}.tif" for name in f"{images} {others}".split()]))
    assert (movie.positions, movie.frames, [movie.read(0, channel)[0, 0] for channel in movie.channels]) == (
        1,
        1,
        [0, 1],
    )
    assert f"skipped: {len(others.split())}," in movie.notes[0]


def test_subdirectories_beside_images_are_not_read(tmp_path):
    assert (
        open_movie(write_images(tmp_path, ["1.png", "2.png", "masks/1.png", "masks/2.png", "masks/3.png"])).frames == 2
    )


def test_gap_in_frame_numbers_is_reported(tmp_path):
    assert "4 follows 2" in open_movie(write_images(tmp_path, ["t1.png", "t2.png", "t4.png"])).notes[0]


def test_one_movie_for_each_channel(tmp_path, make_pixels, assert_movie_equals):
    data = make_pixels(3, 2)
    for channel in range(2):
        tifffile.imwrite(tmp_path / f"C{channel + 1}-drops.tif", data[:, channel], photometric="minisblack")
    assert_movie_equals(tmp_path, data, "TC")


def test_stills_keep_their_channels_and_sizes(tmp_path, make_pixels):
    for name, height in (("a_1", 26), ("a_2", 9), ("b_1", 12), ("b_2", 20)):
        for channel in ("BF", "GFP"):
            tifffile.imwrite(tmp_path / f"{name}_{channel}.tif", make_pixels()[:height])
    movie = open_movie(tmp_path, stills=True)
    assert label_images(movie).image.tolist() == [f"{name}_BF.tif" for name in ("a_1", "a_2", "b_1", "b_2")]
    assert [len(movie.read(0, "GFP", position=position)) for position in range(4)] == [26, 9, 12, 20]
    assert open_movie(make_pixels(3), stills=True).positions == 3


@pytest.mark.parametrize(("pattern", "message"), [("{time}.png", "unknown placeholder"), ("x{frame}", "none of its")])
def test_invalid_pattern_is_rejected(tmp_path, pattern, message):
    with pytest.raises(DropscopeError, match=message):
        open_movie(write_images(tmp_path, ["1.png", "2.png"]), pattern=pattern)


def test_info_command_takes_a_pattern(tmp_path, command):
    write_images(tmp_path, ["A01_1.png", "A01_2.png", "B01_1.png", "B01_2.png"])
    assert "4: A01 1, A01 2, B01 1, B01 2" in command("info", tmp_path, "--pattern", "{well}_{position}.png")
