"""A recipe's sampling, completed from the family into what is really sent."""

from typing import Any

from msgspec import Struct

from draftset.digest import digest
from draftset.errors import InputError
from draftset.families.family import Family
from draftset.recipe.model import SamplingSettings
from draftset.records import Call, Message, Tool

# All are always sent: SGLang's chat endpoint would fill a gap from the model's generation config
# and /generate would not, so one key would stand for two distributions.
NEUTRAL: dict[str, float | int] = {
    "temperature": 1.0,
    "top_p": 1.0,
    "top_k": -1,
    "min_p": 0.0,
    "presence_penalty": 0.0,
    "repetition_penalty": 1.0,
}


def has_penalty(values: dict[str, float | int]) -> bool:
    """A penalty counts only a request's own tokens, so it would forget a reply's earlier part."""
    penalties = "presence_penalty", "repetition_penalty"
    return any(values.get(name, NEUTRAL[name]) != NEUTRAL[name] for name in penalties)


class Sampling(Struct, frozen=True):
    values: dict[str, float | int]
    template_options: dict[str, Any]
    thinking: bool
    max_tokens: int
    instruction: str = ""  # a variant's, which a walk adds to the question

    @classmethod
    def resolve(cls, settings: SamplingSettings, family: Family) -> "Sampling":
        thinking = family.reasons if settings.thinking is None else settings.thinking
        if thinking != family.reasons and not family.thinking_switch:
            raise InputError(
                f"`thinking: {str(thinking).lower()}` cannot be had from the {family.name} family, "
                f"which {'always' if family.reasons else 'never'} reasons.\n"
                "  Remove it, or set `model.family` if that is the wrong family."
            )
        makers = family.thinking_sampling if thinking else family.instant_sampling
        chosen = NEUTRAL | makers | settings.model_dump(include=set(NEUTRAL), exclude_none=True)
        values = {name: type(neutral)(chosen[name]) for name, neutral in NEUTRAL.items()}
        values["top_k"] = values["top_k"] or -1  # vLLM's spelling of "all", which SGLang refuses
        switch = family.switched(thinking)
        if clash := switch.keys() & settings.template_options.keys():
            raise InputError(f"Use `sampling.thinking`, not `template_options.{clash.pop()}`.")
        return cls(values, settings.template_options | switch, thinking, settings.max_tokens)

    def call(self, messages: list[Message], tools: list[Tool]) -> Call:
        return Call(
            messages, tools, self.values, self.template_options, self.thinking, self.max_tokens
        )

    @property
    def identity(self) -> dict[str, Any]:
        """The part that goes into keys. Neutral values stay out, so new knobs change no key."""
        shaping = {name: value for name, value in self.values.items() if value != NEUTRAL[name]}
        instruction = {"instruction": self.instruction} if self.instruction else {}
        return shaping | {"template_options": self.template_options} | instruction

    @property
    def digest(self) -> str:
        """Equal for two samplings exactly when their replies can stand for each other."""
        return digest(self.identity)
