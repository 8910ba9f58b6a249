import pytest

from tests.golden.cases import CASES
from tests.golden.snapshot import compute_snapshot, read_snapshot


@pytest.mark.parametrize("case", CASES)
def test_outputs_match_snapshot(case):
    """The tolerance admits another processor's rounding, which can flip a few links near the threshold."""
    actual = compute_snapshot(case)
    expected = read_snapshot(case)
    assert actual.index.tolist() == expected.index.tolist()
    assert actual.row_count.tolist() == pytest.approx(expected.row_count.tolist(), rel=0.05)
    large = expected.row_count >= 200
    assert actual.magnitude[large].to_dict() == pytest.approx(
        expected.magnitude[large].to_dict(), rel=0.05, abs=0.01, nan_ok=True
    )
