"""The sample sheet: one row per movie, with any columns that describe it."""

import glob
from pathlib import Path

import pandas as pd

from dropscope.core.errors import DropscopeError
from dropscope.core.text import format_list
from dropscope.io.tables.columns import OPTIONAL_COLUMNS, find_columns
from dropscope.io.tables.files import TableSource, describe_table, read_table


def read_sample_sheet(source: TableSource) -> tuple[pd.DataFrame, list[Path]]:
    """Read a sample sheet, and check that each of its movies exists and is listed once.

    Parameters
    ----------
    source
        A CSV, TSV or Excel file, or a table, with a column `movie`. Relative paths start at the file's directory, or
        for a table at the working directory.

    Returns
    -------
    sheet : pandas.DataFrame
        `movie` as it was written, and then the other columns that have any value.
    paths : list of pathlib.Path
        The absolute path of each row's movie.
    """
    label = describe_table(source)
    sheet = _drop_alias_copies(read_table(source, required=("movie",)))
    sheet = sheet.dropna(how="all").reset_index(drop=True)
    if sheet.empty:
        raise DropscopeError(f"{label} lists no movie.")
    if len(blank_rows := sheet.index[sheet.movie.isna()]):
        raise DropscopeError(f"{label}: column 'movie' has no value in data row {blank_rows[0] + 1}.")
    directory = Path() if isinstance(source, pd.DataFrame) else Path(source).parent
    names = [str(name) for name in sheet.movie]
    paths = [_resolve_path(name, directory) for name in names]
    if missing := [name for name, path in zip(names, paths, strict=True) if not _exists(path)]:
        raise DropscopeError(
            f"{label} lists movies that do not exist: {', '.join(map(repr, missing))}. Relative paths start at "
            f"{directory.absolute()}."
        )
    if repeated := pd.Series(names)[pd.Series([path.resolve() for path in paths]).duplicated()].tolist():
        raise DropscopeError(f"{label} lists {format_list(list(map(repr, repeated)))} twice. A movie is one sample.")
    return sheet.assign(movie=names).dropna(axis=1, how="all"), paths


def _drop_alias_copies(table: pd.DataFrame) -> pd.DataFrame:
    """Leave one of each pair of a column and the copy that `read_table` makes under its standard name."""
    own_names = table.columns.drop(["movie", *OPTIONAL_COLUMNS], errors="ignore")
    for name, (header, *_) in find_columns(own_names, [*OPTIONAL_COLUMNS, "movie"]).items():
        if name in table and table[name].equals(table[header.text]):
            table = table.drop(columns=header.text if name == "movie" else name)
    return table[["movie", *table.columns.drop("movie")]]


def _resolve_path(name: str, directory: Path) -> Path:
    """Resolve a cell of `movie`, which may have the quotes and separators of a path copied in Windows."""
    return (directory / Path(name.strip().strip('"').replace("\\", "/")).expanduser()).absolute()


def _exists(path: Path) -> bool:
    return path.exists() or bool(glob.glob(str(Path(glob.escape(str(path.parent))) / path.name)))  # noqa: PTH207
