"""A recipe's model, made ready: its tokenizer loaded, its family known, its sampling complete."""

from functools import cached_property
from typing import Any

from msgspec.structs import replace

from draftset.errors import InputError
from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.recipe.model import ModelSettings, SamplingSettings
from draftset.recipe.recipe import Recipe, overlay
from draftset.recipe.sampling import Sampling
from draftset.records import Message

# With all that a template's options may act on.
_TALK: list[Message] = [
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "Hi", "reasoning_content": "A greeting."},
    {"role": "user", "content": "Why?"},
]
_SCHEMA = {"type": "object", "properties": {}}
_TOOL = {"type": "function", "function": {"name": "f", "description": "", "parameters": _SCHEMA}}


class Model:
    def __init__(self, recipe: Recipe) -> None:
        self.settings = recipe.model
        self.family = self.tokenizer.family
        self.control_tokens = self.tokenizer.control_tokens
        server = recipe.server
        generates = not recipe.recorded or len(recipe.recorded) < len(recipe.datasets)
        if generates and not (server.attaches or server.launches):
            self.tokenizer.require_template(
                "the embedded engine", "Give the recipe a server: `server.urls` or `server.python`."
            )
        may_have_its_own = server.attaches or server.unit or "--chat-template" in server.args
        # Then its faults are known before a server is loaded. Otherwise the probes find them.
        self.serves_our_template = self.tokenizer.has_template and not may_have_its_own
        self.samplings = {name: self.sampling(recipe.sampling_of(name)) for name in recipe.datasets}
        self.variants = {name: self._variants(recipe, name) for name in recipe.datasets}

    def __getstate__(self) -> dict[str, Any]:
        """A Dask worker loads the tokenizer itself, if it needs it."""
        return {name: value for name, value in vars(self).items() if name != "tokenizer"}

    @cached_property
    def tokenizer(self) -> ChatTokenizer:
        return tokenizer_of(self.settings)

    def samplings_of(self, dataset: str) -> list[Sampling]:
        """All that its replies are made with."""
        return list(self.variants[dataset].values()) or [self.samplings[dataset]]

    def sampling(self, settings: SamplingSettings) -> Sampling:
        sampling = Sampling.resolve(settings, self.family)
        if not self.serves_our_template:
            return sampling
        question = [{"role": "user", "content": "Hello"}]
        try:
            prompt = self.tokenizer.render(sampling.call(question, []))
            if self.family.thinking_switch and not sampling.thinking:
                thinking = Sampling.resolve(
                    settings.model_copy(update={"thinking": True}), self.family
                )
                if prompt == self.tokenizer.render(thinking.call(question, [])):
                    raise InputError(
                        f"`thinking: false` would do nothing: the chat template of "
                        f"{self.tokenizer.source} ignores its family's switch. Remove it."
                    )
        except TemplateError as error:
            raise InputError(
                f"The chat template of {self.tokenizer.source} fails on a plain question: {error}\n"
                "  Check `sampling.template_options`."
            ) from error
        return sampling

    def _variants(self, recipe: Recipe, dataset: str) -> dict[str, Sampling]:
        """By name, of those that have a share."""
        found: dict[str, Sampling] = {}
        for variant in (each for each in recipe.datasets[dataset].variants if each.share):
            place = f"In `datasets.{dataset}.variants`, {variant.label!r}"
            try:
                sampling = self.sampling(overlay(recipe.sampling_of(dataset), variant.sampling))
            except InputError as error:
                raise InputError(f"{place}: {error}") from error
            sampling = replace(sampling, instruction=variant.instruction)
            if twins := [name for name, each in found.items() if each.digest == sampling.digest]:
                raise InputError(
                    f"{place} asks the model the same as {twins[0]!r}, once the defaults are "
                    "filled in.\n  Make them one variant, or let them differ in more than "
                    "`name` and `max_tokens`."
                )
            if twins := [name for name, each in found.items() if self._are_alike(each, sampling)]:
                raise InputError(
                    f"{place} asks the model the same as {twins[0]!r}: the chat template of "
                    f"{self.tokenizer.source} makes one prompt of both.\n  Check the names and "
                    "values in their `template_options`."
                )
            if held := [token for token in self.control_tokens if token in variant.instruction]:
                raise InputError(
                    f"{place} has {held[0]} in its `instruction`, which the model would take "
                    "for a control token. Remove it."
                )
            found[variant.label] = sampling
        return found

    def _are_alike(self, *both: Sampling) -> bool:
        """A template takes any option, such as an effort, and may print nothing of it."""
        besides = {replace(each, template_options={}).digest for each in both}
        if len(besides) > 1 or not self.serves_our_template:
            return False
        try:
            return len({self.tokenizer.render(each.call(_TALK, [_TOOL])) for each in both}) == 1
        except TemplateError:
            return False


def tokenizer_of(model: ModelSettings) -> ChatTokenizer:
    return ChatTokenizer(model.tokenizer or model.id, model.family, model.trust_remote_code)
