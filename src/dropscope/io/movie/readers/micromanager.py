"""Reader of Micro-Manager image stacks, which may span several files and lack their index after a crash."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tifffile import TiffFile, TiffFileError, TiffPage

from dropscope.core.types import FloatArray
from dropscope.io.movie.availability import map_planes
from dropscope.io.movie.axes import get_source_sizes
from dropscope.io.movie.readers.tiff_pixels import Page
from dropscope.io.movie.source import Index, Source
from dropscope.io.units import MILLISECONDS_PER_SECOND

_INDEX_KEYS = ("PositionIndex", "FrameIndex", "SliceIndex", "ChannelIndex")
_SIZE_KEYS = ("Positions", "Frames", "Slices", "Channels")


class _StoredImage(NamedTuple):
    ifd_offset: int
    page: Page


def get_summary(tiff: TiffFile) -> dict[str, Any]:
    """Get Micro-Manager's summary metadata, or an empty dictionary for another kind of TIFF.

    Parameters
    ----------
    tiff
        Open TIFF file.
    """
    return (tiff.micromanager_metadata or {}).get("Summary", {}) if tiff.is_micromanager else {}


def is_stack(tiff: TiffFile) -> bool:
    """Test whether a TIFF is a Micro-Manager image stack.

    Parameters
    ----------
    tiff
        Open TIFF file.
    """
    return "MicroManagerVersion" in get_summary(tiff) and "Frames" in get_summary(tiff) and not tiff.is_ndtiff


def open_stack(path: Path, tiff: TiffFile) -> Source:
    """Open an image stack together with the other files of its acquisition.

    Parameters
    ----------
    path
        Path of the file.
    tiff
        Open TIFF file.
    """
    keyframe = tiff.pages.first
    prefix, separator, _ = path.name.rpartition("_MMStack")
    siblings = path.parent.glob("*.tif") if separator else ()
    files = sorted(file for file in siblings if file.name.startswith(prefix + separator))
    images = {index: image for file in files or [path] for index, image in _list_images(file)}
    positions = sorted({index.position for index in images})
    declared = Index(*(int(get_summary(tiff).get(name, 1)) for name in _SIZE_KEYS))
    sizes = Index(*np.maximum(np.max(list(images), axis=0) + 1, declared))._replace(position=len(positions))

    written_frames = max(index.frame for index in images) + 1
    stored_planes = map_planes(images, sizes.plane)
    first_images = {index[:2]: image for index, image in sorted(images.items(), reverse=True)}
    stage_positions = get_summary(tiff).get("StagePositions") or get_summary(tiff).get("InitialPositionList") or []
    labels = dict(enumerate(stage.get("Label") or stage.get("label", "") for stage in stage_positions))

    def get_stored_index(index: Index) -> Index:
        plane = stored_planes.get((index.channel, index.plane), index.plane)
        return index._replace(position=positions[index.position], plane=plane)

    def get_times_s(position: int) -> FloatArray:
        stored = {frame: first_images.get((positions[position], frame)) for frame in range(written_frames)}
        complete = {frame: image for frame, image in stored.items() if image and image.page.is_complete()}
        times_s = _read_elapsed_times_s(list(complete.values()))
        return np.interp(range(written_frames), list(complete), times_s, left=np.nan) if complete else np.empty(0)

    missing_count = max(declared.position - len(positions), 0)
    return Source(
        format="Micro-Manager TIFF",
        **get_source_sizes("PTZCYX", [*sizes, keyframe.imagelength, keyframe.imagewidth]),
        dtype=np.dtype(keyframe.dtype),
        read=lambda index, region: images[get_stored_index(index)].page.read(region, None),
        has_image=lambda index: (
            get_stored_index(index) in images and images[get_stored_index(index)].page.is_complete()
        ),
        times_s=get_times_s,
        written_frames=written_frames,
        position_names=[labels.get(position, "") for position in positions],
        files=files,
        notes=[f"{missing_count} of {declared.position} positions were not recorded, or their files are elsewhere."]
        if missing_count
        else [],
    )


def _list_images(path: Path) -> Iterator[tuple[Index, _StoredImage]]:
    """List the images of one file from its index map or, if that is missing, from each page's metadata."""
    try:
        tiff = TiffFile(path)
    except TiffFileError:
        return
    with tiff:
        if not tiff.pages:
            return
        keyframe = tiff.pages.first
        index_map = (tiff.micromanager_metadata or {}).get("IndexMap", np.empty((0, 5)))
        rows = [
            (Index(position, frame, plane, channel), ifd_offset)
            for channel, plane, frame, position, ifd_offset in index_map.tolist()
            if ifd_offset
        ]
        header_bytes = _measure_page_header(tiff)
        for index, ifd_offset in rows or _scan_pages(tiff):
            offsets = keyframe.dataoffsets if ifd_offset == keyframe.offset else [ifd_offset + header_bytes]
            yield index, _StoredImage(ifd_offset, Page(path, offsets, keyframe.databytecounts, keyframe))


def _measure_page_header(tiff: TiffFile) -> int:
    """Measure the bytes between a page's offset and its pixels. Every page but the first has the tags of the second."""
    with suppress(IndexError, TiffFileError):
        page = tiff.pages[1]
        return page.dataoffsets[0] - page.offset
    return tiff.filehandle.size  # There is no readable second page, so no later page is complete.


def _scan_pages(tiff: TiffFile) -> Iterator[tuple[Index, int]]:
    for page in tiff.pages:
        if tags := _get_page_metadata(page.aspage()):
            yield Index(*(int(tags.get(name, 0)) for name in _INDEX_KEYS)), page.offset


def _get_page_metadata(page: TiffPage) -> dict[str, Any]:
    """Get a page's Micro-Manager metadata, which is empty if the page is truncated."""
    tags = page.tags.valueof("MicroManagerMetadata")
    return tags if isinstance(tags, dict) else {}


def _read_elapsed_times_s(images: list[_StoredImage]) -> list[float]:
    times = []
    for path, group in groupby(images, lambda image: image.page.path):
        with TiffFile(path) as tiff:
            for ifd_offset, _ in group:
                tiff.filehandle.seek(ifd_offset)
                times.append(
                    float(_get_page_metadata(TiffPage(tiff, 0)).get("ElapsedTime-ms", "nan")) / MILLISECONDS_PER_SECOND
                )
    return times
