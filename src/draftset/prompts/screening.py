"""Rows that read well but must not be used: they could forge a turn, or copy an evaluation."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from draftset.prompts.contamination import EvaluationPrompts
from draftset.prompts.reading import Reading
from draftset.prompts.skips import Skip, quoted
from draftset.records import Conversation

_BATCH_ROWS = 128
_BATCH_BYTES = 150_000


class Screen:
    def __init__(self, control_tokens: list[str], evaluations: EvaluationPrompts) -> None:
        # One search of the JSON text covers every string, a tool's nested keys included.
        self._tokens = {msgspec.json.encode(t)[1:-1]: t for t in control_tokens if t.strip()}
        self._pattern = re.compile(b"|".join(map(re.escape, self._tokens)))
        self._evaluations = evaluations

    def __call__(self, readings: Iterable[Reading]) -> Iterator[Reading]:
        """The same, with a Skip as the outcome of those that must not be used. Their rows
        are emptied."""
        for batch in _batches(readings):
            sound = {
                n: r.outcome for n, r in enumerate(batch) if isinstance(r.outcome, Conversation)
            }
            copies = self._evaluations.copied_by(sound)
            for number, reading in enumerate(batch):
                if self._tokens and (found := self._pattern.search(reading.shown)):
                    problem = (
                        f"the text holds the model's own token {quoted(self._tokens[found[0]])}"
                    )
                    yield reading._replace(outcome=Skip("control_tokens", problem))
                elif number in copies:
                    problem = f"a near copy of {copies[number]}"
                    yield reading._replace(outcome=Skip("contaminated", problem))
                else:
                    yield reading


def _batches(readings: Iterable[Reading]) -> Iterator[list[Reading]]:
    batch, size = [], 0
    for reading in readings:
        reading.row.clear()  # it may be large in columns that are not used
        batch.append(reading)
        size += len(reading.whole)
        if size > _BATCH_BYTES or len(batch) == _BATCH_ROWS:
            yield batch
            batch, size = [], 0
    yield batch
