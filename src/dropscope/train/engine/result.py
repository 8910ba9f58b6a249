"""The result of a trainer, and the files that it writes."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from dropscope.core.files import PathLike, check_output_available
from dropscope.core.warnings import QualityWarning
from dropscope.models.model import Model


@dataclass(frozen=True)
class TrainedModel:
    """The result of any trainer."""

    model: Model
    """The exported model. Its held-out scores are in `model.card.scores`."""
    report: Path
    """The HTML report beside the model file."""
    warnings: list[QualityWarning]
    """Reasons to doubt the model or its scores. The report shows the same list."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Tables that are specific to the task, by name."""


def check_outputs(output: PathLike, overwrite: bool) -> Path:
    """Raise if the model or its report would replace a file, and return the report's path.

    Parameters
    ----------
    output
        Path of the model file.
    overwrite
        Whether existing files may be replaced.
    """
    model_path = check_output_available(output, overwrite)
    return check_output_available(model_path.with_suffix(".report.html"), overwrite)
