"""Selection of the architecture and of the pretrained model to fine-tune."""

from collections.abc import Collection

from dropscope.core.errors import DropscopeError
from dropscope.models.model import Model, ModelSource, load_model

DEFAULT_ARCHITECTURE = "small"


def load_pretrained_model(task: str, architecture: str | None, start: ModelSource, from_scratch: bool) -> Model | None:
    """Load the model to fine-tune, or return None for random initial weights.

    Parameters
    ----------
    task
        A task that has a bundled model.
    architecture
        The requested architecture. Only the default one has bundled weights.
    start
        The requested model. None selects the bundled one.
    from_scratch
        Whether random initial weights were requested.
    """
    if from_scratch and start is not None:
        raise DropscopeError("Training starts either from a model (`start`) or `from_scratch`, not from both.")
    is_default = (architecture or DEFAULT_ARCHITECTURE).lower() == DEFAULT_ARCHITECTURE
    if start is not None or (is_default and not from_scratch):
        return load_model(start, task)
    return None


def select_architecture(names: Collection[str], requested: str | None, pretrained: Model | None) -> str:
    """Select the requested architecture, or else the pretrained model's, or else the default.

    Parameters
    ----------
    names
        The task's architectures.
    requested
        The user's choice, in any case.
    pretrained
        The model to fine-tune.
    """
    name = (requested or (pretrained.card.architecture if pretrained else DEFAULT_ARCHITECTURE)).lower()
    if name not in names:
        raise DropscopeError(f"There is no architecture '{name}'. Choose from: {', '.join(names)}.")
    if pretrained and pretrained.card.architecture != name:
        raise DropscopeError(
            f"{pretrained.path} is a '{pretrained.card.architecture}' network, so it cannot start a '{name}'."
        )
    return name
