"""A family is a row of data that says how one kind of model writes its replies."""

import re
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from draftset.settings import Settings

_SAMPLING = ("temperature", "top_p", "top_k", "min_p", "presence_penalty", "repetition_penalty")


class Family(Settings):
    """How one kind of model marks its reasoning and its tool calls."""

    name: str
    """What the family is called in messages and manifests."""
    think_open: str = ""
    """The marker that begins reasoning, in the prompt or the reply."""
    think_close: str = ""
    """The marker that ends reasoning. Empty for a model that does not reason."""
    thought_format: str = "{open}{reasoning}{close}"
    """How the model spaces its reasoning, for rebuilding imported replies."""
    thinking_switch: str = ""
    """The chat template option that turns thinking on and off. Empty if it is always on."""
    switch_values: list[str] = []
    """What the switch is set to for on and for off, if not true and false."""
    answer_frame: list[str] = []
    """Markers that the model writes around its answer, once each, and that are no part of it."""
    reasoning_parser: str = ""
    """SGLang's `--reasoning-parser` for this model."""
    tool_call_parser: str = ""
    """SGLang's `--tool-call-parser` for this model."""
    vllm_reasoning_parser: str | None = None
    """vLLM's `--reasoning-parser` for this model, if it has one."""
    vllm_tool_parser: str | None = None
    """vLLM's `--tool-call-parser` for this model, if it has one."""
    stop_tokens: list[str] = []
    """The tokens that end a turn; the first ends an ordinary answer."""
    tool_markers: list[str] = []
    """Every marker that a tool call is written with; the first two open and close the calls."""
    tool_call_pattern: str = ""
    """A regular expression for one call, with the groups `name` and `arguments`."""
    argument_pattern: str = ""
    """For arguments that are not JSON: one argument, with the groups `key` and `value`."""
    argument_notation: Literal["", "gemma", "minimax"] = ""
    """For nested arguments that are not JSON: those of Gemma 4, or of MiniMax-M3."""
    tool_call_id: str = "call_{index}"
    """The form of call ids in the history, from `{name}` and `{index}`."""
    chat_only: bool = False
    """Only a server can render and parse this family, so it needs the chat engine."""
    thinking_sampling: dict[str, float] = {}
    """The maker's sampling with thinking on."""
    instant_sampling: dict[str, float] = {}
    """The maker's sampling with thinking off."""

    @property
    def reasons(self) -> bool:
        return bool(self.think_close or self.reasoning_parser)

    def switched(self, thinking: bool) -> dict[str, Any]:
        """The template options that turn thinking on or off."""
        on, off = self.switch_values or (True, False)
        return {self.thinking_switch: on if thinking else off} if self.thinking_switch else {}

    @property
    def think_markers(self) -> list[str]:
        return [marker for marker in (self.think_open, self.think_close) if marker]

    @property
    def call_marker(self) -> str:
        """The marker that begins each call or, failing that, all of them. Empty if unknown."""
        pattern = self.tool_call_pattern.replace("\\", "")
        markers = [*filter(pattern.startswith, self.tool_markers), *self.tool_markers]
        return markers[0] if pattern else ""

    @property
    def before_thought(self) -> str:
        return self.thought_format.partition("{reasoning}")[0].replace("{open}", self.think_open)

    @property
    def after_thought(self) -> str:
        return self.thought_format.partition("{reasoning}")[2].replace("{close}", self.think_close)

    @field_validator("tool_call_pattern", "argument_pattern")
    @classmethod
    def _has_its_groups(cls, pattern: str, info: Any) -> str:
        groups = (
            {"key", "value"} if info.field_name == "argument_pattern" else {"name", "arguments"}
        )
        try:
            missing = groups - set(re.compile(pattern).groupindex)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from error
        if pattern and missing:
            raise ValueError(f"needs the named groups {' and '.join(sorted(groups))}")
        return pattern

    @field_validator("switch_values")
    @classmethod
    def _is_on_and_off(cls, values: list[str]) -> list[str]:
        if len(values) not in (0, 2):
            raise ValueError("needs two values: for thinking on, and for off")
        return values

    @field_validator("tool_call_id")
    @classmethod
    def _numbers_the_calls(cls, form: str) -> str:
        if "{index}" not in form:
            raise ValueError("needs {index}, so that calls differ")
        return form

    @field_validator("thinking_sampling", "instant_sampling")
    @classmethod
    def _names_known_settings(cls, sampling: dict[str, float]) -> dict[str, float]:
        if unknown := sorted(sampling.keys() - _SAMPLING):
            raise ValueError(f"{unknown[0]} is not one of {', '.join(_SAMPLING)}")
        return sampling

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for given, needed in (
            ("think_open", "think_close"),
            ("think_close", "think_open"),
            ("tool_call_pattern", "tool_markers"),
            ("argument_pattern", "tool_call_pattern"),
            ("argument_notation", "tool_call_pattern"),
            ("switch_values", "thinking_switch"),
        ):
            if getattr(self, given) and not getattr(self, needed):
                raise ValueError(f"`{given}` needs `{needed}` too")
        return self
