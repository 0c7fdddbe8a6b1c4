"""A row that has ids and a mask, as a call for each stretch that the mask covers."""

import struct
from typing import Any

import numpy as np

from draftset.families.tokenizer import ChatTokenizer
from draftset.prompts.skips import Skip
from draftset.recorded.id_calls import IdCall
from draftset.records import TokenIds, as_ids

_ID_COLUMNS = "input_ids", "token_ids"
_MOST_STRETCHES = 1000  # each is stored with all that comes before it


def has_ids(row: dict[str, Any]) -> bool:
    return any(row.get(name) is not None for name in _ID_COLUMNS)


def masked_calls(row: dict[str, Any], tokenizer: ChatTokenizer) -> list[IdCall]:
    name = next(name for name in _ID_COLUMNS if row.get(name) is not None)
    ids, mask, stops = _numbers(row, name), _numbers(row, "loss_mask"), tokenizer.stop_ids
    if len(ids) != len(mask) or mask.view(np.uint32).max(initial=0) > 1:
        raise Skip("malformed", f"`loss_mask` is not a 0 or a 1 for each of `{name}`")
    if not mask.any():
        raise Skip("no_reply", "the mask covers nothing")
    if mask[0]:
        raise Skip("malformed", "the mask covers the prompt too")
    stretches = np.flatnonzero(np.diff(mask, prepend=0, append=0)).reshape(-1, 2)
    if len(stretches) > _MOST_STRETCHES:
        raise Skip("too_large", f"the mask covers more than {_MOST_STRETCHES:,} replies")
    calls, follows_at, exact = [], 0, row.get("exact") is not False
    for start, end in stretches.tolist():
        if ids[end - 1] not in stops and end < len(ids) and ids[end] in stops:
            raise Skip("malformed", "the mask ends before the stop token, so it may be shifted")
        if end - start > 1 and ids[end - 2] in stops and tokenizer.decode([ids[end - 1]]).isspace():
            end, exact = end - 1, False  # the template's line break: the row was made from text
        is_cut = ids[end - 1] not in stops
        calls.append(IdCall(ids[:start], ids[start:end], is_cut, "", follows_at, exact=exact))
        follows_at = end
    return calls


def _numbers(row: dict[str, Any], name: str) -> TokenIds:
    try:
        return as_ids(row[name] if isinstance(row[name], list) else [None])  # type: ignore[list-item]
    except (KeyError, struct.error):
        raise Skip("malformed", f"`{name}` is not a list of whole numbers") from None
