"""Following an acquisition as it is written.

The main thread assesses each new frame at once. A second thread updates the tables and the report from the cache. It
pauses while a frame is assessed, and skips ahead if it falls behind. When the acquisition ends, all frames are linked
together, so the final tables are those of an ordinary run.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.core.messages import format_with_options
from dropscope.core.priority import Priority
from dropscope.core.progress import announce
from dropscope.droplets.frame_digests import FrameDigests
from dropscope.droplets.live.status import FrameAssessor, FrameStatus
from dropscope.droplets.pipeline import build_manifest, prepare_run_directory, update_run
from dropscope.droplets.settings import RunSettings
from dropscope.droplets.store.run_directory import Run, RunManifest, read_stored_settings
from dropscope.droplets.workers import Mapper, open_mapper
from dropscope.io.movie.acquisition import SETTLE_TIME_S, FileMonitor, count_complete_frames
from dropscope.io.movie.movie import Movie, open_movie

POLL_INTERVAL_S = 0.1
MAX_POLL_LOAD = 0.1
"""Polling takes at most this fraction of the time, however many files there are."""
MAX_UNSETTLED_TIME_S = 2.0
"""Files that never settle are examined this often."""
TIMEOUT_INTERVALS = 3
MIN_TIMEOUT_S = 60
UNKNOWN_INTERVAL_TIMEOUT_S = 7200
MAX_BACKLOG = 3
"""Of the frames that are new at one position, only this many of the newest get a status."""


def watch(
    movie: PathLike,
    output: PathLike,
    settings: RunSettings | None = None,
    *,
    timeout_s: float | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    on_frame: Callable[[FrameStatus], object] = lambda status: None,
    on_update: Callable[[Run], object] = lambda run: None,
) -> Run:
    """Run a movie while it is being acquired, and update the tables and the report after each frame.

    It ends when the files stop changing, when the last frame of `settings.frames` is complete, or on a
    KeyboardInterrupt. After a kill, the same call resumes.

    Parameters
    ----------
    movie
        Path of a file, a directory or a glob, which need not exist yet.
    output, settings, scheduler, overwrite
        As in `run`.
    timeout_s
        The acquisition is over once no file has changed for this long. By default three frame intervals and at least a
        minute, or two hours while the interval is unknown.
    on_frame
        Called with each new frame's status.
    on_update
        Called with the run after each update of its tables.

    Returns
    -------
    Run
        The run of the finished movie, with the same tables as `run` gives.
    """
    directory = Path(output)
    if settings is None:
        settings = RunSettings() if overwrite else read_stored_settings(directory)
    if timeout_s is not None and not timeout_s > 0:
        raise DropscopeError(f"`timeout_s` must be a positive number of seconds, not {timeout_s}.")
    with open_mapper(scheduler) as mapper, threadpool_limits(1):
        watcher = _Watcher(Path(movie), directory, settings, mapper, overwrite, on_frame, on_update)
        with suppress(KeyboardInterrupt):
            watcher.follow_acquisition(timeout_s)
        return watcher.finish_run()


@dataclass(frozen=True)
class _Snapshot:
    """The complete frames of the acquisition at one moment."""

    movie: Movie
    manifest: RunManifest
    digests: FrameDigests


class _Watcher:
    def __init__(
        self,
        path: Path,
        directory: Path,
        settings: RunSettings,
        mapper: Mapper,
        overwrite: bool,
        on_frame: Callable[[FrameStatus], object],
        on_update: Callable[[Run], object],
    ) -> None:
        self._path = path
        self._directory = directory
        self._settings = settings
        self._mapper = mapper
        self._overwrite = overwrite
        self._on_frame = on_frame
        self._on_update = on_update
        self._assessor = FrameAssessor(directory)
        self._digests: FrameDigests | None = None
        self._reported: dict[tuple[int, int], str] = {}  # The digest of each frame when its status was given.
        self._frame_counts: list[int] = []
        self._arrival_times: dict[int, float] = {}  # By the number of frames.
        self._interval_s = 0.0
        self._message = ""
        self._priority = Priority()
        self._updater = ThreadPoolExecutor(1, initializer=self._priority.enter_background)
        self._update: Future[Run] | None = None
        self._pending: _Snapshot | None = None

    def follow_acquisition(self, timeout_s: float | None) -> None:
        monitor = FileMonitor(self._path, self._directory)
        examined_state = None
        examination_time = time.monotonic()
        while monitor.idle_time_s < (timeout_s or self._compute_timeout_s()) and not self._has_last_frame():
            start_time = time.monotonic()
            monitor.poll()
            delay_s = max(POLL_INTERVAL_S, (time.monotonic() - start_time) / MAX_POLL_LOAD)
            has_settled = monitor.idle_time_s > SETTLE_TIME_S
            is_due = has_settled or start_time > examination_time + MAX_UNSETTLED_TIME_S
            if (monitor.version, has_settled) != examined_state and is_due:
                examined_state = monitor.version, has_settled
                with self._priority.pause_background():
                    self._examine_movie(has_settled)
                examination_time = time.monotonic()
                monitor.poll()  # The timeout must not expire over frames that arrived meanwhile.
            self._advance_update()
            time.sleep(delay_s)

    def finish_run(self) -> Run:
        if self._pending:
            self._pending.movie.close()
        self._updater.shutdown()
        with self._open_movie() as movie:
            manifest = build_manifest(movie, self._settings)
            # New digests, so that a frame that was rewritten after all is measured again.
            return update_run(movie, manifest, self._directory, self._mapper, self._overwrite, FrameDigests(movie))

    def _open_movie(self) -> Movie:
        return open_movie(self._path, pattern=self._settings.pattern, stills=self._settings.stills)

    def _compute_timeout_s(self) -> float:
        interval_s = max(self._interval_s, np.diff(list(self._arrival_times.values())).max(initial=0))
        return max(TIMEOUT_INTERVALS * interval_s, MIN_TIMEOUT_S) if interval_s else UNKNOWN_INTERVAL_TIMEOUT_S

    def _has_last_frame(self) -> bool:
        """Test whether all positions have the selected frames. After the first frame, more positions may appear."""
        stop = self._settings.frame_slice.stop
        return stop is not None and min(self._frame_counts, default=0) >= max(stop, 2)

    def _examine_movie(self, has_settled: bool) -> None:
        """Report the new frames, and schedule an update. A movie that cannot be read yet is waited for."""
        try:
            snapshot = self._take_snapshot(has_settled)
        except (DropscopeError, OSError) as error:
            self._announce_once(f"Waiting. {error}")
            return
        if snapshot is None:
            return
        if not self._reported:
            with prepare_run_directory(self._directory, snapshot.movie, snapshot.manifest, self._overwrite):
                # The directory is now this acquisition's, even if its first image changes as more channels appear.
                self._overwrite = True
        try:
            has_changed = self._report_frames(snapshot)
        except DropscopeError as error:
            self._announce_once(f"Waiting. {error}")
            has_changed = False
        if not has_changed:
            snapshot.movie.close()
            return
        if self._pending:
            self._pending.movie.close()
        self._pending = snapshot

    def _take_snapshot(self, has_settled: bool) -> _Snapshot | None:
        with ExitStack() as resources:
            movie = resources.enter_context(self._open_movie())
            counts = count_complete_frames(movie, has_settled, self._frame_counts)
            if not counts[0]:
                return None
            movie.limit_frames(counts)
            manifest = build_manifest(movie, self._settings)
            manifest.is_live = True
            resources.pop_all()
        self._digests = FrameDigests(movie, self._digests)
        return _Snapshot(movie, manifest, self._digests)

    def _report_frames(self, snapshot: _Snapshot) -> bool:
        """Give the status of each frame that is new or has changed. Return whether there was any."""
        movie, manifest = snapshot.movie, snapshot.manifest
        self._arrival_times.setdefault(movie.frames, time.monotonic())
        times_s = movie.times_s()
        self._interval_s = self._settings.assay.interval_s or float(
            np.diff([] if times_s is None else times_s).max(initial=0)
        )
        selected = range(movie.frames)[self._settings.frame_slice]
        has_changed = False
        for position in range(movie.positions):
            frames = [frame for frame in movie.list_frames(manifest.roles.brightfield, position) if frame in selected]
            for index in range(len(frames))[-MAX_BACKLOG:]:
                digest = snapshot.digests.get_digest(position, frames[index])
                if self._reported.get((position, frames[index])) != digest:
                    status = self._assessor.assess_frame(
                        movie, manifest, snapshot.digests, position, frames[: index + 1]
                    )
                    self._reported[position, frames[index]] = digest
                    has_changed = True
                    self._on_frame(status)
        self._frame_counts = [movie.frames_at(position) for position in range(movie.positions)]
        return has_changed

    def _advance_update(self) -> None:
        """Collect a finished update, and start the pending one."""
        if self._update and self._update.done():
            update, self._update = self._update, None
            try:
                run = update.result()
            except (DropscopeError, OSError) as error:
                self._announce_once(f"The tables were not updated, and will be after the next frame. {error}")
            else:
                self._on_update(run)
        if self._pending and not self._update:
            self._update = self._updater.submit(self._update_tables, self._pending)
            self._pending = None

    def _update_tables(self, snapshot: _Snapshot) -> Run:
        with snapshot.movie as movie:
            return update_run(movie, snapshot.manifest, self._directory, self._mapper, True, snapshot.digests)

    def _announce_once(self, message: str) -> None:
        if message != self._message:
            announce(format_with_options(message))
        self._message = message
