"""A `request.finished` line of SGLang's request log, as a call."""

import struct
from typing import Any

import msgspec
from msgspec import Struct

from draftset.families.tokenizer import ChatTokenizer
from draftset.prompts.files import Unreadable
from draftset.prompts.jsonfiles import json_line
from draftset.prompts.sglang_log import WRONG_LEVEL, check_is_traffic, is_cut_text
from draftset.prompts.skips import Reason, Skip
from draftset.recorded.id_calls import IdCall
from draftset.records import TokenIds, as_ids

FINISHED = "request.finished"
_CUT = "..."


class _Sampling(Struct):
    ignore_eos: bool | None = False


class _Request(Struct):
    text: str | None = None
    input_ids: list[int] | None = None
    image_data: Any = None
    video_data: Any = None
    audio_data: Any = None
    lora_path: str | None = None
    sampling_params: _Sampling | None = None


class _Ending(Struct):
    type: str = ""
    matched: int | str | None = None


class _Meta(Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    finish_reason: _Ending | None = None
    spec_verify_ct: int = 0


class _Out(Struct):
    meta_info: _Meta
    text: str | None = None
    output_ids: list[int] | None = None


class _Finished(Struct):
    obj: _Request
    out: _Out
    rid: str | None = None


_decode = msgspec.json.Decoder(_Finished).decode


def logged_call(data: bytes, tokenizer: ChatTokenizer) -> IdCall:
    """No message quotes the line, which may name a user."""
    line = _parse(data)
    request, out, meta = line.obj, line.out, line.out.meta_info
    check_is_traffic(line.rid or "")
    if not meta.finish_reason or meta.finish_reason.type not in ("stop", "length"):
        raise Skip("aborted", "the request was broken off")
    if not meta.completion_tokens:
        raise Skip("no_reply", "it asked for no token, as the first of a request for several does")
    if out.output_ids is None:
        raise Unreadable(0, WRONG_LEVEL)
    if request.image_data or request.video_data or request.audio_data:
        raise Skip("image", "the request holds more than text")
    if request.lora_path:
        raise Skip("other_model", "a LoRA adapter answered it")
    if request.sampling_params and request.sampling_params.ignore_eos:
        raise Skip("not_a_chat", "it was to ignore its stop token, as a load test is")
    if len(out.output_ids) != meta.completion_tokens:
        raise Skip(
            "incomplete",
            f"the log has {len(out.output_ids):,} of its {meta.completion_tokens:,} tokens; start "
            "the server without --incremental-streaming-output (--stream-output in 0.5.9)",
        )
    # A stop string ends a reply wherever it falls, as a limit does.
    is_cut = meta.finish_reason.type == "length" or isinstance(meta.finish_reason.matched, str)
    prompt_ids = _prompt_ids(request, meta.prompt_tokens, tokenizer)
    return IdCall(prompt_ids, _ids(out.output_ids), is_cut, out.text or "", 0, meta.spec_verify_ct)


def _parse(data: bytes) -> _Finished:
    try:
        return _decode(data)
    except (msgspec.MsgspecError, ValueError, RecursionError):
        row = json_line(data.decode(errors="replace"))  # a log-probability can be -Infinity
    try:
        return msgspec.convert(row, _Finished)
    except msgspec.ValidationError:
        match row:
            case {"obj": {"input_ids": [*ids]}} if _CUT in ids:
                raise Unreadable(0, WRONG_LEVEL) from None
            case {"out": {"output_ids": [*ids]}} if _CUT in ids:
                raise Unreadable(0, WRONG_LEVEL) from None
    raise Skip("malformed", "the line is not one whole finished request")


def _prompt_ids(request: _Request, count: int, tokenizer: ChatTokenizer) -> TokenIds:
    """A multimodal model's chats go in as text, which the server encodes as we do here."""
    if request.input_ids is not None:
        ids = _ids(request.input_ids)
    else:
        ids = tokenizer.encode(request.text or "")
    if len(ids) != count:
        if request.input_ids is None and is_cut_text(request.text or ""):
            raise Unreadable(0, WRONG_LEVEL)
        reason: Reason = "other_model" if request.input_ids is None else "incomplete"
        raise Skip(reason, f"its prompt has {len(ids):,} tokens, and the server counted {count:,}")
    return ids


def _ids(numbers: list[int]) -> TokenIds:
    try:
        return as_ids(numbers)
    except struct.error:
        raise Skip("malformed", "an id is beyond 32 bits") from None
