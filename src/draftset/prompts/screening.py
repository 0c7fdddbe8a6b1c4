"""Rows that read well but must not be used: they could forge a turn, or copy an evaluation."""

import re

import msgspec

from draftset.prompts.contamination import EvaluationPrompts
from draftset.prompts.shown import shown_messages
from draftset.prompts.skips import Skip, quoted
from draftset.records import Conversation


class Screen:
    def __init__(
        self, control_tokens: list[str], recorded_history: bool, evaluations: EvaluationPrompts
    ) -> None:
        # One search of the JSON text covers every string, a tool's nested keys included.
        self._tokens = {msgspec.json.encode(t)[1:-1]: t for t in control_tokens if t.strip()}
        self._pattern = re.compile(b"|".join(map(re.escape, self._tokens)))
        self._recorded_history = recorded_history
        self._evaluations = evaluations

    def __call__(self, conversation: Conversation) -> Conversation | Skip:
        if self._tokens:
            shown = shown_messages(conversation.messages, self._recorded_history)
            if found := self._pattern.search(msgspec.json.encode((conversation.tools, shown))):
                token = quoted(self._tokens[found[0]])
                return Skip("control_tokens", f"the text holds the model's own token {token}")
        if place := self._evaluations.copied_by(conversation):
            return Skip("contaminated", f"a near copy of {place}")
        return conversation
