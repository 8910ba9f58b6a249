"""The interface that every assay implements."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import pandas as pd

from dropscope.droplets.assays.metrics import Metric
from dropscope.droplets.assays.settings import AssaySettings
from dropscope.droplets.assays.table import Analysis, AssayTable
from dropscope.droplets.readout.settings import ReadoutSettings
from dropscope.droplets.report.context import ReportContext
from dropscope.droplets.report.gallery import Gallery
from dropscope.droplets.schema import Declaration
from dropscope.droplets.stains import CellStains
from dropscope.droplets.store.run_directory import Run, RunManifest
from dropscope.report.page import Section


@dataclass(frozen=True)
class AssayInputs:
    """What an assay knows about a run, besides its table."""

    channels: Sequence[str]
    readout: ReadoutSettings
    settings: AssaySettings
    movie_pixel_size_um: float | None = None
    """As the movie states it. The settings override it."""
    brightfield: str | None = None
    has_timestamps: bool = True
    """False if the movie has several frames and its timestamps are missing or constant."""
    movie_name: str = "this movie"
    """For error messages."""
    stains: CellStains = field(default_factory=CellStains)

    @classmethod
    def from_manifest(cls, manifest: RunManifest) -> AssayInputs:
        """Collect the inputs of a stored run.

        Parameters
        ----------
        manifest
            The run's manifest.
        """
        settings = manifest.settings
        channels = manifest.movie.info["channels"]
        return cls(
            channels,
            settings.readout,
            settings.assay,
            manifest.pixel_size_um,
            manifest.roles.brightfield,
            stains=manifest.stains,
        )


class Assay(Protocol):
    """One analysis of the linked table. Subclass it and override the methods that the assay needs.

    The analysis has three phases: `prepare`, `analyse` and `summarise`. Each phase runs for all applicable assays, in
    the order of the registry, before the next begins. In every phase the table refuses what `declaration` omits.
    """

    declaration: Declaration

    def get_channels(self, inputs: AssayInputs) -> Sequence[str]:
        """Get the channels that `<channel>` stands for in the output columns. With none, the assay does not apply.

        Parameters
        ----------
        inputs
            The run's channels and settings.
        """
        return inputs.channels

    def check_inputs(self, inputs: AssayInputs) -> None:
        """Raise `DropscopeError` for unusable settings. Called before any frame is measured, applicable or not.

        Parameters
        ----------
        inputs
            The run's channels and settings.
        """
        return None

    def prepare(self, table: AssayTable, inputs: AssayInputs) -> None:
        """Correct measurements, and split track segments at evidence of a wrong link.

        Parameters
        ----------
        table, inputs
            The shared table, and the run's channels and settings.
        """
        return None

    def analyse(self, table: AssayTable, inputs: AssayInputs) -> None:
        """Compute results and run quality checks. The track segments are final from this phase on.

        Parameters
        ----------
        table, inputs
            The shared table, and the run's channels and settings.
        """
        return None

    def summarise(self, table: AssayTable, inputs: AssayInputs) -> None:
        """Aggregate results, including those of other assays.

        Parameters
        ----------
        table, inputs
            The shared table, and the run's channels and settings.
        """
        return None

    def summarise_positions(self, analysis: Analysis, inputs: AssayInputs) -> pd.DataFrame:
        """Build the assay's columns of summary.csv, indexed by position. A position without a row is left empty.

        Parameters
        ----------
        analysis, inputs
            The results of all assays, and the run's channels and settings.
        """
        return pd.DataFrame()

    def describe_results(self, run: Run) -> Iterable[str]:
        """State the assay's main results for the terminal, one line each.

        Parameters
        ----------
        run
            A finished run with at least one track.
        """
        return ()

    def describe_methods(self, run: Run) -> Iterable[str]:
        """State the assay's sentences in the report's methods paragraph.

        Parameters
        ----------
        run
            A finished run.
        """
        return ()

    def build_report_sections(self, context: ReportContext, gallery: Gallery | None) -> list[Section]:
        """Build the assay's part of the report. Sections with the same title are joined.

        Parameters
        ----------
        context
            The finished run.
        gallery
            The source of images, or None without the movie.
        """
        return []

    def collect_metrics(self, run: Run) -> list[Metric]:
        """Collect the results that lead the report, and that an experiment compares between its samples.

        Parameters
        ----------
        run
            The finished run of one sample. Its positions are pooled.
        """
        return []
