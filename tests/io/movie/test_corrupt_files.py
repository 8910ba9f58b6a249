import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pytest
import tifffile
import zarr

from dropscope.core.errors import DropscopeError
from dropscope.io.movie.movie import open_movie
from tests.io.writers import write_lif, write_mmstack, write_nd2

AXES = {"metadata": {"axes": "TCYX"}}


def write_plain(path, data):
    with tifffile.TiffWriter(path) as file:
        for image in data[:, 0]:
            file.write(image, metadata=None)


def write_stack(path, data):
    images = {(0, t, 0, c): data[t, c] for t, c in np.ndindex(data.shape[:2])}
    write_mmstack(path, images, {"Frames": len(data), "Channels": 2})


WRITERS = {
    "imagej.tif": lambda path, data: tifffile.imwrite(path, data, imagej=True, **AXES),
    "imagej_zip.tif": lambda path, data: tifffile.imwrite(path, data, imagej=True, compression="zlib", **AXES),
    "shaped.tif": lambda path, data: tifffile.imwrite(path, data),
    "shaped_zip.tif": lambda path, data: tifffile.imwrite(path, data, compression="zlib"),
    "plain.tif": write_plain,
    "a_MMStack.ome.tif": write_stack,
    "a.lif": lambda path, data: write_lif(path, data[:, None].copy()),
    "a.ome.tif": lambda path, data: tifffile.imwrite(path, data, **AXES),
    "zip.ome.tif": lambda path, data: tifffile.imwrite(path, data, compression="zlib", **AXES),
    "unmarked_ome.tif": lambda path, data: tifffile.imwrite(path, data, compression="zlib", ome=True, **AXES),
}


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_file_gives_complete_frames_or_error(tmp_path, make_pixels, assert_movie_equals, name):
    data = make_pixels(6, 1 if name == "plain.tif" else 2)
    path = tmp_path / name
    WRITERS[name](path, data)
    content = path.read_bytes()
    opened = 0
    for length in range(0, len(content), 149):
        path.write_bytes(content[:length])
        try:
            movie = open_movie(path)
        except DropscopeError as error:
            assert name in str(error)
            continue
        assert_movie_equals(movie, data[: movie.frames], "TC")
        assert movie.frames == 6 or "truncated" in movie.notes[0]
        opened += 1
    # The OME description is written last, and without it nothing says which page is which channel.
    assert opened > 0.7 * len(content) / 149 or "ome" in name.removeprefix("a_MMStack.ome")


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif"])
def test_truncated_image_in_directory(tmp_path, make_pixels, suffix):
    def truncate_frame(frame):
        path = tmp_path / f"{frame}.{suffix}"
        path.write_bytes(path.read_bytes()[:-300])

    for frame, image in enumerate(make_pixels(4)):
        cv2.imwrite(tmp_path / f"{frame}.{suffix}", image.astype(np.uint8))
    truncate_frame(3)
    assert "first 3 of 4 frames" in open_movie(tmp_path).notes[0]
    truncate_frame(1)
    with pytest.raises(DropscopeError, match=rf"1\.{suffix}"):
        open_movie(tmp_path).read(1)


@pytest.mark.parametrize("suffix", ["tif", "nd2", "czi", "lif", "avi", "mp4", "png", "docx"])
@pytest.mark.parametrize("content", [None, b"", b"not what its name says" * 50])
def test_open_movie_rejects_missing_empty_and_invalid_files(tmp_path, suffix, content):
    if content is not None:
        (tmp_path / f"a.{suffix}").write_bytes(content)
    with pytest.raises(DropscopeError, match=rf"a\.{suffix}"):
        open_movie(tmp_path / f"a.{suffix}")


def write_oversized_headers(directory, image):
    oversized_count = 2_000_000_000
    for name, side in (("wide.tif", oversized_count), ("large.tif", 30_000)):
        tifffile.imwrite(directory / name, image, metadata=None)
        with tifffile.TiffFile(directory / name, mode="r+") as file:
            for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                file.pages.first.tags[tag].overwrite(side, dtype="I")
    sizes = f'DimensionOrder="XYCZT" SizeX="37" SizeY="26" SizeC="1" SizeZ="1" SizeT="{oversized_count}"'
    descriptions = {
        "long.ome.tif": f"<OME><Image><Pixels {sizes}><TiffData/></Pixels></Image></OME>",
        "imagej.tif": f"ImageJ=1.5\nimages={oversized_count}\nframes={oversized_count}\n",
        "shaped.tif": f'{{"shape": [{oversized_count}, 26, 37]}}',
    }
    for name, description in descriptions.items():
        tifffile.imwrite(directory / name, image, description=description, metadata=None)
    write_mmstack(directory / "a_MMStack.tif", {(0, 0, 0, 0): image}, {"Frames": oversized_count})
    write_nd2(directory / "long.nd2", [image[..., None]], {"T": oversized_count}, ["BF"])
    write_nd2(directory / "deep.nd2", [image[..., None]], {}, ["BF"], claim={"uiComp": oversized_count})
    write_nd2(
        directory / "wide.nd2",
        [image[..., None]],
        {},
        ["BF"],
        claim={"uiWidth": oversized_count, "uiHeight": oversized_count},
    )
    write_nd2(directory / "padded.nd2", [image[..., None]], {}, ["BF"], claim={"uiWidth": 30_000})
    zarr.create_array(directory / "a.zarr", shape=(10**6, 10**6), chunks=(1, 1), dtype="u2")
    zarr.create_array(directory / "b.zarr", shape=(30_000, 30_000), chunks=(10, 10), dtype="u2")
    png = bytearray(cv2.imencode(".png", image)[1])
    png[16:24] = struct.pack(">II", 30_000, 30_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (directory / "a.png").write_bytes(png)


MEMORY_LIMITED_SCRIPT = """
import pathlib, resource, sys
import imagecodecs, nd2, tifffile, zarr
from dropscope.core.errors import DropscopeError
from dropscope.io.movie.movie import open_movie
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        print("opened", open_movie(path))
    except DropscopeError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a memory cap")
def test_oversized_headers_are_rejected_under_memory_limit(tmp_path, make_pixels):
    write_oversized_headers(tmp_path, make_pixels())
    lines = subprocess.check_output([sys.executable, "-c", MEMORY_LIMITED_SCRIPT, tmp_path], text=True).splitlines()
    assert len(lines) == len(list(tmp_path.iterdir()))
    assert [line for line in lines if "it claims" not in line and "first complete frame" not in line] == []
