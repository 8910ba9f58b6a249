"""Reading movies, and reading and writing tables, against each format's usual library. Simulated data."""

import multiprocessing
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import av
import cv2
import nd2
import numpy as np
import pandas as pd
import tifffile

import dropscope
from benchmarks.common import Rows, measure_call
from benchmarks.speed.inputs import Inputs
from dropscope.io.movie.movie import open_movie
from dropscope.io.tables.files import read_table, write_table
from tests.io.writers import write_nd2

IMAGE_SIZE_PX = 3000
CHANNEL_COUNT = 5
FRAME_COUNT = 2
VIDEO_FRAME_COUNT = 12
REGION = np.s_[2000:2256, 2000:2256]


def read_planes_with_dropscope(path: Path, region: tuple[slice, slice] | None = None) -> None:
    """Read every plane, or a region of each, with dropscope."""
    with open_movie(path) as movie:
        for frame, channel in np.ndindex(FRAME_COUNT, CHANNEL_COUNT):
            movie.read(frame, channel, region=region)


def read_planes_with_library(path: Path, region: tuple[slice, slice] | None = None) -> None:
    """Read every plane, or a region of each, with nd2 or tifffile."""
    if path.suffix == ".nd2":
        with nd2.ND2File(path) as file:
            for frame, channel in np.ndindex(FRAME_COUNT, CHANNEL_COUNT):
                file.read_frame(frame)[channel][region or ...].copy()
        return
    with tifffile.TiffFile(path) as tiff:
        for page in tiff.series[0]:
            page.asarray()[region or ...]


def _measure_peak_growth_mb(function: Callable[[], None]) -> float:
    def read_peak_mb() -> float:
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

    before = read_peak_mb()
    function()
    return read_peak_mb() - before


def measure_memory_mb(function: Callable[[], None]) -> float | str:
    """Measure the growth of peak resident memory in a new process."""
    if not Path("/proc/self/status").exists():
        return "Linux only"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure_peak_growth_mb, function).result()


def compare_speed(
    task: str, peer: str, run_dropscope: Callable[[], object], run_peer: Callable[[], object], repeats: int = 2
) -> dict[str, object]:
    """Time both implementations of a task and return a result row."""
    own, other = (measure_call(function, repeats) for function in (run_dropscope, run_peer))
    return {
        "Task": task,
        "Time, s": own.wall_s,
        "Peer": peer,
        "Ratio": own.wall_s / other.wall_s,
        "Ratio of processor times": own.processor_s / other.processor_s,
    }


def benchmark_microscope_files(directory: Path) -> Rows:
    """Compare speed and memory on ND2 and OME-TIFF files."""
    frame = np.random.default_rng(0).integers(900, 964, (IMAGE_SIZE_PX, IMAGE_SIZE_PX, CHANNEL_COUNT), np.uint16)
    stack = np.broadcast_to(
        np.moveaxis(frame, -1, 0).copy(), (FRAME_COUNT, CHANNEL_COUNT, IMAGE_SIZE_PX, IMAGE_SIZE_PX)
    )
    write_nd2(directory / "a.nd2", [frame] * FRAME_COUNT, {"T": FRAME_COUNT}, list("abcde"))
    tifffile.imwrite(directory / "a.ome.tif", stack, metadata={"axes": "TCYX"})
    tifffile.imwrite(directory / "zstd.ome.tif", stack, metadata={"axes": "TCYX"}, compression="zstd", tile=(512, 512))
    rows = []
    for name, label in {"a.nd2": "ND2", "a.ome.tif": "OME-TIFF", "zstd.ome.tif": "Compressed OME-TIFF"}.items():
        peer = "nd2" if label == "ND2" else "tifffile"
        for part, region in (("planes", None), ("256 px regions", REGION)):
            run_dropscope, run_peer = (
                partial(read, directory / name, region)
                for read in (read_planes_with_dropscope, read_planes_with_library)
            )
            rows.append(compare_speed(f"{label}, {part}", peer, run_dropscope, run_peer))
            if region is None and peer == "nd2":
                rows[-1] |= {
                    "Memory, MB": measure_memory_mb(run_dropscope),
                    "The peer's, MB": measure_memory_mb(run_peer),
                }
    return rows


def read_video_with_dropscope(path: Path) -> None:
    """Decode every frame to grayscale with dropscope."""
    with open_movie(path) as movie:
        for frame in range(movie.frames):
            movie.read(frame)


def read_video_with_opencv(path: Path) -> None:
    """Decode every frame to grayscale with OpenCV."""
    capture = cv2.VideoCapture(str(path))
    while (frame := capture.read()[1]) is not None:
        cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)


def benchmark_videos(directory: Path) -> Rows:
    """Compare decoding speed for three codecs."""
    image = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 255, (2000, 3000), np.uint8), (0, 0), 3)
    rows = []
    for codec, pixels, suffix in (
        ("rawvideo", "gray", "avi"),
        ("mjpeg", "yuvj420p", "avi"),
        ("libx264", "yuv420p", "mp4"),
    ):
        options = {"preset": "ultrafast"} if codec == "libx264" else {}
        with av.open(path := directory / f"{codec}.{suffix}", "w") as container:
            stream = container.add_stream(codec, rate=20, options=options, bit_rate=40_000_000)
            stream.cctx.width = 3000
            stream.cctx.height = 2000
            stream.cctx.pix_fmt = pixels
            for shift in range(VIDEO_FRAME_COUNT):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(image, shift, 1), "gray")))
            container.mux(stream.encode())
        run_dropscope = partial(read_video_with_dropscope, path)
        run_peer = partial(read_video_with_opencv, path)
        rows.append(compare_speed(f"Video, {codec}", "OpenCV", run_dropscope, run_peer))
    return rows


def make_track_table(object_count: int) -> pd.DataFrame:
    """Make a random track table of eight frames."""
    names = ["x", "y", "radius", "link_probability", *(f"feature_{index}" for index in range(16))]
    table = pd.DataFrame(np.random.default_rng(0).random((8 * object_count, len(names))), columns=names)
    return table.assign(frame=table.index // object_count, track=table.index % object_count)


def compare_movie_files(inputs: Inputs) -> Rows:
    """Compare reading with each format's usual library."""
    directory = inputs.create_directory("movie files")
    return benchmark_microscope_files(directory) + benchmark_videos(directory)


def compare_tables(inputs: Inputs) -> Rows:
    """Compare table input and output with pandas."""
    directory = inputs.create_directory("tables")
    droplets = dropscope.open_run(inputs.large_run).droplets.head(30_000)
    tables = {"floats": make_track_table(10_000), "a run's droplets": droplets.head(10_000)}
    path = directory / "a.csv"
    rows = []
    warnings.simplefilter("ignore", pd.errors.DtypeWarning)
    for name, table in tables.items():
        label = f"a CSV of {len(table):,} x {table.shape[1]}, {name}"
        write_own, write_peer = partial(write_table, table, path, True), partial(table.to_csv, path, index=False)
        rows.append(compare_speed(f"Write {label}", "pandas", write_own, write_peer, 1))
        rows.append(compare_speed("Read it", "pandas", partial(read_table, path), partial(pd.read_csv, path), 3))
    path = directory / "a.xlsx"
    sample = droplets.head(1000)
    write_own, write_peer = partial(write_table, sample, path, True), partial(sample.to_excel, path)
    rows.append(
        compare_speed(f"Write an XLSX of {len(sample):,} x {sample.shape[1]}", "pandas", write_own, write_peer, 1)
    )
    cost = measure_call(partial(write_table, droplets, path, True))
    return [*rows, {"Task": f"Write an XLSX of {len(droplets):,} x {droplets.shape[1]}", "Time, s": cost.wall_s}]
