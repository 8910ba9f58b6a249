"""A movie that a microscope is still writing: whether its files change, and which of its frames are complete."""

import glob
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from dropscope.io.movie.movie import Movie

SETTLE_TIME_S = 0.4
"""Files that have not changed for this long are closed, or at least between two images."""


class FileMonitor:
    """Polls the sizes and times of a movie's files, without opening them. The movie need not exist yet.

    Parameters
    ----------
    path
        A file, a directory or a glob.
    ignored_directory
        A directory whose changes do not count, such as the output.

    Attributes
    ----------
    version : int
        Increases with each poll that finds a change.
    """

    def __init__(self, path: Path, ignored_directory: Path) -> None:
        self._path = path.absolute()
        self._ignored_directory = ignored_directory.absolute()
        self._states = self._read_states()
        self._change_time = time.monotonic()
        self.version = 0

    @property
    def idle_time_s(self) -> float:
        """Seconds since the last change was seen."""
        return time.monotonic() - self._change_time

    def poll(self) -> None:
        """Look for changes."""
        if (states := self._read_states()) != self._states:
            self._states = states
            self._change_time = time.monotonic()
            self.version += 1

    def _read_states(self) -> dict[Path, tuple[int, int]]:
        states = {}
        for file in self._list_files():
            with suppress(OSError):  # A writer may rename a temporary file at any moment.
                status = file.stat()
                states[file] = status.st_size, status.st_mtime_ns
        return states

    def _list_files(self) -> Iterator[Path]:
        if self._path.is_dir():
            for directory, subdirectories, names in self._path.walk():
                subdirectories[:] = [name for name in subdirectories if directory / name != self._ignored_directory]
                yield from (directory / name for name in names)
        elif self._path.is_file():  # Micro-Manager continues in NAME_1.ome.tif, and has a file for each position.
            prefix = self._path.name.partition(".")[0].partition("_MMStack")[0]
            yield from (file for file in self._path.parent.glob(f"{glob.escape(prefix)}*") if file.is_file())
        else:
            root = next(directory for directory in self._path.parents if directory.is_dir())
            yield from root.glob(str(self._path.relative_to(root)))


def count_complete_frames(movie: Movie, has_settled: bool, previous_counts: Sequence[int] = ()) -> list[int]:
    """Count the frames of each position that are certain to be complete.

    The readers reject a truncated image. A position's newest frame may still lack channels, or be allocated and not
    filled. It counts once it has the channels of the earlier frames, and the files have settled or the acquisition has
    gone on to the next position.

    Parameters
    ----------
    movie
        The acquisition, as it is now.
    has_settled
        Whether no file has changed for `SETTLE_TIME_S`.
    previous_counts
        The last result, whose frames stay complete.
    """
    counts = [_count_started_frames(movie, position) for position in range(movie.positions)]

    def is_newest_complete(position: int) -> bool:
        count = counts[position]
        frames_by_channel = [movie.list_frames(channel, position) for channel in range(len(movie.channels))]
        lacks_channel = count > 1 and any(frames[:count] == list(range(count - 1)) for frames in frames_by_channel)
        is_passed = count <= max(counts[position + 1 :], default=0) or count < counts[0]
        was_complete = position < len(previous_counts) and count <= previous_counts[position]
        return not lacks_channel and (has_settled or is_passed or was_complete)

    return [count - (count > 0 and not is_newest_complete(position)) for position, count in enumerate(counts)]


def _count_started_frames(movie: Movie, position: int) -> int:
    """Count the frames before the zeros at the end, with which some programs allocate the whole file in advance."""

    def is_unwritten(frame: int) -> bool:
        channels = range(len(movie.channels))
        return not any(
            movie.read_or_blank(frame, channel, position=position, region=movie.center_region).any()
            for channel in channels
        )

    count = movie.frames_at(position)
    return bisect_left(range(count), True, key=is_unwritten) if count and is_unwritten(count - 1) else count
