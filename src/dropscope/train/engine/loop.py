"""The training loop: AdamW, linear warm-up, cosine decay, gradient clipping, early stopping and checkpoints."""

import copy
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import nn

from dropscope.core.errors import DropscopeError
from dropscope.core.parallel import get_core_count
from dropscope.core.progress import log_progress, track_progress
from dropscope.core.settings import Settings
from dropscope.core.types import IntArray, PixelArray
from dropscope.train.engine.checkpoint import RoundRecord, TrainingState

WARM_UP_FRACTION = 0.05
MAX_GRADIENT_NORM = 5.0

type BatchLoss = Callable[[np.random.Generator], torch.Tensor]


class TrainingSettings(Settings):
    """Settings of the training loop."""

    steps: int = Field(default=1000, ge=1)
    """Number of batches. Training is bounded by steps and never by time, so that it is reproducible."""
    learning_rate: float = Field(default=3e-3, gt=0)
    weight_decay: float = Field(default=0.02, ge=0)
    rounds: int = Field(default=20, ge=1)
    """Number of validations and checkpoints."""
    patience: int = Field(default=10, ge=1)
    """Early stopping: number of rounds without a lower validation loss."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"


def collect_overrides(settings: Settings | None, changes: dict[str, Any]) -> dict[str, Any]:
    """Collect the fields that the caller set. The others keep the defaults of the task and the architecture.

    Parameters
    ----------
    settings
        Settings, of which only the explicitly given fields count.
    changes
        Fields given as keyword arguments, which take precedence.
    """
    return changes if settings is None else settings.model_dump(exclude_unset=True) | changes


def initialise_torch(settings: TrainingSettings) -> torch.device:
    """Seed torch and select the device. Call it before building a network, whose initial weights are random.

    Parameters
    ----------
    settings
        Provides the seed and the requested device.
    """
    torch.set_num_threads(get_core_count())
    torch.manual_seed(settings.seed)
    is_available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if settings.device == "auto":
        return torch.device(next(name for name in is_available if is_available[name]))
    if not is_available[settings.device]:
        raise DropscopeError(f'torch finds no {settings.device} device on this computer. Use `device="auto"`.')
    return torch.device(settings.device)


def fit_network(
    network: nn.Module,
    batch_loss: BatchLoss,
    validation_loss: Callable[[], float] | None,
    settings: TrainingSettings,
    checkpoint: Path | None = None,
    keep_checkpoint: bool = False,
) -> pd.DataFrame:
    """Train a network in place, and restore the weights with the lowest validation loss.

    Parameters
    ----------
    network
        The network, on its device.
    batch_loss
        Draws one batch, with the given generator or with torch's, and returns its loss.
    validation_loss
        Computes the held-out loss. None disables early stopping and keeps the last weights.
    settings
        Settings of the loop.
    checkpoint
        File from which an interrupted job resumes, to the same result.
    keep_checkpoint
        Whether to keep that file after training.

    Returns
    -------
    pd.DataFrame
        `step`, `training_loss` and `validation_loss` of each round.
    """
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=settings.weight_decay, fused=True)
    state = TrainingState(network, optimiser, _compute_fingerprint(network, batch_loss, validation_loss, settings))
    if checkpoint:
        state.resume(checkpoint)
    rounds = np.array_split(np.arange(settings.steps), min(settings.rounds, settings.steps))
    for steps in track_progress(rounds[len(state.history) :], "Training"):
        if state.history and _count_rounds_since_best(state.history) >= settings.patience:
            break
        loss = _train_round(network, optimiser, batch_loss, steps, settings)
        record = RoundRecord(int(steps[-1]) + 1, loss, _compute_validation_loss(network, validation_loss))
        validation_text = f", validation loss {record.validation_loss:.4g}" if validation_loss else ""
        log_progress(f"Step {record.step} of {settings.steps}: training loss {loss:.4g}{validation_text}")
        state.history.append(record)
        if _count_rounds_since_best(state.history) == 0:
            state.best_weights = copy.deepcopy(network.state_dict())
        if checkpoint:
            state.save(checkpoint)
    network.load_state_dict(state.best_weights)
    network.eval()
    if checkpoint and not keep_checkpoint:
        checkpoint.unlink(missing_ok=True)
    return pd.DataFrame(state.history, columns=RoundRecord._fields).astype({"step": int})


def predict_in_batches(network: nn.Module, inputs: PixelArray | torch.Tensor, batch_size: int = 256) -> torch.Tensor:
    """Compute a network's output in evaluation mode, on the network's device.

    Parameters
    ----------
    network
        A network with one output.
    inputs
        Shape (crops, channels, height, width).
    batch_size
        Crops per forward pass.
    """
    device = next(network.parameters()).device
    network.eval()
    with torch.no_grad():
        return torch.cat([network(part.to(device).float()) for part in torch.as_tensor(inputs).split(batch_size)])


def _train_round(
    network: nn.Module,
    optimiser: torch.optim.Optimizer,
    batch_loss: BatchLoss,
    steps: IntArray,
    settings: TrainingSettings,
) -> float:
    """Train for one round. Random draws depend only on the seed and the step, so a resumed job repeats them."""
    rng = np.random.default_rng([settings.seed, steps[0]])
    torch.manual_seed(rng.integers(2**32))
    network.train()
    losses = []
    for step in steps:
        progress = (step + 0.5) / settings.steps
        schedule_factor = min(progress / WARM_UP_FRACTION, (1 + math.cos(math.pi * progress)) / 2)
        optimiser.param_groups[0]["lr"] = float(settings.learning_rate * schedule_factor)
        optimiser.zero_grad()
        loss = batch_loss(rng)
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        optimiser.step()
        losses.append(loss.detach())
    mean = float(torch.stack(losses).mean())
    if not math.isfinite(mean):
        raise DropscopeError("Training failed: its loss is not a number. Check for NaN or infinite pixels.")
    return mean


def _compute_validation_loss(network: nn.Module, validation_loss: Callable[[], float] | None) -> float:
    network.eval()
    with torch.no_grad():
        return float(validation_loss()) if validation_loss else math.nan


def _count_rounds_since_best(history: list[RoundRecord]) -> int:
    """Count the rounds since the lowest validation loss. Without validation, the latest round is the best."""
    return int(np.argmin(np.nan_to_num([record.validation_loss for record in reversed(history)], nan=np.inf)))


def _compute_fingerprint(
    network: nn.Module,
    batch_loss: BatchLoss,
    validation_loss: Callable[[], float] | None,
    settings: TrainingSettings,
) -> str:
    """Identify a job by its settings and initial losses, which depend on the data, labels and initial weights."""
    validation = _compute_validation_loss(network, validation_loss)
    with torch.no_grad():
        initial_loss = float(batch_loss(np.random.default_rng(settings.seed)))
    return f"{settings.model_dump_json()} {initial_loss:.7g} {validation:.7g}"
