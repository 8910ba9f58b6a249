import logging
import subprocess
import sys

import pytest

from dropscope.core.messages import format_with_options


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Pass `overwrite=True`.", "Pass --overwrite."),
        ("Add `stain='none'` or `stain=\"none\"`", "Add --stain none or --stain none"),
        ("`pixel_size_um` (`min_probability`)", "--pixel-size (--min-probability)"),
        ("Cannot read /data/a`b`c.tif or `old`/x.tif", "Cannot read /data/a`b`c.tif or `old`/x.tif"),
    ],
)
def test_parameters_become_options(message, expected):
    assert format_with_options(message) == expected


def test_command_shows_options_in_errors(tmp_path):
    table = tmp_path / "points.csv"
    table.write_text("frame,x,y\n0,1,1\n")
    arguments = ["link", table, "-o", table, "--verbose"]
    result = subprocess.run([sys.executable, "-m", "dropscope", *arguments], capture_output=True, text=True)
    assert result.returncode == 1
    assert "pass --overwrite to replace" in result.stderr


def test_import_leaves_logging_unconfigured():
    assert logging.getLogger("dropscope").handlers == []
