"""Timing and table output for the benchmarks."""

import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

import psutil

type Rows = list[dict[str, object]]

POLL_INTERVAL_S = 0.01


class Cost(NamedTuple):
    """What one piece of work took."""

    processor_s: float
    wall_s: float
    peak_mb: float | None = None
    """Resident memory."""


def measure_seconds(function: Callable[[], object], repeats: int = 3) -> float:
    """Time the fastest of `repeats` calls, which excludes compilation and most interference."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def measure_call(function: Callable[[], object], repeats: int = 1) -> Cost:
    """Measure the call that takes the least processor time, summed over its threads."""
    costs = []
    for _ in range(repeats):
        start_processor_s = time.process_time()
        wall_s = measure_seconds(function, 1)
        costs.append(Cost(time.process_time() - start_processor_s, wall_s))
    return min(costs)


def format_table(rows: Rows) -> str:
    """Format rows as a Markdown table."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[_format_cell(row.get(name, "")) for name in columns] for row in rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in [columns, ["---"] * len(columns), *cells])


def print_table(title: str, rows: Rows) -> None:
    """Print rows as a Markdown table under a heading."""
    print(f"### {title}\n\n{format_table(rows)}\n", flush=True)


def _format_cell(value: object) -> str:
    if type(value) is int:
        return f"{value:,}"
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def measure_command(*arguments: object, environment: Mapping[str, str] | None = None) -> Cost:
    """Measure a dropscope command in a new process, including start-up."""

    def get_child_seconds() -> float:
        times = psutil.Process().cpu_times()
        return times.children_user + times.children_system

    start_processor_s = get_child_seconds()
    start = time.perf_counter()
    peak_bytes = 0
    command = [sys.executable, "-m", "dropscope", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command, stdout=log, stderr=log, env=environment)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(POLL_INTERVAL_S)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"dropscope {arguments[0]} failed: {log.read()}")
    return Cost(get_child_seconds() - start_processor_s, time.perf_counter() - start, peak_bytes / 1e6)
