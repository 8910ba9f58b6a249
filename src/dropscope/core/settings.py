"""The base class of every group of settings, and its TOML form."""

import tomllib
from pathlib import Path
from typing import Any, ClassVar, Self

import tomli_w
from pydantic import BaseModel, ConfigDict, ValidationError

from dropscope.core.errors import DropscopeError
from dropscope.core.files import PathLike, atomic_output


class Settings(BaseModel):
    """Validated, immutable settings. A field's docstring is its description."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)
    file_fields: ClassVar[tuple[str, ...]] = ()
    """The fields, at any depth, whose values are paths."""

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            causes = (f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
            raise DropscopeError("Invalid setting " + "; ".join(causes)) from None

    def with_changes(self, **changes: Any) -> Self:
        """Return a validated copy with other values.

        Parameters
        ----------
        **changes
            New values by field name. A nested group takes a dict of only the values that change.
        """
        values = self.model_dump()
        for name, value in changes.items():
            is_group = isinstance(getattr(self, name, None), Settings) and isinstance(value, dict)
            values[name] = values[name] | value if is_group else value
        return type(self)(**values)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read settings from a TOML file.

        Parameters
        ----------
        path
            The file. Paths inside it are relative to its directory.
        """
        try:
            values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            return cls(**cls._resolve_paths(values, Path(path).parent))
        except (OSError, ValueError, DropscopeError) as error:
            raise DropscopeError(f"Cannot read the settings in {path}: {error}") from None

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the settings as TOML.

        Parameters
        ----------
        path
            The file to write.
        overwrite
            Whether an existing file may be replaced.
        """
        with atomic_output(path, overwrite) as temporary:
            temporary.write_text(tomli_w.dumps(self.model_dump(mode="json", exclude_none=True)), encoding="utf-8")

    @classmethod
    def _resolve_paths(cls, value: Any, directory: Path, field: str = "") -> Any:
        if isinstance(value, dict):
            return {key: cls._resolve_paths(item, directory, key) for key, item in value.items()}
        if isinstance(value, list):
            return [cls._resolve_paths(item, directory, field) for item in value]
        if isinstance(value, str) and field in cls.file_fields:
            return directory / Path(value).expanduser()
        return value
