"""Selection of a reader by file extension. A format's library is imported only when it is needed."""

from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

from dropscope.core.errors import require_extra
from dropscope.io.movie.source import Source

TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".webp", ".jp2")
READERS = {
    **dict.fromkeys([*TIFF_SUFFIXES, ".lsm", ".stk"], "tiff"),
    **dict.fromkeys(IMAGE_SUFFIXES, "image"),
    **dict.fromkeys([".avi", ".mp4", ".mov", ".m4v", ".mkv", ".webm", ".wmv", ".mpg"], "video"),
    ".nd2": "nd2",
    ".czi": "czi",
    ".lif": "lif",
}


def open_file(path: Path) -> Source:
    """Open a file with the reader for its extension.

    Parameters
    ----------
    path
        Path of the file.
    """
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise ValueError(
            f"it is not a supported movie or image format ({', '.join(READERS)}, or an OME-Zarr directory)"
        )
    if not path.stat().st_size:
        raise ValueError("the file is empty")
    with require_extra(reader, f"Reading {path}") if reader == "lif" else nullcontext():
        module = import_module(f"dropscope.io.movie.readers.{reader}")
    source = getattr(module, f"open_{reader}")(path)
    source.files = source.files or [path]
    return source
