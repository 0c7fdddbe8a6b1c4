"""Reading a rendered prompt: where its questions stand, and whether it has thinking on."""
# ruff: noqa: RUF071 (these are texts, and no paths)

import re
from contextlib import suppress
from os.path import commonprefix

from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.records import Call, Message

_FIRST, _ANSWER, _SECOND = "Qqq1", "Aaa2", "Qqq3"
_SYSTEM: Message = {"role": "system", "content": "Sss0"}
_TALK: list[Message] = [
    {"role": "user", "content": _FIRST},
    {"role": "assistant", "content": _ANSWER},
    {"role": "user", "content": _SECOND},
]
_DEEPSEEKS_TURNS = "<｜User｜>", "<｜Assistant｜>"  # its later models come with no template
_LAST_MARKER = re.compile(r"[<\[][^<\[]*\Z")
_END_CHARS = 64


class Frame:
    """It is learnt from the chat template. Without one, the tokenizer's markers must do."""

    def __init__(self, tokenizer: ChatTokenizer) -> None:
        self._family = family = tokenizer.family
        self._markers = set(tokenizer.control_tokens) - set(tokenizer.named_tokens)
        self._user_opens = self._hands_over = self._only_on = ""
        self._opens_thought = False  # whenever thinking is switched on
        if self._markers.issuperset(_DEEPSEEKS_TURNS):
            self._user_opens, self._hands_over = _DEEPSEEKS_TURNS

        def on_and_off(messages: list[Message]) -> list[str]:
            calls = (Call(messages, [], {}, family.switched(on), on, 1) for on in (True, False))
            return list(map(tokenizer.render, calls))

        with suppress(TemplateError):
            self._learn_turns(*on_and_off(_TALK))
            if family.thinking_switch:
                self._learn_switch(*on_and_off([_SYSTEM, *_TALK]))

    def is_a_chat(self, prompt: str) -> bool:
        if self._hands_over:
            return self._hands_over in prompt
        end = prompt[-_END_CHARS:]
        return any(marker in end for marker in self._markers)

    def questions(self, prompt: str) -> list[str]:
        """Each of the user's messages or, where those cannot be told apart, the whole."""
        return self._questions(prompt, -1) or [prompt]

    def first_question(self, prompt: str) -> str:
        """Failing that, a beginning that the later calls of its session have too."""
        if found := self._questions(prompt, 2):
            return found[0]
        for marker in [self._hands_over] if self._hands_over else self._family.think_markers:
            prompt = prompt.partition(marker)[0]
        return prompt

    def last_input(self, prompt: str) -> str:
        text = prompt.rpartition(self._hands_over or "\0")[0] or prompt
        return text.rpartition(self._user_opens or "\0")[2]

    def has_thinking(self, prompt: str) -> bool:
        family, end = self._family, prompt[-_END_CHARS:].rstrip()
        if not family.think_close or end.endswith((family.think_close, *family.answer_frame)):
            return False
        return end.endswith(family.think_open) or (
            not self._opens_thought and self._only_on in prompt
        )

    def _questions(self, prompt: str, most: int) -> list[str]:
        if not (self._user_opens and self._hands_over):
            return []
        return [e.partition(self._hands_over)[0] for e in prompt.split(self._user_opens, most)[1:]]

    def _learn_turns(self, on: str, off: str) -> None:
        before, _, rest = on.partition(_FIRST)
        to_answer, _, rest = rest.partition(_ANSWER)
        to_second, _, to_reply = rest.partition(_SECOND)
        hands_over = commonprefix([to_answer, to_reply])
        for marker in self._family.think_markers:
            hands_over = hands_over.partition(marker)[0]
        self._hands_over = hands_over.rstrip("<[").rstrip()  # the two markers may begin alike
        self._user_opens = _common_end([before, off.partition(_FIRST)[0], to_second])

    def _learn_switch(self, on: str, off: str) -> None:
        """One that stands in the prompt's head is taken with the marker before it, since its
        value may be a word that users write too."""
        self._opens_thought = on.rstrip().endswith(self._family.think_open)
        on, off = on.partition(_FIRST)[0], off.partition(_FIRST)[0]
        if on != off:
            shared = commonprefix([on, off])
            end = len(on) - len(_common_end([on[len(shared) :], off[len(shared) :]]))
            start = marker.start() if (marker := _LAST_MARKER.search(shared)) else len(shared)
            self._only_on = on[start:end]


def _common_end(texts: list[str]) -> str:
    return commonprefix([text[::-1] for text in texts])[::-1]
