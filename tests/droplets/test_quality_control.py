import html

import pandas as pd
import tifffile

import dropscope
from dropscope.droplets.quality_control import check_run


def test_every_output_shows_the_same_warnings(command, movie, tmp_path):
    pixels = tifffile.imread(movie)[:4, :2]
    pixels[2] = 100
    path = tmp_path / "blank.ome.tif"
    tifffile.imwrite(path, pixels, metadata={"axes": "TCYX", "Channel": {"Name": ["BF", "DAPI"]}})
    summary = dropscope.run_many([path], tmp_path / "batch")
    directory = tmp_path / "batch" / "blank"
    printed = command("run", path, "-o", directory)
    report = html.unescape((directory / "report.html").read_text(encoding="utf-8"))

    warnings = {warning.code: warning for warning in dropscope.open_run(directory).warnings}
    assert warnings["blank_frames"].values == {"frame_count": 1}
    assert set(pd.read_csv(tmp_path / "batch" / "all movies.csv").warning_codes[0].split()) == set(warnings)
    for output in (printed, report, summary.notes[0]):
        assert [code for code, warning in warnings.items() if warning.text not in output] == []


def test_every_still_without_droplets_is_named(reference):
    names = [f"well {index}.tif" for index in range(9)]
    frames = pd.DataFrame({"image": names, "position": range(9), "frame": 0, "droplets": [50] + [0] * 8})
    tables = {name: reference.table(name) for name in reference.table_names} | {"droplets": reference.droplets}
    warnings = check_run(tables | {"frames": frames.assign(focus=1, time_s=0)}, [], reference.manifest.roles)
    (text,) = [warning.text for warning in warnings if warning.code == "blank_frames"]
    assert [name in text for name in names] == [False] + [True] * 8


def test_verbose_logs_the_stages(command, movie, run_directory):
    assert "Measuring" not in command("run", movie, "-o", run_directory)
    assert "Measuring 0 of 6 frames" in command("--verbose", "run", movie, "-o", run_directory)
