"""Training checkpoints, saved as plain arrays so that nothing loads a pickle."""

import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike, atomic_output


def get_checkpoint_path(output: PathLike) -> Path:
    """Get the path of the checkpoint beside a model file.

    Parameters
    ----------
    output
        Path of the model file.
    """
    return Path(f"{output}.checkpoint.npz")


class RoundRecord(NamedTuple):
    """The losses after one round of training steps."""

    step: int
    training_loss: float
    validation_loss: float


@dataclass
class TrainingState:
    """Everything that an interrupted training job needs to resume."""

    network: nn.Module
    optimiser: torch.optim.Optimizer
    fingerprint: str
    """Identifies the data, settings and initial weights. Stored under the key "job"."""
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)
    history: list[RoundRecord] = field(default_factory=list)

    def save(self, path: Path) -> None:
        """Write a checkpoint atomically.

        Parameters
        ----------
        path
            The .npz file, which is replaced.
        """
        moments = self.optimiser.state_dict()["state"]
        groups = {"network": self.network.state_dict(), "best": self.best_weights, **moments}
        arrays = {f"{group}/{name}": value.cpu().numpy() for group in groups for name, value in groups[group].items()}
        with atomic_output(path, overwrite=True) as temporary:
            np.savez(temporary, job=self.fingerprint, history=np.array(self.history), **arrays)

    def resume(self, path: Path) -> None:
        """Load a checkpoint, if it exists and has the same fingerprint.

        Parameters
        ----------
        path
            The .npz file.
        """
        if not path.exists():
            return
        try:
            with np.load(path) as saved:
                arrays = dict(saved)
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise DropscopeError(f"The checkpoint {path} is damaged. Delete it to train from the start.") from error
        if str(arrays.pop("job", "")) != self.fingerprint:
            return
        self.history = [RoundRecord(*row) for row in arrays.pop("history")]
        groups: dict[str, Any] = {}
        for key, array in arrays.items():
            group, name = key.split("/", 1)
            groups.setdefault(group, {})[name] = torch.tensor(array)
        self.network.load_state_dict(groups.pop("network"))
        self.best_weights = groups.pop("best")
        moments = {int(index): values for index, values in groups.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        # Fused AdamW reads memory in order, so each moment needs the strides of its parameter, such as channels-last.
        for parameter, state in self.optimiser.state.items():
            for name in ("exp_avg", "exp_avg_sq"):
                state[name] = torch.empty_like(parameter).copy_(state[name])
