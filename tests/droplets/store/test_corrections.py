import json

import numpy as np
import pandas as pd
import pytest

from dropscope.core.errors import DropscopeError
from dropscope.droplets.store.corrections import (
    ANY_ROW,
    Correction,
    CountCorrection,
    LinkCorrection,
    edit_corrections,
    get_droplet_key,
    read_corrections,
    resolve_corrections,
)

# Written by the first release. Every later release must read it.
FORMAT_1 = """{"format": 1, "corrections": [
 {"links": [{"earlier": {"position": 0, "frame": 0, "x": 0.0, "y": 0.0},
             "later": {"position": 0, "frame": 1, "x": 40.0, "y": 0.0}, "verdict": "true"},
            {"earlier": null, "later": {"position": 0, "frame": 1, "x": 80.0, "y": 0.0}, "verdict": "false"}],
  "counts": [{"droplet": {"position": 0, "frame": 0, "x": 120.0, "y": 0.0}, "cells": 2}],
  "time": "2027-01-02T09:00:00Z"}]}"""


@pytest.fixture
def table():
    """Two frames of ten droplets in a line: rows 0 to 9, then 10 to 19."""
    frame, x = np.divmod(np.arange(20), 10)
    return pd.DataFrame({"position": 0, "frame": frame, "x": 40.0 * x, "y": 0.0, "radius": 20.0})


def save_verdicts(directory, table, *verdicts):
    with edit_corrections(directory) as corrections:
        for earlier, later, verdict in verdicts:
            earlier_key = None if earlier == ANY_ROW else get_droplet_key(table, earlier)
            corrections.append(
                Correction(
                    links=[LinkCorrection(earlier=earlier_key, later=get_droplet_key(table, later), verdict=verdict)]
                )
            )


def test_format_1_file_resolves(tmp_path, table):
    (tmp_path / "corrections.json").write_text(FORMAT_1)
    resolved = resolve_corrections(tmp_path, table)
    assert (resolved.pinned, resolved.forbidden, resolved.cells) == ([(0, 11)], [(ANY_ROW, 12)], {3: 2})


def test_corrections_resolve_after_rows_are_reordered_and_jittered(tmp_path, table):
    save_verdicts(tmp_path, table, (0, 11, "true"), (4, 14, "false"), (5, 15, "true"))
    redetected = table.drop(15)[::-1].reset_index(names="original_row")
    redetected[["x", "y"]] += np.random.default_rng(0).uniform(-1, 1, (19, 2))
    resolved = resolve_corrections(tmp_path, redetected)
    verdicts = {tuple(redetected.original_row[list(pair)]): verdict for pair, verdict in resolved.verdicts.items()}
    assert verdicts == {(0, 11): "true", (4, 14): "false"}
    assert resolved.unmatched == 1


def test_coincidental_matches_in_another_movie_are_ignored(tmp_path, table):
    with edit_corrections(tmp_path) as corrections:
        corrections.append(
            Correction(counts=[CountCorrection(droplet=get_droplet_key(table, row), cells=1) for row in range(10)])
        )
    resolved = resolve_corrections(tmp_path, table.assign(y=np.arange(20) * 15.0))
    assert (resolved.cells, resolved.unmatched) == ({}, 10)


def test_latest_verdict_wins_and_pinned_links_never_conflict(tmp_path, table):
    rng = np.random.default_rng(1)
    for _ in range(60):
        earlier, later = int(rng.integers(-1, 3)), int(rng.integers(10, 13))
        verdict = "false" if earlier == ANY_ROW else str(rng.choice(["true", "true", "unsure", "false"]))
        save_verdicts(tmp_path, table, (earlier, later, verdict))
        resolved = resolve_corrections(tmp_path, table)
        assert resolved.verdicts[earlier, later] == verdict
        constrained_rows = [row for pair in resolved.pinned for row in pair]
        constrained_rows += [row for start, row in resolved.forbidden if start == ANY_ROW]
        assert len(constrained_rows) == len(set(constrained_rows))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(FORMAT_1[:200], "damaged"), (FORMAT_1.replace("2}", "-2}"), "cells"), (json.dumps({"format": 3}), "newer")],
)
def test_unreadable_file_raises_and_is_unchanged(tmp_path, content, cause):
    (tmp_path / "corrections.json").write_text(content)
    with pytest.raises(DropscopeError, match=f"corrections.json.*{cause}"), edit_corrections(tmp_path):
        pass
    assert (tmp_path / "corrections.json").read_text() == content


def test_interrupted_edit_leaves_file_unchanged(tmp_path, table):
    save_verdicts(tmp_path, table, (0, 10, "true"))
    with pytest.raises(KeyboardInterrupt), edit_corrections(tmp_path) as corrections:
        corrections.clear()
        raise KeyboardInterrupt
    assert len(read_corrections(tmp_path)) == 1
