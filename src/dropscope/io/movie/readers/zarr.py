"""Reader of OME-Zarr 0.1 to 0.6 at full resolution, and of plain Zarr arrays. The fields of a plate are positions."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from dropscope.core.types import PixelArray
from dropscope.io.movie.axes import get_array_key, get_source_sizes, infer_axis_names
from dropscope.io.movie.positions import concatenate_positions
from dropscope.io.movie.readers.array import get_default_axes
from dropscope.io.movie.source import Index, Region, Source, check_size
from dropscope.io.units import convert_to_micrometres, convert_to_seconds

type Attributes = dict[str, Any]

MAX_BLOCKS = 250_000

_AXES_BY_TYPE = {"time": "T", "channel": "C"}


def open_zarr(path: Path) -> Source:
    """Open a Zarr store.

    Parameters
    ----------
    path
        Directory of the store.
    """
    sources = list(_open_images(path, path))
    if not sources:
        raise ValueError("it is a Zarr directory with no OME image in it")
    return concatenate_positions(sources)


def _open_images(directory: Path, root: Path, is_plate: bool = False) -> Iterator[Source]:
    node = zarr.open(directory, mode="r")
    if isinstance(node, zarr.Array):
        yield _open_array(directory, get_default_axes(node.shape))
        return
    attributes: Attributes = node.attrs.asdict()
    attributes = attributes.get("ome", attributes)
    if "multiscales" in attributes:
        source = _open_image(directory, attributes)
        if is_plate:  # The path is row/column/field.
            source.position_names = [directory.relative_to(root).as_posix().replace("/", "", 1).replace("/", " ")]
        yield source
        return
    children = attributes.get("plate", {}).get("wells") or attributes.get("well", {}).get("images") or []
    for name in [item["path"] for item in children] or sorted(filter(str.isdigit, node.group_keys()), key=int):
        if (child := _resolve_child(directory, name)).is_dir():
            yield from _open_images(child, root, is_plate or "plate" in attributes)


def _resolve_child(directory: Path, name: str) -> Path:
    if ".." in Path(name).parts or not (directory / name).is_relative_to(directory) or directory / name == directory:
        raise ValueError(f"its metadata points outside its directory, to {name}")
    return directory / name


def _open_image(directory: Path, attributes: Attributes) -> Source:
    multiscale = attributes["multiscales"][0]
    full_resolution = multiscale["datasets"][0]
    axis_metadata, transforms = _get_coordinate_system(multiscale, full_resolution)
    axes = "".join(_AXES_BY_TYPE.get(axis.get("type", ""), axis["name"][0].upper()) for axis in axis_metadata)
    source = _open_array(_resolve_child(directory, full_resolution["path"]), infer_axis_names(axes[:-2]) + "YX")
    scale = np.prod([[1.0] * len(axes), *_list_scales(transforms)], axis=0)
    # The specification requires a scale for every axis, which is 1 if it is not known.
    steps = {
        axis: (None if step == 1 else step, metadata.get("unit"))
        for axis, step, metadata in zip(axes, scale, axis_metadata, strict=True)
    }
    interval_s = convert_to_seconds(*steps.get("T", (None, None))) or 0
    source.format = "OME-Zarr"
    source.files = [*source.files, *filter(Path.is_file, [directory / ".zattrs", directory / "zarr.json"])]
    source.pixel_size_um = convert_to_micrometres(*steps[axes[-1]])
    source.pixel_height_um = convert_to_micrometres(*steps[axes[-2]])
    source.plane_spacing_um = convert_to_micrometres(*steps.get("Z", (None, None)))
    source.times_s = lambda position: np.arange(source.frames) * interval_s
    source.channel_names = [channel.get("label") for channel in attributes.get("omero", {}).get("channels", [])]
    return source


def _get_coordinate_system(multiscale: Attributes, dataset: Attributes) -> tuple[list[Attributes], list[Attributes]]:
    """Get the axes, and the transformations from the array's indices to them. Since 0.6 there can be several sets."""
    transforms = dataset.get("coordinateTransformations", [])
    if systems := multiscale.get("coordinateSystems"):
        output = transforms[0].get("output") if transforms else None
        name = output.get("name") if isinstance(output, dict) else output
        return next((system for system in systems if system["name"] == name), systems[0])["axes"], transforms[:1]
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", "tczyx")]
    return axes, transforms + multiscale.get("coordinateTransformations", [])


def _list_scales(transforms: list[Attributes]) -> Iterator[list[float]]:
    for transform in transforms:
        if "scale" in transform:
            yield transform["scale"]
        yield from _list_scales(transform.get("transformations", []))


def _open_array(directory: Path, axes: str) -> Source:
    array = zarr.open_array(directory, mode="r")
    block_shape = array.shards or array.chunks
    check_size(1, max(math.prod(array.chunks), 1))
    files = {file.relative_to(directory).as_posix(): file for file in sorted(directory.rglob("*")) if file.is_file()}
    block_ranges = [range(math.ceil(size / step)) for size, step in zip(array.shape, block_shape, strict=True)]
    block_count = math.prod(len(indices) for axis, indices in zip(axes, block_ranges, strict=True) if axis in "YX")
    if block_count > MAX_BLOCKS:
        raise ValueError(f"it claims {block_count:,} chunks in each image, and the limit is {MAX_BLOCKS:,}")

    @cache
    def count_stored_blocks(position: int, frame: int, channel: int) -> int:
        key = get_array_key(axes, Index(position, frame, 0, channel))
        selected_ranges = [
            [subscript // step] if isinstance(subscript, int) and axis != "Z" else block_range
            for axis, subscript, step, block_range in zip(axes, key, block_shape, block_ranges, strict=True)
        ]
        return sum(array.metadata.encode_chunk_key(coordinates) in files for coordinates in product(*selected_ranges))

    @cache
    def is_written(position: int, frame: int, channel: int) -> bool:
        """Test whether a z-stack exists. Zarr omits blank blocks, so only the last stack is tested for completeness."""
        if not (count := count_stored_blocks(position, frame, channel)):
            return False
        following = range(frame + 1, source.frames)
        is_last = following and not any(count_stored_blocks(position, later, channel) for later in following)
        earlier_counts = (count_stored_blocks(position, earlier, channel) for earlier in range(frame))
        return not is_last or count >= min(filter(None, earlier_counts), default=0)

    def read(index: Index, region: Region) -> PixelArray:
        return np.asarray(array[get_array_key(axes, index, region)])

    sizes = get_source_sizes(axes, array.shape)
    source = Source(
        format="Zarr",
        **sizes,
        dtype=array.dtype,
        read=read,
        has_image=lambda index: is_written(index.position, index.frame, index.channel),
        files=list(files.values()),
    )
    return source
