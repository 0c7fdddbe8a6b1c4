"""The draft vocabulary: which of the model's tokens a draft may propose."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from draftset.errors import InputError
from draftset.records import TokenIds


@dataclass(frozen=True, eq=False)
class Vocabulary:
    ids: NDArray[np.int64]  # the model's id of each draft token, ascending
    model_size: int

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def d2t(self) -> NDArray[np.int64]:
        """Offsets: draft token i is the model's token i + d2t[i]."""
        return self.ids - np.arange(len(self.ids))

    @property
    def t2d(self) -> NDArray[np.bool_]:
        """A mask over the model's tokens."""
        mask = np.zeros(self.model_size, np.bool_)
        mask[self.ids] = True
        return mask


class TokenCounts:
    """How often each dataset's training rows supervise each of the model's tokens."""

    def __init__(self, table: pa.Table, datasets: Sequence[str], model_size: int) -> None:
        self._model_size = model_size
        self._counts = {dataset: np.zeros(model_size, np.int64) for dataset in datasets}
        for dataset, counts in self._counts.items():
            own = table.filter(pc.equal(table["dataset"], dataset))
            tokens = own["token"].to_numpy()
            if tokens.max(initial=0) >= model_size:
                raise InputError(
                    f"{dataset} holds token {tokens.max()}, but the model's vocabulary has only "
                    f"{model_size:,}.\n  Check that the tokenizer and any checkpoint are this "
                    "model's."
                )
            np.add.at(counts, tokens, own["count"].to_numpy())

    def remove(self, dataset: str, tokens: TokenIds) -> None:
        np.subtract.at(self._counts[dataset], tokens, 1)

    def commonest(self, size: int) -> Vocabulary:
        """Ties go to the lower id, as in speculators. So unused places get the lowest ids."""
        totals = np.sum(list(self._counts.values()), axis=0)
        return Vocabulary(np.sort(np.argsort(-totals, kind="stable")[:size]), self._model_size)

    def coverage(self, vocabulary: Vocabulary) -> tuple[float, dict[str, float]]:
        """The share of supervised tokens that the vocabulary holds: of all, and by dataset."""
        totals = {name: int(counts.sum()) for name, counts in self._counts.items()}
        held = {name: int(counts[vocabulary.ids].sum()) for name, counts in self._counts.items()}
        shares = {name: held[name] / total for name, total in totals.items() if total}
        return sum(held.values()) / sum(totals.values()), shares
