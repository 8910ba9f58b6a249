"""Inference of the bright-field and stain channels from their names, the file's metadata or their texture."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from dropscope.core.errors import DropscopeError
from dropscope.core.types import PixelArray
from dropscope.io.movie.diffuse import fills_droplets
from dropscope.io.movie.movie import Movie
from dropscope.io.movie.texture import compute_texture_features, has_round_spots

# Patterns are matched against the words of a channel's name, in order of priority.
_TRANSMITTED_LIGHT_PATTERNS = (
    r"bf|bright( ?field)?|hellfeld",
    r"trans(m|mitted|mission|illumination)?|tl|td|tld|t ?pmt|dia|esid|white( light)?|halogen",
)
_BRIGHTFIELD_PATTERNS = (*_TRANSMITTED_LIGHT_PATTERNS, r"phase( ?contrast)?|ph|phc|pc|dic|pgc|oblique")
_STAIN_PATTERNS = (
    r"dapi|hoechst|h 33342|h 3342|h 33258|ctv|violet|cell ?trace|cell ?tracker|stain|nucle(i|us|ar)|nuc ?blue",
    r"cells?|calcein|cfse|cmfda|syto|draq 5",
)
_RIM_SCORE_TIE_RATIO = 1.3


class ChannelRoles(NamedTuple):
    """Names of the channels in which droplets and cells are detected."""

    brightfield: str
    """The channel in which droplets are found: a fluorescent one if the movie has no other."""
    stain: str | None
    """The channel in which cells are counted, if any."""


def find_channels(
    movie: Movie,
    brightfield: str | int | None = None,
    stain: str | int | None = None,
    exclude: Iterable[str | int] = (),
) -> ChannelRoles:
    """Infer the channel roles that are not given, or raise DropscopeError if they are ambiguous.

    Parameters
    ----------
    movie
        Open movie.
    brightfield
        Name or index of the channel that shows the droplets. None infers it.
    stain
        Name or index of the cell stain. None infers it, and "none" disables it.
    exclude
        Assay and barcode channels, which are never inferred to be the stain.
    """

    @cache
    def read_sample(channel: str) -> PixelArray:
        for position in range(movie.positions):
            if frames := movie.list_frames(channel, position):
                return movie.read(frames[len(frames) // 2], channel, position=position, region=movie.center_region)
        return np.zeros((1, 1), movie.dtype)

    stain_name = None if stain is None or str(stain).lower() == "none" else movie.channel_name(stain)
    excluded = set(map(movie.channel_name, exclude))
    if brightfield is None:
        brightfield = _infer_brightfield(movie, stain_name, excluded, read_sample)
    brightfield_name = movie.channel_name(brightfield)
    if stain is None:
        stain_name = _infer_stain(movie, brightfield_name, {*excluded, *movie.transmitted}, read_sample)
    return ChannelRoles(brightfield_name, stain_name)


def is_transmitted_light(movie: Movie, channel: str) -> bool:
    """Test whether a channel's name or the file's metadata marks it as bright-field or a related contrast.

    Parameters
    ----------
    movie
        An open movie.
    channel
        The channel's name.
    """
    return channel in movie.transmitted or bool(_match_names([channel], _BRIGHTFIELD_PATTERNS))


def _infer_brightfield(
    movie: Movie, stain: str | None, excluded: set[str], read_sample: Callable[[str], PixelArray]
) -> str:
    unstained = [channel for channel in movie.channels if channel != stain] or movie.channels
    unassigned = [channel for channel in unstained if channel not in excluded]
    transmitted = [channel for channel in unassigned if channel in movie.transmitted]
    labelled = _match_names(unassigned, _BRIGHTFIELD_PATTERNS) or transmitted
    candidates = labelled or unstained
    if len(candidates) > 1:
        samples = {channel: read_sample(channel) for channel in candidates}
        candidates = _filter_by_rim_score(samples, excluded, are_labelled=bool(labelled))
    return _require_unique(candidates, movie, "shows the droplets", "`brightfield` to a name or an index")


def _infer_stain(
    movie: Movie, brightfield: str, assigned: set[str], read_sample: Callable[[str], PixelArray]
) -> str | None:
    unassigned = [
        channel
        for channel in movie.channels
        if channel not in {brightfield, *assigned} and not _match_names([channel], _TRANSMITTED_LIGHT_PATTERNS)
    ]
    candidates = _match_names(unassigned, _STAIN_PATTERNS)
    if len(candidates) != 1:
        with_cells = [
            channel
            for channel in candidates or unassigned
            if has_cell_texture(read_sample(channel), read_sample(brightfield))
        ]
        candidates = with_cells or candidates
    if not candidates:
        return None
    return _require_unique(candidates, movie, "is the cell stain", '`stain` to a name or an index, or `stain="none"`')


def _match_names(channels: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """List the channels that match the first pattern that matches any."""
    for pattern in patterns:
        if matches := [channel for channel in channels if re.search(rf"\b({pattern})\b", _normalize_name(channel))]:
            return matches
    return []


def _normalize_name(channel: str) -> str:
    """Split a name into lower-case words and numbers, dropping "pH" so that it cannot match phase contrast."""
    return " ".join(re.findall(r"[a-z]+|\d+", channel.replace("pH", "").lower()))


def _filter_by_rim_score(samples: dict[str, PixelArray], excluded: set[str], are_labelled: bool) -> list[str]:
    """Keep the channels whose rim score is near the maximum. Channels labelled as bright-field are not ranked."""
    scores = {}
    for channel, image in samples.items():
        features = compute_texture_features(image)
        if not features.is_blank and not features.has_sparse_spots:
            scores[channel] = features.rim_score
    if are_labelled or not scores:
        return list(scores or samples)
    max_score = max(scores.values())
    tied = [channel for channel, score in scores.items() if score * _RIM_SCORE_TIE_RATIO >= max_score]
    return [channel for channel in tied if channel not in excluded] or tied


def has_cell_texture(image: PixelArray, brightfield: PixelArray) -> bool:
    """Test whether an image shows sparse round spots that are not whole droplets, as a cell stain does.

    Parameters
    ----------
    image, brightfield
        Two channels of one field, each of shape (height, width).
    """
    return (
        compute_texture_features(image).has_sparse_spots
        and has_round_spots(image)
        and not fills_droplets(image, brightfield)
    )


def _require_unique(candidates: Sequence[str], movie: Movie, role: str, hint: str) -> str:
    if len(candidates) > 1:
        raise DropscopeError(
            f"Cannot determine which channel of {movie} {role}: it could be {' or '.join(map(repr, candidates))}. "
            f"Set {hint}. The channels are {movie.channel_list()}."
        )
    return candidates[0]
