"""One entry of the `datasets` section."""

from typing import Any, Literal

from pydantic import Field, model_validator

from draftset.recipe.gates import GateSettings
from draftset.recipe.model import SamplingSettings
from draftset.settings import Settings


class DatasetSettings(Settings):
    """Where one dataset's prompts come from, and how many of them to take."""

    source: str = Field(min_length=1)
    """A file, folder, glob, `s3://` URL or Hub id. Paths are relative to the recipe."""
    limit: int | None = Field(default=None, ge=1)
    """Take a seeded sample of this many conversations. Raising it keeps those already taken."""
    token_budget: int | None = Field(default=None, ge=1)
    """Stop taking conversations once they hold this many supervised tokens."""
    samples: int = Field(default=1, ge=1, le=1000)
    """Replies to generate for each prompt."""
    history: Literal["regenerated", "recorded"] = "regenerated"
    """What earlier turns hold: the model's own replies, or the source's (for agent traces)."""
    max_turns: int | None = Field(default=None, ge=1)
    """The most calls in one conversation. With recorded history they are spread over the trace."""
    sampling: SamplingSettings = SamplingSettings()
    """Overrides the recipe's `sampling`, key by key."""
    gates: GateSettings = GateSettings()
    """Overrides the recipe's `gates`, key by key."""

    @model_validator(mode="before")
    @classmethod
    def _a_source_is_enough(cls, value: Any) -> Any:
        return {"source": value} if isinstance(value, str) else value
