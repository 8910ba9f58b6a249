"""Microwell plates: well names, and plate maps of outcomes."""

import re
from string import ascii_uppercase

import pandas as pd

from dropscope.core.errors import DropscopeError

ROW_COUNT_BY_WELL_COUNT = {6: 2, 12: 3, 24: 4, 48: 6, 96: 8, 384: 16}
WELL_PATTERN = re.compile(r"(?<![A-Z0-9])([A-P])0?(2[0-4]|1\d|[1-9])(?![A-Z0-9])", re.IGNORECASE)


def assign_well(cell_index: int, well_count: int) -> tuple[int, str]:
    """Assign a plate, numbered from 1, and a well such as B07. Plates fill row by row.

    Parameters
    ----------
    cell_index
        Number of cells that were dispensed before this one.
    well_count
        Wells per plate.
    """
    plate_index, well_index = divmod(cell_index, well_count)
    row, column = divmod(well_index, well_count // ROW_COUNT_BY_WELL_COUNT[well_count])
    return plate_index + 1, f"{ascii_uppercase[row]}{column + 1:02}"


def parse_well(text: object) -> str:
    """Extract the one well that a text names, in the form B07.

    Parameters
    ----------
    text
        A file's name or a table's cell.
    """
    wells = {f"{row.upper()}{column:0>2}" for row, column in WELL_PATTERN.findall(str(text))}
    if len(wells) != 1:
        raise DropscopeError(f"'{text}' must name exactly one well, such as B7 or B07.")
    return wells.pop()


def label_by_well(files: pd.DataFrame, plate_map: pd.DataFrame) -> pd.DataFrame:
    """Join each crop with its well's `label`. Crops whose wells are not in the map are dropped.

    Parameters
    ----------
    files
        `file`, a path whose stem names the well and whose directory names the plate, and `name`, for messages.
    plate_map
        `well`, `label` and optionally `plate`.
    """
    crops = files.assign(
        well=[parse_well(file.stem) for file in files.file],
        plate=[_normalise_plate_name(file.parent.name) for file in files.file],
    )
    outcomes = plate_map.assign(well=plate_map.well.map(parse_well))
    keys = ["well"]
    if "plate" in outcomes:
        outcomes["plate"] = outcomes.plate.map(_normalise_plate_name)
        keys = ["plate", "well"]
    for table, description in (crops, "images"), (outcomes, "rows of the plate map"):
        if (is_duplicate := table.duplicated(keys)).any():
            raise DropscopeError(
                f"Several {description} are of well {table.well[is_duplicate].iloc[0]}. With more than one plate, put "
                "each plate's crops in its own directory, and name that directory in a column 'plate' of the map."
            )
    labelled = crops.merge(outcomes[[*keys, "label"]], on=keys)
    if labelled.empty:
        raise DropscopeError(f"No image, such as {files.name.iloc[0]}, has its {' and '.join(keys)} in the plate map.")
    return labelled


def _normalise_plate_name(name: object) -> str:
    """Map 'Plate 01', 'plate_1' and 1 to the same name."""
    return re.sub(r"^(plate)?[ _-]*0*", "", str(name).strip().lower())
