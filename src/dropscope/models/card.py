"""The model card, which is the metadata of a model file, and the file's checksum.

The card's keys are stored in users' model files, so none may be renamed. Each task writes only its own keys.
"""

import hashlib
from typing import Annotated, Any, TypedDict

from pydantic import ConfigDict, GetPydanticSchema

from dropscope.core.settings import Settings

FORMAT = 1
CARD_KEY = "dropscope_card"
CHECKSUM_KEY = "dropscope_sha256"
CHECKSUM_LENGTH = 64

# Validates a TypedDict as a plain dict, so that keys from other versions and null scores are kept as stored.
_AS_DICT = GetPydanticSchema(lambda _, handler: handler(dict[str, Any]))


class CropGeometry(TypedDict, total=False):
    """How the input crops are extracted."""

    size: int
    """Side of a crop in pixels."""
    half_width_radii: float
    """Counter: half the side of a crop, in droplet radii."""
    radii: float
    """Encoder: half the side of a crop, in droplet radii."""
    channels: int
    """Viability: 1, or 2 with an image of the empty nozzle."""
    pixel_size_um: float
    """Depth: pixel size of the training movies."""


class DecisionRule(TypedDict, total=False):
    """How a classifier's probabilities become a prediction."""

    weights: list[float]
    """Factor on each class's probability before the maximum is taken."""
    min_confidence: float
    """Probability below which the classifier abstains."""


class TrainingRecord(TypedDict, total=False):
    """The training data. The fields of the training settings are stored beside these keys."""

    data: str
    """Bundled models: description of the simulated data."""
    start: str | None
    """SHA-256 digest of the model that was fine-tuned."""
    steps: int
    examples: list[int]
    """Classifiers: number of examples of each class."""
    pairs: int
    """Encoder: number of training pairs."""
    occupied_only: bool
    crops: int
    """Depth: number of labelled crops."""
    tracks: int
    """Depth: number of tracks that the crops come from."""
    range_um: list[float]
    """Depth: lowest and highest stage travel that the model can estimate."""
    detects_focus_side: bool
    """Depth: whether the model's novelty flags cells on the other side of focus."""


class RetrievalScores(TypedDict):
    """How well an encoder's features identify a droplet in the next frame."""

    top_1: float
    top_5: float
    auroc: float
    leakage: float
    """AUROC of spatially near negative pairs against random ones. 0.5 means no positional information."""
    rivals: float
    """Mean number of competing candidates."""


class ValidationScores(TypedDict, total=False):
    """Scores on held-out data."""

    held_out: int
    """Number of held-out examples."""
    held_out_by: str
    """The unit that was held out whole, such as "plate"."""
    accuracy: float
    class_accuracy: list[float]
    mean_class_accuracy: float
    auc: float
    calibration_error: float
    confusion: list[list[int]]
    """Rows are labels and columns are predictions."""
    own_passing: list[list[int]]
    """For each class, true positives at the thresholds 0, 0.01, ..., 1."""
    others_passing: list[list[int]]
    """For each class, false positives at the same thresholds."""
    before: RetrievalScores
    """Encoder: scores of the encoder that linked the training pairs."""
    trained: RetrievalScores
    info_nce: float
    f1: float
    """Detector: F1 of the held-out droplets."""
    start_f1: float
    """Detector: F1 of the model that was fine-tuned."""
    with_depth: float
    """Depth: fraction of crops that have an estimate."""
    mean_error_um: float
    bias_um: float
    slope: float
    own_error_um: float
    """Depth: median predicted standard deviation, which excludes label noise."""
    label_reach_um: float
    """Depth: half-width of the label noise, which is half the gap between the slides."""


class ModelCard(Settings):
    """Metadata of a model, stored as JSON. Later formats may add fields, and never change these."""

    model_config = ConfigDict(extra="ignore")

    format: int = FORMAT
    task: str
    """detector, encoder, counter, viability or depth."""
    description: str = ""
    """The inputs and outputs in words, for running the file in other software."""
    architecture: str = ""
    """The name by which training rebuilds the network."""
    input_names: tuple[str, ...] = ()
    """Name of each input channel, in order. Empty if the file does not record them."""
    input: Annotated[CropGeometry, _AS_DICT] = CropGeometry()
    classes: tuple[str, ...] = ()
    decision: Annotated[DecisionRule, _AS_DICT] = DecisionRule()
    training: Annotated[TrainingRecord, _AS_DICT] = TrainingRecord()
    scores: Annotated[ValidationScores, _AS_DICT] = ValidationScores()


def compute_checksum(content: bytes) -> str:
    """Compute the SHA-256 digest of a model file, without the trailing bytes that store that digest.

    Parameters
    ----------
    content
        The whole file.
    """
    return hashlib.sha256(content[:-CHECKSUM_LENGTH]).hexdigest()
