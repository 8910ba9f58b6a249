"""Reader of plate maps that are drawn like the plate: row letters down the side, column numbers across the top."""

import re

import pandas as pd

from dropscope.core.errors import DropscopeError

_ROW_LETTER_PATTERN = re.compile(r"[A-Pa-p]")
_COLUMN_NUMBER_PATTERN = re.compile(r"0?(2[0-4]|1\d|[1-9])(\.0)?")


def find_plate_grid(cells: pd.DataFrame, label: str) -> pd.DataFrame | None:
    """Find a drawn plate among any titles and notes.

    Parameters
    ----------
    cells
        All cells of a sheet as stripped text, with no header.
    label
        The table's name, for messages.

    Returns
    -------
    pandas.DataFrame or None
        The columns `well` and `outcome`, with one row per well, or None if the sheet holds no drawn plate.
    """
    rows = [row for row in cells.to_numpy().tolist() if any(row)]
    grids = [grid for index in range(len(rows)) if (grid := _read_grid(rows[index], rows[index + 1 :]))]
    if len(grids) > 1:
        raise DropscopeError(f"{label} holds {len(grids)} drawn plates. List them in the columns plate, well, outcome.")
    return pd.DataFrame(grids[0], columns=["well", "outcome"]) if grids else None


def _read_grid(header: list[str], following_rows: list[list[str]]) -> list[tuple[str, str | None]]:
    numbers = {index: int(match[1]) for index, cell in enumerate(header) if (match := _match_number(cell))}
    if len(numbers) < 2 or len({number - index for index, number in numbers.items()}) > 1:
        return []
    first_index = min(numbers)
    if any(map(_ROW_LETTER_PATTERN.fullmatch, header[:first_index])):
        return []
    wells: list[tuple[str, str | None]] = []
    for row in following_rows:
        # Some programs omit the empty corner cell, which shifts the header one cell to the left.
        letter_index = max(first_index - 1, 0)
        if not _ROW_LETTER_PATTERN.fullmatch(row[letter_index]):
            break
        outcomes = row[letter_index + 1 :]
        pairs = zip(numbers.values(), outcomes, strict=False)
        wells += [(f"{row[letter_index].upper()}{number:02}", outcome or None) for number, outcome in pairs]
    return wells


def _match_number(cell: str) -> re.Match[str] | None:
    return _COLUMN_NUMBER_PATTERN.fullmatch(cell)
