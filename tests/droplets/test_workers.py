import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from distributed import Client, LocalCluster

import dropscope
from dropscope.droplets import workers


def test_cluster_gives_identical_tracks_after_worker_death(movie, reference, tmp_path):
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client, ThreadPoolExecutor(1) as background:
        pids = client.run(os.getpid)
        running = background.submit(dropscope.run, movie, tmp_path, scheduler=cluster.scheduler_address)
        while not (busy := [name for name, tasks in client.processing().items() if "process_frame" in str(tasks)]):
            assert not running.done(), running.result()
            time.sleep(0.002)
        os.kill(pids[busy[0]], getattr(signal, "SIGKILL", signal.SIGTERM))
        pd.testing.assert_frame_equal(running.result(timeout=200).droplets, reference.droplets)
        assert busy[0] not in client.nthreads()


def test_unreachable_scheduler_raises_with_address(movie, tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_TIMEOUT_S", 0.3)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        with pytest.raises(dropscope.DropscopeError, match=f"Cannot reach .* {address}"):
            dropscope.run(movie, tmp_path / "run", scheduler=address)
