"""Reading a rendered prompt: where its questions stand, and whether it has thinking on."""
# ruff: noqa: RUF071 (these are texts, and no paths)

from contextlib import suppress
from os.path import commonprefix

from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.records import Call

_FIRST, _ANSWER, _SECOND = "Qqq1", "Aaa2", "Qqq3"
_TALK = [
    {"role": "user", "content": _FIRST},
    {"role": "assistant", "content": _ANSWER},
    {"role": "user", "content": _SECOND},
]


class Frame:
    """It is learnt from the chat template. Without one, the family's think markers must do."""

    def __init__(self, tokenizer: ChatTokenizer) -> None:
        self._family = family = tokenizer.family
        self._hands_over = self._user_opens = self._only_on = self._only_off = ""
        with suppress(TemplateError):
            on, off = (
                tokenizer.render(Call(_TALK, [], {}, family.switched(thinking), thinking, 1))
                for thinking in (True, False)
            )
            self._learn_turns(on)
            self._only_on, self._only_off = _apart(*(t.rpartition(_SECOND)[0] for t in (on, off)))

    def is_a_chat(self, prompt: str) -> bool:
        return self._hands_over in prompt

    def questions(self, prompt: str) -> list[str]:
        """What the user said last before each of the model's turns."""
        return [self._question_in(part) for part in self._before_turns(prompt, -1)]

    def first_question(self, prompt: str) -> str:
        return self._question_in(self._before_turns(prompt, 1)[0])

    def last_input(self, prompt: str) -> str:
        return self._question_in(prompt.rpartition(self._hands_over or "\0")[0] or prompt)

    def has_thinking(self, prompt: str) -> bool:
        family, end = self._family, prompt[-64:].rstrip()
        if not family.think_close or end.endswith(family.think_close):
            return False
        if end.endswith(family.think_open):
            return True
        if self._only_on:  # the switch is in the system turn
            return self._only_on in prompt
        return not (self._only_off and self._only_off in prompt)

    def _learn_turns(self, text: str) -> None:
        before, _, rest = text.partition(_FIRST)
        to_answer, _, rest = rest.partition(_ANSWER)
        to_second, _, to_reply = rest.partition(_SECOND)
        hands_over = commonprefix([to_answer, to_reply])
        for marker in self._family.think_markers:
            hands_over = hands_over.partition(marker)[0]
        self._hands_over = hands_over.rstrip("<[").rstrip()  # the two markers may begin alike
        self._user_opens = commonprefix([before[::-1], to_second[::-1]])[::-1]

    def _before_turns(self, prompt: str, most: int) -> list[str]:
        if self._hands_over:
            return prompt.split(self._hands_over, most)[:-1] or [prompt]
        for marker in self._family.think_markers:
            prompt = prompt.partition(marker)[0]
        return [prompt]

    def _question_in(self, text: str) -> str:
        return text.rpartition(self._user_opens)[2] if self._user_opens else text


def _apart(first: str, second: str) -> tuple[str, str]:
    """What each has, between the beginning and the end that they share. It is widened to whole
    words, since two values of a switch can differ in a letter."""
    start = len(commonprefix([first, second]))
    while start and first[start - 1].isalnum():
        start -= 1
    end = len(commonprefix([first[start:][::-1], second[start:][::-1]]))
    return first[start : len(first) - end].strip(), second[start : len(second) - end].strip()
