"""Calls that a source gives as token ids: checking and naming them, and their replies."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash
from msgspec.structs import replace

from draftset.families.tokenizer import ChatTokenizer
from draftset.prompts.skips import Skip
from draftset.recorded.frame import Frame
from draftset.records import Call, FinishReason, Reply, TokenIds
from draftset.store.attempts import to_bytes

_WORD = re.compile(r"\w{4,8}")
_SAMPLE_CHARS = 200
_SHOWN_CHARS = 2000
_LAST_TURNS = 64  # that are tried as the end of the call before


@dataclass
class IdCall:
    prompt_ids: TokenIds
    output_ids: TokenIds
    is_cut: bool
    logged_text: str = ""  # of the output, as the server decoded it
    follows_at: int = 0  # where the call before it ends, if its row says
    verify_steps: int = 0
    exact: bool = True

    @cached_property
    def end(self) -> bytes:
        """The hash of all its ids, which a call that extends it has among its `starts`."""
        return xxhash.xxh3_128_digest(to_bytes(self.prompt_ids) + to_bytes(self.output_ids))

    @property
    def digest(self) -> bytes:
        return xxhash.xxh3_128_digest(self.end, seed=len(self.prompt_ids))


class IdChecks:
    def __init__(self, tokenizer: ChatTokenizer) -> None:
        self.frame = Frame(tokenizer)
        self._tokenizer = tokenizer
        self._size = max(tokenizer.size, tokenizer.config.get("vocab_size") or 0)

    def texts(self, call: IdCall) -> tuple[str, str]:
        """Its prompt and its output. Raises Skip unless they are a chat with this model."""
        for ids in call.prompt_ids, call.output_ids:
            if (highest := int(ids.view(np.uint32).max(initial=0))) >= self._size:
                problem = f"it has the id {highest:,}, and the vocabulary has {self._size:,}"
                raise Skip("other_model", problem)
        prompt, output = map(self._tokenizer.decode, (call.prompt_ids, call.output_ids))
        # By words, because the server may have left out special tokens.
        words, head = _WORD.findall(call.logged_text[:_SAMPLE_CHARS]), output[: 4 * _SAMPLE_CHARS]
        if 2 * sum(word in head for word in words) < len(words) - 1:
            raise Skip("other_model", "its ids do not spell the text that was logged with them")
        if not self.frame.is_a_chat(prompt):
            raise Skip("not_a_chat", "its prompt was not made by this model's chat template")
        return prompt, output

    def starts(self, call: IdCall) -> bytes:
        """Hashes of its prompt up to each place where an earlier call may have ended."""
        ids, stops = call.prompt_ids, self._tokenizer.stop_ids
        if call.follows_at:
            ends = [call.follows_at]
        else:
            is_stop = np.logical_or.reduce([ids == each for each in stops])
            ends = (np.flatnonzero(is_stop)[-_LAST_TURNS:] + 1).tolist()
        data, hasher, hashes, done = memoryview(to_bytes(ids)), xxhash.xxh3_128(), [], 0
        for end in ends:
            hasher.update(data[4 * done : 4 * end])
            hashes.append(hasher.digest())
            done = end
        return b"".join(hashes)

    def answered(self, found: IdCall) -> tuple[Call, Reply]:
        """Its messages are not known. The call holds only its last input, for people to read."""
        tokenizer, prompt_ids, output_ids = self._tokenizer, found.prompt_ids, found.output_ids
        prompt = tokenizer.decode(prompt_ids)
        shown = [{"role": "user", "content": self.frame.last_input(prompt)[-_SHOWN_CHARS:]}]
        call = Call(shown, [], {}, {}, self.frame.has_thinking(prompt), len(output_ids))
        view = tokenizer.view(call, prompt_ids, output_ids)
        if called := dict.fromkeys(each.name for each in view.tool_calls):
            declared = [name for name in called if name and name in prompt]
            tools = [{"type": "function", "function": {"name": name}} for name in declared]
            call = replace(call, tools=tools)
        ending: FinishReason = "length" if found.is_cut else "stop"
        return call, Reply(ending, prompt_ids, output_ids, view, found.exact, found.verify_steps)
