"""A call as the body of a request to a server's chat endpoint or its /tokenize."""

from typing import Any

from draftset.records import Call, Message

_TOP_LEVEL = {"reasoning_effort"}


def prompt_fields(model: str, call: Call) -> dict[str, Any]:
    """All that decides the prompt."""
    return {
        "model": model,
        "messages": [_with_both_names(message) for message in call.messages],
        **({"tools": call.tools} if call.tools else {}),
        # With Mistral's own tokenizer, vLLM refuses even an empty one.
        **({"chat_template_kwargs": call.template_options} if call.template_options else {}),
        # vLLM renders gpt-oss without a template, and reads the effort only from here.
        **{key: call.template_options[key] for key in call.template_options.keys() & _TOP_LEVEL},
    }


def request_body(model: str, call: Call) -> dict[str, Any]:
    return {
        **prompt_fields(model, call),
        **call.sampling,
        "max_tokens": call.max_tokens,
        "return_token_ids": True,
        "return_spec_tokens_details": True,
    }


def _with_both_names(message: Message) -> Message:
    """Some versions of vLLM drop `reasoning_content` from the history without a word."""
    reasoning = message.get("reasoning_content")
    return message | {"reasoning": reasoning} if reasoning else message
