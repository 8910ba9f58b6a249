import pandas as pd
import pytest

from dropscope import DropscopeError
from dropscope.io.tables.samples import read_sample_sheet


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "day 1").mkdir()
    for name in ("a.nd2", "b.nd2"):
        (tmp_path / "day 1" / name).touch()
    return tmp_path


@pytest.mark.parametrize(
    "content",
    [
        b"movie,donor,dose\nday 1/a.nd2,007,0.5\nday 1/b.nd2,012,2\n",
        b"\xef\xbb\xbfScreen;;\r\n\r\nMovie;donor;dose;\r\nday 1\\a.nd2;007;0,5;\r\n;;;\r\nday 1\\b.nd2 ;012;2;\r\n",
        'File name\tdonor\tdose\n"""day 1/a.nd2"""\t007\t0.5\nday 1/b.nd2\t012\t2\n'.encode("utf-16"),
    ],
)
def test_sheet_is_read_as_users_save_it(content, directory):
    (directory / "samples.csv").write_bytes(content)
    sheet, paths = read_sample_sheet(directory / "samples.csv")
    assert paths == [directory / "day 1" / name for name in ("a.nd2", "b.nd2")]
    assert sheet.drop(columns="movie").to_dict("list") == {"donor": ["007", "012"], "dose": [0.5, 2]}


@pytest.mark.parametrize(
    ("movies", "message"),
    [
        (["x.nd2", "day 1/a.nd2", "y*.tif"], r"'x\.nd2', 'y\*\.tif'"),
        (["day 1/a.nd2", "./day 1/a.nd2"], "twice"),
        (["day 1/a.nd2", None], "data row 2"),
        ([], "no movie"),
    ],
)
def test_invalid_sheet_is_refused(movies, message, directory):
    pd.DataFrame({"movie": movies}).assign(donor="A").to_csv(directory / "samples.csv", index=False)
    with pytest.raises(DropscopeError, match=message):
        read_sample_sheet(directory / "samples.csv")
