"""How much a request may generate, or each server's words for refusing it."""

from tests.rig.scripted.prompts import Prompt, Refusal

RESERVED = 6  # SGLang's longest prompt is this much shorter than the context


def truncated(prompt, max_tokens, settings):
    """SGLang drops a prompt's end. The vllm dialect drops its start, until the reply fits too."""
    if not settings.auto_truncate:
        return prompt
    if settings.dialect == "vllm":
        return Prompt.from_ids(prompt.ids[(max_tokens or 1) - settings.context :])
    return Prompt.from_ids(prompt.ids[: settings.context - RESERVED])


def room(prompt_tokens, max_tokens, settings):
    check = {"0.5.9": _old_refusal, "vllm": _vllm_refusal}.get(settings.dialect, _refusal)
    message = check(prompt_tokens, max_tokens or 0, settings.context)
    if message and not settings.auto_truncate:
        raise Refusal(400, message)
    left = settings.context - prompt_tokens - (2 if settings.old else 0)
    return min(each for each in (left, max_tokens, settings.own_limit) if each is not None)


def _refusal(prompt, completion, context):
    longest = context - RESERVED
    if prompt > longest:
        return (
            f"Input length ({prompt} tokens) exceeds the maximum allowed length ({longest} tokens)."
            f" This model's maximum context length is {longest} tokens on this server."
            " Use a shorter input or enable --allow-auto-truncate."
        )
    if prompt + completion > context:
        return (
            "Requested token count exceeds the model's maximum context length. This model's maximum"
            f" context length is {context} tokens on this server. {_totals(prompt, completion)}"
        )
    return None


def _old_refusal(prompt, completion, context):
    longest = context - RESERVED
    if prompt >= context:
        return (
            f"The input ({prompt} tokens) is longer than the model's context length"
            f" ({context} tokens)."
        )
    if prompt + completion >= context:
        return (
            f"Requested token count exceeds the model's maximum context length of {context} tokens."
            f" {_totals(prompt, completion)}"
        )
    if prompt >= longest:
        return (
            f"Input length ({prompt} tokens) exceeds the maximum allowed length ({longest} tokens)."
            " Use a shorter input or enable --allow-auto-truncate."
        )
    return None


def _totals(prompt, completion):
    return (
        f"You requested a total of {prompt + completion} tokens: {prompt} tokens from the input"
        f" messages and {completion} tokens for the completion. Please reduce the number of tokens"
        " in the input messages or the completion to fit within the limit."
    )


def _vllm_refusal(prompt, completion, context):
    """Prompt and reply together may be too long: the reply is then cut."""
    if completion > context:
        return f"max_tokens={completion} cannot be greater than max_model_len={context}."
    if prompt > context:
        return f"This model's maximum context length is {context} tokens."
    if prompt == context:
        return "max_tokens must be at least 1, got 0."
    return None
