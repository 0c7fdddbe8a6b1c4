"""Which of its dataset's variants answers a conversation.

A hash puts each conversation in one of 10,000 lots, and each variant holds its share of the lots.
When shares change, only the variants that shrank give up lots, and only those that grew take them.
No rule that sees just today's shares can do that for three variants, so the store keeps the earlier
shares in its note `variants`, and the changes are played through again from those.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from pydantic import BaseModel

from draftset.digest import digest
from draftset.recipe.sampling import Sampling
from draftset.records import Conversation
from draftset.store.keys import Keys
from draftset.store.store import Store

LOTS = 10_000
_NOTE = "variants"

Shares: TypeAlias = dict[str, int]  # lots, by the digest of a variant's sampling


@dataclass(frozen=True)
class Variant:
    """A dataset that lists none has one, with no name."""

    name: str
    share: float
    sampling: Sampling
    keys: Keys
    stand_ins: Keys | None = None  # of imported attempts that may take a first sample's place


def shares_of(variants: Sequence[Variant]) -> Shares:
    shares = dict(sorted((each.sampling.digest, round(each.share * LOTS)) for each in variants))
    shares[max(shares, key=shares.__getitem__)] += LOTS - sum(shares.values())
    return shares


def lot_of(conversation: Conversation) -> int:
    """A logged session goes by its first question, so that it stays in its lot as it grows."""
    name: object = conversation.digest
    if conversation.asked:
        roles = [each["role"] for each in conversation.messages]
        name = [each["content"] for each in conversation.messages[: roles.index("user") + 1]]
    return int(digest("variant", name), 16) % LOTS


def deal(history: Sequence[Shares]) -> list[str]:
    """Each lot's holder after the last of these shares."""
    held, given_up_by = {min(history[0]): list(range(LOTS))}, dict[int, str]()
    for shares in history:
        # The lots that were taken last go first, so two variants always part at one point.
        free = {lot: v for v in sorted(held) for lot in reversed(held[v][shares.get(v, 0) :])}
        held = {variant: held.get(variant, [])[:count] for variant, count in sorted(shares.items())}
        _hand_out(list(free), held, shares, given_up_by)
        given_up_by |= free
    holders = {lot: variant for variant, lots in held.items() for lot in lots}
    return [holders[lot] for lot in range(LOTS)]


def _hand_out(
    free: list[int], held: dict[str, list[int]], shares: Shares, given_up_by: dict[int, str]
) -> None:
    """A lot goes back to the variant that last gave it up, if it can: those replies are stored."""
    others: list[int] = []
    for lot in free:
        former = given_up_by.get(lot, "")
        lacks = former in held and len(held[former]) < shares[former]
        (held[former] if lacks else others).append(lot)
    for variant, lots in held.items():
        lacking = shares[variant] - len(lots)
        lots += others[:lacking]
        del others[:lacking]


class ShareHistory(BaseModel):
    """The shares that each dataset has had, oldest first."""

    datasets: dict[str, list[Shares]] = {}

    @classmethod
    def read(cls, store: Store) -> "ShareHistory":
        without_it = "some conversations will change their variant, and be generated again"
        return store.read_note(_NOTE, cls, without_it) or cls()

    def leading_to(self, dataset: str, shares: Shares, in_recipe: Container[str]) -> list[Shares]:
        """A name that is new goes on from a vanished one with such variants: it was renamed."""
        newest_first = reversed(self.datasets.items())
        gone = (h for n, h in newest_first if n not in in_recipe and h[-1].keys() & shares)
        alike = max(gone, key=lambda each: len(each[-1].items() & shares.items()), default=[])
        history = self.datasets.get(dataset, alike)
        return history if history[-1:] == [shares] else [*history, shares]

    def adopt(self, other: "ShareHistory", store: Store) -> None:
        """Where we have none, another output's history makes its replies fit here too."""
        if other.datasets.keys() - self.datasets.keys():
            store.write_note(_NOTE, ShareHistory(datasets=other.datasets | self.datasets))

    def save_with(self, datasets: dict[str, list[Shares]], store: Store) -> None:
        if (after := self.datasets | datasets) != self.datasets:
            store.write_note(_NOTE, ShareHistory(datasets=after))
