"""Positions: their names, and sources whose positions are the images of a file or the frames of another source."""

import re
from collections.abc import Sequence
from dataclasses import replace

from dropscope.core.types import FloatArray, PixelArray
from dropscope.io.movie.source import Index, Region, Source, is_same_length, match_channels

_WELL_PATTERN = re.compile(r"(?:^|(?<=[ _/-])|(?<=Well))[A-Z]{1,2}\d{1,2}(?![A-Za-z\d])")
_NON_WELL_PREFIXES = ("XY", "S", "W")
_MAX_PYRAMID_LEVEL = 10


def find_wells(position_names: Sequence[str]) -> tuple[str, ...]:
    """Extract the well from each position's name, or return an empty tuple unless every name has one.

    Parameters
    ----------
    position_names
        Such as "B02 s1" or "B2-Site_0".
    """
    matches = [_WELL_PATTERN.search(name) for name in position_names]
    wells = tuple(match[0] for match in matches if match)
    is_plate = len(wells) == len(matches) and not all(well.startswith(_NON_WELL_PREFIXES) for well in wells)
    return wells if is_plate else ()


def concatenate_positions(sources: Sequence[Source]) -> Source:
    """Combine the separate images of a file as the positions of one movie.

    Images are grouped by layout: time-lapse or not, planes, channels in any order, data type and pixel size. Only the
    group with the most pixels is kept, which drops thumbnails, overviews, pyramid levels and other magnifications.

    Parameters
    ----------
    sources
        One source for each image of the file.
    """
    groups: list[list[Source]] = []
    for source in sources:
        if group := next((group for group in groups if _has_same_layout(group[0], source)), None):
            group.append(source)
        else:
            groups.append([source])
    parts = max(groups, key=_count_pixels)
    first = parts[0]
    position_map = [(part, position) for part in parts for position in range(part.positions)]
    channel_maps = [match_channels(first, part) or () for part, _ in position_map]
    notes = list(first.notes)
    if skipped_count := len(sources) - len(parts):
        notes.append(
            f"{skipped_count} of the file's {len(sources)} images have a different layout, channels or magnification "
            "and are skipped."
        )

    def locate_image(index: Index) -> tuple[Source, Index]:
        part, position = position_map[index.position]
        return part, index._replace(position=position, channel=channel_maps[index.position][index.channel])

    def read(index: Index, region: Region) -> PixelArray:
        part, local_index = locate_image(index)
        return part.read(local_index, region)

    def has_image(index: Index) -> bool:
        part, local_index = locate_image(index)
        return index.frame < part.frames and part.has_image(local_index)

    def get_times_s(position: int) -> Sequence[float] | FloatArray:
        part, local_position = position_map[position]
        return part.times_s(local_position)

    return replace(
        first,
        positions=len(position_map),
        frames=max(part.frames for part in parts),
        written_frames=max(part.written_frames or part.frames for part in parts),
        read=read,
        has_image=has_image,
        times_s=get_times_s,
        files=list(dict.fromkeys(file for part in parts for file in part.files)),
        position_names=[name for part in parts for name in part.position_names],
        get_image_name=first.get_image_name if len(position_map) == 1 else None,
        notes=notes,
    )


def split_stills(source: Source, images: Sequence[tuple[int, int]]) -> Source:
    """Make each frame of each position a position of its own.

    Parameters
    ----------
    source
        Open file.
    images
        The position and frame of each still.
    """

    def locate_image(index: Index) -> Index:
        return Index(*images[index.position], index.plane, index.channel)

    def get_image_name(still: int, _: int) -> str:
        position, frame = images[still]
        return (
            source.get_image_name(position, frame) if source.get_image_name else f"position {position}, frame {frame}"
        )

    has_names = len(source.position_names) == source.positions
    return replace(
        source,
        positions=len(images),
        frames=1,
        read=lambda index, region: source.read(locate_image(index), region),
        has_image=lambda index: source.has_image(locate_image(index)),
        times_s=lambda position: (),
        position_names=[source.position_names[position] for position, _ in images] if has_names else (),
        get_image_name=get_image_name,
    )


def _has_same_layout(first: Source, other: Source) -> bool:
    return (
        (first.frames > 1, first.planes, first.dtype) == (other.frames > 1, other.planes, other.dtype)
        and match_channels(first, other) is not None
        and is_same_length(first.pixel_size_um, other.pixel_size_um)
        and not _is_pyramid_level(first, other)
    )


def _is_pyramid_level(first: Source, other: Source) -> bool:
    """Test whether `other` has the size of `first` divided by a power of 2. Some writers keep its pixel size."""
    return (other.height, other.width) != (first.height, first.width) and any(
        abs(first.height / 2**level - other.height) < 1 and abs(first.width / 2**level - other.width) < 1
        for level in range(1, _MAX_PYRAMID_LEVEL)
    )


def _count_pixels(sources: Sequence[Source]) -> int:
    """Count the pixels of one plane and channel, over all positions and frames."""
    return sum(source.positions * source.frames * source.height * source.width for source in sources)
