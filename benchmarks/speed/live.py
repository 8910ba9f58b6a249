"""Delay from the end of a frame to its status and to the updated tables, while a simulated movie is written."""

import time
from contextlib import suppress

import tifffile

import dropscope
from benchmarks.common import Rows
from benchmarks.speed.inputs import SETTINGS, Inputs


class _LastFrameError(Exception):
    """Ends the watch without its final run."""


def measure_delays(inputs: Inputs) -> Rows:
    """Write a movie as one file per image, each frame after the update for the previous one, and time the responses."""
    inputs.compile_kernels()
    directory = inputs.create_directory("live")
    images = inputs.create_directory("live/images")
    status_row: dict[str, object] = {"Delay, s": "The frame's status"}
    update_row: dict[str, object] = {"Delay, s": "Tables and report"}
    end_times = []

    def write_next_frame() -> None:
        with dropscope.open_movie(inputs.large_movie) as movie:
            if len(end_times) == inputs.size.live_frame_count:
                raise _LastFrameError
            for channel in movie.channels:
                tifffile.imwrite(images / f"t{len(end_times)}_{channel}.tif", movie.read(len(end_times), channel))
        end_times.append(time.perf_counter())

    def record_delay(row: dict[str, object]) -> None:
        row[f"Frame {len(end_times) - 1}"] = time.perf_counter() - end_times[-1]

    def record_update(_run: dropscope.Run) -> None:
        record_delay(update_row)
        write_next_frame()

    write_next_frame()
    with suppress(_LastFrameError):
        dropscope.watch(
            images, directory / "run", SETTINGS, on_frame=lambda _: record_delay(status_row), on_update=record_update
        )
    return [status_row, update_row]
