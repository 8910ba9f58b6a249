"""The size distribution of a run's droplets, as the terminal and the report state it."""

import pandas as pd

from dropscope.core.text import format_list, format_percent
from dropscope.droplets.store.run_directory import Run
from dropscope.tracks.validity import get_flag, is_valid_droplet

FLAG_LABELS = {"satellite": "satellites", "bubble": "air bubbles", "giant": "giants"}


class SizeDistribution:
    """The equal-area diameters of the valid droplets and the satellites, from all frames.

    Parameters
    ----------
    run
        A finished run.

    Attributes
    ----------
    diameters, unit
        In micrometres if the pixel size is known, otherwise in pixels.
    """

    def __init__(self, run: Run) -> None:
        self._flags = run.droplets.filter(list(FLAG_LABELS))[~get_flag(run.droplets, "at_border")]
        is_listed = is_valid_droplet(run.droplets.drop(columns="satellite", errors="ignore"))
        self.diameters: pd.Series = 2 * (run.manifest.pixel_size_um or 1.0) * run.droplets.radius[is_listed]
        self.unit = "µm" if run.manifest.pixel_size_um else "px"

    def format_median(self) -> str:
        """Format the median diameter with its unit."""
        return f"{self.diameters.median():.1f} {self.unit}"

    def format_cv(self) -> str:
        """Format the diameters' coefficient of variation as a percentage."""
        return format_percent(self.diameters.std(ddof=0) / self.diameters.mean())

    def format_flags(self) -> str:
        """Format the fractions of satellites, air bubbles and giants, away from the border. Empty without any."""
        fractions = {label: self._flags[flag].mean() for flag, label in FLAG_LABELS.items() if flag in self._flags}
        return format_list([f"{format_percent(value)} {label}" for label, value in fractions.items() if value > 0])
