"""Coded warnings about a result. Every output shows the same objects."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from dropscope.core.messages import format_with_options

type Severity = Literal["note", "warning"]


class QualityWarning(BaseModel):
    """One reason to doubt a result, or one fact that is needed to interpret it."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    code: str
    """Stable identifier in snake case, such as `heavy_motion`, for programs to test."""
    message: str
    """Complete sentences for the user, with parameters in backticks."""
    severity: Severity = "warning"
    """A warning means that results may be wrong or incomplete. A note only informs."""
    values: dict[str, int | float | str | None] = Field(default_factory=dict)
    """The numbers behind the message, by name."""

    @property
    def text(self) -> str:
        """The message as the terminal, the report and the batch table show it."""
        return format_with_options(self.message)
