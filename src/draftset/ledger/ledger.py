"""One dataset's conversations, matched against the store."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice

from draftset.ledger.lookup import Lookup, reason_to_reject
from draftset.ledger.redo import Redo
from draftset.ledger.turns import turns_of
from draftset.ledger.walk import Walk
from draftset.prompts.selection import Selection, conversations
from draftset.recipe.dataset import DatasetSettings
from draftset.recipe.gates import GateSettings
from draftset.recipe.sampling import Sampling
from draftset.store.attempts import AttemptHead, Judge
from draftset.store.keys import Keys
from draftset.store.store import Store


def by_sample(walks: list[Walk]) -> list[list[Walk]]:
    """Of one conversation. Plans and progress count each sample as a conversation."""
    if len(walks) == 1:
        return [walks]
    return [list(group) for _, group in groupby(walks, lambda walk: walk.sample)]


@dataclass(frozen=True)
class Ledger:
    """All that a stage needs of one dataset. It is small, so it can travel to a Dask worker."""

    selection: Selection
    settings: DatasetSettings
    sampling: Sampling
    gates: GateSettings
    store: Store
    rules: Judge
    keys: Keys
    stand_ins: Keys | None = None  # of imported attempts that may take a first sample's place
    pilot: int = 0  # look only at this many conversations

    @property
    def name(self) -> str:
        return self.selection.dataset

    @property
    def budget(self) -> float:
        return self.settings.token_budget or float("inf")

    def reason(self, attempt: AttemptHead) -> str:
        return reason_to_reject(attempt, self.gates.truncated is None)

    def walks(self, redo: Redo | None = None) -> Iterator[list[Walk]]:
        """Each conversation's, in the seeded order, until the budget is filled."""
        store, index = self.store, self.store.index(self.rules)
        keeps_cut = self.gates.truncated is None
        beginnings = store.beginnings.by_key if redo else {}
        lookup = Lookup(index, self.keys, self.stand_ins, keeps_cut, store.disowned(), beginnings)
        tokens, samples = 0, range(self.settings.samples)
        selected = conversations(self.selection, self.store.output)
        for conversation in islice(selected, self.pilot or None):
            walks = [
                Walk(conversation, sample, turns, lookup, redo)
                for sample in samples
                for turns in turns_of(conversation, self.settings)
            ]
            if self.settings.token_budget:
                tokens += sum(walk.supervised_tokens for walk in walks)
            yield walks
            if tokens >= self.budget:
                return
