from pathlib import Path

import pandas as pd
import pytest

from dropscope.core.errors import DropscopeError
from dropscope.io.tables.files import read_plate_map
from dropscope.sorting.plates import label_by_well


def test_label_by_well_accepts_grid_plate_map(tmp_path):
    (tmp_path / "map.csv").write_text(",1,2,3\nA,1,0,\nB,0,1,1\n")
    plate_map = read_plate_map(tmp_path / "map.csv", ()).dropna()
    files = pd.DataFrame({"file": [Path(f"p/cell_{well}.png") for well in ("a1", "B01", "A03", "B3")], "name": "x"})
    labelled = label_by_well(files, plate_map.assign(label=plate_map.outcome))
    assert dict(zip(labelled.well, labelled.label, strict=True)) == {"A01": "1", "B01": "0", "B03": "1"}
    with pytest.raises(DropscopeError, match="Several images are of well A01"):
        label_by_well(pd.concat([files, files], ignore_index=True), plate_map.assign(label=1))
