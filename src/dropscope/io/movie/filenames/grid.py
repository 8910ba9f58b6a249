"""Arrangement of files on the axes of a movie, from the parts of their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from natsort import natsort_keygen, ns

from dropscope.io.movie.filenames.parts import Part, Role
from dropscope.io.movie.filenames.times import parse_time_s
from dropscope.io.movie.source import Index

NATURAL_SORT = ns.PATH | ns.IGNORECASE

type Label = tuple[str, ...]
"""One file's values of several parts."""

_POSITION_ROLES: tuple[Role, ...] = ("well", "position", "position_name")
_CHANNEL_ROLES: tuple[Role, ...] = ("channel", "channel_name")
_UNASSIGNED_ROLES: tuple[Role, ...] = ("time", "directory", "ambiguous", "unknown")
_MAX_LISTED_VALUES = 3
_get_natural_key = natsort_keygen(alg=ns.IGNORECASE)


class UnclearNamesError(ValueError):
    """The names of a set of files do not determine its axes."""


@dataclass(kw_only=True)
class FileGrid:
    """The files of a movie, arranged on its axes."""

    indices: list[Index]
    """Index of each file."""
    position_names: list[str]
    channel_names: list[str | None]
    """None for a numbered channel."""
    times_s: list[float | None]
    """The time that each file's name states."""
    notes: list[str]


def arrange_files(parts: list[Part], file_count: int, stills: bool = False) -> FileGrid:
    """Assign each file to a position, frame, plane and channel, or raise UnclearNamesError.

    Parameters
    ----------
    parts
        The parts of the names, which are in natural order.
    file_count
        Number of names.
    stills
        Whether the images are unrelated. If the names are unclear, the files then share only channels and planes, or
        failing that nothing.
    """
    parts = parts or [Part("position", ("",) * file_count, 0)]
    candidates = [_assign_roles(parts)]
    if stills:
        merged_roles = (*_CHANNEL_ROLES, "plane")
        candidates.append([part if part.role in merged_roles else replace(part, role="position") for part in parts])
        candidates.append([Part("frame", tuple(map(str, range(file_count))), 0)])
    for candidate in candidates:
        if candidate and _is_grid((grid := _build_grid(candidate)).indices):
            return grid
    varying = "; ".join(_describe_part(part) for part in parts if part.varies) or "only the extension"
    raise UnclearNamesError(
        f"its file names do not say which image is which. These parts vary: {varying}. Give their roles with "
        "`pattern` (for example {position}_{channel}_t{frame}.tif), or select some of the files with a glob"
    )


def _assign_roles(parts: list[Part]) -> list[Part] | None:
    """Give a role to each part that is needed to tell the files apart, or return None if that would be a guess."""
    if _identifies_files(_select_assigned(parts)):
        return None if _may_be_unrelated(parts) else parts
    # A subdirectory with a name, not a number or a date, is a position.
    parts = [
        replace(part, role="position")
        if part.role == "directory"
        and all(value[:1].isalpha() for value in part.values)
        and not _determines(_select_assigned(parts), part)
        else part
        for part in parts
    ]
    assigned = _select_assigned(parts)
    if _identifies_files(assigned):
        return parts
    unassigned = _select(parts, _UNASSIGNED_ROLES)
    counters = [part for part in unassigned if _identifies_files([*assigned, part])]
    if not counters or _select(assigned, ["frame"]):
        return None
    counter = min(counters, key=lambda part: (part.role != "time", len(set(part.values))))
    # Beside a well, a bare number may be a field as well as a time point.
    may_be_field = any(part.varies for part in _select(parts, ["well"])) and not _select(parts, ["position"])
    has_axes = any(part.varies for part in assigned)
    if (may_be_field and counter.role != "time") or (has_axes and counter.role == "ambiguous"):
        return None
    # The parts that precede the counter and follow from it, such as the date before a time, are sorted first.
    is_frame = [part in unassigned and part.offset <= counter.offset and _determines([counter], part) for part in parts]
    return [replace(part, role="frame") if flag else part for part, flag in zip(parts, is_frame, strict=True)] + (
        _select(parts, ["time"])
    )


def _may_be_unrelated(parts: list[Part]) -> bool:
    """Test whether what would be the planes or named channels of a single image also differ in some other word."""
    is_single_image = not any(part.varies for part in _select(parts, [*_POSITION_ROLES, "frame"]))
    has_channel_number = any(part.values[0].isdigit() for part in _select(parts, ["channel"]))
    has_other_word = any(value.isalpha() for part in _select(parts, ["unknown"]) for value in part.values)
    return is_single_image and has_other_word and not has_channel_number


def _build_grid(parts: list[Part]) -> FileGrid:
    file_count = len(parts[0].values)

    def get_labels(roles: Sequence[Role]) -> list[Label]:
        return _get_labels(_select(parts, roles)) or [()] * file_count

    # A position's number is sorted before the name that the user gave it.
    position_labels = zip(get_labels(["well", "position"]), get_labels(["position_name"]), strict=True)
    positions = _rank_labels([number + name for number, name in position_labels])
    planes = _rank_labels(get_labels(["plane"]))
    channel_labels = get_labels(_CHANNEL_ROLES)
    channels = _rank_labels(
        channel_labels, keep_order=not all(label and label[0].isdigit() for label in channel_labels)
    )
    frame_parts = _select(parts, ["frame"])
    time_parts = _select(parts, ["time"])
    times_s = [parse_time_s(value) for value in (time_parts[-1].values if time_parts else [""] * file_count)]
    is_timed = any(part.values == time_part.values for part in frame_parts for time_part in time_parts)
    frames = _rank_labels(get_labels(["frame"]), keys=times_s if is_timed and None not in times_s else None)
    if is_timed or len(set(frames)) == file_count:
        frames = _merge_frames(frames, list(zip(positions, planes, channels, strict=True)), is_timed)
    names = dict(zip(channels, channel_labels, strict=True))
    return FileGrid(
        indices=list(map(Index, positions, frames, planes, channels, strict=True)),
        position_names=_name_positions(_select(parts, _POSITION_ROLES), positions),
        channel_names=[
            next((text for text in names[rank] if text and not text.isdigit()), None) for rank in sorted(names)
        ],
        times_s=times_s,
        notes=_describe_gaps(frame_parts, max(frames) + 1) if not is_timed else [],
    )


def _rank_labels(
    labels: Sequence[Label], keep_order: bool = False, keys: Sequence[float | None] | None = None
) -> list[int]:
    """Rank the distinct labels: in order of appearance, by the given keys, or else in natural order."""
    levels = list(dict.fromkeys(labels))
    if keys:
        key_by_label = dict(zip(labels, keys, strict=True))
        levels.sort(key=lambda label: key_by_label[label] or 0)
    elif not keep_order:
        levels.sort(key=_get_natural_key)
    ranks = {level: rank for rank, level in enumerate(levels)}
    return [ranks[label] for label in labels]


def _merge_frames(frames: list[int], series: list[tuple[int, int, int]], is_timed: bool) -> list[int]:
    """Convert a counter or a clock that advances with each file to one that advances with each time point.

    It is left as it is unless the files of each position cycle through its planes and channels.
    """
    counts: Counter[Hashable] = Counter()
    merged = [0] * len(frames)
    sequences = defaultdict(list)
    for file_index in sorted(range(len(frames)), key=frames.__getitem__):
        merged[file_index] = counts[series[file_index]]
        counts[series[file_index]] += 1
        sequences[series[file_index][0]].append(merged[file_index])
    is_cyclic = all(earlier <= later for sequence in sequences.values() for earlier, later in pairwise(sequence))
    is_consistent = len(set(zip(frames, merged, strict=True))) == len(set(frames))
    repeats = min(counts.values()) > 1 or is_timed or len(counts) == len(sequences)
    return merged if is_cyclic and is_consistent and repeats else frames


def _is_grid(indices: list[Index]) -> bool:
    """Test that the indices are unique, that channels occur together, and that one fills most of its stacks."""
    channel_count = len({index.channel for index in indices})
    image_count = len({index[:2] for index in indices})
    shares_images = channel_count == 1 or len({(*index[:2], index.channel) for index in indices}) > image_count
    plane_count = max(index.plane for index in indices) + 1
    max_file_count = max(Counter(index.channel for index in indices).values())
    return len(set(indices)) == len(indices) and shares_images and 2 * max_file_count > image_count * plane_count


def _name_positions(parts: list[Part], positions: list[int]) -> list[str]:
    """Join each position's parts, without those that add nothing to the parts before them."""
    shown: list[Part] = []
    for part in parts:
        if part.role == "well" or not _determines(shown, part):
            shown.append(replace(part, values=tuple(map(_format_well, part.values))) if part.role == "well" else part)
    names = dict(zip(positions, _get_labels(shown), strict=False))
    return [" ".join(names[position]) for position in sorted(names)]


def _format_well(text: str) -> str:
    """Write Opera's r02c03 as B03, and IN Cell's B - 3 as B3."""
    if match := re.fullmatch(r"r(\d\d)c(\d\d)", text):
        prefix_count, letter = divmod(int(match[1]) - 1, 26)
        return "A" * prefix_count + chr(ord("A") + letter) + match[2]
    return text.replace(" - ", "")


def _describe_gaps(frame_parts: list[Part], frame_count: int) -> list[str]:
    if len(frame_parts) != 1 or not all(value.isdecimal() for value in frame_parts[0].values):
        return []
    numbers = sorted(set(map(int, frame_parts[0].values)))
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    if len(numbers) != frame_count or len(set(steps)) < 2:
        return []
    index = steps.index(max(steps))
    return [
        f"The numbers of the files are not evenly spaced: {numbers[index + 1]} follows {numbers[index]}. They are "
        "read as consecutive frames."
    ]


def _describe_part(part: Part) -> str:
    levels = list(dict.fromkeys(part.values))
    text = ", ".join(f"'{level}'" for level in levels[:_MAX_LISTED_VALUES])
    if len(levels) > _MAX_LISTED_VALUES:
        text += f" and {len(levels) - _MAX_LISTED_VALUES} more"
    return text if part.role in _UNASSIGNED_ROLES else f"{text} ({part.role.removesuffix('_name')})"


def _select(parts: Iterable[Part], roles: Sequence[Role]) -> list[Part]:
    return [part for part in parts if part.role in roles]


def _select_assigned(parts: Iterable[Part]) -> list[Part]:
    return [part for part in parts if part.role not in _UNASSIGNED_ROLES]


def _get_labels(parts: Sequence[Part]) -> list[Label]:
    return list(zip(*(part.values for part in parts), strict=True))


def _identifies_files(parts: Sequence[Part]) -> bool:
    return bool(parts) and len(set(_get_labels(parts))) == len(parts[0].values)


def _determines(parts: Sequence[Part], other: Part) -> bool:
    """Test whether `other` is a function of `parts`."""
    return len(set(_get_labels([*parts, other]))) == max(len(set(_get_labels(parts))), 1)
