"""Reading and writing of table files, dispatched by extension."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from dropscope.core.errors import DropscopeError, describe_error
from dropscope.core.files import PathLike, atomic_output, check_output_available
from dropscope.core.progress import announce
from dropscope.io.tables.columns import (
    LENGTH_COLUMNS,
    LENGTH_UNIT_COLUMN,
    OPTIONAL_COLUMNS,
    PIXEL_UNITS,
    ColumnHeader,
    deduplicate_names,
    find_columns,
    list_feature_columns,
)
from dropscope.io.tables.csv_writer import write_csv
from dropscope.io.tables.frames import convert_to_frames
from dropscope.io.tables.plate_map import find_plate_grid
from dropscope.io.units import convert_to_seconds

type TableSource = PathLike | pd.DataFrame

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_KEY_COLUMNS = ("frame", "x", "y", "radius")
_MAX_EXACT_INTEGER = 2**53
_MAX_COLUMNS_IN_MESSAGE = 30


def read_table(
    source: TableSource,
    required: Iterable[str] = ("frame", "x", "y"),
    numeric: Iterable[str] = (),
    *,
    optional: Iterable[str] = (),
    any_unit: bool = False,
) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet or Excel table, and copy aliased columns to their standard names.

    Parameters
    ----------
    source
        Path of a table, or a DataFrame, which is not modified.
    required
        Columns that must be present. If required, frame, x, y and radius need a number in every row.
    numeric
        Columns that, if present, must contain only numbers and blanks.
    optional
        Further columns to find by their aliases.
    any_unit
        Whether lengths may have a unit other than pixels.

    Returns
    -------
    pd.DataFrame
        All rows and columns. `attrs["units"]` maps the length columns to their stated units. If x is not in
        pixels, the column `length_unit` holds its unit.
    """
    label = describe_table(source)
    required = tuple(required)
    numeric = tuple(numeric)
    names = [*required, *numeric, *optional, *OPTIONAL_COLUMNS]
    if "x" in required:
        names += ["z", "time_s"]
    table = source if isinstance(source, pd.DataFrame) else _read_file(Path(source), [*names, *_KEY_COLUMNS])
    stored_units = {} if isinstance(source, pd.DataFrame) else table.attrs.get("units", {})
    keep_index = any(table.index.names) and set(table.index.names).isdisjoint(table.columns)
    table = table.reset_index(drop=not keep_index).rename(columns=str)
    stored_units |= _read_length_unit(table, label)
    matches = find_columns(table.columns, dict.fromkeys([*names, *list_feature_columns(table.columns)]), stored_units)
    table = table.set_axis(deduplicate_names(table.columns), axis=1)
    headers = _check_length_units(_choose_headers(table, matches, required, label), required, any_unit, label)

    inferences = []
    # The frame comes last, since it is counted within each position.
    for name, header in sorted(headers.items(), key=lambda item: item[0] == "frame"):
        is_key = name in _KEY_COLUMNS and name in required
        is_converted = name == "time_s" and header.text != name
        column = table[header.text]
        method = ""
        if is_key or is_converted or name in numeric or name.startswith("feature_"):
            column = _parse_numeric_column(column, label, is_required=is_key)
            if name == "frame":
                column, method = convert_to_frames(column, header, table)
                column = _parse_numeric_column(column, label, is_required=is_key, is_integer=True)
        if is_converted:
            column = column * convert_to_seconds(1, header.unit)
        table[name] = column
        if header.text != name and not name.startswith("feature_"):
            inferences.append(f"{name} from {header.text!r}{method}")
    if inferences:
        announce(f"{label}: took {'; '.join(inferences)}.")
    units = {name: header.unit for name, header in headers.items() if header.unit and name in LENGTH_COLUMNS}
    if units.get("x", "") not in PIXEL_UNITS:
        table[LENGTH_UNIT_COLUMN] = units["x"]
    table.attrs = {"units": units}
    return table


def read_plate_map(source: TableSource, optional: Iterable[str]) -> pd.DataFrame:
    """Read a plate map that is drawn like the plate, or else an ordinary table.

    Parameters
    ----------
    source
        Path of a table, or a DataFrame.
    optional
        Columns to find by their aliases in an ordinary table.

    Returns
    -------
    pd.DataFrame
        For a drawn plate, the columns `well` and `outcome`.
    """
    from dropscope.io.tables.spreadsheet import iterate_cell_grids

    if isinstance(source, pd.DataFrame) or Path(source).suffix.lower() in _PARQUET_SUFFIXES:
        table = read_table(source, required=()).astype("string").fillna("")
        sheets: Iterable[pd.DataFrame] = [pd.DataFrame([list(table.columns), *table.to_numpy()])]
    else:
        with _report_read_errors(Path(source)):
            sheets = list(iterate_cell_grids(Path(source), Path(source).suffix.lower() in _WORKBOOK_SUFFIXES))
    grids = (grid for sheet in sheets if (grid := find_plate_grid(sheet, describe_table(source))) is not None)
    return read_table(next(grids, source), required=(), optional=optional)


def describe_table(source: TableSource) -> str:
    """Get the name of a table for a message.

    Parameters
    ----------
    source
        Path of a table, or a DataFrame.
    """
    return "The table" if isinstance(source, pd.DataFrame) else str(source)


@contextmanager
def _report_read_errors(path: Path) -> Iterator[None]:
    if not path.is_file():
        cause = "it is a directory" if path.is_dir() else "there is no such file"
        raise DropscopeError(f"Cannot read {path}: {cause}.")
    try:
        yield
    except Exception as error:
        raise DropscopeError(f"Cannot read {path}: {describe_error(error)}.") from error


def _read_file(path: Path, column_names: list[str]) -> pd.DataFrame:
    from dropscope.io.tables.spreadsheet import read_text, read_workbook

    with _report_read_errors(path):
        if path.suffix.lower() in _PARQUET_SUFFIXES:
            return pd.read_parquet(path)
        read = read_workbook if path.suffix.lower() in _WORKBOOK_SUFFIXES else read_text
        return read(path, cache(lambda row: len(find_columns(row, column_names))))


def _read_length_unit(table: pd.DataFrame, label: str) -> dict[str, str]:
    units = table[LENGTH_UNIT_COLUMN].dropna().unique() if LENGTH_UNIT_COLUMN in table else []
    if len(units) > 1:
        raise DropscopeError(f"{label}: column '{LENGTH_UNIT_COLUMN}' holds both {units[0]} and {units[1]}.")
    return {name: str(unit) for unit in units for name in LENGTH_COLUMNS}


def _choose_headers(
    table: pd.DataFrame, matches: dict[str, list[ColumnHeader]], required: Sequence[str], label: str
) -> dict[str, ColumnHeader]:
    """Choose one header for each standard name, and reject aliases whose values contradict them."""
    frame_count = table[matches["frame"][0].text].nunique() if "frame" in matches else 1
    headers = {}
    for name, (header, *duplicates) in matches.items():
        if duplicates:
            raise DropscopeError(
                f"{label} has two columns for '{name}': {header.text!r} and {duplicates[0].text!r}. Rename one."
            )
        values = table[header.text]
        is_row_id = name == "track" and header.name == "id" and frame_count > 1 and values.is_unique
        is_planar = name == "z" and header.text != name and (values.isna() | values.eq(0)).all()
        if not (is_row_id or is_planar):
            headers[name] = header
    if missing := [name for name in required if name not in headers]:
        available = ", ".join(map(repr, table.columns[:_MAX_COLUMNS_IN_MESSAGE])) or "none"
        raise DropscopeError(f"{label} has no column {' or '.join(map(repr, missing))}. Its columns are: {available}.")
    return headers


def _check_length_units(
    headers: dict[str, ColumnHeader], required: Sequence[str], any_unit: bool, label: str
) -> dict[str, ColumnHeader]:
    """Reject a required length column in an inconsistent unit, and drop an optional one from `headers`."""
    lengths = {name: headers[name].unit for name in LENGTH_COLUMNS if name in headers}
    units = {name: "" if unit in PIXEL_UNITS else unit for name, unit in lengths.items()}
    expected_unit = units.get("x", "") if any_unit else ""
    for name, unit in units.items():
        if unit == expected_unit or (headers[name].text == name and not unit):
            continue
        if name in required:
            raise DropscopeError(
                f"{label}: column {headers[name].text!r} is not in {expected_unit or 'pixels'}. Convert it."
            )
        del headers[name]
    return headers


def _parse_numeric_column(column: pd.Series, label: str, is_required: bool, is_integer: bool = False) -> pd.Series:
    numbers = column if column.dtype.kind in "biuf" else pd.to_numeric(column.astype(object), errors="coerce")
    values = numbers.to_numpy(float, na_value=np.nan)
    is_blank = column.isna().to_numpy()
    is_invalid = ~(np.abs(values) < _MAX_EXACT_INTEGER) | (is_integer & (values != np.round(values)))
    if (rows := np.flatnonzero(is_invalid & (is_required | ~is_blank))).size:
        problem = "has no value" if is_blank[rows[0]] else f"holds '{column.iloc[rows[0]]}'"
        expected = "an integer" if is_integer else "a number"
        raise DropscopeError(
            f"{label}: column {column.name!r} {problem} in data row {rows[0] + 1}, where {expected} is needed."
        )
    if is_integer and not is_blank.any():
        return numbers.astype(np.int64)
    return numbers.astype(float) if is_required and not isinstance(numbers.dtype, np.dtype) else numbers


def check_table_output(path: PathLike, overwrite: bool = False) -> Path:
    """Check the extension and availability of an output path, before a long computation.

    Parameters
    ----------
    path
        Output path.
    overwrite
        Whether to replace an existing output.
    """
    if not Path(path).name.lower().endswith(TABLE_SUFFIXES):
        raise DropscopeError(f"Cannot write a table as {path}: its name must end in {', '.join(TABLE_SUFFIXES)}.")
    return check_output_available(path, overwrite)


def write_table(table: pd.DataFrame, path: PathLike, overwrite: bool = False) -> None:
    """Write a table atomically as CSV, TSV, Parquet or Excel.

    Parameters
    ----------
    table
        Table to write. Its index is omitted.
    path
        Output path, whose extension selects the format.
    overwrite
        Whether to replace an existing output.
    """
    name = check_table_output(path, overwrite).name.lower()
    if name.endswith(".xlsx"):
        from dropscope.io.export.excel import write_workbook

        write_workbook({"table": table}, path, overwrite)
        return
    mixed_columns = [name for name in table if pd.api.types.infer_dtype(table[name]) in ("mixed", "mixed-integer")]
    table = table.astype(dict.fromkeys(mixed_columns, "string"))
    with atomic_output(path, overwrite) as temporary_path:
        if name.endswith(".parquet"):
            table.to_parquet(temporary_path, index=False)
        else:
            write_csv(table, temporary_path, "," if ".csv" in Path(name).suffixes[-2:] else "\t")
