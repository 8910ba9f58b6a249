import contextlib
import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest

import dropscope
from dropscope.droplets.assays.secretion.fitting import Calibration

ROOT = Path(__file__).parent.parent
# Sphinx generates docs/reference, perhaps while these tests run, and checks it itself.
PAGES = [ROOT / "README.md", *sorted(page for page in ROOT.glob("docs/**/*.md") if page.parent.name != "reference")]


def list_examples(page):
    """List the language and code of each runnable block. Blocks marked `console` or `py` are illustrations."""
    return re.findall(r"```(sh|python)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(list_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, command, small_demo, tmp_path):
    (tmp_path / "demo").symlink_to(small_demo)
    if page.name == "running.md":  # Its first command is the README's, which runs it without a cache.
        shutil.copytree(small_demo / "run", tmp_path / "run")
    namespace = {}
    with contextlib.chdir(tmp_path):
        for language, code in list_examples(page):
            if language == "python":
                exec(code, namespace)
                continue
            for line in code.replace("\\\n", "").splitlines():
                command(*shlex.split(line, comments=True)[1:])
    if page.name == "README.md":
        assert (tmp_path / "results.xlsx").exists()
        assert len(namespace["secretors"]) > 25


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_documented_names_exist():
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    called = set(re.findall(r"\bdropscope\.(\w+)\(", text))
    assert called <= set(dropscope.__all__)
    assert all(callable(getattr(dropscope, name)) for name in dropscope.__all__)


def test_public_signatures_can_be_inspected():
    functions = filter(inspect.isfunction, (getattr(dropscope, name) for name in dropscope.__all__))
    assert "model" in inspect.signature(dropscope.swim).parameters
    assert all(inspect.signature(function).parameters for function in [*functions, Calibration.plot])
