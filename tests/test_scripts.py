"""The benchmarks and the training recipes are too slow to run here, but they must import."""

from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SCRIPTS = sorted(path for name in ("benchmarks", "recipes") for path in (ROOT / name).rglob("[!_]*.py"))


@pytest.mark.parametrize("name", [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in SCRIPTS])
def test_script_imports_and_is_documented(name):
    assert import_module(name).__doc__
