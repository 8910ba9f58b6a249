"""Work that fixed costs dominate: `run` on small frames, and the other commands with their Python functions."""

import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import tifffile

import dropscope
from benchmarks.common import Rows, measure_call, measure_command
from benchmarks.speed.inputs import RADIUS_PX as LARGE_RADIUS_PX
from benchmarks.speed.inputs import Inputs
from dropscope.droplets.store.corrections import Correction, CountCorrection, edit_corrections, get_droplet_key
from dropscope.io.tables.files import write_table
from dropscope.simulate.droplets.motion import Chamber
from dropscope.simulate.droplets.movie import render_droplets
from dropscope.simulate.droplets.settings import DropletSimulation, SecretionChannel

type Commands = dict[str, tuple[Sequence[object], Callable[[], object]]]
"""By name, the arguments of a command and the call of its Python function."""

STANDARDS_NM = (0, 2, 10, 50)
LABEL_COUNT = 100
SIDE_PX = 300
RADIUS_PX = 14
SHORT_FRAME_COUNT = 3


def write_movies(directory: Path, frame_count: int, position_count: int) -> dict[str, Path]:
    """Write a movie for each workload. All are cut from one simulation of about 100 droplets in three channels."""
    chamber = Chamber(width=SIDE_PX, height=SIDE_PX, frames=frame_count, radius=RADIUS_PX, motion=0.3, seed=5)
    simulation = DropletSimulation(chamber=chamber, assays=(SecretionChannel(),), interval_s=60)
    pixels, _ = render_droplets(simulation)
    clips = pixels.reshape(-1, SHORT_FRAME_COUNT, *pixels.shape[1:])
    workloads = {
        f"{SHORT_FRAME_COUNT} frames": clips[:1],
        f"{frame_count} frames": [pixels],
        f"{position_count} positions of {SHORT_FRAME_COUNT} frames": clips[:position_count],
    }
    metadata = {
        "axes": "TCYX",
        "Channel": {"Name": list(simulation.channels)},
        "TimeIncrement": simulation.interval_s,
        "PhysicalSizeX": simulation.pixel_size_um,
        "PhysicalSizeY": simulation.pixel_size_um,
    }
    paths = {name: directory / f"{index}.ome.tif" for index, name in enumerate(workloads)}
    for name, positions in workloads.items():
        with tifffile.TiffWriter(paths[name], ome=True) as writer:
            for position in positions:
                writer.write(position, photometric="minisblack", metadata=metadata)
    return paths


def measure_small_frames(inputs: Inputs) -> Rows:
    """Measure `run` on a tiny movie, on many small frames and on many positions."""
    inputs.compile_kernels()
    directory = inputs.create_directory("small frames")
    rows: Rows = []
    for name, movie in write_movies(directory, inputs.size.small_frame_count, inputs.size.position_count).items():
        output = movie.with_suffix("")
        cost = measure_command("run", movie, "-o", output, "--beadline", "TRITC")
        rows.append(
            {
                "Movie": name,
                "Time, s": cost.wall_s,
                "Processor time, s": cost.processor_s,
                "Peak memory, MB": cost.peak_mb,
                "Files written": sum(path.is_file() for path in output.rglob("*")),
            }
        )
    return rows


def prepare_commands(source: Path, directory: Path, export_suffixes: Sequence[str]) -> Commands:
    """Copy a run into `directory`, derive the other inputs from it, and list the commands on them."""
    run = shutil.copytree(source, directory / "run")
    finished = dropscope.open_run(run)
    movie = Path(finished.manifest.movie.path)
    side = finished.manifest.movie.info["width"]
    droplets = finished.droplets
    tracks = directory / "tracks.csv"
    write_table(
        droplets[["frame", "x", "y", "radius", "track", "link_probability"]].assign(truth=droplets.track), tracks
    )
    detections = directory / "detections.csv"
    write_table(
        finished.table("measured").query("frame < 2").filter(regex=r"^(frame|x|y|radius|feature_.*)$"), detections
    )
    dropscope.write_gates([dropscope.Gate(name="single", x="track: cells", shapes=[{"x": {"min": 1, "max": 1}}])], run)
    with edit_corrections(run) as corrections:
        counts = [CountCorrection(droplet=get_droplet_key(droplets, row), cells=1) for row in range(LABEL_COUNT)]
        corrections.append(Correction(counts=counts))
    dropscope.open_run(run)
    chamber = Chamber(width=side // 4 + 200, height=side // 4 + 200, frames=1, radius=LARGE_RADIUS_PX)
    standards = [directory / f"{nm}.ome.tif" for nm in STANDARDS_NM]
    for path, nm in zip(standards, STANDARDS_NM, strict=True):
        assays = (SecretionChannel(standards_nm=(nm,)),)
        dropscope.simulate_droplets(path, DropletSimulation(chamber=chamber, assays=assays, cells={"mean": 0}))
    still = directory / "still.tif"
    with dropscope.open_movie(movie) as opened:
        tifffile.imwrite(still, opened.read())

    def write_to(name: str) -> tuple[object, ...]:
        return "-o", directory / name, "--overwrite"

    commands: Commands = {
        "info": (["info", movie], lambda: dropscope.open_movie(movie).info()),
        "detect, one frame": (["detect", still, *write_to("a.csv")], lambda: dropscope.detect_droplets(still)),
        "link, two frames": (["link", detections, *write_to("a.csv")], lambda: dropscope.link_table(detections)),
        "filter": (
            ["filter", tracks, "--min-length", 3, *write_to("a.csv")],
            lambda: dropscope.filter_tracks(tracks, dropscope.TrackFilter(min_length=3)),
        ),
        "movement": (["movement", tracks], lambda: dropscope.measure_movement(tracks)),
        "evaluate": (["evaluate", tracks], lambda: dropscope.evaluate(tracks)),
        "report": (["report", run], lambda: dropscope.report_run(run)),
        "gate": (["gate", run], lambda: dropscope.count_gates(run)),
        "labels": (["labels", run, *write_to("a.csv")], lambda: dropscope.training_labels(run)),
        "calibrate": (
            [
                "calibrate",
                *standards,
                "--beadline",
                "TRITC",
                "--nm",
                ",".join(map(str, STANDARDS_NM)),
                *write_to("a.json"),
            ],
            lambda: dropscope.calibrate(standards, "TRITC", STANDARDS_NM),
        ),
        "simulate droplets": (
            [
                "simulate",
                "droplets",
                "--width",
                chamber.width,
                "--height",
                chamber.height,
                "--frames",
                2,
                *write_to("a.ome.tif"),
            ],
            lambda: render_droplets(
                DropletSimulation(chamber={"width": chamber.width, "height": chamber.height, "frames": 2})
            ),
        ),
    }
    for suffix in export_suffixes:
        path = directory / f"export.{suffix}"
        commands[f"export, .{suffix}"] = (
            ["export", run, path, "--overwrite"],
            partial(dropscope.export, run, path, overwrite=True),
        )
    return commands


def measure_commands(inputs: Inputs) -> Rows:
    """Measure each command on a small input, and it and its function on a large one."""
    small = prepare_commands(inputs.small_run, inputs.create_directory("small commands"), inputs.size.export_suffixes)
    large = prepare_commands(inputs.large_run, inputs.create_directory("large commands"), inputs.size.export_suffixes)
    rows: Rows = [{"Command": "--help", "Small: command": measure_command("--help").processor_s}]
    for name, (arguments, function) in small.items():
        function()  # It imports the modules and loads the kernels.
        rows.append(
            {
                "Command": name,
                "Small: command": measure_command(*arguments).processor_s,
                "Small: function": measure_call(function).processor_s,
                "Large: command": measure_command(*large[name][0]).processor_s,
                "Large: function": measure_call(large[name][1]).processor_s,
            }
        )
    return rows
