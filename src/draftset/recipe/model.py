"""The `model` and `sampling` sections."""

from typing import Any

from pydantic import Field

from draftset.families.family import Family
from draftset.settings import Settings


class ModelSettings(Settings):
    """The model whose replies become the training data."""

    id: str = Field(min_length=1)
    """A Hub id or a folder. With `version` it names the weights in the store."""
    version: str = ""
    """Your own label. Change it when the weights change, and everything is generated again."""
    tokenizer: str = ""
    """A Hub id or a folder to load the tokenizer and chat template from, if not `id`."""
    family: str | Family = ""
    """A family's name, or a definition of your own. By default it is detected from the model."""
    trust_remote_code: bool = False
    """Run the Python code in the model's repository. Kimi's tokenizer needs it."""


class SamplingSettings(Settings):
    """How replies are sampled. What is left out comes from the model's maker."""

    thinking: bool | None = None
    """Whether the model reasons before it answers. On by default, if it can."""
    temperature: float | None = Field(default=None, ge=0)
    """Use the temperature that you will serve at."""
    top_p: float | None = Field(default=None, gt=0, le=1)
    """Nucleus sampling."""
    top_k: int | None = Field(default=None, ge=-1)
    """Sample from this many tokens; -1 is all."""
    min_p: float | None = Field(default=None, ge=0, le=1)
    """Leave out tokens below this share of the likeliest one."""
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    """Taken from the logit of each token that the reply already holds."""
    repetition_penalty: float | None = Field(default=None, gt=0, le=2)
    """1 is none."""
    max_tokens: int = Field(default=16384, ge=1, le=1_000_000_000)
    """The longest reply. When it is raised, the replies that it cut go on from their last token."""
    template_options: dict[str, Any] = {}
    """Further chat template options, such as `reasoning_effort`."""
