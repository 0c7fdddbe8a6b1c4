"""One dataset's conversations, matched against the store."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from draftset.ledger.turns import turns_of
from draftset.ledger.walk import Lookup, Redo, Walk
from draftset.prompts.selection import Selection, conversations
from draftset.recipe.dataset import DatasetSettings
from draftset.recipe.gates import GateSettings
from draftset.recipe.sampling import Sampling
from draftset.storage import Folder


@dataclass(frozen=True)
class Ledger:
    selection: Selection
    settings: DatasetSettings
    sampling: Sampling
    gates: GateSettings
    lookup: Lookup
    output: Folder
    pilot: int = 0  # look only at this many conversations

    @property
    def name(self) -> str:
        return self.selection.dataset

    @property
    def budget(self) -> float:
        return self.settings.token_budget or float("inf")

    def walks(self, redo: Redo | None = None) -> Iterator[list[Walk]]:
        """Each conversation's samples, in the seeded order, until the budget is filled."""
        tokens, samples = 0, range(self.settings.samples)
        for conversation in islice(conversations(self.selection, self.output), self.pilot or None):
            walks = [
                Walk(conversation, sample, turns_of(conversation, self.settings), self.lookup, redo)
                for sample in samples
            ]
            if self.settings.token_budget:
                tokens += sum(walk.supervised_tokens for walk in walks)
            yield walks
            if tokens >= self.budget:
                return
