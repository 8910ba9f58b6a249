"""Networks that are evaluated with NumPy: one `.npz` file holds the weight matrices and a JSON card."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from dropscope.core.types import FloatArray
from dropscope.models.bundled import WEIGHTS_DIRECTORY

CARD_ARRAY_NAME = "card"
ADAPTIVE_LINKER_MODEL_NAMES = ("edge_scorer", "calibrator", "calibrator_appearance")


class ArrayModelCard(BaseModel):
    """The metadata of an array model."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1] = 1
    description: str
    inputs: dict[str, tuple[str, ...]]
    """For each input matrix, the names of its columns in order."""


@dataclass(frozen=True)
class ArrayModel:
    """A network's card and weights."""

    card: ArrayModelCard
    weights: Mapping[str, FloatArray]
    checksum: str
    """SHA-256 of the file, in hexadecimal."""


@cache
def load_array_model(path: Path) -> ArrayModel:
    """Read a model, once per process.

    Parameters
    ----------
    path
        A file that `save_array_model` wrote.
    """
    with np.load(path) as archive:
        weights = dict(archive)
    card = ArrayModelCard.model_validate_json(weights.pop(CARD_ARRAY_NAME).item())
    return ArrayModel(card, weights, hashlib.sha256(path.read_bytes()).hexdigest())


def save_array_model(path: Path, card: ArrayModelCard, weights: Mapping[str, FloatArray]) -> None:
    """Write a model, replacing any file at `path`.

    Parameters
    ----------
    path
        The `.npz` file.
    card
        The model's metadata.
    weights
        The weight matrices by name.
    """
    np.savez(path, allow_pickle=False, **weights, **{CARD_ARRAY_NAME: np.array(card.model_dump_json().encode())})
    load_array_model.cache_clear()


def get_adaptive_linker_checksums() -> dict[str, str]:
    """Return the SHA-256 checksums of the adaptive linker's bundled networks, by name."""
    return {name: load_array_model(WEIGHTS_DIRECTORY / f"{name}.npz").checksum for name in ADAPTIVE_LINKER_MODEL_NAMES}
