"""Short prompts, rendered a batch at a time before they are needed. That takes less CPU than
rendering each between other work, and a slot that falls free does not wait for it."""

from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

import msgspec

from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.records import Call, TokenIds

SHORT_BYTES = 2000  # a longer prompt is rendered in a thread
_KEPT = 4096  # prompts. Each dataset is a batch ahead, and one that is pushed out is made again.


def shown_in(call: Call) -> bytes:
    """All that the template is given. One that reads the date gets that of the batch."""
    return msgspec.json.encode((call.messages, call.tools, call.template_options))


@lru_cache(1)
def foreseen(tokenizer: ChatTokenizer) -> OrderedDict[bytes, TokenIds]:
    """By `shown_in`, oldest first. All servers share it."""
    return OrderedDict()


def foresee(calls: Iterable[Call], tokenizer: ChatTokenizer) -> None:
    """Not those with tools, which each kind of server shows in its own way."""
    prompts, texts = foreseen(tokenizer), {}
    for shown, call in {shown_in(each): each for each in calls if not each.tools}.items():
        if len(shown) < SHORT_BYTES:
            with suppress(TemplateError):  # it is raised again when the call is made
                texts[shown] = tokenizer.render(call)
    for shown, text in texts.items():
        prompts[shown] = tokenizer.encode(text)
        prompts.move_to_end(shown)
    while len(prompts) > _KEPT:
        prompts.popitem(last=False)
