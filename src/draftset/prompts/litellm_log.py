"""LiteLLM's StandardLoggingPayload."""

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


def is_payload(row: Any) -> bool:
    return isinstance(row, dict) and "call_type" in row and "startTime" in row


def call_in(payload: dict[str, Any]) -> LoggedCall:
    check_not_health(payload.get("request_tags"))
    check_not_ours(payload.get("id"))  # SGLang answers with the id that it was given
    check_is_chat(payload.get("call_type"))
    if payload.get("status") == "failure":
        raise Skip("failed", "the call ended in an error")
    parameters = as_object(payload.get("model_parameters"))
    messages = structured(payload.get("messages"))
    if not messages:
        raise Skip("no_content", "the record has no messages: log to a bucket, which takes all")
    response = as_object(payload.get("response"))
    if "output" in response:  # the Responses API repeats what it was asked with
        parameters = response | parameters
    tools = parameters.get("tools") or parameters.get("functions")
    check_not_censored([messages, tools])
    if parameters.get("previous_response_id"):
        raise Skip("incomplete", "it goes on from a history that only the provider holds")
    if not isinstance(messages, list):
        messages = [{"role": "user", "content": messages}]
    messages = with_system(parameters.get("instructions"), messages)
    return LoggedCall(messages, tools, *_reply_in(response))


def _reply_in(response: dict[str, Any]) -> tuple[list[Any], Any]:
    """Of the Chat Completions API, or else the Responses API."""
    if choices := as_objects(response.get("choices")):
        return as_objects([choices[0].get("message")]), choices[0].get("finish_reason")
    is_cut = response.get("status") == "incomplete"
    return as_objects(response.get("output")), "length" if is_cut else None
