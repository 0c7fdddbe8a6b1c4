"""A release's rows on their way to a trainer: chosen, checked, fitted to a length, and counted."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from draftset.errors import DraftsetError
from draftset.exports.vocabulary import TokenCounts
from draftset.gates.account import POSITIONS
from draftset.recipe.export import ExportSettings
from draftset.records import TokenIds
from draftset.release.reader import Release, Split


@dataclass
class Tally:
    """What was written and, from `cut` on, what `max_length` took."""

    rows: Counter[Split] = field(default_factory=Counter)
    rows_by_dataset: Counter[str] = field(default_factory=Counter)
    tokens: int = 0
    longest: int = 0
    supervised: int = 0
    supervised_past: Counter[int] = field(default_factory=Counter)  # by POSITIONS
    cut: int = 0
    dropped: int = 0
    lost: Counter[str] = field(default_factory=Counter)  # supervised tokens by dataset


class Rows:
    """Each split can be read once. What is lost from training is taken out of `counts`."""

    def __init__(
        self,
        release: Release,
        datasets: Sequence[str],
        settings: ExportSettings,
        counts: TokenCounts | None,
    ) -> None:
        self.tally = Tally()
        self._release = release
        self._datasets = pa.array(datasets, pa.string())
        self._settings = settings
        self._counts = counts

    def batches(self, split: Split) -> Iterator[pa.RecordBatch]:
        for batch in self._release.batches(split):
            chosen = batch.filter(pc.is_in(batch["dataset"], self._datasets))
            lengths = np.array([self._fit(split, *row) for row in _unpacked(chosen)], np.int32)
            if lengths.any():
                yield _shortened(chosen, lengths)

    def _fit(self, split: Split, row_id: str, dataset: str, ids: TokenIds, mask: TokenIds) -> int:
        """How many of the row's tokens are exported."""
        if len(mask) != len(ids) or not mask.any():
            fault = "has no supervised token" if len(mask) == len(ids) else "and its mask differ"
            raise DraftsetError(
                f"Nothing was exported: row {row_id} of {dataset} {fault}.\n"
                f"  The release at {self._release.folder} is damaged. Leave out {dataset}, "
                "or export another release."
            )
        length = min(len(ids), self._settings.max_length or len(ids))
        if length < len(ids):
            if self._settings.too_long == "drop" or not mask[:length].any():
                length = 0
            self._count_loss(split, dataset, ids[length:][mask[length:] != 0], cut=length > 0)
        if length:
            self._count_row(split, dataset, mask[:length])
        return length

    def _count_loss(self, split: Split, dataset: str, lost: TokenIds, *, cut: bool) -> None:
        self.tally.cut += cut
        self.tally.dropped += not cut
        self.tally.lost[dataset] += len(lost)
        if self._counts and split == "train":
            self._counts.remove(dataset, lost)

    def _count_row(self, split: Split, dataset: str, mask: TokenIds) -> None:
        tally = self.tally
        tally.rows[split] += 1
        tally.rows_by_dataset[dataset] += 1
        tally.tokens += len(mask)
        tally.longest = max(tally.longest, len(mask))
        tally.supervised += int(np.count_nonzero(mask))
        for position in POSITIONS:
            tally.supervised_past[position] += int(np.count_nonzero(mask[position:]))


def as_arrays(column: pa.ListArray) -> list[TokenIds]:
    """Each row's list as a view of the column's own memory."""
    values, offsets = column.values.to_numpy(), column.offsets.to_pylist()
    return [values[offsets[row] : offsets[row + 1]] for row in range(len(column))]


def _unpacked(batch: pa.RecordBatch) -> Iterator[tuple[str, str, TokenIds, TokenIds]]:
    names = batch["id"].to_pylist(), batch["dataset"].to_pylist()
    return zip(*names, as_arrays(batch["input_ids"]), as_arrays(batch["loss_mask"]), strict=True)


def _shortened(batch: pa.RecordBatch, lengths: TokenIds) -> pa.RecordBatch:
    """A length of 0 drops the row. A row that is cut has finished by `length`."""
    is_cut = lengths < pc.list_value_length(batch["input_ids"]).to_numpy()
    if not is_cut.any():
        return batch
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    for name in ("input_ids", "loss_mask"):
        heads = [row[:length] for row, length in zip(as_arrays(batch[name]), lengths, strict=True)]
        columns[name] = pa.array(heads, batch[name].type)
    columns["seq_len"] = pa.array(lengths)
    columns["finish_reason"] = pc.if_else(is_cut, "length", batch["finish_reason"])
    return pa.record_batch(list(columns.values()), schema=batch.schema).filter(lengths > 0)
