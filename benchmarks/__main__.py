"""Measure speed and memory, each beside its peer, and print the tables of docs/benchmarks/speed.md."""

import argparse
import platform
import re
import subprocess
import sys
import tempfile
import time
from datetime import date
from pathlib import Path

import psutil

from benchmarks import workloads
from benchmarks.common import Rows, format_table, print_table
from benchmarks.speed import files, linking, live, pipeline, review, stages
from benchmarks.speed.inputs import SIZES, Inputs

PAGE = Path(__file__).parents[1] / "docs/benchmarks/speed.md"


def describe_machine(_inputs: Inputs) -> Rows:
    """Name the computer and the date."""
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    return [
        {
            "Processor": model[1] if model else platform.processor(),
            "Logical cores": psutil.cpu_count(),
            "System": f"{platform.system()}, Python {platform.python_version()}",
            "Date": date.today(),
        }
    ]


BENCHMARKS = {
    "Machine": describe_machine,
    "The whole run": pipeline.compare_with_hough,
    "The first run": pipeline.measure_first_run,
    "Long movies": pipeline.measure_long_movies,
    "Small frames": workloads.measure_small_frames,
    "Live analysis": live.measure_delays,
    "Detection": stages.compare_detectors,
    "Embedding": stages.compare_encoders,
    "Linking large frames": linking.compare_large_frames,
    "Linking long tables": linking.compare_long_tables,
    "Relinking": linking.measure_relinking,
    "Tables": files.compare_tables,
    "Movie files": files.compare_movie_files,
    "Other commands": workloads.measure_commands,
    "The review app": review.measure_app,
}
"""By the heading of their table in `PAGE`."""


def replace_table(title: str, rows: Rows) -> None:
    """Replace the first table under a heading of `PAGE`."""
    pattern = rf"(?m)(^## {re.escape(title)}\n(?:[^|#\n].*\n|\n)*?)(?:\|.*\n)+"
    text, count = re.subn(pattern, lambda match: f"{match[1]}{format_table(rows)}\n", PAGE.read_text("utf-8"), count=1)
    if not count:
        raise SystemExit(f"{PAGE} has no table under the heading '{title}'.")
    PAGE.write_text(text, "utf-8")


def run_accuracy_scripts(full: bool) -> None:
    """Run each of the other scripts in its own process."""
    for script in sorted(Path(__file__).parent.glob("[!_]*.py")):
        if "def main(" in script.read_text(encoding="utf-8"):
            print(f"## {script.stem}\n", flush=True)
            subprocess.run([sys.executable, "-m", f"benchmarks.{script.stem}", *["--full"] * full], check=True)


def main() -> None:
    """Run the selected benchmarks."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("titles", nargs="*", choices=BENCHMARKS, metavar="TITLE", help="only these tables")
    parser.add_argument("--size", choices=SIZES, default="default", help="'mini' only tests the scripts")
    parser.add_argument("--directory", type=Path, help="keep the simulated movies here, and reuse them")
    parser.add_argument("--write", action="store_true", help="also replace the tables in the page")
    parser.add_argument("--accuracy", action="store_true", help="run the scripts of the other pages instead")
    options = parser.parse_args()
    if options.accuracy:
        run_accuracy_scripts(options.size == "full")
        return
    with tempfile.TemporaryDirectory() as temporary_directory:
        inputs = Inputs((options.directory or Path(temporary_directory)).absolute() / options.size, SIZES[options.size])
        for title in options.titles or BENCHMARKS:
            start_time = time.perf_counter()
            rows = BENCHMARKS[title](inputs)
            print_table(title, rows)
            print(f"{title} took {time.perf_counter() - start_time:.0f} s.\n", file=sys.stderr)
            if options.write:
                replace_table(title, rows)


if __name__ == "__main__":
    main()
