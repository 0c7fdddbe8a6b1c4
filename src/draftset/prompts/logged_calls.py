"""What is taken from a log's record. The rest, such as who asked and from where, stays behind."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from draftset.prompts.skips import Skip, check_depth, too_deep
from draftset.records import OWN_REQUEST

# As OpenTelemetry and LiteLLM name them. The latter puts an `a` before an asynchronous one.
_CHATS = (
    *("chat", "completion", "responses", "anthropic_messages"),
    *("generate_content", "generate_content_stream"),
)
_HEALTH_CHECK = "litellm-internal-health-check"
_REDACTED = "redacted-by-litellm"
_CUT = ("(litellm_truncated skipped ", "...truncated by litellm", "[base64_data truncated: ")


class LoggedCall(NamedTuple):
    """In any dialect that a row may have."""

    messages: list[Any]
    tools: Any
    reply: list[Any] = []  # as messages; empty if the log has none
    finish_reason: Any = None

    def asked(self) -> list[Any]:
        last = self.messages[-1] if self.messages else None
        if isinstance(last, dict) and last.get("role") == "assistant":
            raise Skip("other_call", "it has the model go on from an answer that was begun for it")
        return self.messages

    def answered(self) -> list[Any]:
        asked = self.asked()
        if not self.reply:
            raise Skip("no_reply", "the record holds no reply")
        check_not_censored(self.reply)
        if self.finish_reason in ("tool_calls", "tool_call") and not _has_call(self.reply[-1]):
            raise Skip("incomplete", "the reply called a tool, and the record leaves the call out")
        return [*asked, *self.reply]


def check_is_chat(operation: Any) -> None:
    if operation and operation not in _CHATS and str(operation).removeprefix("a") not in _CHATS:
        raise Skip("other_call", "it is not a chat, but an embedding, a tool's run or the like")


def check_not_ours(request_id: Any) -> None:
    if isinstance(request_id, str) and request_id.startswith(OWN_REQUEST):
        raise Skip("own_request", "draftset itself sent it")


def check_not_health(labels: Any) -> None:
    if _HEALTH_CHECK in str(labels):
        raise Skip("health_check", "LiteLLM sent it to see that the server answers")


def check_not_censored(value: Any) -> None:
    """LiteLLM leaves these marks in its payloads and in its spans."""
    for text in texts_in(value):
        if text == _REDACTED:
            raise Skip("no_content", "LiteLLM redacted it: unset `turn_off_message_logging`")
        if "truncated" in text and any(mark in text for mark in _CUT):
            raise Skip("incomplete", "LiteLLM cut a text short: log to a bucket, which takes all")


def with_system(system: Any, messages: list[Any]) -> list[Any]:
    first = messages[0] if messages else None
    has_one = isinstance(first, dict) and first.get("role") == "system"
    return (
        [{"role": "system", "content": system}, *messages] if system and not has_one else messages
    )


def structured(value: Any) -> Any:
    """A span's attribute and a table's cell hold a list or an object as JSON."""
    if not (isinstance(value, str) and value.startswith(("[", "{"))):
        return value
    try:
        check_depth(parsed := json.loads(value))
    except RecursionError:
        raise too_deep() from None
    except ValueError:
        return value
    return parsed


def as_object(value: Any) -> dict[str, Any]:
    return found if isinstance(found := structured(value), dict) else {}


def as_objects(value: Any) -> list[dict[str, Any]]:
    found = structured(value)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def texts_in(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, (dict, list)):
            waiting += value.values() if isinstance(value, dict) else value


def _has_call(answer: dict[str, Any]) -> bool:
    kinds = [part.get("type") for part in as_objects(answer.get("parts"))]
    return bool(answer.get("tool_calls")) or "tool_call" in kinds
