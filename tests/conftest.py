from unittest import mock

import pytest
from typer.testing import CliRunner

from dropscope.cli.main import app

pytest_plugins = ["tests.browser_fixtures"]

EARLY_PATHS = ("tests/test_docs.py", "tests/swimmers/", "tests/train/", "tests/golden/", "tests/link/test_linker.py")
"""The slowest tests, which run first so that parallel processes finish together. The first two need different numba
kernels, so two processes do not compile the same ones."""


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [*map(item.nodeid.startswith, EARLY_PATHS), True].index(True))


@pytest.fixture(scope="session")
def small_demo(tmp_path_factory):
    """The directory of the default demo, in a quarter of its field of view. tests/golden runs it at full size."""
    from dropscope.api import demo

    directory = tmp_path_factory.mktemp("demo")
    with mock.patch.object(demo, "EXPERIMENT", demo.EXPERIMENT.with_changes(chamber={"width": 1000, "height": 700})):
        demo.demo(directory)
    return directory


@pytest.fixture(scope="session")
def command():
    """Run a command in this process and return what it printed. A DropscopeError passes through."""

    def invoke(*words):
        result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return invoke
