"""Which prepared conversations a run takes: no duplicate across datasets, and up to each limit."""

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from itertools import combinations
from typing import Any, Self

import msgspec
import numpy as np
import xxhash
import zstandard
from msgspec.structs import replace
from numpy.typing import NDArray
from pydantic import BaseModel, TypeAdapter, ValidationError, model_validator

from draftset.digest import digest
from draftset.prompts.prepare import Prepared, prepare
from draftset.prompts.shelf import PLACE, Shelf
from draftset.recipe.recipe import Recipe
from draftset.records import Conversation
from draftset.storage import Folder


class Selection(BaseModel, frozen=True):
    """The conversations that a run takes from one dataset, and what became of the other rows."""

    dataset: str
    source: dict[str, str]
    read: int
    skipped: dict[str, int]
    selected: int
    has_tools: bool
    digest: str
    skip_examples: list[str]
    notes: list[str] = []
    skip_file: str  # within the output
    rows: str
    taken: str
    copies: str = ""  # empty unless an earlier dataset asks for some of them in another way
    files: list[str]  # everything on the shelf that it stands on

    @model_validator(mode="after")
    def _accounts_for_every_row(self) -> Self:
        if self.read != sum(self.skipped.values()) + self.selected:
            raise ValueError(
                f"read {self.read} != skipped {self.skipped} + {self.selected} selected"
            )
        return self


_COPY = np.uint16
_SELECTIONS = TypeAdapter(dict[str, Selection])


def select(
    recipe: Recipe,
    prepared: dict[str, Prepared],
    control_tokens: list[str],
    output: Folder,
    requests: Mapping[str, Set[str]] | None = None,
) -> dict[str, Selection]:
    """`requests` names the ways in which each dataset's conversations may be asked; by default,
    all are asked alike. Where two datasets have a way in common, their copies of a conversation
    could get the same stored reply, so only the earlier in the recipe keeps its copy."""
    shelf = Shelf(output)
    limits = {name: entry.limit for name, entry in recipe.datasets.items() if name in prepared}
    pairs = combinations(limits, 2)
    apart = [(a, b) for a, b in pairs if requests[a].isdisjoint(requests[b])] if requests else []
    record = digest([[name, prepared[name].key, n] for name, n in limits.items()], *apart)
    record += ".selected"
    with suppress(ValidationError):
        selections = _SELECTIONS.validate_json(shelf.folder.read(record) or "")
        if shelf.holds([name for selection in selections.values() for name in selection.files]):
            return selections

    selections = {}
    ranks: dict[str, NDArray[Any]] = {}  # of what each has taken, which is in their order
    for name, limit in limits.items():
        earlier = [each for other, each in ranks.items() if (other, name) not in apart]
        dataset = prepared[name]
        if not shelf.holds(dataset.files):
            if recipe.datasets[name].is_recorded:
                raise shelf.damaged(dataset.rows)
            dataset = prepare(recipe, name, control_tokens, output)
        index, taken = _take(shelf, dataset, limit, earlier)
        if taken.sum() != limit and dataset.held < dataset.distinct:
            spare = sum(map(len, earlier))
            dataset = prepare(recipe, name, control_tokens, output, spare=spare)
            index, taken = _take(shelf, dataset, limit, earlier)
        chosen = index[taken]
        copies = _times_in(
            [each for other, each in ranks.items() if (other, name) in apart], chosen
        )
        selections[name] = _selection(name, dataset, chosen, taken, copies, shelf, record)
        ranks[name] = chosen["rank"].copy()
    shelf.folder.write(record, _SELECTIONS.dump_json(selections))
    return selections


def conversations(selection: Selection, output: Folder) -> Iterator[Conversation]:
    """The selected conversations, in the seeded order."""
    shelf = Shelf(output)
    taken = np.unpackbits(np.frombuffer(shelf.get(selection.taken), np.uint8))
    decode = msgspec.json.Decoder(Conversation).decode
    copies = np.frombuffer(shelf.get(selection.copies) if selection.copies else b"", _COPY).data
    found = 0
    with suppress(zstandard.ZstdError, msgspec.DecodeError, UnicodeError):
        for is_taken, row in zip(taken.tobytes(), shelf.rows(selection.rows), strict=False):
            if is_taken:
                yield replace(decode(row), copy=copies[found]) if copies else decode(row)
                found += 1
        if found == selection.selected:
            return
    raise shelf.damaged(selection.rows)


def prune(keep: list[Selection], output: Folder) -> None:
    """Removes the prepared files that these do not use. Call it only while holding the lease."""
    used = {name for selection in keep for name in selection.files}
    folder = Shelf(output).folder
    for name in set(folder.names()) - used:
        folder.remove(name)


def _take(
    shelf: Shelf, dataset: Prepared, limit: int | None, earlier: list[NDArray[Any]]
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The index up to the row that fills the limit, and which of those rows are new."""
    index = shelf.index(dataset.index)
    new = _times_in(earlier, index) == 0
    end = int(np.searchsorted(np.cumsum(new), limit)) + 1 if limit else len(index)
    return index[:end], new[:end]


def _times_in(others: list[NDArray[Any]], index: NDArray[Any]) -> NDArray[np.uint16]:
    """For each row, how many of these sorted arrays hold its rank."""
    times = np.zeros(len(index), _COPY)
    for ranks in filter(len, others):
        nearest = np.minimum(np.searchsorted(ranks, index["rank"]), len(ranks) - 1)
        times += ranks[nearest] == index["rank"]
    return times


def _selection(
    name: str,
    dataset: Prepared,
    chosen: NDArray[Any],
    taken: NDArray[np.bool_],
    copies: NDArray[np.uint16],
    shelf: Shelf,
    record: str,
) -> Selection:
    passed_over = Counter(
        duplicate=len(taken) - len(chosen), over_limit=dataset.distinct - len(taken)
    )
    taken_file = shelf.put(np.packbits(taken).tobytes(), "taken")
    copies_file = shelf.put(copies.tobytes(), "copies") if copies.any() else ""
    return Selection(
        dataset=name,
        source=dataset.source,
        read=dataset.read,
        skipped=dict(sorted((Counter(dataset.skipped) + passed_over).items())),
        selected=len(chosen),
        has_tools=bool(chosen["has_tools"].any()),
        digest=xxhash.xxh3_128_hexdigest(chosen.tobytes() + copies_file.encode()),
        skip_examples=dataset.skip_examples,
        notes=dataset.notes,
        skip_file=f"{PLACE}/{dataset.skips}" if dataset.skips else "",
        rows=dataset.rows,
        taken=taken_file,
        copies=copies_file,
        files=list(filter(None, [record, taken_file, copies_file, *dataset.files])),
    )
