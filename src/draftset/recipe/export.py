"""One entry of `output.exports`."""

from typing import Literal, TypeAlias

from pydantic import Field

from draftset.settings import Settings

ExportFormat: TypeAlias = Literal["speculators", "specforge", "torchspec", "messages", "raw"]


class ExportSettings(Settings):
    """A copy of each release in the form that a trainer or a person reads."""

    format: ExportFormat
    """The form to write."""
    draft_vocab: int | None = Field(default=None, ge=1)
    """Also write a draft vocabulary of this size."""
