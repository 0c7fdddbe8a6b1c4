"""OpenTelemetry's GenAI spans and events, as OTLP's JSON or with plain attributes."""

import re
from collections.abc import Iterator
from typing import Any

from draftset.prompts.logged_calls import (
    LoggedCall,
    as_object,
    as_objects,
    check_is_chat,
    check_not_censored,
    check_not_health,
    check_not_ours,
    structured,
    with_system,
)
from draftset.prompts.skips import Skip

_INPUT, _SYSTEM = "gen_ai.input.messages", "gen_ai.system_instructions"
_TOOLS, _OPERATION = "gen_ai.tool.definitions", "gen_ai.operation.name"
_NAMES = frozenset((_INPUT, f"{_INPUT}_ref", _OPERATION, "gen_ai.request.model"))
COLUMNS = _NAMES | {"attributes"}  # a record has one of these
_OWN_PROMPT = frozenset(("messages", "conversations", "prompt", "input", "question", "text"))
_BATCHES = {"resourceSpans": ("scopeSpans", "spans"), "resourceLogs": ("scopeLogs", "logRecords")}
_FAILED = (2, "ERROR", "STATUS_CODE_ERROR")
_NUMBERED_TOOL = re.compile(r"(?:llm\.request\.functions|gen_ai\.tool)\.(\d+)\.(\w+)")


def records_in_batch(batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """An export request's. Spans of other things, such as HTTP or a database, are no rows."""
    for key, (scopes, records) in _BATCHES.items():
        for group in as_objects(batch.get(key)):
            resource = _attributes(group.get("resource"))
            for scope in as_objects(group.get(scopes)):
                for record in as_objects(scope.get(records)):
                    if not _NAMES.isdisjoint(flat := _flat(record)):
                        yield resource | flat


def as_record(row: dict[str, Any]) -> dict[str, Any] | None:
    """With its attributes as columns. None if the row is not OpenTelemetry's."""
    flat = _flat(row) if _NAMES.isdisjoint(row) else row
    if _INPUT not in flat and not _OWN_PROMPT.isdisjoint(row):
        return None
    is_from_an_sdk = "resource" in row and ("parent_id" in row or "severity_number" in row)
    if _NAMES.isdisjoint(flat) and not is_from_an_sdk:
        return None
    return row | _attributes(row.get("resource")) | flat


def call_in(record: dict[str, Any]) -> LoggedCall:
    check_is_chat("none" if _NAMES.isdisjoint(record) else record.get(_OPERATION))
    check_not_health(record.get("metadata.user_api_key_alias"))
    check_not_ours(record.get("gen_ai.response.id"))
    if record.get("error.type") or record.get("otel.status_code") == "ERROR":
        raise Skip("failed", "the call ended in an error")
    if any(record.get(f"{key}_ref") and not record.get(key) for key in (_INPUT, _SYSTEM, _TOOLS)):
        raise Skip("no_content", "it only refers to its content: have that kept in the record")
    if not (written := structured(record.get(_INPUT))):
        raise Skip(
            "no_content",
            "the record has no messages: set "
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY",
        )
    system, tools = structured(record.get(_SYSTEM)), structured(record.get(_TOOLS))
    check_not_censored([written, system, tools])
    is_system_cut = isinstance(system, str) and system.startswith('[{"')
    if not isinstance(written, list) or isinstance(tools, str) or is_system_cut:
        raise Skip("incomplete", "its JSON is cut short: raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT")
    if isinstance(system, list):  # of parts, or by some writers of messages
        system = [
            part for each in as_objects(system) for part in as_objects(each.get("parts", [each]))
        ]
    answers = as_objects(record.get("gen_ai.output.messages"))[:1]
    return LoggedCall(
        with_system(system, [message for each in written for message in _messages(each)]),
        tools or _numbered_tools(record),
        answers,
        answers[0].get("finish_reason") if answers else None,
    )


def _messages(written: Any) -> list[Any]:
    """Each tool's result becomes a message. The other parts are in a dialect that is known."""
    if not (isinstance(written, dict) and isinstance(written.get("parts"), list)):
        return [written]
    results, parts = [], []
    for part in written["parts"]:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in ("blob", "uri"):
            raise Skip("image", "a message holds media, and only text is supported")
        if kind == "tool_call_response":
            content = part.get("response", part.get("result"))
            results.append({"role": "tool", "tool_call_id": part.get("id"), "content": content})
        else:
            parts.append(part)
    return results if results and not parts else [*results, written | {"parts": parts or ""}]


def _numbered_tools(record: dict[str, Any]) -> list[dict[str, Any]]:
    """LiteLLM gives each field of each tool an attribute of its own."""
    tools: dict[str, dict[str, Any]] = {}
    for key, value in record.items():
        if found := _NUMBERED_TOOL.fullmatch(str(key)):
            tools.setdefault(found[1], {})[found[2]] = value
    return list(tools.values())


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """A span's content may be on one of its events."""
    flat = _attributes(record)
    for event in as_objects(record.get("events")):
        if _INPUT in (attributes := _attributes(event)):
            flat = attributes | flat
    status = as_object(record.get("status"))
    if status.get("code", status.get("status_code")) in _FAILED:
        flat = flat | {"otel.status_code": "ERROR"}
    return flat


def _attributes(holder: Any) -> dict[str, Any]:
    written = structured(as_object(holder).get("attributes"))
    return _pairs(written) if isinstance(written, list) else as_object(written)


def _pairs(written: Any) -> dict[str, Any]:
    return {str(pair.get("key")): _plain(pair.get("value")) for pair in as_objects(written)}


def _plain(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    match value:
        case {"kvlistValue": inner}:
            return _pairs(as_object(inner).get("values"))
        case {"arrayValue": inner}:
            return [_plain(each) for each in as_objects(as_object(inner).get("values"))]
        case {"intValue": str(digits)} if re.fullmatch(r"-?[0-9]{1,20}", digits):
            return int(digits)
        case dict():
            return next(iter(value.values()), None)
    return value
