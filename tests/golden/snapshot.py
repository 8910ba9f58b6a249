"""Record golden outputs, or compare them bit for bit: `python -m tests.golden.snapshot record|compare [CASE ...]`.

A snapshot holds each column's mean magnitude and checksum. The checksums are reproducible on one machine only, so the
test suite compares the magnitudes, with a tolerance.
"""

import hashlib
import sys
import tempfile
from pathlib import Path

import pandas as pd

from tests.golden.cases import CASES

SNAPSHOT_DIRECTORY = Path(__file__).parent / "snapshots"


def summarise_column(values):
    checksum = hashlib.sha256(pd.util.hash_pandas_object(values, index=False).to_numpy().tobytes()).hexdigest()[:16]
    numbers = values.astype(float) if pd.api.types.is_numeric_dtype(values) else values.notna()
    return {"row_count": len(values), "magnitude": numbers.abs().mean(), "checksum": checksum}


def compute_snapshot(case):
    with tempfile.TemporaryDirectory() as directory:
        tables = CASES[case](Path(directory))
    columns = {f"{name}.{column}": table[column] for name, table in tables.items() for column in table}
    return pd.DataFrame.from_dict({name: summarise_column(values) for name, values in columns.items()}, orient="index")


def read_snapshot(case):
    return pd.read_csv(SNAPSHOT_DIRECTORY / f"{case}.csv", index_col="column", dtype={"checksum": str})


def main(action, *cases):
    exit_status = 0
    for case in cases or CASES:
        actual = compute_snapshot(case)
        if action == "record":
            actual.to_csv(SNAPSHOT_DIRECTORY / f"{case}.csv", index_label="column", float_format="%.6g")
            continue
        checksums = pd.concat({"actual": actual.checksum, "expected": read_snapshot(case).checksum}, axis=1)
        changed = checksums.index[checksums.actual != checksums.expected].tolist()
        print(f"{case}: {len(changed)} of {len(checksums)} columns differ", *changed[:20])
        exit_status |= bool(changed)
    return exit_status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
