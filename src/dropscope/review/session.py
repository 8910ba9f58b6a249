"""The mutable state of a running review app."""

import logging
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

from dropscope.core.errors import DropscopeError
from dropscope.core.messages import format_with_options
from dropscope.droplets.exclusion import Region
from dropscope.droplets.gates.evaluation import GateEvaluator
from dropscope.droplets.gates.rules import read_gates, write_gates
from dropscope.droplets.report.status import is_report_outdated, mark_report_outdated
from dropscope.droplets.store.corrections import Correction, edit_corrections, has_pending_corrections
from dropscope.droplets.store.run_directory import Run, lock_run_directory, read_manifest, read_run
from dropscope.io.movie.movie import Movie
from dropscope.review.edits import Edit
from dropscope.review.gating import GateChange, change_gates
from dropscope.review.snapshot import RunTables, Snapshot
from dropscope.review.tiles import TileRenderer

logger = logging.getLogger(__name__)

RELINK_DELAY_S = 2.0
"""Relinking is debounced, so that it does not compete with a rapid sequence of edits."""


class SessionStatus(TypedDict):
    """The state that the page polls."""

    version: int
    """Increases with each new snapshot."""
    movie_version: int
    """Increases when a run that follows an acquisition has added frames."""
    is_live: bool
    """Whether more frames may be added."""
    correction_count: int
    last_correction: str | None
    """The description of the correction that an undo would remove."""
    pending_circles: list[dict[str, Any]]
    """The added droplets that have not been measured yet."""
    regions: list[Region]
    is_up_to_date: bool
    error: str
    """Why the last background update failed, or empty."""


class Session:
    """Saves corrections and gates, and updates the run's tables and report in a background thread.

    Parameters
    ----------
    run
        A finished run.
    renderer
        Holds the run's open movie.

    Attributes
    ----------
    snapshot
        The current state. It is replaced, never modified, so readers need no lock.
    """

    def __init__(self, run: Run, renderer: TileRenderer) -> None:
        self.directory = run.directory
        self.renderer = renderer
        self._movie_version = 1
        self._movie_manifest = run.manifest  # The one that `movie` was opened for.
        self.snapshot = Snapshot(RunTables(run))
        self._edit_lock = threading.RLock()
        self._relink_lock = threading.Lock()
        self._relink_timer = threading.Timer(RELINK_DELAY_S, self._update_in_background)
        self._version = 1
        self._error = ""
        self._is_report_outdated = is_report_outdated(self.directory)

    @property
    def movie(self) -> Movie:
        """The run's open movie, which is replaced when it has grown."""
        return self.renderer.movie

    @property
    def is_up_to_date(self) -> bool:
        """Whether the run's tables reflect every stored correction."""
        return not has_pending_corrections(self.snapshot.run)

    def poll_status(self) -> SessionStatus:
        """Return the status, and schedule an update for changes left by a crash or by another process."""
        if self._movie_manifest.is_live:
            self._load_new_frames()
        with self._edit_lock:
            is_up_to_date = self.is_up_to_date
            has_work = not is_up_to_date or self._is_report_outdated
            if has_work and not (self._error or self._relink_timer.is_alive()):
                self._schedule_update()
            history = self.snapshot.history
            return SessionStatus(
                version=self._version,
                movie_version=self._movie_version,
                is_live=self._movie_manifest.is_live,
                correction_count=len(history),
                last_correction=history[-1].description if history else None,
                pending_circles=[] if is_up_to_date else self.snapshot.pending_circles.to_dict("records"),
                regions=self.snapshot.regions,
                is_up_to_date=is_up_to_date,
                error=self._error,
            )

    def apply_edit(self, edit: Edit) -> None:
        """Save an edit to disk, then publish it in a new snapshot.

        Parameters
        ----------
        edit
            The request.
        """
        with self._edit_lock:
            with edit_corrections(self.directory) as corrections:
                corrections.append(edit.build_correction(self.snapshot))
            self._publish_snapshot(self.snapshot.tables)
            self._record_change()

    def undo_correction(self) -> Correction:
        """Remove the last correction, and return it."""
        with self._edit_lock:
            with edit_corrections(self.directory) as corrections:
                if not corrections:
                    raise DropscopeError("There is nothing to undo.")
                correction = corrections.pop()
            self._publish_snapshot(self.snapshot.tables)
            self._record_change()
        return correction

    def change_gate(self, change: GateChange) -> None:
        """Save a change of a gate, unless the new definition cannot be applied to this run.

        Parameters
        ----------
        change
            The request.
        """
        with self._edit_lock:
            gates = change_gates(read_gates(self.directory), change)
            if change.gate is not None:
                GateEvaluator(self.snapshot.run, gates).get_members(change.gate.name)
            write_gates(gates, self.directory, overwrite=True)
            self._record_change()

    def create_gate_evaluator(self, snapshot: Snapshot) -> GateEvaluator:
        """Apply the stored gates to a snapshot's tables.

        Parameters
        ----------
        snapshot
            A state of this session's run.
        """
        return GateEvaluator(snapshot.run, read_gates(self.directory))

    def update_tables(self) -> Snapshot:
        """Apply pending corrections to the run's tables, and return the resulting snapshot."""
        with self._relink_lock:
            if not self.is_up_to_date:
                from dropscope.droplets.results import apply_corrections  # The linker would delay the app's start.

                logger.info("Applying corrections to %s", self.directory)
                self._is_report_outdated = True
                run = apply_corrections(self.directory, self.movie)
                self._publish_snapshot(RunTables(run, self.snapshot.tables))
            return self.snapshot

    def regenerate_report(self) -> Path:
        """Rewrite the report and return its path. An existing file is not served, since it may contain any script."""
        from dropscope.droplets.report.page import write_report

        self.update_tables()
        with self._relink_lock:
            self._is_report_outdated = not self.is_up_to_date
            path = write_report(self.snapshot.run, self.movie)
        with self._edit_lock:
            if self._is_report_outdated:  # An edit arrived meanwhile.
                mark_report_outdated(self.directory)
        return path

    def close(self) -> None:
        """Apply pending changes now, and close the movie."""
        self._relink_timer.cancel()
        with self.movie:
            self._update_run()

    def _load_new_frames(self) -> None:
        """Load the tables and the movie again if the acquisition has gone on. During an update, a later poll does."""
        with suppress(DropscopeError):
            if read_manifest(self.directory) == self._movie_manifest:
                return
            with lock_run_directory(self.directory):
                run = read_run(self.directory)
                tables = RunTables(run, self.snapshot.tables)
                movie = run.open_movie(self.movie.path)
                previous_movie, self.renderer.movie = self.movie, movie
                previous_movie.close()
                self._movie_manifest = run.manifest
                self._movie_version += 1
                self._publish_snapshot(tables)

    def _update_run(self) -> None:
        self.update_tables()
        if self._is_report_outdated:
            self.regenerate_report()

    def _publish_snapshot(self, tables: RunTables) -> None:
        with self._edit_lock:
            self.snapshot = Snapshot(tables)
            self._version += 1
            self._error = ""

    def _record_change(self) -> None:
        if not self._is_report_outdated:
            self._is_report_outdated = True
            mark_report_outdated(self.directory)
        self._schedule_update()

    def _schedule_update(self) -> None:
        self._relink_timer.cancel()
        self._relink_timer = threading.Timer(RELINK_DELAY_S, self._update_in_background)
        self._relink_timer.start()

    def _update_in_background(self) -> None:
        try:
            self._update_run()
        except (DropscopeError, OSError) as error:
            reason = format_with_options(str(error))
            self._error = f"Your corrections are saved, but the tables could not be updated. {reason}"
