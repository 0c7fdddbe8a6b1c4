"""The JSON of a reply or a refusal, in each dialect."""

import time
from dataclasses import replace
from http import HTTPStatus

from tests.rig.scripted import parsers
from tests.rig.scripted.model import END_OF_THOUGHT, STOP, Speech
from tests.rig.scripted.prompts import Refusal, offered_tools, tokenizer

DRAFTS_PER_STEP = 3


def refusal(error, path, settings):
    kind = "BadRequestError" if error.status == 400 else HTTPStatus(error.status).name
    details = {"message": error.message, "type": kind, "param": None, "code": error.status}
    if settings.vllm:
        return {"error": details}
    if path == "/generate" and error.status == 400:
        return {"error": {"message": error.message}}
    return {"object": "error", **details}


def refusal_in_a_stream(error, settings):
    """None for those that come before the stream, as a proxy's do."""
    if error.status == 400:
        return {"error": {"message": error.message} | ({} if settings.old else {"code": 400})}
    return None


def generate(ask, result, settings):
    text = result.speech.text
    if ask.params.get("skip_special_tokens") is False:
        ids = result.speech.ids
        trimmed = result.finish == "stop" and not ask.params.get("no_stop_trim")
        text = tokenizer.decode(ids[:-1] if trimmed else ids, skip_special_tokens=False)
    meta_info = _meta_info(ask, result, settings, reasoning_tokens=0)
    return {"text": text, "output_ids": result.speech.ids, "meta_info": meta_info}


def chunk(ask, result, told, settings):
    """Of /generate's stream. `told` tokens have been sent before."""
    if result.finish:
        body = generate(ask, result, settings)
    else:
        speech, said = result.speech, result.said
        text = speech.text[: len(speech.text) * said // len(speech.ids)]
        so_far = replace(result, speech=Speech(speech.ids[:said], text))
        meta_info = _meta_info(ask, so_far, settings, reasoning_tokens=0)
        ids = speech.ids[: said + settings.ids_ahead]
        body = {"text": text, "output_ids": ids, "meta_info": meta_info}
    return body | {"output_ids": body["output_ids"][told if settings.incremental else 0 :]}


def completion(ask, result, told):
    """vLLM's /v1/completions for a prompt of ids, whole or as one chunk."""
    ids = result.speech.ids[told : None if result.finish else result.said]
    choice = {
        "index": 0,
        "text": tokenizer.decode(ids),
        "finish_reason": {"nan": "error", "queued": "abort"}.get(result.finish, result.finish),
        "stop_reason": STOP if result.finish == "stop" else None,
        "prompt_token_ids": None if told else ask.prompt.ids,
        "token_ids": ids,
    }
    return {"object": "text_completion", "choices": [choice]}


def usage(ask, result, settings):
    counts = {"prompt_tokens": len(ask.prompt.ids), "completion_tokens": len(result.speech.ids)}
    return {"usage": counts | {"total_tokens": sum(counts.values())}} | _metrics(result, settings)


def _metrics(result, settings):
    """vLLM's counts for one request."""
    if not (settings.speculative and settings.draft_counters):
        return {}
    steps = _speculation(result, settings).get("spec_verify_ct", 0)
    counts = {
        "num_spec_steps": round(steps * settings.drafted_steps),
        "num_accepted_draft_tokens": max(0, len(result.speech.ids) - 1 - steps),
    }
    return {"metrics": {"speculative_decoding": counts}}


def chat(body, ask, result, settings):
    if result.finish == "queued" and settings.old:
        raise Refusal(500, "Internal server error: 'prompt_tokens'")
    reasoning, content, calls = _view(body, ask.prompt, result.speech.text, settings)
    finish = _finish_reason(result, settings)
    hidden = ("stop", "length") if settings.dialect == "vllm" else ("stop",)
    called = bool(calls) and finish["type"] in hidden
    message = {"role": "assistant", "content": content, "reasoning_content": reasoning or None}
    choice = {
        "index": 0,
        "message": message,
        "logprobs": None,
        "finish_reason": "tool_calls" if called else finish["type"],
        "matched_stop": None if called else finish.get("matched"),
    }
    prompt_tokens = 0 if result.finish == "queued" else len(ask.prompt.ids)
    prompt_tokens -= settings.uncounted_tokens
    completion_tokens = len(result.speech.ids)
    reply = {
        "id": ask.rid,
        "object": "chat.completion",
        "created": int(time.time()),
        "model": body.get("model", "default"),
        "choices": [choice],
        "usage": {
            "prompt_tokens": prompt_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
            "completion_tokens": completion_tokens,
            "prompt_tokens_details": None,
        },
    }
    dress = {"0.5.9": _as_old_sglang, "vllm": _as_vllm}.get(settings.dialect, _as_sglang)
    dress(reply, calls, body, ask, result, settings)
    message.update(result.rule.message or {})
    return reply


def _as_old_sglang(reply, calls, body, ask, result, settings):
    message = reply["choices"][0]["message"]
    message.update(content=message["content"] or None, tool_calls=calls)
    reply["usage"]["reasoning_tokens"] = 0
    reply["metadata"] = {"weight_version": "default"}


def _as_vllm(reply, calls, body, ask, result, settings):
    choice, with_ids = reply["choices"][0], body.get("return_token_ids")
    message = choice["message"]
    message["reasoning"] = message.pop("reasoning_content")
    message["content"] = message["content"] or None
    if calls:
        message["tool_calls"] = [{k: call[k] for k in ("id", "type", "function")} for call in calls]
    del choice["matched_stop"]
    stop_reason = STOP if result.finish == "stop" else None
    choice.update(stop_reason=stop_reason, token_ids=result.speech.ids if with_ids else None)
    reply["prompt_token_ids"] = ask.prompt.ids if with_ids else None
    reply.update(_metrics(result, settings))


def _as_sglang(reply, calls, body, ask, result, settings):
    choice, thought = reply["choices"][0], _reasoning_tokens(ask, result, settings)
    if calls:
        choice["message"]["tool_calls"] = calls
    reply["usage"]["reasoning_tokens"] = thought
    reply["usage"]["completion_tokens_details"] = {"reasoning_tokens": thought}
    reply["metadata"] = _weights(result)
    if body.get("return_token_ids") or body.get("return_prompt_token_ids"):
        choice["prompt_token_ids"] = ask.prompt.ids
    if body.get("return_token_ids"):
        choice["response_token_ids"] = result.speech.ids
    if body.get("return_meta_info"):
        choice["meta_info"] = _meta_info(ask, result, settings, thought)
    if body.get("return_spec_tokens_details") and (details := _speculation(result, settings)):
        unused = {"spec_cap_length": 0.0, "spec_block_accept_length": 0.0}
        reply["sglext"] = {
            "spec_tokens_details": details | unused | {"spec_cap_lens_histogram": []}
        }


def _view(body, prompt, text, settings):
    """Reasoning, content and calls. Calls are None unless the tool parser saw its marker."""
    reasoning = ""
    if settings.reasoning_parser == "kimi_k2" and body.get("separate_reasoning", True):
        reasoning, text = parsers.split_reasoning(text, prompt.thinking, settings.old)
    parses_calls = settings.tool_call_parser == "kimi_k2" and offered_tools(body)
    if not parses_calls or parsers.SECTION not in text:
        return reasoning, text, None
    content, found = parsers.split_calls(text, settings.old)
    if settings.dialect == "vllm":
        found += parsers.cut_calls(text, len(found))
    calls = []
    for position, (name, own_index, arguments) in enumerate(found):
        index = own_index if settings.old or settings.vllm else position
        earlier = 0 if settings.vllm else prompt.calls_so_far
        calls.append(
            {
                "id": f"functions.{name}:{earlier + index}",
                "index": index,
                "type": "function",
                "function": {"name": name, "arguments": arguments},
            }
        )
    return reasoning, content, calls


def _finish_reason(result, settings):
    length = {"type": "length", "length": len(result.speech.ids)}
    return {
        None: None,
        "stop": {"type": "stop", "matched": STOP},
        "nan": {"type": "stop", "matched": "NaN happened"},
        "length": length if settings.old else length | {"ignored_stop": None},
        "abort": {"type": "abort", "message": "Aborted", "status_code": None, "err_type": None},
        "queued": {"type": "abort", "message": "Abort in waiting queue"},
    }[result.finish]


def _reasoning_tokens(ask, result, settings):
    ids, marker = result.speech.ids, END_OF_THOUGHT.ids[0]
    if not settings.reasoning_parser or not ask.prompt.thinking:
        return 0
    sees_the_end = settings.reasoning_parser == "kimi_k2" and marker in ids
    return ids.index(marker) + 1 if sees_the_end else len(ids)


def _weights(result):
    span = {"version": "default", "start": 0, "end": len(result.speech.ids)}
    return {"weight_version": "default", "weight_versions": [span]}


def _meta_info(ask, result, settings, reasoning_tokens):
    common = {
        "id": ask.rid,
        "finish_reason": _finish_reason(result, settings),
        "completion_tokens": len(result.speech.ids),
        "e2e_latency": len(result.speech.ids) * settings.ms_per_token / 1000,
        **_speculation(result, settings),
    }
    if result.finish == "queued":
        return common
    common |= {"prompt_tokens": len(ask.prompt.ids), "cached_tokens": 0}
    if settings.old:
        return common | {"weight_version": "default", "total_retractions": 0}
    return common | _weights(result) | {"num_retractions": 0, "reasoning_tokens": reasoning_tokens}


def accept_length(settings):
    return 2.5 if settings.speculative is True else settings.speculative


def _speculation(result, settings):
    tokens = len(result.speech.ids)
    if not settings.speculative or tokens < 2 or not result.finish:
        return {}
    steps = max(1, round(tokens / (result.rule.speculative or accept_length(settings))))
    correct, proposed = tokens - steps, max(steps * DRAFTS_PER_STEP, tokens - steps)
    each, one_more = divmod(correct, steps)
    histogram = [0] * each + [steps - one_more, one_more]
    names = (
        ("spec_accept_token_num", "spec_draft_token_num", "spec_accept_histogram")
        if settings.old
        else (
            "spec_num_correct_drafts",
            "spec_num_proposed_drafts",
            "spec_correct_drafts_histogram",
        )
    )
    return {
        "spec_verify_ct": steps,
        "spec_accept_length": tokens / steps,
        "spec_accept_rate": correct / proposed,
        **dict(zip(names, (correct, proposed, histogram), strict=True)),
    }
