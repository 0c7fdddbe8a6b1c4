"""Rows that read well but must not be used: they could forge a turn, or copy an evaluation."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from draftset.prompts.contamination import EvaluationPrompts
from draftset.prompts.reading import Entry
from draftset.prompts.shown import shown_messages
from draftset.prompts.skips import Skip, quoted
from draftset.records import Conversation

_BATCH_ROWS = 128
_BATCH_CHARACTERS = 200_000


class Screen:
    def __init__(
        self, control_tokens: list[str], recorded_history: bool, evaluations: EvaluationPrompts
    ) -> None:
        # One search of the JSON text covers every string, a tool's nested keys included.
        self._tokens = {msgspec.json.encode(t)[1:-1]: t for t in control_tokens if t.strip()}
        self._pattern = re.compile(b"|".join(map(re.escape, self._tokens)))
        self._recorded_history = recorded_history
        self._evaluations = evaluations

    def __call__(self, entries: Iterable[Entry]) -> Iterator[tuple[str, Conversation | Skip]]:
        """The place and the outcome of each."""
        for batch in _batches(entries):
            sound = [outcome for _, outcome in batch if isinstance(outcome, Conversation)]
            copies, number = self._evaluations.copied_by(sound), 0
            for place, outcome in batch:
                if isinstance(outcome, Conversation):
                    outcome = self._screened(outcome, copies.get(number))
                    number += 1
                yield place, outcome

    def _screened(self, conversation: Conversation, copied: str | None) -> Conversation | Skip:
        if self._tokens:
            shown = shown_messages(conversation.messages, self._recorded_history)
            if found := self._pattern.search(msgspec.json.encode((conversation.tools, shown))):
                token = quoted(self._tokens[found[0]])
                return Skip("control_tokens", f"the text holds the model's own token {token}")
        return Skip("contaminated", f"a near copy of {copied}") if copied else conversation


def _batches(entries: Iterable[Entry]) -> Iterator[list[tuple[str, Conversation | Skip]]]:
    batch, size = [], 0
    for place, _, outcome in entries:
        batch.append((place, outcome))
        for message in () if isinstance(outcome, Skip) else outcome.messages:
            size += len(message["content"])
        if size > _BATCH_CHARACTERS or len(batch) == _BATCH_ROWS:
            yield batch
            batch, size = [], 0
    yield batch
