"""One entry of `output.exports`."""

from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BeforeValidator, Field, model_validator

from draftset.settings import Settings, Texts

ExportFormat: TypeAlias = Literal["speculators", "specforge", "torchspec", "messages", "raw"]


def _in_any_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


class ExportSettings(Settings):
    """A copy of each release in the form that a trainer or a person reads."""

    format: Annotated[ExportFormat, BeforeValidator(_in_any_case)]
    """The form to write."""
    to: str = ""
    """A folder, relative to the recipe, or an `s3://` URL. Each release replaces the last one
    there. By default, `exports/<release>/<format>` in the output."""
    exclude: Texts = []
    """Datasets to leave out."""
    draft_vocab: int | None = Field(default=None, ge=1)
    """Also write a draft vocabulary of this size. SpecForge needs one, and gets 32,000."""
    vocab_from: str = ""
    """Keep the vocabulary of this draft checkpoint instead: its folder or one of its files."""
    max_length: int | None = Field(default=None, ge=2)
    """The longest row, in tokens. By default every row stays whole."""
    too_long: Literal["cut", "drop"] = "cut"
    """What becomes of a row over `max_length`."""

    @model_validator(mode="before")
    @classmethod
    def _a_format_is_enough(cls, value: Any) -> Any:
        return {"format": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _every_key_has_an_effect(self) -> Self:
        for key in ("draft_vocab", "vocab_from", "max_length"):
            if self.format in ("messages", "raw") and getattr(self, key):
                raise ValueError(f"{key} is for a trainer's format, and {self.format} is text")
        if self.draft_vocab and self.vocab_from:
            raise ValueError("give draft_vocab for a new vocabulary or vocab_from, not both")
        if self.too_long == "drop" and not self.max_length:
            raise ValueError("too_long needs max_length")
        return self
