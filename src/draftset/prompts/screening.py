"""Rows that read well but must not be used: they could forge a turn, they copy an evaluation, or
their language or length is not wanted."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from draftset.prompts.contamination import EvaluationPrompts
from draftset.prompts.criteria import Criteria
from draftset.prompts.reading import Reading
from draftset.prompts.skips import Skip, quoted
from draftset.records import Conversation

_BATCH_ROWS = 128
_BATCH_BYTES = 150_000


class Screen:
    def __init__(
        self, control_tokens: list[str], evaluations: EvaluationPrompts, criteria: Criteria
    ) -> None:
        # One search of the JSON text covers every string, a tool's nested keys included.
        self._tokens = {msgspec.json.encode(t)[1:-1]: t for t in control_tokens if t.strip()}
        self._pattern = re.compile(b"|".join(map(re.escape, self._tokens)))
        self._evaluations = evaluations
        self._criteria = criteria or None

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
                elif self._criteria is not None and number in sound:
                    yield _if_wanted(reading, sound[number], self._criteria)
                else:
                    yield reading


def _if_wanted(reading: Reading, conversation: Conversation, criteria: Criteria) -> Reading:
    try:
        criteria.check(conversation)
    except Skip as skip:
        return reading._replace(outcome=skip.with_traceback(None))
    return reading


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
