"""Parsing of text and Excel tables with unknown delimiter, decimal separator and header row.

The header is the leading row, split by the delimiter, that contains the most recognized column names. Cells are
read as text and then converted column by column.
"""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from bs4 import UnicodeDammit

from dropscope.core.types import BoolArray
from dropscope.io.tables.columns import FORMULA_PREFIX_PATTERN

type HeaderScore = Callable[[tuple[str, ...]], int]
"""Count the recognized column names in a row."""

MAX_TITLE_ROWS = 100
MAX_BYTES = 2 << 30

_BLOCK_BYTES = 1 << 27  # Most files are one block, which needs no joining.
_LINE_PATTERN = re.compile(r"[^\r\n]+")
_DELIMITERS = ",\t;| "
_TRACKMATE_EXTRA_HEADER_ROWS = 3
_MISSING_VALUES = pa.array(["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "-"])
_SAMPLE_ROWS = 100
_MIN_IDENTIFIER_DIGITS = 19
_MINUS = "\N{MINUS SIGN}"
_DIGIT_GROUP_SEPARATORS = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_COMMA_NUMBER_PATTERN = rf"^[+{_MINUS}-]?[\d.{_DIGIT_GROUP_SEPARATORS}]*\d,[\d,.]+([eE][+-]?\d+)?$"
_DECIMAL_POINT_PATTERN = r"^[+-]?((0|\d{4,})\.\d+|[\d,]*\.(\d{1,2}|\d{4,}))$"


def read_text(path: Path, score_header: HeaderScore) -> pd.DataFrame:
    """Read a delimited text file.

    Parameters
    ----------
    path
        Path of the file.
    score_header
        Function that counts the recognized column names in a row.
    """

    def rank_candidate(candidate: tuple[re.Match[str], str, list[str]]) -> tuple[int, bool]:
        _, delimiter, cells = candidate
        return _rank_header(cells, score_header, is_preferred_delimiter=delimiter != " ")

    text = _decode_file(path)
    lines = list(islice(_LINE_PATTERN.finditer(text), MAX_TITLE_ROWS))
    candidates = [(line, delimiter, _split_line(line[0], delimiter)) for line in lines for delimiter in _DELIMITERS]
    if not candidates:
        raise ValueError("it is empty")
    line, delimiter, header = max(candidates, key=rank_candidate)
    start = line.end()
    if delimiter == " ":
        text, start = re.sub(r"(?m)^ | (?=\r?$)", "", re.sub(r"[ \t]+", " ", text[start:])), 0
    return _build_table(header, _parse_rows(text, start, delimiter, len(header)), delimiter)


def read_workbook(path: Path, score_header: HeaderScore) -> pd.DataFrame:
    """Read the first sheet that has the best-scoring header.

    Parameters
    ----------
    path
        Path of the file.
    score_header
        Function that counts the recognized column names in a row.
    """
    sheets = _read_sheets(path)
    rows = [(sheet, row) for sheet in sheets for row in range(min(len(sheet), MAX_TITLE_ROWS))]
    if not rows:
        raise ValueError("it is empty")
    ranks = [_rank_header(list(sheet.iloc[row]), score_header) for sheet, row in rows]
    sheet, row = rows[ranks.index(max(ranks))]
    columns = [pa.chunked_array([pa.array(sheet[name].iloc[row + 1 :].tolist(), pa.string())]) for name in sheet]
    return _build_table(list(sheet.iloc[row]), columns, "\t")


def iterate_cell_grids(path: Path, is_workbook: bool) -> Iterator[pd.DataFrame]:
    """Yield the leading rows as stripped text with no header: of each sheet, or split by each delimiter.

    Parameters
    ----------
    path
        The file.
    is_workbook
        Whether it is an Excel or OpenDocument file.
    """
    if is_workbook:
        grids = [sheet.head(MAX_TITLE_ROWS) for sheet in _read_sheets(path)]
    else:
        lines = _decode_file(path).splitlines()[:MAX_TITLE_ROWS]
        splits = ([_split_line(line, delimiter) for line in lines] for delimiter in _DELIMITERS)
        grids = [pd.DataFrame(zip_longest(*rows, fillvalue="")).T for rows in splits]
    for grid in grids:
        yield grid.fillna("").map(str.strip)


def _read_sheets(path: Path) -> list[pd.DataFrame]:
    return list(pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="calamine").values())


def _decode_file(path: Path) -> str:
    with pa.input_stream(path) as stream:
        content = b"".join(islice(iter(lambda: stream.read(_BLOCK_BYTES), b""), MAX_BYTES // _BLOCK_BYTES + 1))
    if len(content) > MAX_BYTES:
        raise ValueError(f"it holds more than {MAX_BYTES >> 30} GB of text. Save it as Parquet")
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text[:1000]:
        raise ValueError("it is not a text table")
    return text


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(
        csv.reader([line.strip() if delimiter == " " else line], delimiter=delimiter, skipinitialspace=True), []
    )


def _rank_header(
    row: Sequence[str], score_header: HeaderScore, is_preferred_delimiter: bool = True
) -> tuple[int, bool]:
    cells = [cell for cell in map(str.strip, row) if cell]
    names = tuple(cell for cell in cells if cell[0].isalpha())
    return score_header(names), is_preferred_delimiter and len(cells) > 1


def _parse_rows(text: str, start: int, delimiter: str, column_count: int) -> list[pa.ChunkedArray]:
    """Parse the cells as text, or as floats in columns that plainly hold them, which is several times faster.

    The rows begin at index `start` of `text`. Trailing delimiters are allowed; extra values and a truncated last row
    are errors.
    """
    names = [str(index) for index in range(column_count)]
    text_types = dict.fromkeys(names, pa.string())
    first_line = _LINE_PATTERN.search(text, start)
    first_cells = zip(names, _split_line(first_line[0] if first_line else "", delimiter), strict=False)
    float_types = {name: pa.float64() for name, cell in first_cells if re.match(_DECIMAL_POINT_PATTERN, cell)}
    content = pa.py_buffer(text.encode()).slice(len(text[:start].encode()))
    for column_types in (text_types | float_types, text_types):
        with suppress(pa.ArrowInvalid):
            return pyarrow.csv.read_csv(
                content,
                pyarrow.csv.ReadOptions(column_names=names),
                pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=text.find('"', start) >= 0),
                pyarrow.csv.ConvertOptions(column_types=column_types, null_values=_MISSING_VALUES.to_pylist()),
            ).columns
    lines = text[start:].splitlines(True)
    rows = [row for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True) if any(row)]
    rows = [row for row in rows if "".join(row).strip() and not row[0].startswith("#")]
    for row_number, row in enumerate(rows, 1):
        is_truncated = len(row) < column_count and row_number == len(rows) and text[-1] not in "\r\n"
        if is_truncated or "".join(row[column_count:]).strip():
            raise ValueError(
                f"row {row_number} has {len(row)} values and the header has {column_count}: {delimiter.join(row)[:80]}"
            )
    return [
        pa.chunked_array([[row[index] if index < len(row) else "" for row in rows]], pa.string())
        for index in range(column_count)
    ]


def _build_table(header: list[str], columns: list[pa.ChunkedArray], delimiter: str) -> pd.DataFrame:
    header = [name.strip() for name in header]
    columns = [_parse_plain_integers(column) if _is_text(column) else column for column in columns]
    columns = [pc.utf8_trim_whitespace(column) if _is_text(column) else column for column in columns]
    units = _parse_trackmate_units(header, columns)
    column_indices = [index for index, column in enumerate(columns) if header[index] or _find_filled(column).any()]
    texts = [columns[index][_TRACKMATE_EXTRA_HEADER_ROWS if units else 0 :] for index in column_indices]
    if all(_is_text(column) or column.null_count for column in texts):  # Otherwise no row is blank.
        row_mask = np.any(list(map(_find_filled, texts)), axis=0)
        texts = [column.filter(row_mask) for column in texts]
    numbers = [_parse_numbers(text) if _is_text(text) else text for text in texts]
    decimal = _infer_decimal_separator(texts, numbers, delimiter)
    values = [
        _parse_localized_column(text, decimal) if parsed is None or (decimal == "," and _is_text(text)) else parsed
        for text, parsed in zip(texts, numbers, strict=True)
    ]
    table = pa.table(values, names=list(map(str, column_indices))).to_pandas()
    table.columns = [
        re.sub(f"^'(?={FORMULA_PREFIX_PATTERN})", "", header[index]) or f"column_{index + 1}"
        for index in column_indices
    ]
    table.attrs = {"units": units}
    return table


def _parse_trackmate_units(header: list[str], columns: list[pa.ChunkedArray]) -> dict[str, str]:
    """Parse the units in the last of the four header rows that TrackMate writes since version 7."""
    first_rows = {
        name: column[:_TRACKMATE_EXTRA_HEADER_ROWS].to_pylist() for name, column in zip(header, columns, strict=True)
    }
    if ["X", "X"] not in [cells[:-1] for cells in first_rows.values()]:
        return {}
    return {name: cells[-1].strip("( )").lower() for name, cells in first_rows.items()}


def _get_thousands_separator_pattern(decimal: str) -> str:
    return f"[{',' if decimal == '.' else '.'}{_DIGIT_GROUP_SEPARATORS}]"


def _get_grouped_number_pattern(decimal: str) -> str:
    return rf"^[+{_MINUS}-]?[1-9]\d{{0,2}}({_get_thousands_separator_pattern(decimal)}\d{{3}})+([{decimal}]\d*)?$"


def _is_text(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type)


def _has_match(column: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def _has_decimal_points(column: pa.ChunkedArray) -> bool:
    return _has_match(column, _DECIMAL_POINT_PATTERN) if _is_text(column) else pa.types.is_floating(column.type)


def _find_filled(column: pa.ChunkedArray) -> BoolArray:
    return np.asarray(pc.not_equal(column, "") if _is_text(column) else column.is_valid(), bool)


def _parse_plain_integers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert a column that holds only short integers without leading zeros. Any other is returned as it is."""
    with suppress(pa.ArrowInvalid):
        column[:_SAMPLE_ROWS].cast(pa.int64())
        lengths = pc.binary_length(column)
        is_identifier = pc.and_(pc.starts_with(column, "0"), pc.greater(lengths, 1))
        if len(column) and pc.max(lengths).as_py() < _MIN_IDENTIFIER_DIGITS and not pc.any(is_identifier).as_py():
            return column.cast(pa.int64())
    return column


def _replace_missing(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.is_in(column, _MISSING_VALUES), None, column)


def _parse_numbers(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    for arrow_type in (pa.int64(), pa.float64()):
        try:
            _replace_missing(column[:_SAMPLE_ROWS]).cast(arrow_type)  # Fails early on a text column.
            numbers = _replace_missing(column).cast(arrow_type)
        except pa.ArrowInvalid:
            continue
        # 007, 0x1F and a 20-digit barcode are identifiers, which would not survive conversion to numbers.
        sample = pa.chunked_array([column.unique()]) if arrow_type == pa.int64() else column[:1000]
        return None if _has_match(sample, rf"^0[\dxX]|^\d{{{_MIN_IDENTIFIER_DIGITS},}}$") else numbers
    return None


def _infer_decimal_separator(
    texts: list[pa.ChunkedArray], numbers: list[pa.ChunkedArray | None], delimiter: str
) -> str:
    """Infer the decimal separator from unambiguous numbers, since 1,234 can be read in two ways."""
    unparsed = (
        pa.chunked_array([text.unique()]) for text, parsed in zip(texts, numbers, strict=True) if parsed is None
    )
    commas = pa.chunked_array(
        [
            chunk
            for text in unparsed
            for chunk in text.filter(pc.match_substring_regex(text, _COMMA_NUMBER_PATTERN)).chunks
        ],
        "string",
    )
    if not len(commas):
        return "."
    if not pc.all(pc.match_substring_regex(commas, _get_grouped_number_pattern("."))).as_py():
        return ","
    if delimiter == "," or any(map(_has_decimal_points, texts)):
        return "."
    if delimiter == ";":
        return ","
    raise ValueError(f"in {commas[0]} the comma could mark decimals or thousands. Save the numbers with a point")


def _parse_localized_column(column: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    """Parse a column as localized numbers, as Booleans or else as text."""
    encoded = column.dictionary_encode().combine_chunks()
    if len(encoded.dictionary) < len(column) // 2:
        return _parse_localized_column(pa.chunked_array([encoded.dictionary]), decimal).take(encoded.indices)
    normalized = pc.replace_substring(column, _MINUS, "-")
    # A column that uses points for decimals keeps them, whatever the other columns do.
    if decimal == "." or not _has_match(column, _DECIMAL_POINT_PATTERN):
        normalized = pc.if_else(
            pc.match_substring_regex(normalized, _get_grouped_number_pattern(decimal)),
            pc.replace_substring_regex(normalized, _get_thousands_separator_pattern(decimal), ""),
            normalized,
        )
    if (numbers := _parse_numbers(pc.replace_substring(normalized, decimal, "."))) is not None:
        return numbers
    text = pc.if_else(pc.equal(column, ""), None, column)
    if pc.all(pc.is_in(pc.utf8_lower(text.drop_null()), pa.array(["true", "false"]))).as_py():
        return text.cast(pa.bool_())
    return pc.replace_substring_regex(text, f"^'({FORMULA_PREFIX_PATTERN})", r"\1")
