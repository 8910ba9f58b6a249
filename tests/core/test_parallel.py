import itertools

import pytest

from dropscope import DropscopeError
from dropscope.core.parallel import get_core_count, map_in_threads


def test_map_in_threads_is_ordered_and_lazy(monkeypatch):
    monkeypatch.setenv("DROPSCOPE_THREADS", "3")
    assert list(itertools.islice(map_in_threads(lambda n: n * n, itertools.count()), 50)) == [n * n for n in range(50)]


@pytest.mark.parametrize(("jobs", "core_count"), [(1, 8), (2, 4), (3, 2), (20, 1)])
def test_nested_workers_divide_the_cores(monkeypatch, jobs, core_count):
    monkeypatch.setenv("DROPSCOPE_THREADS", "8")
    assert set(map_in_threads(lambda _: get_core_count(), range(jobs))) == {core_count}


@pytest.mark.parametrize("value", ["all", "0", "-1"])
def test_invalid_thread_count_raises(monkeypatch, value):
    monkeypatch.setenv("DROPSCOPE_THREADS", value)
    with pytest.raises(DropscopeError, match="DROPSCOPE_THREADS"):
        get_core_count()
