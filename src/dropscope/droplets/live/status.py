"""The state of the newest frame. It needs only the previous one, so its cost does not grow with the movie."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from dropscope.core.parallel import map_in_threads
from dropscope.core.warnings import QualityWarning
from dropscope.droplets.frame_digests import FrameDigests
from dropscope.droplets.linking import select_linker_columns
from dropscope.droplets.measure import measure_movie
from dropscope.droplets.quality_control import check_newest_frame
from dropscope.droplets.store.cache import StageCache
from dropscope.droplets.store.run_directory import RunManifest
from dropscope.io.movie.movie import Movie
from dropscope.link.table import link_rows
from dropscope.tracks.movement import compute_movement
from dropscope.tracks.validity import is_valid_droplet


@dataclass(frozen=True)
class FrameStatus:
    """What `watch` reports as soon as a frame is complete."""

    position: int
    frame: int
    droplet_count: int
    linked_fraction: float | None
    """Of the whole droplets, from this frame and the previous one alone. None for a position's first frame."""
    warnings: list[QualityWarning]
    """Lost focus, saturation, evaporation, failing links, or a blank frame."""

    def describe(self) -> str:
        """State the frame's numbers in one line."""
        linked = "" if self.linked_fraction is None else f", {self.linked_fraction:.0%} linked to the previous frame"
        return f"Position {self.position}, frame {self.frame}: {self.droplet_count:,} droplets{linked}."


class FrameAssessor:
    """Measures single frames into a run's cache, and remembers the focus and the radius of each.

    Parameters
    ----------
    directory
        The run directory.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._histories: dict[int, pd.DataFrame] = {}
        self._newest: dict[int, tuple[tuple[int, str], pd.DataFrame]] = {}  # A frame and its digest, and its droplets.

    def assess_frame(
        self, movie: Movie, manifest: RunManifest, digests: FrameDigests, position: int, frames: list[int]
    ) -> FrameStatus:
        """Measure, link and check one frame.

        Parameters
        ----------
        movie, manifest, digests
            The acquisition so far.
        position
            Index of the stage position.
        frames
            Its analysed frames, up to the one to assess.
        """
        measured, rows = self._measure_frames(movie, manifest, digests, position, frames)
        radii = measured[is_valid_droplet(measured)].groupby("frame").radius.median()
        history = pd.concat([self._histories.get(position), rows.assign(median_radius=rows.frame.map(radii))])
        history = history.drop_duplicates("frame", keep="last").sort_values("frame", ignore_index=True)
        self._histories[position] = history

        pair = measured[measured.frame.isin(frames[-2:])].reset_index(drop=True)
        pair = pair.join(link_rows(select_linker_columns(pair, manifest), manifest.settings.link).columns)
        movement = compute_movement(pair)
        channels = [channel for channel in movie.channels if channel != manifest.roles.brightfield]
        is_newest = pair.frame == frames[-1]
        is_linked = pair.link_probability[is_newest & is_valid_droplet(pair)].notna()
        return FrameStatus(
            position=position,
            frame=frames[-1],
            droplet_count=int(is_newest.sum()),
            linked_fraction=float(is_linked.mean()) if len(frames) > 1 and len(is_linked) else None,
            warnings=check_newest_frame(pair, movement, history[history.frame <= frames[-1]], channels),
        )

    def _measure_frames(
        self, movie: Movie, manifest: RunManifest, digests: FrameDigests, position: int, frames: list[int]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the droplets of the last two frames, and the rows of the frames that were measured for it."""

        def measure(selected: list[int]) -> tuple[pd.DataFrame, pd.DataFrame]:
            selection = {(position, frame) for frame in selected}
            return measure_movie(movie, manifest, StageCache(self._directory), map_in_threads, digests, selection)

        keys = [(frame, digests.get_digest(position, frame)) for frame in frames[-2:]]
        previous_key, previous = self._newest.get(position, (None, pd.DataFrame()))
        # A new frame can refine the detections of the previous one, which the status need not wait for.
        measured, rows = measure(frames[-1:])
        measured = measured.drop(columns="image", errors="ignore")  # A movie of one frame has no such column.
        self._newest[position] = keys[-1], measured
        if len(keys) > 1 and previous_key == keys[0] and previous.dtypes.equals(measured.dtypes):
            return pd.concat([previous, measured], ignore_index=True), rows
        # After a restart, the first frame is again the reference for focus and volume.
        return measure(frames[-2:] + ([] if position in self._histories else frames[:1]))
