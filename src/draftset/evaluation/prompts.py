"""What is sent: calls that a release holds as ids, or conversations from a source."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from draftset.digest import digest
from draftset.evaluation.slices import Slice
from draftset.ledger.turns import Turns
from draftset.recipe.sampling import Sampling
from draftset.records import TokenIds, Tool


class Released(NamedTuple):
    """One call of a validation row. It needs no other's reply."""

    conversation: str
    prompt_ids: TokenIds
    sampling: Sampling
    slices: list[Slice]


class Talk(NamedTuple):
    """Calls of a source's conversation, each of which follows from the reply before it."""

    conversation: str
    turns: Turns
    tools: list[Tool]
    sampling: Sampling
    dataset: str
    variant: str
    category: str
    language: str


@dataclass
class Prompts:
    """One dataset's."""

    conversations: int
    available: int  # before the limit
    jobs: list[Released | Talk]
    skipped: dict[str, int] = field(default_factory=dict)


def rank(conversation: str, seed: int) -> str:
    return digest(str(seed), conversation)


def sample(conversations: Iterable[str], limit: int, seed: int) -> set[str]:
    """Raising the limit keeps those already taken."""
    return set(heapq.nsmallest(limit, conversations, key=lambda each: rank(each, seed)))
