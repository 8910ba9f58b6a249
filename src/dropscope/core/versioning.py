"""JSON files that state their format version."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from dropscope.core.errors import DropscopeError


class Versioned(BaseModel):
    """The field that every version of a file has."""

    format: int


def read_versioned[Content: Versioned](path: Path, model: type[Content], max_format: int, hint: str = "") -> Content:
    """Read and validate a JSON file. The version is checked first, so that a newer file is not reported as damaged.

    Parameters
    ----------
    path
        The file.
    model
        The schema of its content.
    max_format
        The newest format version that this release reads.
    hint
        Appended to the error message if the file is damaged.
    """
    content = path.read_bytes()
    try:
        if Versioned.model_validate_json(content).format <= max_format:
            return model.model_validate_json(content)
    except ValidationError as error:
        detail = error.errors()[0]
        cause = " ".join([*map(str, detail["loc"]), detail["msg"]])
        raise DropscopeError(f"{path} is damaged ({cause}). {hint}".strip()) from None
    except DropscopeError as error:
        raise DropscopeError(f"Cannot read {path}. {error}") from None
    raise DropscopeError(f"{path} was written by a newer dropscope. Update dropscope to use it.")
