"""The review app's latency. It needs playwright, and Chromium on PATH."""

import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from benchmarks.common import Rows, measure_seconds
from benchmarks.speed.inputs import Inputs

# Performs an action in the page, and resolves once the browser has painted the result.
ACTION_SCRIPT = """async (action) => {
  const { state, updateState } = await import("./app/state.js");
  const { map } = await import("./app/map.js");
  await {
    step: () => updateState({ frame: (state.frame + 1) % (Number(document.getElementById("frame").max) + 1) }),
    pan: () => map.panBy([window.panOffset = -(window.panOffset ?? 40), 0], { animate: false }),
    zoom: () => map.setZoom(-1, { animate: false }),
  }[action]();
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
}"""


def measure_app_latency(page: Page, directory: Path) -> Iterator[tuple[str, float]]:
    """Yield each user action with its latency in seconds."""

    def measure_median(action: Callable[[], object], repeats: int = 5) -> float:
        return statistics.median(measure_seconds(action, repeats=1) for _ in range(repeats))

    def press_key(key: str) -> None:
        page.keyboard.press(key)
        page.wait_for_selector("body[aria-busy=false]")
        page.wait_for_function("() => [...document.querySelectorAll('#droplet img')].every((img) => img.complete)")

    def open_gate_tab() -> None:
        page.click("[data-tab=gate]")
        page.wait_for_selector("#gate-plot .nsewdrag")

    start = time.perf_counter()
    command = [sys.executable, "-m", "dropscope", "view", str(directory), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(server.stdout.readline().split()[-1])
            page.wait_for_selector("body[aria-busy=false]")
            yield "From the command to the whole chamber with its circles", time.perf_counter() - start
            yield "Step to an uncached frame", measure_median(lambda: page.evaluate(ACTION_SCRIPT, "step"), 2)
            yield (
                "Repaint all circles and trails after a pan",
                measure_median(lambda: page.evaluate(ACTION_SCRIPT, "pan")),
            )
            page.evaluate(ACTION_SCRIPT, "zoom")
            yield "The same, zoomed in", measure_median(lambda: page.evaluate(ACTION_SCRIPT, "pan"))
            press_key("n")
            page.wait_for_selector("#time-series svg")
            yield "Save a verdict and show the next link's filmstrip", measure_median(lambda: press_key("u"))
            yield "Draw the gating plot", measure_median(open_gate_tab, 1)
        finally:
            server.kill()


def measure_app(inputs: Inputs) -> Rows:
    """Drive the app on a copy of the large run."""
    if not (chromium := shutil.which("chromium")):
        return [{"Action": "Not measured, since Chromium is not on PATH"}]
    directory = shutil.copytree(inputs.large_run, inputs.create_directory("app") / "run")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        latencies = measure_app_latency(browser.new_page(viewport={"width": 1600, "height": 1000}), directory)
        return [{"Action": action, "Time, s": seconds} for action, seconds in latencies]
