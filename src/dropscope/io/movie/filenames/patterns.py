"""Patterns of whole file names: the instruments' conventions, and the user's own.

A pattern is a regular expression that is searched for in a relative path without its extension. Each named group
captures one part of the name, and is called by its role (see `parts.Role`), with a number if the role is repeated.
What a pattern leaves uncaptured is inferred.
"""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from dropscope.io.movie.readers.registry import READERS

_WELL = r"(?P<well>[A-Z]{1,2}\d{1,2})"
_WORD_START = r"(?<![A-Z\d])"

INSTRUMENT_PATTERNS = {
    "Micro-Manager 2": r"(?:(?P<position_name>[^/]+)/)?img_channel(?P<channel>\d+)_(?P<position>position\d+)"
    r"_time(?P<frame>\d+)_z(?P<plane>\d+)$",
    "Micro-Manager 1.4": r"(?:(?P<position>[^/]+)/)?img_(?P<frame>\d{9})_(?P<channel>[^/]*)_(?P<plane>\d{3})$",
    "Opera": r"(?P<well>r\d\dc\d\d)(?P<position>f\d+)p(?P<plane>\d+)-ch(?P<channel>\d+)(?:sk|t)(?P<frame>\d+)",
    "EVOS": rf"_p(?P<frame>\d+)(?:_z(?P<plane>\d+))?_\d+_{_WELL}(?P<position>f\d+)(?:d(?P<channel>\d))?$",
    "Incucyte": rf"{_WORD_START}{_WELL}_(?P<position>\d+)_(?P<time>(?:\d{{4}}y\d\dm\d\dd_|\d+d)\d\dh\d\dm)$",
    "Cytation": rf"{_WORD_START}{_WELL}_-?\d+_(?P<channel>\d+)_(?P<position>\d+)(?:Z(?P<plane>\d+))?"
    r"_(?P<channel_name>[^/]+)_(?P<frame>\d{3,})$",
    "IN Cell": r"(?P<well>[A-Z](?: - )?\d+)\((?P<position>fld \d+)? ?(?:wv (?P<channel>[^/]+?))?"
    r"(?:[ -]+z (?P<plane>\d+))?(?:[ -]*time (?P<frame>\d+) - (?P<time>\d+ ms))?(?<=\w)\)$",
    "Yokogawa CellVoyager": rf"_{_WELL}_T(?P<frame>\d+)(?P<position>F\d+)L\d+A\d+Z(?P<plane>\d+)C(?P<channel>\d+)$",
    "Yokogawa CQ1": r"(?P<position>W\d{4})(?P<position2>F\d{4})T(?P<frame>\d{4})Z(?P<plane>\d+)C(?P<channel>\d+)$",
    "Keyence": r"(?:_(?:T(?P<frame>\d{4})|(?P<position>XY\d+|W\d{3})|(?P<position2>P?\d{5})|Z(?P<plane>\d{3})))+"
    r"_(?-i:CH)(?P<channel>[\dF])$",
    "ImageXpress": rf"{_WORD_START}(?P<well>[A-Z]{{1,2}}\d\d)(?=_[sw]\d)(?:_(?P<position>s\d+))?(?:_w(?P<channel>\d))?"
    r"(?:[\dA-F]{8}-[\dA-F-]{27})?$",
    "MetaMorph": r"_w(?P<channel>\d)(?P<channel_name>[^/]*?)(?=_[st]\d)(?:_(?P<position>s\d+))?(?:_t(?P<frame>\d+))?$",
    "ZEN original data": r"_(?:(?P<position>s\d+)|t(?P<frame>\d+)|z(?P<plane>\d+)|c(?P<channel>\d+)|(?P<position2>m\d+)"
    r"|[bvh]\d+|[xy]\d+-\d+)+_ORG$",
    "ZEN": r"_(?:(?P<position>s\d+)|t(?P<frame>\d+)|z(?P<plane>\d+)|c(?P<channel>\d+)|(?P<position2>m\d+)"
    r"|[bvh]\d+|[xy]\d+-\d+){2,}$",
    "NIS-Elements": r"(?:t(?P<frame>\d+)|(?P<position>xy\d+)|z(?P<plane>\d+)|c(?P<channel>\d+)){2,}$",
    "Fiji's Split Channels": r"(?:^|(?<=/))(?-i:C)(?P<channel>\d)-(?=[^/]*$)",
}
"""In order of precedence."""

_PREVIEW_PATTERN = re.compile(
    r"[_ -]thumb(?:nail)?(?:[\dA-F]{8}-|(?![a-z]))[^/]*$"
    r"|(?<![a-z])(?:overlay|preview)(?![a-z])[^/]*$"
    r"|[_ -](?:merged?|composite)$"
    r"|(?<![a-z])c\d+(?:[+-]\d)+(?:m\d+)?$"  # ZEN's merged channels.
    r"|_(?:D|M|T[RDM]\d*)_p\d+_(?:z\d+_)?\d+_[A-Z]+\d+f\d+(?:d\d)?$",  # EVOS's displayed, merged and tiled images.
    re.IGNORECASE,
)
_PLACEHOLDERS = {
    "well": ("well", r"[A-Z]{1,2}\d{1,2}|[^/]+?"),
    "position": ("position", r"\d+|[^/]+?"),
    "frame": ("frame", r"\d+|[^/]+?"),
    "z": ("plane", r"\d+|[^/]+?"),
    "channel": ("channel", r"\d+|[^/]+?"),
}
"""The role and the expression of each placeholder."""


def remove_extension(name: str) -> str:
    """Remove an image format's extension, with the .ome before it, from a name or a pattern.

    Parameters
    ----------
    name
        Relative POSIX path.
    """
    suffix = PurePosixPath(name).suffix
    return name.removesuffix(suffix).removesuffix(".ome") if suffix.lower() in READERS else name


def is_preview(stem: str) -> bool:
    """Test whether a name is that of a thumbnail, an overlay or another copy for display.

    Parameters
    ----------
    stem
        Relative POSIX path without the extension.
    """
    return _PREVIEW_PATTERN.search(stem) is not None


def find_instrument_pattern(stems: Sequence[str]) -> re.Pattern[str] | None:
    """Find the first instrument's pattern that matches at least half of the names.

    Parameters
    ----------
    stems
        Relative POSIX paths without their extensions.
    """
    for expression in INSTRUMENT_PATTERNS.values():
        pattern = re.compile(expression, re.IGNORECASE)
        if 2 * sum(pattern.search(stem) is not None for stem in stems) >= len(stems):
            return pattern
    return None


def compile_pattern(template: str) -> re.Pattern[str]:
    """Compile a user's pattern, which matches the end of a path from the start of one of its components.

    Parameters
    ----------
    template
        Literal text with the placeholders {well}, {position}, {frame}, {z} and {channel}, and * for any other text.
    """
    expression = ""
    for index, token in enumerate(re.split(r"(\{[^{}]*\}|\*+)", remove_extension(template.replace("\\", "/")))):
        if not index % 2:
            expression += re.escape(token)
        elif token.startswith("*"):
            expression += f"(?P<ignored{index}>[^/]*?)"
        elif token[1:-1] in _PLACEHOLDERS:
            role, value = _PLACEHOLDERS[token[1:-1]]
            expression += f"(?P<{role}{index}>{value})"
        else:
            known = ", ".join(f"{{{name}}}" for name in _PLACEHOLDERS)
            raise ValueError(f"`pattern` has the unknown placeholder {token}. The placeholders are {known}")
    return re.compile(rf"(?:^|(?<=/)){expression}$", re.IGNORECASE)
