"""One dataset's conversations, matched against the store."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, islice

from draftset.ledger.lookup import Lookup, reason_to_reject
from draftset.ledger.redo import Redo
from draftset.ledger.turns import turns_of
from draftset.ledger.variants import Shares, Variant, deal, lot_of
from draftset.ledger.walk import Walk
from draftset.prompts.selection import Selection, conversations
from draftset.recipe.dataset import DatasetSettings
from draftset.recipe.gates import GateSettings
from draftset.recipe.sampling import Sampling
from draftset.records import Conversation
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
    sampling: Sampling  # the dataset's own, as `keys` are. A call is made with its walk's variant's
    gates: GateSettings
    store: Store
    rules: Judge
    keys: Keys
    variants: list[Variant]  # at least one
    shares: list[Shares] = field(default_factory=list)  # that its variants have had, and have now
    pilot: int = 0  # look only at this many conversations

    @property
    def name(self) -> str:
        return self.selection.dataset

    @property
    def budget(self) -> float:
        return self.settings.token_budget or float("inf")

    @property
    def parts(self) -> dict[str, "Ledger"]:
        """By each named variant, the dataset as if that were its only one."""
        return {
            each.name: replace(self, sampling=each.sampling, keys=each.keys, variants=[each])
            for each in self.variants
            if each.name
        }

    def reason(self, attempt: AttemptHead) -> str:
        return reason_to_reject(attempt, self.gates.truncated is None)

    def walks(self, redo: Redo | None = None) -> Iterator[list[Walk]]:
        """Each conversation's, in the seeded order, until the budget is filled."""
        store, index = self.store, self.store.index(self.rules)
        keeps_cut = self.gates.truncated is None
        beginnings = store.beginnings.by_key if redo else {}
        disowned, variant_of = store.disowned(), self._split()
        lookups = {e.name: Lookup(index, e, keeps_cut, disowned, beginnings) for e in self.variants}
        redos = {each.name: redo and redo.under(each.sampling) for each in self.variants}
        tokens, samples = 0, range(self.settings.samples)
        selected = conversations(self.selection, self.store.output)
        for conversation in islice(selected, self.pilot or None):
            name = variant_of(conversation)
            walks = [
                Walk(conversation, sample, turns, lookups[name], redos[name])
                for sample in samples
                for turns in turns_of(conversation, self.settings)
            ]
            if self.settings.token_budget:
                tokens += sum(walk.supervised_tokens for walk in walks)
            yield walks
            if tokens >= self.budget:
                return

    def _split(self) -> Callable[[Conversation], str]:
        """Gives the name of a conversation's variant."""
        if len(self.variants) == 1:
            return lambda conversation: self.variants[0].name
        names = {each.sampling.digest: each.name for each in self.variants}
        holders = deal(self.shares)
        return lambda conversation: names[holders[lot_of(conversation)]]
