"""Validation of the channels that a run names as stains, and a check for stains that it does not name."""

from collections.abc import Iterator, Sequence
from functools import partial

from dropscope.core.errors import DropscopeError
from dropscope.core.warnings import QualityWarning
from dropscope.droplets.settings import RunSettings
from dropscope.io.movie.channels import ChannelRoles, find_channels, has_cell_texture
from dropscope.io.movie.movie import Movie


def resolve_roles(movie: Movie, settings: RunSettings) -> tuple[ChannelRoles, RunSettings]:
    """Find the bright-field channel and the first stain, and replace the numbers of the other stains by names.

    Parameters
    ----------
    movie
        The run's movie.
    settings
        With the read-out's channels as names.
    """
    stain = settings.stain
    assigned = [name for role, names in settings.readout if role != "growth" for name in names]
    if isinstance(stain, tuple):
        stain, *others = names = list(dict.fromkeys(map(movie.channel_name, stain)))
        settings = settings.with_changes(stain=names)
        assigned += others
    if settings.death_stain is not None:
        assigned.append(movie.channel_name(settings.death_stain))
        settings = settings.with_changes(death_stain=assigned[-1])
    roles = find_channels(movie, settings.brightfield, stain, assigned)
    if roles.stain in settings.readout.growth:  # It may be the bright-field, but is not inferred as the stain.
        roles = find_channels(movie, roles.brightfield, stain, [*assigned, *settings.readout.growth])
    stains = settings.get_stains(roles.stain)
    if stains.death in (roles.brightfield, *stains.types):
        raise DropscopeError(f"'{stains.death}' of {movie} shows droplets or cells, so it cannot be `death_stain` too.")
    return roles, settings


def find_unused_cell_channels(movie: Movie, settings: RunSettings, roles: ChannelRoles) -> list[str]:
    """List the channels that have no role but show cells in the middle frame.

    Parameters
    ----------
    movie, settings, roles
        The movie, and the results of `resolve_roles`.
    """
    if roles.stain is None and settings.stain is not None:
        return []  # The user asked for label-free counts.
    stains = settings.get_stains(roles.stain)
    used = {roles.brightfield, *stains.types, stains.death, *movie.transmitted}
    used.update(name for _, names in settings.readout for name in names)
    unused = [channel for channel in movie.channels if channel not in used]
    read_sample = partial(movie.read, movie.frames_at(0) // 2, region=movie.center_region)
    return [channel for channel in unused if has_cell_texture(read_sample(channel), read_sample(roles.brightfield))]


def check_unused_channels(channels: Sequence[str]) -> Iterator[QualityWarning]:
    """Yield a warning for each channel whose cells the run ignores.

    Parameters
    ----------
    channels
        From `find_unused_cell_channels`.
    """
    for channel in channels:
        yield QualityWarning(
            code="unused_cell_channel",
            message=f"'{channel}' shows cells, but was not used to count them. Give `stain` once for each type of "
            "cell, or `death_stain` if this channel marks dead cells.",
            values={"channel": channel},
        )
