"""Real processes, really killed."""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import pandas as pd
import pytest
import tifffile

import dropscope
from dropscope import DropscopeError

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


def start_command(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "dropscope", *map(str, arguments)], stderr=subprocess.PIPE, text=True, **options
    )


def wait_for_file(run_directory, pattern, process):
    deadline = time.monotonic() + 120
    while not any(run_directory.glob(pattern)):
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.001)


def assert_resumes(movie, run_directory, reference):
    resumed = dropscope.run(movie, run_directory)
    pd.testing.assert_frame_equal(resumed.droplets, reference.droplets)
    assert (run_directory / "tracks.csv").read_bytes() == (reference.directory / "tracks.csv").read_bytes()
    assert (run_directory / "report.html").exists()
    assert not list(run_directory.rglob(".partial*"))


def test_run_resumes_after_kill_in_each_stage(movie, reference, tmp_path):
    for trigger_pattern in [".lock", "cache/features/*.table", "cache/links/*", "tables/*.parquet"]:
        with start_command("run", movie, "-o", tmp_path) as process:
            wait_for_file(tmp_path, trigger_pattern, process)
            process.kill()
    assert_resumes(movie, tmp_path, reference)


@posix_only
def test_ctrl_c_is_quiet_and_resumes(movie, reference, tmp_path):
    def restore_sigint():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with start_command("run", movie, "-o", tmp_path, preexec_fn=restore_sigint) as process:
        wait_for_file(tmp_path, "cache/circles/*.table", process)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    with pytest.raises(DropscopeError, match="has not finished"):
        dropscope.open_run(tmp_path)
    assert_resumes(movie, tmp_path, reference)


@posix_only
def test_write_failures_are_reported_and_run_resumes(movie, reference, tmp_path):
    import resource

    for max_file_bytes in [20_000, 200_000]:
        limit_files = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
        with start_command("run", movie, "-o", tmp_path, preexec_fn=limit_files) as process:
            message = process.stderr.read()
        assert process.returncode == 1
        assert f"Cannot write {tmp_path}" in message and "Traceback" not in message
    assert_resumes(movie, tmp_path, reference)


@posix_only
def test_concurrent_run_into_same_directory_raises(movie, reference, tmp_path):
    with start_command("run", movie, "-o", tmp_path) as process:
        wait_for_file(tmp_path, "run.json", process)
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(DropscopeError, match="Another dropscope is writing"):
                dropscope.run(movie, tmp_path)
        finally:
            process.send_signal(signal.SIGCONT)
    pd.testing.assert_frame_equal(dropscope.open_run(tmp_path).droplets, reference.droplets)


def test_truncated_movie_runs_to_last_complete_frame(command, movie, reference, tmp_path):
    cut = tmp_path / "cut.tif"
    metadata = {"axes": "TCYX", "Labels": ["Brightfield", "DAPI"] * 6}
    tifffile.imwrite(cut, tifffile.imread(movie)[:, :2], imagej=True, metadata=metadata)
    os.truncate(cut, int(cut.stat().st_size * 4.7 / 6))
    assert "first 4 of 6 frames" in command("run", cut, "-o", tmp_path / "run")
    circles = ["frame", "x", "y", "radius"]
    found = dropscope.open_run(tmp_path / "run").droplets
    pd.testing.assert_frame_equal(found[circles], reference.droplets.query("frame < 4")[circles])


def test_batch_exits_nonzero_on_unreadable_movie(movie, tmp_path):
    with start_command("run", tmp_path / "absent.nd2", movie, "-o", tmp_path / "screen") as process:
        message = process.stderr.read()
    assert process.returncode == 1
    assert "absent.nd2" in message and "Traceback" not in message
    assert pd.read_csv(tmp_path / "screen" / "all movies.csv").frames.tolist()[1] == 6
