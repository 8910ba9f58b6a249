"""Reader of OME, ImageJ and plain TIFF, which maps each image index to a page."""

import json
import logging
import math
import struct
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tifffile import PHOTOMETRIC, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from dropscope.core.types import PixelArray
from dropscope.io.movie.axes import get_flat_index, get_source_sizes, infer_axis_names
from dropscope.io.movie.positions import concatenate_positions
from dropscope.io.movie.readers import micromanager, ndtiff
from dropscope.io.movie.readers.tiff_metadata import apply_metadata
from dropscope.io.movie.readers.tiff_pixels import Page
from dropscope.io.movie.source import Index, Region, Source, check_size

type PageLookup = Callable[[int], Page | None]

_DESCRIPTION_TAG_CODES = {270, 51123}  # ImageDescription and MicroManagerMetadata

# tifffile reports missing pages as "zeroed". Here they are skipped, and the movie's notes say so.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_tiff(path: Path, ome_xml: str | None = None) -> Source:
    """Open a TIFF file, with the other files of its data set.

    Parameters
    ----------
    path
        Path of the file.
    ome_xml
        OME description from a companion file, which replaces the file's own.
    """
    with TiffFile(path, omexml=ome_xml) as tiff:
        if not tiff.pages:
            raise ValueError("it is truncated before its first image")
        check_size(tiff.pages.first.imagelength, tiff.pages.first.imagewidth)
        is_ndtiff = tiff.is_ndtiff and path.with_name(ndtiff.INDEX_NAME).is_file()
        if is_ndtiff or micromanager.is_stack(tiff):
            source = ndtiff.open_ndtiff(path.parent) if is_ndtiff else micromanager.open_stack(path, tiff)
            apply_metadata(source, tiff, None)
            return source
        root = ElementTree.fromstring(tiff.ome_metadata or "<none/>")
        if (binary_only := root.find("{*}BinaryOnly")) is not None:
            if ome_xml:
                raise ValueError("its companion file has no OME description")
            metadata_path = path.with_name(binary_only.attrib["MetadataFile"])
            source = open_tiff(path, _read_ome_xml(metadata_path))
            return replace(source, files=list(dict.fromkeys([*source.files, metadata_path])))
        images = root.findall("{*}Image")
        _check_declared_sizes(tiff, images)
        if images and len(tiff.series) != len(images):
            return _open_partial_ome(path, root)
        sources = [] if images else _open_described_stack(tiff)
        sources = sources or [_open_series(tiff, series) for series in tiff.series]
        for source, image in zip_longest(sources, images):
            apply_metadata(source, tiff, image)
        return concatenate_positions(sources)


def _open_partial_ome(path: Path, root: ElementTree.Element) -> Source:
    """Open an OME-TIFF that lacks some of its images. tifffile omits those, so each series is identified by name."""
    images = root.findall("{*}Image")
    numbered_root = deepcopy(root)
    for image_index, image in enumerate(numbered_root.findall("{*}Image")):
        image.set("Name", str(image_index))
    with TiffFile(path, omexml=ElementTree.tostring(numbered_root, "unicode")) as tiff:
        sources = [_open_series(tiff, series) for series in tiff.series]
        for source, series in zip(sources, tiff.series, strict=True):
            apply_metadata(source, tiff, images[int(series.name)] if series.kind == "ome" else None)
    source = concatenate_positions(sources)
    if (missing_count := len(images) - len(sources)) > 0:
        source.notes.append(f"{missing_count} of the {len(images)} images that the file describes are missing.")
    return source


def _read_ome_xml(path: Path) -> str:
    if path.suffix == ".ome":
        return path.read_text("utf-8")
    with TiffFile(path) as tiff:
        return tiff.pages.first.description


def _check_declared_sizes(tiff: TiffFile, images: list[ElementTree.Element]) -> None:
    """Check the OME sizes before tifffile allocates a list entry for each declared image."""
    declared_sizes = []
    for image in images:
        pixels = image.findall("{*}Pixels")[0]
        declared_sizes.append([int(pixels.get(f"Size{axis}", 1)) for axis in "TZC"])
        declared_sizes.extend([int(data.get("PlaneCount", 1))] for data in image.iterfind(".//{*}TiffData"))
    for counts in declared_sizes:
        check_size(1, 1, *(max(count, 1) for count in counts))
    if not declared_sizes and _has_lost_description(tiff):
        raise ValueError("it is truncated, and lacks the description that assigns pages to channels")


def _has_lost_description(tiff: TiffFile) -> bool:
    """Test whether truncation removed the description. tifffile silently drops a tag that points past the end."""
    keyframe = tiff.pages.first
    if tiff.is_imagej or tiff.is_shaped:
        return False
    tiff.filehandle.seek(keyframe.offset)
    (tag_count,) = struct.unpack(tiff.tiff.tagnoformat, tiff.filehandle.read(tiff.tiff.tagnosize))
    entries = (tiff.filehandle.read(tiff.tiff.tagsize) for _ in range(tag_count))
    codes = {struct.unpack_from(tiff.byteorder + "H", entry)[0] for entry in entries}
    has_further_pages = tiff.pages.is_multipage or tiff.filehandle.size > 2 * keyframe.nbytes
    is_unfinished_ome = ".ome." in tiff.filename.lower() and has_further_pages
    return is_unfinished_ome or any(code not in keyframe.tags for code in codes & _DESCRIPTION_TAG_CODES)


def _is_truncated(tiff: TiffFile) -> bool:
    """Test whether the last readable page points to a further page."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize)


def _open_described_stack(tiff: TiffFile) -> list[Source]:
    """Open an ImageJ or tifffile stack from its first page's description, even if truncated or over 4 GB."""
    keyframe = tiff.pages.first
    if metadata := tiff.imagej_metadata:
        axes, shape = _get_imagej_axes(metadata, keyframe)
    elif (keyframe.shaped_description or "").startswith("{"):
        metadata = json.loads(keyframe.shaped_description or "")
        axes = metadata.get("axes") or "?" * (len(metadata["shape"]) - keyframe.ndim) + keyframe.axes
        shape = metadata["shape"]
    else:
        return []
    page_count = max(math.prod(shape) // keyframe.size, 1)
    check_size(1, 1, page_count)
    tiff.pages.useframes = True
    end = keyframe.dataoffsets[0] + page_count * keyframe.nbytes
    if page_count > 1 and keyframe.is_final and (not tiff.pages.is_multipage or tiff.pages[1].offset >= end):
        get_page = _index_contiguous_pages(keyframe)
    else:
        get_page = _index_listed_pages([tiff.pages[page_index] for page_index in range(len(tiff.pages))])
    # In a file that was written incrementally, the description covers only the first series.
    if (series_count := math.ceil(len(tiff.pages) / page_count)) > 1:
        axes = "?" + axes
        shape = (series_count, *shape)
    source = _build_source(tiff, keyframe, axes, shape, get_page)
    if tiff.is_imagej and source.frames == 1 < source.planes and "spacing" not in metadata:
        source.notes.append(
            f"The {source.planes} slices have neither a z spacing nor a frame interval, and are read as z planes. If "
            "they are time points, make them frames in ImageJ under Image > Properties."
        )
    return [source]


def _get_imagej_axes(metadata: dict[str, Any], keyframe: TiffPage) -> tuple[str, tuple[int, ...]]:
    frames, planes, channels = (int(metadata.get(name, 1)) for name in ("frames", "slices", "channels"))
    if keyframe.samplesperpixel == channels:
        channels = 1
    if frames * planes * channels == 1:
        return "?" + keyframe.axes, (int(metadata.get("images", 1)), *keyframe.shape)
    is_z_stack = frames > 1 or _are_slices_planes(metadata, channels, 1 / (keyframe.resolution[0] or 1))
    sizes = {"t": ("T", frames), "z": ("Z" if is_z_stack else "?", planes), "c": ("C", channels)}
    fastest_first = metadata.get("order", "czt").replace("default", "czt")
    axes, shape = zip(*(sizes[axis] for axis in reversed(fastest_first)), strict=True)
    return "".join(axes) + keyframe.axes, shape + keyframe.shape


def _are_slices_planes(metadata: dict[str, Any], channel_count: int, pixel_width: float) -> bool:
    """Test whether the slices of a stack with one frame are z planes. ImageJ stores any sequence as slices.

    Set Scale copies the pixel width to the spacing, Merge Channels makes a hyperstack, and a spacing of 1 is not saved.
    """
    if "spacing" in metadata:
        is_copied = metadata["spacing"] != 1 and math.isclose(abs(metadata["spacing"]), pixel_width, rel_tol=1e-3)
        return not is_copied and (channel_count > 1 or "finterval" not in metadata)
    is_uncalibrated_merge = channel_count > 1 and pixel_width == 1
    return "hyperstack" in metadata and "finterval" not in metadata and not is_uncalibrated_merge


def _open_series(tiff: TiffFile, series: TiffPageSeries) -> Source:
    keyframe = series.keyframe
    tiff_pages = [keyframe] if series.is_truncated else list(series)
    get_page = _index_contiguous_pages(keyframe) if series.is_truncated else _index_listed_pages(tiff_pages)
    source = _build_source(tiff, keyframe, series.axes.replace("R", "P").replace("M", "P"), series.shape, get_page)
    paths = dict.fromkeys(page.parent.filehandle.path for page in tiff_pages if page is not None)
    source.files = [Path(path) for path in paths]
    if series.kind in ("generic", "uniform") and _is_truncated(tiff):
        source.notes.append("The file is truncated. The frames after that point are lost.")
    return source


def _index_contiguous_pages(keyframe: TiffPage) -> PageLookup:
    path = Path(keyframe.parent.filehandle.path)
    return lambda page_index: Page(
        path, [keyframe.dataoffsets[0] + page_index * keyframe.nbytes], [keyframe.nbytes], keyframe
    )


def _index_listed_pages(tiff_pages: Sequence[TiffPage | TiffFrame | None]) -> PageLookup:
    make_path = cache(Path)
    pages = {
        page_index: Page(make_path(page.parent.filehandle.path), page.dataoffsets, page.databytecounts, page.keyframe)
        for page_index, page in enumerate(tiff_pages)
        if page is not None and page.keyframe is not None
    }
    return pages.get


def _build_source(tiff: TiffFile, keyframe: TiffPage, axes: str, shape: Sequence[int], get_page: PageLookup) -> Source:
    """Build a source from pages. `axes` and `shape` cover the page sequence and then each page's own axes."""
    if keyframe.imagedepth > 1 or keyframe.dtype is None:
        raise ValueError("it is a kind of TIFF that microscopes do not write (volume tiles, or an unknown pixel type)")
    if not keyframe.is_final:
        _ = keyframe.decode  # Creating the cached decoder may read the file, so it must precede closing.
    sample_count = keyframe.samplesperpixel
    outer_axes = [(axis, size) for axis, size in zip(axes.upper(), shape, strict=True) if size > 1 and axis not in "YX"]
    # tifffile stores any array of three or four images as the layers of one colour image.
    is_planar_array = keyframe.is_shaped and keyframe.shaped[0] > 1
    is_color = keyframe.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and not is_planar_array
    has_alpha = sample_count == 2 and any(keyframe.extrasamples)
    samples_form_one_image = sample_count > 1 and outer_axes[-1][0] != "C" and (is_color or has_alpha)
    if samples_form_one_image:
        outer_axes.pop()
    elif keyframe.shaped[-1] > 1:
        outer_axes[-1] = ("C", sample_count)
    stored_axes = "".join(axis for axis, _ in outer_axes)
    axes = infer_axis_names(stored_axes)
    shape = [size for _, size in outer_axes]
    filename = tiff.filename

    def locate_image(index: Index) -> tuple[Page | None, int | None]:
        page_index = get_flat_index(axes, shape, index)
        return (
            (get_page(page_index), None)
            if samples_form_one_image
            else (get_page(page_index // sample_count), page_index % sample_count)
        )

    def has_image(index: Index) -> bool:
        page = locate_image(index)[0]
        return page is not None and page.is_complete()

    def read(index: Index, region: Region) -> PixelArray:
        page, sample = locate_image(index)
        assert page is not None, "Movie reads only images for which has_image is true"
        return page.read(region, sample)

    return Source(
        format=_get_format_name(tiff),
        **get_source_sizes(axes + "YX", [*shape, keyframe.imagelength, keyframe.imagewidth]),
        dtype=keyframe.dtype,
        read=read,
        has_image=has_image,
        time_axis_inferred=axes in ("T", "TC") and stored_axes[0] != "T",
        get_image_name=None if set(axes) & set("PT") else lambda position, frame: filename,
    )


def _get_format_name(tiff: TiffFile) -> str:
    if tiff.is_micromanager:
        return "Micro-Manager TIFF"
    if tiff.is_ome:
        return "OME-TIFF"
    return "ImageJ TIFF" if tiff.is_imagej else "TIFF"
