"""Which training rows a conversation's kept replies make. No token is read here."""

from collections.abc import Iterator
from typing import NamedTuple

from draftset.ledger.walk import Step, Walk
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
    recorded, kept = walk.conversation.recorded, list[Step]()
    for step in walk.steps:
        if kept and not (step.attempt.extends or (recorded and recorded[step.turn].extends)):
            yield _row(walk, kept)
            kept = []
        if not step.reason:
            kept.append(step)
    if kept:
        yield _row(walk, kept)


def _row(walk: Walk, kept: list[Step]) -> Row:
    attempts, turn = [step.attempt for step in kept], kept[-1].turn
    spans = [(each.prompt_tokens, each.prompt_tokens + each.output_tokens) for each in attempts]
    digest, copy = walk.conversation.digest, walk.conversation.copy
    name = f"{digest}{f'.{copy}' if copy else ''}-{walk.sample}-{turn}"
    return Row(name, turn, attempts[-1], spans, all(each.exact for each in attempts))
