"""The linker's speed beside its peers', and the cost of one correction."""

import shutil
import warnings
from functools import partial

import pandas as pd
import trackpy

import dropscope
from benchmarks.common import Rows, measure_call
from benchmarks.linking import LINKERS, RANDOM_WALKS
from benchmarks.speed.inputs import Inputs
from dropscope.droplets.results import apply_corrections
from dropscope.droplets.store.corrections import Correction, LinkCorrection, edit_corrections, get_droplet_key
from dropscope.link.relink import relink_rows
from dropscope.link.table import ANY_ROW, link_rows
from dropscope.simulate.droplets.detections import make_chamber, simulate_detections
from tests.link.random_walks import simulate_random_walks

RELINKED_FRAME_COUNT = 6
"""A patch spans no more, so further frames add only the time to number their tracks."""


def compare_large_frames(inputs: Inputs) -> Rows:
    """Link two frames with features that move two diameters, with each linker."""

    def simulate_frame_pair(droplet_count: int) -> pd.DataFrame:
        return simulate_detections(make_chamber(droplet_count, frames=2, motion=2, seed=600), 0.5)

    def measure_linker(name: str, table: pd.DataFrame) -> dict[str, object]:
        results = []
        LINKERS[name](tiny_table)
        cost = measure_call(lambda: results.append(LINKERS[name](table)))
        recall = dropscope.evaluate(results[0]).figures["recall"]
        return {"Linker": name, "Droplets": len(table) // 2, "Processor time, s": cost.processor_s, "Recall": recall}

    tiny_table = simulate_frame_pair(100)
    table = simulate_frame_pair(inputs.size.pair_droplet_count)
    with warnings.catch_warnings(action="ignore"):  # The peers warn of what they cannot solve.
        rows = [measure_linker(name, table) for name in LINKERS]
    return [*rows, measure_linker("dropscope", simulate_frame_pair(5 * inputs.size.pair_droplet_count))]


def compare_long_tables(inputs: Inputs) -> Rows:
    """Link 50 diffusing objects, beside trackpy with a search range of five steps."""
    trackpy.quiet()
    dropscope.link_table(simulate_random_walks(50, 20, 0.03))
    rows: Rows = []
    for step, missed, drift in RANDOM_WALKS:
        table = simulate_random_walks(50, inputs.size.table_frame_count, step, missed=missed, drift=drift, seed=900)
        own_s = measure_call(partial(dropscope.link_table, table)).processor_s
        peer_s = measure_call(partial(trackpy.link, table, 5 * step + drift, memory=2 if missed else 0)).processor_s
        scene = {"Step": step, "Missed": missed, "Drift": drift}
        rows.append(scene | {"Processor time, s": own_s, "trackpy, s": peer_s, "Ratio": own_s / peer_s})
    return rows


def measure_relinking(inputs: Inputs) -> Rows:
    """Cut one link: in the linker alone on large frames, and in a run with all of its tables."""
    droplet_count = inputs.size.relinked_droplet_count
    table = simulate_detections(make_chamber(droplet_count, frames=RELINKED_FRAME_COUNT, motion=0.5, seed=950), 0.5)
    settings = dropscope.LinkSettings()
    results = []
    label = f"{RELINKED_FRAME_COUNT} frames of {droplet_count:,} droplets"
    costs = {f"Link {label}": measure_call(lambda: results.append(link_rows(table, settings)))}
    cut = [(ANY_ROW, table.index[table.frame == RELINKED_FRAME_COUNT // 2][0])]
    costs["Link them again after one cut"] = measure_call(lambda: relink_rows(table, settings, [], cut, results[0]))

    directory = shutil.copytree(inputs.large_run, inputs.create_directory("relinking") / "run")
    run = dropscope.open_run(directory)
    with edit_corrections(directory) as corrections:
        later = get_droplet_key(run.droplets, len(run.droplets) // 2)
        corrections.append(Correction(links=[LinkCorrection(earlier=None, later=later, verdict="false")]))
    with run.open_movie() as movie:
        label = f"Apply one cut to a run of {len(run.droplets):,} rows, with its assays and tables"
        costs[label] = measure_call(lambda: apply_corrections(directory, movie))
    return [
        {"Task": task, "Time, s": cost.wall_s, "Processor time, s": cost.processor_s} for task, cost in costs.items()
    ]
