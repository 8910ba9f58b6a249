from concurrent.futures import ThreadPoolExecutor, wait

from dropscope.core.priority import Priority, yield_to_urgent_work


def test_only_background_threads_pause_for_urgent_work():
    priority = Priority()
    with ThreadPoolExecutor(1, initializer=priority.enter_background) as background:
        with priority.pause_background():
            yield_to_urgent_work()
            step = background.submit(yield_to_urgent_work)
            assert not wait([step], timeout=0.1).done
        step.result(timeout=30)
