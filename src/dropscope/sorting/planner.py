"""A dispenser's predicted yield at each threshold, from a model's held-out ROC curve and Poisson loading."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import Field

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike
from dropscope.core.settings import Settings
from dropscope.io.tables.files import write_table
from dropscope.models.card import ModelCard
from dropscope.models.model import ModelSource, load_model
from dropscope.report.page import Headlines, Notice, Plot, Section, write_page

MIN_RELATIVE_THROUGHPUT = 0.9
"""The recommended threshold keeps this fraction of the maximum number of viable cells per second."""
RECOVERY_TOLERANCE = 0.005
ML_PER_PL = 1e-9
PLOT_TITLES = {
    "clone_recovery": "Clone recovery",
    "growth_increase": "Growth increase",
    "viable_per_s": "Viable cells per second",
}


class Dispenser(Settings):
    """The instrument and the sample. The first three defaults are those of the sorting paper."""

    rate_hz: float = Field(default=20, gt=0)
    """Droplets per second."""
    volume_pl: float = Field(default=160, gt=0, le=1e5)
    """Volume of one droplet."""
    cells_per_ml: float = Field(default=1e6, gt=0)
    """Cell concentration of the sample."""
    deposit_s: float = Field(default=1, ge=0)
    """Time to deposit a cell and move to the next well."""
    viable_share: float | None = Field(default=None, gt=0, lt=1)
    """Fraction of the sample's cells that would grow. None is the fraction among the training cells."""
    wanted: str = "viable"
    """The class to dispense."""


@dataclass
class Plan:
    """Predicted yields, and the recommended threshold."""

    table: pd.DataFrame
    """For each threshold: true_positive_rate, true_negative_rate, clone_recovery, growth_increase, viable_per_s."""
    threshold: float
    """The recommended threshold."""

    @property
    def recommended(self) -> pd.Series:
        """The table's row at the recommended threshold."""
        return self.table[self.table.threshold == self.threshold].iloc[0]

    def format_headlines(self) -> list[tuple[str, str]]:
        """Format the main results as (value, description) pairs."""
        best = self.recommended
        unsorted = self.table.iloc[0]
        return [
            (f"{self.threshold:.2f}", "is the recommended threshold"),
            (f"{best.clone_recovery:.0%}", f"of wells grow, against {unsorted.clone_recovery:.0%} unsorted"),
            (f"{best.growth_increase:.2f}", "times as many colonies on a plate"),
            (f"{best.viable_per_s:.2f}", f"viable cells per second, against {unsorted.viable_per_s:.2f} unsorted"),
        ]

    def write(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the plots or the table.

        Parameters
        ----------
        path
            A page of plots if it ends in .html, and otherwise a table.
        overwrite
            Whether to replace an existing file.
        """
        if Path(path).suffix.lower() == ".html":
            write_page(path, "Sorting plan", [self.build_section()], overwrite)
        else:
            write_table(self.table, path, overwrite)

    def build_section(self) -> Section:
        """Build a report section with the headlines and the plots."""
        from dropscope.report.style import create_figure  # Matplotlib is slow to import.

        figure, panels = create_figure(columns=len(PLOT_TITLES), size=(3.1, 2.7))
        for axes, (column, title) in zip(panels, PLOT_TITLES.items(), strict=True):
            axes.plot(self.table.threshold, self.table[column])
            axes.axhline(self.table[column].iloc[0], color="grey", linestyle=":")
            axes.plot(self.threshold, self.recommended[column], "o")
            axes.set(xlabel="Threshold", title=title, ylim=(0, None))
        caption = "The dotted line is dispensing with no classifier, and the dot is the recommendation."
        note = Notice("These are predictions, for cells and an instrument like those of the training.", "note")
        return Section("Choosing a threshold", [Headlines(self.format_headlines()), Plot(figure, caption), note])


def plan_threshold(model: ModelSource | ModelCard, dispenser: Dispenser | None = None) -> Plan:
    """Recommend the threshold with the best clone recovery, among those that keep 90% of the maximum throughput.

    Parameters
    ----------
    model
        A viability model, or its card.
    dispenser
        The instrument and the sample.
    """
    card = model if isinstance(model, ModelCard) else load_model(model, "viability").card
    dispenser = dispenser or Dispenser()
    if dispenser.wanted not in card.classes:
        raise DropscopeError(f"`wanted` is '{dispenser.wanted}', but the model's classes are {card.classes}.")
    class_index = card.classes.index(dispenser.wanted)
    example_counts = card.training["examples"]
    # The held-out cells that pass each threshold. The first threshold is 0, which all of them pass.
    true_positives = np.array(card.scores["own_passing"][class_index])
    false_positives = np.array(card.scores["others_passing"][class_index])
    if not (true_positives[0] and false_positives[0]):
        raise DropscopeError("The model's held-out cells lack a class, so no yield can be predicted.")
    true_positive_rate = true_positives / true_positives[0]
    false_positive_rate = false_positives / false_positives[0]

    viable_fraction = dispenser.viable_share or example_counts[class_index] / sum(example_counts)
    accepted_fraction = viable_fraction * true_positive_rate + (1 - viable_fraction) * false_positive_rate
    clone_recovery = viable_fraction * true_positive_rate / np.where(accepted_fraction > 0, accepted_fraction, np.nan)
    # The number of cells in a droplet is Poisson distributed.
    cells_per_droplet = dispenser.cells_per_ml * dispenser.volume_pl * ML_PER_PL
    singles_per_s = dispenser.rate_hz * cells_per_droplet * np.exp(-cells_per_droplet)
    dead_time_factor = 1 + singles_per_s * accepted_fraction * dispenser.deposit_s
    viable_per_s = singles_per_s * viable_fraction * true_positive_rate / dead_time_factor
    table = pd.DataFrame(
        {
            "threshold": np.linspace(0, 1, len(true_positive_rate)).round(2),
            "true_positive_rate": true_positive_rate,
            "true_negative_rate": 1 - false_positive_rate,
            "clone_recovery": clone_recovery,
            "growth_increase": clone_recovery / viable_fraction,
            "viable_per_s": viable_per_s,
        }
    )
    eligible = table[viable_per_s >= MIN_RELATIVE_THROUGHPUT * viable_per_s.max()]
    # Among almost equal recoveries, the lowest threshold discards the fewest cells.
    best = eligible[eligible.clone_recovery >= eligible.clone_recovery.max() - RECOVERY_TOLERANCE]
    return Plan(table, float(best.threshold.iloc[0]))
