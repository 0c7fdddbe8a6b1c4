"""The `gates` section."""

from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema, field_validator

from draftset.settings import Settings, Share, parse_share


def _keep_drop_or_share(value: Any) -> float | None:
    if value in (None, "keep"):
        return None
    return 1.0 if value == "drop" else parse_share(value)


class GateSettings(Settings):
    """The share of rejected replies above which a dataset fails. 0 is strict; 100% never fails."""

    empty_reasoning: Share = 0.01
    """Thinking is on and the reasoning is missing or blank."""
    leaked_marker: Share = 0.01
    """Think or tool-call markers sit in the wrong field."""
    empty_answer: Share = 0.02
    """The model stopped with neither content nor a call."""
    bad_tool_call: Share = 0.05
    """The tool is undeclared, the arguments are not a JSON object, or a call was lost or cut."""
    repetition: Share = 0.05
    """The reply loops."""
    noise: Share = 0.01
    """The reply holds random tokens or raw bytes."""
    stray_token: Share = 0.01
    """The reply holds a role token or another control token, an id beyond the vocabulary, or ids
    after its stop token."""
    error: Share = 0.01
    """The server kept refusing or aborting the call, or hit a NaN."""
    truncated: Annotated[
        float | None,
        BeforeValidator(_keep_drop_or_share),
        WithJsonSchema({"type": ["string", "number", "null"]}),
    ] = None
    """Replies cut by `max_tokens`: `keep` them (the default), `drop` them, or give a share to
    drop them and fail above it."""
    shrink: Share | None = None
    """Not about replies: the share of its source's conversations, or of its rows, that a dataset
    may lose from one release to a later one. If it is not set, a large drop only warns."""

    @field_validator("*", mode="before")
    @classmethod
    def _one_is_ambiguous(cls, value: Any) -> Any:
        """Meant as 1%, it would turn the gate off."""
        if str(value) == "1":
            raise ValueError("write 1%, or 100% to turn the gate off")
        return value
