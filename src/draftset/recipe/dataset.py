"""One entry of the `datasets` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from draftset.recipe.gates import GateSettings
from draftset.recipe.languages import Languages
from draftset.recipe.model import SamplingSettings
from draftset.recipe.variant import VariantSettings, check_together
from draftset.settings import Settings, Share, Tokens

SCREENING_KEYS = {"keep_where", "leave_where", "skip_credentials"}  # a change reads a source again
_Cell = str | float | bool


def _as_texts(value: Any) -> Any:
    values = value if isinstance(value, list) else [value]
    return [str(each).lower() if isinstance(each, bool) else each for each in values]


_Values = Annotated[
    list[str],
    Field(min_length=1),
    BeforeValidator(_as_texts, json_schema_input_type=_Cell | list[_Cell]),
]


class ColumnSettings(Settings):
    """Which column holds what. Those left out are recognised by their names."""

    prompt: str = ""
    """The user's text."""
    messages: str = ""
    """A whole conversation, as a list of messages."""
    system: str = ""
    """The system prompt."""
    tools: str = ""
    """The tool declarations."""
    id: str = ""
    """The row's own id."""


class SourceSettings(Settings):
    """Where prompts come from, and how to read them."""

    source: str = Field(min_length=1)
    """A file, folder, glob, `s3://` URL or Hub id. Paths are relative to the recipe."""
    config: str = ""
    """The configuration of a Hub dataset, or of a local copy of one."""
    split: str = ""
    """Its split, or a workbook's sheet. By default `train`, or the only one."""
    revision: str = ""
    """A Hub branch, tag or commit. A full commit id is never looked up again."""
    license: str = ""
    """The licence to record in releases. By default, the one on the dataset's card."""
    columns: ColumnSettings = ColumnSettings()
    """Which column holds what, where the names do not tell."""
    template: str = ""
    """Makes the prompt from columns, such as `Translate into {language}: {text}`."""
    header: bool = True
    """Whether a table or a sheet names its columns. If not, they are called 1, 2 and so on."""

    @model_validator(mode="before")
    @classmethod
    def _a_source_is_enough(cls, value: Any) -> Any:
        return {"source": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_way_to_the_prompt(self) -> Self:
        if sum(map(bool, (self.template, self.columns.prompt, self.columns.messages))) > 1:
            raise ValueError("give only one of `template`, `columns.prompt` and `columns.messages`")
        return self


class DatasetSettings(SourceSettings):
    """Where one dataset's prompts come from, and how many of them to take."""

    replies: Literal["regenerated", "recorded"] = "regenerated"
    """Whether the model answers anew, or the replies that the source holds are used as they are,
    with no server."""
    keep_rotated: bool = False
    """With recorded replies, keep the rows of files that have since been removed."""
    keep_where: dict[str, _Values] = {}
    """Take only rows in which each of these columns has the value, or one of a list, such as
    `{end_user: acme}`. Dots lead into a column."""
    leave_where: dict[str, _Values] = {}
    """Leave out rows in which any of these columns has the value, or one of a list."""
    skip_credentials: bool | None = None
    """Leave out rows that hold a key, a token or the like. By default, only those from logs."""
    languages: Languages = []
    """Take only conversations that open in one of these languages, such as `[de, ja]`. `unknown`
    stands for prompts that do not tell, such as arithmetic."""
    min_prompt_tokens: Tokens | None = None
    """Leave out conversations whose messages and tools have fewer of the model's tokens."""
    max_prompt_tokens: Tokens | None = None
    """Leave out those that have more, such as `8k`. No prompt is ever cut."""
    limit: int | None = Field(default=None, ge=1)
    """Take a seeded sample of this many conversations. Raising it keeps those already taken."""
    token_budget: Tokens | None = None
    """Stop taking conversations once they hold this many supervised tokens, such as `50M`."""
    share: Share | None = None
    """This dataset's part of the recipe's `token_budget`, such as `40%`."""
    samples: int = Field(default=1, ge=1, le=1000)
    """Replies to generate for each prompt."""
    history: Literal["regenerated", "recorded"] = "regenerated"
    """What earlier turns hold: the model's own replies, or the source's (for agent traces).
    For a log it is `recorded` unless you set it."""
    max_turns: int | None = Field(default=None, ge=1)
    """The most calls in one conversation. With recorded history they are spread over the trace."""
    sampling: SamplingSettings = SamplingSettings()
    """Overrides the recipe's `sampling`, key by key."""
    variants: Annotated[list[VariantSettings], AfterValidator(check_together)] = []
    """Splits the conversations between thinking modes, efforts, temperatures or instructions."""
    gates: GateSettings = GateSettings()
    """Overrides the recipe's `gates`, key by key."""

    @property
    def is_recorded(self) -> bool:
        return self.replies == "recorded"

    @property
    def keeps_answers(self) -> bool:
        """Whether the source's own answers stand in the history."""
        return self.is_recorded or self.history == "recorded"

    @property
    def keeps_logged_answers(self) -> bool:
        return self.keeps_answers or "history" not in self.model_fields_set

    def skips_credentials(self, is_logged: bool) -> bool:
        return is_logged if self.skip_credentials is None else self.skip_credentials

    @model_validator(mode="after")
    def _leaves_some_lengths(self) -> Self:
        if self.max_prompt_tokens and (self.min_prompt_tokens or 0) > self.max_prompt_tokens:
            raise ValueError("`min_prompt_tokens` is above `max_prompt_tokens`, so no prompt fits")
        return self

    @model_validator(mode="after")
    def _suits_its_replies(self) -> Self:
        if self.keep_rotated and not self.is_recorded:
            raise ValueError("`keep_rotated` needs `replies: recorded`")
        if self.is_recorded and (self.samples > 1 or self.max_turns):
            raise ValueError("recorded replies are all taken: remove `samples` and `max_turns`")
        if self.is_recorded and self.variants:
            raise ValueError("recorded replies are already made: remove `variants`")
        return self
