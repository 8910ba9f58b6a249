"""The directory that a run writes: its manifest, its tables, and the lock that admits one writer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from dropscope.core.checksums import compute_digest
from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike, atomic_output
from dropscope.core.versioning import Versioned, read_versioned
from dropscope.core.warnings import QualityWarning
from dropscope.droplets.settings import RunSettings
from dropscope.droplets.stains import CellStains
from dropscope.io.movie.channels import ChannelRoles
from dropscope.io.movie.info import MovieInfo
from dropscope.io.movie.movie import Movie, open_movie

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

FORMAT = 1
MANIFEST_NAME = "run.json"
LOCK_NAME = ".lock"


class MovieManifest(BaseModel):
    """The movie that a run was made from."""

    path: str | None
    """None for a movie that was given as an array."""
    fingerprint: str
    first_image_digest: str | None = None
    """Identifies an acquisition that has grown since."""
    info: MovieInfo


class RunManifest(Versioned):
    """The content of run.json."""

    dropscope: str
    """The version that wrote the run."""
    finished: bool = False
    """False while the tables may be missing, or from different runs."""
    is_live: bool = False
    """True if the movie was still being written, so that it may have grown since."""
    movie: MovieManifest
    settings: RunSettings
    roles: ChannelRoles
    unused_cell_channels: list[str] = Field(default_factory=list)
    """The channels that show cells but have no role."""
    models: dict[str, str]
    """The checksum of each model used, by name."""
    notes: list[str] = Field(default_factory=list)
    """The text of the warnings."""
    warnings: list[QualityWarning] | None = None
    """None in a run of release 0.1.0, which stored only `notes`."""
    corrections_digest: str | None = None
    """Digest of the corrections file that the tables reflect."""
    tracks_digest: str | None = None
    """Digest of tracks.csv as written, for detecting that the user has edited it."""

    @property
    def stains(self) -> CellStains:
        """The cell stains and the death stain."""
        return self.settings.get_stains(self.roles.stain)

    @property
    def pixel_size_um(self) -> float | None:
        """The pixel size from the settings, or else from the movie."""
        return self.settings.assay.pixel_size_um or self.movie.info["pixel_size_um"]


@dataclass
class Run:
    """A finished run. Tables are read on first use."""

    directory: Path
    manifest: RunManifest

    @cached_property
    def droplets(self) -> pd.DataFrame:
        """The table with one row per droplet per frame."""
        return _read_parquet(self.directory / "droplets.parquet")

    @cached_property
    def tracks(self) -> pd.DataFrame:
        """The table with one row per track."""
        return self.table("tracks")

    @cached_property
    def warnings(self) -> list[QualityWarning]:
        """The reasons to doubt the results, as the terminal, the batch table and the report show them."""
        if self.manifest.warnings is not None:
            return self.manifest.warnings
        from dropscope.droplets.quality_control import check_run  # Slow to import, like all of the analysis.

        uncoded = [QualityWarning(code="uncoded", message=note) for note in self.manifest.notes]
        tables = {name: self.table(name) for name in self.table_names} | {"droplets": self.droplets}
        return uncoded + check_run(tables, self.manifest.movie.info["channels"], self.manifest.roles)

    @property
    def table_names(self) -> list[str]:
        """The names that `table` accepts."""
        return sorted(path.stem for path in (self.directory / "tables").glob("*.parquet"))

    def table(self, name: str) -> pd.DataFrame:
        """Read one of the run's tables.

        Parameters
        ----------
        name
            One of `table_names`.
        """
        if name not in self.table_names:
            raise DropscopeError(f"{self.directory} has no table '{name}'. It has: {', '.join(self.table_names)}.")
        return _read_parquet(self.directory / "tables" / f"{name}.parquet")

    def open_movie(self, path: PathLike | None = None) -> Movie:
        """Open the run's movie, and verify its fingerprint.

        Parameters
        ----------
        path
            The movie's present location. By default, the recorded path or, failing that, beside the run directory.
        """
        hint = "Give its present location with `movie`."
        try:
            settings = self.manifest.settings
            movie = open_movie(path or self._find_movie(), pattern=settings.pattern, stills=settings.stills)
        except DropscopeError as error:
            raise DropscopeError(f"The movie of {self.directory} cannot be opened. {error} {hint}") from error
        recorded = self.manifest.movie
        has_grown = self.manifest.is_live and compute_first_image_digest(movie) == recorded.first_image_digest
        if not has_grown and not movie.has_fingerprint(recorded.fingerprint):
            movie.close()
            raise DropscopeError(f"{movie.path} is not the movie that {self.directory} was made from. {hint}")
        return movie

    def plot_filmstrip(self, track: int, movie: PathLike | None = None) -> Figure:
        """Plot a track's images in every channel, at up to 12 evenly spaced frames.

        Parameters
        ----------
        track
            The track's number.
        movie
            Current path of the movie, if it has moved.
        """
        from dropscope.droplets.notebook import plot_filmstrip

        return plot_filmstrip(self, track, movie)

    def plot_curves(self, track: int, columns: str | Sequence[str] | None = None) -> Figure:
        """Plot a track's measurements over time, over the 5th to 95th percentile of its position's droplets.

        Parameters
        ----------
        track
            The track's number.
        columns
            Columns of `droplets`. By default, each fluorescence channel's relocation or mean.
        """
        from dropscope.droplets.notebook import plot_curves

        return plot_curves(self, track, columns)

    def plot_figures(self, movie: PathLike | None = None, *, images: bool = True) -> dict[str, Figure]:
        """Plot every figure of the report, keyed by its title.

        Parameters
        ----------
        movie
            Current path of the movie, if it has moved.
        images
            Whether to include the figures that need the movie.
        """
        from dropscope.droplets.notebook import plot_figures

        return plot_figures(self, movie, images)

    def _repr_html_(self) -> str:
        from dropscope.droplets.notebook import format_summary_html

        return format_summary_html(self)

    def _find_movie(self) -> Path:
        if self.manifest.movie.path is None:
            raise DropscopeError("The run was made from an array, so it has no movie file.")
        recorded = Path(self.manifest.movie.path)
        sibling = self.directory.resolve().parent / recorded.name
        return sibling if sibling.exists() and not recorded.exists() else recorded


def compute_first_image_digest(movie: Movie) -> str:
    """Compute the digest that identifies an acquisition while it grows.

    Parameters
    ----------
    movie
        An open movie.
    """
    return compute_digest(movie.read_first_image().tobytes())


def read_run(directory: PathLike) -> Run:
    """Open a finished run without applying pending corrections, which `open_run` does.

    Parameters
    ----------
    directory
        The run directory.
    """
    directory = Path(directory)
    manifest = read_manifest(directory)
    if not manifest.finished:
        raise DropscopeError(f"The run in {directory} has not finished. Repeat its 'dropscope run' command to resume.")
    return Run(directory, manifest)


def read_manifest(directory: Path) -> RunManifest:
    """Read run.json.

    Parameters
    ----------
    directory
        The run directory.
    """
    path = directory / MANIFEST_NAME
    if not path.is_file():
        raise DropscopeError(f"{directory} is not a run directory: it has no {MANIFEST_NAME}.")
    return read_versioned(path, RunManifest, FORMAT)


def read_stored_settings(directory: Path) -> RunSettings:
    """Read the settings of the finished run in a directory, or return the defaults if it holds none.

    Parameters
    ----------
    directory
        Any path.
    """
    try:
        return read_run(directory).manifest.settings
    except DropscopeError:
        return RunSettings()


def write_manifest(directory: Path, manifest: RunManifest) -> None:
    """Replace run.json atomically.

    Parameters
    ----------
    directory
        The run directory.
    manifest
        The new content.
    """
    with atomic_output(directory / MANIFEST_NAME, overwrite=True) as temporary:
        temporary.write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")


def write_parquet(table: pd.DataFrame, path: Path) -> None:
    """Replace a Parquet file atomically.

    Parameters
    ----------
    table
        The content. Its index is not stored.
    path
        The file.
    """
    with atomic_output(path, overwrite=True) as temporary:
        table.to_parquet(temporary, index=False, use_dictionary=False, write_page_checksum=True)


@contextmanager
def lock_run_directory(directory: Path, timeout_s: float = 0) -> Iterator[None]:
    """Create a directory and hold its write lock. The operating system releases the lock if the process dies.

    Parameters
    ----------
    directory
        The run directory.
    timeout_s
        How long to wait for another writer.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory / LOCK_NAME).acquire(timeout=timeout_s)
    except Timeout:
        raise DropscopeError(
            f"Another dropscope is writing to {directory}. Wait, or choose another directory. If none is running, as "
            f"can happen after a crash on a network drive, delete {directory / LOCK_NAME}."
        ) from None
    except OSError as error:
        raise DropscopeError(f"Cannot write to {directory}: {error.strerror}.") from error
    with lock:
        yield


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(path, page_checksum_verification=True)
    except (OSError, ValueError) as error:
        raise DropscopeError(f"Cannot read {path}: {error}. Run the movie again to restore it.") from error
