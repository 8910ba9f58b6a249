"""Translation of the parameter names in a message into command-line options.

Library errors and warnings put a parameter in backticks, alone or with a value: `pixel_size_um`, `overwrite=True`,
`stain="none"`. The terminal and the report show these as --pixel-size, --overwrite and --stain none.
"""

import re

PARAMETER_PATTERN = re.compile(r"(?<![^\s(])`([a-z][a-z0-9_]*)(?:=([^`]+))?`(?![\w/\\])")

OPTION_NAMES = {
    "chamber_height_um": "chamber-height",
    "concentrations_nm": "nm",
    "curves": "curve",
    "depths": "depth",
    "false_discovery_rate": "fdr",
    "interval_s": "interval",
    "movie_path": "movie",
    "partition_volume_pl": "partition-volume",
    "pixel_size_um": "pixel-size",
    "relocation_threshold": "threshold",
    "timeout_s": "watch-timeout",
}
"""The options whose names differ from their parameters' by more than hyphens."""


def get_option_name(parameter: str) -> str:
    """Get the command-line option that sets a parameter.

    Parameters
    ----------
    parameter
        Name of a function's parameter or of a setting.
    """
    return "--" + OPTION_NAMES.get(parameter, parameter.replace("_", "-"))


def format_with_options(message: str) -> str:
    """Replace each parameter in a message by its command-line option.

    Parameters
    ----------
    message
        Text of an error or a warning.
    """

    def format_match(match: re.Match[str]) -> str:
        parameter, value = match.groups()
        option = get_option_name(parameter)
        if value in (None, "True"):
            return option
        return f"{option} {value.strip('"\'')}"

    return PARAMETER_PATTERN.sub(format_match, message)
