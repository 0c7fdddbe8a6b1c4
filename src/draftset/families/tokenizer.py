"""A model's tokenizer and chat template: calls to prompt ids, and output ids to a view."""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import PurePath
from typing import Any

import msgspec
import numpy as np

from draftset.digest import digest
from draftset.errors import InputError
from draftset.families import model_files
from draftset.families.family import Family
from draftset.families.parsing import parse_reply
from draftset.families.shortcuts import TRIAL_TEXT, Decode, quickest_decode, quickest_encode
from draftset.families.table import (
    FAMILIES,
    family_named,
    family_of_template,
    family_without_template,
)
from draftset.records import Call, Message, TokenIds, Tool, View, as_ids, has_unknown

_TOOL: Tool = {
    "type": "function",
    "function": {
        "name": "look_up",
        "description": "Find a word",
        "parameters": {"type": "object", "properties": {}},
    },
}


class TemplateError(Exception):
    """The chat template refuses this conversation."""


class ChatTokenizer:
    def __init__(self, source: str, family: str | Family, trust_remote_code: bool) -> None:
        self.source = source
        self._tokenizer = _load(source, trust_remote_code)
        self._lock = threading.Lock()
        template = str(self._tokenizer.chat_template or "")
        self.has_template = bool(template)  # without one, only a server can render
        self.template_digest = digest(template)
        self.family = self._choose_family(family, template)
        self._trial = TRIAL_TEXT + "".join(f"{each}a {each} " for each in self.control_tokens[:4])
        self._encode = quickest_encode(self._tokenizer, self._trial)
        self._check_markers()

    @cached_property
    def config(self) -> dict[str, Any]:
        """The language model's part of config.json, if the source has one."""
        config = model_files.read_json(self.source, "config.json")
        return config | (config.get("text_config") or {})

    @cached_property
    def stop_ids(self) -> list[int]:
        """The family's own come first: Kimi's `eos_token` does not end its turns."""
        generation = model_files.read_json(self.source, "generation_config.json")
        configured = generation.get("eos_token_id") or []
        ids = [
            *(self.single_id(token) for token in self.family.stop_tokens),
            *([configured] if isinstance(configured, int) else configured),
            self._tokenizer.eos_token_id,
        ]
        return list(dict.fromkeys(token for token in ids if token is not None))

    @cached_property
    def control_tokens(self) -> list[str]:
        """Texts that would become control ids, and so could forge a turn, if a prompt held them."""
        added = [*self._tokenizer.get_added_vocab(), *self._tokenizer.all_special_tokens]
        # Some vocabularies also add runs of spaces or plain words, which are harmless.
        markers = {token for token in added if re.search(r"[<\[\]]", token)}
        return sorted(markers.union(self.family.think_markers, self.family.tool_markers))

    @property
    def named_tokens(self) -> list[str]:
        """BOS, EOS, PAD and UNK, where the tokenizer has them."""
        tokens = (
            getattr(self._tokenizer, f"{name}_token") for name in ("bos", "eos", "pad", "unk")
        )
        return [str(token) for token in tokens if token]

    @property
    def special_tokens(self) -> list[str]:
        """The tokens that servers leave out of a reply's text."""
        added = self._tokenizer.added_tokens_decoder.values()
        return [*self._tokenizer.all_special_tokens, *(str(each) for each in added if each.special)]

    @cached_property
    def size(self) -> int:
        """One more than the highest id. There can be gaps before the added tokens."""
        added = self._tokenizer.get_added_vocab().values()
        return int(max(self._tokenizer.vocab_size, max(added, default=0) + 1))

    def encode(self, text: str) -> TokenIds:
        with self._lock:
            return as_ids(self._encode(text))

    def decode(self, ids: TokenIds | Sequence[int]) -> str:
        """Leaves out ids beyond the vocabulary, on which some tokenizers raise."""
        array = np.asarray(ids, np.int32)
        if has_unknown(array, self.size):
            array = array[(array >= 0) & (array < self.size)]
        return self._decode(array)

    @cached_property
    def _decode(self) -> Decode:
        def decode(ids: TokenIds) -> str:
            with suppress(KeyError), self._lock:  # tiktoken's, for an id in a gap
                return str(self._tokenizer.decode(ids.tolist()))
            return "".join(map(decode, ids[:, None])) if len(ids) > 1 else "\ufffd"

        return quickest_decode(decode, self.size, self.encode(self._trial))

    def pieces(self, ids: TokenIds) -> list[str]:
        """Each token's text. A character split over tokens goes to the last of them."""
        decode = cache(self.decode)
        pieces: list[str] = []
        pending: tuple[int, ...] = ()
        for token in ids.tolist():
            text = decode(pending := (*pending, token))
            is_partial = text.endswith("\ufffd") and len(pending) < 4
            pieces.append("" if is_partial else text)
            pending = pending if is_partial else ()
        return pieces

    def single_id(self, token: str) -> int | None:
        ids = self.encode(token)
        return int(ids[0]) if len(ids) == 1 else None

    def render(self, call: Call) -> str:
        if not self.has_template:
            raise TemplateError(f"{self.source} has no chat template")
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    [_with_parsed_arguments(message) for message in call.messages],
                    tools=call.tools or None,
                    tokenize=False,
                    add_generation_prompt=True,
                    **call.template_options,
                )
            )
        except Exception as error:  # a template is a program, and can raise anything
            raise TemplateError(f"{type(error).__name__}: {error}") from error

    def prompt_ids(self, call: Call) -> TokenIds:
        return self.encode(self.render(call))

    def view(self, call: Call, prompt_ids: TokenIds, output_ids: TokenIds) -> View:
        if len(output_ids) and output_ids[-1] in self.stop_ids:
            output_ids = output_ids[:-1]
        text = self.decode(output_ids)
        return parse_reply(
            self.family, text, call.tools, mid_thought=self.opens_thought(prompt_ids)
        )

    def opens_thought(self, prompt_ids: TokenIds) -> bool:
        marker = self.family.think_open
        return bool(marker) and self.decode(prompt_ids[-32:]).rstrip().endswith(marker)

    def require_template(self, user: str, way_on: str) -> None:
        if not self.has_template:
            raise InputError(f"{self.source} has no chat template, which {user} needs.\n  {way_on}")

    def require_tools(self, dataset: str, template_options: dict[str, Any]) -> None:
        """DeepSeek's templates, among others, take `tools` and print nothing of them."""
        question = [{"role": "user", "content": "Hello"}]
        with suppress(TemplateError):
            if "look_up" in self.render(Call(question, [_TOOL], {}, template_options, False, 1)):
                return
        raise InputError(
            f"Dataset {dataset} declares tools, and the chat template of {self.source} leaves "
            "them out, so the model would never see them.\n  Remove the dataset, or give the "
            "server a template that declares tools (--chat-template in `server.args`)."
        )

    def _choose_family(self, asked: str | Family, template: str) -> Family:
        if asked:
            return asked if isinstance(asked, Family) else family_named(asked)
        name = PurePath(self.source).name
        if template:
            family = family_of_template(template, name)
            problem = "seems to reason, but its chat template is of no known family."
        else:
            model_type = model_files.read_json(self.source, "config.json").get("model_type")
            family = family_without_template(name, model_type)
            problem = (
                "has no chat template, and is of no known family. If it is a base model, use its "
                "chat variant."
            )
        if family is None:
            raise InputError(
                f"{self.source} {problem}\n  Define its family in `model.family`, or name there "
                f"one whose replies are written the same way: {', '.join(FAMILIES)}."
            )
        return family

    def _check_markers(self) -> None:
        for marker in self.family.think_markers:
            if self.decode(self.encode(marker)).strip() != marker:
                raise InputError(
                    f"The tokenizer of {self.source} does not give back {marker} after encoding "
                    "it, so reasoning would be lost.\n  Install another version of transformers; "
                    "the one that the server runs is a safe choice."
                )


_load = cache(model_files.load_tokenizer)


def _with_parsed_arguments(message: Message) -> Message:
    """SGLang and vLLM hand every template the arguments of earlier calls as objects."""
    if "tool_calls" not in message:
        return message
    calls = []
    for call in message["tool_calls"]:
        arguments = msgspec.json.decode(call["function"]["arguments"])
        calls.append(call | {"function": call["function"] | {"arguments": arguments}})
    return message | {"tool_calls": calls}
