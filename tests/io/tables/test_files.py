import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from dropscope.core.errors import DropscopeError
from dropscope.io.tables.files import read_table, write_table

EXPECTED_TABLE = pd.DataFrame(
    {"frame": [0, 3], "x": [1234.5, -0.25], "y": [7.125, 20.0], "note": ["Zürich µ", "plain"]}
)
TEXT_BY_DIALECT = {
    "comma": "frame,x,y,note\n0,1234.5,7.125,Zürich µ\n3,-0.25,20,plain",
    "tabs and Windows": "\ufeffframe\tx\ty\tnote\r\n0\t1234.5\t7.125\tZürich µ\r\n3\t-0.25\t20\tplain\r\n",
    "German": "sep=;\nframe;x;y;note\n0;1.234,5;7,125;Zürich µ\n3;-0,25;20;plain\n",
    "quoted commas": 'frame,x,y,note\n0,"1234,5","7,125",Zürich µ\n3,"-0,25",20,plain\n',
    "thousands": 'frame,x,y,note\n0,"1,234.5",7.125,Zürich µ\n3,\N{MINUS SIGN}0.25,20,plain\n',
    "title and blanks": "Droplets, day 2\n\nframe,x,y,note,\n0,1234.5,7.125,Zürich µ,\n,,,,\n\n3.0,-.25,2e1,plain\n",
    "padded": "frame , x , y , note\n 0 , 1234.5 , 7.125 , Zürich µ\n# paused\n3 , -0.25 , 20 , plain\n",
    "spaces": ' frame  x  y note\n 0  1234.5 7.125 "Zürich µ"\n 3 -0.25  20  plain \n',
}


def write_csv_text(directory, text, encoding="utf-8"):
    (directory / "table.csv").write_bytes(text.encode(encoding))
    return directory / "table.csv"


@pytest.mark.parametrize("style", TEXT_BY_DIALECT)
def test_read_table_detects_text_dialect(tmp_path, style):
    pd.testing.assert_frame_equal(read_table(write_csv_text(tmp_path, TEXT_BY_DIALECT[style])), EXPECTED_TABLE)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_read_table_detects_encoding(tmp_path, encoding):
    pd.testing.assert_frame_equal(
        read_table(write_csv_text(tmp_path, TEXT_BY_DIALECT["comma"], encoding)), EXPECTED_TABLE
    )


def test_read_table_selects_sheet_by_header(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"about": ["notes"]}).to_excel(book, sheet_name="About")
        EXPECTED_TABLE.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
    pd.testing.assert_frame_equal(read_table(tmp_path / "a.xlsx"), EXPECTED_TABLE)


@pytest.mark.parametrize(
    "names",
    [
        ["Frame", "X", "Y"],
        ["FRAME", "POSITION_X", "POSITION_Y"],
        ["t", "centroid-1", "centroid-0"],
        ["Frame No", "XM", "YM"],
        ["Frame No.", "Center X (px)", "y_px"],
        ["ImageNumber", "Location_Center_X", "Location_Center_Y"],
    ],
)
def test_read_table_copies_aliased_columns(names):
    given = EXPECTED_TABLE.set_axis([*names, "Feature 0"], axis=1).assign(**{"Feature 0": 1.5, "nr_cells": 2})
    table = read_table(given)
    pd.testing.assert_frame_equal(table[given.columns], given)
    pd.testing.assert_frame_equal(table[["frame", "x", "y"]], EXPECTED_TABLE.iloc[:, :3])
    assert (table.feature_0[0], table.cells[0]) == (1.5, 2) and "x" not in given


def test_read_table_requires_consistent_length_units():
    given = pd.DataFrame({"frame": [0], "X (µm)": [1.0], "y_um": [2.0], "radius_px": [9]})
    assert "radius" not in read_table(given, any_unit=True)
    assert read_table(given.assign(x_px=5, y_px=6)).x[0] == 5
    with pytest.raises(DropscopeError, match=r"'X \(µm\)' is not in pixels"):
        read_table(given)


def test_other_columns_are_not_reinterpreted(tmp_path):
    text = "frame,x,y,well,gene,day,id,k,k\n0,1,2,007,NA,2024-01-02,12345678901234567890,1,2\n0,1,2,8,SEPT2,,3,1,2\n"
    row = read_table(write_csv_text(tmp_path, text)).iloc[0, 3:].tolist()
    assert row == ["007", "NA", "2024-01-02", "12345678901234567890", 1, 2]


def test_read_table_converts_named_index_to_column():
    assert read_table(EXPECTED_TABLE.set_index("frame")).frame.tolist() == [0, 3]
    assert read_table(EXPECTED_TABLE.set_index("frame", drop=False)).shape == EXPECTED_TABLE.shape


def test_read_table_accepts_header_only(tmp_path):
    assert read_table(write_csv_text(tmp_path, "frame,x,y")).shape == (0, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame,x,z\n0,1,2", "no column 'y'.*'z'"),
        ("frame,x,y\n0,1,2\n1,oops,2", "'x' holds 'oops' in data row 2"),
        ("frame,x,y\n0,1,\n", "'y' has no value in data row 1"),
        ("frame,x,y\n0,inf,1\n", "'x' holds 'inf'"),
        ("frame,x,y\n0.5,1,1\n", "an integer"),
        ("frame,x,y,feature_0\n0,1,1,high\n", "'feature_0' holds 'high'"),
        ("frame,x,x,y\n0,1,2,3\n", "two columns for 'x'"),
        ("frame,x,y\n0,1,5,2,5\n", "row 1 has 5 values"),
        ("frame,x,y,n\n0,1,2,3\n1,1,2", "row 2 has 3 values"),
        ("frame\tx\ty\n0\t1,234\t5\n", "1,234.*decimals or thousands"),
        ("", "empty"),
    ],
)
def test_read_table_reports_invalid_input(tmp_path, text, message):
    with pytest.raises(DropscopeError, match=rf"table\.csv.*{message}"):
        read_table(write_csv_text(tmp_path, text))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "csv.gz", "parquet", "XLSX"])
def test_write_table_round_trip(tmp_path, suffix):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"frame": [0, 1, 2], "x": rng.random(3), "y": rng.random(3) * 1e-7, "p": [np.nan, 0.5, 1]})
    table = table.assign(flag=[True, False, True], **{"=µ, name": ["=1+1", '-a "b"\nc', None]})
    write_table(table, tmp_path / f"a.{suffix}")
    pd.testing.assert_frame_equal(read_table(tmp_path / f"a.{suffix}"), table, rtol=1e-14)


def test_write_table_escapes_formulas(tmp_path):
    table = pd.DataFrame({"=A1": pd.Categorical(["=1+1", "@x"]), "mixed": [-1, "+cmd"], "n": [-1.5, 2]})
    write_table(table, tmp_path / "a.csv.gz")
    lines = gzip.decompress((tmp_path / "a.csv.gz").read_bytes()).decode().replace('"', "").splitlines()
    assert lines == ["'=A1,mixed,n", "'=1+1,'-1,-1.5", "'@x,'+cmd,2"]
    write_table(table, tmp_path / "a.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [("=A1", "s"), ("=1+1", "s"), ("@x", "s")]


def test_write_table_rejects_invalid_outputs(tmp_path):
    path = write_csv_text(tmp_path, "precious")
    with pytest.raises(DropscopeError, match="already exists"):
        write_table(EXPECTED_TABLE, path)
    with pytest.raises(DropscopeError, match=r"must end in \.csv"):
        write_table(EXPECTED_TABLE, tmp_path / "a.xls")
    with pytest.raises(DropscopeError, match=r"1,048,576 rows.*Excel"):
        write_table(pd.DataFrame({"x": np.zeros(2**20)}), tmp_path / "a.xlsx")
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "precious"
