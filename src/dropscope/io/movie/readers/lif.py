"""Reader of Leica LIF. Tiles and series are positions."""

from datetime import UTC
from pathlib import Path
from typing import NamedTuple

import numpy as np
from liffile import LifFile, LifImage, LifImageABC

from dropscope.core.types import FloatArray, PixelArray
from dropscope.io.movie.axes import get_source_sizes
from dropscope.io.movie.positions import concatenate_positions
from dropscope.io.movie.readers.raw import read_raw
from dropscope.io.movie.source import Index, Region, Source
from dropscope.io.units import convert_to_micrometres, convert_to_seconds

_AXIS_BY_DIMENSION_ID = {"1": "X", "2": "Y", "3": "Z", "4": "T", "10": "P"}


class _Axis(NamedTuple):
    """One dimension of an image: element count, stride in bytes, and physical step in `unit`."""

    size: int = 1
    stride: int = 0
    step: float = 0
    unit: str = ""


def open_lif(path: Path) -> Source:
    """Open a LIF file.

    Parameters
    ----------
    path
        Path of the file.
    """
    with LifFile(path) as file:
        sources = []
        for image in file.images:
            if isinstance(image, LifImage) and _get_block_id(image) in file.memory_blocks:
                axes = _parse_axes(image)
                if "X" in axes and "Y" in axes:
                    sources.append(_open_image(path, image, axes))
        missing_count = sum(_get_block_id(image) not in file.memory_blocks for image in file.images)
    if not sources:
        raise ValueError("it holds no image, or is truncated")
    source = concatenate_positions(sources)
    if missing_count:
        source.notes.append(f"The file is truncated, and {missing_count} of its images are lost.")
    return source


def _get_block_id(image: LifImageABC) -> str:
    return next((memory.attrib["MemoryBlockID"] for memory in image.xml_element.iterfind("Memory")), "")


def _parse_axes(image: LifImage) -> dict[str, _Axis]:
    axes = {}
    for axis in image.xml_element.iterfind("Data/Image/ImageDescription/Dimensions/DimensionDescription"):
        size = int(axis.attrib["NumberOfElements"])
        step = abs(float(axis.attrib["Length"])) / (size - 1) if size > 1 else 0
        name = _AXIS_BY_DIMENSION_ID.get(axis.attrib["DimID"], "?" if size > 1 else "")
        axes[name] = _Axis(size, int(axis.attrib["BytesInc"]), step, axis.attrib["Unit"])
    return axes


def _open_image(path: Path, image: LifImage, axes: dict[str, _Axis]) -> Source:
    x_axis, y_axis, z_axis, time_axis, position_axis = (axes.get(name, _Axis()) for name in "XYZTP")
    element = image.xml_element
    dtype = image.dtype
    block = image.memory_block
    sample_count = x_axis.stride // dtype.itemsize
    channels = element.findall("Data/Image/ImageDescription/Channels/ChannelDescription")
    channels.sort(key=lambda channel: int(channel.attrib["BytesInc"]))
    # ChannelTag 3 is blue.
    is_bgr = channels[0].get("ChannelTag") == "3"
    channels = channels[::sample_count]
    filters = element.findall("Data/Image/Attachment/*/WideFieldChannelConfigurator/WideFieldChannelInfo")
    filters = filters if len(filters) == len(channels) else []
    end = min(block.offset + block.size, path.stat().st_size)

    def get_offset(index: Index) -> int:
        start = block.offset + int(channels[index.channel].attrib["BytesInc"])
        return (
            start + index.position * position_axis.stride + index.frame * time_axis.stride + index.plane * z_axis.stride
        )

    def read(index: Index, region: Region) -> PixelArray:
        pixels = read_raw(
            path, get_offset(index), (y_axis.size, x_axis.size, sample_count), dtype, region, row_bytes=y_axis.stride
        )
        return pixels[..., ::-1] if is_bgr else pixels

    timestamps = np.empty(0, "datetime64[ms]") if image.timestamps is None else image.timestamps

    def get_times_s(position: int) -> FloatArray:
        """Get the times from the stamp of each stored plane or, if some are missing, from the mean interval."""
        plane_bytes = y_axis.size * y_axis.stride
        planes = [(get_offset(Index(position, frame)) - block.offset) // plane_bytes for frame in range(time_axis.size)]
        if len(timestamps) == block.size // plane_bytes > planes[-1]:
            return (timestamps[planes] - timestamps[0]) / np.timedelta64(1, "s")
        return np.arange(time_axis.size) * (convert_to_seconds(time_axis.step, time_axis.unit) or 0)

    filter_names = [info.get("UserDefName") or info.get("FluoCubeName") for info in filters]
    lut_names = [channel.get("LUTName") for channel in channels if sample_count == 1]
    return Source(
        format="LIF",
        **get_source_sizes(
            "PTZCYX", [position_axis.size, time_axis.size, z_axis.size, len(channels), y_axis.size, x_axis.size]
        ),
        dtype=dtype,
        read=read,
        has_image=lambda index: (
            get_offset(index) + (y_axis.size - 1) * y_axis.stride + x_axis.size * x_axis.stride <= end
        ),
        times_s=get_times_s,
        start_time=timestamps[0].item().replace(tzinfo=UTC) if len(timestamps) else None,
        position_names=[image.name]
        if position_axis.size == 1
        else [f"{image.name} {tile}" for tile in range(position_axis.size)],
        channel_names=filter_names or lut_names,
        transmitted=[
            index for index, info in enumerate(filters) if info.get("ContrastingMethodName", "").startswith("TL")
        ],
        bits=int(channels[0].attrib["Resolution"]),
        pixel_size_um=convert_to_micrometres(x_axis.step, x_axis.unit),
        pixel_height_um=convert_to_micrometres(y_axis.step, y_axis.unit),
        plane_spacing_um=convert_to_micrometres(z_axis.step, z_axis.unit),
        notes=["Only the first step of its spectral or loop axis is read."] if "?" in axes else [],
    )
