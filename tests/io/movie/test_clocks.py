"""Times and pixel sizes of movies with one file for each time point."""

import json

import pytest
import tifffile

from dropscope.io.movie.movie import open_movie
from tests.io.writers import write_nd2


def get_times(directory):
    times = open_movie(directory).times_s()
    return times if times is None else times.round(2).tolist()


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        (["2026-03-29T01:20:00+01:00", "2026-03-29T01:50:00+01:00", "2026-03-29T03:20:00+02:00"], [0, 1800, 3600]),
        ([f"2026-03-29T0{time}:00" for time in ("1:00", "1:30", "3:00", "3:30")], [0, 1800, 3600, 5400]),
        ([f"2026-10-25T0{time}:00" for time in ("2:00", "2:30", "2:00", "2:30")], [0, 1800, 3600, 5400]),
        ([f"2026-03-30T0{time}:00" for time in ("1:00", "1:30", "3:00", "3:30")], [0, 1800, 7200, 9000]),
    ],
)
def test_ome_dates_across_daylight_saving_changes(tmp_path, make_pixels, dates, expected):
    for frame, date in enumerate(dates):
        tifffile.imwrite(tmp_path / f"t{frame}.ome.tif", make_pixels(), metadata={"AcquisitionDate": date})
    assert get_times(tmp_path) == expected


@pytest.mark.parametrize(
    ("elapsed_ms", "fields", "expected"),
    [
        ([95, 110, 142], {}, None),
        ([95, 110, 142], {"ReceivedTime": "2026-05-01 1{frame}:00:00.000 +0200"}, [0, 3600, 7200]),
        ([100, 200, 300], {"FrameIndex": "{frame}", "Time": "2026-05-01 10:00:00 -0700"}, [0, 0.1, 0.2]),
        ([0, 60_000, 120_000], {}, [0, 60, 120]),
    ],
)
def test_micromanager_elapsed_times_need_a_common_clock(tmp_path, make_pixels, elapsed_ms, fields, expected):
    for frame in range(3):
        info = {key: value.format(frame=frame) for key, value in fields.items()} | {"ElapsedTime-ms": elapsed_ms[frame]}
        tifffile.imwrite(tmp_path / f"t{frame}.tif", make_pixels(), imagej=True, metadata={"Info": json.dumps(info)})
    assert get_times(tmp_path) == expected


def test_nd2_files_are_aligned_by_their_start_dates(tmp_path, make_pixels):
    for frame in range(3):
        write_nd2(tmp_path / f"t{frame}.nd2", [make_pixels()[..., None]], {}, ["BF"], julian_day=2460762.5 + frame / 48)
    assert get_times(tmp_path) == [0, 1800, 3600]


def test_metaseries_stamps_and_calibration(tmp_path, make_pixels):
    for frame, minute in enumerate(["00", "05", "20"]):
        properties = {"spatial-calibration-state": "on", "spatial-calibration-units": "um"}
        properties |= {"spatial-calibration-x": 1.3, "acquisition-time-local": f"20250102 10:{minute}:00.250"}
        elements = "".join(f'<prop id="{key}" value="{value}"/>' for key, value in properties.items())
        description = f"<MetaData><PlaneInfo>{elements}</PlaneInfo></MetaData>"
        tifffile.imwrite(tmp_path / f"exp_t{frame + 1}.TIF", make_pixels(), description=description, metadata=None)
    assert (get_times(tmp_path), open_movie(tmp_path).pixel_size_um) == ([0, 300, 1200], 1.3)


@pytest.mark.parametrize("stamps", [["00d23h30m", "01d00h30m"], ["2025y12m31d_23h30m", "2026y01m01d_00h30m"]])
def test_times_come_from_names_if_files_have_none(tmp_path, make_pixels, stamps):
    for stamp in stamps:
        tifffile.imwrite(tmp_path / f"VID3_C2_1_{stamp}.tif", make_pixels())
    assert get_times(tmp_path) == [0, 3600]


def test_files_of_two_magnifications_have_no_pixel_size(tmp_path, make_pixels):
    for frame, size_um in enumerate([0.65, 1.3]):
        tifffile.imwrite(tmp_path / f"{frame}.ome.tif", make_pixels(), metadata={"PhysicalSizeX": size_um})
    movie = open_movie(tmp_path)
    assert movie.pixel_size_um is None and "differ in pixel size" in movie.notes[0]
