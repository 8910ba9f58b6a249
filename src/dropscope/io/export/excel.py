"""Writer of Excel workbooks. Text is never written as a formula.

XlsxWriter makes the workbook and its header rows. It writes cell by cell, which is slow for large tables, so the data
rows are formatted column by column with Arrow and inserted.
"""

import io
import math
import re
import zipfile
from collections.abc import Iterator, Mapping
from xml.sax.saxutils import escape

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xlsxwriter

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike, atomic_output
from dropscope.core.parallel import map_in_threads

MAX_ROWS = 1_048_575
MAX_COLUMNS = 16_384

_MAX_SHEET_NAME_LENGTH = 31
_MIN_COLUMN_WIDTH = 9
_MAX_COLUMN_WIDTH = 40
_MAX_TEXT_LENGTH = 32_767
_BATCH_CELLS = 1 << 19
_MAX_WORKERS = 2  # Compressing takes half as long as formatting, so more would only hold memory.
_ZIP64_CELL_COUNT = 20_000_000
_EMPTY_CELL = "<c/>"
# Characters that XML forbids, and an underscore that Excel would take for the start of their escape sequence.
_UNSAFE_TEXT_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def write_workbook(sheets: Mapping[str, pd.DataFrame], path: PathLike, overwrite: bool = False) -> None:
    """Write tables atomically as the sheets of a workbook.

    Parameters
    ----------
    sheets
        Tables by sheet name.
    path
        Output path.
    overwrite
        Whether to replace an existing output.
    """
    for table in sheets.values():
        if len(table) > MAX_ROWS or table.shape[1] > MAX_COLUMNS:
            raise DropscopeError(
                f"Cannot write {path}: the table has {len(table):,} rows and {table.shape[1]:,} columns, and Excel "
                f"holds at most {MAX_ROWS:,} and {MAX_COLUMNS:,}. Write .csv or .parquet instead."
            )
    with (
        zipfile.ZipFile(_build_empty_workbook(sheets)) as template,
        atomic_output(path, overwrite) as temporary_path,
        zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as workbook,
    ):
        tables = {f"xl/worksheets/sheet{number}.xml": table for number, table in enumerate(sheets.values(), 1)}
        for name in template.namelist():
            if name not in tables:
                workbook.writestr(name, template.read(name))
                continue
            # The stated dimension covers only the header, and is optional.
            head, tail = re.sub(rb"<dimension [^>]*>", b"", template.read(name)).split(b"</sheetData>")
            with workbook.open(name, "w", force_zip64=tables[name].size > _ZIP64_CELL_COUNT) as stream:
                stream.write(head)
                stream.writelines(_format_rows(tables[name]))
                stream.write(b"</sheetData>" + tail)


def _build_empty_workbook(sheets: Mapping[str, pd.DataFrame]) -> io.BytesIO:
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as workbook:
        header_format = workbook.add_format({"bold": True})
        for sheet_name, table in sheets.items():
            sheet = workbook.add_worksheet(sheet_name[:_MAX_SHEET_NAME_LENGTH])
            sheet.freeze_panes(1, 0)
            for column, name in enumerate(list(map(str, table.columns)) or [""]):
                sheet.set_column(column, column, min(max(len(name) + 2, _MIN_COLUMN_WIDTH), _MAX_COLUMN_WIDTH))
                sheet.write_string(0, column, name, header_format)
    return content


def _format_rows(table: pd.DataFrame) -> Iterator[bytes]:
    """Format the rows as SpreadsheetML, in batches. Cell references are optional, since no cell is skipped."""
    batch_rows = max(_BATCH_CELLS // max(table.shape[1], 1), 1)

    def format_batch(start: int) -> bytes:
        batch = table.iloc[start : start + batch_rows]
        cells = [_format_cells(column) for _, column in batch.items()]
        numbers = pa.array(range(start + 2, start + 2 + len(batch))).cast(pa.string())
        rows = pc.binary_join_element_wise('<row r="', numbers, '">', *cells, "</row>", "")
        return b"".join(rows.cast(pa.binary()).to_pylist())

    return map_in_threads(format_batch, range(0, len(table), batch_rows), _MAX_WORKERS)


def _format_cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "biuf":
        values = pa.array(column, from_pandas=True)
        is_boolean = column.dtype.kind == "b"
        text = (values.cast(pa.int8()) if is_boolean else values).cast(pa.string())
        cells = pc.binary_join_element_wise('<c t="b"><v>' if is_boolean else "<c><v>", text, "</v></c>", "")
        if column.dtype.kind != "f" or not pc.any(pc.is_inf(values)).as_py():
            return cells.fill_null(_EMPTY_CELL)
    return pa.array(map(_format_cell, column.to_numpy(object, na_value=None)), pa.string())


def _format_cell(value: object) -> str:
    if value is None:
        return _EMPTY_CELL
    if isinstance(value, bool):
        return f'<c t="b"><v>{value:d}</v></c>'
    if isinstance(value, float | int) and math.isfinite(value):
        return f"<c><v>{value}</v></c>"
    text = _UNSAFE_TEXT_PATTERN.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value)[:_MAX_TEXT_LENGTH])
    return f'<c t="inlineStr"><is><t xml:space="preserve">{escape(text)}</t></is></c>'
