"""Writer of CSV and TSV files that are safe to open in a spreadsheet."""

import csv
import io
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dropscope.io.tables.columns import FORMULA_PREFIX_PATTERN

_BATCH_CELLS = 1 << 20


def write_csv(table: pd.DataFrame, path: Path, delimiter: str) -> None:
    """Write a table as delimited UTF-8 text, without its index.

    Parameters
    ----------
    table
        Table to write.
    path
        Output path. The extension .gz enables compression.
    delimiter
        Field separator.
    """
    header = _escape_formulas(pa.array(list(map(str, table.columns)), pa.string()))
    columns = [_escape_formulas(pa.array(column, from_pandas=True)) for _, column in table.items()]
    text_columns = [column for column in [header, *columns] if pa.types.is_string(column.type)]
    header_line = io.StringIO()
    csv.writer(header_line, delimiter=delimiter, lineterminator="\n").writerow(header.to_pylist())
    # Without a byte-order mark Excel garbles anything beyond ASCII; with one, some other programs do.
    is_ascii = all(pc.all(pc.string_is_ascii(column), min_count=0).as_py() for column in text_columns)
    with pa.output_stream(path) as stream:
        stream.write(header_line.getvalue().encode("utf-8" if is_ascii else "utf-8-sig"))
        batch_rows = max(_BATCH_CELLS // max(len(columns), 1), 1)
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=delimiter, batch_size=batch_rows)
        pyarrow.csv.write_csv(pa.table(columns, names=header.to_pylist()), stream, options)


def _escape_formulas(column: pa.Array) -> pa.Array:
    """Prefix formula-like text with an apostrophe, which `read_table` removes."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type not in (pa.string(), pa.large_string()):
        return column
    return pc.replace_substring_regex(column.cast(pa.string()), f"^({FORMULA_PREFIX_PATTERN})", r"'\1")
