"""Parsing of channel names, calibration and timestamps from the kinds of metadata in a TIFF."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np
from tifffile import RESUNIT, TiffFile, TiffPage

from dropscope.core.types import FloatArray
from dropscope.io.movie.clocks import convert_to_timestamps, parse_date
from dropscope.io.movie.readers.micromanager import get_summary
from dropscope.io.movie.source import Source
from dropscope.io.units import MILLISECONDS_PER_SECOND, convert_to_micrometres, convert_to_seconds

type SourceFields = dict[str, Any]
"""Values of `Source` fields, by name."""

_MAX_TAG_PIXEL_SIZE_UM = 20
_MICROMANAGER_DATE_KEYS = ("ReceivedTime", "receivedTime", "Time")
_MICROMANAGER_FRAME_PATTERN = re.compile(r"img_(?:channel.*_time)?(\d{9})_")
_DEFAULT_IMAGE_NAME_PATTERN = re.compile(r"image\W?\d*", re.IGNORECASE)


def apply_metadata(source: Source, tiff: TiffFile, image: Element | None) -> None:
    """Set the metadata fields of a source from a TIFF file.

    Parameters
    ----------
    source
        Source to modify in place.
    tiff
        Open TIFF file.
    image
        The source's OME `Image` element, if any.
    """
    for fields in _parse_metadata(source, tiff, image):
        vars(source).update({name: value for name, value in fields.items() if value})


def _parse_metadata(source: Source, tiff: TiffFile, image: Element | None) -> Iterator[SourceFields]:
    """Yield the fields from each kind of metadata, in order of increasing precedence."""
    page = tiff.pages.first
    yield {"bits": source.bits or page.bitspersample}
    # Many programs write a default screen or print resolution, so only a small metric pixel size is accepted.
    calibration = _convert_pixel_size([1 / (count or 1) for count in page.get_resolution(RESUNIT.CENTIMETER)], "cm")
    if page.resolutionunit > RESUNIT.INCH and (calibration["pixel_size_um"] or np.inf) < _MAX_TAG_PIXEL_SIZE_UM:
        yield calibration
    if page.description.startswith("<MetaData>"):
        with suppress(ParseError):
            yield _parse_metaseries(source, tiff)
    if tiff.imagej_metadata:
        yield _parse_imagej(source, tiff.imagej_metadata, page.resolution)
        with suppress(ValueError, AttributeError):
            yield _parse_micromanager(source, json.loads(tiff.imagej_metadata.get("Info", "")), tiff.filename)
    if tiff.is_lsm and (lsm := tiff.lsm_metadata):
        yield {
            **_convert_pixel_size([lsm.get("VoxelSizeX"), lsm.get("VoxelSizeY")], "m"),
            "channel_names": lsm.get("ChannelColors", {}).get("ColorNames"),
            "times_s": lambda position: lsm.get("TimeStamps", ()),
        }
    if tiff.is_micromanager:
        yield _parse_micromanager(
            source, get_summary(tiff) | page.tags.valueof("MicroManagerMetadata", {}), tiff.filename
        )
    if image is not None:
        yield _parse_ome(source, image)


def _convert_pixel_size(
    sizes: Sequence[float | str | None], unit: str | None, y_unit: str | None = None
) -> SourceFields:
    """Convert a pixel's width and height. A missing height equals the width, which replaces an earlier height."""
    width_um = convert_to_micrometres(sizes[0], unit)
    height_um = convert_to_micrometres(sizes[1], y_unit or unit)
    return {"pixel_size_um": width_um, "pixel_height_um": width_um and (height_um or width_um)}


def _build_uniform_times(source: Source, interval_s: float | None) -> SourceFields:
    return {"times_s": lambda position: np.arange(source.frames) * interval_s} if interval_s else {}


def _parse_imagej(source: Source, metadata: dict[str, Any], resolution: tuple[float, float]) -> SourceFields:
    labels = metadata.get("Labels", [])
    labels = [label.partition("\n")[0] for label in ([labels] if isinstance(labels, str) else labels)]
    names = labels[: source.frames if source.time_axis_inferred and source.channels == 1 else source.channels]
    # A label is a channel's name only if it repeats in every frame, and is not a counter or a file's name.
    repeats = labels == names * (len(labels) // max(len(names), 1))
    are_channel_names = repeats and not any(":" in name or "." in name for name in names)
    interval_s = metadata.get("finterval")
    return {
        **_convert_pixel_size(
            [1 / (count or 1) for count in resolution], str(metadata.get("unit")), metadata.get("yunit")
        ),
        "plane_spacing_um": convert_to_micrometres(
            abs(metadata.get("spacing", 0)), str(metadata.get("zunit", metadata.get("unit")))
        ),
        "channel_names": names if are_channel_names and len(names) > 1 else None,
        **_build_uniform_times(source, convert_to_seconds(interval_s, str(metadata.get("tunit", "s")))),
    }


def _parse_metaseries(source: Source, tiff: TiffFile) -> SourceFields:
    """Parse the description that MetaMorph and MetaXpress give each page."""

    def parse_properties(page: TiffPage) -> dict[str | None, str | None]:
        return {element.get("id"): element.get("value") for element in fromstring(page.description or "<a/>").iter()}

    properties = parse_properties(tiff.pages.first)
    pages = tiff.pages if len(tiff.pages) == source.frames else [tiff.pages.first]
    dates = [parse_date(parse_properties(page.aspage()).get("acquisition-time-local")) for page in pages]
    fields: SourceFields = {
        "channel_names": [properties.get("_IllumSetting_")] if source.channels == 1 else None,
        "start_time": dates[0],
    }
    if all(dates):
        timestamps = convert_to_timestamps([date for date in dates if date])
        fields["times_s"] = lambda position: timestamps - timestamps[0]
    if properties.get("spatial-calibration-state") == "on":
        sizes = [properties.get(f"spatial-calibration-{axis}") for axis in "xy"]
        fields |= _convert_pixel_size(sizes, properties.get("spatial-calibration-units"))
    return fields


def _parse_micromanager(source: Source, metadata: dict[str, Any], filename: str) -> SourceFields:
    names = metadata.get("ChNames") or [metadata.get("Channel")]
    fields: SourceFields = {
        "channel_names": names if len(names) == source.channels and not any(source.channel_names) else None,
        **_convert_pixel_size([metadata.get("PixelSizeUm") or metadata.get("PixelSize_um"), None], "um"),
        "plane_spacing_um": convert_to_micrometres(abs(float(metadata.get("z-step_um", 0))), "um"),
        "bits": int(metadata.get("BitDepth", 0)),
    }
    elapsed_s = float(metadata.get("ElapsedTime-ms", 0)) / MILLISECONDS_PER_SECOND
    if date := parse_date(next((str(metadata[key]) for key in _MICROMANAGER_DATE_KEYS if key in metadata), None)):
        fields["start_time"] = date - timedelta(seconds=elapsed_s)
    if source.frames * source.positions == 1 and "ElapsedTime-ms" in metadata:
        fields["times_s"] = lambda position: [elapsed_s]
        match = _MICROMANAGER_FRAME_PATTERN.match(filename)
        fields["acquisition_frame"] = int(
            metadata.get("FrameIndex") or metadata.get("Frame") or (match[1] if match else 0)
        )
    return fields


def _parse_ome(source: Source, image: Element) -> SourceFields:
    pixels = image.findall("{*}Pixels")[0]
    channels = pixels.findall("{*}Channel")[: source.channels]
    interval_s = convert_to_seconds(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    sizes = [pixels.get(f"PhysicalSize{axis}") for axis in "XY"]
    name = image.get("Name", "")
    return {
        "channel_names": [channel.get("Name") or channel.get("Fluor") for channel in channels],
        "transmitted": [
            index for index, channel in enumerate(channels) if channel.get("IlluminationType") == "Transmitted"
        ],
        "position_names": None if _DEFAULT_IMAGE_NAME_PATTERN.fullmatch(name) else [name],
        **_convert_pixel_size(sizes, pixels.get("PhysicalSizeXUnit", "um"), pixels.get("PhysicalSizeYUnit", "um")),
        "plane_spacing_um": convert_to_micrometres(pixels.get("PhysicalSizeZ"), pixels.get("PhysicalSizeZUnit", "um")),
        "bits": int(pixels.get("SignificantBits", 0)),
        "start_time": parse_date(image.findtext("{*}AcquisitionDate")),
        "times_s": lambda position: _parse_ome_times(image, source.frames, interval_s),
    }


def _parse_ome_times(image: Element, frames: int, interval_s: float | None) -> FloatArray:
    """Get the time of each frame's first plane."""
    times = np.full(frames, np.nan)
    for plane in image.iterfind("{*}Pixels/{*}Plane[@DeltaT]"):
        if 0 <= (frame := int(plane.get("TheT", 0))) < frames:
            time = float(plane.attrib["DeltaT"]) * (convert_to_seconds(1, plane.get("DeltaTUnit", "s")) or np.nan)
            times[frame] = np.fmin(times[frame], time)
    if not np.nanmax(times, initial=0):
        times = np.arange(frames) * (interval_s or 0.0)
    return times
