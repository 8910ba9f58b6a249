"""Splitting of a set of file names into corresponding parts, and inference of each part's role from its label."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast

type Role = Literal[
    "well",
    "position",
    "position_name",
    "frame",
    "plane",
    "channel",
    "channel_name",
    "ignored",
    "time",
    "directory",
    "ambiguous",
    "unknown",
]
"""The last four are not axes yet: a date or duration, a subdirectory, a label with several meanings, and the rest."""


@dataclass(frozen=True)
class Part:
    """One part of every name."""

    role: Role
    values: tuple[str, ...]
    """The part's text in each name."""
    offset: int
    """Index of its first character in the first name."""

    @property
    def varies(self) -> bool:
        """Whether the names differ in this part."""
        return len(set(self.values)) > 1


_BLANK = "\0"
"""Replaces each character that has been assigned to a part."""
_SEPARATORS = f"_-. {_BLANK}"
_CHANNEL_NAMES = (
    r"bf|bright[-_ ]?field|phase(?:[-_ ]?contrast)?|dic|trans|tl|dia|dapi|hoechst|fitc|tritc|[ecgmry]?[cgry]fp|mcherry"
    r"|cy\d|txred|texas[-_ ]?red|apc|pe|calcein|cell[-_ ]?trace|violet|nuclei|draq5|(?:alexa|af)[-_ ]?\d{3}"
    r"|\d{3}[-_ ]?nm|red|green|blue"
)
_LABELS: tuple[tuple[Role, str], ...] = (
    ("ignored", r"([\dA-F]{8}(?:-[\dA-F]{4}){3}-[\dA-F]{12})"),
    (
        "time",
        r"(?<!\d)(20\d\d[-_.y]?[01]\d[-_.m]?[0-3]\dd?(?:[-_ T]+\d\d(?:[-_.:hm]?\d\d){1,2}(?:[-_.]?\d{3})?)?)(?!\d)",
    ),
    ("time", r"(?<![\d.])((?:\d+d[-_ ]?(?=\d+h))?(?:\d+(?:\.\d+)?(?:hrs?|h|min|sec|s|(?<=h\d\d)m))+)(?![a-z\d])"),
    ("frame", r"(?:(?<![a-z])(?:t|tp|day)|time(?:point)?|frame|cycle)[-_ ]?(\d+)"),
    ("well", r"well[-_ ]?([A-Z]{0,2}\d+)"),
    ("position", r"((?:xy|pos(?:ition)?|(?<![a-z])(?:point|site|fov|fld|tile|scene))[-_ ]?\d+|(?<![a-z])s\d+)"),
    ("plane", r"(?<![a-z])z(?:step_|[-_])?(\d+)"),
    ("channel", r"(?<![a-z])w\d([a-z][^_./\0]*)"),
    ("channel", rf"(?<![a-z])({_CHANNEL_NAMES})(?![a-z])"),
    ("position", r"(?<![a-z])(field[-_ ]?\d+)"),
    ("well", r"(?<![a-z\d])((?-i:[A-P])(?:0?[1-9]|1\d|2[0-4]))(?![a-z\d])"),
    ("channel", r"(?<![a-z])(?:channel|ch|c|w)[-_]?(\d+)"),
)
"""Labels that give a part its role, in order of precedence. The group is the part."""
_SPLITTERS = (
    rf"({_BLANK}+)",
    r"(_)",
    r"([- ])",
    r"(\d+(?:\.\d+)*)",
    r"(\d+(?:\.\d+)*)(?=\D*$)",
    r"^([^_]*_)",
)
"""Ways to split the unlabelled text, from coarse to fine. One applies if it gives each name as many pieces."""
_MAX_CHANNELS_OF_STILL = 8
_AMBIGUOUS_ROWS = "CDFP"
"""These letters also stand for channel, day, field or frame, and plane."""


def extract_parts(stems: Sequence[str], pattern: re.Pattern[str] | None, inner_roles: Collection[Role]) -> list[Part]:
    """Split names into parts by a pattern, then by labels, then at separators.

    Parameters
    ----------
    stems
        Relative POSIX paths without their extensions.
    pattern
        Matches every name, if given.
    inner_roles
        The axes that run within each file, and therefore not across the names.

    Returns
    -------
    list[Part]
        The parts that vary, and any well, in the order of the name.
    """
    remainders = list(stems)
    parts = list(_extract_groups(remainders, pattern)) if pattern else []
    for role, expression in _LABELS:
        if role not in inner_roles:
            parts += _extract_labelled(remainders, role, re.compile(expression, re.IGNORECASE))
    parts += _split_path(remainders)
    parts = [replace(part, role="ambiguous") if part.role in inner_roles else part for part in parts]
    parts = [part for part in parts if part.role != "ignored" and (part.varies or part.role == "well")]
    return sorted(_infer_channels(parts) if "channel" not in inner_roles else parts, key=lambda part: part.offset)


def _extract_groups(remainders: list[str], pattern: re.Pattern[str]) -> Iterator[Part]:
    matches = [match for match in map(pattern.search, remainders) if match]
    for group in pattern.groupindex:
        yield _cut_part(remainders, matches, group, cast(Role, group.rstrip("0123456789")))


def _extract_labelled(remainders: list[str], role: Role, label: re.Pattern[str]) -> Iterator[Part]:
    """Cut each occurrence of a label that every name has and that varies. Occurrences are paired from the end."""
    if not label.search(remainders[0]):
        return
    for matches in zip(*(reversed(list(label.finditer(name))) for name in remainders), strict=False):
        if len({match[1] for match in matches}) > 1:
            part = _cut_part(remainders, matches, 1, role)
            is_bare_well = role == "well" and matches[0][0] == matches[0][1]
            yield replace(part, role="ambiguous") if is_bare_well and _has_ambiguous_row(part) else part


def _cut_part(remainders: list[str], matches: Sequence[re.Match[str]], group: str | int, role: Role) -> Part:
    """Build a part from one group of each name's match, and blank it in `remainders`."""
    for index, match in enumerate(matches):
        start, end = match.span(group)
        if start >= 0:
            remainders[index] = remainders[index][:start] + _BLANK * (end - start) + remainders[index][end:]
    return Part(role, tuple(match[group] or "" for match in matches), matches[0].start(group))


def _has_ambiguous_row(part: Part) -> bool:
    rows = {value[0] for value in part.values}
    return len(rows) == 1 and rows <= set(_AMBIGUOUS_ROWS)


def _split_path(remainders: Sequence[str]) -> Iterator[Part]:
    directories, separators, names = zip(*(remainder.rpartition("/") for remainder in remainders), strict=True)
    yield Part("directory", tuple(re.sub(f"{_BLANK}+", "", directory) for directory in directories), 0)
    yield from _split_text(names, len(directories[0] + separators[0]), _SPLITTERS)


def _split_text(texts: Sequence[str], offset: int, splitters: Sequence[str]) -> Iterator[Part]:
    if len(set(texts)) == 1:
        return
    if not splitters:
        yield Part("unknown", tuple(text.replace(_BLANK, "").strip(_SEPARATORS) for text in texts), offset)
        return
    pieces = list(map(re.compile(splitters[0]).split, texts))
    for column in zip(*pieces, strict=True) if len(set(map(len, pieces))) == 1 else [texts]:
        yield from _split_text(column, offset, splitters[1:])
        offset += len(column[0])


def _infer_channels(parts: list[Part]) -> list[Part]:
    """If no part is labelled as the channel, assign that role to the first one that looks like it."""
    if len(parts) == 1 and parts[0].role == "channel" and len(parts[0].values) > _MAX_CHANNELS_OF_STILL:
        return [replace(parts[0], role="unknown")]  # Numbered stills, such as c1.png to c20.png.
    if any(part.role == "channel" for part in parts):
        return parts
    is_alone = sum(part.varies for part in parts) == 1
    for index, part in enumerate(parts):
        levels = set(part.values)
        name_count = sum(re.fullmatch(_CHANNEL_NAMES, level, re.IGNORECASE) is not None for level in levels)
        if part.role in ("unknown", "directory") and name_count >= (len(levels) / 2 if is_alone else 1):
            return [*parts[:index], replace(part, role="channel"), *parts[index + 1 :]]
        if part.role == "ambiguous" and not is_alone and levels == {f"C{n + 1}" for n in range(len(levels))}:
            numbers = tuple(value[1:] for value in part.values)
            return [*parts[:index], replace(part, role="channel", values=numbers), *parts[index + 1 :]]
    return parts
