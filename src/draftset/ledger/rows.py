"""Which training rows a conversation's kept replies make. No token is read here."""

from collections.abc import Iterator
from typing import NamedTuple

from draftset.ledger.walk import Walk
from draftset.store.attempts import AttemptHead


class Row(NamedTuple):
    """The prompt and output of `last`, supervised on each span that the model sampled."""

    id: str
    turn: int
    last: AttemptHead
    spans: list[tuple[int, int]]
    exact: bool

    @property
    def length(self) -> int:
        return self.spans[-1][1]


def rows_of(walk: Walk) -> Iterator[Row]:
    """Of the version that is given, which for a release is the standing one."""
    kept = [step for step in walk.steps if not step.reason]
    spans: list[tuple[int, int]] = []
    exact = True
    for position, (turn, _, attempt, *_) in enumerate(kept, 1):
        spans.append((attempt.prompt_tokens, attempt.prompt_tokens + attempt.output_tokens))
        exact = exact and attempt.exact
        if position == len(kept) or not kept[position].attempt.extends:
            yield Row(
                f"{walk.conversation.digest}-{walk.sample}-{turn}", turn, attempt, spans, exact
            )
            spans, exact = [], True
